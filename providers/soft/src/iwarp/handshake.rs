//! Sending and receiving one MPA greeting.

use std::io;

use super::socket::{Socket, would_block};
use super::wire::{Greeting, Role, Unusable};

/// Why no greeting came.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("it closed the connection")]
    Closed,
    #[error(transparent)]
    Socket(io::Error),
    #[error(transparent)]
    Unusable(#[from] Unusable),
}

/// Adds to `bytes` what has arrived of the peer's greeting, and nothing behind it.
pub fn receive(socket: &Socket, role: Role, bytes: &mut Vec<u8>) -> Result<Option<Greeting>, Failure> {
    loop {
        let (start, missing) = (bytes.len(), Greeting::missing(role, bytes)?);
        if missing == 0 {
            return Ok(Some(Greeting::parse(role, bytes)?));
        }
        bytes.resize(start + missing, 0);
        let result = socket.recv(&mut bytes[start..]);
        bytes.truncate(start + result.as_ref().unwrap_or(&0));
        match result {
            Ok(0) => return Err(Failure::Closed),
            Ok(_) => {}
            Err(error) if would_block(&error) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Err(Failure::Closed),
            Err(error) => return Err(Failure::Socket(error)),
        }
    }
}

/// A greeting is the first thing in its socket, and smaller than any socket's buffer.
pub fn send(socket: &Socket, greeting: &Greeting) -> io::Result<()> {
    let bytes = greeting.to_bytes();
    if socket.send(&bytes)? == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}
