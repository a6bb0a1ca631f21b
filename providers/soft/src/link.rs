//! What the adapter asks of a link, and what it gives one.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use rudapl_core::{
    Access, BRIEF_RECV_TIMEOUT, Bind, Claim, Close, Ending, Fault, Host, Incoming, ListenerId, Qp, Refusal,
    Remote, RequestId,
};
use rustc_hash::FxHashMap;

use crate::config::Config;
use crate::datagram::{self, Lookups};
use crate::keys::{Denial, Owner};
use crate::reactor::{Part, Reactor};
use crate::registrar::Keys;
use crate::span::Span;

/// A link's name for a connection, or for a request that waits for an answer.
pub type Conn = u32;

/// The most private data that a link carries in any direction: the consumer's, and a lookup's header.
pub const MAX_HANDSHAKE_DATA: usize = MAX_PRIVATE_DATA + datagram::HEADER;
/// The most private data of a consumer.
pub const MAX_PRIVATE_DATA: usize = 256;
/// The most segments of one transfer.
pub const MAX_SEGMENTS: u32 = 64;

/// The endpoint behind a connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// For [`Cx`] and, once established, for the host. A lookup has one that only `Cx` knows, and never gets further
    /// than the handshake.
    pub qp: Qp,
    pub owner: Owner,
    pub max_reads_out: u32,
    pub max_requests: u32,
}

/// Why a link could not start to connect.
#[derive(Debug)]
pub enum DialError {
    /// Nobody listens, or not for this link. The adapter tries another, and again for a while.
    NoListener,
    /// There is no route.
    Unreachable,
    /// The system lacks something. On shm, `WouldBlock` is a full backlog, and `ConnectionRefused` a listener of
    /// another user.
    System(io::Error),
}

