//! Carrying out this side's requests.
//!
//! A request goes straight to the peer's memory if it can, and through the ring if not. It never overtakes one that
//! took the ring: it goes straight only when the peer has carried out all of those.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use rudapl_core::{Access, Fault, Op, Remote, Request, Source};

use super::channel::{Break, Replies, Wire};
use super::delegate::Delegation;
use super::direct::is_accessible;
use super::layout::REQUEST_LINES;
use super::mapped::Window;
use super::pull::help;
use super::record::*;
use super::ring::{Corrupt, Head, ONE_LINE, Writer};
use super::straight::{Kind, Route, Share, write_across};
use crate::link::{Common, Cx};
use crate::span::Span;
use crate::span::intact::{Intact, scatter};

/// Up to this size, a Write or Read that cannot go straight at once takes the ring instead of waiting.
pub const SMALL: u32 = 4 << 10;
/// After this many Sends with no poll between, the lines that later ones will take are asked for, this far ahead.
/// The next atomic operation waits for a store, so each Send would otherwise wait for the peer's cache.
const BURST: u32 = 2;
const AHEAD: u64 = 8;

pub struct Outbound {
    pub(super) ring: Writer<REQUEST_LINES>,
    /// The request to start next, and how many of its bytes have gone.
    pub(super) next: u64,
    pub(super) offset: u32,
    /// Where in the ring it began, once it has.
    pub(super) began: Option<u64>,
    /// The end of the last `MARK`.
    pub(super) marked: u64,
    /// Records from here on were added by the running [`Outbound::start`], and the peer has not been told of them.
    pub(super) announced: u64,
    /// Requests that have gone and wait for the peer, or for one that does.
    pub(super) flights: VecDeque<Flight>,
    unanswered: u32,
    pause: Option<Pause>,
    /// Sends since the last poll.
    pub burst: u32,
    /// The peer's allocation that was used last.
    window: Option<Window>,
    /// The last key that was found not to be an allocation's.
    unmapped: Option<u32>,
    /// The last request whose direct copy failed on a page.
    pub(super) unpinned: Option<u64>,
    pub(super) delegation: Delegation,
    pub(super) share: Option<Share>,
}

/// Why the next request has not gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The peer will ring.
    Peer,
    /// Its slice is used up.
    Slice,
    /// It fails when its turn comes.
    Fault(Fault),
}

pub struct Flight {
    pub seq: u64,
    /// Its lines in the ring.
    pub start: u64,
    pub end: u64,
    pub waits: Waits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waits {
    Nothing,
    /// For the peer to pass its end.
    Placed,
    /// Likewise; if the peer cannot pull it, this is how much has been sent again.
    Pulled(Option<u32>),
    /// Likewise, for a Write from this offset on that can still be taken back.
    Delegated(u32),
    /// For data from this offset on.
    Reply(u32),
}

type Step = Result<Waits, Pause>;

impl Outbound {
    pub fn new() -> Self {
        Self {
            ring: Writer::new(),
            next: 0,
            offset: 0,
            began: None,
            marked: 0,
            announced: 0,
            flights: VecDeque::new(),
            unanswered: 0,
            pause: None,
            burst: 0,
            window: None,
            unmapped: None,
            unpinned: None,
            delegation: Delegation::new(),
            share: None,
        }
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.pause.is_some() || !self.flights.is_empty()
    }

    #[inline(always)]
    pub fn is_cut_short(&self) -> bool {
        self.pause == Some(Pause::Slice)
    }

    #[inline(always)]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn awaits_replies(&self) -> bool {
        self.unanswered > 0
    }

    /// How much has gone of the request that is under way.
    pub fn bytes_gone(&self) -> u32 {
        self.offset
    }

    /// The oldest request that is not complete.
    pub fn oldest(&self) -> Option<u64> {
        self.flights.front().map(|flight| flight.seq).or(self.pause.map(|_| self.next))
    }

    /// The request at which the peer has stopped, unless that one is complete here already.
    pub fn refused(&mut self, wire: &Wire) -> Option<u64> {
        let start = self.flights.front().map(|flight| flight.start).or(self.began)?;
        self.oldest().filter(|_| start <= self.ring.refresh(&wire.theirs().requests_done.0))
    }

