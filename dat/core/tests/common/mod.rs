//! What the simulated adapters share.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use rudapl_core::*;

/// `dat_evd_dequeue`, with the event as a value.
pub trait Dequeue {
    fn evd_dequeue(&mut self, evd: Handle) -> Result<Event>;
}

impl<T: Transport> Dequeue for Device<T> {
    fn evd_dequeue(&mut self, evd: Handle) -> Result<Event> {
        self.dequeue_with(evd, Event::Dto, |event| event)
    }
}

/// Issues handles, zones and keys, and counts those that are alive.
#[derive(Default)]
pub struct Numbers {
    last: AtomicU32,
    pub alive: AtomicI32,
    retired: Mutex<BTreeSet<Handle>>,
}

impl Numbers {
    fn take(&self) -> u32 {
        self.alive.fetch_add(1, Relaxed);
        self.last.fetch_add(1, Relaxed) + 1
    }

    fn give_back(&self) {
        self.alive.fetch_sub(1, Relaxed);
    }
}

impl Issuer for Numbers {
    fn issue(&self, _: Kind, index: u32) -> Option<Handle> {
        Some(Handle { serial: self.take(), index })
    }

    fn retire(&self, handle: Handle) {
        self.retired.lock().unwrap().insert(handle);
        self.give_back();
    }

    fn exists(&self, handle: Handle) -> bool {
        !self.retired.lock().unwrap().contains(&handle)
    }
}

pub type Outcome<T = ()> = std::result::Result<T, Refusal>;

impl Registrar for Numbers {
    fn create_zone(&self) -> Outcome<Zone> {
        Ok(Zone(self.take().into()))
    }

    fn free_zone(&self, _: Zone) {
        self.give_back();
    }

    fn register(&self, _: Zone, range: Range) -> Outcome<Registration> {
        let key = self.take();
        Ok(Registration { token: 0, local_key: key, remote_key: key, origin: range.address })
    }

    fn deregister(&self, _: Registration) {
        self.give_back();
    }

    fn create_window(&self, _: Zone, _: Scope) -> Outcome<Window> {
        Ok(Window(self.take().into()))
    }

    fn next_key(&self, _: Window) -> u32 {
        self.last.fetch_add(1, Relaxed) + 1
    }

    fn free_window(&self, _: Window) {
        self.give_back();
    }
}

pub fn capabilities() -> Capabilities {
    Capabilities {
        vendor_name: String::new(),
        hardware_version: (0, 0),
        firmware_version: (0, 0),
        address: [127, 0, 0, 1].into(),
        max_eps: 8192,
        max_dto_per_ep: 64,
        max_rdma_read_per_ep_in: 0,
        max_rdma_read_per_ep_out: 0,
        max_iov_segments: 1,
        max_iov_segments_per_rdma_read: 1,
        max_lmrs: 64,
        max_lmr_size: 64,
        max_pzs: 64,
        max_message_size: 64,
        max_rmrs: 0,
        max_srqs: 1,
        max_recv_per_srq: 64,
        max_iov_segments_per_srq: 1,
        max_request_data: 0,
        max_accept_data: 0,
        max_reject_data: 0,
        max_datagram_size: 0,
        mtu: 0,
        pz_windows: false,
        ep_windows: false,
        zero_based: false,
        srq_ep_pz_difference: false,
        immediate_data: false,
        atomics: false,
        read_sink_exposed: false,
        attributes: Vec::new(),
    }
}

/// Lays out a heading row and the rows under it.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells: Vec<_> =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column))).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rule = (0..rows[0].len()).map(|column| "-".repeat(width(column))).collect();
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect()
}
