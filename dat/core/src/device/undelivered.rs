//! What a transport and core tell each other about Sends that outlive their connection (RULING-5).
//! `ep/undelivered.rs` has the rule.

use std::time::{Duration, Instant};

use super::Host;
use crate::adapter::{Ending, Qp};
use crate::ep::Receiving;
use crate::event::{Effect, Evd, EvdRef, Relayed};
use crate::ext::Change;
use crate::srq::Srq;

impl Host {
    /// Unless offloaded: the peer has left, and Sends that it has completed wait for Recvs.
    ///
    /// Call it again whenever one of them has found a Recv, and report `ending` after the last.
    /// Core does that sooner if the program asks for the connection's end for `timeout` and posts no Recv.
    pub fn await_recvs(&mut self, qp: Qp, timeout: Duration, ending: Ending) {
        let receiving = self.receiving(qp);
        if self.undelivered.start(qp, timeout, ending, receiving) {
            self.rearm();
        }
    }

    /// How many of the endpoint's last Sends have completed without the program's learning of it: their events are
    /// suppressed or not yet dequeued. It is 0 for a graceful disconnect, by which a program counts on them all.
    ///
    /// It goes through the EVD, so ask only when a connection closes with Sends that may not have been delivered.
    pub fn unreaped_sends(&self, qp: Qp) -> u32 {
        let evd = self.evds.get(self.eps[qp].links().request_evd);
        self.eps[qp].unreaped_sends(evd.into_iter().flat_map(Evd::unseen_completions))
    }

    fn receiving(&self, qp: Qp) -> Receiving {
        let ep = &self.eps[qp];
        let [posts, outstanding] = self.srqs.get(ep.links().srq).map_or([0; 2], Srq::receiving);
        [posts, outstanding, ep.queued().into(), self.ext_receiving(qp)]
    }

    /// Runs the check if it is due, and says whether a connection has ended.
    pub(super) fn check_undelivered(&mut self, now: Instant) -> bool {
        let mut has_ended_any = false;
        for qp in self.undelivered.due(now) {
            let (ep, receiving) = (&self.eps[qp], self.receiving(qp));
            match ep.links().connect_evd {
                EvdRef::Local(evd) => {
                    self.undelivered.note_activity(qp, self.evds[evd.index].activity(&self.cnos))
                }
                EvdRef::Foreign(to) => {
                    self.effects.push_back(Effect::Tell { to, message: Relayed::QueryActivity(ep.handle()) })
                }
                EvdRef::None => {}
            }
            if let Some(ending) = self.undelivered.check(qp, receiving) {
                self.ended(qp, ending);
                self.ext_on(Change::LastEventWanted(qp));
                has_ended_any = true;
            }
        }
        has_ended_any
    }
}
