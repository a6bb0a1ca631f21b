//! Registering memory and windows: giving out the entries of the key table.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rudapl_core::{
    Access, Allocated, Bind, Range, Refusal, Registrar, Registration, Remote, Scope, Window, Zone,
};
use rudapl_provider::fork::Fd;
use rudapl_provider::pages::Pages;

use crate::arena::Arena;
use crate::keeper::Kept;
use crate::key_map::KeyMap;
use crate::keys::{Denial, ENTRIES, Grant, KeyTable, Owner};
use crate::protection::{Protection, WRITABLE};
use crate::shm::copiers::Copiers;

/// An adapter's keys.
pub struct Keys {
    table: Kept,
    pub copiers: Copiers,
    pub protection: Protection,
    /// `None` if the adapter has no shm link.
    fd: Option<Fd>,
    slots: Mutex<Slots>,
    arena: Mutex<Option<Arena>>,
    last_zone: AtomicU64,
}

#[derive(Default)]
struct Slots {
    all: Vec<Slot>,
    free: VecDeque<u32>,
    last_window: u64,
}

struct Slot {
    tag: u32,
    /// Odd, so that a tag comes back only after all the others.
    stride: u32,
    window: Option<(Window, Zone, Scope)>,
    /// Access that was asked for, but that some of the pages did not allow. The table leaves it out, so that no peer
    /// copies by itself, and each transfer is checked against its own pages.
    withheld: Access,
    /// Of an LMR: all access that its pages did not allow, which its windows may ask for.
    lacking: Access,
}

impl Slots {
    /// Entries rest for this many frees, so that a key comes back only after millions of registrations.
    const REST: usize = 256;

    fn take(&mut self, table: &KeyMap) -> Result<u32, Refusal> {
        if self.free.len() <= Self::REST && self.all.len() < ENTRIES as usize {
            table.make_room(self.all.len() as u32).map_err(|error| {
                rudapl_provider::log_cause(format_args!(
                    "cannot make room for more keys: {}",
                    rudapl_provider::explain(&error)
                ));
                Refusal::Resources
            })?;
            let random = rudapl_provider::random();
            let (tag, stride) = (random as u32, (random >> 32) as u32 | 1);
            self.all.push(Slot {
                tag,
                stride,
                window: None,
                withheld: Access::empty(),
                lacking: Access::empty(),
            });
            return Ok(self.all.len() as u32 - 1);
        }
        self.free.pop_front().ok_or(Refusal::Resources)
    }

    fn next_key(&mut self, table: &KeyTable, index: u32) -> u32 {
        let slot = &mut self.all[index as usize];
        loop {
            slot.tag = slot.tag.wrapping_add(slot.stride);
            if let key @ 1.. = table.key(index, slot.tag) {
                return key;
            }
        }
    }

    fn window(&self, window: Window) -> Option<(u32, Zone, Scope)> {
        let index = (window.0 % u64::from(ENTRIES)) as u32;
        let (_, zone, scope) = self.all.get(index as usize)?.window.filter(|(live, ..)| *live == window)?;
        Some((index, zone, scope))
    }
}

impl Keys {
    pub fn new(has_local_peers: bool) -> io::Result<Self> {
        let (table, fd) = match has_local_peers {
            true => KeyMap::shared().map(|(table, fd)| (table, Some(fd)))?,
            false => (KeyMap::private()?, None),
        };
        table.set_secret(rudapl_provider::random() as u32);
        Ok(Self {
            table: Kept::new(table, has_local_peers)?,
            copiers: Copiers::default(),
            protection: Protection::new(),
            fd,
            slots: Mutex::default(),
            arena: Mutex::default(),
            last_zone: AtomicU64::new(0),
        })
    }

    /// The table's memfd, for a local peer.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("an adapter with the shm link shares its table").as_fd()
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn issue(&self, zone: Zone, range: Range, lacking: Access, place: u64) -> Result<Registration, Refusal> {
        let mut slots = self.slots();
        let index = slots.take(&self.table)?;
        let key = slots.next_key(&self.table, index);
        let (slot, withheld) = (&mut slots.all[index as usize], lacking & range.access);
        (slot.withheld, slot.lacking) = (withheld, lacking);
        self.table.publish(key, grant(zone.0, range, withheld), place);
        Ok(Registration { token: index.into(), local_key: key, remote_key: key, origin: range.address })
    }

