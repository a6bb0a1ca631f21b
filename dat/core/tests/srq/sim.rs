//! A simulated adapter, whose wire the tests play by hand.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use rudapl_abi::*;
use rudapl_core::*;

use crate::common::Dequeue;
use crate::common::{Numbers, Outcome, capabilities};

/// A message that has started to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Stalled,
    /// With the token of its buffer, if a device holds that.
    Arriving(Option<u32>),
}

/// With `DEVICE` it matches messages to buffers out of core's sight, as verbs does.
#[derive(Default)]
pub struct Wire<const DEVICE: bool> {
    pub messages: BTreeMap<Qp, Message>,
    tokens: VecDeque<u32>,
    /// Like Soft-RoCE, it drops a half-filled buffer when the connection ends.
    pub loses_buffers: bool,
    pub can_resize: bool,
}

impl<const DEVICE: bool> Wire<DEVICE> {
    fn start(&mut self, host: &mut Host, qp: Qp) {
        let message = match DEVICE {
            true => self.tokens.pop_front().map(Some),
            false => (host.claim(qp) == Claim::Ready).then_some(None),
        };
        self.messages.insert(qp, message.map_or(Message::Stalled, Message::Arriving));
    }

    fn finish(&mut self, host: &mut Host, qp: Qp) {
        if let Some(Message::Arriving(token)) = self.messages.remove(&qp) {
            token.into_iter().for_each(|token| host.taken(qp, token));
            host.received(qp, 8, Arrival::Send, false);
        }
    }
}

impl<const DEVICE: bool> Transport for Wire<DEVICE> {
    const OFFLOADED: bool = DEVICE;

    fn listen(&mut self, _: ListenerId, _: u16) -> Outcome<u16> {
        Err(Refusal::Unsupported)
    }

    fn unlisten(&mut self, _: ListenerId) {}

    fn connect(&mut self, host: &mut Host, qp: Qp, _: &QueueSpec, _: SocketAddr, _: &[u8]) -> Outcome {
        host.established(qp, &[]);
        Ok(())
    }

    fn accept(&mut self, _: &mut Host, _: RequestId, _: Qp, _: &QueueSpec, _: &[u8]) -> Outcome {
        Err(Refusal::Unsupported)
    }

    fn reject(&mut self, _: &mut Host, _: RequestId, _: Option<&[u8]>) {}

    fn close(&mut self, host: &mut Host, qp: Qp, _: Close) {
        if let (Some(Message::Arriving(Some(token))), false) = (self.messages.remove(&qp), self.loses_buffers)
        {
            host.taken(qp, token);
        }
    }

    fn posted(&mut self, _: &mut Host, _: Qp) {}

    fn recv_posted(&mut self, host: &mut Host, qp: Qp) {
        self.start(host, qp);
    }

    fn srq_resize(&mut self, _: SrqId, _: u32) -> Outcome {
        if self.can_resize { Ok(()) } else { Err(Refusal::Unsupported) }
    }

    fn srq_post(&mut self, _: SrqId, token: u32, _: &Buffer) -> Outcome {
        self.tokens.push_back(token);
        Ok(())
    }

    fn poll(&mut self, _: &mut Host) -> bool {
        false
    }

    fn service(&mut self, _: &mut Host, _: Instant) -> bool {
        false
    }

    fn arm(&mut self, _: &mut Host) -> Armed {
        Armed::Until(None)
    }
}

/// An endpoint, with a Recv EVD of its own.
#[derive(Clone, Copy)]
pub struct Client {
    pub ep: Handle,
    pub evd: Handle,
}

/// An IA with one SRQ.
pub struct Server<const DEVICE: bool> {
    pub device: Device<Wire<DEVICE>>,
    pub numbers: Arc<Numbers>,
    pub srq: Handle,
    pub pz: Handle,
    pub lmr: Handle,
    pub clients: Vec<Client>,
    /// Takes the connection events.
    pub evd: Handle,
    segment: DAT_LMR_TRIPLET,
    pub posted: u64,
}

impl<const DEVICE: bool> Server<DEVICE> {
    /// With `clients` connected endpoints.
    pub fn new(depth: i32, clients: usize) -> Self {
        Self::with_async_evd(depth, clients, Arc::default(), AsyncEvd::Create(8))
    }

