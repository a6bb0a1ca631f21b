//! rudapl's own extensions.

use std::ffi::CStr;

use crate::*;

/// The first of rudapl's operations for `dat_extension_op`.
pub const DAT_RUDAPL_OP_BASE: DAT_EXTENDED_OP = 0x10000;
/// The operation behind `dat_srq_ep_query`. On an SRQ; takes an EP and three `DAT_COUNT *`.
pub const DAT_RUDAPL_SRQ_EP_QUERY_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE;
/// The operation behind `dat_rudapl_srq_fail`. On an SRQ; takes nothing more.
pub const DAT_RUDAPL_SRQ_FAIL_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 1;
/// The operation behind `dat_rudapl_post_write_notify`.
pub const DAT_RUDAPL_WRITE_NOTIFY_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 2;
/// The operation behind `dat_rudapl_post_read_notify`.
pub const DAT_RUDAPL_READ_NOTIFY_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 3;
/// The operation behind `dat_rudapl_counter_create`.
pub const DAT_RUDAPL_COUNTER_CREATE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 4;
/// The operation behind `dat_rudapl_counter_bind`.
pub const DAT_RUDAPL_COUNTER_BIND_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 5;
/// The operation behind `dat_rudapl_counter_read`.
pub const DAT_RUDAPL_COUNTER_READ_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 6;
/// The operation behind `dat_rudapl_counter_wait`.
pub const DAT_RUDAPL_COUNTER_WAIT_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 7;
/// The operation behind `dat_rudapl_counter_free`.
pub const DAT_RUDAPL_COUNTER_FREE_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 8;
/// The operation behind `dat_rudapl_srq_create_multi`.
pub const DAT_RUDAPL_SRQ_CREATE_MULTI_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 9;
/// The operation behind `dat_rudapl_post_multi_recv`.
pub const DAT_RUDAPL_POST_MULTI_RECV_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 10;
/// The operation behind `dat_rudapl_lmr_alloc`.
pub const DAT_RUDAPL_LMR_ALLOC_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 11;

/// The provider attribute that announces `dat_srq_ep_query`.
pub const DAT_RUDAPL_ATTR_SRQ_EP_QUERY: &CStr = c"RUDAPL_SRQ_EP_QUERY";
/// The provider attribute that announces `dat_rudapl_srq_fail`.
pub const DAT_RUDAPL_ATTR_SRQ_FAIL: &CStr = c"RUDAPL_SRQ_FAIL";
/// As a provider attribute: `dat_ep_post_recv` on an EP with an SRQ posts to the SRQ.
/// As an EP attribute with the value "strict": that call fails with `DAT_INVALID_STATE` instead.
pub const DAT_RUDAPL_ATTR_SRQ_POST: &CStr = c"RUDAPL_SRQ_POST";
/// As an EP attribute with the value "queued": high watermarks also count the EP's SRQ completions
/// that have not been dequeued. As a provider attribute: that value is understood.
pub const DAT_RUDAPL_ATTR_WATERMARK: &CStr = c"RUDAPL_WATERMARK";
/// The provider attribute that names the IA's links: "shm", "tcp", "shm+tcp" or "verbs".
pub const DAT_RUDAPL_ATTR_LINK: &CStr = c"RUDAPL_LINK";
/// The provider attribute that lists, with commas, where this device departs from DAT.
pub const DAT_RUDAPL_ATTR_DEVIATIONS: &CStr = c"RUDAPL_DEVIATIONS";
/// As a provider attribute: Writes and Reads can complete at their target too.
/// As an EP attribute with the value "TRUE", at both ends: the connection can carry them.
pub const DAT_RUDAPL_ATTR_TARGET_COMPLETION: &CStr = c"RUDAPL_TARGET_COMPLETION";
/// As a provider attribute: there are counters of remote Writes and Reads.
/// As an EP attribute with the value "TRUE", at both ends: the connection's Writes and Reads can be counted.
pub const DAT_RUDAPL_ATTR_RMA_COUNTERS: &CStr = c"RUDAPL_RMA_COUNTERS";
/// As a provider attribute: there are multi-receive buffers.
/// As an EP attribute with the value "TRUE": the EP takes those, and no other Recvs.
pub const DAT_RUDAPL_ATTR_MULTI_RECV: &CStr = c"RUDAPL_MULTI_RECV";
/// The provider attribute that announces `dat_rudapl_lmr_alloc`.
pub const DAT_RUDAPL_ATTR_LMR_ALLOC: &CStr = c"RUDAPL_LMR_ALLOC";

/// The most bytes that can be attached to a Write or a Read.
pub const DAT_RUDAPL_MAX_ATTACHED: DAT_COUNT = 64;
/// The largest `max_message_size` of a multi-receive EP or SRQ.
pub const DAT_RUDAPL_MAX_MULTI_MESSAGE: DAT_SEG_LENGTH = 0x100_0000;
/// How much less private data an EP has for a connect or accept if it has the attribute
/// `RUDAPL_TARGET_COMPLETION` or `RUDAPL_RMA_COUNTERS`.
pub const DAT_RUDAPL_PRIVATE_DATA_TRAILER: DAT_COUNT = 20;

/// A counter of remote Writes and Reads.
pub type DAT_RUDAPL_COUNTER_HANDLE = DAT_HANDLE;
/// The `DAT_HANDLE_TYPE` of a counter.
pub const DAT_RUDAPL_HANDLE_TYPE_COUNTER: DAT_HANDLE_TYPE = 0x10000;
/// The `DAT_HANDLE_TYPE` of a device.
pub const DAT_RUDAPL_HANDLE_TYPE_DEVICE: DAT_HANDLE_TYPE = 0x10001;

c_enum! {
    /// What a counter counts of an EP or an LMR.
    pub enum DAT_RUDAPL_COUNT_FLAGS {
        DAT_RUDAPL_COUNT_WRITES = 1,
        DAT_RUDAPL_COUNT_READS = 2,
    }
}

/// A peer's Write or Read has completed here, and has used a Recv for its attached bytes.
pub const DAT_RUDAPL_TARGET_EVENT: DAT_EVENT_NUMBER = 0x10_0000;
/// A message is in a multi-receive buffer.
pub const DAT_RUDAPL_MESSAGE_EVENT: DAT_EVENT_NUMBER = 0x10_0001;
/// A multi-receive buffer is the consumer's again. It follows all of that buffer's other events.
pub const DAT_RUDAPL_RELEASE_EVENT: DAT_EVENT_NUMBER = 0x10_0002;

c_struct! {
    /// What `event_extension_data` holds in rudapl's events; `event_data` is that of a DTO completion.
    pub struct DAT_RUDAPL_EVENT_DATA {
        /// In a multi-receive buffer: where the message or the attached bytes are. For a release: the buffer.
        pub address: DAT_VADDR,
        /// For a release: how many successful events the buffer has had.
        pub messages: DAT_UINT64,
        /// For a target event: the first byte that was written or read, as an address of this process.
        pub target_address: DAT_VADDR,
        /// For a target event: the size of the Write or Read.
        pub target_length: DAT_SEG_LENGTH,
        /// For a target event: the context that the peer used.
        pub target_context: DAT_RMR_CONTEXT,
        /// For a message whose operation is `DAT_IB_DTO_RECV_IMMED`: its immediate data.
        pub immediate: DAT_UINT32,
    }
}
