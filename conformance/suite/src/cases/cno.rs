//! Consumer notification objects: waiters, agents and descriptors.

use crate::fixture::*;
use std::{sync::mpsc::channel, time::Duration};

cases!(
    #[case(Required, "CNO-1 CNO-2 CNO-4")]
    fn any_attached_evd_triggers() {
        let (side, cno, first) = with_cno();
        let second = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        assert_eq!(second.param().cno_handle, cno.raw());
        for evd in [first, second, first] {
            let waiter = Waiter::start(move || cno.wait(FOREVER));
            evd.post(1)?;
            assert_eq!(waiter.result()?, evd);
            evd.dequeue()?;
        }
    }

    #[case(Required, "CNO-2")]
    fn provider_events_trigger() {
        let (a, far) = (Side::near().end(), Side::far());
        let (cno, listener) = (far.ia.cno()?, far.listen());
        let recv = far.ia.evd_with_cno(8, DAT_EVD_DTO_FLAG, cno)?;
        let b = far.end_from(NewEp { recv, ..far.new_ep() });
        listener.evd.modify_cno(cno)?;
        b.conn.modify_cno(cno)?;
        let triggered = |evd: Evd, cause: &dyn Fn() -> Dat| {
            let waiter = Waiter::start(move || cno.wait(FOREVER));
            cause().must();
            assert_eq!(waiter.result().must(), evd);
            evd.dequeue().must()
        };
        let cr = triggered(listener.evd, &|| a.ep.connect(listener.to)).cr;
        triggered(b.conn, &|| cr.accept(b.ep, &[]));
        a.conn.expect(ESTABLISHED);
        for id in 0..3 {
            b.recv(id)?;
            assert_eq!(triggered(b.recv, &|| a.send(id)).cookie, id);
        }
    }

    #[case(Required, "CNO-2 CNO-10 EVD-19")]
    fn only_arrivals_on_an_enabled_evd_trigger() {
        let (side, cno, evd) = with_cno();
        evd.disable()?;
        evd.post(1)?;
        evd.enable()?;
        let late = side.software_evd();
        late.post(1)?;
        late.modify_cno(cno)?;
        cno.wait(micros(MOMENT)).fails(QUEUE_EMPTY);
        late.post(2)?;
        assert_eq!(cno.wait(micros(patience()))?, late);
    }

    #[case(Required, "CNO-3")]
    fn trigger_is_kept_and_does_not_add_up() {
        let (_, cno, evd) = with_cno();
        evd.post(1)?;
        evd.post(2)?;
        assert_eq!(cno.wait(0)?, evd);
        cno.wait(1000).fails(QUEUE_EMPTY);
    }

    #[case(Required, "CNO-1 CNO-3")]
    fn trigger_releases_one_waiter() {
        let (_, cno, evd) = with_cno();
        let waiters = [(); 3].map(|()| Waiter::start(move || cno.wait(FOREVER)));
        let done = || waiters.iter().filter(|waiter| waiter.is_done()).count();
        for count in 1..=3 {
            evd.post(0)?;
            eventually("a waiter wakes", || done() >= count);
            std::thread::sleep(MOMENT);
            assert_eq!(done(), count);
        }
    }

    #[case(Required, "CNO-5")]
    fn timeout_gives_queue_empty_and_null() {
        let (_, cno, _) = with_cno();
        for timeout in [0, 2000] {
            let (result, evd) = cno.wait_for_handle(timeout);
            result.fails(QUEUE_EMPTY);
            assert!(evd.is_null(), "the handle is not null");
        }
    }

    #[case(Required, "CNO-5")]
    fn signal_interrupts_a_wait() {
        let (_, cno, _) = with_cno();
        let waiter = Waiter::start(move || cno.wait(FOREVER));
        waiter.interrupt();
        waiter.result().fails(INTERRUPTED_CALL);
    }

    #[case(Required, "CNO-6")]
    fn freeing_the_last_evd_wakes_everybody() {
        let ((side, cno, first), (agent, calls)) = (with_cno(), Agent::recording());
        let last = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        cno.modify_agent(agent)?;
        let waiters = [(); 2].map(|()| Waiter::start(move || cno.wait_for_handle(FOREVER).1));
        first.free()?;
        waiters[0].still_waits();
        last.free()?;
        assert!(waiters.into_iter().all(|waiter| waiter.result().is_null()), "a waiter got a handle");
        assert_eq!(calls.recv_timeout(patience()), Ok(Evd::default()), "the agent's call");
    }

    #[case(Required, "CNO-7")]
    fn agent_is_called_once() {
        let (side, (agent, calls)) = (Side::near(), Agent::recording());
        let cno = side.ia.cno_with_agent(agent)?;
        let evd = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        evd.post(1)?;
        assert_eq!(calls.recv_timeout(patience()), Ok(evd));
        assert_eq!(cno.wait(0)?, evd);
        evd.post(2)?;
        assert!(calls.recv_timeout(MOMENT).is_err(), "the agent was called again");
    }

    #[case(Required, "CNO-7 CNO-8")]
    fn agent_can_be_replaced_and_removed() {
        let ((_, cno, evd), (old, old_calls), (new, new_calls)) =
            (with_cno(), Agent::recording(), Agent::recording());
        cno.modify_agent(old)?;
        cno.modify_agent(Agent::default())?;
        evd.post(1)?;
        cno.modify_agent(old)?;
        // The CNO is still triggered, so this is no change.
        evd.post(2)?;
        cno.modify_agent(new)?;
        cno.wait(0)?;
        evd.post(3)?;
        assert_eq!(new_calls.recv_timeout(patience()), Ok(evd));
        assert!(old_calls.try_recv().is_err(), "the old agent was called");
    }

    #[case(Ruling, "CNO-8")]
    fn agent_may_call_the_library() {
        let ((a, b), (sender, cookies)) = (connected(), channel());
        let cno = b.side.ia.cno()?;
        b.recv.modify_cno(cno)?;
        cno.modify_agent(Agent::new(move |agent, _| {
            cno.wait(0).must();
            let id = b.recv.dequeue().must().cookie;
            b.recv(id + 1).must();
            cno.modify_agent(agent).must();
            sender.send(id).unwrap_or_default();
        }))?;
        b.recv(0)?;
        for id in 0..5 {
            a.send(id)?;
            assert_eq!(cookies.recv_timeout(patience()), Ok(id));
        }
    }

    #[case(Required, "CNO-9 CNO-11")]
    fn evd_moves_between_cnos() {
        let (side, old, evd) = with_cno();
        let new = side.ia.cno()?;
        old.free().fails_as(INVALID_STATE, CNO_IN_USE);
        evd.modify_cno(new)?;
        old.free()?;
        evd.post(1)?;
        assert_eq!(new.wait(0)?, evd);
        evd.modify_cno(Cno::default())?;
        assert!(evd.param().cno_handle.is_null());
        new.free()?;
    }

    #[case(Required, "CNO-9")]
    fn switching_loses_no_notification() {
        let (side, first, evd) = with_cno();
        let cnos = [first, side.ia.cno()?];
        for cno in cnos {
            // Keeps each CNO alive while the other has the EVD.
            side.ia.evd_with_cno(1, DAT_EVD_SOFTWARE_FLAG, cno)?;
        }
        for round in 1..=50 {
            let poster = std::thread::spawn(move || evd.post(0).must());
            evd.modify_cno(cnos[round % 2])?;
            assert!(poster.join().is_ok());
            assert_eq!(cnos.iter().filter(|cno| cno.wait(0) == Ok(evd)).count(), 1, "round {round}");
            evd.dequeue()?;
        }
    }

    #[case(Required, "CNO-11")]
    fn cno_with_a_waiter_cannot_be_freed() {
        let side = Side::near();
        let cno = side.ia.cno()?;
        let waiter = Waiter::start(move || cno.wait(FOREVER));
        waiter.still_waits();
        cno.free().fails_as(INVALID_STATE, CNO_IN_USE);
    }

    #[case(Required, "CNO-12 V2-1")]
    fn descriptor_reports_a_completion() {
        let (a, b) = connected();
        let (cno, fd) = b.side.ia.cno_with_fd()?;
        b.recv.modify_cno(cno)?;
        b.recv(1)?;
        assert!(!os::is_readable(fd, Duration::ZERO));
        a.send(1)?;
        assert!(os::is_readable(fd, patience()), "the descriptor did not become readable");
        assert_eq!(cno.trigger()?, b.recv);
        assert_eq!(b.recv.dequeue()?.cookie, 1);
    }

    #[case(Ruling, "CNO-13")]
    fn descriptor_is_readable_exactly_while_triggered() {
        let side = Side::near();
        let (cno, fd) = side.ia.cno_with_fd()?;
        let evd = side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno)?;
        for clear in [Cno::trigger, |cno: Cno| cno.wait(0)] {
            assert!(cno.trigger()?.is_null());
            evd.post(1)?;
            evd.post(2)?;
            assert!(os::is_readable(fd, Duration::ZERO) && os::is_readable(fd, Duration::ZERO));
            assert_eq!(clear(cno)?, evd);
            assert!(!os::is_readable(fd, Duration::ZERO));
        }
        assert!(cno.modify_agent(Agent::recording().0).is_err(), "an fd CNO took an agent");
        evd.free()?;
        cno.free()?;
        assert!(os::descriptors().iter().all(|&(open, _)| open != fd), "the descriptor is still open");
    }

    #[case(Required, "CNO-14 V2-4")]
    fn query_reports_the_proxy() {
        let side = Side::near();
        let proxy = |cno: Cno| cno.query(DAT_CNO_FIELD_ALL).map(|param| param.proxy_type);
        assert_eq!(proxy(side.ia.cno()?)?, DAT_PROXY_TYPE_NONE);
        assert_eq!(proxy(side.ia.cno_with_agent(Agent::recording().0)?)?, DAT_PROXY_TYPE_AGENT);
        let (cno, fd) = side.ia.cno_with_fd()?;
        assert_eq!((proxy(cno)?, cno.fd()?), (DAT_PROXY_TYPE_FD, fd));
    }

    #[case(Ruling, "CNO-14")]
    fn any_mask_up_to_7_fills_everything() {
        let side = Side::near();
        let cno = side.ia.cno_with_agent(Agent::recording().0)?;
        for mask in 0..=7 {
            let param = cno.query(mask)?;
            assert_eq!((param.ia_handle, param.proxy_type), (side.ia.raw(), DAT_PROXY_TYPE_AGENT));
        }
    }
);

#[track_caller]
fn with_cno() -> (Side, Cno, Evd) {
    let side = Side::near();
    let cno = side.ia.cno().must();
    (side, cno, side.ia.evd_with_cno(8, DAT_EVD_SOFTWARE_FLAG, cno).must())
}
