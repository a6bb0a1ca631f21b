//! A map for the data path, keyed by numbers that no peer chooses.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// Hashes with one multiplication.
pub type NumberMap<V> = HashMap<u64, V, BuildHasherDefault<Multiplier>>;

/// See [`NumberMap`].
#[derive(Default)]
pub struct Multiplier(u64);

impl Hasher for Multiplier {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline(always)]
    fn write_u64(&mut self, number: u64) {
        self.0 = (self.0 ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        // The table uses the low bits, and the high ones are the better mixed.
        self.0.rotate_left(26)
    }
}
