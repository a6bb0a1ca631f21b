//! Copying straight between two processes, under a [guard](super::guard).

use std::io;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;

use rudapl_core::{Access, Buffer};
use smallvec::SmallVec;

use super::channel::Wire;
use super::guard::Iovecs;
use super::layout::Connection;
use crate::keys::{KeyTable, Life};
use crate::link::Common;
use crate::mapping::Splice;
use crate::span::intact::{Intact, scatter};
use crate::span::{Span, follow_earlier_transfers, last_word};

/// Why a direct copy did not happen, or not all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The key, the connection or the system does not allow it. The ring may do better, or will find the error.
    Denied,
    /// The kernel cannot get at a page, at one end or the other. It may be gone, or be one that cannot be pinned, such
    /// as a device's. The ring can take those, once each end has checked its own.
    Unpinned,
}

/// The end of a transfer, which has been fetched and is stored after all the rest.
#[derive(Clone, Copy, Default)]
pub struct Tail {
    bytes: [u8; 8],
    length: usize,
    offset: u32,
}

impl Tail {
    pub fn store(&self, buffer: Intact<'_>) {
        scatter(buffer, self.offset, Span::reading(&self.bytes[..self.length]), true);
    }
}

/// A part of a local buffer. `last` says that it ends the transfer.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub buffer: Intact<'a>,
    pub offset: u32,
    pub length: u32,
    pub last: bool,
}

type Pieces = SmallVec<[libc::iovec; 4]>;

/// What is left of `pieces` after their first `skipped` bytes.
fn after(pieces: &[libc::iovec], mut skipped: usize) -> Pieces {
    let rest = pieces.iter().map(|piece| {
        let here = skipped.min(piece.iov_len);
        skipped -= here;
        libc::iovec { iov_base: piece.iov_base.wrapping_byte_add(here), iov_len: piece.iov_len - here }
    });
    rest.filter(|piece| piece.iov_len > 0).collect()
}

/// Where the kernel is to read this side's remote `iovec`s.
pub struct Gate {
    address: usize,
    _splice: Option<Splice>,
}

/// Whether the pages of a buffer allow `access` now.
#[cold]
pub fn is_accessible(common: &Common, buffer: &Buffer, access: Access) -> bool {
    let protection = &common.keys.protection;
    buffer.segments().iter().all(|segment| protection.allows(segment.address, segment.length.into(), access))
}

impl Wire {
    /// Writes to the peer's memory, at the address that `locate` gives once the guard is up.
    pub fn push(&self, from: Local<'_>, key: u32, locate: impl Fn() -> Option<u64>) -> Result<(), Failure> {
        let local: Pieces = from.buffer.spans(from.offset, from.length).map(Span::iovec).collect();
        self.push_pieces(&local, from.length as usize, from.last, key, locate)
    }

    /// [`Wire::push`] of `length` bytes in these pieces.
    #[inline(always)]
    pub fn push_pieces(
        &self,
        local: &[libc::iovec],
        length: usize,
        last: bool,
        key: u32,
        locate: impl Fn() -> Option<u64>,
    ) -> Result<(), Failure> {
        let address = locate().ok_or(Failure::Denied)?;
        let tail = if last { last_word(address, length) } else { 0 };
        let body = if tail == length { length } else { length - tail };
        let write = |local: &[libc::iovec], skipped: usize, lengths| {
            let to = address.wrapping_add(skipped as u64);
            self.copy(libc::SYS_process_vm_writev, local, to, lengths, key, || locate() == Some(address))
        };
        // The kernel finishes one `iovec` before it starts the next, but only x86-64 shows their stores in that order.
        if cfg!(target_arch = "x86_64") || body == length {
            return write(local, 0, [body, length - body]);
        }
        write(local, 0, [body, 0])?;
        write(&after(local, body), body, [tail, 0])
    }

    /// Reads from the peer's memory into `to`, which does not end a transfer.
    pub fn pull_into(&self, to: Span<'_>, key: u32, locate: impl Fn() -> Option<u64>) -> Result<(), Failure> {
        let address = locate().ok_or(Failure::Denied)?;
        self.copy(libc::SYS_process_vm_readv, &[to.iovec()], address, [to.len(), 0], key, || {
            locate() == Some(address)
        })
    }

