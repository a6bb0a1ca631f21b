//! Remote memory regions, and the transfers that name them.

use crate::fixture::*;

cases!(
    #[case(Optional, "RMR-1 PZ-2 GEN-8")]
    fn new_rmr_is_unbound_and_holds_its_pz() {
        need_rmrs();
        let side = Side::near();
        for create in [Pz::rmr, Pz::rmr_for_ep] {
            let pz = side.ia.pz()?;
            let rmr = create(pz)?;
            let param = rmr.query(DAT_RMR_FIELD_ALL)?;
            assert_eq!((param.ia_handle, param.pz_handle), (side.ia.raw(), pz.raw()));
            assert_eq!((param.lmr_triplet.segment_length, rmr.handle_type()?), (0, DAT_HANDLE_TYPE_RMR));
            rmr.query(1 << 31).fails(INVALID_PARAMETER);
            pz.free().fails_as(INVALID_STATE, PZ_IN_USE);
            rmr.free()?;
            rmr.free().fails(INVALID_HANDLE);
            pz.free()?;
        }
    }

    #[case(Optional, "RMR-2 RMR-3 V2-2")]
    fn bind_completes_and_grants_access() {
        let Window { a, b, mem, rmr } = Window::new(Pz::rmr);
        let range = mem.part(SLOT, SLOT);
        let context = rmr.bind(range, REMOTE, b.ep, 7)?;
        let event = b.request.done(7);
        assert_eq!((event.number, event.handle), (BIND_COMPLETION, *rmr));
        let param = rmr.query(DAT_RMR_FIELD_ALL)?;
        assert_eq!((param.rmr_context, param.mem_priv), (context, REMOTE));
        assert_eq!(
            (param.lmr_triplet.virtual_address, param.lmr_triplet.segment_length),
            (range.address(), SLOT as u32)
        );
        a.write(1, range.through(context))?;
        a.read(2, range.through(context))?;
        a.request.done(1);
        a.request.done(2);
        range.holds(1);
        a.slot(2).holds(1);
    }

    #[case(Optional, "RMR-1")]
    fn pz_rmr_serves_any_ep_of_the_pz() {
        let window = Window::new(Pz::rmr);
        need(provider().rmr_scope_supported != DAT_RMR_SCOPE_EP, "RMRs that span a PZ (rmr_scope_supported)");
        let (other, _) = another(window.a, window.b);
        other.write(1, window.open(REMOTE))?;
        other.request.done(1);
    }

    #[case(Optional, "RMR-1 V2-1")]
    fn ep_rmr_serves_one_connection() {
        let window = Window::new(Pz::rmr_for_ep);
        assert_eq!(window.rmr.query(DAT_RMR_FIELD_ALL)?.rmr_scope, DAT_RMR_SCOPE_EP);
        let ((other, _), remote) = (another(window.a, window.b), window.open(REMOTE));
        window.a.write(1, remote)?;
        window.a.request.done(1);
        refused(other, remote);
    }

    #[case(Optional, "RMR-4 EVD-17")]
    fn context_can_be_sent_right_behind_the_bind() {
        let Window { a, b, mem, rmr } = Window::new(Pz::rmr);
        for round in 0..8 {
            a.recv(round)?;
            let context = rmr.bind_with(mem, REMOTE, DAT_VA_TYPE_VA, b.ep, 100, SUPPRESS)?;
            b.send(round)?;
            a.recv.done(round);
            a.read(round, mem.part(0, SLOT).through(context))?;
            a.request.done(round);
            b.request.done(round);
        }
    }

    #[case(Optional, "RMR-5")]
    fn rebind_kills_the_old_context() {
        for create in [Pz::rmr, Pz::rmr_for_ep] {
            let window = Window::new(create);
            let (old, new) = (window.open(REMOTE), window.open(REMOTE));
            assert_ne!(old.rmr_context, new.rmr_context);
            window.a.write(1, new)?;
            window.a.request.done(1);
            refused(window.a, old);
        }
    }

    #[case(Optional, "RMR-2 LMR-9 V2-2")]
    fn zero_based_window_takes_offsets() {
        need(provider().ia.zb_supported != DAT_FALSE, "zero-based addressing (zb_supported)");
        let Window { a, b, mem, rmr } = Window::new(Pz::rmr_for_ep);
        let context = rmr.bind_with(mem.part(KIB, KIB), REMOTE, DAT_VA_TYPE_ZB, b.ep, 1, 0)?;
        b.request.done(1);
        a.write(2, DAT_RMR_TRIPLET { virtual_address: 8, segment_length: 100, rmr_context: context })?;
        a.request.done(2);
        a.reaches(b);
        mem.part(KIB + 8, 100).holds(2);
    }

    #[case(Optional, "RMR-5 LMR-6")]
    fn zero_length_unbinds() {
        let window = Window::new(Pz::rmr);
        let (Window { a, b, mem, rmr }, remote) = (window, window.open(REMOTE));
        mem.lmr.free().fails(INVALID_STATE);
        rmr.bind(mem.part(0, 0), REMOTE, b.ep, 2)?;
        b.request.done(2);
        refused(a, remote);
        mem.lmr.free()?;
    }

    #[case(Optional, "RMR-6")]
    fn bind_checks_range_and_pz() {
        let Window { b, mem, rmr, .. } = Window::new(Pz::rmr);
        rmr.bind(Mem { buffer: Buffer::new(1 << 20), ..mem }, REMOTE, b.ep, 1).fails(INVALID_PARAMETER);
        let other = b.side.other_pz();
        rmr.bind(other.mem(KIB, ALL), REMOTE, b.ep, 2).fails(PROTECTION_VIOLATION);
        other.pz.rmr()?.bind(mem, REMOTE, b.ep, 3).fails(PROTECTION_VIOLATION);
        b.request.stays_empty();
    }

    #[case(Ruling, "RMR-6 LMR-5")]
    fn remote_write_needs_local_write() {
        let Window { b, rmr, .. } = Window::new(Pz::rmr);
        rmr.bind(b.side.mem(KIB, LOCAL_READ), REMOTE_WRITE, b.ep, 1).fails(PRIVILEGES_VIOLATION);
        rmr.bind(b.side.mem(KIB, LOCAL_WRITE), REMOTE_READ, b.ep, 2)?;
        b.request.done(2);
    }

    #[case(Optional, "RMR-2 DTO-16")]
    fn window_keeps_to_its_privileges() {
        let window = Window::new(Pz::rmr);
        refused(window.a, window.open(REMOTE_WRITE));
    }

    #[case(Optional, "RMR-2 DTO-16 RULING-7")]
    fn window_keeps_to_its_range() {
        let window = Window::new(Pz::rmr);
        let remote = window.open(REMOTE);
        window.a.read(1, DAT_RMR_TRIPLET { virtual_address: remote.virtual_address + 1, ..remote })?;
        let status = window.a.request.next().status;
        let deviates = status == SUCCESS && excused(Deviation::WindowRangeUnchecked);
        assert!(status == REMOTE_ACCESS || deviates, "a Read past the window gave {status:?}");
    }

    /// The bind waits behind a stalled request while its RMR is freed, so it can no longer succeed.
    /// A provider may instead carry it out early, or refuse the free.
    #[case(Optional, "RMR-7")]
    fn late_bind_failure_breaks_the_connection() {
        let Window { a, b, mem, rmr } = Window::new(Pz::rmr);
        b.stall(a);
        let context = rmr.bind(mem, REMOTE, b.ep, 1)?;
        let freed = rmr.free().is_ok();
        a.recv(1)?;
        b.request.done(STALLED - 1);
        b.request.done(STALLED);
        if b.request.ends_any(1, &[SUCCESS, RMR_OPERATION_FAILED]).status == RMR_OPERATION_FAILED {
            b.breaks();
        } else if freed {
            refused(a, mem.part(0, SLOT).through(context));
        }
    }

    #[case(Optional, "RMR-8 LMR-6")]
    fn free_unbinds() {
        let window = Window::new(Pz::rmr);
        let remote = window.open(REMOTE);
        window.rmr.free()?;
        refused(window.a, remote);
        window.mem.lmr.free()?;
    }

    #[case(Optional, "EP-18 EP-46")]
    fn bind_needs_a_connection() {
        let Window { a, b, mem, rmr } = Window::new(Pz::rmr);
        rmr.bind(mem, REMOTE, b.side.end().ep, 1).fails_as(INVALID_STATE, EP_UNCONNECTED);
        disconnect(b, a);
        rmr.bind(mem, REMOTE, b.ep, 2)?;
        b.request.ends(2, FLUSHED);
    }

    #[case(Optional, "DTO-18 V2-1 V2-3")]
    fn send_invalidates_a_context() {
        let window = Window::new(Pz::rmr_for_ep);
        let (Window { a, b, .. }, remote) = (window, window.open(REMOTE));
        for (id, invalidate) in [(1, false), (2, true)] {
            a.read(id, remote)?;
            a.request.done(id);
            b.recv(id)?;
            a.ep.post_send_invalidating(
                &[a.slot(id).filled(id).local()],
                id,
                invalidate,
                remote.rmr_context,
            )?;
            let event = b.recv.done(id);
            b.slot(id).holds(id);
            assert_eq!(
                event.operation,
                if invalidate { DAT_DTO_RECEIVE_WITH_INVALIDATE } else { DAT_DTO_RECEIVE }
            );
            assert!(
                !invalidate || event.rmr_context == remote.rmr_context,
                "the completion lacks the context"
            );
            a.request.done(id);
        }
        refused(a, remote);
    }

    #[case(Optional, "DTO-18 LMR-3")]
    fn bad_context_to_invalidate_fails_the_recv() {
        for of_an_lmr in [false, true] {
            let window = Window::new(Pz::rmr_for_ep);
            let (Window { a, b, .. }, remote) = (window, window.open(REMOTE));
            let context = if of_an_lmr { b.mem.rmr_context } else { remote.rmr_context ^ 0x0055_0000 };
            b.recv(1)?;
            a.ep.post_send_invalidating(&[a.slot(1).local()], 1, true, context)?;
            assert_ne!(b.recv.expect(DTO_COMPLETION).status, SUCCESS);
            b.breaks();
        }
    }

    #[case(Optional, "DTO-19 V2-1")]
    fn read_lands_in_an_rmr() {
        let window = Window::new(Pz::rmr_for_ep);
        let Window { a, b, mem, .. } = window;
        b.ep.post_read_to_rmr(window.open(REMOTE_WRITE), a.slot(1).filled(1).remote(), 2)?;
        assert_eq!(b.request.done(2).length, SLOT as u32);
        mem.part(0, SLOT).holds(1);
    }
);

/// A connection, and at its end `b` an unbound RMR and memory with no remote access of its own.
#[derive(Clone, Copy)]
struct Window {
    a: End,
    b: End,
    mem: Mem,
    rmr: Rmr,
}

impl Window {
    #[track_caller]
    fn new(create: fn(Pz) -> Dat<Rmr>) -> Self {
        need_rmrs();
        let (a, b) = connected();
        Self { a, b, mem: b.side.mem(4 * KIB, LOCAL), rmr: create(b.side.pz).must() }
    }

    /// Binds the RMR to the first slot of the memory.
    #[track_caller]
    fn open(self, privileges: u32) -> DAT_RMR_TRIPLET {
        let range = self.mem.part(0, SLOT);
        let context = self.rmr.bind(range, privileges, self.b.ep, 50).must();
        self.b.request.done(50);
        range.through(context)
    }
}

#[track_caller]
fn refused(end: End, remote: DAT_RMR_TRIPLET) {
    end.read(60, remote).must();
    end.request.ends(60, REMOTE_ACCESS);
    end.breaks();
}
