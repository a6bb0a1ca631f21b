//! Where messages land before they are packed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use super::MultiSpec;
use crate::adapter::{Access, Zone};
use crate::ep::Recv;
use crate::error::{Error, Result};
use crate::ext::scratch::Scratch;
use crate::memory::Memory;

/// What an adapter's slots may pin, and their least and greatest number: for an EP, and for an SRQ.
const BUDGETS: [(usize, usize, usize); 2] = [(1 << 20, 2, 64), (8 << 20, 8, 1024)];

/// Marks the number of a message that has been set aside.
const ASIDE: usize = 1 << (usize::BITS - 1);

pub(crate) struct RecvSlots {
    zone: Zone,
    size: u32,
    /// An adapter has all of its slots in one block. Software makes one for each message that arrives at once.
    blocks: Slab<Scratch>,
    per_block: usize,
    idle: Vec<usize>,
    aside: Slab<Box<[AtomicU64]>>,
}

impl RecvSlots {
    pub fn new(memory: &Memory, spec: &MultiSpec, offloaded: bool) -> Result<Self> {
        let (budget, least, most) = BUDGETS[usize::from(spec.is_shared)];
        let adapter = memory.capabilities();
        let room = if spec.is_shared { adapter.max_recv_per_srq } else { adapter.max_dto_per_ep };
        let count = (budget / spec.message_size as usize).clamp(least, most).min(room as usize);
        let per_block = if offloaded { count } else { 1 };
        let mut slots = Self {
            zone: spec.zone,
            size: spec.message_size,
            blocks: Slab::new(),
            per_block,
            idle: Vec::new(),
            aside: Slab::new(),
        };
        if offloaded {
            slots.grow(memory)?;
        }
        Ok(slots)
    }

    /// How many an adapter may hold at once.
    pub fn depth(&self) -> u32 {
        self.per_block as u32
    }

    /// The most bytes that one holds.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Frees one of software's slots, and says whether it is gone. It stays if a message is arriving in it.
    pub fn free_if_idle(&mut self, slot: usize) -> bool {
        if let Some(place) = self.idle.iter().position(|&idle| idle == slot) {
            self.idle.remove(place);
            self.blocks.remove(slot);
        }
        !self.blocks.contains(slot)
    }

    /// In words: whole cache lines.
    fn stride(&self) -> usize {
        (self.size as usize).next_multiple_of(64) / 8
    }

    fn grow(&mut self, memory: &Memory) -> Result<()> {
        let block = memory.scratch(self.zone, self.per_block * self.stride(), Access::LOCAL_WRITE)?;
        let first = self.blocks.insert(block) * self.per_block;
        self.idle.extend(first..first + self.per_block);
        Ok(())
    }

    fn place(&self, slot: usize) -> (&Scratch, usize) {
        (&self.blocks[slot / self.per_block], slot % self.per_block * self.stride())
    }

    /// An idle slot, whose number is its cookie.
    pub fn take(&mut self) -> Option<Recv> {
        let slot = self.idle.pop()?;
        let (block, word) = self.place(slot);
        Some(Recv { buffer: block.buffer(word, self.size), cookie: slot as u64, is_unsignalled: false })
    }

    pub fn take_or_make(&mut self, memory: &Memory) -> Result<Recv> {
        if self.idle.is_empty() {
            self.grow(memory)?;
        }
        self.take().ok_or(Error::Internal)
    }

    /// Moves a message that has to wait into memory of its own size, and returns its new number.
    pub fn set_aside(&mut self, slot: usize, length: u32) -> usize {
        if slot & ASIDE != 0 {
            return slot;
        }
        let words = self.words(slot).iter().take(length.div_ceil(8) as usize);
        let copy = words.map(|word| AtomicU64::new(word.load(Relaxed))).collect();
        self.give_back(slot);
        self.aside.insert(copy) | ASIDE
    }

    pub fn words(&self, slot: usize) -> &[AtomicU64] {
        if slot & ASIDE != 0 {
            return &self.aside[slot & !ASIDE];
        }
        let (block, word) = self.place(slot);
        &block.words(word)[..self.stride()]
    }

    pub fn give_back(&mut self, slot: usize) {
        if slot & ASIDE == 0 { self.idle.push(slot) } else { drop(self.aside.remove(slot & !ASIDE)) }
    }
}
