use std::thread;
use std::time::Instant;

use rudapl::{ErrorKind, Srq};

use super::*;

fn filled(side: &Side, count: usize) -> Srq {
    let srq = side.pz.srq(8).unwrap();
    side.pz.buffers(count, 64).unwrap().into_iter().for_each(|buffer| srq.post_recv(buffer).unwrap());
    srq
}

#[test]
fn the_ep_that_hogs_is_found() {
    let (server, client) = (Side::new(), Side::new());
    let (srq, messages) = (filled(&server, 5), server.ia.completion_evd(8).unwrap());
    let builder = server.pz.ep_builder(&server.evd).recv_evd(&messages).srq(&srq).watermarks_count_queued();
    let (hog, modest) = (builder.build().unwrap(), builder.build().unwrap());
    let (to_hog, _to_modest) = (server.connect(&hog, &client), server.connect(&modest, &client));
    hog.set_watermarks(Some(2), None).unwrap();
    (0..3).for_each(|_| client.send(&to_hog, b"more"));

    assert!(matches!(next(server.ia.async_evd()), Event::EpHigh(ep) if ep == hog.id()));
    let start = Instant::now();
    while srq.usage(&hog).unwrap().queued < 3 {
        assert!(start.elapsed() < PATIENCE);
        thread::yield_now();
    }
    assert_eq!(srq.usage(&modest).unwrap().queued, 0);
    assert_eq!(completion(&messages).ep, hog.id());
    let status = srq.status().unwrap();
    assert_eq!((status.available, status.outstanding, status.failed), (Some(2), Some(4), false));
    assert_eq!(srq.resize(3).unwrap_err().kind(), ErrorKind::InvalidState);
}

#[test]
fn a_buffer_posted_through_an_ep_outlives_that_ep() {
    let (server, client) = (Side::new(), Side::new());
    let srq = filled(&server, 0);
    let builder = server.pz.ep_builder(&server.evd).srq(&srq);
    let strict = builder.strict_srq_post().build().unwrap();
    let refused = strict.post_recv(server.pz.buffer(64).unwrap()).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::InvalidState);
    builder.build().unwrap().post_recv(refused.buffer).unwrap();

    let theirs = server.connect(&strict, &client);
    client.send(&theirs, b"shared");
    assert_eq!(*server.completion().into_buffer().unwrap(), *b"shared");
}

#[test]
fn a_failed_srq_returns_its_buffers_once_its_eps_are_gone() {
    let (server, client) = (Side::new(), Side::new());
    let srq = filled(&server, 3);
    let ours = server.pz.ep_builder(&server.evd).srq(&srq).build().unwrap();
    let _theirs = server.connect(&ours, &client);
    srq.fail().unwrap();
    assert!(matches!(next(server.ia.async_evd()), Event::SrqFailed(id) if id == srq.id()));
    assert!(srq.status().unwrap().failed);

    drop(ours);
    let srq = srq.into_buffers().expect_err("the EP lives until its last event is taken");
    server.closed();
    assert_eq!(srq.into_buffers().unwrap().len(), 3);
}
