//! A device on the simulated network, with what its tests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rudapl_abi::{
    DAT_EVD_CONNECTION_FLAG, DAT_EVD_CR_FLAG, DAT_EVD_DTO_FLAG, DAT_EVD_RMR_BIND_FLAG, DAT_LMR_TRIPLET,
    DAT_MEM_PRIV_ALL_FLAG, DAT_PSP_CONSUMER_FLAG, DAT_VA_TYPE_VA,
};
use rudapl_core::{
    AsyncEvd, CSlice, Capabilities, Compat, Device, Dto, EpAttr, EpLinks, EpState, EvdRef, Event, Handle,
    Issuer, LmrInfo, LmrSource, Memory,
};

use crate::common::Dequeue;
use crate::common::{Numbers, capabilities};
use crate::network::Network;

/// Where the rig's PSP listens, and for how many requests.
pub const PORT: u64 = 7;
pub const BACKLOG: i32 = 2;
/// That of every connect.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// The address of each LMR, which has 64 bytes. Nothing touches them.
pub const MEMORY: u64 = 4096;

pub struct Rig<const DEVICE: bool> {
    pub device: Device<Network<DEVICE>>,
    pub memory: Arc<Memory>,
    pub pz: Handle,
    pub lmr: LmrInfo,
    /// The PSP's EVD.
    pub requests: Handle,
    now: Instant,
}

/// An EP, with one EVD for all its events.
#[derive(Clone, Copy)]
pub struct Side {
    pub ep: Handle,
    pub evd: Handle,
}

impl<const DEVICE: bool> Rig<DEVICE> {
    pub fn new() -> Self {
        let numbers = Arc::new(Numbers::default());
        let issuer: Arc<dyn Issuer> = numbers.clone();
        let capabilities = Capabilities {
            max_request_data: 8,
            max_accept_data: 8,
            max_reject_data: 8,
            max_rmrs: 4,
            pz_windows: true,
            ep_windows: true,
            ..capabilities()
        };
        let memory = Arc::new(Memory::new(numbers, capabilities, Compat::Dat, &issuer));
        let ia = Handle { serial: u32::MAX, index: 0 };
        let mut device =
            Device::open(ia, Network::default(), memory.clone(), &issuer, AsyncEvd::Create(8)).unwrap();
        let requests = device.evd_create(BACKLOG, None, DAT_EVD_CR_FLAG).unwrap();
        device.psp_create(Some(PORT), requests, DAT_PSP_CONSUMER_FLAG).unwrap();
        let pz = memory.pz_create().unwrap();
        Self {
            device,
            lmr: register(&memory, pz, DAT_MEM_PRIV_ALL_FLAG),
            memory,
            pz,
            requests,
            now: Instant::now(),
        }
    }

    pub fn side(&mut self) -> Side {
        let flags = DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_RMR_BIND_FLAG;
        let evd = self.device.evd_create(64, None, flags).unwrap();
        let links = EpLinks {
            pz: self.pz,
            recv_evd: evd,
            request_evd: evd,
            connect_evd: EvdRef::Local(evd),
            srq: Handle::NULL,
        };
        Side { ep: self.device.ep_create(links, Some(EpAttr::default())).unwrap(), evd }
    }

    /// Two sides that are connected, with no event left.
    pub fn pair(&mut self) -> [Side; 2] {
        let sides = [self.side(), self.side()];
        self.join(sides.map(|side| side.ep));
        assert_eq!(sides.map(|side| self.events(side)), [["ESTABLISHED"]; 2]);
        sides
    }

    pub fn join(&mut self, [active, passive]: [Handle; 2]) {
        self.connect(active, PORT, b"");
        let cr = self.next_request().unwrap();
        self.device.cr_accept(cr, Some(passive), b"").unwrap();
        self.pass(Duration::ZERO);
    }

    /// Connects, and lets the request arrive.
    pub fn connect(&mut self, ep: Handle, qualifier: u64, data: &[u8]) {
        let (to, timeout) = (([127, 0, 0, 1], 0).into(), TIMEOUT.as_micros() as u32);
        self.device.ep_connect(ep, to, qualifier, timeout, data, 0, 0, self.now).unwrap();
        self.pass(Duration::ZERO);
    }

    pub fn next_request(&mut self) -> Option<Handle> {
        match self.device.evd_dequeue(self.requests).ok()? {
            Event::Request { cr, .. } => Some(cr),
            other => panic!("{other:?} on the PSP's EVD"),
        }
    }

    /// Lets time pass, and the network do all that it can.
    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        for _ in 0..4 {
            self.device.drive(Network::run_device);
            self.device.poll();
            self.device.service(self.now);
        }
    }

    pub fn set_down(&mut self, is_down: bool) {
        self.device.drive(|network, _| network.is_down = is_down);
    }

    pub fn state(&mut self, side: Side) -> EpState {
        self.device.ep_query(side.ep).unwrap().state
    }

    pub fn segment(&self, segment_length: u32) -> DAT_LMR_TRIPLET {
        DAT_LMR_TRIPLET { virtual_address: MEMORY, segment_length, lmr_context: self.lmr.lmr_context }
    }

    pub fn send(&mut self, side: Side, cookie: u64, flags: u32) {
        self.device.post_send(side.ep, Dto { segments: &[self.segment(8)], cookie, flags }, None).unwrap();
    }

    pub fn recv(&mut self, side: Side, cookie: u64) {
        self.device.post_recv(side.ep, Dto { segments: &[self.segment(8)], cookie, flags: 0 }).unwrap();
    }

    /// Lets the network work, and then dequeues and describes the side's events.
    pub fn events(&mut self, side: Side) -> Vec<String> {
        self.pass(Duration::ZERO);
        std::iter::from_fn(|| self.device.evd_dequeue(side.evd).ok()).map(describe).collect()
    }
}

pub fn register(memory: &Memory, pz: Handle, privileges: u32) -> LmrInfo {
    memory.lmr_create(LmrSource::Virtual { address: MEMORY }, 64, pz, privileges, DAT_VA_TYPE_VA).unwrap()
}

/// Private data, as text.
pub fn text(data: CSlice) -> String {
    if data.length == 0 {
        return String::new();
    }
    // SAFETY: core keeps the bytes for as long as their EP or CR exists, and no test frees that first.
    let bytes = unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(data.address), data.length as usize)
    };
    String::from_utf8_lossy(bytes).into()
}

pub fn describe(event: Event) -> String {
    let (what, fault) = match event {
        Event::Dto(it) => (format!("{:?} #{}", it.operation, it.cookie), it.fault),
        Event::Bind { cookie, fault, .. } => (format!("Bind #{cookie}"), fault),
        Event::Connection { number, data, .. } => {
            let name = rudapl_abi::names::event(number).to_string();
            (format!("{} {}", name.trim_start_matches("DAT_CONNECTION_EVENT_"), text(data)), None)
        }
        other => (format!("{other:?}"), None),
    };
    fault.map_or(what.trim_end().into(), |fault| format!("{what} {fault:?}"))
}
