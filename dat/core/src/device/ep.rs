//! Making, changing, querying and freeing EPs.

use rudapl_abi::{
    DAT_COUNT, DAT_EP_FIELD_CONNECT_EVD_HANDLE, DAT_EP_PARAM_MASK, DAT_EVD_CONNECTION_FLAG, DAT_EVD_DTO_FLAG,
    DAT_INVALID_HANDLE_EVD_CONN, DAT_INVALID_HANDLE_EVD_RECV, DAT_INVALID_HANDLE_EVD_REQUEST,
    DCNT_IA_EP_CREATE, DCNT_IA_EP_FREE,
};

use super::{Device, Host, Transport};
use crate::adapter::{Close, Qp};
use crate::ep::{Disconnect, Ep, EpAttr, EpChange, EpConfig, EpInfo, EpLinks, EpState};
use crate::error::{Error, Result, ensure};
use crate::event::{Effect, EvdRef, Relayed};
use crate::ext::{Change, QueueKind};
use crate::handle::Handle;

impl Host {
    /// The attributes of an EP that is given none.
    pub(super) fn default_ep_attr(&self) -> EpAttr {
        let usual = EpAttr::defaults(self.memory.capabilities());
        let depth =
            |queue, usual| self.ext_depth(queue, 0, 0).ok().filter(|&depth| depth > 0).unwrap_or(usual);
        EpAttr {
            max_request_dtos: depth(QueueKind::Requests, usual.max_request_dtos),
            max_recv_dtos: depth(QueueKind::Recvs, usual.max_recv_dtos),
            ..usual
        }
    }

    /// Checks an EP's objects against each other and against its attributes, which are argument number `argument`.
    /// `old` is what the EP has now, if it exists. The result has no `zone` yet.
    fn check_config(
        &self,
        links: EpLinks,
        attr: EpAttr,
        old: Option<&EpConfig>,
        argument: u32,
    ) -> Result<EpConfig> {
        let adapter = self.memory.capabilities();
        for (evd, subtype) in [
            (links.recv_evd, DAT_INVALID_HANDLE_EVD_RECV),
            (links.request_evd, DAT_INVALID_HANDLE_EVD_REQUEST),
        ] {
            evd.get().map_or(Ok(()), |evd| self.check_evd(evd, DAT_EVD_DTO_FLAG, subtype))?;
        }
        if let EvdRef::Local(evd) = links.connect_evd {
            self.check_evd(evd, DAT_EVD_CONNECTION_FLAG, DAT_INVALID_HANDLE_EVD_CONN)?;
        }
        let mut sized = attr;
        if let Some(srq) = links.srq.get() {
            // Not every adapter lets the two be in different PZs (SRQ-5).
            let is_allowed = self.srqs.get(srq)?.info().pz == links.pz || adapter.srq_ep_pz_difference;
            ensure!(is_allowed, Error::InvalidParameter(2), "pz is not that of the SRQ, as this IA needs");
        } else {
            sized.max_recv_dtos = self.ext_depth(QueueKind::Recvs, attr.max_recv_dtos, argument)?;
        }
        sized.max_request_dtos = self.ext_depth(QueueKind::Requests, attr.max_request_dtos, argument)?;
        let config = EpConfig {
            links,
            attr,
            limits: sized.limits(adapter, self.compat, &links, argument)?,
            zone: None,
        };
        self.ext_check_ep(&config, argument)?;

        let (old, new) = (old.map(EpConfig::streams).unwrap_or_default(), config.streams());
        if new.iter().any(|(evd, _)| self.evds.get(*evd).is_ok_and(|evd| evd.would_mix_solicited(&old, &new)))
        {
            let fault =
                format_args!("recv_completion_flags ask for solicited waits on an EVD that has other events");
            self.compat.tolerate(Error::InvalidParameter(argument), fault)?;
        }
        Ok(config)
    }

    /// Counts an EP as a user of its completion EVDs and its SRQ, or with -1 takes that back.
    fn count_ep_user(&mut self, config: &EpConfig, change: i32) {
        for (evd, notification) in config.streams() {
            self.evds.get_mut(evd).into_iter().for_each(|evd| evd.count_user(change, Some(notification)));
        }
        self.srqs.get_mut(config.links.srq).into_iter().for_each(|srq| srq.count_ep(change));
    }

    /// Makes an EP a user of all its objects but the PZ.
    fn attach(&mut self, qp: Qp) {
        let config = *self.eps[qp].config();
        self.count_ep_user(&config, 1);
        self.hold_evd(config.links.connect_evd);
        // Both bring events that no thread may be waiting for on this device.
        if matches!(config.links.connect_evd, EvdRef::Foreign(_)) || self.eps[qp].has_watermarks() {
            self.watch_always();
        }
    }

    pub(super) fn create_ep(&mut self, links: EpLinks, attr: Option<EpAttr>) -> Result<Handle> {
        let argument = if links.srq == Handle::NULL { 6 } else { 7 };
        let memory = self.memory.clone();
        let mut create = |zone| {
            let config = EpConfig {
                zone,
                ..self.check_config(links, attr.unwrap_or_else(|| self.default_ep_attr()), None, argument)?
            };
            if attr.is_none() && links.srq != Handle::NULL {
                // DAT has no defaults for such an EP (SRQ-2).
                self.compat.tolerate(
                    Error::InvalidParameter(argument),
                    format_args!("attr is null, and an EP with an SRQ has no defaults"),
                )?;
            }
            let ep = self.eps.insert(|ep| Ep::new(ep, config))?;
            self.ext_configure_ep(ep.index, &config).inspect_err(|_| _ = self.eps.remove(ep.index))?;
            Ok(ep)
        };
        let ep = match links.pz.get() {
            Some(pz) => memory.in_pz(pz, |zone| create(Some(zone))),
            None => create(None),
        }?;
        self.attach(ep.index);
        self.memory.count(DCNT_IA_EP_CREATE);
        Ok(ep)
    }

