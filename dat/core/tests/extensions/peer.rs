//! One connected endpoint, and the far side of its wire. The formats are written from `docs/extensions.md`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{net::SocketAddr, time::Duration, time::Instant};

use rudapl_abi::*;
use rudapl_core::*;

use crate::common::Dequeue;
use crate::common::{Numbers, Outcome, capabilities};

/// Features in a greeting.
pub const NOTICES: u8 = 1;
pub const COUNTS: u8 = 2;
pub const BOTH: u8 = NOTICES | COUNTS;
/// Kinds of record.
pub const COUNT: u32 = 1;
pub const WRITE: u32 = 2;
pub const READ: u32 = 3;
/// The address of the one LMR, which has 1024 bytes. Nothing touches them.
pub const MEMORY: u64 = 4096;
const PEERS_MAILBOX: u32 = 0x6d62;

pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// A word of a mailbox.
fn word<'a>(address: u64) -> &'a AtomicU64 {
    // SAFETY: core has given out the address, and keeps atomic words there while its connection lasts.
    unsafe { &*std::ptr::with_exposed_provenance(address as usize) }
}

/// Its peer agrees to whatever the endpoint offers.
#[derive(Default)]
pub struct Wire {
    mailbox: u64,
    completed: u64,
}

impl Transport for Wire {
    const OFFLOADED: bool = false;

    fn listen(&mut self, _: ListenerId, _: u16) -> Outcome<u16> {
        Err(Refusal::Unsupported)
    }

    fn unlisten(&mut self, _: ListenerId) {}

    fn connect(&mut self, host: &mut Host, qp: Qp, _: &QueueSpec, _: SocketAddr, data: &[u8]) -> Outcome {
        let mut reply = data.to_vec();
        if let Some(address) = data.first_chunk() {
            self.mailbox = u64::from_be_bytes(*address);
            reply[..12].copy_from_slice(&u128::from(PEERS_MAILBOX).to_be_bytes()[4..]);
        }
        host.established(qp, &reply);
        Ok(())
    }

    fn accept(&mut self, _: &mut Host, _: RequestId, _: Qp, _: &QueueSpec, _: &[u8]) -> Outcome {
        Err(Refusal::Unsupported)
    }

    fn reject(&mut self, _: &mut Host, _: RequestId, _: Option<&[u8]>) {}

    fn close(&mut self, _: &mut Host, _: Qp, _: Close) {}

    fn posted(&mut self, _: &mut Host, _: Qp) {}

    fn recv_posted(&mut self, _: &mut Host, _: Qp) {}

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

pub struct Rig {
    pub device: Device<Wire>,
    /// Takes every event but the asynchronous ones.
    pub evd: Handle,
    /// The LMR's.
    pub key: u32,
    lmr: Handle,
    links: EpLinks,
    ep: Handle,
}

impl Rig {
    pub fn new(features: u8) -> Self {
        let numbers = Arc::new(Numbers::default());
        let issuer: Arc<dyn Issuer> = numbers.clone();
        let capabilities = Capabilities {
            max_request_data: 64,
            max_lmr_size: 1024,
            max_rdma_read_per_ep_out: 1,
            ..capabilities()
        };
        let memory = Arc::new(Memory::new(numbers, capabilities, Compat::Dat, &issuer));
        let ia = Handle { serial: u32::MAX, index: 0 };
        let mut device =
            Device::open(ia, Wire::default(), memory.clone(), &issuer, AsyncEvd::Create(8)).unwrap();
        let (pz, source) = (memory.pz_create().unwrap(), LmrSource::Virtual { address: MEMORY });
        let lmr = memory.lmr_create(source, 1024, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA).unwrap();
        let evd = device.evd_create(256, None, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG).unwrap();
        let links = EpLinks {
            pz,
            recv_evd: evd,
            request_evd: evd,
            connect_evd: EvdRef::Local(evd),
            srq: Handle::NULL,
        };
        let mut rig = Self { device, evd, key: lmr.lmr_context, lmr: lmr.handle, links, ep: Handle::NULL };
        rig.ep = rig.connect(Handle::NULL, features);
        rig
    }

