//! Replaces `malloc` and `free` for the whole process, as an MPI library's registration cache does.

use std::{cell::Cell, ffi::c_void, sync::OnceLock};

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Calls `hook` from every later `malloc` and `free`, on any thread, except those that it causes itself.
pub fn hook_allocator(hook: fn()) {
    HOOK.set(hook).expect("a case sets one hook");
}

fn run_hook() {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if let Some(hook) = HOOK.get()
        && !INSIDE.replace(true)
    {
        hook();
        INSIDE.set(false);
    }
}

unsafe extern "C" {
    fn __libc_malloc(size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    run_hook();
    // SAFETY: this is glibc's own `malloc`, which its `calloc` and `realloc` share a heap with.
    unsafe { __libc_malloc(size) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    run_hook();
    // SAFETY: the caller passes null or a block from glibc's heap.
    unsafe { __libc_free(block) }
}
