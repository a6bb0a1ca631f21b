//! Listening, and the handshake that makes a [`Channel`].

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rudapl_core::{Ending, ListenerId, Qp};
use rudapl_provider::fork::Fd;

use super::bell::SLOTS;
use super::channel::{Channel, Wire};
use super::copiers::Copier;
use super::handshake::{ACCEPT, CONFIRM, Identity, Message, OTHER_USER, REJECT, REQUEST, Received, Socket};
use super::layout::BROKEN;
use super::peer::Peer;
use super::{Entry, LISTENER, Shm};
use crate::link::{Common, Conn, Cx, DialError, LinkAction, Setup};
use crate::mapping::{Mapping, Mode};
use crate::reactor::Part;
use crate::registrar::Keys;

/// Linux's range of ephemeral ports.
const PORTS: std::ops::Range<u64> = 32768..61000;
/// How long a listener rests when there is no descriptor for what it would accept.
const REST: Duration = Duration::from_millis(100);
/// How long a handshake waits for the kernel to take its descriptors.
const RETRY: Duration = Duration::from_millis(2);

pub struct Listener {
    /// This version's, and the one that reserves the port.
    sockets: [Socket; 2],
    port: u16,
}

impl Listener {
    /// With TCP to turn to, a requester of another version must find nobody. Without, it is told why it is refused.
    fn listening(&self, common: &Common) -> &[Socket] {
        &self.sockets[..if common.config.tcp { 1 } else { 2 }]
    }

    fn watch(&self, common: &Common, id: ListenerId) -> io::Result<()> {
        let add = |socket| common.reactor.add(socket, Part::Shm, LISTENER | u64::from(id));
        self.listening(common).iter().try_for_each(add).inspect_err(|_| self.unwatch(common))
    }

    pub fn unwatch(&self, common: &Common) {
        self.listening(common).iter().for_each(|socket| common.reactor.remove(socket));
    }

    fn accept(&self, common: &Common) -> io::Result<Option<Socket>> {
        self.listening(common).iter().find_map(|socket| socket.accept().transpose()).transpose()
    }
}

/// How far a handshake has got.
pub enum Stage {
    /// The requester waits for an answer.
    Dialled(Setup),
    /// The listener on this port waits for the request.
    Greeted(ListenerId, u16),
    /// The consumer has the request.
    Requested,
    /// The acceptor has yet to send its answer, and the connection's memory.
    Accepting(Setup, Offered, Fd, Box<Message>),
    /// The acceptor waits for the confirmation.
    Accepted(Setup, Offered),
    /// The requester has yet to send that.
    Confirming(Box<Joint>, Box<Message>),
    /// Its end has been reported.
    Over,
}

/// Memory that the requester has been sent. That may be connected, and copying, before this side hears of it.
pub struct Offered(Option<Arc<Copier>>, Arc<Keys>);

impl Drop for Offered {
    /// No channel came of it, so the requester's copies are stopped as when one is closed.
    fn drop(&mut self) {
        let Some(copier) = &self.0 else { return };
        copier.shared.sides[1].status.closed.store(BROKEN, SeqCst);
        copier.wait_for_stores();
        self.1.copiers.shut(copier);
    }
}

/// All that makes a connection.
pub struct Joint {
    setup: Setup,
    copier: Arc<Copier>,
    peer: Arc<Peer>,
    /// The peer's.
    message: Box<Message>,
}

fn any_port() -> u16 {
    (PORTS.start + rudapl_provider::random() % (PORTS.end - PORTS.start)) as u16
}

impl Shm {
    pub(super) fn open_listener(&mut self, common: &Common, id: ListenerId, wanted: u16) -> io::Result<u16> {
        let port = if wanted == 0 { any_port() } else { wanted };
        let address = (common.config.address, port).into();
        let reserved = Socket::reserve(address, !common.config.tcp)?;
        let listener = Listener { sockets: [Socket::listen(address)?, reserved], port };
        listener.watch(common, id)?;
        self.listeners.insert(id, listener);
        Ok(port)
    }

