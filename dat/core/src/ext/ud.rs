//! Unreliable datagram EPs, of the IB extensions.
//!
//! Such an EP has no connection. Its connects and accepts, any number of them, only swap addresses:
//!
//! | State | connect, accept, send | disconnect | a lookup fails |
//! |---|---|---|---|
//! | unconnected | connected | stays | - |
//! | connected | stays | disconnected, all flushed | stays; an event tells |
//! | disconnected | refused; a send is flushed | stays | - |
//!
//! A call that is refused leaves the state as it was.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Instant;

use rudapl_abi::{
    DAT_EVENT_NUMBER, DAT_IB_EXT_TYPE, DAT_IB_UD_CONNECT_ERROR, DAT_IB_UD_CONNECT_REJECT,
    DAT_IB_UD_CONNECTION_ERROR_EVENT, DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED,
    DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_PASSIVE_REMOTE_AH, DAT_IB_UD_REMOTE_AH, DAT_RESOURCE_TEP,
    DCNT_IA_CM_AH_REQ_RX, DCNT_IA_CM_AH_REQ_TX, DCNT_IA_CM_AH_RESOLVED,
};
use rustc_hash::FxHashMap;

use super::{ExtAction, ExtEvent};
use crate::adapter::{Close, Destination, Ending, LookupId, Op, Qp};
use crate::c_bytes::{CBytes, CSlice};
use crate::device::{Action, Attempt, Device, Host, Transport};
use crate::ep::{Dto, EpState};
use crate::error::{Error, Result, ensure};
use crate::event::Event;
use crate::handle::Handle;

/// The end of a datagram EP's connect or accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LookupEvent {
    pub number: DAT_EVENT_NUMBER,
    pub kind: DAT_IB_EXT_TYPE,
    pub ep: Handle,
    pub data: CSlice,
    pub destination: Option<Destination>,
    pub address: SocketAddr,
    /// What `dat_ib_ud_cm_free` takes.
    pub context: u64,
}

/// The lookups and address handles of an IA's datagram EPs.
#[derive(Default)]
pub(crate) struct Datagrams {
    last: LookupId,
    pending: BTreeMap<LookupId, Lookup>,
    pending_by_ep: BTreeSet<(Qp, LookupId)>,
    /// The private data of ended lookups, until `dat_ib_ud_cm_free`.
    records: BTreeMap<(Qp, LookupId), CBytes>,
    /// The EP that each route was reported to, and the same by EP.
    owners: FxHashMap<u64, Qp>,
    routes: BTreeSet<(Qp, u64)>,
}

struct Lookup {
    qp: Qp,
    to: SocketAddr,
    deadline: Option<Instant>,
}

impl Datagrams {
    /// Checks an address handle, which is argument number `argument`.
    fn check_route(&self, route: u64, argument: u32) -> Result<()> {
        ensure!(
            self.owners.contains_key(&route),
            Error::InvalidParameter(argument),
            "ah is {route:#x}, which is freed or of another device"
        );
        Ok(())
    }

    fn next_id(&mut self) -> LookupId {
        self.last += 1;
        self.last
    }
}

type Outcome = Result<(Destination, SocketAddr), Ending>;

impl Host {
    /// A lookup has been accepted, with this private data.
    pub fn resolved(&mut self, lookup: LookupId, destination: Destination, remote: SocketAddr, data: &[u8]) {
        self.finish_lookup(lookup, Ok((destination, remote)), data);
    }

    /// A lookup has failed; `data` goes with [`Ending::Rejected`].
    pub fn unresolved(&mut self, lookup: LookupId, ending: Ending, data: &[u8]) {
        self.finish_lookup(lookup, Err(ending), data);
    }

    fn take_lookup(&mut self, id: LookupId) -> Option<Lookup> {
        let lookup = self.ext.datagrams.pending.remove(&id)?;
        self.ext.datagrams.pending_by_ep.remove(&(lookup.qp, id));
        self.stop_timer(Action::Ext(ExtAction::TimeOutLookup(id)), lookup.deadline);
        Some(lookup)
    }

