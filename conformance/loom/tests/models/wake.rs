//! No work is left lying while an adapter sleeps: a lost wake-up is a deadlock, which Loom reports.
//!
//! [`Adapter`] takes the steps of the link's `poll`, `tick` and `arm`, without their sockets and queues.

use loom::sync::mpsc::{Receiver, Sender, channel};
use loom::thread::{self, JoinHandle};
use rudapl_loom::mapping::Mapped;
use rudapl_loom::shm::bell::Bell;
use rudapl_loom::shm::layout::Side;
use rudapl_loom::shm::ring::{Head, Reader, Ring, Writer};
use rudapl_loom::{mapping, model};

const LINES: usize = 4;

struct Connection {
    slot: u32,
    ring: Mapped<Ring<LINES>>,
    side: Mapped<Side>,
    reader: Reader<LINES>,
    is_hot: bool,
}

impl Connection {
    fn heat(&mut self) {
        if !std::mem::replace(&mut self.is_hot, true) {
            self.side.status.heat.heat();
        }
    }

    fn poll(&mut self) -> bool {
        self.reader.peek(&self.ring).unwrap().map(|(_, body)| self.reader.advance(body)).is_some()
    }
}

struct Adapter {
    bell: Mapped<Bell>,
    socket: (Sender<()>, Receiver<()>),
    connections: Vec<Connection>,
    peers: Vec<JoinHandle<()>>,
}

impl Adapter {
    fn new() -> Self {
        Self { bell: mapping::create(), socket: channel(), connections: Vec::new(), peers: Vec::new() }
    }

    /// Starts a peer that sends so many records.
    fn connect(&mut self, slot: u32, is_hot: bool, records: u64) {
        let (ring, side) = (mapping::create::<Ring<LINES>>(), mapping::create::<Side>());
        let reader = Reader::default();
        let mut connection =
            Connection { slot, ring: ring.clone(), side: side.clone(), reader, is_hot: false };
        if is_hot {
            connection.heat();
        }
        self.connections.push(connection);
        let (bell, socket) = (self.bell.clone(), self.socket.0.clone());
        self.peers.push(thread::spawn(move || {
            let mut writer = Writer::new();
            for _ in 0..records {
                assert!(writer.push(
                    &ring,
                    &side.requests_done.0,
                    Head { kind: 1, ..Head::default() },
                    0,
                    |_| ()
                ));
                if bell.ring(&side.status.heat, slot) {
                    socket.send(()).unwrap();
                }
            }
        }));
    }

    fn poll(&mut self) -> bool {
        if self.bell.is_marked() {
            let limit = self.connections.iter().map(|connection| connection.slot as usize + 1).max().unwrap();
            for slot in self.bell.take(limit) {
                self.connections.iter_mut().find(|connection| connection.slot == slot).unwrap().heat();
            }
        }
        let hot = self.connections.iter_mut().filter(|connection| connection.is_hot);
        hot.fold(false, |worked, connection| connection.poll() | worked)
    }

    fn cool(&mut self) {
        for connection in self.connections.iter_mut().filter(|connection| connection.is_hot) {
            connection.side.status.heat.cool();
            connection.is_hot = false;
            if connection.poll() {
                connection.heat();
            }
        }
    }

    /// Sleeps whenever it may, until it has taken so many records.
    fn take(mut self, records: u64, cools: bool) {
        let taken = |this: &Self| this.connections.iter().map(|each| each.reader.position()).sum::<u64>();
        while taken(&self) < records {
            self.bell.arm();
            if self.poll() {
                self.bell.disarm();
            } else {
                self.socket.1.recv().unwrap();
            }
            if cools {
                self.cool();
            }
        }
        self.peers.into_iter().for_each(|peer| peer.join().unwrap());
        // Loom takes a message that is left over for a leak.
        while self.socket.1.try_recv().is_ok() {}
    }
}

#[test]
fn a_hot_connection_wakes_the_adapter() {
    model(3, || {
        let mut adapter = Adapter::new();
        adapter.connect(0, true, 2);
        adapter.take(2, false);
    });
}

#[test]
fn a_cold_connection_wakes_the_adapter() {
    model(3, || {
        let mut adapter = Adapter::new();
        adapter.connect(70, false, 2);
        adapter.take(2, false);
    });
}

#[test]
fn a_connection_that_cools_misses_nothing() {
    model(3, || {
        let mut adapter = Adapter::new();
        adapter.connect(0, true, 2);
        adapter.cool();
        adapter.take(2, true);
    });
}

#[test]
fn two_peers_share_a_word_of_the_bell_and_one_wake_up() {
    model(3, || {
        let mut adapter = Adapter::new();
        adapter.connect(0, false, 1);
        adapter.connect(1, false, 1);
        adapter.take(2, false);
    });
}
