//! The event dispatcher (EVD): a queue of events, with at most one waiter and at most one CNO.

use std::collections::VecDeque;

use rudapl_abi::{
    DAT_COMPLETION_FLAGS, DAT_COMPLETION_UNSIGNALLED_FLAG, DAT_COUNT, DAT_EVD_DEFAULT_FLAG, DAT_EVD_DTO_FLAG,
    DAT_EVD_FLAGS, DAT_EVD_RMR_BIND_FLAG, DAT_EVD_SOFTWARE_FLAG, DAT_EVD_STATE, DAT_EVD_STATE_CONFIG_NOTIFY,
    DAT_EVD_STATE_CONFIG_SOLICITED, DAT_EVD_STATE_CONFIG_THRESHOLD, DAT_EVD_STATE_DISABLED,
    DAT_EVD_STATE_ENABLED, DAT_EVD_STATE_UNWAITABLE, DAT_EVD_STATE_WAITABLE, DAT_EVENT_NUMBER,
    DAT_IB_EVD_EXTENSION_FLAG, DAT_INVALID_STATE_EVD_CONFIG_NOTIFY, DAT_INVALID_STATE_EVD_CONFIG_SOLICITED,
    DAT_INVALID_STATE_EVD_IN_USE, DAT_INVALID_STATE_EVD_UNWAITABLE, DAT_INVALID_STATE_EVD_WAITER,
    DAT_SOFTWARE_EVENT, DCNT_EVD_ALL_COUNTERS, DCNT_EVD_DEQUEUE, DCNT_EVD_DEQUEUE_NOT_FOUND, DCNT_EVD_WAIT,
    DCNT_EVD_WAIT_BLOCKED, DCNT_EVD_WAIT_NOTIFY,
};

use super::{Activity, Cno, Completion, Effect, Event};
use crate::compat::Compat;
use crate::error::{Error, Result, count_in, ensure, refused};
use crate::event::queue::EventQueue;
use crate::handle::{Handle, Kind};
use crate::table::Table;

/// Where a stream of events goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EvdRef {
    /// The events are unwanted (EP-2).
    #[default]
    None,
    /// An EVD of this device.
    Local(Handle),
    /// An EVD of another device or IA, from [`Device::evd_hold`](crate::Device::evd_hold). Only connection and asynchronous events go there.
    Foreign(Handle),
}

impl EvdRef {
    /// The EVD's handle, or null.
    pub fn handle(self) -> Handle {
        match self {
            Self::None => Handle::NULL,
            Self::Local(handle) | Self::Foreign(handle) => handle,
        }
    }
}

/// What `dat_evd_query` reports.
#[derive(Clone, Copy, Debug)]
pub struct EvdInfo {
    pub qlen: u32,
    pub state: DAT_EVD_STATE,
    pub cno: Handle,
    pub flags: DAT_EVD_FLAGS,
}

/// The longest EVD.
pub const MAX_EVD_QLEN: u32 = 1 << 22;

/// Events kept beyond the length. Software completes in bursts that a wire would have paced, so an overflow is
/// reported but loses nothing, until a consumer that has stopped dequeuing would exhaust memory (EVD-25).
const OVERFLOW_ROOM: usize = 65536;

const WAITER: Error = Error::InvalidState(DAT_INVALID_STATE_EVD_WAITER);

fn unwaitable() -> Error {
    refused!(Error::InvalidState(DAT_INVALID_STATE_EVD_UNWAITABLE), "the EVD has been set unwaitable")
}

/// Which successful completions of one stream end a wait or trigger a CNO (EVD-14). Failures always do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Notification {
    /// All.
    #[default]
    Threshold,
    /// Those that were not posted with `DAT_COMPLETION_UNSIGNALLED_FLAG`.
    Unsignalled,
    /// Recvs whose Send was posted with `DAT_COMPLETION_SOLICITED_WAIT_FLAG`.
    Solicited,
}

impl Notification {
    /// The flag that only a post on such a stream may have, or 0.
    #[inline]
    pub fn post_flag(self) -> DAT_COMPLETION_FLAGS {
        if self == Self::Unsignalled { DAT_COMPLETION_UNSIGNALLED_FLAG } else { 0 }
    }
}

/// An event has come to a full EVD.
pub(crate) struct Overflow {
    /// It is the first since the EVD last had room.
    pub is_new: bool,
    /// The event, if it could not be kept.
    pub dropped: Option<Event>,
}

