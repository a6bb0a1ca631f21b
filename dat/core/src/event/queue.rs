//! The queue of an EVD.

use std::collections::{BTreeSet, VecDeque};

use super::{Completion, Event};
use crate::collections::Ring;
use crate::handle::Handle;

/// An EVD's events, in order. Completions are kept apart, so that the data path moves only plain words.
#[derive(Default)]
pub(crate) struct EventQueue {
    /// `None` stands for the next of `others`.
    order: Ring<Option<Completion>>,
    /// `None` is a gap, which an event that was withdrawn has left.
    others: VecDeque<Option<Event>>,
    gaps: usize,
    /// How many have left `others`, and so the number of its first.
    first: usize,
    /// Each [`Event::last_buffer`] among `others`: the serial of each one's endpoint, and its number.
    last_buffers: BTreeSet<(u32, usize)>,
}

impl EventQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.order.len() - self.gaps
    }

    /// Whether it has neither events nor gaps.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.order.is_empty()
    }

    /// Adds what `make` gives. It is not called if `limit` places are taken, or if the queue would have to grow.
    #[inline(always)]
    pub fn add_completion(&mut self, limit: u32, make: impl FnOnce() -> Option<Completion>) -> Option<()> {
        let slot = self.order.spare(self.order.room(limit))?;
        *slot = Some(make()?);
        self.order.commit();
        Some(())
    }

    pub fn push(&mut self, event: Event) {
        if let Event::Dto(completion) = event {
            return self.order.push(Some(completion));
        }
        if let Some(ep) = event.last_buffer_of() {
            self.last_buffers.insert((ep.serial, self.first + self.others.len()));
        }
        self.order.push(None);
        self.others.push_back(Some(event));
    }

    /// The oldest event, if it is a completion.
    #[inline(always)]
    pub fn pop_completion(&mut self) -> Option<Completion> {
        let completion = (*self.order.front()?)?;
        self.order.drop_front();
        Some(completion)
    }

    pub fn completions(&self) -> impl Iterator<Item = &Completion> {
        self.order.iter().flatten()
    }

    pub fn pop(&mut self) -> Option<Event> {
        loop {
            if let Some(completion) = *self.order.pop()? {
                return Some(Event::Dto(completion));
            }
            let number = self.first;
            self.first += 1;
            let Some(event) = self.others.pop_front()? else {
                self.gaps -= 1;
                continue;
            };
            if let Some(ep) = event.last_buffer_of() {
                self.last_buffers.remove(&(ep.serial, number));
            }
            return Some(event);
        }
    }

    /// Takes out the EP's [`Event::last_buffer`]s, without a search through the others.
    pub fn withdraw(&mut self, ep: Handle) {
        let its = (ep.serial, 0)..=(ep.serial, usize::MAX);
        while let Some(&entry @ (_, number)) = self.last_buffers.range(its.clone()).next() {
            self.last_buffers.remove(&entry);
            self.others[number - self.first] = None;
            self.gaps += 1;
        }
        // Only once the gaps are the majority, so that each pays a constant share of the pass.
        if self.gaps > self.len() {
            let mut all = std::mem::take(self);
            std::iter::from_fn(|| all.pop()).for_each(|event| self.push(event));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Completion, Event, EventQueue, Handle, VecDeque};
    use crate::Operation;

    proptest! {
        // SRQ-22, EVD-3.
        #[test]
        fn withdrawing_leaves_the_rest_in_order(steps in prop::collection::vec((0..8_u8, 1..6_u32), 0..200)) {
            let (mut events, mut model) = (EventQueue::default(), VecDeque::new());
            for (cookie, (step, serial)) in (0..).zip(steps) {
                let (ep, operation) = (Handle { serial, index: 0 }, Operation::Send);
                let new = match step {
                    0 => Event::Software(cookie as usize),
                    1 => Event::Dto(Completion { ep, srq: ep, cookie, length: 0, value: 0, operation, fault: None }),
                    _ => Event::last_buffer(ep),
                };
                if step < 5 {
                    events.push(new.clone());
                    model.push_back(new);
                } else if step < 7 {
                    events.withdraw(ep);
                    model.retain(|event| event.last_buffer_of() != Some(ep));
                    prop_assert!(events.order.len() <= 2 * model.len());
                } else {
                    prop_assert_eq!(events.pop(), model.pop_front());
                }
                prop_assert_eq!(events.len(), model.len());
            }
            prop_assert!(std::iter::from_fn(|| events.pop()).eq(model));
        }
    }
}
