//! Addresses and private data that the consumer gets a pointer to, in an event or from a query. It may write there.

use std::cell::Cell;
use std::net::SocketAddr;

/// Where such bytes are, for as long as their owner lives. Address 0 is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CSlice {
    pub address: usize,
    pub length: u32,
}

/// Word-aligned bytes that never move, and that the library never reads back.
#[derive(Debug, Default)]
pub(crate) struct CBytes {
    words: Box<[Cell<u64>]>,
    length: u32,
    /// What `words` was before a peer sent more. An event that is still queued may point there.
    #[cfg_attr(not(test), expect(dead_code, reason = "it is only kept"))]
    outgrown: Option<Box<Self>>,
}

impl CBytes {
    /// Programs read as much private data as they expect, whatever arrived, so there is always this much room.
    const DATA_ROOM: usize = 256;
    /// `sockaddr_in6`, rounded up.
    const ADDRESS_ROOM: usize = 32;

    pub fn data(bytes: &[u8]) -> Self {
        let mut stored = Self::default();
        stored.set_data(bytes);
        stored
    }

    pub fn address(address: SocketAddr) -> Self {
        let mut stored = Self::default();
        stored.set_address(address);
        stored
    }

    pub fn set_data(&mut self, bytes: &[u8]) {
        self.set(bytes, Self::DATA_ROOM);
    }

    /// Stores a Linux `sockaddr_in` or `sockaddr_in6`.
    pub fn set_address(&mut self, address: SocketAddr) {
        const AF_INET: u16 = 2;
        const AF_INET6: u16 = 10;
        let port = address.port().to_be_bytes();
        let bytes = match address {
            SocketAddr::V4(v4) => [&AF_INET.to_ne_bytes()[..], &port, &v4.ip().octets(), &[0; 8]].concat(),
            SocketAddr::V6(v6) => {
                [&AF_INET6.to_ne_bytes()[..], &port, &[0; 4], &v6.ip().octets(), &v6.scope_id().to_ne_bytes()]
                    .concat()
            }
        };
        self.set(&bytes, Self::ADDRESS_ROOM);
    }

    fn set(&mut self, bytes: &[u8], room: usize) {
        if self.words.len() * 8 < bytes.len().max(room) {
            let words = vec![Cell::new(0); bytes.len().max(room).next_power_of_two() / 8].into();
            let outgrown = (!self.words.is_empty()).then(|| Box::new(std::mem::take(self)));
            *self = Self { words, length: 0, outgrown };
        }
        let mut chunks = bytes.chunks(8);
        for word in &self.words {
            let (mut value, chunk) = ([0; 8], chunks.next().unwrap_or_default());
            value[..chunk.len()].copy_from_slice(chunk);
            word.set(u64::from_ne_bytes(value));
        }
        self.length = bytes.len() as u32;
    }

    pub fn as_c(&self) -> CSlice {
        if self.words.is_empty() {
            return CSlice::default();
        }
        CSlice { address: self.words.as_ptr().expose_provenance(), length: self.length }
    }
}

#[cfg(test)]
mod tests {
    use super::CBytes;

    #[test]
    fn a_pointer_outlives_longer_data() {
        let mut stored = CBytes::data(b"rejected");
        let first = stored.as_c();
        for length in 257..=512 {
            stored.set_data(&vec![1; length]);
        }
        let outgrown = stored.outgrown.unwrap();
        assert_eq!((outgrown.as_c(), outgrown.words[0].get().to_ne_bytes()), (first, *b"rejected"));
        assert!(outgrown.outgrown.is_none());
    }
}
