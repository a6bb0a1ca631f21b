//! Reading the socket, and keeping what has to wait for a Recv.

use std::io;
use std::time::Duration;

use rudapl_core::Ending;
use rustix::event::epoll::EventFlags;

use super::{State, Stream};
use crate::iwarp::Shared;
use crate::iwarp::poller::Alarm;
use crate::iwarp::socket::would_block;
use crate::iwarp::spool::Spool;
use crate::iwarp::wire::{Cause, Decoder, Segment, Terminate};
use crate::link::Cx;
use crate::span::Span;

/// The most that one read takes, apart from payload that goes straight to its place.
const WINDOW: usize = 64 << 10;
/// Room for that behind the longest incomplete frame.
pub const INBOX: usize = 2 * WINDOW + 8;
/// Between long frames, a read takes only enough to find the next header.
const GLIMPSE: usize = 256;
const LONG_FRAME: u32 = 32 << 10;
/// Less payload than this is cheaper to copy.
const BYPASS_FROM: u32 = 1024;
/// The reads of one turn.
const ROUNDS: usize = 32;
/// Once this much waits for a Recv, the socket is not read.
const PARK_LIMIT: usize = 1 << 20;
/// After a hang-up, parked Sends are kept for as long as they find Recvs at least this often.
const GRACE: Duration = Duration::from_millis(100);

/// The receiving half of a stream.
pub struct Receiver {
    decoder: Decoder,
    /// The start of a frame that the decoder cannot take yet.
    carry: Spool,
    /// A message with no Recv, and all that came behind it but answers, as frames without CRCs.
    parked: Spool,
    /// The arriving Send has its Recv.
    pub claimed: bool,
    /// The bytes so far of the arriving Write, and those of the one before it.
    pub writing: u32,
    pub last_write: u32,
    /// The bytes that have been read.
    total: u64,
    /// Frames have been long lately.
    bulk: bool,
    /// Something that was read calls for a write.
    pub stirred: bool,
    hang_up: Option<HangUp>,
}

/// The peer has hung up while messages were parked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum HangUp {
    Waiting,
    Progressing,
    /// They are lost. What is left is read only to learn how the stream ends.
    Discarding,
}

