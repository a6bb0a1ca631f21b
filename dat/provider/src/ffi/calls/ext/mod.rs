//! `dat_extension_op`: the IB extensions and our own.

mod devices;
mod event;
mod rma_counter;

use std::io::Write;

use rudapl_abi::{
    DAT_CLOSE_ABRUPT_FLAG, DAT_COUNT, DAT_EXTENDED_OP, DAT_HANDLE_TYPE_EP, DAT_HANDLE_TYPE_IA,
    DAT_IB_ADDR_HANDLE, DAT_IB_CLOSE_QUERY_OP, DAT_IB_CMP_AND_SWAP_OP, DAT_IB_FETCH_AND_ADD_OP, DAT_IB_OP,
    DAT_IB_OPEN_QUERY_OP, DAT_IB_PRINT_COUNTERS_OP, DAT_IB_QUERY_COUNTERS_OP, DAT_IB_RDMA_WRITE_IMMED_OP,
    DAT_IB_START_COUNTERS_OP, DAT_IB_STOP_COUNTERS_OP, DAT_IB_UD_AH_FREE_OP, DAT_IB_UD_CM_FREE_OP,
    DAT_IB_UD_SEND_OP, DAT_RUDAPL_CNO_FD_CREATE_OP, DAT_RUDAPL_COUNTER_BIND_OP, DAT_RUDAPL_COUNTER_CREATE_OP,
    DAT_RUDAPL_COUNTER_FREE_OP, DAT_RUDAPL_COUNTER_READ_OP, DAT_RUDAPL_DEVICE_CREATE_OP,
    DAT_RUDAPL_LMR_ALLOC_OP, DAT_RUDAPL_POST_MULTI_RECV_OP, DAT_RUDAPL_READ_NOTIFY_OP,
    DAT_RUDAPL_SRQ_CREATE_MULTI_OP, DAT_RUDAPL_SRQ_EP_QUERY_OP, DAT_RUDAPL_SRQ_FAIL_OP,
    DAT_RUDAPL_WRITE_NOTIFY_OP, DCNT_EP_ALL_COUNTERS, DCNT_EVD_ALL_COUNTERS, DCNT_IA_ALL_COUNTERS,
    EP_COUNTER_NAMES, EVD_COUNTER_NAMES, IA_COUNTER_NAMES, names,
};
use rudapl_core::{AsyncEvd, Compat, Destination, Device, Dto, Error, EvdRef, Kind, MultiRecv, Result};

use self::devices::device_op;
pub use self::event::{write_ext_event, write_ib_completion, write_lookup_request};
pub use self::rma_counter::counter_wait;
use self::rma_counter::{counter_bind, counter_create, counter_read};
use super::{count, count_if_known, pointer};
use crate::Adapter;
use crate::ffi::args::{Out, VaList};
use crate::ffi::calls::dto::remote_triplet;
use crate::ffi::calls::ia::conf_line;
use crate::ffi::raw::Raw;
use crate::runtime::handles::{kind_of, to_c};
use crate::runtime::ia::Ia;

