//! The calls that only look.

use rudapl_abi::*;
use rudapl_registry::*;

use super::Step;
use super::world::*;

/// A query that succeeds names the object's IA.
macro_rules! query {
    ($name:ident, $kind:ident, $param:ident, $all:expr) => {
        |w| {
            let (handle, mut param) = (w.handle($kind), $param::default());
            if call!(w, $name(handle, w.input.mostly(&[$all as u32]).into(), w.pointer(&mut param))) {
                assert_eq!(param.ia_handle, w.object(handle).unwrap().ia);
            }
        }
    };
}

pub const STEPS: &[Step] = &[
    query!(dat_cno_query, CNO, DAT_CNO_PARAM, DAT_CNO_FIELD_ALL),
    query!(dat_csp_query, CSP, DAT_CSP_PARAM, DAT_CSP_FIELD_ALL),
    query!(dat_ep_query, EP, DAT_EP_PARAM, DAT_EP_FIELD_ALL),
    query!(dat_evd_query, EVD, DAT_EVD_PARAM, DAT_EVD_FIELD_ALL),
    query!(dat_lmr_query, LMR, DAT_LMR_PARAM, DAT_LMR_FIELD_ALL),
    query!(dat_psp_query, PSP, DAT_PSP_PARAM, DAT_PSP_FIELD_ALL),
    query!(dat_pz_query, PZ, DAT_PZ_PARAM, DAT_PZ_FIELD_ALL),
    query!(dat_rmr_query, RMR, DAT_RMR_PARAM, DAT_RMR_FIELD_ALL),
    query!(dat_rsp_query, RSP, DAT_RSP_PARAM, DAT_RSP_FIELD_ALL),
    query!(dat_srq_query, SRQ, DAT_SRQ_PARAM, DAT_SRQ_FIELD_ALL),
    |w| {
        _ = call!(
            w,
            dat_cr_query(w.handle(CR), w.input.mostly(&[0x1f]), w.pointer(&mut DAT_CR_PARAM::default()))
        )
    },
    |w| {
        _ = call!(w, dat_ep_get_status(w.handle(EP), w.pointer(&mut 0), w.pointer(&mut 0), w.pointer(&mut 0)))
    },
    |w| _ = call!(w, dat_ep_recv_query(w.handle(EP), w.pointer(&mut 0), w.pointer(&mut 0))),
    ia,
    srq_counts,
    srq_ep,
    handle_type,
    context,
    counters,
    // Operations that this provider lacks, and so takes no arguments for.
    |w| assert!(!call!(w, dat_extension_op(w.any_handle(), w.input.pick(&[6, 25, 30, 0xfff, 0x10fff])))),
];

fn ia(w: &mut World<'_>) {
    let (mut attr, mut provider) = (DAT_IA_ATTR::default(), DAT_PROVIDER_ATTR::default());
    let (ia, masks) = (w.handle(IA), [(); 2].map(|()| u64::from(w.input.mostly(&[1, 0]))));
    let (attr, provider) = (w.pointer(&mut attr), w.pointer(&mut provider));
    call!(w, dat_ia_query(ia, w.pointer(&mut std::ptr::null_mut()), masks[0], attr, masks[1], provider));
}

fn srq_counts(w: &mut World<'_>) {
    let mut srq = DAT_SRQ_PARAM::default();
    if call!(w, dat_srq_query(w.handle(SRQ), DAT_SRQ_FIELD_ALL, &mut srq)) {
        let counts = [0, srq.available_dto_count, srq.outstanding_dto_count, srq.max_recv_dtos];
        assert!(counts.is_sorted(), "{counts:?}");
    }
}

fn srq_ep(w: &mut World<'_>) {
    let (srq, ep, mut counts) = (w.handle(SRQ), w.handle(EP), [0; 3]);
    let [held, span, queued] = counts.each_mut().map(|count| w.pointer(count));
    if call!(w, dat_extension_op(srq, DAT_RUDAPL_SRQ_EP_QUERY_OP, ep, held, span, queued)) {
        assert!(counts.iter().all(|&count| (0..=w.posted.len() as DAT_COUNT).contains(&count)), "{counts:?}");
    }
}

fn handle_type(w: &mut World<'_>) {
    let (handle, mut kind) = (w.any_handle(), 0);
    call!(w, dat_get_handle_type(handle, &mut kind));
    assert!(w.object(handle).is_none_or(|object| !object.is_live || object.kind == kind));
}

fn context(w: &mut World<'_>) {
    let (handle, as_64, mut found) = (w.any_handle(), w.input.int().into(), DAT_CONTEXT::default());
    if call!(w, dat_set_consumer_context(handle, DAT_CONTEXT { as_64 })) {
        assert!(call!(w, dat_get_consumer_context(handle, &mut found)) && unsafe { found.as_64 } == as_64);
    }
}

/// The array is on the heap and just long enough, so that AddressSanitizer sees a write past it.
fn counters(w: &mut World<'_>) {
    let handle = w.any_handle();
    let all = match w.object(handle).map(|object| object.kind) {
        Some(IA) => DCNT_IA_ALL_COUNTERS,
        Some(EP) => DCNT_EP_ALL_COUNTERS,
        _ => DCNT_EVD_ALL_COUNTERS,
    };
    let counter = w.input.mostly(&[all, 0, all - 1, all + 1]);
    let mut values = vec![0_u64; if counter == all { all as usize } else { 1 }];
    let (op, reset) = (DAT_IB_QUERY_COUNTERS_OP as DAT_EXTENDED_OP, u32::from(w.input.flag()));
    call!(w, dat_extension_op(handle, op, counter, values.as_mut_ptr(), reset));
}
