//! Public, reserved and common service points.

use crate::fixture::*;

const TCP: DAT_COMM =
    DAT_COMM { domain: libc::AF_INET, type_: libc::SOCK_STREAM, protocol: libc::IPPROTO_TCP };

cases!(
    #[case(Required, "SP-1 EP-22 EP-27 APP-3")]
    fn psp_reports_each_request() {
        let (near, far) = (Side::near(), Side::far());
        let listener = far.listen();
        let param = listener.sp.query(DAT_PSP_FIELD_ALL)?;
        assert_eq!((param.conn_qual, param.evd_handle), (listener.to.qualifier, listener.evd.raw()));
        assert_eq!(param.psp_flags, DAT_PSP_CONSUMER_FLAG);
        for _ in 0..3 {
            let (a, b) = (near.end(), far.end());
            a.ep.connect(listener.to)?;
            let event = listener.evd.expect(CONNECTION_REQUEST);
            assert_eq!(
                (event.evd, event.handle, event.qualifier),
                (listener.evd, *listener.sp, param.conn_qual)
            );
            assert_eq!(event.local_address.ip(), far.address.ip());
            event.cr.accept(b.ep, &[])?;
            for end in [a, b] {
                assert_eq!((end.conn.expect(ESTABLISHED).handle, end.state()), (*end.ep, CON));
            }
        }
    }

    #[case(Ruling, "SP-1 SP-2")]
    fn psp_refuses_a_bad_evd_flag_or_qualifier() {
        let side = Side::near();
        let evd = side.evd(DAT_EVD_CR_FLAG);
        side.ia.psp(new_qualifier(), side.software_evd(), DAT_PSP_CONSUMER_FLAG).fails(INVALID_HANDLE);
        side.ia.psp(new_qualifier(), evd, 7).fails(INVALID_PARAMETER);
        side.ia.psp(0, evd, DAT_PSP_CONSUMER_FLAG).fails(INVALID_PARAMETER);
    }

    #[case(Required, "SP-2")]
    fn busy_qualifier_is_refused_until_freed() {
        let (first, second) = (Side::near(), Side::near());
        let (listener, evd, end) = (first.listen(), second.evd(DAT_EVD_CR_FLAG), second.end());
        let qualifier = listener.to.qualifier;
        first.ia.psp(qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG).fails(CONN_QUAL_IN_USE);
        second.ia.psp(qualifier, evd, DAT_PSP_CONSUMER_FLAG).fails(CONN_QUAL_IN_USE);
        second.ia.rsp(qualifier, end.ep, evd).fails(CONN_QUAL_IN_USE);
        assert_eq!(end.state(), UNC);
        listener.sp.free()?;
        second.ia.psp(qualifier, evd, DAT_PSP_CONSUMER_FLAG)?;
    }

    #[case(Required, "SP-3 APP-3")]
    fn create_any_picks_a_free_qualifier() {
        let (a, b) = ends();
        let evd = b.side.evd(DAT_EVD_CR_FLAG);
        let (_, first) = b.side.ia.psp_any(evd, DAT_PSP_CONSUMER_FLAG)?;
        let (sp, second) = b.side.ia.psp_any(evd, DAT_PSP_CONSUMER_FLAG)?;
        assert!(
            first != second && [first, second].iter().all(|it| (1024..65536).contains(it)),
            "{first}, {second}"
        );
        assert_eq!(sp.query(DAT_PSP_FIELD_ALL)?.conn_qual, second);
        Listener { sp, evd, to: Connect::to(b.side.address, second) }.join(a, b);
    }

    #[case(Required, "SP-4 EP-26")]
    fn no_listener_is_a_non_peer_reject() {
        let (a, far) = (Side::near().end(), Side::far());
        // Listening first makes sure that no other program has the qualifier.
        let listener = far.listen();
        listener.sp.free()?;
        a.ep.connect(listener.to)?;
        assert_eq!((a.conn.expect(NON_PEER_REJECTED).handle, a.state()), (*a.ep, DIS));
    }

    #[case(Required, "SP-4")]
    fn full_backlog_is_a_non_peer_reject() {
        let (near, far) = (Side::near(), Side::far());
        let evd = far.ia.evd(2, DAT_EVD_CR_FLAG)?;
        let listener = Listener {
            evd,
            ..far.listen_with(|qualifier, _| far.ia.psp(qualifier, evd, DAT_PSP_CONSUMER_FLAG))
        };
        let (new, backlog) = (near.new_ep(), evd.param().evd_qlen);
        for _ in 0..=backlog {
            new.create()?.connect(listener.to)?;
        }
        new.conn.expect(NON_PEER_REJECTED);
        assert_eq!(evd.drain().len(), backlog as usize);
        listener.join(near.end(), far.end());
    }

    #[case(Ruling, "RULING-8")]
    fn slightly_late_listener_is_found() {
        let on_iwarp =
            provider().named("RUDAPL_DEVIATIONS").is_some_and(|all| all.contains("accept-unconfirmed"));
        need(provider().named("RUDAPL_LINK").is_some() && !on_iwarp, "link that asks again (RUDAPL_LINK)");
        let (near, far) = (Side::near(), Side::far());
        // The wait is bounded, and a loaded machine may overstay it, so one success in several tries will do.
        let found = (0..10).any(|_| {
            let (a, listener) = (near.end(), far.listen());
            listener.sp.free().must();
            a.ep.connect(listener.to).must();
            std::thread::sleep(MOMENT / 4);
            far.ia.psp(listener.to.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG).must();
            listener.evd.wait(500_000, 1).is_ok()
        });
        assert!(found, "no request waited 15 ms for its listener");
    }

    #[case(Optional, "SP-5 EP-21 EP-11 CR-1 EP-39 EP-40")]
    fn provider_supplies_the_ep() {
        need_provider_eps();
        let (a, far) = (Side::near().end(), Side::far());
        let cr = far.listen_with_provider_eps().request_from(a);
        let param = cr.ep()?.query(DAT_EP_FIELD_ALL)?;
        assert_eq!(State(param.ep_state), TEN);
        let handles =
            [param.pz_handle, param.recv_evd_handle, param.request_evd_handle, param.connect_evd_handle];
        assert!(handles.iter().all(|handle| handle.is_null()));
        let b = far.adopt(cr.ep()?);
        cr.accept(Ep::default(), &[])?;
        established(a, b);
        a.reaches(b);
        b.reaches(a);
    }

    #[case(Required, "SP-5 GEN-6")]
    fn ep_creator_is_reported_truthfully() {
        let (side, creator) = (Side::near(), provider().ep_creator);
        for (flag, contradicts) in [
            (DAT_PSP_PROVIDER_FLAG, DAT_PSP_CREATES_EP_NEVER),
            (DAT_PSP_CONSUMER_FLAG, DAT_PSP_CREATES_EP_ALWAYS),
        ] {
            let result = side.ia.psp_any(side.evd(DAT_EVD_CR_FLAG), flag);
            if creator == contradicts {
                result.fails(MODEL_NOT_SUPPORTED);
            } else {
                result?;
            }
        }
    }

    #[case(Required, "SP-6")]
    fn free_spares_requests_and_connections() {
        let (a, b) = ends();
        let (listener, c, d, late) = (b.side.listen(), a.side.end(), b.side.end(), a.side.end());
        listener.join(a, b);
        let cr = listener.request_from(c);
        listener.sp.free()?;
        cr.accept(d.ep, &[])?;
        established(c, d);
        a.reaches(b);
        d.reaches(c);
        late.ep.connect(listener.to)?;
        late.conn.expect(NON_PEER_REJECTED);
        listener.evd.is_empty();
    }

    #[case(Required, "SP-6")]
    fn request_racing_with_the_free_gets_one_answer() {
        let (near, far) = (Side::near(), Side::far());
        for delay in [0, 100, 1000, 5000] {
            let (a, listener) = (near.end(), far.listen());
            a.ep.connect(listener.to)?;
            std::thread::sleep(std::time::Duration::from_micros(delay));
            listener.sp.free()?;
            let delivered = listener.evd.dequeue().map(|event| event.cr.reject(&[]).must()).is_ok();
            a.conn.expect(if delivered { PEER_REJECTED } else { NON_PEER_REJECTED });
        }
    }

    #[case(Required, "SP-7 EP-8 EP-20 EP-11 CR-1")]
    fn rsp_yields_one_request() {
        let (a, b) = ends();
        let (listener, late) = (b.side.reserve(b.ep), a.side.end());
        let param = listener.sp.query(DAT_RSP_FIELD_ALL)?;
        assert_eq!((param.conn_qual, param.evd_handle), (listener.to.qualifier, listener.evd.raw()));
        assert_eq!((param.ep_handle, b.state()), (b.ep.raw(), RES));
        let cr = listener.request_from(a);
        assert_eq!((cr.ep()?, b.state()), (b.ep, PAS));
        late.ep.connect(listener.to)?;
        late.conn.expect(NON_PEER_REJECTED);
        cr.accept(Ep::default(), &[])?;
        established(a, b);
        a.reaches(b);
    }

    #[case(Required, "SP-7")]
    fn rsp_can_create_its_ep() {
        let (a, far) = (Side::near().end(), Side::far());
        let cr = far.reserve(Ep::default()).request_from(a);
        let b = far.adopt(cr.ep()?);
        cr.accept(Ep::default(), &[])?;
        established(a, b);
        a.reaches(b);
    }

    #[case(Ruling, "SP-8 EP-9")]
    fn rsp_lives_until_it_is_freed() {
        let (a, b) = ends();
        let listener = b.side.reserve(b.ep);
        a.ep.connect(listener.to)?;
        let event = listener.evd.expect(CONNECTION_REQUEST);
        assert_eq!(event.handle, *listener.sp);
        event.cr.accept(Ep::default(), &[])?;
        established(a, b);
        listener.sp.query(DAT_RSP_FIELD_ALL)?;
        listener.sp.free()?;
        a.reaches(b);
    }

    #[case(Required, "SP-9 V2-1 EP-7 GEN-8")]
    fn csp_is_addressed_like_a_socket() {
        let (a, b) = ends();
        let listener = common(b.side);
        let (param, comm) = (listener.sp.query(DAT_CSP_FIELD_ALL)?, listener.sp.comm()?);
        assert_eq!((param.ia_handle, param.evd_handle), (b.side.ia.raw(), listener.evd.raw()));
        assert_eq!(
            Address::read(param.address_ptr).0[..8],
            b.side.address.with_port(listener.to.qualifier).0[..8]
        );
        assert_eq!(comm.map(|comm| (comm.domain, comm.type_)), Some((TCP.domain, TCP.type_)));
        assert_eq!(listener.sp.handle_type()?, DAT_HANDLE_TYPE_CSP);
        a.ep.common_connect(Connect { data: b"common", ..listener.to })?;
        let event = listener.evd.expect(CONNECTION_REQUEST);
        assert_eq!(event.handle, *listener.sp);
        assert_carries(event.cr.private_data()?, b"common");
        event.cr.accept(b.ep, &[])?;
        established(a, b);
        a.ep.common_connect(listener.to).fails_as(INVALID_STATE, EP_CONNECTED);
        listener.sp.free()?;
        listener.sp.free().fails(INVALID_HANDLE);
        a.reaches(b);
    }

    #[case(Ruling, "SP-9")]
    fn csp_port_is_a_qualifier() {
        let (a, b) = ends();
        let listener = common(b.side);
        let address = b.side.address.with_port(listener.to.qualifier);
        b.side.ia.csp(TCP, address, listener.evd).fails(PORT_IN_USE);
        b.side.ia.psp(listener.to.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG).fails(CONN_QUAL_IN_USE);
        let unix = DAT_COMM { domain: libc::AF_UNIX, ..TCP };
        b.side.ia.csp(unix, address.with_port(new_qualifier()), listener.evd).fails(COMM_NOT_SUPPORTED);
        listener.join(a, b);
    }
);

#[track_caller]
fn common(side: Side) -> Listener<Csp> {
    side.listen_with(|port, evd| side.ia.csp(TCP, side.address.with_port(port), evd))
}
