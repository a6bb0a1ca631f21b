//! The provider table: for each slot, a C function that converts the arguments and calls its namesake in `calls`.

use rudapl_abi::{
    DAT_EXTENDED_OP, DAT_HANDLE, DAT_IB_FETCH_AND_ADD_OP, DAT_IB_OP, DAT_IB_UD_SEND_OP, DAT_PROVIDER,
    DAT_RETURN, DAT_RUDAPL_COUNTER_READ_OP, DAT_RUDAPL_COUNTER_WAIT_OP, DAT_RUDAPL_DEVICE_PROGRESS_OP,
    DAT_RUDAPL_POST_MULTI_RECV_OP, DAT_RUDAPL_READ_NOTIFY_OP, DAT_RUDAPL_WRITE_NOTIFY_OP, DAT_SUCCESS, names,
    va_list,
};
use rudapl_core::{Error, Result};

use crate::Adapter;
use crate::ffi::args::FromC;
use crate::ffi::calls::short_cuts;
use crate::ffi::cancellable::run_wait;
use crate::ffi::report::report;
use crate::os::mark::Mark;
use crate::runtime::device::LockedDevice;

/// Gives a call's name, which is needed only if it fails.
pub trait Name: FnOnce() -> &'static str {}
impl<F: FnOnce() -> &'static str> Name for F {}

/// The way into a call of the data path. No panic crosses into C, and nothing else is done.
#[inline(always)]
fn direct<T: Adapter>(name: impl Name, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    status_of(name, LockedDevice::<T>::catch_panic(call).unwrap_or(Err(Error::Internal)))
}

/// The way into any other call that does not wait. It runs to its end even if its thread is cancelled.
#[inline(always)]
fn shielded<T: Adapter>(name: impl Name, call: impl FnOnce() -> Result<()>) -> DAT_RETURN {
    rudapl_cancel::shield(move || {
        let _mark = Mark::enter();
        direct::<T>(name, call)
    })
}

/// What C gets for a call's result.
#[inline(always)]
pub fn status_of(name: impl Name, result: Result<()>) -> DAT_RETURN {
    match result {
        Ok(()) => DAT_SUCCESS,
        Err(Error::QueueEmpty) => Error::QueueEmpty.code(),
        Err(error) => report(name(), error),
    }
}

