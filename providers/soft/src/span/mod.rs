//! Bytes that are not ours: the consumer's registered memory, and rings that a peer shares.
//!
//! Either may change at any time, so they are only ever copied, never borrowed as slices.

pub mod intact;

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

/// A run of bytes that stays mapped for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    start: *mut u8,
    length: usize,
    owner: PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// The bytes stay mapped for `'a`, writable if the span is written, and no Rust reference needs them unchanged.
    #[inline(always)]
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self { start, length, owner: PhantomData }
    }

    /// A segment that is being posted.
    #[inline(always)]
    pub fn posted(source: &'a rudapl_core::Source) -> Self {
        let rudapl_core::Segment { address, length, .. } = source.segment();
        // SAFETY: core has just checked the segment against an LMR, and a posted buffer belongs to the provider.
        unsafe { Self::new(std::ptr::with_exposed_provenance_mut(address as usize), length as usize) }
    }

    /// Asks for the first cache line, to be written soon.
    #[inline(always)]
    pub fn prefetch(self) {
        // POWER has `dcbtst`, but Rust 1.90 has no assembly for it.
        #[cfg(not(target_arch = "powerpc64"))]
        // SAFETY: it is only a hint, and processors that lack it ignore it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) self.start, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) self.start, options(nostack, readonly, preserves_flags));
        }
    }

    /// Our own bytes, as a source.
    #[inline(always)]
    pub fn reading(bytes: &'a [u8]) -> Source<'a> {
        Source(Self { start: bytes.as_ptr().cast_mut(), length: bytes.len(), owner: PhantomData })
    }

    /// Our own bytes, as a sink.
    #[inline(always)]
    pub fn writing(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), length: bytes.len(), owner: PhantomData }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.length
    }

    pub fn address(self) -> u64 {
        self.start.addr() as u64
    }

    /// For a system call.
    pub fn iovec(self) -> libc::iovec {
        libc::iovec { iov_base: self.start.cast(), iov_len: self.length }
    }

    /// The first `length` bytes, or all if there are fewer, and the rest.
    #[inline(always)]
    pub fn split(self, length: usize) -> (Self, Self) {
        let length = length.min(self.length);
        (
            Self { length, ..self },
            Self { start: self.start.wrapping_add(length), length: self.length - length, ..self },
        )
    }

    /// Copies in as much as both have.
    #[inline(always)]
    pub fn fill<'b>(self, from: impl Into<Source<'b>>) {
        let Source(from) = from.into();
        let (to, length) = (self.start, self.length.min(from.length));
        // SAFETY: both runs are mapped and at least `length` long. The words of the first arm overlap for lengths
        // under 16, which spares small messages the call.
        unsafe {
            if (8..=16).contains(&length) {
                let (first, last) = (
                    from.start.cast::<u64>().read_unaligned(),
                    from.start.add(length - 8).cast::<u64>().read_unaligned(),
                );
                to.cast::<u64>().write_unaligned(first);
                to.add(length - 8).cast::<u64>().write_unaligned(last);
            } else {
                std::ptr::copy(from.start, to, length);
            }
        }
    }

    /// Whether [`Span::fill_past_caches`] differs from [`Span::fill`].
    pub const CAN_BYPASS_CACHES: bool = cfg!(target_arch = "x86_64");

    /// [`Span::fill`] that stores whole cache lines straight to memory. They are visible before any later store.
    pub fn fill_past_caches(self, Source(from): Source<'_>) {
        let (to, _) = self.split(from.length);
        let (front, rest) = to.split(to.start.align_offset(64));
        let (lines, back) = rest.split(rest.length / 64 * 64);
        let (middle, end) = from.split(front.length).1.split(lines.length);
        back.fill(end);
        #[cfg(not(target_arch = "x86_64"))]
        lines.fill(middle);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: both runs are mapped and equally long, and `lines` is aligned. The fence follows before any access.
        unsafe {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            for line in (0..lines.length).step_by(64) {
                for at in [line, line + 16, line + 32, line + 48] {
                    _mm_stream_si128(
                        lines.start.add(at).cast(),
                        _mm_loadu_si128(middle.start.add(at).cast()),
                    );
                }
            }
            _mm_sfence();
        }
        // A ring's reader polls this line, so it is taken last.
        front.fill(from);
    }

    /// Like [`Span::fill`] for the end of a transfer: the last aligned word is stored last, whole, and once only.
    /// Programs spin on the last byte, and `memcpy` stores in any order.
    #[inline(always)]
    pub fn fill_last<'b>(self, from: impl Into<Source<'b>>) {
        let Source(from) = from.into();
        let (to, _) = self.split(from.length);
        match to.word() {
            // SAFETY: the source is that long. Pairs with the load of whoever spins.
            Some(word) => word.store(unsafe { from.start.cast::<u64>().read_unaligned() }, Ordering::Release),
            None => to.fill_in_two(from),
        }
    }

    #[inline(never)]
    fn fill_in_two(self, from: Span<'_>) {
        let (body, mut tail) = self.split(self.length - last_word(self.address(), self.length));
        if body.length > 0 {
            body.fill(from);
        }
        let mut from = from.split(body.length).1;
        if let Some(word) = tail.word() {
            // SAFETY: the source has as many bytes left as the tail. Pairs with the load of whoever spins.
            return word.store(unsafe { from.start.cast::<u64>().read_unaligned() }, Ordering::Release);
        }
        while tail.length > 0 {
            let width = 1 << tail.start.addr().trailing_zeros().min(tail.length.ilog2());
            let (at, source, order) = (tail.start, from.start, Ordering::Release);
            // SAFETY: both have `width` bytes, and `at` is aligned to that. Pairs with the load of whoever spins.
            unsafe {
                match width {
                    4 => AtomicU32::from_ptr(at.cast()).store(source.cast::<u32>().read_unaligned(), order),
                    2 => AtomicU16::from_ptr(at.cast()).store(source.cast::<u16>().read_unaligned(), order),
                    _ => AtomicU8::from_ptr(at).store(source.read(), order),
                }
            }
            (tail, from) = (tail.split(width).1, from.split(width).1);
        }
    }

    /// The span as the target of an atomic operation, if it is one aligned word.
    #[inline(always)]
    pub fn word(self) -> Option<&'a AtomicU64> {
        // SAFETY: it is mapped, and has the size and the alignment.
        (self.length == 8 && self.start.addr().is_multiple_of(8))
            .then(|| unsafe { AtomicU64::from_ptr(self.start.cast()) })
    }
}

