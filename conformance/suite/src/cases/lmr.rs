//! Protection zones and local memory regions.

use crate::fixture::*;

cases!(
    #[case(Required, "PZ-2")]
    fn pz_in_use_cannot_be_freed() {
        let side = Side::near();
        let mem = side.mem(KIB, ALL);
        side.pz.free().fails_as(INVALID_STATE, PZ_IN_USE);
        mem.lmr.free()?;
        let ep = side.new_ep().create()?;
        side.pz.free().fails_as(INVALID_STATE, PZ_IN_USE);
        ep.free()?;
        side.pz.free()?;
    }

    #[case(Required, "LMR-1 LMR-2 V2-2")]
    fn query_reports_the_registration() {
        let side = Side::near();
        let mem = side.register(Buffer::new(8 * KIB).part(100, 5000), ALL);
        let (start, size) = mem.registered;
        assert!(start <= mem.address() && start + size >= mem.address() + 5000, "the range is not covered");
        let param = mem.lmr.query(DAT_LMR_FIELD_ALL)?;
        assert_eq!((param.mem_type, param.length, param.mem_priv), (DAT_MEM_TYPE_VIRTUAL, 5000, ALL));
        assert_eq!((param.pz_handle, param.va_type), (side.pz.raw(), DAT_VA_TYPE_VA));
        assert_eq!((param.lmr_context, param.rmr_context), (mem.lmr_context, mem.rmr_context));
        assert_eq!((param.registered_address, param.registered_size), mem.registered);
    }

    #[case(Ruling, "LMR-2")]
    fn exact_range_is_registered() {
        let side = Side::near();
        let mem = side.register(Buffer::new(8 * KIB).part(101, 4999), ALL);
        assert_eq!(mem.registered, (mem.address(), 4999));
    }

    /// dapltest checks for this code.
    #[case(Ruling, "LMR-2 RULING-6")]
    fn empty_range_is_a_length_error() {
        let side = Side::near();
        let empty = Region::Virtual(Buffer::new(KIB).part(0, 0));
        side.ia.lmr(empty, side.pz, ALL, DAT_VA_TYPE_VA).fails(LENGTH_ERROR);
    }

    #[case(Required, "LMR-1")]
    fn lmr_type_takes_a_new_pz_and_privileges() {
        let (a, b) = connected();
        let first = b.side.other_pz().mem(SLOT, LOCAL);
        let second = b.side.ia.lmr(Region::Lmr(first), b.side.pz, ALL, DAT_VA_TYPE_VA)?;
        assert!(second.registered.1 >= SLOT as u64);
        first.lmr.free()?;
        a.write(1, second.remote())?;
        a.request.done(1);
        a.reaches(b);
        first.holds(1);
    }

    #[case(Required, "LMR-1")]
    fn shared_memory_is_named_by_40_bytes() {
        let ((a, b), buffer, mut id) = (connected(), Buffer::shared(SLOT), [0; 40]);
        id[39] = 9;
        let mem = b.side.ia.lmr(Region::Shared(buffer, id), b.side.pz, ALL, DAT_VA_TYPE_VA)?;
        assert_eq!(mem.lmr.shared_memory_id()?, id);
        a.write(1, mem.remote())?;
        a.request.done(1);
        a.reaches(b);
        buffer.holds(1);
    }

    #[case(Required, "LMR-1")]
    fn private_memory_is_not_shared() {
        let side = Side::near();
        side.ia
            .lmr(Region::Shared(Buffer::new(KIB), [1; 40]), side.pz, ALL, DAT_VA_TYPE_VA)
            .fails(INVALID_STATE);
    }

    #[case(Required, "LMR-3")]
    fn local_memory_has_no_rmr_context() {
        let side = Side::near();
        assert_eq!(side.mem(KIB, LOCAL).rmr_context, 0);
        assert_ne!(side.mem(KIB, LOCAL | REMOTE_READ).rmr_context, 0);
    }

    #[case(Required, "LMR-4")]
    fn least_privileges_are_enough() {
        let (a, b) = connected();
        let (source, sink) = (a.side.mem(SLOT, LOCAL_READ).filled(1), a.side.mem(SLOT, LOCAL_WRITE));
        let (inbox, written) = (b.side.mem(SLOT, LOCAL_WRITE), b.side.mem(SLOT, LOCAL_WRITE | REMOTE_WRITE));
        let readable = b.side.mem(SLOT, LOCAL_READ | REMOTE_READ).filled(2);
        b.ep.post_recv(&[inbox.local()], 1, 0)?;
        a.ep.post_write(&[source.local()], written.remote(), 1, 0)?;
        a.ep.post_send(&[source.local()], 2, 0)?;
        b.recv.done(1);
        a.request.done(1);
        a.request.done(2);
        inbox.holds(1);
        written.holds(1);
        // On iWARP the sink of a Read is written as by the peer, and the provider says so.
        let remote_sink = provider().rdma_write_for_rdma_read_req != DAT_FALSE;
        let sink = if remote_sink { a.side.register(sink.buffer, LOCAL_WRITE | REMOTE_WRITE) } else { sink };
        a.ep.post_read(&[sink.local()], readable.remote(), 3, 0)?;
        a.request.done(3);
        sink.holds(2);
    }

    #[case(Ruling, "LMR-5")]
    fn local_read_is_always_granted() {
        let (a, b) = connected();
        b.recv(1)?;
        a.ep.post_send(&[a.side.mem(SLOT, LOCAL_WRITE).filled(1).local()], 1, 0)?;
        b.recv.done(1);
        b.slot(1).holds(1);
    }

    #[case(Required, "LMR-6")]
    fn posted_dtos_do_not_block_the_free() {
        let end = Side::near().end();
        end.mem.filled(3);
        end.recv(1)?;
        end.mem.lmr.free()?;
        end.mem.holds(3);
    }

    #[case(Required, "LMR-7 LMR-3")]
    fn freed_lmr_refuses_remote_access() {
        let (a, b) = connected();
        let mem = b.side.mem(SLOT, ALL);
        a.write(1, mem.remote())?;
        a.request.done(1);
        a.reaches(b);
        mem.lmr.free()?;
        a.read(2, mem.remote())?;
        a.request.ends(2, REMOTE_ACCESS);
        a.breaks();
    }

    #[case(Required, "LMR-7 DTO-13 DTO-16")]
    fn freed_lmr_refuses_local_use() {
        let (a, b) = connected();
        let mem = a.side.mem(4 * KIB, ALL);
        b.ep.post_recv(&[b.mem.local()], 1, 0)?;
        mem.lmr.free()?;
        match a.ep.post_send(&[mem.local()], 1, 0) {
            Ok(()) => assert_eq!(a.request.next().status, LOCAL_PROTECTION),
            Err(ret) => assert_eq!(ret.code(), PRIVILEGES_VIOLATION),
        }
    }

    #[case(Ruling, "LMR-7")]
    fn memory_is_left_alone_after_the_free() {
        need_without(Deviation::WriteCompletesEarly);
        let (a, b) = connected();
        let (source, target) = (a.side.mem(64 * KIB, ALL).filled(1), b.side.mem(64 * KIB, ALL));
        let writer = std::thread::spawn(move || {
            let write = |id| a.ep.post_write(&[source.local()], target.remote(), id, 0).must();
            (0..4).for_each(write);
            (4..1_000_000).map(write).map(|()| a.request.next().status).find(|&status| status != SUCCESS)
        });
        eventually("a Write lands", || target.byte(64 * KIB - 1) != 0);
        target.lmr.free()?;
        target.set(&[0; 64 * KIB]);
        assert_eq!(writer.join().ok().flatten(), Some(REMOTE_ACCESS));
        target.is_untouched();
    }

    #[case(Required, "LMR-8 V2-6")]
    fn sync_checks_its_segments() {
        let side = Side::near();
        let [first, second, freed] = [side, side.other_pz(), side].map(|side| side.mem(KIB, ALL));
        freed.lmr.free()?;
        for sync in [Ia::sync_for_read, Ia::sync_for_write] {
            sync(side.ia, &[first.local(), second.part(8, 16).local()])?;
            sync(side.ia, &[DAT_LMR_TRIPLET { segment_length: 1 << 20, ..first.local() }])
                .fails(INVALID_PARAMETER);
            sync(side.ia, &[first.local(), freed.local()]).fails(INVALID_PARAMETER);
        }
    }

    #[case(Optional, "LMR-9")]
    fn zero_based_region_takes_offsets() {
        need(provider().ia.zb_supported != DAT_FALSE, "zero-based addressing (zb_supported)");
        let ((a, b), buffer) = (connected(), Buffer::new(KIB));
        let mem = b.side.ia.lmr(Region::Virtual(buffer), b.side.pz, ALL, DAT_VA_TYPE_ZB)?;
        assert_eq!(mem.lmr.query(DAT_LMR_FIELD_ALL)?.va_type, DAT_VA_TYPE_ZB);
        a.write(1, DAT_RMR_TRIPLET { virtual_address: 64, ..mem.part(0, 100).remote() })?;
        a.request.done(1);
        a.reaches(b);
        buffer.part(64, 100).holds(1);
        buffer.part(0, 64).is_untouched();
    }

    #[case(Optional, "LMR-9 RULING-7")]
    fn zero_based_region_may_start_anywhere() {
        need(provider().ia.zb_supported != DAT_FALSE, "zero-based addressing (zb_supported)");
        let side = Side::near();
        let result =
            side.ia.lmr(Region::Virtual(Buffer::new(KIB).part(24, 100)), side.pz, ALL, DAT_VA_TYPE_ZB);
        if !(result.is_err_and(|ret| ret.code() == MODEL_NOT_SUPPORTED)
            && excused(Deviation::ZeroBasedAligned))
        {
            result?;
        }
    }

    #[case(Required, "LMR-9 GEN-6")]
    fn zero_based_support_is_reported_truthfully() {
        let side = Side::near();
        let result = side.ia.lmr(Region::Virtual(Buffer::new(KIB)), side.pz, ALL, DAT_VA_TYPE_ZB);
        if provider().ia.zb_supported == DAT_FALSE {
            result.fails(MODEL_NOT_SUPPORTED);
        } else {
            result?;
        }
    }
);
