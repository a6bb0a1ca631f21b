//! The adapter: core's transport, made of two links and a datagram socket.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;

use rudapl_core::*;
use rudapl_provider::{Adapter, OpenError, Opened};
use rustc_hash::FxHashMap;
use rustix::process::{PTracer, set_ptracer};

use crate::config::Config;
use crate::datagram::{self, Datagrams, Lookups};
use crate::dial::{Dials, aliases};
use crate::iwarp::Iwarp;
use crate::keys::{ENTRIES, Owner};
use crate::link::{
    Common, Conn, Cx, Link, LinkAction, MAX_PRIVATE_DATA, MAX_SEGMENTS, Setup, refusal, request_id,
};
use crate::reactor::{Part, Reactor};
use crate::registrar::Keys;
use crate::shm::Shm;

/// One device of the soft adapter.
pub struct Soft {
    pub(crate) shm: Option<Shm>,
    pub(crate) tcp: Option<Iwarp>,
    datagrams: Option<Datagrams>,
    pub(crate) common: Common,
    pub(crate) routes: Routes,
    pub(crate) dials: Dials,
}

type Route = (Part, Conn);

/// Which link has each endpoint or lookup, and under which name.
#[derive(Default)]
pub(crate) struct Routes {
    endpoints: Vec<Option<Route>>,
    lookups: FxHashMap<Qp, Route>,
}

impl Routes {
    #[inline(always)]
    fn get(&self, qp: Qp) -> Option<Route> {
        self.endpoints.get(qp as usize).map_or_else(|| self.lookups.get(&qp).copied(), |route| *route)
    }

    pub fn set(&mut self, qp: Qp, route: Option<Route>) {
        match (Lookups::is_lookup(qp), route) {
            (true, Some(route)) => _ = self.lookups.insert(qp, route),
            (true, None) => _ = self.lookups.remove(&qp),
            (false, _) => {
                self.endpoints.resize(self.endpoints.len().max(qp as usize + 1), None);
                self.endpoints[qp as usize] = route;
            }
        }
    }
}

/// Evaluates the body for the link that `$part` names, if the adapter has it.
macro_rules! on_link {
    ($soft:ident, $host:ident, $part:expr, |$link:ident, $cx:ident| $body:expr) => {{
        let $cx = &mut Cx { host: $host, common: &mut $soft.common };
        match $part {
            Part::Shm => {
                if let Some($link) = &mut $soft.shm {
                    Some($body)
                } else {
                    None
                }
            }
            Part::Tcp => {
                if let Some($link) = &mut $soft.tcp {
                    Some($body)
                } else {
                    None
                }
            }
            Part::Datagram => None,
        }
    }};
}

/// Evaluates the body for both links.
macro_rules! on_links {
    ($soft:ident, $host:ident, |$link:ident, $cx:ident| $body:expr) => {
        [
            on_link!($soft, $host, Part::Shm, |$link, $cx| $body),
            on_link!($soft, $host, Part::Tcp, |$link, $cx| $body),
        ]
    };
}

fn split(request: RequestId) -> Route {
    (if request >> 32 == Part::Shm as u64 { Part::Shm } else { Part::Tcp }, request as Conn)
}

impl Adapter for Soft {
    const NAME: &'static str = "rudapl-soft";

    fn open(parameters: &str) -> std::result::Result<Opened<Self>, OpenError> {
        let mut config = Config::new(parameters)?;
        if let Some(cause) = config.shm.then(Shm::obstacle).flatten() {
            if !config.tcp {
                return Err(OpenError::Resources(format!("shared memory cannot be used: {cause}")));
            }
            log::warn!("local peers are reached by TCP, because shared memory cannot be used: {cause}");
            (config.shm, config.lacks_shm) = (false, true);
        }
        if config.shm && config.admits_tracers {
            // It fails only in a kernel that has no Yama, and so does not need it.
            let _ = set_ptracer(PTracer::Any);
        }
        let capabilities = capabilities(&config);
        let transport =
            Keys::new(config.shm).and_then(|keys| Self::new(config, Arc::new(keys))).map_err(open_error)?;
        let (registrar, descriptor) = (transport.common.keys.clone(), transport.common.reactor.descriptor());
        Ok(Opened { transport, registrar, capabilities, descriptor })
    }

