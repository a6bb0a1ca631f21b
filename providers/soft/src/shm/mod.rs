//! The link to processes of the same user on this host.
//!
//! Each connection has rings in a memfd of its own, so a peer can damage only that. Connections with recent traffic
//! are *hot* and polled. The peer of a cold one sets its bit in the adapter's bell, so idle ones cost a poll nothing.

pub(crate) mod bell;
mod channel;
mod connect;
pub(crate) mod copiers;
mod delegate;
mod direct;
mod ending;
pub(crate) mod guard;
pub(crate) mod handshake;
mod idle;
pub(crate) mod layout;
mod mapped;
mod order;
mod peer;
mod pull;
mod receive;
pub(crate) mod record;
pub(crate) mod ring;
mod route_info;
mod send;
mod stores;
mod straight;
mod threads;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Weak;
use std::time::{Duration, Instant};

use rudapl_core::{Close, Ending, Fault, ListenerId, Remote, Source};
use rudapl_provider::fork::Fd;
use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use self::bell::Bell;
use self::channel::{Break, Channel};
use self::connect::{Listener, Stage};
use self::ending::Stragglers;
use self::handshake::{Message, REJECT, Received, Socket};
use self::idle::Watched;
use self::peer::Peer;
use crate::link::{Common, Conn, Cx, DialError, Link, Setup};
use crate::mapping::{Mapping, Mode};

/// Marks the token of a listener.
const LISTENER: u64 = 1 << 32;
/// A connection cools after this many services without work.
const IDLE_SERVICES: u8 = 4;
/// After this many polls that found work, with nothing posted between, messages are taken to be streaming in.
const STREAM: u32 = 4;
/// A reader that has caught up with a stream takes each cache line just before the writer needs it, which halves
/// the rate of both. So it lets the writer get this far ahead.
const WRITERS_LEAD: Duration = Duration::from_nanos(500);

pub struct Shm {
    hot: Vec<Conn>,
    /// Polls that have found work since the last post, and whether the last one did.
    stream: (u32, bool),
    /// A post has polled, and core has not heard that there was work.
    has_worked_in_post: bool,
    /// Room for [`Shm::take_turns`], so that it need not allocate.
    due_turns: Vec<Reverse<(i32, Conn)>>,
    /// A connection whose peer has hung up may be waiting for its turn.
    is_end_waiting: bool,
    entries: Slab<Entry>,
    bell: Mapping<Bell>,
    stragglers: Stragglers,
    bell_fd: Fd,
    listeners: FxHashMap<ListenerId, Listener>,
    resting: Vec<(Instant, ListenerId)>,
    /// Accepted connections whose confirmation has not been read.
    unconfirmed: BTreeSet<Conn>,
    /// Handshakes whose descriptors the kernel would not take, and when they are tried again.
    postponed: VecDeque<Conn>,
    retry: Option<Instant>,
    watched: Watched,
    peers: FxHashMap<(u32, u64), Weak<Peer>>,
    probe: Box<u64>,
}

enum Entry {
    Pending(Socket, Stage),
    Live(Box<Channel>),
}

impl Entry {
    fn socket(&self) -> &Socket {
        match self {
            Self::Pending(socket, _) => socket,
            Self::Live(channel) => &channel.wire.copier.socket,
        }
    }
}

#[inline(always)]
fn channel(entries: &mut Slab<Entry>, conn: Conn) -> Option<&mut Channel> {
    match entries.get_mut(conn as usize)? {
        Entry::Live(channel) => Some(channel),
        Entry::Pending(..) => None,
    }
}

#[cold]
fn let_writer_get_ahead() {
    let start = Instant::now();
    while start.elapsed() < WRITERS_LEAD {
        std::hint::spin_loop();
    }
}

impl Shm {
    /// Why this process can never make a connection's memory, if it cannot.
    pub fn obstacle() -> Option<String> {
        let error = Mapping::<layout::Connection>::create(c"rudapl-trial", Mode::Write).err()?;
        let lasts = matches!(error.kind(), io::ErrorKind::Unsupported | io::ErrorKind::FileTooLarge);
        lasts.then(|| rudapl_provider::explain(&error))
    }