    /// Removes an EP that the transport does not know.
    pub(super) fn remove_ep(&mut self, qp: Qp) {
        self.ext_on(Change::EpFreed(qp));
        let config = *self.eps.remove(qp).config();
        self.count_ep_user(&config, -1);
        self.release_evd(config.links.connect_evd);
        self.memory.release_pz(config.links.pz);
        self.memory.count(DCNT_IA_EP_FREE);
    }
}

impl<T: Transport> Device<T> {
    /// `dat_ep_create` and `dat_ep_create_with_srq` (EP-1 to EP-4). On success, releasing a foreign EVD is the EP's job.
    pub fn ep_create(&mut self, links: EpLinks, attr: Option<EpAttr>) -> Result<Handle> {
        self.host.create_ep(links, attr)
    }

    /// `dat_ep_modify`, which applies all of the change or none. A foreign EVD is taken over as in [`Device::ep_create`].
    pub fn ep_modify(&mut self, handle: Handle, mask: DAT_EP_PARAM_MASK, change: &EpChange) -> Result<()> {
        let (qp, host) = (handle.index, &mut self.host);
        let ep = host.eps.get(handle)?;
        let (EpChange { links, attr }, mask) =
            ep.changed(mask, change, host.memory.capabilities(), host.compat)?;
        let (old, mut new) = (*ep.config(), host.check_config(links, attr, Some(ep.config()), 3)?);
        ep.check_recvs_fit(&new.limits, host.held(qp), host.compat)?;
        if mask == 0 {
            return Ok(());
        }
        new.zone = links.pz.get().map(|pz| host.memory.hold_pz(pz)).transpose()?;
        host.ext_configure_ep(qp, &new).inspect_err(|_| host.memory.release_pz(links.pz))?;

        host.memory.release_pz(old.links.pz);
        host.count_ep_user(&old, -1);
        // A foreign EVD has been held again only if the change names one.
        if mask & DAT_EP_FIELD_CONNECT_EVD_HANDLE != 0 || matches!(old.links.connect_evd, EvdRef::Local(_)) {
            host.release_evd(old.links.connect_evd);
        }
        host.eps[qp].modify(new, mask);
        host.attach(qp);
        Ok(())
    }

    /// `dat_ep_free` (EP-16, EP-49).
    pub fn ep_free(&mut self, ep: Handle) -> Result<()> {
        self.host.eps.get(ep)?.check_can_free()?;
        self.destroy_ep(ep.index);
        Ok(())
    }

    pub(super) fn destroy_ep(&mut self, qp: Qp) {
        let ep = &mut self.host.eps[qp];
        let (handle, has_srq) = (ep.handle(), ep.has_srq());
        if matches!(ep.disconnect(false), Ok(Disconnect::Abrupt)) {
            self.close_queues(qp, Close::Disconnect);
        }
        // The consumer knows that the EP's own transfers are over. But only completions tell it which of the SRQ's
        // buffers the EP was holding (SRQ-20).
        self.host.flush(qp, has_srq);
        self.ext_closed(qp);
        let host = &mut self.host;
        match host.async_evd {
            EvdRef::Local(evd) if has_srq => host.evds[evd.index].withdraw(handle),
            EvdRef::Foreign(to) if has_srq => {
                host.effects.push_back(Effect::Tell { to, message: Relayed::Withdraw(handle) })
            }
            _ => {}
        }
        host.remove_ep(qp);
        self.run_actions();
    }

    /// `dat_ep_query` and `dat_ep_get_status`.
    pub fn ep_query(&mut self, handle: Handle) -> Result<EpInfo> {
        let (qp, ep) = (handle.index, self.host.eps.get(handle)?);
        // A program may spin on this call alone, also for the end of a suppressed request.
        if ep.state() == EpState::Connected && ep.requests().len() > 0 {
            self.transport.drain(&mut self.host, qp);
        }
        self.poll();
        let host = &mut self.host;
        host.eps.get(handle)?;
        host.undelivered.note_query(qp);
        let (recv_idle, request_idle) = (host.held(qp) == 0, host.outstanding_requests(qp).is_none());
        Ok(host.eps[qp].query(host.address.as_c().address, recv_idle, request_idle))
    }

    /// `dat_ep_recv_query`: how many buffers the EP holds, unless an adapter hides that (SRQ-17). Messages arrive in
    /// order, so this is also their span (SRQ-18).
    pub fn ep_recv_query(&mut self, handle: Handle) -> Result<Option<u32>> {
        if !self.needs_watching() {
            self.poll();
        }
        self.host.eps.get(handle)?;
        Ok(self.visible_recvs(handle.index))
    }

    pub(super) fn visible_recvs(&self, qp: Qp) -> Option<u32> {
        let ep = &self.host.eps[qp];
        let is_hidden = T::OFFLOADED && ep.has_srq() && ep.state().is_open();
        (!is_hidden).then(|| self.host.held(qp))
    }

    /// `dat_ep_set_watermark`.
    pub fn ep_set_watermark(&mut self, ep: Handle, soft: DAT_COUNT, hard: DAT_COUNT) -> Result<()> {
        // The new marks are not for messages that came before.
        self.ep_recv_query(ep)?;
        self.host.eps[ep.index].set_watermarks(soft, hard)?;
        self.host.watch_always();
        self.host.check_high_watermarks(ep.index);
        self.run_actions();
        Ok(())
    }
}
