//! An EP's attributes, and the limits that follow from them.

use std::ffi::CStr;

use rudapl_abi::{
    DAT_COMPLETION_BARRIER_FENCE_FLAG, DAT_COMPLETION_DEFAULT_FLAG, DAT_COMPLETION_EVD_THRESHOLD_FLAG,
    DAT_COMPLETION_FLAGS, DAT_COMPLETION_SOLICITED_WAIT_FLAG, DAT_COMPLETION_SUPPRESS_FLAG,
    DAT_COMPLETION_UNSIGNALLED_FLAG, DAT_COUNT, DAT_QOS, DAT_QOS_BEST_EFFORT, DAT_RUDAPL_ATTR_SRQ_POST,
    DAT_RUDAPL_ATTR_WATERMARK, DAT_SERVICE_TYPE, DAT_SERVICE_TYPE_RC, DAT_WATERMARK_INFINITE,
};

use super::EpLinks;
use crate::adapter::Capabilities;
use crate::compat::Compat;
use crate::error::{Error, Result, count_in, ensure};
use crate::event::Notification;
use crate::ext::ExtAttr;
use crate::handle::Handle;

/// `DAT_EP_ATTR`, as the consumer gave it (EP-3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpAttr {
    pub service_type: DAT_SERVICE_TYPE,
    pub max_message_size: u32,
    pub max_rdma_size: u32,
    pub qos: DAT_QOS,
    pub recv_completion_flags: DAT_COMPLETION_FLAGS,
    pub request_completion_flags: DAT_COMPLETION_FLAGS,
    pub max_recv_dtos: DAT_COUNT,
    pub max_request_dtos: DAT_COUNT,
    pub max_recv_iov: DAT_COUNT,
    pub max_request_iov: DAT_COUNT,
    pub max_rdma_read_in: DAT_COUNT,
    pub max_rdma_read_out: DAT_COUNT,
    pub srq_soft_hw: DAT_COUNT,
    pub max_rdma_read_iov: DAT_COUNT,
    pub max_rdma_write_iov: DAT_COUNT,
    /// `RUDAPL_SRQ_POST=strict`: a Recv posted to an EP with an SRQ is refused (SRQ-34).
    pub strict_srq_post: bool,
    /// `RUDAPL_WATERMARK=queued`: the high watermarks also count completions not yet dequeued.
    pub watermark_counts_queued: bool,
    /// The provider-specific attributes that turn extensions on.
    pub ext: ExtAttr,
}

/// A provider-specific attribute, with its two values.
pub struct EpOption<'a> {
    pub name: &'static CStr,
    pub off: &'static CStr,
    pub on: &'static CStr,
    pub is_on: &'a mut bool,
}

/// What an EP enforces: its attributes, with defaults in place of zeroes (EP-4).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    /// How many Recvs may be outstanding. With an SRQ it is 0.
    pub recvs: u32,
    /// How many requests may be outstanding.
    pub requests: u32,
    pub recv_segments: u32,
    pub send_segments: u32,
    pub read_segments: u32,
    pub write_segments: u32,
    /// How many of the peer's RDMA Reads, and of its own, may be under way at once.
    pub reads_in: u32,
    pub reads_out: u32,
    pub message_size: u32,
    pub recv_notification: Notification,
    pub request_notification: Notification,
}

/// The bits that `DAT_QOS` defines.
pub(crate) const KNOWN_QOS: DAT_QOS = 0xf;

const DEFAULT_DTOS: u32 = 16;
const DEFAULT_SEGMENTS: u32 = 4;
const DEFAULT_READS: u32 = 4;