/// A [`Span`] that is only read.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a>(Span<'a>);

impl<'a> From<Span<'a>> for Source<'a> {
    #[inline(always)]
    fn from(span: Span<'a>) -> Self {
        Self(span)
    }
}

/// Comes before the stores of a transfer, ours or the kernel's: a program that sees any of them must see the transfers
/// before. Pairs with the program's own load. On x86-64 it is no instruction.
#[inline(always)]
pub fn follow_earlier_transfers() {
    fence(Ordering::Release);
}

/// How many of the last bytes of a run lie in the aligned word that has its last byte.
#[inline(always)]
pub fn last_word(address: u64, length: usize) -> usize {
    let last = address.wrapping_add(length as u64).wrapping_sub(1);
    length.min((last % 8) as usize + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let source: Vec<u8> = (1..=40).collect();
        for (start, length, last) in
            (0..9).flat_map(|s| (0..=40).flat_map(move |l| [(s, l, true), (s, l, false)]))
        {
            let mut memory = [0_u8; 64];
            let (to, from) = (Span::writing(&mut memory[start..]), Span::reading(&source[..length]));
            if last {
                to.fill_last(from)
            } else {
                to.fill(from)
            }
            let mut wanted = [0_u8; 64];
            wanted[start..start + length].copy_from_slice(&source[..length]);
            assert_eq!(memory, wanted, "{length} bytes at {start}");
        }
    }

    #[test]
    fn the_last_word_stops_at_an_aligned_address() {
        let runs = [(0, 0), (0, 1), (0, 8), (0, 9), (3, 4), (3, 6), (5, 4091)];
        assert_eq!(runs.map(|(address, length)| last_word(address, length)), [0, 1, 8, 1, 4, 1, 8]);
    }
}
