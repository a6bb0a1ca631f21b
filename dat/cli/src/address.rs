//! Host names.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use anyhow::Context;

/// The first IPv4 address of `host`.
pub fn resolve(host: &str) -> anyhow::Result<Ipv4Addr> {
    (host, 0)
        .to_socket_addrs()?
        .find_map(|address| match address {
            SocketAddr::V4(address) => Some(*address.ip()),
            SocketAddr::V6(_) => None,
        })
        .context("it has no IPv4 address")
}