    /// The ring position up to which requests have completed.
    pub fn completed(&self) -> u64 {
        self.flights.front().map(|flight| flight.start).or(self.began).unwrap_or(self.ring.position())
    }

    /// Forgets the requests that are outstanding, which core flushes. No other is started.
    pub fn abandon(&mut self) {
        self.flights.clear();
        (self.unanswered, self.pause, self.share) = (0, None, None);
    }

    /// Carries out a Send of one record or a Write of one slice, if it can go at once. Nothing may be outstanding.
    #[inline(always)]
    pub fn finish_now(&mut self, wire: &Wire, source: Source, remote: Option<Remote>) -> bool {
        let from = Span::posted(&source);
        let finished = match remote {
            Some(remote) => self.write_now(wire, from, remote),
            None if from.len() <= ONE_LINE => self.send_whole(wire, from),
            None => self.send_lines(wire, from),
        };
        self.next += u64::from(finished);
        finished
    }

    #[inline(always)]
    fn send_whole(&mut self, wire: &Wire, from: Span<'_>) -> bool {
        let head = Head { kind: SEND, total: from.len() as u32, ..Head::default() };
        let pushed = self.push_message(
            wire,
            head,
            from.len(),
            #[inline(always)]
            |body| wire.stores.fill(body, from),
        );
        if pushed.is_ok() {
            self.burst = self.burst.saturating_add(1);
            if self.burst > BURST && from.len() <= ONE_LINE {
                self.ring.prefetch(wire.my_requests(), AHEAD);
            }
            wire.ring();
        }
        pushed.is_ok()
    }

    #[inline(never)]
    fn send_lines(&mut self, wire: &Wire, from: Span<'_>) -> bool {
        from.len() <= FRAGMENT as usize && self.send_whole(wire, from)
    }

    #[inline(always)]
    fn write_now(&mut self, wire: &Wire, from: Span<'_>, remote: Remote) -> bool {
        if from.len() > SLICE as usize || !self.is_drained(wire) {
            return false;
        }
        let Some(window) = self.window(wire, remote.key) else {
            return !self.should_delegate(wire, from.len() as u32) && write_across(wire, from, remote);
        };
        window.reach(
            wire,
            remote,
            from.len() as u32,
            Access::REMOTE_WRITE,
            #[inline(always)]
            |to| to.fill_last(from),
        )
    }

    /// The peer's memory that has this key, if that is mapped here.
    #[inline(always)]
    pub(super) fn window(&mut self, wire: &Wire, key: u32) -> Option<&Window> {
        if !self.window.as_ref().is_some_and(|window| window.is_for(key)) {
            return if self.unmapped == Some(key) { None } else { self.change_window(wire, key) };
        }
        self.window.as_ref()
    }

    #[inline(never)]
    fn change_window(&mut self, wire: &Wire, key: u32) -> Option<&Window> {
        let window = Window::open(wire, key);
        self.unmapped = window.is_none().then_some(key);
        Some(self.window.insert(window?))
    }

    /// Starts as many requests as can go, and says whether anything did.
    #[inline(always)]
    pub fn start(&mut self, wire: &Wire, cx: &mut Cx<'_>) -> Result<bool, Break> {
        let (qp, before, mut budget) = (wire.setup.qp, (self.next, self.offset), SLICE);
        (self.pause, self.announced) = (None, self.ring.position());
        while let Some(request) = cx.host.request(qp, self.next) {
            let (start, length) = (self.ring.position(), request.buffer.length());
            // While the peer shares a copy it is using the buffer, so the request cannot even fail yet.
            let step = if (request.fenced && self.unanswered > 0) || self.awaits_share(wire) {
                Err(Pause::Peer)
            } else if let Some(buffer) = Intact::new(cx.host, &request.buffer) {
                match &request.op {
                    _ if self.has_delegated() => self.delegate_next(wire, request, buffer),
                    &Op::Send { invalidate } => self.send(wire, request, buffer, invalidate),
                    Op::Bind(bind) => {
                        let bind = **bind;
                        cx.bind(wire.setup.owner, &bind).map(|()| Waits::Nothing).map_err(Pause::Fault)
                    }
                    _ => self.access(wire, cx.common, request, buffer),
                }
            } else {
                Err(Pause::Fault(Fault::LocalProtection))
            };
            let waits = match step {
                Ok(waits) => waits,
                Err(pause) => {
                    self.pause = Some(pause);
                    break;
                }
            };
            let start = self.began.take().unwrap_or(start);
            if waits == Waits::Nothing && self.flights.is_empty() {
                cx.host.completed(qp, self.next + 1);
            } else {
                self.unanswered += u32::from(matches!(waits, Waits::Reply(_)));
                self.flights.push_back(Flight { seq: self.next, start, end: self.ring.position(), waits });
            }
            (self.next, self.offset) = (self.next + 1, 0);
            budget = budget.saturating_sub(length);
            if budget == 0 && cx.host.request(qp, self.next).is_some() {
                self.pause = Some(Pause::Slice);
                break;
            }
        }
        self.announce(wire);
        // Records that were taken back have not woken the peer, and may fill the ring until it skips them.
        if self.pause == Some(Pause::Peer) && self.ends_in_taken_back() {
            wire.ring();
        }
        match self.pause {
            Some(Pause::Fault(fault)) if self.flights.is_empty() => {
                cx.host.failed(qp, self.next, fault);
                Err(Break::LOCAL)
            }
            _ => Ok((self.next, self.offset) != before),
        }
    }

