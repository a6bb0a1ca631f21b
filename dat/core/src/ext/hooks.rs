//! The hooks: where DAT's own code calls the extensions. For an object that uses none, each does nothing.
//!
//! Their names begin with `ext_`. Five more are with the one extension that needs them: `ext_connect`, `ext_accept` and
//! `ext_closing` in `ud.rs`, and `ext_arm` and `ext_service` in `mailbox/mod.rs`.

use rudapl_abi::{
    DAT_CONNECTION_EVENT_BROKEN, DAT_CONNECTION_EVENT_DISCONNECTED, DAT_COUNT, DAT_SERVICE_TYPE,
    DAT_SERVICE_TYPE_RC,
};

use super::{DeviceExt, EpExt, ExtAction, ExtAttr, ExtEvent, ExtQueue};
use crate::adapter::{Ending, Operation, Qp, QueueSpec, SrqId};
use crate::c_bytes::CSlice;
use crate::device::{Action, Device, Handshake, Host, Transport};
use crate::ep::{Ended, EpConfig, EpState, FinishedRequest};
use crate::error::{Error, Result, ensure};
use crate::event::{Completion, EvdRef, Event};
use crate::ext::mailbox::{Greeting, Mailbox};
use crate::ext::multi_recv::Arrived;
use crate::ext::rma_counter::Bound;
use crate::handle::Handle;
use crate::srq::Srq;

/// What the extensions are told of, and have no answer to.
pub(crate) enum Change {
    /// The EP's requests are about to be flushed.
    FlushingRequests(Qp),
    /// The program has to see the end of the EP's connection now, if that has been held back.
    LastEventWanted(Qp),
    EpReset(Qp),
    /// The EP, or the SRQ, is about to be removed.
    EpFreed(Qp),
    SrqFreed(SrqId),
    SrqFailed(SrqId),
    EvdResized(Handle),
    DeviceClosed,
}

/// A queue whose depth a device may limit.
#[derive(Clone, Copy)]
pub(crate) enum QueueKind {
    Requests,
    Recvs,
    Srq,
    Evd,
}

impl EpExt {
    /// If an extension adds requests of its own: how many of the consumer's are outstanding, and whether any request
    /// has yet to reach the EP's queue.
    pub fn requests(&self) -> Option<(u32, bool)> {
        self.mailbox.as_deref().map(Mailbox::requests)
    }

    /// Whether `dat_ep_post_recv` is allowed.
    pub fn takes_recvs(&self) -> bool {
        self.multi.is_none()
    }

    /// Where the buffers that were posted to the EP are, if an extension has them.
    pub fn own_buffers(&self) -> Option<ExtQueue> {
        self.multi.filter(|_| self.owns_multi)
    }
}

impl ExtEvent {
    /// See [`Event::posted_completion`].
    pub(crate) fn posted_completion(&self) -> Option<&Completion> {
        if let Self::Message { completion, queue: Handle::NULL, .. } = self { Some(completion) } else { None }
    }
}

impl DeviceExt {
    /// How many objects of the extensions the consumer has yet to free.
    pub fn objects(&self) -> usize {
        self.rma_counters.len()
    }
}

impl Host {
    pub(crate) fn ext_on(&mut self, change: Change) {
        match change {
            Change::FlushingRequests(qp) => {
                if let Some((EpExt { mailbox: Some(mailbox), .. }, requests)) = self.eps[qp].ext_mut() {
                    mailbox.give_up(requests);
                }
            }
            Change::LastEventWanted(qp) => self.announce_disconnected(qp),
            Change::EpReset(qp) => {
                self.announce_disconnected(qp);
                self.eps[qp].own_multi().inspect(|&id| self.forget_messages(id, qp));
            }
            Change::EpFreed(qp) => {
                self.announce_disconnected(qp);
                match self.eps[qp].own_multi() {
                    Some(own) => self.free_multi(own),
                    None => _ = self.eps[qp].multi().inspect(|&shared| self.forget_messages(shared, qp)),
                }
                self.forget_peers(qp);
            }
            Change::SrqFreed(srq) => {
                let Some(id) = self.srqs[srq].ext() else { return };
                let evd = self.ext.multis[id].spec.evd;
                self.free_multi(id);
                self.release_evd(EvdRef::Local(evd));
            }
            Change::SrqFailed(srq) => _ = self.srqs[srq].ext().inspect(|&id| self.flush_multi(id)),
            Change::EvdResized(evd) => self.feed_more(evd),
            Change::DeviceClosed => self.effects.extend(self.ext.rma_counters.wake_all()),
        }
    }