    /// Core has the only completion queues.
    fn add_device(&self, _completions: u32) -> std::result::Result<(Self, RawFd), OpenError> {
        let transport =
            Self::new(self.common.config.clone(), self.common.keys.clone()).map_err(open_error)?;
        let descriptor = transport.common.reactor.descriptor();
        Ok((transport, descriptor))
    }
}

fn open_error(error: io::Error) -> OpenError {
    match error.kind() {
        io::ErrorKind::AddrNotAvailable => OpenError::Unavailable(error.to_string()),
        _ => OpenError::Resources(rudapl_provider::explain(&error)),
    }
}

fn capabilities(config: &Config) -> Capabilities {
    let link = match (config.shm, config.tcp) {
        (true, true) => "shm+tcp",
        (true, false) => "shm",
        (false, _) => "tcp",
    };
    let attributes =
        [("RUDAPL_LINK", link), ("DAT_IB_PROVIDER_NAME", Soft::NAME), ("DAT_IB_PORT_STATUS", "ACTIVE")];
    let deviations = config.tcp.then_some(("RUDAPL_DEVIATIONS", "order-per-connection"));
    Capabilities {
        vendor_name: "rudapl".into(),
        hardware_version: (0, 0),
        firmware_version: (0, 0),
        address: config.address,
        max_eps: 1 << 16,
        max_dto_per_ep: 1 << 20,
        max_rdma_read_per_ep_in: 128,
        max_rdma_read_per_ep_out: 128,
        max_iov_segments: MAX_SEGMENTS,
        max_iov_segments_per_rdma_read: MAX_SEGMENTS,
        max_lmrs: ENTRIES / 4 * 3,
        max_lmr_size: 1 << 47,
        max_pzs: 1 << 16,
        max_message_size: 1 << 31,
        max_rmrs: ENTRIES / 4,
        max_srqs: 1 << 16,
        max_recv_per_srq: 1 << 20,
        max_iov_segments_per_srq: MAX_SEGMENTS,
        max_request_data: MAX_PRIVATE_DATA as u32,
        max_accept_data: MAX_PRIVATE_DATA as u32,
        max_reject_data: MAX_PRIVATE_DATA as u32,
        max_datagram_size: datagram::MAX_SIZE,
        mtu: datagram::MAX_SIZE,
        pz_windows: true,
        ep_windows: true,
        zero_based: true,
        srq_ep_pz_difference: true,
        immediate_data: true,
        atomics: true,
        read_sink_exposed: false,
        attributes: attributes
            .into_iter()
            .chain(deviations)
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    }
}

type Outcome<T = ()> = std::result::Result<T, Refusal>;

impl Soft {
    fn new(config: Config, keys: Arc<Keys>) -> io::Result<Self> {
        let reactor = Reactor::new()?;
        let common = Common {
            config,
            keys,
            reactor,
            lookups: Lookups::default(),
            actions: Vec::new(),
            stalls: FxHashMap::default(),
        };
        Ok(Self {
            shm: common.config.shm.then(Shm::new).transpose()?,
            tcp: common.config.tcp.then(|| Iwarp::new(&common)).transpose()?,
            datagrams: None,
            common,
            routes: Routes::default(),
            dials: Dials::default(),
        })
    }

    fn setup(&self, qp: Qp, spec: &QueueSpec) -> Setup {
        let owner = Owner { zone: spec.zone.0, connection: rudapl_provider::unique_number() };
        Setup { qp, owner, max_reads_out: spec.max_reads_out, max_requests: spec.max_requests }
    }

