//! The DAT calls: each turns C's arguments into core's, and core's result into C's.
//!
//! The only rules of DAT here are about what core never sees: which pointers may be null or are not read, and the values
//! that describe the process and its sockets (LMR-1, SP-9) or the provider itself (IA-9, V2-5).

#![forbid(unsafe_code)]
#![allow(clippy::too_many_arguments, reason = "the signatures are DAT's")]

mod attributes;
mod cno;
mod dto;
mod ep;
mod evd;
mod event;
mod ext;
mod ia;
mod memory;
pub mod short_cuts;
mod sp;
mod srq;

use rudapl_abi::{DAT_BOOLEAN, DAT_COUNT, DAT_FALSE, DAT_HANDLE, DAT_TRUE, DAT_VALUE_UNKNOWN};
use rudapl_core::{Device, Handle, Kind, Result};

pub use self::cno::{
    dat_cno_create, dat_cno_fd_create, dat_cno_free, dat_cno_modify_agent, dat_cno_query, dat_cno_trigger,
    dat_cno_wait,
};
pub use self::dto::{
    dat_ep_post_rdma_read, dat_ep_post_rdma_read_to_rmr, dat_ep_post_rdma_write, dat_ep_post_recv,
    dat_ep_post_send, dat_ep_post_send_with_invalidate,
};
pub use self::ep::{
    dat_ep_common_connect, dat_ep_connect, dat_ep_create, dat_ep_create_with_srq, dat_ep_disconnect,
    dat_ep_dup_connect, dat_ep_free, dat_ep_get_status, dat_ep_modify, dat_ep_query, dat_ep_recv_query,
    dat_ep_reset, dat_ep_set_watermark,
};
pub use self::evd::{
    dat_evd_clear_unwaitable, dat_evd_create, dat_evd_dequeue, dat_evd_disable, dat_evd_enable, dat_evd_free,
    dat_evd_modify_cno, dat_evd_post_se, dat_evd_query, dat_evd_resize, dat_evd_set_unwaitable, dat_evd_wait,
};
pub use self::ext::{counter_wait, dat_extension_op};
pub use self::ia::{
    dat_get_consumer_context, dat_get_handle_type, dat_ia_close, dat_ia_ha_related, dat_ia_open,
    dat_ia_query, dat_set_consumer_context,
};
pub use self::memory::{
    dat_lmr_create, dat_lmr_free, dat_lmr_query, dat_lmr_sync_rdma_read,
    dat_lmr_sync_rdma_read as dat_lmr_sync_rdma_write, dat_pz_create, dat_pz_free, dat_pz_query,
    dat_rmr_bind, dat_rmr_create, dat_rmr_create_for_ep, dat_rmr_free, dat_rmr_query,
};
pub use self::sp::{
    dat_cr_accept, dat_cr_handoff, dat_cr_query, dat_cr_reject, dat_csp_create, dat_csp_free, dat_csp_query,
    dat_psp_create, dat_psp_create_any, dat_psp_free, dat_psp_query, dat_rsp_create, dat_rsp_free,
    dat_rsp_query,
};
pub use self::srq::{
    dat_srq_create, dat_srq_free, dat_srq_post_recv, dat_srq_query, dat_srq_resize, dat_srq_set_lw,
};
use crate::Adapter;
use crate::ffi::args::{Argument, Out};
use crate::ffi::raw::Raw;
use crate::runtime::handles::to_c;

fn boolean(value: bool) -> DAT_BOOLEAN {
    if value { DAT_TRUE } else { DAT_FALSE }
}

fn pointer<P>(address: usize) -> *mut P {
    std::ptr::with_exposed_provenance_mut(address)
}

fn count(value: u32) -> DAT_COUNT {
    value.try_into().unwrap_or(DAT_COUNT::MAX)
}

fn count_if_known(value: Option<u32>) -> DAT_COUNT {
    value.map_or(DAT_VALUE_UNKNOWN, count)
}

/// Checks the mask of a query of `object`, and fills in all of its result (GEN-4).
fn answer<T: Adapter, M: Into<u64>, P>(object: Raw, mask: M, known: M, out: Out<P>, param: P) -> Result<()> {
    object.compat::<T>().known_bits("mask", mask.into(), known.into(), 2)?;
    out.required((3, "param")).map(|out| out.set(param))
}

/// Creates an object, whose handle goes to `out`, which is this `argument`. `owner` is an IA or a device. The object is made
/// there, unless it has to be on the device that has the object `beside`.
fn create<T: Adapter>(
    (owner, kind): (Raw, Kind),
    beside: Handle,
    out: Out<DAT_HANDLE>,
    argument: Argument,
    make: impl FnOnce(&mut Device<T>) -> Result<Handle>,
) -> Result<()> {
    owner.device_of(beside, kind, |state, _| {
        // Stored under the lock: an event that names the object may be dequeued by another thread at once.
        out.required(argument)?.set(to_c(make(&mut state.device)?));
        Ok(())
    })
}
