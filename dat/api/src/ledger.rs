//! Owns each posted buffer until the provider has given it up.
//!
//! That happens in three ways only: the post is refused, its completion is dequeued, or its queue is
//! freed. No destructor of the program's is involved, so leaking a value cannot release a buffer early.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rudapl_abi::*;
use slab::Slab;

use crate::object::{Object, lock};
use crate::{Buffer, Error, Operation, PostError, Result};

/// A cookie is a slot below these bits and a serial number above, so a stale one matches nothing.
const SLOT_BITS: u32 = 24;

#[derive(Default)]
pub(crate) struct Ledger(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    slots: Slab<Posted>,
    serial: u64,
}

pub(crate) struct Posted {
    pub buffer: Buffer,
    pub operation: Operation,
    /// The length of its segment.
    pub length: usize,
    queue: QueueId,
    cookie: u64,
}

/// Names an EP or SRQ. Unlike a handle, it is never reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct QueueId(u64);

impl QueueId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A transfer that is about to be posted.
pub(crate) struct Transfer {
    pub buffer: Buffer,
    pub operation: Operation,
    pub length: usize,
}

impl Transfer {
    /// One that takes the buffer's contents.
    pub fn from(buffer: Buffer, operation: Operation) -> Self {
        Self { length: buffer.len(), buffer, operation }
    }

    pub fn recv(buffer: Buffer) -> Self {
        Self { length: buffer.capacity(), buffer, operation: Operation::Recv }
    }

    /// Enters the buffer for `queue`, and has `post` give its segment and cookie to `object`.
    pub fn post(
        self,
        object: &Object,
        queue: QueueId,
        post: impl FnOnce(&mut DAT_LMR_TRIPLET, DAT_DTO_COOKIE) -> Result<()>,
    ) -> Result<(), PostError> {
        let Self { buffer, operation, length } = self;
        let refuse = |error, buffer| Err(PostError { error, buffer });
        if let Err(error) = object.check_ia(&buffer.region.lmr.adapter) {
            return refuse(error, buffer);
        }
        if length > buffer.capacity() {
            return refuse(Error::Argument("the buffer is too small for the transfer"), buffer);
        }
        let (ledger, mut segment) = (&object.adapter.ledger, buffer.segment(length));
        // Before the post, since another thread may dequeue the completion at once.
        let cookie = {
            let mut entries = lock(&ledger.0);
            let slot = entries.slots.vacant_key() as u64;
            if slot >> SLOT_BITS != 0 {
                return refuse(Error::of("post", DAT_INSUFFICIENT_RESOURCES), buffer);
            }
            entries.serial += 1;
            let cookie = entries.serial << SLOT_BITS | slot;
            entries.slots.insert(Posted { buffer, operation, length, queue, cookie });
            cookie
        };
        post(&mut segment, DAT_CONTEXT { as_64: cookie }).or_else(|error| {
            // Should a provider both fail the call and complete the transfer, the completion has told of it.
            ledger.take(cookie).map_or(Ok(()), |posted| refuse(error, posted.buffer))
        })
    }
}

impl Ledger {
    /// For a completion. One that outlived its queue finds nothing.
    pub fn take(&self, cookie: u64) -> Option<Posted> {
        let slot = (cookie % (1 << SLOT_BITS)) as usize;
        let slots = &mut lock(&self.0).slots;
        (slots.get(slot)?.cookie == cookie).then(|| slots.remove(slot))
    }

    /// For a queue that has been freed. The caller drops the buffers, which calls the provider, unlocked.
    pub fn take_all(&self, queue: QueueId) -> Vec<Buffer> {
        let slots = &mut lock(&self.0).slots;
        let found: Vec<_> =
            slots.iter().filter(|(_, posted)| posted.queue == queue).map(|(slot, _)| slot).collect();
        found.into_iter().map(|slot| slots.remove(slot).buffer).collect()
    }
}

/// An empty transfer has no segment, since some devices read a length of 0 as 2 GiB.
pub(crate) fn segments(segment: &DAT_LMR_TRIPLET) -> DAT_COUNT {
    (segment.segment_length != 0).into()
}
