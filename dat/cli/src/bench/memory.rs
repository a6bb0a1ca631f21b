//! Registered buffers, from malloc.

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, ensure};
use rudapl_abi::*;
use serde::{Deserialize, Serialize};

use super::dat::{Adapter, check};
use super::plan::Plan;

const CACHE_LINE: usize = 64;

/// What the peer needs to reach a buffer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub address: u64,
    pub context: u32,
}

/// Equal buffers in one LMR, which are used in turn.
pub struct Buffers<'a> {
    adapter: &'a Adapter,
    block: NonNull<u8>,
    first: *mut u8,
    size: u32,
    stride: usize,
    slots: usize,
    lmr: DAT_LMR_HANDLE,
    lmr_context: DAT_LMR_CONTEXT,
    rmr_context: DAT_RMR_CONTEXT,
}

/// A position in [`Buffers`].
#[derive(Default)]
pub struct Cursor(usize);

impl<'a> Buffers<'a> {
    pub fn new(adapter: &'a Adapter, plan: &Plan) -> anyhow::Result<Self> {
        let (stride, slots) = ((plan.size as usize).next_multiple_of(CACHE_LINE), plan.slots() as usize);
        let length = stride * slots;
        // SAFETY: malloc takes any size.
        let block = NonNull::new(unsafe { libc::malloc(length + CACHE_LINE) }.cast::<u8>())
            .with_context(|| format!("cannot allocate {length} bytes"))?;
        // Whole cache lines, so that a peer's Writes do not evict our own variables.
        let first = block.as_ptr().map_addr(|address| address.next_multiple_of(CACHE_LINE));
        let mut buffers = Self {
            adapter,
            block,
            first,
            size: plan.size,
            stride,
            slots,
            lmr: DAT_HANDLE_NULL,
            lmr_context: 0,
            rmr_context: 0,
        };
        let (mut lmr, mut registered_length, mut registered_address) = (DAT_HANDLE_NULL, 0, 0);
        // SAFETY: the range lies in the block, which outlives the LMR, and the outputs are writable.
        check("dat_lmr_create", unsafe {
            // Not zeros: pages that were never written are all one page, which is always cached.
            ptr::write_bytes(first, 0xFF, length);
            adapter.dat.dat_lmr_create(
                adapter.ia,
                DAT_MEM_TYPE_VIRTUAL,
                DAT_REGION_DESCRIPTION { for_va: first.cast() },
                length as u64,
                adapter.pz,
                DAT_MEM_PRIV_ALL_FLAG,
                DAT_VA_TYPE_VA,
                &mut lmr,
                &mut buffers.lmr_context,
                &mut buffers.rmr_context,
                &mut registered_length,
                &mut registered_address,
            )
        })
        .with_context(|| format!("cannot register {length} bytes; `rudapl doctor` checks locked memory"))?;
        buffers.lmr = lmr;
        Ok(buffers)
    }

    pub fn remote(&self) -> Remote {
        Remote { address: self.first as u64, context: self.rmr_context }
    }

    /// The buffer at `cursor`, which moves on.
    #[inline]
    pub fn next(&self, cursor: &mut Cursor) -> DAT_LMR_TRIPLET {
        let virtual_address = self.at(cursor) as u64;
        cursor.0 = if cursor.0 + 1 == self.slots { 0 } else { cursor.0 + 1 };
        DAT_LMR_TRIPLET { virtual_address, segment_length: self.size, lmr_context: self.lmr_context }
    }

    /// Writes all of message `number` into the buffer at `cursor`.
    ///
    /// # Safety
    /// The buffer must not be posted.
    pub unsafe fn fill(&self, cursor: &Cursor, number: u64) {
        // SAFETY: the range is one buffer, which the caller says is ours.
        unsafe { ptr::write_bytes(self.at(cursor), pattern(number), self.size as usize) }
    }

    /// Reads all of the buffer at `cursor`, which must hold message `number`. The cursor moves on.
    ///
    /// # Safety
    /// The buffer must not be posted.
    pub unsafe fn verify(&self, cursor: &mut Cursor, number: u64) -> anyhow::Result<()> {
        // SAFETY: the range is one buffer, which the caller says is ours.
        let bytes = unsafe { slice::from_raw_parts(self.at(cursor), self.size as usize) };
        self.next(cursor);
        let wanted = pattern(number);
        // No early exit, so that this is vectorised.
        ensure!(
            bytes.iter().fold(0, |wrong, byte| wrong | (byte ^ wanted)) == 0,
            "message {number} arrived damaged"
        );
        Ok(())
    }

    /// The last byte of the first buffer, which a Write places last.
    pub fn flag(&self) -> Flag<'_> {
        // SAFETY: the byte lies in the first buffer, which lives as long as `self`.
        Flag(unsafe { AtomicU8::from_ptr(self.first.add(self.size as usize - 1)) })
    }

    #[inline]
    fn at(&self, cursor: &Cursor) -> *mut u8 {
        self.first.wrapping_add(cursor.0 * self.stride)
    }
}

impl Drop for Buffers<'_> {
    fn drop(&mut self) {
        // SAFETY: once the LMR is freed nothing reaches the block, which came from malloc.
        unsafe {
            if self.lmr.is_null() || self.adapter.dat.dat_lmr_free(self.lmr) == DAT_SUCCESS {
                libc::free(self.block.as_ptr().cast());
            }
        }
    }
}

/// A byte that tells which message a buffer holds.
pub struct Flag<'a>(&'a AtomicU8);

impl Flag<'_> {
    pub fn clear(&self) {
        self.0.store(0xFF, Ordering::Relaxed);
    }

    #[inline]
    pub fn set(&self, number: u64) {
        self.0.store(pattern(number), Ordering::Relaxed);
    }

    #[inline]
    pub fn is(&self, number: u64) -> bool {
        self.0.load(Ordering::Acquire) == pattern(number)
    }
}

/// Never 0xFF. The period is prime, so that a buffer's previous message differs for the usual windows.
#[inline]
fn pattern(number: u64) -> u8 {
    (number % 251) as u8
}
