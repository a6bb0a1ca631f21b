//! Endpoint attributes.

use rudapl_abi::*;

use crate::error::{count_up_to, require};
use crate::evd::Mode;
use crate::mailbox::Features;
use crate::*;

/// `DAT_EP_ATTR`, as the consumer gave it (EP-3).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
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
    /// `RUDAPL_SRQ_POST=strict`: a Recv posted to an endpoint with an SRQ is refused (SRQ-34).
    pub strict_srq_post: bool,
    /// `RUDAPL_WATERMARK=queued`: the high watermarks also count completions not yet dequeued.
    pub watermark_counts_queued: bool,
    /// `RUDAPL_TARGET_COMPLETION=TRUE`.
    pub target_completion: bool,
    /// `RUDAPL_RMA_COUNTERS=TRUE`.
    pub rma_counters: bool,
    /// `RUDAPL_MULTI_RECV=TRUE`.
    pub multi_recv: bool,
}

/// What an endpoint enforces: its attributes, with defaults in place of zeroes (EP-4).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub recvs: u32,
    pub requests: u32,
    pub recv_segments: u32,
    pub send_segments: u32,
    pub read_segments: u32,
    pub write_segments: u32,
    pub reads_in: u32,
    pub reads_out: u32,
    pub message_size: u32,
    pub recv_mode: Mode,
    pub request_mode: Mode,
}

const DEFAULT_DTOS: u32 = 16;
const DEFAULT_SEGMENTS: u32 = 4;
const DEFAULT_READS: u32 = 4;

impl EpAttr {
    /// EP-1.
    pub(crate) fn defaults(device: &Capabilities) -> Self {
        let segments = DEFAULT_SEGMENTS.min(device.max_iov_segments) as DAT_COUNT;
        Self {
            max_message_size: device.max_message_size,
            max_rdma_size: device.max_message_size,
            recv_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            request_completion_flags: DAT_COMPLETION_EVD_THRESHOLD_FLAG,
            max_recv_dtos: DEFAULT_DTOS as DAT_COUNT,
            max_request_dtos: DEFAULT_DTOS as DAT_COUNT,
            max_recv_iov: segments,
            max_request_iov: segments,
            max_rdma_read_in: DEFAULT_READS.min(device.max_rdma_read_per_ep_in) as DAT_COUNT,
            max_rdma_read_out: DEFAULT_READS.min(device.max_rdma_read_per_ep_out) as DAT_COUNT,
            srq_soft_hw: DAT_WATERMARK_INFINITE,
            max_rdma_read_iov: segments.min(device.max_iov_segments_per_rdma_read as DAT_COUNT),
            max_rdma_write_iov: segments,
            ..Self::default()
        }
    }

    /// Takes one provider-specific attribute, and says whether its value made sense. Others' names are ignored.
    pub fn set_named(&mut self, name: &[u8], value: &[u8]) -> bool {
        let (option, [off, on]): (_, [&[u8]; 2]) = match name {
            b"RUDAPL_SRQ_POST" => (&mut self.strict_srq_post, [b"shared", b"strict"]),
            b"RUDAPL_WATERMARK" => (&mut self.watermark_counts_queued, [b"held", b"queued"]),
            b"RUDAPL_TARGET_COMPLETION" => (&mut self.target_completion, [b"FALSE", b"TRUE"]),
            b"RUDAPL_RMA_COUNTERS" => (&mut self.rma_counters, [b"FALSE", b"TRUE"]),
            b"RUDAPL_MULTI_RECV" => (&mut self.multi_recv, [b"FALSE", b"TRUE"]),
            _ => return true,
        };
        *option = value == on;
        value == on || value == off
    }

    /// What it needs a mailbox for.
    pub(crate) fn features(&self) -> Features {
        let mut features = Features::empty();
        features.set(Features::NOTICES, self.target_completion);
        features.set(Features::COUNTS, self.rma_counters);
        features
    }

