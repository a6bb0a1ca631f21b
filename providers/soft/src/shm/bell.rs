//! How a process learns that a peer has work for it, when it sleeps or does not poll that connection.
//!
//! These layouts are shared too: changing them changes the handshake's version.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use super::layout::Position;
use crate::mapping::Shared;

/// The most connections and requests of one adapter.
pub const SLOTS: usize = 1 << 17;

/// How an adapter hears of connections that it does not poll. Every peer may write here.
#[repr(C)]
pub struct Bell {
    /// The adapter sleeps: whoever clears this sends it a byte.
    asleep: AtomicU32,
    work: Marks,
    /// The connections whose peers may be in a direct copy. Whoever revokes a key looks only at these.
    pub copiers: Marks,
}

// SAFETY: it holds only atomics.
unsafe impl Shared for Bell {}

impl Bell {
    /// Makes sure that the adapter will look at what the caller has just stored for the connection in `slot`.
    /// Returns whether the caller has to send the byte that wakes it.
    #[inline(always)]
    #[must_use]
    pub fn ring(&self, heat: &Heat, slot: u32) -> bool {
        self.show(heat, slot);
        self.asleep.load(Ordering::SeqCst) != 0 && self.asleep.swap(0, Ordering::Relaxed) != 0
    }

    /// [`Bell::ring`], but an adapter that sleeps is left to sleep.
    #[inline(always)]
    pub fn show(&self, heat: &Heat, slot: u32) {
        // Pairs with the fences in `Heat::cool` and `Bell::arm`.
        fence(Ordering::SeqCst);
        if heat.0.load(Ordering::Relaxed) == 0 {
            self.work.mark(slot);
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Ordering::Relaxed) != 0
    }

    /// Asks to be woken. The adapter must take a last look for work before it sleeps.
    pub fn arm(&self) {
        self.asleep.store(1, Ordering::Relaxed);
        // Pairs with the fence in `ring`: the peer wakes us, or the last look finds its work.
        fence(Ordering::SeqCst);
    }

    /// The last look has found work.
    pub fn disarm(&self) {
        self.asleep.store(0, Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.work.summary.0.load(Ordering::Relaxed) != 0
    }

    /// Clears the marks of the slots below `limit`, and returns those that were set.
    pub fn take(&self, limit: usize) -> impl Iterator<Item = u32> {
        self.work.take(limit)
    }
}

/// A set of slots, which takes no time to go through when it is empty.
#[repr(C)]
pub struct Marks {
    /// Bit `n` stands for the words `n`, `n + 64` and so on.
    summary: Position,
    words: [AtomicU64; SLOTS / 64],
}

impl Marks {
    fn bits_of(&self, slot: u32) -> [(&AtomicU64, u64); 2] {
        let word = slot as usize % SLOTS / 64;
        [(&self.words[word], 1 << (slot % 64)), (&self.summary.0, 1 << (word % 64))]
    }

    fn mark(&self, slot: u32) {
        for (word, bit) in self.bits_of(slot) {
            word.fetch_or(bit, Ordering::SeqCst);
        }
    }

    /// Marks a slot, and only reads if it is marked already.
    #[inline]
    pub fn keep(&self, slot: u32) {
        if self.bits_of(slot).iter().any(|(word, bit)| word.load(Ordering::SeqCst) & bit == 0) {
            self.mark(slot);
        }
    }

    /// Clears the marks of the slots below `limit`, and returns those that were set.
    pub fn take(&self, limit: usize) -> impl Iterator<Item = u32> {
        let words = bits(self.summary.0.swap(0, Ordering::SeqCst))
            .flat_map(move |first| (first as usize..limit.min(SLOTS).div_ceil(64)).step_by(64));
        words.flat_map(|word| {
            bits(self.words[word].swap(0, Ordering::SeqCst)).map(move |bit| word as u32 * 64 + bit)
        })
    }
}

/// Whether a side polls a connection, so that its bit in the [`Bell`] need not be set.
#[repr(transparent)]
pub struct Heat(AtomicU32);

impl Heat {
    #[inline]
    pub fn heat(&self) {
        self.0.store(1, Ordering::Relaxed);
    }

    /// The side must take a last look at the connection before it stops polling.
    pub fn cool(&self) {
        self.0.store(0, Ordering::Relaxed);
        // Pairs with the fence in `Bell::ring`: the peer marks the bell, or the last look finds its work.
        fence(Ordering::SeqCst);
    }
}

fn bits(mut word: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros())?;
        word &= word - 1;
        Some(bit)
    })
}
