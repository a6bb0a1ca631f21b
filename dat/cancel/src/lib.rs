//! Keeps `pthread_cancel` from acting inside Rust code.
//!
//! glibc ends a cancelled thread by unwinding its stack. That aborts the process at a frame that catches panics, and
//! would leave a half-done change behind at one that holds a lock. It may only cross *bare* frames: those with
//! nothing to drop or catch. An `extern "C"` function is bare if all that it calls is `extern "C"` too, since Rust
//! then has no panic to stop there.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};

const DISABLE: c_int = 1;
const DEFERRED: c_int = 0;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
    fn pthread_setcanceltype(kind: c_int, before: *mut c_int) -> c_int;
}

/// While this lives, a deferred cancellation of the thread stays pending.
pub struct Disabled {
    before: c_int,
    _same_thread: PhantomData<*const ()>,
}

/// Disables cancellation until the result is dropped.
#[must_use]
pub fn disable() -> Disabled {
    let mut before = MaybeUninit::uninit();
    // SAFETY: `before` is valid for the write, which a call with a valid state always makes.
    let before = unsafe {
        pthread_setcancelstate(DISABLE, before.as_mut_ptr());
        before.assume_init()
    };
    Disabled { before, _same_thread: PhantomData }
}

impl Drop for Disabled {
    fn drop(&mut self) {
        // SAFETY: on Linux the place for the old state may be null.
        unsafe { pthread_setcancelstate(self.before, null_mut()) };
    }
}

/// A thread's type of cancellation: deferred or asynchronous.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Type(c_int);

/// Makes the thread's cancellation deferred, and returns what it was. Call it from a bare frame.
#[inline]
#[must_use]
pub extern "C" fn defer() -> Type {
    const NO_TIME: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let (mut before, no_time) = (DEFERRED, NO_TIME);
    // SAFETY: both pointers are valid, and no descriptor is polled.
    unsafe {
        pthread_setcanceltype(DEFERRED, &raw mut before);
        if before != DEFERRED {
            // glibc's signal for an asynchronous cancel may be on its way already. It would act in the next
            // cancellation point, even a disabled one. This one waits for it, so that it acts here.
            libc::ppoll(const { null_mut() }, 0, &raw const no_time, const { null() });
        }
    }
    Type(before)
}

/// Undoes [`defer`], in the same frame. A pending asynchronous cancel acts here.
#[inline]
pub extern "C" fn restore(before: Type) {
    if before.0 != DEFERRED {
        let mut deferred = DEFERRED;
        // SAFETY: the place for the old type is valid.
        unsafe { pthread_setcanceltype(before.0, &raw mut deferred) };
    }
}

/// Runs `call` to its end, however the thread is cancelled meanwhile. `call` must not panic.
///
/// An export whose whole body is this stays bare.
#[inline(always)]
pub fn shield(call: impl FnOnce() -> u32) -> u32 {
    #[inline(never)]
    extern "C" fn run<F: FnOnce() -> u32>(call: F) -> u32 {
        let _disabled = disable();
        call()
    }
    let before = defer();
    let status = run(call);
    restore(before);
    status
}
