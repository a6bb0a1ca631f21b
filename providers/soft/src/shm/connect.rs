//! Listening, and the handshake that makes a [`Channel`].

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rudapl_core::{Ending, ListenerId};
use rudapl_provider::fork::Fd;

use super::bell::SLOTS;
use super::channel::{Channel, Wire};
use super::handshake::{ACCEPT, CONFIRM, Identity, Message, REJECT, REQUEST, Received, Socket};
use super::layout::Connection;
use super::peer::Peer;
use super::{Entry, LISTENER, Shm};
use crate::link::{Common, Conn, Cx, DialError, Setup};
use crate::mapping::{Mapping, Mode};
use crate::reactor::Part;

/// Linux's range of ephemeral ports.
const PORTS: std::ops::Range<u64> = 32768..61000;
/// How long a listener rests when there is no descriptor for what it would accept.
const REST: Duration = Duration::from_millis(100);

pub struct Listener {
    pub socket: Socket,
    port: u16,
}

/// How far a handshake has got.
pub enum Stage {
    /// The requester waits for an answer.
    Dialled(Setup),
    /// The listener on this port waits for the request.
    Greeted(ListenerId, u16),
    /// The consumer has the request.
    Requested,
    /// The acceptor waits for the confirmation.
    Accepted(Setup, Mapping<Connection>),
    /// Its end has been reported.
    Over,
}

fn any_port() -> u16 {
    (PORTS.start + crate::random() % (PORTS.end - PORTS.start)) as u16
}

impl Shm {
    pub(super) fn open_listener(&mut self, common: &Common, id: ListenerId, wanted: u16) -> io::Result<u16> {
        let port = if wanted == 0 { any_port() } else { wanted };
        let socket = Socket::listen((common.config.address, port).into())?;
        common.reactor.add(&socket, Part::Shm, LISTENER | u64::from(id))?;
        self.listeners.insert(id, Listener { socket, port });
        Ok(port)
    }

    fn add(&mut self, common: &Common, socket: Socket, stage: Stage) -> io::Result<Conn> {
        if self.entries.len() >= SLOTS {
            return Err(io::Error::other("there are too many local connections"));
        }
        common.reactor.add(&socket, Part::Shm, self.entries.vacant_key() as u64)?;
        Ok(self.entries.insert(Entry::Pending(socket, stage)) as Conn)
    }

    pub(super) fn request(
        &mut self,
        cx: &mut Cx<'_>,
        setup: Setup,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<Conn, DialError> {
        let socket = Socket::connect(to).map_err(DialError::System)?.ok_or(DialError::NoListener)?;
        // There is no such port; programs only expect the requester to have one.
        let port = any_port();
        let request = Message::new(REQUEST, data).from((cx.common.config.address, port).into());
        socket.send(&request, &[]).map_err(|_| DialError::NoListener)?;
        let conn = self.add(cx.common, socket, Stage::Dialled(setup)).map_err(DialError::System)?;
        cx.reached(setup.qp, port);
        Ok(conn)
    }

    pub(super) fn greet(&mut self, cx: &mut Cx<'_>, id: ListenerId) {
        let Some(Listener { socket, port }) = self.listeners.get(&id) else { return };
        let stage = Stage::Greeted(id, *port);
        let added = match socket.accept() {
            Ok(Some(socket)) if socket.peer_pid().is_some() => self.add(cx.common, socket, stage),
            Ok(_) => return,
            Err(error) => {
                cx.common.reactor.remove(socket);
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
            let added = common.reactor.add(&listener.socket, Part::Shm, LISTENER | u64::from(*id));
            added.is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists)
        });
    }

    fn introduction(&self, kind: u16, data: &[u8], conn: Conn, setup: &Setup) -> Message {
        let mut message = Message::new(kind, data);
        message.identity = Identity {
            pid: std::process::id(),
            slot: conn,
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
        let message = self.introduction(ACCEPT, data, conn, &setup);
        let Some(Entry::Pending(socket, stage)) = self.entries.get_mut(conn as usize) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let (shared, fd) = Mapping::create(c"rudapl-connection", Mode::Write)?;
        match socket.send(&message, &[self.bell_fd.as_fd(), cx.common.keys.fd(), fd.as_fd()]) {
            Ok(()) if matches!(stage, Stage::Requested) => {
                *stage = Stage::Accepted(setup, shared);
                self.unconfirmed.insert(conn);
            }
            Err(error) if !matches!(error.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET)) => {
                return Err(error);
            }
            // EP-33.
            _ => {
                *stage = Stage::Over;
                cx.ended(setup.qp, Ending::Refused);
            }
        }
        Ok(conn)
    }

