//! The attributes of adapters and of their providers.

use std::ffi::{c_char, c_int};

use crate::*;

c_enum! {
    /// The family of extensions that an IA offers.
    pub enum DAT_EXTENSION {
        DAT_EXTENSION_NONE = 0,
        DAT_EXTENSION_IB = 1,
        DAT_EXTENSION_IW = 2,
    }
}

/// The same as `DAT_EXTENSION_IB`.
pub const DAT_IB_EXTENSION: DAT_EXTENSION = 1;
/// The same as `DAT_EXTENSION_IW`.
pub const DAT_IW_EXTENSION: DAT_EXTENSION = 2;

c_struct! {
    /// The identity and limits of an adapter.
    pub struct DAT_IA_ATTR {
        pub adapter_name: [c_char; DAT_NAME_MAX_LENGTH],
        pub vendor_name: [c_char; DAT_NAME_MAX_LENGTH],
        pub hardware_version_major: DAT_UINT32,
        pub hardware_version_minor: DAT_UINT32,
        pub firmware_version_major: DAT_UINT32,
        pub firmware_version_minor: DAT_UINT32,
        pub ia_address_ptr: DAT_IA_ADDRESS_PTR,
        pub max_eps: DAT_COUNT,
        pub max_dto_per_ep: DAT_COUNT,
        pub max_rdma_read_per_ep_in: DAT_COUNT,
        pub max_rdma_read_per_ep_out: DAT_COUNT,
        pub max_evds: DAT_COUNT,
        pub max_evd_qlen: DAT_COUNT,
        pub max_iov_segments_per_dto: DAT_COUNT,
        pub max_lmrs: DAT_COUNT,
        pub max_lmr_block_size: DAT_SEG_LENGTH,
        pub max_lmr_virtual_address: DAT_VADDR,
        pub max_pzs: DAT_COUNT,
        pub max_message_size: DAT_SEG_LENGTH,
        pub max_rdma_size: DAT_SEG_LENGTH,
        pub max_rmrs: DAT_COUNT,
        pub max_rmr_target_address: DAT_VADDR,
        pub max_srqs: DAT_COUNT,
        pub max_ep_per_srq: DAT_COUNT,
        pub max_recv_per_srq: DAT_COUNT,
        pub max_iov_segments_per_rdma_read: DAT_COUNT,
        pub max_iov_segments_per_rdma_write: DAT_COUNT,
        pub max_rdma_read_in: DAT_COUNT,
        pub max_rdma_read_out: DAT_COUNT,
        pub max_rdma_read_per_ep_in_guaranteed: DAT_BOOLEAN,
        pub max_rdma_read_per_ep_out_guaranteed: DAT_BOOLEAN,
        /// Whether `DAT_VA_TYPE_ZB` works.
        pub zb_supported: DAT_BOOLEAN,
        pub extension_supported: DAT_EXTENSION,
        pub extension_version: DAT_COUNT,
        pub num_transport_attr: DAT_COUNT,
        pub transport_attr: *mut DAT_NAMED_ATTR,
        pub num_vendor_attr: DAT_COUNT,
        pub vendor_attr: *mut DAT_NAMED_ATTR,
    }
}

