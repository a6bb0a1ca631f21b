//! Registered memory.

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::Arc;

use rudapl_abi::*;

use crate::object::{Object, call};
use crate::{Error, Pz, Result};

pub(crate) const ALIGNMENT: usize = 64;

/// Zeroed memory and its LMR.
pub(crate) struct Region {
    pub lmr: Object,
    pub start: NonNull<u8>,
    pub lmr_context: DAT_LMR_CONTEXT,
    pub rmr_context: DAT_RMR_CONTEXT,
}

// SAFETY: a region never touches its bytes. Its users each have their own, or say why sharing is sound.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(pz: &Pz, length: usize, privileges: DAT_MEM_PRIV_FLAGS) -> Result<Self> {
        let block = Block::zeroed(length)?;
        let (start, adapter) = (block.start, &pz.object.adapter);
        let (mut lmr, mut lmr_context, mut rmr_context) = (DAT_HANDLE_NULL, 0, 0);
        // SAFETY: the outputs are writable. The block is the LMR's parent, so it is freed only after
        // `dat_lmr_free` has succeeded, and from then on the provider leaves it alone (LMR-7).
        let lmr = unsafe {
            call!(
                adapter,
                dat_lmr_create(
                    adapter.handle.0,
                    DAT_MEM_TYPE_VIRTUAL,
                    DAT_REGION_DESCRIPTION { for_va: start.as_ptr().cast() },
                    block.layout.size() as DAT_VLEN,
                    pz.object.raw(),
                    privileges,
                    DAT_VA_TYPE_VA,
                    &mut lmr,
                    &mut lmr_context,
                    &mut rmr_context,
                    &mut 0,
                    &mut 0,
                )
            )?;
            Object::new(
                adapter,
                lmr,
                Some(rudapl_registry::dat_lmr_free),
                vec![Arc::new(block), pz.object.clone()],
            )
        };
        Ok(Self { lmr, start, lmr_context, rmr_context })
    }
}

/// DAT describes a segment's length in 32 bits.
pub(crate) fn segment_length(length: usize) -> Result<DAT_SEG_LENGTH> {
    length.try_into().map_err(|_| Error::Argument("a buffer or window must be smaller than 4 GiB"))
}

struct Block {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block only frees its memory.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    fn zeroed(length: usize) -> Result<Self> {
        let no_memory = || Error::Call {
            call: "alloc",
            status: dat_error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY),
        };
        let layout = Layout::from_size_align(length.max(1), ALIGNMENT).map_err(|_| no_memory())?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(no_memory)?;
        Ok(Self { start, layout })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
