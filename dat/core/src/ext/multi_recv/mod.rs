//! Multi-receive buffers.
//!
//! An adapter puts one message in a Recv, and iWARP tells a message's length only at its end. So a message first lands
//! in a slot of ours, and is packed once it is whole. A slow or dead sender therefore holds no part of a buffer, and
//! a buffer's release cannot come before one of its messages.

mod feed;
mod large;
mod last_event;
mod pack;
mod slots;

use std::collections::{BTreeSet, VecDeque};

use rudapl_abi::{
    DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV, DAT_INVALID_HANDLE1, DAT_RUDAPL_MAX_MULTI_MESSAGE,
    DAT_SRQ_ATTR,
};

pub(super) use self::feed::Feeds;
pub(super) use self::large::LargeSlots;
pub(super) use self::pack::Arrived;
use self::pack::Open;
pub use self::pack::{MultiRecv, Sink};
use self::slots::RecvSlots;
use super::{ExtAction, ExtQueue};
use crate::adapter::{Capabilities, Ending, Fault, Qp, Zone};
use crate::collections::{Ticket, WaitList};
use crate::device::{Action, Device, Host, Transport, hand_over};
use crate::ep::{Ep, EpConfig, EpState, queue_full};
use crate::error::{Error, Result, count_in, ensure, refused};
use crate::event::{EvdRef, Notification};
use crate::handle::{Handle, Kind};
use crate::memory::Role;
use crate::srq::Srq;

/// The multi-receive buffers of an EP or an SRQ.
pub(crate) struct Multi {
    /// The EP or the SRQ.
    owner: Handle,
    pub spec: MultiSpec,
    pub slots: RecvSlots,
    /// Whole messages that wait for a buffer, each with the ticket of its endpoint's message before it.
    pub arrived: WaitList<(Arrived, Ticket)>,
    /// The buffers that can still take messages.
    pub buffers: VecDeque<Open>,
    /// The EPs whose peers have left. Their messages get slots even with no buffer posted.
    peer_gone: BTreeSet<Qp>,
    /// Those of them that have not been woken yet. Once woken, they never wait again.
    to_wake: Vec<Qp>,
    /// The EPs whose DISCONNECTED waits for their last message.
    unannounced: BTreeSet<Qp>,
}

/// What a multi-receive queue is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MultiSpec {
    pub evd: Handle,
    pub zone: Zone,
    pub message_size: u32,
    pub is_shared: bool,
}

/// Checks the largest message of a multi-receive queue, which is in argument number `argument`.
fn check_message_size(adapter: &Capabilities, size: u32, argument: u32) -> Result<()> {
    ensure!(!adapter.is_iwarp_device(), Error::ModelNotSupported, "iWARP devices have no multi-receive");
    let most = DAT_RUDAPL_MAX_MULTI_MESSAGE.min(adapter.max_message_size);
    count_in("the max_message_size of multi-receive", size, 1..=most, argument).map(drop)
}

impl Host {
    /// The rules for an EP that has a multi-receive queue, or whose SRQ has one.
    pub(super) fn check_multi(
        &self,
        &EpConfig { links, attr, limits, .. }: &EpConfig,
        argument: u32,
    ) -> Result<()> {
        let invalid = Error::InvalidParameter(argument);
        let evd = match self.srqs.get(links.srq).map(Srq::ext) {
            Ok(Some(shared)) => self.ext.multis[shared].spec.evd,
            _ if !attr.ext.multi_recv => return Ok(()),
            Ok(None) => {
                return Err(refused!(invalid, "RUDAPL_MULTI_RECV is set, and the SRQ is an ordinary one"));
            }
            Err(_) => check_message_size(self.memory.capabilities(), attr.max_message_size, argument)
                .map(|()| links.recv_evd)?,
        };
        // A release is ordered behind its messages only on one EVD, and only if each event can end a wait.
        ensure!(
            limits.recv_notification == Notification::Threshold,
            invalid,
            "recv_completion_flags is {:#x}, and with multi-receive every completion must notify",
            attr.recv_completion_flags
        );
        ensure!(
            evd.get() == Some(links.recv_evd),
            Error::InvalidHandle(DAT_INVALID_HANDLE_EVD_RECV),
            "multi-receive needs a recv_evd, which with an SRQ is the SRQ's"
        );
        ensure!(links.pz != Handle::NULL, Kind::Pz.invalid(), "multi-receive needs a pz");
        Ok(())
    }

