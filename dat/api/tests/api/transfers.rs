use std::thread;

use rudapl::{DtoError, ErrorKind, Operation};

use super::*;

#[test]
fn messages_keep_their_order_length_and_contents() {
    let [(server, ours), (client, theirs)] = pair();
    let messages =
        [0, 1, 4097, 300_000].map(|len| (0..len).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    for (mut buffer, (tag, message)) in
        server.pz.buffers(4, 300_000).unwrap().into_iter().zip((0..).zip(&messages))
    {
        buffer.tag = tag;
        ours.post_recv(buffer).unwrap();
        client.send(&theirs, message);
    }
    for (tag, message) in (0..).zip(&messages) {
        let done = server.completion();
        assert_eq!((done.ep, done.operation, done.buffer.tag), (ours.id(), Operation::Recv, tag));
        assert!(*done.into_buffer().unwrap() == **message);
        assert!(*client.completion().into_buffer().unwrap() == **message);
    }
}

#[test]
fn a_refused_post_returns_its_buffer() {
    let side = Side::new();
    let refused = side.ep().post_send(side.pz.buffer_from(b"mine").unwrap()).unwrap_err();
    assert_eq!((refused.error.kind(), &*refused.buffer), (ErrorKind::InvalidState, &b"mine"[..]));
}

#[test]
fn a_message_that_does_not_fit_fails_and_spares_the_next_buffer() {
    let [(server, ours), (client, theirs)] = pair();
    let mut buffers = server.pz.buffers(2, 64).unwrap();
    ours.post_recv(buffers.remove(0)).unwrap();
    client.send(&theirs, &[0xAA; 128]);
    let done = server.completion();
    assert!(done.status.is_err() && done.buffer.is_empty());
    buffers[0].set_len(64);
    assert_eq!(*buffers[0], [0; 64]);
}

#[test]
fn a_read_window_can_be_read_but_not_written() {
    let [(server, _ours), (client, theirs)] = pair();
    let window = server.pz.read_window(b"look, do not touch").unwrap();
    let refused = theirs.post_read(client.pz.buffer(4).unwrap(), window.remote()).unwrap_err();
    theirs.post_read(refused.buffer, window.remote().slice(0..4).unwrap()).unwrap();
    let buffer = client.completion().into_buffer().unwrap();
    assert_eq!(*buffer, *b"look");

    theirs.post_write(buffer, window.remote().slice(6..10).unwrap()).unwrap();
    assert_eq!(client.completion().status, Err(DtoError::RemoteAccess));
    assert_eq!(*window, *b"look, do not touch");
}

#[test]
fn a_dropped_window_is_closed() {
    let [(server, _ours), (client, theirs)] = pair();
    let remote = server.pz.read_window(b"gone").unwrap().remote();
    theirs.post_read(client.pz.buffer(4).unwrap(), remote).unwrap();
    assert_eq!(client.completion().status, Err(DtoError::RemoteAccess));
}

#[test]
fn immediate_data_announces_a_write() {
    let [(server, ours), (client, theirs)] = pair();
    // SAFETY: the window is written before the peer's Write, and read after it has been announced.
    let mut window = unsafe { server.pz.write_window(8) }.unwrap();
    window.write(0, b"--------");
    ours.post_recv(server.pz.buffer(0).unwrap()).unwrap();
    let target = window.remote().slice(2..8).unwrap();
    theirs.post_write_with_immediate(client.pz.buffer_from(b"data").unwrap(), target, 0x0102_0304).unwrap();
    assert_eq!(server.completion().operation, Operation::Immediate { data: 0x0102_0304, written: 4 });
    let mut contents = [0; 8];
    window.read(0, &mut contents);
    assert_eq!(contents, *b"--data--");
}

#[test]
fn atomics_fetch_the_old_value() {
    let [(server, _ours), (client, theirs)] = pair();
    // SAFETY: the window is only loaded from.
    let window = unsafe { server.pz.write_window(16) }.unwrap();
    let (word, buffer) = (window.remote().slice(8..16).unwrap(), || client.pz.buffer(8).unwrap());
    theirs.post_fetch_add(buffer(), word, 5).unwrap();
    theirs.post_compare_swap(buffer(), word, 4, 100).unwrap();
    theirs.post_compare_swap(buffer(), word, 5, 9).unwrap();
    for old in [0u64, 5, 5] {
        assert_eq!(*client.completion().into_buffer().unwrap(), old.to_ne_bytes());
    }
    assert_eq!([window.load(0), window.load(8)], [0, 9]);
}

#[test]
fn threads_post_while_another_takes_the_completions() {
    const EACH: u8 = 16;
    let [(server, ours), (client, theirs)] = pair();
    for buffer in server.pz.buffers(3 * EACH as usize, 1).unwrap() {
        ours.post_recv(buffer).unwrap();
    }
    thread::scope(|scope| {
        for first in [0, EACH, 2 * EACH] {
            let (client, theirs) = (&client, &theirs);
            scope.spawn(move || (first..first + EACH).for_each(|number| client.send(theirs, &[number])));
        }
        for side in [&client, &server] {
            let mut numbers: Vec<_> =
                (0..3 * EACH).map(|_| side.completion().into_buffer().unwrap()[0]).collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..3 * EACH));
        }
    });
}
