//! The extensions: OpenFabrics' IB extensions, and our own (`docs/extensions.md`).
//!
//! The rest of core knows them only by the types in this file, which it stores and does not look into, and by the
//! methods in `hooks.rs`. `scripts/check-layers` keeps it so.

mod devices;
mod hooks;
mod ib_counters;
mod ib_rdma;
mod lmr_alloc;
mod mailbox;
mod multi_recv;
mod rma_counter;
mod scratch;
mod ud;

use std::sync::Arc;

use rudapl_abi::{
    DAT_RUDAPL_ATTR_MULTI_RECV, DAT_RUDAPL_ATTR_RMA_COUNTERS, DAT_RUDAPL_ATTR_TARGET_COMPLETION,
};
use slab::Slab;

pub use self::devices::Depths;
pub(crate) use self::hooks::{Change, QueueKind};
pub use self::mailbox::Notice;
use self::mailbox::{Features, Mailbox, Mailboxes};
use self::multi_recv::{Feeds, LargeSlots, Multi};
pub use self::multi_recv::{MultiRecv, Sink};
use self::rma_counter::{Bound, RmaCounters};
pub use self::rma_counter::{CounterWait, Reading};
use self::ud::Datagrams;
pub use self::ud::LookupEvent;
use crate::adapter::LookupId;
use crate::collections::Ticket;
use crate::ep::{Ep, EpOption};
use crate::event::Completion;
use crate::handle::{Handle, Issuer};

/// The attributes by which an EP asks for extensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExtAttr {
    pub target_completion: bool,
    pub rma_counters: bool,
    pub multi_recv: bool,
}

impl ExtAttr {
    pub(crate) fn options(&mut self) -> [EpOption<'_>; 3] {
        [
            (DAT_RUDAPL_ATTR_TARGET_COMPLETION, &mut self.target_completion),
            (DAT_RUDAPL_ATTR_RMA_COUNTERS, &mut self.rma_counters),
            (DAT_RUDAPL_ATTR_MULTI_RECV, &mut self.multi_recv),
        ]
        .map(|(name, is_on)| EpOption { name, off: c"FALSE", on: c"TRUE", is_on })
    }

    /// What the EP needs a mailbox for.
    fn features(self) -> Features {
        let flag = |is_on, feature| if is_on { feature } else { Features::empty() };
        flag(self.target_completion, Features::NOTICES) | flag(self.rma_counters, Features::COUNTS)
    }
}

/// Names receive buffers that an extension keeps for an EP or an SRQ: a place in [`DeviceExt::multis`].
pub(crate) type ExtQueue = usize;

/// What the extensions keep for an EP that uses any.
#[derive(Default)]
pub(crate) struct EpExt {
    /// From its connect or accept to the end of the connection, if its attributes call for one.
    mailbox: Option<Box<Mailbox>>,
    /// Its own multi-receive queue, or its SRQ's. Then its assigned Recvs are that queue's slots.
    multi: Option<ExtQueue>,
    owns_multi: bool,
    /// One of its messages was too large for a multi-receive buffer, so those behind it are dropped.
    is_overrun: bool,
    /// The place of its latest message among those that wait for a multi-receive buffer.
    last_arrived: Ticket,
    rma_counters: Bound,
}

impl Ep {
    /// For an EP that is known to use an extension.
    fn extended(&mut self) -> &mut EpExt {
        self.ext_mut().expect("the EP uses an extension").0
    }

    fn mailbox(&self) -> Option<&Mailbox> {
        self.ext()?.mailbox.as_deref()
    }

    fn mailbox_mut(&mut self) -> Option<&mut Mailbox> {
        self.ext_mut()?.0.mailbox.as_deref_mut()
    }

    fn multi(&self) -> Option<ExtQueue> {
        self.ext()?.multi
    }

    fn own_multi(&self) -> Option<ExtQueue> {
        self.ext()?.own_buffers()
    }
}

/// What the extensions keep for a device.
pub(crate) struct DeviceExt {
    depths: Depths,
    multis: Slab<Multi>,
    feeds: Feeds,
    large_slots: LargeSlots,
    mailboxes: Mailboxes,
    rma_counters: RmaCounters,
    datagrams: Datagrams,
}

impl DeviceExt {
    pub fn new(issuer: &Arc<dyn Issuer>) -> Self {
        let (depths, multis, feeds, large_slots, mailboxes, datagrams) = Default::default();
        Self {
            depths,
            multis,
            feeds,
            large_slots,
            mailboxes,
            rma_counters: RmaCounters::new(issuer),
            datagrams,
        }
    }
}

/// The extensions' events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExtEvent {
    /// A message at `address` in a buffer of the multi-receive `queue`, or a notice, or both.
    Message {
        completion: Completion,
        queue: Handle,
        address: u64,
        notice: Option<Notice>,
    },
    /// The end of a multi-receive buffer. The length is how much of it has been used.
    Release {
        completion: Completion,
        queue: Handle,
        address: u64,
        messages: u64,
    },
    Lookup(Box<LookupEvent>),
}

/// What an extension leaves to the device, because it takes the transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ExtAction {
    /// More of this EP's mailbox's backlog can be posted.
    PostBacklog(Handle),
    /// More messages can arrive at this EP's or SRQ's multi-receive queue.
    Refill(Handle),
    FreeRoute(u64),
    TimeOutLookup(LookupId),
}