    /// Rings for the records that have been added.
    #[inline(always)]
    pub(super) fn announce(&mut self, wire: &Wire) {
        if std::mem::replace(&mut self.announced, self.ring.position()) != self.announced {
            wire.ring();
        }
    }

    /// Has the peer ring when it has carried out all that is in the ring. It does not for a Send or a delegated record.
    pub(super) fn mark(&mut self, wire: &Wire) -> Result<(), Pause> {
        if self.marked != self.ring.position() {
            self.push(wire, Head { kind: MARK, ..Head::default() }, 0, |_| ())?;
            self.marked = self.ring.position();
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn push(
        &mut self,
        wire: &Wire,
        head: Head,
        size: usize,
        fill: impl FnOnce(Span<'_>),
    ) -> Result<(), Pause> {
        let pushed = self.ring.push(wire.my_requests(), &wire.theirs().requests_done.0, head, size, fill);
        if pushed { Ok(()) } else { Err(Pause::Peer) }
    }

    /// [`Outbound::push`] for a piece of a message, which has to keep its order among the peer's connections.
    #[inline(always)]
    fn push_message(
        &mut self,
        wire: &Wire,
        head: Head,
        size: usize,
        fill: impl FnOnce(Span<'_>),
    ) -> Result<(), Pause> {
        if wire.peer.turns.is_held_by(wire.setup.owner.connection) {
            self.push(wire, head, size, fill)
        } else {
            self.begin_turn(wire, head, size, fill)
        }
    }

    #[inline(never)]
    fn begin_turn(
        &mut self,
        wire: &Wire,
        head: Head,
        size: usize,
        fill: impl FnOnce(Span<'_>),
    ) -> Result<(), Pause> {
        let turns = &wire.peer.turns;
        let value = turns.begin(wire.setup.owner.connection);
        if head.flags & (INVALIDATE | IMMEDIATE) == 0 {
            let head = Head { flags: head.flags | TURN, value, ..head };
            return self.push(wire, head, size, fill).inspect_err(|_| turns.cancel());
        }
        // The message needs `value` itself.
        let mark = Head { kind: MARK, flags: TURN, total: 0, value };
        self.push(wire, mark, 0, |_| ()).inspect_err(|_| turns.cancel())?;
        self.push(wire, head, size, fill)
    }

    #[inline(always)]
    fn send(&mut self, wire: &Wire, request: &Request, buffer: Intact<'_>, invalidate: Option<u32>) -> Step {
        let total = buffer.length();
        let flags =
            if request.solicited { SOLICITED } else { 0 } | if invalidate.is_some() { INVALIDATE } else { 0 };
        let head = Head { kind: SEND, flags, total, value: invalidate.unwrap_or(0) };
        if total > FRAGMENT {
            return self.send_large(wire, buffer, head);
        }
        self.push_message(
            wire,
            head,
            total as usize,
            #[inline(always)]
            |body| wire.stores.gather(body, buffer, 0),
        )?;
        Ok(Waits::Nothing)
    }

    #[inline(never)]
    fn send_large(&mut self, wire: &Wire, buffer: Intact<'_>, head: Head) -> Step {
        if head.total <= EAGER
            || self.began.is_some()
            || wire.theirs().status.direct.load(Ordering::Relaxed) == 0
        {
            self.stream(wire, buffer, head, None)?;
            return Ok(Waits::Nothing);
        }
        self.push_message(
            wire,
            Head { kind: PULL, ..head },
            size_of::<Target>() * buffer.segments().len(),
            |body| {
                let targets = buffer.segments().iter().map(|segment| Target {
                    address: segment.address,
                    length: segment.length,
                    key: segment.key,
                });
                targets.fold(body, |body, target| put(body, &target));
            },
        )?;
        Ok(Waits::Pulled(None))
    }

    /// Puts what is left of a Send, or of a Write to `remote`, in the ring; at least one record.
    pub(super) fn stream(
        &mut self,
        wire: &Wire,
        buffer: Intact<'_>,
        head: Head,
        remote: Option<Remote>,
    ) -> Result<(), Pause> {
        self.began.get_or_insert(self.ring.position());
        let (first, most) = (self.offset, if remote.is_some() { LONG_FRAGMENT } else { FRAGMENT });
        loop {
            let (offset, left) = (self.offset, head.total - self.offset);
            let (size, target) = (portion(left, most), remote.map(|remote| rest_of(remote, offset, left)));
            let room = size as usize + target.map_or(0, |_| size_of::<Target>());
            let fill = |body: Span<'_>| {
                wire.stores.gather(target.map_or(body, |target| put(body, &target)), buffer, offset)
            };
            if head.kind == SEND || head.flags & IMMEDIATE != 0 {
                self.push_message(wire, head, room, fill)?;
            } else {
                self.push(wire, head, room, fill)?;
            }
            self.offset += size;
            if self.offset == head.total {
                return Ok(());
            }
            if self.offset - first >= SLICE {
                return Err(Pause::Slice);
            }
        }
    }

    /// A Write, a Read or an atomic.
    #[inline(never)]
    fn access(&mut self, wire: &Wire, common: &Common, request: &Request, buffer: Intact<'_>) -> Step {
        let total = buffer.length();
        let mut atomic = |remote, flags, operand, swap| {
            let atomic = Atomic { target: rest_of(remote, 0, 8), operand, swap };
            self.push(wire, Head { kind: ATOMIC, flags, total, value: 0 }, size_of::<Atomic>(), |body| {
                _ = put(body, &atomic)
            })?;
            Ok(Waits::Reply(0))
        };
        match request.op {
            Op::FetchAdd { remote, add } => atomic(remote, 0, add, 0),
            Op::CompareSwap { remote, compare, swap } => atomic(remote, SWAP, compare, swap),
            Op::Write { remote, immediate } => {
                // Then the peer has to act anyway.
                let is_heard = immediate.is_some() || request.awaited;
                let route = match is_heard && total <= SMALL {
                    true => Route::Ring,
                    false => self.go_straight(
                        wire,
                        common,
                        buffer,
                        remote,
                        if is_heard { Kind::HeardWrite } else { Kind::Write },
                    )?,
                };
                match route {
                    Route::Straight if immediate.is_none() => return Ok(Waits::Nothing),
                    Route::Delegated => return self.delegate(wire, request, buffer, remote),
                    _ => {}
                }
                let flags = if request.solicited { SOLICITED } else { 0 }
                    | if immediate.is_some() { IMMEDIATE } else { 0 }
                    | self.unpinned_flag();
                self.stream(
                    wire,
                    buffer,
                    Head { kind: WRITE, flags, total, value: immediate.unwrap_or(0) },
                    Some(remote),
                )?;
                Ok(Waits::Placed)
            }
            Op::Read { remote }
                if self.go_straight(wire, common, buffer, remote, Kind::Read)? != Route::Straight =>
            {
                let target = rest_of(remote, self.offset, total - self.offset);
                self.push(
                    wire,
                    Head { kind: READ, flags: self.unpinned_flag(), ..Head::default() },
                    size_of::<Target>(),
                    |body| _ = put(body, &target),
                )?;
                Ok(if target.length == 0 { Waits::Placed } else { Waits::Reply(self.offset) })
            }
            Op::Read { .. } => Ok(Waits::Nothing),
            _ => Err(Pause::Fault(Fault::LocalEp)),
        }
    }

    fn unpinned_flag(&self) -> u8 {
        if self.unpinned == Some(self.next) { UNPINNED } else { 0 }
    }

    /// Completes the requests that the peer has carried out, and helps with those that it pulls.
    pub fn reap(&mut self, wire: &Wire, replies: &mut Replies, cx: &mut Cx<'_>) -> Result<bool, Break> {
        if self.flights.is_empty() {
            return Ok(false);
        }
        let (qp, done) = (wire.setup.qp, self.ring.refresh(&wire.theirs().requests_done.0));
        let is_over = |flight: &Flight| match flight.waits {
            Waits::Nothing => true,
            Waits::Placed | Waits::Pulled(_) | Waits::Delegated(_) => flight.end <= done,
            Waits::Reply(_) => false,
        };
        let count = self.flights.iter().take_while(|flight| is_over(flight)).count();
        if let Some(last) = self.flights.drain(..count).next_back() {
            cx.host.completed(qp, last.seq + 1);
        }
        let Some(&Flight { waits: Waits::Pulled(_), .. }) = self.flights.front() else {
            return Ok(count > 0);
        };
        let helped = help(wire, cx.host, |position| {
            self.flights
                .iter()
                .find(|flight| (flight.start..flight.end).contains(&position))
                .map(|flight| flight.seq)
        });
        Ok(self.resend(wire, replies, cx)? | helped | (count > 0))
    }

    /// Sends the oldest message as replies, if the peer has said that it cannot pull it.
    fn resend(&mut self, wire: &Wire, replies: &mut Replies, cx: &mut Cx<'_>) -> Result<bool, Break> {
        let (qp, status) = (wire.setup.qp, &wire.theirs().status);
        let Some(Flight { seq, start, end, waits: Waits::Pulled(sent) }) = self.flights.front_mut() else {
            return Ok(false);
        };
        if !(*start..*end).contains(&status.resend.load(Ordering::Acquire).wrapping_sub(1)) {
            return Ok(false);
        }
        let buffer = &cx.host.request(qp, *seq).ok_or(Break::LOCAL)?.buffer;
        // The peer may have failed on one of these pages.
        let is_gone = sent.is_none() && !is_accessible(cx.common, buffer, Access::LOCAL_READ);
        let offset = sent.get_or_insert(status.resend_from.load(Ordering::Relaxed).min(buffer.length()));
        if *offset == buffer.length() {
            return Ok(false);
        }
        let Some(buffer) = Intact::new(cx.host, buffer).filter(|_| !is_gone) else {
            cx.host.failed(qp, *seq, Fault::LocalProtection);
            return Err(Break::LOCAL);
        };
        let first = *offset;
        while let size @ 1.. = portion(buffer.length() - *offset, LONG_FRAGMENT) {
            if *offset - first >= SLICE
                || !replies.push(wire, RESENT, size, |body| wire.stores.gather(body, buffer, *offset))
            {
                break;
            }
            *offset += size;
        }
        if *offset != first {
            wire.ring();
        }
        Ok(*offset != first)
    }

    /// Stores a piece of the answer to the oldest Read or atomic.
    pub fn take_reply(&mut self, wire: &Wire, cx: &mut Cx<'_>, data: Span<'_>) -> Result<(), Break> {
        let qp = wire.setup.qp;
        let waiting = self.flights.iter_mut().find_map(|flight| match flight.waits {
            Waits::Reply(offset) => Some((flight, offset)),
            _ => None,
        });
        let (flight, offset) = waiting.ok_or(Corrupt)?;
        let buffer = &cx.host.request(qp, flight.seq).ok_or(Corrupt)?.buffer;
        let left = (buffer.length() - offset).checked_sub(data.len() as u32).ok_or(Corrupt)?;
        let Some(buffer) = Intact::new(cx.host, buffer) else {
            // The peer works in order, so those before it have succeeded.
            cx.host.failed(qp, flight.seq, Fault::LocalProtection);
            return Err(Break::LOCAL);
        };
        scatter(buffer, offset, data, left == 0);
        flight.waits = if left == 0 { Waits::Nothing } else { Waits::Reply(offset + data.len() as u32) };
        self.unanswered -= u32::from(left == 0);
        Ok(())
    }
}

pub fn rest_of(remote: Remote, offset: u32, length: u32) -> Target {
    Target { address: remote.address.wrapping_add(offset.into()), length, key: remote.key }
}