    /// Zeroed pages, their place in the arena or 0, and what keeps them mapped.
    fn new_pages(&self, length: u64) -> io::Result<(*mut u8, u64, Allocated)> {
        if self.fd.is_some() {
            let mut arena = self.arena.lock().unwrap_or_else(PoisonError::into_inner);
            let create = || Arena::new().inspect(|(_, name)| self.table.set_arena(*name));
            let made = arena.take().map_or_else(|| create().map(|(arena, _)| arena), Ok)?;
            match arena.insert(made).allocate(length) {
                Ok(allocation) => {
                    return Ok((allocation.pages.start(), allocation.offset, Box::new(allocation)));
                }
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    log::info!("ulimit -f keeps local peers from mapping {length} bytes, so they are slower");
                }
                Err(error) => return Err(error),
            }
        }
        let pages = Pages::anonymous(length as usize)?;
        Ok((pages.start(), 0, Box::new(pages)))
    }

    /// The address of the memory that a peer of `owner` names.
    #[inline]
    pub fn check(&self, owner: Owner, remote: Remote, length: u32, access: Access) -> Result<u64, Denial> {
        self.table
            .check(owner, remote, length, access)
            .or_else(|denial| self.check_withheld(denial, remote, length, access))
    }

    /// Allows what the table has denied, if that was only withheld and these pages allow it.
    #[cold]
    fn check_withheld(
        &self,
        denial: Denial,
        remote: Remote,
        length: u32,
        access: Access,
    ) -> Result<u64, Denial> {
        let grant = {
            let slots = self.slots();
            let grant = self.table.get(remote.key).filter(|_| denial == Denial::Privilege).ok_or(denial)?;
            Grant { access: slots.all[self.table.index(remote.key) as usize].withheld, ..grant }
        };
        let address = grant.address + grant.offset(remote.address, length, access)?;
        if self.protection.allows(address, length.into(), access) {
            return Ok(address);
        }
        log::warn!("the pages of {length} bytes at {address:#x} do not allow a peer's {access:?}");
        Err(denial)
    }

    /// Unbinds a window, and returns the key that this revokes.
    pub fn unbind(&self, window: Window) -> Option<u32> {
        let slots = self.slots();
        self.table.revoke(slots.window(window)?.0)
    }

    /// Binds a window, and returns the key that this revokes.
    pub fn bind(&self, owner: Owner, bind: &Bind) -> Result<Option<u32>, Denial> {
        let mut slots = self.slots();
        let (index, Zone(zone), scope) = slots.window(bind.window).ok_or(Denial::Key)?;
        let old = self.table.revoke(index);
        let Some(region) = bind.region else { return Ok(old) };
        let connection = if scope == Scope::Ep { owner.connection } else { 0 };
        let withheld = slots.all[region.token as usize].lacking & bind.range.access;
        slots.all[index as usize].withheld = withheld;
        self.table.publish(bind.key, Grant { connection, ..grant(zone, bind.range, withheld) }, 0);
        Ok(old)
    }

    /// Unbinds a window on a peer's word (DTO-18). An LMR's key is not the peer's to revoke (LMR-3).
    pub fn invalidate(&self, owner: Owner, key: u32) -> Result<(), Denial> {
        let (slots, index) = (self.slots(), self.table.index(key));
        if !self.table.get(key).ok_or(Denial::Key)?.serves(owner) {
            return Err(Denial::Owner);
        }
        slots.all[index as usize].window.ok_or(Denial::Privilege)?;
        self.table.revoke(index);
        Ok(())
    }
}

fn grant(zone: u64, range: Range, withheld: Access) -> Grant {
    let Range { address, length, access, zero_based } = range;
    Grant {
        access: access - withheld,
        zone,
        connection: 0,
        base: if zero_based { 0 } else { address },
        address,
        length,
    }
}

impl Registrar for Keys {
    fn create_zone(&self) -> Result<Zone, Refusal> {
        Ok(Zone(self.last_zone.fetch_add(1, Ordering::Relaxed) + 1))
    }

    fn free_zone(&self, _zone: Zone) {}

    fn register(&self, zone: Zone, range: Range) -> Result<Registration, Refusal> {
        let wanted = if range.access.intersects(WRITABLE) { Access::all() } else { !WRITABLE };
        let Some(allowed) = self.protection.allowed(range.address, range.length, wanted) else {
            rudapl_provider::log_cause(format_args!(
                "cannot register {} bytes at {:#x}: they are not all mapped",
                range.length, range.address
            ));
            return Err(Refusal::Memory);
        };
        self.issue(zone, range, !allowed, 0)
    }

    fn assured(&self, registration: &Registration) -> Access {
        !self.slots().all[registration.token as usize].lacking
    }

    fn allows(&self, address: u64, length: u64, access: Access) -> bool {
        self.protection.allows(address, length, access)
    }

    fn is_being_copied(&self, address: u64, length: u64) -> bool {
        self.copiers.may_reach(address, length)
    }