    /// Makes or replaces the queue that an EP is to have for itself, and returns it. No posted buffer can move.
    pub(super) fn configure_multi(
        &mut self,
        qp: Qp,
        &EpConfig { links, attr, zone, .. }: &EpConfig,
    ) -> Result<Option<ExtQueue>> {
        let zone = zone.filter(|_| attr.ext.multi_recv && links.srq == Handle::NULL);
        let wanted = zone.map(|zone| MultiSpec {
            evd: links.recv_evd,
            zone,
            message_size: attr.max_message_size,
            is_shared: false,
        });
        let (ep, old) = (&self.eps[qp], self.eps[qp].own_multi());
        if wanted == old.map(|id| self.ext.multis[id].spec) {
            return Ok(old);
        }
        ensure!(
            self.held(qp) == 0,
            ep.state().error(),
            "multi-receive cannot change while buffers are posted"
        );
        let owner = ep.handle();
        let new = wanted.map(|spec| self.create_multi(spec, owner)).transpose()?;
        old.inspect(|&old| self.free_multi(old));
        Ok(new)
    }

    fn create_multi(&mut self, spec: MultiSpec, owner: Handle) -> Result<ExtQueue> {
        let slots = RecvSlots::new(&self.memory, &spec, self.is_offloaded)?;
        let (arrived, buffers, peer_gone, to_wake, unannounced) = Default::default();
        Ok(self.ext.multis.insert(Multi {
            owner,
            spec,
            slots,
            arrived,
            buffers,
            peer_gone,
            to_wake,
            unannounced,
        }))
    }

    pub(super) fn free_multi(&mut self, id: ExtQueue) {
        self.flush_multi(id);
        self.ext.multis.remove(id);
    }

    /// The queue of this EP or SRQ, if it has one of its own.
    fn multi_of(&self, owner: Handle) -> Option<ExtQueue> {
        let id = self.srqs.get(owner).map(Srq::ext).or_else(|_| self.eps.get(owner).map(Ep::multi));
        id.ok()?.filter(|&id| self.ext.multis[id].owner == owner)
    }

    /// Whether another message should start to arrive.
    fn wants_messages(&self, id: ExtQueue) -> bool {
        let multi = &self.ext.multis[id];
        !multi.buffers.is_empty() && !self.ext.feeds.is_backed_up(multi.spec.evd)
    }

    /// Unless offloaded: the peer has left. If this returns true, what it has sent no longer waits for a Recv.
    ///
    /// Those Sends have completed, and a sender cannot know how many a multi-receive buffer has room for.
    pub fn sender_left(&mut self, qp: Qp) -> bool {
        let Some(id) = self.eps[qp].multi() else { return false };
        if self.ext.multis[id].peer_gone.insert(qp) {
            self.ext.multis[id].to_wake.push(qp);
            self.actions.push_back(Action::Ext(ExtAction::Refill(self.ext.multis[id].owner)));
        }
        true
    }

    /// The EP's connection has ended, and so its own buffers are flushed.
    pub(super) fn close_multi(&mut self, qp: Qp) {
        let Some(id) = self.eps[qp].multi() else { return };
        self.ext.multis[id].peer_gone.remove(&qp);
        self.eps[qp].extended().is_overrun = false;
        self.eps[qp].own_multi().inspect(|&own| self.flush_multi(own));
    }

    /// Gives an arriving message a slot, unless it should wait. For a transport that is not offloaded.
    pub(super) fn claim_slot(&mut self, qp: Qp, id: ExtQueue) {
        if !self.wants_messages(id) && !self.ext.multis[id].peer_gone.contains(&qp) {
            return;
        }
        let Ok(recv) = self.ext.multis[id].slots.take_or_make(&self.memory) else {
            log::error!("EP {qp}: there is no memory for a message to arrive in");
            return self.ended(qp, Ending::Broken);
        };
        self.eps[qp].assign(recv);
        self.check_high_watermarks(qp);
    }
}

