//! Child processes.

use std::io::{Error, Write};

/// A forked child. It is killed when its parent ends.
pub struct Child(libc::pid_t);

impl Child {
    /// Runs `body` in a copy of this process, which then ends at once.
    pub fn fork(body: impl FnOnce()) -> Self {
        // SAFETY: the child has only this thread. glibc keeps its allocator usable there, and what a provider
        // leaves locked is what the fork cases judge.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "cannot fork: {}", Error::last_os_error());
        if pid == 0 {
            // SAFETY: this touches no memory.
            unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
            body();
            exit_now(0);
        }
        Self(pid)
    }

    /// Freezes every thread of the child.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        assert!(libc::WIFSTOPPED(self.wait(libc::WUNTRACED)), "the second process ended early");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Kills and reaps the child, which must not be used again.
    pub fn kill(&self) {
        self.signal(libc::SIGKILL);
        self.wait(0);
    }

    /// Waits for the child to exit with status 0.
    #[track_caller]
    pub fn join(self) {
        let status: std::process::ExitStatus = std::os::unix::process::ExitStatusExt::from_raw(self.wait(0));
        assert!(status.success(), "the second process failed ({status})");
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the child has not been reaped, so the ID is still its own.
        unsafe { libc::kill(self.0, signal) };
    }

    fn wait(&self, flags: libc::c_int) -> libc::c_int {
        let mut status = 0;
        // SAFETY: `status` is valid for the write.
        let pid = unsafe { libc::waitpid(self.0, &mut status, flags) };
        assert!(pid == self.0, "cannot wait for the second process: {}", Error::last_os_error());
        status
    }
}

/// Ends the process without running exit handlers or destructors.
pub fn exit_now(status: i32) -> ! {
    let _ = std::io::stdout().flush();
    // SAFETY: nothing runs afterwards.
    unsafe { libc::_exit(status) }
}

/// Runs a shell command with the C library's `system`, and returns its wait status.
pub fn system(command: &std::ffi::CStr) -> i32 {
    // SAFETY: `command` is a C string.
    unsafe { libc::system(command.as_ptr()) }
}

/// Lets SIGPIPE kill the process, as it does a C program; Rust's start-up code ignores it.
pub fn default_sigpipe() {
    // SAFETY: this installs no code.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}
