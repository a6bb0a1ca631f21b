//! The provider's lock.
//!
//! It differs from `std::sync::Mutex` in three ways; `docs/performance.md` has the measurements of the first two.
//!
//! - Releasing it is a plain store, so a call pays for one atomic operation and not for two.
//! - A thread that polls in a tight loop gives way to those that wait, so they get the lock sooner.
//! - It can be tried for a limited time, as `exit` needs, and be held across a `fork`.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustix::thread::futex;

// The value comes first, so that a call needs one register for it and the lock.
#[repr(C)]
pub struct Lock<T> {
    value: UnsafeCell<T>,
    /// [`FREE`], [`HELD`] or [`WANTED`].
    state: AtomicU32,
    /// The threads that want it, and those of them that are asleep.
    waiters: AtomicU32,
    sleepers: AtomicU32,
}

const FREE: u32 = 0;
const HELD: u32 = 1;
/// It is free, but only for a thread that has joined the waiters. It has the bit of [`HELD`], and so keeps others out.
const WANTED: u32 = HELD | 2;

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

const SPINS: u32 = 200;
/// The release has no fence, so it can miss a thread that is just falling asleep. That one wakes after this long.
const LONGEST_SLEEP: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

/// Lets a little time pass, and more after many rounds.
pub fn pause(round: u32) {
    match round {
        0..64 => std::hint::spin_loop(),
        64..128 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(50)),
    }
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        let (state, waiters, sleepers) = (AtomicU32::new(FREE), AtomicU32::new(0), AtomicU32::new(0));
        Self { state, waiters, sleepers, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    /// Takes it if it is free, and nobody was waiting when it was released.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        // Pairs with the store in `Guard::drop`.
        (self.state.fetch_or(HELD, Ordering::Acquire) & HELD == 0).then(|| Guard(self))
    }

    /// [`Lock::lock`] for a caller that may have interrupted the holder, or that the holder may be waiting for.
    pub fn lock_within(&self, patience: Duration) -> Option<Guard<'_, T>> {
        let deadline = Instant::now() + patience;
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let mut rounds = (0..).map(pause).take_while(|()| Instant::now() < deadline);
        let is_ours = self.acquire_if_free() || rounds.any(|()| self.acquire_if_free());
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        is_ours.then(|| Guard(self))
    }

    /// Leaves the holder's cache line alone while the lock is taken.
    fn acquire_if_free(&self) -> bool {
        self.state.load(Ordering::Relaxed) != HELD && self.state.swap(HELD, Ordering::Acquire) != HELD
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        let spin = |count| (0..count).inspect(|_| std::hint::spin_loop());
        if spin(SPINS / 4).all(|_| self.waiters.load(Ordering::Relaxed) != 0) {
            // One of those who came first may need this core.
            std::thread::yield_now();
        }
        self.waiters.fetch_add(1, Ordering::Relaxed);
        while !spin(SPINS).any(|_| self.acquire_if_free()) {
            self.sleepers.fetch_add(1, Ordering::SeqCst);
            // However it ends, the loop looks again.
            let _ = futex::wait(&self.state, futex::Flags::PRIVATE, HELD, Some(&LONGEST_SLEEP));
            self.sleepers.fetch_sub(1, Ordering::Relaxed);
        }
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        Guard(self)
    }

    /// It has just been released, and has waiters.
    #[cold]
    #[inline(never)]
    fn pass_on(&self) {
        // This fails only if another thread has it already.
        let _ = self.state.compare_exchange(FREE, WANTED, Ordering::Relaxed, Ordering::Relaxed);
        if self.sleepers.load(Ordering::Relaxed) != 0 {
            // It cannot fail on a valid word.
            let _ = futex::wake(&self.state, futex::Flags::PRIVATE, 1);
        }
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
        self.0.state.store(FREE, Ordering::Release);
        if self.0.waiters.load(Ordering::Relaxed) != 0 {
            self.0.pass_on();
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, by this guard alone.
        unsafe { &mut *self.0.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::{Duration, Lock, Ordering};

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
    fn a_lock_that_has_a_waiter_is_kept_for_it() {
        let lock = Lock::new(());
        let guard = lock.lock();
        lock.waiters.store(1, Ordering::Relaxed);
        drop(guard);
        assert!(lock.try_lock().is_none());
        // The waiter gives up, and the next thread still gets the lock.
        lock.waiters.store(0, Ordering::Relaxed);
        drop(lock.lock());
        assert!(lock.try_lock().is_some());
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
