//! The passive side of a connection: the calls on service points and on connection requests (CRs).

use std::net::SocketAddr;

use rudapl_abi::{
    DAT_EVD_CR_FLAG, DAT_INVALID_ADDRESS_UNSUPPORTED, DAT_INVALID_HANDLE_EVD_CR, DAT_PSP_FLAGS,
    DAT_PSP_PROVIDER_FLAG, DAT_RESOURCE_DEVICE, DAT_RESOURCE_TEVD, DAT_SERVICE_TYPE, DCNT_IA_CM_LISTEN,
    DCNT_IA_CM_REQ_RX, DCNT_IA_PSP_CREATE, DCNT_IA_PSP_CREATE_ANY, DCNT_IA_PSP_FREE, DCNT_IA_RSP_CREATE,
    DCNT_IA_RSP_FREE, DCNT_IA_SP_CR, DCNT_IA_SP_CR_ACCEPTED, DCNT_IA_SP_CR_REJECTED,
};

use super::{Action, Device, Handshake, Host, Transport};
use crate::adapter::{Incoming, ListenerId, Refusal, RequestId};
use crate::c_bytes::CBytes;
use crate::ep::{Ep, EpAttr, EpLinks, EpState};
use crate::error::{Error, Result, check_mask, count_in, ensure, refused};
use crate::event::{EvdRef, Event};
use crate::handle::{Handle, Kind};
use crate::sp::{Cr, CrInfo, Sp, SpInfo, port_of};

impl Host {
    /// A request has reached a listener.
    pub fn requested(&mut self, incoming: Incoming<'_>) {
        self.memory.count(DCNT_IA_CM_REQ_RX);
        let Incoming { id, listener, remote, data, .. } = incoming;
        if let Err(error) = self.create_cr(listener, id, remote, incoming.service_type(), data) {
            log::warn!("refused a connection request from {remote}: {error}");
            self.actions.push_back(Action::Refuse(id));
        }
    }

    /// Makes a CR and its event (SP-1, SP-4, SP-5, SP-7, EP-20, EP-21). The EVD's length is the backlog.
    pub(crate) fn create_cr(
        &mut self,
        listener: ListenerId,
        request: RequestId,
        remote: SocketAddr,
        service_type: DAT_SERVICE_TYPE,
        data: &[u8],
    ) -> Result<()> {
        let sp = self.sps.at(listener).filter(|sp| !sp.is_spent).ok_or_else(|| {
            refused!(Error::InvalidParameter(2), "conn_qual is that of an RSP that has had its request")
        })?;
        let (sp, kind, SpInfo { qualifier, evd, makes_eps, mut ep, .. }) = (sp.handle, sp.kind, sp.info);
        ensure!(
            !self.evds[evd.index].is_full(),
            Error::InsufficientResources(DAT_RESOURCE_TEVD),
            "the EVD of conn_qual {qualifier} is full"
        );
        if makes_eps {
            ep =
                self.create_ep(EpLinks::default(), Some(EpAttr { service_type, ..self.default_ep_attr() }))?;
        }
        let (c_address, c_data) =
            (CBytes::address(remote), CBytes::data(Self::ext_request_data(service_type, data)));
        let cr = Cr { request, remote, service_type, data: data.into(), qualifier, ep, c_address, c_data };
        let cr = self.crs.insert(|_| cr).inspect_err(|_| _ = makes_eps.then(|| self.remove_ep(ep.index)))?;
        if let Ok(ep) = self.eps.get_mut(ep) {
            ep.join_request();
        }
        if kind == Kind::Rsp {
            let rsp = &mut self.sps[listener];
            (rsp.is_spent, rsp.info.ep) = (true, ep);
        }
        self.memory.count(DCNT_IA_SP_CR);
        let local_address = self.address.as_c().address;
        self.push(evd, Event::Request { sp, cr, qualifier, local_address, service_type }, true);
        Ok(())
    }

    /// Destroys a CR that will not be accepted, and lets go of its EP (EP-12).
    pub(crate) fn discard_cr(&mut self, index: u32) -> RequestId {
        let cr = self.crs.remove(index);
        match self.eps.get_mut(cr.ep) {
            Ok(ep) if ep.state() == EpState::Tentative => self.remove_ep(cr.ep.index),
            Ok(ep) => ep.release(),
            Err(_) => {}
        }
        cr.request
    }
}

