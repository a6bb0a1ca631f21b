//! A queue that an entry can leave before its turn.

use std::collections::BTreeMap;
use std::collections::btree_map::ValuesMut;

/// Names one entry of a [`WaitList`]. None is given out twice, and none is 0.
pub(crate) type Ticket = u64;

pub(crate) struct WaitList<T> {
    entries: BTreeMap<Ticket, T>,
    last: Ticket,
}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), last: 0 }
    }
}

impl<T> WaitList<T> {
    pub fn push(&mut self, entry: T) -> Ticket {
        self.last += 1;
        self.entries.insert(self.last, entry);
        self.last
    }

    /// The entries, in the order of their turns.
    pub fn entries(&self) -> &BTreeMap<Ticket, T> {
        &self.entries
    }

    pub fn pop(&mut self) -> Option<(Ticket, T)> {
        self.entries.pop_first()
    }

    pub fn values_mut(&mut self) -> ValuesMut<'_, Ticket, T> {
        self.entries.values_mut()
    }

    /// Takes an entry out, unless it has left already.
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.entries.remove(&ticket)
    }
}
