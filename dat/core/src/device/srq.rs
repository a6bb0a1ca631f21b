//! The calls on SRQs, and how an SRQ's buffer gets to an EP. `srq.rs` has the SRQ's own rules.

use rudapl_abi::{
    DAT_ASYNC_ERROR_EP_BROKEN, DAT_COMPLETION_DEFAULT_FLAG, DAT_COUNT, DAT_LMR_TRIPLET, DAT_RESOURCE_SRQ,
    DAT_SRQ_ATTR, DAT_SRQ_LOW_WATERMARK_EVENT, DAT_SRQ_TRANSFER_TO_ERROR, DCNT_IA_SRQ_CREATE,
    DCNT_IA_SRQ_FREE,
};

use super::{Device, Host, Transport};
use crate::adapter::{Buffer, Ending, Qp, Refusal, SrqId};
use crate::ep::{Dto, EpState};
use crate::error::{Error, Result, check_mask, ensure};
use crate::ext::{Change, ExtQueue, QueueKind};
use crate::handle::{Handle, Kind};
use crate::srq::{Srq, SrqEpInfo, SrqInfo};

impl Host {
    /// The adapter has given this SRQ buffer to `qp`. Report its outcome next, or leave it to be flushed.
    pub fn taken(&mut self, qp: Qp, token: u32) {
        self.establish_by_message(qp);
        let ep = &mut self.eps[qp];
        let srq = ep.links().srq.index;
        let Some(recv) = self.srqs[srq].take(token).map(std::mem::take) else { return };
        ep.assign(recv);
        self.check_low_watermark(srq);
        self.check_high_watermarks(qp);
    }

    /// Whether other endpoints wait for a buffer of this one's SRQ. Then a transport that has been given a buffer
    /// claims for its next message at once, so that the endpoint has a place among them (SRQ-19).
    pub fn others_wait(&self, qp: Qp) -> bool {
        self.srqs.get(self.eps[qp].links().srq).is_ok_and(|srq| srq.ext().is_none() && srq.has_waiting())
    }

    /// The adapter reports an error of a shared receive queue.
    pub fn srq_failed(&mut self, srq: SrqId) {
        let Some((handle, mut broken)) = self.srqs.at_mut(srq).and_then(Srq::fail) else { return };
        if self.srqs[srq].breaks_connections() {
            let connected =
                self.eps.values().filter(|ep| ep.links().srq == handle && ep.state().is_connected());
            broken.extend(connected.map(|ep| ep.handle().index));
        }
        self.raise(DAT_ASYNC_ERROR_EP_BROKEN, handle, DAT_SRQ_TRANSFER_TO_ERROR);
        broken.into_iter().for_each(|qp| self.ended(qp, Ending::Broken));
        self.ext_on(Change::SrqFailed(srq));
    }

    #[inline]
    pub(crate) fn check_low_watermark(&mut self, srq: SrqId) {
        if self.srqs[srq].is_armed()
            && let available = self.srq_info(srq).available
            && let Some(handle) = self.srqs[srq].check_low_watermark(available)
        {
            self.raise(DAT_ASYNC_ERROR_EP_BROKEN, handle, DAT_SRQ_LOW_WATERMARK_EVENT);
        }
    }

    pub(super) fn srq_info(&self, srq: SrqId) -> SrqInfo {
        let (info, ext) = (self.srqs[srq].info(), self.srqs[srq].ext());
        SrqInfo { available: ext.map_or(info.available, |ext| self.ext_available(ext)), ..info }
    }
}

/// How an SRQ's buffer gets to the adapter, if that is what chooses among them.
#[inline(always)]
pub(crate) fn hand_over<T: Transport>(
    transport: &mut T,
    srq: SrqId,
) -> Option<impl FnOnce(u32, &Buffer) -> Result<(), Refusal>> {
    T::OFFLOADED.then_some(
        #[inline(always)]
        move |token, buffer: &Buffer| transport.srq_post(srq, token, buffer),
    )
}

impl<T: Transport> Device<T> {
    /// `dat_srq_create`.
    pub fn srq_create(&mut self, pz: Handle, attr: &DAT_SRQ_ATTR) -> Result<Handle> {
        let srq = self.create_srq(pz, attr, None)?;
        self.tell_srq_depth(srq.index);
        Ok(srq)
    }

    /// An extension may give its own state, and the depth that it needs in the transport.
    pub(crate) fn create_srq(
        &mut self,
        pz: Handle,
        attr: &DAT_SRQ_ATTR,
        ext: Option<(ExtQueue, u32)>,
    ) -> Result<Handle> {
        let Self { host, transport, .. } = self;
        let max_recv_dtos = host.ext_depth(QueueKind::Srq, attr.max_recv_dtos, 3);
        let srq = host.memory.in_pz(pz, |zone| {
            ensure!(host.memory.capabilities().max_srqs > 0, Error::ModelNotSupported, "the IA has no SRQs");
            host.srqs.try_insert(Kind::Srq, |handle| {
                let attr = DAT_SRQ_ATTR { max_recv_dtos: max_recv_dtos?, ..*attr };
                let srq = Srq::new(handle, pz, &attr, &host.memory, T::OFFLOADED, ext.map(|ext| ext.0))?;
                let SrqInfo { depth, max_segments, .. } = srq.info();
                let created =
                    transport.srq_create(handle.index, zone, ext.map_or(depth, |ext| ext.1), max_segments);
                created.map(|()| srq).map_err(|refusal| refusal.refuse("make the SRQ", DAT_RESOURCE_SRQ))
            })
        })?;
        host.memory.count(DCNT_IA_SRQ_CREATE);
        Ok(srq)
    }

