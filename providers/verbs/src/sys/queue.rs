//! Completion queues, shared receive queues and queue pairs.
//!
//! Posting is safe here because the device checks every segment against its key. There are two exceptions: an inline
//! send ([`SendWr::inline`]), and a small message on a driver that scatters to the CQE, unless [`QpInit::create`]
//! prevents that. Such a message goes to its Recv's address, so Recvs never use a zero-based region.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use rdma_sys::{
    ibv_bind_mw, ibv_cq, ibv_create_qp, ibv_create_srq, ibv_destroy_cq, ibv_destroy_qp, ibv_destroy_srq,
    ibv_modify_qp, ibv_modify_srq, ibv_mw_bind, ibv_mw_bind_info, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask,
    ibv_qp_cap, ibv_qp_init_attr, ibv_qp_state, ibv_qp_type, ibv_query_qp, ibv_recv_wr, ibv_req_notify_cq,
    ibv_resize_cq, ibv_send_flags, ibv_send_wr, ibv_srq, ibv_srq_attr, ibv_srq_attr_mask, ibv_srq_init_attr,
    ibv_wc,
};
use rudapl_core::Segment;
use rudapl_provider::disable_cancellation;

use super::{CqChannel, CreateQp, Mr, Mw, Pd, SendWr, WorkCompletion, Zeroed, check, create, destroyed};

/// A completion queue that notifies a channel.
pub struct Cq {
    raw: NonNull<ibv_cq>,
    poll: Poll,
    _channel: Arc<CqChannel>,
}

/// A shared receive queue.
pub struct Srq {
    raw: NonNull<ibv_srq>,
    post: Post<ibv_srq, ibv_recv_wr>,
    _pd: Arc<Pd>,
}

/// A queue pair.
pub struct QueuePair {
    raw: NonNull<ibv_qp>,
    post_send: Post<ibv_qp, ibv_send_wr>,
    post_recv: Post<ibv_qp, ibv_recv_wr>,
    /// See [`QpInit::posts_by_write`].
    posts_by_write: bool,
    pd: Arc<Pd>,
    _queues: (Arc<Cq>, Arc<Cq>, Option<Arc<Srq>>),
}

// The driver's functions of the data path. Each queue keeps its own, which verbs.h would fetch from the context every time.
type Poll = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
type Post<Queue, Work> = unsafe extern "C" fn(*mut Queue, *mut Work, *mut *mut Work) -> c_int;

/// What a queue pair is made from.
pub struct QpInit<'a> {
    pub kind: ibv_qp_type::Type,
    /// What its asynchronous events carry.
    pub owner: u32,
    pub pd: &'a Arc<Pd>,
    pub send_cq: &'a Arc<Cq>,
    pub recv_cq: &'a Arc<Cq>,
    pub srq: Option<&'a Arc<Srq>>,
    /// The driver posts a request by `write`, which would act on a pending `pthread_cancel`.
    pub posts_by_write: bool,
    /// Replaces `ibv_create_qp`.
    pub create: Option<CreateQp>,
    /// The least that is needed; on success, what the device gave.
    pub capacity: ibv_qp_cap,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}
// SAFETY: as above.
unsafe impl Send for Srq {}
// SAFETY: as above.
unsafe impl Sync for Srq {}
// SAFETY: as above.
unsafe impl Send for QueuePair {}

impl Cq {
    /// Makes a queue for at least `size` completions.
    pub fn new(channel: &Arc<CqChannel>, size: u32) -> io::Result<Self> {
        let raw = channel.create_cq(size)?;
        // SAFETY: a queue keeps its context.
        let poll = unsafe { (*raw.as_ref().context).ops.poll_cq }.expect("every driver can poll");
        Ok(Self { raw, poll, _channel: channel.clone() })
    }

    /// What [`CqChannel::next_notified_cq`] calls it.
    pub fn key(&self) -> usize {
        self.raw.as_ptr() as usize
    }

