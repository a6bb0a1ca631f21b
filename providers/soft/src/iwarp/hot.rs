//! Which sockets a poll reads without asking epoll.

use super::poller::Token;

/// The streams that have had traffic lately. Reading one of them directly saves a system call for each message,
/// but costs one in every poll, so they are few.
#[derive(Default)]
pub struct Hot {
    /// Each with the count of polls at its last traffic.
    streams: [Option<(Token, u64)>; Self::PLACES],
    /// Until this count, every poll asks epoll too.
    lively_until: u64,
}

impl Hot {
    pub const PLACES: usize = 2;
    /// The polls without traffic after which a stream gives way to another, and those after which it leaves.
    const YIELDS_AFTER: u64 = 64;
    const COOLS_AFTER: u64 = 4096;
    /// While the other sockets are quiet, one poll in so many asks epoll about them.
    const EPOLL_EVERY: u64 = 16;

    #[inline]
    pub fn get(&mut self, place: usize, polls: u64) -> Option<Token> {
        self.streams[place].take_if(|(_, last)| polls - *last > Self::COOLS_AFTER);
        self.streams[place].map(|(token, _)| token)
    }

    /// A stream has had traffic.
    #[inline]
    pub fn warm(&mut self, token: Token, polls: u64) {
        let own = self.streams.iter().position(|place| place.is_some_and(|(hot, _)| hot == token));
        let free =
            |place: &Option<(Token, u64)>| place.is_none_or(|(_, last)| polls - last > Self::YIELDS_AFTER);
        if let Some(place) = own.or_else(|| self.streams.iter().position(free)) {
            self.streams[place] = Some((token, polls));
        }
        if own.is_none() {
            self.stir(polls);
        }
    }

    /// Epoll has reported something that direct reads would not have found.
    pub fn stir(&mut self, polls: u64) {
        self.lively_until = polls + Self::YIELDS_AFTER;
    }

    pub fn forget(&mut self, token: Token) {
        for place in &mut self.streams {
            place.take_if(|(hot, _)| *hot == token);
        }
    }

    /// Whether this poll asks epoll.
    #[inline]
    pub fn wants_epoll(&self, polls: u64) -> bool {
        polls < self.lively_until || polls.is_multiple_of(Self::EPOLL_EVERY)
    }
}
