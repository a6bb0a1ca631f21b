//! Events.

use crate::*;

c_enum! {
    /// What happened, and so which member of `DAT_EVENT_DATA` is in use.
    #[names(EVENT_NAMES)]
    pub enum DAT_EVENT_NUMBER {
        DAT_DTO_COMPLETION_EVENT = 0x00001,
        DAT_RMR_BIND_COMPLETION_EVENT = 0x01001,
        DAT_CONNECTION_REQUEST_EVENT = 0x02001,
        DAT_CONNECTION_EVENT_ESTABLISHED = 0x04001,
        DAT_CONNECTION_EVENT_PEER_REJECTED = 0x04002,
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED = 0x04003,
        DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR = 0x04004,
        DAT_CONNECTION_EVENT_DISCONNECTED = 0x04005,
        DAT_CONNECTION_EVENT_BROKEN = 0x04006,
        DAT_CONNECTION_EVENT_TIMED_OUT = 0x04007,
        DAT_CONNECTION_EVENT_UNREACHABLE = 0x04008,
        DAT_ASYNC_ERROR_EVD_OVERFLOW = 0x08001,
        DAT_ASYNC_ERROR_IA_CATASTROPHIC = 0x08002,
        DAT_ASYNC_ERROR_EP_BROKEN = 0x08003,
        DAT_ASYNC_ERROR_TIMED_OUT = 0x08004,
        DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR = 0x08005,
        DAT_HA_DOWN_TO_1 = 0x08101,
        DAT_HA_UP_TO_MULTI_PATH = 0x08102,
        DAT_SOFTWARE_EVENT = 0x10001,
        DAT_EXTENSION_EVENT = 0x20000,
        DAT_IB_EXTENSION_RANGE_BASE = 0x40000,
        DAT_IW_EXTENSION_RANGE_BASE = 0x80000,
    }
}

c_enum! {
    /// The kinds of data transfer operation (DTO).
    #[names(DTO_NAMES)]
    pub enum DAT_DTOS {
        DAT_DTO_SEND = 0,
        DAT_DTO_RDMA_WRITE = 1,
        DAT_DTO_RDMA_READ = 2,
        DAT_DTO_RECEIVE = 3,
        DAT_DTO_RECEIVE_WITH_INVALIDATE = 4,
        DAT_DTO_BIND_MW = 5,
        DAT_DTO_LMR_FMR = 6,
        DAT_DTO_LMR_INVALIDATE = 7,
        DAT_DTO_EXTENSION_BASE = 8,
    }
}

c_enum! {
    /// How a transfer or a bind ended.
    #[names(DTO_STATUS_NAMES)]
    pub enum DAT_DTO_COMPLETION_STATUS {
        DAT_DTO_SUCCESS = 0,
        DAT_DTO_ERR_FLUSHED = 1,
        DAT_DTO_ERR_LOCAL_LENGTH = 2,
        DAT_DTO_ERR_LOCAL_EP = 3,
        DAT_DTO_ERR_LOCAL_PROTECTION = 4,
        DAT_DTO_ERR_BAD_RESPONSE = 5,
        DAT_DTO_ERR_REMOTE_ACCESS = 6,
        DAT_DTO_ERR_REMOTE_RESPONDER = 7,
        DAT_DTO_ERR_TRANSPORT = 8,
        DAT_DTO_ERR_RECEIVER_NOT_READY = 9,
        DAT_DTO_ERR_PARTIAL_PACKET = 10,
        DAT_RMR_OPERATION_FAILED = 11,
        DAT_DTO_ERR_LOCAL_MM_ERROR = 12,
    }
}

/// How a bind ended.
pub type DAT_RMR_BIND_COMPLETION_STATUS = DAT_DTO_COMPLETION_STATUS;
/// An older name of `DAT_DTO_ERR_LOCAL_LENGTH`.
pub const DAT_DTO_LENGTH_ERROR: DAT_DTO_COMPLETION_STATUS = DAT_DTO_ERR_LOCAL_LENGTH;
/// An older name of `DAT_DTO_ERR_FLUSHED`.
pub const DAT_DTO_FAILURE: DAT_DTO_COMPLETION_STATUS = DAT_DTO_ERR_FLUSHED;
/// An older name of `DAT_DTO_SUCCESS`.
pub const DAT_RMR_BIND_SUCCESS: DAT_DTO_COMPLETION_STATUS = DAT_DTO_SUCCESS;
/// An older name of `DAT_DTO_ERR_FLUSHED`.
pub const DAT_RMR_BIND_FAILURE: DAT_DTO_COMPLETION_STATUS = DAT_DTO_ERR_FLUSHED;

