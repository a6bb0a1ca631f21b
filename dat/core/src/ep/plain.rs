//! Short cuts for nearly all traffic: one segment, on a connected endpoint that uses no option.
//!
//! They decide nothing. Each either does just what the general path would, or changes nothing and leaves the call to it.

use rudapl_abi::*;

use super::Ep;
use super::post::{Dto, notifies};
use crate::evd::Mode;
use crate::*;

impl Ep {
    #[inline(always)]
    fn is_plain(&self) -> bool {
        self.state == EpState::Connected && self.mailbox.is_none() && !self.is_datagram()
    }
}

impl<T: Transport> Device<T> {
    /// Posts a Send, or a Write to `target`, if it is plain.
    #[inline(always)]
    pub(super) fn post_plain(
        &mut self,
        handle: Handle,
        dto: Dto<'_>,
        target: Option<&DAT_RMR_TRIPLET>,
    ) -> Option<()> {
        let Self { host, transport, .. } = self;
        let ([triplet], ep) = (dto.segments, host.eps.get_mut(handle).ok().filter(|ep| ep.is_plain())?)
        else {
            return None;
        };
        let notifies = notifies(dto.flags, DAT_COMPLETION_SUPPRESS_FLAG, ep.limits.request_mode, 0).ok()?;
        let (epoch, length) = (host.memory.epoch(), triplet.segment_length);
        let room = target.map_or(u32::MAX, |target| target.segment_length).min(ep.limits.message_size);
        let (segment, direct) =
            host.keys.cached(ep.links.pz, triplet, false).filter(|_| length.wrapping_sub(1) < room)?;
        let remote = target.map(super::post::remote);
        let (counter, operation) = match remote {
            Some(_) => (DCNT_EP_POST_WRITE, Operation::Write),
            None => (DCNT_EP_POST_SEND, Operation::Send),
        };
        let suppressed = dto.flags & DAT_COMPLETION_SUPPRESS_FLAG != 0;
        if ep.requests.is_empty() && transport.finish_now(handle.index, Source(segment), remote) {
            ep.count(counter, length);
            ep.requests.skip();
            if let (false, Some(evd)) = (suppressed, ep.links.request_evd.get()) {
                let (ep, srq, cookie) = (ep.handle, Handle::NULL, dto.cookie);
                let completion = Completion { ep, srq, cookie, length, value: 0, operation, fault: None };
                host.push_completion(evd.index, completion, notifies);
                self.settle();
            }
            return Some(());
        }
        if ep.requests.len() >= ep.limits.requests as usize {
            return None;
        }
        ep.count(counter, length);
        let request = ep.requests.staged();
        let op = remote.map_or(Op::Send { invalidate: None }, |remote| Op::Write { remote, immediate: None });
        request.describe(op, dto, notifies);
        request.buffer.set_single(segment, direct, ep.links.pz, epoch);
        ep.requests.commit();
        self.hand_on(handle.index);
        Some(())
    }

    /// Posts a Recv, if it is plain.
    #[inline(always)]
    pub(super) fn post_plain_recv(&mut self, handle: Handle, dto: Dto<'_>) -> Option<()> {
        let Self { host, transport, .. } = self;
        let ([triplet], ep) = (dto.segments, host.eps.get_mut(handle).ok()?) else { return None };
        // With an SRQ its limit is 0.
        let is_plain = ep.recvs.len() < ep.limits.recvs as usize
            && ep.state == EpState::Connected
            && dto.flags == DAT_COMPLETION_DEFAULT_FLAG
            && triplet.segment_length > 0
            && ep.multi.is_none()
            && !ep.starved
            && !ep.has_watermarks();
        let epoch = is_plain.then(|| host.memory.epoch())?;
        let (segment, direct) = host.keys.cached(ep.links.pz, triplet, true)?;
        let recv = ep.recvs.spare()?;
        recv.buffer.set_single(segment, direct, ep.links.pz, epoch);
        (recv.cookie, recv.notifies) = (dto.cookie, true);
        ep.add_recv(segment.length);
        if T::OFFLOADED && !transport.recv_now(handle.index, ep.recvs.len(), &segment) {
            self.hand_on_recv(handle.index);
        }
        Some(())
    }
}

impl Host {
    /// Delivers an unsolicited Send that is all here, if that is plain. `fill` stores it, and cannot fail.
    ///
    /// After `false` the transport goes on with [`Host::claim`].
    #[inline(always)]
    pub fn receive_now(&mut self, qp: Qp, length: u32, fill: impl FnOnce(&Buffer)) -> bool {
        let mut ep = &mut self.eps[qp];
        if ep.recvs.is_empty() {
            if !self.claim_shared(qp) {
                return false;
            }
            ep = &mut self.eps[qp];
        }
        let is_plain = ep.is_plain()
            && ep.ending.is_none()
            && ep.multi.is_none()
            && ep.limits.recv_mode != Mode::Solicited;
        let fits = |buffer: &Buffer| {
            buffer.single().is_some() && length <= buffer.length && buffer.epoch == self.memory.epoch()
        };
        let (Some(recv), Some(evd)) =
            (ep.recvs.get(0).filter(|recv| is_plain && fits(&recv.buffer)), ep.links.recv_evd.get())
        else {
            return false;
        };
        fill(&recv.buffer);
        let (cookie, notifies, operation) = (recv.cookie, recv.notifies, Operation::Recv);
        ep.recvs.skip();
        ep.count(DCNT_EP_RECV, length);
        ep.queued = ep.queued.wrapping_add(1);
        let completion =
            Completion { ep: ep.handle, srq: ep.links.srq, cookie, length, value: 0, operation, fault: None };
        self.push_completion(evd.index, completion, notifies);
        true
    }
}