    pub(crate) fn close_link(&mut self, host: &mut Host, qp: Qp, how: Close) {
        if let Some((part, conn)) = self.routes.get(qp) {
            self.routes.set(qp, None);
            on_link!(self, host, part, |link, cx| link.close(cx, conn, how));
        }
    }

    #[inline(always)]
    fn settle(&mut self, host: &mut Host) {
        if !self.common.actions.is_empty() {
            self.run_actions(host);
        }
    }

    #[cold]
    fn run_actions(&mut self, host: &mut Host) {
        while let Some(action) = self.common.actions.pop() {
            match action {
                LinkAction::Revoke(key) => {
                    on_links!(self, host, |link, cx| link.revoked(cx, key));
                    host.key_revoked(key);
                }
                LinkAction::Redial(qp) => self.redial(host, qp),
                LinkAction::RedialWithoutShm(qp) => self.redial_without_shm(host, qp),
                LinkAction::Answered(qp) => self.dials.forget(qp),
                LinkAction::EndLookup(qp) => {
                    self.dials.forget(qp);
                    self.close_link(host, qp, Close::Abort);
                }
            }
        }
    }

    /// Listens on both links. TCP goes first when the port is to be chosen, because the kernel knows a free one.
    fn listen_on(&mut self, listener: ListenerId, mut port: u16) -> io::Result<u16> {
        if let (0, Some(tcp)) = (port, &mut self.tcp) {
            port = tcp.listen(&self.common, listener, 0)?;
            return self.shm.as_mut().map_or(Ok(port), |shm| shm.listen(&self.common, listener, port));
        }
        if let Some(shm) = &mut self.shm {
            port = shm.listen(&self.common, listener, port)?;
        }
        match self.tcp.as_mut().map_or(Ok(port), |tcp| tcp.listen(&self.common, listener, port)) {
            // Programs listen on their pid, which is small in a container.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && self.shm.is_some() => {
                log::warn!("port {port} needs a privilege on TCP, so it serves only this user's local peers");
                Ok(port)
            }
            listening => listening,
        }
    }

    fn end_stalls(&mut self, host: &mut Host, now: Instant) {
        let overdue: Vec<_> = self.common.stalls.extract_if(|_, deadline| *deadline <= now).collect();
        for (qp, _) in overdue {
            log::warn!("EP {qp}: a message found no Recv in the time that DAPL_RNR_RETRY allows");
            if let Some((part, conn)) = self.routes.get(qp) {
                on_link!(self, host, part, |link, cx| link.give_up(cx, conn));
            }
        }
    }
}

impl Transport for Soft {
    const OFFLOADED: bool = false;

    fn listen(&mut self, listener: ListenerId, port: u16) -> Outcome<u16> {
        // A port that is free on one link may be taken on the other.
        let mut tries = if port == 0 { 16 } else { 1 };
        loop {
            let error = match self.listen_on(listener, port) {
                Ok(port) => return Ok(port),
                Err(error) => error,
            };
            self.unlisten(listener);
            tries -= 1;
            if tries == 0 || error.kind() != io::ErrorKind::AddrInUse {
                return Err(refusal(&format!("listen on port {port}"), &error));
            }
        }
    }

    fn unlisten(&mut self, listener: ListenerId) {
        self.shm.iter_mut().for_each(|shm| shm.unlisten(&self.common, listener));
        self.tcp.iter_mut().for_each(|tcp| tcp.unlisten(&self.common, listener));
    }

    fn connect(&mut self, host: &mut Host, qp: Qp, spec: &QueueSpec, to: SocketAddr, data: &[u8]) -> Outcome {
        let setup = self.setup(qp, spec);
        self.dial(host, setup, to, data)
    }

    fn accept(
        &mut self,
        host: &mut Host,
        request: RequestId,
        qp: Qp,
        spec: &QueueSpec,
        data: &[u8],
    ) -> Outcome {
        let (setup, (part, request)) = (self.setup(qp, spec), split(request));
        let accepted = on_link!(self, host, part, |link, cx| link.accept(cx, request, setup, data));
        let conn = accepted.ok_or(Refusal::Unsupported)?.map_err(|error| refusal("accept", &error))?;
        self.routes.set(qp, Some((part, conn)));
        self.settle(host);
        Ok(())
    }

