//! Writes and Reads that complete at their target too.

use crate::fixture::*;

const WRITE: DAT_DTOS = DAT_DTO_RDMA_WRITE;
const READ: DAT_DTOS = DAT_DTO_RDMA_READ;

cases!(
    #[case(Ruling, "TC-1 TC-2 TC-3")]
    fn write_tells_the_target() {
        let (a, b) = connected_with(&[NOTICES]);
        for (id, size) in [(1, 0), (2, 1), (3, 63), (4, 64)] {
            let (range, attached) = (b.slot(10 + id).part(3, 100), pattern(id + 20, size));
            b.recv(id)?;
            a.write_notify(id, range.remote(), &attached)?;
            let event = b.is_told(id, WRITE, range);
            range.holds(id);
            assert_eq!((event.length as usize, event.rudapl.target_context), (size, range.rmr_context));
            b.slot(id).part(0, size).equals(&attached);
            b.slot(id).part(size, SLOT - size).is_untouched();
            let done = a.request.done(id);
            assert_eq!((done.number, done.operation, done.length), (DTO_COMPLETION, WRITE, 100));
        }
        a.request.stays_empty();
        [a.recv, b.recv, b.request].into_iter().for_each(Evd::is_empty);
    }

    #[case(Ruling, "TC-1 TC-2")]
    fn read_tells_the_target() {
        // The passive side initiates.
        let (b, a) = connected_with(&[NOTICES]);
        for (id, size) in [(1, 0), (2, 64)] {
            let (range, attached) = (b.slot(10 + id).part(3, 100).filled(id), pattern(id + 20, size));
            b.recv(id)?;
            a.read_notify(id, range.remote(), &attached)?;
            assert_eq!(b.is_told(id, READ, range).length as usize, size);
            b.slot(id).part(0, size).equals(&attached);
            let done = a.request.done(id);
            assert_eq!((done.number, done.operation, done.length), (DTO_COMPLETION, READ, 100));
            a.slot(id).part(0, 100).holds(id);
        }
        a.request.stays_empty();
    }

    #[case(Ruling, "TC-3")]
    fn large_transfers_are_over_at_the_event() {
        const SIZE: usize = 3 * KIB * KIB;
        let (a, b) = connected_with(&[NOTICES]);
        let (near, far) = (a.side.mem(SIZE, ALL), b.side.mem(SIZE, ALL));
        let iov = &[near.part(0, 1000).local(), near.part(1000, SIZE - 1000).local()];
        let post = Notified { is_read: false, iov, far: far.remote(), attached: &[], id: 1, flags: 0 };
        for round in 0..3 {
            (0..2).try_for_each(|id| b.recv(id))?;
            near.filled(round);
            a.ep.post_notified(post)?;
            b.is_told(0, WRITE, far);
            far.part(SIZE - SLOT, SLOT).equals(&near.part(SIZE - SLOT, SLOT).bytes());
            far.holds(round);
            a.request.done(1);
            far.filled(round + 10);
            a.ep.post_notified(Notified { is_read: true, iov: &[near.local()], ..post })?;
            b.is_told(1, READ, far);
            far.part(SIZE - SLOT, SLOT).set(&[0; SLOT]);
            a.request.done(1);
            near.holds(round + 10);
        }
    }

    #[case(Ruling, "TC-2")]
    fn bad_posts_are_refused() {
        let (a, b) = connected_with(&[NOTICES]);
        b.recv(1)?;
        let (iov, far) = (&[a.slot(1).local()], b.slot(2).remote());
        for is_read in [false, true] {
            let post = Notified { is_read, iov, far, attached: &[], id: 1, flags: 0 };
            a.ep.post_notified(Notified { attached: &[1; 65], ..post }).fails_as(INVALID_PARAMETER, ARG6);
            a.ep.post_notified_sized(post, -1).fails(INVALID_PARAMETER);
            a.ep.post_notified_sized(post, 8).fails(INVALID_PARAMETER);
            a.ep.post_notified(Notified { flags: UNSIGNALLED, ..post }).fails_as(INVALID_PARAMETER, ARG8);
            let far = b.mem.part(0, if is_read { SLOT + 1 } else { SLOT - 1 }).remote();
            a.ep.post_notified(Notified { far, ..post }).fails(LENGTH_ERROR);
            Ep(*a.recv).post_notified(post).fails(INVALID_HANDLE);
            a.side.end_taking(&[NOTICES]).ep.post_notified(post).fails_as(INVALID_STATE, EP_UNCONNECTED);
        }
        b.recv.stays_empty();
        a.write_notify(3, far, &[])?;
        b.is_told(1, WRITE, b.slot(2));
        a.request.done(3);
    }

    #[case(Ruling, "TC-2 TC-4")]
    fn notice_waits_for_a_recv_with_its_own_copy() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected_with(&[NOTICES]);
        let mut attached = [0; 64];
        for id in 0..8 {
            attached.fill(id as u8 + 1);
            a.write_notify(id, b.slot(20 + id).remote(), &attached)?;
        }
        attached.fill(0);
        b.recv.stays_empty();
        for id in 0..8 {
            b.recv(id)?;
            b.is_told(id, WRITE, b.slot(20 + id));
            b.slot(id).part(0, 64).equals(&[id as u8 + 1; 64]);
        }
        a.request.all_end(0..8, SUCCESS);
    }

    #[case(Ruling, "TC-4")]
    fn notices_and_messages_keep_their_order() {
        let (a, b) = connected_with(&[NOTICES]);
        let has_immediate = provider().has("DAT_IB_IMMED_DATA");
        // Sends, notified Writes and Reads, Writes with immediate data, and plain Writes, which take no Recv.
        let kinds = b"swrsswwrpiwpsirrspw".iter().filter(|&&kind| kind != b'i' || has_immediate);
        let posts: Vec<_> = (0..).zip(kinds).collect();
        posts.iter().filter(|(_, kind)| **kind != b'p').try_for_each(|&(id, _)| b.recv(id))?;
        for &(id, kind) in &posts {
            let far = b.slot(32 + id).remote();
            match kind {
                b's' => a.send(id),
                b'w' => a.write_notify(id, far, &[]),
                b'r' => a.read_notify(id, far, &[]),
                b'i' => a.ep.post_write_immediate(&[a.slot(id).local()], far, 7, id),
                _ => a.write(id, far),
            }?;
        }
        for &(id, kind) in &posts {
            match kind {
                b's' => assert_eq!(b.recv.done(id).number, DTO_COMPLETION),
                b'i' => assert_eq!(b.recv.done(id).number, IB_DTO),
                b'w' | b'r' => drop(b.is_told(id, if *kind == b'w' { WRITE } else { READ }, b.slot(32 + id))),
                _ => {}
            }
            a.request.done(id);
        }
    }

    #[case(Ruling, "TC-1 SRQ-7")]
    fn notices_take_an_srqs_buffers() {
        need_extensions(&[NOTICES]);
        let (pool, near) = (Side::far().pool(8), Side::near());
        let new = NewEp { recv: pool.side.evd(DAT_EVD_DTO_FLAG), ..pool.new_ep() }.taking(&[NOTICES]);
        let pairs = [(); 2].map(|()| connect(near.end_taking(&[NOTICES]), pool.side.end_from(new)));
        pool.post_all(0..4);
        for (id, (a, b)) in (0..4).zip(pairs.into_iter().cycle()) {
            a.write_notify(id, b.slot(id).remote(), &pattern(id, 64))?;
            b.recv.fills_to(1);
            pool.counts(3 - id as i32, 4 - id as i32);
            b.is_told(id, WRITE, b.slot(id));
            pool.slot(id).part(0, 64).holds(id);
        }
        pool.counts(0, 0);
    }

    #[case(Ruling, "TC-5")]
    fn empty_transfer_has_no_address() {
        let (a, b) = connected_with(&[NOTICES]);
        let (far, empty) = (b.slot(9).part(0, 0).remote(), [a.slot(1).part(0, 0).local()]);
        for (is_read, iov) in [(false, &[][..]), (true, &[]), (false, &empty), (true, &empty)] {
            b.recv(1)?;
            a.ep.post_notified(Notified { is_read, iov, far, attached: b"hi", id: 2, flags: 0 })?;
            let event = b.recv.expect(TARGET);
            assert_eq!((event.operation, event.length), (if is_read { READ } else { WRITE }, 2));
            assert_eq!((event.rudapl.target_address, event.rudapl.target_length), (0, 0));
            assert_eq!(a.request.done(2).length, 0);
        }
    }

    #[case(Ruling, "TC-5")]
    fn address_through_an_rmr_is_the_targets() {
        need_rmrs();
        let (a, b) = connected_with(&[NOTICES]);
        let (window, range) = (b.mem.part(KIB, KIB), b.mem.part(KIB + 40, 50));
        for (rmr, va) in [(b.side.pz.rmr()?, DAT_VA_TYPE_VA), (b.side.pz.rmr_for_ep()?, DAT_VA_TYPE_ZB)] {
            let context = rmr.bind_with(window, REMOTE, va, b.ep, 1, 0)?;
            b.request.done(1);
            let virtual_address = if va == DAT_VA_TYPE_ZB { 40 } else { range.address() };
            b.recv(0)?;
            a.write_notify(va.into(), DAT_RMR_TRIPLET { virtual_address, ..range.through(context) }, &[])?;
            assert_eq!(b.is_told(0, WRITE, range).rudapl.target_context, context);
            range.holds(va.into());
        }
    }

    #[case(Ruling, "TC-5")]
    fn address_in_a_zero_based_lmr_is_the_targets() {
        need(provider().ia.zb_supported != DAT_FALSE, "zero-based addresses (zb_supported)");
        let (a, b) = connected_with(&[NOTICES]);
        let mem = b.side.ia.lmr(Region::Virtual(Buffer::new(KIB)), b.side.pz, ALL, DAT_VA_TYPE_ZB)?;
        let range = mem.part(40, 50);
        b.recv(0)?;
        a.write_notify(1, DAT_RMR_TRIPLET { virtual_address: 40, ..range.remote() }, &[])?;
        b.is_told(0, WRITE, range);
        range.holds(1);
    }

    #[case(Ruling, "TC-6")]
    fn failed_transfer_has_no_target_event() {
        need_without(Deviation::WriteCompletesEarly);
        for is_read in [false, true] {
            let (a, b) = connected_with(&[NOTICES]);
            let closed = b.side.mem(SLOT, LOCAL | if is_read { REMOTE_WRITE } else { REMOTE_READ });
            (1..4).try_for_each(|id| b.recv(id))?;
            a.notify(is_read, 1, b.slot(9).remote(), b"good", 0)?;
            a.notify(is_read, 2, closed.remote(), b"bad", SUPPRESS)?;
            a.notify(is_read, 3, b.slot(9).remote(), b"late", 0)?;
            a.request.done(1);
            a.request.ends(2, REMOTE_ACCESS);
            a.request.ends(3, FLUSHED);
            a.breaks();
            a.request.is_empty();
            b.recv.expect(TARGET);
            (2..4).for_each(|id| assert_eq!(b.recv.ends(id, FLUSHED).number, DTO_COMPLETION));
        }
    }

    #[case(Ruling, "TC-6 DTO-10")]
    fn read_that_the_ep_may_not_make_has_no_target_event() {
        let a = Side::near();
        let a = a.end_from(a.new_ep_taking(&[NOTICES]).with(|attr| attr.max_rdma_read_out = 0));
        let (a, b) = connect(a, Side::far().end_taking(&[NOTICES]));
        b.recv(1)?;
        a.write(1, b.slot(8).remote())?;
        a.read_notify(2, b.slot(9).remote(), &[])?;
        a.request.done(1);
        a.request.ends(2, LOCAL_EP);
        a.breaks();
        b.recv.ends(1, FLUSHED);
    }

    #[case(Ruling, "TC-6")]
    fn short_recv_fails() {
        let (a, b) = connected_with(&[NOTICES]);
        b.ep.post_recv(&[b.slot(1).part(0, 63).local()], 1, 0)?;
        a.write_notify(2, b.slot(2).remote(), &[7; 64])?;
        b.recv.expect(DTO_COMPLETION).is_too_long();
        b.breaks();
        b.slot(1).part(63, 1).is_untouched();
    }

    #[case(Ruling, "TC-6")]
    fn key_that_has_gone_fails_the_recv() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected_with(&[NOTICES]);
        let mem = b.side.mem(SLOT, ALL);
        a.write_notify(2, mem.remote(), &[])?;
        eventually("the data lands", || mem.bytes() == pattern(2, SLOT));
        mem.lmr.free()?;
        b.recv(1)?;
        b.recv.ends(1, LOCAL_PROTECTION);
        b.breaks();
    }

    #[case(Ruling, "TC-7")]
    fn flags_suppress_and_solicit() {
        need_completion_flag(SOLICITED);
        let far = Side::far();
        let b =
            far.end_from(far.new_ep_taking(&[NOTICES]).with(|attr| attr.recv_completion_flags = SOLICITED));
        let (a, b) = connect(Side::near().end_taking(&[NOTICES]), b);
        (1..3).try_for_each(|id| b.recv(id))?;
        let waiter = Waiter::start(move || b.recv.wait(FOREVER, 1));
        a.notify(false, 1, b.slot(9).remote(), &[], SUPPRESS)?;
        waiter.still_waits();
        a.notify(true, 2, b.slot(9).remote(), &[], SOLICITED | FENCE)?;
        assert_eq!(waiter.result()?.cookie, 1);
        assert_eq!(b.recv.poll().operation, READ);
        a.request.done(2);
    }
);
