//! SRQs.

use rudapl_abi::{
    DAT_COUNT, DAT_SRQ_ATTR, DAT_SRQ_FIELD_ALL, DAT_SRQ_HANDLE, DAT_SRQ_PARAM, DAT_SRQ_STATE_ERROR,
    DAT_SRQ_STATE_OPERATIONAL,
};
use rudapl_core::{Device, Handle, Kind, Result};

use super::{answer, count, create};
use crate::Adapter;
use crate::ffi::args::{In, Out};
use crate::ffi::calls::dto::Segments;
use crate::ffi::raw::Raw;
use crate::runtime::handles::to_c;

pub fn dat_srq_create<T: Adapter>(
    ia: Raw,
    pz: Raw,
    attr: In<DAT_SRQ_ATTR>,
    srq: Out<DAT_SRQ_HANDLE>,
) -> Result<()> {
    create::<T>((ia, Kind::Ia), Handle::NULL, srq, (4, "srq"), |device| {
        device.srq_create(pz.handle(), attr.required((3, "attr"))?)
    })
}

pub fn dat_srq_free<T: Adapter>(srq: Raw) -> Result<()> {
    srq.device::<T, _>(Kind::Srq, Device::srq_free)
}

pub fn dat_srq_post_recv<T: Adapter>(
    srq: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
) -> Result<()> {
    srq.device::<T, _>(Kind::Srq, |device, srq| device.srq_post(srq, segments.segments(length, 2)?, cookie))
}

pub fn dat_srq_query<T: Adapter>(srq: Raw, mask: u32, out: Out<DAT_SRQ_PARAM>) -> Result<()> {
    let info = srq.device::<T, _>(Kind::Srq, Device::srq_query)?;
    let param = DAT_SRQ_PARAM {
        ia_handle: srq.public_ia::<T>(),
        srq_state: if info.failed { DAT_SRQ_STATE_ERROR } else { DAT_SRQ_STATE_OPERATIONAL },
        pz_handle: to_c(info.pz),
        max_recv_dtos: count(info.depth),
        max_recv_iov: count(info.max_segments),
        low_watermark: count(info.low_watermark),
        available_dto_count: count(info.available),
        outstanding_dto_count: count(info.outstanding),
    };
    answer::<T, _, _>(srq, mask, DAT_SRQ_FIELD_ALL, out, param)
}

pub fn dat_srq_resize<T: Adapter>(srq: Raw, depth: DAT_COUNT) -> Result<()> {
    srq.device::<T, _>(Kind::Srq, |device, srq| device.srq_resize(srq, depth))
}

pub fn dat_srq_set_lw<T: Adapter>(srq: Raw, mark: DAT_COUNT) -> Result<()> {
    srq.device::<T, _>(Kind::Srq, |device, srq| device.srq_set_lw(srq, mark))
}