    fn connect(&mut self, srq: Handle, features: u8) -> Handle {
        let (target_completion, rma_counters) = (features & NOTICES != 0, features & COUNTS != 0);
        let attr = EpAttr {
            ext: ExtAttr { target_completion, rma_counters, multi_recv: false },
            max_rdma_read_out: 1,
            ..EpAttr::default()
        };
        let ep = self.device.ep_create(EpLinks { srq, ..self.links }, Some(attr)).unwrap();
        let to = ([127, 0, 0, 1], 0).into();
        self.device.ep_connect(ep, to, 1, DAT_TIMEOUT_INFINITE, &[], 0, 0, Instant::now()).unwrap();
        assert_eq!(self.events(), ["ESTABLISHED"]);
        ep
    }

    /// A counter of everything for the EP, if it allows one, and one for the LMR.
    pub fn counters(&mut self) -> [Option<Handle>; 2] {
        [self.ep, self.lmr].map(|object| {
            let counter = self.device.counter_create().unwrap();
            let flags = DAT_RUDAPL_COUNT_WRITES | DAT_RUDAPL_COUNT_READS;
            self.device.counter_bind(counter, object, flags).ok().map(|()| counter)
        })
    }

    /// The peer writes a record, with the checksum of this position.
    pub fn write_record(&mut self, position: u64, body: [u64; 3]) {
        let mix = |sum: u64, word: u64| (sum.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ word).rotate_left(32);
        let place = self.device.drive(|wire, _| wire.mailbox) + position % 128 * 32;
        for (index, value) in (0..).zip(body.into_iter().chain([body.into_iter().fold(position + 1, mix)])) {
            word(place + 8 * index).store(value.to_le(), SeqCst);
        }
    }

    fn segment(&self, offset: u64, segment_length: u32) -> DAT_LMR_TRIPLET {
        DAT_LMR_TRIPLET { virtual_address: MEMORY + offset, segment_length, lmr_context: self.key }
    }

    /// Posts Recvs #1 and #2, and has a message of 4 bytes arrive for each while the connection lasts.
    pub fn receive_two(&mut self) {
        let (ep, segments) = (self.ep, &[self.segment(0, 64)]);
        (1..3).for_each(|cookie| self.device.post_recv(ep, Dto { segments, cookie, flags: 0 }).unwrap());
        for _ in 0..2 {
            if self.device.ep_query(ep).unwrap().state == EpState::Connected {
                self.finish_message(ep, 4);
            }
        }
    }

    pub fn send(&mut self) -> Result<()> {
        self.device.post_send(self.ep, Dto { segments: &[self.segment(0, 10)], cookie: 0, flags: 0 }, None)
    }

    pub fn write(&mut self, notified: bool) -> Result<()> {
        self.transfer(false, notified)
    }

    pub fn read(&mut self, notified: bool) -> Result<()> {
        self.transfer(true, notified)
    }

    fn transfer(&mut self, is_read: bool, notified: bool) -> Result<()> {
        let dto = Dto { segments: &[self.segment(0, 50)], cookie: 0, flags: DAT_COMPLETION_SUPPRESS_FLAG };
        let far = DAT_RMR_TRIPLET { virtual_address: 500, segment_length: 50, rmr_context: 7 };
        match (notified, is_read) {
            (true, _) => self.device.post_notified(self.ep, dto, &far, is_read, b"abc"),
            (false, true) => self.device.post_read(self.ep, dto, &far),
            (false, false) => self.device.post_write(self.ep, dto, &far),
        }
    }

    /// Completes the requests that the transport has, and lists them. A question gets `answer`, or the last one.
    pub fn complete_requests(&mut self, answer: Option<u64>) -> String {
        let qp = self.ep.index;
        self.device.drive(|wire, host| {
            let requests = (wire.completed..).map_while(|seq| host.request(qp, seq));
            let listed: Vec<_> = requests.map(|request| carry_out(request, answer)).collect();
            wire.completed += listed.len() as u64;
            host.completed(qp, wire.completed);
            listed.join("; ")
        })
    }

