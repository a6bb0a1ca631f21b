//! The calls on an IA's devices.

use rudapl_abi::{
    DAT_COUNT, DAT_EXTENDED_OP, DAT_HANDLE, DAT_INVALID_HANDLE1, DAT_RUDAPL_CNO_CREATE_OP,
    DAT_RUDAPL_CNO_FD_CREATE_OP, DAT_RUDAPL_DEVICE_ASYNC_THREAD, DAT_RUDAPL_DEVICE_ATTR,
    DAT_RUDAPL_DEVICE_CREATE_OP, DAT_RUDAPL_DEVICE_FREE_OP, DAT_RUDAPL_DEVICE_MANUAL_PROGRESS,
    DAT_RUDAPL_DEVICE_OF_OP, DAT_RUDAPL_DEVICE_PROGRESS_OP, DAT_RUDAPL_DEVICE_QUERY_OP,
    DAT_RUDAPL_DEVICE_SINGLE_THREAD, DAT_RUDAPL_EVD_CREATE_OP, DAT_RUDAPL_SRQ_CREATE_OP,
};
use rudapl_core::{Depths, Device, Error, Handle, Kind, Result};

use crate::Adapter;
use crate::ffi::args::{In, Out, VaList};
use crate::ffi::calls::cno::{cno_with_agent, cno_with_descriptor};
use crate::ffi::calls::{boolean, count, create};
use crate::ffi::raw::Raw;
use crate::runtime::handles::to_c;
use crate::runtime::progress::{Mode, Progress};

/// The operations of `dat_extension_op` that concern devices.
#[inline(always)]
pub fn device_op<T: Adapter>(handle: Raw, op: DAT_EXTENDED_OP, rest: &mut VaList) -> Result<()> {
    if op != DAT_RUDAPL_DEVICE_PROGRESS_OP {
        return control::<T>(handle, op, rest);
    }
    let worked =
        handle.device_of::<T, _>(Handle::NULL, Kind::Device, |state, _| Ok(state.make_progress()))?;
    if let Some((locked, _)) = handle.unchecked::<T>().filter(|_| !worked) {
        locked.polled_in_vain();
    }
    rest.output().set(boolean(worked));
    Ok(())
}

#[inline(never)]
fn control<T: Adapter>(handle: Raw, op: DAT_EXTENDED_OP, rest: &mut VaList) -> Result<()> {
    let create_here = |out, argument, make: &dyn Fn(&mut Device<T>) -> Result<Handle>| {
        create((handle, Kind::Device), Handle::NULL, out, argument, make)
    };
    match op {
        DAT_RUDAPL_DEVICE_CREATE_OP => device_create::<T>(handle, rest.input(), rest.output()),
        DAT_RUDAPL_DEVICE_QUERY_OP => device_query::<T>(handle, rest.output()),
        DAT_RUDAPL_DEVICE_FREE_OP => {
            let (locked, device) = handle.find::<T>(Kind::Device)?;
            handle.ia::<T>(Kind::Device)?.0.free_device(locked, device)
        }
        DAT_RUDAPL_DEVICE_OF_OP => device_of::<T>(handle, rest.output()),
        DAT_RUDAPL_EVD_CREATE_OP => {
            let (qlen, cno, flags) = (rest.int() as DAT_COUNT, rest.handle(), rest.int());
            create_here(rest.output(), (5, "evd"), &|device| device.evd_create(qlen, cno.optional(), flags))
        }
        DAT_RUDAPL_SRQ_CREATE_OP => {
            let (pz, attr) = (rest.handle(), rest.input());
            create_here(rest.output(), (4, "srq"), &|device| {
                device.srq_create(pz.handle(), attr.required((3, "attr"))?)
            })
        }
        DAT_RUDAPL_CNO_CREATE_OP => {
            let agent = rest.input();
            create_here(rest.output(), (3, "cno"), &|device| {
                cno_with_agent(device, *agent.required((2, "agent"))?)
            })
        }
        DAT_RUDAPL_CNO_FD_CREATE_OP => {
            let fd = rest.output();
            create_here(rest.output(), (3, "cno"), &|device| cno_with_descriptor(device, fd))
        }
        _ => super::unknown_op(handle, op),
    }
}

fn device_create<T: Adapter>(ia: Raw, attr: In<DAT_RUDAPL_DEVICE_ATTR>, out: Out<DAT_HANDLE>) -> Result<()> {
    let ((ia, _), attr) = (ia.ia::<T>(Kind::Ia)?, attr.optional().copied().unwrap_or_default());
    let depths = Depths::grant(&attr, ia.memory.capabilities())?;
    let has = |flag| attr.flags & flag != 0;
    let progress = match (has(DAT_RUDAPL_DEVICE_MANUAL_PROGRESS), has(DAT_RUDAPL_DEVICE_ASYNC_THREAD)) {
        (false, _) => Progress::Automatic,
        (true, true) => Progress::Events,
        (true, false) => Progress::Manual,
    };
    let mode = Mode { progress, is_single_thread: has(DAT_RUDAPL_DEVICE_SINGLE_THREAD) };
    out.required((3, "device"))?.set(to_c(ia.add_device(depths, mode)?));
    Ok(())
}

fn device_query<T: Adapter>(device: Raw, out: Out<DAT_RUDAPL_DEVICE_ATTR>) -> Result<()> {
    let (depths, mode) = device
        .device_of::<T, _>(Handle::NULL, Kind::Device, |state, _| Ok((state.device.depths(), state.mode)))?;
    let flags = match mode.progress {
        Progress::Automatic => DAT_RUDAPL_DEVICE_ASYNC_THREAD,
        Progress::Events => DAT_RUDAPL_DEVICE_MANUAL_PROGRESS | DAT_RUDAPL_DEVICE_ASYNC_THREAD,
        Progress::Manual => DAT_RUDAPL_DEVICE_MANUAL_PROGRESS,
    } | if mode.is_single_thread { DAT_RUDAPL_DEVICE_SINGLE_THREAD } else { 0 };
    let [send_depth, recv_depth, completion_depth] = depths.map(count);
    out.required((2, "attr"))
        .map(|out| out.set(DAT_RUDAPL_DEVICE_ATTR { send_depth, recv_depth, completion_depth, flags }))
}

fn device_of<T: Adapter>(object: Raw, out: Out<DAT_HANDLE>) -> Result<()> {
    let (own, _) = object.find_any::<T>()?;
    let found =
        own.ia().and_then(|ia| ia.devices().into_iter().find(|(locked, _)| std::ptr::eq(*locked, own)));
    let (_, device) = found.ok_or(Error::InvalidHandle(DAT_INVALID_HANDLE1))?;
    out.required((2, "device")).map(|out| out.set(to_c(device)))
}
