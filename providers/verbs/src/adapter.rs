//! The transport that core drives: it passes each call to the queues or to the connection manager.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use rudapl_core::{
    Armed, Buffer, Close, Destination, Host, ListenerId, LookupId, Plain, Qp, QueueSpec, Refusal, RequestId,
    Segment, SrqId, Success, Transport, Zone,
};
use rudapl_provider::{Adapter, OpenError, Opened, disable_cancellation};
use rustix::event::epoll::EventFlags;

use crate::cm::ConnectionManager;
use crate::cm::rdmacm::RdmaCm;
use crate::cm::socket::SocketCm;
use crate::data::Queues;
use crate::device::capabilities;
use crate::device::errors::failure;
use crate::device::parameters::Cm;
use crate::device::select::{Binding, select};
use crate::device::settings::{self, Settings};
use crate::memory::MemoryTables;
use crate::sys::Poller;

/// The keys of the descriptors in [`Verbs::poller`].
const NOTIFICATIONS: usize = 0;
const ASYNC_EVENTS: usize = 1;
const CM_EVENTS: usize = 2;

/// One device of an open IA.
pub struct Verbs {
    queues: Queues,
    cm: Box<dyn ConnectionManager>,
    poller: Poller,
}

impl Adapter for Verbs {
    const NAME: &'static str = "rudapl-verbs";

    fn open(parameters: &str) -> Result<Opened<Self>, OpenError> {
        let settings = Settings::from_environment();
        let (port, binding) = select(parameters, &settings)?;
        let (kind, cm): (_, Box<dyn ConnectionManager>) = match binding {
            Some(Binding { channel, id }) => (Cm::RdmaCm, Box::new(RdmaCm::new(channel, Some(id)))),
            None => (Cm::Socket, Box::new(SocketCm::new().map_err(|error| failure("watch sockets", error))?)),
        };
        settings::warn_of_ignored(&settings, &port, kind);
        let capabilities = capabilities::describe(&port, kind, cm.private_data_room(&port));
        let memory = Arc::new(MemoryTables::new(&port, &capabilities));
        log::info!(
            "opened port {} of {} at {}, with cm={}",
            port.number,
            port.device_name,
            port.address,
            kind.name()
        );
        let queues = Queues::new(port, memory.clone(), settings, cm.qkey())?;
        let transport = Self::new(queues, cm)?;
        Ok(Opened {
            registrar: memory,
            descriptor: transport.poller.as_fd().as_raw_fd(),
            capabilities,
            transport,
        })
    }

    fn add_device(&self, completions: u32) -> Result<(Self, RawFd), OpenError> {
        let queues = self.queues.add_device(completions)?;
        let cm = self.cm.add_device().map_err(|error| failure("start a connection manager", error))?;
        let transport = Self::new(queues, cm)?;
        let descriptor = transport.poller.as_fd().as_raw_fd();
        Ok((transport, descriptor))
    }
}

impl Verbs {
    fn new(queues: Queues, cm: Box<dyn ConnectionManager>) -> Result<Self, OpenError> {
        let cannot = |error| failure("watch the device's events", error);
        let transport = Self { queues, cm, poller: Poller::new().map_err(cannot)? };
        for (key, fd) in transport.descriptors() {
            transport.poller.add(fd, key, EventFlags::IN).map_err(cannot)?;
        }
        Ok(transport)
    }

    fn descriptors(&self) -> [(usize, BorrowedFd<'_>); 4] {
        let [of_context, of_device] = self.queues.async_fds();
        [
            (NOTIFICATIONS, self.queues.notification_fd()),
            (ASYNC_EVENTS, of_context),
            (ASYNC_EVENTS, of_device),
            (CM_EVENTS, self.cm.fd()),
        ]
    }
}

type Outcome<T = ()> = Result<T, Refusal>;

// A post or a dequeue leaves thread cancellation enabled, and can lead to `reject` and `close`. Those make system
// calls that are cancellation points, so they disable it themselves.
impl Transport for Verbs {
    const OFFLOADED: bool = true;

    fn fold_qualifier(&self, qualifier: u64) -> u16 {
        self.cm.fold_qualifier(qualifier)
    }

    fn listen(&mut self, listener: ListenerId, port: u16) -> Outcome<u16> {
        self.cm.listen(&self.queues.port, listener, port)
    }

    fn unlisten(&mut self, listener: ListenerId) {
        self.cm.unlisten(listener);
    }

    fn connect(&mut self, host: &mut Host, qp: Qp, spec: &QueueSpec, to: SocketAddr, data: &[u8]) -> Outcome {
        self.cm.connect(&mut self.queues, host, qp, spec, to, data)
    }

