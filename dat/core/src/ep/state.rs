//! An EP's states, and how its connection begins and ends.
//!
//! ```text
//! Unconnected --connect--> Active -------------+
//!   |   |                                      +--> Connected --> DisconnectPending --+
//!   |   +-----accept-----> CompletionPending --+        |                             |
//!   |                        ^          ^               +------> Disconnected <-------+
//!   +--> Reserved --> Passive           Tentative                (a reset leads back to Unconnected)
//! ```
//!
//! A failed attempt also ends in Disconnected. A connection ends in two steps. [`Ep::begin_ending`] only notes
//! the cause, because it is often the transport that reports it, and core cannot call back into the transport then. Once
//! that has returned, core has it close its queues, and calls [`Ep::end`].

use std::fmt::{Display, Formatter};
use std::net::SocketAddr;
use std::time::Instant;

use rudapl_abi::{
    DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, DAT_CONNECTION_EVENT_BROKEN,
    DAT_CONNECTION_EVENT_DISCONNECTED, DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
    DAT_CONNECTION_EVENT_PEER_REJECTED, DAT_CONNECTION_EVENT_TIMED_OUT, DAT_CONNECTION_EVENT_UNREACHABLE,
    DAT_EP_STATE_ACTIVE_CONNECTION_PENDING, DAT_EP_STATE_COMPLETION_PENDING, DAT_EP_STATE_CONNECTED,
    DAT_EP_STATE_DISCONNECT_PENDING, DAT_EP_STATE_DISCONNECTED, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING,
    DAT_EP_STATE_RESERVED, DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING, DAT_EP_STATE_UNCONNECTED,
    DAT_EVENT_NUMBER, DAT_INVALID_HANDLE_EVD_CONN, DAT_INVALID_STATE_EP_ACTCONNPENDING,
    DAT_INVALID_STATE_EP_COMPLPENDING, DAT_INVALID_STATE_EP_CONNECTED, DAT_INVALID_STATE_EP_DISCONNECTED,
    DAT_INVALID_STATE_EP_DISCPENDING, DAT_INVALID_STATE_EP_PASSCONNPENDING, DAT_INVALID_STATE_EP_RESERVED,
    DAT_INVALID_STATE_EP_TENTCONNPENDING, DAT_INVALID_STATE_EP_UNCONNECTED, names,
};

use super::Ep;
use crate::adapter::{Ending, QueueSpec, SrqId};
use crate::c_bytes::{CBytes, CSlice};
use crate::error::{Error, Result, ensure, refused};
use crate::event::{EvdRef, Notification};
use crate::handle::Kind;

/// An EP's state; the values of `DAT_EP_STATE` (EP-5).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum EpState {
    #[default]
    Unconnected = DAT_EP_STATE_UNCONNECTED,
    /// A reserved service point (RSP) holds it for the one request that it will take.
    Reserved = DAT_EP_STATE_RESERVED,
    /// Its RSP's request has come, and waits for an answer.
    Passive = DAT_EP_STATE_PASSIVE_CONNECTION_PENDING,
    /// The provider has made it for a request, which waits for an answer.
    Tentative = DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING,
    /// It has asked for a connection.
    Active = DAT_EP_STATE_ACTIVE_CONNECTION_PENDING,
    /// It has accepted one, and the handshake is not over.
    CompletionPending = DAT_EP_STATE_COMPLETION_PENDING,
    Connected = DAT_EP_STATE_CONNECTED,
    /// A graceful disconnect waits for its requests to complete.
    DisconnectPending = DAT_EP_STATE_DISCONNECT_PENDING,
    Disconnected = DAT_EP_STATE_DISCONNECTED,
}

