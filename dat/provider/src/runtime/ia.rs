//! An IA: opening and closing it and its devices, and what concerns more than one of those.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use rudapl_abi::{
    DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_FLAGS, DAT_CLOSE_GRACEFUL_FLAG, DAT_EVD_ASYNC_FLAG, DAT_EVD_FLAGS,
    DAT_INVALID_ADDRESS_UNREACHABLE, DAT_INVALID_STATE_IA_IN_USE, DAT_NO_SUBTYPE, DAT_RESOURCE_DEVICE,
    DAT_RESOURCE_MEMORY, logging,
};
use rudapl_core::{
    AsyncEvd, Compat, Depths, Device, Error, EvdRef, Handle, Issuer, Kind, Memory, Relayed, Result,
};
use smallvec::SmallVec;

use crate::os::lock::{Lock, pause};
use crate::os::stat_socket::Server;
use crate::os::thread::Thread;
use crate::os::wakeups::Wakeups;
use crate::runtime::conf_line::ConfLine;
use crate::runtime::device::{DeviceState, LockedDevice};
use crate::runtime::progress::{Mode, Progress, start_thread};
use crate::runtime::sleepers::{Sleepers, Task, Tasks};
use crate::runtime::stat;
use crate::{Adapter, OpenError, explain};

/// How long a thread that has one device's lock tries for another's. Then it lets go of its own, or does the work that
/// others wait for there, so that two such threads do not block each other.
const TURN: Duration = Duration::from_micros(20);

/// What the devices of an IA share.
pub struct Ia<T: 'static> {
    pub handle: Handle,
    pub memory: Arc<Memory>,
    pub line: &'static ConfLine,
    /// With their handles. The default device comes first.
    devices: Lock<Vec<(&'static LockedDevice<T>, Handle)>>,
    /// Answers `rudapl stat`. Its thread keeps the IA alive until the close.
    stat: Lock<Option<Server>>,
}

/// A device that has been closed, and what is left to do for it.
struct Stopped<T: 'static> {
    locked: &'static LockedDevice<T>,
    tasks: Tasks,
    background: Option<Thread>,
}

fn cannot(act: &str, line: &ConfLine, error: OpenError) -> Error {
    logging::cause(format_args!("cannot {act} IA {:?} ({:?}): {error}", line.name, line.parameters));
    let refusal = match error {
        OpenError::Parameters(_) => Error::InvalidParameter(1),
        OpenError::Unavailable(_) => Error::InvalidAddress(DAT_INVALID_ADDRESS_UNREACHABLE),
        OpenError::Resources(_) => Error::InsufficientResources(DAT_RESOURCE_DEVICE),
    };
    refusal.because(format_args!("{error}"))
}

const NO_HANDLE: Error = Error::InsufficientResources(DAT_RESOURCE_MEMORY);

impl<T: Adapter> Ia<T> {
    /// `dat_ia_open`. Returns the IA and its async EVD.
    pub fn open(line: &'static ConfLine, async_evd: AsyncEvd, compat: Compat) -> Result<(Handle, Handle)> {
        let opened = T::open(&line.parameters).map_err(|error| cannot("open", line, error))?;
        let (locked, issuer) = LockedDevice::vacant(line);
        let handle = issuer.issue(Kind::Ia, 0).ok_or(NO_HANDLE).inspect_err(|_| locked.recycle())?;
        let memory = Arc::new(Memory::new(opened.registrar, opened.capabilities, compat, &issuer));
        let (devices, stat) = (Lock::new(Vec::new()), Lock::new(None));
        let ia = Arc::new(Self { handle, memory: memory.clone(), line, devices, stat });
        let started =
            Device::open(handle, opened.transport, memory, &issuer, async_evd).and_then(|mut device| {
                let (evd, mode) = (
                    device.ia_query().0.handle(),
                    Mode { progress: Progress::Automatic, is_single_thread: false },
                );
                let device = ia.start(locked, device, opened.descriptor, mode, &issuer)?;
                ia.devices.lock().push((locked, device));
                *ia.stat.lock() = stat::start(&ia);
                Ok((handle, evd))
            });
        started.inspect_err(|_| {
            issuer.retire(handle);
            locked.recycle();
        })
    }

