//! The iWARP decoder: no input panics, no split changes its meaning, and what it accepts can be framed again.

#![no_main]

#[allow(dead_code, unused_imports, reason = "the sending half is not all fuzzed")]
#[path = "../../../providers/soft/src/iwarp/wire/mod.rs"]
mod wire;

use wire::{Cause, Decoder, Greeting, Header, Role, Segment};

type Decoded = (Vec<(Header, Vec<u8>)>, Option<Cause>);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [step, bytes @ ..] = input else { return };
    greet(bytes);
    let whole = decode(bytes, false, usize::MAX);
    assert_eq!(decode(bytes, false, usize::from(*step) + 1), whole);
    assert_eq!(decode(bytes, true, usize::from(*step) + 1), decode(bytes, true, usize::MAX));

    let mut again = Vec::new();
    for (header, payload) in &whole.0 {
        // This is how a message that has no Recv is parked.
        let mut parked = Vec::new();
        header.put_frame(payload, false, &mut parked);
        assert_eq!(Segment::take(&mut &parked[..]), Some(Segment { header: *header, payload, rest: 0 }));
        header.put_frame(payload, true, &mut again);
        if let Header::Terminate(terminate) = header {
            terminate.culprit();
        }
    }
    assert_eq!(decode(&again, true, usize::MAX), (whole.0, None));
});

/// The whole FPDUs of a stream that arrives `step` bytes at a time.
fn decode(stream: &[u8], crc: bool, step: usize) -> Decoded {
    let (mut decoder, mut frames, mut open) = (Decoder::new(crc), Vec::new(), None::<(Header, Vec<u8>)>);
    let (mut start, mut end) = (0, 0_usize);
    while end < stream.len() {
        end = end.saturating_add(step).min(stream.len());
        let mut input = &stream[start..end];
        loop {
            let segment = match decoder.next(&mut input) {
                Ok(Some(segment)) => segment,
                Ok(None) => break,
                Err(terminate) => return (frames, Some(terminate.cause)),
            };
            let (first, mut payload) = open.take().unwrap_or((segment.header, Vec::new()));
            payload.extend(segment.payload);
            match segment.rest {
                0 => frames.push((first.part(0, segment.header.is_last()), payload)),
                _ => open = Some((first, payload)),
            }
        }
        start = end - input.len();
    }
    (frames, None)
}

fn greet(bytes: &[u8]) {
    let ours = Greeting::request(2, false, b"");
    for (role, key) in [(Role::Initiator, b"MPA ID Req Frame"), (Role::Responder, b"MPA ID Rep Frame")] {
        let bytes = [key, bytes].concat();
        let Ok(missing) = Greeting::missing(role, &bytes[..bytes.len().min(20)]) else { continue };
        let Some(Ok(theirs)) = bytes.get(..20 + missing).map(|bytes| Greeting::parse(role, bytes)) else {
            continue;
        };
        let _ = theirs.answer(&ours);
        for reply in [theirs.accept(false, b"data").0, theirs.reject(Some(b"data"))] {
            assert_eq!(Greeting::parse(Role::Responder, &reply.to_bytes()), Ok(reply));
        }
    }
}
