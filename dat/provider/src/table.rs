//! The provider table: for each slot, a C function that converts the arguments and calls its namesake in `calls`.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rudapl_abi::*;
use rudapl_core::{Error, Result};

use crate::args::FromC;
use crate::{Adapter, calls};

/// No panic crosses into C.
#[inline(always)]
fn boundary(name: &'static str, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => DAT_SUCCESS,
        Ok(Err(Error::QueueEmpty)) => Error::QueueEmpty.code(),
        Ok(Err(error)) => report(name, error),
        Err(_) => report(name, Error::Internal),
    }
}

#[cold]
fn report(name: &str, error: Error) -> DAT_RETURN {
    let routine = matches!(error, Error::TimeoutExpired | Error::Interrupted);
    let level = if routine { log::Level::Trace } else { log::Level::Info };
    log::log!(level, "{name} returns {}: {error}", names::status(error.code()));
    error.code()
}

macro_rules! slots {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),*) = $slot:ident: $alias:ident;)*) => {
        DAT_PROVIDER {
            $($slot: Some({
                unsafe extern "C" fn $name<T: Adapter>($($arg: $type),*) -> DAT_RETURN {
                    // SAFETY: the consumer passes what DAT describes.
                    boundary(stringify!($name), #[inline(always)] || calls::$name::<T>($(unsafe { FromC::from_c($arg) }),*))
                }
                $name::<T>
            }),)*
            ..Default::default()
        }
    };
}

/// The table of an adapter, without its device name.
pub fn of<T: Adapter>() -> DAT_PROVIDER {
    let own = slots! {
        fn dat_ia_open(name: DAT_NAME_PTR, qlen: DAT_COUNT, evd: *mut DAT_EVD_HANDLE, ia: *mut DAT_IA_HANDLE)
            = ia_open_func: DAT_IA_OPEN_FUNC;
        fn dat_ia_ha_related(ia: DAT_IA_HANDLE, name: DAT_NAME_PTR, related: *mut DAT_BOOLEAN)
            = ia_ha_related_func: DAT_IA_HA_RELATED_FUNC;
        fn dat_extension_op(handle: DAT_HANDLE, op: DAT_EXTENDED_OP, rest: *mut c_void)
            = handle_extendedop_func: DAT_HANDLE_EXTENDEDOP_FUNC;
    };
    DAT_PROVIDER {
        ia_open_func: own.ia_open_func,
        ia_ha_related_func: own.ia_ha_related_func,
        handle_extendedop_func: own.handle_extendedop_func,
        ..provider_calls!(slots)
    }
}