/// Every operation but a counter's wait.
pub fn dat_extension_op<T: Adapter>(handle: Raw, op: DAT_EXTENDED_OP, mut rest: VaList) -> Result<()> {
    let rest = &mut rest;
    match op {
        DAT_RUDAPL_SRQ_EP_QUERY_OP => return srq_ep_query::<T>(handle, rest),
        DAT_RUDAPL_DEVICE_CREATE_OP..=DAT_RUDAPL_CNO_FD_CREATE_OP => {
            return device_op::<T>(handle, op, rest);
        }
        DAT_RUDAPL_SRQ_FAIL_OP => return handle.device::<T, _>(Kind::Srq, Device::srq_fail),
        DAT_RUDAPL_WRITE_NOTIFY_OP => return post_notified::<T>(handle, false, rest),
        DAT_RUDAPL_READ_NOTIFY_OP => return post_notified::<T>(handle, true, rest),
        DAT_RUDAPL_COUNTER_CREATE_OP => return counter_create::<T>(handle, rest),
        DAT_RUDAPL_COUNTER_BIND_OP => return counter_bind::<T>(handle, rest),
        DAT_RUDAPL_COUNTER_READ_OP => return counter_read::<T>(handle, rest),
        DAT_RUDAPL_COUNTER_FREE_OP => return handle.device::<T, _>(Kind::Counter, Device::counter_free),
        DAT_RUDAPL_SRQ_CREATE_MULTI_OP => return srq_create_multi::<T>(handle, rest),
        DAT_RUDAPL_LMR_ALLOC_OP => return lmr_alloc::<T>(handle, rest),
        DAT_RUDAPL_POST_MULTI_RECV_OP => return post_multi_recv::<T>(handle, rest),
        _ => {}
    }
    match op as DAT_IB_OP {
        DAT_IB_FETCH_AND_ADD_OP => atomic::<T>(handle, rest.long(), None, rest),
        DAT_IB_CMP_AND_SWAP_OP => atomic::<T>(handle, rest.long(), Some(rest.long()), rest),
        DAT_IB_RDMA_WRITE_IMMED_OP => write_immediate::<T>(handle, rest),
        DAT_IB_UD_SEND_OP => send_datagram::<T>(handle, rest),
        DAT_IB_UD_CM_FREE_OP => {
            handle.device::<T, _>(Kind::Ep, |device, ep| device.ud_cm_free(ep, rest.long()))
        }
        DAT_IB_UD_AH_FREE_OP => {
            handle.device::<T, _>(Kind::Ep, |device, ep| device.ud_ah_free(ep, destination(rest, 3)?.route))
        }
        DAT_IB_QUERY_COUNTERS_OP => query_counters::<T>(handle, rest),
        DAT_IB_PRINT_COUNTERS_OP => print_counters::<T>(handle, rest.int() as i32, rest.int() != 0),
        // They always run.
        DAT_IB_START_COUNTERS_OP | DAT_IB_STOP_COUNTERS_OP => handle.slot().map(drop),
        DAT_IB_OPEN_QUERY_OP => open_query::<T>(handle, rest),
        DAT_IB_CLOSE_QUERY_OP => super::dat_ia_close::<T>(handle, DAT_CLOSE_ABRUPT_FLAG),
        _ => unknown_op(handle, op),
    }
}

#[cold]
fn unknown_op(handle: Raw, op: DAT_EXTENDED_OP) -> Result<()> {
    handle.slot()?;
    Err(Error::ModelNotSupported.because(format_args!("op is {op:#x}, which this provider lacks")))
}

fn srq_ep_query<T: Adapter>(srq: Raw, rest: &mut VaList) -> Result<()> {
    let ep = rest.handle();
    let info = srq.device::<T, _>(Kind::Srq, |device, srq| device.srq_ep_query(srq, ep.handle()))?;
    for value in [count_if_known(info.held), count_if_known(info.held), count(info.queued)] {
        rest.output().set(value);
    }
    Ok(())
}

fn post_notified<T: Adapter>(ep: Raw, is_read: bool, rest: &mut VaList) -> Result<()> {
    let (length, segments, cookie, far) = (rest.int() as DAT_COUNT, rest.input(), rest.long(), rest.input());
    let (size, attached, flags) = (rest.int() as DAT_COUNT, rest.input(), rest.int());
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        let dto = Dto { segments: segments.segments(length, 2)?, cookie, flags };
        device.post_notified(
            ep,
            dto,
            &remote_triplet(&far, &dto, (5, "remote_iov"))?,
            is_read,
            attached.slice("attached", size, (6, "attached_size"))?,
        )
    })
}

fn srq_create_multi<T: Adapter>(evd: Raw, rest: &mut VaList) -> Result<()> {
    let (pz, attr, message_size, srq) = (rest.handle(), rest.input(), rest.int(), rest.output());
    evd.device::<T, _>(Kind::Evd, |device, evd| {
        let (srq, attr) = (srq.required((5, "srq"))?, attr.required((3, "attr"))?);
        srq.set(to_c(device.srq_create_multi(evd, pz.handle(), attr, message_size)?));
        Ok(())
    })
}

fn post_multi_recv<T: Adapter>(to: Raw, rest: &mut VaList) -> Result<()> {
    let (segment, cookie, min_free, alignment) = (rest.input(), rest.long(), rest.int(), rest.int());
    let kind = if to.is(Kind::Srq) { Kind::Srq } else { Kind::Ep };
    to.device::<T, _>(kind, |device, to| {
        let recv = MultiRecv {
            segment: *segment.required((2, "buffer"))?,
            cookie,
            min_free,
            alignment,
            store: super::super::args::store,
        };
        device.post_multi_recv(to, &recv)
    })
}

fn lmr_alloc<T: Adapter>(pz: Raw, rest: &mut VaList) -> Result<()> {
    let (length, privileges, lmr) = (rest.long(), rest.int(), rest.output());
    let (lmr_context, rmr_context, start) = (rest.output(), rest.output(), rest.output::<*mut u8>());
    pz.memory::<T, _>(Kind::Pz, |memory, pz| {
        let (lmr, start) = (lmr.required((4, "lmr"))?, start.required((7, "memory"))?);
        let info = memory.lmr_alloc(pz, length, privileges)?;
        lmr.set(to_c(info.handle));
        lmr_context.set(info.lmr_context);
        rmr_context.set(info.rmr_context);
        start.set(pointer(info.range.address as usize));
        Ok(())
    })
}

