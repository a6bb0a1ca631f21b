//! The RDMA operations of the IB extensions: Writes with immediate data, and atomics.

use rudapl_abi::DAT_RMR_TRIPLET;

use crate::adapter::{Op, Remote};
use crate::device::{Device, Transport};
use crate::ep::{Dto, fit_target};
use crate::error::{Error, Result, ensure};
use crate::handle::Handle;

impl<T: Transport> Device<T> {
    /// `dat_ib_post_rdma_write_immed`.
    pub fn post_write_immediate(
        &mut self,
        ep: Handle,
        dto: Dto<'_>,
        target: &DAT_RMR_TRIPLET,
        data: u32,
    ) -> Result<()> {
        let is_supported = self.host.memory.capabilities().immediate_data;
        ensure!(is_supported, Error::ModelNotSupported, "the IA has no immediate data");
        let op = Op::Write { remote: Remote::of(target), immediate: Some(data) };
        self.post_write_as(op, ep, dto, target)
    }

    /// `dat_ib_post_fetch_and_add`, or with `swap` `dat_ib_post_cmp_and_swap`.
    pub fn post_atomic(
        &mut self,
        ep: Handle,
        dto: Dto<'_>,
        target: &DAT_RMR_TRIPLET,
        operand: u64,
        swap: Option<u64>,
    ) -> Result<()> {
        let remote = Remote::of(target);
        let op = swap.map_or(Op::FetchAdd { remote, add: operand }, |swap| Op::CompareSwap {
            remote,
            compare: operand,
            swap,
        });
        ensure!(self.host.memory.capabilities().atomics, Error::ModelNotSupported, "the IA has no atomics");
        let (compat, request) = (self.host.compat, self.stage(ep, op, dto, 7)?);
        let (length, address) = (request.buffer.length(), target.virtual_address);
        ensure!(length >= 8, Error::Length, "the local segment_length is {length}, and must be at least 8");
        fit_target(compat, 8, target)?;
        ensure!(
            address.is_multiple_of(8),
            Error::InvalidParameter(6),
            "the remote virtual_address is {address:#x}, and must be a multiple of 8"
        );
        request.buffer.truncate(8);
        self.submit(ep.index)
    }
}