    /// `dat_rudapl_device_create`.
    pub fn add_device(self: &Arc<Self>, depths: Depths, mode: Mode) -> Result<Handle> {
        let (transport, async_evd) = self.with_default(|device| {
            (
                device.drive(|transport, _| transport.add_device(depths.completions())),
                device.ia_query().0.handle(),
            )
        })?;
        let (transport, descriptor) = transport
            .map_err(|error| cannot("add a device to", self.line, OpenError::Resources(error.to_string())))?;
        let async_evd =
            LockedDevice::<T>::hold_evd(async_evd, DAT_EVD_ASYNC_FLAG, DAT_NO_SUBTYPE).unwrap_or_default();
        let (locked, issuer) = LockedDevice::vacant(self.line);
        let device =
            Device::open_another(self.handle, transport, self.memory.clone(), &issuer, async_evd, depths);
        let device = device
            .and_then(|device| self.start(locked, device, descriptor, mode, &issuer))
            .inspect_err(|_| {
                locked.recycle();
                LockedDevice::<T>::release_evd(async_evd);
            })?;
        // Under the default device's lock, so that a close either finds the new one or has come first.
        let added = self.with_default(|_| self.devices.lock().push((locked, device)));
        added.or_else(|error| self.free_device(locked, device).and(Err(error))).map(|()| device)
    }

    /// Puts a device to work in an empty place, and returns its handle.
    fn start(
        self: &Arc<Self>,
        locked: &'static LockedDevice<T>,
        device: Device<T>,
        descriptor: RawFd,
        mode: Mode,
        issuer: &Arc<dyn Issuer>,
    ) -> Result<Handle> {
        let exhausted = |error| cannot("start a device of", self.line, OpenError::Resources(explain(&error)));
        let wakeups = Arc::new(Wakeups::new(descriptor).map_err(exhausted)?);
        let handle = issuer.issue(Kind::Device, 0).ok_or(NO_HANDLE)?;
        let mut state = DeviceState::new(
            device,
            handle,
            self.clone(),
            mode,
            Sleepers::new(wakeups.clone()),
            issuer.clone(),
        );
        // The thread starts with the lock, and so waits until the device is in place.
        let mut place = locked.place.lock();
        let thread =
            (mode.progress != Progress::Manual).then(|| start_thread(locked, handle, wakeups)).transpose();
        state.background = thread.map_err(exhausted).inspect_err(|_| issuer.retire(handle))?;
        place.working = Some(state);
        drop(place);
        locked.set_ia(Some(self.clone()));
        Ok(handle)
    }

    /// `dat_ia_close`.
    pub fn close(self: Arc<Self>, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        let default = self.stop(self.devices()[0], Kind::Ia, |device| {
            if flags == DAT_CLOSE_GRACEFUL_FLAG && self.devices().len() > 1 {
                let in_use = Error::InvalidState(DAT_INVALID_STATE_IA_IN_USE);
                return Err(in_use.because(format_args!("a device of the IA has not been freed")));
            }
            device.close(flags)
        })?;
        default.0.issuer.retire(self.handle);
        // Dropping it joins its thread, which is not done under a lock.
        let stat = self.stat.lock().take();
        drop(stat);
        // From here on, no device is added.
        let close =
            |device| self.stop(device, Kind::Device, |device| device.close(DAT_CLOSE_ABRUPT_FLAG)).ok();
        let (states, stopped): (Vec<_>, Vec<_>) =
            self.devices().into_iter().skip(1).filter_map(close).chain([default]).unzip();
        // A device that has failed may panic here too, and the others are dropped all the same.
        states.into_iter().for_each(|state| _ = LockedDevice::<T>::catch_panic(|| drop(state)));
        self.memory.close();
        let ia = self.handle;
        drop(self);
        stopped.into_iter().for_each(|stopped| stopped.finish(ia));
        Ok(())
    }

    /// `dat_rudapl_device_free`.
    pub fn free_device(&self, locked: &'static LockedDevice<T>, device: Handle) -> Result<()> {
        let (state, stopped) = self.stop((locked, device), Kind::Device, Device::free)?;
        LockedDevice::<T>::catch_panic(|| drop(state));
        self.devices.lock().retain(|(_, other)| *other != device);
        stopped.finish(self.handle);
        Ok(())
    }

