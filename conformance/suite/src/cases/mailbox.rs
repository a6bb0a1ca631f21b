//! What target-side completion and counters share: the handshake, and records without bound.

use crate::fixture::*;
use std::ffi::CStr;

const BOTH: &[&CStr] = &[NOTICES, COUNTS];
const TRAILER: usize = DAT_RUDAPL_PRIVATE_DATA_TRAILER as usize;
/// Many times the 128 records of a mailbox.
const MANY: u64 = 1000;

cases!(
    #[case(Ruling, "MBX-1")]
    fn notices_need_the_attribute_at_both_ends() {
        let (near, far) = (Side::near(), Side::far());
        let lacking: [(&[&CStr], &[&CStr]); 5] =
            [(&[], &[]), (BOTH, &[]), (&[], BOTH), (BOTH, &[COUNTS]), (&[COUNTS], &[NOTICES])];
        for (active, passive) in lacking {
            let (a, b) = connect(near.end_taking(active), far.end_taking(passive));
            need_extensions(BOTH);
            for (from, to) in [(a, b), (b, a)] {
                from.write_notify(1, to.slot(1).remote(), &[]).fails(MODEL_NOT_SUPPORTED);
                from.read_notify(1, to.slot(1).remote(), &[]).fails(MODEL_NOT_SUPPORTED);
                from.write(1, to.slot(1).remote())?;
                from.request.done(1);
                from.reaches(to);
            }
        }
    }

    #[case(Ruling, "MBX-1 EP-42")]
    fn attributes_are_checked_and_can_be_modified() {
        need_extensions(BOTH);
        let (a, b) = ends();
        for name in [NOTICES, COUNTS, MULTI] {
            a.side.new_ep().named(name, c"yes").create().fails(INVALID_PARAMETER);
            a.side.new_ep().named(name, c"FALSE").create()?;
            let datagram =
                a.side.new_ep().taking(&[name]).with(|attr| attr.service_type = DAT_IB_SERVICE_TYPE_UD);
            datagram.create().fails(MODEL_NOT_SUPPORTED);
        }
        for end in [a, b] {
            let ep_attr = end.side.new_ep().taking(BOTH).attr.unwrap_or_default();
            let mask = DAT_EP_FIELD_EP_ATTR_NUM_PROVIDER_ATTR | DAT_EP_FIELD_EP_ATTR_PROVIDER_SPECIFIC_ATTR;
            end.ep.modify(mask, DAT_EP_PARAM { ep_attr, ..Default::default() })?;
            assert_eq!(end.param().ep_attr.ep_provider_specific_count, 2);
        }
        connect(a, b);
        b.recv(1)?;
        a.write_notify(2, b.slot(2).remote(), &[])?;
        b.is_told(1, DAT_DTO_RDMA_WRITE, b.slot(2));
    }

    #[case(Ruling, "MBX-2")]
    fn private_data_is_exact_and_has_less_room() {
        let (near, far, most) =
            (Side::near(), Side::far(), provider().max_private_data_size as usize - TRAILER);
        let listener = far.listen();
        for data in [vec![], b"ends in zeros\0\0".to_vec(), pattern(1, most)] {
            let (a, b) = (near.end_taking(BOTH), far.end_taking(BOTH));
            a.ep.connect(Connect { data: &pattern(1, most + 1), ..listener.to })
                .fails_as(INVALID_PARAMETER, ARG5);
            assert_eq!(a.state(), UNC);
            a.ep.connect(Connect { data: &data, ..listener.to })?;
            let cr = listener.request();
            assert_eq!(cr.private_data()?.bytes(), data);
            // Where a request has 56 bytes, a reply has 196.
            let too_much = if most + TRAILER == 56 { 196 - TRAILER } else { most } + 1;
            cr.accept(b.ep, &pattern(1, too_much)).fails_as(INVALID_PARAMETER, ARG3);
            cr.accept(b.ep, &data)?;
            assert_eq!(a.conn.expect(ESTABLISHED).private_data.bytes(), data);
        }
    }

    #[case(Ruling, "MBX-1 MBX-2 CR-7")]
    fn plain_peers_rejects_and_handoffs_keep_private_data() {
        let (near, far) = (Side::near(), Side::far());
        let (listener, second) = (far.listen(), far.listen());
        for (active, passive) in [(BOTH, &[][..]), (&[], BOTH), (BOTH, BOTH)] {
            let (a, b) = (near.end_taking(active), far.end_taking(passive));
            a.ep.connect(Connect { data: b"may I", ..listener.to })?;
            listener.request().reject(b"no")?;
            assert_exact(a.conn.expect(PEER_REJECTED).private_data, b"no");
            a.ep.reset()?;
            a.ep.connect(Connect { data: b"please", ..listener.to })?;
            listener.request().handoff(second.to.qualifier)?;
            let cr = second.request();
            assert_exact(cr.private_data()?, b"please");
            cr.accept(b.ep, b"yes")?;
            assert_exact(a.conn.expect(ESTABLISHED).private_data, b"yes");
            b.conn.expect(ESTABLISHED);
            b.recv(1)?;
            assert_eq!(a.write_notify(1, b.slot(2).remote(), &[]).is_ok(), active == passive);
        }
    }

    #[case(Ruling, "MBX-3")]
    fn sleeping_targets_hear_of_everything_in_both_directions() {
        both_ways(Evd::next);
    }

    #[case(Ruling, "MBX-3")]
    fn polling_targets_hear_of_everything_in_both_directions() {
        both_ways(|evd| {
            let deadline = std::time::Instant::now() + patience();
            loop {
                match evd.dequeue() {
                    Ok(event) => return event,
                    Err(_) => assert!(std::time::Instant::now() < deadline, "no event came"),
                }
                std::thread::yield_now();
            }
        });
    }

    #[case(Ruling, "MBX-3 THR-7")]
    fn passive_target_needs_no_calls() {
        let peer = Peer::spawn(|line| {
            let side = Side::far();
            let new = NewEp { recv: side.ia.evd(MANY as i32, DAT_EVD_DTO_FLAG)?, ..side.new_ep_taking(BOTH) };
            let b = line.accept(side.end_from(new.with(|attr| attr.max_recv_dtos = MANY as i32)));
            let counter = side.counter_of(*b.mem.lmr, WRITES);
            (0..MANY).try_for_each(|id| b.ep.post_recv(&[], id, 0))?;
            line.tell_remote(b.slot(0).remote());
            line.hear();
            (0..MANY).for_each(|id| _ = b.is_told(id, DAT_DTO_RDMA_WRITE, b.slot(0)));
            counter.is(2 * MANY);
            line.tell(0);
            line.linger()
        });
        let a = peer.line.connect(Side::near().end_taking(BOTH));
        let far = peer.line.hear_remote();
        windowed(a, 2 * MANY, |id| if id < MANY { a.write(id, far) } else { a.write_notify(id, far, &[]) });
        peer.line.tell(0);
        peer.line.hear();
    }

    #[case(Ruling, "MBX-3 CNT-7")]
    fn counts_flow_in_both_directions_to_sleepers() {
        let (a, b) = connected_with(&[COUNTS]);
        let waiters = [a, b].map(|end| {
            let counter = end.side.counter_of(*end.ep, WRITES | READS);
            Waiter::start(move || counter.wait(MANY, FOREVER))
        });
        std::thread::scope(|scope| {
            for (from, far) in [(a, b.slot(0).remote()), (b, a.slot(0).remote())] {
                scope.spawn(move || {
                    windowed(
                        from,
                        MANY,
                        |id| if id % 9 == 0 { from.read(id, far) } else { from.write(id, far) },
                    );
                });
            }
        });
        waiters.into_iter().for_each(|waiter| assert_eq!(waiter.result(), (Ok(()), MANY, 0)));
    }

    #[case(Ruling, "MBX-3")]
    fn eps_that_allow_no_reads_still_take_part() {
        let [a, b] = [Side::near(), Side::far()].map(|side| {
            let new = side.new_ep_taking(&[COUNTS]);
            side.end_from(new.with(|attr| (attr.max_rdma_read_in, attr.max_rdma_read_out) = (0, 0)))
        });
        let counter = b.side.counter_of(*b.ep, WRITES);
        connect(a, b);
        windowed(a, 300, |id| a.write(id, b.slot(0).remote()));
        counter.reaches(300);
    }

    #[case(Ruling, "MBX-3 EVD-17")]
    fn suppressed_requests_free_their_places() {
        let (a, b) = connected_with(&[NOTICES]);
        for _ in 0..10 * DEPTH {
            let write = || a.ep.post_write(&[a.slot(0).local()], b.slot(0).remote(), 0, SUPPRESS);
            eventually("the queue has room", || write().is_ok());
        }
        eventually("the queue is idle", || a.ep.status().must().2 == DAT_TRUE);
        a.request.is_empty();
    }

    #[case(Ruling, "MBX-3 MBX-4 TC-4")]
    fn backlog_is_delivered_by_a_graceful_disconnect() {
        let (a, b) = backlogged();
        // The last notice may complete once it is buffered (RULING-5). Only a Write behind it waits for its Recv.
        a.write(BACKLOG, b.slot(0).part(SLOT - 8, 8).remote())?;
        a.ep.disconnect(GRACEFUL)?;
        for id in 0..BACKLOG {
            if id == BACKLOG - 1 {
                a.conn.stays_empty();
            }
            b.recv(id)?;
            b.recv.expect(TARGET);
            assert_eq!(b.slot(id).word(), id);
        }
        a.request.all_end(0..BACKLOG + 1, SUCCESS);
        a.conn.expect(DISCONNECTED);
        b.conn.expect(DISCONNECTED);
    }

    #[case(Ruling, "MBX-4 EP-47")]
    fn backlog_is_flushed_once_and_a_new_connection_starts_afresh() {
        let (a, b) = backlogged();
        disconnect(a, b);
        // A notice is a Send, which may complete once it is buffered.
        let statuses: Vec<_> =
            (0..BACKLOG).map(|id| a.request.ends_any(id, &[SUCCESS, FLUSHED]).status).collect();
        assert!(statuses.is_sorted_by_key(|&status| status == FLUSHED) && statuses.last() == Some(&FLUSHED));
        a.write_notify(1, b.slot(1).remote(), &[])?;
        assert_eq!(a.request.ends(1, FLUSHED).operation, DAT_DTO_RDMA_WRITE);
        a.request.is_empty();
        let counter = b.side.counter_of(*b.ep, WRITES);
        for round in 1..4 {
            a.ep.reset().and(b.ep.reset())?;
            if round == 2 {
                connect(b, a)
            } else {
                connect(a, b)
            };
            a.reaches(b);
            b.recv(1)?;
            a.write_notify(2, b.slot(2).remote(), &[])?;
            b.is_told(1, DAT_DTO_RDMA_WRITE, b.slot(2));
            a.request.done(2);
            counter.is(round);
            disconnect(a, b);
        }
    }

    #[case(Ruling, "MBX-4 LMR-7")]
    fn lmr_can_be_freed_under_a_backlog() {
        let (a, b) = backlogged();
        let source = a.side.mem(8, ALL).filled(1);
        a.ep.post_write(&[source.local()], b.slot(63).remote(), BACKLOG, 0)?;
        source.lmr.free()?;
        (0..BACKLOG).try_for_each(|id| b.ep.post_recv(&[b.slot(0).local()], id, 0))?;
        (0..BACKLOG).for_each(|id| _ = a.request.ends_any(id, &[SUCCESS, FLUSHED]));
        // Soft-RoCE may report it as flushed.
        let status = a.request.ends_any(BACKLOG, &[LOCAL_PROTECTION, FLUSHED]).status;
        assert!(status == LOCAL_PROTECTION || is_verbs());
        b.slot(63).is_untouched();
    }

    #[case(Ruling, "MBX-4 IA-12")]
    fn everything_can_be_freed_in_mid_traffic() {
        let (a, b) = backlogged();
        for end in [a, b] {
            end.ep.free()?;
            end.mem.lmr.free()?;
            end.side.pz.free()?;
            end.side.ia.close(ABRUPT)?;
        }
    }
);