#[derive(Default)]
pub struct Evd {
    handle: Handle,
    flags: DAT_EVD_FLAGS,
    qlen: u32,
    queue: EventQueue,
    cno: Handle,
    enabled: bool,
    waitable: bool,
    waiter: Option<Waiter>,
    /// It has a waiter or a CNO.
    has_listener: bool,
    overflowed: bool,
    /// A wait that returns has told the program that its threshold of events is there, so those count as seen although
    /// they are still queued. They are all gone once [`Evd::dequeued`] has reached this.
    seen_until: u64,
    /// The EPs, service points and IAs that send events here.
    users: u32,
    /// How many streams of completions come here, by their [`Notification`].
    streams: [u32; 3],
    counters: [u64; DCNT_EVD_ALL_COUNTERS as usize],
}

#[derive(Clone, Copy)]
struct Waiter {
    threshold: u32,
    /// Its threshold has been reached.
    released: bool,
    /// The EVD has been made unwaitable (EVD-18).
    ejected: bool,
}

impl Evd {
    /// Checks the length and flags of `dat_evd_create` (EVD-1). Any streams may share an EVD (EVD-2).
    pub(crate) fn new(handle: Handle, qlen: DAT_COUNT, flags: DAT_EVD_FLAGS, compat: Compat) -> Result<Self> {
        let too_long = Kind::Evd.exhausted();
        ensure!(
            qlen <= MAX_EVD_QLEN as DAT_COUNT,
            too_long,
            "min_qlen is {qlen}, and must be from 1 to {MAX_EVD_QLEN}"
        );
        let qlen = count_in("min_qlen", qlen, 1..=MAX_EVD_QLEN, 2)?;
        let flags = compat.known_bits(
            "flags",
            flags,
            DAT_EVD_SOFTWARE_FLAG | DAT_EVD_DEFAULT_FLAG | DAT_IB_EVD_EXTENSION_FLAG,
            4,
        )?;
        if flags == 0 {
            compat.tolerate(
                Error::InvalidParameter(4),
                format_args!("flags is 0, and must name a stream of events"),
            )?;
        }
        Ok(Self { handle, flags, qlen, enabled: true, waitable: true, ..Self::default() })
    }

    /// `dat_evd_query` (EVD-20).
    pub fn info(&self) -> EvdInfo {
        let state = if self.enabled { DAT_EVD_STATE_ENABLED } else { DAT_EVD_STATE_DISABLED }
            | if self.waitable { DAT_EVD_STATE_WAITABLE } else { DAT_EVD_STATE_UNWAITABLE }
            | match self.notification() {
                Notification::Threshold => DAT_EVD_STATE_CONFIG_THRESHOLD,
                Notification::Unsignalled => DAT_EVD_STATE_CONFIG_NOTIFY,
                Notification::Solicited => DAT_EVD_STATE_CONFIG_SOLICITED,
            };
        EvdInfo { qlen: self.qlen, state, cno: self.cno, flags: self.flags }
    }

    /// `dat_evd_resize` (EVD-21).
    pub(crate) fn resize(&mut self, qlen: DAT_COUNT) -> Result<()> {
        let qlen = count_in("min_qlen", qlen, 1..=MAX_EVD_QLEN, 2)?;
        let (queued, threshold) = (self.len(), self.waiter.map_or(0, |waiter| waiter.threshold));
        // One that has overflowed can still be asked for the length that it has.
        let in_use = Error::InvalidState(DAT_INVALID_STATE_EVD_IN_USE);
        ensure!(
            queued <= qlen || qlen == self.qlen,
            in_use,
            "min_qlen is {qlen}, and {queued} events are queued"
        );
        ensure!(threshold <= qlen, WAITER, "min_qlen is {qlen}, and a waiter's threshold is {threshold}");
        self.qlen = qlen;
        Ok(())
    }

    /// A disabled EVD does not trigger its CNO (EVD-19).
    pub fn set_enabled(&mut self, enabled: bool) {
        self.enabled = enabled;
    }

    /// Making it unwaitable ends the wait that is on it (EVD-18).
    pub(crate) fn set_waitable(&mut self, waitable: bool) -> Option<Effect> {
        self.waitable = waitable;
        self.waiter.as_mut().filter(|_| !waitable)?.ejected = true;
        Some(Effect::Wake(self.handle))
    }

    /// Returns the CNO that it had.
    pub(crate) fn replace_cno(&mut self, cno: Handle) -> Handle {
        let old = std::mem::replace(&mut self.cno, cno);
        self.set_waiter(self.waiter);
        old
    }

    fn set_waiter(&mut self, waiter: Option<Waiter>) {
        (self.waiter, self.has_listener) = (waiter, waiter.is_some() || self.cno != Handle::NULL);
    }

    // Those who send events here.

    /// Adds a user, or with -1 removes one. A user that is a stream of completions gives its [`Notification`].
    pub(crate) fn count_user(&mut self, change: i32, stream: Option<Notification>) {
        for count in
            stream.map(|stream| &mut self.streams[stream as usize]).into_iter().chain([&mut self.users])
        {
            *count = count.wrapping_add_signed(change);
        }
    }

