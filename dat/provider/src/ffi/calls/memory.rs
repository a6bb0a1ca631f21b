//! PZs, LMRs and RMRs.

use rudapl_abi::{
    DAT_COMPLETION_FLAGS, DAT_LMR_CONTEXT, DAT_LMR_FIELD_ALL, DAT_LMR_HANDLE, DAT_LMR_PARAM, DAT_LMR_TRIPLET,
    DAT_MEM_PRIV_FLAGS, DAT_MEM_TYPE, DAT_MEM_TYPE_LMR, DAT_MEM_TYPE_SHARED_VIRTUAL, DAT_MEM_TYPE_VIRTUAL,
    DAT_PZ_FIELD_ALL, DAT_PZ_HANDLE, DAT_PZ_PARAM, DAT_REGION_DESCRIPTION, DAT_RMR_CONTEXT,
    DAT_RMR_FIELD_ALL, DAT_RMR_HANDLE, DAT_RMR_PARAM, DAT_RMR_SCOPE_EP, DAT_RMR_SCOPE_PZ, DAT_SHARED_MEMORY,
    DAT_VA_TYPE, DAT_VA_TYPE_VA, DAT_VA_TYPE_ZB, DAT_VADDR, DAT_VLEN,
};
use rudapl_core::{Dto, Error, Freed, Handle, Kind, LmrSource, Memory, Result, Scope};

use super::{answer, pointer};
use crate::Adapter;
use crate::ffi::args::{In, Out};
use crate::ffi::raw::Raw;
use crate::runtime::handles::to_c;

pub fn dat_pz_create<T: Adapter>(ia: Raw, pz: Out<DAT_PZ_HANDLE>) -> Result<()> {
    ia.memory::<T, _>(Kind::Ia, |memory, _| {
        pz.required((2, "pz"))?.set(to_c(memory.pz_create()?));
        Ok(())
    })
}

pub fn dat_pz_query<T: Adapter>(pz: Raw, mask: u32, param: Out<DAT_PZ_PARAM>) -> Result<()> {
    pz.memory::<T, _>(Kind::Pz, Memory::pz_query)?;
    answer::<T, _, _>(pz, mask, DAT_PZ_FIELD_ALL, param, DAT_PZ_PARAM { ia_handle: pz.public_ia::<T>() })
}

pub fn dat_pz_free<T: Adapter>(pz: Raw) -> Result<()> {
    pz.memory::<T, _>(Kind::Pz, Memory::pz_free)
}

/// Whether shared mappings cover the range (LMR-1), going by the text of `/proc/self/maps`.
fn is_shared(maps: &str, mut start: u64, length: u64) -> bool {
    let end = start.saturating_add(length);
    for line in maps.lines() {
        let mut words = line.split([' ', '-']).map(|word| u64::from_str_radix(word, 16));
        let shared = line.split(' ').nth(1).is_some_and(|mode| mode.ends_with('s'));
        match (words.next(), words.next()) {
            (Some(Ok(from)), Some(Ok(to))) if shared && (from..to).contains(&start) => start = to,
            _ => {}
        }
    }
    start >= end
}

pub fn dat_lmr_create<T: Adapter>(
    ia: Raw,
    mem_type: DAT_MEM_TYPE,
    region: DAT_SHARED_MEMORY,
    length: DAT_VLEN,
    pz: Raw,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    lmr: Out<DAT_LMR_HANDLE>,
    lmr_context: Out<DAT_LMR_CONTEXT>,
    rmr_context: Out<DAT_RMR_CONTEXT>,
    registered_length: Out<DAT_VLEN>,
    registered_address: Out<DAT_VADDR>,
) -> Result<()> {
    let info = ia.memory::<T, _>(Kind::Ia, |memory, _| {
        let address = region.virtual_address.expose_provenance() as u64;
        let source = match mem_type {
            DAT_MEM_TYPE_VIRTUAL => LmrSource::Virtual { address },
            DAT_MEM_TYPE_LMR => LmrSource::Lmr(Raw(region.virtual_address).handle()),
            DAT_MEM_TYPE_SHARED_VIRTUAL if region.shared_memory_id.is_null() => {
                return Err(Error::InvalidParameter(3).because(format_args!("shared_memory_id is null")));
            }
            DAT_MEM_TYPE_SHARED_VIRTUAL => {
                let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
                let is_shared = is_shared(&String::from_utf8_lossy(&maps), address, length);
                LmrSource::Shared { address, cookie: region.shared_memory_id.expose_provenance(), is_shared }
            }
            _ => {
                let reason =
                    format_args!("mem_type is {mem_type:#x}, and must be virtual, LMR or shared virtual");
                return Err(Error::InvalidParameter(2).because(reason));
            }
        };
        lmr.required((8, "lmr"))?;
        memory.lmr_create(source, length, pz.handle(), privileges, va_type)
    })?;
    lmr.set(to_c(info.handle));
    lmr_context.set(info.lmr_context);
    rmr_context.set(info.rmr_context);
    registered_length.set(info.range.length);
    registered_address.set(info.registered_address);
    Ok(())
}