impl EpAttr {
    /// The attributes of an EP that is created without any (EP-1).
    pub(crate) fn defaults(adapter: &Capabilities) -> Self {
        let segments = DEFAULT_SEGMENTS.min(adapter.max_iov_segments) as DAT_COUNT;
        Self {
            max_message_size: adapter.max_message_size,
            max_rdma_size: adapter.max_message_size,
            recv_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            request_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            max_recv_dtos: DEFAULT_DTOS as DAT_COUNT,
            max_request_dtos: DEFAULT_DTOS as DAT_COUNT,
            max_recv_iov: segments,
            max_request_iov: segments,
            max_rdma_read_in: DEFAULT_READS.min(adapter.max_rdma_read_per_ep_in) as DAT_COUNT,
            max_rdma_read_out: DEFAULT_READS.min(adapter.max_rdma_read_per_ep_out) as DAT_COUNT,
            srq_soft_hw: DAT_WATERMARK_INFINITE,
            max_rdma_read_iov: segments.min(adapter.max_iov_segments_per_rdma_read as DAT_COUNT),
            max_rdma_write_iov: segments,
            ..Self::default()
        }
    }

    /// The provider-specific attributes that we know.
    pub fn options(&mut self) -> impl Iterator<Item = EpOption<'_>> {
        let own = [
            EpOption {
                name: DAT_RUDAPL_ATTR_SRQ_POST,
                off: c"shared",
                on: c"strict",
                is_on: &mut self.strict_srq_post,
            },
            EpOption {
                name: DAT_RUDAPL_ATTR_WATERMARK,
                off: c"held",
                on: c"queued",
                is_on: &mut self.watermark_counts_queued,
            },
        ];
        own.into_iter().chain(self.ext.options())
    }

    /// Takes one provider-specific attribute of argument number `argument`. Other providers' names are ignored.
    pub fn set_named(&mut self, name: &CStr, value: &CStr, argument: u32) -> Result<()> {
        let Some(EpOption { off, on, is_on, .. }) = self.options().find(|option| option.name == name) else {
            return Ok(());
        };
        ensure!(
            value == on || value == off,
            Error::InvalidParameter(argument),
            "{} is {value:?}, and must be {off:?} or {on:?}",
            name.to_string_lossy()
        );
        *is_on = value == on;
        Ok(())
    }

    /// Checks the attributes, which are argument number `argument`, of an EP with these `links` (EP-3, SRQ-2).
    /// Those that such an EP has no use for are not looked at: programs leave them uninitialised (EP-50).
    pub(crate) fn limits(
        &self,
        adapter: &Capabilities,
        compat: Compat,
        links: &EpLinks,
        argument: u32,
    ) -> Result<Limits> {
        let (invalid, check) = (Error::InvalidParameter(argument), Check { compat, argument });
        let (has_srq, has_rdma) = (links.srq != Handle::NULL, self.service_type == DAT_SERVICE_TYPE_RC);
        let message_size = adapter.max_message_size_of(self.service_type, argument)?;
        count_in("max_message_size", self.max_message_size, 0..=adapter.max_message_size, argument)?;
        if has_rdma {
            count_in("max_rdma_size", self.max_rdma_size, 0..=adapter.max_message_size, argument)?;
        }
        if self.qos != DAT_QOS_BEST_EFFORT {
            let error = if self.qos & !KNOWN_QOS == 0 { Error::ModelNotSupported } else { invalid };
            compat
                .tolerate(error, format_args!("qos is {:#x}, and must be DAT_QOS_BEST_EFFORT", self.qos))?;
        }
        if has_srq && self.srq_soft_hw < DAT_WATERMARK_INFINITE {
            compat.tolerate(
                invalid,
                format_args!("srq_soft_hw is {}, and must be at least -1", self.srq_soft_hw),
            )?;
        }

        let (dtos, segments) = (adapter.max_dto_per_ep, adapter.max_iov_segments);
        let send_segments =
            check.count("max_request_iov", self.max_request_iov, segments, DEFAULT_SEGMENTS)?;
        let mut limits = Limits {
            recvs: 0,
            requests: check.count("max_request_dtos", self.max_request_dtos, dtos, DEFAULT_DTOS)?,
            recv_segments: 0,
            send_segments,
            read_segments: send_segments,
            write_segments: send_segments,
            reads_in: 0,
            reads_out: 0,
            message_size,
            recv_notification: check.notification(self.recv_completion_flags, true)?,
            request_notification: check.notification(self.request_completion_flags, false)?,
        };
        if !has_srq {
            limits.recvs = check.count("max_recv_dtos", self.max_recv_dtos, dtos, DEFAULT_DTOS)?;
            // An EP with no Recv EVD is only for sending, and its program may not have set this.
            let count = match links.recv_evd {
                Handle::NULL if self.max_recv_iov < 0 => Check::lenient_count,
                _ => Check::count,
            };
            limits.recv_segments =
                count(check, "max_recv_iov", self.max_recv_iov, segments, DEFAULT_SEGMENTS)?;
        }
        if has_rdma {
            limits.reads_in =
                check.reads("max_rdma_read_in", self.max_rdma_read_in, adapter.max_rdma_read_per_ep_in)?;
            limits.reads_out =
                check.reads("max_rdma_read_out", self.max_rdma_read_out, adapter.max_rdma_read_per_ep_out)?;
            // Programs that know only DAT 1.1 set max_request_iov alone, so RDMA takes at least that many (EP-4).
            let rdma_segments =
                |name, count| Ok(check.lenient_count(name, count, segments, 0)?.max(send_segments));
            limits.write_segments = rdma_segments("max_rdma_write_iov", self.max_rdma_write_iov)?;
            if limits.reads_out > 0 {
                limits.read_segments = rdma_segments("max_rdma_read_iov", self.max_rdma_read_iov)?;
            }
        }
        limits.read_segments = limits.read_segments.min(adapter.max_iov_segments_per_rdma_read);
        Ok(limits)
    }
}

