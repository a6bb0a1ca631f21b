//! Shared receive queues.

use std::sync::Arc;

use rdma_sys::ibv_device_cap_flags;
use rudapl_core::{Refusal, SrqId, Zone};

use crate::adapter::Verbs;
use crate::cq_set::Owner;
use crate::shortage::refuse;
use crate::sys::{AsyncEvent, Cq, Srq};

/// An SRQ, with the queue that its buffers complete on.
pub struct SharedQueue {
    pub srq: Arc<Srq>,
    pub cq: Arc<Cq>,
    /// What both have room for.
    pub depth: u32,
}

impl Verbs {
    pub(crate) fn create_srq(
        &mut self,
        id: SrqId,
        zone: Zone,
        depth: u32,
        segments: u32,
    ) -> Result<(), Refusal> {
        let cannot = |error| refuse(&format!("make an SRQ for {depth} buffers"), error);
        let (srq, depth) =
            Srq::new(&self.memory.pd(zone), self.inbox.owner(), id, depth, segments).map_err(cannot)?;
        let depth = depth.min(self.cqs.largest());
        let cq = self.cqs.dedicate(depth, Owner { srq: Some(id), ..Owner::default() }).map_err(cannot)?;
        self.srqs.insert(id, SharedQueue { srq: Arc::new(srq), cq, depth });
        Ok(())
    }

    /// Only ever grows: core enforces the exact depth.
    pub(crate) fn resize_srq(&mut self, id: SrqId, depth: u32) -> Result<(), Refusal> {
        let Some(queue) = self.srqs.get_mut(id).filter(|queue| queue.depth < depth) else { return Ok(()) };
        if self.port.device.device_cap_flags & ibv_device_cap_flags::IBV_DEVICE_SRQ_RESIZE.0 == 0 {
            log::error!(
                "{} cannot grow an SRQ, and this one has room for {}",
                self.port.device_name,
                queue.depth
            );
            return Err(Refusal::Unsupported);
        }
        let grown = self.cqs.resize_for(id, depth).and_then(|()| queue.srq.resize(depth));
        grown.map_err(|error| refuse(&format!("grow an SRQ to {depth} buffers"), error))?;
        queue.depth = depth;
        Ok(())
    }

    pub(crate) fn free_srq(&mut self, id: SrqId) {
        if let Some(queue) = self.srqs.remove(id) {
            self.cqs.release(&queue.cq, 0);
        }
        self.inbox.forget(&[AsyncEvent::SrqFailed(id)]);
    }
}
