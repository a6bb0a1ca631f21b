//! What `dat_ia_query` reports.

use std::ffi::{CString, c_char};

use rudapl_abi::{
    DAT_BOOLEAN, DAT_COMPLETION_BARRIER_FENCE_FLAG, DAT_COMPLETION_EVD_THRESHOLD_FLAG,
    DAT_COMPLETION_SOLICITED_WAIT_FLAG, DAT_COMPLETION_SUPPRESS_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG,
    DAT_COUNT, DAT_EXTENSION_IB, DAT_IA_ATTR, DAT_IB_ATTR_CMP_AND_SWAP, DAT_IB_ATTR_COUNTERS,
    DAT_IB_ATTR_FETCH_AND_ADD, DAT_IB_ATTR_IMMED_DATA, DAT_IB_ATTR_UD, DAT_IB_EXTENSION_VERSION,
    DAT_IOV_CONSUMER, DAT_MEM_TYPE_LMR, DAT_MEM_TYPE_SHARED_VIRTUAL, DAT_MEM_TYPE_VIRTUAL,
    DAT_NAME_MAX_LENGTH, DAT_NAMED_ATTR, DAT_PROVIDER_ATTR, DAT_PSP_CREATES_EP_IFASKED, DAT_PZ_UNIQUE,
    DAT_QOS_BEST_EFFORT, DAT_RMR_SCOPE_ANY, DAT_RMR_SCOPE_EP, DAT_RMR_SCOPE_PZ, DAT_RUDAPL_ATTR_DEVICES,
    DAT_RUDAPL_ATTR_LMR_ALLOC, DAT_RUDAPL_ATTR_MULTI_RECV, DAT_RUDAPL_ATTR_RMA_COUNTERS,
    DAT_RUDAPL_ATTR_SRQ_EP_QUERY, DAT_RUDAPL_ATTR_SRQ_FAIL, DAT_RUDAPL_ATTR_SRQ_POST,
    DAT_RUDAPL_ATTR_TARGET_COMPLETION, DAT_RUDAPL_ATTR_WATERMARK, DAT_TRUE,
};
use rudapl_core::{CSlice, Capabilities, EpAttr, MAX_EVD_QLEN, MAX_OBJECTS, Memory};

use super::{boolean, count, pointer};
use crate::Adapter;
use crate::runtime::conf_line::{ConfLine, intern};

fn name(text: &[u8]) -> [c_char; DAT_NAME_MAX_LENGTH] {
    let mut name = [0; DAT_NAME_MAX_LENGTH];
    let room = &mut name[..DAT_NAME_MAX_LENGTH - 1];
    room.iter_mut().zip(text).for_each(|(to, from)| *to = c_char::from_ne_bytes([*from]));
    name
}

/// The limits are the adapter's (IA-9).
pub fn ia_attributes(line: &ConfLine, adapter: &Capabilities, address: CSlice) -> DAT_IA_ATTR {
    let all_eps = |each: u32| count(each.saturating_mul(adapter.max_eps));
    DAT_IA_ATTR {
        adapter_name: name(line.name.as_bytes()),
        vendor_name: name(adapter.vendor_name.as_bytes()),
        hardware_version_major: adapter.hardware_version.0,
        hardware_version_minor: adapter.hardware_version.1,
        firmware_version_major: adapter.firmware_version.0,
        firmware_version_minor: adapter.firmware_version.1,
        ia_address_ptr: pointer(address.address),
        max_eps: count(adapter.max_eps),
        max_dto_per_ep: count(adapter.max_dto_per_ep),
        max_rdma_read_per_ep_in: count(adapter.max_rdma_read_per_ep_in),
        max_rdma_read_per_ep_out: count(adapter.max_rdma_read_per_ep_out),
        max_evds: count(MAX_OBJECTS),
        max_evd_qlen: count(MAX_EVD_QLEN),
        max_iov_segments_per_dto: count(adapter.max_iov_segments),
        max_lmrs: count(adapter.max_lmrs),
        max_lmr_block_size: adapter.max_lmr_size.try_into().unwrap_or(u32::MAX),
        max_lmr_virtual_address: u64::MAX,
        max_pzs: count(adapter.max_pzs),
        max_message_size: adapter.max_message_size,
        max_rdma_size: adapter.max_message_size,
        max_rmrs: count(adapter.max_rmrs),
        max_rmr_target_address: u64::MAX,
        max_srqs: count(adapter.max_srqs),
        max_ep_per_srq: if adapter.max_srqs > 0 { count(adapter.max_eps) } else { 0 },
        max_recv_per_srq: count(adapter.max_recv_per_srq),
        max_iov_segments_per_rdma_read: count(adapter.max_iov_segments_per_rdma_read),
        max_iov_segments_per_rdma_write: count(adapter.max_iov_segments),
        max_rdma_read_in: all_eps(adapter.max_rdma_read_per_ep_in),
        max_rdma_read_out: all_eps(adapter.max_rdma_read_per_ep_out),
        max_rdma_read_per_ep_in_guaranteed: DAT_TRUE,
        max_rdma_read_per_ep_out_guaranteed: DAT_TRUE,
        zb_supported: boolean(adapter.zero_based),
        extension_supported: DAT_EXTENSION_IB,
        extension_version: DAT_IB_EXTENSION_VERSION as DAT_COUNT,
        ..Default::default()
    }
}

