//! Tracks a send queue: what fits, which requests to signal, and which ones a completion covers.

use std::collections::VecDeque;

/// Slots kept for work of our own: one while the connection lives, and one for its close.
pub const SPARE_SLOTS: u32 = 2;

/// The longest run of requests with one completion.
const LONGEST_RUN: u32 = 64;

/// Requests are numbered as core numbers them. Those that do not fit wait in core's queue.
#[derive(Debug)]
pub struct SendQueue {
    posted: u64,
    completed: u64,
    slots: u64,
    /// Posted requests that no signalled work follows.
    unsignalled: u32,
    /// Every `run`th request is signalled. 0 means that all are, and that they may finish out of order.
    run: u32,
    /// How many work requests of our own, such as markers, the device has.
    internal: u32,
    /// Requests that succeeded ahead of an earlier one, in order.
    early: VecDeque<u64>,
}

impl SendQueue {
    /// A queue for `slots` requests. Unless it is `selective`, each is signalled and they may finish out of order,
    /// as on siw, where a Send overtakes a Read.
    pub fn new(slots: u32, selective: bool) -> Self {
        let run = if selective { (slots / 2).clamp(1, LONGEST_RUN) } else { 0 };
        Self {
            posted: 0,
            completed: 0,
            slots: slots.into(),
            unsignalled: 0,
            run,
            internal: 0,
            early: VecDeque::new(),
        }
    }

    /// The number of the next request to post.
    #[inline(always)]
    pub fn posted(&self) -> u64 {
        self.posted
    }

    /// Every request before this one has succeeded.
    #[inline(always)]
    pub fn completed(&self) -> u64 {
        self.completed
    }

    /// Whether another request fits.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.posted - self.completed < self.slots
    }

    /// Whether the device has no work.
    pub fn is_idle(&self) -> bool {
        self.posted == self.completed && self.internal == 0
    }

    /// Whether a completion is on its way.
    pub fn awaits_completion(&self) -> bool {
        self.posted - self.completed > self.unsignalled.into() || self.internal > 0
    }

    /// Whether the newest requests are unsignalled, so that only a signalled marker behind them shows their end.
    pub fn needs_marker(&self) -> bool {
        self.unsignalled > 0
    }

    /// Whether work of our own is on the device.
    pub fn has_internal(&self) -> bool {
        self.internal > 0
    }

    /// Whether the next request must be signalled.
    #[inline(always)]
    pub fn must_signal(&self, suppressed: bool) -> bool {
        !suppressed || self.unsignalled + 1 >= self.run
    }

    /// The next request has been posted.
    #[inline(always)]
    pub fn add(&mut self, signalled: bool) {
        self.posted += 1;
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
    }

    /// Signalled work of our own has been posted.
    pub fn add_internal(&mut self) {
        (self.internal, self.unsignalled) = (self.internal + 1, 0);
    }

    /// The 64-bit number of the outstanding request whose `wr_id` holds these low 32 bits.
    #[inline(always)]
    pub fn widen(&self, low: u32) -> u64 {
        self.completed + u64::from(low.wrapping_sub(self.completed as u32))
    }

    /// Request `seq` has succeeded.
    pub fn succeeded(&mut self, seq: u64) {
        if self.run == 0 && seq != self.completed {
            return self.early.insert(self.early.partition_point(|&other| other < seq), seq);
        }
        self.completed = seq + 1;
        while self.early.front() == Some(&self.completed) {
            self.early.pop_front();
            self.completed += 1;
        }
    }

    /// Whether a `wr_id` with these low 32 bits is the oldest outstanding request's.
    #[inline(always)]
    pub fn is_oldest(&self, low: u32) -> bool {
        self.completed as u32 == low
    }

    /// [`SendQueue::succeeded`] for the oldest request of a queue that [is in order](SendQueue::is_in_order).
    #[inline(always)]
    pub fn oldest_succeeded(&mut self) {
        self.completed += 1;
    }

    /// Whether no request has succeeded ahead of an earlier one.
    #[inline(always)]
    pub fn is_in_order(&self) -> bool {
        self.early.is_empty()
    }

    /// Our own work in front of request `seq` has succeeded.
    pub fn internal_succeeded(&mut self, seq: u64) {
        self.internal -= 1;
        self.reached(seq);
    }

    /// The device has got to `seq` with no error. As failures are always signalled, those before it succeeded.
    pub fn reached(&mut self, seq: u64) {
        if self.run > 0 {
            self.completed = seq;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Posts suppressed requests while they fit, and returns those that were signalled.
    fn fill(queue: &mut SendQueue) -> Vec<u64> {
        let mut signalled = Vec::new();
        while queue.has_room() {
            let signal = queue.must_signal(true);
            signalled.extend(signal.then_some(queue.posted()));
            queue.add(signal);
        }
        signalled
    }

    #[test]
    fn a_queue_full_of_suppressed_requests_always_frees_half_of_itself() {
        for slots in 1..300 {
            let mut queue = SendQueue::new(slots, true);
            for _ in 0..5 {
                let before = queue.completed();
                let last = *fill(&mut queue).last().expect("a full queue with no signal would hang");
                queue.succeeded(last);
                assert!(queue.completed() - before >= u64::from(slots / 2).max(1));
            }
        }
    }

    #[test]
    fn most_suppressed_requests_make_no_completion() {
        assert_eq!(fill(&mut SendQueue::new(17, true)), [7, 15]);
        assert_eq!(fill(&mut SendQueue::new(200, true)), [63, 127, 191]);
    }

    #[test]
    fn a_marker_accounts_for_trailing_requests() {
        let mut queue = SendQueue::new(16, true);
        (0..3).for_each(|_| queue.add(false));
        assert!(queue.needs_marker() && !queue.awaits_completion());
        queue.add_internal();
        assert!(!queue.needs_marker() && queue.awaits_completion());
        queue.internal_succeeded(3);
        assert!(queue.is_idle());
    }

    #[test]
    fn a_send_that_overtakes_a_read_does_not_complete_it() {
        let mut queue = SendQueue::new(4, false);
        assert_eq!(fill(&mut queue), [0, 1, 2, 3]);
        let completed = [3, 1, 0, 2].map(|seq| {
            queue.succeeded(seq);
            queue.completed()
        });
        assert_eq!(completed, [0, 0, 2, 4]);
    }

    #[test]
    fn numbers_pass_32_bits() {
        let near = u64::from(u32::MAX) - 1;
        let queue = SendQueue { posted: near + 8, completed: near, ..SendQueue::new(16, true) };
        assert_eq!([queue.widen(u32::MAX), queue.widen(3)], [near + 1, near + 5]);
    }
}
