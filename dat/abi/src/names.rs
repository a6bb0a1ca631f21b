//! The C names of values, for messages.
//!
//! ```
//! use rudapl_abi::*;
//!
//! let status = dat_error(DAT_INVALID_HANDLE, DAT_INVALID_HANDLE_EP);
//! assert_eq!(names::status(status).to_string(), "DAT_INVALID_HANDLE (DAT_INVALID_HANDLE_EP)");
//! assert_eq!(names::event(DAT_IB_DTO_EVENT).to_string(), "DAT_IB_DTO_EVENT");
//! assert_eq!(names::ep_state(77).to_string(), "0x4d");
//! ```

use std::ffi::CStr;
use std::fmt;

use crate::*;

/// The values of one C enum, each with its name and a final NUL.
#[derive(Clone, Copy)]
pub struct Table(pub(crate) &'static [(u32, &'static str)]);

impl Table {
    /// The name of `value`.
    pub fn name(self, value: u32) -> Name {
        Name { value, text: self.0.iter().find(|entry| entry.0 == value).map(|entry| entry.1) }
    }
}

/// A value and, if it has one, its name. It displays as the name, or else in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name {
    value: u32,
    text: Option<&'static str>,
}

impl Name {
    /// The name, if the value has one.
    pub fn as_str(self) -> Option<&'static str> {
        self.text?.strip_suffix('\0')
    }

    /// The name for C, if the value has one.
    pub fn as_c_str(self) -> Option<&'static CStr> {
        CStr::from_bytes_with_nul(self.text?.as_bytes()).ok()
    }

    fn or(self, table: Table) -> Self {
        if self.text.is_some() { self } else { table.name(self.value) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(name) => f.pad(name),
            None => write!(f, "{:#x}", self.value),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A result, which displays as its type and any subtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(DAT_RETURN);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DAT_GET_SUBTYPE(self.0) {
            DAT_NO_SUBTYPE => write!(f, "{}", return_type(self.0)),
            _ => write!(f, "{} ({})", return_type(self.0), return_subtype(self.0)),
        }
    }
}

/// Describes the result of a call.
pub fn status(status: DAT_RETURN) -> Status {
    Status(status)
}

/// Names the type of a result.
pub fn return_type(status: DAT_RETURN) -> Name {
    IB_RETURN_NAMES.name(DAT_GET_TYPE(status)).or(RETURN_TYPE_NAMES)
}

/// Names the subtype of a result.
pub fn return_subtype(status: DAT_RETURN) -> Name {
    RETURN_SUBTYPE_NAMES.name(DAT_GET_SUBTYPE(status))
}

/// Names an event, which may be one of the IB extensions.
pub fn event(number: DAT_EVENT_NUMBER) -> Name {
    IB_EVENT_NAMES.name(number).or(EVENT_NAMES)
}

/// Names a kind of transfer, which may be one of the IB extensions.
pub fn dto(operation: DAT_DTOS) -> Name {
    IB_DTO_NAMES.name(operation).or(DTO_NAMES)
}

/// Names the way a transfer ended.
pub fn dto_status(status: DAT_DTO_COMPLETION_STATUS) -> Name {
    DTO_STATUS_NAMES.name(status)
}

/// Names the state of an EP.
pub fn ep_state(state: DAT_EP_STATE) -> Name {
    EP_STATE_NAMES.name(state)
}
