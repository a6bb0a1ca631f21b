//! Unreliable datagram endpoints, over one UDP socket for the adapter.
//!
//! A lookup is an ordinary connection request whose private data starts with a [`Greeting`]. It is answered with a
//! reject that starts with one too, so it needs nothing of a link but the handshake.
//!
//! Anybody can send to a UDP port. So a greeting also has the socket's secret, and a datagram without it is dropped:
//! only those whom the link and the consumer have let in can fill a Recv.

use std::io::{self, IoSlice};
use std::net::{SocketAddr, UdpSocket};

use rudapl_core::{Arrival, Destination, Ending, Fault, Host, LookupId, Op, Qp, RequestId};
use rudapl_provider::fork::Fd;
use rustc_hash::FxHashMap;
use socket2::SockRef;
use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::link::Common;
use crate::reactor::Part;
use crate::span::Span;
use crate::span::intact::{Intact, gather, scatter};

/// The largest datagram.
pub const MAX_SIZE: u32 = 4096;
/// The size of a [`Greeting`].
pub const HEADER: usize = size_of::<Greeting>();
/// InfiniBand puts a routing header of this size in front of each datagram, so programs skip as much.
const ROUTING_HEADER: u32 = 40;
/// How a [`Greeting`] starts.
pub const MAGIC: [u8; 10] = *b"\xffrudapl-u2";
const BATCH: usize = 32;

/// Where an endpoint takes datagrams, at its adapter's address.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Greeting {
    magic: [u8; 10],
    port: U16,
    qpn: U32,
    secret: Secret,
}

type Secret = [u8; 8];

/// What comes before a datagram's payload.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Label {
    secret: Secret,
    qpn: U32,
}

/// Another adapter's socket.
#[derive(Clone, Copy)]
struct Route {
    address: SocketAddr,
    secret: Secret,
}

impl Greeting {
    fn route(&self, sender: SocketAddr) -> Route {
        Route { address: (sender.ip(), self.port.get()).into(), secret: self.secret }
    }

    fn read(data: &[u8]) -> Option<(Self, &[u8])> {
        Self::read_from_prefix(data).ok().filter(|(greeting, _)| greeting.magic == MAGIC)
    }
}

/// Lookups under way in either direction, and the routes that they have made.
#[derive(Default)]
pub struct Lookups {
    /// With the address that was asked for, and the one that the peer turned out to have.
    outgoing: FxHashMap<Qp, (LookupId, SocketAddr, SocketAddr)>,
    incoming: FxHashMap<RequestId, (Route, u32)>,
    routes: FxHashMap<u64, Route>,
}

impl Lookups {
    const MARK: Qp = 1 << 31;

    pub fn is_lookup(qp: Qp) -> bool {
        qp & Self::MARK != 0
    }

    /// What stands for the lookup where a link wants an endpoint.
    pub fn qp(lookup: LookupId) -> Qp {
        lookup as Qp | Self::MARK
    }

    pub fn begin(&mut self, lookup: LookupId, to: SocketAddr) {
        self.outgoing.insert(Self::qp(lookup), (lookup, to, to));
    }

    /// Does nothing if `qp` is an endpoint.
    pub fn redirect(&mut self, qp: Qp, to: SocketAddr) {
        self.outgoing.entry(qp).and_modify(|(.., peer)| *peer = to);
    }

    pub fn cancel(&mut self, lookup: LookupId) {
        self.outgoing.remove(&Self::qp(lookup));
    }

    /// Reports a lookup's end; `answer` is the data of the peer's reject.
    pub fn finish(&mut self, host: &mut Host, qp: Qp, answer: Result<&[u8], Ending>) {
        let Some((lookup, to, peer)) = self.outgoing.remove(&qp) else { return };
        match answer.map(|data| (data, Greeting::read(data))) {
            Ok((_, Some((greeting, data)))) => {
                let destination = self.route(greeting.route(peer), greeting.qpn.get());
                host.resolved(lookup, destination, to, data);
            }
            Ok((data, None)) => host.unresolved(lookup, Ending::Rejected, data),
            Err(ending) => host.unresolved(lookup, ending, &[]),
        }
    }

    /// If a request is a lookup, returns the consumer's part of its data.
    pub fn note_request<'a>(&mut self, id: RequestId, from: SocketAddr, data: &'a [u8]) -> Option<&'a [u8]> {
        let (greeting, data) = Greeting::read(data)?;
        self.incoming.insert(id, (greeting.route(from), greeting.qpn.get()));
        Some(data)
    }

    pub fn forget_request(&mut self, id: RequestId) {
        self.incoming.remove(&id);
    }

    /// The request has gone to another device, where it is called `moved`.
    pub fn move_request(&mut self, id: RequestId, to: &mut Self, moved: RequestId) {
        to.incoming.extend(self.incoming.remove(&id).map(|requester| (moved, requester)));
    }

    /// The requester of a lookup that is being accepted.
    pub fn requester(&mut self, id: RequestId) -> Option<Destination> {
        self.incoming.remove(&id).map(|(route, qpn)| self.route(route, qpn))
    }

    fn route(&mut self, route: Route, qpn: u32) -> Destination {
        let number = rudapl_provider::unique_number();
        self.routes.insert(number, route);
        Destination { route: number, qpn }
    }

    pub fn free_route(&mut self, route: u64) {
        self.routes.remove(&route);
    }
}

