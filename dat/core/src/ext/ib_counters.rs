//! The counters of the IB extensions.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rudapl_abi::{
    DCNT_EVD_DEQUEUE, DCNT_EVD_DEQUEUE_FOUND, DCNT_EVD_DEQUEUE_NOT_FOUND, DCNT_EVD_DEQUEUE_POLL,
    DCNT_EVD_DEQUEUE_POLL_FOUND,
};

use crate::device::{Device, Transport};
use crate::error::{Result, count_in};
use crate::handle::Handle;

impl<T: Transport> Device<T> {
    /// `dat_ib_query_counters`: one counter of an IA, EP or EVD, or all of them for the `ALL_COUNTERS` value.
    pub fn counters(&mut self, object: Handle, counter: i32, reset: bool) -> Result<Vec<u64>> {
        let host = &mut self.host;
        let chosen = |all: usize| {
            let number = count_in("counter", counter, 0..=all as u32, 3)? as usize;
            Ok(if number == all { 0..all } else { number..number + 1 })
        };
        if object == host.ia {
            let counters = host.memory.counters();
            let read =
                |counter: &AtomicU64| if reset { counter.swap(0, Relaxed) } else { counter.load(Relaxed) };
            return Ok(counters[chosen(counters.len())?].iter().map(read).collect());
        }
        let mut counters: Vec<&mut u64> = if let Ok(ep) = host.eps.get_mut(object) {
            ep.counters_mut().collect()
        } else {
            let counters = host.evds.get_mut(object)?.counters_mut();
            // Derived here, to spare the data path.
            let [all, polled, missed] = [DCNT_EVD_DEQUEUE, DCNT_EVD_DEQUEUE_POLL, DCNT_EVD_DEQUEUE_NOT_FOUND]
                .map(|counter| counters[counter as usize]);
            counters[DCNT_EVD_DEQUEUE_FOUND as usize] = all.saturating_sub(polled);
            counters[DCNT_EVD_DEQUEUE_POLL_FOUND as usize] = polled.saturating_sub(missed);
            counters.iter_mut().collect()
        };
        let read = |counter: &mut u64| if reset { std::mem::take(counter) } else { *counter };
        Ok(counters.drain(chosen(counters.len())?).map(read).collect())
    }
}
