//! Hands core's requests and Recvs to the device.

use std::io;
use std::time::Duration;

use rudapl_core::{Fault, Host, Op, Plain, Qp, Request, Segment};

use crate::data::Queues;
use crate::data::ending::IWARP_GRACE;
use crate::data::endpoint::Endpoint;
use crate::data::routes::Routes;
use crate::data::wr_id::WrId;
use crate::sys::SendWr;

/// Why the next request has not been posted.
pub enum Obstacle {
    /// It waits for earlier work to complete.
    Busy,
    /// It fails, and all before it have succeeded.
    Fails(Fault),
    /// It is complete without the device.
    Needless,
    /// The device has refused it.
    Refused(io::Error),
}

impl From<io::Error> for Obstacle {
    fn from(error: io::Error) -> Self {
        Self::Refused(error)
    }
}

/// The segments of a Read or a Recv. A driver that refuses one with none gets an empty one.
#[inline(always)]
pub fn sink(segments: &[Segment], needs_a_segment: bool) -> &[Segment] {
    const NOTHING: &[Segment] = &[Segment { address: 0, length: 0, key: 0 }];
    if segments.is_empty() && needs_a_segment { NOTHING } else { segments }
}

impl Queues {
    /// Posts the requests that the device does not have yet, as far as it can take them.
    #[inline(always)]
    pub fn posted(&mut self, host: &mut Host, qp: Qp) {
        let Some(endpoint) = self.endpoints.get_mut(qp).filter(|endpoint| !endpoint.symptoms.stopped) else {
            return;
        };
        let waited = std::mem::take(&mut endpoint.backlog);
        while let Some(request) = host.request(qp, endpoint.sends.posted()) {
            let posted = match &request.op {
                Op::Bind(bind) => {
                    let posted = endpoint.post_bind(&self.memory, bind);
                    host.watch_always();
                    posted
                }
                _ if request.fenced && endpoint.fences_by_waiting => {
                    endpoint.post_when_idle(request, &mut self.routes)
                }
                _ => endpoint.post_transfer(request, request.fenced, waited, &mut self.routes),
            };
            match posted {
                Ok(()) => {}
                Err(Obstacle::Needless) => host.completed(qp, endpoint.sends.completed()),
                Err(obstacle) => return self.obstructed(host, qp, obstacle),
            }
        }
        if endpoint.draining {
            self.mark_end(host, qp);
        }
        self.endpoints.update_is_plain(qp);
    }

    #[cold]
    fn obstructed(&mut self, host: &mut Host, qp: Qp, obstacle: Obstacle) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        let seq = endpoint.sends.posted();
        host.watch_always();
        match obstacle {
            Obstacle::Busy => {
                endpoint.backlog = true;
                if !endpoint.sends.awaits_completion() {
                    self.mark_end(host, qp);
                }
            }
            Obstacle::Fails(fault) => {
                endpoint.symptoms.stopped = true;
                host.failed(qp, seq, fault);
            }
            Obstacle::Needless => {}
            Obstacle::Refused(error) => {
                endpoint.symptoms.failed_request = Some((seq, Fault::LocalEp));
                self.refused(host, qp, &error);
            }
        }
    }

    /// [`Queues::posted`], off the fast path.
    #[inline(never)]
    pub fn resume(&mut self, host: &mut Host, qp: Qp) {
        self.posted(host, qp);
    }

    /// Makes sure that a completion follows the requests posted so far.
    #[cold]
    fn mark_end(&mut self, host: &mut Host, qp: Qp) {
        let Some(endpoint) = self.endpoints.get_mut(qp) else { return };
        host.watch_always();
        if endpoint.sends.needs_marker() && endpoint.sends.has_internal() {
            endpoint.backlog = true;
            return;
        }
        endpoint.draining &= endpoint.backlog;
        if let Err(error) = endpoint.post_marker() {
            self.refused(host, qp, &error);
        }
    }

    /// An iWARP device refuses work once its peer has left, and says why only later.
    #[cold]
    fn refused(&mut self, host: &mut Host, qp: Qp, error: &io::Error) {
        log::warn!("EP {qp}: the device has refused a post: {error}");
        self.schedule_ending(host, qp, if self.port.is_iwarp { IWARP_GRACE } else { Duration::ZERO });
    }

    /// Core waits for every posted request, so the unsignalled ones need a marker behind them.
    pub fn drain(&mut self, host: &mut Host, qp: Qp) {
        if let Some(endpoint) = self.endpoints.get_mut(qp) {
            endpoint.draining = true;
            self.resume(host, qp);
        }
    }

    /// Posts a simple Send or Write at once, on a plain endpoint. There the device has all the earlier requests.
    #[inline(always)]
    pub fn post_now(&mut self, qp: Qp, seq: u64, request: Plain) -> bool {
        let Some(Endpoint { sends, pair, max_inline, .. }) = self.endpoints.plain(qp) else { return false };
        debug_assert_eq!(sends.posted(), seq);
        if !sends.has_room() {
            return false;
        }
        let (segment, signalled) = (request.source.segment(), sends.must_signal(request.suppressed));
        let id = WrId::Request(qp, sends.posted() as u32).pack();
        let work = self.spare_request.renew(id, std::slice::from_ref(&segment));
        match request.remote {
            Some(remote) => work.write(remote, None),
            None => work.send(None),
        };
        // SAFETY: core has just checked the segment against its LMR.
        unsafe { work.inline(request.is_direct && segment.length <= *max_inline) };
        pair.post(work.signalled(signalled)).inspect(|()| sends.add(signalled)).is_ok()
    }

    /// Posts a Recv of one segment at once, on a plain endpoint. There the device has all the earlier Recvs.
    #[inline(always)]
    pub fn recv_now(&mut self, qp: Qp, count: usize, segment: &Segment) -> bool {
        let Some(endpoint) = self.endpoints.plain(qp) else { return false };
        debug_assert_eq!(endpoint.recvs as usize + 1, count);
        endpoint.recvs < endpoint.recv_slots && endpoint.post_recv(std::slice::from_ref(segment)).is_ok()
    }

    /// Posts the Recvs that the device does not have yet, as far as it can take them.
    #[inline(never)]
    pub fn recv_posted(&mut self, host: &mut Host, qp: Qp) {
        let Some(endpoint) = self.endpoints.get_mut(qp).filter(|endpoint| !endpoint.symptoms.stopped) else {
            return;
        };
        let posted = {
            let mut recvs = host.recvs(qp);
            match (recvs.len() - endpoint.recvs as usize, recvs.next_back()) {
                (1, Some(newest)) if endpoint.recvs < endpoint.recv_slots => {
                    endpoint.post_recv(newest.segments())
                }
                (0, _) => Ok(()),
                _ => endpoint.post_waiting_recvs(host),
            }
        };
        endpoint.recvs_wait = host.recvs(qp).len() > endpoint.recvs as usize;
        if endpoint.recvs_wait {
            host.watch_always();
        }
        if let Err(error) = posted {
            self.refused(host, qp, &error);
        }
        self.endpoints.update_is_plain(qp);
    }
}

