//! Making and ending connections. `ep/state.rs` has the states, and `listen.rs` the passive side.

use std::net::SocketAddr;
use std::time::Instant;

use rudapl_abi::{
    DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_FLAGS, DAT_CLOSE_GRACEFUL_FLAG, DAT_CONNECT_FLAGS,
    DAT_CONNECT_MULTIPATH_REQUESTED_FLAG, DAT_CONNECT_MULTIPATH_REQUIRED_FLAG,
    DAT_CONNECTION_EVENT_ESTABLISHED, DAT_INVALID_ADDRESS_MALFORMED, DAT_INVALID_ADDRESS_UNSUPPORTED,
    DAT_QOS, DAT_QOS_BEST_EFFORT, DAT_RESOURCE_TEP, DAT_TIMEOUT, DCNT_EP_CONNECT, DCNT_EP_DISCONNECT,
    DCNT_IA_ASYNC_ERROR, DCNT_IA_CM_ACTIVE_EST, DCNT_IA_CM_PASSIVE_EST, DCNT_IA_CM_REQ_TX,
};

use super::{Action, Device, Host, Transport};
use crate::adapter::{Close, Ending, Qp, QueueSpec, Refusal};
use crate::ep::{Disconnect, Ep, EpLinks, EpState, KNOWN_QOS};
use crate::error::{Error, Result, check_mask, count_in, ensure};
use crate::event::Event;
use crate::ext::Change;
use crate::handle::Handle;
use crate::sp::port_of;
use crate::srq::Srq;

impl Host {
    /// The peer's host has answered, so a timeout is now TIMED_OUT and not UNREACHABLE.
    pub fn reached(&mut self, qp: Qp, local_port: u16) {
        self.eps[qp].set_reached(local_port);
    }

    /// The handshake has finished. `data` is the acceptor's, on the active side. Repeats are ignored.
    #[cold]
    pub fn established(&mut self, qp: Qp, data: &[u8]) {
        if !self.eps[qp].is_connecting() {
            return;
        }
        self.stop_connect_timer(qp);
        let is_active = self.eps[qp].state() == EpState::Active;
        self.memory.count(if is_active { DCNT_IA_CM_ACTIVE_EST } else { DCNT_IA_CM_PASSIVE_EST });
        let (data, ep) = (self.ext_established(qp, data), &mut self.eps[qp]);
        let event = Event::Connection {
            number: DAT_CONNECTION_EVENT_ESTABLISHED,
            ep: ep.handle(),
            data: ep.establish(data),
        };
        let EpLinks { connect_evd, srq, .. } = *ep.links();
        self.deliver(connect_evd, event);
        if self.srqs.get(srq).is_ok_and(Srq::breaks_connections) {
            self.ended(qp, Ending::Broken);
        }
    }

    /// The peer's consumer has rejected the request.
    pub fn rejected(&mut self, qp: Qp, data: &[u8]) {
        self.eps[qp].keep_reject_data(data);
        self.ended(qp, Ending::Rejected);
    }

    /// The connection or attempt is over. Core calls [`Transport::close`] next. The first cause counts.
    pub fn ended(&mut self, qp: Qp, ending: Ending) {
        if self.eps[qp].begin_ending(ending) {
            self.resume_ending(qp);
        }
    }

    /// Whether the connection's end has been reported or decided.
    #[inline]
    pub fn is_ending(&self, qp: Qp) -> bool {
        self.eps[qp].is_ending()
    }

    /// What made [`Transport::may_close`] say no is over.
    pub fn resume_ending(&mut self, qp: Qp) {
        self.actions.push_back(Action::End(self.eps[qp].handle()));
    }

    fn stop_connect_timer(&mut self, qp: Qp) {
        let deadline = self.eps[qp].replace_deadline(None);
        self.stop_timer(Action::TimeOut(qp), deadline);
    }

    /// The queues that the EP needs.
    pub(crate) fn queue_spec(&self, qp: Qp) -> Result<QueueSpec> {
        // An adapter would give out the buffers of a failed SRQ, so it gets an empty receive queue instead (SRQ-29).
        let srq = self.eps[qp].links().srq.get().filter(|srq| !self.srqs[srq.index].breaks_connections());
        self.eps[qp].queue_spec(srq.map(|srq| srq.index))
    }
}

/// There is only best effort (EP-34).
fn check_qos(qos: DAT_QOS, argument: u32) -> Result<()> {
    check_mask("qos", qos, KNOWN_QOS, argument)?;
    ensure!(
        qos == DAT_QOS_BEST_EFFORT,
        Error::ModelNotSupported,
        "qos is {qos:#x}, and must be DAT_QOS_BEST_EFFORT"
    );
    Ok(())
}

