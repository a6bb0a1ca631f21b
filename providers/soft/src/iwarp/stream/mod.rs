//! An open connection: RDMAP between a socket and core's queues.

mod gather;
mod place;
mod receive;
mod replies;
mod send;

use std::net::SocketAddr;
use std::time::Duration;

use crate::keys::Owner;
use crate::link::{Cx, Setup};
use rudapl_core::{Close, Ending, Qp};
use rustix::event::epoll::EventFlags;

pub use self::receive::INBOX;
use self::receive::Receiver;
use self::send::Sender;
use super::Shared;
use super::linger::Linger;
use super::poller::{Alarm, Token};
use super::socket::{Delivery, Socket};
use super::wire::{Cause, Ready, Role, Terminate, Terms};

/// Linux's siw fails on bytes right behind the Reply, and never says that it is ready. Some servers speak first,
/// so its own first frame may never come.
const HOLD_FOR: Duration = Duration::from_secs(1);
/// Linux's siw misses a frame that comes while it is still accepting, until another follows.
const NUDGE_AFTER: Duration = Duration::from_millis(100);

/// A connection from its MPA Reply until core closes it.
pub struct Stream {
    token: Token,
    qp: Qp,
    owner: Owner,
    peer: SocketAddr,
    socket: Socket,
    crc: bool,
    state: State,
    /// The peer has sent a frame.
    heard: bool,
    tx: Sender,
    rx: Receiver,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// A responder sends nothing until the initiator has (RFC 5044 section 7.1.2), but see [`HOLD_FOR`].
    Listening,
    Open,
    /// The end is reported, and the peer is to be told why.
    Failed(Terminate),
    /// The end is reported, and the peer knows or is gone.
    Over,
}

impl Stream {
    pub fn new(
        token: Token,
        setup: &Setup,
        peer: SocketAddr,
        socket: Socket,
        terms: Terms,
        role: Role,
    ) -> Self {
        Self {
            token,
            qp: setup.qp,
            owner: setup.owner,
            peer,
            socket,
            crc: terms.crc,
            state: if role == Role::Responder { State::Listening } else { State::Open },
            heard: false,
            tx: Sender::new(setup, terms),
            rx: Receiver::new(terms.crc),
        }
    }

    /// The initiator has the Reply.
    pub fn start_active(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, ready: Option<Ready>) {
        if let Some(ready) = ready {
            self.send_ready(shared, cx, ready);
        }
        if ready == Some(Ready::Write) {
            shared.poller.set(cx.host, self.token, Alarm::Nudge, NUDGE_AFTER);
        }
        self.watch(shared, cx);
    }

    /// The responder has sent the Reply.
    pub fn start_passive(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, ready: Option<Ready>) {
        match ready {
            Some(_) => {
                shared.awaited.insert(self.token);
                shared.poller.set(cx.host, self.token, Alarm::Deadline, shared.settings.timeout);
            }
            None => {
                shared.poller.set(cx.host, self.token, Alarm::Release, HOLD_FOR);
                cx.established(self.qp, &[]);
            }
        }
        self.watch(shared, cx);
    }

    pub fn qp(&self) -> Qp {
        self.qp
    }

    /// Acts on what epoll reports, and says whether anything was read.
    pub fn ready(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, events: EventFlags) -> bool {
        let ended = events.intersects(EventFlags::RDHUP | EventFlags::HUP | EventFlags::ERR);
        if ended && self.rx.is_paused() {
            self.hung_up(shared, cx);
        }
        let read = (ended || events.contains(EventFlags::IN)) && self.receive(shared, cx);
        if ended || events.contains(EventFlags::OUT) {
            self.writable(shared, cx);
        }
        read
    }

    pub fn ring(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, alarm: Alarm) {
        match alarm {
            _ if self.is_over() => {}
            Alarm::Deadline => self.lost(cx, "it has not confirmed the connection"),
            Alarm::Confirm => self.confirm(shared, cx),
            Alarm::Watchdog => self.check_delivery(shared, cx),
            Alarm::Grace => self.check_grace(shared, cx),
            Alarm::Release => {
                self.state = State::Open;
                self.flush(shared, cx);
            }
            Alarm::Nudge if self.heard => {}
            Alarm::Nudge => self.send_ready(shared, cx, Ready::Write),
        }
    }

    /// Says goodbye. From here on no consumer memory is touched.
    pub fn close(mut self, shared: &mut Shared, cx: &mut Cx<'_>, how: Close) -> Option<Linger> {
        if how == Close::Disconnect && self.state == State::Open {
            self.receive_all(shared, cx);
        }
        let time = match (self.state, how) {
            (State::Over, Close::Disconnect) => {
                self.socket.finish();
                None
            }
            (State::Over, _) | (State::Listening, Close::Abort) => None,
            (State::Listening | State::Open, Close::Disconnect) => {
                self.writable(shared, cx);
                Some(Linger::AFTER_DISCONNECT)
            }
            (State::Open, Close::Abort) => {
                self.terminate(shared, cx, Terminate::new(Cause::LOCAL_FAILURE));
                Some(Linger::AFTER_ABORT)
            }
            (State::Failed(terminate), _) => {
                self.terminate(shared, cx, terminate);
                Some(Linger::AFTER_ABORT)
            }
        };
        shared.poller.cancel_all(self.token);
        shared.poller.forget(&mut self.socket);
        time.map(|time| Linger::new(self.socket, self.tx.backlog, time))
    }

    #[inline]
    fn is_over(&self) -> bool {
        matches!(self.state, State::Failed(_) | State::Over)
    }

    /// Brings epoll's interest up to date.
    fn watch(&mut self, shared: &Shared, cx: &mut Cx<'_>) {
        let mut interest = self.rx.interest();
        interest.set(EventFlags::OUT, self.tx.is_blocked());
        if let Err(error) = shared.poller.watch(&mut self.socket, self.token, interest) {
            self.lost(cx, format_args!("epoll cannot watch its socket: {error}"));
        }
    }

    /// TCP's keepalive finds a dead peer only while there is nothing to send.
    fn check_delivery(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        let timeout = shared.settings.timeout;
        match self.socket.delivery() {
            Delivery::Done => self.tx.rest(),
            Delivery::Silent(time) if time >= timeout * 4 / 5 => {
                self.lost(cx, format_args!("its host has not answered for {time:.1?}"));
            }
            _ => shared.poller.set(cx.host, self.token, Alarm::Watchdog, timeout / 10),
        }
    }

    /// Ends the connection, with nothing to tell the peer.
    #[cold]
    fn lost(&mut self, cx: &mut Cx<'_>, why: impl std::fmt::Display) {
        log::warn!("EP {}: the connection to {} is lost: {why}", self.qp, self.peer);
        self.state = State::Over;
        cx.ended(self.qp, Ending::Broken);
    }

    /// Ends the connection. The peer gets the Terminate when core closes it.
    #[cold]
    fn fail(&mut self, cx: &mut Cx<'_>, terminate: Terminate, ending: Ending) {
        if !self.is_over() {
            log::warn!("EP {}: terminating the connection to {}: {:?}", self.qp, self.peer, terminate.cause);
            self.state = State::Failed(terminate);
            cx.ended(self.qp, ending);
        }
    }
}