impl<T: Transport> Device<T> {
    /// `dat_rudapl_srq_create_multi`.
    pub fn srq_create_multi(
        &mut self,
        evd: Handle,
        pz: Handle,
        attr: &DAT_SRQ_ATTR,
        message_size: u32,
    ) -> Result<Handle> {
        self.host.check_evd(evd, DAT_EVD_DTO_FLAG, DAT_INVALID_HANDLE_EVD_RECV)?;
        check_message_size(self.host.memory.capabilities(), message_size, 4)?;
        let memory = self.host.memory.clone();
        let id = memory.in_pz(pz, |zone| {
            self.host.create_multi(MultiSpec { evd, zone, message_size, is_shared: true }, Handle::NULL)
        })?;
        let created = self.create_srq(pz, attr, Some((id, self.host.ext.multis[id].slots.depth())));
        let created = created.inspect_err(|_| self.host.free_multi(id));
        memory.release_pz(pz);
        let srq = created?;
        self.host.ext.multis[id].owner = srq;
        self.host.hold_evd(EvdRef::Local(evd));
        self.refill(srq);
        self.run_actions();
        Ok(srq)
    }

    /// `dat_rudapl_post_multi_recv`.
    pub fn post_multi_recv(&mut self, to: Handle, recv: &MultiRecv) -> Result<()> {
        let host = &mut self.host;
        let (ep, srq) = match host.eps.get(to) {
            Ok(ep) => (Some(ep), host.srqs.get(ep.links().srq).ok()),
            Err(_) => (None, Some(host.srqs.get(to).map_err(|_| Error::InvalidHandle(DAT_INVALID_HANDLE1))?)),
        };
        srq.and(ep).map_or(Ok(()), Ep::check_posts_to_srq)?;
        let (id, pz, room) = match (srq, ep) {
            (Some(srq), _) => (srq.ext(), srq.info().pz, srq.check_room()),
            (None, ep) => {
                let ep = ep.ok_or(Error::Internal)?;
                let depth = ep.config().limits.recvs;
                let room = if host.held(to.index) < depth {
                    Ok(())
                } else {
                    Err(queue_full("max_recv_dtos", depth))
                };
                (ep.multi(), ep.links().pz, room)
            }
        };
        let id = id.ok_or_else(|| {
            refused!(Error::ModelNotSupported, "the EP or SRQ was not made for multi-receive")
        })?;
        let is_disconnected = ep.is_some_and(|ep| ep.state() == EpState::Disconnected);
        let is_over = srq.map_or(is_disconnected, |srq| srq.has_failed());
        let (_, region) = host.keys.check_segment(pz, &recv.segment, Role::Sink, 2)?;
        let open = Open::new(region.clone(), recv)?;
        room?;
        let Multi { owner, spec: MultiSpec { is_shared, .. }, .. } = host.ext.multis[id];
        if is_shared {
            host.srqs[owner.index].count_post();
        }
        if is_shared && is_disconnected {
            // It is flushed at once, as a Recv would be (EP-48).
            host.release_buffer(id, open, to, Some(Fault::Flushed));
            return Ok(());
        }
        host.ext.multis[id].buffers.push_back(open);
        host.pack(id);
        if is_over {
            host.flush_multi(id);
        } else if !is_shared {
            host.check_high_watermarks(owner.index);
        }
        self.refill(owner);
        self.run_actions();
        Ok(())
    }

    /// Lets more messages arrive: gives an adapter the idle slots, or else wakes the connections that wait.
    pub(super) fn refill(&mut self, owner: Handle) {
        let Self { host, transport, .. } = self;
        let Some(id) = host.multi_of(owner) else { return };
        let (is_shared, index) = (host.ext.multis[id].spec.is_shared, owner.index);
        if !T::OFFLOADED {
            for qp in std::mem::take(&mut host.ext.multis[id].to_wake) {
                if host.ext.multis[id].peer_gone.contains(&qp) && host.stop_waiting(qp) {
                    transport.recv_posted(host, qp);
                }
            }
            while host.wants_messages(id)
                && let Some(qp) = if is_shared { host.srqs[index].next_waiting() } else { Some(index) }
                && host.eps[qp].stop_waiting().is_some()
            {
                transport.recv_posted(host, qp);
            }
            return;
        }
        let is_open = match is_shared {
            true => !host.srqs[index].has_failed(),
            false => host.eps[index].state().is_open() && !host.eps[index].is_ending(),
        };
        while is_open
            && !host.ext.feeds.is_backed_up(host.ext.multis[id].spec.evd)
            && let Some(recv) = host.ext.multis[id].slots.take()
        {
            if !is_shared {
                host.eps[index].assign(recv);
                transport.recv_posted(host, index);
            } else if host.srqs[index].add(|slot| *slot = recv, hand_over(transport, index)).is_err() {
                return host.srq_failed(index);
            }
        }
    }
}
