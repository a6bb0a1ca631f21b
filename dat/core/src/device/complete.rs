//! What a transport reads of posted work, and how its reports become completions.

use rudapl_abi::{DAT_ASYNC_ERROR_EP_BROKEN, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT};

use super::{Action, Host};
use crate::adapter::{Arrival, Buffer, Claim, Ending, Fault, Operation, Qp, Request};
use crate::ep::EpState;
use crate::error::Result;
use crate::event::{Completion, Event};
use crate::ext::{Change, EpExt};
use crate::handle::Handle;

impl Host {
    // Requests.

    /// Request number `seq` of this connection, counting from 0, if it is posted and not complete.
    #[inline]
    pub fn request(&self, qp: Qp, seq: u64) -> Option<&Request> {
        self.eps[qp].requests().get(seq)
    }

    /// Every request before number `end` has succeeded.
    #[inline(never)]
    pub fn completed(&mut self, qp: Qp, end: u64) {
        while self.eps[qp].requests().outstanding().start < end && self.finish_request(qp, None, true) {}
        if !self.eps[qp].is_plain() {
            self.after_requests(qp);
        }
    }

    /// Request `seq` has failed, and those before it have succeeded. This breaks the connection.
    pub fn failed(&mut self, qp: Qp, seq: u64, fault: Fault) {
        self.completed(qp, seq);
        if self.eps[qp].requests().outstanding().start == seq {
            self.fail_request(qp, fault);
        }
        self.ended(qp, Ending::Broken);
    }

    /// Does what was waiting for requests to complete: a doomed one fails, or a graceful disconnect goes on.
    pub(crate) fn after_requests(&mut self, qp: Qp) {
        let ep = &self.eps[qp];
        if ep.requests().doomed() == Some(ep.requests().outstanding().start) {
            self.fail_request(qp, Fault::LocalEp);
            self.ended(qp, Ending::Broken);
        } else if ep.state() == EpState::DisconnectPending && self.outstanding_requests(qp).is_none() {
            self.actions.push_back(Action::FinishSending(ep.handle()));
        }
    }

    #[cold]
    fn fail_request(&mut self, qp: Qp, fault: Fault) {
        if fault != Fault::Flushed {
            log::warn!("EP {qp}: a request has failed: {fault:?}");
        }
        self.finish_request(qp, Some(fault), true);
    }

    /// Completes the oldest request, and says whether there was one. Without `report` it gets no event.
    #[inline(always)]
    fn finish_request(&mut self, qp: Qp, fault: Option<Fault>, report: bool) -> bool {
        let ep = &mut self.eps[qp];
        let Some(mut finished) = ep.finish_request(fault) else { return false };
        if ep.ext().is_some() {
            let Some(consumers) = self.ext_request_finished(qp, finished) else { return true };
            finished = consumers;
        }
        let evd = self.eps[qp].report_to(&finished).filter(|_| report);
        let (completion, notifies) =
            (finished.completion, finished.notifies || finished.completion.fault.is_some());
        if completion.operation == Operation::Bind {
            self.finish_bind(qp, completion.cookie, completion.fault, evd, notifies);
        } else if let Some(evd) = evd {
            self.push_completion(evd, completion, notifies);
        }
        true
    }

    /// A bind has an event of its own kind, with one status for every failure but a flush (RMR-3, RMR-7).
    #[cold]
    fn finish_bind(
        &mut self,
        qp: Qp,
        cookie: u64,
        fault: Option<Fault>,
        evd: Option<Handle>,
        notifies: bool,
    ) {
        let (rmr, key) = self.eps[qp].finish_bind();
        self.memory.finish_bind(rmr, key, fault.is_none());
        let fault = fault.map(|fault| if fault == Fault::Flushed { fault } else { Fault::BindFailed });
        evd.inspect(|&evd| self.push(evd, Event::Bind { rmr, cookie, fault }, notifies));
    }

    // Recvs.

    /// The endpoint's assigned Recvs, oldest first.
    #[inline]
    pub fn recvs(&self, qp: Qp) -> impl DoubleEndedIterator<Item = &Buffer> + ExactSizeIterator {
        self.eps[qp].recvs().iter().map(|recv| &recv.buffer)
    }

    /// A message starts to arrive: finds it a Recv. Asking again for the same message is harmless.
    /// It still works during a close for a disconnect, so that what has arrived can be delivered.
    #[inline]
    pub fn claim(&mut self, qp: Qp) -> Claim {
        let ep = &self.eps[qp];
        if !ep.recvs().is_empty() && !ep.is_broken() { Claim::Ready } else { self.claim_elsewhere(qp) }
    }

    /// The EP has no Recv. It takes one from its SRQ or else waits for one, unless the SRQ has failed (SRQ-3, SRQ-19,
    /// SRQ-30, DTO-17).
    #[inline(never)]
    fn claim_elsewhere(&mut self, qp: Qp) -> Claim {
        let srq = self.eps[qp].links().srq;
        match self.srqs.get_mut(srq) {
            _ if self.eps[qp].is_broken() => {}
            Ok(srq) if srq.has_failed() => self.ended(qp, Ending::Broken),
            Ok(srq) if srq.can_choose() => srq.choose().into_iter().for_each(|token| self.taken(qp, token)),
            _ => self.ext_claim(qp),
        }
        // Taking a buffer may have broken the connection, by the hard watermark.
        let ep = &mut self.eps[qp];
        if ep.is_broken() {
            Claim::Refused
        } else if ep.recvs().is_empty() {
            ep.wait_for_recv(|| self.srqs.get_mut(srq).map_or(0, |srq| srq.join_waiting(qp)));
            Claim::Wait
        } else {
            Claim::Ready
        }
    }

