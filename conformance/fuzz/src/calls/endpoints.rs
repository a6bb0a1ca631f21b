//! EPs, service points and connections.

use std::ffi::CStr;
use std::ptr::null_mut;

use rudapl_abi::*;
use rudapl_registry::*;
use socket2::SockAddr;

use super::objects::{self, create};
use super::world::*;
use super::{Step, devices, events, extensions};
use crate::adapter::address;
use crate::input::Input;

pub const STEPS: &[Step] = &[
    create_ep,
    create_ep_with_srq,
    connect,
    connect,
    accept,
    accept,
    listen,
    modify,
    modify,
    set_scene,
    |w| w.service ^= DAT_IB_SERVICE_TYPE_UD,
    |w| w.features = w.input.byte(),
    |w| _ = create!(w, PSP in IA, dat_psp_create(qualifier(w), w.handle(EVD), w.input.mostly(&[0, 1]))),
    |w| _ = create!(w, RSP in IA, dat_rsp_create(qualifier(w), w.handle(EP), w.handle(EVD))),
    listen_on_address,
    connect_to_address,
    connect_like,
    reject,
    hand_off,
    |w| _ = call!(w, dat_ep_disconnect(w.handle(EP), w.input.mostly(&[0, 1]))),
    |w| _ = call!(w, dat_ep_reset(w.handle(EP))),
    |w| _ = call!(w, dat_ep_set_watermark(w.handle(EP), w.count(&[!0, 1, 2]), w.count(&[!0, 1, 4]))),
    |w| _ = call!(w, dat_extension_op(w.handle(EP), DAT_IB_UD_CM_FREE_OP as _, destination(w).1)),
    |w| _ = call!(w, dat_extension_op(w.handle(EP), DAT_IB_UD_AH_FREE_OP as _, &destination(w).0)),
];

/// Opens an IA with two EPs that are connected, or have looked each other up. Chance would seldom get that far.
pub fn set_scene(w: &mut World<'_>) {
    if w.live(IA).len() == objects::MAX_IAS {
        return;
    }
    let has_srq = w.input.flag();
    w.service = w.input.pick(&[DAT_SERVICE_TYPE_RC, 0, 0, DAT_IB_SERVICE_TYPE_UD]);
    w.features = if w.service == DAT_SERVICE_TYPE_RC { w.input.pick(&[0, 0, 1, 2, 3, 4, 7]) } else { 0 };
    let is_multi = w.features & MULTI_RECV != 0;
    for step in [objects::open, objects::create_pz, objects::create_lmr] {
        w.script(step, &[]);
    }
    let (mut create_evd, mut create_srq): (Step, Step) = (objects::create_evd, objects::create_srq);
    let device = w.input.pick::<&[u8]>(&[&[], &[], &[], &[], &[0], &[1], &[2], &[3]]);
    if !device.is_empty() && w.live(DEVICE).len() < devices::MAX_DEVICES {
        w.script(devices::create_device, device);
        (create_evd, create_srq) = (devices::create_evd, devices::create_srq);
    }
    w.script(create_evd, &[]);
    w.script(listen, &[]);
    if has_srq {
        w.script(if is_multi { extensions::create_multi_srq } else { create_srq }, &[]);
    }
    w.script(create_ep, &[]);
    w.script(connect, &[]);
    w.script(events::expect, &[]);
    w.script(if has_srq { create_ep_with_srq } else { create_ep }, &[]);
    for step in [accept, events::expect, events::expect] {
        w.script(step, &[]);
    }
}

fn newest_first<T: Copy>(input: &mut Input<'_>, all: &[T]) -> Option<T> {
    all.iter().rev().cycle().nth(input.below(8)).copied()
}

fn qualifier(w: &mut World<'_>) -> DAT_CONN_QUAL {
    newest_first(&mut w.input, &w.qualifiers).unwrap()
}

/// An address handle and its context, which may have been freed.
pub fn destination(w: &mut World<'_>) -> (DAT_IB_ADDR_HANDLE, u64) {
    newest_first(&mut w.input, &w.destinations).unwrap_or_default()
}

