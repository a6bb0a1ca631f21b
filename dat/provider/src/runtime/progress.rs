//! Progress while the program makes no call (THR-7).
//!
//! A device has a background thread. It *watches*, asleep on the transport's descriptor, unless the program is
//! driving the transport itself. Then it only *ticks*: it looks at a counter, without the lock, to see whether the
//! program has stopped. So a polling program pays for no wake-ups, and an idle IA uses no CPU.
//!
//! Hardware needs no driving. While nobody waits for its completions they stay in its queue, and cost no interrupt.
//!
//! A manual device has no such thread, or one that does not ask the transport to wake it for data.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rudapl_core::{Armed, Handle};

use crate::Adapter;
use crate::os::thread;
use crate::os::wakeups::Wakeups;
use crate::runtime::device::{DeviceState, LockedDevice};
use crate::runtime::sleepers::Background;

/// A program that stops polling is noticed within two of these.
const TICK: Duration = Duration::from_micros(500);
/// Once a tick has found work that the program left undone, the thread goes on watching for this many wake-ups, even
/// if the program polls again. A program that dequeues one completion and then spins on memory would otherwise wait
/// for a tick each time. The number doubles whenever that happens again, and shrinks with each tick that finds the
/// program polling.
const CREDIT: RangeInclusive<u32> = 16..=1024;

/// How many busy calls of [`DeviceState::make_progress`] go by without a look at the clock.
const TURNS_PER_CLOCK_READ: u32 = 64;

/// A CNO's agent runs on it.
const STACK: usize = 2 << 20;

/// What a device does while the program makes no call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Everything.
    Automatic,
    /// It sees to connections and to the adapter's events.
    Events,
    /// Nothing.
    Manual,
}

/// How a device is driven.
#[derive(Clone, Copy)]
pub struct Mode {
    pub progress: Progress,
    /// The consumer has promised that its calls do not overlap. That is only reported back.
    pub is_single_thread: bool,
}

/// When [`DeviceState::make_progress`] next services the transport, which takes a system call.
#[derive(Default)]
pub struct Pace {
    due: Option<Instant>,
    turns: u32,
}

impl<T: Adapter> DeviceState<T> {
    /// `dat_rudapl_device_progress`. Says whether there was any work.
    #[inline]
    pub fn make_progress(&mut self) -> bool {
        let moved = self.device.poll();
        self.pace.turns = self.pace.turns.wrapping_add(1);
        if (moved && !self.pace.turns.is_multiple_of(TURNS_PER_CLOCK_READ)) || self.sleepers.is_watched() {
            return moved;
        }
        let now = Instant::now();
        if self.pace.due.is_some_and(|due| now < due) {
            return moved;
        }
        let served = self.service(now);
        // A handshake has more to come.
        self.pace.due = (moved || !served).then(|| now + TICK);
        moved || served
    }

    /// [`Device::service`](rudapl_core::Device::service) from the data path, which has left cancellation enabled.
    pub fn service(&mut self, now: Instant) -> bool {
        let _disabled = rudapl_cancel::disable();
        self.device.service(now)
    }
}

/// Starts the background thread of the device that has this handle.
pub fn start_thread<T: Adapter>(
    locked: &'static LockedDevice<T>,
    device: Handle,
    wakeups: Arc<Wakeups>,
) -> io::Result<thread::Thread> {
    thread::Thread::start(c"rudapl", STACK, move || run_or_fail(locked, device, &wakeups))
}

/// What the background thread does next.
enum Plan {
    Again,
    Watch(Option<Instant>),
    Tick,
    /// Sleeps until a waiter has done with the transport.
    Rest,
}

struct BackgroundState {
    /// The count of polls when it last looked.
    seen: u64,
    /// Likewise, that of waits that were released.
    wakes: u64,
    /// What is left of the last [`CREDIT`], and how much the next will be.
    credit: u32,
    next_credit: u32,
    was_ticking: bool,
}

impl BackgroundState {
    fn step<T: Adapter>(&mut self, state: &mut DeviceState<T>) -> Plan {
        let handed_over = state.sleepers.background_woke();
        let has_waited = std::mem::replace(&mut self.wakes, state.sleepers.wakes()) != self.wakes;
        // Nobody needs the completions, so it watches only for connections and for the adapter's events.
        let lazily = !(state.device.needs_watching() || has_waited || state.sleepers.has_waiters());
        let program_polls = state.device.polls() != self.seen && !handed_over && !lazily;
        self.credit = self.credit.saturating_sub(program_polls.into());
        if state.mode.progress == Progress::Events && state.sleepers.is_watched() && !program_polls {
            state.sleepers.background_sleeps(Background::Resting);
            return Plan::Rest;
        }
        if state.sleepers.is_watched() || (program_polls && self.credit == 0) {
            self.seen = state.device.polls();
            return Plan::Tick;
        }
        let automatic = state.mode.progress == Progress::Automatic && !lazily;
        let moved = automatic && state.device.poll();
        if moved && self.was_ticking && !handed_over {
            self.credit = self.next_credit.clamp(*CREDIT.start(), *CREDIT.end());
            self.next_credit = self.credit * 2;
        }
        let served = state.device.service(Instant::now());
        self.seen = state.device.polls();
        if moved || served {
            return Plan::Again;
        }
        match if automatic { state.device.arm() } else { Armed::Until(state.device.deadline()) } {
            Armed::Busy => Plan::Again,
            Armed::Until(deadline) => {
                state.sleepers.background_sleeps(if lazily {
                    Background::WatchingLazily
                } else {
                    Background::Watching
                });
                Plan::Watch(deadline)
            }
        }
    }
}

fn run_or_fail<T: Adapter>(locked: &LockedDevice<T>, device: Handle, wakeups: &Wakeups) {
    // An agent can learn this thread's ID.
    let _disabled = rudapl_cancel::disable();
    if LockedDevice::<T>::catch_panic(|| run(locked, device, wakeups)).is_some() {
        return;
    }
    // The panic may have come outside the lock, and the device cannot do without this thread.
    locked.mark_failed(device);
    LockedDevice::<T>::announce_failures();
}

fn run<T: Adapter>(locked: &LockedDevice<T>, device: Handle, wakeups: &Wakeups) {
    let mut background = BackgroundState { seen: 0, wakes: 0, credit: 0, next_credit: 0, was_ticking: false };
    while let Some(plan) =
        locked.with(|state| (state.handle == device).then(|| background.step(state))).flatten()
    {
        background.was_ticking = matches!(plan, Plan::Tick);
        match plan {
            Plan::Again => {}
            Plan::Watch(until) => _ = wakeups.sleep(true, until),
            Plan::Rest => _ = wakeups.sleep(false, None),
            Plan::Tick => {
                while !wakeups.sleep(false, Some(Instant::now() + TICK)) {
                    let polls = locked.polls.load(Ordering::Relaxed);
                    if std::mem::replace(&mut background.seen, polls) == polls {
                        break;
                    }
                    background.next_credit -= background.next_credit / 8;
                    locked.service_due.store(true, Ordering::Relaxed);
                }
            }
        }
    }
}
