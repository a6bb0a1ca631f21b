//! Letting a peer that polls carry out a Write, which saves the system call of a direct copy.
//!
//! Neither program need ever call again, and a Write must land all the same. So the initiator puts the Write in the
//! ring, and if the peer does not claim it soon, takes it back and copies it directly. One word, [`Claims::end`],
//! settles which of them has it. Nothing else is started behind delegated Writes, so taking them back keeps the order.
//!
//! At first the post itself waits for the peer. Once the peer has taken many Writes in a row it is *trusted*: the post
//! returns at once, and the wait goes on in the next polls, or on the background thread.
//!
//! A record that was taken back stays in the ring, and the peer's next poll skips it. Until then nothing more is
//! delegated, so a peer that never polls costs one wait. One that polls only now and then is asked ever more rarely.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rudapl_core::{Host, Op, Remote, Request};

use super::channel::{Channel, Wire};
use super::ending::State;
use super::layout::Claims;
use super::pull::WORTH_SHARING;
use super::record::{DELEGATED, EAGER, SLICE, Target, WRITE};
use super::ring::{Head, LINE};
use super::send::{Flight, Outbound, Pause, Waits};
use super::{Shm, channel};
use crate::link::{Conn, Cx};
use crate::span::intact::Intact;

/// How long the initiator waits for a peer that takes nothing. It is about twice what a direct copy can take, since the
/// peer may still be reading the last one. With the Writes that the peer takes it grows to about 50 µs, which outlasts
/// an interrupt on the peer's core.
const LEAST_PATIENCE: Duration = Duration::from_micros(5);
const PATIENCE_PER_KIB: Duration = Duration::from_micros(2);
const PATIENCE_PER_HIT: Duration = Duration::from_nanos(500);
const MAX_HITS: u32 = 96;
/// A peer with this many hits is trusted.
const TRUSTED: u32 = 32;
/// A post waits this much more for each KiB of a slice that the peer shares in.
const PATIENCE_PER_SHARED_KIB: Duration = Duration::from_nanos(256);
/// Reading how far the peer has got takes the cache line from it, just when it is about to answer. If it answers with a
/// Write of its own, that says the same. So a poll does not look sooner than this, and for a suppressed Write not
/// before [`LEAST_PATIENCE`].
const LOOK_AFTER: Duration = Duration::from_nanos(1500);
const POLLS_PER_CLOCK_READ: u32 = 4;
/// How long a disconnect waits for the peer's share of a transfer.
const LAST_SHARE: Duration = Duration::from_millis(10);
/// The most transfers that go by without asking a peer that keeps failing to claim them.
const MAX_BACKOFF: u32 = 255;
/// So many of a connection's first transfers are not delegated. One that is hardly used then touches no ring.
const FIRST_DIRECT: u32 = 16;
/// The most Writes that posts leave outstanding.
const MAX_OUTSTANDING: u32 = 32;

/// What an initiator knows of its delegated records.
#[derive(Default)]
pub struct Delegation {
    /// A post is running. No Write is delegated at other times.
    pub is_in_post: bool,
    /// How many more bytes that post may delegate, which bounds how long it holds the device's lock.
    budget: u32,
    /// Whether a long Write may be shared. Its last word may need another poll, and a manual device may never make one.
    pub may_share_writes: bool,
    /// When the oldest delegated Write began to wait, and a count of the polls for it.
    since: Option<Instant>,
    polls: u32,
    /// One more than the number of the last delegated Write whose completion is not suppressed.
    signalled: u64,
    /// The end of the last record that was taken back. All before those records had been carried out.
    taken_back: u64,
    /// Rises with each record that the peer takes, and falls steeply with each that it does not.
    hits: u32,
    /// Counts the posts that have waited only because the peer's background thread was asleep.
    waits_for_sleeper: u32,
    /// How many transfers will not be delegated after the next miss, and how many still are not after the last.
    backoff: u32,
    to_skip: u32,
}

impl Delegation {
    pub fn new() -> Self {
        Self { to_skip: FIRST_DIRECT, ..Self::default() }
    }

