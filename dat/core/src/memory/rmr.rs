//! Remote memory regions (RMRs): memory windows onto LMRs.

use rudapl_abi::{
    DAT_LMR_TRIPLET, DAT_MEM_PRIV_FLAGS, DAT_NO_SUBTYPE, DAT_PRIVILEGES_RDMA_WRITE, DAT_PRIVILEGES_WRITE,
    DAT_RESOURCE_MEMORY_REGION, DAT_RMR_TRIPLET, DAT_VA_TYPE, DAT_VA_TYPE_VA, DAT_VA_TYPE_ZB,
    DCNT_IA_RMR_CREATE, DCNT_IA_RMR_FREE,
};

use super::{Exposed, Freed, Memory, Tables};
use crate::adapter::{Access, Bind, Capabilities, Range, Scope, Window};
use crate::error::{Error, Result, ensure, refused, require};
use crate::handle::{Handle, Kind};
use crate::memory::lmr::check_not_copied;

/// What `dat_rmr_query` reports. The last four are zero while it is unbound.
#[derive(Clone, Copy)]
pub struct RmrInfo {
    pub pz: Handle,
    pub scope: Scope,
    pub triplet: DAT_LMR_TRIPLET,
    pub privileges: DAT_MEM_PRIV_FLAGS,
    pub rmr_context: u32,
    pub va_type: DAT_VA_TYPE,
}

pub(super) struct Rmr {
    pz: Handle,
    scope: Scope,
    /// `None` from the first attempt to free it.
    pub window: Option<Window>,
    /// A thread is in `dat_rmr_free`.
    is_being_freed: bool,
    bound: Option<Binding>,
    /// Posted binds, by their keys; `None` unbinds.
    pending: Vec<(u32, Option<Binding>)>,
}

#[derive(Clone, Copy)]
struct Binding {
    lmr: Handle,
    triplet: DAT_LMR_TRIPLET,
    access: Access,
    zero_based: bool,
    key: u32,
}

impl Rmr {
    fn bindings(&self) -> impl Iterator<Item = Binding> {
        self.pending.iter().filter_map(|(_, binding)| *binding).chain(self.bound)
    }
}

impl Tables {
    fn exposed(&self, key: u32) -> Option<Exposed> {
        let owner = *self.by_remote_key.get(&key)?;
        let Ok(rmr) = self.rmrs.get(owner) else { return Some(self.lmrs.get(owner).ok()?.region.exposed()) };
        let Binding { lmr, triplet, access, zero_based, .. } =
            rmr.bindings().find(|binding| binding.key == key)?;
        let region = &self.lmrs.get(lmr).ok()?.region;
        let address = region.range.address + (triplet.virtual_address - region.base);
        let range = Range { address, length: triplet.segment_length.into(), access, zero_based };
        Some(Exposed { lmr, pz: rmr.pz, base: if zero_based { 0 } else { triplet.virtual_address }, range })
    }

    fn release(&mut self, binding: Option<Binding>) {
        if let Some(binding) = binding {
            self.lmrs[binding.lmr.index].rmrs -= 1;
            self.by_remote_key.remove(&binding.key);
        }
    }
}

impl Memory {
    /// `dat_rmr_create` and `dat_rmr_create_for_ep` (RMR-1).
    pub fn rmr_create(&self, pz: Handle, scope: Scope) -> Result<Handle> {
        self.in_pz(pz, |zone| {
            let Capabilities { pz_windows, ep_windows, .. } = self.capabilities;
            let is_supported = if scope == Scope::Pz { pz_windows } else { ep_windows };
            ensure!(is_supported, Error::ModelNotSupported, "the IA has no RMRs of scope {scope:?}");
            let window = self
                .registrar
                .create_window(zone, scope)
                .map_err(|no| no.refuse("make the RMR", DAT_RESOURCE_MEMORY_REGION))?;
            let rmr = Rmr {
                pz,
                scope,
                window: Some(window),
                is_being_freed: false,
                bound: None,
                pending: Vec::new(),
            };
            let created = self.record(DCNT_IA_RMR_CREATE, |tables| tables.rmrs.insert(|_| rmr));
            created.inspect_err(|_| self.registrar.free_window(window))
        })
    }

    /// `dat_rmr_query`.
    pub fn rmr_query(&self, rmr: Handle) -> Result<RmrInfo> {
        let tables = self.tables();
        let &Rmr { pz, scope, bound, .. } = tables.rmrs.get(rmr)?;
        let zero_based = bound.is_some_and(|binding| binding.zero_based);
        Ok(RmrInfo {
            pz,
            scope,
            triplet: bound.map(|binding| binding.triplet).unwrap_or_default(),
            privileges: bound.map_or(0, |binding| binding.access.bits()),
            rmr_context: bound.map_or(0, |binding| binding.key),
            va_type: if zero_based { DAT_VA_TYPE_ZB } else { DAT_VA_TYPE_VA },
        })
    }

