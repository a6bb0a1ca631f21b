//! The frames of one system call.

use std::io;

use super::socket::Socket;
use super::spool::{Spares, Spool};
use super::wire::{Header, put_trailer};
use crate::span::Span;

/// Headers and small payloads are copied here. Large payloads stay where they are until they are sent.
#[derive(Default)]
pub struct Batch {
    bytes: Vec<u8>,
    /// Consumer memory, and the place in `bytes` where it belongs.
    splices: Vec<(usize, u64, usize)>,
    spliced: usize,
    pieces: Pieces,
}

/// Room for the argument of one system call.
#[derive(Default)]
pub struct Pieces(pub Vec<libc::iovec>);

// SAFETY: the pointers are filled in anew before each use.
unsafe impl Send for Pieces {}

impl Batch {
    /// Below this a copy is cheaper than another piece. It also keeps the pieces far below `IOV_MAX`.
    const SPLICE_FROM: usize = 4096;

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.splices.clear();
        self.spliced = 0;
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced
    }

    /// Whether consumer memory has yet to be read.
    pub fn has_splices(&self) -> bool {
        self.spliced > 0
    }

    /// Adds a frame with no payload.
    pub fn put_bare(&mut self, header: &Header, crc: bool) {
        header.put_frame(&[], crc, &mut self.bytes);
    }

    /// Adds a frame whose payload is `length` bytes in the given spans.
    ///
    /// # Safety
    /// They are readable until the batch is cleared.
    #[inline]
    pub unsafe fn put<'a>(
        &mut self,
        header: &Header,
        length: u32,
        from: impl Iterator<Item = Span<'a>>,
        crc: bool,
    ) {
        let start = self.len();
        header.put(length, &mut self.bytes);
        for (address, length) in from.map(|span| (span.address(), span.len())) {
            // A CRC is taken of a copy, since memory that peers read may change at any time.
            if crc || length < Self::SPLICE_FROM {
                // SAFETY: the caller's promise.
                unsafe { append(&mut self.bytes, address, length) };
            } else {
                self.splices.push((self.bytes.len(), address, length));
                self.spliced += length;
            }
        }
        put_trailer(self.len() - start, crc, &mut self.bytes);
    }

    /// Gives the socket as much as it takes.
    #[inline]
    pub fn send(&mut self, socket: &Socket) -> io::Result<usize> {
        if self.splices.is_empty() { socket.send(&self.bytes) } else { socket.send_from(self.pieces()) }
    }

    /// Copies the bytes from `start` to `end`, which the socket did not take.
    pub fn keep(&mut self, start: usize, end: usize, spool: &mut Spool, spares: &mut Spares) {
        let mut at = 0;
        for piece in self.pieces() {
            let (from, to) = (start.max(at), end.min(at + piece.iov_len));
            if from < to {
                // SAFETY: this lies within `bytes`, or within what `put` was promised.
                unsafe { append(spool.back(spares), piece.iov_base as u64 + (from - at) as u64, to - from) };
            }
            at += piece.iov_len;
        }
    }

    fn pieces(&mut self) -> &[libc::iovec] {
        let (pieces, base, mut done) = (&mut self.pieces.0, self.bytes.as_ptr() as u64, 0);
        pieces.clear();
        for &(at, address, length) in &self.splices {
            pieces.extend([piece(base + done as u64, at - done), piece(address, length)]);
            done = at;
        }
        pieces.push(piece(base + done as u64, self.bytes.len() - done));
        pieces
    }
}

fn piece(address: u64, length: usize) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length }
}

/// Copies without making a reference to memory that others may write.
///
/// # Safety
/// There are `length` readable bytes at `address`.
#[inline]
unsafe fn append(out: &mut Vec<u8>, address: u64, length: usize) {
    out.reserve(length);
    // SAFETY: the room is reserved, and the copy fills it.
    unsafe {
        std::ptr::copy_nonoverlapping(address as *const u8, out.as_mut_ptr().add(out.len()), length);
        out.set_len(out.len() + length);
    }
}