    /// Makes room for at least `size` completions, and keeps those that it has.
    pub fn resize(&self, size: u32) -> io::Result<()> {
        // SAFETY: the queue exists.
        check(unsafe { ibv_resize_cq(self.raw.as_ptr(), size as c_int) })
    }

    /// Has the next completion to be added, or the next solicited one, notify the channel.
    pub fn request_notification(&self, solicited_only: bool) -> io::Result<()> {
        // SAFETY: the queue exists.
        check(unsafe { ibv_req_notify_cq(self.raw.as_ptr(), solicited_only.into()) })
    }

    /// Moves the oldest completions to the start of `room`, and says how many. A queue that cannot be read gives a
    /// negative number, and also raises an asynchronous event.
    #[inline(always)]
    pub fn poll(&self, room: &mut [MaybeUninit<WorkCompletion>]) -> c_int {
        // SAFETY: the queue exists, and a `WorkCompletion` is an `ibv_wc`.
        unsafe { (self.poll)(self.raw.as_ptr(), room.len() as c_int, room.as_mut_ptr().cast()) }
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and its events were acknowledged as they were read.
        destroyed("a completion queue", || unsafe { ibv_destroy_cq(self.raw.as_ptr()) });
    }
}

#[inline(always)]
fn recv_request(id: u64, segments: &[Segment]) -> ibv_recv_wr {
    let sg_list = segments.as_ptr().cast_mut().cast();
    ibv_recv_wr { wr_id: id, next: null_mut(), sg_list, num_sge: segments.len() as c_int }
}

impl Srq {
    /// Makes a queue whose events carry `owner` and `tag`. Also returns the depth that the device gave it.
    pub fn new(pd: &Arc<Pd>, owner: u32, tag: u32, depth: u32, segments: u32) -> io::Result<(Self, u32)> {
        let mut init = ibv_srq_init_attr::zeroed();
        (init.srq_context, init.attr.max_wr, init.attr.max_sge) =
            (((owner as usize) << 32 | tag as usize) as *mut _, depth, segments);
        // SAFETY: the domain is allocated.
        let raw = create(|| unsafe { ibv_create_srq(pd.raw(), &mut init) })?;
        // SAFETY: a queue keeps its context.
        let post = unsafe { (*raw.as_ref().context).ops.post_srq_recv }
            .expect("a driver with SRQs can post to them");
        Ok((Self { raw, post, _pd: pd.clone() }, init.attr.max_wr.max(depth)))
    }

    /// Makes room for at least `depth` buffers.
    pub fn resize(&self, depth: u32) -> io::Result<()> {
        let mut change = ibv_srq_attr { max_wr: depth, max_sge: 0, srq_limit: 0 };
        // SAFETY: the queue exists.
        check(unsafe {
            ibv_modify_srq(self.raw.as_ptr(), &mut change, ibv_srq_attr_mask::IBV_SRQ_MAX_WR.0 as c_int)
        })
    }

    /// Adds a buffer.
    #[inline(always)]
    pub fn post(&self, id: u64, segments: &[Segment]) -> io::Result<()> {
        // SAFETY: the call only reads the segments, which are laid out like `ibv_sge`.
        check(unsafe {
            (self.post)(
                self.raw.as_ptr(),
                &mut recv_request(id, segments),
                MaybeUninit::uninit().as_mut_ptr(),
            )
        })
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it.
        destroyed("a shared receive queue", || unsafe { ibv_destroy_srq(self.raw.as_ptr()) });
    }
}

