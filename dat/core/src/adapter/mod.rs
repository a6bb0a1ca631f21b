//! The values that core and an adapter exchange. They know nothing of DAT's objects.

mod buffer;
mod capabilities;
mod connection;
mod registrar;
mod work;

use rudapl_abi::{DAT_INVALID_ADDRESS_UNSUPPORTED, DAT_NO_SUBTYPE};

pub use self::buffer::{Buffer, Segment, Source};
pub use self::capabilities::Capabilities;
pub use self::connection::{Close, Ending, Incoming, QueueSpec};
pub use self::registrar::{Access, Allocated, Range, Registrar, Registration, Scope, Window, Zone};
pub use self::work::{
    Arrival, Bind, Claim, Destination, Fault, Op, Operation, Plain, Remote, Request, Success,
};
use crate::error::Error;

/// Names an endpoint to the transport. Small and dense; reused once [`Transport::close`](crate::Transport::close) has returned.
pub type Qp = u32;
/// Names a shared receive queue to the transport. Small and dense.
pub type SrqId = u32;
/// Names a service point to the transport. Small and dense.
pub type ListenerId = u32;
/// The transport's name for a connection request that waits for an answer.
pub type RequestId = u64;
/// Names one address lookup of a datagram endpoint. Never reused.
pub type LookupId = u64;

/// Why a transport cannot do what was asked. It logs the true cause itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Memory, descriptors or an adapter limit ran out. Freeing something may help.
    #[error("out of resources")]
    Resources,
    /// The adapter lacks the feature.
    #[error("not supported")]
    Unsupported,
    /// Somebody else listens there.
    #[error("port in use")]
    PortInUse,
    /// This process may not listen on that port.
    #[error("port not allowed")]
    PortDenied,
    /// The adapter cannot use that network address.
    #[error("unusable address")]
    Address,
    /// The range is not mapped with the access asked for.
    #[error("unusable memory")]
    Memory,
}

impl Refusal {
    /// The DAT error of a call that needed the transport to `act`. `resource` is the subtype of what was to be made.
    #[cold]
    pub(crate) fn refuse(self, act: impl std::fmt::Display, resource: u32) -> Error {
        let error = match self {
            Self::Resources => Error::InsufficientResources(resource),
            Self::Unsupported => Error::ModelNotSupported,
            Self::PortInUse => Error::ConnQualInUse,
            Self::PortDenied => Error::PrivilegesViolation(DAT_NO_SUBTYPE),
            Self::Address => Error::InvalidAddress(DAT_INVALID_ADDRESS_UNSUPPORTED),
            Self::Memory => Error::InvalidParameter(3),
        };
        error.because(format_args!("the adapter cannot {act}: {self}"))
    }
}
