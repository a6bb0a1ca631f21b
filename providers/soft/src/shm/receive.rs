//! Carrying out the peer's requests, in order. This side checks every key, range and privilege.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rudapl_core::{Access, Arrival, Claim, Ending, Fault, Host, Qp, Remote};

use super::channel::{Break, Replies, Wire};
use super::layout::REQUEST_LINES;
use super::pull::Pull;
use super::record::*;
use super::ring::{Corrupt, Head, Reader, Ring};
use crate::keys::Denial;
use crate::link::Cx;
use crate::span::intact::{Intact, scatter};
use crate::span::{Span, follow_earlier_transfers};

/// The most records that one poll takes. To finish a Write, it takes up to as many again.
pub const BATCH: usize = 32;
/// The longest wait for the next piece of a Write. It outlasts an interrupt on the peer's core.
const NEXT_PIECE: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Inbound {
    ring: Reader<REQUEST_LINES>,
    /// How many bytes of the current Send or Read are done.
    pub(super) done: u32,
    /// The first record waits for a Recv.
    stalled: bool,
    /// The record that has just been taken was a piece of a Write, and not its last.
    is_inside_write: bool,
    /// Whether a poll may wait for the next piece of such a Write.
    pub may_wait: bool,
    /// How far the peer had got in this side's requests, by its last delegated Write.
    pub acknowledged: Option<u32>,
    /// The position when the peer was last rung.
    rung: u64,
    turn: Turn,
    pub(super) pull: Pull,
}

/// Whether a record that begins a turn may be taken.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    Unseen,
    /// The first record begins this turn, and waits for earlier ones on other connections.
    Awaited(u32),
    /// The record at this position may.
    Admitted(u64),
    /// Any may.
    Ignored,
}

/// What became of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// Some of it is done; it stays first in the ring.
    Partly,
    /// It waits for the peer or for a Recv.
    Waiting,
}

const RESPONDER: Break = Break { ending: Ending::Broken, fault: Some(Fault::RemoteResponder) };

/// Fails the Recv of the arriving message (DTO-16).
#[cold]
pub fn fail_recv(host: &mut Host, qp: Qp, fault: Fault) -> Break {
    host.recv_failed(qp, fault);
    RESPONDER
}

/// The Recv of the arriving message, if it is fit for `total` bytes.
#[inline(always)]
pub fn recv_buffer(host: &Host, qp: Qp, total: u32) -> Result<Intact<'_>, Fault> {
    let buffer = host.recv_buffer(qp);
    if total > buffer.length() {
        return Err(Fault::LocalLength);
    }
    Intact::new(host, buffer).ok_or(Fault::LocalProtection)
}

/// The memory that a request of the peer names. An empty range needs no key.
fn locate<'a>(
    wire: &Wire,
    cx: &'a Cx<'_>,
    head: Head,
    target: Target,
    access: Access,
) -> Result<Span<'a>, Break> {
    if target.length == 0 {
        return Ok(Span::writing(&mut []));
    }
    let remote = Remote { address: target.address, key: target.key };
    let found = cx.reach(wire.setup.owner, remote, target.length, access).and_then(|span| {
        let is_there = head.flags & UNPINNED == 0
            || cx.common.keys.protection.allows(span.address(), target.length.into(), access);
        if is_there { Ok(span) } else { Err(Denial::Privilege) }
    });
    found.map_err(|denial| {
        log::warn!("EP {}: refused the peer {access:?} of {target:x?}: wrong {denial:?}", wire.setup.qp);
        Break { ending: Ending::Violated, fault: Some(Fault::RemoteAccess) }
    })
}

/// The next record's body, if that is all of a Send with no flags.
#[inline(always)]
fn plain_send<'a>(reader: &mut Reader<REQUEST_LINES>, ring: &'a Ring<REQUEST_LINES>) -> Option<Span<'a>> {
    let (head, body) = reader.peek(ring).ok()??;
    ((head.kind, head.flags, head.total as usize) == (SEND, 0, body.len())).then_some(body)
}

