//! The system calls that cases need besides DAT.

mod allocator;
mod process;
mod thread;

pub use {allocator::*, process::*, thread::*};

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Error;
use std::os::fd::{AsRawFd, RawFd};
use std::{cell::Cell, path::Path, sync::OnceLock, time::Duration};

/// Loads a library for good, in the given scope.
pub fn dlopen(name: &str, scope: libc::c_int) {
    let path = CString::new(name).expect("arguments hold no NUL");
    // SAFETY: running the library's constructors is what the user asked for. `dlerror` follows a failure.
    unsafe {
        if libc::dlopen(path.as_ptr(), libc::RTLD_NOW | scope).is_null() {
            panic!("cannot load {}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
        }
    }
}

/// Moves the calling thread into the namespace `name` if `far`, and else to where the process started.
pub fn enter_namespace(name: &Path, far: bool) {
    static NAMESPACES: OnceLock<[File; 2]> = OnceLock::new();
    thread_local!(static CURRENT: Cell<Option<bool>> = const { Cell::new(None) });
    let namespaces = NAMESPACES.get_or_init(|| {
        // Joining an absolute path replaces the folder.
        ["/proc/self/ns/net".into(), Path::new("/run/netns").join(name)].map(|path| {
            File::open(&path).unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()))
        })
    });
    if CURRENT.replace(Some(far)) != Some(far) {
        // SAFETY: the descriptor is open, and the call touches no memory.
        let result = unsafe { libc::setns(namespaces[usize::from(far)].as_raw_fd(), libc::CLONE_NEWNET) };
        assert!(result == 0, "cannot enter the namespace {}: {}", name.display(), Error::last_os_error());
    }
}

/// Sets a variable for the library to read when it is loaded.
pub fn set_env(name: &str, value: &str) {
    assert!(!crate::dat::is_loaded(), "the environment is set before the library is loaded");
    // SAFETY: a case has one thread until it loads the library.
    unsafe { std::env::set_var(name, value) };
}

/// Whether `fd` becomes readable within `timeout`, by epoll.
pub fn is_readable(fd: RawFd, timeout: Duration) -> bool {
    let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
    // SAFETY: `event` outlives the calls, and the descriptor that is closed is our own.
    unsafe {
        let epoll = libc::epoll_create1(libc::EPOLL_CLOEXEC);
        let added = libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event);
        assert!(added == 0, "epoll refuses descriptor {fd}: {}", Error::last_os_error());
        let ready = libc::epoll_wait(epoll, &mut event, 1, timeout.as_millis() as i32);
        libc::close(epoll);
        ready == 1
    }
}

/// The open descriptors, each with whether it closes on exec.
pub fn descriptors() -> Vec<(RawFd, bool)> {
    let entries = std::fs::read_dir("/proc/self/fd").expect("/proc is mounted");
    let numbers: Vec<RawFd> =
        entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: reading flags touches no memory. It fails for the listing's own descriptor, now closed.
    let flags = numbers.into_iter().map(|fd| (fd, unsafe { libc::fcntl(fd, libc::F_GETFD) }));
    flags.filter(|&(_, flags)| flags >= 0).map(|(fd, flags)| (fd, flags & libc::FD_CLOEXEC != 0)).collect()
}

/// How many threads this process has.
pub fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").expect("/proc is mounted").count()
}

/// The handler of each standard signal.
pub fn signal_handlers() -> Vec<usize> {
    let handler = |signal| {
        // SAFETY: zeros are a valid `sigaction`, and a null new action only reads the old one.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    };
    (1..32).map(handler).collect()
}

/// The processor time that all threads of this process have used.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// What `body` and the library write to standard output and standard error meanwhile.
pub fn printed_by(body: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    // SAFETY: these calls touch no memory, and each standard descriptor is put back as it was.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        let saved = [1, 2].map(|fd| (fd, libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3)));
        for (fd, _) in saved {
            libc::dup2(file.as_raw_fd(), fd);
        }
        body();
        libc::fflush(std::ptr::null_mut());
        for (fd, copy) in saved {
            libc::dup2(copy, fd);
            libc::close(copy);
        }
    }
    String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default()).into_owned()
}
