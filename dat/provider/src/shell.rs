//! An open IA: core's device behind its lock, and what is done for the device outside it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rudapl_abi::*;
use rudapl_core::{Agent, AsyncEvd, Device, Effect, Error, Handle, Issuer, Kind, Memory, Result};
use rustix::thread::futex;
use smallvec::SmallVec;

use crate::args::call_agent;
use crate::handles::{Owner, Slot};
use crate::lock::{Guard, Lock};
use crate::progress::{self, Bells};
use crate::registration::Registration;
use crate::wait::Sleepers;
use crate::{Adapter, OpenError};

/// The place of one IA. It is never freed, only used again, so a stale handle can still reach its lock.
#[repr(align(64))]
pub struct Shell<T> {
    state: Lock<Option<State<T>>>,
    /// The device's count of polls, for the background thread to read without the lock.
    pub polls: AtomicU64,
    /// The background thread asks the polling program to call [`Device::service`].
    pub service_due: AtomicBool,
    memory: Lock<Option<(Handle, Arc<Memory>)>>,
    /// Futexes for waiters that do not watch the transport, shared by hash of the object.
    words: [AtomicU32; 32],
}

pub struct State<T> {
    pub device: Device<T>,
    pub sleepers: Sleepers,
    pub bells: Arc<Bells>,
    /// Events for other IAs, and whether a thread is already delivering them, in order.
    outbox: VecDeque<Effect>,
    delivering: bool,
    issuer: Arc<dyn Issuer>,
    background: Option<JoinHandle<()>>,
}

/// Addresses of shells. A binary has one [`Adapter`], so they all have one type.
#[derive(Default)]
pub struct Shells {
    open: Vec<usize>,
    spare: Vec<usize>,
}

pub static SHELLS: Lock<Shells> = Lock::new(Shells { open: Vec::new(), spare: Vec::new() });

/// What is done once the lock is free.
pub enum Chore {
    Ring(Arc<Bells>, progress::Bell),
    WakeAll(Handle),
    Call(Agent, Handle),
    Return(Effect),
    Deliver,
}

impl<T: Adapter> Shell<T> {
    /// # Safety
    /// `address` came from [`Shell::open`].
    #[inline(always)]
    unsafe fn at(address: usize) -> &'static Self {
        // SAFETY: shells are leaked, and `export!` allows only one `T` in a binary.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }

    /// The shell and the object of a live slot.
    #[inline(always)]
    pub fn of(slot: &Slot) -> Option<(&'static Self, Handle)> {
        let handle = slot.handle()?;
        // SAFETY: the slot has been issued, by an `Owner` that `open` made.
        Some((unsafe { Self::at(slot.shell().expose_provenance()) }, handle))
    }

