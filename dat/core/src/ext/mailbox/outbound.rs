//! The initiator's side of a mailbox.
//!
//! The consumer's requests pass through a backlog here, and come out with ours between them. A count never holds up
//! a Write or a Read: with no place for it, it is merged with later ones. It does hold up a message, so that whoever
//! receives one finds all earlier transfers counted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rudapl_abi::{DAT_COMPLETION_SOLICITED_WAIT_FLAG, DAT_RMR_TRIPLET};

use super::{ATTACHED, ATTACHED_WORDS, Features, INBOX, Mailbox, OUTBOX, RECORDS, TAKEN, THEIR_TAKEN};
use crate::adapter::{Buffer, Op, Operation, Qp, Remote, Request};
use crate::device::{Device, Transport};
use crate::ep::{Dto, EpState, FinishedRequest, Requests, fit_read, fit_target};
use crate::error::{Error, Result, count_in, ensure};
use crate::event::Completion;
use crate::ext::EpExt;
use crate::ext::mailbox::wire::{NO_KEY, RECORD_WORDS, Record};
use crate::handle::Handle;

/// The values of [`Request::ext_tag`], which is 0 for a plain request of the consumer's.
/// The consumer's Write or Read, which is reported with the notice behind it.
const NOTIFIED: u8 = 1;
/// The Send that ends a notified transfer.
const NOTICE: u8 = 2;
const RECORD: u8 = 3;
/// A Read of how many records the peer has taken.
const QUESTION: u8 = 4;

/// The bytes that go with a notified transfer.
#[derive(Clone, Copy)]
struct Attached {
    words: [u64; ATTACHED_WORDS],
    length: u32,
}

impl Attached {
    fn new(bytes: &[u8]) -> Result<Self> {
        let (length, mut words) =
            (count_in("attached_size", bytes.len(), 0..=ATTACHED_WORDS as u32 * 8, 6)?, [0; ATTACHED_WORDS]);
        zerocopy::IntoBytes::as_mut_bytes(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { words, length })
    }
}

struct Entry {
    request: Request,
    attached: Option<Attached>,
    /// See [`Requests::doomed`].
    doomed: bool,
}

#[derive(Default)]
pub(super) struct Outbound {
    backlog: VecDeque<Entry>,
    /// What goes with the request that is being posted, if that is notified.
    next_attached: Option<Attached>,
    /// Writes and Reads, by key, that have no record yet.
    counts: BTreeMap<u32, (u64, u64)>,
    /// How many records have been written, and how many of those the peer is known to have taken.
    written: u64,
    taken: u64,
    /// How many messages have been queued for the peer.
    messages: u32,
    /// A question is under way.
    asking: bool,
    /// The last answer freed nothing, so the next question waits for the timer.
    resting: bool,
    /// The timer has been sped up because requests were stuck. That is done once, until the peer takes a record.
    was_stuck: bool,
    /// The consumer's requests that are not complete.
    posted: u32,
    /// How many of the consumer's latest requests were suppressed.
    suppressed: u32,
    /// How the transfer in front of the next notice has ended.
    notified: Option<Completion>,
}

impl Outbound {
    fn has_place(&self) -> bool {
        self.written - self.taken < RECORDS as u64
    }

    fn is_waiting(&self) -> bool {
        !self.backlog.is_empty() || !self.counts.is_empty()
    }

    /// Whether `count` requests in a row were suppressed, in which case the counting starts again.
    fn take_suppressed(&mut self, count: u32) -> bool {
        let is_due = self.suppressed >= count;
        if is_due {
            self.suppressed = 0;
        }
        is_due
    }

    /// Whether requests wait for a place in the peer's ring, and only the timer will ask for one.
    pub fn is_stuck(&self) -> bool {
        self.resting && self.is_waiting()
    }

    pub fn end_rest(&mut self) -> bool {
        std::mem::take(&mut self.resting) && self.is_waiting()
    }
}

/// A request of the mailbox's own.
fn ours(ext_tag: u8, op: Op, buffer: Buffer) -> Request {
    Request {
        operation: Operation::of_request(&op),
        op,
        buffer,
        ext_tag,
        suppressed: true,
        ..Request::default()
    }
}

impl Mailbox {
    /// See [`EpExt::requests`].
    pub fn requests(&self) -> (u32, bool) {
        (self.outbound.posted, self.outbound.is_waiting())
    }

    /// Takes over a request of the consumer's.
    pub fn post(&mut self, request: Request, doomed: bool) {
        let attached = self.outbound.next_attached.take();
        self.outbound.posted += 1;
        self.outbound.backlog.push_back(Entry { request, attached, doomed });
    }

