//! The handles that C sees.
//!
//! A handle points to a slot of one array, so any value can be checked before it is followed. A slot's
//! first word stays the provider table for ever, because a registry jumps through it without looking.
//!
//! The array is never unmapped. It starts read-only and all zeroes, which takes no memory even after `mlockall`, and
//! becomes writable as slots are issued.

use std::collections::VecDeque;
use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use rudapl_abi::{DAT_HANDLE, DAT_PROVIDER, logging};
use rudapl_core::{Handle, Issuer, Kind};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

use crate::explain;
use crate::os::lock::Lock;
use crate::runtime::conf_line::ConfLine;

/// A serial number is, from the low bits: the slot, how often it has been reused, and the kind.
const SLOT_BITS: u32 = 21;
const KIND_SHIFT: u32 = 28;
const SLOT_MASK: u32 = (1 << SLOT_BITS) - 1;
/// How many handles are freed after one before its value comes back (GEN-3).
const QUARANTINE: usize = 16384;

#[repr(C, align(32))]
pub struct Slot {
    table: AtomicPtr<DAT_PROVIDER>,
    device: AtomicPtr<()>,
    /// The [`Handle`], or 0 while the slot is free.
    handle: AtomicU64,
    /// The consumer's (GEN-5).
    pub context: AtomicU64,
}

type Slots = [Slot; 1 << SLOT_BITS];

/// How many slots become writable at once. They fill whole pages.
const GROWTH: usize = (64 << 10) / size_of::<Slot>();

/// Set once, by [`reserve_handles`]. It is no atomic, so that the compiler can fold its loads into a lookup's arithmetic.
static mut SLOTS: NonNull<Slots> = NonNull::dangling();

/// Maps the array. A provider does this before it gives a registry its table, and so before any call can come.
pub fn reserve_handles() -> io::Result<()> {
    let _guard = FREE_SLOTS.lock();
    // SAFETY: only this function writes it, under the lock, and before anything else reads it.
    if unsafe { SLOTS } == NonNull::dangling() {
        // SAFETY: a new mapping, at an address that the kernel chooses. It grows only once it is unlocked, because
        // after `mlockall` all of it would count against `ulimit -l`.
        let slots = unsafe {
            let page = mm::mmap_anonymous(null_mut(), 1, ProtFlags::READ, MapFlags::PRIVATE)?;
            let _ = mm::munlock(page, 1);
            let size = rustix::param::page_size();
            mm::mremap(page, size, size_of::<Slots>(), MremapFlags::MAYMOVE)
                .inspect_err(|_| _ = mm::munmap(page, size))?
        };
        // C may keep a handle as a number, from which `Slot::at` makes a pointer again.
        slots.expose_provenance();
        // SAFETY: as above, and a mapping is never at null.
        unsafe { SLOTS = NonNull::new_unchecked(slots.cast()) };
    }
    Ok(())
}

#[inline(always)]
fn slots() -> &'static Slots {
    // SAFETY: `reserve_handles` has mapped it, zeroes are valid slots, and only those that have been issued are written.
    unsafe { NonNull::as_ref(&{ SLOTS }) }
}

/// Makes the slots from this one on writable, [`GROWTH`] of them. None has been issued.
#[cold]
fn grow(first: usize) -> io::Result<()> {
    let part = &slots()[first..first + GROWTH];
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: zeroes replace zeroes. Unlike `mprotect`, this locks the pages if the program has asked for that.
    unsafe { mm::mmap_anonymous(part.as_ptr().cast_mut().cast(), size_of_val(part), access, flags) }?;
    Ok(())
}

pub static FREE_SLOTS: Lock<FreeSlots> = Lock::new(FreeSlots { used: 0, freed: VecDeque::new() });

pub struct FreeSlots {
    /// Slots 1 to this have been issued at some time.
    used: u32,
    freed: VecDeque<u32>,
}

