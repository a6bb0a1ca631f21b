//! The IB extensions on connected EPs: immediate data, atomics, counters and open-for-query.

use crate::fixture::*;

const ATOMIC: u32 = ALL | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;

cases!(
    #[case(Ruling, "IB-1")]
    fn extensions_are_advertised() {
        let attributes = provider();
        assert_eq!(
            (attributes.ia.extension_supported, attributes.ia.extension_version),
            (DAT_EXTENSION_IB, 209)
        );
        assert!(attributes.has("DAT_IB_RDMA_READ"), "without DAT_IB_RDMA_READ, dtest skips its Reads");
        let mtu = attributes.named("DAT_IB_TRANSPORT_MTU");
        assert!(
            mtu.as_ref().is_some_and(|mtu| mtu.parse::<u32>().is_ok_and(|mtu| mtu >= 256)),
            "the MTU is {mtu:?}"
        );
    }

    #[case(Optional, "IB-2 V2-1")]
    fn write_with_immediate_consumes_a_recv() {
        need_attribute("DAT_IB_IMMED_DATA");
        let (a, b) = connected();
        b.ep.post_recv(&[b.slot(1).part(0, 4).local()], 1, 0)?;
        a.ep.post_write_immediate(&[a.slot(2).filled(2).local()], b.slot(2).remote(), 0x1234_5678, 2)?;
        let (sent, received) = (a.request.done(2), b.recv.done(1));
        b.slot(2).holds(2);
        b.slot(1).is_untouched();
        assert_eq!(
            (sent.number, sent.operation, sent.ib.kind),
            (IB_DTO, DAT_IB_DTO_RDMA_WRITE_IMMED, DAT_IB_RDMA_WRITE_IMMED)
        );
        assert_eq!((received.number, received.operation), (IB_DTO, DAT_IB_DTO_RECV_IMMED));
        assert_eq!((received.ib.kind, received.ib.status), (DAT_IB_RDMA_WRITE_IMMED_DATA, DAT_OP_SUCCESS));
        assert_eq!(
            (received.ib.immediate, received.length as usize, received.handle),
            (0x1234_5678, SLOT, *b.ep)
        );
    }

    #[case(Optional, "IB-2 DTO-5")]
    fn immediates_and_sends_share_the_recv_order() {
        need_attribute("DAT_IB_IMMED_DATA");
        let (a, b) = connected();
        (0..9).try_for_each(|id| b.recv(id))?;
        for id in 0..9 {
            let iov = [a.slot(id).local()];
            match id % 3 {
                0 => a.send(id)?,
                kind => {
                    a.ep.post_write_immediate(&iov[..kind as usize - 1], b.slot(20).remote(), id as u32, id)?
                }
            }
        }
        for id in 0..9 {
            let event = b.recv.done(id);
            let expected = [(DTO_COMPLETION, SLOT), (IB_DTO, 0), (IB_DTO, SLOT)][id as usize % 3];
            assert_eq!((event.number, event.length as usize), expected);
            assert!(event.number != IB_DTO || event.ib.immediate == id as u32);
        }
    }

    #[case(Optional, "IB-2 SRQ-3")]
    fn immediate_takes_an_srq_buffer() {
        need_attribute("DAT_IB_IMMED_DATA");
        let pool = Side::far().pool(4);
        let (a, b) = pool.serve(Side::near());
        pool.post(7)?;
        a.ep.post_write_immediate(&[a.slot(1).filled(1).local()], b.slot(1).remote(), 5, 1)?;
        assert_eq!(b.recv.done(7).ib.immediate, 5);
        b.slot(1).holds(1);
        pool.counts(0, 0);
    }

    #[case(Optional, "IB-3")]
    fn fetch_and_add_returns_the_old_value() {
        need_attribute("DAT_IB_FETCH_AND_ADD");
        let (a, b) = connected();
        let (word, result) = (b.side.mem(8, ATOMIC), a.mem.part(0, 8));
        word.set(&0xffff_ffffu64.to_ne_bytes());
        for (add, old, new) in [(1, 0xffff_ffff, 1 << 32), (u64::MAX, 1 << 32, 0xffff_ffff)] {
            a.ep.post_fetch_add(add, result.local(), word.remote(), 1)?;
            let event = a.request.done(1);
            assert_eq!(
                (event.number, event.operation, event.ib.kind),
                (IB_DTO, DAT_IB_DTO_FETCH_ADD, DAT_IB_FETCH_AND_ADD)
            );
            assert_eq!((result.word(), word.word()), (old, new));
        }
    }

    #[case(Optional, "IB-4")]
    fn compare_and_swap_swaps_only_if_equal() {
        need_attribute("DAT_IB_CMP_AND_SWAP");
        let (a, b) = connected();
        let (word, result) = (b.side.mem(8, ATOMIC), a.mem.part(0, 8));
        for (compare, swap, old, new) in
            [(0, 1 << 40, 0, 1 << 40), (0, 5, 1 << 40, 1 << 40), (1 << 40, 6, 1 << 40, 6)]
        {
            a.ep.post_cmp_swap(compare, swap, result.local(), word.remote(), 1)?;
            let event = a.request.done(1);
            assert_eq!(
                (event.number, event.operation, event.ib.kind),
                (IB_DTO, DAT_IB_DTO_CMP_SWAP, DAT_IB_CMP_AND_SWAP)
            );
            assert_eq!((result.word(), word.word()), (old, new));
        }
    }

    #[case(Optional, "IB-5 APP-1")]
    fn atomics_of_several_peers_do_not_collide() {
        const EACH: u64 = 150;
        let peers = [(); 3].map(|()| {
            Peer::spawn(|line| {
                let end = line.connect(Side::far().end());
                let (word, result) = (line.hear_remote(), end.mem.part(0, 8));
                let add = |id| {
                    end.ep.post_fetch_add(1, result.local(), word, id).must();
                    end.request.done(id);
                    result.word()
                };
                (0..EACH).map(add).collect::<Vec<_>>().into_iter().for_each(|old| line.tell(old));
                line.linger()
            })
        });
        need_attribute("DAT_IB_FETCH_AND_ADD");
        let side = Side::near();
        let word = side.mem(8, ATOMIC);
        for peer in &peers {
            peer.line.accept(side.end());
        }
        peers.iter().for_each(|peer| peer.line.tell_remote(word.remote()));
        let mut seen: Vec<_> = peers.iter().flat_map(|peer| (0..EACH).map(|_| peer.line.hear())).collect();
        seen.sort();
        assert!(seen.into_iter().eq(0..3 * EACH), "two peers fetched the same value");
        assert_eq!(word.word(), 3 * EACH);
    }

    #[case(Optional, "IB-6")]
    fn atomic_needs_its_privilege_and_alignment() {
        need_attribute("DAT_IB_FETCH_AND_ADD");
        let (near, far) = (Side::near(), Side::far());
        for (mem, offset) in [(far.mem(16, LOCAL | REMOTE_READ), 0), (far.mem(16, ATOMIC), 4)] {
            let (a, _) = connect(near.end(), far.end());
            if a.ep.post_fetch_add(1, a.mem.part(0, 8).local(), mem.part(offset, 8).remote(), 1).is_ok() {
                assert_ne!(a.request.next().status, SUCCESS);
                a.breaks();
            }
            mem.is_untouched();
        }
    }

    #[case(Optional, "IB-7")]
    fn counters_count_and_reset() {
        need_attribute("DAT_COUNTERS");
        let (a, b) = connected();
        (0..3).for_each(|_| a.reaches(b));
        a.write(1, b.slot(1).remote())?;
        a.request.done(1);
        let all = a.ep.counters(DCNT_EP_ALL_COUNTERS, false)?;
        assert_eq!(all.len(), DCNT_EP_ALL_COUNTERS as usize);
        let counts = [DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_DATA, DCNT_EP_POST_WRITE]
            .map(|counter| all[counter as usize]);
        assert_eq!(counts, [3, 3 * SLOT as u64, 1]);
        assert_eq!(b.ep.counters(DCNT_EP_RECV, true)?, [3]);
        assert_eq!(b.ep.counters(DCNT_EP_RECV, false)?, [0]);
        assert_eq!(b.recv.counters(DCNT_EVD_WAIT, false)?, [3]);
        assert_eq!(b.recv.counters(DCNT_EVD_ALL_COUNTERS, false)?.len(), DCNT_EVD_ALL_COUNTERS as usize);
        assert_eq!(a.side.ia.counters(DCNT_IA_EP_CREATE, false)?, [1]);
        assert_eq!(a.side.ia.counters(DCNT_IA_ALL_COUNTERS, false)?.len(), DCNT_IA_ALL_COUNTERS as usize);
        a.side.pz.counters(0, false).fails(INVALID_HANDLE);
    }

    #[case(Optional, "IB-7")]
    fn counters_can_be_sampled_and_printed() {
        need_attribute("DAT_COUNTERS");
        let side = Side::near();
        side.ia.start_counters(DCNT_IA_LNK)?;
        side.ia.stop_counters(DCNT_IA_LNK)?;
        let printed = os::printed_by(|| side.ia.print_counters(DCNT_IA_ALL_COUNTERS).must());
        assert!(printed.contains("PZ_CREATE"), "it printed: {printed}");
    }

    /// The query comes before any open, as in Intel MPI.
    #[case(Optional, "IB-8")]
    fn open_for_query_describes_the_ia() {
        let queried = open_query(Site::Near.ia_name()).and_then(|(handle, attributes)| {
            let description =
                (attributes.name(), attributes.ia.max_eps, attributes.named("DAT_IB_TRANSPORT_MTU"));
            handle.close_query().map(|()| description)
        });
        let real = provider();
        need(real.ia.extension_version >= 208, "open-for-query (extension_version)");
        assert_eq!(queried?, (real.name(), real.ia.max_eps, real.named("DAT_IB_TRANSPORT_MTU")));
        assert!(open_query("dat-conformance-no-such-ia").is_err(), "an unknown name was opened");
    }

    #[case(Ruling, "IB-9")]
    fn collectives_are_unsupported() {
        let side = Side::near();
        assert!(!provider().has("DAT_COLL_BARRIER") && !provider().has("DAT_COLL_ALLREDUCE"));
        for result in [side.ia.create_collective_member(), side.end().ep.unknown_extension()] {
            assert!(
                result.is_err_and(|ret| [NOT_IMPLEMENTED, MODEL_NOT_SUPPORTED].contains(&ret.code())),
                "{result:?}"
            );
        }
    }
);
