//! Multi-receive buffers: refusals, flushes and failures.

use crate::fixture::*;

cases!(
    #[case(Ruling, "MRB-11")]
    fn bad_buffers_are_refused() {
        let side = Side::near();
        let (end, shared) = (side.end_taking(&[MULTI]), side.shared(DEPTH, LARGEST));
        let mem = side.mem(KIB, LOCAL);
        for to in [*end.ep, *shared.srq] {
            let post =
                |mem: Mem, min_free, alignment| to.post_multi(Some(mem.local()), 1, min_free, alignment);
            to.post_multi(None, 1, 0, 0).fails_as(INVALID_PARAMETER, ARG2);
            let beyond = DAT_LMR_TRIPLET { segment_length: KIB as u32 + 1, ..mem.local() };
            to.post_multi(Some(beyond), 1, 0, 0).fails_as(INVALID_PARAMETER, ARG2);
            post(mem, 0, 24).fails_as(INVALID_PARAMETER, ARG5);
            post(mem.part(0, 0), 0, 0).fails(LENGTH_ERROR);
            post(mem, KIB as u32 + 1, 0).fails(LENGTH_ERROR);
            post(mem.part(1, 63), 0, 64).fails(LENGTH_ERROR);
            post(side.mem(KIB, LOCAL_READ), 0, 0).fails(PRIVILEGES_VIOLATION);
            post(side.other_pz().mem(KIB, LOCAL), 0, 0).fails(PROTECTION_VIOLATION);
            (0..DEPTH).try_for_each(|_| post(mem, KIB as u32, 0))?;
            post(mem, 0, 0).fails(INSUFFICIENT_RESOURCES);
        }
        side.pz.post_multi(Some(mem.local()), 1, 0, 0).fails(INVALID_HANDLE);
        [end.recv, shared.evd].into_iter().for_each(Evd::is_empty);
    }

    #[case(Ruling, "MRB-11")]
    fn a_queue_takes_one_kind_of_buffer() {
        let side = Side::near();
        let (end, shared, pool) = (side.end_taking(&[MULTI]), side.shared(8, LARGEST), side.pool(8));
        end.recv(1).fails(INVALID_STATE);
        shared.end().recv(1).fails(INVALID_STATE);
        shared.srq.post_recv(&[end.slot(1).local()], 1).fails(INVALID_STATE);
        for plain in [*side.end().ep, *pool.srq, *pool.end().ep] {
            plain.post_multi(Some(end.slot(1).local()), 1, 0, 0).fails(MODEL_NOT_SUPPORTED);
        }
        pool.new_ep().taking(&[MULTI]).create().fails(INVALID_PARAMETER);
        let strict = shared.new_ep().named(c"RUDAPL_SRQ_POST", c"strict").create()?;
        strict.post_multi(Some(end.slot(1).local()), 1, 0, 0).fails_as(INVALID_STATE, SRQ_IN_USE);
    }

    #[case(Ruling, "MRB-11")]
    fn bad_queues_are_refused() {
        let side = Side::near();
        let (new, shared) = (side.new_ep_taking(&[MULTI]), side.shared(8, LARGEST));
        for size in [0, DAT_RUDAPL_MAX_MULTI_MESSAGE + 1] {
            new.with(|attr| attr.max_message_size = size).create().fails(INVALID_PARAMETER);
            shared.evd.multi_srq(side.pz, 8, size).fails_as(INVALID_PARAMETER, ARG4);
        }
        shared.evd.multi_srq(side.pz, 0, 64).fails_as(INVALID_PARAMETER, ARG3);
        shared.evd.multi_srq(Pz::default(), 8, 64).fails(INVALID_HANDLE);
        new.conn.multi_srq(side.pz, 8, 64).fails(INVALID_HANDLE);
        NewEp { recv: new.recv, ..shared.new_ep() }.create().fails(INVALID_HANDLE);
        for new in [new, shared.new_ep()] {
            NewEp { recv: Evd::default(), ..new }.create().fails(INVALID_HANDLE);
            for flags in [SOLICITED, UNSIGNALLED] {
                new.with(|attr| attr.recv_completion_flags = flags).create().fails(INVALID_PARAMETER);
            }
        }
        let other = DAT_EP_PARAM { recv_evd_handle: new.recv.raw(), ..Default::default() };
        let ep = shared.new_ep().create()?;
        ep.modify(DAT_EP_FIELD_RECV_EVD_HANDLE, other).fails(INVALID_HANDLE);
        ep.free()?;
        shared.evd.free().fails_as(INVALID_STATE, EVD_IN_USE);
        // No refusal has kept a hold on these.
        shared.srq.free().and(shared.evd.free()).and(side.pz.free())?;
    }

    #[case(Ruling, "MRB-11 EP-42")]
    fn modify_changes_the_kind_of_an_empty_queue() {
        let (a, b) = ends();
        let change = |end: End, names: &[_]| {
            let ep_attr = end.side.new_ep_taking(&[MULTI]).taking(names).attr.unwrap_or_default();
            let named = DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR | DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR;
            end.ep.modify(
                named | DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE,
                DAT_EP_PARAM { ep_attr, ..Default::default() },
            )
        };
        change(a, &[MULTI]).and(change(a, &[])).and(a.recv(1))?;
        change(a, &[MULTI]).fails(INVALID_STATE);
        change(b, &[MULTI])?;
        let buffer = b.offer(1, KIB, 0, 0);
        change(b, &[]).fails(INVALID_STATE);
        connect(a, b);
        a.send(1)?;
        buffer.takes(1, 0, SLOT);
    }

    #[case(Ruling, "MRB-3 MRB-4 EP-6")]
    fn disconnect_releases_each_buffer_behind_its_messages() {
        let (a, b) = connected_to_multi();
        let (first, second) = (b.offer(1, KIB, 0, 0), b.offer(2, KIB, 0, 0));
        assert_eq!((b.ep.recv_query()?.0, b.ep.status()?.1), (2, DAT_FALSE));
        a.send(1).and(a.send(2))?;
        b.recv.fills_to(2);
        disconnect(b, a);
        first.takes(1, 0, SLOT);
        first.takes(2, SLOT, SLOT);
        first.is_released(FLUSHED, 2 * SLOT, 2);
        second.is_released(FLUSHED, 0, 0);
        b.offer(3, KIB, 0, 0).is_released(FLUSHED, 0, 0);
        assert_eq!((b.ep.recv_query()?.0, b.ep.status()?.1), (0, DAT_TRUE));
        b.ep.free()?;
        b.recv.is_empty();
    }

    #[case(Ruling, "MRB-4 EP-46")]
    fn reject_and_free_release_too() {
        let (a, b) = (Side::near().end_taking(&[MULTI]), Side::far().end());
        let buffer = a.offer(1, KIB, 0, 0);
        b.side.listen().request_from(a).reject(&[])?;
        a.conn.expect(PEER_REJECTED);
        buffer.is_released(FLUSHED, 0, 0);
        a.ep.reset()?;
        let buffer = a.offer(2, KIB, 0, 0);
        connect(a, b);
        b.send(1)?;
        a.recv.fills_to(1);
        a.ep.free()?;
        buffer.takes(1, 0, SLOT);
        buffer.is_released(FLUSHED, SLOT, 1);
        a.recv.stays_empty();
    }

    #[case(Ruling, "MRB-4 LMR-7")]
    fn freed_lmr_releases_its_buffer_and_loses_no_message() {
        let (a, b) = connected_to_multi();
        let (first, second) = (b.offer(1, KIB, 0, 0), b.offer(2, KIB, 0, 0));
        a.send(1)?;
        first.takes(1, 0, SLOT);
        first.mem.lmr.free()?;
        a.send(2)?;
        first.is_released(LOCAL_PROTECTION, SLOT, 1);
        second.takes(2, 0, SLOT);
        first.mem.part(SLOT, KIB - SLOT).is_untouched();
        assert_eq!(b.state(), CON);
    }

    #[case(Ruling, "MRB-5")]
    fn oversized_message_breaks_only_its_connection() {
        let (shared, near) = (Side::far().shared(8, KIB), Side::near());
        let (c, d) = shared.serve(near);
        // Larger than the queue allows, and larger than a whole buffer.
        for (room, size) in [(2 * KIB, KIB + 1), (SLOT, SLOT + 1)] {
            let ((a, b), mem) = (shared.serve(near), shared.side.mem(4 * KIB, LOCAL));
            let buffer = Offered::post(*shared.srq, shared.evd, mem.part(0, room), 1, (room as u32, 0));
            a.ep.post_send(&[a.mem.part(0, size).filled(1).local()], 1, 0).and(a.send(20))?;
            let event = shared.evd.expect(MESSAGE);
            event.is_too_long();
            assert_eq!((event.handle, event.cookie, event.length, event.rudapl.address), (*b.ep, 0, 0, 0));
            b.breaks();
            mem.is_untouched();
            c.send(2)?;
            assert_eq!(buffer.takes(2, 0, SLOT).handle, *d.ep);
            buffer.is_released(SUCCESS, SLOT, 1);
        }
    }

    #[case(Ruling, "MRB-5 MRB-4")]
    fn oversized_message_flushes_an_eps_own_buffers() {
        let (a, b) = connected_to_multi();
        let (first, second) = (b.offer(1, 100, 0, 0), b.offer(2, 100, 0, 0));
        a.send_bytes(1, 8).and(a.send_bytes(2, 101)).and(a.send_bytes(3, 8))?;
        first.takes(1, 0, 8);
        first.is_released(SUCCESS, 8, 1);
        b.recv.expect(MESSAGE).is_too_long();
        second.is_released(FLUSHED, 0, 0);
        b.breaks();
        b.offer(3, 100, 0, 0).is_released(FLUSHED, 0, 0);
    }

    #[case(Ruling, "MRB-4 SRQ-28")]
    fn failure_or_free_of_an_srq_releases_its_buffers() {
        need_attribute("RUDAPL_SRQ_FAIL");
        let shared = Side::far().shared(8, LARGEST);
        let (a, b) = shared.serve(Side::near());
        let (first, second) = (shared.offer(1, KIB), shared.offer(2, KIB));
        a.send(1)?;
        shared.evd.fills_to(1);
        shared.srq.fail()?;
        first.takes(1, 0, SLOT);
        first.is_released(FLUSHED, SLOT, 1);
        second.is_released(FLUSHED, 0, 0);
        shared.offer(3, KIB).is_released(FLUSHED, 0, 0);
        a.send(2)?;
        b.breaks();
        assert_eq!(shared.counts(), (0, 0));
        b.ep.free().and(shared.srq.free())?;
        shared.evd.is_empty();

        let shared = shared.side.shared(8, LARGEST);
        let buffer = shared.offer(4, KIB);
        shared.srq.free()?;
        buffer.is_released(FLUSHED, 0, 0);
    }

    #[case(Ruling, "MRB-4 IA-12")]
    fn ia_closes_in_mid_traffic() {
        let (a, b) = connected_to_multi();
        let shared = b.side.shared(8, LARGEST);
        let (c, _) = shared.serve(a.side);
        b.offer(1, KIB, 0, 0);
        shared.offer(1, KIB);
        (0..8).try_for_each(|id| a.send(id).and(c.send(id)))?;
        b.side.ia.close(ABRUPT)?;
        [a, c].into_iter().for_each(|end| _ = end.conn.expect(DISCONNECTED));
    }
);