    // Making objects.

    /// Checks the depth that a queue is asked to have. It may put the device's own in place of 0.
    pub(crate) fn ext_depth(&self, queue: QueueKind, asked: DAT_COUNT, argument: u32) -> Result<DAT_COUNT> {
        self.ext.depths.check(queue, asked, self.memory.capabilities(), argument)
    }

    /// Checks an EP that is being made or modified. Its attributes are argument number `argument`.
    pub(crate) fn ext_check_ep(&self, config: &EpConfig, argument: u32) -> Result<()> {
        let is_supported =
            config.attr.service_type == DAT_SERVICE_TYPE_RC && !self.memory.capabilities().is_iwarp_device();
        ensure!(
            is_supported || config.attr.ext == ExtAttr::default(),
            Error::ModelNotSupported,
            "ep_provider_specific asks for an extension, which UD EPs and iWARP devices lack"
        );
        self.check_multi(config, argument)
    }

    /// Gives an EP the state that `config` calls for. An error changes nothing.
    pub(crate) fn ext_configure_ep(&mut self, qp: Qp, config: &EpConfig) -> Result<()> {
        let own = self.configure_multi(qp, config)?;
        let multi = own.or(self.srqs.get(config.links.srq).ok().and_then(Srq::ext));
        let mut ext = self.eps[qp].replace_ext(None).unwrap_or_default();
        if std::mem::replace(&mut ext.multi, multi) != multi {
            ext.last_arrived = 0;
        }
        ext.owns_multi = own.is_some();
        let is_asked_for = multi.is_some() || config.attr.ext != ExtAttr::default();
        if is_asked_for {
            // Packing messages and reading a mailbox cannot wait for the program's next call.
            self.watch_always();
        }
        let is_needed = is_asked_for
            || config.attr.service_type != DAT_SERVICE_TYPE_RC
            || ext.rma_counters != Bound::default();
        self.eps[qp].replace_ext(is_needed.then_some(ext));
        Ok(())
    }

    // Connections.

    /// The consumer's part of the private data of a request.
    pub(crate) fn ext_request_data(service_type: DAT_SERVICE_TYPE, data: &[u8]) -> &[u8] {
        if service_type == DAT_SERVICE_TYPE_RC { Greeting::split(data).0 } else { data }
    }

