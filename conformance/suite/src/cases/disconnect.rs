//! Ending a connection: disconnect, flush, reset and free.

use crate::fixture::*;

cases!(
    #[case(Required, "EP-29 EP-30 EP-44")]
    fn either_end_may_disconnect_with_either_flag() {
        let (near, far) = (Side::near(), Side::far());
        for (flags, by_active) in [(GRACEFUL, true), (GRACEFUL, false), (ABRUPT, true), (ABRUPT, false)] {
            let (a, b) = connect(near.end(), far.end());
            // A Recv that is never filled holds nothing up.
            a.recv(1)?;
            b.recv(1)?;
            if by_active { a } else { b }.ep.disconnect(flags)?;
            for end in [a, b] {
                assert_eq!((end.conn.expect(DISCONNECTED).handle, end.state()), (*end.ep, DIS));
                end.recv.ends(1, FLUSHED);
            }
        }
    }

    #[case(Required, "EP-44")]
    fn unknown_flag_is_refused() {
        let (a, b) = connected();
        a.ep.disconnect(7).fails(INVALID_PARAMETER);
        a.reaches(b);
    }

    #[case(Required, "EP-44 EP-13")]
    fn graceful_lets_requests_finish() {
        let (a, b) = connected();
        let (source, target) = (a.side.mem(256 * KIB, ALL).filled(9), b.side.mem(256 * KIB, ALL));
        b.recv(3)?;
        a.ep.post_write(&[source.local()], target.remote(), 1, 0)?;
        a.read(2, b.slot(2).filled(2).remote())?;
        a.send(3)?;
        a.ep.disconnect(GRACEFUL)?;
        a.request.all_end(1..=3, SUCCESS);
        a.conn.expect(DISCONNECTED);
        b.recv.done(3);
        b.conn.expect(DISCONNECTED);
        target.holds(9);
        a.slot(2).holds(2);
    }

    #[case(Ruling, "EP-44 DTO-17")]
    fn graceful_waits_for_a_stalled_request() {
        let (a, b) = connected();
        a.stall(b);
        a.ep.disconnect(GRACEFUL)?;
        a.conn.stays_empty();
        assert_eq!(a.state(), DPE);
        b.recv(1)?;
        a.request.done(STALLED - 1);
        a.request.done(STALLED);
        a.conn.expect(DISCONNECTED);
        b.recv.done(1);
        b.conn.expect(DISCONNECTED);
    }

    #[case(Required, "EP-45 EP-46 EP-47")]
    fn abrupt_completes_everything_in_order() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected();
        (0..4).try_for_each(|id| b.recv(id))?;
        (20..25).try_for_each(|id| a.recv(id))?;
        for id in 0..16 {
            if id % 2 == 0 { a.send(id) } else { a.write(id, b.slot(id + 20).remote()) }?;
        }
        a.ep.disconnect(ABRUPT)?;
        a.conn.expect(DISCONNECTED);
        let statuses: Vec<_> = (0..16).map(|id| a.request.ends_any(id, &[SUCCESS, FLUSHED]).status).collect();
        assert!(
            statuses.is_sorted_by_key(|&status| status == FLUSHED),
            "a success follows a flush: {statuses:?}"
        );
        assert_eq!(statuses[15], FLUSHED, "a Write behind Sends that had no Recv");
        a.recv.all_end(20..25, FLUSHED);
        a.request.is_empty();
    }

    #[case(Required, "EP-46 EP-23")]
    fn reject_flushes_the_recvs() {
        let a = Side::near().end();
        (1..=3).try_for_each(|id| a.recv(id))?;
        Side::far().listen().request_from(a).reject(&[])?;
        a.conn.expect(PEER_REJECTED);
        a.recv.all_end(1..=3, FLUSHED);
    }

    #[case(Ruling, "EP-47")]
    fn requests_then_recvs_then_one_event() {
        need_merging(DAT_EVD_DTO_FLAG, DAT_EVD_CONNECTION_FLAG);
        let near = Side::near();
        let evd = near.evd(DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
        let (a, b) = connect(
            near.end_from(NewEp { recv: evd, request: evd, conn: evd, ..near.new_ep() }),
            Side::far().end(),
        );
        a.recv(1)?;
        a.recv(2)?;
        a.stall(b);
        a.ep.disconnect(ABRUPT)?;
        evd.ends_any(STALLED - 1, &[SUCCESS, FLUSHED]);
        evd.ends(STALLED, FLUSHED);
        assert_eq!(a.state(), DIS);
        evd.ends(1, FLUSHED);
        evd.ends(2, FLUSHED);
        evd.expect(DISCONNECTED);
        evd.stays_empty();
    }

    #[case(Required, "EP-48 EP-15")]
    fn reset_makes_an_ep_reusable() {
        let (a, b) = connected();
        for swap in [true, false, true] {
            disconnect(a, b);
            for end in [a, b] {
                end.recv(9)?;
                end.recv.ends(9, FLUSHED);
                end.ep.reset()?;
                assert_eq!(end.state(), UNC);
            }
            if swap {
                connect(b, a)
            } else {
                connect(a, b)
            };
            a.reaches(b);
            b.reaches(a);
        }
    }

    #[case(Required, "EP-48")]
    fn reset_of_an_unconnected_ep_keeps_its_recvs() {
        let (a, b) = ends();
        b.recv(1)?;
        b.ep.reset()?;
        connect(a, b);
        a.send(1)?;
        b.recv.done(1);
    }

    #[case(Ruling, "EP-48")]
    fn reset_loses_no_completion() {
        let (a, b) = connected();
        b.recv(1)?;
        b.recv(2)?;
        a.send(1)?;
        a.request.done(1);
        disconnect(a, b);
        b.ep.reset()?;
        b.recv.done(1);
        b.recv.ends(2, FLUSHED);
    }

    #[case(Required, "EP-49 EP-16")]
    fn free_ends_the_connection() {
        let (a, b) = connected();
        a.recv(1)?;
        b.recv(1)?;
        a.ep.free()?;
        b.conn.expect_any(&[DISCONNECTED, BROKEN]);
        b.recv.ends(1, FLUSHED);
        [a.recv, a.request, a.conn].into_iter().try_for_each(Evd::free)?;
    }

    #[case(Required, "EP-49")]
    fn free_aborts_an_attempt() {
        need_without(Deviation::AcceptUnconfirmed);
        let (a, b) = ends();
        let cr = b.side.listen().request_from(a);
        a.ep.free()?;
        b.conn.stays_empty();
        cr.accept(b.ep, &[])?;
        b.conn.expect(ACCEPT_COMPLETION_ERROR);
    }

    #[case(Ruling, "DTO-9 RULING-5")]
    fn completed_sends_survive_an_abrupt_end() {
        let far = Side::far();
        let endings: [fn(End) -> Dat; 3] =
            [|end| end.ep.disconnect(ABRUPT), |end| end.ep.free(), |end| end.side.ia.close(ABRUPT)];
        for ending in endings {
            let (a, b) = connect(Side::near().end(), far.end());
            let (source, sink) = (a.side.mem(32 * KIB, LOCAL).filled(1), far.mem(32 * KIB, LOCAL));
            (0..8).try_for_each(|id| b.ep.post_recv(&[sink.local()], id, 0))?;
            (0..8).try_for_each(|id| a.ep.post_send(&[source.local()], id, 0))?;
            a.request.all_end(0..8, SUCCESS);
            ending(a)?;
            b.recv.all_end(0..8, SUCCESS);
            sink.holds(1);
            b.conn.expect(DISCONNECTED);
        }
    }
);