    #[inline(always)]
    pub fn begin_post(&mut self, host: &Host) {
        (self.is_in_post, self.budget, self.may_share_writes) = (true, SLICE, host.has_automatic_progress());
    }

    /// Has the next poll read the clock, for a program that polls seldom.
    pub fn hurry(&mut self) {
        self.polls = 0;
    }

    fn hit(&mut self, count: u32) {
        self.hits = (self.hits + count).min(MAX_HITS);
        self.backoff -= self.backoff.div_ceil(4);
    }

    fn miss(&mut self) {
        (self.hits, self.to_skip) = (self.hits / 4, self.backoff);
        self.backoff = (self.backoff * 2 + 1).min(MAX_BACKOFF);
    }

    fn patience(&self, oldest: &Flight) -> Duration {
        let kib = (oldest.end - oldest.start) as u32 * LINE as u32 / 1024;
        LEAST_PATIENCE + PATIENCE_PER_KIB * kib + PATIENCE_PER_HIT * self.hits
    }
}

impl Claims {
    /// As the target: whether the delegated record at `position` is its to carry out.
    #[inline(always)]
    pub fn claim(&self, position: u64) -> bool {
        self.end.fetch_max(position + 1, Relaxed) <= position
    }

    /// As the initiator: takes back the records from `start` to `end`, unless the target has claimed the first.
    fn take_back(&self, start: u64, end: u64) -> bool {
        self.end.fetch_update(Relaxed, Relaxed, |claimed| (claimed <= start).then_some(end)).is_ok()
    }
}

impl Outbound {
    /// Whether the peer has carried out all that it has to, so that a direct copy would overtake nothing.
    #[inline(always)]
    pub(super) fn is_drained(&mut self, wire: &Wire) -> bool {
        // A mark is one line, and has no effect.
        let end = self.ring.position().saturating_sub((self.marked == self.ring.position()).into());
        self.ends_in_taken_back() || self.ring.has_passed(&wire.theirs().requests_done.0, end)
    }

    /// Whether the last records have been taken back. The peer has then nothing to do but skip them.
    #[inline(always)]
    pub(super) fn ends_in_taken_back(&self) -> bool {
        self.delegation.taken_back == self.ring.position()
    }

    /// Whether the peer seems to poll. Each no counts towards asking it again.
    #[inline(always)]
    pub(super) fn peer_polls(&mut self, wire: &Wire) -> bool {
        let Delegation { to_skip, taken_back, .. } = &mut self.delegation;
        if *to_skip > 0 {
            *to_skip -= 1;
            return false;
        }
        self.ring.has_passed(&wire.theirs().requests_done.0, *taken_back)
    }

    /// Whether a Write of this length had better take the general path, where it can be delegated.
    #[inline(always)]
    pub(super) fn should_delegate(&mut self, wire: &Wire, length: u32) -> bool {
        (length <= EAGER || length >= WORTH_SHARING) && self.peer_polls(wire)
    }

    /// Whether Writes are delegated. No other request is outstanding then.
    #[inline(always)]
    pub fn has_delegated(&self) -> bool {
        matches!(self.flights.front(), Some(Flight { waits: Waits::Delegated(_), .. }))
    }

    /// Whether the first of a run of Writes can be delegated, of which `length` bytes are left.
    pub(super) fn may_delegate(&mut self, wire: &Wire, length: u32) -> bool {
        self.flights.is_empty() && self.fits(wire, length) && self.peer_polls(wire) && self.is_drained(wire)
    }

    /// Delegates a request behind others, if it is a Write like them.
    pub(super) fn delegate_next(
        &mut self,
        wire: &Wire,
        request: &Request,
        buffer: Intact<'_>,
    ) -> Result<Waits, Pause> {
        match request.op {
            Op::Write { remote, immediate: None } if !request.awaited && self.fits(wire, buffer.length()) => {
                self.delegate(wire, request, buffer, remote)
            }
            _ => Err(Pause::Peer),
        }
    }

    fn fits(&mut self, wire: &Wire, length: u32) -> bool {
        let size = length as usize + size_of::<Target>();
        self.delegation.is_in_post
            && length <= EAGER.min(self.delegation.budget)
            && self.ring.has_room_for_two(&wire.theirs().requests_done.0, size)
    }