    /// Like [`Host::claim`], for a message that is dropped if there is no Recv.
    pub fn try_claim(&mut self, qp: Qp) -> bool {
        let claim = self.claim(qp);
        if claim == Claim::Wait {
            self.stop_waiting(qp);
        }
        claim == Claim::Ready
    }

    /// The EP's message no longer waits for a Recv. Says whether it was waiting.
    pub(crate) fn stop_waiting(&mut self, qp: Qp) -> bool {
        let (srq, ticket) = (self.eps[qp].links().srq, self.eps[qp].stop_waiting());
        if let (Some(ticket), Ok(srq)) = (ticket, self.srqs.get_mut(srq)) {
            srq.leave_waiting(ticket);
        }
        ticket.is_some()
    }

    /// The Recv of the arriving message, after [`Claim::Ready`].
    #[inline]
    pub fn recv_buffer(&self, qp: Qp) -> &Buffer {
        &self.eps[qp].recvs().front().expect("the message has claimed a Recv").buffer
    }

    /// Whether a buffer's LMRs still exist. If not, its transfer fails with [`Fault::LocalProtection`].
    #[inline]
    pub fn is_intact(&self, buffer: &Buffer) -> bool {
        self.memory.is_intact(buffer)
    }

    /// The oldest assigned Recv is complete.
    #[inline]
    pub fn received(&mut self, qp: Qp, length: u32, arrival: Arrival, solicited: bool) {
        self.establish_by_message(qp);
        self.finish_recv(qp, Ok(length), arrival, solicited);
        if let Arrival::Invalidate(key) = arrival {
            self.memory.invalidated(key);
        }
    }

    /// One of the messages that were reported as unsolicited has turned out to be solicited.
    ///
    /// An adapter's completion does not say which it was. Only a notification that comes later does.
    pub fn solicited(&mut self, qp: Qp) {
        if let Some(evd) = self.evds.get_mut(self.eps[qp].links().recv_evd).ok().filter(|evd| !evd.is_empty())
        {
            evd.notify(&mut self.cnos, &mut self.effects);
        }
    }

    /// The oldest assigned Recv has failed. This breaks the endpoint's connection, if it is of a type that has one.
    pub fn recv_failed(&mut self, qp: Qp, fault: Fault) {
        if fault != Fault::Flushed {
            self.establish_by_message(qp);
            log::warn!("EP {qp}: a Recv has failed: {fault:?}");
        }
        self.finish_recv(qp, Err(fault), Arrival::Send, false);
        if self.eps[qp].is_rc() {
            self.ended(qp, Ending::Broken);
        }
    }

    /// An adapter can deliver a message before its connection manager reports. ESTABLISHED must come first (EVD-4).
    #[inline]
    pub(super) fn establish_by_message(&mut self, qp: Qp) {
        if self.eps[qp].state() == EpState::CompletionPending {
            self.established(qp, &[]);
        }
    }

    #[inline(never)]
    fn finish_recv(&mut self, qp: Qp, outcome: Result<u32, Fault>, arrival: Arrival, solicited: bool) {
        let ep = &mut self.eps[qp];
        let Some((completion, notifies)) = ep.finish_recv(outcome, arrival, solicited) else { return };
        if ep.ext().is_some() {
            return self.ext_recv_finished(completion, notifies);
        }
        if let Some(evd) = self.recv_evd_for(&completion) {
            self.push_completion(evd, completion, notifies);
        }
    }

    /// The EVD that a Recv's completion is about to be queued on. If the EP has none, it is discarded here (EP-2).
    #[inline(always)]
    pub(crate) fn recv_evd_for(&mut self, completion: &Completion) -> Option<Handle> {
        let ep = &mut self.eps[completion.ep.index];
        ep.count_queued(1);
        let evd = ep.links().recv_evd.get();
        if evd.is_none() {
            self.reaped(completion);
        }
        evd
    }

    /// How many of the consumer's receive buffers the EP holds.
    pub(crate) fn held(&self, qp: Qp) -> u32 {
        let ep = &self.eps[qp];
        ep.ext().and_then(EpExt::own_buffers).map_or(ep.recvs().len() as u32, |ext| self.ext_available(ext))
    }

    /// The EP holds one more buffer, or has new marks.
    #[inline]
    pub(crate) fn check_high_watermarks(&mut self, qp: Qp) {
        if !self.eps[qp].has_watermarks() {
            return;
        }
        let held = self.held(qp);
        let (fires, breaks) = self.eps[qp].check_watermarks(held);
        if fires {
            self.raise(DAT_ASYNC_ERROR_EP_BROKEN, self.eps[qp].handle(), DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
        }
        if breaks {
            self.ended(qp, Ending::Broken);
        }
    }

    // Flushing.

    /// Completes every posted request as flushed, because the peer has left. The endpoint stays connected.
    pub fn flush_requests(&mut self, qp: Qp) {
        self.finish_all_requests(qp, true, false);
        self.after_requests(qp);
    }

    /// Completes all that is outstanding as flushed (EP-46, EP-47, SRQ-20). Requests get events unless the EP is being
    /// freed, and Recvs if `report_recvs`.
    pub(super) fn flush(&mut self, qp: Qp, report_recvs: bool) {
        self.finish_all_requests(qp, self.eps[qp].state() == EpState::Disconnected, true);
        if !report_recvs {
            self.eps[qp].drop_recvs();
        }
        while !self.eps[qp].recvs().is_empty() {
            self.finish_recv(qp, Err(Fault::Flushed), Arrival::Send, false);
        }
    }

    fn finish_all_requests(&mut self, qp: Qp, report: bool, has_ended: bool) {
        self.ext_on(Change::FlushingRequests(qp));
        while self.finish_request(qp, Some(Fault::Flushed), report) {}
        self.eps[qp].requests_flushed(has_ended);
    }
}
