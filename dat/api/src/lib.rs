//! RDMA through DAT (uDAPL), with no `unsafe` for messages and no set-up.
//!
//! The provider for shared memory and TCP is linked in. Any other, such as rudapl's verbs provider, is
//! loaded when an [`Ia`] that needs it is opened.
//!
//! ```
//! use rudapl::{Event, Ia, Operation};
//! # use std::time::Duration;
//!
//! let ia = Ia::open("rudapl-shm")?;
//! let (pz, evd) = (ia.pz()?, ia.evd(16)?);
//! let (server, client) = (pz.ep(&evd)?, pz.ep(&evd)?);
//! server.post_recv(pz.buffer(64)?)?;
//! let psp = evd.listen_any()?;
//! client.connect(ia.address()?, psp.qualifier(), &[], Duration::from_secs(60))?;
//! loop {
//!     match evd.wait()? {
//!         Event::Request(request) => request.accept(&server, &[])?,
//!         Event::Established { ep, .. } if ep == client.id() => client.post_send(pz.buffer_from(b"hello")?)?,
//!         Event::Completion(done) if done.operation == Operation::Recv => {
//!             assert_eq!(*done.into_buffer()?, *b"hello");
//!             break;
//!         }
//!         Event::Closed { reason, .. } => panic!("{reason}"),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), rudapl::Error>(())
//! ```
//!
//! # Ownership
//!
//! Posting a [`Buffer`] gives it away, and its [`Completion`] hands it back. In between, the program
//! cannot reach it:
//!
//! ```compile_fail,E0382
//! fn send(ep: &rudapl::Ep, mut buffer: rudapl::Buffer) {
//!     ep.post_send(buffer).unwrap();
//!     buffer[0] = 1;
//! }
//! ```
//!
//! Each object keeps alive what it depends on, so objects may be dropped in any order, and moved to or
//! shared with other threads. Memory is freed only after the provider has given it up. Leaking a value
//! leaks what it depends on, and nothing worse.
//!
//! Peers reach only [`ReadWindow`]s and [`WriteWindow`]s. Making the second kind is `unsafe`, since the
//! compiler cannot know when a peer writes.

mod attributes;
mod buffer;
mod cno;
mod connection;
mod ep;
mod error;
mod evd;
mod event;
mod ia;
mod ledger;
mod object;
mod pz;
mod region;
mod srq;
mod window;

pub use attributes::{Attributes, Limits};
pub use buffer::Buffer;
pub use cno::Cno;
pub use connection::{ConnectionRequest, Psp};
pub use ep::{Ep, EpBuilder, EpId, EpState};
pub use error::{DtoError, Error, ErrorKind, PostError, Result};
pub use evd::Evd;
pub use event::{CloseReason, Completion, Event, Operation};
pub use ia::Ia;
pub use pz::Pz;
pub use srq::{Srq, SrqId, SrqStatus, SrqUsage};
pub use window::{ReadWindow, RemoteMemory, WriteWindow};

/// The manual's code is compiled with the doc tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