impl Endpoint {
    /// Implements a fence by waiting for the send queue to empty. Soft-RoCE's own fence can hang: when it resends a
    /// fenced request it also waits for the Reads behind it (`rxe_wqe_is_fenced` in `rxe_req.c`). On iWARP,
    /// siw refuses a fenced Read, and cxgb4 ignores the fence of a Write (`c4iw_post_send`).
    #[cold]
    fn post_when_idle(&mut self, request: &Request, routes: &mut Routes) -> Result<(), Obstacle> {
        if !self.sends.is_idle() {
            return Err(Obstacle::Busy);
        }
        self.post_transfer(request, false, true, routes)
    }

    #[inline(always)]
    fn post_transfer(
        &mut self,
        request: &Request,
        fenced: bool,
        waited: bool,
        routes: &mut Routes,
    ) -> Result<(), Obstacle> {
        if !self.sends.has_room() {
            return Err(Obstacle::Busy);
        }
        let Request { op, buffer, suppressed, .. } = request;
        let mut segments = buffer.segments();
        let fetches = matches!(op, Op::Read { .. } | Op::FetchAdd { .. } | Op::CompareSwap { .. });
        if fetches {
            if self.reads.1 == 0 {
                return Err(self.forbid_read());
            }
            segments = sink(segments, self.needs_a_segment);
        }
        let mut work = SendWr::new(WrId::Request(self.qp, self.sends.posted() as u32).pack(), segments);
        match *op {
            Op::Send { invalidate, .. } => work.send(invalidate),
            Op::Write { remote, immediate } => work.write(remote, immediate),
            Op::Read { remote } => work.read(remote),
            Op::FetchAdd { remote, add } => work.atomic(remote, add, None),
            Op::CompareSwap { remote, compare, swap } => work.atomic(remote, compare, Some(swap)),
            Op::SendTo(to) => {
                let qkey = routes.qkey;
                work.send_to(routes.handle(to.route, self.pair.pd())?, to.qpn, qkey)
            }
            Op::Bind(_) => unreachable!("a bind is not a transfer"),
        };
        let signalled = self.sends.must_signal(*suppressed);
        // A fenced request may be sending what an earlier Read has yet to bring.
        let small = (1..=self.max_inline).contains(&buffer.length()) && !fetches && !fenced;
        // SAFETY: unless the request has waited, core has just checked its segments against their LMRs.
        unsafe { work.inline(small && buffer.is_direct() && !waited) };
        self.pair.post(work.signalled(signalled).fenced(fenced).solicited(request.solicited))?;
        self.sends.add(signalled);
        Ok(())
    }

    /// With no Reads allowed, a device would hold this one for ever (EP-36).
    #[cold]
    fn forbid_read(&self) -> Obstacle {
        if !self.sends.is_idle() {
            return Obstacle::Busy;
        }
        log::error!("EP {}: the peer allows no RDMA Read or atomic: its max_rdma_read_in is 0", self.qp);
        Obstacle::Fails(Fault::RemoteResponder)
    }

    /// Follows unsignalled requests with a signalled, empty RDMA Write, which the peer does not notice.
    pub fn post_marker(&mut self) -> io::Result<()> {
        if self.sends.needs_marker() {
            let id = WrId::Internal(self.qp, self.sends.posted() as u32);
            self.pair.post(SendWr::new(id.pack(), &[]).signalled(true))?;
            self.sends.add_internal();
        }
        Ok(())
    }

    #[inline(always)]
    fn post_recv(&mut self, segments: &[Segment]) -> io::Result<()> {
        self.pair.post_recv(WrId::Recv(self.qp).pack(), sink(segments, self.needs_a_segment))?;
        self.recvs += 1;
        Ok(())
    }

    /// Posts waiting Recvs, but only once the queue is half empty: finding them takes a walk through core's list.
    #[cold]
    fn post_waiting_recvs(&mut self, host: &Host) -> io::Result<()> {
        if self.recvs > self.recv_slots / 2 {
            return Ok(());
        }
        let mut waiting = host.recvs(self.qp).take(self.recv_slots as usize).skip(self.recvs as usize);
        waiting.try_for_each(|buffer| self.post_recv(buffer.segments()))
    }
}
