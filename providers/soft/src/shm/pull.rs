//! Large Sends: the receiver copies them straight out of the sender's buffer.
//!
//! It offers the sender the first half of each slice. A sender that is polling takes it, and both copy at once; if
//! not, the receiver takes the offer back. Where the copy is refused, the sender puts the data in its reply ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rudapl_core::{Access, Buffer, Fault, Host};

use super::channel::{Break, Wire};
use super::direct::{Failure, Local, Tail, is_accessible};
use super::receive::{Inbound, Progress, fail_recv, recv_buffer};
use super::record::{SLICE, Target, portion, take};
use super::ring::{Corrupt, Head};
use crate::keys::LARGEST_PAGE;
use crate::link::{Common, Cx};
use crate::span::Span;
use crate::span::intact::Intact;

const NONE: u32 = 0;
const OPEN: u32 = 1;
const TAKEN: u32 = 2;
const DONE: u32 = 3;
/// Below this, the second system call costs more than sharing saves.
pub const WORTH_SHARING: u32 = 24 << 10;

#[derive(Default)]
pub struct Pull {
    /// A slice whose second half is fetched and whose first is on offer: the two lengths, and its tail.
    shared: Option<(u32, u32, Tail)>,
    /// The length of the message that is being sent again.
    resent: Option<u32>,
    closing: bool,
}

/// The rest of the sender's segment that holds byte `offset`.
fn source_at(mut body: Span<'_>, mut offset: u32) -> Option<Target> {
    loop {
        let (segment, rest) = take::<Target>(body)?;
        if offset < segment.length {
            let address = segment.address.wrapping_add(offset.into());
            return Some(Target { address, length: segment.length - offset, ..segment });
        }
        (body, offset) = (rest, offset - segment.length);
    }
}

/// The peer's address, for as long as the LMR behind its key exists.
pub fn while_registered(wire: &Wire, key: u32, address: u64) -> impl Fn() -> Option<u64> {
    move || wire.peer.keys.get(key).map(|_| address)
}

/// About the first half of `length` bytes from `offset`, for the peer to copy while this side copies the rest.
pub fn front_half(wire: &Wire, buffer: &Buffer, offset: u32, length: u32) -> Option<Target> {
    if length < WORTH_SHARING || wire.theirs().status.direct.load(Relaxed) == 0 {
        return None;
    }
    let ((address, room), key) = (buffer.pieces(offset, length / 2).next()?, buffer.segment_at(offset)?.key);
    // Ends on a page, so that the two do not fight over one. Where that would leave little, one large page is shared.
    let page = if room as usize >= 4 * LARGEST_PAGE { LARGEST_PAGE } else { 4096 };
    let length = room.saturating_sub(((address + u64::from(room)) % page as u64) as u32);
    (length >= WORTH_SHARING / 4).then_some(Target { address, length, key })
}

impl Wire {
    /// The connection is ending. Says whether it is certain that the sender no longer copies into a Recv.
    pub fn withdraw_offer(&self, common: &Common) -> bool {
        // Pairs with the store in `help`: the sender has finished.
        self.mine().offer.state.compare_exchange(OPEN, NONE, Acquire, Acquire) != Err(TAKEN)
            || common.keys.copiers.shut(&self.copier)
    }
}

impl Inbound {
    #[inline(always)]
    pub fn awaits_replies(&self) -> bool {
        self.pull.resent.is_some()
    }

    /// The connection is about to go, and cannot wait for the sender.
    pub fn stop_offering(&mut self) {
        self.pull.closing = true;
    }

    pub(super) fn take_pull(
        &mut self,
        wire: &Wire,
        cx: &mut Cx<'_>,
        head: Head,
        body: Span<'_>,
    ) -> Result<Progress, Break> {
        let (qp, before) = (wire.setup.qp, self.done);
        if !self.claim(wire, cx)? {
            return Ok(Progress::Waiting);
        }
        let was_resent = self.pull.resent.is_some();
        if self.done < head.total && !was_resent {
            let source = source_at(body, self.done).ok_or(Corrupt)?;
            let fetched = recv_buffer(cx.host, qp, head.total).and_then(|buffer| {
                match self.fetch(wire, buffer, source, head.total) {
                    Err(Failure::Unpinned) if !is_accessible(cx.common, &buffer, Access::LOCAL_WRITE) => {
                        Err(Fault::LocalProtection)
                    }
                    fetched => Ok(fetched.is_ok()),
                }
            });
            match fetched {
                Ok(true) => {}
                // The Recv is the consumer's again once it has failed, so the sender must have let go of it.
                Err(fault) if wire.withdraw_offer(cx.common) => return Err(fail_recv(cx.host, qp, fault)),
                Err(_) => return Err(Break::LOCAL),
                Ok(false) => {
                    self.pull.resent = Some(head.total);
                    wire.mine().status.resend_from.store(self.done, Relaxed);
                    wire.mine().status.resend.store(self.position() + 1, Release);
                }
            }
        }
        if self.done < head.total {
            let waits = self.done == before && self.pull.resent.is_some() == was_resent;
            return Ok(if waits { Progress::Waiting } else { Progress::Partly });
        }
        self.pull.resent = None;
        self.finish_send(wire, cx, head).map(|()| Progress::Finished)
    }

