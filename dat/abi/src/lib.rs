//! The C ABI of DAT 2.0: its types, constants and provider table, under their C names.
//!
//! A C enum is a `u32` with constants, since a caller can pass any value. Structs and unions are
//! `Copy`, and their `Default` is all zeros. The headers in `include/` are generated from this source.

#![allow(non_camel_case_types, non_snake_case)]
// Constants are written as casts, which read the same in Rust and in C.
#![allow(clippy::zero_ptr, clippy::manual_dangling_ptr)]

#[macro_use]
mod macros;

mod base;
mod calls;
mod collective;
mod counters;
mod device;
mod ep;
mod error;
mod evd;
mod event;
mod ia;
mod ib;
#[cfg(feature = "load")]
mod library;
#[cfg(feature = "logging")]
pub mod logging;
mod memory;
pub mod names;
mod provider;
mod rudapl;
mod sp;

pub use base::*;
pub use collective::*;
pub use counters::*;
pub use device::*;
pub use ep::*;
pub use error::*;
pub use evd::*;
pub use event::*;
pub use ia::*;
pub use ib::*;
#[cfg(feature = "load")]
pub use library::{Library, LoadError};
pub use memory::*;
pub use provider::*;
pub use rudapl::*;
pub use sp::*;
