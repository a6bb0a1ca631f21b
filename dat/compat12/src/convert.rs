//! Values from one version to the other.

use rudapl_abi as v2;
use rudapl_abi::DAT_RETURN;

use crate::v1;

/// Implements `From`. The fields after `same` are copied.
macro_rules! convert {
    (|$from:ident: $source:ty| $target:ty { $($field:ident: $value:expr,)* } same { $($same:ident),* }) => {
        impl From<$source> for $target {
            fn from($from: $source) -> Self {
                Self { $($field: $value,)* $($same: $from.$same,)* }
            }
        }
    };
}

convert! {
    |from: v2::DAT_LMR_PARAM| v1::DAT_LMR_PARAM {
    } same {
        ia_handle, mem_type, region_desc, length, pz_handle, mem_priv, lmr_context, rmr_context,
        registered_size, registered_address
    }
}

convert! {
    |from: v2::DAT_RMR_PARAM| v1::DAT_RMR_PARAM {
        lmr_triplet: from.lmr_triplet.into(),
    } same {
        ia_handle, pz_handle, mem_priv, rmr_context
    }
}

convert! {
    |from: v2::DAT_LMR_TRIPLET| v1::DAT_LMR_TRIPLET {
        pad: 0,
        segment_length: from.segment_length.into(),
    } same {
        lmr_context, virtual_address
    }
}

convert! {
    |from: v1::DAT_EP_ATTR| v2::DAT_EP_ATTR {
        max_message_size: clamp(from.max_message_size),
        max_rdma_size: clamp(from.max_rdma_size),
    } same {
        service_type, qos, recv_completion_flags, request_completion_flags, max_recv_dtos, max_request_dtos,
        max_recv_iov, max_request_iov, max_rdma_read_in, max_rdma_read_out, srq_soft_hw, max_rdma_read_iov,
        max_rdma_write_iov, ep_transport_specific_count, ep_transport_specific, ep_provider_specific_count,
        ep_provider_specific
    }
}

convert! {
    |from: v2::DAT_EP_ATTR| v1::DAT_EP_ATTR {
        max_message_size: from.max_message_size.into(),
        max_rdma_size: from.max_rdma_size.into(),
    } same {
        service_type, qos, recv_completion_flags, request_completion_flags, max_recv_dtos, max_request_dtos,
        max_recv_iov, max_request_iov, max_rdma_read_in, max_rdma_read_out, srq_soft_hw, max_rdma_read_iov,
        max_rdma_write_iov, ep_transport_specific_count, ep_transport_specific, ep_provider_specific_count,
        ep_provider_specific
    }
}

convert! {
    |from: v1::DAT_EP_PARAM| v2::DAT_EP_PARAM {
        comm: v2::DAT_COMM::default(),
        ep_attr: from.ep_attr.into(),
    } same {
        ia_handle, ep_state, local_ia_address_ptr, local_port_qual, remote_ia_address_ptr, remote_port_qual,
        pz_handle, recv_evd_handle, request_evd_handle, connect_evd_handle, srq_handle
    }
}

convert! {
    |from: v2::DAT_EP_PARAM| v1::DAT_EP_PARAM {
        ep_state: ep_state(from.ep_state),
        ep_attr: from.ep_attr.into(),
    } same {
        ia_handle, local_ia_address_ptr, local_port_qual, remote_ia_address_ptr, remote_port_qual,
        pz_handle, recv_evd_handle, request_evd_handle, connect_evd_handle, srq_handle
    }
}

convert! {
    |from: v2::DAT_IA_ATTR| v1::DAT_IA_ATTR {
        max_lmr_block_size: from.max_lmr_block_size.into(),
        max_message_size: from.max_message_size.into(),
        max_rdma_size: from.max_rdma_size.into(),
    } same {
        adapter_name, vendor_name, hardware_version_major, hardware_version_minor, firmware_version_major,
        firmware_version_minor, ia_address_ptr, max_eps, max_dto_per_ep, max_rdma_read_per_ep_in,
        max_rdma_read_per_ep_out, max_evds, max_evd_qlen, max_iov_segments_per_dto, max_lmrs,
        max_lmr_virtual_address, max_pzs, max_rmrs, max_rmr_target_address, max_srqs, max_ep_per_srq,
        max_recv_per_srq, max_iov_segments_per_rdma_read, max_iov_segments_per_rdma_write, max_rdma_read_in,
        max_rdma_read_out, max_rdma_read_per_ep_in_guaranteed, max_rdma_read_per_ep_out_guaranteed,
        num_transport_attr, transport_attr, num_vendor_attr, vendor_attr
    }
}

