//! Posting transfers.

use std::ptr::{from_mut, from_ref};

use rudapl_abi::*;

use crate::ledger::{Transfer, segments};
use crate::object::call;
use crate::{Buffer, Ep, Operation, PostError, RemoteMemory, Result};

/// Every transfer reports its completion, which is how its buffer comes back.
const FLAGS: DAT_COMPLETION_FLAGS = DAT_COMPLETION_DEFAULT_FLAG;
const WORD: usize = size_of::<u64>();

/// Each of these ends in one [`Completion`](crate::Completion). Recvs complete in the order of the
/// peer's Sends, and the others in the order of posting.
impl Ep {
    /// Offers `buffer` for one message. With an SRQ it goes there, for any of the SRQ's EPs.
    pub fn post_recv(&self, buffer: Buffer) -> Result<(), PostError> {
        let object = &self.0.object;
        // SAFETY: the EP is live, and the ledger keeps the segment's buffer.
        Transfer::recv(buffer).post(object, self.0.recv_queue, |segment, cookie| unsafe {
            call!(object.adapter, dat_ep_post_recv(object.raw(), segments(segment), segment, cookie, FLAGS))
        })
    }

    /// Sends the contents of `buffer` into the peer's next Recv.
    pub fn post_send(&self, buffer: Buffer) -> Result<(), PostError> {
        let object = &self.0.object;
        // SAFETY: the EP is live, and the ledger keeps the segment's buffer.
        self.request(Transfer::from(buffer, Operation::Send), |segment, cookie| unsafe {
            call!(object.adapter, dat_ep_post_send(object.raw(), segments(segment), segment, cookie, FLAGS))
        })
    }

    /// Copies the contents of `buffer` to the start of `target`. The peer is not told.
    pub fn post_write(&self, buffer: Buffer, target: RemoteMemory) -> Result<(), PostError> {
        let (object, target) = (&self.0.object, target.triplet());
        // SAFETY: the EP is live, and the ledger keeps the segment's buffer.
        self.request(Transfer::from(buffer, Operation::Write), |segment, cookie| unsafe {
            call!(
                object.adapter,
                dat_ep_post_rdma_write(object.raw(), segments(segment), segment, cookie, &target, FLAGS)
            )
        })
    }

    /// As [`post_write`](Self::post_write), and then completes one of the peer's Recvs as
    /// [`Operation::Immediate`]. It needs the attribute `DAT_IB_IMMED_DATA`.
    pub fn post_write_with_immediate(
        &self,
        buffer: Buffer,
        target: RemoteMemory,
        data: u32,
    ) -> Result<(), PostError> {
        let (object, target, op) =
            (&self.0.object, target.triplet(), DAT_IB_RDMA_WRITE_IMMED_OP.cast_signed());
        // SAFETY: as for a Write, and the arguments are those of `dat_ib_post_rdma_write_immed`.
        self.request(Transfer::from(buffer, Operation::Write), |segment, cookie| unsafe {
            let (count, segment) = (segments(segment), from_mut(segment));
            call!(
                object.adapter,
                dat_extension_op(object.raw(), op, count, segment, cookie, from_ref(&target), data, FLAGS)
            )
        })
    }

    /// Copies all of `source` into `buffer`, which needs that capacity.
    pub fn post_read(&self, buffer: Buffer, source: RemoteMemory) -> Result<(), PostError> {
        let transfer = Transfer { buffer, operation: Operation::Read, length: source.len as usize };
        let (object, source) = (&self.0.object, source.triplet());
        // SAFETY: the EP is live, and the ledger keeps the segment's buffer.
        self.request(transfer, |segment, cookie| unsafe {
            call!(
                object.adapter,
                dat_ep_post_rdma_read(object.raw(), segments(segment), segment, cookie, &source, FLAGS)
            )
        })
    }

    /// Atomically adds to the aligned word at the start of `target`, and fetches its old value into
    /// `buffer`. It needs the attribute `DAT_IB_FETCH_AND_ADD`.
    pub fn post_fetch_add(&self, buffer: Buffer, target: RemoteMemory, add: u64) -> Result<(), PostError> {
        let (object, target, op) = (&self.0.object, word(target), DAT_IB_FETCH_AND_ADD_OP.cast_signed());
        // SAFETY: as for a Read, and the arguments are those of `dat_ib_post_fetch_and_add`.
        self.request(atomic(buffer), |segment, cookie| unsafe {
            call!(
                object.adapter,
                dat_extension_op(object.raw(), op, add, from_mut(segment), cookie, from_ref(&target), FLAGS)
            )
        })
    }

    /// Atomically sets the aligned word at the start of `target` to `new` if it is `expected`, and fetches
    /// its old value into `buffer`. It needs the attribute `DAT_IB_CMP_AND_SWAP`.
    pub fn post_compare_swap(
        &self,
        buffer: Buffer,
        target: RemoteMemory,
        expected: u64,
        new: u64,
    ) -> Result<(), PostError> {
        let (object, target, op) = (&self.0.object, word(target), DAT_IB_CMP_AND_SWAP_OP.cast_signed());
        // SAFETY: as for a Read, and the arguments are those of `dat_ib_post_cmp_and_swap`.
        self.request(atomic(buffer), |segment, cookie| unsafe {
            let (segment, target) = (from_mut(segment), from_ref(&target));
            call!(
                object.adapter,
                dat_extension_op(object.raw(), op, expected, new, segment, cookie, target, FLAGS)
            )
        })
    }

    fn request(
        &self,
        transfer: Transfer,
        post: impl FnOnce(&mut DAT_LMR_TRIPLET, DAT_DTO_COOKIE) -> Result<()>,
    ) -> Result<(), PostError> {
        transfer.post(&self.0.object, self.0.queue, post)
    }
}

fn atomic(buffer: Buffer) -> Transfer {
    Transfer { buffer, operation: Operation::Atomic, length: WORD }
}

fn word(target: RemoteMemory) -> DAT_RMR_TRIPLET {
    RemoteMemory { len: target.len.min(WORD as u32), ..target }.triplet()
}