c_enum! {
    /// Selects fields of `DAT_IA_ATTR`.
    pub enum DAT_IA_ATTR_MASK: DAT_UINT64 {
        DAT_IA_FIELD_IA_ADAPTER_NAME = 0x000000001,
        DAT_IA_FIELD_IA_VENDOR_NAME = 0x000000002,
        DAT_IA_FIELD_IA_HARDWARE_MAJOR_VERSION = 0x000000004,
        DAT_IA_FIELD_IA_HARDWARE_MINOR_VERSION = 0x000000008,
        DAT_IA_FIELD_IA_FIRMWARE_MAJOR_VERSION = 0x000000010,
        DAT_IA_FIELD_IA_FIRMWARE_MINOR_VERSION = 0x000000020,
        DAT_IA_FIELD_IA_ADDRESS_PTR = 0x000000040,
        DAT_IA_FIELD_IA_MAX_EPS = 0x000000080,
        DAT_IA_FIELD_IA_MAX_DTO_PER_EP = 0x000000100,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN = 0x000000200,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT = 0x000000400,
        DAT_IA_FIELD_IA_MAX_EVDS = 0x000000800,
        DAT_IA_FIELD_IA_MAX_EVD_QLEN = 0x000001000,
        DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_DTO = 0x000002000,
        DAT_IA_FIELD_IA_MAX_LMRS = 0x000004000,
        DAT_IA_FIELD_IA_MAX_LMR_BLOCK_SIZE = 0x000008000,
        DAT_IA_FIELD_IA_MAX_LMR_VIRTUAL_ADDRESS = 0x000010000,
        DAT_IA_FIELD_IA_MAX_PZS = 0x000020000,
        DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE = 0x000040000,
        DAT_IA_FIELD_IA_MAX_RDMA_SIZE = 0x000080000,
        DAT_IA_FIELD_IA_MAX_RMRS = 0x000100000,
        DAT_IA_FIELD_IA_MAX_RMR_TARGET_ADDRESS = 0x000200000,
        DAT_IA_FIELD_IA_MAX_SRQS = 0x000400000,
        DAT_IA_FIELD_IA_MAX_EP_PER_SRQ = 0x000800000,
        DAT_IA_FIELD_IA_MAX_RECV_PER_SRQ = 0x001000000,
        DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_READ = 0x002000000,
        DAT_IA_FIELD_IA_MAX_IOV_SEGMENTS_PER_RDMA_WRITE = 0x004000000,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_IN = 0x008000000,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_OUT = 0x010000000,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN_GUARANTEED = 0x020000000,
        DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_OUT_GUARANTEED = 0x040000000,
        DAT_IA_FIELD_IA_ZB_SUPPORTED = 0x080000000,
        DAT_IA_FIELD_IA_EXTENSIONS_SUPPORTED = 0x100000000,
        DAT_IA_FIELD_NONE = 0x0,
        DAT_IA_FIELD_IA_EXTENSION = 0x100000000,
        DAT_IA_FIELD_IA_EXTENSION_VERSION = 0x200000000,
        DAT_IA_FIELD_IA_NUM_TRANSPORT_ATTR = 0x400000000,
        DAT_IA_FIELD_IA_TRANSPORT_ATTR = 0x800000000,
        DAT_IA_FIELD_IA_NUM_VENDOR_ATTR = 0x1000000000,
        DAT_IA_FIELD_IA_VENDOR_ATTR = 0x2000000000,
        DAT_IA_FIELD_ALL = 0x3FFFFFFFFF,
    }
}

/// An older name of `DAT_IA_FIELD_ALL`.
pub const DAT_IA_ALL: DAT_IA_ATTR_MASK = DAT_IA_FIELD_ALL;
/// An older name of `DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE`.
pub const DAT_IA_FIELD_IA_MAX_MTU_SIZE: DAT_IA_ATTR_MASK = DAT_IA_FIELD_IA_MAX_MESSAGE_SIZE;
/// An older name of `DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN`.
pub const DAT_IA_FIELD_IA_MAX_DTO_PER_OP: DAT_IA_ATTR_MASK = DAT_IA_FIELD_IA_MAX_RDMA_READ_PER_EP_IN;

c_enum! {
    /// Who owns the array of segments once a post has returned.
    pub enum DAT_IOV_OWNERSHIP {
        DAT_IOV_CONSUMER = 0x0,
        DAT_IOV_PROVIDER_NOMOD = 0x1,
        DAT_IOV_PROVIDER_MOD = 0x2,
    }
}

c_enum! {
    /// When the provider makes the EP for a request.
    pub enum DAT_EP_CREATOR_FOR_PSP {
        DAT_PSP_CREATES_EP_NEVER = 0,
        DAT_PSP_CREATES_EP_IFASKED = 1,
        DAT_PSP_CREATES_EP_ALWAYS = 2,
    }
}

