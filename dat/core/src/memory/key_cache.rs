//! Checks the segments of a post against their LMRs (DTO-4, DTO-13, LMR-4).

use std::sync::Arc;

use rudapl_abi::{
    DAT_LMR_TRIPLET, DAT_PRIVILEGES_READ, DAT_PRIVILEGES_WRITE, DAT_PROTECTION_READ, DAT_PROTECTION_WRITE,
};

use super::{Exposed, Memory, Region};
use crate::adapter::{Access, Buffer, Segment};
use crate::error::{Error, Result, ensure, refused};
use crate::handle::Handle;

/// The LMRs that a device has used lately, by their local keys. With it a post does not take [`Memory`]'s lock.
pub(crate) struct KeyCache {
    memory: Arc<Memory>,
    lines: Box<[Option<Arc<Region>>; LINES]>,
}

const LINES: usize = 1024;

/// What a transfer does to its local segments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Sink,
}

/// The one segment of a post, which has been found good.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    pub segment: Segment,
    pz: u32,
    epoch: Option<u64>,
}

impl Checked {
    /// Makes it all of `buffer`. Without an epoch the buffer keeps an earlier one, which is always safe.
    #[inline(always)]
    pub fn store(self, buffer: &mut Buffer) {
        (buffer.pz, buffer.epoch) = (self.pz, self.epoch.unwrap_or(buffer.epoch));
        buffer.set_single(self.segment, true);
    }
}

/// Some adapters count their keys in the high bits and some in the low. A multiplicative hash spreads both.
#[inline]
fn line_of(key: u32) -> usize {
    (key.wrapping_mul(0x9e37_79b1) >> (32 - LINES.ilog2())) as usize
}

impl KeyCache {
    pub fn new(memory: Arc<Memory>) -> Self {
        Self { memory, lines: Box::new([const { None }; LINES]) }
    }

    /// Checks a consumer's segments, and makes `buffer` of them. Empty segments are not looked at.
    pub fn check(
        &mut self,
        pz: Handle,
        triplets: &[DAT_LMR_TRIPLET],
        role: Role,
        buffer: &mut Buffer,
    ) -> Result<()> {
        (buffer.pz, buffer.epoch) = (pz.serial, self.memory.epoch());
        buffer.clear();
        for triplet in triplets.iter().filter(|triplet| triplet.segment_length > 0) {
            let (segment, region) = self.check_segment(pz, triplet, role, 3)?;
            match triplets {
                [_] => buffer.set_single(segment, region.is_direct),
                _ => buffer.add(segment, region.is_direct).ok_or_else(|| {
                    refused!(Error::Length, "the segments add up to more than {} bytes", u32::MAX)
                })?,
            }
        }
        Ok(())
    }

    /// [`KeyCache::check`] for the short cuts. It gives up unless the segment is not empty, its LMR is in the cache,
    /// and all is well. An `offloaded` transport is spared the epoch, since its adapter checks the keys again.
    #[inline(always)]
    pub fn check_cached(
        &self,
        pz: Handle,
        triplet: &DAT_LMR_TRIPLET,
        role: Role,
        offloaded: bool,
    ) -> Option<Checked> {
        let epoch = (!offloaded).then(|| self.memory.epoch());
        let region = self.lines[line_of(triplet.lmr_context)].as_deref()?;
        if region.registration.local_key != triplet.lmr_context {
            return None;
        }
        Some(Checked { segment: region.plain_segment(pz, triplet, role)?, pz: pz.serial, epoch })
    }

    /// Checks one segment of argument number `argument`. Returns it as the transport names it, and its LMR.
    pub fn check_segment(
        &mut self,
        pz: Handle,
        triplet: &DAT_LMR_TRIPLET,
        role: Role,
        argument: u32,
    ) -> Result<(Segment, &Arc<Region>)> {
        let (denied, foreign) = match role {
            Role::Source => (DAT_PRIVILEGES_READ, DAT_PROTECTION_READ),
            Role::Sink => (DAT_PRIVILEGES_WRITE, DAT_PROTECTION_WRITE),
        };
        let (key, denied) = (triplet.lmr_context, Error::PrivilegesViolation(denied));
        let line = self.load(key);
        let region = self.lines[line]
            .as_ref()
            .ok_or_else(|| refused!(denied, "lmr_context is {key:#x}, which no LMR of this IA has"))?;
        ensure!(
            region.pz.serial == pz.serial,
            Error::ProtectionViolation(foreign),
            "lmr_context {key:#x} is of another PZ than the queue"
        );
        let segment = region.segment(triplet).ok_or_else(|| {
            region.exposed().outside(triplet.virtual_address, triplet.segment_length, argument)
        })?;
        if !region.is_assured(role) {
            self.check_pages(region, segment, role, denied)?;
        }
        Ok((segment, region))
    }

    /// Checks that a peer may write to these segments, as the response to an RDMA Read does on iWARP (LMR-4).
    pub fn check_remote_write(&mut self, triplets: &[DAT_LMR_TRIPLET]) -> Result<()> {
        for key in triplets.iter().filter(|it| it.segment_length > 0).map(|it| it.lmr_context) {
            let line = self.load(key);
            ensure!(
                self.lines[line]
                    .as_ref()
                    .is_some_and(|region| region.range.access.contains(Access::REMOTE_WRITE)),
                Error::PrivilegesViolation(DAT_PRIVILEGES_WRITE),
                "lmr_context {key:#x} lacks DAT_MEM_PRIV_REMOTE_WRITE_FLAG, which a Read's sink needs on this adapter"
            );
        }
        Ok(())
    }

    /// What a peer reaches with a key.
    pub fn exposed(&mut self, key: u32) -> Option<Exposed> {
        // Nearly every adapter gives an LMR one key for both uses.
        let line = self.load(key);
        let region = self.lines[line].as_ref().filter(|region| region.registration.remote_key == key);
        region.map(|region| region.exposed()).or_else(|| self.memory.exposed(key))
    }

    /// Returns the key's line, which now has its LMR or nothing.
    fn load(&mut self, key: u32) -> usize {
        let line = &mut self.lines[line_of(key)];
        if !line.as_ref().is_some_and(|region| region.registration.local_key == key && region.is_live()) {
            *line = self.memory.region(key);
        }
        line_of(key)
    }

    /// For an LMR that does not allow `role` everywhere: it must have the privilege, and this segment's pages must allow it.
    #[cold]
    fn check_pages(&self, region: &Region, segment: Segment, role: Role, denied: Error) -> Result<()> {
        let Segment { address, length, key } = segment;
        let (access, verb) = match role {
            Role::Source => (Access::LOCAL_READ, "read"),
            Role::Sink => (Access::LOCAL_WRITE, "written"),
        };
        let has_privilege = role == Role::Source || region.range.access.contains(access);
        ensure!(has_privilege, denied, "lmr_context {key:#x} lacks DAT_MEM_PRIV_LOCAL_WRITE_FLAG");
        let address = region.range.address + (address - region.registration.origin);
        let is_allowed = self.memory.registrar().allows(address, length.into(), access);
        ensure!(is_allowed, denied, "the pages of {length} bytes at {address:#x} cannot be {verb}");
        Ok(())
    }
}
