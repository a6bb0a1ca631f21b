//! Who sleeps on a device, and who has to be woken when.

use std::sync::Arc;

use rudapl_core::{Agent, Handle, Relayed};
use smallvec::SmallVec;

use crate::os::wakeups::{Wakeups, Watcher};

/// The most waits that go without spinning after a spin was wasted, as it is when the peer needs this core.
const MAX_BACKOFF: u32 = 64;

/// What is done for a device once its lock is free.
pub enum Task {
    WakeWatcher(Arc<Wakeups>, Watcher),
    /// Wakes those who sleep on this object's futex.
    WakeFutex(Handle),
    Call(Agent, Handle),
    /// Gives one message to the device that has this object.
    Tell(Handle, Relayed),
    /// Empties the outbox.
    SendOutbox,
    /// Carries out the effects of another device, which has this handle.
    Finish(Handle),
}

pub type Tasks = SmallVec<[Task; 2]>;

/// At most one thread *watches* a device: it sleeps on the transport's descriptor, and so is woken by traffic. That is
/// a waiter or the background thread. Any other waiter sleeps on a futex.
pub struct Sleepers {
    pub wakeups: Arc<Wakeups>,
    /// The object of the waiter that watches.
    watcher: Option<Handle>,
    /// The object of each waiter on a futex, and whether it would like to watch.
    others: Vec<(Handle, bool)>,
    background: Background,
    /// A waiter has asked the background thread to watch for it.
    is_handed_over: bool,
    /// How often a wait has been released.
    wakes: u64,
    /// How many waits will go without spinning after the next wasted spin, and how many still do after the last.
    backoff: u32,
    spins_to_skip: u32,
}

/// How the background thread sleeps.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Background {
    /// It does not, or only until its next tick.
    #[default]
    Awake,
    Watching,
    /// It watches for connections and the adapter's events, but not for completions.
    WatchingLazily,
    /// Until no waiter watches any more.
    Resting,
}

impl Sleepers {
    pub fn new(wakeups: Arc<Wakeups>) -> Self {
        let (watcher, others, background) = Default::default();
        Self {
            wakeups,
            watcher,
            others,
            background,
            is_handed_over: false,
            wakes: 0,
            backoff: 0,
            spins_to_skip: 0,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.watcher.is_some() || matches!(self.background, Background::Watching | Background::WatchingLazily)
    }

    pub fn has_waiters(&self) -> bool {
        self.watcher.is_some() || !self.others.is_empty()
    }

    pub fn wakes(&self) -> u64 {
        self.wakes
    }

    pub fn background_sleeps(&mut self, how: Background) {
        self.background = how;
    }

    /// Returns whether a waiter has asked the background thread to watch.
    pub fn background_woke(&mut self) -> bool {
        self.background = Background::Awake;
        std::mem::take(&mut self.is_handed_over)
    }

    /// A waiter would like to watch, and may unless another does. The background thread then goes back to ticking.
    pub fn claim_watch(&mut self, tasks: &mut Tasks) -> bool {
        self.watcher.is_none().then(|| self.rearm(tasks)).is_some()
    }

    /// The waiter on this object starts to watch, or with `None` has stopped.
    pub fn set_watcher(&mut self, object: Option<Handle>) {
        self.watcher = object;
    }

    /// A waiter goes to sleep on a futex. Unless it `would_watch`, somebody else has to watch for it.
    pub fn add(&mut self, object: Handle, would_watch: bool, tasks: &mut Tasks) {
        if !would_watch && self.watcher.is_none() && self.background != Background::Watching {
            (self.background, self.is_handed_over) = (Background::Awake, true);
            tasks.push(self.wake_watcher(Watcher::Background));
        }
        self.others.push((object, would_watch));
    }

    pub fn remove(&mut self, object: Handle, would_watch: bool) {
        let place = self.others.iter().position(|other| *other == (object, would_watch));
        place.map(|place| self.others.swap_remove(place));
    }

    /// The waits on this object may be over.
    pub fn wake(&mut self, object: Handle, tasks: &mut Tasks) {
        self.wakes += 1;
        tasks.extend((self.watcher == Some(object)).then(|| self.wake_watcher(Watcher::Waiter)));
        tasks.extend(
            self.others.iter().any(|(waited, _)| *waited == object).then_some(Task::WakeFutex(object)),
        );
    }

    pub fn wake_all(&mut self, tasks: &mut Tasks) {
        tasks.extend(self.watcher.map(|_| self.wake_watcher(Watcher::Waiter)));
        tasks.extend(self.others.iter().map(|(object, _)| Task::WakeFutex(*object)));
    }

    /// Wakes whoever watches, so that it arms the transport again.
    pub fn rearm(&mut self, tasks: &mut Tasks) {
        if self.watcher.is_some() {
            tasks.push(self.wake_watcher(Watcher::Waiter));
        } else if self.is_watched() {
            self.background = Background::Awake;
            tasks.push(self.wake_watcher(Watcher::Background));
        }
    }

    /// A wait is over. If no waiter watches now, wakes those who were waiting for a turn to.
    pub fn pass_on_watch(&mut self, tasks: &mut Tasks) {
        if self.watcher.is_some() {
            return;
        }
        tasks.extend(
            self.others
                .iter()
                .find(|(_, would_watch)| *would_watch)
                .map(|(object, _)| Task::WakeFutex(*object)),
        );
        if self.background == Background::Resting {
            self.background = Background::Awake;
            tasks.push(self.wake_watcher(Watcher::Background));
        }
    }

    fn wake_watcher(&self, who: Watcher) -> Task {
        Task::WakeWatcher(self.wakeups.clone(), who)
    }

    pub fn should_spin(&mut self) -> bool {
        let spins = self.spins_to_skip == 0;
        self.spins_to_skip = self.spins_to_skip.saturating_sub(1);
        spins
    }

    /// A spin is over, and says whether the event came during it.
    pub fn spin_ended(&mut self, has_paid: bool) {
        self.spins_to_skip = if has_paid { self.spins_to_skip } else { self.backoff };
        self.backoff = if has_paid { 0 } else { (self.backoff * 2 + 1).min(MAX_BACKOFF) };
    }
}
