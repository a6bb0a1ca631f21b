//! Posting requests and Recvs, in the general case. `short_cuts.rs` has the commonest ones again, made cheap.

use rudapl_abi::{DAT_MEM_PRIV_FLAGS, DAT_NO_SUBTYPE, DAT_RMR_TRIPLET, DAT_VA_TYPE};

use super::{Device, Host, Transport};
use crate::adapter::{Access, Op, Qp, Remote, Request, Scope};
use crate::ep::{Dto, EpState, fit_read, fit_target, queue_full};
use crate::error::{Error, Result, ensure};
use crate::ext::EpExt;
use crate::handle::Handle;

impl Host {
    /// How many of the consumer's requests are outstanding, unless the EP has nothing at all left to send.
    pub(crate) fn outstanding_requests(&self, qp: Qp) -> Option<u32> {
        let (ep, queued) = (&self.eps[qp], self.eps[qp].requests().len() as u32);
        let (posted, holds_some_back) = ep.ext().and_then(EpExt::requests).unwrap_or((queued, false));
        (queued > 0 || holds_some_back).then_some(posted)
    }
}

impl<T: Transport> Device<T> {
    /// `dat_ep_post_send` and `dat_ep_post_send_with_invalidate`.
    pub fn post_send(&mut self, ep: Handle, dto: Dto<'_>, invalidate: Option<u32>) -> Result<()> {
        ensure!(
            invalidate.is_none() || self.host.memory.capabilities().ep_windows,
            Error::ModelNotSupported,
            "the IA has no Send with invalidate"
        );
        self.stage(ep, Op::Send { invalidate }, dto, 5)?;
        self.submit(ep.index)
    }

    /// `dat_ep_post_rdma_write`.
    pub fn post_write(&mut self, ep: Handle, dto: Dto<'_>, target: &DAT_RMR_TRIPLET) -> Result<()> {
        self.post_write_as(Op::write(target), ep, dto, target)
    }

    /// Posts `op`, which is some kind of RDMA Write to `target`.
    pub(crate) fn post_write_as(
        &mut self,
        op: Op,
        ep: Handle,
        dto: Dto<'_>,
        target: &DAT_RMR_TRIPLET,
    ) -> Result<()> {
        let length = self.stage(ep, op, dto, 6)?.buffer.length();
        fit_target(self.host.compat, length, target)?;
        self.submit(ep.index)
    }

    /// `dat_ep_post_rdma_read`.
    pub fn post_read(&mut self, ep: Handle, dto: Dto<'_>, source: &DAT_RMR_TRIPLET) -> Result<()> {
        let (compat, request) =
            (self.host.compat, self.stage(ep, Op::Read { remote: Remote::of(source) }, dto, 6)?);
        fit_read(compat, &mut request.buffer, &dto, source)?;
        if self.host.memory.reads_need_remote_write() {
            self.host.keys.check_remote_write(dto.segments)?;
        }
        self.submit(ep.index)
    }

    /// `dat_ep_post_rdma_read_to_rmr` (DTO-19). `dto` has no segments.
    pub fn post_read_to_rmr(
        &mut self,
        ep: Handle,
        dto: Dto<'_>,
        sink: &DAT_RMR_TRIPLET,
        source: &DAT_RMR_TRIPLET,
    ) -> Result<()> {
        self.host.eps.get(ep)?.check_request_flags(dto.flags, false, self.host.compat, 5)?;
        let segment =
            if sink.segment_length == 0 { Default::default() } else { self.host.memory.sink(sink)? };
        self.post_read(ep, Dto { segments: &[segment], ..dto }, source)
    }

