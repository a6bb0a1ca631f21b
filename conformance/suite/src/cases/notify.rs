//! Which completions make an event, and which events wake a waiter.

use crate::fixture::*;

cases!(
    #[case(Optional, "EVD-13 EVD-14 EVD-8")]
    fn unsignalled_request_is_queued_but_wakes_nobody() {
        let (a, b) = unsignalled_requests();
        (1..=2).try_for_each(|id| b.recv(id))?;
        let waiter = Waiter::start(move || a.request.wait_counting(FOREVER, 1));
        a.send_with(1, UNSIGNALLED)?;
        b.recv.done(1);
        waiter.still_waits();
        a.send(2)?;
        let (event, more) = waiter.result();
        assert_eq!((event?.cookie, more), (1, 1));
    }

    #[case(Optional, "EVD-13 EVD-14 CNO-2")]
    fn unsignalled_recv_triggers_no_cno() {
        need_completion_flag(UNSIGNALLED);
        let (a, b) = connect(
            Side::near().end(),
            Side::far().end_with(|attr| attr.recv_completion_flags = UNSIGNALLED),
        );
        let cno = b.side.ia.cno()?;
        b.recv.modify_cno(cno)?;
        b.ep.post_recv(&[b.slot(1).local()], 1, UNSIGNALLED)?;
        b.recv(2)?;
        a.send(1)?;
        assert_eq!(b.recv.poll().cookie, 1);
        cno.wait(micros(MOMENT)).fails(QUEUE_EMPTY);
        a.send(2)?;
        assert_eq!(cno.wait(micros(patience()))?, b.recv);
    }

    #[case(Ruling, "EVD-10")]
    fn quiet_events_satisfy_a_wait_that_times_out() {
        let (a, b) = unsignalled_requests();
        b.recv(1)?;
        let waiter = Waiter::start(move || a.request.wait(1_500_000, 1));
        a.send_with(1, UNSIGNALLED)?;
        assert_eq!(waiter.result()?.cookie, 1);
    }

    #[case(Optional, "EVD-14 DTO-11")]
    fn only_a_solicited_send_wakes_the_receiver() {
        need_completion_flag(SOLICITED);
        let (a, b) =
            connect(Side::near().end(), Side::far().end_with(|attr| attr.recv_completion_flags = SOLICITED));
        (1..=2).try_for_each(|id| b.recv(id))?;
        let waiter = Waiter::start(move || b.recv.wait_counting(FOREVER, 1).1);
        a.send(1)?;
        a.request.done(1);
        wakes_when_solicited(waiter, a);
    }

    #[case(Optional, "EVD-15 EVD-20")]
    fn mode_shows_in_the_state_and_limits_the_threshold() {
        need_completion_flag(UNSIGNALLED | SOLICITED | THRESHOLD);
        let side = Side::near();
        for (mode, state) in [
            (UNSIGNALLED, DAT_EVD_STATE_CONFIG_NOTIFY),
            (SOLICITED, DAT_EVD_STATE_CONFIG_SOLICITED),
            (THRESHOLD, DAT_EVD_STATE_CONFIG_THRESHOLD),
        ] {
            let evd = side.end_with(|attr| attr.recv_completion_flags = mode).recv;
            assert_eq!(evd.param().evd_state & 0x30, state);
            evd.wait(0, 1).fails(TIMEOUT_EXPIRED);
            evd.wait(0, 2).fails(if mode == THRESHOLD { TIMEOUT_EXPIRED } else { INVALID_STATE });
        }
    }

    #[case(Ruling, "EVD-15 EVD-20")]
    fn zero_flags_mean_threshold_mode() {
        let side = Side::near();
        let new = side.new_ep();
        new.create()?;
        assert_eq!(new.recv.param().evd_state & 0x30, DAT_EVD_STATE_CONFIG_THRESHOLD);
        new.with(|attr| (attr.recv_completion_flags, attr.request_completion_flags) = (THRESHOLD, THRESHOLD))
            .create()?;
    }

    #[case(Optional, "EVD-16")]
    fn streams_on_one_evd_share_a_mode() {
        need_completion_flag(UNSIGNALLED | SOLICITED | THRESHOLD);
        let side = Side::near();
        let in_mode = |new: NewEp, mode| {
            new.with(|attr| (attr.recv_completion_flags, attr.request_completion_flags) = (mode, THRESHOLD))
        };
        let new = side.new_ep();
        let first = in_mode(new, SOLICITED).create()?;
        in_mode(new, THRESHOLD).create().fails(INVALID_PARAMETER);
        in_mode(new, UNSIGNALLED).create().fails(INVALID_PARAMETER);
        first.free()?;
        in_mode(NewEp { request: new.recv, ..new }, SOLICITED).create().fails(INVALID_PARAMETER);
        in_mode(new, THRESHOLD).create()?;
        if let Ok(mixed) = side.ia.evd(8, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG) {
            in_mode(NewEp { recv: mixed, conn: mixed, ..new }, SOLICITED).create().fails(INVALID_PARAMETER);
        }
    }

    /// Intel MPI creates its EPs like this.
    #[case(Ruling, "EVD-16 RULING-6")]
    fn unsignalled_requests_may_share_an_evd_with_recvs() {
        let near = Side::near();
        let new = near.new_ep().with(|attr| attr.request_completion_flags = UNSIGNALLED);
        let (a, b) = connect(near.end_from(NewEp { request: new.recv, ..new }), Side::far().end());
        a.reaches(b);
        b.reaches(a);
    }

    #[case(Required, "EVD-17 DTO-6")]
    fn suppressed_success_makes_no_event() {
        let (a, b) = connected();
        (1..=2).try_for_each(|id| b.recv(id))?;
        a.send_with(1, SUPPRESS)?;
        a.ep.post_write(&[a.slot(3).filled(3).local()], b.slot(3).remote(), 3, SUPPRESS)?;
        a.ep.post_read(&[a.slot(4).local()], b.slot(4).filled(4).remote(), 4, SUPPRESS)?;
        a.send(2)?;
        a.request.done(2);
        a.slot(4).holds(4);
        a.request.stays_empty();
    }

    #[case(Required, "EVD-17")]
    fn suppressed_failure_still_reports() {
        let (a, b) = connected();
        a.ep.post_read(
            &[a.slot(1).local()],
            b.slot(1).through(b.mem.rmr_context ^ 0x0055_0000),
            1,
            SUPPRESS,
        )?;
        a.request.ends(1, REMOTE_ACCESS);
        a.breaks();
        a.send_with(2, SUPPRESS)?;
        a.request.ends(2, FLUSHED);
    }

    #[case(Ruling, "EVD-17")]
    fn failed_completions_always_notify() {
        need_completion_flag(SOLICITED);
        let (a, b) =
            connect(Side::near().end(), Side::far().end_with(|attr| attr.recv_completion_flags = SOLICITED));
        b.recv(1)?;
        let waiter = Waiter::start(move || b.recv.wait(FOREVER, 1));
        a.ep.disconnect(ABRUPT)?;
        assert_eq!(waiter.result()?.status, FLUSHED);
    }
);

/// `waiter` returns `nmore`, and has been sent one plain message by `sender`.
#[track_caller]
pub fn wakes_when_solicited(waiter: Waiter<i32>, sender: End) {
    if excused(Deviation::SolicitedUnreported) {
        return assert_eq!(waiter.result(), 0);
    }
    waiter.still_waits();
    sender.send_with(2, SOLICITED).must();
    let more = waiter.result();
    assert!(more == 1, "the waiter woke with {more} more events");
}

#[track_caller]
fn unsignalled_requests() -> (End, End) {
    need_completion_flag(UNSIGNALLED);
    let near = Side::near();
    let new = NewEp { request: near.evd(DAT_EVD_DTO_FLAG), ..near.new_ep() };
    connect(near.end_from(new.with(|attr| attr.request_completion_flags = UNSIGNALLED)), Side::far().end())
}
