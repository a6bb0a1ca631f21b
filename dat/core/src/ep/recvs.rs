//! The Recvs that are assigned to an EP, and its high watermarks.
//!
//! Without an SRQ, a Recv is assigned when it is posted. With one, it is assigned when a message starts to arrive
//! (SRQ-3). From then on there is no difference: each message completes the oldest.

use rudapl_abi::{
    DAT_COMPLETION_EVD_THRESHOLD_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG, DAT_COUNT,
    DAT_INVALID_STATE_SRQ_IN_USE, DAT_LMR_TRIPLET, DAT_WATERMARK_INFINITE, DCNT_EP_POST_RECV,
    DCNT_EP_POST_RECV_DATA,
};

use super::{Dto, Ep, EpConfig, Limits, check_segment_count, queue_full};
use crate::adapter::{Arrival, Buffer, Fault, Operation, Segment};
use crate::collections::{Ring, Ticket};
use crate::compat::Compat;
use crate::error::{Error, Result, ensure};
use crate::event::{Completion, Notification};
use crate::handle::Handle;
use crate::memory::{KeyCache, Role};

/// A watermark that never fires. It is `DAT_WATERMARK_INFINITE`, taken as unsigned.
const NO_MARK: u32 = u32::MAX;

/// A receive buffer.
#[derive(Debug, Default)]
pub(crate) struct Recv {
    pub buffer: Buffer,
    pub cookie: u64,
    /// It was posted with `DAT_COMPLETION_UNSIGNALLED_FLAG`.
    pub is_unsignalled: bool,
}

#[derive(Default)]
pub(super) struct Recvs {
    assigned: Ring<Recv>,
    /// Set while a message waits for a Recv. With an SRQ, it has the EP's place among those that wait there.
    waiting: Option<Ticket>,
    /// How many of its Recv completions are on an EVD.
    queued: u32,
    /// The high watermarks. An EP that holds more buffers gets an event from the soft one, and is broken by the hard one.
    soft_mark: u32,
    hard_mark: u32,
    /// A Recv has been posted at some time, after which `recv_completion_flags` cannot change (EP-41).
    has_had_posts: bool,
}

impl Recvs {
    pub fn new(config: &EpConfig) -> Self {
        Self { soft_mark: soft_mark(config), hard_mark: NO_MARK, ..Self::default() }
    }

    /// The EP has been modified. Recvs that were posted in another PZ fail when a message comes (EP-39).
    pub fn change(&mut self, config: &EpConfig, sets_soft_mark: bool) {
        if sets_soft_mark && config.links.srq != Handle::NULL {
            self.soft_mark = soft_mark(config);
        }
        // Such a Recv gets the new PZ and loses its checked mark, so that its keys are checked again, and then fail.
        let pz = config.links.pz.serial;
        for Recv { buffer, .. } in self.assigned.slots_mut().iter_mut().filter(|recv| recv.buffer.pz != pz) {
            (buffer.pz, buffer.epoch) = (pz, Buffer::UNCHECKED);
        }
    }
}

/// Programs set `srq_soft_hw` to 0 when they mean no mark, and without an SRQ they do not set it at all (SRQ-15).
fn soft_mark(EpConfig { links, attr, .. }: &EpConfig) -> u32 {
    if links.srq != Handle::NULL && attr.srq_soft_hw > 0 { attr.srq_soft_hw as u32 } else { NO_MARK }
}

impl Ep {
    /// The assigned Recvs.
    pub fn recvs(&self) -> &Ring<Recv> {
        &self.recvs.assigned
    }

    /// The Recvs that have been posted, of which there are `held`, must suit the limits of a modified EP (EP-41).
    pub fn check_recvs_fit(&self, new: &Limits, held: u32, compat: Compat) -> Result<()> {
        let (error, &Limits { recvs, recv_segments, .. }) = (self.state.error(), new);
        if self.recvs.has_had_posts && new.recv_notification != self.config.limits.recv_notification {
            compat.tolerate(
                error,
                format_args!("recv_completion_flags cannot change once a Recv has been posted"),
            )?;
        }
        ensure!(held <= recvs, error, "max_recv_dtos is {recvs}, and {held} Recvs are posted");
        let most = self.recvs().iter().map(|recv| recv.buffer.segments().len()).max().unwrap_or(0);
        ensure!(
            most <= recv_segments as usize,
            error,
            "max_recv_iov is {recv_segments}, and a posted Recv has {most} segments"
        );
        Ok(())
    }

    // Posting.

    /// `dat_ep_post_recv` on an EP that has no SRQ. Any state allows it (EP-17).
    pub fn post_recv(&mut self, dto: Dto<'_>, keys: &mut KeyCache, compat: Compat) -> Result<()> {
        let EpConfig { links, limits, .. } = &self.config;
        check_segment_count(dto.segments, "the EP's max_recv_iov", limits.recv_segments)?;
        let known = DAT_COMPLETION_EVD_THRESHOLD_FLAG | limits.recv_notification.post_flag();
        let flags = compat.known_bits("flags", dto.flags, known, 5)?;
        let (has_room, recv) =
            (self.recvs.assigned.len() < limits.recvs as usize, self.recvs.assigned.vacant());
        keys.check(links.pz, dto.segments, Role::Sink, &mut recv.buffer)?;
        if !has_room {
            return Err(queue_full("max_recv_dtos", limits.recvs));
        }
        (recv.cookie, recv.is_unsignalled) = (dto.cookie, flags & DAT_COMPLETION_UNSIGNALLED_FLAG != 0);
        let length = recv.buffer.length();
        self.commit_recv(length);
        self.update_short_cuts();
        Ok(())
    }

