//! A heap that the program cannot hook.
//!
//! MPI libraries replace `malloc`, `free` and `munmap` with functions that call `dat_lmr_free`. A provider that
//! allocated through them under one of its locks would deadlock, so it takes its memory straight from the kernel.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use dlmalloc::{Allocator, Dlmalloc};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use crate::lock::Lock;

/// The allocator that [`private_heap!`](crate::private_heap) installs.
pub struct PrivateHeap;

pub(crate) static HEAP: Lock<Dlmalloc<Kernel>> = Lock::new(Dlmalloc::new_with_allocator(Kernel));

/// Follows every block, so that no two share a cache line: they may be written by different devices' threads.
const GAP: usize = 64;

// SAFETY: dlmalloc meets the contract, and the lock keeps it to one thread at a time.
unsafe impl GlobalAlloc for PrivateHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a `Layout`'s alignment is a power of two.
        unsafe { HEAP.lock().malloc(layout.size() + GAP, layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller got the block here, with this layout.
        unsafe { HEAP.lock().free(block, layout.size() + GAP, layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as in `dealloc`.
        unsafe { HEAP.lock().realloc(block, layout.size() + GAP, layout.align(), size + GAP) }
    }
}

/// Pages by raw system calls, which pass by libc.
pub(crate) struct Kernel;

// SAFETY: each method maps or unmaps exactly the range that dlmalloc names, and reports failure as it expects.
unsafe impl Allocator for Kernel {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let pages = unsafe {
            mm::mmap_anonymous(null_mut(), size, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
        };
        pages.map_or((null_mut(), 0, 0), |pages| (pages.cast(), size, 0))
    }

    fn remap(&self, pages: *mut u8, old: usize, new: usize, may_move: bool) -> *mut u8 {
        let flags = if may_move { MremapFlags::MAYMOVE } else { MremapFlags::empty() };
        // SAFETY: dlmalloc owns the range.
        unsafe { mm::mremap(pages.cast(), old, new, flags) }.map_or(null_mut(), |pages| pages.cast())
    }

    fn free_part(&self, pages: *mut u8, old: usize, new: usize) -> bool {
        self.free(pages.wrapping_add(new), old - new)
    }

    fn free(&self, pages: *mut u8, size: usize) -> bool {
        // SAFETY: dlmalloc owns the range, and has nothing left in it.
        unsafe { mm::munmap(pages.cast(), size) }.is_ok()
    }

    fn can_release_part(&self, _flags: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        // SAFETY: it only reads a value. Unlike the other ways to ask, it cannot allocate.
        unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
    }
}