    pub fn new() -> io::Result<Self> {
        let (bell, bell_fd) = Mapping::create(c"rudapl-bell", Mode::Write)?;
        Ok(Self {
            hot: Vec::new(),
            stream: (0, false),
            has_worked_in_post: false,
            due_turns: Vec::new(),
            is_end_waiting: false,
            entries: Slab::new(),
            bell,
            stragglers: Stragglers::default(),
            bell_fd,
            listeners: FxHashMap::default(),
            resting: Vec::new(),
            unconfirmed: BTreeSet::new(),
            postponed: VecDeque::new(),
            retry: None,
            watched: Watched::default(),
            peers: FxHashMap::default(),
            probe: Box::new(rudapl_provider::random()),
        })
    }

    /// See `Transport::finish_now`.
    #[inline(always)]
    pub fn finish_now(&mut self, conn: Conn, source: Source, remote: Option<Remote>) -> bool {
        let Some(channel) = channel(&mut self.entries, conn) else { return false };
        self.stream.0 = 0;
        channel.finish_now(source, remote)
    }

    #[inline]
    fn heat(&mut self, conn: Conn) {
        if let Some(channel) = channel(&mut self.entries, conn).filter(|channel| !channel.is_hot) {
            (channel.is_hot, channel.idle) = (true, 0);
            channel.wire.mine().status.heat.heat();
            self.hot.push(conn);
            self.watched.add(conn, &mut channel.usage);
        }
    }

    /// Polls the hot connections, and says whether any had work.
    #[inline(always)]
    fn poll_hot(&mut self, cx: &mut Cx<'_>) -> bool {
        if self.bell.is_marked() {
            self.answer_bell(cx);
        }
        let (mut worked, mut has_turns) = (false, false);
        for &conn in &self.hot {
            if let Some(channel) = channel(&mut self.entries, conn)
                && channel.poll(cx)
            {
                worked = true;
                has_turns |= channel.awaited_turn().is_some();
            }
        }
        if has_turns {
            self.take_turns(cx);
        }
        worked
    }

    #[cold]
    fn answer_bell(&mut self, cx: &mut Cx<'_>) {
        for conn in self.bell.take(self.entries.capacity()).collect::<SmallVec<[_; 16]>>() {
            // The requester's first message can be here before its confirmation has been read.
            if self.unconfirmed.contains(&conn) {
                self.shake(cx, conn);
            }
            self.heat(conn);
        }
    }

    fn remove(&mut self, common: &Common, conn: Conn) {
        let Some(entry) = self.entries.try_remove(conn as usize) else { return };
        self.unconfirmed.remove(&conn);
        common.reactor.remove(entry.socket());
        entry.socket().hang_up();
        if matches!(entry, Entry::Live(channel) if channel.is_hot) {
            self.hot.retain(|&hot| hot != conn);
        }
    }
}

impl Link for Shm {
    fn listen(&mut self, common: &Common, listener: ListenerId, port: u16) -> io::Result<u16> {
        self.open_listener(common, listener, port)
    }

    fn unlisten(&mut self, common: &Common, listener: ListenerId) {
        if let Some(listener) = self.listeners.remove(&listener) {
            listener.unwatch(common);
        }
    }

    fn dial(
        &mut self,
        cx: &mut Cx<'_>,
        setup: Setup,
        to: SocketAddr,
        data: &[u8],
    ) -> Result<Conn, DialError> {
        self.request(cx, setup, to, data)
    }

    fn accept(&mut self, cx: &mut Cx<'_>, request: Conn, setup: Setup, data: &[u8]) -> io::Result<Conn> {
        self.answer(cx, request, setup, data)
    }

    fn reject(&mut self, cx: &mut Cx<'_>, request: Conn, data: Option<&[u8]>) {
        if let (Some(entry), Some(data)) = (self.entries.get(request as usize), data) {
            // It fails only if the requester has given up.
            let _ = entry.socket().send(&Message::new(REJECT, data), &[]);
        }
        self.remove(cx.common, request);
    }

    fn move_request(
        &mut self,
        request: Conn,
        to: &mut Self,
        commons: (&Common, &Common),
    ) -> io::Result<Conn> {
        let socket = self.entries.get(request as usize).ok_or(io::ErrorKind::NotFound)?.socket();
        to.watch_next(commons.1, socket)?;
        commons.0.reactor.remove(socket);
        Ok(to.entries.insert(self.entries.remove(request as usize)) as Conn)
    }

