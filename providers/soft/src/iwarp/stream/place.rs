//! Acting on a segment: every check of a key or a buffer, and every store to consumer memory.

use std::sync::atomic::{AtomicU64, Ordering};

use rudapl_core::{Access, Arrival, Buffer, Claim, Ending, Fault, Remote};

use super::Stream;
use super::replies::Asked;
use crate::iwarp::wire::{Atomic, Cause, Header, MAX_READS, Segment, Tag, Terminate};
use crate::keys::Denial;
use crate::link::Cx;
use crate::span::intact::{Intact, scatter};
use crate::span::{Span, follow_earlier_transfers};

/// Where a payload goes, from its first byte on.
pub enum Place<'a> {
    Buffer(Intact<'a>, u32),
    Region(Span<'a>),
}

impl Place<'_> {
    /// Visits the runs of the first `length` bytes.
    #[inline]
    pub fn each(&self, length: u32, mut visit: impl FnMut(Span<'_>)) {
        match *self {
            Self::Buffer(buffer, offset) => buffer.spans(offset, length).for_each(visit),
            Self::Region(span) => visit(span.split(length as usize).0),
        }
    }

    #[inline]
    fn store(&self, bytes: &[u8], last: bool) {
        follow_earlier_transfers();
        match *self {
            Self::Buffer(buffer, offset) => scatter(buffer, offset, Span::reading(bytes), last),
            Self::Region(span) if last => span.fill_last(Span::reading(bytes)),
            Self::Region(span) => span.fill(Span::reading(bytes)),
        }
    }
}

impl Stream {
    /// Acts on a segment, unless it has to wait for a Recv. If it is wrong, the connection ends.
    #[inline]
    pub(super) fn deliver(&mut self, cx: &mut Cx<'_>, segment: &Segment<'_>) -> bool {
        if segment.header.recv_msn().is_some() && !self.rx.claimed {
            match cx.claim(self.qp) {
                Claim::Ready => self.rx.claimed = true,
                Claim::Wait => return false,
                Claim::Refused => {
                    self.refuse(cx, segment, Cause::BUFFER_FAILURE);
                    return true;
                }
            }
        }
        self.window.freed += segment.header.charge(segment.payload.len() as u32);
        if let Err(cause) = self.carry_out(cx, segment) {
            self.refuse(cx, segment, cause);
        }
        true
    }

    #[inline]
    fn carry_out(&mut self, cx: &mut Cx<'_>, segment: &Segment<'_>) -> Result<(), Cause> {
        let (header, length) = (&segment.header, segment.payload.len() as u32);
        // Immediate data may stand alone (RFC 7306 section 6). It has the length only of a Write right before it.
        let last_write = if header.is_reply() { 0 } else { std::mem::take(&mut self.rx.last_write) };
        match *header {
            Header::Send { offset, last, solicited, invalidate, .. } => {
                self.locate(cx, header, segment.span())?.store(segment.payload, last);
                if last {
                    // DTO-18.
                    if invalidate.is_some_and(|key| cx.invalidate(self.owner, key).is_err()) {
                        return Err(Cause::CANNOT_INVALIDATE);
                    }
                    let arrival = invalidate.map_or(Arrival::Send, Arrival::Invalidate);
                    self.rx.claimed = false;
                    cx.host.received(self.qp, offset + length, arrival, solicited);
                }
            }
            Header::Write { last, .. } => {
                self.locate(cx, header, segment.span())?.store(segment.payload, last);
                self.count_placed(header, length);
                if last {
                    self.rx.last_write = std::mem::take(&mut self.rx.writing);
                }
            }
            Header::Immediate { solicited, data, .. } => {
                self.rx.claimed = false;
                cx.host.received(self.qp, last_write, Arrival::WriteImmediate(data as u32), solicited);
            }
            Header::ReadRequest { length, source, .. } => {
                self.reach(cx, source, length, Access::REMOTE_READ)?;
                self.owe(|_| Ok(*header))?;
            }
            Header::AtomicRequest { id, target, atomic, .. } => self.owe(|stream| {
                // It comes after earlier Reads have taken their data, and else before all that follows.
                let waits = |owed: &Header| {
                    matches!(owed, Header::ReadRequest { length: 1.., .. } | Header::AtomicRequest { .. })
                };
                if stream.tx.owed.iter().any(waits) {
                    return stream.word(cx, target).map(|_| *header);
                }
                stream.execute(cx, id, target, atomic)
            })?,
            Header::ReadResponse { last, .. } => {
                self.locate(cx, header, segment.span())?.store(segment.payload, last);
                self.count_placed(header, length);
                if last {
                    self.rx.stirred = true;
                    self.answered(cx);
                }
            }
            Header::AtomicResponse { id, original, .. } => {
                let question = self.tx.questions.front().filter(|question| question.asked == Asked::Atomic);
                let seq = question.filter(|question| question.msn == id).ok_or(Cause::STREAM_FAILURE)?.seq;
                let buffer = &cx.host.request(self.qp, seq).ok_or(Cause::STREAM_FAILURE)?.buffer;
                intact(cx, buffer, 0)?.store(&original.to_ne_bytes(), true);
                self.rx.stirred = true;
                self.answered(cx);
            }
            Header::Terminate(ref terminate) => self.terminated(cx, terminate),
        }
        Ok(())
    }

    /// Where `length` bytes behind this header go. Asked anew for each piece, as a key may go at any time.
    #[inline]
    pub(super) fn locate<'a>(
        &self,
        cx: &'a Cx<'_>,
        header: &Header,
        length: u32,
    ) -> Result<Place<'a>, Cause> {
        match *header {
            Header::Send { offset, .. } if self.rx.claimed => {
                let buffer = cx.host.recv_buffer(self.qp);
                if u64::from(offset) + u64::from(length) > buffer.length().into() {
                    return Err(Cause::TOO_LONG);
                }
                intact(cx, buffer, offset)
            }
            Header::Write { sink, .. } => {
                self.reach(cx, sink, length, Access::REMOTE_WRITE).map(Place::Region)
            }
            Header::ReadResponse { sink, last } => {
                let question = self.tx.questions.front().filter(|question| question.asked != Asked::Atomic);
                let question = question.ok_or(Cause::OPCODE)?;
                let request =
                    cx.host.request(self.qp, question.seq).filter(|_| question.asked == Asked::Read);
                let left = request.map_or(0, |request| request.buffer.length()) - question.received;
                // The tag of an empty segment means nothing.
                if length > 0 && sink.stag != Tag::NOWHERE.stag {
                    return Err(Cause::SINK_STAG);
                }
                if (length > 0 && sink.offset != question.received.into())
                    || length > left
                    || (last && length < left)
                {
                    return Err(Cause::SINK_BOUNDS);
                }
                request.map_or(Ok(Place::Region(Span::writing(&mut []))), |request| {
                    intact(cx, &request.buffer, question.received)
                })
            }
            _ => Err(Cause::OPCODE),
        }
    }

    /// Payload has been stored at the place that [`Stream::locate`] gave.
    #[inline]
    pub(super) fn count_placed(&mut self, header: &Header, length: u32) {
        match (header, self.tx.questions.front_mut()) {
            (Header::Write { .. }, _) => self.rx.writing = self.rx.writing.wrapping_add(length),
            (Header::ReadResponse { .. }, Some(question)) => question.received += length,
            _ => {}
        }
    }

    /// Queues the answer to a Read or an atomic.
    fn owe(&mut self, answer: impl FnOnce(&mut Self) -> Result<Header, Cause>) -> Result<(), Cause> {
        if self.tx.owed.len() >= MAX_READS.into() {
            return Err(Cause::NO_BUFFER);
        }
        let answer = answer(self)?;
        self.tx.owed.push_back(answer);
        self.rx.stirred = true;
        Ok(())
    }

    /// Carries out an atomic, and gives its response.
    pub(super) fn execute(
        &mut self,
        cx: &Cx<'_>,
        id: u32,
        target: Tag,
        atomic: Atomic,
    ) -> Result<Header, Cause> {
        let word = self.word(cx, target)?;
        let (Ok(original) | Err(original)) =
            word.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |old| Some(atomic.apply(old)));
        let msn = self.tx.atomic_response_msn;
        self.tx.atomic_response_msn = msn.wrapping_add(1);
        Ok(Header::AtomicResponse { msn, id, original })
    }

    fn word<'a>(&self, cx: &'a Cx<'_>, target: Tag) -> Result<&'a AtomicU64, Cause> {
        self.reach(cx, target, 8, Access::REMOTE_ATOMIC)?.word().ok_or(Cause::STREAM_FAILURE)
    }

    /// The memory that the peer names. An empty range needs no key (RFC 5041 section 7.1).
    #[inline]
    pub(super) fn reach<'a>(
        &self,
        cx: &'a Cx<'_>,
        tag: Tag,
        length: u32,
        access: Access,
    ) -> Result<Span<'a>, Cause> {
        if length == 0 {
            return Ok(Span::writing(&mut []));
        }
        let remote = Remote { address: tag.offset, key: tag.stag };
        // DDP finds the faults of a Write, and RDMAP the others.
        cx.reach(self.owner, remote, length, access).map_err(|denial| {
            match (denial, access == Access::REMOTE_WRITE) {
                (Denial::Privilege, _) => Cause::ACCESS_RIGHTS,
                (Denial::Key, true) => Cause::SINK_STAG,
                (Denial::Key, false) => Cause::SOURCE_STAG,
                (Denial::Bounds, true) => Cause::SINK_BOUNDS,
                (Denial::Bounds, false) => Cause::SOURCE_BOUNDS,
                (Denial::Owner, true) => Cause::SINK_FOREIGN,
                (Denial::Owner, false) => Cause::SOURCE_FOREIGN,
            }
        })
    }

    /// DTO-16.
    #[cold]
    fn refuse(&mut self, cx: &mut Cx<'_>, segment: &Segment<'_>, cause: Cause) {
        let ending = match segment.header {
            Header::Send { .. } | Header::Immediate { .. } => {
                if self.rx.claimed {
                    let fault =
                        if cause == Cause::TOO_LONG { Fault::LocalLength } else { Fault::LocalProtection };
                    cx.host.recv_failed(self.qp, fault);
                }
                Ending::Broken
            }
            Header::ReadResponse { .. } | Header::AtomicResponse { .. } => {
                self.misanswered(cx, cause);
                Ending::Broken
            }
            _ => Ending::Violated,
        };
        self.fail(cx, Terminate::blaming(cause, &segment.header, segment.span()), ending);
    }
}

#[inline]
fn intact<'a>(cx: &'a Cx<'_>, buffer: &'a Buffer, offset: u32) -> Result<Place<'a>, Cause> {
    Intact::new(cx.host, buffer).map(|buffer| Place::Buffer(buffer, offset)).ok_or(Cause::BUFFER_FAILURE)
}
