//! A transport that connects the endpoints of its own device. With `DEVICE` it behaves as verbs does, and otherwise as
//! shared memory does.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Instant;

use rudapl_core::{
    Armed, Arrival, Buffer, Claim, Close, Ending, Fault, Host, Incoming, ListenerId, Op, Plain, Qp,
    QueueSpec, Refusal, Remote, RequestId, Segment, Source, SrqId, Success, Transport,
};

use crate::common::Outcome;

/// How many Sends software takes before the peer has a Recv.
const RING: usize = 2;

/// What the connection manager reports in the next `service`.
type Report = Box<dyn FnOnce(&mut Host) + Send>;

/// An entry of a device's completion queue.
#[derive(Clone, Copy)]
enum Completion {
    Requests { qp: Qp, end: u64 },
    Recv { qp: Qp, token: Option<u32>, length: u32 },
}

#[derive(Default)]
struct End {
    peer: Option<Qp>,
    has_srq: bool,
    /// The number of the next request to carry out.
    next: u64,
    /// On a device: the number of the oldest request that has not been reported.
    reported: u64,
    /// In software: the Sends that wait here for a Recv.
    ring: VecDeque<(u32, Arrival)>,
    /// On a device: how many Recvs are filled and not yet reported.
    filled: usize,
}

#[derive(Default)]
pub struct Network<const DEVICE: bool> {
    listeners: BTreeMap<u16, ListenerId>,
    ends: BTreeMap<Qp, End>,
    /// Each with the endpoint that it is about.
    reports: VecDeque<(Qp, Report)>,
    /// A device's completion queue, and the buffers of its one SRQ.
    completions: VecDeque<Completion>,
    tokens: VecDeque<u32>,
    /// No packet gets through.
    pub is_down: bool,
    pub offers_short_cuts: bool,
    pub short_cuts_taken: u32,
}

impl<const DEVICE: bool> Network<DEVICE> {
    fn report(&mut self, qp: Qp, report: impl FnOnce(&mut Host) + Send + 'static) {
        self.reports.push_back((qp, Box::new(report)));
    }

    /// A device carries out what has been posted. It does so between the program's calls.
    pub fn run_device(&mut self, host: &mut Host) {
        Vec::from_iter(self.ends.keys().copied()).into_iter().for_each(|qp| self.carry_out(host, qp));
    }

    fn carry_out(&mut self, host: &mut Host, qp: Qp) {
        while let End { peer: Some(peer), next, .. } = self.ends[&qp]
            && let Some(request) = host.request(qp, next).filter(|_| !self.is_down && !host.is_ending(qp))
        {
            if !host.is_intact(&request.buffer) {
                if DEVICE {
                    self.poll(host);
                }
                return host.failed(qp, next, Fault::LocalProtection);
            }
            let (length, is_signalled) = (request.buffer.length(), !request.suppressed || next % 3 == 2);
            if let Op::Send { invalidate } = request.op
                && !self.send(Some(host), peer, length, invalidate.map_or(Arrival::Send, Arrival::Invalidate))
            {
                return;
            }
            self.ends.entry(qp).and_modify(|end| end.next += 1);
            match DEVICE {
                true => self
                    .completions
                    .extend(is_signalled.then_some(Completion::Requests { qp, end: next + 1 })),
                false => host.completed(qp, next + 1),
            }
        }
    }

    /// Says whether the message has been taken.
    fn send(&mut self, host: Option<&Host>, qp: Qp, length: u32, arrival: Arrival) -> bool {
        let Some(end) = self.ends.get_mut(&qp) else { return false };
        if !DEVICE {
            return (end.ring.len() < RING).then(|| end.ring.push_back((length, arrival))).is_some();
        }
        let token = end.has_srq.then(|| self.tokens.pop_front()).flatten();
        let has_recv =
            token.is_some() || (!end.has_srq && host.is_some_and(|host| host.recvs(qp).len() > end.filled));
        end.filled += usize::from(has_recv);
        self.completions.extend(has_recv.then_some(Completion::Recv { qp, token, length }));
        has_recv
    }

    fn next_completion(&mut self) -> Option<Completion> {
        let completion = self.completions.pop_front()?;
        match completion {
            Completion::Recv { qp, .. } => self.ends.entry(qp).and_modify(|end| end.filled -= 1),
            Completion::Requests { qp, end } => self.ends.entry(qp).and_modify(|it| it.reported = end),
        };
        Some(completion)
    }

    /// Software gives the Sends in the ring their Recvs.
    fn deliver(&mut self, host: &mut Host, qp: Qp) {
        let ring = &mut self.ends.get_mut(&qp).unwrap().ring;
        while let Some(&(length, arrival)) = ring.front() {
            let before = ring.len();
            if self.offers_short_cuts && arrival == Arrival::Send {
                host.receive_now::<RING>(qp, |buffer| {
                    let fits =
                        |&(length, arrival): &(u32, _)| arrival == Arrival::Send && length <= buffer.length();
                    ring.front().is_some_and(fits).then(|| ring.pop_front().unwrap().0)
                });
            }
            if ring.len() < before {
                self.short_cuts_taken += 1;
            } else if host.claim(qp) != Claim::Ready {
                return;
            } else if !host.is_intact(host.recv_buffer(qp)) {
                return host.recv_failed(qp, Fault::LocalProtection);
            } else if length > host.recv_buffer(qp).length() {
                return host.recv_failed(qp, Fault::LocalLength);
            } else {
                ring.pop_front();
                host.received(qp, length, arrival, false);
            }
        }
    }

    fn take_short_cut(&mut self) -> bool {
        self.short_cuts_taken += u32::from(self.offers_short_cuts);
        self.offers_short_cuts
    }
}