c_enum! {
    /// Whether processes can share a PZ.
    pub enum DAT_PZ_SUPPORT {
        DAT_PZ_UNIQUE = 0,
        DAT_PZ_SHAREABLE = 1,
    }
}

/// How load is balanced over several paths.
pub type DAT_HA_LB = DAT_UINT32;
/// Load is not balanced.
pub const DAT_HA_LB_NONE: DAT_HA_LB = 0;
/// Connections are spread over the paths.
pub const DAT_HA_LB_INTERCOMM: DAT_HA_LB = 1;
/// Each connection is spread over the paths.
pub const DAT_HA_LB_INTRACOMM: DAT_HA_LB = 2;

c_struct! {
    /// What a provider supports.
    pub struct DAT_PROVIDER_ATTR {
        pub provider_name: [c_char; DAT_NAME_MAX_LENGTH],
        pub provider_version_major: DAT_UINT32,
        pub provider_version_minor: DAT_UINT32,
        pub dapl_version_major: DAT_UINT32,
        pub dapl_version_minor: DAT_UINT32,
        pub lmr_mem_types_supported: DAT_MEM_TYPE,
        pub iov_ownership_on_return: DAT_IOV_OWNERSHIP,
        pub dat_qos_supported: DAT_QOS,
        pub completion_flags_supported: DAT_COMPLETION_FLAGS,
        pub is_thread_safe: DAT_BOOLEAN,
        pub max_private_data_size: DAT_COUNT,
        pub supports_multipath: DAT_BOOLEAN,
        pub ep_creator: DAT_EP_CREATOR_FOR_PSP,
        pub pz_support: DAT_PZ_SUPPORT,
        pub optimal_buffer_alignment: DAT_UINT32,
        /// Which pairs of streams can share an EVD, in the order of `DAT_EVD_FLAGS`.
        pub evd_stream_merging_supported: [[DAT_BOOLEAN; 6]; 6],
        pub srq_supported: DAT_BOOLEAN,
        pub srq_watermarks_supported: DAT_COUNT,
        pub srq_ep_pz_difference_supported: DAT_BOOLEAN,
        pub srq_info_supported: DAT_COUNT,
        pub ep_recv_info_supported: DAT_COUNT,
        pub lmr_sync_req: DAT_BOOLEAN,
        pub dto_async_return_guaranteed: DAT_BOOLEAN,
        pub rdma_write_for_rdma_read_req: DAT_BOOLEAN,
        pub rdma_read_lmr_rmr_context_exposure: DAT_BOOLEAN,
        pub rmr_scope_supported: DAT_RMR_SCOPE,
        pub is_signal_safe: DAT_BOOLEAN,
        pub ha_supported: DAT_BOOLEAN,
        pub ha_loadbalancing: DAT_HA_LB,
        pub num_provider_specific_attr: DAT_COUNT,
        pub provider_specific_attr: *mut DAT_NAMED_ATTR,
    }
}

