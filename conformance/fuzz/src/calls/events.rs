//! Taking events, and checking each against what has been posted.

use std::ptr::null_mut;

use rudapl_abi::*;
use rudapl_registry::*;

use super::Step;
use super::extensions::ends_buffer;
use super::world::*;
use crate::adapter::{PATIENCE, private_data};

pub const STEPS: &[Step] = &[
    |w| w.live(EVD).into_iter().for_each(|evd| drain(w, evd.handle)),
    |w| {
        let (timeout, threshold) = (w.input.pick(&[200, 0, 1]), w.count(&[1, 1, 2]));
        wait(w, timeout, threshold);
    },
    dequeue,
    post_software_event,
    |w| _ = call!(w, dat_cno_wait(w.handle(CNO), w.input.pick(&[0, 1]), w.pointer(&mut null_mut()))),
    |w| _ = call!(w, dat_cno_trigger(w.handle(CNO), w.pointer(&mut null_mut()))),
];

/// Takes an event that must come.
pub fn expect(w: &mut World<'_>) {
    assert!(wait(w, PATIENCE.as_micros() as DAT_TIMEOUT, 1), "no event has come");
}

fn wait(w: &mut World<'_>, timeout: DAT_TIMEOUT, threshold: DAT_COUNT) -> bool {
    let (evd, mut event, mut more) = (w.handle(EVD), DAT_EVENT::default(), DAT_COUNT::MAX);
    let came = call!(w, dat_evd_wait(evd, timeout, threshold, w.pointer(&mut event), w.pointer(&mut more)));
    if came {
        assert!(more >= threshold - 1);
        take(w, evd, &event);
    }
    came
}

fn dequeue(w: &mut World<'_>) {
    let (evd, mut event) = (w.handle(EVD), DAT_EVENT::default());
    if call!(w, dat_evd_dequeue(evd, w.pointer(&mut event))) {
        take(w, evd, &event);
    }
}

pub fn drain(w: &mut World<'_>, evd: DAT_HANDLE) {
    let mut event = DAT_EVENT::default();
    while call!(w, dat_evd_dequeue(evd, &mut event)) {
        take(w, evd, &event);
    }
}

fn post_software_event(w: &mut World<'_>) {
    let event = &mut DAT_EVENT { event_number: w.input.mostly(&[DAT_SOFTWARE_EVENT]), ..Default::default() };
    call!(w, dat_evd_post_se(w.handle(EVD), w.pointer(event)));
}

fn take(w: &mut World<'_>, evd: DAT_HANDLE, event: &DAT_EVENT) {
    assert_eq!(event.evd_handle, evd);
    let data = &event.event_data;
    match event.event_number {
        DAT_RUDAPL_TARGET_EVENT..=DAT_RUDAPL_RELEASE_EVENT if !ends_buffer(w, event) => {}
        DAT_DTO_COMPLETION_EVENT | DAT_IB_DTO_EVENT | DAT_RUDAPL_TARGET_EVENT | DAT_RUDAPL_RELEASE_EVENT => {
            let dto = unsafe { data.dto_completion_event_data };
            let (cookie, posted) = complete(w, dto.user_cookie);
            // A Write with immediate data reports its own length.
            assert!(
                u64::from(dto.transfered_length) <= posted.length || dto.operation == DAT_IB_DTO_RECV_IMMED
            );
            assert!(dto.ep_handle == posted.queue || posted.is_recv, "{posted:?}");
            // DTO-6. An SRQ's buffers are taken in any order.
            if !posted.is_recv || !w.objects.iter().any(|object| object.kind == SRQ) {
                let last = w.completed.insert((posted.queue, evd, posted.is_recv), cookie);
                assert!(last < Some(cookie), "{posted:?} completes out of order");
            }
        }
        DAT_RMR_BIND_COMPLETION_EVENT => {
            _ = complete(w, unsafe { data.rmr_completion_event_data.user_cookie })
        }
        DAT_CONNECTION_REQUEST_EVENT | DAT_IB_UD_CONNECTION_REQUEST_EVENT => {
            let arrival = unsafe { data.cr_arrival_event_data };
            let (cr, mut param) = (w.add(arrival.cr_handle, CR, evd).handle, DAT_CR_PARAM::default());
            assert!(call!(w, dat_cr_query(cr, DAT_CR_FIELD_ALL, &mut param)));
            assert!(private_data(param.private_data, param.private_data_size).iter().all(|&byte| byte == 7));
            for address in [arrival.local_ia_address_ptr, param.remote_ia_address_ptr] {
                assert_eq!(i32::from(unsafe { (*address).sa_family }), libc::AF_INET);
            }
            if !param.local_ep_handle.is_null() && w.object(param.local_ep_handle).is_none() {
                w.add(param.local_ep_handle, EP, evd).is_providers = true;
            }
        }
        DAT_CONNECTION_EVENT_ESTABLISHED..=DAT_CONNECTION_EVENT_UNREACHABLE
        | DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED..=DAT_IB_UD_CONNECTION_ERROR_EVENT => {
            let connection = unsafe { data.connect_event_data };
            assert_eq!(w.object(connection.ep_handle).map(|ep| ep.kind), Some(EP));
            private_data(connection.private_data, connection.private_data_size);
            if event.event_number == DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED {
                let more =
                    unsafe { *event.event_extension_data.as_ptr().cast::<DAT_IB_EXTENSION_EVENT_DATA>() };
                w.destinations.push(unsafe { (more.anonymous.remote_ah, more.context.as_64) });
            }
        }
        DAT_ASYNC_ERROR_EVD_OVERFLOW | DAT_ASYNC_ERROR_EP_BROKEN => {
            assert!(w.object(unsafe { data.asynch_error_event_data.dat_handle }).is_some());
        }
        DAT_SOFTWARE_EVENT => assert!(unsafe { data.software_event_data.pointer }.is_null()),
        other => panic!("an event that nothing explains: {}", names::event(other)),
    }
}

fn complete(w: &mut World<'_>, cookie: DAT_CONTEXT) -> (u64, Posted) {
    w.posted.remove_entry(&unsafe { cookie.as_64 }).expect("it was refused, or has completed before")
}
