//! Local memory regions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock};

use rudapl_abi::*;

use super::Books;
use crate::error::require;
use crate::*;

/// What an LMR is made from (LMR-1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum LmrSource {
    Virtual {
        address: u64,
    },
    Lmr(Handle),
    /// `cookie` is where the consumer keeps the name; `is_shared` is what the caller found the mapping to be.
    Shared {
        address: u64,
        cookie: usize,
        is_shared: bool,
    },
}

/// What `dat_lmr_create` and `dat_lmr_query` report (LMR-2).
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct LmrInfo {
    pub handle: Handle,
    pub source: LmrSource,
    pub pz: Handle,
    pub range: Range,
    pub lmr_context: u32,
    pub rmr_context: u32,
    pub registered_address: u64,
}

pub(super) struct Lmr {
    source: LmrSource,
    pub region: Arc<Region>,
    /// RMRs that are bound, or being bound, to it.
    pub windows: u32,
    /// Its memory, if the provider allocated that.
    pages: Option<Allocated>,
}

/// What is left of a freed LMR. Drop it after [`Device::revoked`].
pub struct Freed {
    key: [u32; 1],
    _pages: Option<Allocated>,
}

impl AsRef<[u32]> for Freed {
    fn as_ref(&self) -> &[u32] {
        &self.key
    }
}

/// The part of an LMR that posts look at.
pub(crate) struct Region {
    pub lmr: Handle,
    pub pz: Handle,
    pub range: Range,
    pub registration: Registration,
    live: AtomicBool,
    /// Shared by those who copy into it. Freeing it takes no device's lock on verbs, and waits here instead.
    copies: Box<RwLock<()>>,
}

/// What the key of an LMR or an RMR lets a peer reach.
#[derive(Clone, Copy)]
pub(crate) struct Exposed {
    pub lmr: Handle,
    pub pz: Handle,
    /// The address by which peers name the first byte.
    pub base: u64,
    /// With the address in this process.
    pub range: Range,
}

impl Exposed {
    /// This process's address for the peer's, if the access is allowed.
    pub fn locate(&self, address: u64, length: u32, access: Access) -> Option<u64> {
        let offset = address.checked_sub(self.base)?;
        let inside = offset.checked_add(length.into())? <= self.range.length;
        (inside && self.range.access.contains(access)).then(|| self.range.address + offset)
    }
}

impl Region {
    pub fn exposed(&self) -> Exposed {
        Exposed { lmr: self.lmr, pz: self.pz, base: self.base(), range: self.range }
    }

    /// Runs `copy` unless the LMR has been freed, and says whether it did.
    pub fn while_live(&self, copy: impl FnOnce()) -> bool {
        let _shared = self.copies.read();
        self.is_live().then(copy).is_some()
    }

    #[inline(always)]
    pub fn is_live(&self) -> bool {
        self.live.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn answers_to(&self, local_key: u32) -> bool {
        self.registration.local_key == local_key && self.is_live()
    }

    /// The address by which the consumer names the first byte (LMR-9).
    #[inline(always)]
    pub fn base(&self) -> u64 {
        if self.range.zero_based { 0 } else { self.range.address }
    }

    /// The transport's address for the consumer's, if the bytes are all inside.
    #[inline(always)]
    pub fn locate(&self, address: u64, length: u32) -> Option<u64> {
        let offset = self.offset(address.checked_sub(self.base())?, length)?;
        Some(self.registration.origin + offset)
    }

    #[inline(always)]
    fn offset(&self, offset: u64, length: u32) -> Option<u64> {
        (offset.checked_add(length.into())? <= self.range.length).then_some(offset)
    }

    fn rmr_context(&self) -> u32 {
        // LMR-3.
        if self.range.access.is_remote() { self.registration.remote_key } else { 0 }
    }
}

impl Books {
    pub(super) fn lmr_by_key(&self, key: u32) -> Option<&Lmr> {
        self.lmrs.get(*self.by_local_key.get(&key)?).ok()
    }
}

impl Memory {
    /// `dat_lmr_create`.
    pub fn lmr_create(
        &self,
        source: LmrSource,
        length: u64,
        pz: Handle,
        privileges: DAT_MEM_PRIV_FLAGS,
        va_type: DAT_VA_TYPE,
    ) -> Result<LmrInfo> {
        let lmr = self.in_pz(pz, |zone| {
            let (address, length) = match source {
                LmrSource::Virtual { address } | LmrSource::Shared { address, .. } => (address, length),
                LmrSource::Lmr(lmr) => {
                    let range = self.books().lmrs.get(lmr)?.region.range;
                    (range.address, range.length)
                }
            };
            require(length > 0, Error::Length)?;
            require(address != 0 && address.checked_add(length).is_some(), Error::InvalidParameter(3))?;
            require(length <= self.capabilities.max_lmr_size, Error::InvalidParameter(4))?;
            let access = Access::from_bits(privileges).ok_or(Error::InvalidParameter(6))?;
            let zero_based = self.is_zero_based(va_type, 7)?;
            let private = matches!(source, LmrSource::Shared { is_shared: false, .. });
            require(!private, Error::InvalidState(DAT_NO_SUBTYPE))?;

            let range = Range { address, length, access, zero_based };
            let registration =
                self.registrar.register(zone, range).map_err(|no| no.error(DAT_RESOURCE_MEMORY_REGION))?;
            self.add_lmr(source, pz, range, registration, None)
        })?;
        self.lmr_query(lmr)
    }

