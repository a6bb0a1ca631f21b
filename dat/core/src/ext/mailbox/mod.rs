//! How a target hears of Writes and Reads, for target-side completion and for counters.
//!
//! An adapter tells the target nothing, so the initiator does, with nothing but Writes, Reads and Sends. That works
//! alike on every link. Each end has a ring of records that the other writes, behind the transfer that a record is
//! about. The writer learns of free places by reading the ring's position, so the target never has to send.

mod inbound;
mod outbound;
mod wire;

use std::borrow::Cow;
use std::time::{Duration, Instant};

pub use self::inbound::Notice;
use self::outbound::Outbound;
use self::wire::RECORD_WORDS;
pub(crate) use self::wire::{Features, Greeting};
use crate::adapter::{Access, Qp, QueueSpec, Remote};
use crate::device::{Armed, Device, Handshake, Host, Transport};
use crate::error::{Error, Result, ensure};
use crate::ext::scratch::Scratch;

const RECORDS: usize = 128;
const ATTACHED_WORDS: usize = rudapl_abi::DAT_RUDAPL_MAX_ATTACHED as usize / 8;

/// Where things are in a mailbox, in words. The peer knows of the first two.
const INBOX: usize = 0;
const TAKEN: usize = INBOX + RECORDS * RECORD_WORDS;
/// The sink of a Read of the peer's `TAKEN`.
const THEIR_TAKEN: usize = TAKEN + 8;
/// The sources of this side's records and attached bytes. A place is free once the peer has taken its record.
const OUTBOX: usize = THEIR_TAKEN + 8;
const ATTACHED: usize = OUTBOX + RECORDS * RECORD_WORDS;
const WORDS: usize = ATTACHED + RECORDS * ATTACHED_WORDS;

pub(crate) struct Mailbox {
    scratch: Scratch,
    /// Where its endpoint is in [`Mailboxes::eps`].
    place: usize,
    /// Empty until the peer has greeted.
    pub agreed: Features,
    theirs: Remote,
    outbound: Outbound,
    /// How many records have been taken, and how many messages received.
    taken: u64,
    received: u32,
}

impl Mailbox {
    /// The peer has said what it takes part in.
    pub fn greeted(&mut self, ours: Features, peer: Option<Greeting>) {
        if let Some(peer) = peer {
            (self.agreed, self.theirs) = (ours & peer.features, peer.mailbox);
        }
    }
}

/// The EPs of a device that have a mailbox. An adapter that writes a record wakes nobody, and nor does a
/// peer that frees a place, so a timer looks for both.
#[derive(Default)]
pub(crate) struct Mailboxes {
    pub eps: Vec<Qp>,
    /// When to look next; at once if `None`.
    due: Option<Instant>,
    pause: Duration,
}

const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// While somebody waits.
const SHORT_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

impl Host {
    /// Gives the EP a mailbox if it wants one, and room for that in `spec`. Returns the private data to send.
    pub(super) fn open_mailbox<'a>(
        &mut self,
        qp: Qp,
        spec: &mut QueueSpec,
        handshake: Handshake<'a>,
    ) -> Result<Cow<'a, [u8]>> {
        let (ep, Handshake { request, data, room, size_argument }) = (&mut self.eps[qp], handshake);
        let features = ep.config().attr.ext.features();
        if features.is_empty() {
            return Ok(data.into());
        }
        let size = data.len();
        ensure!(
            size + Greeting::SIZE <= room as usize,
            Error::InvalidParameter(size_argument),
            "private_data_size is {size}, and the EP's extensions take {} of the {room} bytes",
            Greeting::SIZE
        );
        // A mailbox adds up to two requests to each of the consumer's, and one Read.
        spec.max_requests = 3 * spec.max_requests + 1;
        (spec.max_reads_in, spec.max_reads_out) = (spec.max_reads_in.max(1), spec.max_reads_out.max(1));
        let access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let scratch = self.memory.scratch(spec.zone, WORDS, access)?;
        let greeting = Greeting { mailbox: scratch.remote(INBOX), features };
        let (agreed, theirs, outbound) = (Features::empty(), Remote::default(), Outbound::default());
        let place = self.ext.mailboxes.eps.len();
        let mut mailbox = Mailbox { scratch, place, agreed, theirs, outbound, taken: 0, received: 0 };
        let requesters = request.and_then(|request| Greeting::split(request).1);
        mailbox.greeted(features, requesters);
        ep.extended().mailbox = Some(Box::new(mailbox));
        self.ext.mailboxes.eps.push(qp);
        // A requester that has not greeted would take a greeting for the consumer's data.
        Ok(if request.is_some() && requesters.is_none() { data.into() } else { greeting.behind(data).into() })
    }

    /// Has the timer look at the mailboxes at once, and often again.
    pub(super) fn check_mailboxes_soon(&mut self) {
        (self.ext.mailboxes.due, self.ext.mailboxes.pause) = (None, Duration::ZERO);
        self.rearm();
    }

    /// The hook for a sleep. In software a record wakes the target like any other traffic.
    pub(crate) fn ext_arm(&self) -> Armed {
        let needs_timer = |mailbox: &Mailbox| {
            mailbox.outbound.is_stuck() || (self.is_offloaded && mailbox.agreed.contains(Features::COUNTS))
        };
        match self.ext.mailboxes.eps.iter().filter_map(|&qp| self.eps[qp].mailbox()).any(needs_timer) {
            true => self.ext.mailboxes.due.map_or(Armed::Busy, |due| Armed::Until(Some(due))),
            false => Armed::Until(None),
        }
    }
}

impl<T: Transport> Device<T> {
    /// The transport has let go of the EP, and its requests have been flushed.
    pub(super) fn close_mailbox(&mut self, qp: Qp) {
        let Some(mut mailbox) = self.host.eps[qp].ext_mut().and_then(|(ext, _)| ext.mailbox.take()) else {
            return;
        };
        let (mailboxes, eps) = (&mut self.host.ext.mailboxes, &mut self.host.eps);
        mailboxes.eps.swap_remove(mailbox.place);
        if let Some(moved) = mailboxes.eps.get(mailbox.place).and_then(|&qp| eps[qp].mailbox_mut()) {
            moved.place = mailbox.place;
        }
        let key = mailbox.scratch.revoke();
        if !T::OFFLOADED {
            self.transport.revoked(&mut self.host, key);
        }
    }

    /// The hook for timers. This one slows down while nothing happens.
    pub(crate) fn ext_service(&mut self, now: Instant) {
        if self.host.ext.mailboxes.eps.is_empty() || self.host.ext.mailboxes.due.is_some_and(|due| due > now)
        {
            return;
        }
        let active = self.host.take_all_counts();
        for qp in self.host.ext.mailboxes.eps.clone() {
            if self.host.eps[qp].mailbox_mut().is_some_and(|mailbox| mailbox.outbound.end_rest()) {
                self.post_backlog(qp);
            }
        }
        let awaited = self.host.ext.rma_counters.is_awaited();
        let longest = if awaited { SHORT_PAUSE } else { LONGEST_PAUSE };
        let timer = &mut self.host.ext.mailboxes;
        timer.pause = if active { SHORTEST_PAUSE } else { (timer.pause * 2).clamp(SHORTEST_PAUSE, longest) };
        timer.due = Some(now + timer.pause);
    }
}
