//! The extensions on core, against a peer that the tests play by hand, rightly or wrongly.

#[path = "../common/mod.rs"]
mod common;
mod peer;

use std::fmt::Write;

use crate::common::Dequeue;
use common::table;
use peer::{BOTH, COUNT, COUNTS, MEMORY, NOTICES, READ, Rig, WRITE, pair};
use proptest::prelude::*;
use rudapl_core::*;

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).to_vec()
}

// MBX-5, TC-6, CNT-8.
#[test]
fn what_a_record_does() {
    type Body = fn(u32) -> [u64; 3];
    let records: [(&str, u8, Body); 14] = [
        ("a Write", BOTH, |key| [pair(WRITE, key), MEMORY + 8, pair(16, 0)]),
        ("a Read, for the second message", BOTH, |key| [pair(READ, key), MEMORY, pair(1024, 1)]),
        ("counts", BOTH, |key| [pair(COUNT, key), 2, 3]),
        ("counts that overflow", BOTH, |key| [pair(COUNT, key), u64::MAX, u64::MAX]),
        ("counts with an unknown key", BOTH, |_| [pair(COUNT, 999), 2, 3]),
        ("an empty Write with an unknown key", BOTH, |_| [pair(WRITE, 999), 77, pair(0, 0)]),
        ("a Write with an unknown key", BOTH, |_| [pair(WRITE, 999), MEMORY, pair(16, 0)]),
        ("a Write that ends beyond its LMR", BOTH, |key| [pair(WRITE, key), MEMORY + 1, pair(1024, 0)]),
        ("a Write whose end wraps around", BOTH, |key| [pair(WRITE, key), u64::MAX, pair(u32::MAX, 0)]),
        ("a Write for a message of the past", BOTH, |key| [pair(WRITE, key), MEMORY, pair(16, u32::MAX)]),
        ("a Write, with only counts agreed", COUNTS, |key| [pair(WRITE, key), MEMORY, pair(16, 0)]),
        ("counts, with only notices agreed", NOTICES, |key| [pair(COUNT, key), 2, 3]),
        ("an unknown kind", BOTH, |key| [pair(4, key), 0, 0]),
        ("an unknown kind, with only notices agreed", NOTICES, |key| [pair(0, key), 0, 0]),
    ];
    let mut rows =
        vec![row(["The peer writes a record of", "EP's counter", "LMR's counter", "Then two messages give"])];
    for (label, features, body) in records {
        let mut rig = Rig::new(features);
        let counters = rig.counters();
        rig.write_record(0, body(rig.key));
        rig.receive_two();
        let [of_ep, of_lmr] = counters.map(|counter| match counter.map(|it| rig.device.counter_read(it)) {
            Some(Ok(Reading { value, errors })) => format!("{value}, errors: {errors}"),
            _ => "-".into(),
        });
        rows.push(row([label, &of_ep, &of_lmr, &rig.events().join("; ")]));
    }
    insta::assert_snapshot!(table(&rows));
}

// MBX-5.
#[test]
fn a_record_of_another_lap_is_not_there_yet() {
    let mut rig = Rig::new(BOTH);
    let counter = rig.counters()[0].unwrap();
    rig.write_record(128, [pair(COUNT, rig.key), 1, 0]);
    assert_eq!(rig.device.counter_read(counter), Ok(Reading::default()));
    rig.write_record(0, [pair(COUNT, rig.key), 1, 0]);
    assert_eq!(rig.device.counter_read(counter), Ok(Reading { value: 1, errors: 0 }));
}

proptest! {
    // MBX-5.
    #[test]
    fn no_record_makes_an_event_about_other_memory(
        records in prop::collection::vec((0..5u32, 0..12u32, MEMORY - 64..MEMORY + 1100, 0..1100u32, 0..3u32), 1..4),
    ) {
        let mut rig = Rig::new(BOTH);
        for (position, (kind, key, address, length, message)) in (0..).zip(records) {
            rig.write_record(position, [pair(kind, key), address, pair(length, message)]);
        }
        rig.receive_two();
        while let Ok(event) = rig.device.evd_dequeue(rig.evd) {
            if let Event::Ext(ExtEvent::Message { notice: Some(Notice { key, address, length, .. }), .. }) = event {
                let inside = key == rig.key && address >= MEMORY && address + u64::from(length) <= MEMORY + 1024;
                prop_assert!(inside || (address, length) == (0, 0));
            }
        }
    }
}

// MBX-3, CNT-2, CNT-3, CNT-6, TC-3.
#[test]
fn what_goes_on_the_wire() {
    let mut rows = vec![row(["Step", "The transport gets"])];
    let mut rig = Rig::new(0);
    let mut step = |label: &str, rig: &mut Rig| rows.push(row([label, &rig.complete_requests(None)]));
    rig.write(false).and(rig.read(false)).and(rig.send()).unwrap();
    step("No attribute: Write, Read, Send", &mut rig);
    let mut rig = Rig::new(NOTICES);
    rig.write(false).and(rig.write(true)).and(rig.read(true)).unwrap();
    step("Notices: Write, notified Write, notified Read", &mut rig);
    let mut rig = Rig::new(COUNTS);
    rig.write(false).and(rig.read(false)).and(rig.send()).unwrap();
    step("Counts: Write, Read, Send", &mut rig);
    let mut fill = |label: &str, rig: &mut Rig, writes, answer| {
        for _ in 0..writes {
            rig.complete_requests(answer);
            rig.write(false).unwrap();
        }
        rows.push(row([label, &rig.complete_requests(answer)]));
    };
    fill("The 64th record; the peer has taken none", &mut rig, 62, Some(0));
    fill("The 128th", &mut rig, 64, None);
    fill("Three more Writes, of which the last", &mut rig, 3, None);
    rig.send().unwrap();
    fill("A Send", &mut rig, 0, None);
    rig.run_timer();
    fill("The timer; the peer claims to have taken 2^64 - 1", &mut rig, 0, Some(u64::MAX));
    fill("After that answer", &mut rig, 0, None);
    insta::assert_snapshot!(table(&rows));
}

// MRB-3, MRB-8.
#[test]
fn a_message_that_is_still_arriving_holds_no_buffer() {
    let mut rig = Rig::new(0);
    let (srq, [slow, dying, quick]) = rig.multi_srq();
    let mut trace = String::new();
    let mut step = |label: &str, rig: &mut Rig| {
        writeln!(trace, "{label}").unwrap();
        rig.events().iter().for_each(|event| writeln!(trace, "    {event}").unwrap());
    };
    rig.post_multi(srq, 1);
    rig.post_multi(srq, 2);
    rig.start_message(slow);
    rig.start_message(dying);
    step("Buffers #1 and #2 have 64 bytes. Two messages start to arrive", &mut rig);
    for length in [30, 32, 8] {
        rig.start_message(quick);
        rig.finish_message(quick, length);
    }
    step("A third sender's 30, 32 and 8 bytes overtake them", &mut rig);
    rig.device.drive(|_, host| host.ended(dying.index, Ending::Broken));
    step("One of the two senders dies", &mut rig);
    rig.finish_message(slow, 60);
    step("The other's 60 bytes are whole", &mut rig);
    rig.post_multi(srq, 1);
    step("Buffer #1 is reposted", &mut rig);
    insta::assert_snapshot!(trace);
}
