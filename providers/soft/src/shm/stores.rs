//! Choosing how data is stored in a ring.
//!
//! Where the two cores share no cache, as on different chiplets or sockets, taking each line from the reader's cache
//! can be several times slower than storing past the caches, to memory. Where they share one, it is faster. Threads
//! move, and a virtual machine hides where they are, so the writer times both ways now and then.

use std::cell::Cell;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use crate::span::intact::{Intact, gather};
use crate::span::{Source, Span};

/// Smaller records always go through the caches.
const SMALLEST: usize = 512;
/// Records are told apart by powers of two, since storing past the caches has a fixed cost.
const CLASSES: usize = 6;
/// The way in use is timed once in so many records, and the other once in so many.
const TIME_USED: u32 = 64;
const TIME_OTHER: u32 = 512;

/// One side's choices, for one connection.
#[derive(Default)]
pub struct Stores([Cell<Class>; CLASSES]);

#[derive(Clone, Copy, Default)]
struct Class {
    records: u32,
    bypasses: bool,
    /// The last two times of each way, in nanoseconds for a KiB. The lesser counts, since an interrupt may spoil one.
    through_caches: [u16; 2],
    past_caches: [u16; 2],
}

impl Class {
    /// Counts a record. If it is to be timed, says whether it is to bypass the caches.
    fn next_trial(&mut self) -> Option<bool> {
        self.records = self.records.wrapping_add(1);
        match self.records {
            ..=4 => Some(self.records.is_multiple_of(2)),
            count if count % TIME_OTHER == TIME_USED / 2 => Some(!self.bypasses),
            count => count.is_multiple_of(TIME_USED).then_some(self.bypasses),
        }
    }

    fn timed(&mut self, has_bypassed: bool, time: u16) {
        let times = if has_bypassed { &mut self.past_caches } else { &mut self.through_caches };
        *times = [time, times[0]];
        let [through, past] =
            [self.through_caches, self.past_caches].map(|[new, old]| u32::from(new.min(old)));
        // The reader too is slower from memory, so the writer must gain clearly.
        self.bypasses = self.records >= 4 && through > past + past / 4;
    }
}

impl Stores {
    fn class(&self, length: usize) -> &Cell<Class> {
        &self.0[((length / SMALLEST).ilog2() as usize).min(CLASSES - 1)]
    }

    /// [`Span::fill`] for the body of a record.
    #[inline(always)]
    pub fn fill<'a>(&self, to: Span<'_>, from: impl Into<Source<'a>>) {
        if to.len() < SMALLEST || !Span::CAN_BYPASS_CACHES {
            return to.fill(from);
        }
        self.fill_large(to, from.into());
    }

    /// [`gather`] for the body of a record.
    #[inline(always)]
    pub fn gather(&self, to: Span<'_>, buffer: Intact<'_>, offset: u32) {
        match buffer.single_span() {
            Some(whole) => self.fill(to, whole.split(offset as usize).1),
            None => gather(to, buffer, offset),
        }
    }

    #[inline(never)]
    fn fill_large(&self, to: Span<'_>, from: Source<'_>) {
        let fill = |bypasses| if bypasses { to.fill_past_caches(from) } else { to.fill(from) };
        let mut class = self.class(to.len()).get();
        match class.next_trial() {
            None => fill(class.bypasses),
            Some(bypasses) => {
                // The fences wait for the stores, which the clock does not.
                fence(Ordering::SeqCst);
                let start = Instant::now();
                fill(bypasses);
                fence(Ordering::SeqCst);
                let time = start.elapsed().as_nanos() * 1024 / to.len() as u128;
                class.timed(bypasses, time.try_into().unwrap_or(u16::MAX));
            }
        }
        self.class(to.len()).set(class);
    }
}

#[cfg(test)]
mod tests {
    use super::{Class, TIME_OTHER};

    /// Stores `count` records on a machine where the two ways take these times. Says how many bypassed the caches.
    fn store(class: &mut Class, count: u32, through: u16, past: u16) -> usize {
        let bypasses = |_: &u32| {
            let Some(bypasses) = class.next_trial() else { return class.bypasses };
            class.timed(bypasses, if bypasses { past } else { through });
            bypasses
        };
        (0..count).filter(bypasses).count()
    }

    #[test]
    fn the_faster_way_is_followed_when_the_threads_move() {
        let class = &mut Class::default();
        for (through, past, expected) in [(700, 100, 5110), (90, 100, 10), (700, 100, 5110), (110, 100, 10)] {
            store(class, 2 * TIME_OTHER, through, past);
            assert_eq!(store(class, 10 * TIME_OTHER, through, past), expected);
        }
    }

    #[test]
    fn one_spoilt_time_changes_nothing() {
        let class = &mut Class::default();
        store(class, TIME_OTHER, 50, 100);
        class.timed(false, u16::MAX);
        assert!(!class.bypasses);
    }
}
