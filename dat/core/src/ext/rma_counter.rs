//! Counters of the Writes and Reads that peers have made here.

use std::sync::Arc;

use rudapl_abi::{DAT_INVALID_HANDLE2, DAT_NO_SUBTYPE, DAT_RUDAPL_COUNT_READS, DAT_RUDAPL_COUNT_WRITES};
use rustc_hash::FxHashMap;

use crate::adapter::Qp;
use crate::device::{Device, Host, MAX_OBJECTS, Transport};
use crate::ep::{Ep, EpState};
use crate::error::{Error, Result, check_mask, ensure};
use crate::event::Effect;
use crate::ext::mailbox::Features;
use crate::handle::{Handle, Issuer, Kind};
use crate::memory::Memory;
use crate::table::Table;

/// What a counter says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Transfers.
    pub value: u64,
    /// Broken connections.
    pub errors: u64,
}

/// The counters of one EP or LMR: that of its Writes, and that of its Reads. Either may have been freed since.
pub(crate) type Bound = [Handle; 2];

#[derive(Default)]
struct Counter {
    reading: Reading,
    /// The errors that the consumer knows of.
    reported: u64,
    /// The threshold of each waiter.
    thresholds: Vec<u64>,
}

pub(crate) struct RmaCounters {
    table: Table<Counter>,
    /// Each LMR that has counters on this device, with its PZ.
    lmrs: FxHashMap<Handle, (Handle, Bound)>,
    waiters: usize,
}

impl RmaCounters {
    pub fn new(issuer: &Arc<dyn Issuer>) -> Self {
        Self { table: Table::new(issuer, Kind::Counter, MAX_OBJECTS), lmrs: FxHashMap::default(), waiters: 0 }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_awaited(&self) -> bool {
        self.waiters > 0
    }

    /// Has every waiter look again.
    pub fn wake_all(&self) -> impl Iterator<Item = Effect> {
        let awaited = self.table.entries().filter(|(_, counter)| !counter.thresholds.is_empty());
        awaited.map(|(handle, _)| Effect::Wake(handle))
    }

    /// The counters that a transfer through this EP could reach. One may come more than once.
    fn of<'a>(&'a self, ep: &'a Ep, memory: &'a Memory) -> impl Iterator<Item = Handle> {
        let lmrs =
            self.lmrs.iter().filter(|(lmr, (pz, _))| *pz == ep.links().pz && memory.lmr_query(**lmr).is_ok());
        let lmrs = lmrs.flat_map(|(_, (_, bound))| *bound);
        ep.bound_counters().into_iter().chain(lmrs).filter(|_| ep.config().attr.ext.rma_counters)
    }
}

impl Ep {
    fn bound_counters(&self) -> Bound {
        self.ext().map(|ext| ext.rma_counters).unwrap_or_default()
    }

    /// It wants its transfers counted, and is connected to a peer that does not report them.
    fn is_uncounted(&self) -> bool {
        let silent = self.mailbox().is_some_and(|mailbox| !mailbox.agreed.contains(Features::COUNTS));
        silent && self.config().attr.ext.rma_counters && self.state() != EpState::Active
    }
}

impl Host {
    /// The peer has finished so many Writes and Reads with this key. Empty ones have none.
    pub(super) fn count_transfers(&mut self, qp: Qp, key: Option<u32>, amounts: [u64; 2]) {
        let (ep, RmaCounters { table, lmrs, .. }) = (&self.eps[qp], &mut self.ext.rma_counters);
        let exposed = key.filter(|_| !lmrs.is_empty()).and_then(|key| self.keys.exposed(key));
        let of_lmr =
            exposed.and_then(|exposed| lmrs.get(&exposed.lmr)).filter(|(pz, _)| *pz == ep.links().pz);
        let of_lmr = of_lmr.map(|(_, bound)| *bound).unwrap_or_default();
        for ((of_ep, of_lmr), amount) in ep.bound_counters().into_iter().zip(of_lmr).zip(amounts) {
            // One that is bound to both counts a transfer once.
            for handle in [of_ep, if of_lmr == of_ep { Handle::NULL } else { of_lmr }] {
                let Ok(Counter { reading, thresholds, .. }) = table.get_mut(handle) else { continue };
                let before = reading.value;
                reading.value = before.saturating_add(amount);
                if thresholds.iter().any(|&threshold| before < threshold && threshold <= reading.value) {
                    self.effects.push_back(Effect::Wake(handle));
                }
            }
        }
    }

    /// The EP's connection has broken.
    pub(super) fn count_error(&mut self, qp: Qp) {
        let mut concerned: Vec<_> = self.ext.rma_counters.of(&self.eps[qp], &self.memory).collect();
        concerned.sort_by_key(|handle| handle.serial);
        concerned.dedup();
        for handle in concerned {
            let Ok(counter) = self.ext.rma_counters.table.get_mut(handle) else { continue };
            counter.reading.errors += 1;
            self.effects.extend(counter.thresholds.first().map(|_| Effect::Wake(handle)));
        }
    }

    /// Fails if the counter would miss transfers, because one of the peers that could reach it does not report them.
    fn check_peers(&self, counter: Handle) -> Result<()> {
        let mut uncounted =
            self.ext.mailboxes.eps.iter().map(|&qp| &self.eps[qp]).filter(|ep| ep.is_uncounted());
        let misses =
            uncounted.any(|ep| self.ext.rma_counters.of(ep, &self.memory).any(|other| other == counter));
        ensure!(!misses, Error::ModelNotSupported, "a peer lacks the EP attribute RUDAPL_RMA_COUNTERS");
        Ok(())
    }
}

/// A wait on a counter that has begun.
#[derive(Clone, Copy, Debug)]
pub struct CounterWait {
    threshold: u64,
    reported: u64,
}

