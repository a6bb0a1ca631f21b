//! Memory is the IA's, whichever device reaches it.

use super::device::*;
use crate::fixture::*;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

cases!(
    #[case(Optional, "DEV-6")]
    fn lmr_serves_every_device() {
        let (near, far) = (Side::near(), Side::far());
        let mem = far.mem(2 * SLOT, ALL);
        let (first, second) = (mem.part(0, SLOT), mem.part(SLOT, SLOT));
        for (id, mode) in (1..).zip(MODES) {
            let (a, b) = join(near.end(), far.on_device(mode).0.end());
            b.ep.post_recv(&[second.local()], id, 0)?;
            a.write(id, first.remote()).and(a.send(id))?;
            b.recv.done(id);
            first.holds(id);
            second.holds(id);
        }
    }

    #[case(Optional, "DEV-6 RMR-1")]
    fn rmr_keeps_its_scope_across_devices() {
        need_rmrs();
        for (create, status) in [(Pz::rmr as fn(Pz) -> Dat<Rmr>, SUCCESS), (Pz::rmr_for_ep, REMOTE_ACCESS)] {
            let (near, far) = (Side::near(), Side::far());
            let [(a, b), (other, _)] =
                [(); 2].map(|()| connect(near.end(), far.on_device(AUTOMATIC).0.end()));
            let mem = far.mem(SLOT, LOCAL).filled(1);
            let remote = mem.through(create(far.pz)?.bind(mem, REMOTE, b.ep, 1)?);
            b.request.done(1);
            a.read(1, remote).and(other.read(1, remote))?;
            a.request.done(1);
            other.request.ends(1, status);
        }
    }

    #[case(Optional, "DEV-6 RMR-5")]
    fn end_of_one_devices_connection_spares_anothers_window() {
        need_rmrs();
        let (near, far) = (Side::near(), Side::far());
        let [(a, b), (c, d)] = [(); 2].map(|()| connect(near.end(), far.on_device(AUTOMATIC).0.end()));
        let (mem, rmr) = (far.mem(SLOT, LOCAL), far.pz.rmr_for_ep()?);
        let mut context = 0;
        for (range, end) in [(mem, b), (mem.part(0, 0), b), (mem, d)] {
            context = rmr.bind(range, REMOTE, end.ep, 1)?;
            end.request.done(1);
        }
        disconnect(b, a);
        c.read(2, mem.through(context))?;
        c.request.done(2);
    }

    #[case(Optional, "DEV-6 LMR-7")]
    fn freeing_an_lmr_is_final() {
        under_fire(|_, mem| (mem.remote(), Box::new(move || mem.lmr.free().must())));
    }

    #[case(Optional, "DEV-6 RMR-8")]
    fn freeing_an_rmr_is_final() {
        under_fire(|(_, b), mem| {
            let (rmr, remote) = window(b, mem);
            (remote, Box::new(move || rmr.free().must()))
        });
    }

    #[case(Optional, "DEV-6 RMR-5")]
    fn rebinding_on_another_device_is_final() {
        under_fire(|(_, b), mem| {
            let (rmr, remote) = window(b, mem);
            let rebind = move || {
                rmr.bind(b.slot(0), REMOTE, b.ep, 2).must();
                b.request.done(2);
            };
            (remote, Box::new(rebind))
        });
    }

    #[case(Optional, "DEV-6")]
    fn devices_rebind_at_once() {
        need_rmrs();
        let (near, far) = (Side::near(), Side::far());
        let ends = [AUTOMATIC, SINGLE, SINGLE].map(|mode| join(near.end(), far.on_device(mode).0.end()).1);
        let threads = ends.map(|end| {
            Waiter::start(move || {
                let rmr = far.pz.rmr().must();
                for id in 0..60 {
                    rmr.bind(end.slot(id), REMOTE, end.ep, id).must();
                    end.request.done(id);
                }
            })
        });
        threads.into_iter().for_each(Waiter::result);
    }
);

#[track_caller]
fn window(end: End, mem: Mem) -> (Rmr, DAT_RMR_TRIPLET) {
    need_rmrs();
    let rmr = end.side.pz.rmr().must();
    let context = rmr.bind(mem, REMOTE, end.ep, 1).must();
    end.request.done(1);
    (rmr, mem.through(context))
}

/// How a peer names some memory, and a way to take that from it.
type Grant = (DAT_RMR_TRIPLET, Box<dyn FnOnce()>);

/// Revokes a grant while a peer keeps writing through it to a device that another thread drives, and checks that
/// nothing lands afterwards. `grant` gets a connection whose far end is on a third device.
#[track_caller]
fn under_fire(grant: impl Fn((End, End), Mem) -> Grant) {
    // In software a long copy is the likeliest to be caught halfway. Verbs leave it all to the adapter.
    let is_verbs = provider().named("RUDAPL_LINK").as_deref() == Some("verbs");
    let (size, rounds) = if is_verbs { (4 * KIB, 1) } else { (1024 * KIB, 4) };
    let (near, far) = (Side::near(), Side::far());
    let aside = connect(near.end(), far.on_device(AUTOMATIC).0.end());
    let (source, target) = (near.mem(size, LOCAL).filled(1), Buffer::new(size));
    let marks = || (1..=16).rev().map(|part| target.part(part * size / 16 - 8, 8));
    for mode in [AUTOMATIC, SINGLE].repeat(rounds) {
        let (side, device) = far.on_device(mode);
        let (a, _) = join(near.end(), side.end());
        let ((remote, revoke), over) = (grant(aside, far.register(target, ALL)), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    if !device.progress().must() {
                        std::thread::sleep(Duration::from_micros(100));
                    }
                }
            });
            scope.spawn(|| {
                let write = || a.ep.post_write(&[source.local()], remote, 1, 0).must();
                (0..4).for_each(|_| write());
                while a.request.next().status == SUCCESS && a.state() == CON {
                    write();
                }
                over.store(true, Ordering::Relaxed);
            });
            eventually("the Writes land", || target.byte(size - 1) != 0);
            revoke();
            marks().for_each(|mark| mark.set(&[0; 8]));
        });
        marks().for_each(Buffer::is_untouched);
    }
}