pub fn dat_lmr_query<T: Adapter>(lmr: Raw, mask: u32, out: Out<DAT_LMR_PARAM>) -> Result<()> {
    let info = lmr.memory::<T, _>(Kind::Lmr, Memory::lmr_query)?;
    let (mem_type, virtual_address, cookie) = match info.source {
        LmrSource::Virtual { address } => (DAT_MEM_TYPE_VIRTUAL, pointer(address as usize), 0),
        LmrSource::Lmr(lmr) => (DAT_MEM_TYPE_LMR, to_c(lmr), 0),
        LmrSource::Shared { address, cookie, .. } => {
            (DAT_MEM_TYPE_SHARED_VIRTUAL, pointer(address as usize), cookie)
        }
    };
    let for_shared_memory = DAT_SHARED_MEMORY { virtual_address, shared_memory_id: pointer(cookie) };
    let param = DAT_LMR_PARAM {
        ia_handle: lmr.public_ia::<T>(),
        mem_type,
        region_desc: DAT_REGION_DESCRIPTION { for_shared_memory },
        length: info.range.length,
        pz_handle: to_c(info.pz),
        mem_priv: info.range.access.bits(),
        va_type: if info.range.zero_based { DAT_VA_TYPE_ZB } else { DAT_VA_TYPE_VA },
        lmr_context: info.lmr_context,
        rmr_context: info.rmr_context,
        registered_size: info.range.length,
        registered_address: info.registered_address,
    };
    answer::<T, _, _>(lmr, mask, DAT_LMR_FIELD_ALL, out, param)
}

/// Frees an LMR or an RMR, and sees to it that its keys are out of use.
fn revoke<T: Adapter>(
    object: Raw,
    kind: Kind,
    free: impl FnOnce(&Memory, Handle) -> Result<Freed>,
) -> Result<()> {
    let (ia, handle) = object.ia::<T>(kind)?;
    let freed = free(&ia.memory, handle);
    match &freed {
        // An adapter has seen to it. Its provider must stay off the device's lock here: a `malloc` hook may be the caller,
        // from inside a verbs call that holds that lock.
        _ if T::OFFLOADED => {}
        Ok(freed) => ia.revoke(&freed.keys),
        // A peer's copy could not be stopped, and so its connection has to be broken. The transport looks for such
        // connections whenever it is told of a key, and 0 is nobody's.
        Err(Error::InvalidState(_)) => ia.revoke(&[0]),
        Err(_) => {}
    }
    freed.map(drop)
}

pub fn dat_lmr_free<T: Adapter>(lmr: Raw) -> Result<()> {
    revoke::<T>(lmr, Kind::Lmr, Memory::lmr_free)
}

pub fn dat_lmr_sync_rdma_read<T: Adapter>(
    ia: Raw,
    segments: In<DAT_LMR_TRIPLET>,
    length: DAT_VLEN,
) -> Result<()> {
    let length = length.try_into().map_err(|_| Error::InvalidParameter(3));
    ia.memory::<T, _>(Kind::Ia, |memory, _| {
        memory.lmr_sync(length.and_then(|length| segments.slice("segments", length, (1, "num_segments"))))
    })
}

fn create_rmr<T: Adapter>(pz: Raw, scope: Scope, rmr: Out<DAT_RMR_HANDLE>) -> Result<()> {
    pz.memory::<T, _>(Kind::Pz, |memory, pz| {
        rmr.required((2, "rmr"))?.set(to_c(memory.rmr_create(pz, scope)?));
        Ok(())
    })
}

pub fn dat_rmr_create<T: Adapter>(pz: Raw, rmr: Out<DAT_RMR_HANDLE>) -> Result<()> {
    create_rmr::<T>(pz, Scope::Pz, rmr)
}

pub fn dat_rmr_create_for_ep<T: Adapter>(pz: Raw, rmr: Out<DAT_RMR_HANDLE>) -> Result<()> {
    create_rmr::<T>(pz, Scope::Ep, rmr)
}

pub fn dat_rmr_query<T: Adapter>(rmr: Raw, mask: u32, out: Out<DAT_RMR_PARAM>) -> Result<()> {
    let info = rmr.memory::<T, _>(Kind::Rmr, Memory::rmr_query)?;
    let param = DAT_RMR_PARAM {
        ia_handle: rmr.public_ia::<T>(),
        pz_handle: to_c(info.pz),
        lmr_triplet: info.triplet,
        mem_priv: info.privileges,
        rmr_context: info.rmr_context,
        rmr_scope: if info.scope == Scope::Pz { DAT_RMR_SCOPE_PZ } else { DAT_RMR_SCOPE_EP },
        va_type: info.va_type,
    };
    answer::<T, _, _>(rmr, mask, DAT_RMR_FIELD_ALL, out, param)
}

pub fn dat_rmr_bind<T: Adapter>(
    rmr: Raw,
    lmr: Raw,
    segment: In<DAT_LMR_TRIPLET>,
    privileges: DAT_MEM_PRIV_FLAGS,
    va_type: DAT_VA_TYPE,
    ep: Raw,
    cookie: u64,
    flags: DAT_COMPLETION_FLAGS,
    context: Out<DAT_RMR_CONTEXT>,
) -> Result<()> {
    rmr.device_of::<T, _>(ep.handle(), Kind::Rmr, |state, rmr| {
        let dto = Dto { segments: std::slice::from_ref(segment.required((3, "segment"))?), cookie, flags };
        context.set(state.device.rmr_bind(rmr, lmr.handle(), ep.handle(), dto, privileges, va_type)?);
        Ok(())
    })
}

pub fn dat_rmr_free<T: Adapter>(rmr: Raw) -> Result<()> {
    revoke::<T>(rmr, Kind::Rmr, Memory::rmr_free)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_range_is_shared_only_if_all_of_it_is() {
        let maps = "1000-2000 rw-s 0 0:1 7 /a\n2000-3000 r--s 0 0:1 8 /b\n3000-4000 rw-p 0 0:0 0\n5000-6000 rw-s 0 0:1 9\n";
        let shared = [(0x1800, 0x1800), (0x1800, 0x1801), (0x3000, 1), (0x4800, 0x1000), (0x5000, 0x1000)];
        assert_eq!(
            shared.map(|(start, length)| super::is_shared(maps, start, length)),
            [true, false, false, false, true]
        );
    }
}