impl Inbound {
    #[inline(always)]
    pub fn is_ready(&self, wire: &Wire) -> bool {
        !self.stalled && self.ring.is_ready(wire.their_requests())
    }

    /// While it waits for a record, asks for that record's second line too, so that the two arrive together.
    #[inline(always)]
    pub fn look_ahead(&self, wire: &Wire) {
        self.ring.touch_second_line(wire.their_requests());
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    pub fn resume(&mut self) {
        self.stalled = false;
    }

    pub fn position(&self) -> u64 {
        self.ring.position()
    }

    #[inline(always)]
    pub fn awaited_turn(&self) -> Option<u32> {
        if let Turn::Awaited(turn) = self.turn { Some(turn) } else { None }
    }

    pub fn admit_turn(&mut self) {
        self.turn = Turn::Admitted(self.position());
    }

    /// The connection is about to go, and cannot wait for others.
    pub fn ignore_turns(&mut self) {
        self.turn = Turn::Ignored;
    }

    /// Where each Send ends that is whole in the ring, up to the position `end`.
    pub fn waiting_sends<'a>(&self, wire: &'a Wire, end: u64) -> impl Iterator<Item = u64> + use<'a> {
        let (mut reader, mut done) = (self.ring.clone(), self.done as usize);
        let end = end.min(reader.position() + REQUEST_LINES as u64);
        std::iter::from_fn(move || {
            while reader.position() < end {
                let (head, body) = reader.peek(wire.their_requests()).ok()??;
                reader.advance(body);
                done = if head.kind == SEND { done + body.len() } else { 0 };
                if head.kind == SEND && done >= head.total as usize {
                    done = 0;
                    return Some(reader.position());
                }
            }
            None
        })
    }

    /// Takes up to `LIMIT` whole, plain Sends. Says whether the first record was one.
    #[inline(never)]
    pub fn take_plain<const LIMIT: usize>(&mut self, wire: &Wire, host: &mut Host) -> bool {
        let (ring, mut reader, mut limit) = (wire.their_requests(), self.ring.clone(), LIMIT);
        let mut next = plain_send(&mut reader, ring).filter(|_| self.done == 0);
        let start = reader.position();
        // An SRQ gives one buffer at a time.
        while next.is_some() {
            let before = limit;
            host.receive_now::<LIMIT>(
                wire.setup.qp,
                #[inline(always)]
                |buffer| {
                    let body = next.filter(|body| body.len() <= buffer.length() as usize)?;
                    // SAFETY: `receive_now` offers only intact buffers.
                    scatter(unsafe { Intact::checked_by_core(buffer) }, 0, body, true);
                    reader.advance(body);
                    limit -= 1;
                    next = if LIMIT > 1 && limit > 0 { plain_send(&mut reader, ring) } else { None };
                    Some(body.len() as u32)
                },
            );
            if LIMIT == 1 || limit == before {
                break;
            }
        }
        let took_any = reader.position() != start;
        self.ring = reader;
        self.publish(wire, false);
        took_any
    }

    #[inline(always)]
    fn publish(&mut self, wire: &Wire, must_ring: bool) {
        self.ring.publish(&wire.mine().requests_done.0);
        // A sender that waits for room has filled well over a quarter of the ring.
        if must_ring || self.ring.position() - self.rung >= REQUEST_LINES as u64 / 4 {
            self.rung = self.ring.position();
            wire.ring();
        }
    }

    /// Takes a batch of records, and says whether there was any work.
    #[inline(never)]
    pub fn drain(&mut self, wire: &Wire, replies: &mut Replies, cx: &mut Cx<'_>) -> Result<bool, Break> {
        let start = self.ring.position();
        let mut must_ring = false;
        let outcome = self.take_batch(wire, replies, cx, &mut must_ring);
        let worked = must_ring || self.ring.position() != start;
        if worked {
            self.publish(wire, must_ring);
        }
        outcome.map(|()| worked)
    }

    #[inline(always)]
    fn take_batch(
        &mut self,
        wire: &Wire,
        replies: &mut Replies,
        cx: &mut Cx<'_>,
        must_ring: &mut bool,
    ) -> Result<(), Break> {
        let mut taken = 0;
        while !self.stalled && taken < 2 * BATCH {
            let Some((head, body)) = self.ring.peek(wire.their_requests())? else { break };
            if head.flags & TURN != 0
                && ![Turn::Admitted(self.position()), Turn::Ignored].contains(&self.turn)
            {
                self.turn = Turn::Awaited(head.value);
                break;
            }
            // A peer that has rewritten the record leaves no turn to wait for.
            if self.awaited_turn().is_some() {
                self.turn = Turn::Unseen;
            }
            let progress = match head.kind {
                SEND => self.take_send(wire, cx, head, body)?,
                _ if head.flags & DELEGATED == 0 => self
                    .take_other(wire, replies, cx, head, body)
                    .inspect(|&progress| *must_ring |= progress != Progress::Waiting)?,
                _ if wire.mine().claims.claim(self.position()) => {
                    self.acknowledged = (head.kind == WRITE).then_some(head.value);
                    self.take_other(wire, replies, cx, head, body)?
                }
                _ => Progress::Finished,
            };
            if progress != Progress::Finished {
                break;
            }
            self.ring.advance(body);
            // The sender can reuse that buffer now, and the consumer this one.
            if head.kind == PULL {
                break;
            }
            taken += 1;
            if std::mem::take(&mut self.is_inside_write) {
                self.publish(wire, false);
                self.await_next_piece(wire);
            } else if taken >= BATCH {
                break;
            }
        }
        Ok(())
    }

    /// A program may see the start of a Write, and then watch for its end without another call, as Intel MPI does.
    /// So a poll that has placed one piece waits for the next, which the peer is copying into the ring.
    fn await_next_piece(&mut self, wire: &Wire) {
        let mut start = None;
        while self.may_wait
            && matches!(self.ring.peek(wire.their_requests()), Ok(None))
            && start.get_or_insert_with(Instant::now).elapsed() < NEXT_PIECE
        {
            std::hint::spin_loop();
        }
    }

    /// Whether the arriving message has a Recv.
    #[inline(always)]
    pub(super) fn claim(&mut self, wire: &Wire, cx: &mut Cx<'_>) -> Result<bool, Break> {
        match cx.claim(wire.setup.qp) {
            Claim::Ready => return Ok(true),
            Claim::Wait => self.stalled = true,
            Claim::Refused => return Err(RESPONDER),
        }
        Ok(false)
    }

    #[inline(always)]
    fn take_send(
        &mut self,
        wire: &Wire,
        cx: &mut Cx<'_>,
        head: Head,
        data: Span<'_>,
    ) -> Result<Progress, Break> {
        if !self.claim(wire, cx)? {
            return Ok(Progress::Waiting);
        }
        if self.place(wire, cx, head.total, data)? {
            self.finish_send(wire, cx, head)?;
        }
        Ok(Progress::Finished)
    }

    /// Stores the next piece of a message of `total` bytes, and says whether it was the last.
    #[inline(always)]
    pub(super) fn place(
        &mut self,
        wire: &Wire,
        cx: &mut Cx<'_>,
        total: u32,
        data: Span<'_>,
    ) -> Result<bool, Break> {
        let (qp, offset) = (wire.setup.qp, self.done);
        self.done = offset.checked_add(data.len() as u32).filter(|&done| done <= total).ok_or(Corrupt)?;
        match recv_buffer(cx.host, qp, total) {
            Ok(buffer) => scatter(buffer, offset, data, self.done == total),
            Err(fault) => return Err(fail_recv(cx.host, qp, fault)),
        }
        Ok(self.done == total)
    }

    #[inline(always)]
    pub(super) fn finish_send(&mut self, wire: &Wire, cx: &mut Cx<'_>, head: Head) -> Result<(), Break> {
        let (qp, mut arrival) = (wire.setup.qp, Arrival::Send);
        self.done = 0;
        if head.flags & INVALIDATE != 0 {
            cx.invalidate(wire.setup.owner, head.value)
                .map_err(|_| fail_recv(cx.host, qp, Fault::LocalProtection))?;
            arrival = Arrival::Invalidate(head.value);
        }
        cx.host.received(qp, head.total, arrival, head.flags & SOLICITED != 0);
        Ok(())
    }

    #[inline(never)]
    fn take_other(
        &mut self,
        wire: &Wire,
        replies: &mut Replies,
        cx: &mut Cx<'_>,
        head: Head,
        body: Span<'_>,
    ) -> Result<Progress, Break> {
        match head.kind {
            PULL => self.take_pull(wire, cx, head, body),
            WRITE => self.take_write(wire, cx, head, body),
            READ => self.take_read(wire, replies, cx, head, take(body).ok_or(Corrupt)?.0),
            ATOMIC => take_atomic(wire, replies, cx, head, take(body).ok_or(Corrupt)?.0),
            SHARED_WRITE | SHARED_READ => self.take_share(wire, cx, head, body),
            MARK => Ok(Progress::Finished),
            _ => Err(Corrupt.into()),
        }
    }

    fn take_write(
        &mut self,
        wire: &Wire,
        cx: &mut Cx<'_>,
        head: Head,
        body: Span<'_>,
    ) -> Result<Progress, Break> {
        let (target, data) = take::<Target>(body).ok_or(Corrupt)?;
        let last = (target.length as usize).checked_sub(data.len()).ok_or(Corrupt)? == 0;
        let signals = last && head.flags & IMMEDIATE != 0;
        if signals && !self.claim(wire, cx)? {
            return Ok(Progress::Waiting);
        }
        let to = locate(wire, cx, head, target, Access::REMOTE_WRITE)?;
        follow_earlier_transfers();
        self.is_inside_write = !last;
        if last {
            to.fill_last(data)
        } else {
            to.fill(data)
        }
        if signals {
            cx.host.received(
                wire.setup.qp,
                head.total,
                Arrival::WriteImmediate(head.value),
                head.flags & SOLICITED != 0,
            );
        }
        Ok(Progress::Finished)
    }

    fn take_read(
        &mut self,
        wire: &Wire,
        replies: &mut Replies,
        cx: &mut Cx<'_>,
        head: Head,
        target: Target,
    ) -> Result<Progress, Break> {
        let (first, mut rest) =
            (self.done, locate(wire, cx, head, target, Access::REMOTE_READ)?.split(self.done as usize).1);
        while let size @ 1.. = portion(rest.len() as u32, LONG_FRAGMENT) {
            if self.done - first >= SLICE
                || !replies.push(wire, DATA, size, |body| wire.stores.fill(body, rest))
            {
                return Ok(if self.done == first { Progress::Waiting } else { Progress::Partly });
            }
            self.done += size;
            rest = rest.split(size as usize).1;
        }
        self.done = 0;
        Ok(Progress::Finished)
    }
}

/// This process's CPU does it, so it is atomic across all peers of the region, and against the consumer too.
fn take_atomic(
    wire: &Wire,
    replies: &mut Replies,
    cx: &mut Cx<'_>,
    head: Head,
    atomic: Atomic,
) -> Result<Progress, Break> {
    let misaligned = Break { ending: Ending::Violated, fault: Some(Fault::RemoteResponder) };
    let word = locate(wire, cx, head, atomic.target, Access::REMOTE_ATOMIC)?.word().ok_or(misaligned)?;
    let answered = replies.push(wire, DATA, 8, |body| {
        let old = match head.flags & SWAP {
            0 => word.fetch_add(atomic.operand, SeqCst),
            _ => word.compare_exchange(atomic.operand, atomic.swap, SeqCst, SeqCst).unwrap_or_else(|old| old),
        };
        put(body, &old);
    });
    Ok(if answered { Progress::Finished } else { Progress::Waiting })
}
