//! Finds an LMR by its context, which is all that 1.2's `dat_rmr_bind` is given.
//!
//! There is no lock: a program's `malloc` and `free` may call `dat_lmr_free`, and it may fork at any
//! time. Each bucket is a chain that only grows, and a freed LMR's slot serves a later one.

#![forbid(unsafe_code)]

use std::ffi::c_void;
use std::iter;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering};

use once_cell::race::OnceBox;
use rudapl_abi::{DAT_IA_HANDLE, DAT_LMR_CONTEXT, DAT_LMR_HANDLE};

const BUCKET_BITS: u32 = 12;
/// Values of `Slot::owner` that are no IA.
const FREE: usize = 0;
const FILLING: usize = usize::MAX;

static BUCKETS: [OnceBox<Slot>; 1 << BUCKET_BITS] = [const { OnceBox::new() }; 1 << BUCKET_BITS];

#[derive(Default)]
struct Slot {
    owner: AtomicUsize,
    context: AtomicU32,
    lmr: AtomicPtr<c_void>,
    next: OnceBox<Slot>,
}

pub(crate) fn insert(ia: DAT_IA_HANDLE, context: DAT_LMR_CONTEXT, lmr: DAT_LMR_HANDLE) {
    let mut slot = bucket(context).get_or_init(Box::default);
    while !slot.change_owner(FREE, FILLING) {
        slot = slot.next.get_or_init(Box::default);
    }
    // These pair with the acquire loads in `Slot::lmr`: whoever sees one store sees those before it.
    slot.lmr.store(lmr, Ordering::Relaxed);
    slot.context.store(context, Ordering::Release);
    slot.owner.store(ia.addr(), Ordering::Release);
}

pub(crate) fn find(ia: DAT_IA_HANDLE, context: DAT_LMR_CONTEXT) -> Option<DAT_LMR_HANDLE> {
    chain(bucket(context)).find_map(|slot| slot.lmr(ia, context))
}

pub(crate) fn remove(ia: DAT_IA_HANDLE, context: DAT_LMR_CONTEXT, lmr: DAT_LMR_HANDLE) {
    chain(bucket(context))
        .any(|slot| slot.lmr(ia, context) == Some(lmr) && slot.change_owner(ia.addr(), FREE));
}

/// Forgets the LMRs that closing an IA has freed.
pub(crate) fn remove_all(ia: DAT_IA_HANDLE) {
    for slot in BUCKETS.iter().flat_map(chain) {
        slot.change_owner(ia.addr(), FREE);
    }
}

impl Slot {
    fn lmr(&self, ia: DAT_IA_HANDLE, context: DAT_LMR_CONTEXT) -> Option<DAT_LMR_HANDLE> {
        let mine = || self.owner.load(Ordering::Acquire) == ia.addr();
        // The second look catches a slot that another IA has taken over meanwhile.
        (mine() && self.context.load(Ordering::Acquire) == context && mine())
            .then(|| self.lmr.load(Ordering::Relaxed))
    }

    fn change_owner(&self, from: usize, to: usize) -> bool {
        self.owner.compare_exchange(from, to, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
}

/// Devices put the index of a key in its low bits or its high ones, so mix them.
fn bucket(context: DAT_LMR_CONTEXT) -> &'static OnceBox<Slot> {
    &BUCKETS[(context.wrapping_mul(0x9E37_79B9) >> (u32::BITS - BUCKET_BITS)) as usize]
}

fn chain(first: &OnceBox<Slot>) -> impl Iterator<Item = &Slot> {
    iter::successors(first.get(), |slot| slot.next.get())
}

#[cfg(test)]
mod tests {
    use std::ptr::without_provenance_mut as handle;

    use super::*;

    #[test]
    fn contexts_belong_to_their_ia_until_they_are_freed() {
        let (first, second) = (handle(1), handle(2));
        for context in 1..20_000 {
            insert(first, context, handle(context as usize));
            insert(second, context, handle(context as usize + 1));
        }
        remove(first, 7, handle(7));
        for context in 1..20_000 {
            assert_eq!(find(first, context), (context != 7).then(|| handle(context as usize)));
            assert_eq!(find(second, context), Some(handle(context as usize + 1)));
        }
        remove_all(second);
        assert_eq!((find(first, 8), find(second, 8)), (Some(handle(8)), None));

        let slots = || BUCKETS.iter().flat_map(chain).count();
        let before = slots();
        insert(second, 8, handle(9));
        assert_eq!(slots(), before, "a free slot is used again");
    }
}
