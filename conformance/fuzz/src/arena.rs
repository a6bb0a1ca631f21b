//! Memory to register, with a record of which parts may change.

use std::ops::Range;

/// What the arena is filled with.
pub const SECRET: u8 = 0x5e;

/// Its bytes are reached only by address, since the provider may write them at any time.
pub struct Arena {
    words: *mut [u64],
    writable: Vec<Range<usize>>,
}

impl Arena {
    pub fn new(size: usize) -> Self {
        let words = Box::into_raw(vec![0; size / 8].into_boxed_slice());
        let arena = Self { words, writable: Vec::new() };
        arena.fill(0..size, SECRET);
        arena
    }

    fn size(&self) -> usize {
        self.words.len() * 8
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        assert!(offset <= self.size());
        self.words.cast::<u8>().wrapping_add(offset)
    }

    pub fn fill(&self, range: Range<usize>, byte: u8) {
        unsafe { self.at(range.end).sub(range.len()).write_bytes(byte, range.len()) };
    }

    pub fn copy(&self, range: Range<usize>) -> Vec<u8> {
        unsafe { std::slice::from_raw_parts(self.at(range.end).sub(range.len()), range.len()) }.to_vec()
    }

    pub fn allow_writes(&mut self, range: Range<usize>) {
        self.writable.push(range);
    }

    /// Call this once the provider has let go of the memory.
    pub fn assert_no_stray_write(&self) {
        self.writable.iter().for_each(|range| self.fill(range.clone(), SECRET));
        let bytes = unsafe { std::slice::from_raw_parts(self.at(0), self.size()) };
        if bytes[0] != SECRET || bytes[1..] != bytes[..bytes.len() - 1] {
            panic!("a stray write at offset {:?}", bytes.iter().position(|&byte| byte != SECRET));
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // After a finding the IA is still open, and may still write here.
        if !std::thread::panicking() {
            drop(unsafe { Box::from_raw(self.words) });
        }
    }
}
