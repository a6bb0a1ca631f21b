//! The registry's two locks, and what a fork does to them.
//!
//! The state's lock is held briefly, never while a provider or the dynamic linker runs, and is
//! taken around a fork. The [`Turn`] is held while a provider starts or stops. A fork cannot wait
//! for that, since the provider's own fork handler may hold a lock that it needs.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::adapter::{Arguments, Registration};
use crate::handles::OpenIas;
use crate::library::Library;

pub(crate) struct State {
    pub linked: Vec<Library>,
    pub registrations: Vec<Registration>,
    pub arguments: Vec<&'static Arguments>,
    pub ias: OpenIas,
    turn: Option<libc::pthread_t>,
}

static STATE: Mutex<State> = Mutex::new(State {
    linked: Vec::new(),
    registrations: Vec::new(),
    arguments: Vec::new(),
    ias: OpenIas::new(),
    turn: None,
});
static TURN_FREE: Condvar = Condvar::new();

pub(crate) fn lock() -> MutexGuard<'static, State> {
    static HANDLERS: AtomicBool = AtomicBool::new(false);
    // Threads that race here register the handlers twice, which they tolerate.
    if !HANDLERS.load(Ordering::Acquire) {
        // SAFETY: the handlers take no arguments, and glibc removes them if this code is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        HANDLERS.store(true, Ordering::Release);
    }
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The right to start and stop providers. A thread that has it can take it again.
pub(crate) struct Turn {
    outer: Option<libc::pthread_t>,
}

impl Turn {
    pub fn take() -> Self {
        // SAFETY: pthread_self has no preconditions.
        let me = unsafe { libc::pthread_self() };
        let mut state = TURN_FREE
            .wait_while(lock(), |state| state.turn.is_some_and(|holder| holder != me))
            .unwrap_or_else(PoisonError::into_inner);
        Self { outer: state.turn.replace(me) }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock().turn = self.outer;
        TURN_FREE.notify_all();
    }
}

thread_local! {
    // With no destructor, this stays usable while the thread or the process ends.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, State>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let held = FORKING.take();
    FORKING
        .set(held.or_else(|| Some(ManuallyDrop::new(STATE.lock().unwrap_or_else(PoisonError::into_inner)))));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(mut state) = FORKING.take().map(ManuallyDrop::into_inner) {
        // Its holder was not copied.
        state.turn = None;
    }
}
