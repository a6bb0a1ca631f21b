//! A thread that blocks in a call while the case acts on it.

use crate::fixture::{MOMENT, patience};
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Receiver, channel};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

/// A call in progress on another thread.
pub struct Waiter<T> {
    thread: JoinHandle<()>,
    result: Receiver<T>,
}

impl<T: Send + 'static> Waiter<T> {
    /// Starts `call`, and returns once it is asleep or has returned.
    pub fn start(call: impl FnOnce() -> T + Send + 'static) -> Self {
        let ((id_sender, id), (sender, result)) = (channel(), channel());
        let thread = std::thread::spawn(move || {
            // SAFETY: this touches no memory.
            let _ = id_sender.send(unsafe { libc::gettid() });
            let _ = sender.send(call());
        });
        let stat = format!("/proc/self/task/{}/stat", id.recv().expect("the thread sends its ID first"));
        // One sleep may be on a lock, so look several times. A provider that only spins gets two seconds.
        let (deadline, mut asleep) = (Instant::now() + Duration::from_secs(2), 0);
        while asleep < 4 && !thread.is_finished() && Instant::now() < deadline {
            sleep(Duration::from_millis(4));
            let sleeping = std::fs::read_to_string(&stat).is_ok_and(|stat| stat.contains(") S "));
            asleep = if sleeping { asleep + 1 } else { 0 };
        }
        Self { thread, result }
    }

    /// Whether the call has returned.
    pub fn is_done(&self) -> bool {
        self.thread.is_finished()
    }

    /// Asserts that the call does not return for a moment.
    #[track_caller]
    pub fn still_waits(&self) {
        assert!(self.result.recv_timeout(MOMENT).is_err(), "a waiter woke that should sleep on");
    }

    /// The result of the call, which must now return.
    #[track_caller]
    pub fn result(self) -> T {
        let Ok(result) = self.result.recv_timeout(patience()) else { panic!("a waiter was not woken") };
        result
    }

    /// Sends the thread a signal that has a handler, without `SA_RESTART`.
    pub fn interrupt(&self) {
        extern "C" fn ignore(_: libc::c_int) {}
        // SAFETY: zeros are a valid `sigaction`, the handler does nothing, and the thread is not joined.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = ignore as *const () as usize;
            libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
            libc::pthread_kill(self.thread.as_pthread_t(), libc::SIGUSR1);
        }
    }
}
