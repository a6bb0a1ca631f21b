//! A manual device's life, with a connection that is accepted onto it from the default device.

use super::*;
use crate::cases::device::SINGLE;

pub fn devices() -> String {
    let (a, default) = (Side::near().end(), Side::far());
    let ((side, device), listener) = (default.on_device(SINGLE), default.listen());
    let b = side.end();
    let mut rows = vec![cells(["Step", "Result", "Events", "Freeing the device"])];
    let mut step = |label: &str, result: Dat, evds: &[(&str, Evd)]| {
        let events: Vec<_> = evds.iter().map(|(name, evd)| (name, driven(device, *evd))).collect();
        let names: Vec<_> = events.iter().map(|(name, event)| format!("{name}: {event:?}")).collect();
        rows.push(cells([label, &outcome(&result), &names.join("; "), &outcome(&device.free())]));
        events.first().map(|(_, event)| event.cr).unwrap_or_default()
    };
    let mixed = NewEp { request: default.evd(DAT_EVD_DTO_FLAG), ..side_ep(b) };
    step("B's side makes an EP with EVDs of two devices", mixed.create().map(drop), &[]);
    step("B posts Recvs #1 and #2", b.recv(1).and(b.recv(2)), &[]);
    let cr = step("A connects", a.ep.connect(listener.to), &[("default device", listener.evd)]);
    step("B accepts", cr.accept(b.ep, &[]), &[("A", a.conn), ("B", b.conn)]);
    step("A sends #3", a.send(3), &[("A", a.request), ("B", b.recv)]);
    step("A reads #4", a.read(4, b.slot(4).remote()), &[("A", a.request)]);
    step("B's side closes its IA gracefully", default.ia.close(GRACEFUL), &[]);
    step("A disconnects", a.ep.disconnect(ABRUPT), &[("A", a.conn), ("B", b.recv), ("B", b.conn)]);
    step("B frees its EP", b.ep.free(), &[]);
    step("B frees its EVDs", b.recv.free().and(b.request.free()).and(b.conn.free()), &[]);
    step("B's side asks for progress", device.progress().map(drop), &[]);
    table(rows, "B is on a manual, single-thread device, and the PSP on its IA's default device.")
}

/// The arguments that an end was made with, but for its attributes.
fn side_ep(End { side, recv, request, conn, .. }: End) -> NewEp {
    NewEp { ia: side.ia, pz: side.pz, recv, request, conn, srq: None, attr: None }
}

fn driven(device: Device, evd: Evd) -> Event {
    let mut event = None;
    eventually("progress brings an event", || {
        device.progress().must();
        event = evd.dequeue().ok();
        event.is_some()
    });
    event.unwrap_or_default()
}
