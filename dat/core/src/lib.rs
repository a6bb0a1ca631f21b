//! DAT's objects and their rules. `docs/architecture.md` has a map.
//!
//! A provider implements [`Transport`] and [`Registrar`], and reaches core through [`Host`]. There are no sockets,
//! threads or clocks here: time is an argument. Comments cite the rules in `spec-notes/` by their IDs.
//!
//! Each layer uses only those before it:
//!
//! 1. `error`, `handle`, `table`, `compat`, `c_bytes` and `collections` are the basics.
//! 2. `adapter` has the values that core and a transport exchange.
//! 3. `memory`, `event`, `sp`, `ep` and `srq` are DAT's objects, each with its own rules.
//! 4. `device` finds those objects, and joins them to each other and to the transport.
//! 5. `ext` has the extensions. The layers before it know only the types in `ext/mod.rs` and the hooks in `ext/hooks.rs`.

#![forbid(unsafe_code)]

mod adapter;
#[doc(hidden)]
mod c_bytes;
mod collections;
mod compat;
mod device;
#[doc(hidden)]
mod ep;
mod error;
#[doc(hidden)]
mod event;
#[doc(hidden)]
mod ext;
mod handle;
#[doc(hidden)]
mod memory;
#[doc(hidden)]
mod sp;
#[doc(hidden)]
mod srq;
mod table;

pub use adapter::{
    Access, Allocated, Arrival, Bind, Buffer, Capabilities, Claim, Close, Destination, Ending, Fault,
    Incoming, ListenerId, LookupId, Op, Plain, Qp, QueueSpec, Range, Refusal, Registrar, Registration,
    Remote, Request, RequestId, Scope, Segment, Source, SrqId, Success, Window, Zone,
};
pub use device::{Armed, Host, Transport};
pub use ep::BRIEF_RECV_TIMEOUT;
pub use rudapl_stat::RouteInfo;
// These are for `rudapl-provider` alone.
#[doc(hidden)]
pub use {
    adapter::Operation,
    c_bytes::CSlice,
    compat::Compat,
    device::{AsyncEvd, Device, MAX_OBJECTS},
    ep::{Dto, EpAttr, EpChange, EpInfo, EpLinks, EpOption, EpState},
    error::{Error, NOTE_REASON, Result, check_mask},
    event::{
        Activity, Agent, Cno, Completion, Effect, Evd, EvdInfo, EvdRef, Event, MAX_EVD_QLEN, Proxy, Relayed,
        Signal,
    },
    ext::{CounterWait, Depths, ExtAttr, ExtEvent, LookupEvent, MultiRecv, Notice, Reading, Sink},
    handle::{Handle, Issuer, Kind},
    memory::{Freed, LmrInfo, LmrSource, Memory, RmrInfo},
    sp::{CrInfo, SpInfo, fold_qualifier},
    srq::{SrqEpInfo, SrqInfo},
};