    /// The shell that has this object, if it is alive.
    pub fn owning(handle: Handle) -> Option<&'static Self> {
        Self::of(Slot::of(handle)).filter(|(_, live)| *live == handle).map(|(shell, _)| shell)
    }

    /// `dat_ia_open`. Returns the IA.
    pub fn open(registration: &'static Registration, async_evd: AsyncEvd) -> Result<Handle> {
        let opened = T::open(&registration.parameters).map_err(|error| {
            log::error!("cannot open IA {:?} ({:?}): {error}", registration.name, registration.parameters);
            match error {
                OpenError::Parameters(_) => Error::InvalidParameter(1),
                OpenError::Unavailable(_) => Error::InvalidAddress(DAT_INVALID_ADDRESS_UNREACHABLE),
                OpenError::Resources(_) => Error::InsufficientResources(DAT_RESOURCE_DEVICE),
            }
        })?;
        let exhausted = |error: std::io::Error| {
            log::error!("cannot open IA {:?}: {}", registration.name, crate::explain(&error));
            Error::InsufficientResources(DAT_RESOURCE_DEVICE)
        };
        let bells = Arc::new(Bells::new(opened.descriptor).map_err(exhausted)?);
        let spare = SHELLS.lock().spare.pop();
        let address =
            spare.unwrap_or_else(|| std::ptr::from_mut(Box::leak(Box::new(Self::new()))).expose_provenance());
        // SAFETY: it was leaked here, now or earlier.
        let shell = unsafe { Self::at(address) };
        let issuer: Arc<dyn Issuer> = Arc::new(Owner { registration, shell: address });
        let Some(ia) = issuer.issue(Kind::Ia, 0) else {
            SHELLS.lock().spare.push(address);
            return Err(Error::InsufficientResources(DAT_RESOURCE_MEMORY));
        };
        let memory = Arc::new(Memory::new(opened.registrar, opened.capabilities, &issuer));
        let started =
            Device::open(ia, opened.transport, memory.clone(), &issuer, async_evd).and_then(|device| {
                let (sleepers, outbox, issuer) = (Sleepers::default(), VecDeque::new(), issuer.clone());
                let state = State {
                    device,
                    sleepers,
                    bells: bells.clone(),
                    outbox,
                    delivering: false,
                    issuer,
                    background: None,
                };
                *shell.state.lock() = Some(state);
                progress::start(shell, ia, bells).map_err(exhausted)
            });
        match started {
            Ok(thread) => {
                shell.with_state(ia, |state| state.background = Some(thread));
                *shell.memory.lock() = Some((ia, memory));
                SHELLS.lock().open.push(address);
                Ok(ia)
            }
            Err(error) => {
                let state = shell.state.lock().take();
                drop(state);
                issuer.retire(ia);
                SHELLS.lock().spare.push(address);
                Err(error)
            }
        }
    }

    fn new() -> Self {
        Self {
            state: Lock::new(None),
            polls: AtomicU64::new(0),
            service_due: AtomicBool::new(false),
            memory: Lock::new(None),
            words: Default::default(),
        }
    }

    /// `dat_ia_close`.
    pub fn close(&'static self, ia: Handle, flags: DAT_CLOSE_FLAGS) -> Result<()> {
        let mut guard = self.state.lock();
        let state = guard.as_mut().filter(|state| state.device.ia() == ia).ok_or(Kind::Ia.invalid())?;
        state.device.close(flags)?;
        let chores = state.take_chores();
        let State { device, bells, outbox, issuer, background, .. } = guard.take().ok_or(Error::Internal)?;
        drop(guard);

        issuer.retire(ia);
        *self.memory.lock() = None;
        bells.ring(progress::Bell::Background);
        let memory = device.memory().clone();
        drop(device);
        memory.close();
        drop(memory);
        outbox.into_iter().for_each(Self::deliver);
        self.do_chores(ia, chores);
        // An agent that the background thread has called may be the one who closes.
        // SAFETY: `pthread_self` has no precondition.
        let me = unsafe { libc::pthread_self() };
        if let Some(thread) =
            background.filter(|thread| std::os::unix::thread::JoinHandleExt::as_pthread_t(thread) != me)
        {
            // A panic there has been reported already.
            let _ = thread.join();
        }
        let address = std::ptr::from_ref(self).addr();
        let mut shells = SHELLS.lock();
        shells.open.retain(|&open| open != address);
        shells.spare.push(address);
        Ok(())
    }

    pub fn shut_down_all(patience: Duration) {
        let open = SHELLS.lock_within(patience).map(|shells| shells.open.clone());
        for address in open.unwrap_or_default() {
            // SAFETY: `open` put it on the list.
            let mut guard = unsafe { Self::at(address) }.state.lock_within(patience);
            if let Some(Some(state)) = guard.as_deref_mut() {
                state.device.shutdown();
            }
        }
    }

    /// The IA and its memory, without the device's lock.
    pub fn memory(&self) -> Option<(Handle, Arc<Memory>)> {
        self.memory.lock().clone()
    }

    /// Runs a call on whichever IA is here; core checks that the call's objects belong to it.
    #[inline(always)]
    pub fn with<R>(&self, call: impl FnOnce(&mut State<T>) -> R) -> Option<R> {
        let mut guard = self.state.lock();
        let state = guard.as_mut()?;
        let result = call(state);
        self.polls.store(state.device.polls(), Ordering::Relaxed);
        if state.device.has_effects() || self.service_due.load(Ordering::Relaxed) {
            self.finish(guard);
        }
        Some(result)
    }

    /// Runs a call on this IA, unless it has been closed.
    #[inline]
    pub fn with_state<R>(&self, ia: Handle, call: impl FnOnce(&mut State<T>) -> R) -> Option<R> {
        self.with(|state| (state.device.ia() == ia).then(|| call(state)))?
    }

    #[inline(never)]
    fn finish(&self, mut guard: Guard<'_, Option<State<T>>>) {
        let Some(state) = guard.as_mut() else { return };
        if self.service_due.load(Ordering::Relaxed) {
            self.service_due.store(false, Ordering::Relaxed);
            // A service would use up the wake-up that a watcher sleeps on.
            if !state.sleepers.is_watched() {
                state.device.service(Instant::now());
            }
        }
        let (ia, chores) = (state.device.ia(), state.take_chores());
        drop(guard);
        self.do_chores(ia, chores);
    }

    pub fn do_chores(&self, ia: Handle, chores: Chores) {
        for chore in chores {
            match chore {
                Chore::Ring(bells, bell) => bells.ring(bell),
                Chore::WakeAll(object) => {
                    self.word(object).fetch_add(1, Ordering::Relaxed);
                    // It cannot fail on a valid word.
                    let _ = futex::wake(self.word(object), futex::Flags::PRIVATE, i32::MAX as u32);
                }
                Chore::Call(agent, evd) => call_agent(agent, evd),
                Chore::Return(effect) => Self::deliver(effect),
                Chore::Deliver => {
                    while let Some(effect) = self.with_state(ia, State::next_delivery).flatten() {
                        Self::deliver(effect);
                    }
                }
            }
        }
    }

    pub fn word(&self, object: Handle) -> &AtomicU32 {
        &self.words[object.serial as usize % self.words.len()]
    }

    pub fn deliver(effect: Effect) {
        match effect {
            Effect::Forward { evd, event } => {
                Self::owning(evd).and_then(|shell| shell.with(|state| state.device.evd_forward(evd, event)))
            }
            Effect::Return(evd) => {
                Self::owning(evd).and_then(|shell| shell.with(|state| state.device.evd_return(evd)))
            }
            _ => None,
        };
    }
}

pub type Chores = SmallVec<[Chore; 2]>;

impl<T: Adapter> State<T> {
    fn take_chores(&mut self) -> Chores {
        let mut chores = Chores::new();
        while let Some(effect) = self.device.next_effect() {
            match effect {
                Effect::Wake(object) => self.sleepers.wake(object, &self.bells, &mut chores),
                Effect::Rearm => self.sleepers.rearm(&self.bells, &mut chores),
                Effect::Call { agent, evd } => chores.push(Chore::Call(agent, evd)),
                // The caller may free that EVD next, so this cannot be left to another thread.
                Effect::Return(_) => chores.push(Chore::Return(effect)),
                Effect::Forward { .. } => self.outbox.push_back(effect),
            }
        }
        if !self.outbox.is_empty() && !std::mem::replace(&mut self.delivering, true) {
            chores.push(Chore::Deliver);
        }
        chores
    }

    fn next_delivery(&mut self) -> Option<Effect> {
        let effect = self.outbox.pop_front();
        self.delivering = effect.is_some();
        effect
    }
}
