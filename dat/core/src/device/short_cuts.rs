//! Short cuts for nearly all traffic: transfers of one segment, on an EP that [is plain](Ep::is_plain).
//!
//! Each either does just what the general path would, or changes nothing and returns `None`. So every error comes from the
//! general path, unless the adapter refuses an SRQ's buffer. `tests/pair/short_cuts.rs` runs random programs both ways,
//! and compares.

use rudapl_abi::{
    DAT_COMPLETION_SUPPRESS_FLAG, DAT_LMR_TRIPLET, DAT_RMR_TRIPLET, DCNT_EVD_DEQUEUE,
    DCNT_EVD_DEQUEUE_NOT_FOUND, DCNT_EVD_DEQUEUE_POLL,
};

use super::{Device, Host, Transport, hand_over};
use crate::adapter::{Arrival, Buffer, Op, Plain, Qp, Remote, Source, Success};
use crate::compat::Compat;
use crate::ep::{Ep, Recv};
use crate::error::Result;
use crate::event::Completion;
use crate::handle::Handle;
use crate::srq::Srq;
use crate::table::HotTable;

impl<T: Transport> Device<T> {
    /// [`Device::post_send`], or with a `target` [`Device::post_write`]. Says whether it has left effects.
    #[inline(always)]
    pub fn try_post(
        &mut self,
        handle: Handle,
        segment: &DAT_LMR_TRIPLET,
        cookie: u64,
        flags: u32,
        target: Option<&DAT_RMR_TRIPLET>,
    ) -> Option<bool> {
        self.has_worked = true;
        let (Self { host, transport, .. }, qp) = (&mut *self, handle.index);
        let ep = host.eps.get_mut(handle).ok()?;
        let checked = ep.check_plain(segment, flags, &host.keys, T::OFFLOADED)?;
        let (source, length, remote) =
            (Source(checked.segment), checked.segment.length, target.map(Remote::of));
        if target.is_some_and(|target| length > target.segment_length) && host.compat == Compat::Dat {
            return None;
        }
        let op = || target.map_or(Op::Send { invalidate: None }, Op::write);
        if ep.is_plain() && ep.requests().len() == 0 && transport.finish_now(qp, source, remote) {
            let finished = ep.finish_at_post(op(), length, cookie, flags);
            if let Some(evd) = ep.report_to(&finished) {
                host.push_completion(evd, finished.completion, finished.notifies);
                self.run_actions();
            }
            return Some(self.has_effects());
        }
        let seq = ep.post_plain(op(), checked, cookie, flags)?;
        let plain =
            Plain { source, is_direct: true, remote, suppressed: flags & DAT_COMPLETION_SUPPRESS_FLAG != 0 };
        if T::OFFLOADED && transport.post_now(qp, seq, plain) {
            return Some(false);
        }
        self.drive(move |transport, host| transport.posted(host, qp));
        Some(self.has_effects())
    }

    /// [`Device::post_recv`] with no flags. Says whether it has left effects.
    #[inline(always)]
    pub fn try_post_recv(&mut self, handle: Handle, segment: &DAT_LMR_TRIPLET, cookie: u64) -> Option<bool> {
        let (qp, ep) = (handle.index, self.host.eps.get_mut(handle).ok()?);
        let segment = ep.post_plain_recv(segment, cookie, &self.host.keys, T::OFFLOADED)?;
        let is_done = match T::OFFLOADED {
            true => self.transport.recv_now(qp, ep.recvs().len(), &segment),
            false => ep.stop_waiting().is_none(),
        };
        if is_done {
            return Some(false);
        }
        self.drive(move |transport, host| transport.recv_posted(host, qp));
        Some(self.has_effects())
    }

    /// [`Device::srq_post`]. It leaves no effects.
    #[inline(always)]
    pub fn try_srq_post(
        &mut self,
        handle: Handle,
        segment: &DAT_LMR_TRIPLET,
        cookie: u64,
    ) -> Option<Result<()>> {
        let srq = self.host.srqs.get_mut(handle).ok()?;
        let checked = srq.check_plain(segment, &self.host.keys, T::OFFLOADED)?;
        let fill = |recv: &mut Recv| {
            checked.store(&mut recv.buffer);
            recv.cookie = cookie;
        };
        Some(srq.post(fill, hand_over(&mut self.transport, handle.index)))
    }

