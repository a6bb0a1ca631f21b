//! Connection requests: accept, reject, handoff and private data.

use crate::fixture::*;

cases!(
    #[case(Required, "CR-1")]
    fn query_describes_the_requester() {
        let (a, b) = ends();
        let cr = b.side.listen().request_from(a);
        let param = cr.query(DAT_CR_FIELD_ALL)?;
        assert_eq!(Address::read(param.remote_ia_address_ptr).ip(), a.side.address.ip());
        assert!(param.local_ep_handle.is_null());
        cr.accept(b.ep, &[])?;
        established(a, b);
        assert_eq!(b.param().remote_port_qual, param.remote_port_qual);
    }

    #[case(Required, "CR-2")]
    fn answer_destroys_the_request() {
        let (a, b) = ends();
        let listener = b.side.listen();
        let (accepted, rejected) = (listener.request_from(a), listener.request_from(a.side.end()));
        accepted.accept(b.ep, &[])?;
        rejected.reject(&[])?;
        for cr in [accepted, rejected] {
            cr.query(DAT_CR_FIELD_ALL).fails(INVALID_HANDLE);
            cr.reject(&[]).fails(INVALID_HANDLE);
        }
    }

    #[case(Ruling, "CR-2 RULING-6")]
    fn accept_may_reply_from_the_requests_own_buffer() {
        let (a, b) = ends();
        let listener = b.side.listen();
        a.ep.connect(Connect { data: &pattern(1, 48), ..listener.to })?;
        listener.request().accept_in_place(b.ep, &pattern(2, 48))?;
        assert_carries(a.conn.expect(ESTABLISHED).private_data, &pattern(2, 48));
    }

    #[case(Required, "CR-3 CR-4 CR-5")]
    fn failed_accept_changes_nothing() {
        let (a, b) = ends();
        let (cr, reserved) = (b.side.listen().request_from(a), b.side.end());
        b.side.reserve(reserved.ep);
        cr.accept(Ep::default(), &[]).fails(INVALID_HANDLE);
        assert!(cr.accept(reserved.ep, &[]).is_err(), "a reserved EP was accepted onto");
        cr.accept(b.ep, &vec![1; provider().max_private_data_size as usize + 4096]).fails(INVALID_PARAMETER);
        a.conn.stays_empty();
        assert_eq!([a.state(), b.state(), reserved.state()], [ACT, UNC, RES]);
        cr.accept(b.ep, &[])?;
        established(a, b);
    }

    #[case(Ruling, "CR-3 EP-2")]
    fn accept_needs_exactly_one_complete_ep() {
        let (a, b) = ends();
        let (new, cr) = (b.side.new_ep(), b.side.listen().request_from(a));
        cr.accept(NewEp { conn: Evd::default(), ..new }.create()?, &[]).fails(INVALID_HANDLE);
        cr.accept(NewEp { pz: Pz::default(), ..new }.create()?, &[]).fails(INVALID_HANDLE);
        b.side.reserve(new.create()?).request_from(a.side.end()).accept(b.ep, &[]).fails(INVALID_HANDLE);
    }

    #[case(Required, "CR-5 EP-28 EP-33 EP-46")]
    fn accept_after_the_requester_left_fails_later() {
        need_without(Deviation::AcceptUnconfirmed);
        let (a, b) = ends();
        let cr = b.side.listen().request_from(a);
        a.ep.disconnect(ABRUPT)?;
        a.conn.expect(DISCONNECTED);
        b.recv(1)?;
        b.conn.stays_empty();
        cr.accept(b.ep, &[])?;
        b.conn.expect(ACCEPT_COMPLETION_ERROR);
        assert_eq!(b.state(), DIS);
        b.recv.ends(1, FLUSHED);
    }

    #[case(Required, "CR-6 EP-23 V2-2")]
    fn reject_carries_private_data() {
        let (near, listener) = (Side::near(), Side::far().listen());
        for data in [&b""[..], b"not today"] {
            let a = near.end();
            listener.request_from(a).reject(data)?;
            assert_carries(a.conn.expect(PEER_REJECTED).private_data, data);
            assert_eq!(a.state(), DIS);
        }
    }

    #[case(Required, "CR-7 CR-2")]
    fn handoff_moves_the_request() {
        let (a, b) = ends();
        let (first, second) = (b.side.listen(), b.side.listen());
        first.request_from(a).handoff(second.to.qualifier)?;
        let event = second.evd.expect(CONNECTION_REQUEST);
        assert_eq!((event.handle, event.qualifier), (*second.sp, second.to.qualifier));
        event.cr.accept(b.ep, &[])?;
        established(a, b);
        a.reaches(b);
    }

    #[case(Ruling, "CR-7")]
    fn handoff_keeps_the_data_and_releases_the_ep() {
        let (a, b) = ends();
        let (first, second) = (b.side.reserve(b.ep), b.side.listen());
        a.ep.connect(Connect { data: b"onward", ..first.to })?;
        let cr = first.request();
        cr.handoff(new_qualifier()).fails(INVALID_PARAMETER);
        assert_eq!((cr.ep()?, b.state()), (b.ep, PAS));
        cr.handoff(second.to.qualifier)?;
        cr.reject(&[]).fails(INVALID_HANDLE);
        let moved = second.request();
        assert_exact(moved.private_data()?, b"onward");
        assert_eq!((moved.ep()?, b.state()), (Ep::default(), UNC));
    }

    #[case(Required, "CR-8 CR-9 APP-4")]
    fn private_data_arrives_whole() {
        let ((a, b), size) = (ends(), provider().max_private_data_size as usize);
        let listener = b.side.listen();
        a.ep.connect(Connect { data: &pattern(1, size), ..listener.to })?;
        let cr = listener.request();
        assert_carries(cr.private_data()?, &pattern(1, size));
        cr.accept(b.ep, &pattern(2, size))?;
        let reply = a.conn.expect(ESTABLISHED).private_data;
        assert_eq!(b.conn.expect(ESTABLISHED).private_data.size, 0);
        // The reply stays valid through later traffic, connections and the disconnect.
        a.reaches(b);
        another(a, b);
        disconnect(a, b);
        assert_carries(reply, &pattern(2, size));
    }

    #[case(Ruling, "CR-9")]
    fn private_data_goes_with_its_ep() {
        let (near, far) = (Side::near(), Side::far());
        for owner in [near, Side::near()] {
            let a = near.end_from(NewEp { conn: owner.evd(DAT_EVD_CONNECTION_FLAG), ..near.new_ep() });
            far.listen().request_from(a).accept(far.end().ep, b"reply")?;
            eventually("the connection", || a.state() == CON);
            a.ep.free()?;
            assert_eq!(a.conn.expect(ESTABLISHED).private_data.size, 0);
        }
    }

    #[case(Required, "CR-8")]
    fn bad_private_data_size_is_refused() {
        let ((a, b), too_much) = (ends(), vec![1; provider().max_private_data_size as usize + 1]);
        let listener = b.side.listen();
        a.ep.connect(Connect { data: &too_much, ..listener.to }).fails(INVALID_PARAMETER);
        a.ep.connect_negative_size(Connect { data: b"x", ..listener.to }).fails(INVALID_PARAMETER);
        let cr = listener.request_from(a);
        // A reply has more room than a request on such a device, and programs use it.
        let roomy = too_much.len() == 57 && excused(Deviation::PrivateData56);
        let too_much = if roomy { vec![1; KIB] } else { too_much };
        cr.accept(b.ep, &too_much).fails(INVALID_PARAMETER);
        cr.accept_negative_size(b.ep, b"x").fails(INVALID_PARAMETER);
        cr.reject(&too_much).fails(INVALID_PARAMETER);
    }

    #[case(Ruling, "CR-8 V2-3 RULING-7")]
    fn private_data_keeps_its_exact_size() {
        let (near, far) = (Side::near(), Side::far());
        let listener = far.listen();
        for (size, accept) in [(0, true), (5, true), (0, false), (33, false)] {
            let (a, data) = (near.end(), pattern(3, size));
            a.ep.connect(Connect { data: &data, ..listener.to })?;
            let event = listener.evd.expect(CONNECTION_REQUEST);
            assert!(!event.truncated);
            assert_exact(event.cr.private_data()?, &data);
            if accept { event.cr.accept(far.end().ep, &data) } else { event.cr.reject(&data) }?;
            assert_exact(a.conn.expect(if accept { ESTABLISHED } else { PEER_REJECTED }).private_data, &data);
        }
    }
);
