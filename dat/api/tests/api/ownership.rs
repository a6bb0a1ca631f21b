//! Whether memory is freed when it should be, as the allocator sees it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::any::Any;
use std::mem;
use std::sync::atomic::{AtomicIsize, Ordering};

use super::*;

/// Sizes that nothing else allocates, one for each test, and how many such blocks are live.
const SIZES: [usize; 2] = [64 * 1013, 64 * 1019];
static LIVE: [AtomicIsize; 2] = [const { AtomicIsize::new(0) }; 2];

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(layout: Layout, change: isize) {
    if let Some(test) = SIZES.iter().position(|&size| size == layout.size()) {
        LIVE[test].fetch_add(change, Ordering::Relaxed);
    }
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout, 1);
        // SAFETY: the caller's promise carries over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout, -1);
        // SAFETY: the caller's promise carries over.
        unsafe { System.dealloc(block, layout) }
    }
}

/// One of everything, with two posted buffers of `size`, and the peer of the EP that comes first.
fn everything(client: &Side, size: usize) -> (Vec<Box<dyn Any>>, Ep) {
    let server = Side::new();
    let (ep, srq, cno) = (server.ep(), server.pz.srq(1).unwrap(), server.ia.cno().unwrap());
    let sharer = server.pz.ep_builder(&server.evd).srq(&srq).build().unwrap();
    ep.post_recv(server.pz.buffer(size).unwrap()).unwrap();
    srq.post_recv(server.pz.buffer(size).unwrap()).unwrap();
    let theirs = server.connect(&ep, client);
    server.ia.async_evd().set_cno(Some(&cno)).unwrap();
    server.evd.set_cno(Some(&cno)).unwrap();
    let (psp, Side { ia, pz, evd }) = (server.evd.listen_any().unwrap(), server);
    let (ep, srq, sharer, cno, psp) =
        (Box::new(ep), Box::new(srq), Box::new(sharer), Box::new(cno), Box::new(psp));
    (vec![ep, srq, sharer, cno, psp, Box::new(ia), Box::new(pz), Box::new(evd)], theirs)
}

#[test]
fn any_order_of_drops_frees_the_posted_buffers() {
    let (client, live) = (Side::new(), || LIVE[0].load(Ordering::Relaxed));
    // A spread of the 8! orders, each numbered in the factorial base.
    for order in (0..40320).step_by(1009) {
        let (mut objects, _theirs) = everything(&client, SIZES[0]);
        assert_eq!(live(), 2);
        let mut digits = order;
        while let left @ 1.. = objects.len() {
            drop(objects.remove(digits % left));
            digits /= left;
        }
        assert_eq!(live(), 0, "order {order}");
        client.closed();
    }
}

#[test]
fn a_leaked_ep_keeps_its_buffer_for_the_peer_to_fill() {
    let client = Side::new();
    let (mut objects, theirs) = everything(&client, SIZES[1]);
    mem::forget(objects.remove(0));
    drop(objects);
    assert_eq!(LIVE[1].load(Ordering::Relaxed), 1, "the SRQ's buffer is freed, and the EP's is not");
    client.send(&theirs, &[1; SIZES[1]]);
    assert_eq!(client.completion().status, Ok(()));
}