impl FreeSlots {
    fn take(&mut self) -> Option<u32> {
        if self.freed.len() <= QUARANTINE && self.used < SLOT_MASK {
            let next = self.used as usize + 1;
            if next == 1 || next.is_multiple_of(GROWTH) {
                let log = |error: &_| {
                    logging::cause(format_args!("cannot make room for more handles: {}", explain(error)))
                };
                grow(next / GROWTH * GROWTH).inspect_err(log).ok()?;
            }
            self.used += 1;
            return Some(self.used);
        }
        Some(self.freed.pop_front()?.wrapping_add(1 << SLOT_BITS) & ((1 << KIND_SHIFT) - 1))
    }

    pub fn invalidate_all(&mut self) {
        (1..=self.used as usize).for_each(|slot| slots()[slot].handle.store(0, Ordering::Relaxed));
    }
}

impl Slot {
    /// The slot that C's handle points to, if it does.
    #[inline(always)]
    pub fn at(handle: DAT_HANDLE) -> Option<&'static Self> {
        let offset = handle.addr().wrapping_sub(slots().as_ptr().addr());
        // One test finds an offset that is too large or is not aligned.
        const { assert!(size_of::<Slots>().is_power_of_two()) };
        let is_slot = offset & !(size_of::<Slots>() - size_of::<Self>()) == 0;
        // SAFETY: the address is that of one of the array's slots, and `reserve_handles` has exposed the array.
        is_slot.then(|| unsafe { &*std::ptr::with_exposed_provenance(handle.addr()) })
    }

    #[inline(always)]
    pub fn of(handle: Handle) -> &'static Self {
        &slots()[(handle.serial & SLOT_MASK) as usize]
    }

    /// C's handle of it.
    #[inline(always)]
    pub fn to_c(&self) -> DAT_HANDLE {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// The object that it names now.
    #[inline(always)]
    pub fn handle(&self) -> Option<Handle> {
        self.handle_or_null().get()
    }

    #[inline(always)]
    pub fn handle_or_null(&self) -> Handle {
        // Pairs with the store in `HandleIssuer::issue`: the table and the device are there first.
        let bits = self.handle.load(Ordering::Acquire);
        Handle { serial: bits as u32, index: (bits >> 32) as u32 }
    }

    /// The [`LockedDevice`](super::device::LockedDevice) that it last belonged to; null if it has never been issued.
    #[inline(always)]
    pub fn device(&self) -> *const () {
        self.device.load(Ordering::Relaxed)
    }

    /// The dat.conf line that it was last issued under.
    pub fn conf_line(&self) -> Option<&'static ConfLine> {
        // SAFETY: only `HandleIssuer::issue` stores here, and a line starts with its table and is never freed.
        unsafe { self.table.load(Ordering::Relaxed).cast::<ConfLine>().as_ref() }
    }
}

/// The `DAT_HANDLE_TYPE` of a handle.
#[inline(always)]
pub fn kind_of(handle: Handle) -> u32 {
    handle.serial >> KIND_SHIFT
}

/// C's handle of an object. An IA's still needs the registry's translation.
#[inline(always)]
pub fn to_c(handle: Handle) -> DAT_HANDLE {
    handle.get().map_or(null_mut(), |handle| Slot::of(handle).to_c())
}

/// Issues the handles of one device.
pub struct HandleIssuer {
    pub line: &'static ConfLine,
    pub device: usize,
}

impl Issuer for HandleIssuer {
    fn issue(&self, kind: Kind, index: u32) -> Option<Handle> {
        let handle = Handle { serial: FREE_SLOTS.lock().take()? | (kind as u32) << KIND_SHIFT, index };
        let slot = Slot::of(handle);
        slot.table.store(std::ptr::from_ref(self.line).cast_mut().cast(), Ordering::Relaxed);
        slot.device.store(std::ptr::with_exposed_provenance_mut(self.device), Ordering::Relaxed);
        slot.context.store(0, Ordering::Relaxed);
        slot.handle.store(u64::from(handle.serial) | u64::from(index) << 32, Ordering::Release);
        Some(handle)
    }

    fn retire(&self, handle: Handle) {
        Slot::of(handle).handle.store(0, Ordering::Relaxed);
        FREE_SLOTS.lock().freed.push_back(handle.serial);
    }

    fn exists(&self, handle: Handle) -> bool {
        Slot::of(handle).handle() == Some(handle)
    }
}
