//! Local memory regions.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, RwLock};

use rudapl_abi::{
    DAT_INVALID_STATE_LMR_IN_USE, DAT_LMR_TRIPLET, DAT_MEM_PRIV_FLAGS, DAT_NO_SUBTYPE,
    DAT_RESOURCE_MEMORY_REGION, DAT_VA_TYPE, DAT_VA_TYPE_VA, DAT_VA_TYPE_ZB, DCNT_IA_LMR_CREATE,
    DCNT_IA_LMR_FREE,
};

use super::{Memory, Role, Tables};
use crate::adapter::{Access, Allocated, Buffer, Range, Registration, Segment};
use crate::error::{Error, Result, ensure, refused, require};
use crate::handle::{Handle, Kind};

/// What an LMR is made from (LMR-1).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub rmrs: u32,
    /// Its memory, if the provider allocated that.
    pub pages: Option<Allocated>,
    /// A thread is in `dat_lmr_free`.
    is_being_freed: bool,
}

/// What is left of a freed LMR or RMR. Drop it after [`Device::revoked`](crate::Device::revoked).
pub struct Freed {
    /// The remote keys that it had.
    pub keys: Vec<u32>,
    pub(super) _pages: Option<Allocated>,
}

const IN_USE: Error = Error::InvalidState(DAT_INVALID_STATE_LMR_IN_USE);

pub(super) fn check_not_copied(is_being_copied: bool) -> Result<()> {
    ensure!(
        !is_being_copied,
        IN_USE,
        "a peer's transfer, which could not be stopped, may still reach the memory"
    );
    Ok(())
}

/// The serial of no PZ, not even the null one.
const NO_PZ: u32 = u32::MAX;

/// The part of an LMR that posts look at.
pub(crate) struct Region {
    pub lmr: Handle,
    pub pz: Handle,
    pub range: Range,
    pub registration: Registration,
    /// The address by which the consumer names the first byte (LMR-9).
    pub base: u64,
    /// See [`Buffer::is_direct`].
    pub is_direct: bool,
    /// False once its keys have been revoked.
    is_live: AtomicBool,
    /// For each [`Role`], whether both the privileges and all the pages allow it.
    is_assured: [bool; 2],
    /// For each [`Role`], the serial of its PZ if [`Region::plain_segment`] allows that use, and otherwise [`NO_PZ`].
    plain_in: [AtomicU32; 2],
    /// Held for reading while core itself copies into the LMR. `dat_lmr_free` waits on it for such a copy to end, since
    /// on verbs it takes no device's lock.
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

    /// The error of a segment, in argument number `argument`, that does not lie inside.
    #[cold]
    pub fn outside(&self, address: u64, length: u32, argument: u32) -> Error {
        let (invalid, base, size) = (Error::InvalidParameter(argument), self.base, self.range.length);
        refused!(
            invalid,
            "a segment of {length} bytes at {address:#x} is outside its region of {size} bytes at {base:#x}"
        )
    }
}

impl Region {
    pub fn exposed(&self) -> Exposed {
        Exposed { lmr: self.lmr, pz: self.pz, base: self.base, range: self.range }
    }

    /// Runs `copy` unless the LMR has been freed, and says whether it did.
    pub fn while_live(&self, copy: impl FnOnce()) -> bool {
        let _shared = self.copies.read();
        self.is_live().then(copy).is_some()
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        self.is_live.load(Ordering::Relaxed)
    }

    /// Whether both its privileges and all its pages allow that use.
    pub fn is_assured(&self, role: Role) -> bool {
        self.is_assured[role as usize]
    }

    /// A segment that is not empty as the transport names it, if the bytes are all inside (DTO-13).
    #[inline(always)]
    pub fn segment(&self, triplet: &DAT_LMR_TRIPLET) -> Option<Segment> {
        let (length, key) = (triplet.segment_length, triplet.lmr_context);
        Some(Segment { address: self.locate(triplet.virtual_address, length)?, length, key })
    }

    /// [`Region::segment`] if nothing else has to be checked: the LMR is live, is in `pz`, is assured for `role`, and
    /// has the same addresses for the consumer and the transport.
    #[inline(always)]
    pub fn plain_segment(&self, pz: Handle, triplet: &DAT_LMR_TRIPLET, role: Role) -> Option<Segment> {
        let &DAT_LMR_TRIPLET { virtual_address: address, segment_length: length, lmr_context: key } = triplet;
        let is_plain = self.plain_in[role as usize].load(Ordering::Relaxed) == pz.serial;
        // An address in front of the LMR wraps around to an offset behind it.
        (is_plain && length > 0 && self.offset(address.wrapping_sub(self.base), length).is_some())
            .then_some(Segment { address, length, key })
    }