    fn reject(&mut self, host: &mut Host, request: RequestId, data: Option<&[u8]>) {
        self.common.lookups.forget_request(request);
        let (part, request) = split(request);
        on_link!(self, host, part, |link, cx| link.reject(cx, request, data));
    }

    fn move_request(&mut self, id: RequestId, to: &mut Self) -> Outcome<RequestId> {
        let ((part, request), commons) = (split(id), (&self.common, &to.common));
        let moved = match part {
            Part::Shm => self
                .shm
                .as_mut()
                .zip(to.shm.as_mut())
                .map(|(from, to)| from.move_request(request, to, commons)),
            _ => self
                .tcp
                .as_mut()
                .zip(to.tcp.as_mut())
                .map(|(from, to)| from.move_request(request, to, commons)),
        };
        let moved = moved.ok_or(Refusal::Unsupported)?;
        let moved =
            request_id(part, moved.map_err(|error| refusal("move a request to another device", &error))?);
        self.common.lookups.move_request(id, &mut to.common.lookups, moved);
        Ok(moved)
    }

    fn reaches_across_families(&self, to: SocketAddr) -> bool {
        self.shm.is_some() && !aliases(to).is_empty()
    }

    fn may_close(&mut self, host: &mut Host, qp: Qp) -> bool {
        match (self.routes.get(qp), &mut self.shm) {
            (Some((Part::Shm, conn)), Some(shm)) => {
                shm.may_close(&mut Cx { host, common: &mut self.common }, conn)
            }
            _ => true,
        }
    }

    fn close(&mut self, host: &mut Host, qp: Qp, how: Close) {
        if let Some((Part::Datagram, _)) = self.routes.get(qp) {
            self.datagrams.take_if(|datagrams| datagrams.close(&self.common, qp));
        }
        self.dials.forget(qp);
        self.close_link(host, qp, how);
        self.common.stalls.remove(&qp);
        self.settle(host);
    }

    #[inline(always)]
    fn finish_now(&mut self, qp: Qp, source: Source, remote: Option<Remote>) -> bool {
        match (self.routes.endpoints.get(qp as usize), &mut self.shm) {
            (Some(&Some((Part::Shm, conn))), Some(shm)) => shm.finish_now(conn, source, remote),
            _ => false,
        }
    }

    #[inline(always)]
    fn posted(&mut self, host: &mut Host, qp: Qp) {
        let Some((part, conn)) = self.routes.get(qp) else { return };
        if on_link!(self, host, part, |link, cx| link.posted(cx, conn)).is_none() {
            self.datagrams.iter_mut().for_each(|datagrams| datagrams.posted(host, &self.common.lookups, qp));
        }
        self.settle(host);
    }

    fn finish_sending(&mut self, host: &mut Host, qp: Qp) -> bool {
        let Some((part, conn)) = self.routes.get(qp) else { return true };
        let finished = on_link!(self, host, part, |link, cx| link.finish_sending(cx, conn));
        self.settle(host);
        finished.unwrap_or(true)
    }

    fn recv_posted(&mut self, host: &mut Host, qp: Qp) {
        let Some((part, conn)) = self.routes.get(qp) else { return };
        if self.common.config.patience.is_some() {
            self.common.stalls.remove(&qp);
        }
        on_link!(self, host, part, |link, cx| link.recv_posted(cx, conn));
        self.settle(host);
    }

    fn revoked(&mut self, host: &mut Host, key: u32) {
        on_links!(self, host, |link, cx| link.revoked(cx, key));
        self.settle(host);
    }