    /// The connection is over: puts the backlog where a flush finds it.
    pub fn give_up(&mut self, queue: &mut Requests) {
        self.outbound.counts.clear();
        self.outbound.backlog.drain(..).for_each(|entry| queue.push(entry.request, false));
    }

    /// A request has left the EP's queue. Returns what the consumer is to hear of, if anything. `resume` is called if
    /// the backlog can go on.
    pub fn finished(
        &mut self,
        mut finished: FinishedRequest,
        resume: impl FnOnce(),
    ) -> Option<FinishedRequest> {
        let (outbound, completion) = (&mut self.outbound, &mut finished.completion);
        match finished.ext_tag {
            NOTIFIED => outbound.notified = Some(*completion),
            RECORD => outbound
                .notified
                .iter_mut()
                .for_each(|transfer| transfer.fault = transfer.fault.or(completion.fault)),
            QUESTION => {
                let answer = u64::from_le(self.scratch.words(THEIR_TAKEN)[0].load(Acquire));
                let taken = answer.clamp(outbound.taken, outbound.written);
                (outbound.asking, outbound.resting) = (false, taken == outbound.taken);
                outbound.was_stuck &= outbound.resting;
                outbound.taken = taken;
                outbound.is_waiting().then(resume);
            }
            tag => {
                outbound.posted -= 1;
                // The consumer hears of the transfer in place of its notice, and of the first failure among the three.
                if let Some(transfer) = outbound.notified.take() {
                    let fault = transfer.fault.or(completion.fault);
                    let length = if fault.is_none() { transfer.length } else { 0 };
                    *completion = Completion { fault, length, value: (tag == NOTICE).into(), ..transfer };
                }
                return Some(finished);
            }
        }
        None
    }

    fn their(&self, word: usize) -> Remote {
        Remote { address: self.theirs.address.wrapping_add(word as u64 * 8), ..self.theirs }
    }

    /// Returns the record's place. After a Read it is fenced, or it could arrive while that is being served.
    fn write_record(&mut self, queue: &mut Requests, record: Record, fenced: bool) -> usize {
        let place = self.outbound.written as usize % RECORDS;
        let (source, sink) = (OUTBOX + place * RECORD_WORDS, INBOX + place * RECORD_WORDS);
        let words = self.scratch.words(source).iter().zip(record.encode(self.outbound.written));
        words.for_each(|(word, value)| word.store(value, Relaxed));
        self.outbound.written += 1;
        let op = Op::Write { remote: self.their(sink), immediate: None };
        let buffer = self.scratch.buffer(source, RECORD_WORDS as u32 * 8);
        queue.push(Request { fenced, awaited: true, ..ours(RECORD, op, buffer) }, false);
        place
    }

    /// Queues all that can go.
    fn release(&mut self, queue: &mut Requests) {
        loop {
            while self.outbound.has_place()
                && let Some((key, (writes, reads))) = self.outbound.counts.pop_first()
            {
                self.write_record(queue, Record::Count { key, writes, reads }, reads > 0);
            }
            let Outbound { backlog, counts, .. } = &self.outbound;
            let can_go = |entry: &Entry| match entry.attached {
                Some(_) => self.outbound.has_place(),
                None => counts.is_empty() || !entry.request.op.takes_recv(),
            };
            if !backlog.front().is_some_and(can_go) {
                break;
            }
            if let Some(entry) = self.outbound.backlog.pop_front() {
                self.release_entry(queue, entry);
            }
        }
        let outbound = &mut self.outbound;
        // Its LMR may be gone when its turn comes, so an adapter must check the key and not be handed the bytes.
        if let Some(newest) = outbound.backlog.back_mut() {
            newest.request.buffer.is_direct = false;
        }
        if outbound.written - outbound.taken >= RECORDS as u64 / 2 && !outbound.asking && !outbound.resting {
            outbound.asking = true;
            let (op, buffer) = (Op::Read { remote: self.their(TAKEN) }, self.scratch.buffer(THEIR_TAKEN, 8));
            queue.push(Request { suppressed: false, ..ours(QUESTION, op, buffer) }, false);
        }
    }