    /// `dat_rudapl_lmr_alloc`.
    pub fn lmr_alloc(&self, pz: Handle, length: u64, privileges: DAT_MEM_PRIV_FLAGS) -> Result<LmrInfo> {
        let lmr = self.in_pz(pz, |zone| {
            require(length > 0, Error::Length)?;
            require(length <= self.capabilities.max_lmr_size, Error::InvalidParameter(2))?;
            let access = Access::from_bits(privileges).ok_or(Error::InvalidParameter(3))?;
            let (registration, pages) =
                self.registrar.allocate(zone, length, access).map_err(|no| no.error(DAT_RESOURCE_MEMORY))?;
            let range = Range { address: registration.origin, length, access, zero_based: false };
            self.add_lmr(LmrSource::Virtual { address: range.address }, pz, range, registration, Some(pages))
        })?;
        self.lmr_query(lmr)
    }

    fn add_lmr(
        &self,
        source: LmrSource,
        pz: Handle,
        range: Range,
        registration: Registration,
        mut pages: Option<Allocated>,
    ) -> Result<Handle> {
        let (live, copies) = (AtomicBool::new(true), Box::default());
        let region = |lmr| Arc::new(Region { lmr, pz, range, registration, live, copies });
        let created = self.record(DCNT_IA_LMR_CREATE, |books| {
            let lmr = books.lmrs.insert(|lmr| Lmr {
                source,
                region: region(lmr),
                windows: 0,
                pages: pages.take(),
            })?;
            books.by_local_key.insert(registration.local_key, lmr);
            books.by_remote_key.insert(registration.remote_key, lmr);
            Ok(lmr)
        });
        created.inspect_err(|_| self.registrar.deregister(registration))
    }

    /// `dat_lmr_query`.
    pub fn lmr_query(&self, handle: Handle) -> Result<LmrInfo> {
        let books = self.books();
        let Lmr { source, region, .. } = books.lmrs.get(handle)?;
        Ok(LmrInfo {
            handle,
            source: *source,
            pz: region.pz,
            range: region.range,
            lmr_context: region.registration.local_key,
            rmr_context: region.rmr_context(),
            registered_address: region.base(),
        })
    }

    /// `dat_lmr_free` (LMR-6, LMR-7).
    pub fn lmr_free(&self, lmr: Handle) -> Result<Freed> {
        let (region, pages) = self.record(DCNT_IA_LMR_FREE, |books| {
            require(books.lmrs.get(lmr)?.windows == 0, Error::InvalidState(DAT_INVALID_STATE_LMR_IN_USE))?;
            let Lmr { region, pages, .. } = books.lmrs.remove(lmr.index);
            books.by_local_key.remove(&region.registration.local_key);
            books.by_remote_key.remove(&region.registration.remote_key);
            region.live.store(false, Ordering::Relaxed);
            self.epoch.fetch_add(1, Ordering::Release);
            Ok((region, pages))
        })?;
        drop(region.copies.write());
        self.registrar.deregister(region.registration);
        self.release_pz(region.pz);
        Ok(Freed { key: [region.registration.remote_key], _pages: pages })
    }

    /// `dat_lmr_sync_rdma_read` and `dat_lmr_sync_rdma_write`: memory is coherent, so they only check (LMR-8).
    pub fn lmr_sync(&self, triplets: &[DAT_LMR_TRIPLET]) -> Result<()> {
        let books = self.books();
        let inside = |triplet: &DAT_LMR_TRIPLET| {
            books
                .lmr_by_key(triplet.lmr_context)?
                .region
                .locate(triplet.virtual_address, triplet.segment_length)
        };
        require(triplets.iter().all(|triplet| inside(triplet).is_some()), Error::InvalidParameter(2))
    }

    pub(super) fn is_zero_based(&self, va_type: DAT_VA_TYPE, argument: u32) -> Result<bool> {
        match va_type {
            DAT_VA_TYPE_VA => Ok(false),
            DAT_VA_TYPE_ZB if self.capabilities.zero_based => Ok(true),
            DAT_VA_TYPE_ZB => Err(Error::ModelNotSupported),
            _ => Err(Error::InvalidParameter(argument)),
        }
    }

    #[cold]
    pub(crate) fn look_up(&self, key: u32, line: &mut Option<Arc<Region>>) {
        *line = self.books().lmr_by_key(key).map(|lmr| lmr.region.clone());
    }

    #[inline(always)]
    pub(crate) fn is_intact(&self, buffer: &Buffer) -> bool {
        buffer.epoch == self.epoch() || buffer.own || self.check_again(buffer)
    }

    #[cold]
    fn check_again(&self, buffer: &Buffer) -> bool {
        let books = self.books();
        buffer.segments().iter().all(|segment| {
            books.lmr_by_key(segment.key).is_some_and(|Lmr { region, .. }| {
                let offset = segment.address.checked_sub(region.registration.origin);
                region.pz == buffer.pz && offset.and_then(|at| region.offset(at, segment.length)).is_some()
            })
        })
    }
}
