//! The target's side of a mailbox. It believes the peer about what was done, but not about where.

use std::sync::atomic::Ordering::{Acquire, Release};

use rudapl_abi::DAT_RUDAPL_MAX_ATTACHED;

use super::{Features, INBOX, Mailbox, RECORDS, TAKEN};
use crate::adapter::{Access, Ending, Fault, Operation, Qp};
use crate::device::Host;
use crate::error::Result;
use crate::event::Completion;
use crate::ext::mailbox::wire::{NO_KEY, Nonsense, RECORD_WORDS, Record};

/// A peer's Write or Read that has completed here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub is_read: bool,
    pub key: u32,
    /// In this process.
    pub address: u64,
    pub length: u32,
}

impl Mailbox {
    fn peek(&self) -> Result<Option<Record>, Nonsense> {
        let words = self.scratch.words(INBOX + self.taken as usize % RECORDS * RECORD_WORDS);
        // The transfer was placed before its record.
        let record = Record::decode(std::array::from_fn(|word| words[word].load(Acquire)), self.taken)?;
        // Any other could never be taken, and the notices behind it would pass for plain messages.
        let makes_sense = match record {
            Some(Record::Count { .. }) => self.agreed.contains(Features::COUNTS),
            Some(Record::Notice { message, .. }) => {
                self.agreed.contains(Features::NOTICES) && message.wrapping_sub(self.received) as i32 >= 0
            }
            None => true,
        };
        if makes_sense { Ok(record) } else { Err(Nonsense) }
    }

    fn advance(&mut self) {
        self.taken += 1;
        self.scratch.words(TAKEN)[0].store(self.taken.to_le(), Release);
    }
}

impl Host {
    /// Takes the counts that have arrived on any connection, and says whether there were any.
    #[inline(never)]
    pub(in crate::ext) fn take_all_counts(&mut self) -> bool {
        (0..self.ext.mailboxes.eps.len())
            .fold(false, |any, place| self.take_counts(self.ext.mailboxes.eps[place]) | any)
    }

    /// Takes the counts up to the next notice, which has to wait for its message.
    pub(in crate::ext) fn take_counts(&mut self, qp: Qp) -> bool {
        for taken in 0..RECORDS {
            let counts = |mailbox: &&mut Mailbox| mailbox.agreed.contains(Features::COUNTS);
            let Some(mailbox) = self.eps[qp].mailbox_mut().filter(counts) else { return false };
            match mailbox.peek() {
                Ok(Some(Record::Count { key, writes, reads })) => {
                    mailbox.advance();
                    self.count_transfers(qp, (key != NO_KEY).then_some(key), [writes, reads]);
                }
                Ok(_) => return taken > 0,
                Err(Nonsense) => {
                    self.refuse_record(qp);
                    return false;
                }
            }
        }
        true
    }

    fn refuse_record(&mut self, qp: Qp) {
        if self.eps[qp].state().is_open() && !self.is_ending(qp) {
            log::warn!("EP {qp}: the peer has written a record that makes no sense");
        }
        self.ended(qp, Ending::Violated);
    }

    /// A Recv has finished: returns the transfer that its message ends, if any. If the peer has broken the rules, the
    /// completion becomes a failure.
    pub(in crate::ext) fn notice_of(&mut self, completion: &mut Completion) -> Option<Notice> {
        let qp = completion.ep.index;
        let mut notice = if completion.fault.is_none() { self.take_notice(qp) } else { Ok(None) };
        // A program takes the length for that of attached bytes. After a Write with immediate data it is the Write's.
        let is_attached = completion.operation != Operation::RecvWriteImmediate
            && completion.length <= DAT_RUDAPL_MAX_ATTACHED as u32;
        if matches!(notice, Ok(Some(_))) && !is_attached {
            log::warn!(
                "EP {qp}: the peer has ended a notified transfer with something other than attached bytes"
            );
            self.ended(qp, Ending::Violated);
            notice = Err(Fault::BadResponse);
        }
        notice
            .inspect_err(|&fault| (completion.fault, completion.length) = (Some(fault), 0))
            .unwrap_or_default()
    }

    fn take_notice(&mut self, qp: Qp) -> Result<Option<Notice>, Fault> {
        self.take_counts(qp);
        let ep = &mut self.eps[qp];
        let Some(mailbox) = ep.mailbox_mut() else { return Ok(None) };
        let (number, agreed, record) = (mailbox.received, mailbox.agreed, mailbox.peek());
        mailbox.received = number.wrapping_add(1);
        let (is_read, remote, length) = match record {
            Ok(Some(Record::Notice { message, is_read, remote, length })) if message == number => {
                (is_read, remote, length)
            }
            Ok(_) => return Ok(None),
            Err(Nonsense) => {
                self.refuse_record(qp);
                return Err(Fault::BadResponse);
            }
        };
        mailbox.advance();
        let access = if is_read { Access::REMOTE_READ } else { Access::REMOTE_WRITE };
        let exposed = self.keys.exposed(remote.key).filter(|exposed| exposed.pz == ep.links().pz);
        let address = exposed.and_then(|exposed| exposed.locate(remote.address, length, access));
        let Some(address) = (length == 0).then_some(0).or(address) else {
            log::warn!(
                "EP {qp}: the peer reports a transfer of {length} bytes that {remote:x?} does not allow"
            );
            self.ended(qp, Ending::Violated);
            return Err(Fault::LocalProtection);
        };
        if agreed.contains(Features::COUNTS) {
            self.count_transfers(
                qp,
                (length > 0).then_some(remote.key),
                [u64::from(!is_read), u64::from(is_read)],
            );
        }
        Ok(Some(Notice { is_read, key: remote.key, address, length }))
    }
}
