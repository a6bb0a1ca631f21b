//! The tables that hold objects, and check their handles.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::handle::{Handle, Issuer, Kind};

/// The serial of a vacant place. No handle has it, not even the null one.
const VACANT: u32 = u32::MAX;

/// What a table keeps an object in. Its default is what a vacant place has.
pub(crate) trait Holder<T>: Default + From<T> {
    fn object(&self) -> Option<&T>;
    fn object_mut(&mut self) -> Option<&mut T>;
    fn into_object(self) -> Option<T>;
}

impl<T> Holder<T> for Option<T> {
    fn object(&self) -> Option<&T> {
        self.as_ref()
    }

    fn object_mut(&mut self) -> Option<&mut T> {
        self.as_mut()
    }

    fn into_object(self) -> Self {
        self
    }
}

impl<T: Default> Holder<T> for T {
    fn object(&self) -> Option<&T> {
        Some(self)
    }

    fn object_mut(&mut self) -> Option<&mut T> {
        Some(self)
    }

    fn into_object(self) -> Option<T> {
        Some(self)
    }
}

/// Objects of one type. Dropping it retires their handles.
pub(crate) struct Table<T, H: Holder<T> = Option<T>> {
    /// Each with its object's serial.
    places: Vec<(u32, H)>,
    vacant: Vec<u32>,
    issuer: Arc<dyn Issuer>,
    kind: Kind,
    limit: u32,
    objects: PhantomData<T>,
}

/// A table of the data path. Its vacant places hold blank objects, so finding an object takes one test less.
pub(crate) type HotTable<T> = Table<T, T>;

impl<T: Default> HotTable<T> {
    /// The object with this index, or a blank one if that has been freed.
    #[inline(always)]
    pub fn at_or_blank(&mut self, index: u32) -> Option<&mut T> {
        self.places.get_mut(index as usize).map(|(_, object)| object)
    }
}

impl<T, H: Holder<T>> Table<T, H> {
    pub fn new(issuer: &Arc<dyn Issuer>, kind: Kind, limit: u32) -> Self {
        Self {
            places: Vec::new(),
            vacant: Vec::new(),
            issuer: issuer.clone(),
            kind,
            limit,
            objects: PhantomData,
        }
    }

    pub fn insert(&mut self, make: impl FnOnce(Handle) -> T) -> Result<Handle> {
        self.try_insert(self.kind, |handle| Ok(make(handle)))
    }

    pub fn try_insert(&mut self, kind: Kind, make: impl FnOnce(Handle) -> Result<T>) -> Result<Handle> {
        let limit = self.limit;
        ensure!(
            self.len() < limit as usize,
            kind.exhausted(),
            "the IA already has its limit of {limit} objects of type {kind:?}"
        );
        let index = self.vacant.last().copied().unwrap_or(self.places.len() as u32);
        let handle = self.issuer.issue(kind, index).ok_or(kind.exhausted())?;
        let place = (handle.serial, make(handle).inspect_err(|_| self.issuer.retire(handle))?.into());
        match self.vacant.pop() {
            Some(index) => self.places[index as usize] = place,
            None => self.places.push(place),
        }
        Ok(handle)
    }

    pub fn remove(&mut self, index: u32) -> T {
        let (serial, place) = std::mem::replace(&mut self.places[index as usize], (VACANT, H::default()));
        let object = place.into_object().filter(|_| serial != VACANT).expect("the object exists");
        self.vacant.push(index);
        self.issuer.retire(Handle { serial, index });
        object
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&T> {
        let found = self.places.get(handle.index as usize).filter(|(serial, _)| *serial == handle.serial);
        found.and_then(|(_, place)| place.object()).ok_or(self.kind.invalid())
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        let found = self.places.get_mut(handle.index as usize).filter(|(serial, _)| *serial == handle.serial);
        found.and_then(|(_, place)| place.object_mut()).ok_or(self.kind.invalid())
    }

    /// Whether the object is alive, in this table or in another device's.
    pub fn exists_anywhere(&self, handle: Handle) -> bool {
        self.issuer.exists(handle)
    }

    #[inline]
    pub fn handle_at(&self, index: u32) -> Option<Handle> {
        let &(serial, _) = self.places.get(index as usize)?;
        (serial != VACANT).then_some(Handle { serial, index })
    }

    #[inline]
    pub fn at(&self, index: u32) -> Option<&T> {
        self.get(self.handle_at(index)?).ok()
    }

    #[inline]
    pub fn at_mut(&mut self, index: u32) -> Option<&mut T> {
        self.get_mut(self.handle_at(index)?).ok()
    }

    pub fn entries(&self) -> impl Iterator<Item = (Handle, &T)> {
        (0..self.places.len() as u32).filter_map(|index| self.handle_at(index).zip(self.at(index)))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries().map(|(_, object)| object)
    }

    pub fn indices(&self) -> Vec<u32> {
        self.entries().map(|(handle, _)| handle.index).collect()
    }

    pub fn len(&self) -> usize {
        self.places.len() - self.vacant.len()
    }

    /// Removes every object.
    pub fn take_all(&mut self) -> Vec<T> {
        self.indices().into_iter().map(|index| self.remove(index)).collect()
    }
}

impl<T, H: Holder<T>> Drop for Table<T, H> {
    fn drop(&mut self) {
        self.take_all();
    }
}

impl<T, H: Holder<T>> Index<u32> for Table<T, H> {
    type Output = T;

    #[inline]
    fn index(&self, index: u32) -> &T {
        self.at(index).expect("the object exists")
    }
}

impl<T, H: Holder<T>> IndexMut<u32> for Table<T, H> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut T {
        self.at_mut(index).expect("the object exists")
    }
}
