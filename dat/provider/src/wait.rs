//! Blocking in `dat_evd_wait` and `dat_cno_wait`.
//!
//! A waiter first spins, then briefly *watches* the transport itself, which saves a hop through the background
//! thread. After that it leaves the watching to that thread and sleeps on a futex, so that a thread that waits for
//! hours is not woken by the traffic of the others. On a manual device, one waiter watches for as long as it waits.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rudapl_abi::{DAT_TIMEOUT, DAT_TIMEOUT_INFINITE};
use rudapl_core::{Armed, Device, Error, Handle};
use rustix::io::Errno;
use rustix::thread::futex;

use crate::Adapter;
use crate::progress::{Bell, Bells, Progress};
use crate::shell::{Chore, Chores, Shell, State};

/// Long enough for a sleeping peer to wake and answer.
const SPIN: Duration = Duration::from_micros(40);
const POLLS_PER_CLOCK_READ: u32 = 16;
/// The most waits that go without spinning after a spin was wasted, as it is when the peer needs this core.
const MAX_BACKOFF: u32 = 64;
const WATCH: Duration = Duration::from_millis(2);
/// A futex wait with no timeout would be restarted after a signal (EVD-11).
const LONGEST_SLEEP: Duration = Duration::from_secs(86400);

/// Who sleeps on a device.
#[derive(Default)]
pub struct Sleepers {
    /// The object of the waiter that watches the transport.
    watcher: Option<Handle>,
    /// The object of each waiter on a futex, and whether it would like to watch.
    others: Vec<(Handle, bool)>,
    background_watching: bool,
    background_resting: bool,
    /// It watches for connections and the adapter's events, but not for completions.
    background_lazy: bool,
    handed_over: bool,
    wakes: u64,
    backoff: u32,
    spins_to_skip: u32,
}

impl Sleepers {
    pub fn is_watched(&self) -> bool {
        self.watcher.is_some() || self.background_watching
    }

    pub fn has_waiters(&self) -> bool {
        self.watcher.is_some() || !self.others.is_empty()
    }

    pub fn background_watches(&mut self, lazily: bool) {
        (self.background_watching, self.background_lazy) = (true, lazily);
    }

    pub fn background_rests(&mut self) {
        self.background_resting = true;
    }

    /// How often a wait has been released.
    pub fn wakes(&self) -> u64 {
        self.wakes
    }

    /// Returns whether a waiter has asked the background thread to watch.
    pub fn background_woke(&mut self) -> bool {
        (self.background_watching, self.background_resting) = (false, false);
        std::mem::take(&mut self.handed_over)
    }

    pub fn wake(&mut self, object: Handle, bells: &Arc<Bells>, chores: &mut Chores) {
        self.wakes += 1;
        if self.watcher == Some(object) {
            chores.push(Chore::Ring(bells.clone(), Bell::Waiter));
        }
        if self.others.iter().any(|(waited, _)| *waited == object) {
            chores.push(Chore::WakeAll(object));
        }
    }

    /// Wakes whoever watches the transport.
    pub fn rearm(&mut self, bells: &Arc<Bells>, chores: &mut Chores) {
        if self.watcher.is_some() {
            chores.push(Chore::Ring(bells.clone(), Bell::Waiter));
        } else if std::mem::take(&mut self.background_watching) {
            chores.push(Chore::Ring(bells.clone(), Bell::Background));
        }
    }

    /// A wait is over: if nobody watches the transport now, wakes those who would.
    fn find_heir(&mut self, bells: &Arc<Bells>, chores: &mut Chores) {
        if self.watcher.is_some() {
            return;
        }
        chores
            .extend(self.others.iter().find(|(_, eager)| *eager).map(|(object, _)| Chore::WakeAll(*object)));
        if std::mem::take(&mut self.background_resting) {
            chores.push(Chore::Ring(bells.clone(), Bell::Background));
        }
    }

    fn should_spin(&mut self) -> bool {
        let spin = self.spins_to_skip == 0;
        self.spins_to_skip -= u32::from(!spin);
        spin
    }

    fn spin_was_wasted(&mut self) {
        self.spins_to_skip = self.backoff;
        self.backoff = (self.backoff * 2 + 1).min(MAX_BACKOFF);
    }
}

enum Step<R> {
    Done(R),
    Again,
    Watch(Arc<Bells>, Instant),
    Sleep { word: u32, until: Instant, eager: bool },
}

/// One wait. `check` ends it if it is over, and must end it if given a reason to stop.
struct Wait<'a, T: 'static, C> {
    shell: &'a Shell<T>,
    ia: Handle,
    object: Handle,
    check: C,
}

/// Waits on an object whose wait has begun; `None` if the IA is closed meanwhile.
pub fn wait<T: Adapter, R>(
    shell: &Shell<T>,
    ia: Handle,
    object: Handle,
    timeout: DAT_TIMEOUT,
    check: impl FnMut(&mut Device<T>, Option<Error>) -> Option<R>,
) -> Option<R> {
    let start = Instant::now();
    // EVD-10: one deadline, on the monotonic clock.
    let deadline = (timeout != DAT_TIMEOUT_INFINITE).then(|| start + Duration::from_micros(timeout.into()));
    let mut wait = Wait { shell, ia, object, check };
    if timeout > 0 && shell.with_state(ia, |state| state.sleepers.should_spin())? {
        let until = deadline.map_or(start + SPIN, |deadline| deadline.min(start + SPIN));
        if let Some(result) = wait.spin(until)? {
            return Some(result);
        }
    }
    wait.sleep(deadline)
}