fn timeout(w: &mut World<'_>) -> DAT_TIMEOUT {
    w.input.mostly(&[DAT_TIMEOUT_INFINITE, DAT_TIMEOUT_INFINITE, 1, 300])
}

fn private_data(w: &mut World<'_>) -> (DAT_COUNT, DAT_PVOID) {
    static DATA: [u8; 300] = [7; _];
    let size = w.input.pick(&[8, 0, 1, 255, 256, 257, -1]);
    (size, if w.input.rarely() { null_mut() } else { DATA.as_ptr().cast_mut().cast() })
}

/// In the order of their bits in [`World::features`].
const NAMED: [(&CStr, &CStr); 6] = [
    (DAT_RUDAPL_ATTR_TARGET_COMPLETION, c"TRUE"),
    (DAT_RUDAPL_ATTR_RMA_COUNTERS, c"TRUE"),
    (DAT_RUDAPL_ATTR_MULTI_RECV, c"TRUE"),
    (DAT_RUDAPL_ATTR_WATERMARK, c"queued"),
    (DAT_RUDAPL_ATTR_SRQ_POST, c"strict"),
    (DAT_RUDAPL_ATTR_SRQ_POST, c"nonsense"),
];
const MULTI_RECV: u8 = 4;

fn attributes(w: &mut World<'_>) -> DAT_EP_ATTR {
    let features = if w.input.rarely() { w.input.byte() } else { w.features };
    let chosen = NAMED.iter().enumerate().filter(|(bit, _)| features >> bit & 1 == 1);
    w.named = chosen
        .map(|(_, (name, value))| DAT_NAMED_ATTR { name: name.as_ptr(), value: value.as_ptr() })
        .collect();
    let mut attr = DAT_EP_ATTR {
        service_type: w.service,
        max_rdma_read_in: 4,
        max_rdma_read_out: 4,
        max_message_size: 20_000,
        ep_provider_specific: w.named.as_mut_ptr(),
        ep_provider_specific_count: w.named.len() as DAT_COUNT,
        ..Default::default()
    };
    for _ in 0..w.input.below(4) {
        let (value, flags) = (w.count(&[1, 2, 0, 64]), w.input.mostly(&[0x04, 0x02, 0x10, 0x01]));
        match w.input.below(15) {
            0 => attr.recv_completion_flags = flags,
            1 => attr.request_completion_flags = flags,
            2 => attr.max_recv_dtos = value,
            3 => attr.max_request_dtos = value,
            4 => attr.max_recv_iov = value,
            5 => attr.max_request_iov = value,
            6 => attr.max_rdma_read_in = value,
            7 => attr.max_rdma_read_out = value,
            8 => attr.srq_soft_hw = value,
            9 => attr.max_rdma_read_iov = value,
            10 => attr.max_rdma_write_iov = value,
            11 => (attr.max_message_size, attr.max_rdma_size) = (value as u32, value as u32),
            12 => attr.service_type = value as u32,
            13 => attr.qos = value as u32,
            _ => attr.ep_provider_specific_count = value.min(w.named.len() as DAT_COUNT),
        }
    }
    attr
}

fn create_ep(w: &mut World<'_>) {
    let attr = &mut attributes(w);
    create!(w, EP in IA, dat_ep_create(w.handle(PZ), w.handle(EVD), w.handle(EVD), w.handle(EVD), w.pointer(attr)));
}

fn create_ep_with_srq(w: &mut World<'_>) {
    let attr = &mut attributes(w);
    create!(w, EP in IA, dat_ep_create_with_srq(
        w.handle(PZ), w.handle(EVD), w.handle(EVD), w.handle(EVD), w.handle(SRQ), w.pointer(attr)
    ));
}

