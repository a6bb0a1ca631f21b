//! What all calls and objects share: return values, handles, masks and contexts.

use crate::fixture::*;

cases!(
    #[case(Required, "GEN-1 GEN-3")]
    fn errors_carry_the_error_class() {
        let ret = Side::near().ia.evd(0, DAT_EVD_SOFTWARE_FLAG).fails(INVALID_PARAMETER);
        assert_eq!(ret.value, DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG2);
    }

    #[case(Ruling, "GEN-2 RULING-6")]
    fn polling_results_are_bare() {
        let side = Side::near();
        for evd in [side.evd(DAT_EVD_DTO_FLAG), side.software_evd(), side.async_evd] {
            assert_eq!(evd.dequeue().fails(QUEUE_EMPTY).value, DAT_QUEUE_EMPTY);
            assert_eq!(evd.wait(1000, 1).fails(TIMEOUT_EXPIRED).value, DAT_TIMEOUT_EXPIRED);
        }
        let listener = side.listen();
        let again = side.ia.psp(listener.to.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG);
        assert_eq!(again.fails(CONN_QUAL_IN_USE).value, DAT_CONN_QUAL_IN_USE);
    }

    #[case(Required, "GEN-3")]
    fn null_handles_are_refused() {
        let live = Side::near().end();
        for kind in KINDS {
            refuse(kind, Handle::default(), live);
        }
        Handle::default().handle_type().fails(INVALID_HANDLE);
        Handle::default().set_context(1).fails(INVALID_HANDLE);
        Handle::default().context().fails(INVALID_HANDLE);
    }

    #[case(Required, "GEN-3")]
    fn mistyped_handles_are_refused() {
        let live = Side::near().end();
        for kind in KINDS {
            refuse(kind, if kind == DAT_HANDLE_TYPE_PZ { *live.conn } else { *live.side.pz }, live);
        }
    }

    /// The stock registry's IA handle is a small index, which it follows as a pointer here.
    #[case(Required, "GEN-3")]
    fn ia_handle_is_not_another_kind() {
        let live = Side::near().end();
        for kind in KINDS.into_iter().filter(|&kind| kind != DAT_HANDLE_TYPE_IA) {
            refuse(kind, *live.side.ia, live);
        }
    }

    #[case(Required, "GEN-3")]
    fn freed_handles_are_refused() {
        let live = Side::near().end();
        for (kind, handle) in objects(live.side) {
            free(kind, handle)?;
            refuse(kind, handle, live);
            handle.handle_type().fails(INVALID_HANDLE);
        }
    }

    /// A second free must not destroy the object that took the first one's place.
    #[case(Required, "GEN-3")]
    fn stale_handles_do_not_name_new_objects() {
        let live = Side::near().end();
        for _ in 0..10 {
            let stale = objects(live.side);
            stale.iter().try_for_each(|&(kind, handle)| free(kind, handle))?;
            let fresh = objects(live.side);
            for (kind, handle) in stale {
                assert!(fresh.iter().all(|&(_, new)| new != handle), "a freed handle was reissued at once");
                free(kind, handle).fails(INVALID_HANDLE);
            }
            fresh.iter().try_for_each(|&(kind, handle)| free(kind, handle))?;
        }
    }

    #[case(Required, "GEN-3 IA-12")]
    fn handles_die_with_their_ia() {
        let (live, side) = (Side::near().end(), Side::near());
        let objects = objects(side);
        side.ia.close(ABRUPT)?;
        refuse(DAT_HANDLE_TYPE_IA, *side.ia, live);
        for (kind, handle) in objects {
            refuse(kind, handle, live);
        }
    }

    #[case(Required, "GEN-3")]
    fn bad_handles_among_the_arguments_are_refused() {
        let side = Side::near();
        let (new, freed, wrong) = (side.new_ep(), side.ia.pz()?, *side.pz);
        freed.free()?;
        NewEp { pz: freed, ..new }.create().fails(INVALID_HANDLE);
        NewEp { recv: Evd(wrong), ..new }.create().fails(INVALID_HANDLE);
        NewEp { request: Evd(wrong), ..new }.create().fails(INVALID_HANDLE);
        NewEp { conn: Evd(wrong), ..new }.create().fails(INVALID_HANDLE);
        side.ia.evd_with_cno(4, DAT_EVD_SOFTWARE_FLAG, Cno(wrong)).fails(INVALID_HANDLE);
        new.conn.modify_cno(Cno(wrong)).fails(INVALID_HANDLE);
        side.ia.lmr(Region::Virtual(Buffer::new(KIB)), freed, ALL, DAT_VA_TYPE_VA).fails(INVALID_HANDLE);
        side.ia.psp(new_qualifier(), Evd(wrong), DAT_PSP_CONSUMER_FLAG).fails(INVALID_HANDLE);
        side.ia.rsp(new_qualifier(), Ep(wrong), side.evd(DAT_EVD_CR_FLAG)).fails(INVALID_HANDLE);
    }

    #[case(Required, "GEN-3")]
    fn bad_arguments_are_named_by_position() {
        let End { side, ep, mem, .. } = Side::near().end();
        for (result, position) in
            missing_pointers(side.ia, side.pz, mem.lmr, side.software_evd(), side.ia.cno()?, ep)
        {
            result.fails_as(INVALID_PARAMETER, position);
        }
    }

    #[case(Required, "GEN-4")]
    fn queries_refuse_unknown_mask_bits() {
        const UNKNOWN: u32 = 1 << 31;
        let end = Side::near().end();
        let (side, listener) = (end.side, end.side.listen());
        side.ia.query_masked(1 << 50, 0).fails(INVALID_PARAMETER);
        side.ia.query_masked(0, 1 << 50).fails(INVALID_PARAMETER);
        side.pz.query(UNKNOWN).fails(INVALID_PARAMETER);
        end.mem.lmr.query(UNKNOWN).fails(INVALID_PARAMETER);
        end.conn.query(UNKNOWN).fails(INVALID_PARAMETER);
        side.ia.cno()?.query(UNKNOWN).fails(INVALID_PARAMETER);
        end.ep.query(UNKNOWN.into()).fails(INVALID_PARAMETER);
        listener.sp.query(UNKNOWN).fails(INVALID_PARAMETER);
        side.reserve(end.ep).sp.query(UNKNOWN).fails(INVALID_PARAMETER);
        listener.request_from(Side::far().end()).query(UNKNOWN).fails(INVALID_PARAMETER);
    }

    #[case(Required, "GEN-4 IA-3")]
    fn queries_fill_the_masked_field() {
        let end = Side::near().end();
        let ia = end.side.ia.raw();
        assert_eq!(end.side.pz.query(DAT_PZ_FIELD_IA_HANDLE)?.ia_handle, ia);
        assert_eq!(end.mem.lmr.query(DAT_LMR_FIELD_IA_HANDLE)?.ia_handle, ia);
        assert_eq!(end.conn.query(DAT_EVD_FIELD_IA_HANDLE)?.ia_handle, ia);
        assert_eq!(end.side.ia.cno()?.query(DAT_CNO_FIELD_IA_HANDLE)?.ia_handle, ia);
        assert_eq!(end.ep.query(DAT_EP_FIELD_IA_HANDLE)?.ia_handle, ia);
        assert_eq!(end.side.listen().sp.query(DAT_PSP_FIELD_IA_HANDLE)?.ia_handle, ia);
    }

    #[case(Required, "GEN-5 GEN-8")]
    fn objects_have_a_type_and_a_context() {
        let side = Side::near();
        let mut objects = objects(side);
        objects.push((DAT_HANDLE_TYPE_IA, *side.ia));
        objects.push((DAT_HANDLE_TYPE_CR, *side.listen().request_from(Side::far().end())));
        for &(kind, handle) in &objects {
            assert_eq!(handle.handle_type()?, kind);
            handle.set_context(1)?;
            handle.set_context(u64::MAX - u64::from(kind))?;
        }
        for (kind, handle) in objects {
            assert_eq!(handle.context()?, u64::MAX - u64::from(kind));
        }
    }

    #[case(Ruling, "GEN-5")]
    fn context_starts_as_zero() {
        let side = Side::near();
        for _ in 0..2 {
            for (kind, handle) in objects(side) {
                assert_eq!(handle.context()?, 0);
                handle.set_context(7)?;
                free(kind, handle)?;
            }
        }
    }

    #[case(Ruling, "GEN-6")]
    fn failed_calls_change_nothing() {
        let side = Side::near();
        let new = side.new_ep();
        new.with(|attr| attr.max_recv_dtos = -1).create().fails(INVALID_PARAMETER);
        let ep = new.create()?;
        ep.connect(Connect { timeout: 0, ..Connect::to(side.address, new_qualifier()) })
            .fails(INVALID_PARAMETER);
        ep.post_send(&[], 1, 0).fails(INVALID_STATE);
        assert_eq!(ep.status()?.0, UNC);
        new.conn.stays_empty();
        ep.free()?;
        for evd in [new.recv, new.request, new.conn] {
            evd.is_empty();
            evd.free()?;
        }
        side.pz.free()?;
        side.ia.close(GRACEFUL)?;
    }
);

