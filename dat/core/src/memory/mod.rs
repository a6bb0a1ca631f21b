//! Protection zones, and the IA-wide tables of registered memory.
//!
//! These have a lock of their own. It is not held while the [`Registrar`] registers or frees anything: that can take
//! long, and a program's `malloc` hook may call `dat_lmr_free` from inside any library.

mod key_cache;
mod lmr;
mod rmr;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rudapl_abi::{
    DAT_INVALID_STATE_PZ_IN_USE, DAT_RESOURCE_PROTECTION_DOMAIN, DCNT_IA_ALL_COUNTERS, DCNT_IA_PZ_CREATE,
    DCNT_IA_PZ_FREE,
};
use rustc_hash::FxHashMap;

pub(crate) use self::key_cache::{Checked, KeyCache, Role};
use self::lmr::Lmr;
pub(crate) use self::lmr::{Exposed, Region};
pub use self::lmr::{Freed, LmrInfo, LmrSource};
use self::rmr::Rmr;
pub use self::rmr::RmrInfo;
use crate::adapter::{Capabilities, Registrar, Zone};
use crate::compat::Compat;
use crate::error::{Error, Result, ensure, require};
use crate::handle::{Handle, Issuer, Kind};
use crate::table::Table;

/// An IA's PZs, LMRs and RMRs.
pub struct Memory {
    registrar: Arc<dyn Registrar>,
    capabilities: Capabilities,
    compat: Compat,
    tables: Mutex<Tables>,
    epoch: AtomicU64,
    /// The statistics of the whole IA. No transfer changes them.
    counters: [AtomicU64; DCNT_IA_ALL_COUNTERS as usize],
}

struct Tables {
    pzs: Table<Pz>,
    lmrs: Table<Lmr>,
    rmrs: Table<Rmr>,
    by_local_key: FxHashMap<u32, Handle>,
    /// LMRs and bound RMRs.
    by_remote_key: FxHashMap<u32, Handle>,
    closed: bool,
}

struct Pz {
    zone: Zone,
    users: u32,
}

impl Memory {
    /// Empty tables.
    pub fn new(
        registrar: Arc<dyn Registrar>,
        capabilities: Capabilities,
        compat: Compat,
        issuer: &Arc<dyn Issuer>,
    ) -> Self {
        let tables = Tables {
            pzs: Table::new(issuer, Kind::Pz, capabilities.max_pzs),
            lmrs: Table::new(issuer, Kind::Lmr, capabilities.max_lmrs),
            rmrs: Table::new(issuer, Kind::Rmr, capabilities.max_rmrs),
            by_local_key: FxHashMap::default(),
            by_remote_key: FxHashMap::default(),
            closed: false,
        };
        let (epoch, counters) = (AtomicU64::new(0), [const { AtomicU64::new(0) }; _]);
        Self { registrar, capabilities, compat, tables: Mutex::new(tables), epoch, counters }
    }

    /// What the adapter is and can do.
    #[inline]
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// See [`Registrar::reads_need_remote_write`].
    pub fn reads_need_remote_write(&self) -> bool {
        self.capabilities.read_sink_exposed && self.registrar.reads_need_remote_write()
    }

    /// Whose rules the IA follows.
    pub fn compat(&self) -> Compat {
        self.compat
    }

    pub(crate) fn registrar(&self) -> &Arc<dyn Registrar> {
        &self.registrar
    }

    /// `dat_pz_create`.
    pub fn pz_create(&self) -> Result<Handle> {
        let zone = self
            .registrar
            .create_zone()
            .map_err(|no| no.refuse("make the PZ", DAT_RESOURCE_PROTECTION_DOMAIN))?;
        let created = self.record(DCNT_IA_PZ_CREATE, |tables| tables.pzs.insert(|_| Pz { zone, users: 0 }));
        created.inspect_err(|_| self.registrar.free_zone(zone))
    }

    /// `dat_pz_query`, which has only the IA to report.
    pub fn pz_query(&self, pz: Handle) -> Result<()> {
        self.tables().pzs.get(pz).map(drop)
    }

    /// `dat_pz_free` (PZ-2).
    pub fn pz_free(&self, pz: Handle) -> Result<()> {
        let zone = self.record(DCNT_IA_PZ_FREE, |tables| {
            let (in_use, users) =
                (Error::InvalidState(DAT_INVALID_STATE_PZ_IN_USE), tables.pzs.get(pz)?.users);
            ensure!(users == 0, in_use, "the PZ still has {users} EPs, SRQs, LMRs or RMRs");
            Ok(tables.pzs.remove(pz.index).zone)
        })?;
        self.registrar.free_zone(zone);
        Ok(())
    }

    /// Frees everything, once the device is gone (IA-12).
    pub fn close(&self) {
        let mut tables = self.tables();
        tables.closed = true;
        let (rmrs, lmrs, pzs) = (tables.rmrs.take_all(), tables.lmrs.take_all(), tables.pzs.take_all());
        drop(tables);
        rmrs.iter().filter_map(|rmr| rmr.window).for_each(|window| self.registrar.free_window(window));
        for Lmr { region, pages, .. } in lmrs {
            if region.is_live() {
                self.registrar.deregister(region.registration);
            }
            // Their addresses must not be used for anything else.
            if self.registrar.is_being_copied(region.range.address, region.range.length) {
                std::mem::forget(pages);
            }
        }
        pzs.iter().for_each(|pz| self.registrar.free_zone(pz.zone));
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the tables, unless the IA has been closed meanwhile, and counts a success.
    fn record<R>(&self, counter: u32, change: impl FnOnce(&mut Tables) -> Result<R>) -> Result<R> {
        let mut tables = self.tables();
        require(!tables.closed, Kind::Ia.invalid())?;
        change(&mut tables).inspect(|_| self.count(counter))
    }

    /// Keeps a PZ from being freed until [`Memory::release_pz`].
    pub(crate) fn hold_pz(&self, pz: Handle) -> Result<Zone> {
        let mut tables = self.tables();
        let pz = tables.pzs.get_mut(pz)?;
        pz.users += 1;
        Ok(pz.zone)
    }

    pub(crate) fn release_pz(&self, pz: Handle) {
        if let Ok(pz) = self.tables().pzs.get_mut(pz) {
            pz.users -= 1;
        }
    }

    /// Runs `make`, whose result becomes a user of the PZ.
    pub(crate) fn in_pz<R>(&self, pz: Handle, make: impl FnOnce(Zone) -> Result<R>) -> Result<R> {
        make(self.hold_pz(pz)?).map_err(|error| {
            self.release_pz(pz);
            // A close frees the zone whatever its users, and the registrar then refuses it (THR-6).
            if self.tables().closed { Kind::Ia.invalid() } else { error }
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tables().pzs.len() == 0
    }

    /// How many LMRs have been freed. While it stays the same, segments that were checked are still good.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        // Pairs with the increment in `lmr_free`: who sees the new epoch sees the region dead.
        self.epoch.load(Ordering::Acquire)
    }

    /// Adds 1 to one of the IA's statistics, which is a `DCNT_IA_` value.
    pub(crate) fn count(&self, counter: u32) {
        self.counters[counter as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn counters(&self) -> &[AtomicU64] {
        &self.counters
    }
}
