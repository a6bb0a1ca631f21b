//! The endpoint (EP): one end of a connection, with a queue of requests and a queue of Recvs.
//!
//! [`Ep`] has the rules that concern the EP alone. Those that also involve its EVDs, its SRQ or the transport are in
//! `device/`. IDs such as EP-2 name the rules in `spec-notes/`. A parameter called `argument` is the position of a value
//! in the C call, which DAT puts in the subtype of an error.
//!
//! | File | Has |
//! |---|---|
//! | `attr.rs`, `modify.rs` | The attributes, and what may change in which state |
//! | `state.rs` | The states, from a connect or accept to the end of the connection |
//! | `requests.rs` | Sends, RDMA Writes, RDMA Reads and binds, from post to completion |
//! | `recvs.rs` | Recvs likewise, and the high watermarks |
//! | `undelivered.rs` | How long a peer's last Sends wait for a Recv after it has left |

mod attr;
mod modify;
mod recvs;
mod requests;
mod state;
mod undelivered;

use rudapl_abi::{
    DAT_COMPLETION_FLAGS, DAT_LMR_TRIPLET, DAT_RESOURCE_MEMORY, DAT_SERVICE_TYPE_RC, DCNT_EP_ALL_COUNTERS,
};

pub use self::attr::{EpAttr, EpOption};
pub(crate) use self::attr::{KNOWN_QOS, Limits};
pub use self::modify::EpChange;
pub(crate) use self::recvs::Recv;
use self::recvs::Recvs;
pub(crate) use self::requests::{FinishedRequest, Requests, fit_read, fit_target};
use self::state::Connection;
pub use self::state::EpState;
pub(crate) use self::state::{Disconnect, Ended};
pub use self::undelivered::BRIEF_RECV_TIMEOUT;
pub(crate) use self::undelivered::{Receiving, Undelivered};
use crate::adapter::{Operation, Zone};
use crate::error::{Error, Result, ensure, refused};
use crate::event::{EvdRef, Notification};
use crate::ext::EpExt;
use crate::handle::Handle;

/// The error of a post to a queue that is full. `limit` names the attribute that gives its `depth`, for the log.
pub(crate) fn queue_full(limit: &str, depth: u32) -> Error {
    let full = Error::InsufficientResources(DAT_RESOURCE_MEMORY);
    refused!(full, "the queue is full: {depth} posts are outstanding, which is the EP's {limit}")
}

/// Checks that a post has at `most` so many segments. `limit` names the attribute that says so, for the log.
#[inline]
pub(crate) fn check_segment_count(segments: &[DAT_LMR_TRIPLET], limit: &str, most: u32) -> Result<()> {
    let count = segments.len();
    ensure!(
        count <= most as usize,
        Error::InvalidParameter(2),
        "num_segments is {count}, and {limit} allows {most}"
    );
    Ok(())
}

/// The objects that an EP uses. Any may be null (EP-2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpLinks {
    pub pz: Handle,
    pub recv_evd: Handle,
    pub request_evd: Handle,
    pub connect_evd: EvdRef,
    pub srq: Handle,
}

/// What `dat_ep_query` and `dat_ep_get_status` report.
#[derive(Clone, Copy, Debug)]
pub struct EpInfo {
    pub state: EpState,
    pub links: EpLinks,
    pub attr: EpAttr,
    /// The two addresses are pointers to `sockaddr`s that the consumer may keep.
    pub local_address: usize,
    pub local_qual: u64,
    pub remote_address: usize,
    pub remote_qual: u64,
    /// No Recv is outstanding (EP-6).
    pub recv_idle: bool,
    /// No request is outstanding.
    pub request_idle: bool,
}

/// The arguments that every post of a data transfer operation (DTO) has.
#[derive(Clone, Copy)]
pub struct Dto<'a> {
    pub segments: &'a [DAT_LMR_TRIPLET],
    pub cookie: u64,
    pub flags: DAT_COMPLETION_FLAGS,
}

/// All that the consumer chooses about an EP, once it has been checked.
#[derive(Clone, Copy, Default)]
pub(crate) struct EpConfig {
    pub links: EpLinks,
    pub attr: EpAttr,
    pub limits: Limits,
    /// The transport's protection domain for `links.pz`.
    pub zone: Option<Zone>,
}

impl EpConfig {
    /// Its two streams of completions: the EVD of each, and which of its completions notify.
    pub fn streams(&self) -> [(Handle, Notification); 2] {
        let Self { links, limits, .. } = self;
        [(links.recv_evd, limits.recv_notification), (links.request_evd, limits.request_notification)]
    }
}

/// What the short cuts may do on an EP. One that [is not plain](Ep::is_plain) has no room and null EVDs here. So a short
/// cut that tests for room, or for the right EVD, has tested that the EP is plain too.
#[derive(Clone, Copy, Default)]
struct ShortCuts {
    is_plain: bool,
    /// How many entries each queue can hold, within the EP's limit and without growing.
    requests: usize,
    recvs: usize,
    request_evd: Handle,
    recv_evd: Handle,
}

