//! Completions that have been polled and not yet looked at.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::{Cq, WorkCompletion};

/// How many completions one poll takes from a queue.
pub const BATCH: usize = 16;

/// One poll's completions. Polling several at once shares the cost of the driver's call and of its lock.
pub struct Batch {
    /// How many are left. After a poll that has failed, it is negative.
    left: c_int,
    /// The oldest of them, in `entries`.
    next: NonNull<WorkCompletion>,
    /// Not a `Box`, since moving that would invalidate `next`.
    entries: Vec<MaybeUninit<WorkCompletion>>,
}

// SAFETY: `next` points only into `entries`.
unsafe impl Send for Batch {}

impl Batch {
    /// An empty one.
    pub fn new() -> Self {
        Self { left: 0, next: NonNull::dangling(), entries: Box::new_uninit_slice(BATCH).into_vec() }
    }

    /// Polls a queue, and says how many it has taken, or fails with a negative number. Any that were left here are lost.
    #[inline(always)]
    pub fn refill(&mut self, cq: &Cq) -> c_int {
        debug_assert!(self.is_empty());
        (self.left, self.next) = (cq.poll(&mut self.entries), NonNull::from(&self.entries[..]).cast());
        self.left
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.left <= 0
    }

    /// Offers the oldest that is left to `take`, and drops it unless that returns `None`.
    #[inline(always)]
    pub fn take<R>(&mut self, take: impl FnOnce(&WorkCompletion) -> Option<R>) -> Option<R> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: the last poll has filled `left` entries from `next` on.
        let taken = take(unsafe { self.next.as_ref() })?;
        // SAFETY: so this comes at most to the end of `entries`.
        (self.left, self.next) = (self.left - 1, unsafe { self.next.add(1) });
        Some(taken)
    }
}
