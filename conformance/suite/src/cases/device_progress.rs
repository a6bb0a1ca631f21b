//! Who drives a device.

use super::device::*;
use crate::fixture::*;
use std::time::Duration;

cases!(
    #[case(Optional, "DEV-8 THR-7")]
    fn automatic_device_needs_no_calls() {
        let (side, device) = Side::far().on_device(AUTOMATIC);
        let (agent, calls) = Agent::recording();
        let recv = device.evd_with_cno(8, DAT_EVD_DTO_FLAG, device.cno(agent)?)?;
        let (a, b) = connect(Side::near().end(), side.end_from(NewEp { recv, ..side.new_ep() }));
        b.recv(1)?;
        a.write(2, b.slot(2).remote())?;
        a.send(1)?;
        assert_eq!(calls.recv_timeout(patience()), Ok(recv));
        b.slot(1).holds(1);
        b.slot(2).holds(2);
    }

    #[case(Optional, "DEV-8")]
    fn only_the_flags_give_a_device_a_thread() {
        let side = Side::near();
        for (mode, threads) in MODES.into_iter().zip([1, 0, 1, 0, 1]) {
            let before = os::thread_count();
            side.on_device(mode);
            assert_eq!(os::thread_count() - before, threads);
        }
    }

    #[case(Optional, "DEV-9")]
    fn manual_device_advances_in_the_call() {
        for mode in [MANUAL, SINGLE] {
            let (side, device) = Side::far().on_device(mode);
            let (recv, fd) = signalling(device, DAT_EVD_DTO_FLAG);
            let (a, b) = join(Side::near().end(), side.end_from(NewEp { recv, ..side.new_ep() }));
            b.recv(1)?;
            eventually("it runs out of work", || (0..8).all(|_| !rested_progress(device)));
            a.send(1)?;
            assert!(!os::is_readable(fd, MOMENT), "a completion came without a call");
            eventually("it finds work", || device.progress().must());
            drive_until(device, fd);
            recv.done(1);
            b.slot(1).holds(1);
        }
    }

    #[case(Optional, "DEV-9")]
    fn manual_device_times_out_in_the_call() {
        let ((side, device), listener) = (Side::near().on_device(MANUAL), Side::far().listen());
        let (conn, fd) = signalling(device, DAT_EVD_CONNECTION_FLAG);
        NewEp { conn, ..side.new_ep() }
            .create()?
            .connect(Connect { timeout: micros(MOMENT), ..listener.to })?;
        assert!(!os::is_readable(fd, MOMENT * 3), "a timeout came without a call");
        drive_until(device, fd);
        conn.expect_any(&[TIMED_OUT, UNREACHABLE]);
    }

    #[case(Optional, "DEV-9")]
    fn wait_drives_a_manual_device() {
        for mode in &MODES[1..] {
            let (a, b) = (Side::near().end(), Side::far().on_device(*mode).0.end());
            let listener = b.side.listen();
            let server = Waiter::start(move || {
                listener.request().accept(b.ep, &[]).and(b.recv(1)).must();
                b.conn.expect(ESTABLISHED);
                b.recv.done(1)
            });
            a.ep.connect(listener.to)?;
            a.conn.expect(ESTABLISHED);
            server.still_waits();
            b.slot(2).filled(2);
            a.read(2, b.slot(2).remote())?;
            a.request.done(2);
            a.slot(2).holds(2);
            a.send(1)?;
            server.result();
        }
    }

    #[case(Optional, "DEV-9")]
    fn waits_that_never_sleep_see_to_connections() {
        let (side, device) = Side::far().on_device(SINGLE);
        let ((a, b), (evd, fd)) = (join(side.end(), side.end()), signalling(device, DAT_EVD_CR_FLAG));
        let (_, qualifier) = side.ia.psp_any(evd, DAT_PSP_CONSUMER_FLAG)?;
        a.reaches(b);
        Side::near().end().ep.connect(Connect::to(side.address, qualifier))?;
        eventually("the request arrives", || {
            a.reaches(b);
            os::is_readable(fd, Duration::ZERO)
        });
    }

    #[case(Optional, "DEV-9")]
    fn waiters_take_turns_to_drive() {
        let (near, side) = (Side::near(), Side::far().on_device(MANUAL).0);
        let pairs = [(); 3].map(|()| join(near.end(), side.end()));
        for order in [[0, 1, 2], [2, 0, 1]] {
            let mut waiters = pairs.map(|(_, b)| Some(Waiter::start(move || b.recv.wait(FOREVER, 1))));
            for turn in order {
                let (a, b) = pairs[turn];
                b.recv(1).and(a.send(1))?;
                waiters[turn].take().map(Waiter::result).transpose()?;
            }
        }
    }

    #[case(Optional, "DEV-10")]
    fn async_thread_sees_to_connections() {
        for mode in [MANUAL, SINGLE] {
            let (near, far) = (Side::near(), Side::far());
            let [without, with] = [mode, mode | EVENTS].map(|mode| {
                let (side, device) = far.on_device(mode);
                let (conn, fd) = signalling(device, DAT_EVD_CONNECTION_FLAG);
                let (a, b) = join(near.end(), side.end_from(NewEp { conn, ..side.new_ep() }));
                Cno(conn.sibling(conn.param().cno_handle)).trigger().must();
                a.ep.disconnect(ABRUPT).must();
                (b, fd)
            });
            assert!(os::is_readable(with.1, patience()), "the thread did not report the disconnect");
            assert!(!os::is_readable(without.1, MOMENT), "a disconnect came without a call or a thread");
            with.0.conn.expect(DISCONNECTED);
            without.0.conn.expect(DISCONNECTED);
        }
    }

    #[case(Optional, "DEV-10")]
    fn async_thread_keeps_the_time() {
        let ((side, device), listener) = (Side::near().on_device(SINGLE | EVENTS), Side::far().listen());
        let (conn, fd) = signalling(device, DAT_EVD_CONNECTION_FLAG);
        // The thread rests during a wait, and has to come back after it.
        side.software_evd().wait(micros(MOMENT), 1).fails(TIMEOUT_EXPIRED);
        NewEp { conn, ..side.new_ep() }
            .create()?
            .connect(Connect { timeout: micros(MOMENT), ..listener.to })?;
        assert!(os::is_readable(fd, patience()), "the thread did not report the timeout");
        conn.expect_any(&[TIMED_OUT, UNREACHABLE]);
    }

    #[case(Optional, "DEV-8 DEV-9")]
    fn idle_devices_use_no_processor() {
        let (near, far) = (Side::near(), Side::far());
        let _waiters = MODES.map(|mode| {
            // One device is left alone, and one is waited on.
            let [_, (_, b)] = [(); 2].map(|()| join(near.end(), far.on_device(mode).0.end()));
            Waiter::start(move || b.recv.wait(FOREVER, 1))
        });
        eventually("a quiet 200 ms passes", || {
            let before = os::cpu_time();
            std::thread::sleep(Duration::from_millis(200));
            os::cpu_time() - before < Duration::from_millis(4)
        });
    }

    #[case(Optional, "DEV-6 DEV-11")]
    fn threads_work_side_by_side() {
        const ROUNDS: u64 = 100;
        let default = Side::near();
        let shared = default.mem(MODES.len() * 2 * SLOT, ALL);
        std::thread::scope(|scope| {
            let threads = MODES.into_iter().enumerate().map(|(place, mode)| {
                let [source, sink] = [0, 1].map(|half| shared.part((2 * place + half) * SLOT, SLOT));
                scope.spawn(move || {
                    let side = default.on_device(mode).0;
                    let (a, b) = join(side.end(), side.end());
                    for id in 0..ROUNDS {
                        b.ep.post_recv(&[sink.local()], id, 0).must();
                        a.ep.post_send(&[source.filled(id + place as u64).local()], id, 0).must();
                        b.recv.done(id);
                        a.request.done(id);
                        sink.holds(id + place as u64);
                    }
                })
            });
            let threads: Vec<_> = threads.collect();
            // Each of these has to do with every device.
            while !threads.iter().all(|thread| thread.is_finished()) {
                default.register(shared.buffer, ALL).lmr.free().must();
                default.ia.counters(DCNT_IA_EVD_CREATE, false).must();
                std::thread::sleep(Duration::from_micros(200));
            }
        });
    }
);

/// An EVD, and a descriptor that tells of its events without a call.
#[track_caller]
fn signalling(device: Device, flags: u32) -> (Evd, DAT_FD) {
    let (cno, fd) = device.cno_with_fd().must();
    (device.evd_with_cno(8, flags, cno).must(), fd)
}

#[track_caller]
fn drive_until(device: Device, fd: DAT_FD) {
    eventually("progress brings the event", || {
        device.progress().must();
        os::is_readable(fd, Duration::ZERO)
    });
}

/// Progress, after long enough for the call to look at everything.
#[track_caller]
fn rested_progress(device: Device) -> bool {
    std::thread::sleep(Duration::from_millis(2));
    device.progress().must()
}