/// More notices than a mailbox has records.
const BACKLOG: u64 = 200;

/// A connection on which [`BACKLOG`] notices, each with its number attached, wait for Recvs.
#[track_caller]
fn backlogged() -> (End, End) {
    need_without(Deviation::NoRecvWait);
    let [a, b] = [Side::near(), Side::far()].map(|side| {
        let [recv, request] = [(); 2].map(|()| side.ia.evd(256, DAT_EVD_DTO_FLAG).must());
        let new = NewEp { recv, request, ..side.new_ep_taking(BOTH) };
        side.end_from(new.with(|attr| (attr.max_request_dtos, attr.max_recv_dtos) = (256, 256)))
    });
    connect(a, b);
    // Into the end of a slot, as a Recv takes the start.
    let far = b.slot(0).part(SLOT - 8, 8).remote();
    (0..BACKLOG).try_for_each(|id| a.write_notify(id, far, &id.to_ne_bytes())).must();
    (a, b)
}

/// Makes `total` requests, with the queue as full as it can be.
#[track_caller]
fn windowed(end: End, total: u64, post: impl Fn(u64) -> Dat) {
    for step in 0..total + DEPTH as u64 {
        if let Some(id) = step.checked_sub(DEPTH as u64) {
            end.request.done(id);
        }
        if step < total {
            post(step).must();
        }
    }
}

