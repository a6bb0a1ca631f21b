//! An EP's requests: Sends, RDMA Writes, RDMA Reads and binds. They complete in the order of their posts (DTO-6).
//!
//! A post has three steps. [`Ep::stage`] checks it and writes it into the queue's next slot, where the caller may check it
//! further. [`Ep::count_staged`] counts it once it can no longer be refused, and [`Ep::commit_staged`] makes it an entry.
//!
//! A request is *doomed* if its post must succeed although it can never be carried out: an RDMA Read on an EP whose
//! `max_rdma_read_out` is 0. DAT reports that in the completion, after the earlier requests have completed (DTO-10).

use std::collections::VecDeque;

use rudapl_abi::{
    DAT_COMPLETION_BARRIER_FENCE_FLAG, DAT_COMPLETION_EVD_THRESHOLD_FLAG, DAT_COMPLETION_FLAGS,
    DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG, DAT_COMPLETION_SOLICITED_WAIT_FLAG,
    DAT_COMPLETION_SUPPRESS_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG, DAT_LMR_TRIPLET, DAT_RMR_TRIPLET,
};

use super::{Dto, Ep, EpConfig, EpState, check_segment_count};
use crate::adapter::{Bind, Buffer, Fault, Op, Operation, Request};
use crate::collections::Ring;
use crate::compat::Compat;
use crate::error::{Error, Result, ensure};
use crate::event::Completion;
use crate::handle::Handle;
use crate::memory::{Checked, KeyCache, Role};

/// The flags that every request takes (DTO-11). The last only restates the default.
const REQUEST_FLAGS: u32 = DAT_COMPLETION_SUPPRESS_FLAG
    | DAT_COMPLETION_BARRIER_FENCE_FLAG
    | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG
    | DAT_COMPLETION_EVD_THRESHOLD_FLAG;

/// A number that no request reaches. With an `Option` the compiler may compare the unset value of a `None`, which
/// Valgrind reports.
const NONE_DOOMED: u64 = u64::MAX;

/// The requests that have been posted and are not complete. Each connection numbers them from 0.
pub(crate) struct Requests {
    queue: Ring<Request>,
    /// The number of the first doomed request. The transport sees neither it nor any later one.
    doomed: u64,
    /// The RMR and the new key of each bind in the queue.
    binds: VecDeque<(Handle, u32)>,
    /// How many Sends have succeeded with no event, since the last request that had one.
    silent_sends: u32,
    /// How many had completed when a query last told the program that none was outstanding.
    seen_idle_at: u64,
}

/// A request that has left the queue.
pub(crate) struct FinishedRequest {
    pub completion: Completion,
    /// It gets no event if it has succeeded.
    pub suppressed: bool,
    /// Its event may end a wait or trigger a CNO (EVD-14).
    pub notifies: bool,
    /// Only extensions read this.
    pub ext_tag: u8,
}

impl Default for Requests {
    fn default() -> Self {
        let (queue, binds, silent_sends, seen_idle_at) = Default::default();
        Self { queue, doomed: NONE_DOOMED, binds, silent_sends, seen_idle_at }
    }
}

impl Requests {
    /// Request number `seq`, if it is outstanding and the transport may carry it out.
    #[inline]
    pub fn get(&self, seq: u64) -> Option<&Request> {
        self.queue.get(seq).filter(|_| seq < self.doomed)
    }

