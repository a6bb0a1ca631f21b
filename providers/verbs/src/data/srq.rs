//! Shared receive queues.
//!
//! Many devices cannot grow one. On InfiniBand and RoCE a message waits for a buffer, so those that the device has no
//! room for wait here, and follow as others complete.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rudapl_core::{Buffer, Host, Refusal, SrqId, Zone};

use crate::data::Queues;
use crate::data::post::sink;
use crate::data::wr_id::WrId;
use crate::device::capabilities::{count, grows_srqs};
use crate::device::errors::refuse;
use crate::sys::{AsyncEvent, Cq, Srq};

/// The least room of an SRQ that the device cannot grow.
const LEAST_FIXED_DEPTH: u32 = 255;

/// An SRQ, with the queue that its buffers complete on.
pub struct SrqState {
    pub srq: Arc<Srq>,
    pub cq: Arc<Cq>,
    /// What the SRQ has room for, and has reserved in the queue.
    pub depth: u32,
    /// See [`sink`].
    needs_a_segment: bool,
    /// Set from when core first allows more buffers than the device has room for.
    overflow: Option<Overflow>,
}

#[derive(Default)]
struct Overflow {
    /// How many buffers the device has.
    posted: u32,
    /// The others, with their tokens.
    waiting: VecDeque<(u32, Buffer)>,
}

impl SrqState {
    #[inline(always)]
    fn post(&self, id: SrqId, token: u32, buffer: &Buffer) -> io::Result<()> {
        self.srq.post(WrId::SrqRecv(id, token).pack(), sink(buffer.segments(), self.needs_a_segment))
    }

    /// Posts a buffer if the device has room, and otherwise keeps it.
    #[cold]
    fn post_or_keep(&mut self, id: SrqId, token: u32, buffer: &Buffer) -> io::Result<()> {
        if let Some(overflow) = self.overflow.as_mut().filter(|overflow| overflow.posted >= self.depth) {
            overflow.waiting.push_back((token, buffer.clone()));
            return Ok(());
        }
        self.post(id, token, buffer)?;
        self.overflow.iter_mut().for_each(|overflow| overflow.posted += 1);
        Ok(())
    }

    /// Posts the waiting buffers that the device has room for.
    #[cold]
    fn top_up(&mut self, id: SrqId) -> io::Result<()> {
        while let Some(overflow) = self.overflow.as_mut().filter(|overflow| overflow.posted < self.depth)
            && let Some((token, buffer)) = overflow.waiting.pop_front()
        {
            self.post_or_keep(id, token, &buffer)?;
        }
        Ok(())
    }
}

impl Queues {
    pub fn srq_create(&mut self, id: SrqId, zone: Zone, depth: u32, segments: u32) -> Result<(), Refusal> {
        let cannot = |error| refuse(&format!("make an SRQ for {depth} buffers"), error);
        let least = if grows_srqs(&self.port) { 0 } else { LEAST_FIXED_DEPTH };
        let room = self.srq_room(depth.max(least));
        let (srq, room) =
            Srq::new(&self.memory.pd(zone), self.async_events.owner(), id, room, segments).map_err(cannot)?;
        let (room, needs_a_segment) = (room.min(self.cqs.largest()), self.port.driver.needs_a_segment());
        let cq = self.cqs.reserve_for_srq(room).map_err(cannot)?;
        self.srqs
            .insert(id, SrqState { srq: Arc::new(srq), cq, depth: room, needs_a_segment, overflow: None });
        self.srq_set_depth(id, depth, 0);
        Ok(())
    }

    /// How many of `depth` buffers to make room for on the device.
    fn srq_room(&self, depth: u32) -> u32 {
        let chosen = if self.port.is_iwarp { u32::MAX } else { self.settings.max_depth };
        depth.min(chosen).min(count(self.port.device.max_srq_wr))
    }

    /// Only ever grows: core enforces the exact depth.
    pub fn srq_resize(&mut self, id: SrqId, depth: u32) -> Result<(), Refusal> {
        let depth = self.srq_room(depth);
        let Some(queue) = self.srqs.get_mut(id).filter(|queue| queue.depth < depth) else { return Ok(()) };
        if grows_srqs(&self.port) {
            let cannot = |error| refuse(&format!("grow an SRQ to {depth} buffers"), error);
            let added = self.cqs.reserve_more(&queue.cq, depth - queue.depth).map_err(cannot)?;
            let grown = queue.depth + added;
            let resized = self.cqs.resize_dedicated(id, grown).and_then(|()| queue.srq.resize(grown));
            resized.map_err(cannot).inspect_err(|_| self.cqs.reserve_fewer(&queue.cq, added))?;
            queue.depth = grown;
        }
        if self.port.is_iwarp && queue.depth < depth {
            let name = &self.port.device_name;
            rudapl_provider::log_cause(format_args!(
                "{name} cannot grow an SRQ, and this one has room for {}",
                queue.depth
            ));
            return Err(Refusal::Unsupported);
        }
        Ok(())
    }

    /// Core allows `depth` buffers from now on, and the device has `available`. Says whether some may have to wait here.
    pub fn srq_set_depth(&mut self, id: SrqId, depth: u32, available: u32) -> bool {
        let Some(queue) = self.srqs.get_mut(id).filter(|queue| queue.depth < depth) else { return false };
        self.overflowing_srqs += u32::from(queue.overflow.is_none());
        queue.overflow.get_or_insert_with(|| Overflow { posted: available, ..Overflow::default() });
        true
    }

    /// Gives a buffer to the device, or keeps it until the device has room.
    #[inline(always)]
    pub fn srq_post(&mut self, id: SrqId, token: u32, buffer: &Buffer) -> Result<(), Refusal> {
        let queue = self.srqs.get_mut(id).ok_or(Refusal::Resources)?;
        let posted = if queue.overflow.is_none() {
            queue.post(id, token, buffer)
        } else {
            queue.post_or_keep(id, token, buffer)
        };
        posted.map_err(|error| refuse("post to an SRQ", error))
    }

    /// One of the SRQ's buffers has completed.
    pub fn srq_buffer_completed(&mut self, host: &mut Host, id: SrqId) {
        let Some(queue) = self.srqs.get_mut(id) else { return };
        let Some(overflow) = &mut queue.overflow else { return };
        overflow.posted -= 1;
        if let Err(error) = queue.top_up(id) {
            log::error!("SRQ {id}: the device has refused a buffer: {error}");
            host.srq_failed(id);
        }
    }

    pub fn srq_free(&mut self, id: SrqId) {
        if let Some(queue) = self.srqs.remove(id) {
            self.cqs.release_for_srq(&queue.cq, queue.depth);
            self.overflowing_srqs -= u32::from(queue.overflow.is_some());
        }
        self.async_events.forget(&[AsyncEvent::SrqFailed(id)]);
    }
}