    /// Reads what has come on the socket of a handshake.
    pub(super) fn shake(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        let Some(Entry::Pending(socket, stage)) = self.entries.get_mut(conn as usize) else { return };
        let message = match socket.receive() {
            Received::Nothing | Received::Wake => return,
            Received::Message(message, fds) => Some((message, fds)),
            Received::End => None,
        };
        self.unconfirmed.remove(&conn);
        let kind = message.as_ref().map(|(message, _)| message.kind);
        let is_listening = |id, port| self.listeners.get(&id).is_some_and(|listener| listener.port == port);
        let (setup, joined) = match (std::mem::replace(stage, Stage::Over), kind.zip(message)) {
            (Stage::Greeted(id, port), Some((REQUEST, (message, _)))) if is_listening(id, port) => {
                *stage = Stage::Requested;
                return cx.requested(Part::Shm, conn, id, message.sender(), message.data());
            }
            (Stage::Greeted(..), _) => return self.remove(cx.common, conn),
            (Stage::Dialled(setup), Some((ACCEPT, (message, fds)))) => {
                (setup, self.join(cx, conn, setup, None, &message, &fds))
            }
            (Stage::Accepted(setup, shared), Some((CONFIRM, (message, fds)))) => {
                (setup, self.join(cx, conn, setup, Some(shared), &message, &fds))
            }
            (Stage::Dialled(setup), Some((REJECT, (message, _)))) => {
                cx.common.reactor.remove(socket);
                return cx.rejected(setup.qp, message.data());
            }
            (Stage::Dialled(setup) | Stage::Accepted(setup, _), _) => {
                cx.common.reactor.remove(socket);
                return cx.ended(setup.qp, Ending::Refused);
            }
            (Stage::Requested | Stage::Over, _) => return cx.common.reactor.remove(socket),
        };
        if let Err(error) = joined {
            log::error!("cannot connect to a local peer: {}", rudapl_provider::explain(&error));
            cx.ended(setup.qp, Ending::Refused);
        }
    }

    /// Finishes a handshake. The acceptor has the connection's memory already.
    fn join(
        &mut self,
        cx: &mut Cx<'_>,
        conn: Conn,
        setup: Setup,
        own: Option<Mapping<Connection>>,
        message: &Message,
        fds: &[Fd],
    ) -> io::Result<()> {
        let (is_acceptor, far) = (own.is_some(), &message.identity);
        let (bell, keys, shared) = match (fds, own) {
            ([bell, keys], Some(shared)) => (bell, keys, shared),
            ([bell, keys, shared], None) => (bell, keys, Mapping::adopt(shared, Mode::Write)?),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "it sent the wrong descriptors")),
        };
        let confirmation = self.introduction(CONFIRM, &[], conn, &setup);
        let entry = &mut self.entries[conn as usize];
        let name = (entry.socket().peer_pid().unwrap_or(0), far.probe_value);
        let peer = match self.peers.get(&name).and_then(std::sync::Weak::upgrade) {
            Some(peer) => peer,
            None => Arc::new(Peer::new(far, name.0, bell, keys, cx.common.config.cross_process_copy)?),
        };
        self.peers.retain(|_, peer| peer.strong_count() > 0);
        self.peers.insert(name, Arc::downgrade(&peer));
        if !is_acceptor {
            entry.socket().send(&confirmation, &[self.bell_fd.as_fd(), cx.common.keys.fd()])?;
        }
        if !cx.established(setup.qp, message.data()) {
            return Ok(());
        }
        // A slab hands out the key that it has just taken back.
        if let Entry::Pending(socket, _) = self.entries.remove(conn as usize) {
            let wire = Wire::new(shared, is_acceptor, setup, peer, far, socket);
            self.entries.insert(Entry::Live(Box::new(Channel::new(wire))));
        }
        self.heat(conn);
        cx.host.rearm();
        Ok(())
    }
}
