//! Writes and Reads that go straight to the peer's memory.
//!
//! A long one is *shared* with a peer that polls: the front of each slice is [delegated](super::delegate), and both
//! ends copy at once. Whatever the peer has not copied, for any reason, this side copies afterwards.

use std::sync::atomic::Ordering::{Acquire, Release};

use rudapl_core::{Access, Fault, Remote};

use super::channel::{Break, Wire};
use super::direct::{Failure, Local, Tail, is_accessible};
use super::pull::{front_half, while_registered};
use super::receive::{Inbound, Progress};
use super::record::{DELEGATED, SHARED_READ, SHARED_WRITE, SLICE, Target, portion, put, take};
use super::ring::{Corrupt, Head};
use super::send::{Outbound, Pause, SMALL, rest_of};
use crate::link::{Common, Cx};
use crate::span::Span;
use crate::span::intact::{Intact, gather_in_order, scatter};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Write,
    /// A Write of which the peer's program is told.
    HeardWrite,
    Read,
}

/// How what is left of a Write or Read goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// It has been copied.
    Straight,
    /// Through the ring, if the peer takes it at once.
    Delegated,
    Ring,
}

/// A slice whose back this side has copied, and whose front the peer may be copying.
pub struct Share {
    /// The lines of its record.
    start: u64,
    end: u64,
    front: u32,
    pub length: u32,
    back: Result<Tail, Failure>,
}

/// What is left of a Write or Read.
#[derive(Clone, Copy)]
struct Rest<'a> {
    wire: &'a Wire,
    buffer: Intact<'a>,
    offset: u32,
    left: u32,
    remote: Remote,
    access: Access,
}

impl Rest<'_> {
    fn is_write(&self) -> bool {
        self.access == Access::REMOTE_WRITE
    }

    /// Copies `length` bytes, from `skip` on, by system call. The last word of a Read is returned instead of stored.
    fn copy(&self, skip: u32, length: u32) -> Result<Tail, Failure> {
        let Self { wire, buffer, offset, left, remote, access } = *self;
        let local = Local { buffer, offset: offset + skip, length, last: skip + length == left };
        let locate =
            || Some(wire.peer.keys.check(wire.far_end, remote, left, access).ok()? + u64::from(skip));
        if self.is_write() {
            wire.push(local, remote.key, locate).map(|()| Tail::default())
        } else {
            wire.pull(local, remote.key, locate)
        }
    }

    fn finish(&self, tail: Tail) {
        if !self.is_write() {
            tail.store(self.buffer);
        }
    }
}

/// A whole Write by system call. Whatever stops it, the general path meets that too.
#[inline(never)]
pub fn write_across(wire: &Wire, from: Span<'_>, remote: Remote) -> bool {
    let locate = || wire.peer.keys.check(wire.far_end, remote, from.len() as u32, Access::REMOTE_WRITE).ok();
    wire.push_pieces(&[from.iovec()], from.len(), true, remote.key, locate).is_ok()
}

impl Outbound {
    pub fn is_sharing(&self) -> bool {
        self.share.is_some()
    }

