//! Registered memory of the provider's own.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rudapl_abi::{DAT_RESOURCE_MEMORY, DAT_RESOURCE_MEMORY_REGION};
use zerocopy::FromZeros;

use crate::adapter::{Access, Buffer, Range, Registrar, Registration, Remote, Segment, Zone};
use crate::error::{Error, Result};
use crate::memory::Memory;

/// Words that an adapter or a peer may write at any time. Drop it only once the transport has let go of them.
pub(crate) struct Scratch {
    all: Box<[AtomicU64]>,
    first: usize,
    registration: Registration,
    is_revoked: bool,
    registrar: Arc<dyn Registrar>,
}

/// The largest page. An adapter's registration can keep whole pages from a forked child, so ours share none.
const PAGE: usize = if cfg!(target_arch = "x86_64") { 4096 } else { 65536 };

impl Memory {
    pub(super) fn scratch(&self, zone: Zone, words: usize, access: Access) -> Result<Scratch> {
        let length = (words * 8).next_multiple_of(PAGE);
        let all = <[AtomicU64]>::new_box_zeroed_with_elems((length + PAGE) / 8)
            .map_err(|_| Error::InsufficientResources(DAT_RESOURCE_MEMORY))?;
        let start = all.as_ptr().expose_provenance();
        let address = start.next_multiple_of(PAGE);
        let range = Range { address: address as u64, length: words as u64 * 8, access, zero_based: false };
        let registration = self
            .registrar()
            .register(zone, range)
            .map_err(|no| no.refuse("register an extension's memory", DAT_RESOURCE_MEMORY_REGION))?;
        let (first, registrar) = ((address - start) / 8, self.registrar().clone());
        Ok(Scratch { all, first, registration, is_revoked: false, registrar })
    }
}

impl Scratch {
    /// The words from this one on.
    pub fn words(&self, word: usize) -> &[AtomicU64] {
        &self.all[self.first + word..]
    }

    /// How a peer names a word.
    pub fn remote(&self, word: usize) -> Remote {
        Remote { address: self.words(word).as_ptr().addr() as u64, key: self.registration.remote_key }
    }

    /// `length` bytes from a word on, to post.
    pub fn buffer(&self, word: usize, length: u32) -> Buffer {
        Buffer::without_lmr(Segment {
            address: self.remote(word).address,
            length,
            key: self.registration.local_key,
        })
    }

    /// Takes the keys out of use ahead of the drop, and returns the one for [`Transport::revoked`].
    pub fn revoke(&mut self) -> u32 {
        if !std::mem::replace(&mut self.is_revoked, true) {
            self.registrar.deregister(self.registration);
        }
        self.registration.remote_key
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.revoke();
        if self.registrar.is_being_copied(self.all.as_ptr().addr() as u64, size_of_val(&*self.all) as u64) {
            std::mem::forget(std::mem::take(&mut self.all));
        }
    }
}