impl EpState {
    /// The error of a call that this state does not allow.
    pub(crate) fn error(self) -> Error {
        Error::InvalidState(match self {
            Self::Unconnected => DAT_INVALID_STATE_EP_UNCONNECTED,
            Self::Reserved => DAT_INVALID_STATE_EP_RESERVED,
            Self::Passive => DAT_INVALID_STATE_EP_PASSCONNPENDING,
            Self::Tentative => DAT_INVALID_STATE_EP_TENTCONNPENDING,
            Self::Active => DAT_INVALID_STATE_EP_ACTCONNPENDING,
            Self::CompletionPending => DAT_INVALID_STATE_EP_COMPLPENDING,
            Self::Connected => DAT_INVALID_STATE_EP_CONNECTED,
            Self::DisconnectPending => DAT_INVALID_STATE_EP_DISCPENDING,
            Self::Disconnected => DAT_INVALID_STATE_EP_DISCONNECTED,
        })
    }

    /// [`EpState::error`], and tells the log which states are `needed`.
    #[cold]
    pub(crate) fn refusal(self, needed: impl Display) -> Error {
        refused!(self.error(), "the EP is in {self}, and must be {needed}")
    }

    pub(crate) fn must_be(self, wanted: Self) -> Result<()> {
        if self == wanted { Ok(()) } else { Err(self.refusal(format_args!("in {wanted}"))) }
    }

    /// Whether messages can arrive.
    pub(crate) fn is_connected(self) -> bool {
        matches!(self, Self::Connected | Self::DisconnectPending)
    }

    /// Whether the transport has queues for the EP.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Active | Self::CompletionPending) || self.is_connected()
    }
}

impl Display for EpState {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        names::ep_state(*self as u32).fmt(f)
    }
}

/// The two ends of an EP's connection, and how far an attempt at it has got.
#[derive(Default)]
pub(super) struct Connection {
    /// Set from [`Ep::begin_ending`] to [`Ep::end`]: why the connection is over.
    pub ending: Option<Ending>,
    /// The consumer has asked for a graceful disconnect, and for no abrupt one since.
    pub is_graceful: bool,
    /// The peer's host has answered the attempt.
    is_reached: bool,
    /// When the attempt times out.
    deadline: Option<Instant>,
    pub local_qual: u64,
    /// The peer's address and qualifier.
    pub remote: Option<(SocketAddr, u64)>,
    /// That address, and the private data in the peer's answer, in memory that queries and events point to.
    pub c_address: CBytes,
    c_data: CBytes,
}

/// What a `dat_ep_disconnect` has set off.
pub(crate) enum Disconnect {
    Nothing,
    /// The connection is to end once the requests have completed.
    Graceful,
    /// It is to end now.
    Abrupt,
}

/// What the consumer is to hear of the end of a connection.
pub(crate) struct Ended {
    pub number: DAT_EVENT_NUMBER,
    /// The private data of a reject.
    pub data: CSlice,
    /// The consumer had not asked for it.
    pub is_unexpected: bool,
    /// The async EVD gets an [`Event::last_buffer`](crate::Event::last_buffer) too. With an SRQ it says that the EP takes
    /// no more buffers, as verbs' last-WQE event does.
    pub has_async_event: bool,
}

impl Ep {
    /// An RSP takes the unconnected EP (EP-8).
    pub fn reserve(&mut self) {
        self.set_state(EpState::Reserved);
    }

    /// A connection request takes it: that of its RSP, or the one that the provider has made it for (EP-20, EP-21).
    pub fn join_request(&mut self) {
        self.set_state(if self.state == EpState::Reserved { EpState::Passive } else { EpState::Tentative });
    }

    /// Its RSP or its request lets it go (EP-9, EP-12).
    pub fn release(&mut self) {
        debug_assert!(!self.state.is_open());
        self.set_state(EpState::Unconnected);
    }

    /// While an RSP or a request has it, it cannot be freed (EP-16).
    pub fn check_can_free(&self) -> Result<()> {
        let is_taken = matches!(self.state, EpState::Reserved | EpState::Passive | EpState::Tentative);
        if is_taken { Err(self.state.refusal("released by its RSP or request first")) } else { Ok(()) }
    }

