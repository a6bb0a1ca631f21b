//! What an adapter is and can do.

use std::net::IpAddr;

use rudapl_abi::{DAT_IB_SERVICE_TYPE_UD, DAT_SERVICE_TYPE, DAT_SERVICE_TYPE_RC};

use crate::error::{Error, Result, ensure, refused};

/// What an adapter is and can do. A count of 0 means that it lacks the feature.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the limits are DAT_IA_ATTR's")]
pub struct Capabilities {
    pub vendor_name: String,
    pub hardware_version: (u32, u32),
    pub firmware_version: (u32, u32),
    pub address: IpAddr,
    pub max_eps: u32,
    pub max_dto_per_ep: u32,
    pub max_rdma_read_per_ep_in: u32,
    pub max_rdma_read_per_ep_out: u32,
    pub max_iov_segments: u32,
    pub max_iov_segments_per_rdma_read: u32,
    pub max_lmrs: u32,
    pub max_lmr_size: u64,
    pub max_pzs: u32,
    pub max_message_size: u32,
    pub max_rmrs: u32,
    pub max_srqs: u32,
    pub max_recv_per_srq: u32,
    pub max_iov_segments_per_srq: u32,
    /// Private data in a connection request.
    pub max_request_data: u32,
    /// Private data in an accept.
    pub max_accept_data: u32,
    /// Private data in a reject.
    pub max_reject_data: u32,
    /// The largest datagram; 0 without UD endpoints.
    pub max_datagram_size: u32,
    /// The path MTU that programs size their messages by.
    pub mtu: u32,
    /// Windows that serve every connection of a PZ.
    pub pz_windows: bool,
    /// Windows that serve one connection, and Send with invalidate.
    pub ep_windows: bool,
    pub zero_based: bool,
    pub srq_ep_pz_difference: bool,
    pub immediate_data: bool,
    pub atomics: bool,
    /// An RDMA Read's sink is exposed to the peer, as on iWARP adapters.
    pub read_sink_exposed: bool,
    /// More provider attributes, such as `RUDAPL_LINK` and `DAT_IB_DEVICE_NAME`.
    pub attributes: Vec<(String, String)>,
}

impl Capabilities {
    /// Whether it is an iWARP adapter. Those break a connection whose message finds no Recv, and need not place Writes
    /// in order, which rules out some extensions.
    pub fn is_iwarp_device(&self) -> bool {
        self.read_sink_exposed
    }

    /// The largest message of an EP of this service type, which is in argument number `argument`.
    pub(crate) fn max_message_size_of(&self, service_type: DAT_SERVICE_TYPE, argument: u32) -> Result<u32> {
        let invalid = Error::InvalidParameter(argument);
        let size = match service_type {
            DAT_SERVICE_TYPE_RC => self.max_message_size,
            DAT_IB_SERVICE_TYPE_UD => self.max_datagram_size,
            _ => return Err(refused!(invalid, "service_type is {service_type}, and must be RC or UD")),
        };
        ensure!(size > 0, Error::ModelNotSupported, "service_type is {service_type}, which the IA lacks");
        Ok(size)
    }
}