    fn allocate(
        &self,
        zone: Zone,
        length: u64,
        access: Access,
    ) -> Result<(Registration, Allocated), Refusal> {
        let (start, place, memory) = self.new_pages(length).map_err(|error| {
            rudapl_provider::log_cause(format_args!(
                "cannot allocate {length} bytes: {}",
                rudapl_provider::explain(&error)
            ));
            Refusal::Resources
        })?;
        let range = Range { address: start.addr() as u64, length, access, zero_based: false };
        Ok((self.issue(zone, range, Access::empty(), place)?, memory))
    }

    fn deregister(&self, registration: Registration) {
        let (mut slots, index) = (self.slots(), registration.token as u32);
        self.table.revoke(index);
        slots.free.push_back(index);
        drop(slots);
        self.copiers.stop(registration.remote_key);
    }

    fn create_window(&self, zone: Zone, scope: Scope) -> Result<Window, Refusal> {
        let mut slots = self.slots();
        let index = slots.take(&self.table)?;
        slots.last_window += 1;
        let window = Window(slots.last_window * u64::from(ENTRIES) + u64::from(index));
        slots.all[index as usize].window = Some((window, zone, scope));
        Ok(window)
    }

    fn next_key(&self, window: Window) -> u32 {
        let mut slots = self.slots();
        slots.window(window).map_or(0, |(index, ..)| slots.next_key(&self.table, index))
    }

    fn free_window(&self, window: Window) {
        let mut slots = self.slots();
        let Some((index, ..)) = slots.window(window) else { return };
        let key = self.table.revoke(index);
        slots.all[index as usize].window = None;
        slots.free.push_back(index);
        drop(slots);
        key.map(|key| self.copiers.stop(key));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const OWNER: Owner = Owner { zone: 1, connection: 7 };

    fn range(memory: &[u8], access: Access) -> Range {
        Range {
            address: memory.as_ptr().addr() as u64,
            length: memory.len() as u64,
            access,
            zero_based: false,
        }
    }

    #[test]
    fn a_wrong_key_range_zone_or_privilege_is_denied() {
        let (keys, memory) = (Keys::new(false).unwrap(), [0; 100]);
        let range = range(&memory, Access::REMOTE_READ);
        let registration = keys.register(Zone(1), range).unwrap();
        let key = registration.remote_key;
        let check = |owner, key, offset: i64, length, access| {
            let remote = Remote { address: range.address.wrapping_add_signed(offset), key };
            keys.check(owner, remote, length, access).map(|address| address - range.address)
        };
        assert_eq!(check(OWNER, key, 90, 10, Access::REMOTE_READ), Ok(90));
        assert_eq!(check(OWNER, key, 90, 11, Access::REMOTE_READ), Err(Denial::Bounds));
        assert_eq!(check(OWNER, key, -1, 1, Access::REMOTE_READ), Err(Denial::Bounds));
        assert_eq!(check(OWNER, key, 0, u32::MAX, Access::REMOTE_READ), Err(Denial::Bounds));
        assert_eq!(check(OWNER, key, 0, 1, Access::REMOTE_WRITE), Err(Denial::Privilege));
        assert_eq!(check(Owner { zone: 2, ..OWNER }, key, 0, 1, Access::REMOTE_READ), Err(Denial::Owner));
        assert_eq!(check(OWNER, key ^ 1, 0, 1, Access::REMOTE_READ), Err(Denial::Key));
        assert_eq!(keys.invalidate(OWNER, key), Err(Denial::Privilege));
        keys.deregister(registration);
        assert_eq!(check(OWNER, key, 0, 1, Access::REMOTE_READ), Err(Denial::Key));
    }

    #[test]
    fn keys_neither_repeat_nor_follow_a_step() {
        let (keys, memory) = (Keys::new(false).unwrap(), [0; 8]);
        let issued: Vec<u32> = (0..20_000)
            .map(|_| keys.register(Zone(1), range(&memory, Access::all())).unwrap())
            .inspect(|registration| keys.deregister(*registration))
            .map(|registration| registration.remote_key)
            .collect();
        assert_eq!(issued.iter().collect::<HashSet<_>>().len(), issued.len());
        let steps: HashSet<_> = issued.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        assert!(steps.len() > issued.len() / 2, "only {} different steps", steps.len());
    }

    #[test]
    fn unmapped_memory_is_refused() {
        let range = Range { address: 4096, length: 1, access: Access::all(), zero_based: false };
        assert_eq!(Keys::new(false).unwrap().register(Zone(1), range).unwrap_err(), Refusal::Memory);
    }
}
