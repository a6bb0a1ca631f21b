//! What to send next: answers to the peer and the consumer's requests, each in order, and in turns.

use rudapl_core::{Ending, Fault, Op, Remote};

use super::gather::Message;
use super::replies::Asked;
use super::{State, Stream};
use crate::iwarp::Shared;
use crate::iwarp::wire::{Atomic, Cause, Header, Tag, Terminate};
use crate::link::Cx;
use crate::span::intact::Intact;

/// In a long run of Writes, a question follows about this many bytes.
const CONFIRM_EVERY: u64 = 256 << 10;

/// What [`Stream::step`] has found to do.
pub enum Step {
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
    #[inline]
    pub(super) fn step(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> Step {
        // Only a rudapl peer is known to take one message in the middle of another.
        if !self.is_rudapl
            && let Some(message) = self.tx.reply.take().or_else(|| self.tx.request.take())
        {
            return Step::Start(message);
        }
        let Some(&owed) = self.tx.owed.front() else { return self.next_request(shared, cx) };
        // An answer with no payload takes no time, and the peer's Writes complete by it.
        let has_payload = matches!(owed, Header::ReadRequest { length: 1.., .. });
        if self.tx.is_requests_turn && has_payload {
            return match self.next_request(shared, cx) {
                Step::Wait => self.answer(shared, cx, owed),
                step => step,
            };
        }
        match self.answer(shared, cx, owed) {
            Step::Wait => self.next_request(shared, cx),
            step => step,
        }
    }

    #[inline]
    fn next_request(&mut self, shared: &mut Shared, cx: &mut Cx<'_>) -> Step {
        if self.state != State::Open {
            return Step::Wait;
        }
        if !self.window.is_open() {
            // The Writes that are out can still complete, but no question may split a message.
            return if self.tx.request.is_some() { Step::Wait } else { self.ask_if_urgent(shared) };
        }
        if let Some(message) = self.tx.request.take() {
            return Step::Start(message);
        }
        let tx = &mut self.tx;
        let Some(request) = cx.host.request(self.qp, tx.next) else { return self.ask_if_urgent(shared) };
        // A message that waits for a Recv holds up the questions behind it, so one goes first.
        let ask_first =
            || request.op.takes_recv() || tx.unconfirmed.is_some_and(|(_, bytes)| bytes >= CONFIRM_EVERY);
        if (tx.urgent && ask_first()) || (request.fenced && tx.reads > 0) {
            return self.ask_if_urgent(shared);
        }
        let Some(buffer) = Intact::new(cx.host, &request.buffer) else {
            return self.alone(shared, cx, |_, _| Err(Fault::LocalProtection));
        };
        let length = request.buffer.length();
        let (remote, atomic) = match request.op {
            Op::Send { invalidate } => {
                let solicited = request.solicited;
                let header = Header::Send { msn: tx.send_msn, offset: 0, last: true, solicited, invalidate };
                return self.start(shared, request, buffer, header);
            }
            Op::Write { remote, .. } => {
                let header = Header::Write { sink: remote.into(), last: true };
                return self.start(shared, request, buffer, header);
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
                return Step::Start(self.tx.reply.take().unwrap_or(Message { header, length, offset: 0 }));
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
    pub(super) fn refuse_owed(&mut self, cx: &mut Cx<'_>, request: &Header, cause: Cause) {
        self.tx.owed.clear();
        self.fail(cx, Terminate::blaming(cause, request, 0), Ending::Violated);
    }
}