    /// Checks the attributes, which are argument number `argument` (EP-3, SRQ-2).
    pub(crate) fn limits(&self, device: &Capabilities, has_srq: bool, argument: u32) -> Result<Limits> {
        let invalid = Error::InvalidParameter(argument);
        let count = |name: &str, count, limit: u32, default: u32| {
            let count = count_up_to(count, limit, argument)
                .inspect_err(|_| log::error!("the EP's {name} is {count}, and the IA allows 0 to {limit}"))?;
            Ok(if count == 0 { default.min(limit) } else { count })
        };
        let message_size = match self.service_type {
            DAT_SERVICE_TYPE_RC => device.max_message_size,
            DAT_IB_SERVICE_TYPE_UD if device.max_datagram_size > 0 => device.max_datagram_size,
            DAT_IB_SERVICE_TYPE_UD => return Err(Error::ModelNotSupported),
            _ => return Err(invalid),
        };
        require(self.max_message_size.max(self.max_rdma_size) <= device.max_message_size, invalid)?;
        let is_plain = self.features().is_empty() && !self.multi_recv;
        let can_take_part = self.service_type == DAT_SERVICE_TYPE_RC && !device.is_iwarp_device();
        require(is_plain || can_take_part, Error::ModelNotSupported)?;
        if self.multi_recv && !has_srq {
            crate::multi::check_message_size(device, self.max_message_size, argument)?;
        }
        check_mask(self.qos, 0xf_u32, argument)?;
        require(self.qos == DAT_QOS_BEST_EFFORT, Error::ModelNotSupported)?;
        require(self.srq_soft_hw >= DAT_WATERMARK_INFINITE, invalid)?;
        let request_mode = mode(self.request_completion_flags).filter(|&mode| mode != Mode::Solicited);
        let (dtos, segments) = (device.max_dto_per_ep, device.max_iov_segments);
        let send_segments = count("max_request_iov", self.max_request_iov, segments, DEFAULT_SEGMENTS)?;
        let read_segments = count("max_rdma_read_iov", self.max_rdma_read_iov, segments, send_segments)?;
        let own =
            |name, value, limit, default| if has_srq { Ok(0) } else { count(name, value, limit, default) };
        Ok(Limits {
            recvs: own("max_recv_dtos", self.max_recv_dtos, dtos, DEFAULT_DTOS)?,
            requests: count("max_request_dtos", self.max_request_dtos, dtos, DEFAULT_DTOS)?,
            recv_segments: own("max_recv_iov", self.max_recv_iov, segments, DEFAULT_SEGMENTS)?,
            send_segments,
            read_segments: read_segments.min(device.max_iov_segments_per_rdma_read),
            write_segments: count("max_rdma_write_iov", self.max_rdma_write_iov, segments, send_segments)?,
            reads_in: count("max_rdma_read_in", self.max_rdma_read_in, device.max_rdma_read_per_ep_in, 0)?,
            reads_out: count(
                "max_rdma_read_out",
                self.max_rdma_read_out,
                device.max_rdma_read_per_ep_out,
                0,
            )?,
            message_size,
            recv_mode: mode(self.recv_completion_flags).ok_or(invalid)?,
            request_mode: request_mode.ok_or(invalid)?,
        })
    }
}

/// EVD-14, EVD-15. Programs also list here the flags that they mean to post with, which choose no mode.
fn mode(flags: DAT_COMPLETION_FLAGS) -> Option<Mode> {
    match flags & !(DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_BARRIER_FENCE_FLAG) {
        DAT_COMPLETION_DEFAULT_FLAG | DAT_COMPLETION_EVD_THRESHOLD_FLAG => Some(Mode::Threshold),
        DAT_COMPLETION_UNSIGNALLED_FLAG => Some(Mode::Unsignalled),
        DAT_COMPLETION_SOLICITED_WAIT_FLAG => Some(Mode::Solicited),
        _ => None,
    }
}
