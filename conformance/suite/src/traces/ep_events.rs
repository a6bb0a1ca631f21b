//! EP state × connection event.

use super::*;

const NOTES: &str = "\
The event of the first row goes to the RSP's EVD, and the others to the EP's.
Differs by link: over InfiniBand and RoCE a peer's death may read as DISCONNECTED (death-as-disconnect).";

pub fn ep_events() -> String {
    let victim = Peer::spawn(|line| {
        line.hear();
        line.accept(Side::far().end());
        line.linger()
    });
    let stage = Stage::new();
    let mut rows = vec![cells(["From", "Cause", "Event", "To"])];
    // `act` returns the EVD on which an event is due, if one is.
    let mut row = |held: Held, cause: &str, act: &dyn Fn(Held) -> Dat<Option<Evd>>| {
        let from = held.end.state();
        let mut events = Vec::from_iter(act(held).must().map(|evd| evd.next().number));
        if events == [DISCONNECTED] && cause == "peer dies" && excused(Deviation::DeathAsDisconnect) {
            events = vec![BROKEN];
        }
        std::thread::sleep(MOMENT / 2);
        events.extend(held.end.conn.drain().iter().map(|event| event.number));
        let events: Vec<_> = events.iter().map(|number| format!("{number:?}")).collect();
        let events = if events.is_empty() { "none".into() } else { events.join(", ") };
        rows.push(vec![format!("{from:?}"), cause.into(), events, format!("{:?}", held.end.state())]);
    };
    let due = |held: Held, result: Dat| result.map(|()| Some(held.end.conn));
    let peer = |held: Held| held.peer.expect("this state has a peer");
    let request = |held: Held| held.cr.expect("this state has a request");
    let plain = |end| Held { end, peer: None, rsp: None, cr: None };

    let (reserved, requester) = (stage.hold(RES), stage.far.end());
    let rsp = reserved.rsp.expect("this state has an RSP");
    row(reserved, "request arrives", &|_| requester.ep.connect(rsp.to).map(|()| Some(rsp.evd)));
    row(reserved, "requester gives up", &|_| requester.ep.disconnect(ABRUPT).map(|()| None));
    let requester = stage.far.end();
    let cr = stage.near.listen_with_provider_eps().request_from(requester);
    row(plain(stage.near.adopt(cr.ep().must())), "requester gives up", &|_| {
        requester.ep.disconnect(ABRUPT).map(|()| None)
    });

    row(stage.hold(ACT), "peer accepts", &|held| due(held, request(held).accept(peer(held).ep, &[])));
    row(stage.hold(ACT), "peer rejects", &|held| due(held, request(held).reject(&[])));
    row(stage.hold(ACT), "local disconnect", &|held| due(held, held.end.ep.disconnect(ABRUPT)));
    let (end, side) = (stage.near.end(), Side::far());
    side.listen().request_from(end);
    row(plain(end), "peer closes its IA", &|held| due(held, side.ia.close(ABRUPT)));
    let (end, to) = (stage.near.end(), stage.far.listen().to);
    end.ep.connect(Connect { timeout: ample_timeout(stage.near, stage.far), ..to }).must();
    row(plain(end), "nobody answers", &|held| due(held, Ok(())));

    row(stage.hold(CMP), "local disconnect", &|held| due(held, held.end.ep.disconnect(ABRUPT)));
    row(stage.hold(CMP), "requester confirms", &|held| {
        stage.requester.process.resume();
        due(held, Ok(()))
    });

    for state in [CON, DPE] {
        row(stage.hold(state), "local disconnect", &|held| due(held, held.end.ep.disconnect(ABRUPT)));
        row(stage.hold(state), "peer disconnects, abrupt", &|held| {
            due(held, peer(held).ep.disconnect(ABRUPT))
        });
        row(stage.hold(state), "peer disconnects, graceful", &|held| {
            due(held, peer(held).ep.disconnect(GRACEFUL))
        });
        row(stage.hold(state), "peer reads with a bad context", &|held| {
            due(held, peer(held).read(1, held.end.slot(1).through(held.end.mem.rmr_context ^ 0x0055_0000)))
        });
    }
    row(stage.hold(DPE), "last request completes", &|held| due(held, peer(held).recv(1)));
    victim.line.tell(0);
    let end = victim.line.connect(stage.near.end());
    row(plain(end), "peer dies", &|held| {
        victim.process.kill();
        due(held, Ok(()))
    });
    row(stage.hold(CMP), "requester dies", &|held| {
        stage.requester.process.kill();
        due(held, Ok(()))
    });
    row(stage.hold(DIS), "peer frees its EP", &|held| peer(held).ep.free().map(|()| None));
    table(rows, NOTES)
}
