//! Random use of an SRQ, against a model that only moves cookies between lists.

use std::collections::{BTreeSet, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rudapl_abi::*;
use rudapl_core::*;

use crate::sim::{Message, Server};

const CLIENTS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Step {
    Post(Option<usize>),
    /// Starts a message, or finishes the one that has started.
    Send(usize),
    Dequeue(usize),
    Resize(u32),
    LowWatermark(u32),
    Disconnect(usize),
    Break(usize),
    Connect(usize),
    Fail,
}

fn step() -> impl Strategy<Value = Step> {
    let client = || 0..CLIENTS;
    prop_oneof![
        60 => prop::option::of(client()).prop_map(Step::Post),
        120 => client().prop_map(Step::Send),
        90 => client().prop_map(Step::Dequeue),
        10 => (1..12_u32).prop_map(Step::Resize),
        10 => (0..6_u32).prop_map(Step::LowWatermark),
        5 => client().prop_map(Step::Disconnect),
        5 => client().prop_map(Step::Break),
        25 => client().prop_map(Step::Connect),
        1 => Just(Step::Fail),
    ]
}

#[derive(Default)]
struct Endpoint {
    down: bool,
    held: Option<u64>,
    /// Cookies, and whether each was flushed.
    queued: VecDeque<(u64, bool)>,
}

#[derive(Default)]
struct Model {
    /// A device takes buffers unseen, and its connections break when the SRQ fails.
    device: bool,
    depth: u32,
    mark: u32,
    armed: bool,
    failed: bool,
    available: VecDeque<u64>,
    stalled: VecDeque<usize>,
    eps: [Endpoint; CLIENTS],
    reaped: BTreeSet<u64>,
    /// Async events that are due: the endpoint, if it is not about the SRQ, and the reason.
    events: VecDeque<(Option<usize>, u32)>,
}

impl Model {
    fn held(&self) -> u32 {
        self.eps.iter().filter(|ep| ep.held.is_some()).count() as u32
    }

    fn reported_available(&self) -> u32 {
        self.available.len() as u32 + if self.device { self.held() } else { 0 }
    }

    fn outstanding(&self) -> u32 {
        self.available.len() as u32
            + self.held()
            + self.eps.iter().map(|ep| ep.queued.len() as u32).sum::<u32>()
    }

    fn check_mark(&mut self) {
        if self.armed && self.reported_available() < self.mark {
            self.armed = false;
            self.events.push_back((None, DAT_SRQ_LOW_WATERMARK_EVENT));
        }
    }

    fn complete(&mut self, client: usize, flushed: bool) {
        let ep = &mut self.eps[client];
        ep.queued.extend(ep.held.take().map(|cookie| (cookie, flushed)));
        self.check_mark();
    }

    fn end(&mut self, client: usize) {
        if !std::mem::replace(&mut self.eps[client].down, true) {
            self.stalled.retain(|&stalled| stalled != client);
            self.complete(client, true);
            self.events.push_back((Some(client), DAT_EP_TRANSFER_TO_ERROR));
        }
    }

    fn start(&mut self, client: usize) {
        if self.failed {
            return self.end(client);
        }
        self.eps[client].held = self.available.pop_front();
        // A device's sender tries again by itself.
        if self.eps[client].held.is_none() && !self.device {
            self.stalled.push_back(client);
        }
        self.check_mark();
    }

    fn fail(&mut self) {
        if !std::mem::replace(&mut self.failed, true) {
            self.armed = false;
            self.events.push_back((None, DAT_SRQ_TRANSFER_TO_ERROR));
            let doomed: Vec<_> =
                if self.device { (0..CLIENTS).collect() } else { self.stalled.clone().into() };
            doomed.into_iter().for_each(|client| self.end(client));
        }
    }
}

fn apply<const DEVICE: bool>(server: &mut Server<DEVICE>, model: &mut Model, step: Step) {
    let srq = server.srq;
    match step {
        Step::Post(through) => {
            let fits = model.outstanding() < model.depth;
            assert_eq!(server.post(through).is_ok(), fits);
            match through.filter(|&client| model.eps[client].down) {
                _ if !fits => {}
                Some(client) => model.eps[client].queued.push_back((server.posted, true)),
                None => {
                    model.available.push_back(server.posted);
                    model.stalled.pop_front().into_iter().for_each(|client| model.start(client));
                }
            }
        }
        Step::Send(client) if model.eps[client].down || model.stalled.contains(&client) => {}
        Step::Send(client) if model.eps[client].held.is_some() => {
            server.finish_message(client);
            model.complete(client, false);
        }
        Step::Send(client) => {
            server.start_message(client);
            model.start(client);
        }
        Step::Dequeue(client) => {
            let completion =
                server.dequeue(client).inspect(|it| assert_eq!(it.ep, server.clients[client].ep));
            let got =
                completion.map(|completion| (completion.cookie, completion.fault == Some(Fault::Flushed)));
            assert_eq!(got, model.eps[client].queued.pop_front());
            assert!(got.is_none_or(|(cookie, _)| model.reaped.insert(cookie)), "{got:?} completed twice");
        }
        Step::Resize(depth) => {
            let fits = !model.failed && depth >= model.outstanding().max(model.mark);
            assert_eq!(server.device.srq_resize(srq, depth as i32).is_ok(), fits);
            model.depth = if fits { depth } else { model.depth };
        }
        Step::LowWatermark(mark) => {
            let fits = !model.failed && mark <= model.depth;
            assert_eq!(server.device.srq_set_lw(srq, mark as i32).is_ok(), fits);
            if fits {
                (model.mark, model.armed) = (mark, true);
                model.check_mark();
            }
        }
        Step::Disconnect(client) => {
            server.device.ep_disconnect(server.clients[client].ep, DAT_CLOSE_ABRUPT_FLAG).unwrap();
            model.end(client);
        }
        Step::Break(client) => {
            server.end(client, Ending::Broken);
            model.end(client);
        }
        Step::Connect(client) => {
            assert_eq!(server.connect(client).is_ok(), std::mem::take(&mut model.eps[client].down));
            if model.failed && DEVICE {
                model.end(client);
            }
        }
        Step::Fail => {
            server.device.srq_fail(srq).unwrap();
            model.fail();
        }
    }
}

fn compare<const DEVICE: bool>(server: &mut Server<DEVICE>, model: &mut Model) {
    let info = server.device.srq_query(server.srq).unwrap();
    let wanted = (model.failed, model.depth, model.reported_available(), model.outstanding());
    assert_eq!((info.failed, info.depth, info.available, info.outstanding), wanted);
    assert_eq!(u64::from(info.outstanding) + model.reaped.len() as u64, server.posted);
    for (client, ep) in model.eps.iter().enumerate() {
        let held = (!DEVICE || ep.down).then_some(ep.held.is_some().into());
        let info = server.device.srq_ep_query(server.srq, server.clients[client].ep).unwrap();
        assert_eq!(info, SrqEpInfo { held, queued: ep.queued.len() as u32 });
        assert_eq!(matches!(server.message(client), Some(Message::Arriving(_))), ep.held.is_some());
    }
    while let Some((client, reason)) = model.events.pop_front() {
        assert_eq!(
            server.next_async(),
            Some((client.map_or(server.srq, |client| server.clients[client].ep), reason))
        );
    }
    assert_eq!(server.next_async(), None);
}

fn run<const DEVICE: bool>(steps: Vec<Step>) {
    let (mut server, mut model) =
        (Server::<DEVICE>::new(6, CLIENTS), Model { device: DEVICE, depth: 6, ..Model::default() });
    let wind_up = (0..CLIENTS)
        .flat_map(|client| [Step::Disconnect(client)].into_iter().chain([Step::Dequeue(client); 12]));
    for step in steps.into_iter().chain(wind_up) {
        apply(&mut server, &mut model, step);
        compare(&mut server, &mut model);
    }
    // Every buffer has completed exactly once, or is still on the SRQ.
    let mut all: Vec<_> = model.reaped.iter().chain(&model.available).copied().collect();
    all.sort_unstable();
    assert_eq!(all, (1..=server.posted).collect::<Vec<_>>());
}

/// The same cases each time, unless `PROPTEST_RNG_SEED` says otherwise.
fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        Config { rng_seed: RngSeed::Fixed(2004), ..config }
    } else {
        config
    }
}

// SRQ-3, SRQ-4, SRQ-7, SRQ-8, SRQ-10, SRQ-12, SRQ-19, SRQ-20, SRQ-22, SRQ-30, RULING-1, RULING-2.
proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn buffers_and_counts_follow_the_model_in_software(steps in prop::collection::vec(step(), 0..300)) {
        run::<false>(steps);
    }

    #[test]
    fn buffers_and_counts_follow_the_model_on_a_device(steps in prop::collection::vec(step(), 0..300)) {
        run::<true>(steps);
    }
}