    /// The numbers of those that are outstanding.
    pub fn outstanding(&self) -> std::ops::Range<u64> {
        self.queue.head()..self.queue.tail()
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// The number of the first doomed request.
    pub fn doomed(&self) -> Option<u64> {
        Some(self.doomed).filter(|&seq| seq != NONE_DOOMED)
    }

    /// Adds a request of an extension's, or one that an extension has held back.
    pub fn push(&mut self, request: Request, is_doomed: bool) {
        *self.queue.vacant() = request;
        self.commit(is_doomed);
    }

    fn commit(&mut self, is_doomed: bool) {
        if is_doomed {
            self.doomed = self.doomed.min(self.queue.tail());
        }
        self.queue.commit();
    }

    pub(super) fn room(&self, limit: u32) -> usize {
        self.queue.room(limit)
    }

    pub(super) fn has_bind_or_doomed(&self) -> bool {
        !self.binds.is_empty() || self.doomed != NONE_DOOMED
    }

    /// A query that finds the queue empty tells the program that all its Sends have completed. See [`Ep::unreaped_sends`].
    pub(super) fn note_query(&mut self) {
        if self.queue.is_empty() {
            self.seen_idle_at = self.queue.head();
        }
    }
}

/// Fills in all of a consumer's request but its buffer.
#[inline(always)]
fn describe(request: &mut Request, op: Op, cookie: u64, flags: DAT_COMPLETION_FLAGS) {
    request.set_op(op);
    request.fenced = flags & DAT_COMPLETION_BARRIER_FENCE_FLAG != 0;
    request.solicited = flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0;
    request.suppressed = flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
    request.notifies = flags & DAT_COMPLETION_UNSIGNALLED_FLAG == 0;
    (request.cookie, request.awaited, request.ext_tag) = (cookie, false, 0);
}

/// A Write of `length` bytes must fit its target (DTO-13). The peer checks the range in any case.
#[inline]
pub(crate) fn fit_target(compat: Compat, length: u32, target: &DAT_RMR_TRIPLET) -> Result<()> {
    if length > target.segment_length { tolerate_lengths(compat, length, target) } else { Ok(()) }
}

/// A Read is as long as its source, and its sink must have room for that (DTO-4, DTO-14). In OpenFabrics DAPL it is as
/// long as its sink.
pub(crate) fn fit_read(
    compat: Compat,
    sink: &mut Buffer,
    dto: &Dto<'_>,
    source: &DAT_RMR_TRIPLET,
) -> Result<()> {
    if !dto.segments.is_empty() && sink.length() < source.segment_length {
        return tolerate_lengths(compat, sink.length(), source);
    }
    if compat == Compat::Dat {
        sink.truncate(source.segment_length);
    }
    Ok(())
}

#[cold]
fn tolerate_lengths(compat: Compat, local: u32, remote: &DAT_RMR_TRIPLET) -> Result<()> {
    let remote = remote.segment_length;
    compat.tolerate(
        Error::Length,
        format_args!("the local segments have {local} bytes, and the remote segment_length is {remote}"),
    )
}

impl Ep {
    pub fn requests(&self) -> &Requests {
        &self.requests
    }

    // Posting.

    /// Checks a request's flags, which are argument number `argument`. Only a request that consumes a Recv at the peer
    /// can be solicited.
    pub fn check_request_flags(
        &self,
        flags: u32,
        takes_recv: bool,
        compat: Compat,
        argument: u32,
    ) -> Result<u32> {
        let solicited = if takes_recv { DAT_COMPLETION_SOLICITED_WAIT_FLAG } else { 0 };
        compat.known_bits(
            "flags",
            flags,
            REQUEST_FLAGS | solicited | self.config.limits.request_notification.post_flag(),
            argument,
        )
    }

