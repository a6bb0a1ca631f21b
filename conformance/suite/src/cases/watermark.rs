//! The SRQ's low watermark and the EP's two high watermarks.

use crate::fixture::*;

cases!(
    #[case(Optional, "SRQ-9 SRQ-12 SRQ-16")]
    fn low_mark_fires_once_when_strictly_below() {
        need_watermark(LOW_MARK);
        let (pool, near) = (Side::far().pool(8), Side::near());
        let ((a, b), (c, d), events) = (pool.serve(near), pool.serve(near), pool.side.async_evd);
        pool.post_all(0..5);
        pool.srq.set_lw(4)?;
        assert_eq!(pool.param().low_watermark, 4);
        a.send(1)?;
        b.recv.fills_to(1);
        pool.counts(4, 5);
        events.stays_empty();
        c.send(1)?;
        let event = events.next();
        assert_eq!((event.handle, event.reason), (*pool.srq, DAT_SRQ_LOW_WATERMARK_EVENT));
        d.recv.fills_to(1);
        pool.counts(3, 5);
        pool.takes(b, 1);
        pool.counts(3, 4);
        // Neither sinking further nor crossing the mark again raises a second event.
        for refill in [5..5, 5..8] {
            pool.post_all(refill);
            for id in 2..4 {
                a.send(id)?;
                pool.takes(b, id);
            }
        }
        events.stays_empty();
    }

    #[case(Optional, "SRQ-12")]
    fn low_mark_may_fire_during_the_call() {
        need_watermark(LOW_MARK);
        let pool = Side::near().pool(8);
        let events = pool.side.async_evd;
        pool.srq.set_lw(pool.param().max_recv_dtos + 1).fails(INVALID_PARAMETER);
        pool.srq.set_lw(-5).fails(INVALID_PARAMETER);
        pool.srq.set_lw(0)?;
        pool.post_all(0..2);
        pool.srq.set_lw(2)?;
        events.stays_empty();
        for _ in 0..2 {
            pool.srq.set_lw(3)?;
            assert_eq!(events.next().handle, *pool.srq);
        }
    }

    #[case(Optional, "SRQ-13")]
    fn soft_mark_fires_once_when_exceeded() {
        need_watermark(SOFT_MARK);
        let (a, b) = connected();
        let events = b.side.async_evd;
        b.ep.set_watermark(2, NO_MARK)?;
        (0..2).try_for_each(|id| b.recv(id))?;
        events.stays_empty();
        (2..5).try_for_each(|id| b.recv(id))?;
        let event = events.next();
        assert_eq!((event.handle, event.reason), (*b.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT));
        events.stays_empty();
        b.ep.set_watermark(4, NO_MARK)?;
        assert_eq!(events.next().handle, *b.ep);
        a.send(0)?;
        b.recv.done(0);
    }

    #[case(Optional, "SRQ-13")]
    fn hard_mark_breaks_the_connection() {
        need_watermark(HARD_MARK);
        let (a, b) = connected();
        (0..3).try_for_each(|id| b.recv(id))?;
        b.ep.set_watermark(NO_MARK, 3)?;
        b.conn.stays_empty();
        b.ep.set_watermark(NO_MARK, 2)?;
        b.breaks();
        b.recv.all_end(0..3, FLUSHED);
        a.conn.expect_any(&[BROKEN, DISCONNECTED]);
    }

    #[case(Optional, "SRQ-13 EP-19")]
    fn high_marks_can_be_set_in_every_state() {
        let stage = Stage::new();
        need_watermark(SOFT_MARK);
        for Held { end, .. } in stage.hold_all() {
            let state = end.state();
            end.ep.set_watermark(10, 20)?;
            end.ep.recv_query()?;
            assert_eq!(end.state(), state);
        }
    }

    #[case(Ruling, "SRQ-14 SRQ-16 RULING-3")]
    fn high_marks_count_held_buffers_only() {
        need_watermark(SOFT_MARK);
        let pool = Side::far().pool(8);
        let ((a, b), events) = (pool.serve(Side::near()), pool.side.async_evd);
        pool.post_all(0..8);
        b.ep.set_watermark(1, 1)?;
        (0..4).try_for_each(|id| a.send(id))?;
        b.recv.fills_to(4);
        events.is_empty();
        b.ep.set_watermark(0, NO_MARK)?;
        events.is_empty();
        a.send(4)?;
        events.reports(ASYNC_EP_BROKEN, *b.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
        assert_eq!(b.state(), CON);
    }

    #[case(Ruling, "RULING-3 SRQ-16")]
    fn queued_completions_count_on_request() {
        need_attribute("RUDAPL_WATERMARK");
        let pool = Side::far().pool(8);
        let b = pool.side.end_from(pool.new_ep().named(c"RUDAPL_WATERMARK", c"queued"));
        let ((a, _), events) = (connect(Side::near().end(), b), pool.side.async_evd);
        pool.post_all(0..8);
        b.ep.set_watermark(2, 4)?;
        (0..2).try_for_each(|id| a.send(id))?;
        b.recv.fills_to(2);
        events.is_empty();
        (2..4).try_for_each(|id| a.send(id))?;
        events.reports(ASYNC_EP_BROKEN, *b.ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
        b.recv.fills_to(4);
        assert_eq!(b.state(), CON);
        a.send(4)?;
        b.breaks();
    }

    #[case(Ruling, "SRQ-15")]
    fn zero_soft_mark_in_the_attributes_is_no_mark() {
        let pool = Side::far().pool(8);
        let (a, b) =
            connect(Side::near().end(), pool.side.end_from(pool.new_ep().with(|attr| attr.srq_soft_hw = 0)));
        pool.post(1)?;
        a.send(1)?;
        pool.takes(b, 1);
        pool.side.async_evd.stays_empty();
    }
);