/// What the three connect calls share.
pub(crate) struct Attempt<'a> {
    pub to: SocketAddr,
    pub qualifier: u64,
    pub timeout: DAT_TIMEOUT,
    pub data: &'a [u8],
    /// The timeout's place among the call's arguments. The size of the data is the next.
    timeout_argument: u32,
}

/// The private data of a connect or an accept.
pub(crate) struct Handshake<'a> {
    /// For an accept, that of the request.
    pub request: Option<&'a [u8]>,
    /// The consumer's.
    pub data: &'a [u8],
    /// How much the transport takes.
    pub room: u32,
    /// The place of its size among the call's arguments.
    pub size_argument: u32,
}

impl<T: Transport> Device<T> {
    /// `dat_ep_connect`. The address's port is ignored.
    #[allow(clippy::too_many_arguments, reason = "they are DAT's")]
    pub fn ep_connect(
        &mut self,
        ep: Handle,
        mut to: SocketAddr,
        qualifier: u64,
        timeout: DAT_TIMEOUT,
        data: &[u8],
        qos: DAT_QOS,
        flags: DAT_CONNECT_FLAGS,
        now: Instant,
    ) -> Result<()> {
        self.host.eps.get(ep)?;
        to.set_port(port_of(qualifier, 3, |large| self.transport.fold_qualifier(large))?);
        check_qos(qos, 7)?;
        check_mask(
            "flags",
            flags,
            DAT_CONNECT_MULTIPATH_REQUESTED_FLAG | DAT_CONNECT_MULTIPATH_REQUIRED_FLAG,
            8,
        )?;
        // No adapter stands in for another (V2-5).
        ensure!(
            flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG == 0,
            Error::ModelNotSupported,
            "flags requires multipath"
        );
        self.connect(ep, Attempt { to, qualifier, timeout, data, timeout_argument: 4 }, now)
    }

    /// `dat_ep_common_connect` (SP-9).
    pub fn ep_common_connect(
        &mut self,
        ep: Handle,
        to: SocketAddr,
        timeout: DAT_TIMEOUT,
        data: &[u8],
        now: Instant,
    ) -> Result<()> {
        self.host.eps.get(ep)?;
        ensure!(
            to.port() != 0,
            Error::InvalidAddress(DAT_INVALID_ADDRESS_MALFORMED),
            "remote_address has port 0"
        );
        self.connect(ep, Attempt { to, qualifier: to.port().into(), timeout, data, timeout_argument: 3 }, now)
    }

    /// `dat_ep_dup_connect` (EP-35).
    pub fn ep_dup_connect(
        &mut self,
        ep: Handle,
        model: Handle,
        timeout: DAT_TIMEOUT,
        data: &[u8],
        qos: DAT_QOS,
        now: Instant,
    ) -> Result<()> {
        self.host.eps.get(ep)?;
        let (to, qualifier) = self.host.eps.get(model)?.connected_peer()?;
        check_qos(qos, 6)?;
        self.connect(ep, Attempt { to, qualifier, timeout, data, timeout_argument: 3 }, now)
    }

    /// The checks that they share (EP-7, EP-34, CR-8), and the attempt itself.
    fn connect(&mut self, ep: Handle, mut attempt: Attempt<'_>, now: Instant) -> Result<()> {
        let (qp, adapter, size_argument) =
            (ep.index, self.host.memory.capabilities(), attempt.timeout_argument + 1);
        count_in("timeout", attempt.timeout, 1..=DAT_TIMEOUT::MAX, attempt.timeout_argument)?;
        count_in("private_data_size", attempt.data.len(), 0..=adapter.max_request_data, size_argument)?;
        if attempt.to.ip().is_unspecified() {
            // As with a socket, it means this host.
            attempt.to.set_ip(adapter.address);
        }
        let Attempt { to, qualifier, timeout, data, .. } = attempt;
        let is_reachable = to.is_ipv4() == adapter.address.is_ipv4()
            || (self.host.eps[qp].is_rc() && self.transport.reaches_across_families(to));
        let (unusable, own) = (Error::InvalidAddress(DAT_INVALID_ADDRESS_UNSUPPORTED), adapter.address);
        ensure!(
            is_reachable && !to.ip().is_multicast(),
            unusable,
            "remote_address is {to}, which {own} cannot connect to"
        );
        if self.host.eps[qp].is_rc() {
            self.host.eps[qp].state().must_be(EpState::Unconnected)?;
            let handshake = Handshake { request: None, data, room: adapter.max_request_data, size_argument };
            self.open_queues(qp, handshake, |transport, host, spec, data| {
                transport.connect(host, qp, spec, to, data)
            })?;
            self.host.memory.count(DCNT_IA_CM_REQ_TX);
        } else {
            self.ext_connect(qp, &attempt, now)?;
        }
        // The transport may have connected it already.
        let is_pending = self.host.eps[qp].state() == EpState::Active;
        let deadline = is_pending.then(|| self.host.start_timer(Action::TimeOut(qp), timeout, now)).flatten();
        let ep = &mut self.host.eps[qp];
        ep.replace_deadline(deadline);
        ep.set_remote(to, qualifier);
        ep.count(DCNT_EP_CONNECT, 1);
        self.run_actions();
        Ok(())
    }

