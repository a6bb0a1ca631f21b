//! The clock after which a program declines a departed peer's last Sends (RULING-5), on simulated time.

#[allow(dead_code, reason = "other tests use the rest")]
mod common;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "srq/sim.rs"]
mod sim;

use std::time::{Duration, Instant};

use crate::common::Dequeue;
use rudapl_abi::*;
use rudapl_core::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(100);

/// A server with an empty SRQ, whose clients have each left a message behind and disconnected.
struct Scene {
    server: sim::Server<false>,
    now: Instant,
}

impl Scene {
    fn new(clients: usize) -> Self {
        let mut server = sim::Server::new(64, clients);
        for client in 0..clients {
            server.start_message(client);
            let qp = server.clients[client].ep.index;
            server.device.drive(|_, host| host.await_recvs(qp, TIMEOUT, Ending::Disconnected));
        }
        Self { server, now: Instant::now() }
    }

    fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / STEP.as_millis() {
            self.now += STEP;
            self.server.device.service(self.now);
        }
    }

    /// Polls the connection EVD at this interval. Returns how long it took to get DISCONNECTED, if it came in time.
    fn poll(&mut self, interval: Duration, limit: Duration) -> Option<Duration> {
        let start = self.now;
        while self.now - start < limit {
            match self.server.device.evd_dequeue(self.server.evd) {
                Err(Error::QueueEmpty) => self.pass(interval),
                Ok(Event::Connection { number: DAT_CONNECTION_EVENT_DISCONNECTED, .. }) => {
                    return Some(self.now - start);
                }
                other => panic!("{other:?} on the connection EVD"),
            }
        }
        None
    }
}

#[test]
fn a_program_that_keeps_polling_declines_after_the_timeout() {
    for interval in [STEP, Duration::from_secs(1)] {
        let took = Scene::new(1).poll(interval, TIMEOUT * 2).expect("the connection should end");
        assert!((TIMEOUT..=TIMEOUT + interval * 3).contains(&took), "it took {took:?}");
    }
}

#[test]
fn computing_between_polls_counts_for_little() {
    let mut scene = Scene::new(1);
    assert_eq!(scene.poll(TIMEOUT * 100, TIMEOUT * 400), None);
    scene.server.post(None).unwrap();
    assert_eq!(scene.poll(STEP, TIMEOUT * 9 / 10), None);
}

#[test]
fn a_program_that_polls_seldom_declines_too() {
    let interval = TIMEOUT * 3;
    assert_eq!(Scene::new(1).poll(interval, interval * 100), Some(interval * 7));
}

#[test]
fn a_waiter_that_is_stopped_loses_no_time() {
    let mut scene = Scene::new(1);
    let evd = scene.server.evd;
    scene.server.device.evd_wait_begin(evd, 1).unwrap();
    scene.pass(TIMEOUT / 2);
    scene.now += Duration::from_secs(3600);
    scene.pass(TIMEOUT * 2 / 5);
    assert_eq!(scene.server.device.evd_wait_end(evd, None), None);
    scene.pass(TIMEOUT / 5);
    let (event, _) = scene.server.device.evd_wait_end(evd, None).expect("the wait should end");
    assert!(matches!(event, Ok(Event::Connection { number: DAT_CONNECTION_EVENT_DISCONNECTED, .. })));
}

/// The last of them waits for its buffer far longer than the timeout.
#[test]
fn a_post_to_the_srq_counts_for_every_endpoint_in_line() {
    let mut scene = Scene::new(8);
    for client in 0..8 {
        assert_eq!(scene.poll(STEP, TIMEOUT * 4 / 5), None);
        scene.server.post(None).unwrap();
        scene.server.finish_message(client);
        assert_eq!(scene.server.dequeue(client).map(|completion| completion.fault), Some(None));
        scene.server.end(client, Ending::Disconnected);
        assert_eq!(scene.poll(STEP, STEP), Some(Duration::ZERO));
    }
    assert_eq!(scene.server.device.arm(), Armed::Until(None), "no timer should be left");
}