/// Each end makes notified Writes and Reads, Sends and counted Writes, and takes the other's events with `next`.
fn both_ways(next: fn(Evd) -> Event) {
    need_without(Deviation::NoRecvWait);
    let (a, b) = connected_with(BOTH);
    let initiate = |from: End, far: Mem| {
        let source = from.side.mem(8, ALL);
        windowed(from, MANY, |id| {
            let (iov, far, attached) =
                (&[source.local()], far.part(id as usize, 8).remote(), &id.to_ne_bytes());
            match id % 5 {
                0 => from.ep.post_send(iov, id, 0),
                1 => from.ep.post_write(iov, far, id, 0),
                kind => {
                    from.ep.post_notified(Notified { is_read: kind == 2, iov, far, attached, id, flags: 0 })
                }
            }
        });
    };
    let serve = |end: End, mem: Mem, counter: Counter| {
        (0..8).try_for_each(|slot| end.recv(slot)).must();
        for id in (0..MANY).filter(|id| id % 5 != 1) {
            let event = next(end.recv);
            assert_eq!(
                (event.number, event.status),
                (if id % 5 == 0 { DTO_COMPLETION } else { TARGET }, SUCCESS)
            );
            if event.number == TARGET {
                assert_eq!(
                    (end.slot(event.cookie).word(), event.rudapl.target_address),
                    (id, mem.address() + id)
                );
            }
            end.recv(event.cookie).must();
        }
        counter.is(MANY / 5 * 4);
    };
    let [near, far] = [a, b].map(|end| end.side.mem(2 * KIB, ALL));
    let counters = [(a, near), (b, far)].map(|(end, mem)| end.side.counter_of(*mem.lmr, WRITES | READS));
    std::thread::scope(|scope| {
        scope.spawn(|| initiate(a, far));
        scope.spawn(|| initiate(b, near));
        scope.spawn(|| serve(a, near, counters[0]));
        serve(b, far, counters[1]);
    });
}
