//! `dat_extension_op`, after `c/extension_op.c` has made a `va_list` of its arguments.

use rudapl_abi::*;

use crate::adapter::Request;
use crate::dispatch::{any_object, refuse, table};
use crate::error::boundary;
use crate::exports::{name_argument, open};
use crate::{Error, handles};

unsafe extern "C" {
    /// Performs an operation of an extension. The further arguments depend on `op`.
    pub fn dat_extension_op(handle: DAT_HANDLE, op: DAT_EXTENDED_OP, ...) -> DAT_RETURN;
}

/// Opens an IA for query. The provider takes the name in place of a handle, and stores its own in `ia`.
#[unsafe(no_mangle)]
unsafe extern "C" fn rudapl_extension_open(
    name: DAT_NAME_PTR,
    ia: *mut DAT_IA_HANDLE,
    op: DAT_EXTENDED_OP,
    args: va_list,
) -> DAT_RETURN {
    // SAFETY: the caller of `dat_extension_op` vouches for the arguments.
    boundary(|| unsafe {
        let request = Request { name: name_argument(name, 3)?, minor: 0, thread_safe: false };
        if ia.is_null() {
            return Err(Error::Argument(4));
        }
        *ia = open(&request, |table| {
            Error::check(slot(table)?(name.cast_mut().cast(), op, args))?;
            Ok(*ia)
        })?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rudapl_extension_call(
    handle: DAT_HANDLE,
    op: DAT_EXTENDED_OP,
    args: va_list,
) -> DAT_RETURN {
    if op.cast_unsigned() & DAT_CLOSE_EXTENSION_BASE != 0 {
        return boundary(|| {
            // SAFETY: `ia` is the provider's own handle.
            handles::close(handle, |table, ia| Error::check(unsafe { slot(table)?(ia, op, args) }))
        });
    }
    let Some(object) = any_object(handle) else { return refuse(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE1) };
    // SAFETY: the caller of `dat_extension_op` vouches for the handle and the arguments.
    unsafe {
        match table(object).handle_extendedop_func {
            Some(call) => call(object, op, args),
            None => refuse(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE),
        }
    }
}

fn slot(
    table: &DAT_PROVIDER,
) -> Result<unsafe extern "C" fn(DAT_HANDLE, DAT_EXTENDED_OP, va_list) -> DAT_RETURN, Error> {
    table.handle_extendedop_func.ok_or(Error::of(DAT_NOT_IMPLEMENTED))
}
