//! The shared receive queue (SRQ): one pool of receive buffers for many EPs.
//!
//! A buffer goes through three stages (SRQ-7), and is *outstanding* in all of them:
//!
//! 1. It is *available* here, from its post.
//! 2. It is *held* by an EP, from when a message starts to arrive there.
//! 3. It is *queued* as a completion on that EP's Recv EVD, until the program dequeues it.
//!
//! On verbs the SRQ is *offloaded*: the adapter has the available buffers, and chooses one for each message. The SRQ
//! still lists them, so it can answer queries and be freed with no help from the adapter. The rules that also involve
//! the EPs or the transport are in `device/srq.rs`.

use std::collections::VecDeque;

use rudapl_abi::{
    DAT_COUNT, DAT_INVALID_STATE_SRQ_ERROR, DAT_INVALID_STATE_SRQ_IN_USE, DAT_LMR_TRIPLET, DAT_NO_SUBTYPE,
    DAT_RESOURCE_SRQ, DAT_SRQ_ATTR,
};

use crate::adapter::{Buffer, Capabilities, Qp, Refusal};
use crate::collections::{Pool, Ticket, WaitList};
use crate::ep::{Recv, check_segment_count};
use crate::error::{Error, Result, count_in, ensure};
use crate::ext::ExtQueue;
use crate::handle::Handle;
use crate::memory::{Checked, KeyCache, Memory, Role};

/// What `dat_srq_query` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqInfo {
    pub failed: bool,
    pub pz: Handle,
    pub depth: u32,
    pub max_segments: u32,
    pub low_watermark: u32,
    pub available: u32,
    pub outstanding: u32,
}

/// What `dat_srq_ep_query` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqEpInfo {
    /// The buffers that the EP holds, unless the adapter hides that (SRQ-17).
    pub held: Option<u32>,
    /// The EP's completions that are not yet dequeued.
    pub queued: u32,
}

const IN_USE: Error = Error::InvalidState(DAT_INVALID_STATE_SRQ_IN_USE);

#[derive(Default)]
pub(crate) struct Srq {
    handle: Handle,
    pz: Handle,
    /// The adapter chooses the buffer for each message. Otherwise core does.
    is_offloaded: bool,
    /// It is in the error state, for good (SRQ-28).
    has_failed: bool,
    depth: u32,
    max_segments: u32,
    low_watermark: u32,
    /// The low watermark has been set, and has not fired since.
    is_armed: bool,
    /// A buffer's index here is its *token*. The adapter gets it in the work request's ID, and reports it with the message.
    available: Pool<Recv>,
    /// The tokens of `available`, oldest first. It is empty if `is_offloaded`.
    order: VecDeque<u32>,
    /// The buffers that have been posted, and whose completions have not been dequeued.
    outstanding: u32,
    /// How many EPs use it.
    eps: u32,
    /// The EPs whose messages wait for a buffer, which they get in this order (SRQ-19).
    waiting: WaitList<Qp>,
    /// How many buffers have been posted while an EP waited.
    posts_to_waiting: u64,
    /// Set if an extension takes the consumer's buffers in its place, and supplies the available ones.
    ext: Option<ExtQueue>,
}

impl Srq {
    /// Checks the attributes of `dat_srq_create` (SRQ-1).
    pub fn new(
        handle: Handle,
        pz: Handle,
        attr: &DAT_SRQ_ATTR,
        memory: &Memory,
        is_offloaded: bool,
        ext: Option<ExtQueue>,
    ) -> Result<Self> {
        let adapter = memory.capabilities();
        let depth = count_in("max_recv_dtos", attr.max_recv_dtos, 1..=adapter.max_recv_per_srq, 3)?;
        let max_segments =
            count_in("max_recv_iov", attr.max_recv_iov, 0..=adapter.max_iov_segments_per_srq, 3)?.max(1);
        if attr.low_watermark != 0 {
            let fault = format_args!("low_watermark is {}, and must be 0 in a new SRQ", attr.low_watermark);
            memory.compat().tolerate(Error::InvalidParameter(3), fault)?;
        }
        Ok(Self { handle, pz, is_offloaded, depth, max_segments, ext, ..Self::default() })
    }