    /// The queues that the transport has to make for a connection, which needs a PZ and a connection EVD (EP-2, CR-3).
    pub fn queue_spec(&self, srq: Option<SrqId>) -> Result<QueueSpec> {
        let zone = self.config.zone.ok_or_else(|| refused!(Kind::Pz.invalid(), "the EP has no PZ"))?;
        let has_evd = self.config.links.connect_evd != EvdRef::None;
        ensure!(has_evd, Error::InvalidHandle(DAT_INVALID_HANDLE_EVD_CONN), "the EP has no connection EVD");
        // An adapter cannot make an empty receive queue.
        let (limits, least) = (&self.config.limits, u32::from(srq.is_none()));
        Ok(QueueSpec {
            zone,
            srq,
            max_requests: limits.requests,
            max_recvs: limits.recvs.max(least),
            max_request_segments: limits.send_segments.max(limits.read_segments).max(limits.write_segments),
            max_recv_segments: limits.recv_segments.max(least),
            max_reads_in: limits.reads_in,
            max_reads_out: limits.reads_out,
            solicited_wait: limits.recv_notification == Notification::Solicited,
        })
    }

    /// The transport is about to make the queues, for a connect or else for an accept. Returns the old state, for
    /// [`Ep::undo_open`]. Only a reliable connection has a handshake.
    pub fn open(&mut self, is_connect: bool) -> EpState {
        let state = match is_connect {
            _ if !self.is_rc() => EpState::Connected,
            true => EpState::Active,
            false => EpState::CompletionPending,
        };
        let before = self.state;
        self.connection.is_reached = false;
        self.set_state(state);
        before
    }

    /// The transport has refused, and a refused call changes nothing (GEN-6).
    pub fn undo_open(&mut self, before: EpState) {
        self.connection.ending = None;
        self.set_state(before);
    }

    pub fn set_remote(&mut self, address: SocketAddr, qualifier: u64) {
        self.connection.remote = Some((address, qualifier));
        self.connection.c_address.set_address(address);
    }

    pub fn set_local_qual(&mut self, qualifier: u64) {
        self.connection.local_qual = qualifier;
    }

    /// Its own qualifier, and the peer's address and qualifier.
    pub fn ends(&self) -> (u64, Option<(SocketAddr, u64)>) {
        (self.connection.local_qual, self.connection.remote)
    }

    /// The peer that `dat_ep_dup_connect` connects another EP to (EP-35).
    pub fn connected_peer(&self) -> Result<(SocketAddr, u64)> {
        let peer = self.connection.remote.filter(|_| self.state == EpState::Connected);
        peer.ok_or_else(|| self.state.refusal("connected to serve as connected_ep"))
    }

    /// Sets when the attempt times out, and returns the time that was set before.
    pub fn replace_deadline(&mut self, deadline: Option<Instant>) -> Option<Instant> {
        std::mem::replace(&mut self.connection.deadline, deadline)
    }

    /// The peer's host has answered, though its consumer may not have.
    pub fn set_reached(&mut self, local_port: u16) {
        (self.connection.is_reached, self.connection.local_qual) = (true, local_port.into());
    }

    /// Why the attempt ends if its time is up now (EP-24, EP-25).
    pub fn timeout_ending(&self) -> Ending {
        if self.connection.is_reached { Ending::TimedOut } else { Ending::Unreachable }
    }

    /// Whether a handshake is under way that can still succeed.
    pub fn is_connecting(&self) -> bool {
        matches!(self.state, EpState::Active | EpState::CompletionPending) && !self.is_ending()
    }

    /// The handshake has succeeded (EP-22, EP-27). Returns the event's private data, which only the active side has (CR-9).
    pub fn establish(&mut self, data: &[u8]) -> CSlice {
        let is_active = self.state == EpState::Active;
        self.set_state(EpState::Connected);
        if !is_active {
            return CSlice::default();
        }
        self.connection.c_data.set_data(data);
        self.connection.c_data.as_c()
    }

    /// Keeps the private data of a reject for the event, unless the attempt has already failed in another way.
    pub fn keep_reject_data(&mut self, data: &[u8]) {
        if !self.is_ending() {
            self.connection.c_data.set_data(data);
        }
    }

