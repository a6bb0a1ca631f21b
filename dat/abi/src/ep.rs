//! Endpoints and shared receive queues.

use crate::*;

c_enum! {
    /// How a transfer is ordered, and whether its completion is reported.
    pub enum DAT_COMPLETION_FLAGS {
        DAT_COMPLETION_DEFAULT_FLAG = 0x00,
        DAT_COMPLETION_SUPPRESS_FLAG = 0x01,
        DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x02,
        DAT_COMPLETION_UNSIGNALLED_FLAG = 0x04,
        DAT_COMPLETION_BARRIER_FENCE_FLAG = 0x08,
        DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10,
        DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG = 0x20,
    }
}

c_enum! {
    /// Classes of service.
    pub enum DAT_QOS {
        DAT_QOS_BEST_EFFORT = 0x00,
        DAT_QOS_HIGH_THROUGHPUT = 0x01,
        DAT_QOS_LOW_LATENCY = 0x02,
        DAT_QOS_ECONOMY = 0x04,
        DAT_QOS_PREMIUM = 0x08,
    }
}

c_enum! {
    /// Whether a connection uses several paths.
    pub enum DAT_CONNECT_FLAGS {
        DAT_CONNECT_DEFAULT_FLAG = 0x00,
        DAT_CONNECT_MULTIPATH_REQUESTED_FLAG = 0x01,
        DAT_CONNECT_MULTIPATH_REQUIRED_FLAG = 0x02,
    }
}

/// An older name of `DAT_CONNECT_MULTIPATH_REQUESTED_FLAG`.
pub const DAT_CONNECT_MULTIPATH_FLAG: DAT_CONNECT_FLAGS = DAT_CONNECT_MULTIPATH_REQUESTED_FLAG;

c_enum! {
    /// The kind of connection. RC is reliable and ordered.
    pub enum DAT_SERVICE_TYPE {
        DAT_SERVICE_TYPE_RC = 0,
        DAT_SERVICE_TYPE_EXTENSION_BASE = 1,
    }
}

c_enum! {
    /// Where an EP is in the life of a connection.
    #[names(EP_STATE_NAMES)]
    pub enum DAT_EP_STATE {
        DAT_EP_STATE_UNCONNECTED = 0,
        DAT_EP_STATE_UNCONFIGURED_UNCONNECTED = 1,
        DAT_EP_STATE_RESERVED = 2,
        DAT_EP_STATE_UNCONFIGURED_RESERVED = 3,
        DAT_EP_STATE_PASSIVE_CONNECTION_PENDING = 4,
        DAT_EP_STATE_UNCONFIGURED_PASSIVE = 5,
        DAT_EP_STATE_ACTIVE_CONNECTION_PENDING = 6,
        DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING = 7,
        DAT_EP_STATE_UNCONFIGURED_TENTATIVE = 8,
        DAT_EP_STATE_CONNECTED = 9,
        DAT_EP_STATE_DISCONNECT_PENDING = 10,
        DAT_EP_STATE_DISCONNECTED = 11,
        DAT_EP_STATE_COMPLETION_PENDING = 12,
        DAT_EP_STATE_CONNECTED_SINGLE_PATH = 13,
        DAT_EP_STATE_CONNECTED_MULTI_PATH = 14,
    }
}

/// An older name of `DAT_EP_STATE_DISCONNECTED`.
pub const DAT_EP_STATE_ERROR: DAT_EP_STATE = DAT_EP_STATE_DISCONNECTED;

c_struct! {
    /// The sizes and modes of an EP.
    pub struct DAT_EP_ATTR {
        pub service_type: DAT_SERVICE_TYPE,
        pub max_message_size: DAT_SEG_LENGTH,
        pub max_rdma_size: DAT_SEG_LENGTH,
        pub qos: DAT_QOS,
        pub recv_completion_flags: DAT_COMPLETION_FLAGS,
        pub request_completion_flags: DAT_COMPLETION_FLAGS,
        pub max_recv_dtos: DAT_COUNT,
        pub max_request_dtos: DAT_COUNT,
        pub max_recv_iov: DAT_COUNT,
        pub max_request_iov: DAT_COUNT,
        pub max_rdma_read_in: DAT_COUNT,
        pub max_rdma_read_out: DAT_COUNT,
        /// Holding more SRQ buffers than this raises an asynchronous event.
        pub srq_soft_hw: DAT_COUNT,
        pub max_rdma_read_iov: DAT_COUNT,
        pub max_rdma_write_iov: DAT_COUNT,
        pub ep_transport_specific_count: DAT_COUNT,
        pub ep_transport_specific: *mut DAT_NAMED_ATTR,
        pub ep_provider_specific_count: DAT_COUNT,
        pub ep_provider_specific: *mut DAT_NAMED_ATTR,
    }
}