    pub fn run_timer(&mut self) {
        self.device.service(Instant::now() + Duration::from_secs(1));
    }

    /// A multi-receive SRQ, and its connected endpoints.
    pub fn multi_srq<const EPS: usize>(&mut self) -> (Handle, [Handle; EPS]) {
        let attr = DAT_SRQ_ATTR { max_recv_dtos: 2, max_recv_iov: 1, low_watermark: 0 };
        let srq = self.device.srq_create_multi(self.evd, self.links.pz, &attr, 64).unwrap();
        (srq, [(); EPS].map(|()| self.connect(srq, 0)))
    }

    /// Posts 64 bytes at 200 times the cookie.
    pub fn post_multi(&mut self, srq: Handle, cookie: u64) {
        let segment = self.segment(200 * cookie, 64);
        let recv = MultiRecv { segment, cookie, min_free: 0, alignment: 0, store: |_, _| {} };
        self.device.post_multi_recv(srq, &recv).unwrap();
    }

    pub fn start_message(&mut self, ep: Handle) {
        assert_eq!(self.device.drive(|_, host| host.claim(ep.index)), Claim::Ready);
    }

    pub fn finish_message(&mut self, ep: Handle, length: u32) {
        self.device.drive(|_, host| host.received(ep.index, length, Arrival::Send, false));
    }

    /// Dequeues and describes the events. Addresses are counted from [`MEMORY`].
    pub fn events(&mut self) -> Vec<String> {
        let offset = |address: u64| address.saturating_sub(MEMORY);
        let describe = |event| match event {
            Event::Dto(Completion { cookie, fault: None, .. }) => format!("Recv #{cookie}"),
            Event::Dto(Completion { cookie, fault: Some(fault), .. }) => format!("Recv #{cookie} {fault:?}"),
            Event::Ext(ExtEvent::Message {
                completion,
                notice: Some(Notice { is_read, address, length, .. }),
                ..
            }) => {
                let kind = if is_read { "Read" } else { "Write" };
                format!("target #{}: {kind} of {length} at {}", completion.cookie, offset(address))
            }
            Event::Ext(ExtEvent::Message {
                completion: Completion { cookie, length, fault: None, .. },
                address,
                ..
            }) => {
                format!("message #{cookie}: {length} bytes at {}", offset(address))
            }
            Event::Ext(ExtEvent::Release {
                completion: Completion { cookie, length, fault: None, .. },
                messages,
                ..
            }) => {
                format!("release #{cookie}: {length} bytes; messages: {messages}")
            }
            Event::Connection { number: DAT_CONNECTION_EVENT_ESTABLISHED, .. } => "ESTABLISHED".into(),
            Event::Connection { number: DAT_CONNECTION_EVENT_BROKEN, .. } => "BROKEN".into(),
            other => format!("{other:?}"),
        };
        std::iter::from_fn(|| self.device.evd_dequeue(self.evd).ok()).map(describe).collect()
    }
}

/// Describes a request, and answers it if it is a question.
fn carry_out(request: &Request, answer: Option<u64>) -> String {
    let local = request.buffer.segments()[0];
    let what = match request.op {
        Op::Write { remote: Remote { address, key: PEERS_MAILBOX }, .. } => {
            let [head, second, third] =
                [0, 8, 16].map(|at| u64::from_le(word(local.address + at).load(SeqCst)));
            let body = match head as u32 {
                COUNT => format!("{second} W, {third} R"),
                kind => format!("kind {kind}, {} at {second}, message {}", third as u32, third >> 32),
            };
            format!("record {} ({body})", address / 32)
        }
        Op::Read { remote: Remote { address: 4096, key: PEERS_MAILBOX } } => {
            answer.into_iter().for_each(|taken| word(local.address).store(taken.to_le(), SeqCst));
            "question".into()
        }
        Op::Write { .. } => "Write".into(),
        Op::Read { .. } => "Read".into(),
        _ => format!("Send of {}", local.length),
    };
    if request.fenced { format!("fenced {what}") } else { what }
}