    /// `dat_srq_query`.
    pub fn info(&self) -> SrqInfo {
        let &Self { has_failed: failed, pz, depth, max_segments, low_watermark, outstanding, .. } = self;
        let available = self.available.len();
        SrqInfo { failed, pz, depth, max_segments, low_watermark, available, outstanding }
    }

    pub fn ext(&self) -> Option<ExtQueue> {
        self.ext
    }

    /// `dat_srq_resize` (SRQ-10, SRQ-29). `make_room` asks the transport, once all else is in order.
    pub fn resize(
        &mut self,
        depth: DAT_COUNT,
        adapter: &Capabilities,
        make_room: impl FnOnce(u32) -> Result<(), Refusal>,
    ) -> Result<()> {
        let depth = count_in("max_recv_dtos", depth, 1..=adapter.max_recv_per_srq, 2)?;
        self.check_operational()?;
        let (outstanding, mark) = (self.outstanding, self.low_watermark);
        ensure!(
            depth >= outstanding,
            IN_USE,
            "max_recv_dtos is {depth}, and {outstanding} buffers are outstanding"
        );
        ensure!(depth >= mark, IN_USE, "max_recv_dtos is {depth}, and the low watermark is {mark}");
        make_room(depth)
            .map_err(|no| no.refuse(format_args!("make room for {depth} buffers"), DAT_RESOURCE_SRQ))?;
        self.depth = depth;
        Ok(())
    }

    /// Adds `change` to the number of EPs that use it.
    pub fn count_ep(&mut self, change: i32) {
        self.eps = self.eps.wrapping_add_signed(change);
    }

    /// It can be freed only when no EP uses it (SRQ-11).
    pub fn check_unused(&self) -> Result<()> {
        ensure!(self.eps == 0, IN_USE, "{} EPs still use the SRQ", self.eps);
        Ok(())
    }

    // Posting.

    /// Checks the segments of a post against the SRQ's own PZ (SRQ-5). A failed SRQ still takes buffers (SRQ-29).
    pub fn check_post(&self, segments: &[DAT_LMR_TRIPLET], cookie: u64, keys: &mut KeyCache) -> Result<Recv> {
        ensure!(
            self.ext.is_none(),
            Error::InvalidState(DAT_NO_SUBTYPE),
            "the SRQ takes only an extension's buffers"
        );
        check_segment_count(segments, "the SRQ's max_recv_iov", self.max_segments)?;
        let mut recv = Recv { cookie, ..Recv::default() };
        keys.check(self.pz, segments, Role::Sink, &mut recv.buffer)?;
        self.check_room()?;
        Ok(recv)
    }

    /// [`Srq::check_post`] of one segment, for the short cut. It also gives up if an EP waits for the buffer.
    #[inline(always)]
    pub fn check_plain(
        &self,
        triplet: &DAT_LMR_TRIPLET,
        keys: &KeyCache,
        offloaded: bool,
    ) -> Option<Checked> {
        let is_plain = self.ext.is_none()
            && self.has_room()
            && self.available.has_spare()
            && (offloaded || !self.has_waiting());
        is_plain.then(|| keys.check_cached(self.pz, triplet, Role::Sink, offloaded))?
    }

    /// A buffer counts against the depth until its completion has been dequeued (SRQ-8).
    #[inline]
    fn has_room(&self) -> bool {
        self.outstanding < self.depth
    }

    pub fn check_room(&self) -> Result<()> {
        let (full, depth) = (Error::InsufficientResources(DAT_RESOURCE_SRQ), self.depth);
        ensure!(
            self.has_room(),
            full,
            "the SRQ is full: {depth} buffers are posted or not yet dequeued, which is its max_recv_dtos"
        );
        Ok(())
    }

    /// A buffer has been posted, and is outstanding from now on (SRQ-7).
    pub fn count_post(&mut self) {
        self.outstanding += 1;
    }

    /// A buffer's completion has been dequeued or discarded, and so it is no longer outstanding.
    #[inline(always)]
    pub fn reap(&mut self) {
        self.outstanding -= 1;
    }

    /// Takes a buffer of the consumer's that has passed the checks. See [`Srq::add`].
    #[inline(always)]
    pub fn post(
        &mut self,
        fill: impl FnOnce(&mut Recv),
        hand_over: Option<impl FnOnce(u32, &Buffer) -> Result<(), Refusal>>,
    ) -> Result<()> {
        self.add(fill, hand_over).map(|()| self.count_post())
    }