const KINDS: [DAT_HANDLE_TYPE; 12] = [
    DAT_HANDLE_TYPE_IA,
    DAT_HANDLE_TYPE_PZ,
    DAT_HANDLE_TYPE_LMR,
    DAT_HANDLE_TYPE_RMR,
    DAT_HANDLE_TYPE_EVD,
    DAT_HANDLE_TYPE_CNO,
    DAT_HANDLE_TYPE_PSP,
    DAT_HANDLE_TYPE_RSP,
    DAT_HANDLE_TYPE_CR,
    DAT_HANDLE_TYPE_EP,
    DAT_HANDLE_TYPE_SRQ,
    DAT_HANDLE_TYPE_CSP,
];

/// One object of each kind that every provider has, in an order in which they can be freed.
fn objects(side: Side) -> Vec<(DAT_HANDLE_TYPE, Handle)> {
    let ep = side.new_ep().create().must();
    vec![
        (DAT_HANDLE_TYPE_PZ, *side.ia.pz().must()),
        (DAT_HANDLE_TYPE_LMR, *side.mem(KIB, ALL).lmr),
        (DAT_HANDLE_TYPE_EVD, *side.software_evd()),
        (DAT_HANDLE_TYPE_CNO, *side.ia.cno().must()),
        (DAT_HANDLE_TYPE_PSP, *side.listen().sp),
        (DAT_HANDLE_TYPE_RSP, *side.reserve(ep).sp),
        (DAT_HANDLE_TYPE_EP, *ep),
    ]
}