    /// A Recv that is posted to an EP with an SRQ goes to the SRQ, unless the EP has asked for DAT's refusal
    /// (SRQ-34, RULING-1).
    pub fn check_posts_to_srq(&self) -> Result<()> {
        let in_use = Error::InvalidState(DAT_INVALID_STATE_SRQ_IN_USE);
        ensure!(
            !self.config.attr.strict_srq_post,
            in_use,
            "the EP has an SRQ, and RUDAPL_SRQ_POST is strict"
        );
        Ok(())
    }

    /// [`Ep::post_recv`] of one segment with no flags, on a plain EP. If it gives up, it has changed nothing.
    #[inline(always)]
    pub fn post_plain_recv(
        &mut self,
        triplet: &DAT_LMR_TRIPLET,
        cookie: u64,
        keys: &KeyCache,
        offloaded: bool,
    ) -> Option<Segment> {
        let recv = self.recvs.assigned.spare(self.short_cuts.recvs)?;
        let checked = keys.check_cached(self.config.links.pz, triplet, Role::Sink, offloaded)?;
        checked.store(&mut recv.buffer);
        (recv.cookie, recv.is_unsignalled) = (cookie, false);
        self.commit_recv(checked.segment.length);
        Some(checked.segment)
    }

    #[inline(always)]
    fn commit_recv(&mut self, length: u32) {
        self.recvs.assigned.commit();
        self.recvs.has_had_posts = true;
        self.count(DCNT_EP_POST_RECV, 1);
        self.count(DCNT_EP_POST_RECV_DATA, length);
    }

    // Arriving.

    /// Gives it a Recv that was posted elsewhere, such as to its SRQ.
    pub fn assign(&mut self, recv: Recv) {
        self.recvs.assigned.push(recv);
    }

    /// A message has found no Recv (DTO-17). Unless it was waiting already, `join` gives the EP its place at the SRQ.
    pub fn wait_for_recv(&mut self, join: impl FnOnce() -> Ticket) {
        self.recvs.waiting.get_or_insert_with(join);
    }

    pub fn is_waiting_for_recv(&self) -> bool {
        self.recvs.waiting.is_some()
    }

    /// Returns the EP's place at the SRQ, if a message was waiting.
    pub fn stop_waiting(&mut self) -> Option<Ticket> {
        self.recvs.waiting.take()
    }

    // Completing.

    /// Completes the oldest Recv with a length or a fault. Also says whether its event may end a wait (EVD-14).
    #[inline(always)]
    pub fn finish_recv(
        &mut self,
        outcome: Result<u32, Fault>,
        arrival: Arrival,
        solicited: bool,
    ) -> Option<(Completion, bool)> {
        let &Recv { cookie, is_unsignalled, .. } = self.recvs.assigned.pop()?;
        let waits_for_solicited = self.config.limits.recv_notification == Notification::Solicited;
        let notifies = outcome.is_err() || if waits_for_solicited { solicited } else { !is_unsignalled };
        Some((self.recv_completion(cookie, outcome, arrival), notifies))
    }

    /// Counts the end of a Recv, and makes its completion.
    #[inline(always)]
    pub fn recv_completion(
        &mut self,
        cookie: u64,
        outcome: Result<u32, Fault>,
        arrival: Arrival,
    ) -> Completion {
        let ((operation, value), length, fault) =
            (Operation::of_arrival(arrival), outcome.unwrap_or(0), outcome.err());
        if fault.is_none() {
            self.count_transfer(operation, length);
        }
        Completion { ep: self.handle, srq: self.config.links.srq, cookie, length, value, operation, fault }
    }

    /// Forgets the Recvs, with no completions.
    pub fn drop_recvs(&mut self) {
        self.recvs.assigned.clear();
    }

    /// How many of its Recv completions the program has yet to dequeue. `dat_srq_ep_query` reports it (SRQ-38).
    pub fn queued(&self) -> u32 {
        self.recvs.queued
    }

    /// Adds `change` to [`Ep::queued`], as Recv completions are put on an EVD or dequeued.
    pub fn count_queued(&mut self, change: i32) {
        self.recvs.queued = self.recvs.queued.wrapping_add_signed(change);
    }

    // High watermarks.

    /// `dat_ep_set_watermark` (SRQ-13).
    pub fn set_watermarks(&mut self, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
        ensure!(
            soft >= DAT_WATERMARK_INFINITE,
            Error::InvalidParameter(2),
            "soft is {soft}, and must be at least -1"
        );
        ensure!(
            hard >= DAT_WATERMARK_INFINITE,
            Error::InvalidParameter(3),
            "hard is {hard}, and must be at least -1"
        );
        (self.recvs.soft_mark, self.recvs.hard_mark) = (soft as u32, hard as u32);
        self.config.attr.srq_soft_hw = soft;
        self.update_short_cuts();
        Ok(())
    }

    pub fn has_watermarks(&self) -> bool {
        self.recvs.soft_mark != NO_MARK || self.recvs.hard_mark != NO_MARK
    }

    /// Compares the `held` buffers with the marks (SRQ-13, SRQ-14). Returns whether the soft one fires, which it does
    /// only once, and whether the hard one breaks the connection.
    pub fn check_watermarks(&mut self, held: u32) -> (bool, bool) {
        let count = held + if self.config.attr.watermark_counts_queued { self.recvs.queued } else { 0 };
        let (fires, breaks) =
            (count > self.recvs.soft_mark, count > self.recvs.hard_mark && self.state.is_connected());
        if fires {
            self.recvs.soft_mark = NO_MARK;
            self.update_short_cuts();
        }
        if breaks {
            log::warn!(
                "EP {} has {count} receive buffers, which is over its hard watermark",
                self.handle.index
            );
        }
        (fires, breaks)
    }
}
