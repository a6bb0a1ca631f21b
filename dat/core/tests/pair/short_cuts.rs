//! Runs random programs with the short cuts and without them. Nothing that a program can see may differ.

use proptest::prelude::{Strategy, prop, prop_assert_eq, prop_oneof};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rudapl_abi::{
    DAT_CLOSE_ABRUPT_FLAG, DAT_CLOSE_GRACEFUL_FLAG, DAT_COMPLETION_BARRIER_FENCE_FLAG,
    DAT_COMPLETION_SOLICITED_WAIT_FLAG, DAT_COMPLETION_SUPPRESS_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG,
    DAT_EVD_CONNECTION_FLAG, DAT_EVD_DTO_FLAG, DAT_LMR_TRIPLET, DAT_MEM_PRIV_ALL_FLAG,
    DAT_MEM_PRIV_LOCAL_READ_FLAG, DAT_RMR_TRIPLET, DAT_SRQ_ATTR, DAT_VA_TYPE_VA, DCNT_EP_ALL_COUNTERS,
    DCNT_EVD_ALL_COUNTERS,
};
use rudapl_core::{Dto, EpAttr, EpLinks, Error, EvdRef, Event, Handle, Proxy, Result, Scope};

use crate::common::Dequeue;
use crate::network::Network;
use crate::rig::{MEMORY, Rig, describe, register};

/// How a program sets up its two EPs. The second may have an SRQ.
#[derive(Clone, Debug)]
struct Setup {
    has_srq: bool,
    /// For each EP, which of the two EVDs takes its Recvs and which its requests. 2 is none.
    evds: [[usize; 2]; 2],
    completion_flags: u32,
    has_cno: bool,
}

/// Which LMR a segment names, and its offset and length. The first LMR is the only one that allows everything.
type Part = (usize, u64, u32);

#[derive(Clone, Debug)]
enum Step {
    Send(usize, Part, u32),
    /// With the length of its target.
    Write(usize, Part, u32, u32),
    Recv(usize, Part),
    SrqPost(Part),
    Dequeue(usize),
    RunDevice,
    Rare(usize, u8),
}

fn program() -> impl Strategy<Value = (Setup, Vec<Step>)> {
    let part =
        || prop_oneof![12 => (0..1_usize, 0..8_u64, 8..10_u32), 1 => (0..4_usize, 0..70_u64, 0..70_u32)];
    let (suppress, unsignalled) = (DAT_COMPLETION_SUPPRESS_FLAG, DAT_COMPLETION_UNSIGNALLED_FLAG);
    let flags = || {
        prop::sample::select(vec![
            0,
            0,
            0,
            suppress,
            suppress,
            unsignalled,
            suppress | unsignalled,
            DAT_COMPLETION_BARRIER_FENCE_FLAG,
            1 << 20,
        ])
    };
    let step = prop_oneof![
        8 => (0..2_usize, part(), flags()).prop_map(|(ep, (lmr, offset, length), flags)| Step::Send(ep, (lmr, offset, length.saturating_sub(1)), flags)),
        3 => (0..2_usize, part(), 7..12_u32, flags()).prop_map(|(ep, part, room, flags)| Step::Write(ep, part, room, flags)),
        8 => (0..2_usize, part()).prop_map(|(ep, part)| Step::Recv(ep, part)),
        3 => part().prop_map(Step::SrqPost),
        16 => (0..2_usize).prop_map(Step::Dequeue),
        6 => prop::strategy::Just(Step::RunDevice),
        2 => (0..2_usize, 0..16_u8).prop_map(|(ep, what)| Step::Rare(ep, what)),
    ];
    let evd = || prop::sample::select(vec![0, 0, 0, 1, 1, 1, 2]);
    let completion_flags = prop::sample::select(vec![0, 0, unsignalled, DAT_COMPLETION_SOLICITED_WAIT_FLAG]);
    let setup =
        (prop::bool::ANY, [[evd(), evd()], [evd(), evd()]], completion_flags, prop::bool::weighted(0.3));
    let setup = setup.prop_map(|(has_srq, evds, completion_flags, has_cno)| Setup {
        has_srq,
        evds,
        completion_flags,
        has_cno,
    });
    (setup, prop::collection::vec(step, 0..150))
}

/// One run of a program.
struct Run<const DEVICE: bool> {
    rig: Rig<DEVICE>,
    uses_short_cuts: bool,
    eps: [Handle; 2],
    /// Two for completions, then the connection EVD and the async EVD.
    evds: [Handle; 4],
    srq: Handle,
    cno: Handle,
    rmr: Handle,
    keys: [u32; 4],
}