fn atomic<T: Adapter>(ep: Raw, operand: u64, swap: Option<u64>, rest: &mut VaList) -> Result<()> {
    let (local, cookie, target, flags) = (rest.input(), rest.long(), rest.input(), rest.int());
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        let dto = Dto { segments: std::slice::from_ref(local.required((4, "local"))?), cookie, flags };
        device.post_atomic(ep, dto, target.required((6, "remote"))?, operand, swap)
    })
}

fn write_immediate<T: Adapter>(ep: Raw, rest: &mut VaList) -> Result<()> {
    let (length, segments, cookie) = (rest.int() as DAT_COUNT, rest.input(), rest.long());
    let (target, immediate, flags) = (rest.input(), rest.int(), rest.int());
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        let dto = Dto { segments: segments.segments(length, 3)?, cookie, flags };
        device.post_write_immediate(ep, dto, &remote_triplet(&target, &dto, (6, "remote"))?, immediate)
    })
}

fn destination(rest: &mut VaList, argument: u32) -> Result<Destination> {
    let handle = rest.input::<DAT_IB_ADDR_HANDLE>();
    handle
        .required((argument, "ah"))
        .map(|handle| Destination { route: handle.ah.addr() as u64, qpn: handle.qpn })
}

fn send_datagram<T: Adapter>(ep: Raw, rest: &mut VaList) -> Result<()> {
    let (length, segments, to) = (rest.int() as DAT_COUNT, rest.input(), destination(rest, 5));
    let (cookie, flags) = (rest.long(), rest.int());
    ep.device::<T, _>(Kind::Ep, |device, ep| {
        device.post_datagram(ep, Dto { segments: segments.segments(length, 3)?, cookie, flags }, to?)
    })
}

fn counters<T: Adapter>(object: Raw, counter: i32, reset: bool) -> Result<Vec<u64>> {
    let (locked, object) = object.find_any::<T>()?;
    locked
        .with(|state| state.device.counters(object, counter, reset))
        .unwrap_or_else(|| locked.refuse(Kind::Evd))
}

/// The names of the object's counters, and their number.
fn counter_names(object: Raw) -> Result<(names::Table, u32)> {
    Ok(match kind_of(object.slot()?.1) {
        DAT_HANDLE_TYPE_IA => (IA_COUNTER_NAMES, DCNT_IA_ALL_COUNTERS),
        DAT_HANDLE_TYPE_EP => (EP_COUNTER_NAMES, DCNT_EP_ALL_COUNTERS),
        _ => (EVD_COUNTER_NAMES, DCNT_EVD_ALL_COUNTERS),
    })
}

fn query_counters<T: Adapter>(object: Raw, rest: &mut VaList) -> Result<()> {
    let (counter, places) = rest.counters(counter_names(object)?.1);
    places[0].required((4, "values"))?;
    places
        .iter()
        .zip(counters::<T>(object, counter, rest.int() != 0)?)
        .for_each(|(place, value)| place.set(value));
    Ok(())
}

fn print_counters<T: Adapter>(object: Raw, counter: i32, reset: bool) -> Result<()> {
    let (names, _) = counter_names(object)?;
    let values = counters::<T>(object, counter, reset)?;
    let first = if values.len() == 1 { counter as u32 } else { 0 };
    let shown = (first..).zip(&values).filter(|(_, value)| **value != 0 || values.len() == 1);
    let text: String = shown.map(|(counter, value)| format!("{} = {value}\n", names.name(counter))).collect();
    std::io::stdout().write_all(text.as_bytes()).map_err(|_| Error::Internal)
}

fn open_query<T: Adapter>(name: Raw, rest: &mut VaList) -> Result<()> {
    let line = conf_line(&rest.name_in_place_of(name))?;
    let out = rest.output().required((4, "ia"))?;
    let (ia_mask, ia_attr, provider_mask, provider_attr) =
        (rest.long(), rest.output(), rest.long(), rest.output());
    let ia = Raw(to_c(Ia::<T>::open(line, AsyncEvd::Use(EvdRef::None), Compat::Dat)?.0));
    match super::dat_ia_query::<T>(ia, Out::none(), ia_mask, ia_attr, provider_mask, provider_attr) {
        Ok(()) => {
            out.set(ia.0);
            Ok(())
        }
        Err(error) => super::dat_ia_close::<T>(ia, DAT_CLOSE_ABRUPT_FLAG).and(Err(error)),
    }
}
