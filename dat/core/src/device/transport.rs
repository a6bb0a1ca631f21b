//! What core asks of an adapter: connections, queues and regions, and nothing of DAT's states or events.
//!
//! Core owns every posted buffer and request. A transport reads them through [`Host`] and reports back through
//! it. [`Host`] never calls the transport: what a report sets off is done after the transport has returned.

use std::net::SocketAddr;
use std::time::Instant;

use rudapl_stat::RouteInfo;

use super::Host;
use crate::adapter::{
    Buffer, Close, Destination, ListenerId, LookupId, Plain, Qp, QueueSpec, Refusal, Remote, RequestId,
    Segment, Source, SrqId, Success, Zone,
};

/// The answer to [`Transport::arm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Armed {
    /// There is work: poll again.
    Busy,
    /// Sleep until the adapter's descriptor is readable, or until this time.
    Until(Option<Instant>),
}

impl Armed {
    /// The sleep that both allow.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Until(one), Self::Until(other)) => Self::Until(one.into_iter().chain(other).min()),
            _ => Self::Busy,
        }
    }
}

/// The half of an adapter that connects and moves data. Every call is made under the device's lock.
///
/// `Qp` names what DAT calls an endpoint, or EP. An unconnected endpoint does not exist here: its queues are made by [`Transport::connect`] or
/// [`Transport::accept`], and go with the one [`Transport::close`] that follows each success of those.
pub trait Transport: Send + 'static {
    /// The adapter matches messages to Recvs and moves the bytes.
    ///
    /// If so it is told of every Recv, and reports [`Host::taken`] for SRQ buffers. If not it uses
    /// [`Host::claim`], checks [`Host::is_intact`] before it touches a buffer, and is told of revoked keys.
    const OFFLOADED: bool;

    // Connections.

    /// The port that stands for a connection qualifier above 65,535 (SP-2).
    fn fold_qualifier(&self, qualifier: u64) -> u16 {
        crate::sp::fold_qualifier(qualifier)
    }
    /// Listens on `port` of the adapter's address, or on a free unprivileged one for 0. Returns the port.
    fn listen(&mut self, listener: ListenerId, port: u16) -> Result<u16, Refusal>;
    /// Stops listening. Requests already reported, and connections, live on.
    fn unlisten(&mut self, listener: ListenerId);

    /// Starts to connect; ends in [`Host::established`], [`Host::rejected`] or [`Host::ended`].
    /// Core keeps the timeout. Recvs may already be posted.
    fn connect(
        &mut self,
        host: &mut Host,
        qp: Qp,
        spec: &QueueSpec,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<(), Refusal>;
    /// Accepts; ends in [`Host::established`] or, also if the requester has given up, [`Host::ended`].
    /// After an error the request is still unanswered.
    fn accept(
        &mut self,
        host: &mut Host,
        request: RequestId,
        qp: Qp,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Result<(), Refusal>;
    /// Rejects: on the consumer's word if there is `data`, else as if nobody listened.
    fn reject(&mut self, host: &mut Host, request: RequestId, data: Option<&[u8]>);
    /// Gives an unanswered request to another device of the IA, and returns its name there. After an error it is
    /// still here.
    fn move_request(&mut self, _request: RequestId, _to: &mut Self) -> Result<RequestId, Refusal> {
        Err(Refusal::Unsupported)
    }
    /// Whether it can connect to this address, which is not in the family of its own.
    fn reaches_across_families(&self, _to: SocketAddr) -> bool {
        false
    }

    /// For `rudapl stat`: how an endpoint's connection is carried, if there is more to say than the IA's link.
    fn route_info(&self, _qp: Qp) -> Option<RouteInfo> {
        None
    }

    /// A connection is over. Says whether its buffers could be flushed now. If not, core puts off
    /// [`Transport::close`] until [`Host::resume_ending`], unless the consumer insists.
    fn may_close(&mut self, _host: &mut Host, _qp: Qp) -> bool {
        true
    }
    /// Ends a connection, an attempt or a datagram endpoint, in bounded time.
    ///
    /// It may report what had finished. Once it returns, the endpoint's buffers are not touched, `qp` is not
    /// mentioned again, and core flushes whatever is left.
    fn close(&mut self, host: &mut Host, qp: Qp, how: Close);

    // Transfers.

    /// Offers a plain Send, or a Write to `remote`, on a connection with nothing outstanding. A transport that can
    /// finish it on the spot does so, counts it as its next request, and returns true; then it never enters the queue.
    #[inline(always)]
    fn finish_now(&mut self, _qp: Qp, _source: Source, _remote: Option<Remote>) -> bool {
        false
    }
    /// If offloaded: offers request number `seq`, which is the newest. Unless it is taken, `posted` follows.
    #[inline(always)]
    fn post_now(&mut self, _qp: Qp, _seq: u64, _request: Plain) -> bool {
        false
    }
    /// If offloaded: offers the newest of an endpoint's `count` Recvs. Unless it is taken, `recv_posted` follows.
    #[inline(always)]
    fn recv_now(&mut self, _qp: Qp, _count: usize, _segment: &Segment) -> bool {
        false
    }
    /// There are new entries for [`Host::request`].
    fn posted(&mut self, host: &mut Host, qp: Qp);
    /// Core waits for every posted request to complete, suppressed ones too.
    fn drain(&mut self, _host: &mut Host, _qp: Qp) {}
    /// The last request of a graceful disconnect has completed. Says whether the peer's provider has every message.
    /// If not, the disconnect stays pending until the transport reports [`Host::ended`]. It may be asked again.
    fn finish_sending(&mut self, _host: &mut Host, _qp: Qp) -> bool {
        true
    }
    /// A Recv was added to [`Host::recvs`]. Unless offloaded, called only after [`Claim::Wait`](crate::Claim::Wait).
    fn recv_posted(&mut self, host: &mut Host, qp: Qp);
    /// Unless offloaded: a key has been revoked. Once this returns, no peer reaches memory through it.
    fn revoked(&mut self, _host: &mut Host, _key: u32) {}

    // Shared receive queues.

    /// Makes a shared receive queue.
    fn srq_create(&mut self, _srq: SrqId, _zone: Zone, _depth: u32, _segments: u32) -> Result<(), Refusal> {
        Ok(())
    }
    /// Makes room for at least `depth` buffers.
    fn srq_resize(&mut self, _srq: SrqId, _depth: u32) -> Result<(), Refusal> {
        Ok(())
    }
    /// If offloaded: hands a buffer to the adapter. `token` comes back in [`Host::taken`].
    fn srq_post(&mut self, _srq: SrqId, _token: u32, _buffer: &Buffer) -> Result<(), Refusal> {
        Ok(())
    }
    /// If offloaded: a queue that has `available` buffers may have up to `depth` from now on. Says whether it needs polling
    /// while the program makes no call, as it does if some are kept back until others complete. See [`Host::watch_always`].
    fn srq_set_depth(&mut self, _srq: SrqId, _depth: u32, _available: u32) -> bool {
        true
    }
    /// Frees a shared receive queue that no connection uses.
    fn srq_free(&mut self, _srq: SrqId) {}

    // Datagram endpoints.

    /// Makes a datagram endpoint's queues. Recvs may already be posted.
    fn open_datagram(&mut self, _host: &mut Host, _qp: Qp, _spec: &QueueSpec) -> Result<(), Refusal> {
        Err(Refusal::Unsupported)
    }
    /// Swaps addresses with whichever datagram endpoint accepts at `to`; ends in [`Host::resolved`] or
    /// [`Host::unresolved`].
    fn lookup(
        &mut self,
        _host: &mut Host,
        _lookup: LookupId,
        _qp: Qp,
        _to: SocketAddr,
        _data: &[u8],
    ) -> Result<(), Refusal> {
        Err(Refusal::Unsupported)
    }
    /// Gives up a lookup that has not ended.
    fn cancel_lookup(&mut self, _host: &mut Host, _lookup: LookupId) {}
    /// Accepts a lookup for `qp`, and returns the requester's address.
    fn answer_lookup(
        &mut self,
        _host: &mut Host,
        _request: RequestId,
        _qp: Qp,
        _data: &[u8],
    ) -> Result<Destination, Refusal> {
        Err(Refusal::Unsupported)
    }
    /// Frees a route. Each [`Destination`] that the transport reports has a route of its own.
    fn free_route(&mut self, _route: u64) {}

    // Progress.

    /// If offloaded: asks the adapter for completions, and says whether it has any. A dequeue from an empty EVD starts
    /// with this, and goes on with `poll_now` and then `poll` only after a yes.
    #[inline(always)]
    fn has_completion(&mut self) -> bool {
        true
    }
    /// If offloaded: offers the next completion to `take`, which puts it straight into the consumer's event. One that is
    /// no ordinary success, or for which `take` returns `None`, is left for `poll`.
    #[inline(always)]
    fn poll_now<R>(&mut self, _take: impl FnMut(Success) -> Option<R>) -> Option<R> {
        None
    }
    /// Moves a bounded amount of data, and says whether there was any. This is the hot path.
    ///
    /// Another thread may be asleep on an earlier [`Transport::arm`], so this must not use up its wake-up.
    fn poll(&mut self, host: &mut Host) -> bool;
    /// Handles, without waiting, whatever made the descriptor readable, and timers. Says whether there was any.
    ///
    /// Runs after every sleep, and about once a millisecond while the program polls.
    fn service(&mut self, host: &mut Host, now: Instant) -> bool;
    /// Prepares for a sleep: from now until the next [`Transport::service`], work makes the descriptor readable.
    ///
    /// If a later call makes the answer wrong (a new timer, unsent bytes), it calls [`Host::rearm`].
    fn arm(&mut self, host: &mut Host) -> Armed;
    /// Its next timer. Even without [`Transport::arm`], connection traffic makes the descriptor readable.
    fn deadline(&self) -> Option<Instant> {
        None
    }
    /// The IA closes or the process exits: waits, for a bounded time, until completed Sends are on their way.
    fn shutdown(&mut self, _host: &mut Host) {}
}
