//! Owners of the objects of libibverbs and librdmacm.
//!
//! Each keeps alive what it was made from, so they can be dropped in any order. Both libraries are thread-safe.

mod batch;
mod cm;
mod device;
#[cfg(test)]
mod layout;
mod memory;
mod optional;
mod poller;
mod queue;
mod work;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use rudapl_provider::fork;

pub use self::batch::{BATCH, Batch};
pub use self::cm::{CmChannel, CmEvent, CmId, ConnParam};
pub use self::device::{AsyncEvent, Context, CqChannel, device_names};
pub use self::memory::{Ah, Mr, Mw, Pd};
pub use self::optional::CreateQp;
pub use self::poller::Poller;
pub use self::queue::{Cq, QpInit, QueuePair, Srq};
pub use self::work::{SendWr, SpareWr, WorkCompletion};

/// A C struct for which all zeroes are a value, and the usual starting point.
///
/// # Safety
/// Every field is an integer, a raw pointer, or an aggregate of those.
pub unsafe trait Zeroed: Sized {
    /// The value of all zeroes.
    #[inline(always)]
    fn zeroed() -> Self {
        // SAFETY: the trait's contract.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! zeroed {
    ($($name:ident),*) => {$(
        // SAFETY: see the struct's definition.
        unsafe impl Zeroed for rdma_sys::$name {}
    )*};
}
zeroed!(ibv_ah_attr, ibv_device_attr, ibv_mw_bind_info, ibv_port_attr, ibv_qp_attr);
zeroed!(ibv_qp_init_attr, ibv_qp_init_attr_ex, ibv_send_wr, ibv_srq_init_attr, rdma_conn_param);

/// Makes a call that returns an object, or null and `errno`.
fn create<T>(call: impl FnOnce() -> *mut T) -> io::Result<NonNull<T>> {
    // Some drivers refuse a size without setting `errno` (`bnxt_re_create_qp`), which must then not be a stale one.
    // SAFETY: it is this thread's own variable.
    unsafe { *libc::__errno_location() = libc::EINVAL };
    NonNull::new(call()).ok_or_else(io::Error::last_os_error)
}

/// The result of a call that returns 0, an error number, or -1 and `errno`. Providers differ in which.
#[inline(always)]
fn check(result: c_int) -> io::Result<()> {
    #[cold]
    fn error(result: c_int) -> io::Error {
        if result == -1 {
            io::Error::last_os_error()
        } else {
            io::Error::from_raw_os_error(result.saturating_abs())
        }
    }
    if result == 0 { Ok(()) } else { Err(error(result)) }
}

/// Reports a failure to destroy. The kernel frees what is left when the device is closed.
fn destroyed(what: &str, destroy: impl FnOnce() -> c_int) {
    // A completion can let go of an object's last user, and the libraries reach the kernel by `write`.
    let _disabled = rudapl_provider::disable_cancellation();
    match check(destroy()) {
        // EIO: the device is gone, and has taken the object with it.
        Err(error) if error.raw_os_error() != Some(libc::EIO) => log::warn!("cannot destroy {what}: {error}"),
        _ => {}
    }
}

/// Makes a library's event descriptor non-blocking, and has a forked child close it.
fn adopt(fd: BorrowedFd<'_>) {
    let fd = fd.as_raw_fd();
    // SAFETY: plain system calls, which cannot fail on an open descriptor.
    unsafe { libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK) };
    fork::track(fd);
}

/// Copies a string out of C.
///
/// # Safety
/// `string` is terminated.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