    /// `dat_rmr_bind` (RMR-2). `dto` has the one segment to bind to. Returns the new context.
    pub fn rmr_bind(
        &mut self,
        rmr: Handle,
        lmr: Handle,
        ep: Handle,
        dto: Dto<'_>,
        privileges: DAT_MEM_PRIV_FLAGS,
        va_type: DAT_VA_TYPE,
    ) -> Result<u32> {
        let (triplet, memory) = (dto.segments.first().copied().unwrap_or_default(), &self.host.memory);
        // An unbind exposes nothing, and so has no use for these (RMR-5).
        let access @ (_, is_zero_based) = match triplet.segment_length {
            0 => (Access::empty(), false),
            _ => memory.check_access(privileges, va_type, 4)?,
        };
        // An adapter addresses a PZ-wide window like the memory under it.
        let is_pz_wide = memory.rmr_query(rmr)?.scope == Scope::Pz;
        ensure!(
            !(T::OFFLOADED && is_pz_wide && is_zero_based),
            Error::ModelNotSupported,
            "va_type is DAT_VA_TYPE_ZB, which on this IA needs an RMR for one EP"
        );
        // A bind is checked like an empty Write, and then takes that one's place.
        self.stage(ep, Op::write(&DAT_RMR_TRIPLET::default()), Dto { segments: &[], ..dto }, 8)?;
        let bind =
            self.host.memory.begin_bind(rmr, self.host.eps[ep.index].links().pz, lmr, triplet, access)?;
        self.host.eps[ep.index].stage_bind(rmr, bind);
        self.submit(ep.index).map(|()| bind.key)
    }

    /// [`Ep::stage`], if the queue has room.
    pub(crate) fn stage(
        &mut self,
        ep: Handle,
        op: Op,
        dto: Dto<'_>,
        flags_argument: u32,
    ) -> Result<&mut Request> {
        let (qp, depth) = (ep.index, self.host.eps.get(ep)?.config().limits.requests);
        let is_full = |host: &Host| host.outstanding_requests(qp).is_some_and(|count| count >= depth);
        if is_full(&self.host) {
            // A program that suppresses its completions may never have polled.
            self.poll();
            if is_full(&self.host) && self.host.eps[qp].state() == EpState::Connected {
                return Err(queue_full("max_request_dtos", depth));
            }
        }
        self.host.eps[qp].stage(op, dto, flags_argument, &mut self.host.keys, self.host.compat)
    }

    /// Posts the staged request. That cannot fail.
    pub(crate) fn submit(&mut self, qp: Qp) -> Result<()> {
        self.has_worked = true;
        let is_doomed = self.host.eps[qp].count_staged();
        if !self.ext_takes_request(qp, is_doomed) {
            let Self { host, transport, .. } = self;
            host.eps[qp].commit_staged(is_doomed);
            if is_doomed {
                // It fails after those before it have completed, suppressed ones too.
                transport.drain(host, qp);
                host.after_requests(qp);
            } else if host.eps[qp].state() == EpState::Disconnected {
                host.flush(qp, true);
            } else {
                transport.posted(host, qp);
            }
        }
        self.run_actions();
        Ok(())
    }

    /// `dat_ep_post_recv`.
    pub fn post_recv(&mut self, handle: Handle, dto: Dto<'_>) -> Result<()> {
        let (qp, host) = (handle.index, &mut self.host);
        let ep = host.eps.get_mut(handle)?;
        if ep.has_srq() {
            return self.post_recv_through(qp, dto);
        }
        let takes_recvs = ep.ext().is_none_or(EpExt::takes_recvs);
        ensure!(takes_recvs, Error::InvalidState(DAT_NO_SUBTYPE), "the EP takes only an extension's buffers");
        ep.post_recv(dto, &mut host.keys, host.compat)?;
        let (state, was_waiting) = (ep.state(), ep.stop_waiting().is_some());
        if state == EpState::Disconnected {
            host.flush(qp, true);
        } else {
            host.check_high_watermarks(qp);
        }
        if was_waiting || (T::OFFLOADED && state.is_open()) {
            self.transport.recv_posted(host, qp);
        }
        self.run_actions();
        Ok(())
    }
}