/// The socket, and the endpoints behind it. A datagram is a [`Label`] and the payload.
pub struct Datagrams {
    socket: Fd<UdpSocket>,
    port: u16,
    secret: Secret,
    /// The number of each endpoint, and of its next request.
    endpoints: FxHashMap<Qp, (u32, u64)>,
    by_number: FxHashMap<u32, Qp>,
    scratch: Box<[u8]>,
}

impl Datagrams {
    pub fn new(common: &Common) -> io::Result<Self> {
        let socket = Fd::new(UdpSocket::bind((common.config.address, 0))?);
        socket.set_nonblocking(true)?;
        // It stands in for the posted Recvs between two polls. Only a privileged process may pass net.core.rmem_max.
        const ROOM: usize = 32 << 20;
        rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, ROOM)
            .or_else(|_| rustix::net::sockopt::set_socket_recv_buffer_size(&socket, ROOM))?;
        common.reactor.add(&socket, Part::Datagram, 0)?;
        let (port, scratch) =
            (socket.local_addr()?.port(), vec![0; size_of::<Label>() + MAX_SIZE as usize].into());
        let secret = rudapl_provider::random().to_ne_bytes();
        Ok(Self {
            socket,
            port,
            secret,
            endpoints: FxHashMap::default(),
            by_number: FxHashMap::default(),
            scratch,
        })
    }

    pub fn open(&mut self, qp: Qp) {
        // 24 bits like InfiniBand's, and random, so that a stray datagram finds nobody.
        let mut numbers = std::iter::repeat_with(|| rudapl_provider::random() as u32 >> 8);
        let number =
            numbers.find(|number| *number > 1 && !self.by_number.contains_key(number)).unwrap_or_default();
        self.by_number.insert(number, qp);
        self.endpoints.insert(qp, (number, 0));
    }

    /// Returns whether that was the last endpoint, and the socket has been given up.
    pub fn close(&mut self, common: &Common, qp: Qp) -> bool {
        self.endpoints.remove(&qp).map(|(number, _)| self.by_number.remove(&number));
        if self.endpoints.is_empty() {
            common.reactor.remove(&self.socket);
        }
        self.endpoints.is_empty()
    }

    /// The private data of `qp`'s lookup or answer.
    pub fn greet(&self, qp: Qp, data: &[u8]) -> Option<Vec<u8>> {
        let greeting = Greeting {
            magic: MAGIC,
            port: self.port.into(),
            qpn: self.endpoints.get(&qp)?.0.into(),
            secret: self.secret,
        };
        Some([greeting.as_bytes(), data].concat())
    }

    pub fn posted(&mut self, host: &mut Host, lookups: &Lookups, qp: Qp) {
        let Some((_, next)) = self.endpoints.get_mut(&qp) else { return };
        while let Some(request) = host.request(qp, *next) {
            let Op::SendTo(to) = request.op else { return host.failed(qp, *next, Fault::LocalEp) };
            let Some(buffer) = Intact::new(host, &request.buffer) else {
                return host.failed(qp, *next, Fault::LocalProtection);
            };
            let payload = &mut self.scratch[..buffer.length() as usize];
            gather(Span::writing(payload), buffer, 0);
            let send = |route: &Route| {
                let label = Label { secret: route.secret, qpn: to.qpn.into() };
                let parts = [IoSlice::new(label.as_bytes()), IoSlice::new(payload)];
                SockRef::from(&*self.socket).send_to_vectored(&parts, &route.address.into())
            };
            if let Some(Err(error)) = lookups.routes.get(&to.route).map(send) {
                log::debug!("a datagram is lost: {error}");
            }
            *next += 1;
            host.completed(qp, *next);
        }
    }

    /// Delivers what has arrived. A datagram that finds no Recv is dropped, as on InfiniBand.
    pub fn poll(&mut self, host: &mut Host) -> bool {
        for count in 0..BATCH {
            let Ok(size) = self.socket.recv(&mut self.scratch) else { return count > 0 };
            let Ok((label, payload)) = Label::read_from_prefix(&self.scratch[..size]) else { continue };
            let Some(&qp) = self.by_number.get(&label.qpn.get()) else { continue };
            if label.secret != self.secret || !host.try_claim(qp) {
                continue;
            }
            let (buffer, length) = (host.recv_buffer(qp), ROUTING_HEADER + payload.len() as u32);
            if length > buffer.length() {
                host.recv_failed(qp, Fault::LocalLength);
            } else if let Some(buffer) = Intact::new(host, buffer) {
                scatter(buffer, 0, Span::reading(&[0; ROUTING_HEADER as usize]), false);
                scatter(buffer, ROUTING_HEADER, Span::reading(payload), true);
                host.received(qp, length, Arrival::Datagram, true);
            } else {
                host.recv_failed(qp, Fault::LocalProtection);
            }
        }
        true
    }
}
