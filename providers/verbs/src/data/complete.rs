//! Reports the device's completions to core.

use std::time::Duration;

use rdma_sys::ibv_wc_status as status;
use rudapl_core::{Arrival, Fault, Host, Qp, Success};

use crate::data::Queues;
use crate::data::ending::IWARP_GRACE;
use crate::data::endpoint::{Endpoint, Kind, Phase};
use crate::data::wr_id::WrId;
use crate::sys::{BATCH, WorkCompletion};

impl Queues {
    /// Takes what each queue has, within bounds, and says whether there was any.
    #[inline(always)]
    pub fn poll(&mut self, host: &mut Host) -> bool {
        let (mut place, mut worked) = (0, !self.batch.is_empty());
        while let Some(count) = self.poll_queue(host, place) {
            (place, worked) = (place + 1, worked || count > 0);
            // Unless the background thread polls, completions can pile up. A wait with a timeout of 0 polls only once,
            // and must still find them all.
            if count == BATCH && !host.is_watched_always() {
                self.poll_until_empty(host);
                break;
            }
        }
        worked
    }

    /// Takes every completion that was in a queue when this was called.
    #[inline(never)]
    pub fn poll_until_empty(&mut self, host: &mut Host) {
        let mut place = 0;
        while self.cqs.get(place).is_some() {
            // Bounded, because other connections may fill the queue as fast as we empty it.
            let mut batches = 0..=self.cqs.largest() as usize / BATCH;
            while batches.next().is_some() && self.poll_queue(host, place) == Some(BATCH) {}
            place += 1;
        }
    }

    /// Reports what is left of the last batch, and then a new one from the queue at `place`. Returns that one's size.
    #[inline(always)]
    fn poll_queue(&mut self, host: &mut Host, place: usize) -> Option<usize> {
        self.report_batch(host);
        let count = self.batch.refill(self.cqs.get(place)?).max(0) as usize;
        self.report_batch(host);
        Some(count)
    }

    #[inline(always)]
    fn report_batch(&mut self, host: &mut Host) {
        while let Some(completion) = self.batch.take(|completion| Some(completion.duplicate())) {
            self.report(host, &completion);
        }
    }

    #[inline(never)]
    fn report(&mut self, host: &mut Host, completion: &WorkCompletion) {
        match WrId::unpack(completion.id()) {
            WrId::Request(qp, seq) => self.sent(host, qp, seq, false, completion),
            WrId::Internal(qp, seq) => self.sent(host, qp, seq, true, completion),
            WrId::Recv(qp) => self.received(host, qp, None, completion),
            WrId::SrqRecv(srq, token) => {
                if let Some(&qp) = self.by_number.get(&completion.qp_number()) {
                    self.received(host, qp, Some(token), completion);
                }
                self.srq_buffer_completed(host, srq);
            }
        }
    }

    /// Whether there is a completion. It polls for a new batch only if none of the last is left.
    #[inline(always)]
    pub fn has_completion(&mut self) -> bool {
        !self.batch.is_empty() || self.cqs.poll_next(&mut self.batch)
    }

    /// Offers the next completion to `take`, if all that [`Queues::report`] would do is to count it and to tell core.
    /// Unless it is taken it stays in the batch, whose completions count as being in their queue still.
    #[inline(always)]
    pub fn poll_now<R>(&mut self, mut take: impl FnMut(Success) -> Option<R>) -> Option<R> {
        self.batch.take(
            #[inline(always)]
            |completion| {
                let number =
                    (completion.status() == status::IBV_WC_SUCCESS).then(|| completion.qp_number())?;
                match WrId::unpack(completion.id()) {
                    WrId::Request(qp, seq) => {
                        let sends = &mut self.endpoints.plain_with(qp, number)?.sends;
                        let success = sends.is_oldest(seq).then_some(Success::Request { qp })?;
                        take(success).inspect(|_| sends.oldest_succeeded())
                    }
                    WrId::Recv(qp) => {
                        let (endpoint, length) =
                            (self.endpoints.plain_with(qp, number)?, completion.length_of_send()?);
                        take(Success::Recv { qp, token: None, length }).inspect(|_| endpoint.recvs -= 1)
                    }
                    WrId::SrqRecv(_, token) if self.overflowing_srqs == 0 => {
                        let (qp, length) =
                            (self.endpoints.plain_by_number(number)?, completion.length_of_send()?);
                        take(Success::Recv { qp, token: Some(token), length })
                    }
                    WrId::SrqRecv(..) | WrId::Internal(..) => None,
                }
            },
        )
    }