pub fn provider_attributes<T: Adapter>(line: &ConfLine, memory: &Memory) -> DAT_PROVIDER_ATTR {
    let adapter = memory.capabilities();
    let (named_count, named) = list(named(adapter));
    let version = |part: &str| part.parse().unwrap_or_default();
    let srq = |value| if adapter.max_srqs > 0 { value } else { 0 };
    DAT_PROVIDER_ATTR {
        provider_name: name(T::NAME.as_bytes()),
        provider_version_major: version(env!("CARGO_PKG_VERSION_MAJOR")),
        provider_version_minor: version(env!("CARGO_PKG_VERSION_MINOR")),
        // Debian's registry finds the dat.conf line again by these three, so they echo it. Every IA is thread-safe.
        dapl_version_major: line.info.dapl_version_major,
        dapl_version_minor: line.info.dapl_version_minor,
        is_thread_safe: line.info.is_thread_safe,
        lmr_mem_types_supported: DAT_MEM_TYPE_VIRTUAL | DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
        iov_ownership_on_return: DAT_IOV_CONSUMER,
        dat_qos_supported: DAT_QOS_BEST_EFFORT,
        completion_flags_supported: DAT_COMPLETION_SUPPRESS_FLAG
            | DAT_COMPLETION_SOLICITED_WAIT_FLAG
            | DAT_COMPLETION_UNSIGNALLED_FLAG
            | DAT_COMPLETION_BARRIER_FENCE_FLAG
            | DAT_COMPLETION_EVD_THRESHOLD_FLAG,
        max_private_data_size: count(adapter.max_request_data),
        ep_creator: DAT_PSP_CREATES_EP_IFASKED,
        pz_support: DAT_PZ_UNIQUE,
        optimal_buffer_alignment: 64,
        evd_stream_merging_supported: [[DAT_TRUE; 6]; 6],
        srq_supported: srq(1) as DAT_BOOLEAN,
        // Each digit announces one of the three watermarks (SRQ-6).
        srq_watermarks_supported: srq(0x111),
        srq_ep_pz_difference_supported: boolean(adapter.srq_ep_pz_difference),
        srq_info_supported: srq(0x11),
        ep_recv_info_supported: 0x11,
        rdma_write_for_rdma_read_req: boolean(memory.reads_need_remote_write()),
        rdma_read_lmr_rmr_context_exposure: boolean(adapter.read_sink_exposed),
        rmr_scope_supported: match (adapter.pz_windows, adapter.ep_windows) {
            (true, true) => DAT_RMR_SCOPE_ANY,
            (true, false) => DAT_RMR_SCOPE_PZ,
            (false, _) => DAT_RMR_SCOPE_EP,
        },
        num_provider_specific_attr: named_count,
        provider_specific_attr: named,
        ..Default::default()
    }
}

fn named(adapter: &Capabilities) -> Vec<(CString, CString)> {
    let has_srq = adapter.max_srqs > 0;
    let features = [
        (c"DAT_EXTENSION_INTERFACE", true),
        (c"DAT_IB_RDMA_READ", adapter.max_rdma_read_per_ep_out > 0),
        (DAT_IB_ATTR_FETCH_AND_ADD, adapter.atomics),
        (DAT_IB_ATTR_CMP_AND_SWAP, adapter.atomics),
        (DAT_IB_ATTR_IMMED_DATA, adapter.immediate_data),
        (DAT_IB_ATTR_UD, adapter.max_datagram_size > 0),
        (DAT_IB_ATTR_COUNTERS, true),
        (DAT_RUDAPL_ATTR_SRQ_EP_QUERY, has_srq),
        (DAT_RUDAPL_ATTR_SRQ_FAIL, has_srq),
        (DAT_RUDAPL_ATTR_SRQ_POST, has_srq),
        (DAT_RUDAPL_ATTR_WATERMARK, true),
        (DAT_RUDAPL_ATTR_DEVICES, true),
        (DAT_RUDAPL_ATTR_TARGET_COMPLETION, !adapter.is_iwarp_device()),
        (DAT_RUDAPL_ATTR_RMA_COUNTERS, !adapter.is_iwarp_device()),
        (DAT_RUDAPL_ATTR_LMR_ALLOC, true),
        (DAT_RUDAPL_ATTR_MULTI_RECV, !adapter.is_iwarp_device()),
    ];
    let c = |text: &str| CString::new(text).unwrap_or_default();
    // Some programs look only for the name, so a feature that is absent is left out.
    let present =
        features.into_iter().filter(|(_, present)| *present).map(|(name, _)| (name.into(), c("TRUE")));
    let mtu = (c("DAT_IB_TRANSPORT_MTU"), c(&adapter.mtu.to_string()));
    present.chain([mtu]).chain(adapter.attributes.iter().map(|(name, value)| (c(name), c(value)))).collect()
}

/// The provider-specific attributes of an endpoint that are not the default.
pub fn ep_attributes(mut attr: EpAttr) -> (DAT_COUNT, *mut DAT_NAMED_ATTR) {
    list(
        attr.options()
            .filter(|option| *option.is_on)
            .map(|option| (option.name.into(), option.on.into()))
            .collect(),
    )
}

fn list(named: Vec<(CString, CString)>) -> (DAT_COUNT, *mut DAT_NAMED_ATTR) {
    if named.is_empty() {
        (0, std::ptr::null_mut())
    } else {
        (count(named.len() as u32), pointer(intern(named)))
    }
}
