//! An endpoint's queue pair, and how it is made.

use std::io;
use std::iter::successors;
use std::sync::Arc;

use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::{ibv_qp_attr, ibv_qp_cap, ibv_qp_state, ibv_qp_type};
use rudapl_core::{Host, Qp, QueueSpec, Refusal, SrqId, Window};

use crate::data::Queues;
use crate::data::bind::BindStep;
use crate::data::cq_set::Solicited;
use crate::data::ending::Symptoms;
use crate::data::send_queue::{SPARE_SLOTS, SendQueue};
use crate::device::capabilities::count;
use crate::device::driver::Driver;
use crate::device::errors::refuse;
use crate::sys::{Cq, QpInit, QueuePair, WorkCompletion, Zeroed};

/// More outstanding requests than this make no link faster, and a queue's memory is pinned.
const DEEPEST_SEND_QUEUE: u32 = 4096;

/// A queue that the device refuses is halved, down to this depth.
const SHALLOWEST_QUEUE: u32 = 16;

/// What we keep for an endpoint from its connect or accept to its close.
pub struct Endpoint {
    pub qp: Qp,
    pub pair: QueuePair,
    pub number: u32,
    pub kind: Kind,
    pub phase: Phase,
    pub sends: SendQueue,
    pub max_inline: u32,
    /// A fenced request waits here for the earlier ones, because the device's fence is not to be trusted.
    pub fences_by_waiting: bool,
    /// The device refuses a Read or a Recv with no segment.
    pub needs_a_segment: bool,
    /// Requests, or a marker, wait for a completion before they can be posted.
    pub backlog: bool,
    /// Core waits for the requests that have no completion of their own.
    pub draining: bool,
    pub recv_slots: u32,
    /// How many of core's Recvs the device has.
    pub recvs: u32,
    /// Core has more, for which the device had no room.
    pub recvs_wait: bool,
    pub srq: Option<SrqId>,
    /// The Reads in and out that it asks for; once connected, that it has.
    pub reads: (u8, u8),
    /// The part of a bind that the device is carrying out.
    pub binding: Option<BindStep>,
    /// The type 2 windows that it may own.
    pub windows: Vec<Window>,
    /// Recvs that completed in [`Phase::Requested`].
    pub held: Vec<WorkCompletion>,
    pub symptoms: Symptoms,
    /// The shared completion queue that it uses, and how many entries it has reserved there.
    pub reservation: (Arc<Cq>, u32),
    /// Where its Recvs complete, if it waits for solicited messages.
    pub solicited_cq: Option<Arc<Cq>>,
}

/// Which transport the queue pair speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// InfiniBand's reliable connection, also on RoCE.
    Rc,
    Iwarp,
    Ud,
}

/// How far the handshake has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No message can arrive yet.
    Connecting,
    /// iWARP's request is out, and the device will connect the queue pair by itself.
    Requested,
    Accepted,
    Established,
}

impl Queues {
    /// Makes a queue pair that is ready for Recvs.
    pub fn create_endpoint(
        &mut self,
        qp: Qp,
        spec: &QueueSpec,
        kind: Kind,
    ) -> Result<&mut Endpoint, Refusal> {
        let deepest = count(self.port.device.max_qp_wr).min(self.settings.max_depth);
        let half = self.cqs.largest() / 2;
        let capacity = ibv_qp_cap {
            max_send_wr: (spec.max_requests + SPARE_SLOTS).min(deepest).min(DEEPEST_SEND_QUEUE).min(half),
            max_recv_wr: spec.max_recvs.min(deepest).min(half),
            max_send_sge: spec.max_request_segments,
            max_recv_sge: spec.max_recv_segments,
            max_inline_data: self.settings.max_inline,
        };
        let (sends, recvs) = (capacity.max_send_wr, capacity.max_recv_wr);
        let cannot =
            |error| refuse(&format!("make a queue pair for {sends} requests and {recvs} Recvs"), error);
        let cq = self.cqs.reserve(sends + recvs).map_err(cannot)?;
        let solicited_cq = spec.solicited_wait.then(|| self.create_solicited_cq(qp, spec, recvs)).transpose();
        let solicited_cq =
            solicited_cq.map_err(cannot).inspect_err(|_| self.cqs.release(&cq, sends + recvs))?;
        let made = self.create_pair(spec, kind, &cq, solicited_cq.as_ref(), capacity);
        let (pair, given) = made.map_err(cannot).inspect_err(|_| {
            self.cqs.release(&cq, sends + recvs);
            solicited_cq.iter().for_each(|cq| self.cqs.release(cq, 0));
        })?;
        let (number, driver) = (pair.number(), self.port.driver);
        // The device may give more than was reserved in the completion queue.
        let (send_slots, recv_slots) = (given.max_send_wr.min(sends), given.max_recv_wr.min(recvs));
        // The marker behind unsignalled requests is an empty RDMA Write, which only InfiniBand's RC is sure to take.
        let is_selective = kind == Kind::Rc && !driver.blames_oldest_request();
        log::debug!(
            "EP {qp} has queue pair {number}: {send_slots} requests, {recv_slots} Recvs, {} bytes inline",
            given.max_inline_data
        );
        self.by_number.insert(number, qp);
        if let Some(cq) = solicited_cq.as_ref().filter(|_| spec.srq.is_some() || recv_slots < spec.max_recvs)
        {
            self.cqs.keep_polling(cq);
        }
        let endpoint = Endpoint {
            qp,
            pair,
            number,
            kind,
            phase: Phase::Connecting,
            sends: SendQueue::new(send_slots - SPARE_SLOTS, is_selective),
            max_inline: if self.settings.max_inline == 0 { 0 } else { given.max_inline_data },
            fences_by_waiting: kind == Kind::Iwarp || driver == Driver::SoftRoce,
            needs_a_segment: driver.needs_a_segment(),
            backlog: false,
            draining: false,
            recv_slots,
            recvs: 0,
            recvs_wait: false,
            srq: spec.srq,
            reads: (spec.max_reads_in as u8, spec.max_reads_out as u8),
            binding: None,
            windows: Vec::new(),
            held: Vec::new(),
            symptoms: Symptoms::default(),
            reservation: (cq, sends + recvs),
            solicited_cq,
        };
        Ok(self.endpoints.insert(qp, endpoint))
    }