    /// Makes a buffer available, which `fill` writes. An offloaded SRQ is given `hand_over`, which passes the buffer and its
    /// token to the adapter.
    #[inline(always)]
    pub fn add(
        &mut self,
        fill: impl FnOnce(&mut Recv),
        hand_over: Option<impl FnOnce(u32, &Buffer) -> Result<(), Refusal>>,
    ) -> Result<()> {
        let added = self.available.add(
            #[inline(always)]
            |token, recv| {
                fill(recv);
                match hand_over {
                    None => self.order.push_back(token),
                    Some(hand_over) if !self.has_failed => hand_over(token, &recv.buffer)?,
                    Some(_) => {}
                }
                Ok(())
            },
        );
        added.map_err(|no: Refusal| no.refuse("take the buffer", DAT_RESOURCE_SRQ))
    }

    // Giving buffers to messages.

    /// Chooses the oldest available buffer, whose token the caller passes to [`Srq::take`]. `None` if offloaded.
    pub fn choose(&mut self) -> Option<u32> {
        self.order.pop_front()
    }

    pub fn can_choose(&self) -> bool {
        !self.order.is_empty()
    }

    /// Takes out the buffer that a message has got. The caller moves it to the message's EP, or reads it in place.
    #[inline(always)]
    pub fn take(&mut self, token: u32) -> Option<&mut Recv> {
        self.available.remove(token)
    }

    /// An EP's message has found no buffer. Returns its place among those that wait.
    pub fn join_waiting(&mut self, qp: Qp) -> Ticket {
        self.waiting.push(qp)
    }

    pub fn leave_waiting(&mut self, ticket: Ticket) {
        self.waiting.remove(ticket);
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.entries().is_empty()
    }

    /// There is a new buffer. Returns the EP that has waited longest, whose turn it is.
    pub fn next_waiting(&mut self) -> Option<Qp> {
        self.waiting.pop().map(|(_, qp)| qp).inspect(|_| self.posts_to_waiting += 1)
    }

    /// Counts that change while the program still posts or dequeues the SRQ's buffers. `ep/undelivered.rs` watches them.
    pub fn receiving(&self) -> [u64; 2] {
        [self.posts_to_waiting, self.outstanding.into()]
    }

    // The low watermark.

    /// `dat_srq_set_lw` (SRQ-12, SRQ-29).
    pub fn set_low_watermark(&mut self, mark: DAT_COUNT) -> Result<()> {
        let mark = count_in("low_watermark", mark, 0..=self.depth, 2)?;
        self.check_operational()?;
        (self.low_watermark, self.is_armed) = (mark, true);
        Ok(())
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// If fewer buffers are `available` than the mark, returns the SRQ's handle for the event. The mark fires once for
    /// each setting (SRQ-16).
    pub fn check_low_watermark(&mut self, available: u32) -> Option<Handle> {
        let fires = self.is_armed && available < self.low_watermark;
        self.is_armed &= !fires;
        fires.then_some(self.handle)
    }

    // The error state.

    /// Enters the error state (SRQ-28). Unless it was there already, returns the SRQ's handle, and the EPs whose messages
    /// were waiting: they will never get a buffer, so their connections break (SRQ-30).
    pub fn fail(&mut self) -> Option<(Handle, Vec<Qp>)> {
        if std::mem::replace(&mut self.has_failed, true) {
            return None;
        }
        log::warn!("SRQ {} is in the error state", self.handle.index);
        self.is_armed = false;
        Some((self.handle, std::iter::from_fn(|| self.waiting.pop()).map(|(_, qp)| qp).collect()))
    }

    fn check_operational(&self) -> Result<()> {
        let failed = Error::InvalidState(DAT_INVALID_STATE_SRQ_ERROR);
        ensure!(!self.has_failed, failed, "the SRQ is in DAT_SRQ_STATE_ERROR, and must be operational");
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Whether every connection that uses it has to break. If core chooses the buffers, an EP lives on until
    /// its next message. But after `dat_rudapl_srq_fail` an adapter would go on giving out those that it has.
    pub fn breaks_connections(&self) -> bool {
        self.has_failed && self.is_offloaded
    }
}