impl<T: Transport> Device<T> {
    /// `dat_psp_create`, or without a qualifier `dat_psp_create_any` (SP-1 to SP-5).
    pub fn psp_create(
        &mut self,
        qualifier: Option<u64>,
        evd: Handle,
        flags: DAT_PSP_FLAGS,
    ) -> Result<Handle> {
        self.host.check_evd(evd, DAT_EVD_CR_FLAG, DAT_INVALID_HANDLE_EVD_CR)?;
        check_mask("flags", flags, DAT_PSP_PROVIDER_FLAG, 4)?;
        let psp = self.listen(Kind::Psp, qualifier, evd, flags == DAT_PSP_PROVIDER_FLAG, Handle::NULL)?;
        self.host.memory.count(if qualifier.is_some() { DCNT_IA_PSP_CREATE } else { DCNT_IA_PSP_CREATE_ANY });
        Ok(psp)
    }

    /// `dat_rsp_create` (SP-7, EP-8).
    pub fn rsp_create(&mut self, qualifier: u64, ep: Option<Handle>, evd: Handle) -> Result<Handle> {
        let state = ep.map(|ep| self.host.eps.get(ep)).transpose()?.map(Ep::state);
        self.host.check_evd(evd, DAT_EVD_CR_FLAG, DAT_INVALID_HANDLE_EVD_CR)?;
        state.map_or(Ok(()), |state| state.must_be(EpState::Unconnected))?;
        let rsp = self.listen(Kind::Rsp, Some(qualifier), evd, ep.is_none(), ep.unwrap_or_default())?;
        if let Some(ep) = ep {
            self.host.eps[ep.index].reserve();
        }
        self.host.memory.count(DCNT_IA_RSP_CREATE);
        Ok(rsp)
    }

    /// `dat_csp_create` (SP-9). `is_stream` says whether the COMM asks for reliable streams in the address's family.
    pub fn csp_create(&mut self, is_stream: bool, address: SocketAddr, evd: Handle) -> Result<Handle> {
        self.host.check_evd(evd, DAT_EVD_CR_FLAG, DAT_INVALID_HANDLE_EVD_CR)?;
        let own = self.host.memory.capabilities().address;
        let is_supported = is_stream && address.is_ipv4() == own.is_ipv4();
        ensure!(is_supported, Error::CommNotSupported, "comm and address must be TCP in the family of {own}");
        let ours = address.ip() == own || address.ip().is_unspecified();
        ensure!(
            ours,
            Error::InvalidAddress(DAT_INVALID_ADDRESS_UNSUPPORTED),
            "address is {address}, and the IA has {own}"
        );
        let port = (address.port() != 0).then_some(address.port().into());
        self.listen(Kind::Csp, port, evd, false, Handle::NULL).map_err(|error| match error {
            Error::ConnQualInUse => refused!(Error::PortInUse, "port {} is in use", address.port()),
            Error::InvalidParameter(_) => Error::InvalidParameter(3),
            other => other,
        })
    }

    fn listen(
        &mut self,
        kind: Kind,
        qualifier: Option<u64>,
        evd: Handle,
        makes_eps: bool,
        ep: Handle,
    ) -> Result<Handle> {
        let Self { host, transport, .. } = self;
        let port = qualifier.map_or(Ok(0), |it| port_of(it, 2, |large| transport.fold_qualifier(large)))?;
        let sp = host.sps.try_insert(kind, |handle| {
            let port =
                transport.listen(handle.index, port).map_err(|refusal| match (refusal, qualifier) {
                    (Refusal::PortInUse, None) => Error::ConnQualUnavailable,
                    _ => refusal.refuse(format_args!("listen on port {port}"), DAT_RESOURCE_DEVICE),
                })?;
            let address = CBytes::address((host.memory.capabilities().address, port).into());
            let qualifier = qualifier.unwrap_or(port.into());
            let info = SpInfo { qualifier, evd, makes_eps, ep, address: address.as_c().address };
            Ok(Sp { handle, kind, info, is_spent: false, _address: address })
        })?;
        host.hold_evd(EvdRef::Local(evd));
        host.memory.count(DCNT_IA_CM_LISTEN);
        Ok(sp)
    }

    /// `dat_psp_query`, `dat_rsp_query` and `dat_csp_query`.
    pub fn sp_query(&self, kind: Kind, sp: Handle) -> Result<SpInfo> {
        self.host.sps.get(sp).ok().filter(|sp| sp.kind == kind).map(|sp| sp.info).ok_or(kind.invalid())
    }

