//! EVDs.

use rudapl_abi::{DAT_COUNT, DAT_EVD_FIELD_ALL, DAT_EVD_HANDLE, DAT_EVD_PARAM, DAT_EVENT, DAT_TIMEOUT};
use rudapl_core::{Device, Error, Evd, Handle, Kind, Result};

use super::{answer, count, create};
use crate::Adapter;
use crate::ffi::args::{In, Out, Output, software_pointer};
use crate::ffi::calls::event::{write_completion, write_event};
use crate::ffi::raw::Raw;
use crate::runtime::handles::to_c;
use crate::runtime::wait::{Awaited, Wait};

pub fn dat_evd_create<T: Adapter>(
    ia: Raw,
    qlen: DAT_COUNT,
    cno: Raw,
    flags: u32,
    evd: Out<DAT_EVD_HANDLE>,
) -> Result<()> {
    create::<T>((ia, Kind::Ia), Handle::NULL, evd, (5, "evd"), |device| {
        device.evd_create(qlen, cno.optional(), flags)
    })
}

pub fn dat_evd_free<T: Adapter>(evd: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, Device::evd_free)
}

pub fn dat_evd_query<T: Adapter>(evd: Raw, mask: u32, out: Out<DAT_EVD_PARAM>) -> Result<()> {
    let info = evd.device::<T, _>(Kind::Evd, |device, evd| Ok(device.evd(evd)?.info()))?;
    let param = DAT_EVD_PARAM {
        ia_handle: evd.public_ia::<T>(),
        evd_qlen: count(info.qlen),
        evd_state: info.state,
        cno_handle: to_c(info.cno),
        evd_flags: info.flags,
    };
    answer::<T, _, _>(evd, mask, DAT_EVD_FIELD_ALL, out, param)
}

pub fn dat_evd_modify_cno<T: Adapter>(evd: Raw, cno: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd_modify_cno(evd, cno.optional()))
}

pub fn dat_evd_enable<T: Adapter>(evd: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd(evd).map(|evd| evd.set_enabled(true)))
}

pub fn dat_evd_disable<T: Adapter>(evd: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd(evd).map(|evd| evd.set_enabled(false)))
}

pub fn dat_evd_set_unwaitable<T: Adapter>(evd: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd_set_waitable(evd, false))
}

pub fn dat_evd_clear_unwaitable<T: Adapter>(evd: Raw) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd_set_waitable(evd, true))
}

pub fn dat_evd_resize<T: Adapter>(evd: Raw, qlen: DAT_COUNT) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| device.evd_resize(evd, qlen))
}

pub fn dat_evd_post_se<T: Adapter>(evd: Raw, event: In<DAT_EVENT>) -> Result<()> {
    evd.device::<T, _>(Kind::Evd, |device, evd| {
        let event = event.required((2, "event"))?;
        device.evd_post_se(evd, event.event_number, software_pointer(event))
    })
}

#[inline(always)]
pub fn dequeue<T: Adapter>(
    device: &mut Device<T>,
    handle: Handle,
    evd: Raw,
    place: Output<DAT_EVENT>,
) -> Result<()> {
    device.dequeue_with(
        handle,
        #[inline(always)]
        move |completion| write_completion(&place, evd.0, completion),
        move |event| write_event(&place, evd.0, event),
    )
}

/// A device that has failed still gives out its events.
pub fn dat_evd_dequeue<T: Adapter>(evd: Raw, out: Out<DAT_EVENT>) -> Result<()> {
    let ((locked, handle), place) = (evd.find::<T>(Kind::Evd)?, out.required((2, "event"))?);
    locked
        .with(|state| dequeue(&mut state.device, handle, evd, place))
        .or_else(|| {
            locked.with_failed(|device| {
                device.take_event(handle).map(|event| write_event(&place, evd.0, event))
            })
        })
        .unwrap_or_else(|| locked.refuse(Kind::Evd))
}

#[inline(always)]
pub fn dat_evd_wait<T: Adapter>(
    evd: Raw,
    timeout: DAT_TIMEOUT,
    threshold: DAT_COUNT,
    out: Out<DAT_EVENT>,
    nmore: Out<DAT_COUNT>,
) -> Result<Wait<T, impl Awaited<T>>> {
    let found = evd.find::<T>(Kind::Evd)?;
    Ok(Wait::new(
        found,
        timeout,
        Events { evd, threshold, event: out.required((4, "event"))?, nmore: nmore.required((5, "nmore"))? },
    ))
}

struct Events {
    evd: Raw,
    threshold: DAT_COUNT,
    event: Output<DAT_EVENT>,
    nmore: Output<DAT_COUNT>,
}

impl<T: Adapter> Awaited<T> for Events {
    const KIND: Kind = Kind::Evd;

    #[inline(always)]
    fn begin(&mut self, device: &mut Device<T>, evd: Handle) -> Result<()> {
        device.evd_wait_begin(evd, self.threshold)
    }

    #[inline(always)]
    fn end(&self, device: &mut Device<T>, evd: Handle, stop: Option<Error>) -> Option<Result<()>> {
        let (result, left) = device.evd_wait_end(evd, stop)?;
        self.nmore.set(count(left));
        Some(result.map(|event| write_event(&self.event, self.evd.0, event)))
    }

    fn abandon(&self, device: &mut Device<T>, evd: Handle) {
        device.evd(evd).into_iter().for_each(Evd::abandon_wait);
    }

    fn closed(&self) -> Result<()> {
        self.nmore.set(0);
        Err(Error::Abort)
    }
}
