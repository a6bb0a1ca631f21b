//! The arguments of C calls. Every pointer that a consumer passes is read or written here.
//!
//! These types are made only by [`FromC::from_c`], whose caller vouches for the pointer, so using them is safe.

use std::ffi::{CStr, c_char, c_void};
use std::net::SocketAddr;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use rudapl_abi::{
    DAT_CONTEXT, DAT_COUNT, DAT_EP_ATTR, DAT_EP_PARAM, DAT_EVD_HANDLE, DAT_EVENT, DAT_EVENT_DATA,
    DAT_EVENT_NUMBER, DAT_IB_EXTENSION_EVENT_DATA, DAT_INVALID_ADDRESS_UNSUPPORTED, DAT_LMR_TRIPLET,
    DAT_NAMED_ATTR, DAT_OS_WAIT_PROXY_AGENT, DAT_REGION_DESCRIPTION, DAT_RUDAPL_EVENT_DATA,
    DAT_SHARED_MEMORY, DAT_SOCK_ADDR,
};
use rudapl_core::{Error, Result, Sink};

use crate::ffi::raw::Raw;

/// An argument's number, for the subtype of an error, and its name in the headers, for the log.
pub type Argument = (u32, &'static str);

#[cold]
fn is_null((number, name): Argument) -> Error {
    Error::InvalidParameter(number).because(format_args!("{name} is null"))
}

#[cold]
fn is_negative((number, name): Argument, count: DAT_COUNT) -> Error {
    Error::InvalidParameter(number).because(format_args!("{name} is {count}, and must be at least 0"))
}

/// What an entry point makes of an argument of C type `C`.
pub trait FromC<C> {
    /// # Safety
    /// A pointer is null, or as DAT describes it for the length of the call.
    unsafe fn from_c(value: C) -> Self;
}

macro_rules! conversions {
    ($($c:ty => $rust:ty: |$value:ident| $convert:expr;)*) => {$(
        impl FromC<$c> for $rust {
            #[inline(always)]
            unsafe fn from_c($value: $c) -> Self {
                $convert
            }
        }
    )*};
}

conversions! {
    i32 => i32: |value| value;
    u32 => u32: |value| value;
    u64 => u64: |value| value;
    DAT_OS_WAIT_PROXY_AGENT => DAT_OS_WAIT_PROXY_AGENT: |value| value;
    // SAFETY: it is a union of three 64-bit values.
    DAT_CONTEXT => u64: |value| unsafe { value.as_64 };
    // SAFETY: it is a union of pointers, and this member is the largest.
    DAT_REGION_DESCRIPTION => DAT_SHARED_MEMORY: |value| unsafe { value.for_shared_memory };
    *mut c_void => Raw: |value| Raw(value);
    *mut c_void => In<u8>: |value| In(value.cast());
    *mut c_void => VaList: |value| VaList(value);
}

impl<T> FromC<*const T> for In<T> {
    unsafe fn from_c(value: *const T) -> Self {
        Self(value)
    }
}

impl<T> FromC<*mut T> for In<T> {
    unsafe fn from_c(value: *mut T) -> Self {
        Self(value)
    }
}

impl<T> FromC<*mut T> for Out<T> {
    unsafe fn from_c(value: *mut T) -> Self {
        Self(value)
    }
}

/// A pointer that the call reads.
#[derive(Clone, Copy)]
pub struct In<T>(*const T);

impl<T> In<T> {
    pub fn optional(&self) -> Option<&T> {
        // SAFETY: the promise of `from_c`.
        unsafe { self.0.as_ref() }
    }

    pub fn required(&self, argument: Argument) -> Result<&T> {
        self.optional().ok_or_else(|| is_null(argument))
    }

    /// An array called `name`, whose length is the `argument` just before the pointer (DTO-4, CR-8).
    pub fn slice(&self, name: &'static str, count: DAT_COUNT, argument: Argument) -> Result<&[T]> {
        match usize::try_from(count) {
            Ok(0) => Ok(&[]),
            Ok(_) if self.0.is_null() => Err(is_null((argument.0 + 1, name))),
            // SAFETY: the promise of `from_c`. Core checks the count before it reads the array.
            Ok(count) => Ok(unsafe { std::slice::from_raw_parts(self.0, count) }),
            Err(_) => Err(is_negative(argument, count)),
        }
    }
}

impl In<DAT_LMR_TRIPLET> {
    /// The segments of a post, whose count is argument number `argument`.
    pub fn segments(&self, count: DAT_COUNT, argument: u32) -> Result<&[DAT_LMR_TRIPLET]> {
        self.slice("local_iov", count, (argument, "num_segments"))
    }
}

impl In<u8> {
    /// Private data, whose size is argument number `argument`.
    pub fn private_data(&self, size: DAT_COUNT, argument: u32) -> Result<&[u8]> {
        self.slice("private_data", size, (argument, "private_data_size"))
    }
}

impl In<c_char> {
    pub fn string(&self) -> Option<&CStr> {
        // SAFETY: the promise of `from_c`.
        self.optional().map(|_| unsafe { CStr::from_ptr(self.0) })
    }
}

impl In<DAT_SOCK_ADDR> {
    pub fn address(&self, argument: Argument) -> Result<SocketAddr> {
        if self.0.is_null() {
            return Err(is_null(argument));
        }
        // SAFETY: the promise of `from_c`. An address starts with its family, and need not be aligned.
        let (family, address) = unsafe {
            (self.0.cast::<libc::sa_family_t>().read_unaligned(), crate::net::read_address(self.0.cast()))
        };
        let (unsupported, (_, name)) = (Error::InvalidAddress(DAT_INVALID_ADDRESS_UNSUPPORTED), argument);
        address.ok_or_else(|| {
            unsupported
                .because(format_args!("the family of {name} is {family}, and must be AF_INET or AF_INET6"))
        })
    }
}

impl In<DAT_EP_PARAM> {
    /// The attributes within.
    pub fn attr(&self, argument: Argument) -> Result<In<DAT_EP_ATTR>> {
        Ok(In(&self.required(argument)?.ep_attr))
    }
}

impl In<DAT_EP_ATTR> {
    /// The name and value of every provider-specific attribute, or `None` if the count and the pointer make no list.
    ///
    /// If they `may_be_garbage`, no pointer is followed before the kernel has found it readable.
    pub fn named_attributes(&self, may_be_garbage: bool) -> Option<Vec<(&CStr, &CStr)>> {
        const MOST: usize = 1024;
        let attr = self.optional()?;
        let (list, count) =
            (attr.ep_provider_specific, usize::try_from(attr.ep_provider_specific_count).ok()?);
        if list.is_null() || !list.is_aligned() || count > MOST {
            return None;
        }
        let can_read = |address: usize| !may_be_garbage || is_readable(address);
        let string = |start: *const c_char| {
            if start.is_null() {
                return Some(c"");
            }
            // No page is smaller than 4096 bytes, so one check holds up to the next multiple of that.
            let mut bytes = (0..).map(|offset| start.wrapping_add(offset));
            bytes.find_map(|byte| {
                match (byte != start && byte.addr() % 4096 != 0) || can_read(byte.addr()) {
                    // SAFETY: as for the list. It is a C string once its end has been found.
                    true => unsafe { (*byte == 0).then(|| Some(CStr::from_ptr(start))) },
                    false => Some(None),
                }
            })?
        };
        let read = |entry: *mut DAT_NAMED_ATTR| {
            let is_there = can_read(entry.addr()) && can_read(entry.wrapping_add(1).addr().wrapping_sub(1));
            // SAFETY: the promise of `from_c` covers the list, or else it has been found readable.
            let DAT_NAMED_ATTR { name, value } = is_there.then(|| unsafe { *entry })?;
            Some((string(name)?, string(value)?))
        };
        (0..count).map(|index| read(list.wrapping_add(index))).collect()
    }
}

/// Whether this process can read the byte at `address`.
fn is_readable(address: usize) -> bool {
    let word = address & !3;
    // Moving no waiter from a futex to itself makes the kernel read the word to compare it, and changes nothing.
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address, and only reads through it.
    let result = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0_usize, 0_usize, word, 0_usize) };
    result >= 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