impl<const DEVICE: bool> Transport for Network<DEVICE> {
    const OFFLOADED: bool = DEVICE;

    fn listen(&mut self, listener: ListenerId, port: u16) -> Outcome<u16> {
        if *self.listeners.entry(port).or_insert(listener) == listener {
            Ok(port)
        } else {
            Err(Refusal::PortInUse)
        }
    }

    fn unlisten(&mut self, listener: ListenerId) {
        self.listeners.retain(|_, other| *other != listener);
    }

    fn connect(&mut self, _: &mut Host, qp: Qp, spec: &QueueSpec, to: SocketAddr, data: &[u8]) -> Outcome {
        self.ends.insert(qp, End { has_srq: spec.srq.is_some(), ..End::default() });
        let (data, id, remote) = (data.to_vec(), qp.into(), (to.ip(), 4000).into());
        match self.listeners.get(&to.port()) {
            _ if self.is_down => {}
            Some(&listener) => self.report(qp, move |host| {
                host.reached(qp, 4000);
                host.requested(Incoming { id, listener, remote, data: &data, datagram: false });
            }),
            None => self.report(qp, move |host| host.ended(qp, Ending::Refused)),
        }
        Ok(())
    }

    fn accept(&mut self, _: &mut Host, request: RequestId, qp: Qp, spec: &QueueSpec, data: &[u8]) -> Outcome {
        let (requester, data) = (request as Qp, data.to_vec());
        let peer = self.ends.get_mut(&requester).map(|end| end.peer = Some(qp)).map(|()| requester);
        self.ends.insert(qp, End { peer, has_srq: spec.srq.is_some(), ..End::default() });
        self.report(requester, move |host| host.established(requester, &data));
        self.report(qp, move |host| {
            if peer.is_some() { host.established(qp, &[]) } else { host.ended(qp, Ending::Refused) }
        });
        Ok(())
    }

    fn reject(&mut self, _: &mut Host, request: RequestId, data: Option<&[u8]>) {
        let (qp, data) = (request as Qp, data.map(<[u8]>::to_vec));
        self.report(qp, move |host| match data {
            Some(data) => host.rejected(qp, &data),
            None => host.ended(qp, Ending::Refused),
        });
    }

    fn close(&mut self, host: &mut Host, qp: Qp, how: Close) {
        if DEVICE {
            self.poll(host);
        }
        self.reports.retain(|(about, _)| *about != qp);
        let Some(peer) = self.ends.remove(&qp).and_then(|end| end.peer) else { return };
        self.ends.entry(peer).and_modify(|end| end.peer = None);
        let ending = if how == Close::Disconnect { Ending::Disconnected } else { Ending::Broken };
        self.report(peer, move |host| host.ended(peer, ending));
    }

    fn finish_now(&mut self, qp: Qp, source: Source, remote: Option<Remote>) -> bool {
        let peer = self.ends[&qp].peer.filter(|_| !DEVICE && self.offers_short_cuts && !self.is_down);
        let is_done = peer.is_some_and(|peer| {
            remote.is_some() || self.send(None, peer, source.segment().length, Arrival::Send)
        });
        self.ends.entry(qp).and_modify(|end| end.next += u64::from(is_done));
        is_done && self.take_short_cut()
    }

    fn post_now(&mut self, _: Qp, _: u64, _: Plain) -> bool {
        self.take_short_cut()
    }

    fn recv_now(&mut self, _: Qp, _: usize, _: &Segment) -> bool {
        self.take_short_cut()
    }

    fn posted(&mut self, host: &mut Host, qp: Qp) {
        if !DEVICE {
            self.carry_out(host, qp);
        }
    }

    fn drain(&mut self, _: &mut Host, qp: Qp) {
        self.completions.extend(DEVICE.then(|| Completion::Requests { qp, end: self.ends[&qp].next }));
    }

    fn recv_posted(&mut self, host: &mut Host, qp: Qp) {
        if !DEVICE {
            self.deliver(host, qp);
        }
    }

    fn srq_post(&mut self, _: SrqId, token: u32, _: &Buffer) -> Outcome {
        self.tokens.push_back(token);
        Ok(())
    }

    fn has_completion(&mut self) -> bool {
        !self.offers_short_cuts || !self.completions.is_empty()
    }

    fn poll_now<R>(&mut self, mut take: impl FnMut(Success) -> Option<R>) -> Option<R> {
        let taken = take(match *self.completions.front().filter(|_| self.offers_short_cuts)? {
            Completion::Requests { qp, end } if end == self.ends.get(&qp)?.reported + 1 => {
                Success::Request { qp }
            }
            Completion::Requests { .. } => return None,
            Completion::Recv { qp, token, length } => Success::Recv { qp, token, length },
        })?;
        self.next_completion();
        self.short_cuts_taken += 1;
        Some(taken)
    }

    fn poll(&mut self, host: &mut Host) -> bool {
        while let Some(completion) = self.next_completion() {
            match completion {
                Completion::Requests { qp, end } => host.completed(qp, end),
                Completion::Recv { qp, token, length } => {
                    token.inspect(|&token| host.taken(qp, token));
                    host.received(qp, length, Arrival::Send, false);
                }
            }
        }
        for qp in Vec::from_iter(self.ends.keys().copied().filter(|_| !DEVICE)) {
            self.deliver(host, qp);
            self.carry_out(host, qp);
        }
        false
    }

    fn service(&mut self, host: &mut Host, _: Instant) -> bool {
        while let Some((about, report)) = self.reports.pop_front() {
            if self.ends.contains_key(&about) {
                report(host);
            }
        }
        false
    }

    fn arm(&mut self, _: &mut Host) -> Armed {
        Armed::Until(None)
    }
}
