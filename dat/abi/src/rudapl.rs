//! rudapl's own extensions.

use std::ffi::CStr;

use crate::*;

/// The first of rudapl's operations for `dat_extension_op`.
pub const DAT_RUDAPL_OP_BASE: DAT_EXTENDED_OP = 0x10000;
/// The operation behind `dat_srq_ep_query`. On an SRQ; takes an EP and three `DAT_COUNT *`.
pub const DAT_RUDAPL_SRQ_EP_QUERY_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE;
/// The operation behind `dat_rudapl_srq_fail`. On an SRQ; takes nothing more.
pub const DAT_RUDAPL_SRQ_FAIL_OP: DAT_EXTENDED_OP = DAT_RUDAPL_OP_BASE + 1;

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
