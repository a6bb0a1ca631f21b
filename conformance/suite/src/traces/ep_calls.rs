//! EP state × call.

use super::*;

/// A row of the table.
pub struct Call {
    pub label: &'static str,
    /// Returns nothing if the call cannot arise for this EP.
    make: fn(&Stage, Held) -> Option<Dat>,
}

const POSTED: u64 = 7;

const fn call(label: &'static str, make: fn(&Stage, Held) -> Option<Dat>) -> Call {
    Call { label, make }
}

/// The calls that change the state come last, so that most cells of a column can share one EP.
pub const CALLS: [Call; 19] = [
    call("query", |_, held| Some(held.end.ep.query(DAT_EP_FIELD_ALL).map(drop))),
    call("modify PZ", |_, held| modify(held, DAT_EP_FIELD_PZ_HANDLE)),
    call("modify EVD", |_, held| modify(held, DAT_EP_FIELD_CONNECT_EVD_HANDLE)),
    call("modify limit", |_, held| modify(held, DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN)),
    call("modify named attributes", |_, held| {
        modify(held, DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR | DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR)
    }),
    call("post Recv", |_, held| Some(held.end.recv(POSTED))),
    call("post RDMA Write", |_, held| Some(held.end.write(POSTED, target(held)))),
    call("post RDMA Read", |_, held| Some(held.end.read(POSTED, target(held)))),
    call("post Send", |_, held| Some(held.end.send(POSTED))),
    call("connect", |stage, held| Some(held.end.ep.connect(stage.far.listen().to))),
    call("rsp_create", |stage, held| {
        let listener =
            stage.near.listen_with(|qualifier, evd| match stage.near.ia.rsp(qualifier, held.end.ep, evd) {
                Err(ret) if ret.code() == CONN_QUAL_IN_USE => Err(ret),
                result => Ok(result.map(drop)),
            });
        Some(listener.sp)
    }),
    call("accept, naming the EP", |stage, held| {
        // An EP in CMP would move on if its requester were thawed, so this request comes from elsewhere.
        let listener = stage.near.listen();
        let cr = if held.end.state() == CMP {
            listener.request_from(stage.far.end())
        } else {
            stage.frozen_request(&listener)
        };
        Some(cr.accept(held.end.ep, &[]))
    }),
    call("free its RSP", |_, held| held.rsp.map(|rsp| rsp.sp.free())),
    call("accept its own CR", |_, held| own_request(held).map(|cr| cr.accept(Ep::default(), &[]))),
    call("reject its own CR", |_, held| own_request(held).map(|cr| cr.reject(&[]))),
    call("reset", |_, held| Some(held.end.ep.reset())),
    call("disconnect, graceful", |_, held| {
        if let (CON, Some(peer)) = (held.end.state(), held.peer) {
            held.end.stall(peer);
        }
        Some(disconnect(held.end, GRACEFUL))
    }),
    call("disconnect, abrupt", |_, held| Some(disconnect(held.end, ABRUPT))),
    call("free", |_, held| Some(held.end.ep.free())),
];

const NOTES: &str = "\
A state is the one that the call leads to. In CON, the graceful disconnect has a request outstanding.
=      succeeds, and the state stays
x      INVALID_STATE, with the subtype of the state (any subtype for modify)
flush  succeeds, and completes at once as FLUSHED
-      does not arise";

pub fn ep_calls() -> String {
    let stage = Stage::new();
    let columns = STATES.map(|state| column(&stage, state));
    let heading = ["Call".into()].into_iter().chain(STATES.map(|state| format!("{state:?}"))).collect();
    let row = |(index, call): (usize, &Call)| {
        [call.label.into()].into_iter().chain(columns.iter().map(|column| column[index].clone())).collect()
    };
    table([heading].into_iter().chain(CALLS.iter().enumerate().map(row)).collect(), NOTES)
}

/// What each call does to an EP in `state`.
pub fn column(stage: &Stage, state: State) -> Vec<String> {
    let mut unchanged = None;
    let cell = |call: &Call| {
        let held = unchanged.take().unwrap_or_else(|| stage.hold(state));
        let Some(result) = (call.make)(stage, held) else {
            unchanged = Some(held);
            return "-".into();
        };
        let after = held.end.ep.status().map(|status| status.0);
        unchanged = (after == Ok(state)).then_some(held);
        match (result, after) {
            (Ok(()), Err(ret)) if ret.code() == INVALID_HANDLE => "freed".into(),
            (Ok(()), Ok(CON)) if state != CON && excused(Deviation::AcceptUnconfirmed) => format!("{CMP:?}"),
            (Ok(()), Ok(after)) if after != state => format!("{after:?}"),
            (Ok(()), Ok(_)) if call.label.starts_with("post") && was_flushed(held.end) => "flush".into(),
            (Ok(()), Ok(_)) => "=".into(),
            (Err(ret), _) if unchanged.is_some() && is_refusal(ret, call, state) => "x".into(),
            (Err(ret), Ok(after)) => format!("{:?}/{:?}, then {after:?}", ret.code(), ret.subtype()),
            (_, Err(ret)) => format!("{ret:?}"),
        }
    };
    CALLS.iter().map(cell).collect()
}

fn is_refusal(ret: Ret, call: &Call, state: State) -> bool {
    let subtype = match state {
        UNC => EP_UNCONNECTED,
        RES => EP_RESERVED,
        PAS => EP_PASSCONNPENDING,
        TEN => EP_TENTCONNPENDING,
        ACT => EP_ACTCONNPENDING,
        CMP => EP_COMPLPENDING,
        CON => EP_CONNECTED,
        DPE => EP_DISCPENDING,
        _ => EP_DISCONNECTED,
    };
    ret.code() == INVALID_STATE && (ret.subtype() == subtype || call.label.starts_with("modify"))
}

fn was_flushed(end: End) -> bool {
    let flushed = || {
        [end.recv, end.request]
            .iter()
            .flat_map(|evd| evd.drain())
            .any(|event| event.cookie == POSTED && event.status == FLUSHED)
    };
    // A device takes a moment even over "at once".
    flushed()
        || (0..if end.state() == DIS { 20 } else { 0 }).any(|_| {
            std::thread::sleep(MOMENT);
            flushed()
        })
}

fn modify(held: Held, mask: u64) -> Option<Dat> {
    Some(held.end.ep.modify(mask, held.end.param()))
}

fn target(held: Held) -> DAT_RMR_TRIPLET {
    held.peer.unwrap_or(held.end).slot(POSTED).remote()
}

fn own_request(held: Held) -> Option<Cr> {
    held.cr.filter(|_| held.peer.is_none())
}

/// Disconnects, and waits for the event if nothing holds it back.
fn disconnect(end: End, flags: u32) -> Dat {
    let before = end.state();
    end.ep.disconnect(flags)?;
    if [ACT, CMP].contains(&before) || flags == ABRUPT && [CON, DPE].contains(&before) {
        end.conn.expect(DISCONNECTED);
    }
    Ok(())
}
