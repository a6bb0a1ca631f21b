//! Posting transfers.

use rudapl_abi::{DAT_BOOLEAN, DAT_COUNT, DAT_FALSE, DAT_LMR_TRIPLET, DAT_RMR_CONTEXT, DAT_RMR_TRIPLET};
use rudapl_core::{Device, Dto, Handle, Kind, Result};

use crate::Adapter;
use crate::ffi::args::{Argument, In};
use crate::ffi::raw::Raw;

pub type Segments = In<DAT_LMR_TRIPLET>;

fn post<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
    call: impl FnOnce(&mut Device<T>, Handle, Dto<'_>) -> Result<()>,
) -> Result<()> {
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        call(device, ep, Dto { segments: segments.segments(length, 2)?, cookie, flags })
    })
}

/// With no segments, the remote triplet is ignored and may be missing (DTO-4).
pub fn remote_triplet(
    triplet: &In<DAT_RMR_TRIPLET>,
    dto: &Dto<'_>,
    argument: Argument,
) -> Result<DAT_RMR_TRIPLET> {
    if dto.segments.is_empty() { Ok(DAT_RMR_TRIPLET::default()) } else { triplet.required(argument).copied() }
}

pub fn dat_ep_post_send<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
) -> Result<()> {
    post::<T>(ep, length, segments, cookie, flags, |device, ep, dto| device.post_send(ep, dto, None))
}

pub fn dat_ep_post_send_with_invalidate<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
    invalidate: DAT_BOOLEAN,
    context: DAT_RMR_CONTEXT,
) -> Result<()> {
    let key = (invalidate != DAT_FALSE).then_some(context);
    post::<T>(ep, length, segments, cookie, flags, |device, ep, dto| device.post_send(ep, dto, key))
}

pub fn dat_ep_post_recv<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
) -> Result<()> {
    post::<T>(ep, length, segments, cookie, flags, Device::post_recv)
}

pub fn dat_ep_post_rdma_write<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    target: In<DAT_RMR_TRIPLET>,
    flags: u32,
) -> Result<()> {
    post::<T>(ep, length, segments, cookie, flags, move |device, ep, dto| {
        device.post_write(ep, dto, &remote_triplet(&target, &dto, (5, "remote"))?)
    })
}

pub fn dat_ep_post_rdma_read<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    source: In<DAT_RMR_TRIPLET>,
    flags: u32,
) -> Result<()> {
    post::<T>(ep, length, segments, cookie, flags, |device, ep, dto| {
        device.post_read(ep, dto, &remote_triplet(&source, &dto, (5, "remote"))?)
    })
}

pub fn dat_ep_post_rdma_read_to_rmr<T: Adapter>(
    ep: Raw,
    sink: In<DAT_RMR_TRIPLET>,
    cookie: u64,
    source: In<DAT_RMR_TRIPLET>,
    flags: u32,
) -> Result<()> {
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        let dto = Dto { segments: &[], cookie, flags };
        device.post_read_to_rmr(ep, dto, sink.required((2, "local"))?, source.required((4, "remote"))?)
    })
}
