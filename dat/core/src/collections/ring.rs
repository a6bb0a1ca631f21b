//! A queue whose entries are filled and read in place.
//!
//! Moving entries in and out of a `VecDeque` would be a third of the data path's instructions. Here a slot stays where
//! it is, and keeps what it has allocated for its next use.

/// Entries are numbered from 0 in the order in which they are added.
#[derive(Default)]
// The order keeps `head` and `tail` apart, or the compiler would change them with slower vector instructions.
#[repr(C)]
pub(crate) struct Ring<T> {
    /// The number of the oldest entry.
    head: u64,
    /// Their count is 0 or a power of two. Entry `n` is in slot `n & mask`.
    slots: Vec<T>,
    mask: usize,
    /// The number that the next entry will have.
    tail: u64,
}

impl<T: Default> Ring<T> {
    pub fn len(&self) -> usize {
        (self.tail - self.head) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn tail(&self) -> u64 {
        self.tail
    }

    /// The entry with this number, if it is in the queue.
    pub fn get(&self, number: u64) -> Option<&T> {
        (self.head..self.tail).contains(&number).then(|| self.slots.get(number as usize & self.mask))?
    }

    /// The oldest entry.
    pub fn front(&self) -> Option<&T> {
        (!self.is_empty()).then(|| self.slots.get(self.head as usize & self.mask))?
    }

    /// The slot behind the last entry, with whatever it held before. [`Ring::commit`] makes it an entry.
    pub fn vacant(&mut self) -> &mut T {
        if self.len() == self.slots.len() {
            self.grow();
        }
        &mut self.slots[self.tail as usize & self.mask]
    }

    /// How many entries it can hold without growing, up to `limit`. That never shrinks.
    pub fn room(&self, limit: u32) -> usize {
        self.slots.len().min(limit as usize)
    }

    /// [`Ring::vacant`], if it has fewer entries than `room`, which is a result of [`Ring::room`] or 0.
    #[inline(always)]
    pub fn spare(&mut self, room: usize) -> Option<&mut T> {
        debug_assert!(room <= self.slots.len());
        (self.len() < room).then(|| self.slots.get_mut(self.tail as usize & self.mask))?
    }

    pub fn commit(&mut self) {
        self.tail += 1;
    }

    pub fn push(&mut self, entry: T) {
        *self.vacant() = entry;
        self.commit();
    }

    /// Removes the oldest entry, which can be read until the queue is next changed.
    pub fn pop(&mut self) -> Option<&T> {
        let entry = (!self.is_empty()).then(|| self.slots.get(self.head as usize & self.mask))??;
        self.head += 1;
        Some(entry)
    }

    /// Removes the entry that [`Ring::front`] has returned.
    pub fn drop_front(&mut self) {
        debug_assert!(!self.is_empty());
        self.head += 1;
    }

    /// Uses up a number with no entry. The queue must be empty.
    pub fn skip_number(&mut self) {
        (self.head, self.tail) = (self.head + 1, self.head + 1);
    }

    /// Forgets the entries, and numbers the next one 0.
    pub fn clear(&mut self) {
        (self.head, self.tail) = (0, 0);
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        (self.head as usize..self.tail as usize).map(|number| &self.slots[number & self.mask])
    }

    /// Every slot, in no order and whether or not it holds an entry.
    pub fn slots_mut(&mut self) -> &mut [T] {
        &mut self.slots
    }

    #[cold]
    fn grow(&mut self) {
        let mut slots =
            Vec::from_iter(std::iter::repeat_with(T::default).take((self.slots.len() * 2).max(2)));
        let mask = slots.len() - 1;
        for number in self.head as usize..self.tail as usize {
            std::mem::swap(&mut slots[number & mask], &mut self.slots[number & self.mask]);
        }
        (self.slots, self.mask) = (slots, mask);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_behaves_like_a_deque(steps in prop::collection::vec(0..6_u8, 0..200)) {
            let (mut queue, mut model) = (super::Ring::default(), VecDeque::new());
            for (value, step) in (0..).zip(steps) {
                if step < 3 {
                    queue.push(value);
                    model.push_back(value);
                } else if step < 5 {
                    prop_assert_eq!(queue.pop().copied(), model.pop_front());
                } else {
                    queue.slots_mut().iter_mut().chain(&mut model).for_each(|entry| *entry += 1);
                }
                prop_assert!(queue.iter().eq(&model) && queue.iter().rev().eq(model.iter().rev()));
                prop_assert_eq!(queue.get(queue.head() + 2), model.get(2));
            }
        }
    }
}
