//! Event dispatchers: queueing, waiting, resizing and overflow.

use crate::fixture::*;
use std::time::{Duration, Instant};

cases!(
    #[case(Required, "EVD-1 EVD-20")]
    fn new_evd_is_enabled_and_waitable() {
        let side = Side::near();
        for flags in &STREAMS[..5] {
            let param = side.ia.evd(5, *flags)?.param();
            assert!(param.evd_qlen >= 5 && param.evd_flags == *flags && param.cno_handle.is_null());
            assert_eq!(param.evd_state & 0xf, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_WAITABLE);
        }
        side.ia.evd(0, DAT_EVD_DTO_FLAG).fails(INVALID_PARAMETER);
        side.ia.evd(-1, DAT_EVD_DTO_FLAG).fails(INVALID_PARAMETER);
        if let Some(too_long) = provider().ia.max_evd_qlen.checked_add(1) {
            side.ia.evd(too_long, DAT_EVD_DTO_FLAG).fails(INSUFFICIENT_RESOURCES);
        }
    }

    #[case(Required, "EVD-2")]
    fn published_mixes_can_be_created() {
        let (side, allowed) = (Side::near(), provider().evd_stream_merging_supported);
        for (row, column) in (0..5).flat_map(|row| (0..row).map(move |column| (row, column))) {
            let created = side.ia.evd(4, STREAMS[row] | STREAMS[column]).is_ok();
            assert_eq!(created, allowed[row][column] != DAT_FALSE, "streams {row} and {column}");
        }
    }

    #[case(Ruling, "EVD-2")]
    fn every_mix_is_allowed() {
        assert_eq!(provider().evd_stream_merging_supported, [[DAT_TRUE; 6]; 6]);
        Side::near().evd(DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG);
    }

    #[case(Required, "EVD-3 EVD-5 EVD-22")]
    fn events_come_once_and_in_order() {
        let evd = Side::near().ia.evd(8, DAT_EVD_SOFTWARE_FLAG)?;
        for round in 0..20 {
            let pointers = (0..5).map(|index| (0xdead << 48) + round * 5 + index);
            pointers.clone().try_for_each(|pointer| evd.post(pointer))?;
            for pointer in pointers {
                let event = evd.dequeue()?;
                assert_eq!((event.number, event.evd, event.cookie), (SOFTWARE, evd, pointer));
            }
            evd.is_empty();
        }
    }

    #[case(Optional, "EVD-4")]
    fn connection_events_frame_the_completions() {
        need_merging(DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG);
        let (a, far) = (Side::near().end(), Side::far());
        let evd = far.evd(DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
        let b = far.end_from(NewEp { recv: evd, request: evd, conn: evd, ..far.new_ep() });
        (0..8).try_for_each(|id| b.recv(id))?;
        far.listen().request_from(a).accept(b.ep, &[])?;
        a.conn.expect(ESTABLISHED);
        (0..8).try_for_each(|id| a.send(id))?;
        a.ep.disconnect(GRACEFUL)?;
        eventually("the peer is disconnected", || b.state() == DIS);
        evd.expect(ESTABLISHED);
        evd.all_end(0..8, SUCCESS);
        evd.expect(DISCONNECTED);
    }

    #[case(Required, "EVD-6 GEN-7")]
    fn waiter_owns_the_evd() {
        let side = Side::near();
        let cno = side.ia.cno()?;
        let evd = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        let waiter = Waiter::start(move || evd.wait(FOREVER, 1));
        evd.dequeue().fails(INVALID_STATE);
        evd.wait(0, 1).fails(INVALID_STATE);
        evd.post(1)?;
        assert_eq!(waiter.result()?.cookie, 1);
        cno.wait(1000).fails(QUEUE_EMPTY);
    }

    #[case(Required, "EVD-7")]
    fn threshold_is_within_the_length() {
        let evd = Side::near().software_evd();
        let length = evd.param().evd_qlen;
        for threshold in [-1, 0, length + 1] {
            evd.wait(0, threshold).fails(INVALID_PARAMETER);
        }
        evd.wait(1000, length).fails(TIMEOUT_EXPIRED);
    }

    #[case(Required, "EVD-8 EVD-9")]
    fn wait_ends_at_the_threshold() {
        let evd = Side::near().software_evd();
        let waiter = Waiter::start(move || evd.wait_counting(FOREVER, 3));
        evd.post(1)?;
        evd.post(2)?;
        waiter.still_waits();
        evd.post(3)?;
        let (event, more) = waiter.result();
        assert_eq!((event?.cookie, more), (1, 2));
        let (event, more) = evd.wait_counting(FOREVER, 2);
        assert_eq!((event?.cookie, more), (2, 1));
    }

    #[case(Required, "EVD-8 EVD-9 EVD-14")]
    fn completions_count_towards_the_threshold() {
        let (a, b) = connected();
        (1..=3).try_for_each(|id| b.recv(id))?;
        let waiter = Waiter::start(move || b.recv.wait_counting(FOREVER, 3));
        a.send(1)?;
        a.send(2)?;
        waiter.still_waits();
        a.send(3)?;
        let (event, more) = waiter.result();
        assert_eq!((event?.cookie, more), (1, 2));
    }

    #[case(Required, "EVD-10")]
    fn timeout_removes_nothing() {
        let evd = Side::near().software_evd();
        evd.wait(0, 1).fails(TIMEOUT_EXPIRED);
        evd.post(1)?;
        for timeout in [0, 5000] {
            let (result, more) = evd.wait_counting(timeout, 2);
            result.fails(TIMEOUT_EXPIRED);
            assert_eq!(more, 1);
        }
        assert_eq!(evd.wait(0, 1)?.cookie, 1);
    }

    #[case(Ruling, "EVD-10 GEN-7 CNO-5")]
    fn timeouts_never_end_early() {
        let end = Side::near().end();
        let cno = end.side.ia.cno()?;
        end.request.modify_cno(cno)?;
        for timeout in [1, 700, 1500, 25_900] {
            let waits: [&dyn Fn() -> Ret; 3] = [
                &|| end.recv.wait(timeout, 1).fails(TIMEOUT_EXPIRED),
                &|| end.conn.wait(timeout, 1).fails(TIMEOUT_EXPIRED),
                &|| cno.wait(timeout).fails(QUEUE_EMPTY),
            ];
            for wait in waits {
                let start = Instant::now();
                let (ret, took) = (wait(), start.elapsed());
                assert!(
                    took >= Duration::from_micros(timeout.into()),
                    "{ret:?} after {took:?}, not {timeout} µs"
                );
            }
        }
    }

    #[case(Required, "EVD-11")]
    fn signal_interrupts_a_wait() {
        let end = Side::near().end();
        for evd in [end.recv, end.conn, end.side.software_evd()] {
            for timeout in [FOREVER, FOREVER - 1] {
                let waiter = Waiter::start(move || evd.wait(timeout, 1));
                waiter.interrupt();
                waiter.result().fails(INTERRUPTED_CALL);
            }
        }
    }

    #[case(Ruling, "EVD-11 GEN-2")]
    fn interrupted_wait_counts_and_keeps_the_events() {
        let evd = Side::near().software_evd();
        evd.post(1)?;
        let waiter = Waiter::start(move || evd.wait_counting(FOREVER, 2));
        waiter.interrupt();
        let (result, more) = waiter.result();
        assert_eq!((result.fails(INTERRUPTED_CALL).value, more), (DAT_INTERRUPTED_CALL, 1));
        assert_eq!(evd.dequeue()?.cookie, 1);
    }

    #[case(Required, "EVD-12 EVD-26")]
    fn free_aborts_the_waiter() {
        let evd = Side::near().software_evd();
        let waiter = Waiter::start(move || evd.wait(FOREVER, 1));
        Waiter::start(move || evd.free()).result()?;
        waiter.result().fails(ABORT);
    }

    #[case(Required, "EVD-18")]
    fn unwaitable_ejects_waiters_but_delivers() {
        let side = Side::near();
        let cno = side.ia.cno()?;
        let evd = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        let waiter = Waiter::start(move || evd.wait(FOREVER, 1));
        evd.set_unwaitable()?;
        waiter.result().fails(INVALID_STATE);
        evd.post(1)?;
        evd.post(2)?;
        evd.wait(0, 1).fails(INVALID_STATE);
        assert_eq!(cno.wait(micros(patience()))?, evd);
        assert_eq!(evd.dequeue()?.cookie, 1);
        evd.clear_unwaitable()?;
        assert_eq!(evd.next().cookie, 2);
    }

    #[case(Ruling, "EVD-18")]
    fn quick_set_and_clear_still_ejects() {
        let end = Side::near().end();
        for evd in [end.recv, end.conn].repeat(3) {
            let waiter = Waiter::start(move || evd.wait(FOREVER, 1));
            evd.set_unwaitable()?;
            evd.clear_unwaitable()?;
            waiter.result().fails(INVALID_STATE);
        }
    }

    #[case(Required, "EVD-19 EVD-20")]
    fn disable_does_not_affect_a_waiter() {
        let evd = Side::near().software_evd();
        evd.disable()?;
        evd.disable()?;
        assert_eq!(evd.param().evd_state & 0xf, DAT_EVD_STATE_DISABLED | DAT_EVD_STATE_WAITABLE);
        let waiter = Waiter::start(move || evd.wait(FOREVER, 1));
        evd.post(1)?;
        waiter.result()?;
        evd.enable()?;
        evd.enable()?;
        evd.set_unwaitable()?;
        assert_eq!(evd.param().evd_state & 0xf, DAT_EVD_STATE_ENABLED | DAT_EVD_STATE_UNWAITABLE);
    }

    #[case(Required, "EVD-21")]
    fn resize_keeps_queued_events() {
        let evd = Side::near().ia.evd(8, DAT_EVD_SOFTWARE_FLAG)?;
        (0..6).try_for_each(|id| evd.post(id))?;
        evd.dequeue()?;
        evd.resize(0).fails(INVALID_PARAMETER);
        evd.resize(-1).fails(INVALID_PARAMETER);
        if let Err(ret) = evd.resize(2) {
            assert_eq!(ret.code(), INVALID_STATE);
        }
        evd.resize(100)?;
        assert!(evd.param().evd_qlen >= 100);
        (6..=100).try_for_each(|id| evd.post(id))?;
        assert_eq!(
            evd.drain().iter().map(|event| event.cookie).collect::<Vec<_>>(),
            (1..=100).collect::<Vec<_>>()
        );
    }

    #[case(Required, "EVD-21")]
    fn resize_keeps_arriving_completions() {
        let (a, b) = connected();
        (0..24).try_for_each(|id| b.recv(id))?;
        for id in 0..24 {
            a.send(id)?;
            b.recv.resize(if id % 2 == 0 { 300 } else { 64 })?;
        }
        b.recv.all_end(0..24, SUCCESS);
    }

    #[case(Required, "EVD-22")]
    fn software_event_needs_its_number_and_flag() {
        let side = Side::near();
        side.software_evd().post_numbered(DTO_COMPLETION, 1).fails(INVALID_PARAMETER);
        side.evd(DAT_EVD_CONNECTION_FLAG).post(1).fails(INVALID_PARAMETER);
    }

    #[case(Required, "EVD-23")]
    fn full_queue_refuses_a_software_event() {
        let side = Side::near();
        let evd = side.ia.evd(4, DAT_EVD_SOFTWARE_FLAG)?;
        let length = evd.param().evd_qlen as u64;
        (0..length).try_for_each(|id| evd.post(id))?;
        evd.post(length).fails(QUEUE_FULL);
        side.async_evd.stays_empty();
        assert_eq!(evd.drain().len() as u64, length);
    }

    #[case(Required, "EVD-24 IA-8")]
    fn overflow_names_the_full_evd() {
        let (a, b) = with_short_recv_evd(Side::far());
        flood(a, b, b.recv.param().evd_qlen + 2);
        b.side.async_evd.reports(ASYNC_EVD_OVERFLOW, *b.recv, DAT_EVD_OVERFLOW_ERROR);
    }

    #[case(Ruling, "EVD-25")]
    fn overflow_is_reported_once_and_loses_nothing() {
        let (a, b) = with_short_recv_evd(Side::far());
        for _ in 0..2 {
            let count = b.recv.param().evd_qlen + 5;
            flood(a, b, count);
            b.side.async_evd.expect(ASYNC_EVD_OVERFLOW);
            eventually("every Recv completes", || b.ep.status().must().1 == DAT_TRUE);
            b.side.async_evd.is_empty();
            b.recv.all_end(0..count as u64, SUCCESS);
        }
        a.reaches(b);
    }

    #[case(Ruling, "EVD-25 IA-4")]
    fn async_evd_grows() {
        let side = Side::open(Open { async_length: 1, ..Open::at(Site::Far) });
        let full = [(); 4].map(|()| {
            let (a, b) = with_short_recv_evd(side);
            flood(a, b, b.recv.param().evd_qlen + 1);
            eventually("every Recv completes", || b.ep.status().must().1 == DAT_TRUE);
            b.recv
        });
        for evd in full {
            side.async_evd.reports(ASYNC_EVD_OVERFLOW, *evd, DAT_EVD_OVERFLOW_ERROR);
        }
    }

    #[case(Required, "EVD-26")]
    fn evd_in_use_cannot_be_freed() {
        let end = Side::near().end();
        let (listener, queued) = (end.side.listen(), end.side.software_evd());
        let evds = [end.recv, end.request, end.conn, listener.evd];
        for evd in evds {
            evd.free().fails_as(INVALID_STATE, EVD_IN_USE);
        }
        end.ep.free()?;
        listener.sp.free()?;
        evds.into_iter().try_for_each(Evd::free)?;
        queued.post(1)?;
        queued.free()?;
    }

    #[case(Ruling, "EVD-26")]
    fn async_evd_cannot_be_freed() {
        let side = Side::near();
        side.async_evd.free().fails(INVALID_STATE);
        side.async_evd.is_empty();
    }
);

#[track_caller]
fn with_short_recv_evd(far: Side) -> (End, End) {
    let recv = far.ia.evd(2, DAT_EVD_DTO_FLAG).must();
    connect(Side::near().end(), far.end_from(NewEp { recv, ..far.new_ep() }))
}

/// Sends `count` messages that nobody dequeues.
#[track_caller]
fn flood(a: End, b: End, count: i32) {
    for id in 0..count as u64 {
        b.recv(id).must();
        a.send(id).must();
        a.request.next();
    }
}
