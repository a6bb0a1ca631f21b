//! One of core's devices behind its lock, and what is done for it outside the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rudapl_abi::{DAT_AGENT_FUNC, DAT_OS_WAIT_PROXY_AGENT};
use rudapl_core::{Agent, Device, Effect, Handle, Issuer, Relayed};
use rustix::thread::futex;
use smallvec::SmallVec;

use crate::Adapter;
use crate::os::lock::{Guard, Lock};
use crate::os::mark::Mark;
use crate::os::thread::Thread;
use crate::os::wakeups::Watcher;
use crate::runtime::conf_line::ConfLine;
use crate::runtime::handles::{HandleIssuer, Slot, to_c};
use crate::runtime::ia::Ia;
use crate::runtime::progress::{Mode, Pace, Progress};
use crate::runtime::sleepers::{Sleepers, Task, Tasks};
use crate::runtime::yielding::Yielding;

/// Holds one device at a time. It is never freed, only used again, so a stale handle can still reach its lock.
#[repr(C, align(128))]
pub struct LockedDevice<T: 'static> {
    pub(super) place: Lock<Place<T>>,
    /// The device's count of polls, for the background thread to read without the lock.
    pub(super) polls: AtomicU64,
    /// The background thread asks the polling program to call [`Device::service`].
    pub(super) service_due: AtomicBool,
    /// Counts [`LockedDevice::polled_in_vain`].
    pub(super) vain_polls: AtomicU32,
    /// Whether [`Place::failed`] is set, for those who must not take the lock.
    pub(super) has_failed: AtomicBool,
    /// The IA, for calls on memory, which do not take the device's lock.
    ia: Lock<Option<Arc<Ia<T>>>>,
    /// Keys that other devices have revoked, and that are still in use here.
    pub(super) revoked: Lock<Vec<u32>>,
    /// For the waiters that do not watch the transport. Objects share them by their serials.
    futexes: [AtomicU32; 32],
}

pub type DeviceGuard<'a, T> = Guard<'a, Place<T>>;

/// What a device's lock covers. At most one is set, and neither while no device is here.
#[repr(C)]
pub struct Place<T: 'static> {
    pub(super) working: Option<DeviceState<T>>,
    /// With whether the program and the peers have been told.
    pub(super) failed: Option<(Box<DeviceState<T>>, bool)>,
}

pub struct DeviceState<T: 'static> {
    pub device: Device<T>,
    /// The device's own.
    pub handle: Handle,
    pub ia: Arc<Ia<T>>,
    pub mode: Mode,
    pub(super) pace: Pace,
    pub(super) sleepers: Sleepers,
    pub(super) yielding: Yielding,
    /// Messages for other devices. One thread at a time sends them, so that they stay in order.
    outbox: VecDeque<(Handle, Relayed)>,
    is_sending: bool,
    pub(super) issuer: Arc<dyn Issuer>,
    pub(super) background: Option<Thread>,
}

/// The addresses of all [`LockedDevice`]s. A binary has one [`Adapter`], so they all have one type.
#[derive(Default)]
pub struct Devices {
    open: Vec<usize>,
    spare: Vec<usize>,
}

pub static DEVICES: Lock<Devices> = Lock::new(Devices { open: Vec::new(), spare: Vec::new() });

