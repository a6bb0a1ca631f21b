//! What a panic does to a device (APP-16).
//!
//! A panic under the device's lock marks the device as failed on its way up, so no other call finds it half changed.
//! Whoever catches the panic then ends the device's connections and wakes its waiters. What is left gives out the
//! events that it has, and can be closed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::time::Duration;

use rudapl_core::{Device, Error, Handle, Kind, Result};

use crate::Adapter;
use crate::runtime::device::{DeviceState, LockedDevice, Place};
use crate::runtime::sleepers::Tasks;

/// How many further panics the ending of a failed device's connections goes on after.
const RETRIES: u32 = 1024;

/// Fails the device if it is dropped. It is forgotten unless there is a panic, and so costs nothing.
struct OnPanic<'a, T: Adapter>(&'a LockedDevice<T>, &'a mut Place<T>);

impl<T: Adapter> Drop for OnPanic<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.fail(self.1);
    }
}

impl<T: Adapter> LockedDevice<T> {
    /// Runs a call on the working device, or on none, and fails that if the call panics.
    #[inline(always)]
    pub(super) fn fail_on_panic<R>(
        &self,
        place: &mut Place<T>,
        call: impl FnOnce(Option<&mut DeviceState<T>>) -> R,
    ) -> R {
        let on_panic = OnPanic(self, place);
        let result = call(on_panic.1.working.as_mut());
        std::mem::forget(on_panic);
        result
    }

    /// The same, unless the lock does not come free in time. The caller sees to it that the device's effects
    /// are carried out, for instance by [`LockedDevice::with`].
    pub fn try_with<R>(
        &self,
        patience: Duration,
        call: impl FnOnce(Option<&mut DeviceState<T>>) -> R,
    ) -> Option<R> {
        Some(self.fail_on_panic(&mut *self.place.lock_within(patience)?, call))
    }

    /// Fails the device if it is the one with this handle.
    pub(super) fn mark_failed(&self, device: Handle) {
        let mut place = self.place.lock();
        if place.working.as_ref().is_some_and(|state| state.handle == device) {
            self.fail(&mut place);
        }
    }

    #[cold]
    #[inline(never)]
    fn fail(&self, place: &mut Place<T>) {
        if let Some(state) = place.working.take() {
            place.failed = Some((Box::new(state), false));
            self.has_failed.store(true, Ordering::Relaxed);
        }
    }

    /// Takes the device out for good, working or failed, if `close` agrees. One that panics there is taken too.
    pub(super) fn take_if(
        &self,
        missing: Error,
        close: impl FnOnce(&mut DeviceState<T>) -> Result<()>,
    ) -> Result<DeviceState<T>> {
        let Place { working, failed } = &mut *self.place.lock();
        let state = working.as_mut().or(failed.as_mut().map(|(state, _)| &mut **state)).ok_or(missing)?;
        catch_unwind(AssertUnwindSafe(|| close(state))).unwrap_or(Ok(()))?;
        self.has_failed.store(false, Ordering::Relaxed);
        working.take().or(failed.take().map(|(state, _)| *state)).ok_or(missing)
    }

    /// Runs a call with no lock held. If it panics, announces the failure of each device that it had locked.
    #[inline(always)]
    pub fn catch_panic<R>(call: impl FnOnce() -> R) -> Option<R> {
        catch_unwind(AssertUnwindSafe(call)).map_err(|_| Self::announce_failures()).ok()
    }

    #[cold]
    #[inline(never)]
    pub(super) fn announce_failures() {
        let _disabled = rudapl_cancel::disable();
        for locked in Self::all_open() {
            let _ = catch_unwind(AssertUnwindSafe(|| locked.with_failed(|_| ())));
        }
    }

    /// Runs a call on the device that has failed here, if there is one. The call must not poll.
    #[cold]
    pub fn with_failed<R>(&self, call: impl FnOnce(&mut Device<T>) -> R) -> Option<R> {
        let _disabled = self.has_failed.load(Ordering::Relaxed).then(rudapl_cancel::disable)?;
        let mut place = self.place.lock();
        let ((state, is_announced), mut tasks) = (place.failed.as_mut()?, Tasks::new());
        if !std::mem::replace(is_announced, true) {
            log::error!("a device of {:?} has failed, from a bug in rudapl", state.ia.line.name);
            (0..RETRIES).find(|_| catch_unwind(AssertUnwindSafe(|| state.device.fail())).is_ok());
            tasks = state.last_tasks();
        }
        let (ia, result) = (state.device.ia(), catch_unwind(AssertUnwindSafe(|| call(&mut state.device))));
        drop(place);
        self.run_tasks(ia, tasks);
        result.ok()
    }

    /// The result of a call on an object of this kind that has found no working device.
    #[cold]
    pub fn refuse<R>(&self, kind: Kind) -> Result<R> {
        Err(if self.has_failed.load(Ordering::Relaxed) { Error::Internal } else { kind.invalid() })
    }
}