    fn tell_srq_depth(&mut self, srq: SrqId) {
        let SrqInfo { depth, available, .. } = self.host.srqs[srq].info();
        if self.transport.srq_set_depth(srq, depth, available) {
            self.host.watch_always();
        }
    }

    /// `dat_srq_free`.
    pub fn srq_free(&mut self, srq: Handle) -> Result<()> {
        self.host.srqs.get(srq)?.check_unused()?;
        self.destroy_srq(srq.index);
        Ok(())
    }

    pub(super) fn destroy_srq(&mut self, index: SrqId) {
        self.transport.srq_free(index);
        self.host.ext_on(Change::SrqFreed(index));
        let pz = self.host.srqs.remove(index).info().pz;
        self.host.memory.release_pz(pz);
        self.host.memory.count(DCNT_IA_SRQ_FREE);
    }

    /// `dat_srq_query`. Like the next, it polls, so that it knows of the buffers that an adapter has used.
    pub fn srq_query(&mut self, srq: Handle) -> Result<SrqInfo> {
        self.host.srqs.get(srq)?;
        self.poll();
        Ok(self.host.srq_info(srq.index))
    }

    /// `dat_srq_ep_query` (SRQ-38).
    pub fn srq_ep_query(&mut self, srq: Handle, ep: Handle) -> Result<SrqEpInfo> {
        self.host.srqs.get(srq)?;
        ensure!(
            self.host.eps.get(ep)?.links().srq == srq,
            Error::InvalidParameter(2),
            "ep does not use this SRQ"
        );
        self.poll();
        Ok(SrqEpInfo { held: self.ep_recv_query(ep)?, queued: self.host.eps[ep.index].queued() })
    }

    /// `dat_srq_resize`.
    pub fn srq_resize(&mut self, handle: Handle, depth: DAT_COUNT) -> Result<()> {
        let Self { host, transport, .. } = self;
        let (depth, srq) = (host.ext_depth(QueueKind::Srq, depth, 2), host.srqs.get_mut(handle)?);
        // With an extension, what the transport holds does not depend on the depth.
        let is_own = srq.ext().is_none();
        let make_room = |depth| if is_own { transport.srq_resize(handle.index, depth) } else { Ok(()) };
        srq.resize(depth?, host.memory.capabilities(), make_room)?;
        if is_own {
            self.tell_srq_depth(handle.index);
        }
        Ok(())
    }

    /// `dat_srq_set_lw`. The mark fires at once if the SRQ is already below it.
    pub fn srq_set_lw(&mut self, srq: Handle, mark: DAT_COUNT) -> Result<()> {
        if !self.needs_watching() {
            self.poll();
        }
        self.host.srqs.get_mut(srq)?.set_low_watermark(mark)?;
        self.host.watch_always();
        self.host.check_low_watermark(srq.index);
        Ok(())
    }

    /// `dat_rudapl_srq_fail`: as if the adapter had reported an error (RULING-4).
    pub fn srq_fail(&mut self, srq: Handle) -> Result<()> {
        self.host.srqs.get(srq)?;
        self.drive(|_, host| host.srq_failed(srq.index));
        Ok(())
    }

    /// `dat_srq_post_recv`.
    pub fn srq_post(&mut self, handle: Handle, segments: &[DAT_LMR_TRIPLET], cookie: u64) -> Result<()> {
        let Self { host, transport, .. } = self;
        let srq = host.srqs.get_mut(handle)?;
        let recv = srq.check_post(segments, cookie, &mut host.keys)?;
        srq.post(|slot| *slot = recv, hand_over(transport, handle.index))?;
        if let Some(qp) = srq.next_waiting() {
            // The buffer is assigned here, so that nobody can take it from the EP whose turn it is.
            host.eps[qp].stop_waiting();
            host.claim(qp);
            self.drive(|transport, host| transport.recv_posted(host, qp));
        }
        Ok(())
    }

    /// `dat_ep_post_recv` on an EP that has an SRQ: the buffer goes to the SRQ (SRQ-34, SRQ-35, RULING-1).
    pub(super) fn post_recv_through(&mut self, qp: Qp, dto: Dto<'_>) -> Result<()> {
        let (ep, keys) = (&mut self.host.eps[qp], &mut self.host.keys);
        ep.check_posts_to_srq()?;
        check_mask("flags", dto.flags, DAT_COMPLETION_DEFAULT_FLAG, 5)?;
        let srq = ep.links().srq;
        if ep.state() != EpState::Disconnected {
            return self.srq_post(srq, dto.segments, dto.cookie);
        }
        // It is flushed at once. Programs post such a Recv to mark the end of the EP's completions (EP-48).
        ep.assign(self.host.srqs[srq.index].check_post(dto.segments, dto.cookie, keys)?);
        self.host.srqs[srq.index].count_post();
        self.host.flush(qp, true);
        Ok(())
    }
}
