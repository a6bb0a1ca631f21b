//! Why a DAT call failed.
//!
//! An [`Error`] is only what C sees, so that a result fits in a register. A check that fails also says why in words,
//! by [`ensure!`] or [`refused!`]: the field as the headers name it, its value and the limit. Those words go to the
//! provider, which logs them when the call returns.

use std::fmt::Arguments;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use rudapl_abi::{
    DAT_ABORT, DAT_CLASS_ERROR, DAT_COMM_NOT_SUPPORTED, DAT_CONN_QUAL_IN_USE, DAT_CONN_QUAL_UNAVAILABLE,
    DAT_INSUFFICIENT_RESOURCES, DAT_INTERNAL_ERROR, DAT_INTERRUPTED_CALL, DAT_INVALID_ADDRESS,
    DAT_INVALID_ARG1, DAT_INVALID_HANDLE, DAT_INVALID_PARAMETER, DAT_INVALID_STATE, DAT_LENGTH_ERROR,
    DAT_MODEL_NOT_SUPPORTED, DAT_PORT_IN_USE, DAT_PRIVILEGES_VIOLATION, DAT_PROTECTION_VIOLATION,
    DAT_QUEUE_EMPTY, DAT_QUEUE_FULL, DAT_RETURN, DAT_TIMEOUT_EXPIRED,
};

/// The result of a DAT call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A DAT return value other than success. A `u32` is the subtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the IA was closed or the EVD freed during the wait")]
    Abort,
    #[error("another service point listens on that qualifier")]
    ConnQualInUse,
    #[error("no qualifier is free")]
    ConnQualUnavailable,
    #[error("another service point listens on that port")]
    PortInUse,
    #[error("only reliable streams over the IA's address family are supported")]
    CommNotSupported,
    #[error("a queue is full or a limit is reached")]
    InsufficientResources(u32),
    #[error("the provider failed")]
    Internal,
    #[error("the handle is null, freed, of the wrong type, or of another IA or device")]
    InvalidHandle(u32),
    #[error("argument {0} is invalid")]
    InvalidParameter(u32),
    #[error("the object's state does not allow the call")]
    InvalidState(u32),
    #[error("the adapter cannot use that address")]
    InvalidAddress(u32),
    #[error("the lengths do not fit")]
    Length,
    #[error("the provider or the adapter lacks the feature")]
    ModelNotSupported,
    #[error("the LMR is unknown or lacks the privilege")]
    PrivilegesViolation(u32),
    #[error("the memory belongs to another PZ")]
    ProtectionViolation(u32),
    #[error("there is no event")]
    QueueEmpty,
    #[error("the EVD is full")]
    QueueFull,
    #[error("the time ran out")]
    TimeoutExpired,
    #[error("a signal ended the wait")]
    Interrupted,
}

impl Error {
    /// The value that C sees (GEN-1).
    pub fn code(self) -> DAT_RETURN {
        let (kind, subtype) = match self {
            // GEN-2: programs compare these with the bare constants.
            Self::QueueEmpty => return DAT_QUEUE_EMPTY,
            Self::TimeoutExpired => return DAT_TIMEOUT_EXPIRED,
            Self::Interrupted => return DAT_INTERRUPTED_CALL,
            Self::ConnQualInUse => return DAT_CONN_QUAL_IN_USE,
            Self::Abort => (DAT_ABORT, 0),
            Self::ConnQualUnavailable => (DAT_CONN_QUAL_UNAVAILABLE, 0),
            Self::PortInUse => (DAT_PORT_IN_USE, 0),
            Self::CommNotSupported => (DAT_COMM_NOT_SUPPORTED, 0),
            Self::InsufficientResources(subtype) => (DAT_INSUFFICIENT_RESOURCES, subtype),
            Self::Internal => (DAT_INTERNAL_ERROR, 0),
            Self::InvalidHandle(subtype) => (DAT_INVALID_HANDLE, subtype),
            Self::InvalidParameter(number @ 1..=10) => (DAT_INVALID_PARAMETER, DAT_INVALID_ARG1 + number - 1),
            Self::InvalidParameter(_) => (DAT_INVALID_PARAMETER, 0),
            Self::InvalidState(subtype) => (DAT_INVALID_STATE, subtype),
            Self::InvalidAddress(subtype) => (DAT_INVALID_ADDRESS, subtype),
            Self::Length => (DAT_LENGTH_ERROR, 0),
            Self::ModelNotSupported => (DAT_MODEL_NOT_SUPPORTED, 0),
            Self::PrivilegesViolation(subtype) => (DAT_PRIVILEGES_VIOLATION, subtype),
            Self::ProtectionViolation(subtype) => (DAT_PROTECTION_VIOLATION, subtype),
            Self::QueueFull => (DAT_QUEUE_FULL, 0),
        };
        DAT_CLASS_ERROR | kind | subtype
    }

    /// Says why a call is about to return this error. That costs nothing more unless warnings are logged.
    #[cold]
    pub fn because(self, reason: Arguments<'_>) -> Self {
        if let Some(note) = NOTE_REASON.get().filter(|_| log::log_enabled!(log::Level::Warn)) {
            note(self, reason);
        }
        self
    }
}

/// Gets the reason for an error, on the thread whose call has met it. The provider sets it.
pub static NOTE_REASON: OnceLock<fn(Error, Arguments<'_>)> = OnceLock::new();

/// An error with a reason, which is given as to `format!`.
macro_rules! refused {
    ($error:expr, $($reason:tt)+) => {
        $crate::error::out_of_line(move || $error.because(format_args!($($reason)+)))
    };
}

/// Returns [`refused!`] from the function unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($refusal:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::refused!($($refusal)+));
        }
    };
}
pub(crate) use {ensure, refused};

/// Formatting takes the addresses of its values. Here those are copies, so the originals can stay in registers.
#[cold]
#[inline(never)]
pub(crate) fn out_of_line(refuse: impl FnOnce() -> Error) -> Error {
    refuse()
}

/// Fails unless the condition holds, with an `error` that needs no reason.
#[inline]
pub(crate) fn require(condition: bool, error: Error) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// Refuses unknown bits in the field `name` of argument number `argument` (GEN-4).
pub fn check_mask(name: &str, mask: impl Into<u64>, known: impl Into<u64>, argument: u32) -> Result<()> {
    let (mask, known, invalid) = (mask.into(), known.into(), Error::InvalidParameter(argument));
    ensure!(mask & !known == 0, invalid, "{name} is {mask:#x}, and may have only the bits {known:#x}");
    Ok(())
}

/// Checks a count or a size, which is the field `name` of argument number `argument`.
#[inline]
pub(crate) fn count_in(
    name: &str,
    count: impl TryInto<u32> + std::fmt::Display + Copy,
    range: RangeInclusive<u32>,
    argument: u32,
) -> Result<u32> {
    let ((least, most), invalid) = (range.into_inner(), Error::InvalidParameter(argument));
    let checked = count.try_into().ok().filter(|count| (least..=most).contains(count));
    checked.ok_or_else(|| refused!(invalid, "{name} is {count}, and must be from {least} to {most}"))
}