    /// Gives a new endpoint the Recvs that were posted before it had queues.
    pub fn start_endpoint(&mut self, host: &mut Host, qp: Qp) {
        self.recv_posted(host, qp);
        if self.cqs.needs_polling() {
            host.rearm();
        }
    }

    /// The handshake has finished. `data` is the acceptor's, on the active side.
    pub fn established(&mut self, host: &mut Host, qp: Qp, data: &[u8]) {
        host.established(qp, data);
        self.report_held(host, qp, Phase::Established);
    }

    fn create_solicited_cq(&mut self, qp: Qp, spec: &QueueSpec, recvs: u32) -> io::Result<Arc<Cq>> {
        let size = spec.srq.and_then(|srq| self.srqs.get_mut(srq)).map_or(recvs, |shared| shared.depth);
        self.cqs.dedicate(size, Solicited { qp, srq: spec.srq })
    }

    fn create_pair(
        &mut self,
        spec: &QueueSpec,
        kind: Kind,
        cq: &Arc<Cq>,
        solicited_cq: Option<&Arc<Cq>>,
        capacity: ibv_qp_cap,
    ) -> io::Result<(QueuePair, ibv_qp_cap)> {
        let shared = spec.srq.and_then(|srq| self.srqs.get_mut(srq));
        let shared = shared.as_deref();
        let mut init = QpInit {
            kind: if kind == Kind::Ud { ibv_qp_type::IBV_QPT_UD } else { ibv_qp_type::IBV_QPT_RC },
            owner: self.async_events.owner(),
            posts_by_write: self.port.driver.posts_by_write(),
            create: self.port.create_without_scatter.filter(|_| kind == Kind::Rc),
            pd: &self.memory.pd(spec.zone),
            send_cq: cq,
            recv_cq: solicited_cq.or(shared.map(|shared| &shared.cq)).unwrap_or(cq),
            srq: shared.map(|shared| &shared.srq),
            capacity,
        };
        let mut sizes = smaller_sizes(capacity, kind != Kind::Iwarp);
        let pair = loop {
            match (QueuePair::new(&mut init), sizes.next()) {
                (Err(_), Some(smaller)) => init.capacity = smaller,
                (result, _) => break result?,
            }
        };
        let attributes = ibv_qp_attr {
            qp_state: ibv_qp_state::IBV_QPS_INIT,
            pkey_index: self.port.pkey_index,
            port_num: self.port.number,
            qkey: self.routes.qkey,
            ..Zeroed::zeroed()
        };
        let mask = match kind {
            Kind::Rc => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS,
            Kind::Iwarp => Mask::IBV_QP_ACCESS_FLAGS,
            Kind::Ud => Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY,
        };
        pair.modify(attributes, mask | Mask::IBV_QP_STATE | Mask::IBV_QP_PORT)?;
        Ok((pair, init.capacity))
    }
}

/// The sizes to try, in order, when a device refuses `wanted`.
///
/// Verbs do not report how much inline data a device takes, and the limits that they do report cannot always be had
/// together: on mlx5 more segments leave room for fewer requests (`mlx5_calc_sq_size`). Drivers do not agree on the
/// error number either. What does not fit waits in core, but on iWARP a Recv that waited would be too late.
fn smaller_sizes(wanted: ibv_qp_cap, may_halve_recvs: bool) -> impl Iterator<Item = ibv_qp_cap> {
    let half = |depth: u32| (depth / 2).max(SHALLOWEST_QUEUE).min(depth);
    let depths = successors(Some((wanted.max_send_wr, wanted.max_recv_wr)), move |&(sends, recvs)| {
        Some((half(sends), if may_halve_recvs { half(recvs) } else { recvs }))
            .filter(|&next| next != (sends, recvs))
    });
    let sizes = depths.flat_map(move |(max_send_wr, max_recv_wr)| {
        successors(Some(wanted.max_inline_data), |&bytes| (bytes > 0).then_some(bytes / 32 * 16))
            .map(move |max_inline_data| ibv_qp_cap { max_send_wr, max_recv_wr, max_inline_data, ..wanted })
    });
    sizes.skip(1)
}

#[cfg(test)]
mod tests {
    use rdma_sys::ibv_qp_cap;

    use super::smaller_sizes;

    #[test]
    fn inline_data_goes_before_depth_and_iwarp_keeps_its_recvs() {
        let wanted = ibv_qp_cap {
            max_send_wr: 40,
            max_recv_wr: 20,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 16,
        };
        let sizes = |halve| -> Vec<_> {
            smaller_sizes(wanted, halve)
                .map(|it| (it.max_send_wr, it.max_recv_wr, it.max_inline_data))
                .collect()
        };
        assert_eq!(sizes(true), [(40, 20, 0), (20, 16, 16), (20, 16, 0), (16, 16, 16), (16, 16, 0)]);
        assert!(sizes(false).iter().all(|&(_, recvs, _)| recvs == 20));
    }
}