    /// Has the transport connect or accept, by `open`. An error changes nothing.
    pub(super) fn open_queues(
        &mut self,
        qp: Qp,
        handshake: Handshake<'_>,
        open: impl FnOnce(&mut T, &mut Host, &QueueSpec, &[u8]) -> Result<(), Refusal>,
    ) -> Result<()> {
        let is_connect = handshake.request.is_none();
        self.ext_open(qp, self.host.queue_spec(qp)?, handshake, |Self { host, transport, .. }, spec, data| {
            let before = host.eps[qp].open(is_connect);
            open(transport, host, spec, data).map_err(|refusal| {
                host.eps[qp].undo_open(before);
                refusal.refuse("make the connection", DAT_RESOURCE_TEP)
            })
        })
    }

    /// `dat_ep_disconnect`.
    pub fn ep_disconnect(&mut self, handle: Handle, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        let (qp, ep) = (handle.index, self.host.eps.get_mut(handle)?);
        if !matches!(flags, DAT_CLOSE_ABRUPT_FLAG | DAT_CLOSE_GRACEFUL_FLAG) {
            self.host.compat.tolerate(
                Error::InvalidParameter(2),
                format_args!("flags is {flags:#x}, and must be abrupt or graceful"),
            )?;
        }
        match ep.disconnect(flags != DAT_CLOSE_ABRUPT_FLAG)? {
            Disconnect::Nothing => {
                self.host.ext_on(Change::LastEventWanted(qp));
                return Ok(());
            }
            Disconnect::Graceful if self.host.outstanding_requests(qp).is_some() => {
                self.transport.drain(&mut self.host, qp)
            }
            Disconnect::Graceful => self.finish_sending(handle),
            Disconnect::Abrupt => self.end_connection(handle, true),
        }
        self.host.eps[qp].count(DCNT_EP_DISCONNECT, 1);
        self.run_actions();
        Ok(())
    }

    /// A graceful disconnect has no request left. It stays pending until the peer's provider has every message (RULING-5).
    pub(super) fn finish_sending(&mut self, ep: Handle) {
        let is_due =
            self.host.eps.get(ep).is_ok_and(|ep| ep.state() == EpState::DisconnectPending && !ep.is_ending());
        if is_due && self.transport.finish_sending(&mut self.host, ep.index) {
            self.host.ended(ep.index, Ending::Disconnected);
        }
    }

    /// `dat_ep_reset`.
    pub fn ep_reset(&mut self, ep: Handle) -> Result<()> {
        if self.host.eps.get_mut(ep)?.reset()? {
            self.host.ext_on(Change::EpReset(ep.index));
            self.run_actions();
        }
        Ok(())
    }

    /// Closes a connection that has begun to end, unless the transport asks for more time. Its transfers are flushed,
    /// and then its event is queued (EP-46, EP-47). See [`Ep::end`] for `is_abrupt`.
    pub(super) fn end_connection(&mut self, handle: Handle, is_abrupt: bool) {
        let qp = handle.index;
        if !self.host.eps.get(handle).is_ok_and(Ep::is_ending)
            || !self.transport.may_close(&mut self.host, qp)
        {
            return;
        }
        self.close_queues(qp, if self.host.eps[qp].is_broken() { Close::Abort } else { Close::Disconnect });
        let ended = self.host.eps[qp].end(is_abrupt);
        self.host.flush(qp, true);
        self.ext_closed(qp);
        let host = &mut self.host;
        if !host.ext_holds_last_event(qp, &ended) {
            let event = Event::Connection { number: ended.number, ep: handle, data: ended.data };
            host.deliver(host.eps[qp].links().connect_evd, event);
        }
        if ended.has_async_event {
            host.memory.count(DCNT_IA_ASYNC_ERROR);
            host.deliver(host.async_evd, Event::last_buffer(handle));
        }
    }

    /// Takes the EP away from the transport.
    pub(crate) fn close_queues(&mut self, qp: Qp, how: Close) {
        self.host.stop_connect_timer(qp);
        self.ext_closing(qp);
        self.transport.close(&mut self.host, qp, how);
        self.host.undelivered.forget(qp);
        self.host.stop_waiting(qp);
    }
}
