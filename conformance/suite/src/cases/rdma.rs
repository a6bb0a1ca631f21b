//! RDMA Write and RDMA Read.

use crate::fixture::*;

cases!(
    #[case(Required, "DTO-5 DTO-14 DTO-3")]
    fn write_moves_the_local_segments_and_nothing_else() {
        let (a, b) = connected();
        b.recv(9)?;
        let source = a.mem.part(0, 300).filled(1);
        a.ep.post_write(
            &[source.part(200, 100).local(), source.part(0, 7).local()],
            b.mem.part(5, 1000).remote(),
            1,
            0,
        )?;
        a.request.done(1);
        b.recv.stays_empty();
        b.request.is_empty();
        a.send(9)?;
        b.recv.done(9);
        b.mem
            .part(0, 1005)
            .equals(&[&[0; 5], &source.bytes()[200..], &source.bytes()[..7], &[0; 893]].concat());
    }

    #[case(Required, "DTO-14 DTO-3")]
    fn read_moves_the_remote_length() {
        let (a, b) = connected();
        let remote = b.mem.filled(1).part(0, 100);
        let sinks = if a.param().ep_attr.max_rdma_read_iov > 1 {
            vec![a.mem.part(0, 60), a.mem.part(60, 500)]
        } else {
            vec![a.mem]
        };
        a.ep.post_read(&sinks.into_iter().map(Mem::local).collect::<Vec<_>>(), remote.remote(), 1, 0)?;
        assert_eq!(a.request.done(1).length, 100);
        a.mem.part(0, 100).holds(1);
        a.mem.part(100, 1000).is_untouched();
    }

    #[case(Required, "DTO-7")]
    fn transfers_of_every_size_arrive_intact() {
        let (a, b) = connected();
        let [source, sink, target] = [a, a, b].map(|end| end.side.mem(513 * KIB, ALL));
        for (id, size) in (0..).zip([1, 7, 64, 65, 1023, 4096, 4097, 16 * KIB + 1, 64 * KIB, 512 * KIB + 3]) {
            // The Read is not fenced: it must see the Write before it anyway.
            a.ep.post_write(
                &[source.part(1, size).filled(id).local()],
                target.part(3, size).remote(),
                id,
                0,
            )?;
            a.ep.post_read(&[sink.part(5, size).local()], target.part(3, size).remote(), id + 100, 0)?;
            a.request.done(id);
            a.request.done(id + 100);
            sink.part(5, size).holds(id);
            assert_eq!(
                [target.byte(2), target.byte(3 + size), sink.byte(5 + size)],
                [0; 3],
                "beside {size} bytes"
            );
        }
    }

    #[case(Required, "DTO-7")]
    fn recv_completes_after_earlier_writes() {
        let (a, b) = connected();
        let (source, target) = (a.side.mem(128 * KIB, ALL), b.side.mem(128 * KIB, ALL));
        for id in 0..4 {
            b.recv(id)?;
            a.ep.post_write(&[source.filled(id).local()], target.remote(), id, SUPPRESS)?;
            a.send(id)?;
            b.recv.done(id);
            assert_eq!(target.byte(128 * KIB - 1), source.byte(128 * KIB - 1));
            target.holds(id);
            a.request.done(id);
        }
    }

    #[case(Ruling, "DTO-4")]
    fn rdma_with_no_segments_ignores_the_remote_triplet() {
        let ((a, b), nowhere) = (
            connected(),
            DAT_RMR_TRIPLET { virtual_address: 1, segment_length: 0, rmr_context: 0x00ba_d000 },
        );
        a.ep.post_write(&[], nowhere, 1, 0)?;
        a.ep.post_read(&[], nowhere, 2, 0)?;
        assert_eq!([1, 2].map(|id| a.request.done(id).length), [0, 0]);
        a.reaches(b);
    }

    #[case(Required, "DTO-8")]
    fn fence_waits_for_earlier_reads() {
        let (a, b) = connected();
        let (relay, from, to) =
            (a.side.mem(128 * KIB, ALL), b.side.mem(128 * KIB, ALL), b.side.mem(SLOT, ALL));
        for id in 1..=3 {
            let tail = from.filled(id).part(128 * KIB - SLOT, SLOT);
            b.ep.post_recv(&[to.local()], id, 0)?;
            a.ep.post_read(&[relay.local()], from.remote(), id, 0)?;
            a.ep.post_send(&[relay.part(128 * KIB - SLOT, SLOT).local()], id, FENCE)?;
            b.recv.done(id);
            to.equals(&tail.bytes());
            a.request.done(id);
            a.request.done(id);
        }
    }

    #[case(Ruling, "DTO-9 RULING-5")]
    fn completed_write_is_in_place() {
        need_without(Deviation::WriteCompletesEarly);
        let (a, b) = connected();
        for id in 0..50 {
            a.write(id, b.slot(id).remote())?;
            a.request.done(id);
            b.slot(id).holds(id);
        }
    }

    #[case(Required, "DTO-10")]
    fn reads_beyond_the_limit_wait() {
        let one = |attr: &mut DAT_EP_ATTR| (attr.max_rdma_read_in, attr.max_rdma_read_out) = (1, 1);
        let (a, b) = connect(Side::near().end_with(one), Side::far().end_with(one));
        (0..20).try_for_each(|id| a.read(id, b.slot(id).filled(id).remote()))?;
        for id in 0..20 {
            a.request.done(id);
            a.slot(id).holds(id);
        }
    }

    #[case(Required, "DTO-10")]
    fn read_fails_when_the_limit_is_zero() {
        let (a, b) = connect(Side::near().end_with(|attr| attr.max_rdma_read_out = 0), Side::far().end());
        a.read(1, b.slot(1).filled(1).remote())?;
        assert_ne!(a.request.expect(DTO_COMPLETION).status, SUCCESS);
        a.slot(1).is_untouched();
    }

    /// The provider may refuse the connection, break it, or cope. It may not hang or return wrong data.
    #[case(Required, "EP-36")]
    fn mismatched_read_limits_end_cleanly() {
        let (a, b) = (Side::near().end(), Side::far().end_with(|attr| attr.max_rdma_read_in = 1));
        let cr = b.side.listen().request_from(a);
        if cr.accept(b.ep, &[]).is_err() {
            cr.reject(&[])?;
        }
        if a.conn.expect_any(&[ESTABLISHED, PEER_REJECTED, NON_PEER_REJECTED]).number == ESTABLISHED {
            (0..16).try_for_each(|id| a.read(id, b.slot(id).filled(id).remote()))?;
            let done = (0..16)
                .take_while(|&id| a.request.ends_any(id, &[SUCCESS, REMOTE_RESPONDER]).status == SUCCESS);
            if done.map(|id| a.slot(id).holds(id)).count() < 16 {
                a.breaks();
            }
        }
    }
);
