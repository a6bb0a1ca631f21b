//! Keeps DISCONNECTED behind the messages that still wait for a buffer (RULING-5, MRB-7).
//!
//! Those messages are in slots of ours, so the connection itself ends at once. But a program frees its endpoint when it
//! sees the event, which would drop them. One that waits for the event and posts no buffer gets it after a moment,
//! and can still collect the messages afterwards.

use rudapl_abi::DAT_CONNECTION_EVENT_DISCONNECTED;

use crate::adapter::{Ending, Qp};
use crate::c_bytes::CSlice;
use crate::device::Host;
use crate::ep::BRIEF_RECV_TIMEOUT;
use crate::event::{EvdRef, Event};

impl Host {
    /// The peer has disconnected. Says whether the event is taken care of here.
    pub(in crate::ext) fn hold_disconnected(&mut self, qp: Qp) -> bool {
        let Some(id) = self.eps[qp].multi() else { return false };
        self.ext.multis[id].unannounced.insert(qp);
        if self.ext.multis[id].arrived.entries().contains_key(&self.eps[qp].extended().last_arrived) {
            self.await_recvs(qp, BRIEF_RECV_TIMEOUT, Ending::Disconnected);
        } else {
            self.announce_disconnected(qp);
        }
        true
    }

    /// Reports the EP's DISCONNECTED, if that has been held.
    pub(in crate::ext) fn announce_disconnected(&mut self, qp: Qp) {
        let ep = &self.eps[qp];
        let Some(id) = ep.multi().filter(|&id| self.ext.multis[id].unannounced.contains(&qp)) else { return };
        let (to, evd) = (ep.links().connect_evd, self.ext.multis[id].spec.evd);
        let event = Event::Connection {
            number: DAT_CONNECTION_EVENT_DISCONNECTED,
            ep: ep.handle(),
            data: CSlice::default(),
        };
        self.ext.multis[id].unannounced.remove(&qp);
        self.undelivered.forget(qp);
        if to == EvdRef::Local(evd) { self.report(evd, event) } else { self.deliver(to, event) }
    }
}
