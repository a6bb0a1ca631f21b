//! The tables of a device's objects, and what concerns the device as a whole.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rudapl_abi::{
    DAT_ASYNC_ERROR_IA_CATASTROPHIC, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, DAT_EVENT_NUMBER,
    DAT_IA_CATASTROPHIC_ERROR, DAT_IA_OTHER_ERROR, DAT_TIMEOUT, DAT_TIMEOUT_INFINITE, DCNT_IA_ASYNC_ERROR,
};

use super::MAX_OBJECTS;
use crate::adapter::{Ending, Qp, RequestId};
use crate::c_bytes::CBytes;
use crate::compat::Compat;
use crate::ep::{Ep, EpState, Undelivered};
use crate::error::{Error, Result, ensure};
use crate::event::{Cno, Effect, Evd, EvdRef, Event};
use crate::ext::{DeviceExt, ExtAction};
use crate::handle::{Handle, Issuer, Kind};
use crate::memory::{KeyCache, Memory};
use crate::sp::{Cr, Sp};
use crate::srq::Srq;
use crate::table::{HotTable, Table};

/// A device's DAT objects. A transport reads its work here and reports what happened.
///
/// A `qp` passed in must be between its connect or accept and the return of its close.
pub struct Host {
    pub(crate) ia: Handle,
    pub(crate) compat: Compat,
    pub(crate) memory: Arc<Memory>,
    pub(crate) keys: KeyCache,
    pub(crate) eps: HotTable<Ep>,
    pub(crate) evds: HotTable<Evd>,
    pub(crate) cnos: Table<Cno>,
    pub(crate) sps: Table<Sp>,
    pub(crate) crs: Table<Cr>,
    pub(crate) srqs: HotTable<Srq>,
    pub(crate) ext: DeviceExt,
    pub(crate) undelivered: Undelivered,
    pub(crate) async_evd: EvdRef,
    /// What is to be done once the transport has returned, and what at a given time.
    pub(crate) actions: VecDeque<Action>,
    pub(crate) timers: BTreeSet<(Instant, Action)>,
    /// What is to be done once the lock is free.
    pub(crate) effects: VecDeque<Effect>,
    /// The IA's address for events and queries, and the copy that `dat_ia_query` hands out.
    pub(super) address: CBytes,
    pub(super) queried_address: CBytes,
    /// It is the device that its IA was opened with.
    pub(crate) is_default: bool,
    /// [`Transport::OFFLOADED`](crate::Transport::OFFLOADED).
    pub(crate) is_offloaded: bool,
    pub(super) has_failed: bool,
    pub(super) is_watched_always: bool,
    pub(super) has_automatic_progress: bool,
}

/// What [`Host`] leaves to the device, because it takes the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    /// Close the connection of this EP, which has begun to end.
    End(Handle),
    /// The last request of this EP's graceful disconnect has completed.
    FinishSending(Handle),
    /// This EP's attempt to connect has run out of time.
    TimeOut(Qp),
    /// Answer a connection request as if nobody listened.
    Refuse(RequestId),
    Ext(ExtAction),
}

impl Host {
    pub(super) fn new(ia: Handle, memory: Arc<Memory>, issuer: &Arc<dyn Issuer>, is_offloaded: bool) -> Self {
        let adapter = memory.capabilities();
        let address = (adapter.address, 0).into();
        Self {
            ia,
            compat: memory.compat(),
            keys: KeyCache::new(memory.clone()),
            eps: Table::new(issuer, Kind::Ep, adapter.max_eps),
            evds: Table::new(issuer, Kind::Evd, MAX_OBJECTS),
            cnos: Table::new(issuer, Kind::Cno, MAX_OBJECTS),
            sps: Table::new(issuer, Kind::Psp, MAX_OBJECTS),
            crs: Table::new(issuer, Kind::Cr, MAX_OBJECTS),
            srqs: Table::new(issuer, Kind::Srq, adapter.max_srqs),
            memory,
            ext: DeviceExt::new(issuer),
            undelivered: Undelivered::default(),
            async_evd: EvdRef::None,
            actions: VecDeque::new(),
            timers: BTreeSet::new(),
            effects: VecDeque::new(),
            address: CBytes::address(address),
            queried_address: CBytes::address(address),
            is_default: true,
            is_offloaded,
            has_failed: false,
            is_watched_always: false,
            has_automatic_progress: false,
        }
    }