    /// While it has users it cannot be freed (EVD-26).
    pub(crate) fn check_unused(&self) -> Result<()> {
        let in_use = Error::InvalidState(DAT_INVALID_STATE_EVD_IN_USE);
        ensure!(
            self.users == 0,
            in_use,
            "the EVD still has {} uses by EPs, service points or IAs",
            self.users
        );
        Ok(())
    }

    /// Whether solicited waits would share it with other events, once the streams `old` are replaced by `new`. That
    /// is the only mix that we refuse (EVD-16): Intel MPI puts an unsignalled stream and an ordinary one on one EVD.
    pub(crate) fn would_mix_solicited(
        &self,
        old: &[(Handle, Notification)],
        new: &[(Handle, Notification)],
    ) -> bool {
        let mut streams = self.streams;
        let is_here = |stream: &&(Handle, Notification)| stream.0 == self.handle;
        new.iter().filter(is_here).for_each(|stream| streams[stream.1 as usize] += 1);
        old.iter().filter(is_here).for_each(|stream| streams[stream.1 as usize] -= 1);
        let solicited = streams[Notification::Solicited as usize];
        let takes_others =
            self.flags & !(DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG | DAT_IB_EVD_EXTENSION_FLAG) != 0;
        solicited > 0 && (takes_others || solicited != streams.iter().sum())
    }

    /// That of the stream which notifies least.
    fn notification(&self) -> Notification {
        let is_used = |&kind: &Notification| self.streams[kind as usize] > 0;
        [Notification::Solicited, Notification::Unsignalled].into_iter().find(is_used).unwrap_or_default()
    }

