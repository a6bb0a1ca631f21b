//! Requests as a transport reads them, and the outcomes of transfers as it reports them.

use rudapl_abi::{
    DAT_DTO_BIND_MW, DAT_DTO_RDMA_READ, DAT_DTO_RDMA_WRITE, DAT_DTO_RECEIVE, DAT_DTO_RECEIVE_WITH_INVALIDATE,
    DAT_DTO_SEND, DAT_IB_DTO_CMP_SWAP, DAT_IB_DTO_FETCH_ADD, DAT_IB_DTO_RDMA_WRITE_IMMED,
    DAT_IB_DTO_RECV_IMMED, DAT_IB_DTO_RECV_MSG_IMMED, DAT_IB_DTO_RECV_UD, DAT_IB_DTO_SEND_UD,
    DAT_IB_SERVICE_TYPE_UD, DAT_RMR_TRIPLET, DAT_SERVICE_TYPE, DAT_SERVICE_TYPE_RC, DCNT_EP_POST_CMP_SWAP,
    DCNT_EP_POST_FETCH_ADD, DCNT_EP_POST_READ, DCNT_EP_POST_SEND, DCNT_EP_POST_SEND_UD, DCNT_EP_POST_WRITE,
    DCNT_EP_POST_WRITE_IMM, DCNT_EP_RECV, DCNT_EP_RECV_IMM, DCNT_EP_RECV_RDMA_IMM, DCNT_EP_RECV_UD,
};

use super::{Buffer, Qp, Range, Registration, Source, Window};

/// A peer's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    #[inline]
    pub(crate) fn of(triplet: &DAT_RMR_TRIPLET) -> Self {
        Self { address: triplet.virtual_address, key: triplet.rmr_context }
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    /// The transport's name for the route to an adapter. Not 0. Any datagram endpoint of the device may use it.
    pub route: u64,
    /// The endpoint at that adapter.
    pub qpn: u32,
}

/// A window bind.
#[derive(Clone, Copy, Debug)]
pub struct Bind {
    /// The window; it may have been freed since the post, which fails the bind.
    pub window: Window,
    /// From [`Registrar::next_key`](crate::Registrar::next_key).
    pub key: u32,
    /// The registration that holds the range; `None` unbinds.
    pub region: Option<Registration>,
    /// The range, its address counted like a segment's.
    pub range: Range,
}

/// What a request does. Its length is its buffer's.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Op {
    Send {
        invalidate: Option<u32>,
    },
    Write {
        remote: Remote,
        immediate: Option<u32>,
    },
    Read {
        remote: Remote,
    },
    /// The buffer takes the 8 bytes that were there before.
    FetchAdd {
        remote: Remote,
        add: u64,
    },
    /// The buffer takes the 8 bytes that were there before.
    CompareSwap {
        remote: Remote,
        compare: u64,
        swap: u64,
    },
    /// Later requests must not start before it has taken effect.
    Bind(Box<Bind>),
    SendTo(Destination),
}

impl Default for Op {
    fn default() -> Self {
        Self::Send { invalidate: None }
    }
}

impl Op {
    /// An RDMA Write as DAT has it.
    #[inline(always)]
    pub(crate) fn write(target: &DAT_RMR_TRIPLET) -> Self {
        Self::Write { remote: Remote::of(target), immediate: None }
    }

    /// Whether it uses one of the peer's Recvs.
    #[inline]
    pub fn takes_recv(&self) -> bool {
        matches!(self, Self::Send { .. } | Self::Write { immediate: Some(_), .. })
    }

    /// Which of DAT's three requests it is, or is checked like.
    pub(crate) fn class(&self) -> Operation {
        match self {
            Self::Send { .. } | Self::SendTo(_) => Operation::Send,
            Self::Write { .. } | Self::Bind(_) => Operation::Write,
            Self::Read { .. } | Self::FetchAdd { .. } | Self::CompareSwap { .. } => Operation::Read,
        }
    }

    /// That of the EPs which can post it.
    pub(crate) fn service_type(&self) -> DAT_SERVICE_TYPE {
        if matches!(self, Self::SendTo(_)) { DAT_IB_SERVICE_TYPE_UD } else { DAT_SERVICE_TYPE_RC }
    }
}

/// One entry of a request queue.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Request {
    /// What to do.
    pub op: Op,
    /// The local source or sink.
    pub buffer: Buffer,
    /// Start only when earlier Reads and atomics have finished.
    pub fenced: bool,
    /// A Send, or a Write with immediate data, that wakes a receiver who waits for solicited ones.
    pub solicited: bool,
    /// A Write that the peer's provider is to hear of. Unless offloaded, a small one must wake the peer.
    pub awaited: bool,
    /// It is 0 for the consumer's requests. An extension marks its own with it.
    pub(crate) ext_tag: u8,
    /// Nobody waits to hear of its success.
    pub suppressed: bool,
    /// Its success ends a wait on the EVD (EVD-14).
    pub(crate) notifies: bool,
    /// What its completion will call `op`.
    pub(crate) operation: Operation,
    pub(crate) cookie: u64,
}

impl Request {
    /// Sets `op`, and `operation` to match.
    #[inline(always)]
    pub(crate) fn set_op(&mut self, op: Op) {
        (self.operation, self.op) = (Operation::of_request(&op), op);
    }
}

