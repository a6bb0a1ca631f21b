//! Send and Recv.

use crate::fixture::*;

cases!(
    #[case(Required, "DTO-1 DTO-12")]
    fn completions_describe_the_transfer() {
        let (a, b) = connected();
        for id in [0, u64::MAX, u64::MAX, 1 << 63] {
            b.ep.post_recv(&[b.slot(1).local()], id, 0)?;
            a.ep.post_send(&[a.slot(1).part(0, 77).local()], id, 0)?;
            let (sent, received) = (a.request.done(id), b.recv.done(id));
            assert_eq!((sent.number, sent.evd, sent.handle), (DTO_COMPLETION, a.request, *a.ep));
            assert_eq!((received.evd, received.handle, received.length), (b.recv, *b.ep, 77));
        }
    }

    #[case(Required, "DTO-12 V2-3")]
    fn completions_name_their_operation() {
        let (a, b) = connected();
        b.recv(1)?;
        a.send(1)?;
        a.write(2, b.slot(2).remote())?;
        a.read(3, b.slot(3).remote())?;
        let operations = [1, 2, 3].map(|id| a.request.done(id).operation);
        assert_eq!(operations, [DAT_DTO_SEND, DAT_DTO_RDMA_WRITE, DAT_DTO_RDMA_READ]);
        assert_eq!(b.recv.done(1).operation, DAT_DTO_RECEIVE);
    }

    #[case(Ruling, "DTO-12 RULING-6")]
    fn requests_report_their_length() {
        let (a, b) = connected();
        b.recv(1)?;
        a.send(1)?;
        a.write(2, b.slot(2).part(0, 20).remote())?;
        a.read(3, b.slot(3).part(0, 30).remote())?;
        assert_eq!([1, 2, 3].map(|id| a.request.done(id).length), [SLOT as u32, 20, 30]);
    }

    #[case(Optional, "DTO-2")]
    fn segment_array_is_the_consumers_again() {
        need(
            provider().iov_ownership_on_return == DAT_IOV_CONSUMER,
            "IOV_CONSUMER (iov_ownership_on_return)",
        );
        let (a, b) = connected();
        let mut iov = [b.slot(1).local()];
        b.ep.post_recv(&iov, 1, 0)?;
        iov[0] = a.slot(1).filled(1).local();
        a.ep.post_send(&iov, 1, 0)?;
        iov[0] = DAT_LMR_TRIPLET::default();
        std::hint::black_box(&iov);
        b.recv.done(1);
        b.slot(1).holds(1);
    }

    #[case(Required, "DTO-3")]
    fn segments_are_gathered_and_scattered_in_order() {
        let ((a, b), message) = (connected(), pattern(1, 150));
        let from = [a.mem.part(900, 10), a.side.mem(100, LOCAL), a.mem.part(3, 40)];
        from.iter().zip([0..10, 10..110, 110..150]).for_each(|(mem, range)| mem.set(&message[range]));
        let to = [b.mem.part(5000, 64), b.mem.part(1, 33), b.side.mem(100, LOCAL), b.mem.part(200, 50)];
        b.ep.post_recv(&to.map(Mem::local), 1, 0)?;
        a.ep.post_send(&from.map(Mem::local), 1, 0)?;
        assert_eq!(b.recv.done(1).length, 150);
        to[0].equals(&message[..64]);
        to[1].equals(&message[64..97]);
        to[2].part(0, 53).equals(&message[97..]);
        to[2].part(53, 47).is_untouched();
        b.mem.part(34, 4966).is_untouched();
    }

    #[case(Required, "DTO-3 DTO-5")]
    fn messages_of_every_size_arrive_intact() {
        let (a, b) = connected();
        let (source, sink) = (a.side.mem(513 * KIB, LOCAL), b.side.mem(513 * KIB, LOCAL));
        let powers =
            [8, 64, KIB, 4 * KIB, 16 * KIB, 64 * KIB].into_iter().flat_map(|size| [size - 1, size, size + 1]);
        for (id, size) in (0..).zip(powers.chain([1, 512 * KIB + 3])) {
            let (offset, guard) = (id as usize % 7, sink.byte(id as usize % 7 + size));
            b.ep.post_recv(&[sink.part(offset, size + 100).local()], id, 0)?;
            a.ep.post_send(&[source.part(3, size).filled(id).local()], id, 0)?;
            assert_eq!(b.recv.done(id).length as usize, size);
            sink.part(offset, size).holds(id);
            assert_eq!(sink.byte(offset + size), guard, "the byte after a message of {size}");
            a.request.done(id);
        }
    }

    #[case(Required, "DTO-4")]
    fn empty_send_consumes_a_recv() {
        let (a, b) = connected();
        b.ep.post_recv(&[], 1, 0)?;
        b.recv(2)?;
        for id in 1..=2 {
            a.ep.post_send(&[], id, 0)?;
            assert_eq!(b.recv.done(id).length, 0);
            a.request.done(id);
        }
        b.slot(2).is_untouched();
    }

    #[case(Required, "DTO-4")]
    fn empty_segment_is_ignored() {
        let (a, b) = connected();
        let empty = DAT_LMR_TRIPLET { virtual_address: 1, segment_length: 0, lmr_context: 0x00ba_d000 };
        b.ep.post_recv(&[empty, b.slot(1).local()], 1, 0)?;
        a.ep.post_send(&[empty, a.slot(1).filled(1).local(), empty], 1, 0)?;
        assert_eq!(b.recv.done(1).length as usize, SLOT);
        b.slot(1).holds(1);
    }

    #[case(Required, "DTO-5 DTO-6 EVD-3")]
    fn streams_keep_their_order_in_both_directions() {
        let (a, b) = connected();
        for round in 0..8 {
            let ids = round * 32..round * 32 + 32;
            // One direction uses the upper half of the slots, so that no buffer is both sent and filled.
            ids.clone().try_for_each(|id| b.recv(id).and_then(|()| a.recv(id + 32)))?;
            ids.clone().try_for_each(|id| a.send(id).and_then(|()| b.send(id + 32)))?;
            for (id, from, to) in ids.flat_map(|id| [(id, a, b), (id + 32, b, a)]) {
                to.recv.done(id);
                to.slot(id).holds(id);
                from.request.done(id);
            }
        }
    }

    #[case(Required, "DTO-6")]
    fn mixed_requests_complete_in_order() {
        let (a, b) = connected();
        let (large, target) = (a.side.mem(128 * KIB, ALL), b.side.mem(128 * KIB, ALL));
        for id in 0..24 {
            match id % 4 {
                0 => a.ep.post_read(&[large.local()], target.remote(), id, 0)?,
                1 => b.recv(id).and_then(|()| a.send(id))?,
                2 => a.ep.post_write(&[large.local()], target.remote(), id, 0)?,
                _ => a.write(id, b.slot(id).remote())?,
            }
        }
        a.request.all_end(0..24, SUCCESS);
    }

    /// dtest signals every tenth request on a queue as short as 17.
    #[case(Required, "DTO-6 EVD-17")]
    fn completion_releases_the_suppressed_slots() {
        let (a, b) = connect(Side::near().end_with(|attr| attr.max_request_dtos = 17), Side::far().end());
        for id in 1..=200 {
            a.ep.post_write(
                &[a.slot(0).local()],
                b.slot(0).remote(),
                id,
                if id % 10 == 0 { 0 } else { SUPPRESS },
            )?;
            if id % 10 == 0 {
                a.request.done(id);
            }
        }
    }

    #[case(Required, "DTO-11")]
    fn each_operation_takes_only_its_flags() {
        let (a, b) = connected();
        let (iov, remote) = (&[a.slot(1).local()], b.slot(1).remote());
        for flag in [SUPPRESS, SOLICITED, FENCE, UNSIGNALLED] {
            a.ep.post_recv(iov, 1, flag).fails(INVALID_PARAMETER);
        }
        for flag in [SOLICITED, UNSIGNALLED] {
            a.ep.post_write(iov, remote, 1, flag).fails(INVALID_PARAMETER);
            a.ep.post_read(iov, remote, 1, flag).fails(INVALID_PARAMETER);
        }
        a.ep.post_send(iov, 1, UNSIGNALLED).fails(INVALID_PARAMETER);
        b.recv(2)?;
        a.ep.post_write(iov, remote, 1, SUPPRESS | FENCE)?;
        a.ep.post_read(iov, remote, 1, SUPPRESS | FENCE)?;
        a.send_with(2, SOLICITED | FENCE)?;
        a.request.done(2);
    }

    #[case(Ruling, "DTO-17")]
    fn send_waits_for_a_recv() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected();
        (1..=3).try_for_each(|id| a.send(id))?;
        b.conn.stays_empty();
        (1..=3).try_for_each(|id| b.recv(id))?;
        for id in 1..=3 {
            b.recv.done(id);
            b.slot(id).holds(id);
            a.request.done(id);
        }
    }

    #[case(Ruling, "DTO-17")]
    fn waiting_message_blocks_neither_replies_nor_a_disconnect() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected();
        a.send(1)?;
        b.recv.stays_empty();
        b.read(2, a.slot(2).filled(2).remote())?;
        b.write(3, a.slot(3).remote())?;
        b.request.done(2);
        b.request.done(3);
        b.slot(2).holds(2);
        b.reaches(a);
        disconnect(a, b);
    }

    #[case(Ruling, "DTO-17 DTO-16 APP-13")]
    fn wait_for_a_recv_can_be_bounded() {
        os::set_env("DAPL_RNR_RETRY", "1");
        os::set_env("DAPL_RNR_TIMER", "12");
        let (a, _) = connected();
        a.send(1)?;
        a.request.ends_any(1, &[RECEIVER_NOT_READY, SUCCESS]);
        a.breaks();
    }
);