/// One way to reach peers. Its calls mirror [`rudapl_core::Transport`]'s.
///
/// A connection exists from `dial` or `accept` until `close`, even after its end has been reported.
pub trait Link {
    /// Returns the port, which is chosen if `port` is 0.
    fn listen(&mut self, common: &Common, listener: ListenerId, port: u16) -> io::Result<u16>;
    /// Does nothing for a listener that it does not have.
    fn unlisten(&mut self, common: &Common, listener: ListenerId);
    /// Makes one attempt. It reports through [`Cx`]'s handshake calls, and not from inside this one.
    fn dial(&mut self, cx: &mut Cx<'_>, setup: Setup, to: SocketAddr, data: &[u8])
    -> Result<Conn, DialError>;
    /// After an error the request is still unanswered.
    fn accept(&mut self, cx: &mut Cx<'_>, request: Conn, setup: Setup, data: &[u8]) -> io::Result<Conn>;
    fn reject(&mut self, cx: &mut Cx<'_>, request: Conn, data: Option<&[u8]>);
    /// `commons` are this device's and the other's. After an error the request is still here.
    fn move_request(&mut self, request: Conn, to: &mut Self, commons: (&Common, &Common))
    -> io::Result<Conn>;
    fn close(&mut self, cx: &mut Cx<'_>, conn: Conn, how: Close);

    fn posted(&mut self, cx: &mut Cx<'_>, conn: Conn);
    /// See [`rudapl_core::Transport::finish_sending`].
    fn finish_sending(&mut self, _cx: &mut Cx<'_>, _conn: Conn) -> bool {
        true
    }
    fn recv_posted(&mut self, cx: &mut Cx<'_>, conn: Conn);
    /// A message has waited too long for a Recv: breaks the connection, with [`Fault::ReceiverNotReady`] for the sender.
    fn give_up(&mut self, cx: &mut Cx<'_>, conn: Conn);
    /// The key has left the table. Once this returns, the link reaches no memory through it.
    fn revoked(&mut self, cx: &mut Cx<'_>, key: u32);

    fn poll(&mut self, cx: &mut Cx<'_>) -> bool;
    /// A descriptor that the link gave the reactor is readable. The token may be stale.
    fn ready(&mut self, cx: &mut Cx<'_>, token: u64);
    /// Runs timers, at every service. Says whether it did anything.
    fn tick(&mut self, cx: &mut Cx<'_>, now: Instant) -> bool;
    /// Says whether the device may sleep.
    fn arm(&mut self, cx: &mut Cx<'_>) -> bool;
    fn deadline(&self) -> Option<Instant>;
    fn shutdown(&mut self, _cx: &mut Cx<'_>) {}
}

/// What the links of a device share.
pub struct Common {
    pub config: Config,
    pub keys: Arc<Keys>,
    pub reactor: Reactor,
    pub lookups: Lookups,
    /// What the adapter does when the link has returned.
    pub actions: Vec<LinkAction>,
    /// When each message that waits for a Recv gives up, if they ever do.
    pub stalls: FxHashMap<Qp, Instant>,
}

#[derive(Clone, Copy, Debug)]
pub enum LinkAction {
    Revoke(u32),
    Redial(Qp),
    RedialWithoutShm(Qp),
    Answered(Qp),
    EndLookup(Qp),
}

/// The context of one call to a link.
pub struct Cx<'a> {
    pub host: &'a mut Host,
    pub common: &'a mut Common,
}

impl Cx<'_> {
    /// The memory that a peer of `owner` names.
    #[inline]
    pub fn reach(
        &self,
        owner: Owner,
        remote: Remote,
        length: u32,
        access: Access,
    ) -> Result<Span<'_>, Denial> {
        let address = self.common.keys.check(owner, remote, length, access)?;
        // SAFETY: the consumer has registered the range for this. `dat_lmr_free` waits for the device's lock, which is
        // held while the `Host` is borrowed.
        Ok(unsafe { Span::new(std::ptr::with_exposed_provenance_mut(address as usize), length as usize) })
    }

    /// Reports a request, which is answered by `accept` or `reject`.
    pub fn requested(
        &mut self,
        part: Part,
        request: Conn,
        listener: ListenerId,
        remote: SocketAddr,
        data: &[u8],
    ) {
        let id = request_id(part, request);
        let inner = self.common.lookups.note_request(id, remote, data);
        self.host.requested(Incoming {
            id,
            listener,
            remote,
            data: inner.unwrap_or(data),
            datagram: inner.is_some(),
        });
    }

    /// The listener's host has taken the connection.
    pub fn reached(&mut self, qp: Qp, local_port: u16) {
        if !Lookups::is_lookup(qp) {
            self.host.reached(qp, local_port);
        }
    }

    /// Nobody listens. The adapter closes the connection, and may dial again.
    pub fn no_listener(&mut self, qp: Qp) {
        self.common.actions.push(LinkAction::Redial(qp));
    }

    /// The handshake has finished. Returns whether the connection is to carry data.
    pub fn established(&mut self, qp: Qp, data: &[u8]) -> bool {
        if Lookups::is_lookup(qp) {
            self.ended(qp, Ending::Refused);
            return false;
        }
        self.common.actions.push(LinkAction::Answered(qp));
        self.host.established(qp, data);
        true
    }

    /// The peer's consumer has rejected the request.
    pub fn rejected(&mut self, qp: Qp, data: &[u8]) {
        if Lookups::is_lookup(qp) { self.end_lookup(qp, Ok(data)) } else { self.host.rejected(qp, data) }
    }

    /// The connection or the attempt is over.
    pub fn ended(&mut self, qp: Qp, ending: Ending) {
        if Lookups::is_lookup(qp) { self.end_lookup(qp, Err(ending)) } else { self.host.ended(qp, ending) }
    }

    fn end_lookup(&mut self, qp: Qp, answer: Result<&[u8], Ending>) {
        self.common.lookups.finish(self.host, qp, answer);
        self.common.actions.push(LinkAction::EndLookup(qp));
    }

    /// [`Host::claim`], with the bound on waiting.
    #[inline(always)]
    pub fn claim(&mut self, qp: Qp) -> Claim {
        let claim = self.host.claim(qp);
        if claim == Claim::Wait {
            self.note_stall(qp);
        }
        claim
    }

    #[cold]
    fn note_stall(&mut self, qp: Qp) {
        if let Some(patience) = self.common.config.patience {
            self.common.stalls.entry(qp).or_insert_with(|| Instant::now() + patience);
            self.host.rearm();
        }
    }

    /// The peer has left, and Sends that it has completed wait for Recvs. See [`Host::await_recvs`].
    ///
    /// `is_counted_on` says that the sender may know that one of them has completed. If it left without learning
    /// of that, or has died, a program that asks for the connection's end is kept waiting only briefly.
    pub fn await_recvs(&mut self, qp: Qp, is_counted_on: bool, ending: Ending) {
        // DAPL_RNR_RETRY bounds a sender's wait, and there is no sender any more.
        self.common.stalls.remove(&qp);
        let timeout = if is_counted_on { self.common.config.recv_timeout } else { BRIEF_RECV_TIMEOUT };
        self.host.await_recvs(qp, timeout, ending);
    }

    /// Carries out a bind. The old key is out of use on every link before the consumer hears of it.
    pub fn bind(&mut self, owner: Owner, bind: &Bind) -> Result<(), Fault> {
        if let Some(old) = self.common.keys.unbind(bind.window) {
            self.revoke(old).map_err(|_| Fault::BindFailed)?;
        }
        // Another device may have bound it meanwhile.
        let other = self.common.keys.bind(owner, bind).map_err(|_| Fault::BindFailed)?;
        other.map(|key| self.revoke(key));
        Ok(())
    }

    /// Revokes the key of a Send with invalidate, likewise.
    pub fn invalidate(&mut self, owner: Owner, key: u32) -> Result<(), Denial> {
        self.common.keys.invalidate(owner, key)?;
        self.revoke(key)
    }

    /// Takes a key that has left the table out of use. Fails if a local peer may still be copying with it.
    fn revoke(&mut self, key: u32) -> Result<(), Denial> {
        self.common.actions.push(LinkAction::Revoke(key));
        if self.common.keys.copiers.stop(key) { Ok(()) } else { Err(Denial::Key) }
    }
}

/// Logs that a connection has ended with `count` messages that never found a Recv.
pub fn log_dropped(qp: Qp, count: u32) {
    if count > 0 {
        log::warn!("EP {qp}: its connection has ended, and {count} messages that found no Recv are dropped");
    }
}

/// Core's name for a link's request.
pub fn request_id(part: Part, request: Conn) -> RequestId {
    (part as u64) << 32 | u64::from(request)
}

/// Logs an error of the system, and says what it means to core.
pub fn refusal(doing: &str, error: &io::Error) -> Refusal {
    let refusal = match error.kind() {
        io::ErrorKind::AddrInUse => return Refusal::PortInUse,
        io::ErrorKind::PermissionDenied => Refusal::PortDenied,
        io::ErrorKind::AddrNotAvailable => Refusal::Address,
        _ => Refusal::Resources,
    };
    rudapl_provider::log_cause(format_args!("cannot {doing}: {}", rudapl_provider::explain(error)));
    refusal
}
