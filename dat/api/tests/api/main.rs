//! The crate as a program uses it, on shared memory unless `RUDAPL_IA` names another IA.

mod connections;
mod ownership;
mod srq;
mod transfers;

use std::time::Duration;

use rudapl::{CloseReason, Completion, ConnectionRequest, Ep, Evd, Event, Ia, Pz};

const PATIENCE: Duration = Duration::from_secs(60);

/// One IA, and what an EP needs.
struct Side {
    ia: Ia,
    pz: Pz,
    evd: Evd,
}

impl Side {
    fn new() -> Self {
        let ia = Ia::open("rudapl-shm").unwrap();
        Self { pz: ia.pz().unwrap(), evd: ia.evd(256).unwrap(), ia }
    }

    fn ep(&self) -> Ep {
        self.pz.ep(&self.evd).unwrap()
    }

    fn send(&self, ep: &Ep, message: &[u8]) {
        ep.post_send(self.pz.buffer_from(message).unwrap()).unwrap();
    }

    fn completion(&self) -> Completion {
        completion(&self.evd)
    }

    fn closed(&self) -> CloseReason {
        match next(&self.evd) {
            Event::Closed { reason, .. } => reason,
            other => panic!("{other:?}"),
        }
    }

    /// Has `client` ask this side for a connection.
    fn request_from(&self, client: &Ep, private_data: &[u8]) -> ConnectionRequest {
        let psp = self.evd.listen_any().unwrap();
        client.connect(self.ia.address().unwrap(), psp.qualifier(), private_data, PATIENCE).unwrap();
        match next(&self.evd) {
            Event::Request(request) => request,
            other => panic!("{other:?}"),
        }
    }

    /// Connects `ep` to a new EP of `client`.
    fn connect(&self, ep: &Ep, client: &Side) -> Ep {
        let theirs = client.ep();
        self.request_from(&theirs, &[]).accept(ep, &[]).unwrap();
        for evd in [&client.evd, &self.evd] {
            assert!(matches!(next(evd), Event::Established { .. }));
        }
        theirs
    }
}

/// A server and a client, connected.
fn pair() -> [(Side, Ep); 2] {
    let (server, client) = (Side::new(), Side::new());
    let ours = server.ep();
    let theirs = server.connect(&ours, &client);
    [(server, ours), (client, theirs)]
}

#[track_caller]
fn next(evd: &Evd) -> Event {
    evd.wait_timeout(PATIENCE).unwrap().expect("no event came")
}

#[track_caller]
fn completion(evd: &Evd) -> Completion {
    match next(evd) {
        Event::Completion(done) => done,
        other => panic!("{other:?}"),
    }
}
