//! Counters of remote Writes and Reads.

use crate::fixture::*;
use std::time::Instant;

cases!(
    #[case(Ruling, "CNT-1 CNT-2 CNT-4")]
    fn writes_and_reads_are_counted_with_no_recv() {
        let (a, b) = connected_with(&[COUNTS]);
        let (writes, reads) = (b.side.counter_of(*b.ep, WRITES), b.side.counter_of(*b.ep, READS));
        let both = b.side.counter_of(*b.mem.lmr, WRITES | READS);
        assert_eq!(both.0.handle_type()?, DAT_RUDAPL_HANDLE_TYPE_COUNTER);
        assert_eq!(both.read()?, (0, 0));
        (0..3).try_for_each(|id| a.write(id, b.slot(id).remote()))?;
        writes.reaches(3);
        (0..3).for_each(|id| b.slot(id).holds(id));
        (3..5).try_for_each(|id| a.read(id, b.slot(id).filled(id).remote()))?;
        reads.reaches(2);
        a.request.all_end(0..5, SUCCESS);
        (3..5).for_each(|id| a.slot(id).holds(id));
        writes.is(3);
        both.is(5);
        a.request.stays_empty();
        [a.recv, b.recv, b.request].into_iter().for_each(Evd::is_empty);
    }

    #[case(Ruling, "CNT-2")]
    fn large_transfers_are_over_when_counted() {
        const SIZE: usize = 3 * KIB * KIB;
        let (a, b) = connected_with(&[COUNTS]);
        let (near, far) = (a.side.mem(SIZE, ALL), b.side.mem(SIZE, ALL));
        let counter = b.side.counter_of(*far.lmr, WRITES | READS);
        for round in 0..3 {
            a.ep.post_write(&[near.filled(round).local()], far.remote(), 1, 0)?;
            counter.reaches(2 * round + 1);
            far.part(SIZE - SLOT, SLOT).equals(&near.part(SIZE - SLOT, SLOT).bytes());
            a.request.done(1);
            a.ep.post_read(&[near.local()], far.filled(round + 10).remote(), 2, 0)?;
            counter.reaches(2 * round + 2);
            far.part(SIZE - SLOT, SLOT).set(&[0; SLOT]);
            a.request.done(2);
            near.holds(round + 10);
        }
    }

    #[case(Ruling, "CNT-3")]
    fn read_completes_with_no_attribute_counter_or_recv() {
        need_extensions(&[COUNTS]);
        let (near, far) = (Side::near(), Side::far());
        for (ours, theirs) in [(&[][..], &[][..]), (&[COUNTS], &[]), (&[], &[COUNTS]), (&[COUNTS], &[COUNTS])]
        {
            let (a, b) = connect(near.end_taking(ours), far.end_taking(theirs));
            for id in 0..140 {
                a.read(id, b.slot(0).filled(id).remote())?;
                assert_eq!(a.request.done(id).operation, DAT_DTO_RDMA_READ);
                a.slot(id).holds(id);
            }
            b.recv.is_empty();
        }
    }

    #[case(Ruling, "CNT-1 CNT-4")]
    fn one_counter_covers_many_objects_and_counts_once() {
        let (a, b) = connected_with(&[COUNTS]);
        let (c, d) = connect(a.side.end_taking(&[COUNTS]), b.side.end_taking(&[COUNTS]));
        let (plain, e) = another(a, b);
        let counter = b.side.counter_of(*b.ep, WRITES);
        counter.bind(*b.mem.lmr, WRITES)?;
        // Through both, through the EP alone, the LMR alone, neither, and an EP that takes no part.
        for (from, to) in [(a, b), (a, d), (c, b), (c, d), (plain, b)] {
            from.write(1, to.slot(1).remote())?;
            from.request.done(1);
        }
        [(a, b), (c, d), (plain, e)].into_iter().for_each(|(from, to)| from.reaches(to));
        counter.is(3);
    }

    #[case(Ruling, "CNT-4")]
    fn bind_sets_what_is_counted_from_now_on() {
        let (a, b) = connected_with(&[COUNTS]);
        let both = || {
            a.write(1, b.slot(1).remote()).and(a.read(2, b.slot(2).remote())).must();
            a.request.all_end(1..3, SUCCESS);
            a.reaches(b);
        };
        for object in [*b.ep, *b.mem.lmr] {
            both();
            let (first, second) = (b.side.counter_of(object, WRITES), b.side.ia.counter()?);
            second.bind(object, WRITES | READS).fails(INVALID_STATE);
            both();
            assert_eq!((first.read()?.0, second.read()?.0), (1, 0));
            first.bind(object, READS)?;
            second.bind(object, WRITES)?;
            both();
            first.bind(object, 0)?;
            both();
            assert_eq!((first.read()?.0, second.read()?.0), (2, 2));
            second.free()?;
            first.bind(object, WRITES)?;
            first.free()?;
        }
    }

    #[case(Ruling, "CNT-4")]
    fn bad_arguments_are_refused() {
        let (a, b) = connected_with(&[COUNTS]);
        let counter = b.side.ia.counter()?;
        counter.bind(*b.ep, 4).fails_as(INVALID_PARAMETER, ARG3);
        for object in [Handle::default(), *b.recv, *a.ep, *a.mem.lmr, counter.0] {
            counter.bind(object, WRITES).fails(INVALID_HANDLE);
        }
        counter.bind(*b.side.end().ep, WRITES).fails(MODEL_NOT_SUPPORTED);
        Ia(*b.ep).counter().fails(INVALID_HANDLE);
        counter.free()?;
        for gone in [counter, Counter(*b.ep)] {
            for result in [gone.bind(*b.ep, WRITES), gone.read().map(drop), gone.wait(0, 0).0, gone.free()] {
                result.fails(INVALID_HANDLE);
            }
        }
    }

    #[case(Ruling, "CNT-4 CNT-6")]
    fn lmr_counts_what_comes_through_its_rmrs() {
        need_rmrs();
        let (a, b) = connected_with(&[COUNTS]);
        let counter = b.side.counter_of(*b.mem.lmr, WRITES);
        let context = b.side.pz.rmr()?.bind(b.slot(1), REMOTE, b.ep, 1)?;
        b.request.done(1);
        a.write(1, b.slot(1).through(context))?;
        counter.reaches(1);
        // The message that ends a window's life comes right behind its last Write.
        let rmr = b.side.pz.rmr_for_ep()?;
        for count in 2..12 {
            let context = rmr.bind(b.slot(2), REMOTE, b.ep, 2)?;
            b.request.done(2);
            b.recv(3)?;
            a.write(2, b.slot(2).through(context))?;
            a.ep.post_send_invalidating(&[], 3, true, context)?;
            b.recv.done(3);
            counter.is(count);
        }
    }

    #[case(Ruling, "CNT-4")]
    fn counter_sees_only_its_own_device() {
        let default = Side::far();
        let (side, device) = default.on_device(0);
        let (a, b) = connect(Side::near().end_taking(&[COUNTS]), side.end_taking(&[COUNTS]));
        let (own, foreign) = (Ia(*device).counter()?, default.counter_of(*b.mem.lmr, WRITES));
        own.bind(*b.mem.lmr, WRITES)?;
        foreign.bind(*b.ep, WRITES).fails(INVALID_HANDLE);
        a.write(1, b.slot(1).remote())?;
        own.reaches(1);
        foreign.is(0);
    }

    #[case(Ruling, "CNT-1 MBX-3")]
    fn many_keys_are_counted_apart() {
        let (a, b) = connected_with(&[COUNTS]);
        let lmrs: Vec<_> = (0..300).map(|_| b.side.register(b.slot(0).buffer, ALL)).collect();
        let counters: Vec<_> = lmrs.iter().map(|mem| b.side.counter_of(*mem.lmr, WRITES)).collect();
        for (index, mem) in lmrs.iter().enumerate() {
            (0..index as u64 % 3).try_for_each(|id| a.write(id, mem.remote()))?;
            a.request.all_end(0..index as u64 % 3, SUCCESS);
        }
        a.reaches(b);
        counters.iter().zip(0..).for_each(|(counter, index)| counter.is(index % 3));
    }

    #[case(Ruling, "CNT-5")]
    fn what_counts() {
        let (a, b) = connected_with(&[COUNTS, NOTICES]);
        let mem = b.side.mem(
            SLOT,
            ALL | if provider().has("DAT_IB_FETCH_AND_ADD") { DAT_IB_MEM_PRIV_REMOTE_ATOMIC } else { 0 },
        );
        let [of_ep, of_lmr] = [*b.ep, *mem.lmr].map(|object| b.side.counter_of(object, WRITES | READS));
        let (far, nothing) = (mem.remote(), mem.part(0, 0).remote());
        let adds = |what: &str, takes_recv: bool, post: &dyn Fn() -> Dat, expected: [u64; 2]| {
            let values = || [of_ep, of_lmr].map(|counter| counter.read().must().0);
            let before = values();
            if takes_recv { b.recv(1) } else { Ok(()) }.and_then(|()| post()).must();
            a.request.done(1);
            takes_recv.then(|| b.recv.next());
            a.reaches(b);
            assert_eq!([0, 1].map(|which| values()[which] - before[which]), expected, "{what}");
        };
        adds("a Send", true, &|| a.send(1), [0, 0]);
        adds("a notified Write", true, &|| a.write_notify(1, far, &[]), [1, 1]);
        adds("a notified Read", true, &|| a.read_notify(1, far, &[]), [1, 1]);
        adds("an empty Write", false, &|| a.write(1, nothing), [1, 0]);
        adds("an empty Read", false, &|| a.read(1, nothing), [1, 0]);
        adds("an empty notified Write", true, &|| a.write_notify(1, nothing, &[]), [1, 0]);
        if provider().has("DAT_IB_IMMED_DATA") {
            adds(
                "immediate data",
                true,
                &|| a.ep.post_write_immediate(&[a.slot(1).local()], far, 7, 1),
                [1, 1],
            );
        }
        if provider().has("DAT_IB_FETCH_AND_ADD") {
            adds("an atomic", false, &|| a.ep.post_fetch_add(1, a.slot(1).local(), far, 1), [0, 0]);
        }
    }

    #[case(Ruling, "CNT-6 MBX-4")]
    fn count_is_whole_after_a_message_or_a_graceful_disconnect() {
        let (a, b) = connected_with(&[COUNTS]);
        let counter = b.side.counter_of(*b.ep, WRITES | READS);
        let burst = || {
            for _ in 0..10 {
                (0..16).try_for_each(|id| a.write(id, b.slot(id).remote())).must();
                a.request.all_end(0..16, SUCCESS);
            }
        };
        burst();
        a.reaches(b);
        counter.is(160);
        burst();
        a.read(1, b.slot(1).remote())?;
        a.ep.disconnect(GRACEFUL)?;
        b.conn.expect(DISCONNECTED);
        assert_eq!(counter.read()?, (321, 0));
        a.conn.expect(DISCONNECTED);
        a.request.done(1);
    }

    #[case(Ruling, "CNT-7")]
    fn wait_ends_at_its_threshold_or_timeout() {
        let (a, b) = connected_with(&[COUNTS]);
        let counter = b.side.counter_of(*b.ep, WRITES);
        counter.wait(0, 0).0?;
        counter.wait(1, 0).0.fails(TIMEOUT_EXPIRED);
        let [first, second] = [2, 3].map(|threshold| Waiter::start(move || counter.wait(threshold, FOREVER)));
        a.write(1, b.slot(1).remote())?;
        counter.reaches(1);
        first.still_waits();
        let (start, (result, value, errors)) = (Instant::now(), counter.wait(2, micros(MOMENT)));
        result.fails(TIMEOUT_EXPIRED);
        assert_eq!((value, errors, start.elapsed() >= MOMENT), (1, 0, true));
        a.write(2, b.slot(1).remote())?;
        assert_eq!(first.result(), (Ok(()), 2, 0));
        second.still_waits();
        a.write(3, b.slot(1).remote())?;
        assert_eq!(second.result(), (Ok(()), 3, 0));
        assert_eq!(counter.wait(1, FOREVER), (Ok(()), 3, 0));
    }

    #[case(Ruling, "CNT-7 IA-13")]
    fn free_or_close_ends_a_wait() {
        need_extensions(&[COUNTS]);
        let ia = Open::at(Site::Near).open()?.0;
        let [freed, closed] = [ia.counter()?, ia.counter()?];
        let [first, second, third] =
            [freed, freed, closed].map(|counter| Waiter::start(move || counter.wait(1, FOREVER).0));
        freed.free()?;
        first.result().fails(ABORT);
        second.result().fails(ABORT);
        ia.close(GRACEFUL).fails(INVALID_STATE);
        third.still_waits();
        ia.close(ABRUPT)?;
        third.result().fails(ABORT);
    }

    #[case(Ruling, "CNT-5 CNT-7 CNT-8")]
    fn broken_connection_is_an_error_once() {
        need_without(Deviation::WriteCompletesEarly);
        let (a, b) = connected_with(&[COUNTS]);
        let (counter, unwatched) = (b.side.counter_of(*b.ep, WRITES), b.side.counter_of(*b.mem.lmr, READS));
        counter.bind(*b.mem.lmr, WRITES)?;
        let elsewhere = b.side.counter_of(*b.side.other_pz().mem(SLOT, ALL).lmr, WRITES);
        let gone = b.side.mem(SLOT, ALL).lmr;
        let orphan = b.side.counter_of(*gone, WRITES);
        gone.free()?;
        let waiter = Waiter::start(move || counter.wait(2, FOREVER));
        a.write(1, b.slot(1).remote())?;
        a.write(2, b.side.mem(SLOT, LOCAL | REMOTE_READ).remote())?;
        b.breaks();
        let (result, value, errors) = waiter.result();
        result.fails(ABORT);
        assert_eq!((value, errors), (1, 1));
        counter.wait(2, 0).0.fails(TIMEOUT_EXPIRED);
        // A wait that succeeds leaves the error for the next.
        assert_eq!(unwatched.wait(0, 0), (Ok(()), 0, 1));
        unwatched.wait(1, FOREVER).0.fails(ABORT);
        assert_eq!([counter.errors()?, elsewhere.errors()?, orphan.errors()?], [1, 0, 0]);
    }

    #[case(Ruling, "CNT-8")]
    fn initiators_death_ends_a_wait() {
        let peer = Peer::spawn(|line| {
            line.connect(Side::far().end_taking(&[COUNTS]));
            line.linger()
        });
        need_without(Deviation::DeathAsDisconnect);
        let b = peer.line.accept(Side::near().end_taking(&[COUNTS]));
        let counter = b.side.counter_of(*b.ep, WRITES);
        let waiter = Waiter::start(move || counter.wait(1, FOREVER).0);
        peer.process.kill();
        waiter.result().fails(ABORT);
    }

    #[case(Ruling, "MBX-1")]
    fn counter_is_not_silent_about_a_peer_without_the_attribute() {
        let (near, far) = (Side::near(), Side::far());
        for is_active in [false, true] {
            let (a, b) = (near.end_taking(&[NOTICES]), far.end_taking(&[COUNTS]));
            let counters = [*b.ep, *b.mem.lmr].map(|object| far.counter_of(object, WRITES));
            let waiter = Waiter::start(move || counters[0].wait(1, FOREVER).0);
            if is_active {
                connect(b, a)
            } else {
                connect(a, b)
            };
            waiter.result().fails(MODEL_NOT_SUPPORTED);
            for counter in counters {
                counter.read().fails(MODEL_NOT_SUPPORTED);
                counter.wait(1, FOREVER).0.fails(MODEL_NOT_SUPPORTED);
                counter.wait(0, 0).0?;
            }
            far.ia.counter()?.bind(*b.ep, READS).fails(MODEL_NOT_SUPPORTED);
            disconnect(a, b);
            counters.into_iter().for_each(|counter| counter.is(0));
        }
    }
);
