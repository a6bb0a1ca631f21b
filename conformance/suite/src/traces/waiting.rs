//! EVD state × call, and CNO state × call.

use super::*;
use std::sync::mpsc::Receiver;

/// An EVD that feeds a CNO, and whoever waits on them.
struct Rig {
    evd: Evd,
    cno: Cno,
    waiter: Option<Waiter<Dat<Evd>>>,
    agent: Option<Receiver<Evd>>,
}

type Step = (&'static str, fn(&mut Rig) -> Dat);

impl Rig {
    fn new(side: Side, prepare: fn(&mut Rig) -> Dat) -> Self {
        let cno = side.ia.cno().must();
        let evd = side.ia.evd_with_cno(4, DAT_EVD_SOFTWARE_FLAG, cno).must();
        let mut rig = Self { evd, cno, waiter: None, agent: None };
        prepare(&mut rig).must();
        rig
    }

    fn install_agent(&mut self) -> Dat {
        let (agent, calls) = Agent::recording();
        self.agent = Some(calls);
        self.cno.modify_agent(agent)
    }

    /// What has become of the waiter and the agent.
    fn woken(&mut self) -> String {
        let handle = |evd: Evd| if evd.is_null() { "null" } else { "the EVD" };
        let waiter = self.waiter.take().map(|waiter| {
            // Only a waiter that stays asleep costs the whole time.
            let woke = (0..100).any(|_| {
                std::thread::sleep(MOMENT / 20);
                waiter.is_done()
            });
            match woke.then(|| waiter.result()) {
                None => "waiter sleeps on".into(),
                Some(Ok(evd)) => format!("waiter gets {}", handle(evd)),
                Some(Err(ret)) => format!("waiter gets {:?}", ret.code()),
            }
        });
        let agent = self.agent.take().map(|calls| match calls.recv_timeout(MOMENT) {
            Ok(evd) => format!("agent gets {}", handle(evd)),
            Err(_) => "agent not called".into(),
        });
        waiter.or(agent).unwrap_or_default()
    }

    fn evd_state(&self) -> String {
        let Ok(param) = self.evd.query(DAT_EVD_FIELD_ALL) else { return "freed".into() };
        let enabled = if param.evd_state & DAT_EVD_STATE_ENABLED != 0 { "enabled" } else { "disabled" };
        let waitable = if param.evd_state & DAT_EVD_STATE_WAITABLE != 0 { "" } else { ", unwaitable" };
        format!("{enabled}{waitable}")
    }

    /// Reading the state clears it, so this comes last.
    fn cno_state(&self) -> String {
        self.cno.trigger().map_or("freed", |evd| if evd.is_null() { "idle" } else { "triggered" }).into()
    }
}

pub fn evd_calls() -> String {
    let states: [Step; 4] = [
        ("enabled", |_| Ok(())),
        ("disabled", |rig| rig.evd.disable()),
        ("enabled, unwaitable", |rig| rig.evd.set_unwaitable()),
        ("enabled, with a waiter", |rig| {
            let evd = rig.evd;
            rig.waiter = Some(Waiter::start(move || evd.wait(FOREVER, 1).map(|event| event.evd)));
            Ok(())
        }),
    ];
    let calls: [Step; 9] = [
        ("post_se", |rig| rig.evd.post(1)),
        ("dequeue", |rig| rig.evd.dequeue().map(drop)),
        ("wait, timeout 0", |rig| rig.evd.wait(0, 1).map(drop)),
        ("enable", |rig| rig.evd.enable()),
        ("disable", |rig| rig.evd.disable()),
        ("set_unwaitable", |rig| rig.evd.set_unwaitable()),
        ("clear_unwaitable", |rig| rig.evd.clear_unwaitable()),
        ("resize", |rig| rig.evd.resize(8)),
        ("free", |rig| rig.evd.free()),
    ];
    transitions(
        "EVD",
        &states,
        &calls,
        "The EVD starts empty, and feeds an idle CNO. A waiter that gets the EVD has its event.",
    )
}

pub fn cno_calls() -> String {
    let states: [Step; 5] = [
        ("idle", |_| Ok(())),
        ("triggered", |rig| rig.evd.post(0)),
        ("idle, with a waiter", |rig| {
            let cno = rig.cno;
            rig.waiter = Some(Waiter::start(move || cno.wait(FOREVER)));
            Ok(())
        }),
        ("idle, with an agent", Rig::install_agent),
        ("triggered, then an agent", |rig| rig.evd.post(0).and_then(|()| rig.install_agent())),
    ];
    let calls: [Step; 6] = [
        ("event", |rig| rig.evd.post(1)),
        ("event on a disabled EVD", |rig| rig.evd.disable().and_then(|()| rig.evd.post(1))),
        ("wait, timeout 0", |rig| rig.cno.wait(0).map(drop)),
        ("trigger", |rig| rig.cno.trigger().map(drop)),
        ("free the CNO", |rig| rig.cno.free()),
        ("free its last EVD", |rig| rig.evd.free()),
    ];
    transitions("CNO", &states, &calls, "One EVD feeds the CNO.")
}

fn transitions(subject: &str, states: &[Step], calls: &[Step], notes: &str) -> String {
    let side = Side::near();
    let mut rows =
        vec![cells([&format!("{subject} before"), "Call", "Result", "EVD after", "CNO after", "Wakes"])];
    for (state, prepare) in states {
        // Each call has objects of its own, so the waiters of one state can be watched side by side.
        let row = |&(label, call): &Step| {
            let mut rig = Rig::new(side, *prepare);
            let result = outcome(&call(&mut rig));
            let woken = rig.woken();
            cells([state, label, &result, &rig.evd_state(), &rig.cno_state(), &woken])
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = calls.iter().map(|call| scope.spawn(|| row(call))).collect();
            rows.extend(threads.into_iter().flat_map(|thread| thread.join()));
        });
    }
    table(rows, notes)
}
