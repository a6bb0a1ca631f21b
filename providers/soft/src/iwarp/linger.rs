//! A closed connection, while its last bytes get out (ruling 5).

use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;

use super::Shared;
use super::poller::Token;
use super::socket::{Socket, would_block};
use super::spool::Spool;

/// Closing a socket that has unread input would reset it and drop what was sent. So this reads on, until the
/// peer closes too.
pub struct Linger {
    socket: Socket,
    backlog: Spool,
    finished: bool,
    pub deadline: Instant,
}

impl Linger {
    /// How long completed Sends have to reach a peer that does not read.
    pub const AFTER_DISCONNECT: Duration = Duration::from_secs(5);
    /// The same for a Terminate.
    pub const AFTER_ABORT: Duration = Duration::from_secs(1);

    pub fn new(socket: Socket, backlog: Spool, time: Duration) -> Self {
        Self { socket, backlog, finished: false, deadline: Instant::now() + time }
    }

    /// Does what can be done without waiting, and says whether to go on.
    pub fn advance(&mut self, shared: &mut Shared, token: Token) -> bool {
        if !self.backlog.is_empty() {
            match self.socket.send(self.backlog.bytes()) {
                Ok(count) => self.backlog.consume(count, &mut shared.spares),
                Err(error) if would_block(&error) => {}
                Err(_) => return false,
            }
        }
        if self.backlog.is_empty() && !std::mem::replace(&mut self.finished, true) {
            self.socket.finish();
        }
        let interest = if self.finished { EventFlags::IN } else { EventFlags::IN | EventFlags::OUT };
        match self.socket.recv(&mut shared.inbox) {
            Ok(0) => {
                self.socket.finish();
                false
            }
            Err(error) if !would_block(&error) => false,
            _ => shared.poller.watch(&mut self.socket, token, interest).is_ok(),
        }
    }

    /// Whether the peer's host has every byte.
    pub fn is_delivered(&self) -> bool {
        self.finished && self.socket.unacknowledged() <= 1
    }

    /// Time is up. A peer that has not got everything learns that from a reset.
    pub fn give_up(&self) {
        if !self.is_delivered() {
            log::warn!("TCP: the peer has not read the last bytes of a closed connection; they are dropped");
            self.socket.reset_on_close();
        }
    }

    pub fn into_socket(self) -> Socket {
        self.socket
    }
}
