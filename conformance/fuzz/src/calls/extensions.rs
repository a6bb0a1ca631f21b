//! Counters of remote accesses, and multi-receive buffers.

use std::ptr::null_mut;

use rudapl_abi::*;
use rudapl_registry::*;

use super::Step;
use super::objects::create;
use super::transfers::{local, part};
use super::world::*;

pub const STEPS: &[Step] =
    &[post_multi_recv, post_multi_recv, create_multi_srq, create_counter, bind_counter, read_counter];

/// A multi-receive buffer, and what has been put in it.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    start: u64,
    filled: u64,
    alignment: u32,
    messages: u64,
}

pub fn create_multi_srq(w: &mut World<'_>) {
    let (max_recv_dtos, low_watermark) = (w.count(&[16, 1, 2]), w.count(&[0, 0, 1]));
    let attr = &mut DAT_SRQ_ATTR { max_recv_dtos, max_recv_iov: 1, low_watermark };
    let size = w.input.mostly(&[20_000, 64, 1, 0]).min(1 << 16);
    create!(w, SRQ in EVD, dat_extension_op(DAT_RUDAPL_SRQ_CREATE_MULTI_OP, w.handle(PZ), w.pointer(attr), size));
}

fn post_multi_recv(w: &mut World<'_>) {
    let (queue, buffer) = (w.handle_among(&[EP, SRQ]), part(w, false, None));
    let (min_free, alignment) = (w.input.mostly(&[0, 8, 64, 4096]), w.input.mostly(&[0, 1, 64, 4096, 3]));
    let (op, segment) = (DAT_RUDAPL_POST_MULTI_RECV_OP, &mut local(buffer));
    w.cookie += 1;
    if call!(w, dat_extension_op(queue, op, w.pointer(segment), w.cookie, min_free, alignment)) {
        let alignment = if alignment == 0 { 8 } else { alignment };
        let packed = Some(Packed { start: buffer.address, filled: buffer.address, alignment, messages: 0 });
        w.posted.insert(
            w.cookie,
            Posted { queue, is_recv: true, length: buffer.length.into(), is_owed: true, packed },
        );
    }
}

/// Checks one of rudapl's own events, and says whether it is the last of its buffer.
pub fn ends_buffer(w: &mut World<'_>, event: &DAT_EVENT) -> bool {
    let dto = unsafe { event.event_data.dto_completion_event_data };
    let more = unsafe { *event.event_extension_data.as_ptr().cast::<DAT_RUDAPL_EVENT_DATA>() };
    if more.target_length > 0 {
        let (start, end) = (more.target_address, more.target_address + u64::from(more.target_length));
        assert!(w.lmrs.iter().any(|lmr| lmr.address <= start && end <= lmr.address + u64::from(lmr.length)));
    }
    let is_release = event.event_number == DAT_RUDAPL_RELEASE_EVENT;
    let Some(Posted { packed: Some(packed), length, .. }) =
        w.posted.get_mut(&unsafe { dto.user_cookie.as_64 })
    else {
        assert!(
            !is_release && (event.event_number == DAT_RUDAPL_TARGET_EVENT || dto.status != DAT_DTO_SUCCESS)
        );
        return event.event_number == DAT_RUDAPL_TARGET_EVENT;
    };
    if is_release {
        assert_eq!((more.address, more.messages), (packed.start, packed.messages));
    } else if dto.status == DAT_DTO_SUCCESS {
        assert_eq!(more.address, packed.filled.next_multiple_of(packed.alignment.into()));
        let size = if dto.operation == DAT_IB_DTO_RECV_IMMED { 0 } else { dto.transfered_length };
        (packed.filled, packed.messages) = (more.address + u64::from(size), packed.messages + 1);
        assert!(packed.filled <= packed.start + *length);
    }
    is_release
}

fn create_counter(w: &mut World<'_>) {
    let (owner, mut counter) = (w.handle_among(&[IA, DEVICE]), null_mut());
    if call!(w, dat_extension_op(owner, DAT_RUDAPL_COUNTER_CREATE_OP, w.pointer(&mut counter))) {
        w.add(counter, COUNTER, owner);
    }
}

fn bind_counter(w: &mut World<'_>) {
    let (counter, object) = (w.handle(COUNTER), w.handle_among(&[EP, LMR]));
    call!(w, dat_extension_op(counter, DAT_RUDAPL_COUNTER_BIND_OP, object, w.input.mostly(&[3, 1, 2, 0])));
}

fn read_counter(w: &mut World<'_>) {
    let (counter, mut value) = (w.handle(COUNTER), 0_u64);
    if w.input.flag() {
        let (threshold, timeout) = (u64::from(w.input.mostly(&[1, 0, 2])), w.input.pick(&[0_u32, 1, 100]));
        let op = DAT_RUDAPL_COUNTER_WAIT_OP;
        let reached =
            call!(w, dat_extension_op(counter, op, threshold, timeout, &raw mut value, null_mut::<u64>()));
        assert!(!reached || value >= threshold);
    } else {
        call!(
            w,
            dat_extension_op(
                counter,
                DAT_RUDAPL_COUNTER_READ_OP,
                w.pointer(&mut value),
                w.pointer(&mut 0_u64)
            )
        );
    }
    assert!(value <= w.cookie, "more transfers than were posted");
}