impl<T: Adapter> LockedDevice<T> {
    /// # Safety
    /// `address` is 0, or is one that [`LockedDevice::vacant`] has leaked.
    #[inline(always)]
    unsafe fn at(address: usize) -> Option<&'static Self> {
        // SAFETY: it is never freed, and `export!` allows only one `T` in a binary.
        unsafe { std::ptr::with_exposed_provenance::<Self>(address).as_ref() }
    }

    /// The device that a slot last belonged to, and the slot's object. That is null if it has been freed.
    #[inline(always)]
    pub fn of(slot: &Slot) -> Option<(&'static Self, Handle)> {
        let handle = slot.handle_or_null();
        // SAFETY: only a `HandleIssuer` from `vacant` fills a slot.
        Some((unsafe { Self::at(slot.device().expose_provenance()) }?, handle))
    }

    /// The device that has this object, if it is alive.
    pub fn owning(handle: Handle) -> Option<&'static Self> {
        Self::of(Slot::of(handle.get()?)).filter(|(_, live)| *live == handle).map(|(locked, _)| locked)
    }

    /// An empty one, and what gives out its handles. It counts as open until [`LockedDevice::recycle`].
    pub(super) fn vacant(line: &'static ConfLine) -> (&'static Self, Arc<dyn Issuer>) {
        let spare = DEVICES.lock().spare.pop();
        // SAFETY: only `recycle` adds to that list.
        let locked = unsafe { Self::at(spare.unwrap_or(0)) }.unwrap_or_else(|| {
            let (polls, service_due, vain_polls, has_failed, futexes) = Default::default();
            let (place, ia, revoked) =
                (Lock::new(Place { working: None, failed: None }), Lock::new(None), Lock::new(Vec::new()));
            Box::leak(Box::new(Self {
                place,
                polls,
                service_due,
                vain_polls,
                has_failed,
                ia,
                revoked,
                futexes,
            }))
        });
        let device = std::ptr::from_ref(locked).expose_provenance();
        DEVICES.lock().open.push(device);
        (locked, Arc::new(HandleIssuer { line, device }))
    }

    pub(super) fn recycle(&'static self) {
        let (mut devices, address) = (DEVICES.lock(), std::ptr::from_ref(self).addr());
        devices.open.retain(|&open| open != address);
        devices.spare.push(address);
    }

    pub fn all_open() -> Vec<&'static Self> {
        // SAFETY: only `vacant` adds to that list.
        DEVICES.lock().open.iter().filter_map(|&address| unsafe { Self::at(address) }).collect()
    }

    /// The device's IA.
    pub fn ia(&self) -> Option<Arc<Ia<T>>> {
        self.ia.lock().clone()
    }

    /// Its handle, for a caller that may have interrupted [`LockedDevice::ia`].
    pub fn ia_within(&self, patience: Duration) -> Option<Handle> {
        self.ia.lock_within(patience)?.as_ref().map(|ia| ia.handle)
    }

    pub(super) fn set_ia(&self, ia: Option<Arc<Ia<T>>>) {
        *self.ia.lock() = ia;
    }

    pub(super) fn futex(&self, object: Handle) -> &AtomicU32 {
        &self.futexes[object.serial as usize % self.futexes.len()]
    }

    /// Runs a call under the lock, if a working device is here, and then carries out its effects. That may be another
    /// device than the caller's handle came from, but core refuses objects that are not its own.
    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut DeviceState<T>) -> R) -> Option<R> {
        self.with_guard(self.place.lock(), call)
    }

    /// [`LockedDevice::with`], unless the device here is not of this IA.
    #[inline]
    pub fn with_in<R>(&self, ia: Handle, call: impl FnOnce(&mut DeviceState<T>) -> R) -> Option<R> {
        self.with(|state| (state.device.ia() == ia).then(|| call(state)))?
    }

    /// The lock, unless it would have to wait for it.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<DeviceGuard<'_, T>> {
        self.place.try_lock()
    }

    /// [`LockedDevice::with`] for a caller that has the lock.
    #[inline(always)]
    pub fn with_guard<R>(
        &self,
        mut place: DeviceGuard<'_, T>,
        call: impl FnOnce(&mut DeviceState<T>) -> R,
    ) -> Option<R> {
        let (result, has_effects) = self.poll_with(
            &mut place,
            #[inline(always)]
            |state| Some((call(state), state.device.has_effects())),
        )?;
        self.unlock(place, has_effects);
        Some(result)
    }

    /// Runs a call that may poll, and tells the background thread if it has. [`LockedDevice::unlock`] must follow.
    #[inline(always)]
    pub fn poll_with<R>(
        &self,
        place: &mut DeviceGuard<'_, T>,
        call: impl FnOnce(&mut DeviceState<T>) -> Option<R>,
    ) -> Option<R> {
        self.fail_on_panic(
            place,
            #[inline(always)]
            |state| {
                let state = state?;
                call(state).inspect(|_| self.polls.store(state.device.polls(), Ordering::Relaxed))
            },
        )
    }

    /// Releases the lock, and does what a call has left to do or the background thread has asked for.
    #[inline(always)]
    pub fn unlock(&self, place: DeviceGuard<'_, T>, has_effects: bool) {
        if has_effects || self.service_due.load(Ordering::Relaxed) {
            self.finish(place);
        }
    }

    /// Runs the short cut of a post under the lock, and says whether it has done the post. It has not if the lock is busy,
    /// or if `call` gives up with `None`. Otherwise `call` says whether it has left effects.
    #[inline(always)]
    pub fn post_with(&self, call: impl FnOnce(&mut Device<T>) -> Option<bool>) -> bool {
        let Some(mut place) = self.try_lock() else { return false };
        let has_effects = self.fail_on_panic(&mut place, |state| call(&mut state?.device));
        match has_effects {
            Some(false) => {}
            Some(true) => self.finish(place),
            None => Self::give_up(place),
        }
        has_effects.is_some()
    }

    /// Releases the lock out of line, so that a short cut that succeeds need not keep its arguments for the general path.
    #[cold]
    #[inline(never)]
    fn give_up(_place: DeviceGuard<'_, T>) {}

    /// Turns the effects into tasks, lets go of the lock, and runs them.
    #[cold]
    #[inline(never)]
    fn finish(&self, mut place: DeviceGuard<'_, T>) {
        let found = self.fail_on_panic(&mut place, |state| {
            let state = state?;
            // While a thread watches, a service would use up the wake-up that it sleeps on.
            if self.service_due.load(Ordering::Relaxed)
                && self.service_due.swap(false, Ordering::Relaxed)
                && !state.sleepers.is_watched()
            {
                state.service(Instant::now());
            }
            let (mut tasks, revoked) = state.take_effects();
            if !revoked.is_empty() {
                self.revoke_on_others(state, &revoked, &mut tasks);
            }
            Some((state.device.ia(), tasks))
        });
        drop(place);
        found.into_iter().for_each(|(ia, tasks)| self.run_tasks(ia, tasks));
    }

    pub(super) fn run_tasks(&self, ia: Handle, tasks: Tasks) {
        for task in tasks {
            match task {
                Task::WakeWatcher(wakeups, who) => wakeups.wake(who),
                Task::WakeFutex(object) => {
                    self.futex(object).fetch_add(1, Ordering::Relaxed);
                    // It cannot fail on a valid word.
                    let _ = futex::wake(self.futex(object), futex::Flags::PRIVATE, i32::MAX as u32);
                }
                Task::Call(agent, evd) => {
                    // Our frames are below the agent's, so it must not be cancelled. It may well call `exit`.
                    let _guards = (rudapl_cancel::disable(), Mark::lift());
                    let DAT_OS_WAIT_PROXY_AGENT { instance_data, proxy_agent_func } = agent_to_c(agent);
                    // SAFETY: core has no agent but those that the consumer has installed to be called so.
                    proxy_agent_func.inspect(|function| unsafe { function(instance_data, to_c(evd)) });
                }
                Task::Tell(to, message) => Self::tell(to, message),
                Task::SendOutbox => {
                    while let Some((to, message)) = self.with_in(ia, DeviceState::next_message).flatten() {
                        Self::tell(to, message);
                    }
                }
                Task::Finish(device) => _ = Self::catch_panic(|| Self::owning(device)?.with(|_| ())),
            }
        }
    }

    /// Gives a message to the device that has the object `to`. If that one panics, the caller still goes on.
    pub fn tell(to: Handle, message: Relayed) {
        Self::catch_panic(|| Self::owning(to)?.with(|state| state.device.receive(to, message)));
    }
}

