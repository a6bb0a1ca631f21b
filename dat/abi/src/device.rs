//! rudapl's devices: replicas of an IA's communication state.

use std::ffi::CStr;

use crate::*;

/// The provider attribute that announces devices.
pub const DAT_RUDAPL_ATTR_DEVICES: &CStr = c"RUDAPL_DEVICES";

/// The operation behind `dat_rudapl_device_create`.
pub const DAT_RUDAPL_DEVICE_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 32;
/// The operation behind `dat_rudapl_device_query`.
pub const DAT_RUDAPL_DEVICE_QUERY_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 33;
/// The operation behind `dat_rudapl_device_free`.
pub const DAT_RUDAPL_DEVICE_FREE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 34;
/// The operation behind `dat_rudapl_device_progress`.
pub const DAT_RUDAPL_DEVICE_PROGRESS_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 35;
/// The operation behind `dat_rudapl_device_of`.
pub const DAT_RUDAPL_DEVICE_OF_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 36;
/// The operation behind `dat_rudapl_evd_create`.
pub const DAT_RUDAPL_EVD_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 37;
/// The operation behind `dat_rudapl_srq_create`.
pub const DAT_RUDAPL_SRQ_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 38;
/// The operation behind `dat_rudapl_cno_create`.
pub const DAT_RUDAPL_CNO_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 39;
/// The operation behind `dat_rudapl_cno_fd_create`.
pub const DAT_RUDAPL_CNO_FD_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 40;

/// A device of an IA: queues, a lock and progress of its own.
pub type DAT_RUDAPL_DEVICE_HANDLE = DAT_HANDLE;

c_enum! {
    /// How a device makes progress.
    pub enum DAT_RUDAPL_DEVICE_FLAGS {
        DAT_RUDAPL_DEVICE_AUTOMATIC_PROGRESS = 0,
        DAT_RUDAPL_DEVICE_MANUAL_PROGRESS = 1,
        DAT_RUDAPL_DEVICE_SINGLE_THREAD = 2,
        DAT_RUDAPL_DEVICE_ASYNC_THREAD = 4,
    }
}

c_struct! {
    /// What a device is asked for, and what it was granted. A depth of 0 asks for the IA's limits and defaults.
    pub struct DAT_RUDAPL_DEVICE_ATTR {
        /// The default and the limit of an EP's `max_request_dtos`.
        pub send_depth: DAT_COUNT,
        /// The default and the limit of an EP's or an SRQ's `max_recv_dtos`.
        pub recv_depth: DAT_COUNT,
        /// The default and the limit of an EVD's length.
        pub completion_depth: DAT_COUNT,
        /// `DAT_RUDAPL_DEVICE_FLAGS`, combined.
        pub flags: DAT_UINT32,
    }
}
