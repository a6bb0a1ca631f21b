//! What takes two processes: a passive target, a peer's death or exit, and fork.

use crate::fixture::*;
use std::time::Duration;

cases!(
    #[case(Ruling, "THR-7 APP-1")]
    fn target_needs_no_calls() {
        let peer = Peer::spawn(|line| {
            let b = line.accept(Side::far().end());
            b.recv(3)?;
            b.slot(2).filled(2);
            // A poll first, so that a provider which counts on further polls is caught out.
            b.recv.is_empty();
            line.tell_remote(b.slot(1).remote());
            line.tell_remote(b.slot(2).remote());
            for id in [1, 3] {
                eventually("the last byte lands", || b.slot(id).byte(SLOT - 1) != 0);
                b.slot(id).holds(id);
            }
            line.tell(0);
            line.linger()
        });
        let a = peer.line.connect(Side::near().end());
        a.write(1, peer.line.hear_remote())?;
        a.read(2, peer.line.hear_remote())?;
        a.request.done(1);
        a.request.done(2);
        a.slot(2).holds(2);
        a.send(3)?;
        peer.line.hear();
    }

    #[case(Ruling, "APP-1")]
    fn last_byte_lands_last() {
        const SIZES: [usize; 6] = [9, 200, 4 * KIB + 1, 20 * KIB, 64 * KIB, 300 * KIB + 5];
        let rounds = || (1..=24u8).map(|round| (round, SIZES[usize::from(round) % 6], round / 6 % 2 == 0));
        let peer = Peer::spawn(|line| {
            let b = line.accept(Side::far().end());
            let target = b.side.mem(301 * KIB, ALL);
            for (round, size, by_send) in rounds() {
                if by_send {
                    b.ep.post_recv(&[target.local()], 0, 0)?;
                }
                line.tell_remote(target.part(0, size).remote());
                while target.byte(size - 1) != round {
                    std::thread::yield_now();
                }
                // Backwards, since the bytes just before the last are the likeliest to be late.
                let late = (0..size).rev().step_by(7).find(|&at| target.byte(at) != round);
                assert!(late.is_none(), "byte {late:?} of {size} came after the last (Send: {by_send})");
            }
            line.tell(0);
            line.linger()
        });
        let a = peer.line.connect(Side::near().end());
        let source = a.side.mem(301 * KIB, ALL);
        for (round, size, by_send) in rounds() {
            let (remote, iov) = (peer.line.hear_remote(), [source.part(0, size).local()]);
            source.set(&vec![round; size]);
            if by_send { a.ep.post_send(&iov, 1, 0) } else { a.ep.post_write(&iov, remote, 1, 0) }?;
            a.request.done(1);
        }
        peer.line.hear();
    }

    #[case(Ruling, "THR-7 APP-1")]
    fn initiator_needs_no_calls() {
        let (a, b) = connected();
        let [source, target, sink] = [a, b, a].map(|end| end.side.mem(2048 * KIB, ALL));
        let last = |mem: Mem| mem.part(2048 * KIB - SLOT, SLOT);
        last(source).filled(1);
        a.ep.post_write(&[source.local()], target.remote(), 1, 0)?;
        a.ep.post_read(&[sink.local()], target.remote(), 2, 0)?;
        eventually("the data comes back", || last(sink).bytes() == pattern(1, SLOT));
    }

    #[case(Ruling, "THR-7")]
    fn idle_ia_uses_no_processor() {
        let (a, b) = connected();
        a.reaches(b);
        b.recv(1)?;
        let _waiter = Waiter::start(move || b.recv.wait(FOREVER, 1));
        eventually("a quiet 200 ms passes", || {
            let before = os::cpu_time();
            std::thread::sleep(Duration::from_millis(200));
            os::cpu_time() - before < Duration::from_millis(4)
        });
    }

    #[case(Required, "EP-31 EP-46 DTO-16")]
    fn peers_death_ends_the_connection() {
        let (peer, a) = with_idle_peer();
        let remote = peer.line.hear_remote();
        a.recv(1)?;
        a.send(2)?;
        a.write(3, remote)?;
        peer.process.kill();
        a.conn.expect_any(&[BROKEN, DISCONNECTED]);
        assert_eq!(a.state(), DIS);
        a.recv.ends(1, FLUSHED);
        a.request.ends_any(2, &[SUCCESS, FLUSHED, TRANSPORT]);
        a.request.ends_any(3, &[SUCCESS, FLUSHED, TRANSPORT]);
    }

    #[case(Ruling, "EP-31 RULING-7")]
    fn peers_death_is_broken_and_raises_no_signal() {
        let (peer, a) = with_idle_peer();
        os::default_sigpipe();
        peer.process.kill();
        (0..4).try_for_each(|id| a.send(id))?;
        a.loses_peer();
    }

    #[case(Ruling, "EP-32")]
    fn error_while_disconnecting_is_broken() {
        need_without(Deviation::NoRecvWait);
        let (a, b) = connected();
        a.send(1)?;
        a.read(2, b.slot(2).through(b.mem.rmr_context ^ 0x0055_0000))?;
        a.ep.disconnect(GRACEFUL)?;
        assert_eq!(a.state(), DPE);
        b.recv(1)?;
        a.request.done(1);
        a.request.ends(2, REMOTE_ACCESS);
        a.breaks();
    }

    #[case(Ruling, "RULING-5 DTO-9")]
    fn completed_sends_survive_the_senders_exit() {
        let peer = Peer::spawn(|line| {
            let b = line.accept(Side::far().end());
            let source = b.side.mem(64 * KIB, LOCAL).filled(1);
            line.hear();
            (0..8).try_for_each(|id| b.ep.post_send(&[source.local()], id, 0))?;
            b.request.all_end(0..8, SUCCESS);
            std::process::exit(0)
        });
        let a = peer.line.connect(Side::near().end());
        let sink = a.side.mem(64 * KIB, LOCAL);
        (0..8).try_for_each(|id| a.ep.post_recv(&[sink.local()], id, 0))?;
        peer.line.tell(0);
        peer.process.join();
        a.recv.all_end(0..8, SUCCESS);
        sink.holds(1);
        a.conn.expect_any(&[DISCONNECTED, BROKEN]);
    }

    #[case(Ruling, "APP-10")]
    fn childs_exit_leaves_the_parent_alone() {
        let (a, b) = connected();
        let listener = b.side.listen();
        b.recv(1)?;
        os::Child::fork(|| std::process::exit(0)).join();
        assert_eq!(os::system(c"exit 3"), 3 << 8);
        a.send(1)?;
        b.recv.done(1);
        b.slot(1).holds(1);
        a.request.done(1);
        a.write(2, b.slot(2).remote())?;
        a.request.done(2);
        b.reaches(a);
        b.slot(2).holds(2);
        listener.join(a.side.end(), b.side.end());
        a.conn.is_empty();
        b.conn.is_empty();
    }

    #[case(Ruling, "APP-10")]
    fn child_cannot_use_the_parents_handles() {
        let (a, b) = connected();
        let child = os::Child::fork(|| {
            a.send(1).fails(INVALID_HANDLE);
            a.ep.disconnect(ABRUPT).fails(INVALID_HANDLE);
            assert!(a.side.ia.close(ABRUPT).is_err(), "the child closed its parent's IA");
        });
        child.join();
        a.reaches(b);
    }

    #[case(Ruling, "APP-10")]
    fn lingering_child_holds_no_listener_or_connection() {
        let (a, b) = connected();
        let listener = b.side.listen();
        let child = os::Child::fork(|| std::thread::sleep(patience() * 2));
        listener.sp.free()?;
        eventually("the qualifier is free", || {
            b.side.ia.psp(listener.to.qualifier, listener.evd, DAT_PSP_CONSUMER_FLAG).is_ok()
        });
        b.side.ia.close(ABRUPT)?;
        a.conn.expect_any(&[DISCONNECTED, BROKEN]);
        child.kill();
    }

    #[case(Ruling, "APP-10")]
    fn library_is_a_quiet_guest() {
        let (descriptors, handlers) = (os::descriptors(), os::signal_handlers());
        let (a, b) = connected();
        a.reaches(b);
        let new = os::descriptors().into_iter().filter(|entry| !entry.1 && !descriptors.contains(entry));
        let kept: Vec<_> = new
            .map(|(fd, _)| std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default())
            .collect();
        assert!(kept.is_empty(), "these stay open across exec: {kept:?}");
        assert!(os::signal_handlers() == handlers, "a signal's handler was changed");
    }
);

/// A connection to a second process that tells one remote slot and then does nothing.
#[track_caller]
fn with_idle_peer() -> (Peer, End) {
    let peer = Peer::spawn(|line| {
        line.tell_remote(line.accept(Side::far().end()).slot(0).remote());
        line.linger()
    });
    let a = peer.line.connect(Side::near().end());
    (peer, a)
}