    fn finish_lookup(&mut self, id: LookupId, outcome: Outcome, data: &[u8]) {
        let Some(Lookup { qp, to, .. }) = self.take_lookup(id) else {
            self.actions.extend(
                outcome.ok().map(|(destination, _)| Action::Ext(ExtAction::FreeRoute(destination.route))),
            );
            return;
        };
        let (number, kind) = match outcome {
            Ok(_) => (DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED, DAT_IB_UD_REMOTE_AH),
            Err(Ending::Rejected) => (DAT_IB_UD_CONNECTION_REJECT_EVENT, DAT_IB_UD_CONNECT_REJECT),
            Err(_) => (DAT_IB_UD_CONNECTION_ERROR_EVENT, DAT_IB_UD_CONNECT_ERROR),
        };
        let (destination, address) = outcome.map_or((None, to), |(found, address)| (Some(found), address));
        let ep = self.eps[qp].handle();
        self.report_lookup(
            LookupEvent { number, kind, ep, data: CSlice::default(), destination, address, context: id },
            data,
        );
    }

    /// Keeps what the event points to, and queues it.
    fn report_lookup(&mut self, mut peer: LookupEvent, data: &[u8]) {
        let (qp, data) = (peer.ep.index, CBytes::data(data));
        peer.data = data.as_c();
        self.ext.datagrams.records.insert((qp, peer.context), data);
        if let Some(Destination { route, .. }) = peer.destination {
            self.ext.datagrams.owners.insert(route, qp);
            self.ext.datagrams.routes.insert((qp, route));
            self.memory.count(DCNT_IA_CM_AH_RESOLVED);
        }
        self.deliver(self.eps[qp].links().connect_evd, Event::Ext(ExtEvent::Lookup(Box::new(peer))));
    }

    fn free_route(&mut self, route: u64) {
        if let Some(owner) = self.ext.datagrams.owners.remove(&route) {
            self.ext.datagrams.routes.remove(&(owner, route));
            self.actions.push_back(Action::Ext(ExtAction::FreeRoute(route)));
        }
    }

    /// Frees the records and address handles of an EP that is being freed.
    pub(super) fn forget_peers(&mut self, qp: Qp) {
        let all = (qp, 0)..=(qp, u64::MAX);
        while let Some((&key, _)) = self.ext.datagrams.records.range(all.clone()).next() {
            self.ext.datagrams.records.remove(&key);
        }
        while let Some(&(_, route)) = self.ext.datagrams.routes.range(all.clone()).next() {
            self.free_route(route);
        }
    }
}

impl<T: Transport> Device<T> {
    /// Runs a call that needs a datagram endpoint's queues, and makes those first if it `has_none`.
    /// If the call then fails, they go again (GEN-6, CR-4).
    fn with_datagram_queues<R>(
        &mut self,
        qp: Qp,
        has_none: bool,
        call: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if !has_none {
            return call(self);
        }
        let (spec, before) = (self.host.queue_spec(qp)?, self.host.eps[qp].open(true));
        let result = match self.transport.open_datagram(&mut self.host, qp, &spec) {
            Ok(()) => call(self).inspect_err(|_| self.close_queues(qp, Close::Abort)),
            Err(refusal) => Err(refusal.refuse("make the EP's queues", DAT_RESOURCE_TEP)),
        };
        result.inspect_err(|_| self.host.eps[qp].undo_open(before))
    }

    /// `dat_ib_post_send_ud`.
    pub fn post_datagram(&mut self, ep: Handle, dto: Dto<'_>, to: Destination) -> Result<()> {
        let has_none = self.host.eps.get(ep).map(|ep| ep.state() == EpState::Unconnected && !ep.is_rc())?;
        self.host.ext.datagrams.check_route(to.route, 5)?;
        self.with_datagram_queues(ep.index, has_none, |device| {
            device.stage(ep, Op::SendTo(to), dto, 7).map(drop)
        })?;
        self.submit(ep.index)
    }

