//! Registered buffers, from malloc or from the provider.

use std::ptr::{self, null_mut};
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
    /// From malloc, or null.
    block: *mut u8,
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
        let mut buffers = Self {
            adapter,
            block: null_mut(),
            first: null_mut(),
            size: plan.size,
            stride,
            slots,
            lmr: DAT_HANDLE_NULL,
            lmr_context: 0,
            rmr_context: 0,
        };
        if plan.allocated { buffers.allocate(length) } else { buffers.register(length) }.with_context(
            || format!("cannot register {length} bytes; `rudapl doctor` checks locked memory"),
        )?;
        // Not zeros: pages that were never written are all one page, which is always cached.
        // SAFETY: that is the range of the LMR.
        unsafe { ptr::write_bytes(buffers.first, 0xFF, length) };
        Ok(buffers)
    }

    fn allocate(&mut self, length: usize) -> anyhow::Result<()> {
        let Self { adapter, lmr, lmr_context, rmr_context, first, .. } = self;
        // SAFETY: these are the arguments of `dat_rudapl_lmr_alloc`, and the outputs are writable.
        check("dat_rudapl_lmr_alloc", unsafe {
            adapter.extension_op()?(
                adapter.pz,
                DAT_RUDAPL_LMR_ALLOC_OP,
                length as DAT_VLEN,
                DAT_MEM_PRIV_ALL_FLAG,
                ptr::from_mut(lmr),
                ptr::from_mut(lmr_context),
                ptr::from_mut(rmr_context),
                ptr::from_mut(first),
            )
        })
    }

    fn register(&mut self, length: usize) -> anyhow::Result<()> {
        // SAFETY: malloc takes any size.
        self.block = unsafe { libc::malloc(length + CACHE_LINE) }.cast();
        ensure!(!self.block.is_null(), "malloc has failed");
        // Whole cache lines, so that a peer's Writes do not evict our own variables.
        self.first = self.block.map_addr(|address| address.next_multiple_of(CACHE_LINE));
        // SAFETY: the range lies in the block, which outlives the LMR, and the outputs are writable.
        check("dat_lmr_create", unsafe {
            self.adapter.dat.dat_lmr_create(
                self.adapter.ia,
                DAT_MEM_TYPE_VIRTUAL,
                DAT_REGION_DESCRIPTION { for_va: self.first.cast() },
                length as u64,
                self.adapter.pz,
                DAT_MEM_PRIV_ALL_FLAG,
                DAT_VA_TYPE_VA,
                &mut self.lmr,
                &mut self.lmr_context,
                &mut self.rmr_context,
                &mut 0,
                &mut 0,
            )
        })
    }

    /// The part of the peer's buffers, which are laid out like these, that matches `cursor`.
    #[inline]
    pub fn mirror(&self, cursor: &Cursor, first: DAT_RMR_TRIPLET) -> DAT_RMR_TRIPLET {
        DAT_RMR_TRIPLET { virtual_address: first.virtual_address + (cursor.0 * self.stride) as u64, ..first }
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
        // SAFETY: once the LMR is freed nothing reaches the block, which is null or came from malloc.
        unsafe {
            if self.lmr.is_null() || self.adapter.dat.dat_lmr_free(self.lmr) == DAT_SUCCESS {
                libc::free(self.block.cast());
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