    /// The EP is about to be connected. Returns the consumer's part of the peer's private data.
    pub(crate) fn ext_established<'a>(&mut self, qp: Qp, data: &'a [u8]) -> &'a [u8] {
        let (attr, is_active) = (self.eps[qp].config().attr.ext, self.eps[qp].state() == EpState::Active);
        if attr.rma_counters {
            self.effects.extend(self.ext.rma_counters.wake_all());
            self.check_mailboxes_soon();
        }
        let Some(mailbox) = self.eps[qp].mailbox_mut().filter(|_| is_active) else { return data };
        let (data, greeting) = Greeting::split(data);
        mailbox.greeted(attr.features(), greeting);
        data
    }

    /// A connection has ended. Says whether an extension will queue its event, now or later.
    pub(crate) fn ext_holds_last_event(&mut self, qp: Qp, ended: &Ended) -> bool {
        if ended.number == DAT_CONNECTION_EVENT_BROKEN {
            self.count_error(qp);
        }
        ended.is_unexpected && ended.number == DAT_CONNECTION_EVENT_DISCONNECTED && self.hold_disconnected(qp)
    }

    // Transfers.

    /// A request has finished. Returns what the consumer is to hear of, if anything.
    #[cold]
    pub(crate) fn ext_request_finished(
        &mut self,
        qp: Qp,
        finished: FinishedRequest,
    ) -> Option<FinishedRequest> {
        let ep = &mut self.eps[qp];
        let (handle, Some(mailbox)) = (ep.handle(), ep.mailbox_mut()) else { return Some(finished) };
        mailbox.finished(finished, || self.actions.push_back(Action::Ext(ExtAction::PostBacklog(handle))))
    }

    /// A message has found no Recv. An extension may assign one, or break the connection.
    pub(crate) fn ext_claim(&mut self, qp: Qp) {
        self.eps[qp].multi().inspect(|&id| self.claim_slot(qp, id));
    }

    /// A Recv has finished, and it is left to the extensions to report it.
    pub(crate) fn ext_recv_finished(&mut self, mut completion: Completion, notifies: bool) {
        let (qp, notice) = (completion.ep.index, self.notice_of(&mut completion));
        if !self.eps[qp].is_rc() {
            completion.operation = Operation::RecvDatagram;
        }
        if let Some(id) = self.eps[qp].multi() {
            let (slot, completion) =
                (completion.cookie as usize, Completion { srq: Handle::NULL, cookie: 0, ..completion });
            return self.slot_filled(id, Arrived { slot, completion, notice });
        }
        let Some(evd) = self.recv_evd_for(&completion) else { return };
        let event = match notice {
            Some(_) => Event::Ext(ExtEvent::Message { completion, queue: Handle::NULL, address: 0, notice }),
            None => Event::Dto(completion),
        };
        self.push(evd, event, notifies || completion.fault.is_some());
    }

    /// How many of the consumer's buffers can still take messages.
    pub(crate) fn ext_available(&self, id: ExtQueue) -> u32 {
        self.ext.multis[id].buffers.len() as u32
    }

    /// A count that changes whenever one of the EP's messages that an extension holds finds a buffer.
    pub(crate) fn ext_receiving(&self, qp: Qp) -> u64 {
        let first =
            self.eps[qp].multi().and_then(|id| self.ext.multis[id].arrived.entries().first_key_value());
        first.map_or(0, |(&ticket, _)| ticket)
    }

    /// An event of the extensions' has been taken off `evd`.
    pub(crate) fn ext_dequeued(&mut self, evd: Handle, event: &mut ExtEvent) {
        match event {
            ExtEvent::Message { completion, queue, .. } | ExtEvent::Release { completion, queue, .. } => {
                self.reaped(completion);
                self.multi_dequeued(*queue, evd);
            }
            ExtEvent::Lookup(lookup) if !self.eps.exists_anywhere(lookup.ep) => {
                lookup.data = CSlice::default()
            }
            ExtEvent::Lookup(_) => {}
        }
    }

    // Progress.

    /// A transport in software has moved data. Says whether that gave an extension anything to do.
    #[inline]
    pub(crate) fn ext_data_moved(&mut self) -> bool {
        !self.ext.mailboxes.eps.is_empty() && self.take_all_counts()
    }
}

impl<T: Transport> Device<T> {
    /// Runs `open`, which has the transport connect or accept, with the queues and private data that the EP needs.
    pub(crate) fn ext_open(
        &mut self,
        qp: Qp,
        mut spec: QueueSpec,
        handshake: Handshake<'_>,
        open: impl FnOnce(&mut Self, &QueueSpec, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(id) = self.host.eps[qp].own_multi() {
            spec.max_recvs = self.host.ext.multis[id].slots.depth();
        }
        let data = self.host.open_mailbox(qp, &mut spec, handshake)?;
        open(self, &spec, &data).inspect_err(|_| self.close_mailbox(qp))?;
        self.refill(self.host.eps[qp].handle());
        Ok(())
    }

    /// The EP has no queues any more, and has been flushed.
    pub(crate) fn ext_closed(&mut self, qp: Qp) {
        self.host.close_multi(qp);
        self.host.take_counts(qp);
        self.close_mailbox(qp);
    }

    /// Says whether an extension has taken over the EP's staged request.
    pub(crate) fn ext_takes_request(&mut self, qp: Qp, is_doomed: bool) -> bool {
        let ep = &mut self.host.eps[qp];
        if ep.mailbox().is_none() {
            return false;
        }
        let request = std::mem::take(ep.staged());
        ep.mailbox_mut().expect("it has just been seen").post(request, is_doomed);
        self.post_backlog(qp);
        true
    }

    pub(crate) fn ext_run(&mut self, action: ExtAction) {
        match action {
            ExtAction::PostBacklog(ep) if self.host.eps.get(ep).is_ok() => self.post_backlog(ep.index),
            ExtAction::PostBacklog(_) => {}
            ExtAction::Refill(owner) => self.refill(owner),
            ExtAction::FreeRoute(route) => self.transport.free_route(route),
            ExtAction::TimeOutLookup(lookup) => {
                self.transport.cancel_lookup(&mut self.host, lookup);
                self.host.unresolved(lookup, Ending::TimedOut, &[]);
            }
        }
    }
}