    /// Makes the checks that all requests share (EP-18, DTO-11, DTO-13), and fills in the next slot of the queue.
    pub fn stage(
        &mut self,
        op: Op,
        dto: Dto<'_>,
        flags_argument: u32,
        keys: &mut KeyCache,
        compat: Compat,
    ) -> Result<&mut Request> {
        // A disconnected EP takes a request only to flush it.
        if !matches!(self.state, EpState::Connected | EpState::Disconnected) {
            return Err(self.state.refusal("connected"));
        }
        let EpConfig { links, attr, limits, .. } = &self.config;
        let (has, needs) = (attr.service_type, op.service_type());
        ensure!(
            has == needs,
            Error::InvalidParameter(1),
            "the EP's service_type is {has}, and the call needs {needs}"
        );
        let (limit, most, role) = match op.class() {
            Operation::Send => ("the EP's max_request_iov", limits.send_segments, Role::Source),
            Operation::Read => ("the EP's max_rdma_read_iov", limits.read_segments, Role::Sink),
            _ => ("the EP's max_rdma_write_iov", limits.write_segments, Role::Source),
        };
        check_segment_count(dto.segments, limit, most)?;
        let takes_recv = op.takes_recv() || op.class() == Operation::Send;
        let flags = self.check_request_flags(dto.flags, takes_recv, compat, flags_argument)?;
        let request = self.requests.queue.vacant();
        describe(request, op, dto.cookie, flags);
        keys.check(links.pz, dto.segments, role, &mut request.buffer)?;
        // In DAT a Read's sink may be longer than the Read, which `fit_read` then cuts it down to.
        let may_be_longer = role == Role::Sink && compat == Compat::Dat;
        let (length, most) = (request.buffer.length(), limits.message_size);
        ensure!(
            length <= most || may_be_longer,
            Error::Length,
            "the segments have {length} bytes, and the IA allows {most}"
        );
        Ok(request)
    }

    pub fn staged(&mut self) -> &mut Request {
        self.requests.queue.vacant()
    }

    /// Makes the staged request a bind of `rmr`.
    pub fn stage_bind(&mut self, rmr: Handle, bind: Bind) {
        self.staged().set_op(Op::Bind(Box::new(bind)));
        self.requests.binds.push_back((rmr, bind.key));
        self.update_short_cuts();
    }

    /// Adds the staged request to the statistics, and returns whether it is doomed.
    pub fn count_staged(&mut self) -> bool {
        let request = self.staged();
        let (operation, length, is_read) =
            (request.operation, request.buffer.length(), request.op.class() == Operation::Read);
        self.count_transfer(operation, length);
        let is_doomed = is_read && self.config.limits.reads_out == 0 && self.state != EpState::Disconnected;
        if is_doomed {
            log::error!(
                "EP {} cannot carry out a {operation:?}: its max_rdma_read_out is 0",
                self.handle.index
            );
        }
        is_doomed
    }

    pub fn commit_staged(&mut self, is_doomed: bool) {
        self.requests.commit(is_doomed);
        self.update_short_cuts();
    }

    // The short cut for a Send or a Write of one segment on a plain EP. After `None` the caller takes the general path.

    /// [`Ep::stage`]'s checks, for a request whose flags at most suppress its event or make it unsignalled. The caller
    /// still has to test that the EP is plain.
    #[inline(always)]
    pub fn check_plain(
        &self,
        triplet: &DAT_LMR_TRIPLET,
        flags: u32,
        keys: &KeyCache,
        offloaded: bool,
    ) -> Option<Checked> {
        let EpConfig { links, limits, .. } = &self.config;
        let other_flags = flags & !DAT_COMPLETION_SUPPRESS_FLAG;
        if (other_flags != 0 && other_flags != limits.request_notification.post_flag())
            || triplet.segment_length > limits.message_size
        {
            return None;
        }
        keys.check_cached(links.pz, triplet, Role::Source, offloaded)
    }

    /// Queues a request that has passed [`Ep::check_plain`], if the EP is plain and has room. Returns its number.
    #[inline(always)]
    pub fn post_plain(&mut self, op: Op, checked: Checked, cookie: u64, flags: u32) -> Option<u64> {
        let (queue, operation) = (&mut self.requests.queue, Operation::of_request(&op));
        let seq = queue.tail();
        // A slot that has held a bind still owns its `Box`. Freeing that is left to the general path.
        let request = queue.spare(self.short_cuts.requests).filter(|old| !matches!(old.op, Op::Bind(_)))?;
        // The mask changes nothing, but tells the compiler which flags are clear.
        describe(
            request,
            op,
            cookie,
            flags & (DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_UNSIGNALLED_FLAG),
        );
        checked.store(&mut request.buffer);
        queue.commit();
        self.count_transfer(operation, checked.segment.length);
        Some(seq)
    }

