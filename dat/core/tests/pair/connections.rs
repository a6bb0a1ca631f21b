//! Making and ending connections.

use std::time::Duration;

use rudapl_abi::{
    DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_GRACEFUL_FLAG, DAT_COMPLETION_SUPPRESS_FLAG, DAT_EVD_CR_FLAG,
    DAT_PSP_PROVIDER_FLAG,
};
use rudapl_core::{Armed, EpState, Error, Event, Kind};

use crate::common::Dequeue;
use crate::rig::{BACKLOG, PORT, Rig, TIMEOUT, text};

const NONE: [&str; 0] = [];

// CR-1, CR-9, EP-22, EP-27.
#[test]
fn private_data_goes_both_ways() {
    let mut rig = Rig::<false>::new();
    let (active, passive) = (rig.side(), rig.side());
    rig.connect(active.ep, PORT, b"hello");
    let cr = rig.next_request().unwrap();
    assert_eq!(text(rig.device.cr_query(cr).unwrap().data), "hello");
    assert_eq!(rig.device.cr_accept(cr, Some(passive.ep), b"too much!"), Err(Error::InvalidParameter(3)));
    rig.device.cr_accept(cr, Some(passive.ep), b"welcome").unwrap();
    assert_eq!([rig.state(active), rig.state(passive)], [EpState::Active, EpState::CompletionPending]);
    assert_eq!([rig.events(active), rig.events(passive)], [["ESTABLISHED welcome"], ["ESTABLISHED"]]);
    assert_eq!(rig.device.cr_query(cr).err(), Some(Kind::Cr.invalid()));
    assert_eq!(rig.device.arm(), Armed::Until(None), "the connect's timer should be gone");
}

// CR-6, EP-23, EP-46.
#[test]
fn a_reject_flushes_the_recvs_and_the_ep_can_try_again() {
    let mut rig = Rig::<false>::new();
    let (active, passive) = (rig.side(), rig.side());
    rig.recv(active, 1);
    rig.connect(active.ep, PORT, b"");
    let cr = rig.next_request().unwrap();
    rig.device.cr_reject(cr, b"busy").unwrap();
    assert_eq!(rig.events(active), ["Recv #1 Flushed", "PEER_REJECTED busy"]);
    rig.device.ep_reset(active.ep).unwrap();
    rig.join([active.ep, passive.ep]);
    assert_eq!(rig.events(active), ["ESTABLISHED"]);
}

// SP-4, EP-26.
#[test]
fn no_listener_and_a_full_backlog_are_not_the_peers_doing() {
    let mut rig = Rig::<false>::new();
    let sides = [(); BACKLOG as usize + 2].map(|()| rig.side());
    rig.connect(sides[0].ep, PORT + 1, b"");
    sides[1..].iter().for_each(|side| rig.connect(side.ep, PORT, b""));
    assert_eq!(
        sides.map(|side| rig.events(side).concat()),
        ["NON_PEER_REJECTED", "", "", "NON_PEER_REJECTED"]
    );
}

// EP-24, EP-25, EP-28.
#[test]
fn a_timeout_says_whether_the_host_has_answered() {
    for (is_down, expected) in [(true, "UNREACHABLE"), (false, "TIMED_OUT")] {
        let mut rig = Rig::<false>::new();
        let (active, passive) = (rig.side(), rig.side());
        rig.set_down(is_down);
        rig.connect(active.ep, PORT, b"");
        rig.pass(TIMEOUT - Duration::from_micros(1));
        assert_eq!(rig.events(active), NONE);
        rig.pass(Duration::from_micros(1));
        assert_eq!(rig.events(active), [expected]);
        if !is_down {
            let cr = rig.next_request().unwrap();
            rig.device.cr_accept(cr, Some(passive.ep), b"").unwrap();
            assert_eq!(rig.events(passive), ["ACCEPT_COMPLETION_ERROR"]);
        }
    }
}

