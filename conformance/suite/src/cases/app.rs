//! Habits of real applications.

use crate::fixture::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};

cases!(
    #[case(Ruling, "APP-2")]
    fn address_is_a_local_ipv4_address() {
        let side = Side::near();
        let ip = side.address.ip().filter(|ip| !ip.is_unspecified());
        assert!(
            ip.is_some_and(|ip| std::net::UdpSocket::bind((ip, 0)).is_ok()),
            "the address is {:x?}",
            side.address
        );
    }

    #[case(Ruling, "APP-2")]
    fn address_may_be_overwritten_and_its_port_is_ignored() {
        let (a, b) = ends();
        a.side.ia.scribble_on_address()?;
        b.side.ia.scribble_on_address()?;
        let listener = b.side.listen();
        Listener { to: Connect { address: b.side.address.with_port(9), ..listener.to }, ..listener }
            .join(a, b);
        a.reaches(b);
    }

    #[case(Ruling, "APP-3 SP-2")]
    fn qualifier_may_exceed_16_bits() {
        let (a, b) = ends();
        let listener = b
            .side
            .listen_with(|qualifier, evd| b.side.ia.psp(qualifier + 4_000_000, evd, DAT_PSP_CONSUMER_FLAG));
        let qualifier = listener.to.qualifier + 4_000_000;
        a.ep.connect(Connect { qualifier, ..listener.to })?;
        let event = listener.evd.expect(CONNECTION_REQUEST);
        assert_eq!((event.qualifier, event.handle), (qualifier, *listener.sp));
        event.cr.accept(b.ep, &[])?;
        established(a, b);
    }

    #[case(Ruling, "APP-3")]
    fn failed_listens_leak_nothing() {
        let side = Side::near();
        let (listener, other) = (side.listen(), Side::near());
        let evd = other.evd(DAT_EVD_CR_FLAG);
        let retry =
            || other.ia.psp(listener.to.qualifier, evd, DAT_PSP_CONSUMER_FLAG).fails(CONN_QUAL_IN_USE);
        retry();
        let before = os::descriptors().len();
        for _ in 0..100 {
            retry();
        }
        assert_eq!(os::descriptors().len(), before);
        evd.free()?;
    }

    #[case(Ruling, "APP-5")]
    fn both_ends_may_disconnect_at_once() {
        let (near, far) = (Side::near(), Side::far());
        let flags =
            [[ABRUPT, ABRUPT], [GRACEFUL, GRACEFUL], [ABRUPT, GRACEFUL], [GRACEFUL, ABRUPT]].repeat(2);
        let ends = flags.iter().flat_map(|flags| {
            let ((a, b), barrier) = (connect(near.end(), far.end()), &Barrier::new(2));
            std::thread::scope(|scope| {
                for (end, &flag) in [a, b].into_iter().zip(flags) {
                    scope.spawn(move || {
                        barrier.wait();
                        end.ep.disconnect(flag).must();
                        end.conn.expect(DISCONNECTED);
                        end.ep.disconnect(flag).must();
                    });
                }
            });
            [a, b]
        });
        let ends: Vec<_> = ends.collect();
        std::thread::sleep(MOMENT);
        ends.iter().for_each(|end| end.conn.is_empty());
    }

    #[case(Ruling, "APP-6 EP-10")]
    fn crossed_connects_resolve_cleanly() {
        let (a, b) = ends();
        let (from_a, from_b) = (b.side.listen().request_from(a), a.side.listen().request_from(b));
        from_a.accept(b.ep, &[]).fails(INVALID_STATE);
        from_b.reject(&[])?;
        b.conn.expect(PEER_REJECTED);
        b.ep.reset()?;
        from_a.accept(b.ep, &[])?;
        established(a, b);
        a.reaches(b);
    }

    #[case(Ruling, "APP-7 THR-2")]
    fn second_thread_may_block_while_the_first_polls() {
        let (a, b) = connected();
        let waiters = [a.conn, b.conn].map(|evd| Waiter::start(move || evd.wait(FOREVER, 1)));
        let _errors = Waiter::start(move || b.side.async_evd.wait(FOREVER, 1));
        for id in 0..30 {
            b.recv(id)?;
            a.send(id)?;
            assert_eq!([b.recv.poll().cookie, a.request.poll().cookie], [id; 2]);
        }
        a.ep.disconnect(ABRUPT)?;
        for waiter in waiters {
            assert_eq!(waiter.result()?.number, DISCONNECTED);
        }
    }

    #[case(Ruling, "APP-8")]
    fn deep_queues_may_share_a_short_evd() {
        let depth = provider().ia.max_dto_per_ep.min(50_000);
        let sloppy = |side: Side| {
            let evd = side.ia.evd(1024, DAT_EVD_DTO_FLAG).must();
            let attr = DAT_EP_ATTR {
                max_recv_dtos: depth,
                max_request_dtos: depth,
                max_recv_iov: 1,
                max_request_iov: 1,
                ..Default::default()
            };
            side.end_from(NewEp { recv: evd, request: evd, attr: Some(attr), ..side.new_ep() })
        };
        let (a, b) = connect(sloppy(Side::near()), sloppy(Side::far()));
        (0..depth.min(2000) as u64).try_for_each(|id| b.recv(id))?;
        a.send(0)?;
        b.recv.done(0);
        a.request.done(0);
    }

    #[case(Ruling, "APP-8")]
    fn unsignalled_attribute_does_no_harm() {
        let sloppy = |attr: &mut DAT_EP_ATTR| attr.request_completion_flags = UNSIGNALLED;
        let (a, b) = connect(Side::near().end_with(sloppy), Side::far().end_with(sloppy));
        a.reaches(b);
    }

    #[case(Ruling, "APP-9")]
    fn overlapping_ranges_are_independent() {
        let ((a, b), buffer) = (connected(), Buffer::new(16 * KIB));
        let kept = b.side.register(buffer.part(4 * KIB - 8, SLOT), ALL);
        for id in 0..20 {
            let regions =
                [buffer, buffer, buffer.part(4 * KIB, KIB)].map(|range| b.side.register(range, ALL));
            regions.iter().try_for_each(|mem| mem.lmr.free())?;
            a.write(id, kept.remote())?;
            a.request.done(id);
            a.reaches(b);
            kept.holds(id);
        }
    }

    /// A provider that allocates or frees under a lock deadlocks here.
    #[case(Ruling, "APP-9")]
    fn allocator_hooks_may_free_lmrs() {
        static CACHE: Mutex<Vec<Lmr>> = Mutex::new(Vec::new());
        static FREED: AtomicUsize = AtomicUsize::new(0);
        let ((a, b), buffer) = (ends(), Buffer::new(KIB));
        let listener = b.side.listen();
        os::hook_allocator(|| {
            if let Some(lmr) = CACHE.try_lock().ok().and_then(|mut cache| cache.pop()) {
                lmr.free().must();
                FREED.fetch_add(1, Relaxed);
            }
        });
        let steps: [&dyn Fn(); 9] = [
            &|| a.side.mem(KIB, ALL).lmr.free().must(),
            &|| a.side.evd(DAT_EVD_DTO_FLAG).free().must(),
            &|| b.side.new_ep().create().must().free().must(),
            &|| a.ep.connect(listener.to).must(),
            &|| listener.request().accept(b.ep, &[]).must(),
            &|| established(a, b),
            &|| a.reaches(b),
            &|| disconnect(a, b),
            &|| a.ep.free().and(b.ep.free()).and(listener.sp.free()).must(),
        ];
        for step in steps {
            // Held while it is filled, so that the hook takes nothing before the step.
            let mut cache = CACHE.lock().expect("no holder panics");
            while cache.len() < 40 {
                let side = [a.side, b.side][cache.len() % 2];
                cache.push(side.register(buffer, ALL).lmr);
            }
            drop(cache);
            step();
        }
        assert!(FREED.load(Relaxed) > 0, "the hook never ran");
    }

    #[case(Ruling, "APP-11")]
    fn library_may_be_loaded_locally() {
        load(libc::RTLD_LOCAL);
        let (a, b) = connected();
        a.reaches(b);
    }

    /// Other vendors' entries are left out, since they are not being judged. Each IA connects to itself only.
    #[case(Ruling, "APP-12")]
    fn entries_work_or_fail_quietly() {
        os::set_env("RUDAPL_LOG", "");
        let built_in = ["rudapl", "rudapl-shm", "rudapl-tcp", "rudapl-soft", "rudapl-verbs"];
        for name in [Site::Near.ia_name()].into_iter().chain(built_in) {
            let (how, mut opened) = (Open { name, ..Open::at(Site::Near) }, None);
            let printed = os::printed_by(|| opened = how.open().ok());
            assert!(printed.is_empty(), "opening {name} printed: {printed}");
            if opened.is_some() {
                let side = Side::open(how);
                let (a, b) = connect(side.end(), side.end());
                a.reaches(b);
            }
        }
    }

    #[case(Ruling, "APP-13")]
    fn tuning_variables_may_be_out_of_range() {
        for (name, value) in [
            ("DAPL_ACK_RETRY", "99"),
            ("DAPL_ACK_TIMER", "1000"),
            ("DAPL_RNR_RETRY", "255"),
            ("DAPL_RNR_TIMER", "-1"),
            ("DAPL_MAX_INLINE", "99999999"),
            ("DAPL_CM_ROUTE_TIMEOUT_MS", "20000"),
            ("DAPL_CM_ARP_TIMEOUT_MS", "many"),
            ("DAPL_UCM_REP_TIME", ""),
        ] {
            os::set_env(name, value);
        }
        let (a, b) = connected();
        a.reaches(b);
    }
);
