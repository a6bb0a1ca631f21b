//! Work requests and their completions.

use std::ffi::c_int;
use std::marker::PhantomData;

use rdma_sys::ibv_wr_opcode as opcode;
use rdma_sys::{
    atomic_t, bind_mw_t, ibv_mw_bind_info, ibv_send_flags, ibv_send_wr, ibv_wc, ibv_wc_flags, ibv_wc_opcode,
    ibv_wc_status, ibv_wc_status_str, rdma_t, ud_t,
};
use rudapl_core::{Arrival, Remote, Segment};

use super::{Ah, Mr, Mw, Zeroed, text};

/// An entry for a send queue. It starts as an unsignalled RDMA Write to nowhere.
#[repr(transparent)]
pub struct SendWr<'a> {
    raw: ibv_send_wr,
    borrows: PhantomData<&'a ()>,
}

impl<'a> SendWr<'a> {
    /// A request whose completion will carry `id`.
    #[inline(always)]
    pub fn new(id: u64, segments: &'a [Segment]) -> Self {
        let (sg_list, num_sge) = (segments.as_ptr().cast_mut().cast(), segments.len() as c_int);
        let mut raw = ibv_send_wr::zeroed();
        (raw.wr_id, raw.sg_list, raw.num_sge, raw.opcode) = (id, sg_list, num_sge, opcode::IBV_WR_RDMA_WRITE);
        Self { raw, borrows: PhantomData }
    }

    #[inline(always)]
    pub(super) fn raw(&mut self) -> *mut ibv_send_wr {
        &mut self.raw
    }

    #[inline(always)]
    fn flag(&mut self, flag: ibv_send_flags, on: bool) -> &mut Self {
        self.raw.send_flags |= if on { flag.0 } else { 0 };
        self
    }

    /// Its success makes a completion too.
    #[inline(always)]
    pub fn signalled(&mut self, on: bool) -> &mut Self {
        self.flag(ibv_send_flags::IBV_SEND_SIGNALED, on)
    }

    /// It wakes a receiver who waits for solicited messages.
    #[inline(always)]
    pub fn solicited(&mut self, on: bool) -> &mut Self {
        self.flag(ibv_send_flags::IBV_SEND_SOLICITED, on)
    }

    /// It waits for earlier Reads and atomics.
    #[inline(always)]
    pub fn fenced(&mut self, on: bool) -> &mut Self {
        self.flag(ibv_send_flags::IBV_SEND_FENCE, on)
    }

    /// The library copies the bytes into the queue, which saves the device a read of host memory.
    ///
    /// # Safety
    /// If `on`, the segments' addresses are this process's, and readable.
    #[inline(always)]
    pub unsafe fn inline(&mut self, on: bool) -> &mut Self {
        self.flag(ibv_send_flags::IBV_SEND_INLINE, on)
    }

    /// Makes it a Send, which may revoke a key at the receiver.
    #[inline(always)]
    pub fn send(&mut self, invalidate: Option<u32>) -> &mut Self {
        self.raw.opcode =
            if invalidate.is_some() { opcode::IBV_WR_SEND_WITH_INV } else { opcode::IBV_WR_SEND };
        self.raw.imm_data_invalidated_rkey_union.invalidated_rkey = invalidate.unwrap_or(0);
        self
    }

    /// Makes it a datagram.
    #[inline(always)]
    pub fn send_to(&mut self, ah: &'a Ah, remote_qpn: u32, remote_qkey: u32) -> &mut Self {
        self.raw.opcode = opcode::IBV_WR_SEND;
        self.raw.wr.ud = ud_t { ah: ah.raw(), remote_qpn, remote_qkey };
        self
    }

    /// Makes it an RDMA Write. Immediate data is not swapped, as in OpenFabrics DAPL.
    #[inline(always)]
    pub fn write(&mut self, to: Remote, immediate: Option<u32>) -> &mut Self {
        self.raw.opcode =
            if immediate.is_some() { opcode::IBV_WR_RDMA_WRITE_WITH_IMM } else { opcode::IBV_WR_RDMA_WRITE };
        self.raw.imm_data_invalidated_rkey_union.imm_data = immediate.unwrap_or(0);
        self.raw.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
        self
    }

    /// Makes it an RDMA Read.
    pub fn read(&mut self, from: Remote) -> &mut Self {
        self.raw.opcode = opcode::IBV_WR_RDMA_READ;
        self.raw.wr.rdma = rdma_t { remote_addr: from.address, rkey: from.key };
        self
    }

