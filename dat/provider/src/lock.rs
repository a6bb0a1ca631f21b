//! A lock for the data path.
//!
//! Taking it is one atomic operation and releasing it a plain store, which halves the cost of the usual mutex. A
//! thread that polls in a tight loop would starve the others of one, so newcomers here give way to waiters.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::thread::futex;

pub struct Lock<T> {
    held: AtomicU32,
    waiters: AtomicU32,
    sleepers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    const SPINS: u32 = 200;
    /// The release has no fence, so it can miss a thread that is just falling asleep. That one tries again by itself.
    const NAP: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

    pub const fn new(value: T) -> Self {
        let (held, waiters, sleepers) = (AtomicU32::new(0), AtomicU32::new(0), AtomicU32::new(0));
        Self { held, waiters, sleepers, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.waiters.load(Ordering::Relaxed) != 0 || !self.acquire() {
            self.queue_up();
        }
        Guard(self)
    }

    /// For a caller that may have interrupted the holder.
    pub fn lock_within(&self, patience: Duration) -> Option<Guard<'_, T>> {
        let deadline = Instant::now() + patience;
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let mut taken = self.try_or_nap();
        while !taken && Instant::now() < deadline {
            taken = self.try_or_nap();
        }
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        taken.then(|| Guard(self))
    }

    #[inline(always)]
    fn acquire(&self) -> bool {
        // Pairs with the store in `Guard::drop`.
        self.held.swap(1, Ordering::Acquire) == 0
    }

    #[cold]
    fn queue_up(&self) {
        let others_wait = || self.waiters.load(Ordering::Relaxed) != 0;
        if (0..Self::SPINS / 4).inspect(|_| std::hint::spin_loop()).all(|_| others_wait()) {
            // One of them may need this core.
            std::thread::yield_now();
        }
        self.waiters.fetch_add(1, Ordering::Relaxed);
        while !self.try_or_nap() {}
        self.waiters.fetch_sub(1, Ordering::Relaxed);
    }

    fn try_or_nap(&self) -> bool {
        for _ in 0..Self::SPINS {
            if self.held.load(Ordering::Relaxed) == 0 && self.acquire() {
                return true;
            }
            std::hint::spin_loop();
        }
        self.sleepers.fetch_add(1, Ordering::SeqCst);
        // However it ends, the caller looks again.
        let _ = futex::wait(&self.held, futex::Flags::PRIVATE, 1, Some(&Self::NAP));
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
        false
    }

    /// Takes back the guard that was forgotten before a `fork`; in the child, its waiters are gone.
    ///
    /// # Safety
    /// This thread holds the lock, and has forgotten the guard.
    pub unsafe fn after_fork(&self, in_child: bool) -> Guard<'_, T> {
        if in_child {
            self.waiters.store(0, Ordering::Relaxed);
            self.sleepers.store(0, Ordering::Relaxed);
        }
        Guard(self)
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.held.store(0, Ordering::Release);
        if self.0.sleepers.load(Ordering::Relaxed) != 0 {
            wake_one(&self.0.held);
        }
    }
}

#[cold]
fn wake_one(word: &AtomicU32) {
    // It cannot fail on a valid word.
    let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, by this guard alone.
        unsafe { &mut *self.0.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_between_threads() {
        let lock = Lock::new(0_u64);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *lock.lock() += 1));
            }
        });
        assert_eq!(*lock.lock(), 80_000);
    }

    #[test]
    fn a_bounded_wait_gives_up_and_leaves_the_lock_held() {
        let lock = Lock::new(());
        let guard = lock.lock();
        assert!(lock.lock_within(Duration::from_millis(2)).is_none());
        assert!(lock.lock_within(Duration::ZERO).is_none());
        drop(guard);
        assert!(lock.lock_within(Duration::ZERO).is_some());
    }
}
