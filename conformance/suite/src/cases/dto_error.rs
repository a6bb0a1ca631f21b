//! Transfers that are refused when posted, or fail later.

use crate::fixture::*;

type Access = fn(End, u64, DAT_RMR_TRIPLET) -> Dat;

cases!(
    #[case(Required, "DTO-13")]
    fn segment_outside_its_lmr_is_refused() {
        let (a, b) = connected();
        let whole = a.mem.local();
        for virtual_address in [whole.virtual_address - 1, whole.virtual_address + 1, u64::MAX - 8] {
            refused(a, b, DAT_LMR_TRIPLET { virtual_address, ..whole }, INVALID_PARAMETER);
        }
    }

    #[case(Required, "DTO-13 PZ-1")]
    fn lmr_of_another_pz_is_refused() {
        let (a, b) = connected();
        refused(a, b, a.side.other_pz().mem(SLOT, ALL).local(), PROTECTION_VIOLATION);
    }

    #[case(Required, "DTO-13 LMR-4")]
    fn unknown_lmr_or_missing_privilege_is_refused() {
        let (a, b) = connected();
        refused(
            a,
            b,
            DAT_LMR_TRIPLET { lmr_context: a.mem.lmr_context ^ 0x0055_0000, ..a.mem.local() },
            PRIVILEGES_VIOLATION,
        );
        let read_only = &[a.side.mem(SLOT, LOCAL_READ).local()];
        a.ep.post_recv(read_only, 1, 0).fails(PRIVILEGES_VIOLATION);
        a.ep.post_read(read_only, b.slot(1).remote(), 1, 0).fails(PRIVILEGES_VIOLATION);
    }

    #[case(Required, "DTO-13")]
    fn mismatched_rdma_lengths_are_refused() {
        let (a, b) = connected();
        a.ep.post_write(&[a.slot(1).local()], b.slot(1).part(0, SLOT - 1).remote(), 1, 0).fails(LENGTH_ERROR);
        a.ep.post_read(&[a.slot(1).part(0, SLOT - 1).local()], b.slot(1).remote(), 1, 0).fails(LENGTH_ERROR);
        a.reaches(b);
    }

    #[case(Ruling, "DTO-13")]
    fn bad_segment_count_is_refused() {
        let (a, b) = connected();
        let many = vec![a.mem.part(0, 1).local(); provider().ia.max_iov_segments_per_dto as usize + 1];
        a.ep.post_recv(&many[..5], 1, 0).fails(INVALID_PARAMETER);
        a.ep.post_send(&many, 1, 0).fails(INVALID_PARAMETER);
        a.ep.post_write(&many, b.mem.remote(), 1, 0).fails(INVALID_PARAMETER);
        a.ep.post_recv_negative_count(many[0]).fails(INVALID_PARAMETER);
        a.reaches(b);
    }

    #[case(Required, "DTO-13 DTO-1")]
    fn full_queues_refuse_without_blocking() {
        let (a, b) = connected();
        let attr = a.param().ep_attr;
        (0..attr.max_recv_dtos as u64).try_for_each(|id| a.recv(id))?;
        a.recv(99).fails(INSUFFICIENT_RESOURCES);
        a.stall(b);
        let posted =
            (0..attr.max_request_dtos).take_while(|_| a.write(1, b.slot(1).remote()).is_ok()).count();
        assert!(posted as i32 >= attr.max_request_dtos - 2, "only {posted} more requests fitted");
        a.write(1, b.slot(1).remote()).fails(INSUFFICIENT_RESOURCES);
    }

    #[case(Required, "DTO-15 DTO-16 EP-31 RULING-7")]
    fn short_recv_fails_and_breaks_the_connection() {
        let (a, b) = connected();
        b.ep.post_recv(&[b.slot(1).part(0, 100).local()], 1, 0)?;
        b.recv(2)?;
        a.send(1)?;
        let event = b.recv.expect(DTO_COMPLETION);
        let right =
            event.status == LOCAL_LENGTH || event.status != SUCCESS && excused(Deviation::ShortRecvStatus);
        assert!(event.cookie == 1 && right, "expected #1 LOCAL_LENGTH, got {event:?}");
        b.recv.ends(2, FLUSHED);
        b.breaks();
        b.slot(1).part(100, SLOT - 100).is_untouched();
        // A Send may have completed once it was buffered.
        a.request.ends_any(1, &[REMOTE_RESPONDER, SUCCESS]);
        a.conn.expect_any(&[BROKEN, DISCONNECTED]);
    }

    #[case(Required, "DTO-16 LMR-7")]
    fn recv_into_a_freed_lmr_fails() {
        let (a, b) = connected();
        b.recv(1)?;
        b.mem.lmr.free()?;
        a.send(1)?;
        b.recv.ends(1, LOCAL_PROTECTION);
        b.breaks();
        b.slot(1).is_untouched();
    }

    #[case(Required, "DTO-16 LMR-7")]
    fn waiting_request_fails_if_its_lmr_is_freed() {
        let (a, b) = connected();
        let (sink, remote) = (a.side.mem(SLOT, ALL), b.slot(1).filled(1).remote());
        a.stall(b);
        a.ep.post_read(&[sink.local()], remote, 1, 0)?;
        sink.lmr.free()?;
        b.recv(2)?;
        a.request.done(STALLED - 1);
        a.request.done(STALLED);
        a.request.ends(1, LOCAL_PROTECTION);
        a.breaks();
        sink.is_untouched();
    }

    #[case(Required, "DTO-15 DTO-16 EP-31")]
    fn read_with_a_bad_context_fails() {
        let (a, b) = connected();
        a.recv(3)?;
        a.read(1, b.slot(1).through(b.mem.rmr_context ^ 0x0055_0000))?;
        a.read(2, b.slot(2).remote())?;
        a.request.ends(1, REMOTE_ACCESS);
        a.request.ends(2, FLUSHED);
        a.recv.ends(3, FLUSHED);
        a.breaks();
    }

    #[case(Required, "DTO-16 PZ-1 LMR-3 LMR-4")]
    fn target_checks_range_privilege_and_pz() {
        let (near, far) = (Side::near(), Side::far());
        let buffer = Buffer::new(8 * KIB);
        let (inner, local) = (far.register(buffer.part(KIB, SLOT), ALL), far.register(buffer, LOCAL));
        let shifted = |by| DAT_RMR_TRIPLET {
            virtual_address: inner.address().wrapping_add_signed(by),
            ..inner.remote()
        };
        let slot = |side: Side, privileges| side.register(buffer.part(0, SLOT), privileges).remote();
        let (write, read) = (End::write as Access, End::read as Access);
        for (what, access, remote) in [
            ("a Write past the end", write, shifted(1)),
            ("a Read before the start", read, shifted(-1)),
            (
                "a Write that wraps around",
                write,
                DAT_RMR_TRIPLET { virtual_address: u64::MAX - 8, ..inner.remote() },
            ),
            ("a Write without the privilege", write, slot(far, LOCAL | REMOTE_READ)),
            ("a Read without the privilege", read, slot(far, LOCAL | REMOTE_WRITE)),
            ("a Write to another PZ", write, slot(far.other_pz(), ALL)),
            ("a Write with an LMR context", write, local.part(0, SLOT).through(local.lmr_context)),
        ] {
            let (a, b) = connect(near.end(), far.end());
            access(a, 1, remote)?;
            // DAT lets a Write complete before it is placed.
            let status = a.request.next().status;
            let deviates = status == FLUSHED && excused(Deviation::TerminateUnreported);
            assert!(
                status == REMOTE_ACCESS || deviates || status == SUCCESS && what.contains("Write"),
                "{what} gave {status:?}"
            );
            a.breaks();
            b.conn.expect_any(&[BROKEN, DISCONNECTED]);
            buffer.is_untouched();
        }
    }

    #[case(Required, "DTO-16 IA-8")]
    fn target_hears_of_a_bad_access() {
        let (a, b) = connected();
        b.recv(1)?;
        a.read(1, b.slot(1).through(b.mem.rmr_context ^ 0x0055_0000))?;
        assert_eq!(b.side.async_evd.expect(ASYNC_EP_BROKEN).handle, *b.ep);
        b.recv.ends(1, FLUSHED);
    }

    #[case(Ruling, "DTO-9 DTO-15 RULING-5")]
    fn bad_write_among_good_ones_gets_the_error() {
        need_without(Deviation::WriteCompletesEarly);
        let (a, b) = connected();
        for id in 1..=5 {
            a.write(id, b.slot(id).through(b.mem.rmr_context ^ if id == 3 { 0x0055_0000 } else { 0 }))?;
        }
        for (id, status) in (1..).zip([SUCCESS, SUCCESS, REMOTE_ACCESS, FLUSHED, FLUSHED]) {
            a.request.ends(id, status);
        }
        a.breaks();
        b.breaks();
        b.slot(2).holds(2);
        b.slot(4).is_untouched();
    }

    #[case(Ruling, "DTO-15 RULING-5")]
    fn sender_of_too_long_a_message_is_broken_too() {
        let (a, b) = connected();
        b.ep.post_recv(&[b.slot(1).part(0, 100).local()], 1, 0)?;
        a.send(1)?;
        a.breaks();
        b.breaks();
    }
);

/// Every kind of post refuses `segment` with `code`, and the connection is none the worse.
#[track_caller]
fn refused(a: End, b: End, segment: DAT_LMR_TRIPLET, code: Code) {
    let remote = b.mem.part(0, segment.segment_length as usize).remote();
    a.ep.post_recv(&[segment], 1, 0).fails(code);
    a.ep.post_send(&[segment], 1, 0).fails(code);
    a.ep.post_write(&[segment], remote, 1, 0).fails(code);
    a.ep.post_read(&[segment], remote, 1, 0).fails(code);
    a.reaches(b);
}
