//! What to send next: answers to the peer, then the consumer's requests in order.

use rudapl_core::{Access, Ending, Fault, Op, Remote};

use super::replies::Asked;
use super::{State, Stream};
use crate::iwarp::Shared;
use crate::iwarp::wire::{Atomic, Cause, Header, Tag, Terminate, UNTAGGED_HEADER};
use crate::link::Cx;
use crate::span::Span;

/// A batch takes no new message beyond this size.
const FULL: usize = 60 << 10;
/// A long message fills a batch up to this size, with frames that can be taken back.
const EXTENDED: usize = 1 << 20;
/// In a long run of Writes, a question follows about this many bytes.
const CONFIRM_EVERY: u64 = 256 << 10;

/// A Send, a Write or a Read Response.
#[derive(Clone, Copy)]
pub struct Message {
    header: Header,
    length: u32,
    /// How much of it has been framed.
    pub offset: u32,
}

impl Message {
    pub fn is_reply(&self) -> bool {
        self.header.is_reply()
    }
}

enum Step {
    Start(Message),
    /// Something was done that needs no payload.
    Done,
    Wait,
}

impl From<Remote> for Tag {
    fn from(remote: Remote) -> Self {
        Self { stag: remote.key, offset: remote.address }
    }
}

impl Stream {
    /// Fills the link's batch, and lists the places where it may be cut short.
    #[inline]
    pub(super) fn gather(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) {
        shared.batch.clear();
        shared.cuts.clear();
        let room = shared.settings.frame - UNTAGGED_HEADER as u32;
        loop {
            let mut message = match self.tx.current.take() {
                Some(message) => message,
                None => match self.step(shared, cx) {
                    Step::Start(message) => message,
                    Step::Done => continue,
                    Step::Wait => return,
                },
            };
            let left = message.length - message.offset;
            // The last frame has at least a word, so that the peer can store that whole.
            let length = if left <= room { left } else { room.min(left - 8) };
            let size = shared.batch.len();
            if size >= FULL {
                shared.cuts.push((size, message.offset));
                // The last frame waits, since it cannot be taken back and its question should go with it.
                if length == left || size >= EXTENDED || self.crc || shared.cuts.len() > 64 {
                    self.tx.current = Some(message);
                    return;
                }
            }
            if !self.put_frame(shared, cx, &message, length) {
                // What is framed of it goes out, and `step` finds the fault again.
                shared.cuts.clear();
                continue;
            }
            message.offset += length;
            if length == left {
                self.finish(shared, cx, &message);
            } else {
                self.tx.current = Some(message);
            }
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
        let request =
            cx.host.request(self.qp, self.tx.next).filter(|request| cx.host.is_intact(&request.buffer));
        let Some(request) = request else { return false };
        // SAFETY: the buffer's LMRs exist, and freeing one waits for the device's lock.
        unsafe {
            shared.batch.put(&header, length, Span::of(&request.buffer, message.offset, length), self.crc)
        };
        true
    }

    /// The message's last frame is in the batch.
    #[inline]
    fn finish(&mut self, shared: &mut Shared, cx: &Cx<'_>, message: &Message) {
        let tx = &mut self.tx;
        if message.is_reply() {
            tx.owed.pop_front();
            return;
        }
        let Some(request) = cx.host.request(self.qp, tx.next) else { return };
        if let Op::Write { immediate: Some(data), .. } = request.op {
            shared.batch.put_bare(
                &Header::Immediate { msn: tx.send_msn, solicited: request.solicited, data: data.into() },
                self.crc,
            );
        }
        tx.send_msn = tx.send_msn.wrapping_add(request.op.takes_recv().into());
        // Ruling 5: a Write is complete once a question behind it has been answered.
        if matches!(request.op, Op::Write { .. }) && tx.probes {
            tx.unconfirmed.get_or_insert((tx.next, 0));
        }
        if let Some((first, bytes)) = &mut tx.unconfirmed {
            *bytes += u64::from(message.length);
            tx.urgent |= !request.suppressed || tx.next - *first >= tx.patience;
        }
        tx.next += 1;
    }

    #[inline]
    fn step(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> Step {
        if let Some(&owed) = self.tx.owed.front() {
            return self.answer(shared, cx, owed);
        }
        if self.state != State::Open {
            return Step::Wait;
        }
        let tx = &mut self.tx;
        let Some(request) = cx.host.request(self.qp, tx.next) else { return self.ask_if_urgent(shared) };
        // A message that waits for a Recv holds up the questions behind it, so one goes first.
        let ask_first =
            || request.op.takes_recv() || tx.unconfirmed.is_some_and(|(_, bytes)| bytes >= CONFIRM_EVERY);
        if (tx.urgent && ask_first()) || (request.fenced && tx.reads > 0) {
            return self.ask_if_urgent(shared);
        }
        if !cx.host.is_intact(&request.buffer) {
            return self.alone(shared, cx, |_, _| Err(Fault::LocalProtection));
        }
        let length = request.buffer.length();
        let (remote, atomic) = match request.op {
            Op::Send { invalidate } => {
                let solicited = request.solicited;
                let header = Header::Send { msn: tx.send_msn, offset: 0, last: true, solicited, invalidate };
                return Step::Start(Message { header, length, offset: 0 });
            }
            Op::Write { remote, .. } => {
                let header = Header::Write { sink: remote.into(), last: true };
                return Step::Start(Message { header, length, offset: 0 });
            }
            Op::Read { remote } => (remote, None),
            Op::FetchAdd { remote, add } => (remote, Some(Atomic::fetch_add(add))),
            Op::CompareSwap { remote, compare, swap } => (remote, Some(Atomic::compare_swap(compare, swap))),
            Op::Bind(ref bind) => {
                let bind = **bind;
                return self.alone(shared, cx, |stream, cx| cx.bind(stream.owner, &bind));
            }
            Op::SendTo(_) => return self.alone(shared, cx, |_, _| Err(Fault::LocalEp)),
        };
        if tx.max_questions == 0 {
            return self.alone(shared, cx, |stream, _| {
                log::error!("EP {}: {} serves no RDMA Reads", stream.qp, stream.peer);
                Err(Fault::LocalEp)
            });
        }
        // DTO-10.
        if tx.reads >= tx.max_reads || tx.questions.len() >= tx.max_questions {
            return self.ask_if_urgent(shared);
        }
        let header = match atomic {
            Some(atomic) => {
                let msn = tx.ask(Asked::Atomic);
                Header::AtomicRequest { msn, id: msn, target: remote.into(), atomic }
            }
            None => Header::ReadRequest {
                msn: tx.ask(Asked::Read),
                sink: Tag::NOWHERE,
                length,
                source: remote.into(),
            },
        };
        shared.batch.put_bare(&header, self.crc);
        Step::Done
    }

    fn ask_if_urgent(&mut self, shared: &mut Shared) -> Step {
        if !self.tx.urgent || self.tx.questions.len() >= self.tx.max_questions {
            return Step::Wait;
        }
        shared.batch.put_bare(&self.tx.probe(), self.crc);
        Step::Done
    }

    /// Carries out a request that sends nothing, or fails it, once all those before it are complete (DTO-6).
    #[cold]
    fn alone(
        &mut self,
        shared: &mut Shared,
        cx: &mut Cx<'_>,
        act: impl FnOnce(&Self, &mut Cx<'_>) -> Result<(), Fault>,
    ) -> Step {
        if self.tx.done < self.tx.next {
            self.tx.urgent = self.tx.unconfirmed.is_some();
            return self.ask_if_urgent(shared);
        }
        if let Err(fault) = act(self, cx) {
            cx.host.failed(self.qp, self.tx.next, fault);
            self.fail(cx, Terminate::new(Cause::LOCAL_FAILURE), Ending::Broken);
            return Step::Wait;
        }
        self.tx.next += 1;
        self.tx.written = self.tx.next;
        self.complete(cx);
        Step::Done
    }

    fn answer(&mut self, shared: &mut Shared, cx: &mut Cx<'_>, owed: Header) -> Step {
        let response = match owed {
            Header::ReadRequest { sink, length, .. } => {
                let header = Header::ReadResponse { sink, last: true };
                return Step::Start(Message { header, length, offset: 0 });
            }
            // An earlier Read must not see its effect.
            Header::AtomicRequest { .. } if shared.batch.has_splices() => return Step::Wait,
            Header::AtomicRequest { id, target, atomic, .. } => self.execute(cx, id, target, atomic),
            response => Ok(response),
        };
        match response {
            Ok(response) => {
                self.tx.owed.pop_front();
                shared.batch.put_bare(&response, self.crc);
            }
            Err(cause) => self.refuse_owed(cx, &owed, cause),
        }
        Step::Done
    }

    /// The key of the oldest owed answer was revoked after the request had come.
    fn refuse_owed(&mut self, cx: &mut Cx<'_>, request: &Header, cause: Cause) {
        self.tx.owed.clear();
        self.fail(cx, Terminate::blaming(cause, request, 0), Ending::Violated);
    }
}