    fn close(&mut self, cx: &mut Cx<'_>, conn: Conn, how: Close) {
        if let Some(channel) = channel(&mut self.entries, conn) {
            channel.close(cx, how);
            // Programs count on hearing of a peer's connects before the disconnects that it made after them.
            self.unconfirmed.clone().into_iter().for_each(|conn| self.shake(cx, conn));
        }
        self.remove(cx.common, conn);
    }

    #[inline(always)]
    fn posted(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        self.stream.0 = 0;
        let Some(channel) = channel(&mut self.entries, conn) else { return };
        if channel.posted(cx) {
            let has_delegated = channel.outbound.delegation.is_in_post;
            self.heat(conn);
            if has_delegated {
                self.finish_post(cx, conn);
            }
        }
    }

    fn recv_posted(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        self.heat(conn);
        if let Some(channel) = channel(&mut self.entries, conn) {
            channel.recv_posted(cx);
        }
    }

    fn give_up(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        if let Some(channel) = channel(&mut self.entries, conn) {
            channel.fail(cx, Break { ending: Ending::Broken, fault: Some(Fault::ReceiverNotReady) });
        }
    }

    /// The registrar has stopped the peers' copies already.
    fn revoked(&mut self, cx: &mut Cx<'_>, _key: u32) {
        self.break_abandoned(cx);
    }

    #[inline(always)]
    fn poll(&mut self, cx: &mut Cx<'_>) -> bool {
        let worked = self.poll_hot(cx);
        let has_caught_up = std::mem::replace(&mut self.stream.1, worked) && !worked;
        if worked {
            self.stream.0 = self.stream.0.saturating_add(1);
        } else if has_caught_up && self.stream.0 >= STREAM {
            let_writer_get_ahead();
        }
        worked | std::mem::take(&mut self.has_worked_in_post)
    }

    fn ready(&mut self, cx: &mut Cx<'_>, token: u64) {
        let conn = token as Conn;
        if token & LISTENER != 0 {
            return self.greet(cx, token as ListenerId);
        }
        let Some(channel) = channel(&mut self.entries, conn) else { return self.shake(cx, conn) };
        if !matches!(channel.wire.copier.socket.receive(), Received::Nothing | Received::Wake) {
            // It would stay readable for as long as the peer's last messages wait.
            cx.common.reactor.remove(&channel.wire.copier.socket);
            channel.peer_left(cx);
            if channel.awaited_turn().is_some() {
                self.heat(conn);
                self.is_end_waiting = true;
            }
        }
    }

    fn tick(&mut self, cx: &mut Cx<'_>, now: Instant) -> bool {
        self.wake_listeners(cx.common, now);
        self.look_at_watched(now);
        let mut worked = self.resume_handshakes(cx, now) | self.look_at_stragglers(cx, now);
        // A manual device's event thread reports ends too, and it never polls.
        if self.is_end_waiting {
            self.is_end_waiting = self.take_turns(cx);
            worked = true;
        }
        self.hot.retain(|&conn| {
            let Some(channel) = channel(&mut self.entries, conn) else { return false };
            channel.outbound.delegation.hurry();
            channel.idle = channel.idle.saturating_add(1);
            if channel.idle < IDLE_SERVICES || channel.awaits_delegated() {
                return true;
            }
            channel.wire.mine().status.heat.cool();
            channel.is_hot = channel.poll(cx);
            if channel.is_hot {
                channel.wire.mine().status.heat.heat();
            }
            worked |= channel.is_hot;
            channel.is_hot
        });
        worked
    }

    fn arm(&mut self, cx: &mut Cx<'_>) -> bool {
        self.bell.arm();
        if self.poll(cx) || self.has_delegated() {
            self.bell.disarm();
            return false;
        }
        true
    }

    fn deadline(&self) -> Option<Instant> {
        let resting = self.resting.iter().map(|(until, _)| *until);
        resting.chain(self.retry).chain(self.stragglers.due).chain(self.watched.next()).min()
    }

    /// A normal exit is a disconnect, and not a death.
    fn shutdown(&mut self, cx: &mut Cx<'_>) {
        for (_, entry) in &self.entries {
            if let Entry::Live(channel) = entry {
                cx.ended(channel.wire.setup.qp, Ending::Disconnected);
            }
        }
    }
}
