//! The socket on which client and server agree on each step: one JSON value a line.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::memory::Remote;
use super::plan::{Plan, Via};

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The client opens with this, and gets `Listening`.
    Connect {
        version: String,
        window: u32,
        idle: u32,
        via: Via,
    },
    Listening {
        qualifier: u64,
    },
    /// Starts on a size, and gets `Prepared`.
    Prepare {
        plan: Plan,
        target: Remote,
    },
    Prepared {
        target: Remote,
    },
    /// Gets `Ready` once the server's Recvs are posted, and `Done` once its part is over.
    Run {
        count: u64,
    },
    Ready,
    Done,
    /// Gets `CpuTime`.
    AskCpuTime,
    CpuTime {
        seconds: f64,
    },
    /// Ends the session, and gets `Done`.
    Finish,
    /// The sender gives up.
    Failed {
        cause: String,
    },
}

pub struct Control(BufReader<TcpStream>);

impl Control {
    pub fn new(socket: TcpStream) -> anyhow::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    pub fn send(&mut self, message: &Message) -> anyhow::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.get_mut().write_all(line.as_bytes()).context("the peer has gone")
    }

    pub fn receive(&mut self) -> anyhow::Result<Message> {
        let mut line = Vec::new();
        (&mut self.0).take(4096).read_until(b'\n', &mut line).context("the peer has gone")?;
        ensure!(!line.is_empty(), "the peer has gone");
        match serde_json::from_slice(&line).ok().context("the peer is not `rudapl bench`")? {
            Message::Failed { cause } => bail!("the peer failed: {cause}"),
            message => Ok(message),
        }
    }

    pub fn ask(&mut self, message: &Message) -> anyhow::Result<Message> {
        self.send(message)?;
        self.receive()
    }

    /// Passes `result` on, after telling the peer of a failure.
    pub fn share<T>(&mut self, result: anyhow::Result<T>) -> anyhow::Result<T> {
        // If the peer has gone, that is the failure.
        result.inspect_err(|error| drop(self.send(&Message::Failed { cause: format!("{error:#}") })))
    }

    /// Fails if the peer has hung up. A loop that has waited long calls this, so that it never hangs.
    #[cold]
    pub fn check_peer(&mut self) -> anyhow::Result<()> {
        let mut socket =
            libc::pollfd { fd: self.0.get_ref().as_raw_fd(), events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: there is one `pollfd`.
        if unsafe { libc::poll(&mut socket, 1, 0) } <= 0 {
            return Ok(());
        }
        loop {
            self.receive()?;
        }
    }
}

pub fn unexpected(message: &Message) -> anyhow::Error {
    anyhow::anyhow!("the peer is out of step: it said {message:?}")
}
