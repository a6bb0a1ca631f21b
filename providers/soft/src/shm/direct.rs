//! Copying straight between two processes, and stopping a peer from doing so.
//!
//! A peer that is stopped just before its system call would copy after `dat_lmr_free` has returned. So the addresses
//! that the kernel reads lie in the shared [`Guard`], the key is checked after the guard is raised, and whoever
//! revokes the key zeroes those addresses. Only a call that has read them already has to be waited for.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rudapl_core::Buffer;
use smallvec::SmallVec;

use super::channel::Wire;
use super::layout::Guard;
use crate::span::{Span, last_word, scatter};

const BUSY: u32 = 1;
const CANCELLING: u32 = 2;
/// The longest wait for a peer's copy to end. It is reached only if the peer is starved of CPU or stuck on a page.
const PATIENCE: Duration = Duration::from_secs(2);

/// Why a direct copy did not happen, or not all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The key, the connection or the system does not allow it. The ring may do better, or will find the error.
    Denied,
    /// Registered memory is not mapped, at one end or the other.
    Unmapped,
}

/// The end of a transfer, which has been fetched and is stored after all the rest.
#[derive(Clone, Copy, Default)]
pub struct Tail {
    bytes: [u8; 8],
    length: usize,
    offset: u32,
}

impl Tail {
    pub fn store(&self, buffer: &Buffer) {
        scatter(buffer, self.offset, Span::reading(&self.bytes[..self.length]), true);
    }
}

/// A part of a local buffer. `last` says that it ends the transfer.
#[derive(Clone, Copy)]
pub struct Local<'a> {
    pub buffer: &'a Buffer,
    pub offset: u32,
    pub length: u32,
    pub last: bool,
}

type Iovecs = SmallVec<[libc::iovec; 4]>;

impl Wire {
    /// Writes to the peer's memory, at the address that `locate` gives once the guard is up.
    pub fn push(&self, from: Local<'_>, key: u32, locate: impl Fn() -> Option<u64>) -> Result<(), Failure> {
        let local: Iovecs = Span::of(from.buffer, from.offset, from.length).map(Span::iovec).collect();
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
        // The kernel finishes one `iovec` before it starts the next.
        let tail = if last { last_word(address, length) } else { 0 };
        let body = if tail == length { length } else { length - tail };
        self.copy(libc::SYS_process_vm_writev, local, address, [body, length - body], key, || {
            locate() == Some(address)
        })
    }

    /// Reads from the peer's memory. The end of the transfer is returned instead of stored.
    pub fn pull(&self, to: Local<'_>, key: u32, locate: impl Fn() -> Option<u64>) -> Result<Tail, Failure> {
        let end = Span::of(to.buffer, to.offset, to.length).last().filter(|_| to.last);
        let length = end.map_or(0, |end| last_word(end.address(), end.len()));
        let body = to.length - length as u32;
        let mut tail = Tail { bytes: [0; 8], length, offset: to.offset + body };
        let mut local: Iovecs = Span::of(to.buffer, to.offset, body).map(Span::iovec).collect();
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
        let guard = &self.mine().guard;
        if !self.is_direct() || guard.state.load(SeqCst) != 0 || !self.peer.is_alive() {
            return Err(Failure::Denied);
        }
        let words = [address, body as u64, address.wrapping_add(body as u64), tail as u64];
        guard.remote.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        guard.key.store(key, Relaxed);
        // Pairs with `KeyTable::revoke` and `Channel::close`: they see the guard, or this sees what they did.
        guard.state.swap(BUSY, SeqCst);
        self.announce_copy();
        let allowed = self.theirs().status.closed.load(SeqCst) == 0 && still_allowed();
        let (pid, count) = (libc::c_long::from(self.peer.pid), 1 + usize::from(tail > 0));
        // SAFETY: `local` names memory that may be used so, and the kernel checks the rest.
        let copied = allowed.then(|| unsafe {
            libc::syscall(call, pid, local.as_ptr(), local.len(), guard.remote.as_ptr(), count, 0_usize)
        });
        let error =
            copied.filter(|&copied| copied < 0).and_then(|_| std::io::Error::last_os_error().raw_os_error());
        let cancelled = guard.state.fetch_and(!BUSY, SeqCst) & CANCELLING != 0;
        match (copied, error) {
            (Some(copied), _) if copied == (body + tail) as libc::c_long => Ok(()),
            (Some(_), None | Some(libc::EFAULT)) if !cancelled => Err(Failure::Unmapped),
            (_, Some(libc::EPERM | libc::ENOSYS | libc::EACCES)) => {
                log::info!("copying straight to local process {pid} is no longer allowed; using the ring");
                self.mine().status.direct.store(0, Relaxed);
                Err(Failure::Denied)
            }
            _ => Err(Failure::Denied),
        }
    }

    /// Once this returns, the peer is not copying with `key`, or with any key if there is none.
    pub fn stop_copy(&self, key: Option<u32>) {
        let Guard { state, key: in_use, remote, storing } = &self.theirs().guard;
        if key.is_none() {
            self.wait_while(|| storing.load(SeqCst) != 0);
        }
        let concerned = || key.is_none_or(|key| key == in_use.load(Relaxed));
        if state.load(SeqCst) != BUSY
            || !concerned()
            || state.compare_exchange(BUSY, BUSY | CANCELLING, SeqCst, SeqCst).is_err()
        {
            return;
        }
        // The peer cannot start another copy now, so the key is that of this one.
        if concerned() {
            // The tail first: with only the body gone, its data would land there.
            remote[3].store(0, SeqCst);
            remote[1].store(0, SeqCst);
            self.wait_while(|| state.load(SeqCst) & BUSY != 0);
        }
        state.fetch_and(!CANCELLING, SeqCst);
    }

    /// Waits for a copy of the peer's to end, unless that is stopped or dead.
    fn wait_while(&self, is_copying: impl Fn() -> bool) {
        let start = Instant::now();
        while is_copying() {
            if start.elapsed() < Duration::from_micros(200) {
                std::thread::yield_now();
            } else if start.elapsed() < PATIENCE && self.peer.pid != 0 && self.peer.may_be_copying() {
                std::thread::sleep(Duration::from_micros(100));
            } else {
                break;
            }
        }
    }
}