/// An agent as the consumer gave it.
pub fn agent_to_c(agent: Agent) -> DAT_OS_WAIT_PROXY_AGENT {
    let function = std::ptr::with_exposed_provenance(agent.function);
    DAT_OS_WAIT_PROXY_AGENT {
        instance_data: std::ptr::with_exposed_provenance_mut(agent.data),
        // SAFETY: any address is an optional function pointer. Only calling one has further conditions.
        proxy_agent_func: unsafe { std::mem::transmute::<*const (), DAT_AGENT_FUNC>(function) },
    }
}

impl<T: Adapter> DeviceState<T> {
    pub(super) fn new(
        mut device: Device<T>,
        handle: Handle,
        ia: Arc<Ia<T>>,
        mode: Mode,
        sleepers: Sleepers,
        issuer: Arc<dyn Issuer>,
    ) -> Self {
        let (pace, outbox, is_sending, background) = Default::default();
        device.set_automatic_progress(mode.progress == Progress::Automatic);
        let yielding = Yielding::from_environment();
        Self { device, handle, ia, mode, pace, sleepers, yielding, outbox, is_sending, issuer, background }
    }

    /// The tasks of a device that has been closed or has failed, after which no thread sleeps on it.
    pub(super) fn last_tasks(&mut self) -> Tasks {
        let (mut tasks, _) = self.take_effects();
        self.sleepers.wake_all(&mut tasks);
        tasks.insert_many(0, self.outbox.drain(..).map(|(to, message)| Task::Tell(to, message)));
        self.sleepers.wakeups.wake(Watcher::Background);
        tasks
    }

    /// Returns core's effects as tasks, but for the revoked keys, which are returned beside them.
    fn take_effects(&mut self) -> (Tasks, SmallVec<[u32; 2]>) {
        let (mut tasks, mut revoked) = (Tasks::new(), SmallVec::new());
        while let Some(effect) = self.device.next_effect() {
            match effect {
                Effect::Wake(object) => self.sleepers.wake(object, &mut tasks),
                Effect::Rearm => self.sleepers.rearm(&mut tasks),
                Effect::Call { agent, evd } => tasks.push(Task::Call(agent, evd)),
                // Another thread may be the one that empties the outbox, and be slow about it.
                Effect::Tell { to, message } if message.is_urgent() => tasks.push(Task::Tell(to, message)),
                Effect::Tell { to, message } => self.outbox.push_back((to, message)),
                Effect::Revoked(key) => revoked.push(key),
            }
        }
        if !self.outbox.is_empty() && !std::mem::replace(&mut self.is_sending, true) {
            tasks.push(Task::SendOutbox);
        }
        (tasks, revoked)
    }

    fn next_message(&mut self) -> Option<(Handle, Relayed)> {
        self.is_sending = !self.outbox.is_empty();
        self.outbox.pop_front()
    }
}