c_enum! {
    /// Selects fields of `DAT_PROVIDER_ATTR`.
    pub enum DAT_PROVIDER_ATTR_MASK: DAT_UINT64 {
        DAT_PROVIDER_FIELD_PROVIDER_NAME = 0x00000001,
        DAT_PROVIDER_FIELD_PROVIDER_VERSION_MAJOR = 0x00000002,
        DAT_PROVIDER_FIELD_PROVIDER_VERSION_MINOR = 0x00000004,
        DAT_PROVIDER_FIELD_DAPL_VERSION_MAJOR = 0x00000008,
        DAT_PROVIDER_FIELD_DAPL_VERSION_MINOR = 0x00000010,
        DAT_PROVIDER_FIELD_LMR_MEM_TYPE_SUPPORTED = 0x00000020,
        DAT_PROVIDER_FIELD_IOV_OWNERSHIP = 0x00000040,
        DAT_PROVIDER_FIELD_DAT_QOS_SUPPORTED = 0x00000080,
        DAT_PROVIDER_FIELD_COMPLETION_FLAGS_SUPPORTED = 0x00000100,
        DAT_PROVIDER_FIELD_IS_THREAD_SAFE = 0x00000200,
        DAT_PROVIDER_FIELD_MAX_PRIVATE_DATA_SIZE = 0x00000400,
        DAT_PROVIDER_FIELD_SUPPORTS_MULTIPATH = 0x00000800,
        DAT_PROVIDER_FIELD_EP_CREATOR = 0x00001000,
        DAT_PROVIDER_FIELD_PZ_SUPPORT = 0x00002000,
        DAT_PROVIDER_FIELD_OPTIMAL_BUFFER_ALIGNMENT = 0x00004000,
        DAT_PROVIDER_FIELD_EVD_STREAM_MERGING_SUPPORTED = 0x00008000,
        DAT_PROVIDER_FIELD_SRQ_SUPPORTED = 0x00010000,
        DAT_PROVIDER_FIELD_SRQ_WATERMARKS_SUPPORTED = 0x00020000,
        DAT_PROVIDER_FIELD_SRQ_EP_PZ_DIFFERENCE_SUPPORTED = 0x00040000,
        DAT_PROVIDER_FIELD_SRQ_INFO_SUPPORTED = 0x00080000,
        DAT_PROVIDER_FIELD_EP_RECV_INFO_SUPPORTED = 0x00100000,
        DAT_PROVIDER_FIELD_LMR_SYNC_REQ = 0x00200000,
        DAT_PROVIDER_FIELD_DTO_ASYNC_RETURN_GUARANTEED = 0x00400000,
        DAT_PROVIDER_FIELD_RDMA_WRITE_FOR_RDMA_READ_REQ = 0x00800000,
        DAT_PROVIDER_FIELD_RDMA_READ_LMR_RMR_CONTEXT_EXPOSURE = 0x01000000,
        DAT_PROVIDER_FIELD_RMR_SCOPE_SUPPORTED = 0x02000000,
        DAT_PROVIDER_FIELD_IS_SIGNAL_SAFE = 0x04000000,
        DAT_PROVIDER_FIELD_HA_SUPPORTED = 0x08000000,
        DAT_PROVIDER_FIELD_HA_LB = 0x10000000,
        DAT_PROVIDER_FIELD_NUM_PROVIDER_SPECIFIC_ATTR = 0x20000000,
        DAT_PROVIDER_FIELD_PROVIDER_SPECIFIC_ATTR = 0x40000000,
        DAT_PROVIDER_FIELD_ALL = 0x7FFFFFFF,
        DAT_PROVIDER_FIELD_NONE = 0x0,
    }
}

c_struct! {
    /// The key under which the registry knows an IA.
    pub struct DAT_PROVIDER_INFO {
        pub ia_name: [c_char; DAT_NAME_MAX_LENGTH],
        pub dapl_version_major: DAT_UINT32,
        pub dapl_version_minor: DAT_UINT32,
        pub is_thread_safe: DAT_BOOLEAN,
    }
}

c_enum! {
    /// Whether two IAs can stand in for each other.
    pub enum DAT_HA_RELATIONSHIP {
        DAT_HA_FALSE = 0,
        DAT_HA_TRUE = 1,
        DAT_HA_UNKNOWN = 2,
        DAT_HA_CONFLICTING = 3,
        DAT_HA_EXTENSION_BASE = 4,
    }
}

/// The operation that `dat_extension_op` performs.
pub type DAT_EXTENDED_OP = c_int;
/// Set in an operation that opens an IA by name, and so has no handle.
pub const DAT_OPEN_EXTENSION_BASE: DAT_UINT32 = 0x1000;
/// Set in an operation that closes what such an operation opened.
pub const DAT_CLOSE_EXTENSION_BASE: DAT_UINT32 = 0x2000;