    /// In place of [`Ep::post_plain`], if the queue is empty and the transport has carried the request out during the post.
    #[inline(always)]
    pub fn finish_at_post(&mut self, op: Op, length: u32, cookie: u64, flags: u32) -> FinishedRequest {
        let mut request = Request::default();
        describe(&mut request, op, cookie, flags);
        self.requests.queue.skip_number();
        self.count_transfer(request.operation, length);
        FinishedRequest::new(self.handle, &request, Ok(length))
    }

    // Completing.

    /// Takes the oldest request out of the queue. It has succeeded unless there is a `fault`.
    #[inline(always)]
    pub fn finish_request(&mut self, fault: Option<Fault>) -> Option<FinishedRequest> {
        let request = self.requests.queue.pop()?;
        Some(FinishedRequest::new(self.handle, request, fault.map_or(Ok(request.buffer.length()), Err)))
    }

    /// The short cut for [`Ep::finish_request`] and [`Ep::report_to`], on a plain EP with a request EVD. It gives up
    /// unless the request is a Send, a Write or a Read, and gets an event.
    #[inline(always)]
    pub fn finish_plain_request(&mut self) -> Option<Completion> {
        let request = self.requests.queue.front().filter(|request| !request.suppressed)?;
        let completion = FinishedRequest::new(self.handle, request, Ok(request.buffer.length())).completion;
        matches!(completion.operation, Operation::Send | Operation::Write | Operation::Read).then(|| {
            self.requests.queue.drop_front();
            self.requests.silent_sends = 0;
            completion
        })
    }

    /// The RMR and the new key of the bind that has just finished.
    pub fn finish_bind(&mut self) -> (Handle, u32) {
        let bind = self.requests.binds.pop_front().unwrap_or_default();
        self.update_short_cuts();
        bind
    }

    /// The EVD that gets a finished request's event, if any does. A failure is never suppressed (EVD-17).
    #[inline(always)]
    pub fn report_to(&mut self, finished: &FinishedRequest) -> Option<Handle> {
        let (succeeded, silent_sends) =
            (finished.completion.fault.is_none(), &mut self.requests.silent_sends);
        let evd = self.config.links.request_evd.get().filter(|_| !(succeeded && finished.suppressed));
        if succeeded {
            // An event tells the program that all earlier requests have completed too.
            *silent_sends = if evd.is_some() {
                0
            } else {
                silent_sends.saturating_add(finished.completion.is_message().into())
            };
        }
        evd
    }

    /// Every request has been flushed. If the connection `has_ended`, the next one numbers them from 0 again.
    pub fn requests_flushed(&mut self, has_ended: bool) {
        self.requests.doomed = NONE_DOOMED;
        if has_ended {
            self.requests.queue.clear();
            (self.requests.silent_sends, self.requests.seen_idle_at) = (0, 0);
        }
        self.update_short_cuts();
    }

    /// How many of the last Sends have completed without the program's learning of it: their events were suppressed,
    /// or are among those still `unseen` on the EVD. The peer need not wait long to deliver these, since the program
    /// cannot be relying on them. One that disconnects gracefully relies on all its Sends, which gives 0 (RULING-5).
    pub fn unreaped_sends<'a>(&self, unseen: impl Iterator<Item = &'a Completion>) -> u32 {
        if self.connection.is_graceful {
            return 0;
        }
        let queued =
            unseen.filter(|it| it.ep == self.handle && it.fault.is_none() && it.is_message()).count();
        let Requests { silent_sends, seen_idle_at, ref queue, .. } = self.requests;
        (u64::from(silent_sends) + queued as u64).min(queue.head() - seen_idle_at) as u32
    }
}

impl FinishedRequest {
    #[inline(always)]
    fn new(ep: Handle, request: &Request, outcome: Result<u32, Fault>) -> Self {
        let &Request { cookie, operation, suppressed, notifies, ext_tag, .. } = request;
        let (length, fault) = (outcome.unwrap_or(0), outcome.err());
        let completion = Completion { ep, srq: Handle::NULL, cookie, length, value: 0, operation, fault };
        Self { completion, suppressed, notifies, ext_tag }
    }
}