    /// Puts what is left of the next request, a Write, in the ring.
    pub(super) fn delegate(
        &mut self,
        wire: &Wire,
        request: &Request,
        buffer: Intact<'_>,
        remote: Remote,
    ) -> Result<Waits, Pause> {
        let (offset, value) = (self.offset, wire.mine().requests_done.0.load(Relaxed) as u32);
        let head = Head { kind: WRITE, flags: DELEGATED, total: buffer.length(), value };
        self.stream(wire, buffer, head, Some(remote))?;
        self.show(wire);
        // The shortest takes about as long as a KiB more would.
        self.delegation.budget = self.delegation.budget.saturating_sub(buffer.length() - offset + 1024);
        if self.flights.is_empty() {
            (self.delegation.since, self.delegation.polls) = (Some(Instant::now()), 0);
        }
        if !request.suppressed {
            self.delegation.signalled = self.next + 1;
        }
        Ok(Waits::Delegated(offset))
    }

    /// [`Outbound::announce`] for delegated records. A peer that has to be woken would come too late.
    pub(super) fn show(&mut self, wire: &Wire) {
        self.announced = self.ring.position();
        wire.show();
    }

    /// Takes back the records from `start` on, unless the peer has claimed the first. It has carried out all before.
    pub(super) fn take_back(&mut self, wire: &Wire, start: u64) -> bool {
        let is_ours = wire.theirs().claims.take_back(start, self.ring.position());
        if is_ours {
            self.delegation.taken_back = self.ring.position();
            self.delegation.miss();
        }
        is_ours
    }

    pub(super) fn count_hit(&mut self) {
        self.delegation.hit(1);
    }

    /// Completes the delegated Writes that the peer has placed, or gives up on it. Says whether it did either.
    #[inline]
    pub fn reap_delegated(&mut self, wire: &Wire, cx: &mut Cx<'_>) -> bool {
        if self.complete_delegated(wire, cx) {
            return true;
        }
        let Delegation { is_in_post, polls, since, signalled, .. } = &mut self.delegation;
        if *is_in_post {
            self.ring.refresh(&wire.theirs().requests_done.0);
        }
        *polls = polls.wrapping_add(1);
        if *polls % POLLS_PER_CLOCK_READ != 1 {
            return false;
        }
        let now = Instant::now();
        let waited = now - *since.get_or_insert(now);
        let is_awaited = self.flights.front().is_some_and(|oldest| oldest.seq < *signalled);
        if waited < if is_awaited { LOOK_AFTER } else { LEAST_PATIENCE } {
            return false;
        }
        self.ring.refresh(&wire.theirs().requests_done.0);
        if self.complete_delegated(wire, cx) {
            return true;
        }
        let is_over = self.flights.front().is_some_and(|oldest| waited > self.delegation.patience(oldest));
        if is_over {
            self.give_up(wire);
        }
        is_over
    }

    fn complete_delegated(&mut self, wire: &Wire, cx: &mut Cx<'_>) -> bool {
        let done = self.ring.done();
        let count = self.flights.iter().take_while(|flight| flight.end <= done).count();
        let Some(last) = self.flights.drain(..count).next_back() else { return false };
        cx.host.completed(wire.setup.qp, last.seq + 1);
        self.delegation.hit(count as u32);
        if !self.flights.is_empty() {
            self.delegation.since = Some(Instant::now());
        }
        true
    }

    /// Takes the Writes back, so that they are the next requests again. If that cannot be done, or no direct copy can,
    /// they stay in the ring as ordinary Writes, for which the peer is woken.
    #[cold]
    fn give_up(&mut self, wire: &Wire) {
        let Some(&Flight { seq, start, waits: Waits::Delegated(offset), .. }) = self.flights.front() else {
            return;
        };
        if wire.is_direct() && self.take_back(wire, start) {
            self.flights.clear();
            (self.next, self.offset) = (seq, offset);
            return;
        }
        self.delegation.miss();
        self.flights.iter_mut().for_each(|flight| flight.waits = Waits::Placed);
        // Each Write has left room for it.
        let _ = self.mark(wire);
        wire.ring();
    }