    /// Reads from the peer's memory. The end of the transfer is returned instead of stored.
    pub fn pull(&self, to: Local<'_>, key: u32, locate: impl Fn() -> Option<u64>) -> Result<Tail, Failure> {
        let end = to.buffer.spans(to.offset, to.length).last().filter(|_| to.last);
        let length = end.map_or(0, |end| last_word(end.address(), end.len()));
        let body = to.length - length as u32;
        let mut tail = Tail { bytes: [0; 8], length, offset: to.offset + body };
        let mut local: Pieces = to.buffer.spans(to.offset, body).map(Span::iovec).collect();
        local.push(Span::writing(&mut tail.bytes[..length]).iovec());
        let address = locate().ok_or(Failure::Denied)?;
        self.copy(libc::SYS_process_vm_readv, &local, address, [to.length as usize, 0], key, || {
            locate() == Some(address)
        })?;
        Ok(tail)
    }

    #[inline(always)]
    fn copy(
        &self,
        call: libc::c_long,
        local: &[libc::iovec],
        address: u64,
        [body, tail]: [usize; 2],
        key: u32,
        still_allowed: impl Fn() -> bool,
    ) -> Result<(), Failure> {
        let thread = self.peer.keys.life.thread().filter(|_| self.is_direct()).ok_or(Failure::Denied)?;
        let gate = self.gate.get_or_init(|| self.open_gate()).as_ref().ok_or(Failure::Denied)?.address;
        let fields = [address, body as u64, address.wrapping_add(body as u64), tail as u64];
        let (thread, count) = (libc::c_long::from(thread), 2 + usize::from(tail > 0));
        let copied = self.guarded().copy(key, fields, still_allowed, || {
            follow_earlier_transfers();
            // SAFETY: `local` names memory that may be used so, and the kernel checks the rest.
            let copied =
                unsafe { libc::syscall(call, thread, local.as_ptr(), local.len(), gate, count, 0_usize) };
            usize::try_from(copied).map_err(|_| io::Error::last_os_error().raw_os_error())
        });
        match copied {
            Some(Ok(copied)) if copied == body + tail => Ok(()),
            Some(failed) => Err(self.failure(failed.err().flatten())),
            None => Err(Failure::Denied),
        }
    }

    /// What it means that a call has copied too little, or has given an error.
    #[cold]
    fn failure(&self, error: Option<libc::c_int>) -> Failure {
        match error {
            _ if self.peer.keys.life.thread().is_none() || self.guarded().iovecs.is_cancelled() => {}
            None | Some(libc::EFAULT) => return Failure::Unpinned,
            Some(code @ (libc::EPERM | libc::ENOSYS | libc::EACCES)) => {
                self.use_ring(&io::Error::from_raw_os_error(code));
            }
            Some(_) => {}
        }
        Failure::Denied
    }

    fn use_ring(&self, error: &io::Error) {
        log::info!(
            "cannot copy straight to local process {} any more; using the ring: {error}",
            self.peer.pid
        );
        self.mine().status.direct.store(0, Relaxed);
    }

    /// Maps the peer's life in front of this side's `iovec`s. A connection that never copies is spared that.
    #[cold]
    fn open_gate(&self) -> Option<Gate> {
        let life = (self.peer.keys.table(), offset_of!(KeyTable, life) + size_of::<Life>());
        let iovecs = offset_of!(Connection, iovecs) + self.side() * size_of::<Iovecs>();
        let (seam, splice) = match Splice::new(life, (&self.copier.shared, iovecs)) {
            Ok(splice) => (splice.seam(), Some(splice)),
            // Valgrind cannot map a page twice. Zeroes then stand in for the life, which has been checked just before.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                (std::ptr::from_ref(self.guarded().iovecs).addr(), None)
            }
            Err(error) => {
                self.use_ring(&error);
                return None;
            }
        };
        Some(Gate { address: seam - Iovecs::LEAD, _splice: splice })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_may_begin_in_any_piece() {
        let pieces = [(100, 10), (200, 2), (300, 3)].map(|(start, iov_len)| libc::iovec {
            iov_base: std::ptr::without_provenance_mut(start),
            iov_len,
        });
        let rest = |skipped| -> Vec<_> {
            after(&pieces, skipped).iter().map(|piece| (piece.iov_base.addr(), piece.iov_len)).collect()
        };
        assert_eq!(rest(7), [(107, 3), (200, 2), (300, 3)]);
        assert_eq!(rest(12), [(300, 3)]);
        assert_eq!(rest(14), [(302, 1)]);
    }
}