    /// [`Device::dequeue_with`] if the transport is offloaded and the EVD is empty. The adapter's next completion goes to
    /// `take` without being queued. Says whether the adapter had one, and gives up if that is no ordinary success or is not
    /// for this EVD. It leaves no effects.
    #[inline(always)]
    pub fn try_dequeue(&mut self, handle: Handle, take: impl Fn(Completion)) -> Option<bool> {
        let Host { evds, eps, srqs, .. } = &mut self.host;
        let evd = evds
            .get_mut(handle)
            .ok()
            .filter(|evd| T::OFFLOADED && !evd.has_listener() && evd.needs_poll())?;
        self.polls += 1;
        let has_event = self.transport.has_completion();
        if has_event {
            self.transport.poll_now(
                #[inline(always)]
                |success| {
                    take(complete_for(handle, success, eps, srqs)?);
                    Some(())
                },
            )?;
            self.has_worked = true;
        } else {
            evd.count(DCNT_EVD_DEQUEUE_NOT_FOUND);
        }
        evd.count(DCNT_EVD_DEQUEUE);
        evd.count(DCNT_EVD_DEQUEUE_POLL);
        Some(has_event)
    }
}

/// Completes what an adapter has reported, if that gives one completion on `evd`, which the caller dequeues at once.
#[inline(always)]
fn complete_for(
    evd: Handle,
    success: Success,
    eps: &mut HotTable<Ep>,
    srqs: &mut HotTable<Srq>,
) -> Option<Completion> {
    let (Success::Request { qp } | Success::Recv { qp, .. }) = success;
    let ep = eps.at_or_blank(qp)?;
    match success {
        Success::Request { .. } if ep.is_plain_for_requests_on(evd) => ep.finish_plain_request(),
        Success::Recv { token: None, length, .. } if ep.is_plain_for_recvs_on(evd) => {
            Some(ep.finish_recv(Ok(length), Arrival::Send, false)?.0)
        }
        Success::Recv { token: Some(token), length, .. } if ep.is_plain_for_recvs_on(evd) => {
            let srq = srqs.at_or_blank(ep.links().srq.index).filter(|srq| !srq.is_armed())?;
            let cookie = srq.take(token)?.cookie;
            srq.reap();
            Some(ep.recv_completion(cookie, Ok(length), Arrival::Send))
        }
        _ => None,
    }
}

impl Host {
    /// Delivers up to `LIMIT` unsolicited Sends that are all here, for as long as that is plain. There is at least one.
    ///
    /// `fill` stores the next in a buffer of one segment and returns its length, unless it is too long or there is
    /// none. The transport goes on with [`Host::claim`] for any that it still has.
    #[inline(always)]
    pub fn receive_now<const LIMIT: usize>(&mut self, qp: Qp, mut fill: impl FnMut(&Buffer) -> Option<u32>) {
        let mut ep = &mut self.eps[qp];
        if ep.recvs().is_empty() && self.srqs.get(ep.links().srq).is_ok_and(Srq::can_choose) {
            self.claim(qp);
            ep = &mut self.eps[qp];
        }
        let Some(evd) = ep.links().recv_evd.get().filter(|_| ep.is_plain()) else { return };
        let (evd, epoch, mut must_notify, mut count) =
            (&mut self.evds[evd.index], self.memory.epoch(), false, 0);
        while count < LIMIT
            && evd.push_completion(
                #[inline(always)]
                || {
                    let buffer = &ep.recvs().front()?.buffer;
                    let length = fill(
                        Some(buffer).filter(|buffer| buffer.single().is_some() && buffer.epoch == epoch)?,
                    )?;
                    let (completion, notifies) = ep.finish_recv(Ok(length), Arrival::Send, false)?;
                    must_notify |= notifies;
                    Some(completion)
                },
            )
        {
            count += 1;
        }
        ep.count_queued(count as i32);
        if evd.has_listener() && must_notify {
            evd.notify(&mut self.cnos, &mut self.effects);
        }
    }
}