    /// Whether a post may return, and leave its Writes to the next poll. `will_poll` says that one is sure to come.
    fn may_leave(&mut self, wire: &Wire, will_poll: bool) -> bool {
        let most = MAX_OUTSTANDING.min(wire.setup.max_requests / 4);
        if self.delegation.hits < TRUSTED || !will_poll || self.flights.len() as u32 > most {
            return false;
        }
        if !wire.peer.bell.is_asleep() {
            return true;
        }
        // The peer's background thread has to be woken to see that its program polls. It stays asleep for longer if it
        // has lately had to do the program's work, and then these posts go on waiting.
        self.delegation.waits_for_sleeper += 1;
        if self.delegation.waits_for_sleeper >= TRUSTED {
            self.delegation.waits_for_sleeper = 0;
            wire.ring();
        }
        false
    }
}

impl Channel {
    /// Whether it has Writes for which nobody will ring.
    #[inline(always)]
    pub(super) fn awaits_delegated(&self) -> bool {
        self.outbound.has_delegated() && self.state == State::Open
    }

    /// Before a disconnect: sees the delegated Writes placed, by the peer or by this side.
    pub(super) fn settle_delegated(&mut self, cx: &mut Cx<'_>) {
        let mut since = None;
        while self.state == State::Open && self.wire.peer_closed() == 0 {
            if self.outbound.has_delegated() {
                self.outbound.reap_delegated(&self.wire, cx);
            } else if !self.outbound.is_sharing()
                || since.get_or_insert_with(Instant::now).elapsed() > LAST_SHARE
            {
                return;
            }
            let outcome = self.outbound.start(&self.wire, cx);
            self.note(cx, outcome);
        }
    }

    /// A post has waited. If the peer is still copying its share, a mark behind that has it ring when it is done.
    fn leave_post(&mut self, cx: &mut Cx<'_>) {
        self.outbound.delegation.is_in_post = false;
        if self.outbound.is_sharing() {
            let _ = self.outbound.mark(&self.wire);
            self.wire.ring();
        }
        if self.outbound.is_cut_short() {
            cx.host.rearm();
        }
    }
}

impl Shm {
    /// Ends a post that has delegated something.
    #[inline]
    pub(super) fn finish_post(&mut self, cx: &mut Cx<'_>, conn: Conn) {
        // The background thread sleeps until it is rung, or else looks every moment whether the program still polls.
        let will_poll = cx.host.has_automatic_progress() && !self.bell.is_asleep();
        let Some(Channel { wire, outbound, .. }) = channel(&mut self.entries, conn) else { return };
        let may_leave = outbound.has_delegated() && outbound.may_leave(wire, will_poll);
        if may_leave && !outbound.is_paused() {
            outbound.delegation.is_in_post = false;
        } else {
            self.wait_in_post(cx, conn, may_leave);
        }
    }

    /// It polls all connections meanwhile, since the peer may be waiting for this side in just the same way.
    #[inline(never)]
    fn wait_in_post(&mut self, cx: &mut Cx<'_>, conn: Conn, may_leave: bool) {
        let mut sharing_since = None;
        loop {
            self.has_worked_in_post |= self.poll_hot(cx);
            let Some(channel) = channel(&mut self.entries, conn) else { return };
            let outbound = &channel.outbound;
            let waits = match &outbound.share {
                _ if channel.state != State::Open => false,
                Some(share) => {
                    let patience = LEAST_PATIENCE + PATIENCE_PER_SHARED_KIB * (share.length / 1024);
                    sharing_since.get_or_insert_with(Instant::now).elapsed() < patience
                }
                None => outbound.has_delegated() && (!may_leave || outbound.is_paused()),
            };
            if !waits {
                return channel.leave_post(cx);
            }
        }
    }

    /// Whether any connection [awaits delegated Writes](Channel::awaits_delegated).
    pub(super) fn has_delegated(&mut self) -> bool {
        self.hot.iter().any(|&conn| channel(&mut self.entries, conn).is_some_and(|it| it.awaits_delegated()))
    }
}