c_struct! {
    /// What `dat_ep_query` reports and `dat_ep_modify` changes.
    pub struct DAT_EP_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub ep_state: DAT_EP_STATE,
        pub comm: DAT_COMM,
        pub local_ia_address_ptr: DAT_IA_ADDRESS_PTR,
        pub local_port_qual: DAT_PORT_QUAL,
        pub remote_ia_address_ptr: DAT_IA_ADDRESS_PTR,
        pub remote_port_qual: DAT_PORT_QUAL,
        pub pz_handle: DAT_PZ_HANDLE,
        pub recv_evd_handle: DAT_EVD_HANDLE,
        pub request_evd_handle: DAT_EVD_HANDLE,
        pub connect_evd_handle: DAT_EVD_HANDLE,
        pub srq_handle: DAT_SRQ_HANDLE,
        pub ep_attr: DAT_EP_ATTR,
    }
}

c_enum! {
    /// Selects fields of `DAT_EP_PARAM`.
    pub enum DAT_EP_PARAM_MASK: DAT_UINT64 {
        DAT_EP_FIELD_IA_HANDLE = 0x00000001,
        DAT_EP_FIELD_EP_STATE = 0x00000002,
        DAT_EP_FIELD_COMM = 0x00000004,
        DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR = 0x00000008,
        DAT_EP_FIELD_LOCAL_PORT_QUAL = 0x00000010,
        DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR = 0x00000020,
        DAT_EP_FIELD_REMOTE_PORT_QUAL = 0x00000040,
        DAT_EP_FIELD_PZ_HANDLE = 0x00000080,
        DAT_EP_FIELD_RECV_EVD_HANDLE = 0x00000100,
        DAT_EP_FIELD_REQUEST_EVD_HANDLE = 0x00000200,
        DAT_EP_FIELD_CONNECT_EVD_HANDLE = 0x00000400,
        DAT_EP_FIELD_SRQ_HANDLE = 0x00000800,
        DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE = 0x00001000,
        DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE = 0x00002000,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE = 0x00004000,
        DAT_EP_FIELD_EP_ATTR_QOS = 0x00008000,
        DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS = 0x00010000,
        DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS = 0x00020000,
        DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS = 0x00040000,
        DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS = 0x00080000,
        DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV = 0x00100000,
        DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV = 0x00200000,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN = 0x00400000,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT = 0x00800000,
        DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW = 0x01000000,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV = 0x02000000,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV = 0x04000000,
        DAT_EP_FIELD_EP_ATTR_NUM_TRANSPORT_ATTR = 0x08000000,
        DAT_EP_FIELD_EP_ATTR_TRANSPORT_SPECIFIC_ATTR = 0x10000000,
        DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR = 0x20000000,
        DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR = 0x40000000,
        DAT_EP_FIELD_EP_ATTR_ALL = 0x7FFFF000,
        DAT_EP_FIELD_ALL = 0x7FFFFFFF,
    }
}

/// A high watermark that is never reached.
pub const DAT_WATERMARK_INFINITE: DAT_COUNT = -1;
/// The high watermark of a new EP.
pub const DAT_HW_DEFAULT: DAT_COUNT = DAT_WATERMARK_INFINITE;
/// A low watermark that is never reached.
pub const DAT_SRQ_LW_DEFAULT: DAT_COUNT = 0;

c_enum! {
    /// Whether an SRQ is usable.
    #[names(SRQ_STATE_NAMES)]
    pub enum DAT_SRQ_STATE {
        DAT_SRQ_STATE_ERROR = 0,
        DAT_SRQ_STATE_OPERATIONAL = 1,
        DAT_SRQ_STATE_SHUTDOWN = 2,
    }
}

c_struct! {
    /// The sizes of an SRQ.
    pub struct DAT_SRQ_ATTR {
        pub max_recv_dtos: DAT_COUNT,
        pub max_recv_iov: DAT_COUNT,
        pub low_watermark: DAT_COUNT,
    }
}

c_struct! {
    /// What `dat_srq_query` reports.
    pub struct DAT_SRQ_PARAM {
        pub ia_handle: DAT_IA_HANDLE,
        pub srq_state: DAT_SRQ_STATE,
        pub pz_handle: DAT_PZ_HANDLE,
        pub max_recv_dtos: DAT_COUNT,
        pub max_recv_iov: DAT_COUNT,
        pub low_watermark: DAT_COUNT,
        pub available_dto_count: DAT_COUNT,
        pub outstanding_dto_count: DAT_COUNT,
    }
}

c_enum! {
    /// Selects fields of `DAT_SRQ_PARAM`.
    pub enum DAT_SRQ_PARAM_MASK {
        DAT_SRQ_FIELD_IA_HANDLE = 0x001,
        DAT_SRQ_FIELD_SRQ_STATE = 0x002,
        DAT_SRQ_FIELD_PZ_HANDLE = 0x004,
        DAT_SRQ_FIELD_MAX_RECV_DTO = 0x008,
        DAT_SRQ_FIELD_MAX_RECV_IOV = 0x010,
        DAT_SRQ_FIELD_LOW_WATERMARK = 0x020,
        DAT_SRQ_FIELD_AVAILABLE_DTO_COUNT = 0x040,
        DAT_SRQ_FIELD_OUTSTANDING_DTO_COUNT = 0x080,
        DAT_SRQ_FIELD_ALL = 0x0FF,
    }
}