    /// Makes it a fetch-and-add, or with `swap` a compare-and-swap.
    pub fn atomic(&mut self, at: Remote, compare_add: u64, swap: Option<u64>) -> &mut Self {
        self.raw.opcode = if swap.is_some() {
            opcode::IBV_WR_ATOMIC_CMP_AND_SWP
        } else {
            opcode::IBV_WR_ATOMIC_FETCH_AND_ADD
        };
        self.raw.wr.atomic =
            atomic_t { remote_addr: at.address, compare_add, swap: swap.unwrap_or(0), rkey: at.key };
        self
    }

    /// Makes it a bind of a type 2 window, which gets `key`.
    pub fn bind(&mut self, window: &'a Mw, key: u32, region: &'a Mr, range: ibv_mw_bind_info) -> &mut Self {
        let bind_info = ibv_mw_bind_info { mr: region.raw(), ..range };
        self.raw.opcode = opcode::IBV_WR_BIND_MW;
        self.raw.bind_mw_tso_union.bind_mw = bind_mw_t { mw: window.raw(), rkey: key, bind_info };
        self
    }

    /// Makes it revoke a local key.
    pub fn invalidate(&mut self, key: u32) -> &mut Self {
        self.raw.opcode = opcode::IBV_WR_LOCAL_INV;
        self.raw.imm_data_invalidated_rkey_union.invalidated_rkey = key;
        self
    }
}

/// Room for a [`SendWr`] that is used over and over, which saves clearing its 128 bytes for each post.
pub struct SpareWr(ibv_send_wr);

// SAFETY: its pointers are followed only through the `SendWr` of `renew`, which has just set them.
unsafe impl Send for SpareWr {}

impl SpareWr {
    pub fn new() -> Self {
        Self(ibv_send_wr::zeroed())
    }

    /// Like [`SendWr::new`], but the peer's address and key are those of the last Write until they are set.
    #[inline(always)]
    pub fn renew<'a>(&'a mut self, id: u64, segments: &'a [Segment]) -> &'a mut SendWr<'a> {
        let raw = &mut self.0;
        (raw.wr_id, raw.sg_list, raw.num_sge) =
            (id, segments.as_ptr().cast_mut().cast(), segments.len() as c_int);
        (raw.opcode, raw.send_flags) = (opcode::IBV_WR_RDMA_WRITE, 0);
        // SAFETY: a `SendWr` is an `ibv_send_wr`. All that an RDMA Write points to is its segments, which it borrows.
        unsafe { &mut *std::ptr::from_mut(raw).cast() }
    }
}

const WITH_IMMEDIATE: u32 = ibv_wc_flags::IBV_WC_WITH_IMM.0;
/// Soft-RoCE passes on the kernel's flag for an invalidation, whose bit means nothing else on a connection.
const WITH_INVALIDATE: u32 = ibv_wc_flags::IBV_WC_WITH_INV.0 | 1 << 2;

/// An entry of a completion queue.
#[repr(transparent)]
pub struct WorkCompletion(ibv_wc);

impl WorkCompletion {
    /// A copy that outlives the poll.
    pub fn duplicate(&self) -> Self {
        // SAFETY: an `ibv_wc` is only integers.
        Self(unsafe { std::ptr::read(&self.0) })
    }

    /// The `wr_id` of its work request.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// The number of its queue pair.
    #[inline(always)]
    pub fn qp_number(&self) -> u32 {
        self.0.qp_num
    }

    /// How the work ended.
    #[inline(always)]
    pub fn status(&self) -> ibv_wc_status::Type {
        self.0.status
    }

    /// The status in words, with the vendor's code.
    pub fn explanation(&self) -> String {
        // SAFETY: the call returns a constant string for any number.
        let status = unsafe { text(ibv_wc_status_str(self.0.status)) };
        format!("{status} (vendor code {:#x})", self.0.vendor_err)
    }

    /// The length of a successful Recv, if a Send with nothing more has consumed it.
    #[inline(always)]
    pub fn length_of_send(&self) -> Option<u32> {
        (self.0.wc_flags & (WITH_IMMEDIATE | WITH_INVALIDATE) == 0).then_some(self.0.byte_len)
    }

    /// The length of a successful Recv, and what consumed it.
    #[inline(always)]
    pub fn arrival(&self) -> (u32, Arrival) {
        // SAFETY: both members are `u32`, and it is read only when a flag says that it was set.
        let value = || unsafe { self.0.imm_data_invalidated_rkey_union.imm_data };
        let arrival = match self.0.wc_flags & (WITH_IMMEDIATE | WITH_INVALIDATE) {
            0 => Arrival::Send,
            flags if flags & WITH_IMMEDIATE == 0 => Arrival::Invalidate(value()),
            _ if self.0.opcode == ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM => {
                Arrival::WriteImmediate(value())
            }
            _ => Arrival::SendImmediate(value()),
        };
        (self.0.byte_len, arrival)
    }
}