    fn accept(
        &mut self,
        host: &mut Host,
        request: RequestId,
        qp: Qp,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Outcome {
        self.cm.accept(&mut self.queues, host, request, qp, spec, data)
    }

    fn reject(&mut self, _: &mut Host, request: RequestId, data: Option<&[u8]>) {
        let _disabled = disable_cancellation();
        self.cm.reject(request, data);
    }

    fn move_request(&mut self, request: RequestId, to: &mut Self) -> Outcome<RequestId> {
        self.cm.move_request(request, &mut *to.cm)
    }

    fn close(&mut self, host: &mut Host, qp: Qp, how: Close) {
        let _disabled = disable_cancellation();
        self.cm.close(&mut self.queues, host, qp, how);
    }

    #[inline(always)]
    fn posted(&mut self, host: &mut Host, qp: Qp) {
        self.queues.posted(host, qp);
    }

    fn drain(&mut self, host: &mut Host, qp: Qp) {
        self.queues.drain(host, qp);
    }

    #[inline(always)]
    fn post_now(&mut self, qp: Qp, seq: u64, request: Plain) -> bool {
        self.queues.post_now(qp, seq, request)
    }

    #[inline(always)]
    fn recv_now(&mut self, qp: Qp, count: usize, segment: &Segment) -> bool {
        self.queues.recv_now(qp, count, segment)
    }

    #[inline(always)]
    fn recv_posted(&mut self, host: &mut Host, qp: Qp) {
        self.queues.recv_posted(host, qp);
    }

    fn srq_create(&mut self, srq: SrqId, zone: Zone, depth: u32, segments: u32) -> Outcome {
        self.queues.srq_create(srq, zone, depth, segments)
    }

    fn srq_resize(&mut self, srq: SrqId, depth: u32) -> Outcome {
        self.queues.srq_resize(srq, depth)
    }

    #[inline(always)]
    fn srq_post(&mut self, srq: SrqId, token: u32, buffer: &Buffer) -> Outcome {
        self.queues.srq_post(srq, token, buffer)
    }

    fn srq_set_depth(&mut self, srq: SrqId, depth: u32, available: u32) -> bool {
        self.queues.srq_set_depth(srq, depth, available)
    }

    fn srq_free(&mut self, srq: SrqId) {
        self.queues.srq_free(srq);
    }

    fn open_datagram(&mut self, host: &mut Host, qp: Qp, spec: &QueueSpec) -> Outcome {
        self.queues.open_datagram(host, qp, spec)
    }

    fn lookup(&mut self, host: &mut Host, lookup: LookupId, qp: Qp, to: SocketAddr, data: &[u8]) -> Outcome {
        self.cm.lookup(&mut self.queues, host, lookup, qp, to, data)
    }

    fn cancel_lookup(&mut self, _: &mut Host, lookup: LookupId) {
        self.cm.cancel_lookup(lookup);
    }

    fn answer_lookup(
        &mut self,
        _: &mut Host,
        request: RequestId,
        qp: Qp,
        data: &[u8],
    ) -> Outcome<Destination> {
        self.cm.answer_lookup(&mut self.queues, request, qp, data)
    }

    fn free_route(&mut self, route: u64) {
        self.queues.free_route(route);
    }

    #[inline(always)]
    fn has_completion(&mut self) -> bool {
        self.queues.has_completion()
    }

    #[inline(always)]
    fn poll_now<R>(&mut self, take: impl FnMut(Success) -> Option<R>) -> Option<R> {
        self.queues.poll_now(take)
    }

    #[inline(always)]
    fn poll(&mut self, host: &mut Host) -> bool {
        self.queues.poll(host)
    }

    fn service(&mut self, host: &mut Host, _: Instant) -> bool {
        let mut ready = [false; 3];
        self.poller.ready().for_each(|key| ready[key] = true);
        // Completions come first, so that a disconnect is reported after the messages in front of it.
        if ready[NOTIFICATIONS] {
            self.queues.read_notifications(host);
            self.queues.poll(host);
        }
        if ready[ASYNC_EVENTS] {
            self.queues.read_async_events(host);
        }
        if ready[CM_EVENTS] {
            self.cm.read_events(&mut self.queues, host);
        }
        if self.queues.failed {
            // The descriptors of an adapter that has been removed stay readable for ever.
            let of_adapter =
                self.descriptors().into_iter().filter(|&(key, _)| key != CM_EVENTS && ready[key]);
            of_adapter.for_each(|(_, fd)| self.poller.remove(fd));
        }
        ready.contains(&true) | self.cm.run_timers(&mut self.queues, host) | self.queues.run_timers(host)
    }

    fn arm(&mut self, host: &mut Host) -> Armed {
        self.queues.arm(host);
        // A completion that came before the queue was armed makes no notification.
        if self.queues.poll(host) { Armed::Busy } else { Armed::Until(self.deadline()) }
    }

    fn deadline(&self) -> Option<Instant> {
        self.queues.deadline().into_iter().chain(self.cm.deadline()).min()
    }

    fn shutdown(&mut self, host: &mut Host) {
        self.cm.shutdown(&mut self.queues, host);
    }
}