    pub fn with_async_evd(depth: i32, clients: usize, numbers: Arc<Numbers>, async_evd: AsyncEvd) -> Self {
        let issuer: Arc<dyn Issuer> = numbers.clone();
        let memory = Arc::new(Memory::new(numbers.clone(), capabilities(), Compat::Dat, &issuer));
        let (ia, wire) =
            (Handle { serial: u32::MAX, index: 0 }, Wire { can_resize: true, ..Wire::default() });
        let mut device = Device::open(ia, wire, memory.clone(), &issuer, async_evd).unwrap();
        let pz = memory.pz_create().unwrap();
        let source = LmrSource::Virtual { address: 4096 };
        let lmr = memory.lmr_create(source, 8, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA).unwrap();
        let segment =
            DAT_LMR_TRIPLET { virtual_address: 4096, segment_length: 8, lmr_context: lmr.lmr_context };
        let srq = device
            .srq_create(pz, &DAT_SRQ_ATTR { max_recv_dtos: depth, max_recv_iov: 1, low_watermark: 0 })
            .unwrap();
        let evd = device.evd_create(16384, None, DAT_EVD_CONNECTION_FLAG).unwrap();
        let mut server =
            Self { device, numbers, srq, pz, lmr: lmr.handle, clients: Vec::new(), evd, segment, posted: 0 };
        for client in 0..clients {
            server.add_client(EpAttr::default()).unwrap();
            server.connect(client).unwrap();
        }
        while server.device.evd_dequeue(evd).is_ok() {}
        server
    }

    pub fn add_client(&mut self, attr: EpAttr) -> Result<()> {
        let evd = self.device.evd_create(64, None, DAT_EVD_DTO_FLAG)?;
        let links = EpLinks {
            pz: self.pz,
            recv_evd: evd,
            request_evd: evd,
            connect_evd: EvdRef::Local(self.evd),
            srq: self.srq,
        };
        self.clients.push(Client { ep: self.device.ep_create(links, Some(attr))?, evd });
        Ok(())
    }

    pub fn connect(&mut self, client: usize) -> Result<()> {
        let ep = self.clients[client].ep;
        self.device.ep_reset(ep)?;
        self.device.ep_connect(
            ep,
            ([127, 0, 0, 1], 0).into(),
            1,
            DAT_TIMEOUT_INFINITE,
            &[],
            0,
            0,
            Instant::now(),
        )
    }

    /// Posts a buffer, to the SRQ or through an endpoint. Cookies count the successful posts from 1.
    pub fn post(&mut self, through: Option<usize>) -> Result<()> {
        let (segments, cookie) = (&[self.segment], self.posted + 1);
        match through {
            None => self.device.srq_post(self.srq, segments, cookie),
            Some(client) => {
                self.device.post_recv(self.clients[client].ep, Dto { segments, cookie, flags: 0 })
            }
        }?;
        self.posted = cookie;
        Ok(())
    }

    pub fn start_message(&mut self, client: usize) {
        let qp = self.clients[client].ep.index;
        self.device.drive(|wire, host| wire.start(host, qp));
    }

    pub fn finish_message(&mut self, client: usize) {
        let qp = self.clients[client].ep.index;
        self.device.drive(|wire, host| wire.finish(host, qp));
    }

    pub fn message(&mut self, client: usize) -> Option<Message> {
        let qp = self.clients[client].ep.index;
        self.device.drive(|wire, _| wire.messages.get(&qp).copied())
    }

    pub fn end(&mut self, client: usize, ending: Ending) {
        let qp = self.clients[client].ep.index;
        self.device.drive(|_, host| host.ended(qp, ending));
    }

    pub fn dequeue(&mut self, client: usize) -> Option<Completion> {
        match self.device.evd_dequeue(self.clients[client].evd) {
            Ok(Event::Dto(completion)) => Some(completion),
            Err(Error::QueueEmpty) => None,
            other => panic!("{other:?} on a Recv EVD"),
        }
    }

    pub fn next_async(&mut self) -> Option<(Handle, u32)> {
        let evd = self.device.ia_query().0.handle();
        match self.device.evd_dequeue(evd) {
            Ok(Event::Async { number: DAT_ASYNC_ERROR_EP_BROKEN, object, reason }) => Some((object, reason)),
            Err(Error::QueueEmpty) => None,
            other => panic!("{other:?} on the async EVD"),
        }
    }
}