fn modify(w: &mut World<'_>) {
    let (ep, mut param) = (w.handle(EP), DAT_EP_PARAM { ep_attr: attributes(w), ..Default::default() });
    let mask =
        if w.input.flag() { 1 << w.input.below(32) } else { w.input.mostly(&[0x780, 0x400, 0x7fff_f000]) };
    let mask = u64::from(mask);
    for (field, kind, handle) in [
        (DAT_EP_FIELD_PZ_HANDLE, PZ, &mut param.pz_handle),
        (DAT_EP_FIELD_RECV_EVD_HANDLE, EVD, &mut param.recv_evd_handle),
        (DAT_EP_FIELD_REQUEST_EVD_HANDLE, EVD, &mut param.request_evd_handle),
        (DAT_EP_FIELD_CONNECT_EVD_HANDLE, EVD, &mut param.connect_evd_handle),
        (DAT_EP_FIELD_SRQ_HANDLE, SRQ, &mut param.srq_handle),
    ] {
        if mask & field != 0 {
            *handle = w.handle(kind);
        }
    }
    if call!(w, dat_ep_modify(ep, mask, w.pointer(&mut param))) {
        // Their events may be on an EVD that can now be freed, or have none to go to.
        w.posted.values_mut().filter(|posted| posted.queue == ep).for_each(|posted| posted.is_owed = false);
    }
}

fn listen(w: &mut World<'_>) {
    let mut port = 0;
    if create!(w, PSP in IA, dat_psp_create_any(w.pointer(&mut port), w.handle(EVD), w.input.mostly(&[0, 1])))
        .is_some()
    {
        w.qualifiers.push(port);
    }
}

fn listen_on_address(w: &mut World<'_>) {
    let at = SockAddr::from(address(qualifier(w) as u16));
    let (domain, type_) = (w.count(&[libc::AF_INET as u32]), w.count(&[libc::SOCK_STREAM as u32]));
    let comm = &mut DAT_COMM { domain, type_, protocol: w.count(&[0]) };
    create!(w, CSP in IA, dat_csp_create(w.pointer(comm), pointer(w, &at), w.handle(EVD)));
}

fn pointer(w: &mut World<'_>, address: &SockAddr) -> DAT_IA_ADDRESS_PTR {
    if w.input.rarely() { null_mut() } else { address.as_ptr().cast_mut().cast() }
}

fn connect(w: &mut World<'_>) {
    let (ep, to, (size, data)) = (w.handle(EP), SockAddr::from(address(0)), private_data(w));
    let (qos, flags) = (w.input.mostly(&[0]), w.input.mostly(&[0, 1]));
    call!(w, dat_ep_connect(ep, pointer(w, &to), qualifier(w), timeout(w), size, data, qos, flags));
}

fn connect_to_address(w: &mut World<'_>) {
    let (to, (size, data)) = (SockAddr::from(address(qualifier(w) as u16)), private_data(w));
    call!(w, dat_ep_common_connect(w.handle(EP), pointer(w, &to), timeout(w), size, data));
}

fn connect_like(w: &mut World<'_>) {
    let (size, data) = private_data(w);
    call!(w, dat_ep_dup_connect(w.handle(EP), w.handle(EP), timeout(w), size, data, w.input.mostly(&[0])));
}

fn answered(w: &mut World<'_>, cr: DAT_HANDLE, succeeded: bool) {
    if succeeded {
        w.remove(cr);
        w.take_stock();
    }
}

fn accept(w: &mut World<'_>) {
    let (cr, (size, data)) = (w.handle(CR), private_data(w));
    let ep = if w.input.below(4) == 3 { null_mut() } else { w.handle(EP) };
    let accepted = call!(w, dat_cr_accept(cr, ep, size, data));
    answered(w, cr, accepted);
}

fn reject(w: &mut World<'_>) {
    let (cr, (size, data)) = (w.handle(CR), private_data(w));
    let rejected = call!(w, dat_cr_reject(cr, size, data));
    answered(w, cr, rejected);
}

fn hand_off(w: &mut World<'_>) {
    let cr = w.handle(CR);
    let handed = call!(w, dat_cr_handoff(cr, qualifier(w)));
    answered(w, cr, handed);
}