    /// Whether the peer has not finished with the front of a slice.
    #[inline(always)]
    pub(super) fn awaits_share(&mut self, wire: &Wire) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| !self.ring.has_passed(&wire.theirs().requests_done.0, share.end))
    }

    /// Copies a slice straight to or from the peer, or says which way the rest is to go instead.
    pub(super) fn go_straight(
        &mut self,
        wire: &Wire,
        common: &Common,
        buffer: Intact<'_>,
        remote: Remote,
        kind: Kind,
    ) -> Result<Route, Pause> {
        let (offset, left, write) = (self.offset, buffer.length() - self.offset, kind != Kind::Read);
        let access = if write { Access::REMOTE_WRITE } else { Access::REMOTE_READ };
        let from_here = Remote { address: remote.address.wrapping_add(offset.into()), ..remote };
        let rest = Rest { wire, buffer, offset, left, remote: from_here, access };
        let copied = match self.share.take() {
            Some(share) => finish_share(rest, &share),
            None => {
                let is_mapped = self.window(wire, remote.key).is_some();
                if left == 0 || self.began.is_some() {
                    return Ok(Route::Ring);
                }
                if kind == Kind::Write && !is_mapped && self.may_delegate(wire, left) {
                    return Ok(Route::Delegated);
                }
                if !(is_mapped || wire.is_direct()) {
                    return Ok(Route::Ring);
                }
                if !self.is_drained(wire) {
                    return if left <= SMALL {
                        Ok(Route::Ring)
                    } else {
                        self.mark(wire).and(Err(Pause::Peer))
                    };
                }
                self.copy_slice(rest)?
            }
        };
        match copied {
            Ok(length) => {
                self.offset += length;
                match left - length {
                    0 => Ok(Route::Straight),
                    1..=SMALL => self.go_straight(wire, common, buffer, remote, kind),
                    _ => Err(Pause::Slice),
                }
            }
            // If the key is wrong, the peer finds that too, and both sides learn of it.
            Err(Failure::Denied) => Ok(Route::Ring),
            Err(Failure::Unpinned) => {
                self.unpinned = Some(self.next);
                let own = if write { Access::LOCAL_READ } else { Access::LOCAL_WRITE };
                if is_accessible(common, &buffer, own) {
                    Ok(Route::Ring)
                } else {
                    Err(Pause::Fault(Fault::LocalProtection))
                }
            }
        }
    }

    /// Returns how much it has copied. It pauses if the peer is still copying its share.
    fn copy_slice(&mut self, rest: Rest<'_>) -> Result<Result<u32, Failure>, Pause> {
        let (Rest { wire, buffer, offset, left, remote, access }, length) = (rest, portion(rest.left, SLICE));
        if let Some(window) = self.window(wire, remote.key) {
            let copy = |far: Span<'_>| match (rest.is_write(), far.split(length as usize).0) {
                (true, to) => gather_in_order(to, buffer, offset, length == left),
                (false, from) => scatter(buffer, offset, from, length == left),
            };
            return Ok(window
                .reach(wire, remote, left, access, copy)
                .then_some(length)
                .ok_or(Failure::Denied));
        }
        let may_share = self.delegation.may_share_writes || !rest.is_write();
        let Some(front) =
            front_half(wire, &buffer, offset, length).filter(|_| may_share && self.peer_polls(wire))
        else {
            return Ok(rest.copy(0, length).map(|tail| rest.finish(tail)).map(|()| length));
        };
        // A Write's last word comes after both halves.
        let length = if rest.is_write() && length == left { length - 8 } else { length };
        let kind = if rest.is_write() { SHARED_WRITE } else { SHARED_READ };
        let (head, start) = (Head { kind, flags: DELEGATED, total: left, value: 0 }, self.ring.position());
        self.push(wire, head, 2 * size_of::<Target>(), |body| {
            put(put(body, &rest_of(remote, 0, front.length)), &front);
        })?;
        self.show(wire);
        let back = rest.copy(front.length, length - front.length);
        let share = Share { start, end: self.ring.position(), front: front.length, length, back };
        if self.take_back(wire, start) {
            return Ok(finish_share(rest, &share));
        }
        self.count_hit();
        if self.ring.is_drained(&wire.theirs().requests_done.0) {
            return Ok(finish_share(rest, &share));
        }
        self.share = Some(share);
        if !self.delegation.is_in_post {
            self.mark(wire)?;
        }
        Err(Pause::Peer)
    }
}

/// The peer has done with the front of a slice, or has never had it. Returns the slice's length.
fn finish_share(rest: Rest<'_>, share: &Share) -> Result<u32, Failure> {
    let tail = share.back?;
    // Pairs with the store in `take_share`.
    if !(share.start + 1..=share.end).contains(&rest.wire.theirs().claims.copied.load(Acquire)) {
        rest.copy(0, share.front)?;
    }
    rest.finish(tail);
    Ok(share.length)
}

impl Inbound {
    /// Copies the front of the peer's Write or Read. If anything is wrong it leaves that to the peer, which then
    /// meets the same error as if it had not asked.
    pub(super) fn take_share(
        &self,
        wire: &Wire,
        cx: &Cx<'_>,
        head: Head,
        body: Span<'_>,
    ) -> Result<Progress, Break> {
        let (own, body) = take::<Target>(body).ok_or(Corrupt)?;
        let (theirs, _) = take::<Target>(body).ok_or(Corrupt)?;
        if own.length != theirs.length || own.length > SLICE {
            return Err(Corrupt.into());
        }
        let access = if head.kind == SHARED_WRITE { Access::REMOTE_WRITE } else { Access::REMOTE_READ };
        let remote = Remote { address: own.address, key: own.key };
        // The key has to allow all of the transfer, or none of it is copied.
        let is_copied = cx.reach(wire.setup.owner, remote, head.total, access).is_ok_and(|whole| {
            let front = whole.split(own.length as usize).0;
            let locate = while_registered(wire, theirs.key, theirs.address);
            match head.kind {
                SHARED_WRITE => wire.pull_into(front, theirs.key, locate).is_ok(),
                _ => wire.push_pieces(&[front.iovec()], front.len(), false, theirs.key, locate).is_ok(),
            }
        });
        if is_copied {
            wire.mine().claims.copied.store(self.position() + 1, Release);
        }
        Ok(Progress::Finished)
    }
}
