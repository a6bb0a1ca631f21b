//! Makes a loadable DAT provider of `rudapl-core` and a transport.
//!
//! Implement [`Adapter`], and invoke [`export!`] once. This crate adds what core leaves out: the C entry points,
//! handles, locks, sleeping, the background thread, and care for `fork`, `exit`, panics and cancelled threads.

#[cfg(not(all(
    target_os = "linux",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "powerpc64")
)))]
compile_error!("rudapl runs on Linux, on x86-64, AArch64 and ppc64le");

mod ffi;
mod os;
mod runtime;

use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[doc(hidden)]
pub use rudapl_abi as abi;
pub use rudapl_abi::logging::cause as log_cause;
pub use rudapl_cancel::disable as disable_cancellation;
use rudapl_core::{Capabilities, Registrar, Transport};
pub use rudapl_net as net;

#[doc(hidden)]
pub use self::ffi::registration;
pub use self::os::random::random;
pub use self::os::{fork, heap, pages, thread};

/// A kind of interface adapter.
pub trait Adapter: Transport + Sized {
    /// The provider's name.
    const NAME: &'static str;

    /// Opens the adapter that a dat.conf line's IA parameters name. Fails fast, and prints nothing.
    fn open(parameters: &str) -> Result<Opened<Self>, OpenError>;

    /// Makes the transport of another device of the same IA, and returns it with its descriptor.
    ///
    /// It shares this one's registrar, and nothing that moving data writes. `completions` is how many the device
    /// should have room for from the start, or 0.
    fn add_device(&self, completions: u32) -> Result<(Self, RawFd), OpenError>;
}

/// An open adapter.
pub struct Opened<T> {
    /// Connects and moves data.
    pub transport: T,
    /// Registers memory. It outlives the transport.
    pub registrar: Arc<dyn Registrar>,
    /// What it is and can do.
    pub capabilities: Capabilities,
    /// Readable when [`Transport::service`] has work. The transport owns it.
    pub descriptor: RawFd,
}

/// Why an adapter did not open, in words that name the cause.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// The IA parameters make no sense.
    #[error("{0}")]
    Parameters(String),
    /// There is no such adapter or interface, or it is down.
    #[error("{0}")]
    Unavailable(String),
    /// Memory or descriptors ran out.
    #[error("{0}")]
    Resources(String),
}

/// Defines the C entry points of a provider of this [`Adapter`]. A binary has room for one.
#[macro_export]
macro_rules! export {
    ($adapter:ty) => {
        /// Registers one dat.conf line with the `libdat2` that has loaded this library.
        ///
        /// # Safety
        /// `info` is valid, and `parameters` is null or a C string.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn dat_provider_init(
            info: *const $crate::abi::DAT_PROVIDER_INFO,
            parameters: *const ::std::ffi::c_char,
        ) {
            // SAFETY: the caller's promise.
            unsafe { $crate::registration::init::<$adapter>(info, parameters, ::std::ptr::null()) }
        }

        /// Like [`dat_provider_init`], for a registry that hands over its functions.
        ///
        /// # Safety
        /// As [`dat_provider_init`], and `hooks` is valid.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn rudapl_provider_init(
            info: *const $crate::abi::DAT_PROVIDER_INFO,
            parameters: *const ::std::ffi::c_char,
            hooks: *const $crate::abi::RUDAPL_REGISTRY_HOOKS,
        ) {
            // SAFETY: the caller's promise.
            unsafe { $crate::registration::init::<$adapter>(info, parameters, hooks) }
        }

        /// Undoes [`dat_provider_init`].
        ///
        /// # Safety
        /// `info` is valid.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn dat_provider_fini(info: *const $crate::abi::DAT_PROVIDER_INFO) {
            // SAFETY: the caller's promise.
            unsafe { $crate::registration::fini(info) }
        }

        // A destructor, because those run after the program's own exit handlers, which may still use DAT.
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static RUDAPL_AT_EXIT: extern "C" fn() = $crate::registration::at_exit::<$adapter>;
    };
}

/// Makes [`heap::PrivateHeap`] the global allocator. For a provider's shared object only.
#[macro_export]
macro_rules! private_heap {
    () => {
        #[global_allocator]
        static RUDAPL_HEAP: $crate::heap::PrivateHeap = $crate::heap::PrivateHeap;
    };
}

/// A number that is not 0 and that no device has had, for names that one device must not take for another's.
pub fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// An error of the system, with the limit to raise if it is about one.
pub fn explain(error: &std::io::Error) -> String {
    let limit = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit on open files (ulimit -n)",
        Some(libc::ENFILE) => "; raise the system's limit on open files (fs.file-max)",
        Some(libc::EFBIG) => "; raise the limit on file size (ulimit -f)",
        Some(libc::ENOMEM) => {
            "; memory, address space (ulimit -v) or mappings (vm.max_map_count) have run out"
        }
        _ => "",
    };
    format!("{error}{limit}")
}