    /// The adapter reports trouble that it may recover from, such as a port going down.
    pub fn adapter_troubled(&mut self) {
        self.raise(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, self.ia, DAT_IA_OTHER_ERROR);
    }

    /// The adapter is gone or dead: every connection breaks.
    pub fn adapter_failed(&mut self) {
        if std::mem::replace(&mut self.has_failed, true) {
            return;
        }
        // Every device of the IA hears of it, and only one tells the program.
        if self.is_default {
            self.raise(DAT_ASYNC_ERROR_IA_CATASTROPHIC, self.ia, DAT_IA_CATASTROPHIC_ERROR);
        }
        for qp in self.eps.indices() {
            self.ended(qp, Ending::Broken);
        }
    }

    /// The last answer of [`Transport::arm`](crate::Transport::arm) no longer holds: a thread that sleeps on it polls and asks again.
    pub fn rearm(&mut self) {
        if !matches!(self.effects.back(), Some(Effect::Rearm)) {
            self.effects.push_back(Effect::Rearm);
        }
    }

    /// Whether the transport is polled even while the program makes no call. See [`Host::watch_always`].
    pub fn is_watched_always(&self) -> bool {
        self.is_watched_always
    }

    /// Whether a background thread takes over when the program stops polling. On a manual device none does.
    pub fn has_automatic_progress(&self) -> bool {
        self.has_automatic_progress
    }

    /// Has the background thread poll an offloaded transport from now on, whenever it has completions.
    ///
    /// Until then completions stay in the adapter's queue, and cost no interrupt, unless the program polls or waits.
    /// Call it when something else starts to depend on them, such as work that is held back until other work completes.
    #[cold]
    pub fn watch_always(&mut self) {
        if !std::mem::replace(&mut self.is_watched_always, true) {
            self.rearm();
        }
    }

    /// A bind or a peer's Send has revoked this key, and this transport has stopped using it. Core has the IA's other
    /// devices stop too. It is not needed if offloaded.
    pub fn key_revoked(&mut self, key: u32) {
        self.effects.push_back(Effect::Revoked(key));
    }

    /// Queues an asynchronous event (IA-8).
    pub(crate) fn raise(&mut self, number: DAT_EVENT_NUMBER, object: Handle, reason: u32) {
        self.memory.count(DCNT_IA_ASYNC_ERROR);
        self.deliver(self.async_evd, Event::Async { number, object, reason });
    }

    /// Has `action` run after a timeout, unless that is infinite (GEN-7). Returns the time, for [`Host::stop_timer`].
    pub(crate) fn start_timer(
        &mut self,
        action: Action,
        timeout: DAT_TIMEOUT,
        now: Instant,
    ) -> Option<Instant> {
        let deadline =
            (timeout != DAT_TIMEOUT_INFINITE).then(|| now + Duration::from_micros(timeout.into()))?;
        self.timers.insert((deadline, action));
        self.rearm();
        Some(deadline)
    }

    pub(crate) fn stop_timer(&mut self, action: Action, deadline: Option<Instant>) {
        deadline.inspect(|&deadline| _ = self.timers.remove(&(deadline, action)));
    }

    /// Fails with `in_use` unless the consumer has freed all that it has made here, but for CNOs.
    pub(crate) fn check_only_cnos(&self, in_use: Error) -> Result<()> {
        for (count, kind) in [
            (self.eps.values().filter(|ep| ep.state() != EpState::Tentative).count(), "EPs"),
            (self.srqs.len(), "SRQs"),
            (self.sps.len(), "service points"),
            (self.evds.len() - usize::from(matches!(self.async_evd, EvdRef::Local(_))), "EVDs"),
            (self.ext.objects(), "objects of the extensions"),
        ] {
            ensure!(count == 0, in_use, "{count} {kind} have not been freed");
        }
        Ok(())
    }
}