convert! {
    |from: v2::DAT_PROVIDER_ATTR| v1::DAT_PROVIDER_ATTR {
        dapl_version_major: v1::DAT_VERSION_MAJOR,
        dapl_version_minor: v1::DAT_VERSION_MINOR,
        completion_flags_supported: from.completion_flags_supported & !v2::DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG,
        pz_support: if from.pz_support == v2::DAT_PZ_UNIQUE { v1::DAT_PZ_UNIQUE } else { v1::DAT_PZ_SHAREABLE },
    } same {
        provider_name, provider_version_major, provider_version_minor, lmr_mem_types_supported,
        iov_ownership_on_return, dat_qos_supported, is_thread_safe, max_private_data_size,
        supports_multipath, ep_creator, optimal_buffer_alignment, evd_stream_merging_supported,
        srq_supported, srq_watermarks_supported, srq_ep_pz_difference_supported, srq_info_supported,
        ep_recv_info_supported, lmr_sync_req, dto_async_return_guaranteed, rdma_write_for_rdma_read_req,
        num_provider_specific_attr, provider_specific_attr
    }
}

convert! {
    |from: v2::DAT_DTO_COMPLETION_EVENT_DATA| v1::DAT_DTO_COMPLETION_EVENT_DATA {
        status: dto_status(from.status),
        transfered_length: from.transfered_length.into(),
    } same {
        ep_handle, user_cookie
    }
}

convert! {
    |from: v2::DAT_CR_ARRIVAL_EVENT_DATA| v1::DAT_CR_ARRIVAL_EVENT_DATA {
    } same {
        sp_handle, local_ia_address_ptr, conn_qual, cr_handle
    }
}

convert! {
    |from: v1::DAT_RMR_TRIPLET| v2::DAT_RMR_TRIPLET {
        virtual_address: from.target_address,
        segment_length: clamp(from.segment_length),
    } same {
        rmr_context
    }
}

impl From<v2::DAT_CNO_PARAM> for v1::DAT_CNO_PARAM {
    fn from(from: v2::DAT_CNO_PARAM) -> Self {
        // SAFETY: a 1.2 program can make no other kind of CNO, and without an agent the union is zero.
        Self { ia_handle: from.ia_handle, agent: unsafe { from.proxy.agent } }
    }
}

impl From<&v2::DAT_EVENT> for v1::DAT_EVENT {
    #[inline]
    fn from(from: &v2::DAT_EVENT) -> Self {
        let (data, mut to) = (&from.event_data, v1::DAT_EVENT_DATA::default());
        // SAFETY: the event's number says which member of the union is in use.
        unsafe {
            match from.event_number {
                v2::DAT_DTO_COMPLETION_EVENT => {
                    to.dto_completion_event_data = data.dto_completion_event_data.into()
                }
                v2::DAT_RMR_BIND_COMPLETION_EVENT => {
                    to.rmr_completion_event_data = data.rmr_completion_event_data;
                    to.rmr_completion_event_data.status = dto_status(data.rmr_completion_event_data.status);
                }
                v2::DAT_CONNECTION_REQUEST_EVENT => {
                    to.cr_arrival_event_data = data.cr_arrival_event_data.into()
                }
                v2::DAT_CONNECTION_EVENT_ESTABLISHED..=v2::DAT_CONNECTION_EVENT_UNREACHABLE => {
                    to.connect_event_data = data.connect_event_data;
                }
                v2::DAT_SOFTWARE_EVENT => to.software_event_data = data.software_event_data,
                _ => to.asynch_error_event_data = data.asynch_error_event_data,
            }
        }
        Self { event_number: from.event_number, evd_handle: from.evd_handle, event_data: to }
    }
}

/// A limit or the size of a target, where more than 2.0 can say is as good as the most it can.
pub(crate) fn clamp(length: v2::DAT_VLEN) -> v2::DAT_SEG_LENGTH {
    length.try_into().unwrap_or(v2::DAT_SEG_LENGTH::MAX)
}

pub(crate) fn ep_state(state: v2::DAT_EP_STATE) -> v2::DAT_EP_STATE {
    match state {
        v2::DAT_EP_STATE_CONNECTED_SINGLE_PATH | v2::DAT_EP_STATE_CONNECTED_MULTI_PATH => {
            v2::DAT_EP_STATE_CONNECTED
        }
        _ => state,
    }
}

fn dto_status(status: v2::DAT_DTO_COMPLETION_STATUS) -> v2::DAT_DTO_COMPLETION_STATUS {
    if status == v2::DAT_DTO_ERR_LOCAL_MM_ERROR { v2::DAT_RMR_OPERATION_FAILED } else { status }
}