/// The kind of a completed transfer; the values of `DAT_DTOS` and `DAT_IB_DTOS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Operation {
    #[default]
    Send = DAT_DTO_SEND as u8,
    Write = DAT_DTO_RDMA_WRITE as u8,
    Read = DAT_DTO_RDMA_READ as u8,
    Recv = DAT_DTO_RECEIVE as u8,
    RecvInvalidate = DAT_DTO_RECEIVE_WITH_INVALIDATE as u8,
    Bind = DAT_DTO_BIND_MW as u8,
    WriteImmediate = DAT_IB_DTO_RDMA_WRITE_IMMED as u8,
    RecvWriteImmediate = DAT_IB_DTO_RECV_IMMED as u8,
    FetchAdd = DAT_IB_DTO_FETCH_ADD as u8,
    CompareSwap = DAT_IB_DTO_CMP_SWAP as u8,
    RecvSendImmediate = DAT_IB_DTO_RECV_MSG_IMMED as u8,
    SendDatagram = DAT_IB_DTO_SEND_UD as u8,
    RecvDatagram = DAT_IB_DTO_RECV_UD as u8,
}

impl Operation {
    #[inline]
    pub(crate) fn is_recv(self) -> bool {
        matches!(
            self,
            Self::Recv
                | Self::RecvInvalidate
                | Self::RecvWriteImmediate
                | Self::RecvSendImmediate
                | Self::RecvDatagram
        )
    }

    /// The EP's counter of such transfers, and whether the next one counts their bytes.
    #[inline(always)]
    pub(crate) fn counter(self) -> Option<(u32, bool)> {
        Some(match self {
            Self::Send => (DCNT_EP_POST_SEND, true),
            Self::Write => (DCNT_EP_POST_WRITE, true),
            Self::Read => (DCNT_EP_POST_READ, true),
            Self::Recv | Self::RecvInvalidate => (DCNT_EP_RECV, true),
            Self::WriteImmediate => (DCNT_EP_POST_WRITE_IMM, true),
            Self::RecvWriteImmediate => (DCNT_EP_RECV_RDMA_IMM, true),
            Self::RecvSendImmediate => (DCNT_EP_RECV_IMM, true),
            Self::SendDatagram => (DCNT_EP_POST_SEND_UD, true),
            Self::RecvDatagram => (DCNT_EP_RECV_UD, true),
            Self::FetchAdd => (DCNT_EP_POST_FETCH_ADD, false),
            Self::CompareSwap => (DCNT_EP_POST_CMP_SWAP, false),
            Self::Bind => return None,
        })
    }

    #[inline]
    pub(crate) fn of_request(op: &Op) -> Self {
        match op {
            Op::Send { .. } => Self::Send,
            Op::Write { immediate: None, .. } => Self::Write,
            Op::Write { .. } => Self::WriteImmediate,
            Op::Read { .. } => Self::Read,
            Op::FetchAdd { .. } => Self::FetchAdd,
            Op::CompareSwap { .. } => Self::CompareSwap,
            Op::Bind(_) => Self::Bind,
            Op::SendTo(_) => Self::SendDatagram,
        }
    }

    /// Also gives the immediate data or the invalidated key.
    #[inline]
    pub(crate) fn of_arrival(arrival: Arrival) -> (Self, u32) {
        match arrival {
            Arrival::Send => (Self::Recv, 0),
            Arrival::Invalidate(key) => (Self::RecvInvalidate, key),
            Arrival::SendImmediate(value) => (Self::RecvSendImmediate, value),
            Arrival::WriteImmediate(value) => (Self::RecvWriteImmediate, value),
            Arrival::Datagram => (Self::RecvDatagram, 0),
        }
    }
}

/// A Send, or a Write to `remote`, of one segment and with no other flag, while it is being posted.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Plain {
    pub source: Source,
    /// See [`Buffer::is_direct`].
    pub is_direct: bool,
    pub remote: Option<Remote>,
    pub suppressed: bool,
}

/// How a transfer failed, in the order of `DAT_DTO_COMPLETION_STATUS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Fault {
    Flushed = 1,
    LocalLength,
    LocalEp,
    LocalProtection,
    BadResponse,
    RemoteAccess,
    RemoteResponder,
    Transport,
    ReceiverNotReady,
    PartialPacket,
    BindFailed,
}

/// What consumed a Recv.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A Send.
    Send,
    /// A Send that revoked this key.
    Invalidate(u32),
    /// A Send with immediate data.
    SendImmediate(u32),
    /// An RDMA Write with immediate data; the length is the Write's.
    WriteImmediate(u32),
    /// A datagram; the length counts the 40 bytes in front of it.
    Datagram,
}

/// An ordinary completion of an adapter's, which [`Transport::poll_now`](crate::Transport::poll_now) offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the arguments of the methods named")]
pub enum Success {
    /// Stands for [`Host::completed`](crate::Host::completed) of the oldest request alone.
    Request { qp: Qp },
    /// A Send has arrived. Stands for [`Host::taken`](crate::Host::taken) if there is a `token`, and then for
    /// [`Host::received`](crate::Host::received).
    Recv { qp: Qp, token: Option<u32>, length: u32 },
}

/// The answer to [`Host::claim`](crate::Host::claim).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// [`Host::recv_buffer`](crate::Host::recv_buffer) is the message's.
    Ready,
    /// There is no buffer. [`Transport::recv_posted`](crate::Transport::recv_posted) tells when to ask again.
    Wait,
    /// There never will be one. Core breaks the connection; the sender should see [`Fault::RemoteResponder`].
    Refused,
}
