//! From a handle of C's to its object and its device.

use std::sync::Arc;

use rudapl_abi::{DAT_HANDLE, DAT_IA_HANDLE, DAT_INVALID_HANDLE1};
use rudapl_core::{Compat, Device, Error, Handle, Kind, Memory, Result};

use crate::Adapter;
use crate::runtime::device::{DeviceState, LockedDevice};
use crate::runtime::handles::{Slot, kind_of, to_c};
use crate::runtime::ia::Ia;

/// A handle, not yet checked.
#[derive(Clone, Copy)]
pub struct Raw(pub DAT_HANDLE);

impl Raw {
    /// No table has this, so core refuses it with the right subtype.
    const BAD: Handle = Handle { serial: u32::MAX, index: u32::MAX };

    /// For core to check. Null stays null.
    pub fn handle(self) -> Handle {
        if self.0.is_null() { Handle::NULL } else { self.slot().map_or(Self::BAD, |(_, handle)| handle) }
    }

    pub fn optional(self) -> Option<Handle> {
        self.handle().get()
    }

    /// A live object of any kind, and its slot.
    pub fn slot(self) -> Result<(&'static Slot, Handle)> {
        let slot = Slot::at(self.0).and_then(|slot| Some((slot, slot.handle()?)));
        slot.ok_or(Error::InvalidHandle(DAT_INVALID_HANDLE1))
    }

    /// A live object of any kind, and its device.
    #[inline]
    pub fn find_any<T: Adapter>(self) -> Result<(&'static LockedDevice<T>, Handle)> {
        let found = self.unchecked().filter(|(_, handle)| handle.get().is_some());
        found.ok_or(Error::InvalidHandle(DAT_INVALID_HANDLE1))
    }

    /// A live object of this kind, and its device.
    #[inline]
    pub fn find<T: Adapter>(self, kind: Kind) -> Result<(&'static LockedDevice<T>, Handle)> {
        self.find_any()
            .ok()
            .filter(|(_, handle)| kind_of(*handle) == kind as u32)
            .ok_or_else(|| self.is_not(kind))
    }

    #[cold]
    #[inline(never)]
    fn is_not(self, kind: Kind) -> Error {
        kind.invalid()
            .because(format_args!("the handle is {:p}, and must be a live object of type {kind:?}", self.0))
    }

    /// Whether this is a live object of this kind.
    pub fn is(self, kind: Kind) -> bool {
        self.slot().is_ok_and(|(_, handle)| kind_of(handle) == kind as u32)
    }

    /// Runs a call on the object's device, under its lock.
    #[inline(always)]
    pub fn device<T: Adapter, R>(
        self,
        kind: Kind,
        call: impl FnOnce(&mut Device<T>, Handle) -> Result<R>,
    ) -> Result<R> {
        self.device_of(Handle::NULL, kind, |state, handle| call(&mut state.device, handle))
    }

    /// The same, but on the device that has `other`, if that is of the same IA. Otherwise core will refuse `other`.
    #[inline(always)]
    pub fn device_of<T: Adapter, R>(
        self,
        other: Handle,
        kind: Kind,
        call: impl FnOnce(&mut DeviceState<T>, Handle) -> Result<R>,
    ) -> Result<R> {
        let (own, handle) = self.find::<T>(kind)?;
        let locked = other.get().and_then(|other| own.other_with(other)).unwrap_or(own);
        let result = locked.with(|state| match kind {
            // Core has no table of these two. The device may have been closed, and another put in its place.
            Kind::Ia if state.device.ia() != handle => Err(kind.invalid()),
            Kind::Device if state.handle != handle => Err(kind.invalid()),
            _ => call(state, handle),
        });
        result.unwrap_or_else(|| locked.refuse(kind))
    }

    /// The device and the object that the handle's slot names. Core has to check the object, which may be null or of any kind.
    #[inline(always)]
    pub fn unchecked<T: Adapter>(self) -> Option<(&'static LockedDevice<T>, Handle)> {
        LockedDevice::of(Slot::at(self.0)?)
    }

    /// A live object of this kind, and its IA. This does not take the device's lock.
    pub fn ia<T: Adapter>(self, kind: Kind) -> Result<(Arc<Ia<T>>, Handle)> {
        let (locked, handle) = self.find::<T>(kind)?;
        Ok((locked.ia().filter(|ia| kind != Kind::Ia || ia.handle == handle).ok_or(kind.invalid())?, handle))
    }

    /// Runs a call on the memory of the object's IA.
    pub fn memory<T: Adapter, R>(
        self,
        kind: Kind,
        call: impl FnOnce(&Memory, Handle) -> Result<R>,
    ) -> Result<R> {
        self.ia::<T>(kind).and_then(|(ia, handle)| call(&ia.memory, handle))
    }

    /// The consumer's handle of the object's IA.
    pub fn public_ia<T: Adapter>(self) -> DAT_IA_HANDLE {
        self.any_ia::<T>().map(|ia| ia.line.public_handle(to_c(ia.handle))).unwrap_or_default()
    }

    /// Whose rules the object's IA follows.
    pub fn compat<T: Adapter>(self) -> Compat {
        self.any_ia::<T>().map(|ia| ia.memory.compat()).unwrap_or_default()
    }

    fn any_ia<T: Adapter>(self) -> Option<Arc<Ia<T>>> {
        self.find_any().ok()?.0.ia()
    }
}
