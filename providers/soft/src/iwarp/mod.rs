//! The TCP link.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use rudapl_core::{Armed, Close, ListenerId};

use crate::link::{Common, Conn, Cx, DialError, Link, Setup};

/// No value of this exists yet: an IA that asks for TCP does not open.
pub enum Iwarp {}

impl Iwarp {
    pub fn new(_common: &Common) -> io::Result<Self> {
        Err(io::Error::other("this build has no TCP link"))
    }
}

#[rustfmt::skip]
impl Link for Iwarp {
    fn listen(&mut self, _: &Common, _: ListenerId, _: u16) -> io::Result<u16> { match *self {} }
    fn unlisten(&mut self, _: &Common, _: ListenerId) { match *self {} }
    fn dial(&mut self, _: &mut Cx<'_>, _: Setup, _: SocketAddr, _: &[u8]) -> Result<Conn, DialError> { match *self {} }
    fn accept(&mut self, _: &mut Cx<'_>, _: Conn, _: Setup, _: &[u8]) -> io::Result<Conn> { match *self {} }
    fn reject(&mut self, _: &mut Cx<'_>, _: Conn, _: Option<&[u8]>) { match *self {} }
    fn close(&mut self, _: &mut Cx<'_>, _: Conn, _: Close) { match *self {} }
    fn posted(&mut self, _: &mut Cx<'_>, _: Conn) { match *self {} }
    fn recv_posted(&mut self, _: &mut Cx<'_>, _: Conn) { match *self {} }
    fn give_up(&mut self, _: &mut Cx<'_>, _: Conn) { match *self {} }
    fn revoked(&mut self, _: &mut Cx<'_>, _: u32) { match *self {} }
    fn poll(&mut self, _: &mut Cx<'_>) -> bool { match *self {} }
    fn ready(&mut self, _: &mut Cx<'_>, _: u64) { match *self {} }
    fn tick(&mut self, _: &mut Cx<'_>, _: Instant) -> bool { match *self {} }
    fn arm(&mut self, _: &mut Cx<'_>) -> Armed { match *self {} }
}