    fn release_entry(&mut self, queue: &mut Requests, Entry { mut request, attached, doomed }: Entry) {
        self.outbound.suppressed =
            if request.suppressed { self.outbound.suppressed.saturating_add(1) } else { 0 };
        let transfer = match request.op {
            Op::Write { remote, .. } => Some((remote, false)),
            Op::Read { remote } => Some((remote, true)),
            _ => None,
        };
        let Some(((remote, is_read), attached)) = transfer.zip(attached) else {
            if let (Some((remote, is_read)), true) = (transfer, self.agreed.contains(Features::COUNTS)) {
                let key = if request.buffer.length() == 0 { NO_KEY } else { remote.key };
                let (writes, reads) = self.outbound.counts.entry(key).or_default();
                *if is_read { reads } else { writes } += 1;
                request.awaited = !is_read;
            }
            self.outbound.messages = self.outbound.messages.wrapping_add(request.op.takes_recv().into());
            return queue.push(request, doomed);
        };
        let (&Request { suppressed, solicited, notifies, cookie, .. }, length) =
            (&request, request.buffer.length());
        let notice =
            Request { ext_tag: NOTICE, suppressed, solicited, notifies, cookie, ..Request::default() };
        queue.push(
            Request { ext_tag: NOTIFIED, suppressed: true, solicited: false, awaited: !is_read, ..request },
            doomed,
        );
        let message = self.outbound.messages;
        self.outbound.messages = message.wrapping_add(1);
        let place = self.write_record(queue, Record::Notice { message, is_read, remote, length }, is_read);
        let source = ATTACHED + place * ATTACHED_WORDS;
        self.scratch
            .words(source)
            .iter()
            .zip(attached.words)
            .for_each(|(word, value)| word.store(value, Relaxed));
        queue.push(Request { buffer: self.scratch.buffer(source, attached.length), ..notice }, false);
    }
}

impl<T: Transport> Device<T> {
    /// `dat_rudapl_post_write_notify` and `dat_rudapl_post_read_notify`.
    pub fn post_notified(
        &mut self,
        handle: Handle,
        dto: Dto<'_>,
        far: &DAT_RMR_TRIPLET,
        is_read: bool,
        attached: &[u8],
    ) -> Result<()> {
        let (qp, ep, compat) = (handle.index, self.host.eps.get(handle)?, self.host.compat);
        let attached = Attached::new(attached)?;
        let is_declined = ep.mailbox().is_some_and(|mailbox| !mailbox.agreed.contains(Features::NOTICES));
        ensure!(
            ep.config().attr.ext.target_completion && !(is_declined && ep.state() == EpState::Connected),
            Error::ModelNotSupported,
            "both ends need the EP attribute RUDAPL_TARGET_COMPLETION"
        );
        let (remote, flags) = (Remote::of(far), dto.flags & !DAT_COMPLETION_SOLICITED_WAIT_FLAG);
        let op = if is_read { Op::Read { remote } } else { Op::write(far) };
        let request = self.stage(handle, op, Dto { flags, ..dto }, 8)?;
        // The flag is for the notice.
        request.solicited = flags != dto.flags;
        match is_read {
            true => fit_read(compat, &mut request.buffer, &dto, far)?,
            false => fit_target(compat, request.buffer.length(), far)?,
        }
        self.host.eps[qp]
            .mailbox_mut()
            .into_iter()
            .for_each(|mailbox| mailbox.outbound.next_attached = Some(attached));
        self.submit(qp)
    }

    /// Hands the transport what can go of the EP's backlog.
    pub(in crate::ext) fn post_backlog(&mut self, qp: Qp) {
        let ep = &mut self.host.eps[qp];
        let (depth, state, false) = (ep.config().limits.requests, ep.state(), ep.is_ending()) else { return };
        let Some((EpExt { mailbox: Some(mailbox), .. }, requests)) = ep.ext_mut() else { return };
        let before = requests.len();
        mailbox.release(requests);
        let (is_stuck, has_new) = (mailbox.outbound.is_stuck(), requests.len() > before);
        // A verbs transport asks for a completion when half of its queue is suppressed requests. That queue is three
        // times as long as the consumer's, which would be full by then. So we ask when half of the consumer's is.
        let is_half_full = T::OFFLOADED && mailbox.outbound.take_suppressed(depth.div_ceil(2));
        let must_drain = is_half_full || requests.doomed().is_some() || state == EpState::DisconnectPending;
        if is_stuck && !std::mem::replace(&mut mailbox.outbound.was_stuck, true) {
            self.host.check_mailboxes_soon();
        } else if is_stuck {
            self.host.rearm();
        }
        if has_new {
            self.transport.posted(&mut self.host, qp);
        }
        if must_drain {
            self.transport.drain(&mut self.host, qp);
            self.host.after_requests(qp);
        }
    }
}
