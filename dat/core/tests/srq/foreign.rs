//! An SRQ's endpoints whose async EVD is another device's.

use rudapl_abi::*;
use rudapl_core::*;

use crate::common::Dequeue;
use crate::sim::Server;

// SRQ-22.
#[test]
fn an_event_that_is_still_on_its_way_goes_with_its_endpoint() {
    let mut owner = Server::<false>::new(1, 0);
    let evd = owner.device.ia_query().0.handle();
    let held = owner.device.evd_hold(evd, DAT_EVD_ASYNC_FLAG, 0).unwrap();
    let mut server = Server::<false>::with_async_evd(1, 2, owner.numbers.clone(), AsyncEvd::Use(held));
    (0..2).for_each(|client| server.end(client, Ending::Disconnected));
    // Another thread has taken these, and has not delivered them yet.
    let on_the_way: Vec<_> = std::iter::from_fn(|| server.device.next_effect()).collect();

    let [freed, kept] = [0, 1].map(|client| server.clients[client].ep);
    server.device.ep_free(freed).unwrap();
    for effect in std::iter::from_fn(|| server.device.next_effect()).chain(on_the_way) {
        if let Effect::Tell { to, message } = effect {
            owner.device.receive(to, message);
        }
    }
    let (number, reason) = (DAT_ASYNC_ERROR_EP_BROKEN, DAT_EP_TRANSFER_TO_ERROR);
    let event = Event::Async { number, object: kept, reason };
    assert_eq!(owner.device.evd_dequeue(evd), Ok(event));
    assert_eq!(owner.device.evd_dequeue(evd), Err(Error::QueueEmpty));
}
