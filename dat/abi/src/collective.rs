//! Hardware collectives. Programs compile against them; rudapl's providers do not offer them.

use std::ffi::{CStr, c_int, c_uint, c_void};

use crate::*;

/// The provider attribute that announces `dat_ib_collective_set_clock`.
pub const DAT_IB_COLL_SET_CLOCK: &CStr = c"DAT_COLL_SET_CLOCK";
/// The provider attribute that announces `dat_ib_collective_read_clock`.
pub const DAT_IB_COLL_READ_CLOCK: &CStr = c"DAT_COLL_READ_CLOCK";
/// The provider attribute that announces `dat_ib_collective_broadcast`.
pub const DAT_IB_COLL_BROADCAST: &CStr = c"DAT_COLL_BROADCAST";
/// The provider attribute that announces `dat_ib_collective_barrier`.
pub const DAT_IB_COLL_BARRIER: &CStr = c"DAT_COLL_BARRIER";
/// The provider attribute that announces `dat_ib_collective_scatter`.
pub const DAT_IB_COLL_SCATTER: &CStr = c"DAT_COLL_SCATTER";
/// The provider attribute that announces `dat_ib_collective_scatterv`.
pub const DAT_IB_COLL_SCATTERV: &CStr = c"DAT_COLL_SCATTERV";
/// The provider attribute that announces `dat_ib_collective_gather`.
pub const DAT_IB_COLL_GATHER: &CStr = c"DAT_COLL_GATHER";
/// The provider attribute that announces `dat_ib_collective_gatherv`.
pub const DAT_IB_COLL_GATHERV: &CStr = c"DAT_COLL_GATHERV";
/// The provider attribute that announces `dat_ib_collective_allgather`.
pub const DAT_IB_COLL_ALLGATHER: &CStr = c"DAT_COLL_ALLGATHER";
/// The provider attribute that announces `dat_ib_collective_allgatherv`.
pub const DAT_IB_COLL_ALLGATHERV: &CStr = c"DAT_COLL_ALLGATHERV";
/// The provider attribute that announces `dat_ib_collective_alltoall`.
pub const DAT_IB_COLL_ALLTOALL: &CStr = c"DAT_COLL_ALLTOALL";
/// The provider attribute that announces `dat_ib_collective_alltoallv`.
pub const DAT_IB_COLL_ALLTOALLV: &CStr = c"DAT_COLL_ALLTOALLV";
/// The provider attribute that announces `dat_ib_collective_reduce`.
pub const DAT_IB_COLL_REDUCE: &CStr = c"DAT_COLL_REDUCE";
/// The provider attribute that announces `dat_ib_collective_allreduce`.
pub const DAT_IB_COLL_ALLREDUCE: &CStr = c"DAT_COLL_ALLREDUCE";
/// The provider attribute that announces `dat_ib_collective_reduce_scatter`.
pub const DAT_IB_COLL_REDUCE_SCATTER: &CStr = c"DAT_COLL_REDUCE_SCATTER";
/// The provider attribute that announces `dat_ib_collective_scan`.
pub const DAT_IB_COLL_SCAN: &CStr = c"DAT_COLL_SCAN";

/// A group of processes.
pub type DAT_IB_COLLECTIVE_HANDLE = DAT_HANDLE;
/// The place of a process in its group.
pub type DAT_IB_COLLECTIVE_RANK = c_uint;
/// The number of a group.
pub type DAT_IB_COLLECTIVE_ID = c_uint;
/// The address of a member.
pub type DAT_IB_COLLECTIVE_MEMBER = *mut c_void;

c_enum! {
    /// The type of the elements of a reduction.
    pub enum DAT_IB_COLLECTIVE_DATA_TYPE {
        DAT_IB_COLLECTIVE_TYPE_INT8 = 0,
        DAT_IB_COLLECTIVE_TYPE_UINT8 = 1,
        DAT_IB_COLLECTIVE_TYPE_INT16 = 2,
        DAT_IB_COLLECTIVE_TYPE_UINT16 = 3,
        DAT_IB_COLLECTIVE_TYPE_INT32 = 4,
        DAT_IB_COLLECTIVE_TYPE_UINT32 = 5,
        DAT_IB_COLLECTIVE_TYPE_INT64 = 6,
        DAT_IB_COLLECTIVE_TYPE_UINT64 = 7,
        DAT_IB_COLLECTIVE_TYPE_FLOAT = 8,
        DAT_IB_COLLECTIVE_TYPE_DOUBLE = 9,
        DAT_IB_COLLECTIVE_TYPE_LONG_DOUBLE = 10,
        DAT_IB_COLLECTIVE_TYPE_SHORT_INT = 11,
        DAT_IB_COLLECTIVE_TYPE_2INT = 12,
        DAT_IB_COLLECTIVE_TYPE_FLOAT_INT = 13,
        DAT_IB_COLLECTIVE_TYPE_LONG_INT = 14,
        DAT_IB_COLLECTIVE_TYPE_DOUBLE_INT = 15,
    }
}

c_enum! {
    /// How a reduction combines elements.
    pub enum DAT_IB_COLLECTIVE_REDUCE_DATA_OP {
        DAT_IB_COLLECTIVE_REDUCE_OP_MAX = 0,
        DAT_IB_COLLECTIVE_REDUCE_OP_MIN = 1,
        DAT_IB_COLLECTIVE_REDUCE_OP_SUM = 2,
        DAT_IB_COLLECTIVE_REDUCE_OP_PROD = 3,
        DAT_IB_COLLECTIVE_REDUCE_OP_LAND = 4,
        DAT_IB_COLLECTIVE_REDUCE_OP_BAND = 5,
        DAT_IB_COLLECTIVE_REDUCE_OP_LOR = 6,
        DAT_IB_COLLECTIVE_REDUCE_OP_BOR = 7,
        DAT_IB_COLLECTIVE_REDUCE_OP_LXOR = 8,
        DAT_IB_COLLECTIVE_REDUCE_OP_BXOR = 9,
        DAT_IB_COLLECTIVE_REDUCE_OP_MAXLOC = 10,
        DAT_IB_COLLECTIVE_REDUCE_OP_MINLOC = 11,
    }
}

c_struct! {
    /// How the members of a group are spread over nodes.
    pub struct DAT_IB_COLLECTIVE_GROUP {
        pub local_size: c_int,
        pub local_rank: c_int,
        pub local_ranks: *mut c_int,
        pub external_size: c_int,
        pub external_rank: c_int,
        pub external_ranks: *mut c_int,
        pub intranode_table: *mut c_int,
        pub internode_table: *mut c_int,
        pub is_comm_world: c_int,
    }
}