impl<const DEVICE: bool> Run<DEVICE> {
    fn new(setup: &Setup, uses_short_cuts: bool) -> Self {
        let mut rig = Rig::new();
        let (device, pz) = (&mut rig.device, rig.pz);
        device.drive(|network: &mut Network<DEVICE>, _| network.offers_short_cuts = uses_short_cuts);
        let cno = device.cno_create(Proxy::None).unwrap();
        // A completion that is never queued leaves room for one more, so on a device no EVD may overflow.
        let qlen = if DEVICE { 256 } else { 4 };
        let [first, second] = [Some(cno).filter(|_| setup.has_cno), None]
            .map(|cno| device.evd_create(qlen, cno, DAT_EVD_DTO_FLAG).unwrap());
        let connections = device.evd_create(64, None, DAT_EVD_CONNECTION_FLAG).unwrap();
        let srq = device
            .srq_create(pz, &DAT_SRQ_ATTR { max_recv_dtos: 4, max_recv_iov: 1, low_watermark: 0 })
            .unwrap();
        let is_solicited = setup.completion_flags == DAT_COMPLETION_SOLICITED_WAIT_FLAG;
        let attr = EpAttr {
            max_recv_dtos: 3,
            max_request_dtos: 3,
            recv_completion_flags: setup.completion_flags,
            request_completion_flags: if is_solicited { 0 } else { setup.completion_flags },
            ..EpAttr::default()
        };
        let eps = [0, 1].map(|ep| {
            // Solicited waits need an EVD to themselves.
            let evds = if is_solicited { [0, 1] } else { setup.evds[ep] };
            let [recv_evd, request_evd] = evds.map(|evd| [first, second, Handle::NULL][evd]);
            let srq = if ep == 1 && setup.has_srq { srq } else { Handle::NULL };
            device
                .ep_create(
                    EpLinks { pz, recv_evd, request_evd, connect_evd: EvdRef::Local(connections), srq },
                    Some(attr),
                )
                .unwrap()
        });
        let evds = [first, second, connections, device.ia_query().0.handle()];
        rig.join(eps);
        let others =
            [(pz, DAT_MEM_PRIV_LOCAL_READ_FLAG), (rig.memory.pz_create().unwrap(), DAT_MEM_PRIV_ALL_FLAG)];
        let [read_only, foreign] =
            others.map(|(pz, privileges)| register(&rig.memory, pz, privileges).lmr_context);
        let (rmr, keys) =
            (rig.memory.rmr_create(pz, Scope::Pz).unwrap(), [rig.lmr.lmr_context, read_only, foreign, 9999]);
        Self { rig, uses_short_cuts, eps, evds, srq, cno, rmr, keys }
    }

    /// Takes a step as the provider would, and describes all that shows afterwards.
    fn step(&mut self, cookie: u64, step: &Step) -> String {
        let (device, eps, is_on) = (&mut self.rig.device, self.eps, self.uses_short_cuts);
        let segment = |(lmr, offset, segment_length): Part| DAT_LMR_TRIPLET {
            virtual_address: MEMORY + offset,
            segment_length,
            lmr_context: self.keys[lmr],
        };
        let target = |segment_length| DAT_RMR_TRIPLET { segment_length, ..Default::default() };
        while device.next_effect().is_some() {}
        let has_effects = match *step {
            _ if !is_on => None,
            Step::Send(ep, part, flags) => device.try_post(eps[ep], &segment(part), cookie, flags, None),
            Step::Write(ep, part, room, flags) => {
                device.try_post(eps[ep], &segment(part), cookie, flags, Some(&target(room)))
            }
            Step::Recv(ep, part) => device.try_post_recv(eps[ep], &segment(part), cookie),
            _ => None,
        };
        assert_eq!(device.has_effects(), has_effects == Some(true), "a short cut owns up to its effects");
        let result = match *step {
            _ if has_effects.is_some() => Ok(()),
            Step::Send(ep, part, flags) => {
                device.post_send(eps[ep], Dto { segments: &[segment(part)], cookie, flags }, None)
            }
            Step::Write(ep, part, room, flags) => {
                device.post_write(eps[ep], Dto { segments: &[segment(part)], cookie, flags }, &target(room))
            }
            Step::Recv(ep, part) => {
                device.post_recv(eps[ep], Dto { segments: &[segment(part)], cookie, flags: 0 })
            }
            Step::SrqPost(part) => {
                let tried = is_on.then(|| device.try_srq_post(self.srq, &segment(part), cookie)).flatten();
                assert!(!device.has_effects());
                tried.unwrap_or_else(|| device.srq_post(self.srq, &[segment(part)], cookie))
            }
            Step::Dequeue(evd) => {
                let taken = std::cell::Cell::new(Err(Error::QueueEmpty));
                let tried =
                    is_on && device.try_dequeue(self.evds[evd], |it| taken.set(Ok(Event::Dto(it)))).is_some();
                assert!(!device.has_effects());
                let event = if tried { taken.into_inner() } else { device.evd_dequeue(self.evds[evd]) };
                return format!("{event:?}; {}", self.look());
            }
            Step::RunDevice => {
                return device.drive(|network, host| format!("{:?}", network.run_device(host)));
            }
            Step::Rare(ep, what) => self.rare(eps[ep], what, cookie),
        };
        format!("{result:?}")
    }