    fn open_datagram(&mut self, _host: &mut Host, qp: Qp, _spec: &QueueSpec) -> Outcome {
        let datagrams = self.datagrams.take().map_or_else(|| Datagrams::new(&self.common), Ok);
        self.datagrams.insert(datagrams.map_err(|error| refusal("open a UDP socket", &error))?).open(qp);
        self.routes.set(qp, Some((Part::Datagram, 0)));
        Ok(())
    }

    fn lookup(&mut self, host: &mut Host, lookup: LookupId, qp: Qp, to: SocketAddr, data: &[u8]) -> Outcome {
        let data = self
            .datagrams
            .as_ref()
            .and_then(|datagrams| datagrams.greet(qp, data))
            .ok_or(Refusal::Unsupported)?;
        self.common.lookups.begin(lookup, to);
        let dialled = self.dial(host, Setup { qp: Lookups::qp(lookup), ..Setup::default() }, to, &data);
        self.settle(host);
        dialled.inspect_err(|_| self.common.lookups.cancel(lookup))
    }

    fn cancel_lookup(&mut self, host: &mut Host, lookup: LookupId) {
        self.common.lookups.cancel(lookup);
        self.close(host, Lookups::qp(lookup), Close::Abort);
    }

    fn answer_lookup(
        &mut self,
        host: &mut Host,
        request: RequestId,
        qp: Qp,
        data: &[u8],
    ) -> Outcome<Destination> {
        let data = self
            .datagrams
            .as_ref()
            .and_then(|datagrams| datagrams.greet(qp, data))
            .ok_or(Refusal::Unsupported)?;
        let requester = self.common.lookups.requester(request).ok_or(Refusal::Unsupported)?;
        self.reject(host, request, Some(&data));
        Ok(requester)
    }

    fn free_route(&mut self, route: u64) {
        self.common.lookups.free_route(route);
    }

    #[inline(always)]
    fn poll(&mut self, host: &mut Host) -> bool {
        let [shm, tcp] = on_links!(self, host, |link, cx| link.poll(cx));
        let datagrams = self.datagrams.as_mut().is_some_and(|datagrams| datagrams.poll(host));
        self.settle(host);
        shm == Some(true) || tcp == Some(true) || datagrams
    }

    fn service(&mut self, host: &mut Host, now: Instant) -> bool {
        let ready = self.common.reactor.ready();
        for &(part, token) in &ready {
            if on_link!(self, host, part, |link, cx| link.ready(cx, token)).is_none() {
                self.datagrams.iter_mut().for_each(|datagrams| _ = datagrams.poll(host));
            }
            self.settle(host);
        }
        let ticked = on_links!(self, host, |link, cx| link.tick(cx, now)).contains(&Some(true));
        self.settle(host);
        let redialled = self.run_redials(host, now);
        self.end_stalls(host, now);
        self.settle(host);
        !ready.is_empty() || ticked || redialled
    }

    fn arm(&mut self, host: &mut Host) -> Armed {
        let links = on_links!(self, host, |link, cx| link.arm(cx));
        self.settle(host);
        if links.contains(&Some(false)) { Armed::Busy } else { Armed::Until(self.deadline()) }
    }

    fn deadline(&self) -> Option<Instant> {
        let links = [self.shm.as_ref().and_then(Link::deadline), self.tcp.as_ref().and_then(Link::deadline)];
        let redial = self.dials.deadline();
        links.into_iter().flatten().chain(redial).chain(self.common.stalls.values().copied()).min()
    }

    fn route_info(&self, qp: Qp) -> Option<RouteInfo> {
        match self.routes.get(qp)? {
            (Part::Shm, conn) => Some(self.shm.as_ref()?.route_info(&self.common, conn)),
            (Part::Tcp, conn) => Some(self.tcp.as_ref()?.route_info(conn)),
            (Part::Datagram, _) => Some(RouteInfo { link: "udp".into(), ..RouteInfo::default() }),
        }
    }

    fn shutdown(&mut self, host: &mut Host) {
        on_links!(self, host, |link, cx| link.shutdown(cx));
    }
}
