//! Events, and the two objects that the consumer gets them from: the EVD and the CNO.

mod cno;
mod evd;
mod queue;

use rudapl_abi::{DAT_ASYNC_ERROR_EP_BROKEN, DAT_EP_TRANSFER_TO_ERROR, DAT_EVENT_NUMBER, DAT_SERVICE_TYPE};

pub use self::cno::{Agent, Cno, Proxy, Signal};
pub use self::evd::{Evd, EvdInfo, EvdRef, MAX_EVD_QLEN};
pub(crate) use self::evd::{Notification, Overflow};
use crate::adapter::{Fault, Operation};
use crate::c_bytes::CSlice;
use crate::ext::ExtEvent;
use crate::handle::Handle;

/// One event. The provider turns it into a `DAT_EVENT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Dto(Completion),
    Bind {
        rmr: Handle,
        cookie: u64,
        fault: Option<Fault>,
    },
    /// A connection request, from an EP of this service type.
    Request {
        sp: Handle,
        cr: Handle,
        qualifier: u64,
        local_address: usize,
        service_type: DAT_SERVICE_TYPE,
    },
    Connection {
        number: DAT_EVENT_NUMBER,
        ep: Handle,
        data: CSlice,
    },
    Async {
        number: DAT_EVENT_NUMBER,
        object: Handle,
        reason: u32,
    },
    Software(usize),
    Ext(ExtEvent),
}

impl Event {
    /// The event that says that an EP will take no more buffers of its SRQ (SRQ-22). It is verbs' "last WQE reached".
    /// An EP without an SRQ gets the same one when its peer breaks the rules (DTO-16).
    pub(crate) fn last_buffer(ep: Handle) -> Self {
        Self::Async { number: DAT_ASYNC_ERROR_EP_BROKEN, object: ep, reason: DAT_EP_TRANSFER_TO_ERROR }
    }

    /// The completion in it, if it ends a request or a Recv that the consumer has posted.
    pub(crate) fn posted_completion(&self) -> Option<&Completion> {
        match self {
            Self::Dto(completion) => Some(completion),
            Self::Ext(event) => event.posted_completion(),
            _ => None,
        }
    }

    /// The EP, if this is an [`Event::last_buffer`].
    pub(crate) fn last_buffer_of(&self) -> Option<Handle> {
        let &Self::Async { object, .. } = self else { return None };
        (*self == Self::last_buffer(object)).then_some(object)
    }
}

/// What has to be done for a device after its lock has been let go.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// A wait on this object may be over.
    Wake(Handle),
    /// Call a CNO's agent (CNO-8).
    Call { agent: Agent, evd: Handle },
    /// Give the message to [`Device::receive`](crate::Device::receive) of the device that has the object `to`.
    Tell { to: Handle, message: Relayed },
    /// Whoever sleeps on [`Device::arm`](crate::Device::arm) must wake and ask again.
    Rearm,
    /// Give this key to [`Device::revoked`](crate::Device::revoked) of the IA's other devices. This one is done *before* letting go of the
    /// lock, since the event that tells of it is queued already (DEV-6).
    Revoked(u32),
}

/// What a device tells another, of any IA, whose EVD it uses for connection events or asynchronous events.
#[derive(Debug, PartialEq, Eq)]
pub enum Relayed {
    /// To the EVD: queue this event.
    Event(Event),
    /// To the EVD: it has one user fewer.
    Release,
    /// To the EVD: this EP has been freed, and its `Event::last_buffer` goes with it.
    Withdraw(Handle),
    /// To the EVD: this EP wants to know how the program is using it.
    QueryActivity(Handle),
    /// To the EP: the answer.
    Activity(Activity),
}

impl Relayed {
    /// Whether it has to arrive before the consumer's call returns. The others only have to arrive in order.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::Release | Self::Withdraw(_))
    }
}

/// What shows whether the program is asking for the events of an EVD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    /// How often it has been polled or waited on.
    pub(crate) calls: u64,
    /// A thread waits on it now, or its CNO stands ready to tell of its next event.
    pub(crate) is_awaited: bool,
}

/// The end of a transfer (DTO-12).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub ep: Handle,
    /// The SRQ whose buffer this is, or null.
    pub srq: Handle,
    pub cookie: u64,
    pub length: u32,
    /// Of a Recv, the value that came with the message, such as the key that it has invalidated. Of a Write or a Read, 1 if
    /// it has used up one of the peer's Recvs, as a Send does. Only an extension makes it do that.
    pub value: u32,
    pub operation: Operation,
    pub fault: Option<Fault>,
}

impl Completion {
    /// Whether it is a request's, and stands for a message to the peer.
    pub(crate) fn is_message(&self) -> bool {
        self.operation == Operation::Send
            || (matches!(self.operation, Operation::Write | Operation::Read) && self.value != 0)
    }
}
