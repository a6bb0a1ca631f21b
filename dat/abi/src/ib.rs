//! The IB extensions: immediate data, atomics, datagrams and open-for-query.

use std::ffi::{CStr, c_void};

use crate::*;

/// The `extension_version` that these declarations describe.
pub const DAT_IB_EXTENSION_VERSION: DAT_COUNT = 209;
/// The provider attribute that announces counters.
pub const DAT_IB_ATTR_COUNTERS: &CStr = c"DAT_COUNTERS";
/// The provider attribute that announces fetch-and-add.
pub const DAT_IB_ATTR_FETCH_AND_ADD: &CStr = c"DAT_IB_FETCH_AND_ADD";
/// The provider attribute that announces compare-and-swap.
pub const DAT_IB_ATTR_CMP_AND_SWAP: &CStr = c"DAT_IB_CMP_AND_SWAP";
/// The provider attribute that announces immediate data.
pub const DAT_IB_ATTR_IMMED_DATA: &CStr = c"DAT_IB_IMMED_DATA";
/// The provider attribute that announces datagram EPs.
pub const DAT_IB_ATTR_UD: &CStr = c"DAT_IB_UD";

c_enum! {
    /// More values of `DAT_EVENT_NUMBER`.
    #[names(IB_EVENT_NAMES)]
    pub enum DAT_IB_EVENT_NUMBER {
        DAT_IB_DTO_EVENT = DAT_IB_EXTENSION_RANGE_BASE,
        DAT_IB_UD_CONNECTION_REQUEST_EVENT = DAT_IB_EXTENSION_RANGE_BASE + 1,
        DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED = DAT_IB_EXTENSION_RANGE_BASE + 2,
        DAT_IB_UD_CONNECTION_REJECT_EVENT = DAT_IB_EXTENSION_RANGE_BASE + 3,
        DAT_IB_UD_CONNECTION_ERROR_EVENT = DAT_IB_EXTENSION_RANGE_BASE + 4,
        DAT_IB_COLLECTIVE_EVENT = DAT_IB_EXTENSION_RANGE_BASE + 5,
    }
}

c_enum! {
    /// Operations for `dat_extension_op`.
    #[names(IB_OP_NAMES)]
    pub enum DAT_IB_OP {
        DAT_IB_FETCH_AND_ADD_OP = 0,
        DAT_IB_CMP_AND_SWAP_OP = 1,
        DAT_IB_RDMA_WRITE_IMMED_OP = 2,
        DAT_IB_UD_SEND_OP = 3,
        DAT_IB_QUERY_COUNTERS_OP = 4,
        DAT_IB_PRINT_COUNTERS_OP = 5,
        DAT_IB_COLLECTIVE_CREATE_MEMBER_OP = 6,
        DAT_IB_COLLECTIVE_FREE_MEMBER_OP = 7,
        DAT_IB_COLLECTIVE_CREATE_GROUP_OP = 8,
        DAT_IB_COLLECTIVE_FREE_GROUP_OP = 9,
        DAT_IB_COLLECTIVE_SET_CLOCK_OP = 10,
        DAT_IB_COLLECTIVE_READ_CLOCK_OP = 11,
        DAT_IB_COLLECTIVE_SCATTER_OP = 12,
        DAT_IB_COLLECTIVE_SCATTERV_OP = 13,
        DAT_IB_COLLECTIVE_GATHER_OP = 14,
        DAT_IB_COLLECTIVE_GATHERV_OP = 15,
        DAT_IB_COLLECTIVE_ALLGATHER_OP = 16,
        DAT_IB_COLLECTIVE_ALLGATHERV_OP = 17,
        DAT_IB_COLLECTIVE_ALLTOALL_OP = 18,
        DAT_IB_COLLECTIVE_ALLTOALLV_OP = 19,
        DAT_IB_COLLECTIVE_REDUCE_OP = 20,
        DAT_IB_COLLECTIVE_ALLREDUCE_OP = 21,
        DAT_IB_COLLECTIVE_REDUCE_SCATTER_OP = 22,
        DAT_IB_COLLECTIVE_SCAN_OP = 23,
        DAT_IB_COLLECTIVE_BROADCAST_OP = 24,
        DAT_IB_COLLECTIVE_BARRIER_OP = 25,
        DAT_IB_START_COUNTERS_OP = 26,
        DAT_IB_STOP_COUNTERS_OP = 27,
        DAT_IB_UD_CM_FREE_OP = 28,
        DAT_IB_UD_AH_FREE_OP = 29,
        DAT_IB_OPEN_QUERY_OP = 0x1000,
        DAT_IB_CLOSE_QUERY_OP = 0x2000,
    }
}

