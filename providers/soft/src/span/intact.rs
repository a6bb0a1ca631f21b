//! The consumer's posted buffers, and copies into and out of them.

use std::ops::Deref;

use rudapl_core::{Buffer, Host};

use super::{Source, Span, follow_earlier_transfers, last_word};

/// A posted buffer whose LMRs exist. They do for as long as it borrows the [`Host`], because `dat_lmr_free` waits for the
/// device's lock.
#[derive(Clone, Copy)]
pub struct Intact<'a>(&'a Buffer);

impl<'a> Intact<'a> {
    /// `None` if one of its LMRs has been freed.
    #[inline(always)]
    pub fn new(host: &'a Host, buffer: &'a Buffer) -> Option<Self> {
        host.is_intact(buffer).then_some(Self(buffer))
    }

    /// # Safety
    /// Core has found it intact, under the hold of the device's lock that lasts for `'a`.
    #[inline(always)]
    pub unsafe fn checked_by_core(buffer: &'a Buffer) -> Self {
        Self(buffer)
    }

    /// The parts that hold `length` bytes from `offset`.
    #[inline(always)]
    pub fn spans(self, offset: u32, length: u32) -> impl Iterator<Item = Span<'a>> {
        self.0.pieces(offset, length).map(move |(address, length)| self.span(address, length))
    }

    /// All of it, if it has one segment.
    #[inline(always)]
    pub fn single_span(self) -> Option<Span<'a>> {
        self.0.single().map(|segment| self.span(segment.address, segment.length))
    }

    #[inline(always)]
    fn span(self, address: u64, length: u32) -> Span<'a> {
        // SAFETY: the two callers pass bytes of its segments, which core has checked against LMRs that still exist. A
        // posted buffer belongs to the provider.
        unsafe { Span::new(std::ptr::with_exposed_provenance_mut(address as usize), length as usize) }
    }
}

impl Deref for Intact<'_> {
    type Target = Buffer;

    #[inline(always)]
    fn deref(&self) -> &Buffer {
        self.0
    }
}

/// Copies from a buffer, starting at `offset`, until `to` is full.
#[inline(always)]
pub fn gather(to: Span<'_>, buffer: Intact<'_>, offset: u32) {
    #[inline(never)]
    fn from_several(mut to: Span<'_>, buffer: Intact<'_>, offset: u32) {
        for piece in buffer.spans(offset, to.len() as u32) {
            to.fill(piece);
            to = to.split(piece.len()).1;
        }
    }
    match buffer.single_span() {
        Some(whole) => to.fill(whole.split(offset as usize).1),
        None => from_several(to, buffer, offset),
    }
}

/// Copies a part of a buffer, starting at `offset`, until `to` is full. `last` says that this ends the transfer.
pub fn gather_in_order(mut to: Span<'_>, buffer: Intact<'_>, offset: u32, last: bool) {
    let mut tail = [0; 8];
    let ending = if last { last_word(to.address(), to.len()) } else { 0 };
    let body;
    (body, to) = to.split(to.len() - ending);
    gather(body, buffer, offset);
    // The last word may come from several segments.
    gather(Span::writing(&mut tail[..ending]), buffer, offset + body.len() as u32);
    to.fill_last(Span::reading(&tail[..ending]));
}

/// Copies into a buffer, starting at `offset`. `last` says that this ends the transfer.
#[inline(always)]
pub fn scatter<'a>(buffer: Intact<'_>, offset: u32, from: impl Into<Source<'a>>, last: bool) {
    #[inline(never)]
    fn into_any(buffer: Intact<'_>, offset: u32, mut from: Span<'_>, last: bool) {
        for piece in buffer.spans(offset, from.len() as u32) {
            if last && piece.len() == from.len() {
                return piece.fill_last(from);
            }
            piece.fill(from);
            from = from.split(piece.len()).1;
        }
    }
    follow_earlier_transfers();
    match (buffer.single_span(), from.into()) {
        (Some(whole), from) if last && offset == 0 => whole.fill_last(from),
        (_, Source(from)) => into_any(buffer, offset, from, last),
    }
}