/// 2.0 put `DAT_EP_FIELD_COMM` among the fields that come before the attributes.
pub(crate) fn ep_mask(mask: v1::DAT_EP_PARAM_MASK) -> v2::DAT_EP_PARAM_MASK {
    let kept = v1::DAT_EP_FIELD_IA_HANDLE | v1::DAT_EP_FIELD_EP_STATE | v1::DAT_EP_FIELD_EP_ATTR_ALL;
    mask & kept | (mask & !kept) << 1
}

/// The subtypes that 2.0 inserted, which moved those after them.
const NEW_SUBTYPES: [v2::DAT_RETURN_SUBTYPE; 2] =
    [v2::DAT_INVALID_HANDLE_CSP, v2::DAT_INVALID_STATE_SRQ_SHUTDOWN];

/// A result of 2.0's as 1.2 numbers it.
pub(crate) fn status_to_v1(status: DAT_RETURN) -> DAT_RETURN {
    let type_ = match v2::DAT_GET_TYPE(status) {
        v2::DAT_NOT_IMPLEMENTED => v1::DAT_NOT_IMPLEMENTED,
        v2::DAT_RESERVED_LMR => v1::DAT_INVALID_PARAMETER,
        v2::DAT_PORT_IN_USE => v1::DAT_CONN_QUAL_IN_USE,
        v2::DAT_COMM_NOT_SUPPORTED => v1::DAT_MODEL_NOT_SUPPORTED,
        type_ => type_,
    };
    let subtype = match v2::DAT_GET_SUBTYPE(status) {
        subtype if NEW_SUBTYPES.contains(&subtype) => v1::DAT_NO_SUBTYPE,
        subtype => NEW_SUBTYPES.iter().fold(subtype, |moved, &new| moved - u32::from(new < subtype)),
    };
    class(status) | type_ | subtype
}

/// A result of 1.2's as 2.0 numbers it.
pub(crate) fn status_to_v2(status: DAT_RETURN) -> DAT_RETURN {
    let type_ = match v2::DAT_GET_TYPE(status) {
        v1::DAT_NOT_IMPLEMENTED => v2::DAT_NOT_IMPLEMENTED,
        type_ => type_,
    };
    let subtype =
        NEW_SUBTYPES.iter().fold(v2::DAT_GET_SUBTYPE(status), |moved, &new| moved + u32::from(new <= moved));
    class(status) | type_ | subtype.min(v2::DAT_SUBTYPE_MASK)
}

fn class(status: DAT_RETURN) -> DAT_RETURN {
    status & (v2::DAT_CLASS_ERROR | v2::DAT_CLASS_WARNING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_names() {
        macro_rules! both {
            ($($name:ident),*) => { [$((v1::$name, v2::$name)),*] };
        }
        for (old, new) in both![
            DAT_SUCCESS,
            DAT_QUEUE_EMPTY,
            DAT_NOT_IMPLEMENTED,
            DAT_INVALID_HANDLE_SRQ,
            DAT_INVALID_HANDLE1,
            DAT_INVALID_STATE_SRQ_IN_USE,
            DAT_PRIVILEGES_READ,
            DAT_THREAD_SAFETY_NOT_FOUND
        ] {
            for class in [0, v2::DAT_CLASS_ERROR] {
                assert_eq!(status_to_v1(class | new), class | old);
                assert_eq!(status_to_v2(class | old), class | new);
            }
        }
    }

    #[test]
    fn ep_masks_select_the_same_fields() {
        assert_eq!(ep_mask(v1::DAT_EP_FIELD_ALL), v2::DAT_EP_FIELD_ALL & !v2::DAT_EP_FIELD_COMM);
        assert_eq!(ep_mask(v1::DAT_EP_FIELD_PZ_HANDLE), v2::DAT_EP_FIELD_PZ_HANDLE);
        assert_eq!(ep_mask(v1::DAT_EP_FIELD_EP_ATTR_QOS), v2::DAT_EP_FIELD_EP_ATTR_QOS);
    }

    /// The sizes in programs that were built against OpenFabrics' 1.2 headers.
    #[test]
    #[cfg(target_pointer_width = "64")]
    fn structs_have_the_sizes_of_dat_1_2() {
        assert_eq!(size_of::<v1::DAT_EVENT>(), 48);
        assert_eq!(size_of::<v1::DAT_LMR_TRIPLET>(), 24);
        assert_eq!(size_of::<v1::DAT_RMR_TRIPLET>(), 24);
        assert_eq!(size_of::<v1::DAT_EP_ATTR>(), 104);
        assert_eq!(size_of::<v1::DAT_EP_PARAM>(), 192);
        assert_eq!(size_of::<v1::DAT_PROVIDER_ATTR>(), 504);
    }
}