c_enum! {
    /// What an extension event reports.
    #[names(IB_EXT_TYPE_NAMES)]
    pub enum DAT_IB_EXT_TYPE {
        DAT_IB_FETCH_AND_ADD = 0,
        DAT_IB_CMP_AND_SWAP = 1,
        DAT_IB_RDMA_WRITE_IMMED = 2,
        DAT_IB_RDMA_WRITE_IMMED_DATA = 3,
        DAT_IB_RECV_IMMED_DATA = 4,
        DAT_IB_UD_CONNECT_REQUEST = 5,
        DAT_IB_UD_REMOTE_AH = 6,
        DAT_IB_UD_PASSIVE_REMOTE_AH = 7,
        DAT_IB_UD_SEND = 8,
        DAT_IB_UD_RECV = 9,
        DAT_IB_UD_CONNECT_REJECT = 10,
        DAT_IB_UD_CONNECT_ERROR = 11,
        DAT_IB_COLLECTIVE_CREATE_STATUS = 12,
        DAT_IB_COLLECTIVE_CREATE_DATA = 13,
        DAT_IB_COLLECTIVE_CLOCK_SET_STATUS = 14,
        DAT_IB_COLLECTIVE_SCATTER_STATUS = 15,
        DAT_IB_COLLECTIVE_SCATTERV_STATUS = 16,
        DAT_IB_COLLECTIVE_GATHER_STATUS = 17,
        DAT_IB_COLLECTIVE_GATHERV_STATUS = 18,
        DAT_IB_COLLECTIVE_ALLGATHER_STATUS = 19,
        DAT_IB_COLLECTIVE_ALLGATHERV_STATUS = 20,
        DAT_IB_COLLECTIVE_ALLTOALL_STATUS = 21,
        DAT_IB_COLLECTIVE_ALLTOALLV_STATUS = 22,
        DAT_IB_COLLECTIVE_REDUCE_STATUS = 23,
        DAT_IB_COLLECTIVE_ALLREDUCE_STATUS = 24,
        DAT_IB_COLLECTIVE_REDUCE_SCATTER_STATUS = 25,
        DAT_IB_COLLECTIVE_SCAN_STATUS = 26,
        DAT_IB_COLLECTIVE_BROADCAST_STATUS = 27,
        DAT_IB_COLLECTIVE_BARRIER_STATUS = 28,
    }
}

c_enum! {
    /// How an extension operation ended.
    pub enum DAT_IB_STATUS {
        DAT_OP_SUCCESS = DAT_SUCCESS,
        DAT_IB_OP_ERR = DAT_SUCCESS + 1,
        DAT_IB_COLL_COMP_ERR = DAT_SUCCESS + 2,
    }
}

c_enum! {
    /// More values of `DAT_RETURN_TYPE`.
    #[names(IB_RETURN_NAMES)]
    pub enum DAT_IB_RETURN {
        DAT_IB_ERR = DAT_EXTENSION_BASE,
        DAT_IB_COLLECTIVE_ERR = DAT_EXTENSION_BASE + 1,
    }
}