    /// The hook for a connect, which starts a lookup.
    pub(crate) fn ext_connect(
        &mut self,
        qp: Qp,
        &Attempt { to, timeout, data, .. }: &Attempt<'_>,
        now: Instant,
    ) -> Result<()> {
        self.with_datagram_queues(qp, self.host.eps[qp].state() == EpState::Unconnected, |device| {
            let Self { host, transport, .. } = device;
            host.eps[qp].state().must_be(EpState::Connected)?;
            let id = host.ext.datagrams.next_id();
            let deadline = host.start_timer(Action::Ext(ExtAction::TimeOutLookup(id)), timeout, now);
            host.ext.datagrams.pending.insert(id, Lookup { qp, to, deadline });
            host.ext.datagrams.pending_by_ep.insert((qp, id));
            transport.lookup(host, id, qp, to, data).map_err(|refusal| {
                host.take_lookup(id);
                refusal.refuse("look up the peer", DAT_RESOURCE_TEP)
            })
        })?;
        self.host.memory.count(DCNT_IA_CM_AH_REQ_TX);
        Ok(())
    }

    /// The hook for an accept on `qp`, which is the CR's own EP if `own`. The event has the request's private data.
    pub(crate) fn ext_accept(&mut self, cr: Handle, qp: Qp, own: bool, data: &[u8]) -> Result<()> {
        let (request, address) = (self.host.crs[cr.index].request, self.host.crs[cr.index].remote);
        let has_none = own || self.host.eps[qp].state() == EpState::Unconnected;
        let destination = self.with_datagram_queues(qp, has_none, |Self { host, transport, .. }| {
            host.eps[qp].state().must_be(EpState::Connected)?;
            transport
                .answer_lookup(host, request, qp, data)
                .map_err(|no| no.refuse("answer the lookup", DAT_RESOURCE_TEP))
        })?;
        let host = &mut self.host;
        let peer = LookupEvent {
            number: DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED,
            kind: DAT_IB_UD_PASSIVE_REMOTE_AH,
            ep: host.eps[qp].handle(),
            data: CSlice::default(),
            destination: Some(destination),
            address,
            context: host.ext.datagrams.next_id(),
        };
        let asked = std::mem::take(&mut host.crs[cr.index].data);
        host.report_lookup(peer, &asked);
        host.memory.count(DCNT_IA_CM_AH_REQ_RX);
        Ok(())
    }

    /// The hook for when the transport is about to close an EP's queues: gives up its lookups.
    pub(crate) fn ext_closing(&mut self, qp: Qp) {
        while let Some(&(_, id)) =
            self.host.ext.datagrams.pending_by_ep.range((qp, 0)..=(qp, u64::MAX)).next()
        {
            self.host.take_lookup(id);
            self.transport.cancel_lookup(&mut self.host, id);
        }
    }

    /// `dat_ib_ud_cm_free`: ends the life of a connection event's private data.
    pub fn ud_cm_free(&mut self, ep: Handle, context: u64) -> Result<()> {
        self.host.eps.get(ep)?;
        let was_kept = self.host.ext.datagrams.records.remove(&(ep.index, context)).is_some();
        ensure!(
            was_kept,
            Error::InvalidParameter(3),
            "context is {context:#x}, which is freed or of another EP"
        );
        Ok(())
    }

    /// `dat_ib_ud_ah_free`. Other address handles of the same peer live on.
    pub fn ud_ah_free(&mut self, ep: Handle, route: u64) -> Result<()> {
        self.host.eps.get(ep)?;
        self.host.ext.datagrams.check_route(route, 3)?;
        self.host.free_route(route);
        self.run_actions();
        Ok(())
    }
}