fn free(kind: DAT_HANDLE_TYPE, handle: Handle) -> Dat {
    match kind {
        DAT_HANDLE_TYPE_IA => Ia(handle).close(ABRUPT),
        DAT_HANDLE_TYPE_PZ => Pz(handle).free(),
        DAT_HANDLE_TYPE_LMR => Lmr(handle).free(),
        DAT_HANDLE_TYPE_RMR => Rmr(handle).free(),
        DAT_HANDLE_TYPE_EVD => Evd(handle).free(),
        DAT_HANDLE_TYPE_CNO => Cno(handle).free(),
        DAT_HANDLE_TYPE_PSP => Psp(handle).free(),
        DAT_HANDLE_TYPE_RSP => Rsp(handle).free(),
        DAT_HANDLE_TYPE_CR => Cr(handle).reject(&[]),
        DAT_HANDLE_TYPE_EP => Ep(handle).free(),
        DAT_HANDLE_TYPE_SRQ => Srq(handle).free(),
        _ => Csp(handle).free(),
    }
}

/// Passes `bad` to the calls of `kind`, with good values from `live` for the other arguments.
#[track_caller]
fn refuse(kind: DAT_HANDLE_TYPE, bad: Handle, live: End) {
    let (iov, remote) = (&[live.slot(0).local()], live.slot(0).remote());
    let (ia, evd, cno, ep, srq) = (Ia(bad), Evd(bad), Cno(bad), Ep(bad), Srq(bad));
    let results = match kind {
        DAT_HANDLE_TYPE_IA => vec![
            ia.query().map(drop),
            ia.pz().map(drop),
            ia.cno().map(drop),
            ia.evd(4, DAT_EVD_SOFTWARE_FLAG).map(drop),
            NewEp { ia, pz: live.side.pz, ..NewEp::default() }.create().map(drop),
        ],
        DAT_HANDLE_TYPE_PZ => vec![Pz(bad).query(1).map(drop), Pz(bad).rmr().map(drop)],
        DAT_HANDLE_TYPE_LMR => vec![Lmr(bad).query(1).map(drop)],
        DAT_HANDLE_TYPE_RMR => {
            vec![Rmr(bad).query(1).map(drop), Rmr(bad).bind(live.mem, ALL, live.ep, 0).map(drop)]
        }
        DAT_HANDLE_TYPE_EVD => vec![
            evd.query(1).map(drop),
            evd.dequeue().map(drop),
            evd.wait(0, 1).map(drop),
            evd.post(0),
            evd.resize(4),
            evd.enable(),
            evd.disable(),
            evd.set_unwaitable(),
            evd.clear_unwaitable(),
            evd.modify_cno(Cno::default()),
        ],
        DAT_HANDLE_TYPE_CNO => {
            vec![cno.query(1).map(drop), cno.wait(0).map(drop), cno.modify_agent(Agent::default())]
        }
        DAT_HANDLE_TYPE_PSP => vec![Psp(bad).query(1).map(drop)],
        DAT_HANDLE_TYPE_RSP => vec![Rsp(bad).query(1).map(drop)],
        DAT_HANDLE_TYPE_CR => vec![Cr(bad).query(1).map(drop), Cr(bad).accept(live.ep, &[])],
        DAT_HANDLE_TYPE_EP => vec![
            ep.query(1).map(drop),
            ep.status().map(drop),
            ep.modify(DAT_EP_FIELD_PZ_HANDLE, live.param()),
            ep.connect(Connect::to(live.side.address, new_qualifier())),
            ep.disconnect(ABRUPT),
            ep.reset(),
            ep.post_recv(iov, 0, 0),
            ep.post_send(iov, 0, 0),
            ep.post_write(iov, remote, 0, 0),
            ep.post_read(iov, remote, 0, 0),
        ],
        DAT_HANDLE_TYPE_SRQ => {
            vec![srq.query(1).map(drop), srq.post_recv(iov, 0), srq.resize(4), srq.set_lw(1)]
        }
        _ => vec![Csp(bad).query(1).map(drop)],
    };
    for result in results.into_iter().chain([free(kind, bad)]) {
        // A function that is missing altogether fails the cases of its own group.
        if !result.is_err_and(|ret| ret.code() == NOT_IMPLEMENTED) {
            result.fails(INVALID_HANDLE);
        }
    }
}