    fn rare(&mut self, ep: Handle, what: u8, cookie: u64) -> Result<()> {
        let device = &mut self.rig.device;
        match what {
            0 => device.ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG),
            1 => device.ep_disconnect(ep, DAT_CLOSE_GRACEFUL_FLAG),
            2 => device.srq_fail(self.srq),
            3 => device.ep_set_watermark(ep, 1, 2),
            4 | 5 => device.ep_set_watermark(ep, i32::from(what) - 5, -1),
            6..=8 => device.srq_set_lw(self.srq, 2),
            9 => self.rig.memory.lmr_free(self.rig.lmr.handle).map(|_| {
                self.rig.lmr = register(&self.rig.memory, self.rig.pz, DAT_MEM_PRIV_ALL_FLAG);
                (self.keys[0], self.keys[3]) = (self.rig.lmr.lmr_context, self.keys[0]);
            }),
            10 | 11 => device
                .rmr_bind(
                    self.rmr,
                    Handle::NULL,
                    ep,
                    Dto { segments: &[], cookie, flags: 0 },
                    0,
                    DAT_VA_TYPE_VA,
                )
                .map(drop),
            12 => device.post_read(ep, Dto { segments: &[], cookie, flags: 0 }, &DAT_RMR_TRIPLET::default()),
            _ => {
                self.rig.pass(Default::default());
                Ok(())
            }
        }
    }

    /// Polls, so that a completion which one run has left with the device is reported in both, and asks everything.
    fn look(&mut self) -> String {
        let device = &mut self.rig.device;
        device.poll();
        let eps = self.eps.map(|ep| {
            let unreaped = device.drive(|_, host| host.unreaped_sends(ep.index));
            let counters = device.counters(ep, DCNT_EP_ALL_COUNTERS as i32, false);
            (device.ep_recv_query(ep), device.srq_ep_query(self.srq, ep), unreaped, counters)
        });
        let evds = self.evds.map(|evd| device.counters(evd, DCNT_EVD_ALL_COUNTERS as i32, false));
        let others: Vec<_> = self.evds[2..]
            .iter()
            .flat_map(|&evd| Vec::from_iter(std::iter::from_fn(|| device.take_event(evd).ok())))
            .map(describe)
            .collect();
        format!(
            "{eps:?} {evds:?} {others:?} {:?} {:?}",
            device.cno(self.cno).unwrap().take_trigger(),
            device.srq_query(self.srq)
        )
    }

    /// What is left on the EVDs for completions.
    fn rest(&mut self) -> Vec<Event> {
        self.rig.pass(Default::default());
        self.evds[..2]
            .iter()
            .flat_map(|&evd| Vec::from_iter(std::iter::from_fn(|| self.rig.device.evd_dequeue(evd).ok())))
            .collect()
    }
}

fn compare<const DEVICE: bool>() {
    let config = Config { cases: 600, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let taken = std::cell::Cell::new(0);
    let result = runner.run(&program(), |(setup, steps)| {
        let [mut general, mut short] = [false, true].map(|is_on| Run::<DEVICE>::new(&setup, is_on));
        for (cookie, step) in (0..).zip(&steps) {
            prop_assert_eq!(general.step(cookie, step), short.step(cookie, step), "step {}", cookie);
        }
        prop_assert_eq!((general.look(), general.rest()), (short.look(), short.rest()));
        taken.set(taken.get() + short.rig.device.drive(|network, _| network.short_cuts_taken));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(taken.get() > 3000, "the programs should often take a short cut, and took {}", taken.get());
}

#[test]
fn in_software() {
    compare::<false>();
}

#[test]
fn on_a_device() {
    compare::<true>();
}
