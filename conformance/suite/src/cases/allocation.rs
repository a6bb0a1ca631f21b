//! Memory that the provider allocates.

use crate::fixture::*;
use std::time::Duration;

cases!(
    #[case(Optional, "ALLOC-1")]
    fn it_is_zeroed_aligned_and_an_lmr() {
        let side = Side::near();
        let mem = allocate(side, 5000, ALL);
        mem.is_untouched();
        assert_eq!(mem.address() % 4096, 0);
        let param = mem.lmr.query(DAT_LMR_FIELD_ALL)?;
        assert_eq!((param.registered_address, param.length), (mem.address(), 5000));
        assert_eq!((param.lmr_context, param.rmr_context), (mem.lmr_context, mem.rmr_context));
        assert_eq!(side.pz.free().map_err(|ret| ret.code()), Err(INVALID_STATE));
        mem.lmr.free()?;
        side.pz.free()?;
    }

    #[case(Optional, "ALLOC-1")]
    fn bad_requests_are_refused_and_leave_nothing() {
        need_attribute("RUDAPL_LMR_ALLOC");
        let side = Side::near();
        let code =
            |length, privileges| side.pz.allocate(length, privileges).map(drop).map_err(|ret| ret.code());
        assert_eq!(code(0, ALL), Err(LENGTH_ERROR));
        assert_eq!(code(SLOT, 1 << 20), Err(INVALID_PARAMETER));
        assert_eq!(code(usize::MAX, ALL).map_err(|code| code == LENGTH_ERROR), Err(false));
        assert_eq!(code((1 << 47) - 1, ALL), Err(INSUFFICIENT_RESOURCES));
        side.pz.allocate(SLOT, ALL)?.lmr.free()?;
        side.pz.free()?;
    }

    #[case(Optional, "ALLOC-1 ALLOC-4")]
    fn it_takes_writes_reads_and_messages_of_any_shape() {
        let (near, far) = (Side::near(), Side::far());
        let (a, b) = connect(near.end(), far.end());
        let most = if is_shm() { 5 * 1024 * KIB + 3 } else { 70 * KIB };
        let (here, there) = (allocate(near, most, ALL), allocate(far, most + 8, ALL));
        for (id, (offset, size)) in (1..).zip([(0, 8), (3, 5), (1, 4099), (5, most)]) {
            let (local, remote) = (here.part(0, size), there.part(offset, size));
            let halves = [local.part(0, size - 3).local(), local.part(size - 3, 3).local()];
            for (seed, segments) in [(id, &[local.local()][..]), (id + 10, &halves)] {
                local.filled(seed);
                a.ep.post_write(segments, remote.remote(), id, 0)?;
                // The Write may complete before it is placed, but a Read behind it cannot.
                a.read(id + 100, b.slot(0).remote())?;
                a.request.all_end([id, id + 100], SUCCESS);
                remote.holds(seed);
                if segments.len() > a.param().ep_attr.max_rdma_read_iov as usize {
                    continue;
                }
                remote.filled(seed + 20);
                a.ep.post_read(segments, remote.remote(), id, 0)?;
                a.request.done(id);
                local.holds(seed + 20);
            }
            b.ep.post_recv(&[remote.local()], id, 0)?;
            a.ep.post_send(&[local.filled(id + 40).local()], id, 0)?;
            a.request.done(id);
            b.recv.done(id);
            remote.holds(id + 40);
        }
        there.part(most + 5, 3).is_untouched();
    }

    #[case(Optional, "ALLOC-2")]
    fn a_wrong_range_privilege_or_pz_writes_nothing() {
        let (near, far) = (Side::near(), Side::far());
        for (owner, privileges, offset) in
            [(far, ALL, 1), (far, LOCAL | DAT_MEM_PRIV_REMOTE_READ_FLAG, 0), (far.other_pz(), ALL, 0)]
        {
            let ((a, _), mem) = (connect(near.end(), far.end()), allocate(owner, SLOT, privileges));
            if owner.pz == far.pz {
                a.read(1, mem.remote())?;
                a.request.done(1);
            }
            a.write(2, DAT_RMR_TRIPLET { virtual_address: mem.address() + offset, ..mem.remote() })?;
            a.write_is_refused(2);
            mem.is_untouched();
        }
    }

    #[case(Optional, "ALLOC-3")]
    fn a_freed_key_reaches_nothing_that_comes_later() {
        let (near, far) = (Side::near(), Side::far());
        let ((a, _), old) = (connect(near.end(), far.end()), allocate(far, SLOT, ALL));
        a.write(0, old.remote())?;
        a.read(1, old.remote())?;
        a.request.all_end(0..2, SUCCESS);
        old.lmr.free()?;
        let new = allocate(far, SLOT, ALL);
        a.write(2, new.through(old.rmr_context))?;
        a.write_is_refused(2);
        new.is_untouched();
    }

    #[case(Optional, "ALLOC-3 ALLOC-4")]
    fn a_local_peer_maps_it_and_keeps_no_more_than_the_last() {
        need(is_shm(), "shm link (RUDAPL_LINK)");
        let mappings =
            || std::fs::read_to_string("/proc/self/maps").unwrap().matches("rudapl-memory").count();
        let (near, far) = (Side::near(), Side::far());
        let (a, _) = connect(near.end(), far.end());
        for id in 0..20 {
            let mem = allocate(far, SLOT, ALL);
            a.write(id, mem.remote())?;
            a.request.done(id);
            mem.holds(id);
            assert_eq!(mappings(), 2);
            mem.lmr.free()?;
        }
    }

    #[case(Optional, "ALLOC-4 DTO-17")]
    fn a_write_does_not_overtake_a_send_that_waits() {
        need_without(Deviation::NoRecvWait);
        let (near, far) = (Side::near(), Side::far());
        let ((a, b), mem) = (connect(near.end(), far.end()), allocate(far, SLOT, ALL));
        a.read(0, mem.remote())?;
        a.request.done(0);
        a.send(1).and(a.write(2, mem.remote()))?;
        std::thread::sleep(Duration::from_millis(50));
        mem.is_untouched();
        b.recv(1)?;
        a.request.done(1);
        a.request.done(2);
        mem.holds(2);
    }
);

fn is_shm() -> bool {
    provider().named("RUDAPL_LINK").as_deref() == Some("shm")
}

#[track_caller]
fn allocate(side: Side, length: usize, privileges: u32) -> Mem {
    need_attribute("RUDAPL_LMR_ALLOC");
    side.pz.allocate(length, privileges).must()
}
