//! Whatever the calls were, all work completes and everything can be freed.

use std::ptr::null_mut;

use rudapl_abi::*;
use rudapl_registry::*;

use super::events::drain;
use super::objects::free;
use super::world::*;

pub fn finish(w: &mut World<'_>, gracefully: bool) {
    if gracefully {
        [PSP, RSP, CSP].into_iter().for_each(|kind| free_all(w, kind, None));
        nothing_stays_posted(w);
        [CR, EP, RMR, LMR, SRQ, COUNTER].into_iter().for_each(|kind| free_all(w, kind, None));
    }
    // Newest first, since an IA may have an older one's EVD for its async events.
    let mut ias = w.live(IA);
    if !gracefully {
        ias.reverse();
    }
    for ia in ias.into_iter().map(|ia| ia.handle) {
        if gracefully {
            for evd in w.live(EVD).into_iter().filter(|evd| evd.ia == ia) {
                assert!(call!(w, dat_evd_modify_cno(evd.handle, null_mut())));
            }
            [EVD, CNO, PZ, DEVICE].into_iter().for_each(|kind| free_all(w, kind, Some(ia)));
        }
        assert!(call!(w, dat_ia_close(ia, gracefully.into())), "the IA does not close");
        w.remove(ia);
    }
    for object in &w.objects {
        let status = unsafe { dat_get_handle_type(object.handle, &mut 0) };
        assert_eq!(DAT_GET_TYPE(status), DAT_INVALID_HANDLE, "{object:?} outlives its IA");
    }
    w.arena.assert_no_stray_write();
}

fn free_all(w: &mut World<'_>, kind: DAT_HANDLE_TYPE, ia: Option<DAT_HANDLE>) {
    for object in w.live(kind).into_iter().filter(|object| ia.is_none_or(|ia| object.ia == ia)) {
        let stays = object.is_providers && kind != EP;
        assert_eq!(free(w, kind, object.handle), !stays, "freeing {object:?}");
    }
}

/// EP-46: once an EP is disconnected, all that was posted to it has an event.
fn nothing_stays_posted(w: &mut World<'_>) {
    let mut disconnected = Vec::new();
    for ep in w.live(EP).into_iter().map(|ep| ep.handle) {
        let mut param = DAT_EP_PARAM::default();
        call!(w, dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
        assert!(call!(w, dat_ep_query(ep, DAT_EP_FIELD_ALL, &mut param)));
        disconnected.extend((param.ep_state == DAT_EP_STATE_DISCONNECTED).then_some((ep, param)));
    }
    w.live(EVD).into_iter().for_each(|evd| drain(w, evd.handle));
    for (ep, param) in disconnected {
        for posted in w.posted.values().filter(|posted| posted.queue == ep && posted.is_owed) {
            let excused = match posted.is_recv {
                true => param.recv_evd_handle.is_null() || !param.srq_handle.is_null(),
                false => param.request_evd_handle.is_null(),
            };
            assert!(excused, "{posted:?} never completes");
        }
    }
}