    /// Gets on with the slice at `self.done`, which moves past it once it is all there.
    fn fetch(&mut self, wire: &Wire, buffer: Intact<'_>, source: Target, total: u32) -> Result<(), Failure> {
        let (offer, offset) = (&wire.mine().offer, self.done);
        let pull = |skip: u32, length: u32| {
            let to = Local { buffer, offset: offset + skip, length, last: offset + skip + length == total };
            wire.pull(
                to,
                source.key,
                while_registered(wire, source.key, source.address.wrapping_add(skip.into())),
            )
        };
        let (first, second, tail) = match self.pull.shared.take() {
            Some(shared) => shared,
            None => {
                let length = portion(source.length.min(total - offset), SLICE);
                let first = self.make_offer(wire, &buffer, length);
                match pull(first, length - first) {
                    Ok(tail) => (first, length - first, tail),
                    // The sender resends only after it has finished with the offer.
                    Err(failure) => {
                        return Err(failure)
                            .inspect_err(|_| _ = offer.state.compare_exchange(OPEN, NONE, Relaxed, Relaxed));
                    }
                }
            }
        };
        if first > 0 {
            // Pairs with the store in `help`: the sender's half is in place.
            match offer.state.compare_exchange(OPEN, NONE, Acquire, Acquire) {
                Err(TAKEN) => {
                    self.pull.shared = Some((first, second, tail));
                    return Ok(());
                }
                Err(DONE) => {}
                _ => _ = pull(0, first)?,
            }
        }
        tail.store(buffer);
        self.done += first + second;
        Ok(())
    }

    /// Offers the sender the front of a slice, and returns how much.
    fn make_offer(&self, wire: &Wire, buffer: &Buffer, length: u32) -> u32 {
        let Some(front) = front_half(wire, buffer, self.done, length).filter(|_| !self.pull.closing) else {
            return 0;
        };
        let offer = &wire.mine().offer;
        offer.position.store(self.position(), Relaxed);
        offer.address.store(front.address, Relaxed);
        offer.key.store(front.key, Relaxed);
        offer.offset.store(self.done, Relaxed);
        offer.length.store(front.length, Relaxed);
        offer.state.store(OPEN, Release);
        front.length
    }

    /// Stores a piece of the message that could not be pulled.
    pub fn take_resent(&mut self, wire: &Wire, cx: &mut Cx<'_>, data: Span<'_>) -> Result<(), Break> {
        let total = self.pull.resent.ok_or(Corrupt)?;
        if !self.claim(wire, cx)? {
            return Err(Corrupt.into());
        }
        self.place(wire, cx, total, data).map(drop)
    }
}

/// As the sender, takes the receiver's offer if there is one. `request_at` names the request at a ring position.
pub fn help(wire: &Wire, host: &Host, request_at: impl FnOnce(u64) -> Option<u64>) -> bool {
    let offer = &wire.theirs().offer;
    if offer.state.load(Relaxed) != OPEN
        || offer.state.compare_exchange(OPEN, TAKEN, Acquire, Relaxed).is_err()
    {
        return false;
    }
    let (offset, length, key) =
        (offer.offset.load(Relaxed), offer.length.load(Relaxed), offer.key.load(Relaxed));
    let request = request_at(offer.position.load(Relaxed)).and_then(|seq| host.request(wire.setup.qp, seq));
    let fits = |buffer: &&Buffer| length <= SLICE && offset.saturating_add(length) <= buffer.length();
    let buffer =
        request.map(|request| &request.buffer).filter(fits).and_then(|buffer| Intact::new(host, buffer));
    let pushed = buffer.is_some_and(|buffer| {
        let to = while_registered(wire, key, offer.address.load(Relaxed));
        wire.push(Local { buffer, offset, length, last: false }, key, to).is_ok()
    });
    offer.state.store(if pushed { DONE } else { NONE }, Release);
    wire.ring();
    true
}
