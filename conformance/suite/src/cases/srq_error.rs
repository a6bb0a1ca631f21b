//! An SRQ in the error state, which `dat_rudapl_srq_fail` brings about.

use crate::fixture::*;

cases!(
    #[case(Ruling, "SRQ-28 SRQ-23 RULING-4")]
    fn failure_is_reported_once_and_is_permanent() {
        let pool = failable();
        pool.post_all(0..4);
        pool.srq.set_lw(4)?;
        fail(pool);
        pool.srq.fail()?;
        pool.side.async_evd.stays_empty();
        assert_eq!(pool.param().srq_state, DAT_SRQ_STATE_ERROR);
        Srq(*pool.side.pz).fail().fails(INVALID_HANDLE);
    }

    #[case(Ruling, "SRQ-29 SRQ-23 SRQ-24 SRQ-25 SRQ-38")]
    fn calls_on_a_failed_srq() {
        let pool = failable();
        pool.post_all(0..2);
        fail(pool);
        pool.post(2)?;
        pool.counts(3, 3);
        pool.srq.resize(16).fails_as(INVALID_STATE, SRQ_ERROR);
        pool.srq.set_lw(1).fails_as(INVALID_STATE, SRQ_ERROR);
        let end = pool.end();
        assert_eq!(pool.srq.ep_queued(end.ep)?, 0);
        pool.srq.free().fails_as(INVALID_STATE, SRQ_IN_USE);
        end.ep.free()?;
        pool.srq.free()?;
        end.recv.stays_empty();
    }

    #[case(Ruling, "SRQ-30 SRQ-26 RULING-4")]
    fn ep_breaks_when_it_needs_a_buffer() {
        let pool = failable();
        let (a, b) = pool.serve(Side::near());
        pool.post_all(0..4);
        a.send(1)?;
        b.recv.fills_to(1);
        a.request.done(1);
        fail(pool);
        // A device may break the attached EPs at once.
        if provider().named("RUDAPL_LINK").as_deref() != Some("verbs") {
            b.reaches(a);
            a.write(2, b.slot(2).remote())?;
            a.request.done(2);
            a.send(3)?;
            a.request.ends_any(3, &[REMOTE_RESPONDER, SUCCESS]);
        }
        b.breaks();
        a.loses_peer();
        pool.side.async_evd.reports(ASYNC_EP_BROKEN, *b.ep, DAT_EP_TRANSFER_TO_ERROR);
        pool.takes(b, 1);
        b.recv.is_empty();
        pool.counts(3, 3);
    }

    #[case(Ruling, "SRQ-30")]
    fn stalled_ep_breaks_at_once() {
        need_without(Deviation::NoRecvWait);
        let pool = failable();
        let (a, b) = pool.serve(Side::near());
        a.send(1)?;
        b.recv.stays_empty();
        fail(pool);
        b.breaks();
        a.loses_peer();
    }

    #[case(Ruling, "SRQ-29 SRQ-30")]
    fn ep_made_after_the_failure_gets_no_buffer() {
        let pool = failable();
        pool.post_all(0..2);
        fail(pool);
        let (a, b) = (Side::near().end(), pool.end());
        pool.side.listen().request_from(a).accept(b.ep, &[])?;
        if a.conn.next().number == ESTABLISHED {
            a.send(1)?;
        }
        eventually("the EP is disconnected", || b.state() == DIS);
        b.recv.is_empty();
        pool.slot(0).is_untouched();
    }

    #[case(Ruling, "SRQ-26 SRQ-28")]
    fn other_srqs_carry_on() {
        let (failed, near) = (failable(), Side::near());
        let healthy = failed.side.pool(8);
        let ((a, b), (c, d)) = (healthy.serve(near), healthy.serve(near));
        failed.serve(near);
        healthy.post_all(0..4);
        fail(failed);
        // Nor does the failure of one of its EPs harm an SRQ.
        c.read(1, d.slot(1).through(d.mem.rmr_context ^ 0x0055_0000))?;
        d.breaks();
        a.send(1)?;
        healthy.takes(b, 1);
        assert_eq!(healthy.param().srq_state, DAT_SRQ_STATE_OPERATIONAL);
    }
);

#[track_caller]
fn failable() -> Pool {
    need_attribute("RUDAPL_SRQ_FAIL");
    Side::far().pool(8)
}

#[track_caller]
fn fail(pool: Pool) {
    pool.srq.fail().must();
    pool.side.async_evd.reports(ASYNC_EP_BROKEN, *pool.srq, DAT_SRQ_TRANSFER_TO_ERROR);
}
