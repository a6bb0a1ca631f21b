//! Packing whole messages into the consumer's buffers, and releasing those.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rudapl_abi::DAT_LMR_TRIPLET;

use super::{Multi, MultiSpec};
use crate::adapter::{Ending, Fault, Operation, Qp};
use crate::device::{Action, Host};
use crate::ep::EpState;
use crate::error::{Error, Result, ensure};
use crate::event::{Completion, Event};
use crate::ext::mailbox::Notice;
use crate::ext::{ExtAction, ExtEvent, ExtQueue};
use crate::handle::Handle;
use crate::memory::Region;

const DEFAULT_ALIGNMENT: u32 = 8;

/// A multi-receive buffer as it is posted.
#[derive(Clone, Copy)]
pub struct MultiRecv {
    pub segment: DAT_LMR_TRIPLET,
    pub cookie: u64,
    pub min_free: u32,
    pub alignment: u32,
    /// Copies a message from the front of the words into a part of the buffer. Core has no `unsafe` to do that with.
    pub store: fn(Sink, &[AtomicU64]),
}

/// Bytes of a posted buffer, whose LMR cannot be freed while this exists. Only core makes one.
#[derive(Debug)]
pub struct Sink {
    address: u64,
    length: u32,
}

impl Sink {
    /// In this process.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// In bytes.
    pub fn length(&self) -> u32 {
        self.length
    }
}

/// A message in its slot, or the error of one. The completion has no cookie yet.
pub(crate) struct Arrived {
    pub slot: usize,
    pub completion: Completion,
    pub notice: Option<Notice>,
}

impl Arrived {
    /// The room that it needs. The length of a Write with immediate data is the Write's.
    fn size(&self) -> u32 {
        if self.completion.operation == Operation::RecvWriteImmediate { 0 } else { self.completion.length }
    }
}

/// A posted buffer. Its addresses are this process's.
pub(crate) struct Open {
    region: Arc<Region>,
    start: u64,
    /// The end of its last message.
    filled: u64,
    end: u64,
    cookie: u64,
    min_free: u32,
    alignment: u32,
    store: fn(Sink, &[AtomicU64]),
    messages: u64,
}

impl Open {
    pub fn new(region: Arc<Region>, recv: &MultiRecv) -> Result<Self> {
        let MultiRecv { segment: triplet, cookie, min_free, alignment, store } = *recv;
        let alignment = if alignment == 0 { DEFAULT_ALIGNMENT } else { alignment };
        ensure!(
            alignment.is_power_of_two(),
            Error::InvalidParameter(5),
            "alignment is {alignment}, and must be a power of two"
        );
        let start = region.range.address + (triplet.virtual_address - region.base);
        let end = start + u64::from(triplet.segment_length);
        let open =
            Self { region, start, filled: start, end, cookie, min_free, alignment, store, messages: 0 };
        let (room, least) = (open.room(), min_free.max(1));
        ensure!(
            !open.is_spent(),
            Error::Length,
            "buffer has {room} aligned bytes, and min_free asks for {least}"
        );
        Ok(open)
    }

    fn next(&self) -> u64 {
        self.filled.next_multiple_of(self.alignment.into())
    }

    fn room(&self) -> u64 {
        self.end.saturating_sub(self.next())
    }

    fn is_spent(&self) -> bool {
        self.room() < self.min_free.max(1).into()
    }
}

impl Host {
    /// A slot's Recv has ended.
    pub(in crate::ext) fn slot_filled(&mut self, id: ExtQueue, arrived: Arrived) {
        let (multi, ep) = (&mut self.ext.multis[id], self.eps[arrived.completion.ep.index].extended());
        let (slot, size, failed) = (arrived.slot, arrived.size(), arrived.completion.fault.is_some());
        if arrived.completion.fault == Some(Fault::Flushed) || ep.is_overrun {
            multi.slots.give_back(arrived.slot);
        } else {
            ep.last_arrived = multi.arrived.push((arrived, ep.last_arrived));
        }
        let refill = Action::Ext(ExtAction::Refill(multi.owner));
        self.pack(id);
        let Multi { arrived, slots, .. } = &mut self.ext.multis[id];
        if let (false, Some((waiting, _))) = (self.is_offloaded, arrived.values_mut().next_back()) {
            waiting.slot = slots.set_aside(waiting.slot, waiting.size());
        } else if self.is_offloaded && self.actions.back() != Some(&refill) {
            self.actions.push_back(refill);
        }
        if !self.is_offloaded {
            // Nothing tells how much of a message that failed had arrived.
            self.slot_used(id, slot, if failed { self.ext.multis[id].slots.size() } else { size });
        }
    }