    /// `dat_rmr_free` (RMR-8). If a peer's transfer cannot be stopped, the
    /// RMR stays without its keys, and the call can be made again.
    pub fn rmr_free(&self, handle: Handle) -> Result<Freed> {
        let (window, ranges) = {
            let mut tables = self.tables();
            let rmr = tables.rmrs.get_mut(handle)?;
            require(!std::mem::replace(&mut rmr.is_being_freed, true), Kind::Rmr.invalid())?;
            let (window, keys) =
                (rmr.window.take(), rmr.bindings().map(|binding| binding.key).collect::<Vec<_>>());
            (window, keys.into_iter().filter_map(|key| Some(tables.exposed(key)?.range)).collect::<Vec<_>>())
        };
        // First, since an adapter refuses to deregister a region that still has a window.
        window.into_iter().for_each(|window| self.registrar.free_window(window));
        let is_being_copied =
            ranges.iter().any(|range| self.registrar.is_being_copied(range.address, range.length));
        let rmr = self.record(DCNT_IA_RMR_FREE, |tables| {
            tables.rmrs.get_mut(handle)?.is_being_freed = false;
            check_not_copied(is_being_copied)?;
            let rmr = tables.rmrs.remove(handle.index);
            rmr.bindings().for_each(|binding| tables.release(Some(binding)));
            Ok(rmr)
        })?;
        self.release_pz(rmr.pz);
        Ok(Freed { keys: rmr.bindings().map(|binding| binding.key).collect(), _pages: None })
    }

    /// Checks a bind on an endpoint of `pz` (RMR-5, RMR-6), and holds the LMR until [`Memory::finish_bind`].
    pub(crate) fn begin_bind(
        &self,
        handle: Handle,
        pz: Handle,
        lmr: Handle,
        triplet: DAT_LMR_TRIPLET,
        (access, zero_based): (Access, bool),
    ) -> Result<Bind> {
        let mut tables = self.tables();
        let rmr = tables.rmrs.get(handle)?;
        let foreign = Error::ProtectionViolation(DAT_NO_SUBTYPE);
        ensure!(rmr.pz == pz, foreign, "rmr is of another PZ than the EP");
        let mut range = Range { address: 0, length: triplet.segment_length.into(), access, zero_based };
        let mut registration = None;
        if range.length > 0 {
            let region = &tables.lmrs.get(lmr)?.region;
            require(region.is_live(), Kind::Lmr.invalid())?;
            ensure!(region.pz == pz, foreign, "lmr is of another PZ than the EP");
            let (address, length) = (triplet.virtual_address, triplet.segment_length);
            range.address =
                region.locate(address, length).ok_or_else(|| region.exposed().outside(address, length, 3))?;
            let writes = access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
            let writable = region.range.access.contains(Access::LOCAL_WRITE);
            ensure!(
                writable || !writes,
                Error::PrivilegesViolation(DAT_PRIVILEGES_RDMA_WRITE),
                "privileges is {:#x}, and the LMR lacks DAT_MEM_PRIV_LOCAL_WRITE_FLAG",
                access.bits()
            );
            registration = Some(region.registration);
        }
        let window = rmr.window.ok_or(Kind::Rmr.invalid())?;
        let key = self.registrar.next_key(window);
        let binding = registration.map(|_| Binding { lmr, triplet, access, zero_based, key });
        if binding.is_some() {
            tables.lmrs[lmr.index].rmrs += 1;
            tables.by_remote_key.insert(key, handle);
        }
        tables.rmrs[handle.index].pending.push((key, binding));
        Ok(Bind { window, key, region: registration, range })
    }

    /// The bind that was given `key` has completed. If it has failed, the RMR stays as it was (RMR-7).
    pub(crate) fn finish_bind(&self, rmr: Handle, key: u32, succeeded: bool) {
        let mut tables = self.tables();
        let Ok(rmr) = tables.rmrs.get_mut(rmr) else { return };
        let Some(place) = rmr.pending.iter().position(|(pending, _)| *pending == key) else { return };
        let (_, mut binding) = rmr.pending.remove(place);
        if succeeded {
            std::mem::swap(&mut rmr.bound, &mut binding);
        }
        tables.release(binding);
    }

    /// A peer's Send has revoked this key (DTO-18).
    #[cold]
    pub(crate) fn invalidated(&self, key: u32) {
        let mut tables = self.tables();
        let Some(&rmr) = tables.by_remote_key.get(&key) else { return };
        let Ok(rmr) = tables.rmrs.get_mut(rmr) else { return };
        // An adapter may report the Recv before the bind that it undoes.
        let pending = rmr.pending.iter_mut().map(|(_, binding)| binding);
        let binding = pending.chain([&mut rmr.bound]).find_map(|slot| slot.take_if(|bound| bound.key == key));
        tables.release(binding);
    }

    /// What the key of an LMR or an RMR lets a peer reach.
    pub(crate) fn exposed(&self, key: u32) -> Option<Exposed> {
        self.tables().exposed(key)
    }

    /// The local segment behind the sink of a Read to an RMR (DTO-19).
    pub(crate) fn sink(&self, sink: &DAT_RMR_TRIPLET) -> Result<DAT_LMR_TRIPLET> {
        let tables = self.tables();
        let &DAT_RMR_TRIPLET { virtual_address: start, segment_length: length, rmr_context: key } = sink;
        let denied = Error::PrivilegesViolation(DAT_PRIVILEGES_WRITE);
        let exposed = tables.exposed(key).ok_or_else(|| {
            refused!(denied, "the local rmr_context is {key:#x}, which this IA has not given out")
        })?;
        let address = exposed
            .locate(start, length, Access::empty())
            .ok_or_else(|| exposed.outside(start, length, 2))?;
        let region = &tables.lmrs[exposed.lmr.index].region;
        Ok(DAT_LMR_TRIPLET {
            virtual_address: address - region.range.address + region.base,
            segment_length: length,
            lmr_context: region.registration.local_key,
        })
    }
}
