//! One writer and one reader, on a ring so small that a few records lap it.

use loom::thread;
use rudapl_loom::shm::layout::Side;
use rudapl_loom::shm::ring::{Head, Reader, Ring, Writer};
use rudapl_loom::{mapping, model};

const LINES: usize = 4;

fn head(number: u32) -> Head {
    Head { kind: 1, flags: 2, total: number + 1, value: !number }
}

/// The word that starts a record's second line is the stamp that the line will need on the next lap.
fn body(number: u32, position: u64, words: usize) -> Vec<u64> {
    let stamp = (position + 1 + LINES as u64) << 32 | u64::from(number) << 8 | 1;
    vec![stamp; words]
}

/// Each record is its position and the words of its body.
fn records_arrive_whole_and_in_order(records: &'static [(u64, usize)]) {
    model(3, move || {
        let (ring, side) = (mapping::create::<Ring<LINES>>(), mapping::create::<Side>());
        let shared = (ring.clone(), side.clone());
        let writer = thread::spawn(move || {
            let (mut writer, (ring, side)) = (Writer::new(), shared);
            for (number, &(position, words)) in (0..).zip(records) {
                let body = body(number, position, words);
                while !writer
                    .push(&ring, &side.requests_done.0, head(number), words * 8, |to| to.write(&body))
                {
                    thread::yield_now();
                }
            }
        });
        let mut reader = Reader::default();
        for (number, &(position, words)) in (0..).zip(records) {
            let (found, span) = loop {
                match reader.peek(&ring).unwrap() {
                    Some(record) => break record,
                    None => thread::yield_now(),
                }
            };
            assert_eq!(reader.position(), position);
            assert_eq!((found, span.read()), (head(number), body(number, position, words)));
            reader.advance(span);
            reader.publish(&side.requests_done.0);
        }
        assert!(!reader.is_ready(&ring), "a record that nobody wrote");
        writer.join().unwrap();
    });
}

#[test]
fn a_line_is_written_again_only_after_it_has_been_read() {
    records_arrive_whole_and_in_order(&[(0, 1), (1, 0), (2, 0), (3, 0), (4, 1)]);
}

#[test]
fn a_body_from_the_last_lap_never_passes_for_a_stamp() {
    records_arrive_whole_and_in_order(&[(0, 7), (2, 7), (4, 1)]);
}

#[test]
fn padding_leads_to_the_record_behind_it() {
    records_arrive_whole_and_in_order(&[(0, 7), (2, 0), (4, 7)]);
}