    /// Takes a device out of its place if `close` succeeds. `kind` is that of the caller's handle.
    fn stop(
        &self,
        (locked, device): (&'static LockedDevice<T>, Handle),
        kind: Kind,
        close: impl FnOnce(&mut Device<T>) -> Result<()>,
    ) -> Result<(DeviceState<T>, Stopped<T>)> {
        let mut state = locked.take_if(kind.invalid(), |state| {
            if state.handle == device { close(&mut state.device) } else { Err(kind.invalid()) }
        })?;
        let stopped = Stopped { locked, tasks: state.last_tasks(), background: state.background.take() };
        state.issuer.retire(device);
        locked.set_ia(None);
        Ok((state, stopped))
    }

    pub fn devices(&self) -> SmallVec<[(&'static LockedDevice<T>, Handle); 4]> {
        self.devices.lock().iter().copied().collect()
    }

    fn with_default<R>(&self, call: impl FnOnce(&mut Device<T>) -> R) -> Result<R> {
        let (locked, _) = self.devices()[0];
        locked
            .with_in(self.handle, |state| call(&mut state.device))
            .map_or_else(|| locked.refuse(Kind::Ia), Ok)
    }

    /// Has every device of a software adapter stop using keys that have left the IA's table.
    pub fn revoke(&self, keys: &[u32]) {
        for (locked, _) in self.devices() {
            locked.with_in(self.handle, |state| keys.iter().for_each(|&key| state.device.revoked(key)));
        }
    }
}

impl<T: Adapter> Stopped<T> {
    /// Tells waiters and agents, and ends the background thread.
    fn finish(self, ia: Handle) {
        self.locked.run_tasks(ia, self.tasks);
        // An agent that the background thread has called may be the one who closes.
        if let Some(thread) = self.background {
            thread.join();
        }
        self.locked.recycle();
    }
}

impl<T: Adapter> LockedDevice<T> {
    /// Makes another device a user of an EVD, for the events of `flag`.
    pub fn hold_evd(evd: Handle, flag: DAT_EVD_FLAGS, subtype: u32) -> Result<EvdRef> {
        let held = Self::owning(evd).and_then(|own| own.with(|own| own.device.evd_hold(evd, flag, subtype)));
        held.unwrap_or(Err(Error::InvalidHandle(subtype)))
    }

    /// Undoes [`LockedDevice::hold_evd`], after a call that has failed.
    pub fn release_evd(evd: EvdRef) {
        if let EvdRef::Foreign(evd) = evd {
            Self::tell(evd, Relayed::Release);
        }
    }

    /// The device that has `object`, if that is another device of this one's IA.
    pub fn other_with(&self, object: Handle) -> Option<&'static Self> {
        let other = Self::owning(object).filter(|other| !std::ptr::eq(*other, self))?;
        (other.ia()?.handle == self.ia()?.handle).then_some(other)
    }

    /// Runs a call on this device and another of the same IA; `None` if either is gone.
    pub fn with_both<R>(
        &self,
        other: &Self,
        mut call: impl FnMut(&mut Device<T>, &mut Device<T>) -> R,
    ) -> Option<R> {
        // Whoever has this lock may be waiting for the other, so neither is kept for long without both.
        for round in 64.. {
            let tried = other.with(|theirs| {
                self.try_with(TURN, |own| {
                    own.filter(|own| own.device.ia() == theirs.device.ia())
                        .map(|own| call(&mut own.device, &mut theirs.device))
                })
            });
            if let Some(result) = tried? {
                // This carries out the effects.
                self.with(|_| ());
                return result;
            }
            pause(round);
        }
        None
    }

    /// Has the IA's other devices stop using keys that a bind or an invalidation has revoked here.
    ///
    /// The lock is kept meanwhile, since the events that tell of it are queued already. Two devices may do this to
    /// each other at once. So each leaves the keys on the other's list, and works through its own list while it waits.
    #[cold]
    pub(super) fn revoke_on_others(&self, state: &mut DeviceState<T>, keys: &[u32], tasks: &mut Tasks) {
        let mut others = state.ia.devices();
        others.retain(|(_, device)| *device != state.handle);
        others.iter().for_each(|(other, _)| other.revoked.lock().extend(keys));
        for (other, _) in others {
            for round in (64..).take_while(|_| other.revoked.lock().iter().any(|key| keys.contains(key))) {
                self.drop_revoked(Some(state), tasks);
                other
                    .try_with(TURN, |theirs| other.drop_revoked(theirs, tasks))
                    .unwrap_or_else(|| pause(round));
            }
        }
    }

    /// A key stays on the list until it is out of use, which is how the device that revoked it knows.
    fn drop_revoked(&self, mut state: Option<&mut DeviceState<T>>, tasks: &mut Tasks) {
        let first = || self.revoked.lock().first().copied();
        while let Some(key) = first() {
            state.iter_mut().for_each(|state| state.device.revoked(key));
            self.revoked.lock().remove(0);
        }
        tasks
            .extend(state.filter(|state| state.device.has_effects()).map(|state| Task::Finish(state.handle)));
    }
}