    // Queuing.

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.queue.len() >= self.qlen as usize
    }

    /// The checks of `dat_evd_post_se`, which never makes an EVD overflow (EVD-22, EVD-23).
    pub(crate) fn check_software_event(&self, number: DAT_EVENT_NUMBER) -> Result<()> {
        let (flags, qlen) = (self.flags, self.qlen);
        ensure!(
            flags & DAT_EVD_SOFTWARE_FLAG != 0,
            Error::InvalidParameter(1),
            "the EVD's flags are {flags:#x}, and lack DAT_EVD_SOFTWARE_FLAG"
        );
        ensure!(
            number == DAT_SOFTWARE_EVENT,
            Error::InvalidParameter(2),
            "event_number is {number:#x}, and must be DAT_SOFTWARE_EVENT"
        );
        ensure!(!self.is_full(), Error::QueueFull, "the EVD is full: its length is {qlen}");
        Ok(())
    }

    /// Queues an event. A full EVD keeps it all the same (EVD-24). Beyond [`OVERFLOW_ROOM`] it drops the kinds that can come
    /// without end, and still keeps those that are bounded by the number of objects, such as a connection's.
    pub(crate) fn push(&mut self, event: Event) -> Option<Overflow> {
        let is_endless =
            event.posted_completion().is_some() || matches!(event, Event::Async { .. } | Event::Bind { .. });
        let is_full = self.is_full();
        let is_new = !std::mem::replace(&mut self.overflowed, is_full);
        if is_endless && self.queue.len() >= self.qlen as usize + OVERFLOW_ROOM {
            return Some(Overflow { is_new, dropped: Some(event) });
        }
        self.queue.push(event);
        is_full.then_some(Overflow { is_new, dropped: None })
    }

    /// [`Evd::push`] for the data path, which says whether it has queued what `make` gives. If the EVD has no slot
    /// ready, `make` is not called.
    #[inline(always)]
    pub(crate) fn push_completion(&mut self, make: impl FnOnce() -> Option<Completion>) -> bool {
        !self.overflowed && self.queue.add_completion(self.qlen, make).is_some()
    }

    /// Whether [`Evd::notify`] could reach anybody.
    #[inline]
    pub(crate) fn has_listener(&self) -> bool {
        self.has_listener
    }

    /// An event that notifies has been queued. A waiter hears of it, or else the CNO (EVD-6, EVD-8, CNO-2).
    #[inline(never)]
    pub(crate) fn notify(&mut self, cnos: &mut Table<Cno>, effects: &mut VecDeque<Effect>) {
        match self.waiter.as_mut().filter(|waiter| !waiter.ejected) {
            Some(waiter) if !waiter.released && self.queue.len() >= waiter.threshold as usize => {
                waiter.released = true;
                self.count(DCNT_EVD_WAIT_NOTIFY);
                effects.push_back(Effect::Wake(self.handle));
            }
            None if self.enabled && self.cno != Handle::NULL => {
                cnos[self.cno.index].trigger(self.handle, effects)
            }
            _ => {}
        }
    }

    /// Takes back each [`Event::last_buffer`] of an EP that is being freed (SRQ-22).
    pub(crate) fn withdraw(&mut self, ep: Handle) {
        self.queue.withdraw(ep);
        if let Some(waiter) = &mut self.waiter {
            waiter.released &= self.queue.len() >= waiter.threshold as usize;
        }
    }

    // Dequeuing and waiting.

    /// A waiter has the EVD to itself (EVD-6).
    #[inline]
    pub(crate) fn check_no_waiter(&self) -> Result<()> {
        ensure!(!self.has_waiter(), WAITER, "another thread waits on the EVD");
        Ok(())
    }

    #[inline]
    pub(crate) fn has_waiter(&self) -> bool {
        self.waiter.is_some()
    }

    pub(crate) fn waiter_threshold(&self) -> Option<u32> {
        self.waiter.map(|waiter| waiter.threshold)
    }

    /// Whether a dequeue has to poll the adapter first.
    #[inline]
    pub(crate) fn needs_poll(&self) -> bool {
        self.queue.is_clear()
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.queue.pop()
    }

    /// [`Evd::pop`], if the oldest event is a completion.
    #[inline(always)]
    pub(crate) fn pop_completion(&mut self) -> Option<Completion> {
        self.queue.pop_completion()
    }

    /// Starts `dat_evd_wait` (EVD-6, EVD-7, EVD-15, EVD-18).
    pub(crate) fn begin_wait(&mut self, threshold: DAT_COUNT, compat: Compat) -> Result<()> {
        let threshold = count_in("threshold", threshold, 1..=self.qlen, 3)?;
        if threshold > 1 && self.notification() != Notification::Threshold {
            let subtype = match self.notification() {
                Notification::Solicited => DAT_INVALID_STATE_EVD_CONFIG_SOLICITED,
                _ => DAT_INVALID_STATE_EVD_CONFIG_NOTIFY,
            };
            let fault =
                format_args!("threshold is {threshold}, and must be 1 unless every completion notifies");
            compat.tolerate(Error::InvalidState(subtype), fault)?;
        }
        if !self.waitable {
            return Err(unwaitable());
        }
        self.check_no_waiter()?;
        let released = self.queue.len() >= threshold as usize;
        self.set_waiter(Some(Waiter { threshold, released, ejected: false }));
        self.count(DCNT_EVD_WAIT);
        self.counters[DCNT_EVD_WAIT_BLOCKED as usize] += u64::from(!released);
        Ok(())
    }

    /// Ends the wait if it is over, or in any case if there is a reason to `stop` (EVD-8 to EVD-12). After a success
    /// the caller takes the oldest event.
    #[inline]
    pub(crate) fn end_wait(&mut self, stop: Option<Error>) -> Option<Result<()>> {
        let waiter = self.waiter?;
        // Events that do not notify still count when the time is up. `==` would also compare the error's unset
        // payload, which Valgrind reports in the consumer's program.
        let is_met =
            self.queue.len() >= waiter.threshold as usize && matches!(stop, Some(Error::TimeoutExpired));
        let result = if waiter.ejected {
            Err(unwaitable())
        } else if waiter.released || is_met {
            self.seen_until = self.seen_until.max(self.dequeued() + u64::from(waiter.threshold)) - 1;
            Ok(())
        } else {
            Err(stop?)
        };
        self.set_waiter(None);
        Some(result)
    }

    /// Ends the wait with no result.
    pub fn abandon_wait(&mut self) {
        self.set_waiter(None);
    }

    // What the program has seen.

    #[inline]
    pub(crate) fn count(&mut self, counter: u32) {
        self.counters[counter as usize] += 1;
    }

    pub(crate) fn counters_mut(&mut self) -> &mut [u64] {
        &mut self.counters
    }

    pub(crate) fn len(&self) -> u32 {
        self.queue.len() as u32
    }

    /// The queued completions that no wait has told the program of.
    pub(crate) fn unseen_completions(&self) -> impl Iterator<Item = &Completion> {
        self.queue.completions().skip(self.seen_until.saturating_sub(self.dequeued()) as usize)
    }

    pub(crate) fn activity(&self, cnos: &Table<Cno>) -> Activity {
        let calls =
            self.counters[DCNT_EVD_DEQUEUE as usize].wrapping_add(self.counters[DCNT_EVD_WAIT as usize]);
        Activity { calls, is_awaited: self.waiter.is_some() || cnos.get(self.cno).is_ok_and(Cno::is_awaited) }
    }

    /// How many events `dat_evd_dequeue` has taken.
    fn dequeued(&self) -> u64 {
        self.counters[DCNT_EVD_DEQUEUE as usize]
            .saturating_sub(self.counters[DCNT_EVD_DEQUEUE_NOT_FOUND as usize])
    }
}