c_enum! {
    /// The `reason` of an asynchronous event about an IA.
    pub enum DAT_IA_ASYNC_ERROR_REASON {
        DAT_IA_CATASTROPHIC_ERROR = 0,
        DAT_IA_OTHER_ERROR = 1,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about an EP.
    pub enum DAT_EP_ASYNC_ERROR_REASON {
        DAT_EP_TRANSFER_TO_ERROR = 0,
        DAT_EP_OTHER_ERROR = 1,
        DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT = 2,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about an EVD.
    pub enum DAT_EVD_ASYNC_ERROR_REASON {
        DAT_EVD_OVERFLOW_ERROR = 0,
        DAT_EVD_OTHER_ERROR = 1,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about an SRQ.
    pub enum DAT_SRQ_ASYNC_ERROR_REASON {
        DAT_SRQ_TRANSFER_TO_ERROR = 0,
        DAT_SRQ_OTHER_ERROR = 1,
        DAT_SRQ_LOW_WATERMARK_EVENT = 2,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about an LMR.
    pub enum DAT_LMR_ASYNC_ERROR_REASON {
        DAT_LMR_OTHER_ERROR = 0,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about an RMR.
    pub enum DAT_RMR_ASYNC_ERROR_REASON {
        DAT_RMR_OTHER_ERROR = 0,
    }
}

c_enum! {
    /// The `reason` of an asynchronous event about a PZ.
    pub enum DAT_PZ_ASYNC_ERROR_REASON {
        DAT_PZ_OTHER_ERROR = 0,
    }
}

c_struct! {
    /// A transfer has ended.
    pub struct DAT_DTO_COMPLETION_EVENT_DATA {
        pub ep_handle: DAT_EP_HANDLE,
        pub user_cookie: DAT_DTO_COOKIE,
        pub status: DAT_DTO_COMPLETION_STATUS,
        pub transfered_length: DAT_SEG_LENGTH,
        pub operation: DAT_DTOS,
        /// The key that a Send with invalidate revoked.
        pub rmr_context: DAT_RMR_CONTEXT,
    }
}

c_struct! {
    /// A bind has ended.
    pub struct DAT_RMR_BIND_COMPLETION_EVENT_DATA {
        pub rmr_handle: DAT_RMR_HANDLE,
        pub user_cookie: DAT_RMR_COOKIE,
        pub status: DAT_DTO_COMPLETION_STATUS,
    }
}

c_struct! {
    /// A peer asks to connect.
    pub struct DAT_CR_ARRIVAL_EVENT_DATA {
        pub sp_handle: DAT_SP_HANDLE,
        pub local_ia_address_ptr: DAT_IA_ADDRESS_PTR,
        pub conn_qual: DAT_CONN_QUAL,
        pub cr_handle: DAT_CR_HANDLE,
        /// Whether the private data was cut short.
        pub truncate_flag: DAT_BOOLEAN,
    }
}

c_struct! {
    /// A connection was made, refused or ended.
    pub struct DAT_CONNECTION_EVENT_DATA {
        pub ep_handle: DAT_EP_HANDLE,
        pub private_data_size: DAT_COUNT,
        pub private_data: DAT_PVOID,
    }
}

c_struct! {
    /// Something happened to an object outside any call.
    pub struct DAT_ASYNCH_ERROR_EVENT_DATA {
        pub dat_handle: DAT_HANDLE,
        pub reason: DAT_COUNT,
    }
}

c_struct! {
    /// What the consumer gave to `dat_evd_post_se`.
    pub struct DAT_SOFTWARE_EVENT_DATA {
        pub pointer: DAT_PVOID,
    }
}

c_struct! {
    /// The details of an event.
    pub union DAT_EVENT_DATA {
        pub dto_completion_event_data: DAT_DTO_COMPLETION_EVENT_DATA,
        pub rmr_completion_event_data: DAT_RMR_BIND_COMPLETION_EVENT_DATA,
        pub cr_arrival_event_data: DAT_CR_ARRIVAL_EVENT_DATA,
        pub connect_event_data: DAT_CONNECTION_EVENT_DATA,
        pub asynch_error_event_data: DAT_ASYNCH_ERROR_EVENT_DATA,
        pub software_event_data: DAT_SOFTWARE_EVENT_DATA,
    }
}

c_struct! {
    /// An entry of an EVD.
    pub struct DAT_EVENT {
        pub event_number: DAT_EVENT_NUMBER,
        pub evd_handle: DAT_EVD_HANDLE,
        pub event_data: DAT_EVENT_DATA,
        /// For the IB extensions, a `DAT_IB_EXTENSION_EVENT_DATA`.
        pub event_extension_data: [DAT_UINT64; 8],
    }
}
