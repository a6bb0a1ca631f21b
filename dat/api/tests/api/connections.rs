use rudapl::{DtoError, EpState, ErrorKind};

use super::*;

#[test]
fn private_data_travels_both_ways() {
    let (server, client) = (Side::new(), Side::new());
    let (ours, theirs) = (server.ep(), client.ep());
    let request = server.request_from(&theirs, b"may I");
    assert!(request.private_data().starts_with(b"may I"));
    assert_eq!((request.peer(), theirs.state()), (client.ia.address().ok(), Ok(EpState::Connecting)));
    request.accept(&ours, b"you may").unwrap();
    let Event::Established { ep, private_data } = next(&client.evd) else { panic!() };
    assert_eq!(
        (ep, &private_data[..7], theirs.state()),
        (theirs.id(), &b"you may"[..], Ok(EpState::Connected))
    );
}

#[test]
fn a_request_that_is_rejected_or_dropped_tells_the_peer() {
    let (server, client) = (Side::new(), Side::new());
    let (first, second) = (client.ep(), client.ep());
    server.request_from(&first, &[]).reject(b"busy").unwrap();
    assert!(matches!(client.closed(), CloseReason::Rejected(why) if why.starts_with(b"busy")));
    drop(server.request_from(&second, &[]));
    assert!(matches!(client.closed(), CloseReason::Rejected(_)));
}

#[test]
fn a_qualifier_is_taken_while_its_listener_lives() {
    let side = Side::new();
    let psp = side.evd.listen_any().unwrap();
    assert_eq!(side.evd.listen(psp.qualifier()).unwrap_err().kind(), ErrorKind::QualifierInUse);
}

#[test]
fn dropping_an_ep_ends_its_connection_and_still_returns_its_buffers() {
    let [(server, ours), (client, _theirs)] = pair();
    let mut buffer = server.pz.buffer(8).unwrap();
    buffer.tag = 7;
    ours.post_recv(buffer).unwrap();
    drop(ours);
    let done = server.completion();
    assert_eq!((done.status, done.buffer.tag), (Err(DtoError::Flushed), 7));
    assert_eq!([server.closed(), client.closed()], [CloseReason::Disconnected, CloseReason::Disconnected]);
}

#[test]
fn private_data_outlives_an_ep_that_was_dropped_before_its_event() {
    let (server, client) = (Side::new(), Side::new());
    let (ours, theirs) = (server.ep(), client.ep());
    server.request_from(&theirs, &[]).accept(&ours, b"still here").unwrap();
    assert!(matches!(next(&server.evd), Event::Established { .. }));
    drop(theirs);
    let Event::Established { private_data, .. } = next(&client.evd) else { panic!() };
    assert!(private_data.starts_with(b"still here"));
}

#[test]
fn objects_of_different_ias_do_not_mix() {
    let (one, other) = (Side::new(), Side::new());
    let errors = [
        one.pz.ep(&other.evd).unwrap_err(),
        one.evd.set_cno(Some(&other.ia.cno().unwrap())).unwrap_err(),
        one.ep().post_recv(other.pz.buffer(1).unwrap()).unwrap_err().error,
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::InvalidParameter; 3]);
}

#[test]
fn a_cno_wakes_for_an_attached_evd() {
    let [(server, ours), (client, theirs)] = pair();
    let cno = server.ia.cno().unwrap();
    server.evd.set_cno(Some(&cno)).unwrap();
    ours.post_recv(server.pz.buffer(8).unwrap()).unwrap();
    assert!(!cno.wait_timeout(Duration::from_millis(1)).unwrap());
    client.send(&theirs, b"wake");
    assert!(cno.wait_timeout(PATIENCE).unwrap());
    assert!(matches!(server.evd.poll(), Ok(Some(Event::Completion(_)))));
}