    /// The transport's address for the consumer's, if the bytes are all inside.
    pub fn locate(&self, address: u64, length: u32) -> Option<u64> {
        let offset = self.offset(address.checked_sub(self.base)?, length)?;
        Some(self.registration.origin + offset)
    }

    #[inline]
    fn offset(&self, offset: u64, length: u32) -> Option<u64> {
        (u64::from(length) <= self.range.length.checked_sub(offset)?).then_some(offset)
    }

    /// Stops all further posts. Says whether it was live.
    fn revoke(&self) -> bool {
        self.plain_in.iter().for_each(|pz| pz.store(NO_PZ, Ordering::Relaxed));
        self.is_live.swap(false, Ordering::Relaxed)
    }

    fn rmr_context(&self) -> u32 {
        // LMR-3.
        if self.range.access.is_remote() { self.registration.remote_key } else { 0 }
    }
}

impl Tables {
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
                    let range = self.tables().lmrs.get(lmr)?.region.range;
                    (range.address, range.length)
                }
            };
            ensure!(length > 0, Error::Length, "length is 0");
            ensure!(
                address != 0 && address.checked_add(length).is_some(),
                Error::InvalidParameter(3),
                "region is {address:#x}, where there cannot be {length} bytes"
            );
            self.check_lmr_size(length, 4)?;
            let (access, zero_based) = self.check_access(privileges, va_type, 6)?;
            let private = matches!(source, LmrSource::Shared { is_shared: false, .. });
            ensure!(
                !private,
                Error::InvalidState(DAT_NO_SUBTYPE),
                "region is {address:#x}, which is not in a shared mapping"
            );

            let range = Range { address, length, access, zero_based };
            let registration = self.registrar.register(zone, range).map_err(|no| {
                let act =
                    format_args!("register {length} bytes at {address:#x} with privileges {privileges:#x}");
                no.refuse(act, DAT_RESOURCE_MEMORY_REGION)
            })?;
            self.add_lmr(source, pz, range, registration, None)
        })?;
        self.lmr_query(lmr)
    }

    pub(crate) fn check_lmr_size(&self, length: u64, argument: u32) -> Result<()> {
        let most = self.capabilities.max_lmr_size;
        ensure!(
            length <= most,
            Error::InvalidParameter(argument),
            "length is {length}, and the IA allows {most}"
        );
        Ok(())
    }

    pub(crate) fn add_lmr(
        &self,
        source: LmrSource,
        pz: Handle,
        range: Range,
        registration: Registration,
        mut pages: Option<Allocated>,
    ) -> Result<Handle> {
        let assured = self.registrar.assured(&registration);
        let is_assured =
            [assured.contains(Access::LOCAL_READ), (assured & range.access).contains(Access::LOCAL_WRITE)];
        let (base, is_direct) =
            (if range.zero_based { 0 } else { range.address }, registration.origin == range.address);
        let plain_in = is_assured.map(|is_assured| {
            AtomicU32::new(if is_assured && is_direct && !range.zero_based { pz.serial } else { NO_PZ })
        });
        let (is_live, copies) = (AtomicBool::new(true), Box::default());
        let region = |lmr| {
            Arc::new(Region {
                lmr,
                pz,
                range,
                registration,
                base,
                is_direct,
                is_live,
                is_assured,
                plain_in,
                copies,
            })
        };
        let created = self.record(DCNT_IA_LMR_CREATE, |tables| {
            let lmr = tables.lmrs.insert(|lmr| Lmr {
                source,
                region: region(lmr),
                rmrs: 0,
                pages: pages.take(),
                is_being_freed: false,
            })?;
            tables.by_local_key.insert(registration.local_key, lmr);
            tables.by_remote_key.insert(registration.remote_key, lmr);
            Ok(lmr)
        });
        created.inspect_err(|_| self.registrar.deregister(registration))
    }

    /// `dat_lmr_query`.
    pub fn lmr_query(&self, handle: Handle) -> Result<LmrInfo> {
        let tables = self.tables();
        let Lmr { source, region, .. } = tables.lmrs.get(handle)?;
        Ok(LmrInfo {
            handle,
            source: *source,
            pz: region.pz,
            range: region.range,
            lmr_context: region.registration.local_key,
            rmr_context: region.rmr_context(),
            registered_address: region.base,
        })
    }

    /// `dat_lmr_free` (LMR-6, LMR-7). If a peer's transfer cannot be stopped, the LMR stays without its keys, and
    /// the call can be made again.
    pub fn lmr_free(&self, handle: Handle) -> Result<Freed> {
        let (region, was_live) = {
            let tables = &mut *self.tables();
            let lmr = tables.lmrs.get_mut(handle)?;
            let rmrs = lmr.rmrs;
            ensure!(rmrs == 0, IN_USE, "{rmrs} RMRs are still bound to the LMR");
            require(!std::mem::replace(&mut lmr.is_being_freed, true), Kind::Lmr.invalid())?;
            let (region, was_live) = (lmr.region.clone(), lmr.region.revoke());
            if was_live {
                tables.by_local_key.remove(&region.registration.local_key);
                tables.by_remote_key.remove(&region.registration.remote_key);
                self.epoch.fetch_add(1, Ordering::Release);
            }
            (region, was_live)
        };
        if was_live {
            drop(region.copies.write());
            self.registrar.deregister(region.registration);
        }
        let is_being_copied = self.registrar.is_being_copied(region.range.address, region.range.length);
        let pages = self.record(DCNT_IA_LMR_FREE, |tables| {
            tables.lmrs.get_mut(handle)?.is_being_freed = false;
            check_not_copied(is_being_copied)?;
            Ok(tables.lmrs.remove(handle.index).pages)
        })?;
        self.release_pz(region.pz);
        Ok(Freed { keys: vec![region.registration.remote_key], _pages: pages })
    }

    /// `dat_lmr_sync_rdma_read` and `dat_lmr_sync_rdma_write`: memory is coherent, so they only check (LMR-8).
    /// `triplets` is the error if the consumer's array cannot be read.
    pub fn lmr_sync(&self, triplets: Result<&[DAT_LMR_TRIPLET]>) -> Result<()> {
        let triplets = match triplets {
            Ok(triplets) => triplets,
            Err(error) => {
                return self
                    .compat
                    .tolerate(error, format_args!("segments is null, or num_segments is too large"));
            }
        };
        for triplet in triplets.iter().filter(|triplet| triplet.segment_length > 0) {
            let &DAT_LMR_TRIPLET { virtual_address: start, segment_length: length, lmr_context: key } =
                triplet;
            let exposed = self.tables().lmr_by_key(key).map(|lmr| lmr.region.exposed());
            let Some(address) = exposed.and_then(|it| it.locate(start, length, Access::empty())) else {
                let fault = format_args!("no LMR with lmr_context {key:#x} has {length} bytes at {start:#x}");
                return self.compat.tolerate(Error::InvalidParameter(2), fault);
            };
            check_not_copied(self.registrar.is_being_copied(address, length.into()))?;
        }
        Ok(())
    }

    /// Checks the privileges of an LMR or an RMR, which are argument number `argument`, and the address type behind
    /// them. Also says whether that is zero-based.
    pub(crate) fn check_access(
        &self,
        privileges: DAT_MEM_PRIV_FLAGS,
        va_type: DAT_VA_TYPE,
        argument: u32,
    ) -> Result<(Access, bool)> {
        let access = Access::from_bits_retain(self.compat.known_bits(
            "privileges",
            privileges,
            Access::all().bits(),
            argument,
        )?);
        match va_type {
            DAT_VA_TYPE_VA => {}
            DAT_VA_TYPE_ZB => {
                ensure!(
                    self.capabilities.zero_based,
                    Error::ModelNotSupported,
                    "va_type is DAT_VA_TYPE_ZB, which the IA lacks"
                );
            }
            _ => self.compat.tolerate(
                Error::InvalidParameter(argument + 1),
                format_args!("va_type is {va_type}, and must be DAT_VA_TYPE_VA or DAT_VA_TYPE_ZB"),
            )?,
        }
        Ok((access, va_type == DAT_VA_TYPE_ZB))
    }

    #[cold]
    pub(super) fn region(&self, local_key: u32) -> Option<Arc<Region>> {
        self.tables().lmr_by_key(local_key).map(|lmr| lmr.region.clone())
    }

    #[inline(always)]
    pub(crate) fn is_intact(&self, buffer: &Buffer) -> bool {
        buffer.epoch == self.epoch() || buffer.pz == Buffer::NO_LMR || self.check_again(buffer)
    }

    #[cold]
    fn check_again(&self, buffer: &Buffer) -> bool {
        let tables = self.tables();
        buffer.segments().iter().all(|segment| {
            tables.lmr_by_key(segment.key).is_some_and(|Lmr { region, .. }| {
                let offset = segment.address.checked_sub(region.registration.origin);
                region.pz.serial == buffer.pz
                    && offset.and_then(|at| region.offset(at, segment.length)).is_some()
            })
        })
    }
}
