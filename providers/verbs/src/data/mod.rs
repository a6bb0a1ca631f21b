//! Queue pairs, and the work that passes through them. Nothing here knows how a connection is made.
//!
//! [`post`] and [`complete`] are the data path. [`endpoint`] makes a queue pair, and [`ending`] stops it.

mod bind;
mod complete;
mod cq_set;
pub mod dense_map;
pub mod ending;
pub mod endpoint;
mod endpoints;
mod events;
mod post;
mod routes;
mod send_queue;
mod srq;
mod wr_id;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use rudapl_core::Qp;
use rudapl_provider::OpenError;
use rustc_hash::FxHashMap;

use self::cq_set::CqSet;
use self::dense_map::DenseMap;
use self::endpoints::Endpoints;
use self::routes::Routes;
use self::srq::SrqState;
use crate::device::async_events::AsyncEvents;
use crate::device::capabilities::count;
use crate::device::driver::Driver;
use crate::device::errors::failure;
use crate::device::port::Port;
use crate::device::settings::Settings;
use crate::memory::MemoryTables;
use crate::sys::{Batch, CqChannel, SpareWr};

/// The queue pairs, SRQs and completion queues of one DAT device.
pub struct Queues {
    pub endpoints: Endpoints,
    /// By their queue pairs' numbers, which is all that SRQ completions and asynchronous events have.
    by_number: FxHashMap<u32, Qp>,
    cqs: CqSet,
    batch: Batch,
    spare_request: SpareWr,
    srqs: DenseMap<SrqState>,
    /// How many SRQs may have more buffers than the device has room for. While any may, the completions of all SRQs take
    /// the general path, which posts the waiting ones.
    overflowing_srqs: u32,
    routes: Routes,
    pub memory: Arc<MemoryTables>,
    /// The connections that seem to be over, each with the time at which core is told.
    endings: BTreeSet<(Instant, Qp)>,
    async_events: AsyncEvents,
    pub port: Port,
    pub settings: Settings,
    /// Whether the driver sends the last-WQE event, once that is known.
    sends_last_wqe: Option<bool>,
    /// The adapter is gone or dead, and is not waited for.
    pub failed: bool,
}

impl Queues {
    /// The queues of an IA's default device. Its datagram endpoints will use `qkey`.
    pub fn new(
        port: Port,
        memory: Arc<MemoryTables>,
        settings: Settings,
        qkey: u32,
    ) -> Result<Self, OpenError> {
        let events =
            AsyncEvents::new(&port.context).map_err(|error| failure("watch the device's events", error))?;
        Self::with_events(port, memory, settings, qkey, events, 0)
    }

    /// The queues of another device of the same IA, with room for `completions` from the start.
    pub fn add_device(&self, completions: u32) -> Result<Self, OpenError> {
        if self.failed {
            return Err(OpenError::Unavailable(format!("{} has failed", self.port.device_name)));
        }
        let events =
            self.async_events.another().map_err(|error| failure("watch the device's events", error))?;
        Self::with_events(
            self.port.clone(),
            self.memory.clone(),
            self.settings,
            self.routes.qkey,
            events,
            completions,
        )
    }

    fn with_events(
        port: Port,
        memory: Arc<MemoryTables>,
        settings: Settings,
        qkey: u32,
        async_events: AsyncEvents,
        completions: u32,
    ) -> Result<Self, OpenError> {
        let (largest, tells_solicited) = (count(port.device.max_cqe), port.driver != Driver::Siw);
        let cqs = CqChannel::new(&port.context, async_events.owner())
            .and_then(|notifications| CqSet::new(notifications, completions, largest, tells_solicited))
            .map_err(|error| failure("make a completion queue", error))?;
        Ok(Self {
            endpoints: Endpoints::new(),
            by_number: FxHashMap::default(),
            cqs,
            batch: Batch::new(),
            spare_request: SpareWr::new(),
            srqs: DenseMap::new(),
            overflowing_srqs: 0,
            routes: Routes::new(qkey),
            memory,
            endings: BTreeSet::new(),
            async_events,
            port,
            settings,
            sends_last_wqe: None,
            failed: false,
        })
    }
}