// SP-7, EP-8, EP-12, EP-16, EP-20.
#[test]
fn an_rsp_takes_one_request_and_holds_its_ep() {
    let mut rig = Rig::<false>::new();
    let [reserved, first, second] = [(); 3].map(|()| rig.side());
    rig.device.rsp_create(PORT + 1, Some(reserved.ep), rig.requests).unwrap();
    assert_eq!(rig.state(reserved), EpState::Reserved);
    [first, second].iter().for_each(|side| rig.connect(side.ep, PORT + 1, b""));
    assert_eq!(
        (rig.state(reserved), rig.events(second).concat()),
        (EpState::Passive, "NON_PEER_REJECTED".into())
    );
    assert!(matches!(rig.device.ep_free(reserved.ep), Err(Error::InvalidState(_))));
    let cr = rig.next_request().unwrap();
    assert_eq!(rig.device.cr_accept(cr, Some(second.ep), b""), Err(Kind::Ep.invalid()));
    rig.device.cr_reject(cr, b"").unwrap();
    assert_eq!(rig.state(reserved), EpState::Unconnected);
}

// CR-7, SP-5, EP-21, EVD-26.
#[test]
fn a_request_that_is_handed_off_is_refused_when_its_evd_goes() {
    let mut rig = Rig::<false>::new();
    let (active, evd) = (rig.side(), rig.device.evd_create(1, None, DAT_EVD_CR_FLAG).unwrap());
    let psp = rig.device.psp_create(Some(PORT + 1), evd, DAT_PSP_PROVIDER_FLAG).unwrap();
    rig.connect(active.ep, PORT + 1, b"hello");
    let Ok(Event::Request { cr, .. }) = rig.device.evd_dequeue(evd) else { panic!("no request") };
    let tentative = rig.device.cr_query(cr).unwrap().ep;
    assert_eq!(rig.device.ep_query(tentative).unwrap().state, EpState::Tentative);
    rig.device.cr_handoff(cr, PORT + 1).unwrap();
    assert_eq!(rig.device.ep_query(tentative).err(), Some(Kind::Ep.invalid()));
    rig.device.sp_free(Kind::Psp, psp).unwrap();
    assert_eq!(rig.events(active), NONE);
    rig.device.evd_free(evd).unwrap();
    assert_eq!(rig.events(active), ["NON_PEER_REJECTED"]);
}

// EP-14, EP-44, EP-45.
#[test]
fn a_graceful_disconnect_waits_for_the_requests() {
    fn run<const DEVICE: bool>() {
        let mut rig = Rig::<DEVICE>::new();
        let [a, b] = rig.pair();
        rig.set_down(true);
        rig.send(a, 1, DAT_COMPLETION_SUPPRESS_FLAG);
        rig.send(a, 2, 0);
        rig.device.ep_disconnect(a.ep, DAT_CLOSE_GRACEFUL_FLAG).unwrap();
        assert_eq!((rig.events(a).len(), rig.state(a)), (0, EpState::DisconnectPending));
        (1..=3).for_each(|cookie| rig.recv(b, cookie));
        rig.set_down(false);
        assert_eq!(rig.events(a), ["Send #2", "DISCONNECTED"]);
        assert_eq!(rig.events(b), ["Recv #1", "Recv #2", "Recv #3 Flushed", "DISCONNECTED"]);
    }
    run::<false>();
    run::<true>();
}

// EP-13, EP-46, EP-47, EVD-17.
#[test]
fn an_abrupt_disconnect_flushes_suppressed_requests_and_later_posts() {
    let mut rig = Rig::<false>::new();
    let [a, _] = rig.pair();
    rig.set_down(true);
    rig.send(a, 1, DAT_COMPLETION_SUPPRESS_FLAG);
    rig.recv(a, 2);
    rig.device.ep_disconnect(a.ep, DAT_CLOSE_ABRUPT_FLAG).unwrap();
    rig.send(a, 3, 0);
    assert_eq!(rig.events(a), ["Send #1 Flushed", "Recv #2 Flushed", "DISCONNECTED", "Send #3 Flushed"]);
}
