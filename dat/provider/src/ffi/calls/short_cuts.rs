//! The entries to core's short cuts. Each is tried before the call of the same name, which follows if it returns `None`.

use rudapl_abi::{
    DAT_COMPLETION_DEFAULT_FLAG, DAT_COUNT, DAT_EVENT, DAT_LMR_TRIPLET, DAT_QUEUE_EMPTY, DAT_RETURN,
    DAT_RMR_TRIPLET, DAT_SUCCESS,
};
use rudapl_core::{Device, Error, Handle};

use crate::Adapter;
use crate::ffi::args::{In, Out, Output};
use crate::ffi::calls::dto::Segments;
use crate::ffi::calls::evd::dequeue;
use crate::ffi::calls::event::write_completion;
use crate::ffi::raw::Raw;
use crate::ffi::table::status_of;
use crate::runtime::device::{DeviceGuard, LockedDevice};

/// A post of one segment. `call` says whether it has left effects.
#[inline(always)]
fn post<T: Adapter>(
    to: Raw,
    length: DAT_COUNT,
    segments: Segments,
    call: impl FnOnce(&mut Device<T>, Handle, &DAT_LMR_TRIPLET) -> Option<bool>,
) -> Option<DAT_RETURN> {
    let (segment, (locked, handle)) = (segments.optional().filter(|_| length == 1)?, to.unchecked::<T>()?);
    locked.post_with(|device| call(device, handle, segment)).then_some(DAT_SUCCESS)
}

#[inline(always)]
pub fn dat_ep_post_send<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
) -> Option<DAT_RETURN> {
    post::<T>(ep, length, segments, |device, ep, segment| match flags {
        // In this copy the compiler drops all that depends on the flags.
        DAT_COMPLETION_DEFAULT_FLAG => {
            device.try_post(ep, segment, cookie, DAT_COMPLETION_DEFAULT_FLAG, None)
        }
        _ => device.try_post(ep, segment, cookie, flags, None),
    })
}

#[inline(always)]
pub fn dat_ep_post_rdma_write<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    target: In<DAT_RMR_TRIPLET>,
    flags: u32,
) -> Option<DAT_RETURN> {
    let target = Some(target.optional()?);
    post::<T>(ep, length, segments, |device, ep, segment| device.try_post(ep, segment, cookie, flags, target))
}

#[inline(always)]
pub fn dat_ep_post_recv<T: Adapter>(
    ep: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
    flags: u32,
) -> Option<DAT_RETURN> {
    if flags != DAT_COMPLETION_DEFAULT_FLAG {
        return None;
    }
    post::<T>(ep, length, segments, |device, ep, segment| device.try_post_recv(ep, segment, cookie))
}

#[inline(always)]
pub fn dat_srq_post_recv<T: Adapter>(
    srq: Raw,
    length: DAT_COUNT,
    segments: Segments,
    cookie: u64,
) -> Option<DAT_RETURN> {
    let mut result = Ok(());
    post::<T>(srq, length, segments, |device, srq, segment| {
        result = device.try_srq_post(srq, segment, cookie)?;
        Some(false)
    })?;
    Some(status_of(|| "dat_srq_post_recv", result))
}

#[inline(always)]
pub fn dat_evd_dequeue<T: Adapter>(evd: Raw, out: Out<DAT_EVENT>) -> Option<DAT_RETURN> {
    let (place, (locked, handle)) = (out.optional()?, evd.unchecked::<T>()?);
    let mut guard = locked.try_lock()?;
    if !T::OFFLOADED {
        return dequeue_locked(locked, guard, handle, evd, place);
    }
    let taken = locked.poll_with(
        &mut guard,
        #[inline(always)]
        |state| {
            state.device.try_dequeue(
                handle,
                #[inline(always)]
                |completion| write_completion(&place, evd.0, completion),
            )
        },
    );
    // Each arm unlocks for itself, so that the compiler need not keep the outcome meanwhile.
    match taken {
        Some(true) => {
            locked.unlock(guard, false);
            Some(DAT_SUCCESS)
        }
        Some(false) => {
            locked.unlock(guard, false);
            Some(found_nothing(locked))
        }
        None => dequeue_out_of_line(locked, guard, evd, place),
    }
}

/// The general dequeue, for a caller that has the lock. It leaves a refusal to the general call, which reports it.
#[inline(always)]
fn dequeue_locked<T: Adapter>(
    locked: &LockedDevice<T>,
    guard: DeviceGuard<'_, T>,
    handle: Handle,
    evd: Raw,
    place: Output<DAT_EVENT>,
) -> Option<DAT_RETURN> {
    match locked.with_guard(guard, |state| dequeue(&mut state.device, handle, evd, place))? {
        Ok(()) => Some(DAT_SUCCESS),
        Err(Error::QueueEmpty) => Some(found_nothing(locked)),
        Err(_) => None,
    }
}

#[inline(always)]
fn found_nothing<T: Adapter>(locked: &LockedDevice<T>) -> DAT_RETURN {
    locked.polled_in_vain();
    DAT_QUEUE_EMPTY
}

#[inline(never)]
fn dequeue_out_of_line<T: Adapter>(
    locked: &LockedDevice<T>,
    guard: DeviceGuard<'_, T>,
    evd: Raw,
    place: Output<DAT_EVENT>,
) -> Option<DAT_RETURN> {
    dequeue_locked(locked, guard, evd.handle(), evd, place)
}