impl Receiver {
    pub fn new(crc: bool) -> Self {
        Self {
            decoder: Decoder::new(crc),
            carry: Spool::default(),
            parked: Spool::default(),
            claimed: false,
            writing: 0,
            last_write: 0,
            total: 0,
            bulk: false,
            stirred: false,
            hang_up: None,
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        !self.parked.is_empty() && (self.parked.bytes().len() >= PARK_LIMIT || self.hang_up.is_some())
    }

    pub fn interest(&self) -> EventFlags {
        match (self.is_paused(), self.hang_up) {
            (false, _) => EventFlags::IN,
            (true, None) => EventFlags::RDHUP,
            (true, Some(_)) => EventFlags::empty(),
        }
    }

    /// Whether the peer's own messages may be acted on as they come.
    #[inline]
    fn is_flowing(&self) -> bool {
        self.parked.is_empty() && self.hang_up != Some(HangUp::Discarding)
    }
}

impl Stream {
    /// Reads and acts on what has arrived, and says whether anything had.
    #[inline]
    pub fn receive(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> bool {
        let mut inbox = std::mem::take(&mut shared.inbox);
        let mut worked = false;
        for _ in 0..ROUNDS {
            if self.is_over() || self.rx.is_paused() {
                break;
            }
            let result = self.read(shared, cx, &mut inbox);
            if result.as_ref().is_err_and(would_block) {
                break;
            }
            worked = true;
            match result {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.end_of_stream(shared, cx, error),
            }
        }
        shared.inbox = inbox;
        if worked {
            self.settle(shared, cx);
        }
        worked
    }

    /// Before a disconnect: delivers what is in the socket now, and no more than that.
    pub(super) fn receive_all(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        let end = self.rx.total + rustix::io::ioctl_fionread(&self.socket).unwrap_or(0);
        while self.rx.total < end && self.rx.parked.is_empty() && self.receive(shared, cx) {}
    }

    /// Lets parked messages have the Recvs that there now are.
    pub fn recv_posted(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        let mut parked = std::mem::take(&mut self.rx.parked);
        let mut waiting = parked.bytes();
        while !self.is_over() {
            let mut rest = waiting;
            match Segment::take(&mut rest) {
                Some(segment) if self.deliver(cx, &segment) => waiting = rest,
                _ => break,
            }
        }
        let taken = parked.bytes().len() - waiting.len();
        parked.consume(taken, &mut shared.spares);
        self.rx.parked = parked;
        if taken > 0 {
            self.rx.hang_up = self.rx.hang_up.map(|_| HangUp::Progressing);
            self.settle(shared, cx);
        }
    }

    #[inline]
    fn settle(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        if std::mem::take(&mut self.rx.stirred) {
            self.flush(shared, cx);
        }
        self.watch(shared, cx);
    }

    /// One system call. Says whether another is worth making at once.
    #[inline]
    fn read(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, inbox: &mut [u8]) -> io::Result<bool> {
        let carried = self.rx.carry.bytes().len();
        let window = if self.rx.bulk && self.rx.is_flowing() && !self.crc { GLIMPSE } else { WINDOW };
        let (direct, staged) = self.read_socket(shared, cx, &mut inbox[carried..][..window])?;
        if direct + staged == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.rx.total += (direct + staged) as u64;
        if carried > 0 {
            inbox[..carried].copy_from_slice(self.rx.carry.bytes());
            self.rx.carry.clear(&mut shared.spares);
        }
        self.rx.bulk &= direct > 0 || staged < window;
        let (mut input, mut ended) = (&inbox[..carried + staged], false);
        while !self.is_over() {
            match self.rx.decoder.next(&mut input) {
                Ok(Some(segment)) => {
                    ended |= segment.header.is_last();
                    self.rx.bulk |= segment.span() >= LONG_FRAME;
                    self.arrived(shared, cx, &segment);
                }
                Ok(None) => break,
                Err(terminate) => self.fail(cx, terminate, Ending::Broken),
            }
        }
        if !input.is_empty() {
            self.rx.carry.back(&mut shared.spares).extend_from_slice(input);
        }
        // At the end of a message the consumer gets a turn, since it may have a Recv to post.
        Ok(staged == window && !ended && self.rx.parked.is_empty())
    }

    /// Returns how much went straight to its place, and how much behind that went to `inbox`.
    #[inline]
    fn read_socket(
        &mut self,
        shared: &mut Shared,
        cx: &Cx<'_>,
        inbox: &mut [u8],
    ) -> io::Result<(usize, usize)> {
        if let Some((header, count)) = self.rx.decoder.bypass()
            && count >= BYPASS_FROM
            && (header.is_reply() || self.rx.is_flowing())
            && let Ok(place) = self.locate(cx, &header, count)
        {
            let pieces = &mut shared.pieces.0;
            pieces.clear();
            place.each(count, |span| pieces.push(span.iovec()));
            pieces.push(Span::writing(inbox).iovec());
            // SAFETY: `locate` has just checked the consumer's memory, and the inbox is ours.
            let total = unsafe { self.socket.recv_into(pieces) }?;
            let direct = total.min(count as usize);
            self.rx.decoder.skip(direct);
            self.count_placed(&header, direct as u32);
            return Ok((direct, total - direct));
        }
        Ok((0, self.socket.recv(inbox)?))
    }

    #[inline]
    fn arrived(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, segment: &Segment<'_>) {
        if !self.heard {
            self.first_heard(shared, cx, segment);
        }
        if (segment.header.is_reply() || self.rx.is_flowing()) && self.deliver(cx, segment) {
            return;
        }
        if self.rx.hang_up != Some(HangUp::Discarding) {
            segment.header.put_frame(segment.payload, false, self.rx.parked.back(&mut shared.spares));
        }
    }

    #[cold]
    fn first_heard(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, segment: &Segment<'_>) {
        self.heard = true;
        if self.state == State::Listening && !segment.header.is_reply() {
            (self.state, self.rx.stirred) = (State::Open, true);
            shared.awaited.remove(&self.token);
            shared.poller.cancel(self.token, Alarm::Deadline);
            cx.established(self.qp, &[]);
        }
    }

    /// DTO-17: the first parked message has waited long enough.
    pub fn give_up(&mut self, cx: &mut Cx<'_>) {
        if let Some(segment) = Segment::take(&mut self.rx.parked.bytes()) {
            let terminate = Terminate::blaming(Cause::NO_BUFFER, &segment.header, segment.span());
            self.fail(cx, terminate, Ending::Broken);
        }
    }

    #[cold]
    fn end_of_stream(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, error: io::Error) {
        if error.kind() != io::ErrorKind::UnexpectedEof {
            return self.lost(cx, error);
        }
        // A write may have taken the news of a reset. It gets EPIPE if the peer had closed in good order first.
        if let Some(error) = self.tx.error.take_if(|error| error.raw_os_error() != Some(libc::EPIPE)) {
            return self.lost(cx, error);
        }
        if !self.rx.parked.is_empty() {
            return self.hung_up(shared, cx);
        }
        self.state = State::Over;
        shared.disconnected.push(self.qp);
    }

    /// The stream ends behind parked messages.
    pub(super) fn hung_up(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        if self.rx.hang_up.is_none() {
            cx.host.sender_left(self.qp);
            self.rx.hang_up = Some(HangUp::Waiting);
            shared.poller.set(cx.host, self.token, Alarm::Grace, GRACE);
        }
    }

    pub(super) fn check_grace(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        if self.rx.hang_up == Some(HangUp::Progressing) || self.rx.parked.is_empty() {
            self.rx.hang_up = None;
            return self.hung_up(shared, cx);
        }
        log::info!("EP {}: {} has hung up, and there is no Recv for its last messages", self.qp, self.peer);
        self.rx.hang_up = Some(HangUp::Discarding);
        self.rx.parked.clear(&mut shared.spares);
        self.watch(shared, cx);
    }
}
