//! Entries that are named by tokens, and are filled and read in place as those of a [`Ring`](super::Ring) are.

/// Marks a slot that holds an entry.
const TAKEN: u32 = u32::MAX;

#[derive(Default)]
pub(crate) struct Pool<T> {
    /// A token is a place here. A vacant slot has the token of the next vacant one, and any other has [`TAKEN`].
    slots: Vec<(T, u32)>,
    /// The token that the next entry will have. It is the number of slots if none is vacant.
    next: u32,
    len: u32,
}

impl<T: Default> Pool<T> {
    pub fn len(&self) -> u32 {
        self.len
    }

    /// Whether the next entry can be added without growing.
    pub fn has_spare(&self) -> bool {
        (self.next as usize) < self.slots.len()
    }

    /// Has `fill` make an entry, given its token and a slot with whatever that held before. An error adds nothing.
    #[inline(always)]
    pub fn add<E>(&mut self, fill: impl FnOnce(u32, &mut T) -> Result<(), E>) -> Result<(), E> {
        if !self.has_spare() {
            self.slots.push((T::default(), self.next + 1));
        }
        let (entry, link) = &mut self.slots[self.next as usize];
        fill(self.next, entry)?;
        (self.next, self.len) = (std::mem::replace(link, TAKEN), self.len + 1);
        Ok(())
    }

    /// Removes an entry, which can be read until the pool is next changed.
    pub fn remove(&mut self, token: u32) -> Option<&mut T> {
        let (entry, link) = self.slots.get_mut(token as usize).filter(|(_, link)| *link == TAKEN)?;
        *link = std::mem::replace(&mut self.next, token);
        self.len -= 1;
        Some(entry)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_behaves_like_a_map(steps in prop::collection::vec(0..16_u32, 0..200)) {
            let (mut pool, mut model) = (super::Pool::default(), BTreeMap::new());
            for (value, step) in (0..).zip(steps) {
                if step < 10 {
                    prop_assert_eq!(pool.remove(step).copied(), model.remove(&step));
                } else {
                    let added = pool.add(|token, slot| {
                        *slot = value;
                        model.insert(token, value).map_or(Ok(()), Err)
                    });
                    prop_assert_eq!(added, Ok(()));
                }
                prop_assert_eq!(pool.len() as usize, model.len());
            }
        }
    }
}