    /// `dat_ep_disconnect` (EP-13, EP-14, EP-44, EP-45).
    pub fn disconnect(&mut self, is_graceful: bool) -> Result<Disconnect> {
        match self.state {
            EpState::Disconnected => Ok(Disconnect::Nothing),
            EpState::DisconnectPending if is_graceful => Ok(Disconnect::Nothing),
            // Programs disconnect every EP at the end, also one of a service type that has no connections.
            EpState::Unconnected if !self.is_rc() => Ok(Disconnect::Nothing),
            state if !state.is_open() => Err(state.refusal("connecting, connected or disconnected")),
            EpState::Connected if is_graceful => {
                self.connection.is_graceful = true;
                self.set_state(EpState::DisconnectPending);
                Ok(Disconnect::Graceful)
            }
            _ => {
                (self.connection.ending, self.connection.is_graceful) = (Some(Ending::Disconnected), false);
                self.update_short_cuts();
                Ok(Disconnect::Abrupt)
            }
        }
    }

    /// Notes why the connection or the attempt is over, and returns true. Only the first cause counts: a later one
    /// returns false.
    pub fn begin_ending(&mut self, ending: Ending) -> bool {
        let is_news = self.state.is_open() && !self.is_ending();
        if is_news {
            self.connection.ending = Some(ending);
            self.update_short_cuts();
        }
        is_news
    }

    /// Whether it is between [`Ep::begin_ending`] and [`Ep::end`].
    pub fn is_ending(&self) -> bool {
        self.connection.ending.is_some()
    }

    /// Whether it is ending, and by something other than a disconnect.
    pub fn is_broken(&self) -> bool {
        self.connection.ending.is_some_and(|ending| ending != Ending::Disconnected)
    }

    /// The transport has closed the connection (EP-23 to EP-26, EP-28 to EP-32). `is_abrupt` says that the cause
    /// is the consumer's own abrupt disconnect, whose event is DISCONNECTED in any state.
    pub fn end(&mut self, is_abrupt: bool) -> Ended {
        let (state, ending) = (self.state, self.connection.ending.take().unwrap_or(Ending::Broken));
        if ending != Ending::Disconnected {
            log::info!("EP {}: its connection ends in state {state:?}: {ending:?}", self.handle.index);
        }
        let number = match (state, ending) {
            _ if is_abrupt => DAT_CONNECTION_EVENT_DISCONNECTED,
            (EpState::Active, Ending::Rejected) => DAT_CONNECTION_EVENT_PEER_REJECTED,
            (EpState::Active, Ending::Unreachable) => DAT_CONNECTION_EVENT_UNREACHABLE,
            (EpState::Active, Ending::TimedOut) => DAT_CONNECTION_EVENT_TIMED_OUT,
            (EpState::Active, _) => DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
            (EpState::CompletionPending, _) => DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
            (_, Ending::Disconnected) => DAT_CONNECTION_EVENT_DISCONNECTED,
            _ => DAT_CONNECTION_EVENT_BROKEN,
        };
        self.connection.is_graceful = false;
        self.set_state(EpState::Disconnected);
        let is_rejected = number == DAT_CONNECTION_EVENT_PEER_REJECTED;
        Ended {
            number,
            data: if is_rejected { self.connection.c_data.as_c() } else { CSlice::default() },
            is_unexpected: state == EpState::Connected && !is_abrupt,
            has_async_event: ending == Ending::Violated || (self.has_srq() && state.is_connected()),
        }
    }

    /// `dat_ep_reset` (EP-15). Says whether there was anything to reset. Completions stay on their EVDs (EP-48).
    pub fn reset(&mut self) -> Result<bool> {
        if self.state == EpState::Unconnected {
            return Ok(false);
        }
        self.state.must_be(EpState::Disconnected)?;
        (self.connection.remote, self.connection.local_qual) = (None, 0);
        self.set_state(EpState::Unconnected);
        Ok(true)
    }

    fn set_state(&mut self, state: EpState) {
        log::trace!("EP {}: {:?} -> {state:?}", self.handle.index, self.state);
        self.state = state;
        self.update_short_cuts();
    }
}