    /// Moves the messages that have arrived into the buffers, for as long as there are both.
    pub(super) fn pack(&mut self, id: ExtQueue) {
        while let Multi { arrived, buffers, slots, .. } = &mut self.ext.multis[id]
            && let Some((message, _)) = arrived.values_mut().next()
        {
            if message.completion.fault.is_some() {
                self.report_oldest(id, 0);
                continue;
            }
            let Some(open) = buffers.front_mut() else { return };
            let sink = Sink { address: open.next(), length: message.size() };
            let (address, end) = (sink.address, sink.address + u64::from(sink.length));
            if end > open.end && open.messages > 0 {
                self.release_first(id, None);
            } else if end > open.end {
                let ep = message.completion.ep;
                log::warn!("EP {}: a message of {} bytes is larger than its buffer", ep.index, sink.length);
                (message.completion.fault, message.completion.length) = (Some(Fault::LocalLength), 0);
                (message.completion.operation, message.notice) = (Operation::Recv, None);
                self.report_oldest(id, 0);
                self.forget_messages(id, ep.index);
                self.eps[ep.index].extended().is_overrun = self.eps[ep.index].state().is_open();
                self.ended(ep.index, Ending::Broken);
            } else if open.region.while_live(|| (open.store)(sink, slots.words(message.slot))) {
                (open.filled, open.messages, message.completion.cookie) =
                    (end, open.messages + 1, open.cookie);
                let is_spent = open.is_spent();
                self.report_oldest(id, address);
                if is_spent {
                    self.release_first(id, None);
                }
            } else {
                self.release_first(id, Some(Fault::LocalProtection));
            }
        }
    }

    /// Reports the oldest message that has arrived.
    fn report_oldest(&mut self, id: ExtQueue, address: u64) {
        let multi = &mut self.ext.multis[id];
        let Some((ticket, (Arrived { slot, completion, notice }, _))) = multi.arrived.pop() else { return };
        multi.slots.give_back(slot);
        let (queue, evd, ep) = (multi.owner, multi.spec.evd, &mut self.eps[completion.ep.index]);
        ep.count_queued(1);
        let is_last = ep.state() == EpState::Disconnected && ep.extended().last_arrived == ticket;
        self.report(evd, Event::Ext(ExtEvent::Message { completion, queue, address, notice }));
        if is_last {
            self.announce_disconnected(completion.ep.index);
        }
        self.check_high_watermarks(completion.ep.index);
    }

    /// Drops the EP's messages that still wait for a buffer.
    pub(in crate::ext) fn forget_messages(&mut self, id: ExtQueue, qp: Qp) {
        let Multi { arrived, slots, owner, .. } = &mut self.ext.multis[id];
        let mut ticket = self.eps[qp].extended().last_arrived;
        while let Some((message, earlier)) = arrived.remove(ticket) {
            slots.give_back(message.slot);
            ticket = earlier;
        }
        self.actions.push_back(Action::Ext(ExtAction::Refill(*owner)));
        self.announce_disconnected(qp);
    }

    /// Releases every buffer as flushed.
    pub(in crate::ext) fn flush_multi(&mut self, id: ExtQueue) {
        while !self.ext.multis[id].buffers.is_empty() {
            self.release_first(id, Some(Fault::Flushed));
        }
    }

    fn release_first(&mut self, id: ExtQueue, fault: Option<Fault>) {
        let Multi { owner, spec: MultiSpec { is_shared, .. }, ref mut buffers, .. } = self.ext.multis[id];
        let Some(open) = buffers.pop_front() else { return };
        self.release_buffer(id, open, if is_shared { Handle::NULL } else { owner }, fault);
        if is_shared && fault != Some(Fault::Flushed) {
            self.check_low_watermark(owner.index);
        }
    }

    pub(super) fn release_buffer(&mut self, id: ExtQueue, open: Open, ep: Handle, fault: Option<Fault>) {
        let Multi { owner, spec: MultiSpec { is_shared, evd, .. }, .. } = self.ext.multis[id];
        if let Ok(ep) = self.eps.get_mut(ep) {
            ep.count_queued(1);
        }
        let completion = Completion {
            ep,
            srq: if is_shared { owner } else { Handle::NULL },
            cookie: open.cookie,
            length: (open.filled - open.start) as u32,
            value: 0,
            operation: Operation::Recv,
            fault,
        };
        self.report(
            evd,
            Event::Ext(ExtEvent::Release {
                completion,
                queue: owner,
                address: open.start,
                messages: open.messages,
            }),
        );
    }
}