/// Says whether there was work. On a manual device nobody else sees to connections, and a waiter may never sleep.
#[inline(always)]
fn drive<T: Adapter>(state: &mut State<T>) -> bool {
    if state.progress == Progress::Manual { state.make_progress() } else { state.device.poll() }
}

impl<T: Adapter, R, C: FnMut(&mut Device<T>, Option<Error>) -> Option<R>> Wait<'_, T, C> {
    fn spin(&mut self, until: Instant) -> Option<Option<R>> {
        loop {
            for _ in 0..POLLS_PER_CLOCK_READ {
                let result = self.shell.with_state(self.ia, |state| {
                    drive(state);
                    (self.check)(&mut state.device, None).inspect(|_| state.sleepers.backoff = 0)
                })?;
                if result.is_some() {
                    return Some(result);
                }
            }
            if Instant::now() >= until {
                self.shell.with_state(self.ia, |state| state.sleepers.spin_was_wasted())?;
                return Some(None);
            }
        }
    }

    fn sleep(&mut self, deadline: Option<Instant>) -> Option<R> {
        let (shell, object) = (self.shell, self.object);
        let watch_until = Instant::now() + WATCH;
        let (mut step, mut interrupted) = (Step::Again, false);
        loop {
            let mut chores = Chores::new();
            step = shell.with_state(self.ia, |state| {
                let now = Instant::now();
                self.get_up(state, &step, now);
                let expired =
                    deadline.is_some_and(|deadline| now >= deadline).then_some(Error::TimeoutExpired);
                let stop = if interrupted { Some(Error::Interrupted) } else { expired };
                let moved = drive(state);
                if let Some(result) = (self.check)(&mut state.device, stop) {
                    state.sleepers.find_heir(&state.bells, &mut chores);
                    return Step::Done(result);
                }
                let limit = |until: Instant| deadline.map_or(until, |deadline| deadline.min(until));
                let watch_until =
                    if state.progress == Progress::Automatic { watch_until } else { now + LONGEST_SLEEP };
                match now < watch_until {
                    true if moved => Step::Again,
                    true => self.watch(state, limit(watch_until), &mut chores),
                    false => self.hand_over(state, limit(now + LONGEST_SLEEP), &mut chores),
                }
            })?;
            shell.do_chores(self.ia, chores);
            interrupted = match step {
                Step::Done(result) => return Some(result),
                Step::Again => false,
                Step::Watch(ref bells, until) => bells.sleep(Bell::Waiter, true, Some(until)).is_err(),
                Step::Sleep { word, until, .. } => {
                    let left = until.saturating_duration_since(Instant::now()).try_into().unwrap_or_default();
                    futex::wait(shell.word(object), futex::Flags::PRIVATE, word, Some(&left))
                        == Err(Errno::INTR)
                }
            };
        }
    }

    /// Takes the waiter off the books after a sleep.
    fn get_up(&self, state: &mut State<T>, step: &Step<R>, now: Instant) {
        let sleepers = &mut state.sleepers;
        match *step {
            Step::Watch(ref bells, _) if Arc::ptr_eq(bells, &state.bells) => {
                sleepers.watcher = None;
                state.device.service(now);
            }
            Step::Sleep { eager, .. } => {
                let place = sleepers.others.iter().position(|other| *other == (self.object, eager));
                place.map(|place| sleepers.others.swap_remove(place));
            }
            _ => {}
        }
    }

    fn watch(&self, state: &mut State<T>, until: Instant, chores: &mut Chores) -> Step<R> {
        if state.sleepers.watcher.is_some() {
            return self.lie_down(state, until, true);
        }
        // Sends the background thread back to ticking.
        state.sleepers.rearm(&state.bells, chores);
        match state.device.arm() {
            Armed::Busy => {
                state.device.service(Instant::now());
                Step::Again
            }
            Armed::Until(timer) => {
                state.sleepers.watcher = Some(self.object);
                Step::Watch(state.bells.clone(), timer.map_or(until, |timer| timer.min(until)))
            }
        }
    }

    fn hand_over(&self, state: &mut State<T>, until: Instant, chores: &mut Chores) -> Step<R> {
        if state.sleepers.watcher.is_none() && state.sleepers.background_lazy {
            state.sleepers.background_watching = false;
        }
        if !state.sleepers.is_watched() {
            state.sleepers.handed_over = true;
            chores.push(Chore::Ring(state.bells.clone(), Bell::Background));
        }
        self.lie_down(state, until, false)
    }

    fn lie_down(&self, state: &mut State<T>, until: Instant, eager: bool) -> Step<R> {
        state.sleepers.others.push((self.object, eager));
        Step::Sleep { word: self.shell.word(self.object).load(Ordering::Relaxed), until, eager }
    }
}
