//! Making a connection, and the ways in which that fails.

use crate::{fixture::*, options::options};
use std::time::Instant;

cases!(
    #[case(Required, "EP-25 EP-46 GEN-7")]
    fn unanswered_request_times_out() {
        let (a, b) = ends();
        let (listener, timeout, start) = (b.side.listen(), ample_timeout(a.side, b.side), Instant::now());
        a.recv(1)?;
        a.ep.connect(Connect { timeout, ..listener.to })?;
        a.conn.expect(TIMED_OUT);
        assert!(micros(start.elapsed()) >= timeout, "it timed out after {:?}", start.elapsed());
        assert_eq!(a.state(), DIS);
        a.recv.ends(1, FLUSHED);
        listener.request().accept(b.ep, &[])?;
        let event = b.conn.next();
        let deviates = event.number == ESTABLISHED && excused(Deviation::AcceptUnconfirmed);
        assert!(event.number == ACCEPT_COMPLETION_ERROR || deviates, "the late accept gave {event:?}");
    }

    #[case(Required, "EP-25")]
    fn timeout_does_not_outlive_the_connect() {
        let (a, b) = ends();
        let (listener, timeout) = (b.side.listen(), ample_timeout(a.side, b.side));
        let (timed, start) =
            (Listener { to: Connect { timeout, ..listener.to }, ..listener }, Instant::now());
        timed.join(a, b);
        a.conn.wait((timeout + 100_000).saturating_sub(micros(start.elapsed())), 1).fails(TIMEOUT_EXPIRED);
        a.reaches(b);
    }

    /// The peer's kernel may still answer, so either event is right.
    #[case(Required, "EP-24 EP-25")]
    fn frozen_listener_is_given_up_on() {
        let peer = Peer::spawn(|line| {
            line.tell_listener(Side::far().listen().to);
            line.linger()
        });
        let (a, to) = (Side::near().end(), peer.line.hear_listener());
        peer.process.stop();
        a.ep.connect(Connect { timeout: 200_000, ..to })?;
        a.conn.expect_any(&[UNREACHABLE, TIMED_OUT]);
        assert_eq!(a.state(), DIS);
    }

    #[case(Required, "EP-24")]
    fn unreachable_host() {
        need_without(Deviation::ConnectBlocks);
        let (a, ip) = (Side::near().end(), options().unreachable.expect("--unreachable gives the address"));
        match a
            .ep
            .connect(Connect { timeout: 300_000, ..Connect::to(a.side.address.with_ip(ip), new_qualifier()) })
        {
            Ok(()) => assert_eq!((a.conn.next().number, a.state()), (UNREACHABLE, DIS)),
            result => assert_eq!((result.fails(INVALID_ADDRESS).code(), a.state()), (INVALID_ADDRESS, UNC)),
        }
    }

    #[case(Required, "EP-34")]
    fn timeout_must_be_positive() {
        let a = Side::near().end();
        a.ep.connect(Connect { timeout: 0, ..Side::far().listen().to }).fails(INVALID_PARAMETER);
    }

    #[case(Required, "EP-34 GEN-6")]
    fn missing_qos_is_not_supported() {
        let (a, listener) = (Side::near().end(), Side::far().listen());
        let result = a.ep.connect(Connect { qos: DAT_QOS_PREMIUM, ..listener.to });
        if provider().dat_qos_supported & DAT_QOS_PREMIUM == 0 {
            result.fails(MODEL_NOT_SUPPORTED);
        } else {
            result?;
        }
    }

    #[case(Ruling, "EP-34")]
    fn address_of_another_family_is_invalid() {
        let (a, to) = (Side::near().end(), Side::far().listen().to);
        a.ep.connect(Connect { address: to.address.with_family(libc::AF_APPLETALK), ..to })
            .fails(INVALID_ADDRESS);
        assert_eq!(a.state(), UNC);
    }

    #[case(Ruling, "V2-5")]
    fn multipath_may_be_requested_but_not_required() {
        let ((a, b), single_path) = (ends(), provider().supports_multipath == DAT_FALSE);
        let listener = b.side.listen();
        let with = |flags| Listener { to: Connect { flags, ..listener.to }, ..listener };
        if single_path {
            a.ep.connect(with(DAT_CONNECT_MULTIPATH_REQUIRED_FLAG).to).fails(MODEL_NOT_SUPPORTED);
        }
        with(DAT_CONNECT_MULTIPATH_REQUESTED_FLAG).join(a, b);
    }

    #[case(Required, "EP-35")]
    fn dup_connect_goes_where_another_ep_went() {
        let (a, b) = ends();
        let (listener, c, d) = (b.side.listen(), a.side.end(), b.side.end());
        c.ep.dup_connect(a.ep, &[]).fails(INVALID_STATE);
        listener.join(a, b);
        c.ep.dup_connect(a.ep, b"again")?;
        let cr = listener.request();
        assert_carries(cr.private_data()?, b"again");
        cr.accept(d.ep, &[])?;
        established(c, d);
        c.reaches(d);
    }

    #[case(Required, "EP-17")]
    fn recvs_posted_early_take_the_first_messages() {
        let (a, b) = ends();
        a.recv(1)?;
        b.recv(2)?;
        connect(a, b);
        // The passive side may speak first.
        b.send(1)?;
        a.recv.done(1);
        a.send(2)?;
        b.recv.done(2);
        a.slot(1).holds(1);
        b.slot(2).holds(2);
    }

    #[case(Required, "IA-3 SP-1")]
    fn ia_can_connect_to_itself() {
        let side = Side::near();
        let (a, b) = connect(side.end(), side.end());
        a.reaches(b);
        b.reaches(a);
    }

    #[case(Required, "SP-1 EVD-3")]
    fn many_requests_at_once_all_connect() {
        const COUNT: usize = 24;
        let (near, far) = (Side::near(), Side::far());
        let (active, passive, listener) = (near.new_ep(), far.new_ep(), far.listen());
        (0..COUNT).try_for_each(|_| active.create()?.connect(listener.to))?;
        (0..COUNT).try_for_each(|_| listener.request().accept(passive.create()?, &[]))?;
        for evd in [active.conn, passive.conn] {
            let eps: std::collections::HashSet<_> =
                (0..COUNT).map(|_| evd.expect(ESTABLISHED).handle.raw()).collect();
            assert_eq!(eps.len(), COUNT);
        }
    }
);