impl QueuePair {
    /// Makes a queue pair in the reset state.
    pub fn new(wanted: &mut QpInit<'_>) -> io::Result<Self> {
        let mut init = ibv_qp_init_attr {
            qp_context: wanted.owner as usize as *mut _,
            send_cq: wanted.send_cq.raw.as_ptr(),
            recv_cq: wanted.recv_cq.raw.as_ptr(),
            srq: wanted.srq.map_or(null_mut(), |srq| srq.raw.as_ptr()),
            cap: wanted.capacity,
            qp_type: wanted.kind,
            ..Zeroed::zeroed()
        };
        // SAFETY: everything that `init` points to exists, and the result keeps it.
        let raw = create(|| unsafe {
            match wanted.create {
                Some(own) => own.call(wanted.pd.raw(), &mut init),
                None => ibv_create_qp(wanted.pd.raw(), &mut init),
            }
        })?;
        wanted.capacity = init.cap;
        let queues = (wanted.send_cq.clone(), wanted.recv_cq.clone(), wanted.srq.cloned());
        // SAFETY: a queue pair keeps its context.
        let ops = unsafe { &(*raw.as_ref().context).ops };
        let (post_send, post_recv) = ops.post_send.zip(ops.post_recv).expect("every driver can post");
        Ok(Self {
            raw,
            post_send,
            post_recv,
            posts_by_write: wanted.posts_by_write,
            pd: wanted.pd.clone(),
            _queues: queues,
        })
    }

    /// Its number on the wire and in completions.
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair exists.
        unsafe { self.raw.as_ref().qp_num }
    }

    /// Its protection domain.
    #[inline]
    pub fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    /// Sets the attributes that `mask` selects.
    pub fn modify(&self, mut attributes: ibv_qp_attr, mask: ibv_qp_attr_mask) -> io::Result<()> {
        // SAFETY: the queue pair exists.
        check(unsafe { ibv_modify_qp(self.raw.as_ptr(), &mut attributes, mask.0 as c_int) })
    }

    /// Changes the state, and nothing else.
    pub fn move_to(&self, qp_state: ibv_qp_state::Type) -> io::Result<()> {
        self.modify(ibv_qp_attr { qp_state, ..Zeroed::zeroed() }, ibv_qp_attr_mask::IBV_QP_STATE)
    }

    /// Whether the device has it in the error state.
    pub fn has_failed(&self) -> bool {
        let (mut now, mut init) = (ibv_qp_attr::zeroed(), ibv_qp_init_attr::zeroed());
        let mask = ibv_qp_attr_mask::IBV_QP_STATE.0 as c_int;
        // SAFETY: the queue pair exists.
        let result = unsafe { ibv_query_qp(self.raw.as_ptr(), &mut now, mask, &mut init) };
        result == 0 && now.qp_state == ibv_qp_state::IBV_QPS_ERR
    }

    /// Adds a Recv.
    #[inline(always)]
    pub fn post_recv(&self, id: u64, segments: &[Segment]) -> io::Result<()> {
        // SAFETY: the call only reads the segments, which are laid out like `ibv_sge`.
        check(unsafe {
            (self.post_recv)(
                self.raw.as_ptr(),
                &mut recv_request(id, segments),
                MaybeUninit::uninit().as_mut_ptr(),
            )
        })
    }

    /// Adds a request.
    #[inline(always)]
    pub fn post(&self, work: &mut SendWr<'_>) -> io::Result<()> {
        let mut refused = MaybeUninit::uninit();
        // SAFETY: a `SendWr` borrows everything that it points to, and `refused` is only written.
        let mut post = || unsafe { (self.post_send)(self.raw.as_ptr(), work.raw(), refused.as_mut_ptr()) };
        check(if self.posts_by_write {
            let _disabled = disable_cancellation();
            post()
        } else {
            post()
        })
    }

    /// Adds a signalled bind of a type 1 window, which advances [`Mw::key`] by one.
    pub fn bind(&self, id: u64, window: &mut Mw, region: &Mr, mut range: ibv_mw_bind_info) -> io::Result<()> {
        let _disabled = disable_cancellation();
        range.mr = region.raw();
        let send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        let mut bind = ibv_mw_bind { wr_id: id, send_flags, bind_info: range };
        // SAFETY: all three objects exist.
        check(unsafe { ibv_bind_mw(self.raw.as_ptr(), window.raw(), &mut bind) })
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and its events were acknowledged as they were read.
        destroyed("a queue pair", || unsafe { ibv_destroy_qp(self.raw.as_ptr()) });
    }
}
