//! What core and a transport tell each other about connections.

use std::net::SocketAddr;

use rudapl_abi::{DAT_IB_SERVICE_TYPE_UD, DAT_SERVICE_TYPE, DAT_SERVICE_TYPE_RC};

use super::{ListenerId, RequestId, SrqId, Zone};

/// The queues that a connection needs.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct QueueSpec {
    pub zone: Zone,
    pub srq: Option<SrqId>,
    pub max_requests: u32,
    pub max_recvs: u32,
    pub max_request_segments: u32,
    pub max_recv_segments: u32,
    pub max_reads_in: u32,
    pub max_reads_out: u32,
    /// It matters which of its messages are solicited; see [`Host::solicited`](crate::Host::solicited).
    pub solicited_wait: bool,
}

/// Why a connection, an attempt at one, or a lookup ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The peer's consumer rejected it.
    Rejected,
    /// No listener, no room in its backlog, or a failed handshake.
    Refused,
    /// No route, or no answer from the host.
    Unreachable,
    /// The host answered, but its consumer did not.
    TimedOut,
    /// The peer disconnected.
    Disconnected,
    /// An error, or the peer is gone.
    Broken,
    /// The peer asked for something that it may not do here.
    Violated,
}

/// What the peer is to make of a close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Close {
    /// A disconnect. Sends that have completed still reach it.
    Disconnect,
    /// A broken connection.
    Abort,
}

/// A connection request.
#[derive(Clone, Copy, Debug)]
pub struct Incoming<'a> {
    /// Core answers it exactly once, by accept or reject.
    pub id: RequestId,
    /// Where it arrived.
    pub listener: ListenerId,
    /// The requester.
    pub remote: SocketAddr,
    /// The requester's private data.
    pub data: &'a [u8],
    /// It is a datagram endpoint's lookup.
    pub datagram: bool,
}

impl Incoming<'_> {
    /// That of the requester's EP.
    pub(crate) fn service_type(&self) -> DAT_SERVICE_TYPE {
        if self.datagram { DAT_IB_SERVICE_TYPE_UD } else { DAT_SERVICE_TYPE_RC }
    }
}
