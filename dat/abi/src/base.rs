//! Scalars, handles and the small types that every object uses.

use std::ffi::{c_char, c_int, c_ulonglong, c_void};

use libc::{sockaddr, sockaddr_in6};

/// An unsigned 32-bit integer.
pub type DAT_UINT32 = u32;
/// An unsigned 64-bit integer.
pub type DAT_UINT64 = u64;
/// The widest unsigned integer.
pub type DAT_UVERYLONG = c_ulonglong;
/// An untyped pointer.
pub type DAT_PVOID = *mut c_void;
/// A number of things, or a size in bytes.
pub type DAT_COUNT = c_int;
/// A physical address.
pub type DAT_PADDR = DAT_UINT64;
/// A file descriptor.
pub type DAT_FD = c_int;
/// A socket address of any family.
pub type DAT_SOCK_ADDR = sockaddr;
/// An IPv6 socket address, which is large enough for either family.
pub type DAT_SOCK_ADDR6 = sockaddr_in6;
/// The address of an IA.
pub type DAT_IA_ADDRESS_PTR = *mut DAT_SOCK_ADDR;
/// A name that ends in NUL.
pub type DAT_NAME_PTR = *const c_char;
/// A time limit in microseconds.
pub type DAT_TIMEOUT = DAT_UINT32;
/// What a service point listens on, like a TCP port.
pub type DAT_CONN_QUAL = DAT_UINT64;
/// The port at one end of a connection.
pub type DAT_PORT_QUAL = DAT_UINT64;
/// The length of a region.
pub type DAT_VLEN = DAT_UINT64;
/// A virtual address.
pub type DAT_VADDR = DAT_UINT64;
/// The length of a segment.
pub type DAT_SEG_LENGTH = DAT_UINT32;

/// Any DAT object.
pub type DAT_HANDLE = DAT_PVOID;
/// A consumer notification object: one place to wait for many EVDs.
pub type DAT_CNO_HANDLE = DAT_HANDLE;
/// A connection request that waits for an answer.
pub type DAT_CR_HANDLE = DAT_HANDLE;
/// A common service point: a listener on a socket address.
pub type DAT_CSP_HANDLE = DAT_HANDLE;
/// An endpoint: one end of a connection.
pub type DAT_EP_HANDLE = DAT_HANDLE;
/// An event dispatcher: a queue of events.
pub type DAT_EVD_HANDLE = DAT_HANDLE;
/// An open interface adapter.
pub type DAT_IA_HANDLE = DAT_HANDLE;
/// A local memory region.
pub type DAT_LMR_HANDLE = DAT_HANDLE;
/// A public service point: a listener for any number of connections.
pub type DAT_PSP_HANDLE = DAT_HANDLE;
/// A protection zone.
pub type DAT_PZ_HANDLE = DAT_HANDLE;
/// A remote memory region: a window into an LMR.
pub type DAT_RMR_HANDLE = DAT_HANDLE;
/// A reserved service point: a listener for one connection.
pub type DAT_RSP_HANDLE = DAT_HANDLE;
/// A shared receive queue.
pub type DAT_SRQ_HANDLE = DAT_HANDLE;

/// The major version of this API.
pub const DAT_VERSION_MAJOR: DAT_UINT32 = 2;
/// The minor version of this API.
pub const DAT_VERSION_MINOR: DAT_UINT32 = 0;
/// The size of a name field, with its NUL.
pub const DAT_NAME_MAX_LENGTH: usize = 256;
/// A buffer alignment that suits every provider.
pub const DAT_OPTIMAL_ALIGNMENT: usize = 256;
/// No object.
pub const DAT_HANDLE_NULL: DAT_HANDLE = 0 as DAT_HANDLE;
/// No time limit.
pub const DAT_TIMEOUT_INFINITE: DAT_TIMEOUT = 0xFFFF_FFFF;
/// A count that the provider cannot tell.
pub const DAT_VALUE_UNKNOWN: DAT_COUNT = -2;

c_enum! {
    /// True or false.
    pub enum DAT_BOOLEAN {
        DAT_FALSE = 0,
        DAT_TRUE = 1,
    }
}

c_enum! {
    /// The kind of object behind a handle.
    #[names(HANDLE_TYPE_NAMES)]
    pub enum DAT_HANDLE_TYPE {
        DAT_HANDLE_TYPE_CR = 0,
        DAT_HANDLE_TYPE_EP = 1,
        DAT_HANDLE_TYPE_EVD = 2,
        DAT_HANDLE_TYPE_IA = 3,
        DAT_HANDLE_TYPE_LMR = 4,
        DAT_HANDLE_TYPE_PSP = 5,
        DAT_HANDLE_TYPE_PZ = 6,
        DAT_HANDLE_TYPE_RMR = 7,
        DAT_HANDLE_TYPE_RSP = 8,
        DAT_HANDLE_TYPE_CNO = 9,
        DAT_HANDLE_TYPE_SRQ = 10,
        DAT_HANDLE_TYPE_CSP = 11,
        DAT_HANDLE_TYPE_EXTENSION_BASE = 12,
    }
}

c_enum! {
    /// Whether a close or disconnect lets unfinished work end first.
    pub enum DAT_CLOSE_FLAGS {
        DAT_CLOSE_ABRUPT_FLAG = 0x00,
        DAT_CLOSE_GRACEFUL_FLAG = 0x01,
    }
}

/// The usual way to close.
pub const DAT_CLOSE_DEFAULT: DAT_CLOSE_FLAGS = DAT_CLOSE_ABRUPT_FLAG;

c_struct! {
    /// A value of the consumer's, which comes back unchanged.
    pub union DAT_CONTEXT {
        pub as_ptr: DAT_PVOID,
        pub as_64: DAT_UINT64,
        pub as_index: DAT_UVERYLONG,
    }
}

/// Identifies a transfer in its completion.
pub type DAT_DTO_COOKIE = DAT_CONTEXT;
/// Identifies a bind in its completion.
pub type DAT_RMR_COOKIE = DAT_CONTEXT;

c_struct! {
    /// An attribute that is given by name, with a text value.
    pub struct DAT_NAMED_ATTR {
        pub name: *const c_char,
        pub value: *const c_char,
    }
}

c_struct! {
    /// A kind of socket, as in the arguments of socket(2).
    pub struct DAT_COMM {
        pub domain: c_int,
        pub type_: c_int,
        pub protocol: c_int,
    }
}
