//! How multi-receive events reach their EVD.
//!
//! One post makes any number of events, so no consumer could size an EVD for them. Those of all its queues together
//! take at most half of it, and the rest wait here, in order.

use std::collections::VecDeque;

use crate::device::{Action, Host};
use crate::event::Event;
use crate::ext::ExtAction;
use crate::handle::Handle;

/// With this many events that their EVD has no room for, senders wait.
const MOST_WITHHELD: usize = 1 << 16;

#[derive(Default)]
struct Feed {
    withheld: VecDeque<Event>,
    on_evd: u32,
}

/// One for each EVD, by its index. Freeing an EVD dequeues everything, and so leaves its feed empty.
#[derive(Default)]
pub(crate) struct Feeds(Vec<Feed>);

impl Feeds {
    pub fn is_backed_up(&self, evd: Handle) -> bool {
        self.0.get(evd.index as usize).is_some_and(|feed| feed.withheld.len() >= MOST_WITHHELD)
    }

    fn of(&mut self, evd: Handle) -> &mut Feed {
        let index = evd.index as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Feed::default);
        }
        &mut self.0[index]
    }
}

impl Host {
    pub(super) fn report(&mut self, evd: Handle, event: Event) {
        self.ext.feeds.of(evd).withheld.push_back(event);
        self.feed(evd);
    }

    fn feed(&mut self, evd: Handle) {
        let share = (self.evds[evd.index].info().qlen / 2).max(1);
        while let feed = self.ext.feeds.of(evd)
            // A connection's last event only waits its turn here.
            && let counts = !matches!(feed.withheld.front(), Some(Event::Connection { .. }))
            && (feed.on_evd < share || !counts)
            && let Some(event) = feed.withheld.pop_front()
        {
            feed.on_evd += u32::from(counts);
            self.push(evd, event, true);
        }
    }

    /// An event has left `evd`. Unless `queue` is null it was a multi-receive queue's, which may be gone by now.
    pub(in crate::ext) fn multi_dequeued(&mut self, queue: Handle, evd: Handle) {
        if queue == Handle::NULL {
            return;
        }
        self.ext.feeds.of(evd).on_evd -= 1;
        self.feed_more(evd);
    }

    /// The EVD may have room for more: passes on what is withheld, and lets senders go on if that was enough.
    pub(in crate::ext) fn feed_more(&mut self, evd: Handle) {
        let was_backed_up = self.ext.feeds.is_backed_up(evd);
        self.feed(evd);
        if was_backed_up && !self.ext.feeds.is_backed_up(evd) {
            let relieved = self.ext.multis.iter().filter(|(_, multi)| multi.spec.evd == evd);
            self.actions.extend(relieved.map(|(_, multi)| Action::Ext(ExtAction::Refill(multi.owner))));
        }
    }
}