/// A pointer that the call writes.
#[derive(Clone, Copy)]
pub struct Out<T>(*mut T);

/// An [`Out`] that is not null.
#[derive(Clone, Copy)]
pub struct Output<T>(NonNull<T>);

impl<T> Out<T> {
    pub fn none() -> Self {
        Self(std::ptr::null_mut())
    }

    pub fn optional(&self) -> Option<Output<T>> {
        NonNull::new(self.0).map(Output)
    }

    pub fn required(&self, argument: Argument) -> Result<Output<T>> {
        self.optional().ok_or_else(|| is_null(argument))
    }

    /// Stores the value unless the pointer is null.
    pub fn set(&self, value: T) {
        if let Some(place) = self.optional() {
            place.set(value);
        }
    }
}

impl<T> Output<T> {
    pub fn set(&self, value: T) {
        // SAFETY: the promise of `from_c`.
        unsafe { self.0.write(value) }
    }

    /// What the consumer put there, for an argument that goes both ways.
    pub fn get(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: the promise of `from_c`.
        unsafe { self.0.read() }
    }
}

impl Output<DAT_EVENT> {
    /// Stores the part of an event that every kind has, and the extension data if there is any.
    #[inline(always)]
    pub fn set_event(
        &self,
        number: DAT_EVENT_NUMBER,
        evd: DAT_EVD_HANDLE,
        data: DAT_EVENT_DATA,
        extension: Option<DAT_IB_EXTENSION_EVENT_DATA>,
    ) {
        const { assert!(size_of::<DAT_IB_EXTENSION_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
        let event = self.0.as_ptr();
        // SAFETY: the promise of `from_c`, and the assertion.
        unsafe {
            ((*event).event_number, (*event).evd_handle, (*event).event_data) = (number, evd, data);
            (*event).event_extension_data = [0; 8];
            if let Some(extension) = extension {
                (&raw mut (*event).event_extension_data)
                    .cast::<DAT_IB_EXTENSION_EVENT_DATA>()
                    .write(extension);
            }
        }
    }

    /// Stores the extension data of one of our own events, after [`Output::set_event`].
    pub fn set_rudapl_data(&self, data: DAT_RUDAPL_EVENT_DATA) {
        const { assert!(size_of::<DAT_RUDAPL_EVENT_DATA>() <= size_of::<[u64; 8]>()) };
        // SAFETY: the promise of `from_c`, and the assertion.
        unsafe {
            (&raw mut (*self.0.as_ptr()).event_extension_data).cast::<DAT_RUDAPL_EVENT_DATA>().write(data)
        }
    }
}

/// Copies a message into a multi-receive buffer.
pub fn store(to: Sink, from: &[AtomicU64]) {
    let length = size_of_val(from).min(to.length() as usize);
    let to = std::ptr::with_exposed_provenance_mut::<u8>(to.address() as usize);
    // SAFETY: a sink is part of a posted buffer, which belongs to the provider, and the source is that long.
    unsafe { std::ptr::copy_nonoverlapping(from.as_ptr().cast(), to, length) }
}

/// The pointer of a software event (EVD-22).
pub fn software_pointer(event: &DAT_EVENT) -> usize {
    // SAFETY: every member of the union starts with a pointer.
    unsafe { event.event_data.software_event_data.pointer }.expose_provenance()
}

/// The rest of the arguments of `dat_extension_op`. They must be taken as its operation defines them.
pub struct VaList(*mut c_void);

unsafe extern "C" {
    fn rudapl_va_u32(list: *mut c_void) -> u32;
    fn rudapl_va_u64(list: *mut c_void) -> u64;
}

impl VaList {
    /// What C calls a `va_list *`. On POWER the list is itself a pointer, and is passed by value.
    fn state(&mut self) -> *mut c_void {
        if cfg!(target_arch = "powerpc64") { (&raw mut self.0).cast() } else { self.0 }
    }

    pub fn int(&mut self) -> u32 {
        // SAFETY: the promise of `from_c`.
        unsafe { rudapl_va_u32(self.state()) }
    }

    /// A 64-bit integer or a cookie.
    pub fn long(&mut self) -> u64 {
        // SAFETY: the promise of `from_c`.
        unsafe { rudapl_va_u64(self.state()) }
    }

    fn pointer<T>(&mut self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.long() as usize)
    }

    pub fn handle(&mut self) -> Raw {
        Raw(self.pointer())
    }

    pub fn input<T>(&mut self) -> In<T> {
        In(self.pointer())
    }

    pub fn output<T>(&mut self) -> Out<T> {
        Out(self.pointer())
    }

    /// The counter's number and the array of `dat_ib_query_counters`, for an object that has `count` counters. The
    /// consumer has room for them all if the number is `count`, and otherwise for one.
    pub fn counters(&mut self, count: u32) -> (i32, Vec<Out<u64>>) {
        let (number, first) = (self.int(), self.pointer::<u64>());
        let room = if number == count { count as usize } else { 1 };
        (number as i32, (0..room).map(|index| Out(first.wrapping_add(index))).collect())
    }

    /// Open-for-query passes the IA's name where a handle belongs.
    pub fn name_in_place_of(&self, handle: Raw) -> In<c_char> {
        In(handle.0.cast())
    }
}