    #[inline(always)]
    fn sent(&mut self, host: &mut Host, qp: Qp, seq: u32, is_internal: bool, completion: &WorkCompletion) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        if endpoint.number != completion.qp_number() || endpoint.symptoms.sends_ended {
            return;
        }
        let seq = endpoint.sends.widen(seq);
        if completion.status() != status::IBV_WC_SUCCESS {
            return self.send_failed(host, qp, seq, completion);
        }
        if is_internal {
            endpoint.sends.internal_succeeded(seq)
        } else {
            endpoint.sends.succeeded(seq)
        }
        if endpoint.binding.is_some() {
            endpoint.finish_binding(&self.memory, true);
        }
        host.completed(qp, endpoint.sends.completed());
        if endpoint.backlog {
            self.resume(host, qp);
        }
        self.endpoints.update_is_plain(qp);
    }

    #[cold]
    fn send_failed(&mut self, host: &mut Host, qp: Qp, seq: u64, completion: &WorkCompletion) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        (endpoint.symptoms.sends_ended, endpoint.symptoms.stopped) = (true, true);
        endpoint.sends.reached(seq);
        let (done, mut fault) = (endpoint.sends.completed(), fault(completion.status()));
        if fault != Fault::Flushed {
            log::warn!("EP {qp}: the device has failed request {seq}: {}", completion.explanation());
        }
        // Soft-RoCE reports a request's own bad key as a flush.
        let unregistered = host.request(qp, seq).is_some_and(|request| !host.is_intact(&request.buffer));
        if unregistered && !endpoint.symptoms.flushed && matches!(fault, Fault::Flushed | Fault::LocalEp) {
            fault = Fault::LocalProtection;
        }
        let is_iwarp = endpoint.kind == Kind::Iwarp;
        match fault {
            Fault::Flushed => {}
            // Requests also fail like this when the peer has disconnected, so the cause is decided later.
            Fault::Transport => endpoint.symptoms.failed_request = Some((seq, fault)),
            Fault::LocalEp if is_iwarp => endpoint.symptoms.failed_request = Some((seq, fault)),
            _ if done == seq => return host.failed(qp, seq, fault),
            _ => endpoint.symptoms.fatal = true,
        }
        host.completed(qp, done);
        self.schedule_ending(host, qp, if is_iwarp { IWARP_GRACE } else { Duration::ZERO });
    }

    #[inline(always)]
    fn received(&mut self, host: &mut Host, qp: Qp, token: Option<u32>, completion: &WorkCompletion) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        if endpoint.number != completion.qp_number() {
            return;
        }
        if endpoint.phase == Phase::Requested {
            return endpoint.hold(completion);
        }
        if completion.status() != status::IBV_WC_SUCCESS || endpoint.symptoms.recvs_ended {
            return self.recv_failed(host, qp, token, completion);
        }
        let (length, mut arrival) = completion.arrival();
        if endpoint.kind == Kind::Ud {
            arrival = Arrival::Datagram;
        } else if let Arrival::Invalidate(key) = arrival {
            self.memory.invalidated(&endpoint.windows, key);
        }
        endpoint.recvs -= u32::from(token.is_none());
        let refill = endpoint.recvs_wait && endpoint.recvs <= endpoint.recv_slots / 2;
        if let Some(token) = token {
            host.taken(qp, token);
        }
        // A completion does not say whether it was solicited; `read_notifications` finds out.
        host.received(qp, length, arrival, false);
        if refill {
            self.recv_posted(host, qp);
        }
        self.endpoints.update_is_plain(qp);
    }

    /// The handshake has finished or failed, so the completions that [`Endpoint::hold`] has kept can be reported.
    pub fn report_held(&mut self, host: &mut Host, qp: Qp, phase: Phase) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        endpoint.phase = phase;
        let (held, waits_for_solicited) =
            (std::mem::take(&mut endpoint.held), endpoint.solicited_cq.is_some());
        for completion in &held {
            let token = match WrId::unpack(completion.id()) {
                WrId::SrqRecv(_, token) => Some(token),
                _ => None,
            };
            self.received(host, qp, token, completion);
        }
        // Their notification has come and gone.
        if waits_for_solicited && !held.is_empty() {
            host.solicited(qp);
        }
    }

    #[cold]
    fn recv_failed(&mut self, host: &mut Host, qp: Qp, token: Option<u32>, completion: &WorkCompletion) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        if let Some(token) = token {
            host.taken(qp, token);
        }
        let (kind, fault) = (endpoint.kind, fault(completion.status()));
        if endpoint.symptoms.recvs_ended || fault == Fault::Flushed {
            (endpoint.symptoms.recvs_ended, endpoint.symptoms.stopped) = (true, true);
            return self.schedule_ending(
                host,
                qp,
                if kind == Kind::Iwarp { IWARP_GRACE } else { Duration::ZERO },
            );
        }
        log::warn!("EP {qp}: the device has failed a Recv: {}", completion.explanation());
        endpoint.recvs -= u32::from(token.is_none());
        let unregistered = host.recvs(qp).next().is_some_and(|buffer| !host.is_intact(buffer));
        host.recv_failed(qp, if unregistered { Fault::LocalProtection } else { fault });
        if kind == Kind::Ud {
            self.recv_posted(host, qp);
        }
    }
}

impl Endpoint {
    /// Keeps a Recv's completion until the connect's outcome is known. An iWARP device can deliver a message before
    /// rdma_cm reports the accept, and the consumer must see ESTABLISHED first (EVD-4).
    #[cold]
    fn hold(&mut self, completion: &WorkCompletion) {
        self.held.push(completion.duplicate());
    }
}

/// The DAT status of a failed completion (DTO-16).
fn fault(status: status::Type) -> Fault {
    match status {
        status::IBV_WC_WR_FLUSH_ERR => Fault::Flushed,
        status::IBV_WC_LOC_LEN_ERR => Fault::LocalLength,
        status::IBV_WC_LOC_QP_OP_ERR => Fault::LocalEp,
        status::IBV_WC_LOC_PROT_ERR | status::IBV_WC_LOC_ACCESS_ERR => Fault::LocalProtection,
        status::IBV_WC_MW_BIND_ERR => Fault::BindFailed,
        status::IBV_WC_BAD_RESP_ERR => Fault::BadResponse,
        status::IBV_WC_REM_ACCESS_ERR => Fault::RemoteAccess,
        status::IBV_WC_REM_INV_REQ_ERR | status::IBV_WC_REM_OP_ERR | status::IBV_WC_REM_ABORT_ERR => {
            Fault::RemoteResponder
        }
        status::IBV_WC_RNR_RETRY_EXC_ERR => Fault::ReceiverNotReady,
        _ => Fault::Transport,
    }
}
