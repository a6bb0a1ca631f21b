//! Calls from several threads.

use crate::fixture::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::scope;

cases!(
    #[case(Required, "THR-1 IA-1")]
    fn thread_safe_entry_gives_a_thread_safe_provider() {
        let entries = list_providers(list_providers(0).1.max(1) as usize).0?;
        let listed = entries
            .iter()
            .any(|entry| text(&entry.ia_name) == Site::Near.ia_name() && entry.is_thread_safe != DAT_FALSE);
        match (Open { thread_safe: true, ..Open::at(Site::Near) }).open() {
            Ok((ia, _)) => assert_eq!(ia.query()?.is_thread_safe, DAT_TRUE),
            Err(ret) => assert!(ret.code() == PROVIDER_NOT_FOUND && !listed, "{ret:?}"),
        }
    }

    #[case(Ruling, "THR-2")]
    fn threads_may_post_to_one_ep() {
        let (a, b) = connected();
        for _ in 0..10 {
            (0..32).try_for_each(|id| b.recv(id))?;
            scope(|scope| {
                for thread in 0..4 {
                    scope.spawn(move || (0..8).for_each(|index| a.send(thread * 8 + index).must()));
                }
            });
            for id in 0..32 {
                b.recv.done(id);
                b.slot(id).holds(a.request.next().cookie);
            }
        }
    }

    #[case(Required, "THR-3")]
    fn opens_and_creates_are_thread_safe() {
        let side = Side::near();
        let create = || {
            Side::near().ia.query().must();
            [(); 6]
                .map(|()| side.other_pz().end())
                .map(|end| (end.ep.raw() as usize, end.mem.lmr_context as usize))
        };
        let made = scope(|scope| {
            [(); 3].map(|()| scope.spawn(create)).map(|thread| thread.join().unwrap_or_default())
        });
        let (eps, contexts): (std::collections::HashSet<_>, std::collections::HashSet<_>) =
            made.into_iter().flatten().unzip();
        assert_eq!((eps.len(), contexts.len()), (18, 18));
    }

    #[case(Required, "THR-4")]
    fn threads_may_use_different_eps() {
        let (near, far) = (Side::near(), Side::far());
        let pairs = [(); 3].map(|()| connect(near.end(), far.end()));
        scope(|scope| {
            for (a, b) in pairs {
                scope.spawn(move || (0..40).for_each(|_| a.reaches(b)));
            }
            (0..20).for_each(|_| far.mem(KIB, ALL).lmr.free().must());
        });
    }

    #[case(Required, "THR-5 EVD-3")]
    fn concurrent_dequeues_deliver_each_event_once() {
        let (a, b) = connected();
        let seen: [_; 200] = std::array::from_fn(|_| AtomicUsize::new(0));
        let total = AtomicUsize::new(0);
        scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    while total.load(Relaxed) < seen.len() {
                        let Ok(event) = b.recv.dequeue() else {
                            std::thread::yield_now();
                            continue;
                        };
                        seen[event.cookie as usize].fetch_add(1, Relaxed);
                        total.fetch_add(1, Relaxed);
                    }
                });
            }
            for first in (0..200).step_by(25) {
                (first..first + 25).for_each(|id| b.recv(id).must());
                (first..first + 25).for_each(|id| a.send(id).must());
                a.request.all_end(first..first + 25, SUCCESS);
                eventually("the messages are dequeued", || total.load(Relaxed) as u64 >= first + 25);
            }
        });
        assert!(seen.iter().all(|count| count.load(Relaxed) == 1), "an event came twice or never");
    }

    #[case(Ruling, "THR-6")]
    fn call_racing_with_a_free_gets_invalid_handle() {
        let side = Side::near();
        for round in 0..12 {
            let (end, calls) = (if round % 4 == 3 { Side::near() } else { side }.end(), AtomicUsize::new(0));
            let use_until_freed = |call: &(dyn Fn() -> Dat + Sync), harmless: Code| {
                while !call().is_err_and(|ret| {
                    assert!([harmless, INVALID_HANDLE].contains(&ret.code()), "{ret:?}");
                    ret.code() == INVALID_HANDLE
                }) {
                    if calls.fetch_add(1, Relaxed) % 64 == 0 {
                        std::thread::yield_now();
                    }
                }
            };
            scope(|scope| {
                scope.spawn(|| use_until_freed(&|| end.recv(1), INSUFFICIENT_RESOURCES));
                scope.spawn(|| use_until_freed(&|| end.recv.dequeue().map(drop), QUEUE_EMPTY));
                eventually("the threads run", || calls.load(Relaxed) > 100);
                if round % 4 == 3 {
                    end.side.ia.close(ABRUPT)
                } else {
                    end.ep.free().and_then(|()| end.recv.free())
                }
                .must();
            });
        }
    }
);