// What every transfer uses comes first, in as few cache lines as it can.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Ep {
    handle: Handle,
    short_cuts: ShortCuts,
    requests: Requests,
    recvs: Recvs,
    config: EpConfig,
    /// The statistics: counter `n` is in `[n % 2][n / 2]`. A count of transfers and that of their bytes are kept apart,
    /// or the compiler would change them with slower vector instructions.
    counters: [[u64; DCNT_EP_ALL_COUNTERS as usize / 2]; 2],
    state: EpState,
    /// What the extensions keep for it, if it uses any. Nothing here looks inside.
    ext: Option<Box<EpExt>>,
    connection: Connection,
}

impl Ep {
    pub fn new(handle: Handle, config: EpConfig) -> Self {
        Self { handle, config, recvs: Recvs::new(&config), ..Self::default() }
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn config(&self) -> &EpConfig {
        &self.config
    }

    pub fn links(&self) -> &EpLinks {
        &self.config.links
    }

    pub fn state(&self) -> EpState {
        self.state
    }

    pub fn has_srq(&self) -> bool {
        self.config.links.srq != Handle::NULL
    }

    /// Whether its service type is the reliable connection, which is the only one that DAT itself defines.
    pub fn is_rc(&self) -> bool {
        self.config.attr.service_type == DAT_SERVICE_TYPE_RC
    }

    /// Whether its posts and completions concern nothing but its two queues and its EVDs. Nearly all traffic is on
    /// such EPs, and only they may take the short cuts in `device/short_cuts.rs`.
    pub fn is_plain(&self) -> bool {
        self.short_cuts.is_plain
    }

    /// Whether it is plain, and its requests complete on `evd`.
    #[inline(always)]
    pub fn is_plain_for_requests_on(&self, evd: Handle) -> bool {
        self.short_cuts.request_evd.serial == evd.serial
    }

    /// Likewise for its Recvs.
    #[inline(always)]
    pub fn is_plain_for_recvs_on(&self, evd: Handle) -> bool {
        self.short_cuts.recv_evd.serial == evd.serial
    }

    /// Must be called after any change to what it reads, which includes the growth of a queue.
    fn update_short_cuts(&mut self) {
        let is_plain = self.state == EpState::Connected
            && !self.is_ending()
            && !self.requests.has_bind_or_doomed()
            && !self.has_watermarks()
            && self.ext.is_none();
        let EpConfig { links: EpLinks { request_evd, recv_evd, .. }, limits, .. } = self.config;
        let (requests, recvs) = (self.requests.room(limits.requests), self.recvs().room(limits.recvs));
        self.short_cuts = if is_plain {
            ShortCuts { is_plain, requests, recvs, request_evd, recv_evd }
        } else {
            ShortCuts::default()
        };
    }

    /// `dat_ep_query`. The caller supplies what the EP alone does not know.
    pub fn query(&mut self, local_address: usize, recv_idle: bool, request_idle: bool) -> EpInfo {
        self.requests.note_query();
        let (EpConfig { links, attr, .. }, &Connection { local_qual, remote, ref c_address, .. }) =
            (self.config, &self.connection);
        let (remote_address, remote_qual) =
            remote.map_or((0, 0), |(_, qualifier)| (c_address.as_c().address, qualifier));
        EpInfo {
            state: self.state,
            links,
            attr,
            local_address,
            local_qual,
            remote_address,
            remote_qual,
            recv_idle,
            request_idle,
        }
    }

    /// Adds to one of the statistics, which is a `DCNT_EP_` value.
    #[inline(always)]
    pub fn count(&mut self, counter: u32, amount: u32) {
        self.counters[counter as usize % 2][counter as usize / 2] += u64::from(amount);
    }

    /// Counts a request that has been posted, or a message that has arrived.
    #[inline(always)]
    fn count_transfer(&mut self, operation: Operation, length: u32) {
        let Some((counter, has_bytes)) = operation.counter() else { return };
        self.count(counter, 1);
        if has_bytes {
            self.count(counter + 1, length);
        }
    }

    /// One of the statistics.
    pub fn counter(&self, counter: u32) -> u64 {
        self.counters[counter as usize % 2][counter as usize / 2]
    }

    /// The statistics, in the order of their numbers.
    pub fn counters_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let [even, odd] = &mut self.counters;
        even.iter_mut().zip(odd).flat_map(|(even, odd)| [even, odd])
    }

    pub fn ext(&self) -> Option<&EpExt> {
        self.ext.as_deref()
    }

    /// Also gives the queue of requests, to which an extension may add its own.
    pub fn ext_mut(&mut self) -> Option<(&mut EpExt, &mut Requests)> {
        Some((self.ext.as_deref_mut()?, &mut self.requests))
    }

    pub fn replace_ext(&mut self, ext: Option<Box<EpExt>>) -> Option<Box<EpExt>> {
        let old = std::mem::replace(&mut self.ext, ext);
        self.update_short_cuts();
        old
    }
}