    /// Watches the socket of the entry that is added next.
    pub(super) fn watch_next(&self, common: &Common, socket: &Socket) -> io::Result<()> {
        if self.entries.len() >= SLOTS {
            return Err(io::Error::other("there are too many local connections"));
        }
        common.reactor.add(socket, Part::Shm, self.entries.vacant_key() as u64)
    }

    fn add(&mut self, common: &Common, socket: Socket, stage: Stage) -> io::Result<Conn> {
        self.watch_next(common, &socket)?;
        Ok(self.entries.insert(Entry::Pending(socket, stage)) as Conn)
    }

    pub(super) fn request(
        &mut self,
        cx: &mut Cx<'_>,
        setup: Setup,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<Conn, DialError> {
        let socket = Socket::connect(to)?;
        // There is no such port; programs only expect the requester to have one.
        let port = any_port();
        let request = Message::new(REQUEST, data).from((cx.common.config.address, port).into());
        if socket.send(&request, &[]).is_err() {
            let is_told = matches!(socket.receive(), Received::Message(said, _) if said.kind == OTHER_USER);
            let refused = DialError::System(io::ErrorKind::ConnectionRefused.into());
            return Err(if is_told { refused } else { DialError::NoListener });
        }
        let conn = self.add(cx.common, socket, Stage::Dialled(setup)).map_err(DialError::System)?;
        cx.reached(setup.qp, port);
        Ok(conn)
    }

    pub(super) fn greet(&mut self, cx: &mut Cx<'_>, id: ListenerId) {
        let Some(listener) = self.listeners.get(&id) else { return };
        let stage = Stage::Greeted(id, listener.port);
        let added = match listener.accept(cx.common) {
            Ok(Some(socket)) if socket.is_same_user() => self.add(cx.common, socket, stage),
            Ok(Some(socket)) => {
                log::info!("port {}: a local requester is another user's, and needs TCP", listener.port);
                // It fails only if the requester has seen that for itself.
                let _ = socket.send(&Message::new(OTHER_USER, &[]), &[]);
                return;
            }
            Ok(None) => return,
            Err(error) => {
                listener.unwatch(cx.common);
                self.resting.push((Instant::now() + REST, id));
                cx.host.rearm();
                Err(error)
            }
        };
        match added {
            Ok(conn) => self.shake(cx, conn),
            Err(error) => log::error!("cannot take a local connection: {}", rudapl_provider::explain(&error)),
        }
    }

    pub(super) fn wake_listeners(&mut self, common: &Common, now: Instant) {
        self.resting.retain_mut(|(until, id)| {
            let Some(listener) = self.listeners.get(id) else { return false };
            if now < *until {
                return true;
            }
            *until = now + REST;
            listener.unwatch(common);
            listener.watch(common, *id).is_err()
        });
    }

    fn introduction(&self, kind: u16, data: &[u8], conn: Conn, setup: &Setup) -> Message {
        let mut message = Message::new(kind, data);
        message.identity = Identity {
            pid: std::process::id(),
            slot: conn,
            far_pid: self.entries.get(conn as usize).map_or(0, |entry| entry.socket().peer_pid()).into(),
            zone: setup.owner.zone,
            connection: setup.owner.connection,
            probe_address: std::ptr::from_ref(&*self.probe).expose_provenance() as u64,
            probe_value: *self.probe,
        };
        message
    }

    pub(super) fn answer(
        &mut self,
        cx: &mut Cx<'_>,
        conn: Conn,
        setup: Setup,
        data: &[u8],
    ) -> io::Result<Conn> {
        let message = Box::new(self.introduction(ACCEPT, data, conn, &setup));
        let Some(Entry::Pending(socket, stage)) = self.entries.get_mut(conn as usize) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        if !matches!(stage, Stage::Requested) {
            // EP-33.
            cx.ended(setup.qp, Ending::Refused);
            return Ok(conn);
        }
        let (shared, fd) = Mapping::create(c"rudapl-connection", Mode::Write)?;
        let keys = &cx.common.keys;
        let copier = keys.copiers.add(&self.bell, conn, shared, 0, socket);
        *stage = Stage::Accepting(setup, Offered(Some(copier), keys.clone()), fd, message);
        self.hand_over(cx, conn);
        Ok(conn)
    }

    /// Sends the message that carries this side's descriptors. Returns `false` if that has to wait.
    ///
    /// The kernel lets all of a user's processes together have only `ulimit -n` descriptors on their way, which the
    /// start of a parallel job soon reaches. There is room again as soon as some are received.
    fn hand_over(&mut self, cx: &mut Cx<'_>, conn: Conn) -> bool {
        let Some(Entry::Pending(socket, stage)) = self.entries.get_mut(conn as usize) else { return true };
        let (bell, keys) = (self.bell_fd.as_fd(), cx.common.keys.fd());
        let (qp, sent) = match stage {
            Stage::Accepting(setup, _, fd, message) => {
                (setup.qp, socket.send(message, &[bell, keys, fd.as_fd()]))
            }
            Stage::Confirming(joint, message) => (joint.setup.qp, socket.send(message, &[bell, keys])),
            _ => return true,
        };
        let code = sent.as_ref().err().and_then(io::Error::raw_os_error);
        if code == Some(libc::ETOOMANYREFS) {
            self.postponed.push_back(conn);
            self.retry.get_or_insert_with(|| {
                log::info!("a connection waits: this user has `ulimit -n` descriptors on their way already");
                cx.host.rearm();
                Instant::now() + RETRY
            });
            return false;
        }
        match (sent, std::mem::replace(stage, Stage::Over)) {
            (Ok(()), Stage::Accepting(setup, shared, ..)) => {
                *stage = Stage::Accepted(setup, shared);
                self.unconfirmed.insert(conn);
            }
            (Ok(()), Stage::Confirming(joint, _)) => self.establish(cx, conn, *joint, false),
            (Ok(()), _) => {}
            // EP-33.
            (Err(_), _) if matches!(code, Some(libc::EPIPE | libc::ECONNRESET)) => {
                cx.ended(qp, Ending::Refused)
            }
            (Err(error), _) => give_up(cx, qp, &error),
        }
        true
    }

    /// Tries the postponed handshakes again, and says whether any went on.
    pub(super) fn resume_handshakes(&mut self, cx: &mut Cx<'_>, now: Instant) -> bool {
        if self.retry.is_none_or(|retry| now < retry) {
            return false;
        }
        let waiting = self.postponed.len();
        while self.postponed.pop_front().is_some_and(|conn| self.hand_over(cx, conn)) {}
        self.retry = (!self.postponed.is_empty()).then(|| now + RETRY);
        self.postponed.len() < waiting
    }

    /// Reads what has come on the socket of a handshake.
    pub(super) fn shake(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        let Some(Entry::Pending(socket, stage)) = self.entries.get_mut(conn as usize) else { return };
        let received = socket.receive();
        let is_other_version = matches!(received, Received::OtherVersion);
        let message = match received {
            Received::Nothing | Received::Wake => return,
            Received::Message(message, fds) => Some((message, fds)),
            Received::OtherVersion | Received::End => None,
        };
        self.unconfirmed.remove(&conn);
        let kind = message.as_ref().map(|(message, _)| message.kind);
        let is_listening = |id, port| self.listeners.get(&id).is_some_and(|listener| listener.port == port);
        let (setup, joined) = match (std::mem::replace(stage, Stage::Over), kind.zip(message)) {
            (Stage::Greeted(id, port), Some((REQUEST, (message, _)))) if is_listening(id, port) => {
                *stage = Stage::Requested;
                return cx.requested(Part::Shm, conn, id, message.sender(), message.data());
            }
            (Stage::Greeted(..), _) => {
                if is_other_version {
                    // The requester logs the version of whatever it gets.
                    let _ = socket.send(&Message::new(REJECT, &[]), &[]);
                }
                return self.remove(cx.common, conn);
            }
            (Stage::Dialled(setup), Some((OTHER_USER, _))) => {
                cx.common.reactor.remove(socket);
                return cx.common.actions.push(LinkAction::RedialWithoutShm(setup.qp));
            }
            (Stage::Dialled(setup), Some((ACCEPT, (message, fds)))) => {
                (setup, self.join(cx, conn, setup, None, message, &fds))
            }
            (Stage::Accepted(setup, shared), Some((CONFIRM, (message, fds)))) => {
                (setup, self.join(cx, conn, setup, Some(shared), message, &fds))
            }
            (Stage::Dialled(setup), Some((REJECT, (message, _)))) => {
                cx.common.reactor.remove(socket);
                return cx.rejected(setup.qp, message.data());
            }
            (Stage::Confirming(joint, _), _) => {
                cx.common.reactor.remove(socket);
                return cx.ended(joint.setup.qp, Ending::Refused);
            }
            (Stage::Dialled(setup) | Stage::Accepting(setup, ..) | Stage::Accepted(setup, _), _) => {
                cx.common.reactor.remove(socket);
                return cx.ended(setup.qp, Ending::Refused);
            }
            (Stage::Requested | Stage::Over, _) => return cx.common.reactor.remove(socket),
        };
        if let Err(error) = joined {
            give_up(cx, setup.qp, &error);
        }
    }

    /// Maps what the peer has sent. The acceptor has the connection's memory already.
    fn join(
        &mut self,
        cx: &mut Cx<'_>,
        conn: Conn,
        setup: Setup,
        own: Option<Offered>,
        message: Box<Message>,
        fds: &[Fd],
    ) -> io::Result<()> {
        let (is_acceptor, far) = (own.is_some(), &message.identity);
        let (bell, keys, adopted) = match (fds, is_acceptor) {
            ([bell, keys], true) => (bell, keys, None),
            ([bell, keys, shared], false) => (bell, keys, Some(Mapping::adopt(shared, Mode::Write)?)),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent the wrong descriptors")),
        };
        let name = (self.entries[conn as usize].socket().peer_pid(), far.probe_value);
        let peer = match self.peers.get(&name).and_then(std::sync::Weak::upgrade) {
            Some(peer) => peer,
            None => {
                let peer = Arc::new(Peer::new(far, name.0, bell, keys, cx.common.config.cross_process_copy)?);
                if self.peers.len() == self.peers.capacity() {
                    self.peers.retain(|_, peer| peer.strong_count() > 0);
                }
                self.peers.insert(name, Arc::downgrade(&peer));
                peer
            }
        };
        let socket = self.entries[conn as usize].socket();
        let added = adopted.map(|shared| cx.common.keys.copiers.add(&self.bell, conn, shared, 1, socket));
        let copier = added.or_else(|| own?.0.take()).ok_or(io::ErrorKind::NotFound)?;
        let joint = Joint { setup, copier, peer, message };
        if is_acceptor {
            self.establish(cx, conn, joint, true);
            return Ok(());
        }
        let confirmation = Box::new(self.introduction(CONFIRM, &[], conn, &setup));
        if let Entry::Pending(_, stage) = &mut self.entries[conn as usize] {
            *stage = Stage::Confirming(Box::new(joint), confirmation);
        }
        self.hand_over(cx, conn);
        Ok(())
    }

    fn establish(&mut self, cx: &mut Cx<'_>, conn: Conn, joint: Joint, is_acceptor: bool) {
        let Joint { setup, copier, peer, message } = joint;
        if !cx.established(setup.qp, message.data()) {
            return;
        }
        let wire = Wire::new(copier, is_acceptor, setup, peer, &message.identity);
        self.entries[conn as usize] = Entry::Live(Box::new(Channel::new(wire)));
        self.heat(conn);
        cx.host.rearm();
    }
}

fn give_up(cx: &mut Cx<'_>, qp: Qp, error: &io::Error) {
    log::error!("cannot connect to a local peer: {}", rudapl_provider::explain(error));
    cx.ended(qp, Ending::Refused);
}