c_enum! {
    /// More values of `DAT_DTOS`.
    #[names(IB_DTO_NAMES)]
    pub enum DAT_IB_DTOS {
        DAT_IB_DTO_RDMA_WRITE_IMMED = DAT_DTO_EXTENSION_BASE,
        DAT_IB_DTO_RECV_IMMED = DAT_DTO_EXTENSION_BASE + 1,
        DAT_IB_DTO_FETCH_ADD = DAT_DTO_EXTENSION_BASE + 2,
        DAT_IB_DTO_CMP_SWAP = DAT_DTO_EXTENSION_BASE + 3,
        DAT_IB_DTO_RECV_MSG_IMMED = DAT_DTO_EXTENSION_BASE + 4,
        DAT_IB_DTO_SEND_UD = DAT_DTO_EXTENSION_BASE + 5,
        DAT_IB_DTO_RECV_UD = DAT_DTO_EXTENSION_BASE + 6,
        DAT_IB_DTO_RECV_UD_IMMED = DAT_DTO_EXTENSION_BASE + 7,
        DAT_IB_DTO_COLLECTIVES = DAT_DTO_EXTENSION_BASE + 8,
    }
}

c_enum! {
    /// More values of `DAT_HANDLE_TYPE`.
    pub enum DAT_IB_HANDLE_TYPE {
        DAT_IB_HANDLE_TYPE_EXT = DAT_HANDLE_TYPE_EXTENSION_BASE,
        DAT_IB_HANDLE_TYPE_COLLECTIVE = DAT_HANDLE_TYPE_EXTENSION_BASE + 1,
    }
}

c_enum! {
    /// More values of `DAT_EVD_FLAGS`.
    pub enum DAT_IB_EVD_EXTENSION_FLAGS {
        DAT_IB_EVD_EXTENSION_FLAG = DAT_EVD_EXTENSION_BASE,
    }
}

c_enum! {
    /// More values of `DAT_MEM_PRIV_FLAGS`.
    pub enum DAT_IB_MEM_PRIV_FLAGS {
        DAT_IB_MEM_PRIV_REMOTE_ATOMIC = DAT_MEM_PRIV_EXTENSION_BASE,
    }
}

c_enum! {
    /// More values of `DAT_SERVICE_TYPE`. UD is unreliable datagrams.
    pub enum DAT_IB_SERVICE_TYPE {
        DAT_IB_SERVICE_TYPE_UD = DAT_SERVICE_TYPE_EXTENSION_BASE,
    }
}

/// An address handle, which only the provider looks into.
pub type ibv_ah = c_void;

c_struct! {
    /// Where a datagram goes.
    pub struct DAT_IB_ADDR_HANDLE {
        pub ah: *mut ibv_ah,
        pub qpn: DAT_UINT32,
        pub ia_addr: DAT_SOCK_ADDR6,
    }
}

c_struct! {
    /// The four bytes that travel with a Write.
    pub struct DAT_IB_IMMED_DATA {
        pub data: DAT_UINT32,
    }
}

c_struct! {
    /// A collective operation has ended.
    pub struct DAT_IB_COLLECTIVE_EVENT_DATA {
        pub handle: DAT_HANDLE,
        pub context: DAT_CONTEXT,
    }
}

c_struct! {
    /// The value that an extension event carries.
    pub union IbEventValue {
        pub immed: DAT_IB_IMMED_DATA,
    }
}

c_struct! {
    /// The peer or the group that an extension event concerns.
    pub union IbEventSubject {
        pub remote_ah: DAT_IB_ADDR_HANDLE,
        pub coll: DAT_IB_COLLECTIVE_EVENT_DATA,
    }
}

c_struct! {
    /// What `event_extension_data` holds in an extension event.
    pub struct DAT_IB_EXTENSION_EVENT_DATA {
        pub type_: DAT_IB_EXT_TYPE,
        pub status: DAT_IB_STATUS,
        pub val: IbEventValue,
        pub anonymous: IbEventSubject,
        /// What `dat_ib_ud_cm_free` takes.
        pub context: DAT_CONTEXT,
    }
}