/// Chooses the way into a call by its name.
#[rustfmt::skip]
macro_rules! enter {
    (dat_evd_wait $($rest:tt)*) => { enter!(@waiting $($rest)*) };
    (dat_cno_wait $($rest:tt)*) => { enter!(@waiting $($rest)*) };
    (dat_evd_dequeue $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_send $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_send_with_invalidate $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_recv $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_rdma_write $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_rdma_read $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_ep_post_rdma_read_to_rmr $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_srq_post_recv $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (dat_get_consumer_context $($rest:tt)*) => { enter!(@direct $($rest)*) };
    (@waiting $name:expr, $($call:tt)*) => { run_wait($name, $($call)*) };
    (@direct $name:expr, $($call:tt)*) => { direct::<T>(|| $name, $($call)*) };
    ($other:ident $name:expr, $($call:tt)*) => { shielded::<T>(|| $name, $($call)*) };
}

/// The function for a slot: `general`, or one that tries a short cut first.
#[rustfmt::skip]
macro_rules! entry {
    (dat_evd_dequeue $($rest:tt)*) => { entry!(@short_cut $($rest)*) };
    (dat_ep_post_send $($rest:tt)*) => { entry!(@short_cut $($rest)*) };
    (dat_ep_post_recv $($rest:tt)*) => { entry!(@short_cut $($rest)*) };
    (dat_ep_post_rdma_write $($rest:tt)*) => { entry!(@short_cut $($rest)*) };
    (dat_srq_post_recv $($rest:tt)*) => { entry!(@short_cut $($rest)*) };
    (@short_cut $name:ident($($arg:ident: $type:ty),*) $general:block) => {{
        unsafe extern "C" fn $name<T: Adapter>($($arg: $type),*) -> DAT_RETURN {
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn general<T: Adapter>($($arg: $type),*) -> DAT_RETURN $general
            // SAFETY: the consumer passes what DAT describes.
            unsafe {
                match LockedDevice::<T>::catch_panic(#[inline(always)] move || short_cuts::$name::<T>($(FromC::from_c($arg)),*)) {
                    Some(Some(status)) => status,
                    Some(None) => general::<T>($($arg),*),
                    None => report(stringify!($name), Error::Internal),
                }
            }
        }
        $name::<T>
    }};
    ($other:ident $name:ident($($arg:ident: $type:ty),*) $general:block) => {{
        unsafe extern "C" fn $name<T: Adapter>($($arg: $type),*) -> DAT_RETURN $general
        $name::<T>
    }};
}

macro_rules! slots {
    ($($(#[$doc:meta])* fn $name:ident($first:ident: $kind:ty $(, $arg:ident: $type:ty)*) = $slot:ident: $alias:ident;)*) => {
        DAT_PROVIDER {
            $($slot: Some(entry!($name $name($first: $kind $(, $arg: $type)*) {
                    enter!($name stringify!($name), #[inline(always)] move || {
                        // SAFETY: the consumer passes what DAT describes.
                        super::calls::$name::<T>(unsafe { FromC::from_c($first) } $(, unsafe { FromC::from_c($arg) })*)
                    })
            })),)*
            ..Default::default()
        }
    };
}

/// Chooses the way in by the operation.
unsafe extern "C" fn dat_extension_op<T: Adapter>(
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    rest: va_list,
) -> DAT_RETURN {
    #[inline(never)]
    unsafe extern "C" fn perform<T: Adapter>(
        handle: DAT_HANDLE,
        op: DAT_EXTENDED_OP,
        rest: va_list,
    ) -> DAT_RETURN {
        // SAFETY: the consumer passes what the operation describes.
        direct::<T>(
            move || names::extension(op),
            || unsafe { super::calls::dat_extension_op::<T>(FromC::from_c(handle), op, FromC::from_c(rest)) },
        )
    }
    #[inline(never)]
    unsafe extern "C" fn control<T: Adapter>(
        handle: DAT_HANDLE,
        op: DAT_EXTENDED_OP,
        rest: va_list,
    ) -> DAT_RETURN {
        if op == DAT_RUDAPL_COUNTER_WAIT_OP {
            // SAFETY: as above.
            return run_wait("dat_rudapl_counter_wait", move || unsafe {
                super::calls::counter_wait::<T>(FromC::from_c(handle), FromC::from_c(rest))
            });
        }
        // SAFETY: as above.
        shielded::<T>(
            move || names::extension(op),
            move || unsafe {
                super::calls::dat_extension_op::<T>(FromC::from_c(handle), op, FromC::from_c(rest))
            },
        )
    }
    let is_data_path = matches!(
        op,
        DAT_RUDAPL_DEVICE_PROGRESS_OP
            | DAT_RUDAPL_WRITE_NOTIFY_OP
            | DAT_RUDAPL_READ_NOTIFY_OP
            | DAT_RUDAPL_COUNTER_READ_OP
            | DAT_RUDAPL_POST_MULTI_RECV_OP
    ) || matches!(op as DAT_IB_OP, DAT_IB_FETCH_AND_ADD_OP..=DAT_IB_UD_SEND_OP);
    // SAFETY: the caller's arguments, unchanged.
    unsafe { if is_data_path { perform::<T>(handle, op, rest) } else { control::<T>(handle, op, rest) } }
}

/// The table of an adapter, without its device name.
pub fn provider_table<T: Adapter>() -> DAT_PROVIDER {
    // The signatures that `provider_calls!` supplies name nearly every type of the ABI.
    use rudapl_abi::*;
    let own = slots! {
        fn dat_ia_open(name: DAT_NAME_PTR, qlen: DAT_COUNT, evd: *mut DAT_EVD_HANDLE, ia: *mut DAT_IA_HANDLE)
            = ia_open_func: DAT_IA_OPEN_FUNC;
        fn dat_ia_ha_related(ia: DAT_IA_HANDLE, name: DAT_NAME_PTR, related: *mut DAT_BOOLEAN)
            = ia_ha_related_func: DAT_IA_HA_RELATED_FUNC;
    };
    DAT_PROVIDER {
        ia_open_func: own.ia_open_func,
        ia_ha_related_func: own.ia_ha_related_func,
        handle_extendedop_func: Some(dat_extension_op::<T>),
        ..provider_calls!(slots)
    }
}