impl<T: Transport> Device<T> {
    /// `dat_rudapl_counter_create`.
    pub fn counter_create(&mut self) -> Result<Handle> {
        self.host.ext.rma_counters.table.insert(|_| Counter::default())
    }

    /// `dat_rudapl_counter_free`.
    pub fn counter_free(&mut self, handle: Handle) -> Result<()> {
        let counters = &mut self.host.ext.rma_counters;
        counters.table.get(handle)?;
        let waiters = counters.table.remove(handle.index).thresholds.len();
        counters.waiters -= waiters;
        counters.lmrs.retain(|_, (_, bound)| bound.iter().any(|&other| counters.table.get(other).is_ok()));
        self.host.effects.extend((waiters > 0).then_some(Effect::Wake(handle)));
        Ok(())
    }

    /// `dat_rudapl_counter_bind`.
    pub fn counter_bind(&mut self, handle: Handle, object: Handle, flags: u32) -> Result<()> {
        self.host.ext.rma_counters.table.get(handle)?;
        check_mask("flags", flags, DAT_RUDAPL_COUNT_WRITES | DAT_RUDAPL_COUNT_READS, 3)?;
        // What has happened so far is counted as it was bound so far.
        self.refresh_counters();
        let (Host { eps, memory, ext, .. }, mut none) = (&mut self.host, Bound::default());
        let RmaCounters { table, lmrs, .. } = &mut ext.rma_counters;
        let bound = if let Ok(ep) = eps.get_mut(object) {
            let counts = ep.config().attr.ext.rma_counters && !ep.is_uncounted();
            ensure!(
                flags == 0 || counts,
                Error::ModelNotSupported,
                "both ends need the EP attribute RUDAPL_RMA_COUNTERS"
            );
            ep.ext_mut().map_or(&mut none, |(ext, _)| &mut ext.rma_counters)
        } else {
            let pz = memory.lmr_query(object).map_err(|_| Error::InvalidHandle(DAT_INVALID_HANDLE2))?.pz;
            // Nobody tells us of a freed LMR. Sweeping only before the table would grow keeps that cheap.
            if lmrs.len() == lmrs.capacity() {
                lmrs.retain(|&lmr, _| memory.lmr_query(lmr).is_ok());
                lmrs.reserve(lmrs.len());
            }
            &mut lmrs.entry(object).or_insert((pz, Bound::default())).1
        };
        let wanted = [DAT_RUDAPL_COUNT_WRITES, DAT_RUDAPL_COUNT_READS].map(|flag| flags & flag != 0);
        let is_taken = |(&other, wanted)| wanted && other != handle && table.get(other).is_ok();
        ensure!(
            !bound.iter().zip(wanted).any(is_taken),
            Error::InvalidState(DAT_NO_SUBTYPE),
            "flags is {flags:#x}, and another counter is bound to the object for that"
        );
        for (counter, wanted) in bound.iter_mut().zip(wanted) {
            if wanted || *counter == handle {
                *counter = if wanted { handle } else { Handle::NULL };
            }
        }
        Ok(())
    }

    fn refresh_counters(&mut self) {
        self.poll();
        self.host.take_all_counts();
        self.run_actions();
    }

    /// `dat_rudapl_counter_read`.
    pub fn counter_read(&mut self, handle: Handle) -> Result<Reading> {
        self.host.ext.rma_counters.table.get(handle)?;
        self.refresh_counters();
        self.host.check_peers(handle)?;
        let counter = &mut self.host.ext.rma_counters.table[handle.index];
        counter.reported = counter.reading.errors;
        Ok(counter.reading)
    }

    /// Starts `dat_rudapl_counter_wait`, which lasts until [`Device::counter_wait_end`] has a result.
    pub fn counter_wait_begin(&mut self, handle: Handle, threshold: u64) -> Result<CounterWait> {
        let counters = &mut self.host.ext.rma_counters;
        let counter = counters.table.get_mut(handle)?;
        counter.thresholds.push(threshold);
        counters.waiters += 1;
        let (wait, must_wait) =
            (CounterWait { threshold, reported: counter.reported }, counter.reading.value < threshold);
        if T::OFFLOADED && must_wait {
            self.host.check_mailboxes_soon();
        }
        Ok(wait)
    }

    /// Ends the wait if it is over, or in any case if the caller gives a reason to stop.
    pub fn counter_wait_end(
        &mut self,
        handle: Handle,
        wait: CounterWait,
        stop: Option<Error>,
    ) -> Option<(Result<()>, Reading)> {
        self.host.take_all_counts();
        self.run_actions();
        let seen = self.host.check_peers(handle);
        let counters = &mut self.host.ext.rma_counters;
        let Ok(counter) = counters.table.get_mut(handle) else {
            return Some((Err(Error::Abort), Reading::default()));
        };
        let result = match counter.reading {
            Reading { value, .. } if value >= wait.threshold => Ok(()),
            Reading { errors, .. } if errors > wait.reported => Err(Error::Abort),
            _ => Err(seen.err().or(stop)?),
        };
        // A success does not draw attention to an error, so that is kept for the next wait.
        if result.is_err() {
            counter.reported = counter.reading.errors;
        }
        let reading = counter.reading;
        self.counter_wait_abandon(handle, wait);
        Some((result, reading))
    }

    /// Ends the wait, and leaves any error that it has not reported to the next.
    pub fn counter_wait_abandon(&mut self, handle: Handle, wait: CounterWait) {
        let counters = &mut self.host.ext.rma_counters;
        let Ok(counter) = counters.table.get_mut(handle) else { return };
        let place = counter.thresholds.iter().position(|&threshold| threshold == wait.threshold);
        place.map(|place| counter.thresholds.swap_remove(place));
        counters.waiters -= 1;
    }
}