/// Checks single attributes, which came in argument number `argument`.
#[derive(Clone, Copy)]
struct Check {
    compat: Compat,
    argument: u32,
}

impl Check {
    /// A count up to `limit`, where 0 stands for `default`.
    fn count(self, name: &str, count: DAT_COUNT, limit: u32, default: u32) -> Result<u32> {
        let count = count_in(name, count, 0..=limit, self.argument)?;
        Ok(if count == 0 { default.min(limit) } else { count })
    }

    /// [`Check::count`] where OpenFabrics DAPL takes any value. One that is out of range stands for `default`.
    fn lenient_count(self, name: &str, count: DAT_COUNT, limit: u32, default: u32) -> Result<u32> {
        if u32::try_from(count).is_ok_and(|count| count <= limit) {
            return self.count(name, count, limit, default);
        }
        let fault = format_args!("{name} is {count}, and must be from 0 to {limit}");
        self.compat.tolerate(Error::InvalidParameter(self.argument), fault)?;
        Ok(default.min(limit))
    }

    /// A number of RDMA Reads, of which OpenFabrics DAPL checks only the upper bound.
    fn reads(self, name: &str, count: DAT_COUNT, limit: u32) -> Result<u32> {
        if count < 0 {
            self.lenient_count(name, count, limit, DEFAULT_READS)
        } else {
            self.count(name, count, limit, 0)
        }
    }

    /// Reads the completion flags of one stream (EVD-14, EVD-15). Some programs also put here the flags that
    /// they will post with. Those are ignored.
    fn notification(self, flags: DAT_COMPLETION_FLAGS, is_recv: bool) -> Result<Notification> {
        let mode = match flags & !(DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG) {
            DAT_COMPLETION_DEFAULT_FLAG | DAT_COMPLETION_EVD_THRESHOLD_FLAG => Notification::Threshold,
            DAT_COMPLETION_UNSIGNALLED_FLAG => Notification::Unsignalled,
            DAT_COMPLETION_SOLICITED_WAIT_FLAG if is_recv => Notification::Solicited,
            _ => {
                let stream = if is_recv { "recv" } else { "request" };
                let fault = format_args!("{stream}_completion_flags is {flags:#x}, and must name one mode");
                self.compat.tolerate(Error::InvalidParameter(self.argument), fault)?;
                Notification::Threshold
            }
        };
        // In OpenFabrics DAPL every completion notifies. A wait that relies on that would hang in another mode.
        Ok(if self.compat == Compat::Ofed { Notification::Threshold } else { mode })
    }
}
