//! Cutting messages into the frames of a batch.

use rudapl_core::{Access, Op, Request};

use super::turns::Step;
use super::{State, Stream};
use crate::iwarp::Shared;
use crate::iwarp::wire::Header;
use crate::link::Cx;
use crate::span::intact::Intact;

/// A batch takes no new message beyond this size.
const FULL: usize = 60 << 10;
/// A long message fills a batch up to this size, with frames that can be taken back.
const EXTENDED: usize = 1 << 20;
/// The longest frame that has no payload, which is an atomic request.
const LONGEST_BARE: u32 = 70;

/// A Send, a Write or a Read Response.
#[derive(Clone, Copy)]
pub struct Message {
    pub header: Header,
    pub length: u32,
    /// How much of it has been framed.
    pub offset: u32,
}

impl Message {
    pub fn is_reply(&self) -> bool {
        self.header.is_reply()
    }
}

/// A place where the batch may end early. All frames behind the first such place are of one message.
pub struct Cut {
    /// The bytes of the batch before it.
    pub size: usize,
    is_reply: bool,
    /// How much of the message is framed there.
    offset: u32,
}

impl Stream {
    /// Fills the link's batch, and lists the places where it may be cut short.
    #[inline]
    pub(super) fn gather(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        shared.batch.clear();
        shared.cuts.clear();
        if self.window.has_news() && self.state == State::Open {
            shared.batch.put_bare(&self.window.tell().header(), self.crc);
        }
        while !self.framing.ends_batch(shared.batch.len(), LONGEST_BARE) {
            match self.step(shared, cx) {
                Step::Start(message) if self.put_message(shared, cx, message) => {}
                Step::Start(_) => return,
                Step::Done => {}
                Step::Wait => return self.tx.is_requests_turn = false,
            }
        }
    }

    /// Frames as much of a message as may go now, and says whether the batch can take something else.
    #[inline]
    fn put_message(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, mut message: Message) -> bool {
        let is_reply = message.is_reply();
        if message.offset == 0 && message.length > self.framing.room(&message.header) {
            self.framing.measure(&self.socket);
        }
        let room = self.framing.room(&message.header);
        loop {
            let left = message.length - message.offset;
            // The last frame has at least a word, so that the peer can store that whole.
            let length = if left <= room { left } else { room.min(left - 8) };
            let size = shared.batch.len();
            let mut must_wait = !(is_reply || self.window.is_open())
                || self.framing.ends_batch(size, message.header.ddp_length() + length);
            if size >= FULL {
                shared.cuts.push(Cut { size, is_reply, offset: message.offset });
                // The last frame waits, since it cannot be taken back and its question should go with it.
                must_wait |= length == left || size >= EXTENDED || self.crc || shared.cuts.len() > 64;
            }
            if must_wait {
                *(if is_reply { &mut self.tx.reply } else { &mut self.tx.request }) = Some(message);
                // Other peers get the rest of this message first, and the turn is for what follows it.
                self.tx.is_requests_turn = if self.is_rudapl { !self.tx.is_requests_turn } else { is_reply };
                return false;
            }
            if !self.put_frame(shared, cx, &message, length) {
                // What is framed of it goes out, and `step` finds the fault again.
                shared.cuts.clear();
                return true;
            }
            message.offset += length;
            if length == left {
                if is_reply {
                    self.tx.owed.pop_front();
                } else if let Some(request) = cx.host.request(self.qp, self.tx.next) {
                    self.finish(shared, request);
                }
                return true;
            }
        }
    }

    /// Forgets the frames behind a cut.
    pub(super) fn take_back(&mut self, cut: &Cut) {
        if let Some(message) = if cut.is_reply { &mut self.tx.reply } else { &mut self.tx.request } {
            self.window.spent -= message.header.part(0, false).charge(message.offset - cut.offset);
            message.offset = cut.offset;
        }
    }

    /// Adds the message's next `length` bytes, unless their memory has been revoked.
    #[inline]
    fn put_frame(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, message: &Message, length: u32) -> bool {
        let header = message.header.part(message.offset, message.offset + length == message.length);
        if message.is_reply() {
            let Some(&request @ Header::ReadRequest { source, length: total, .. }) = self.tx.owed.front()
            else {
                return false;
            };
            match self.reach(cx, source, total, Access::REMOTE_READ) {
                Ok(source) => {
                    let from =
                        std::iter::once(source.split(message.offset as usize).1.split(length as usize).0);
                    // SAFETY: the key covers the range, and revoking it waits for the device's lock.
                    unsafe { shared.batch.put(&header, length, from, self.crc) };
                    return true;
                }
                Err(cause) => self.refuse_owed(cx, &request, cause),
            }
            return false;
        }
        let request = cx.host.request(self.qp, self.tx.next);
        let Some(buffer) = request.and_then(|request| Intact::new(cx.host, &request.buffer)) else {
            return false;
        };
        self.put_part(shared, buffer, &header, message.offset, length);
        true
    }

    /// Adds a frame of a request.
    #[inline(always)]
    fn put_part(
        &mut self,
        shared: &mut Shared,
        buffer: Intact<'_>,
        header: &Header,
        offset: u32,
        length: u32,
    ) {
        // SAFETY: the buffer's LMRs exist, and freeing one waits for the device's lock.
        unsafe { shared.batch.put(header, length, buffer.spans(offset, length), self.crc) };
        self.window.spent += header.charge(length);
    }

    /// Starts a Send or a Write. Most are one frame that can go at once.
    #[inline(always)]
    pub(super) fn start(
        &mut self,
        shared: &mut Shared,
        request: &Request,
        buffer: Intact<'_>,
        header: Header,
    ) -> Step {
        let (length, size) = (request.buffer.length(), shared.batch.len());
        if length > self.framing.room(&header) || size >= FULL || self.framing.is_aligned() {
            return Step::Start(Message { header, length, offset: 0 });
        }
        self.put_part(shared, buffer, &header, 0, length);
        self.finish(shared, request);
        Step::Done
    }

    /// The request's last frame is in the batch.
    #[inline(always)]
    fn finish(&mut self, shared: &mut Shared, request: &Request) {
        let tx = &mut self.tx;
        if let Op::Write { immediate: Some(data), .. } = request.op {
            let header =
                Header::Immediate { msn: tx.send_msn, solicited: request.solicited, data: data.into() };
            shared.batch.put_bare(&header, self.crc);
            self.window.spent += header.charge(0);
        }
        tx.send_msn = tx.send_msn.wrapping_add(request.op.takes_recv().into());
        // Ruling 5: a Write is complete once a question behind it has been answered.
        if matches!(request.op, Op::Write { .. }) && tx.probes {
            tx.unconfirmed.get_or_insert((tx.next, 0));
        }
        if let Some((first, bytes)) = &mut tx.unconfirmed {
            *bytes += u64::from(request.buffer.length());
            tx.urgent |= !request.suppressed || tx.next - *first >= tx.patience;
        }
        tx.next += 1;
    }
}
