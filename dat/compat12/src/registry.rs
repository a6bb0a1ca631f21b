//! The way to libdat2.so.2, and the steps that the exports share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use once_cell::race::OnceBox;
use rudapl_abi::*;

use crate::convert::status_to_v1;

/// A result in 2.0's numbers. `Err` is an early return, and means the same to the caller.
pub(crate) type Outcome<T = DAT_RETURN> = Result<T, DAT_RETURN>;

/// Runs the body of an export and translates its result. No panic reaches C.
#[inline]
pub(crate) fn with_registry(body: impl FnOnce(&Library) -> Outcome) -> DAT_RETURN {
    static LIBRARY: OnceBox<Library> = OnceBox::new();
    match catch_unwind(AssertUnwindSafe(|| body(LIBRARY.get_or_try_init(load)?))) {
        Ok(Ok(DAT_SUCCESS)) => DAT_SUCCESS,
        Ok(Ok(status) | Err(status)) => status_to_v1(status),
        Err(_) => dat_error(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE),
    }
}

/// By dlopen, since the two libraries export the same names. The run path finds the one beside us.
#[cold]
fn load() -> Outcome<Box<Library>> {
    Library::open_local("libdat2.so.2").map(Box::new).map_err(|error| {
        logging::init();
        log::error!("libdat.so.1 needs libdat2.so.2: {error}");
        dat_error(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE)
    })
}

pub(crate) fn check(status: DAT_RETURN) -> Outcome<()> {
    if status == DAT_SUCCESS { Ok(()) } else { Err(status) }
}

pub(crate) fn bad_argument(subtype: DAT_RETURN_SUBTYPE) -> DAT_RETURN {
    dat_error(DAT_INVALID_PARAMETER, subtype)
}

/// Serves a query of the form `(handle, mask, param)`. `ask` fills in every field of 2.0's struct.
///
/// # Safety
/// `param` must be null or writable.
pub(crate) unsafe fn query<New: Default + Into<Old>, Old>(
    unknown_fields: bool,
    param: *mut Old,
    ask: impl FnOnce(&mut New) -> DAT_RETURN,
) -> Outcome {
    let mut new = New::default();
    check(ask(&mut new))?;
    if unknown_fields {
        return Err(bad_argument(DAT_INVALID_ARG2));
    }
    // SAFETY: the caller vouches for the pointer.
    unsafe { NonNull::new(param).ok_or(bad_argument(DAT_INVALID_ARG3))?.write(new.into()) };
    Ok(DAT_SUCCESS)
}

/// A pointer for 2.0 that is null where the caller's was, so that 2.0 judges the argument.
pub(crate) fn or_null<T>(value: Option<&mut T>) -> *mut T {
    value.map_or(std::ptr::null_mut(), std::ptr::from_mut)
}