    /// The service point that has this qualifier, if this device has it.
    pub fn find_sp(&self, qualifier: u64) -> Option<Handle> {
        self.host.sps.values().find(|sp| sp.info.qualifier == qualifier).map(|sp| sp.handle)
    }

    /// `dat_psp_free`, `dat_rsp_free` and `dat_csp_free` (SP-6).
    pub fn sp_free(&mut self, kind: Kind, sp: Handle) -> Result<()> {
        self.sp_query(kind, sp)?;
        self.destroy_sp(sp.index);
        self.host.memory.count(if kind == Kind::Rsp { DCNT_IA_RSP_FREE } else { DCNT_IA_PSP_FREE });
        Ok(())
    }

    fn destroy_sp(&mut self, index: ListenerId) {
        self.transport.unlisten(index);
        let sp = self.host.sps.remove(index);
        self.host.release_evd(EvdRef::Local(sp.info.evd));
        // An RSP that has had no request gives its EP back (EP-9).
        if let (false, Ok(ep)) = (sp.is_spent, self.host.eps.get_mut(sp.info.ep)) {
            ep.release();
        }
    }

    /// Refuses every request, and frees every service point.
    pub(super) fn stop_listening(&mut self) {
        for cr in self.host.crs.indices() {
            let request = self.host.discard_cr(cr);
            self.transport.reject(&mut self.host, request, None);
        }
        self.host.sps.indices().into_iter().for_each(|sp| self.destroy_sp(sp));
    }

    /// `dat_cr_query`.
    pub fn cr_query(&self, cr: Handle) -> Result<CrInfo> {
        self.host.crs.get(cr).map(Cr::info)
    }

    /// `dat_cr_accept` (CR-2 to CR-5, EP-10, EP-11). `data` must not lie in the CR, which is freed.
    pub fn cr_accept(&mut self, handle: Handle, named: Option<Handle>, data: &[u8]) -> Result<()> {
        let cr @ &Cr { request, remote, service_type, qualifier, .. } = self.host.crs.get(handle)?;
        let (ep, room) =
            (self.host.eps.get(cr.choose_ep(named)?)?, self.host.memory.capabilities().max_accept_data);
        count_in("private_data_size", data.len(), 0..=room, 3)?;
        let own = ep.config().attr.service_type;
        ensure!(
            own == service_type,
            Error::InvalidParameter(2),
            "the EP's service_type is {own}, and the request's is {service_type}"
        );
        let qp = ep.handle().index;
        if ep.is_rc() {
            named.map_or(Ok(()), |_| ep.state().must_be(EpState::Unconnected))?;
            let handshake = Handshake { request: Some(&cr.data.clone()), data, room, size_argument: 3 };
            self.open_queues(qp, handshake, |transport, host, spec, data| {
                transport.accept(host, request, qp, spec, data)
            })?;
            self.host.eps[qp].set_remote(remote, remote.port().into());
        } else {
            self.ext_accept(handle, qp, named.is_none(), data)?;
        }
        self.host.eps[qp].set_local_qual(qualifier);
        self.host.crs.remove(handle.index);
        self.host.memory.count(DCNT_IA_SP_CR_ACCEPTED);
        self.run_actions();
        Ok(())
    }

    /// `dat_cr_reject` (CR-6). `data` must not lie in the CR, which is freed.
    pub fn cr_reject(&mut self, cr: Handle, data: &[u8]) -> Result<()> {
        self.host.crs.get(cr)?;
        count_in("private_data_size", data.len(), 0..=self.host.memory.capabilities().max_reject_data, 2)?;
        let request = self.host.discard_cr(cr.index);
        self.host.memory.count(DCNT_IA_SP_CR_REJECTED);
        self.drive(|transport, host| transport.reject(host, request, Some(data)));
        Ok(())
    }

    /// `dat_cr_handoff` (CR-7).
    pub fn cr_handoff(&mut self, handle: Handle, qualifier: u64) -> Result<()> {
        let &Cr { request, remote, service_type, ref data, .. } = self.host.crs.get(handle)?;
        let sp = self.find_sp(qualifier).ok_or_else(|| {
            refused!(Error::InvalidParameter(2), "conn_qual is {qualifier}, on which the IA does not listen")
        })?;
        self.host.create_cr(sp.index, request, remote, service_type, &data.clone())?;
        self.host.discard_cr(handle.index);
        Ok(())
    }
}
