//! One thin wrapper for each function of the C ABI.
//!
//! The wrappers check nothing, so that a case can pass any handle or value and see the provider's answer.
//! They are safe only in that this program gives them valid pointers, and memory that is never unmapped.
//! A provider that crashes on a bad handle takes down one case's process, which is the result we want.

/// Calls the library on the site of a handle, and turns a non-zero return into an error.
macro_rules! call {
    ($on:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let library = $on.library();
        // SAFETY: every pointer is null, or is borrowed for the call, or lies in a `Buffer`, which is never
        // unmapped. Handles are opaque to us, and DAT obliges the provider to check them.
        let value = unsafe { library.$function($($argument),*) };
        $crate::dat::Ret::check(stringify!($function), value)
    }};
}

mod cno;
mod device;
mod ep;
mod evd;
mod event;
mod extension;
mod handle;
mod ia;
mod memory;
mod names;
mod null;
mod registry;
mod ret;
mod rudapl;
mod sp;
mod srq;

pub use {cno::*, ep::*, event::*, extension::*, handle::*, ia::*, memory::*, names::*, null::*};
pub use {registry::*, ret::*, rudapl::*, rudapl_abi::*};

/// Runs a call that has one output.
fn output<T: Default>(call: impl FnOnce(*mut T) -> Dat) -> Dat<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// The pointer of an array argument: null if it is empty. The provider only reads through it.
fn array<T>(items: &[T]) -> *mut T {
    if items.is_empty() { std::ptr::null_mut() } else { items.as_ptr().cast_mut() }
}

fn count<T>(items: &[T]) -> DAT_COUNT {
    items.len() as DAT_COUNT
}

fn cookie(value: u64) -> DAT_CONTEXT {
    DAT_CONTEXT { as_64: value }
}
