//! `libdat.so.1`: DAT 1.2, translated onto `libdat2.so.2`.
//!
//! The two versions share their handles and most of their names, but not their layouts. Each export
//! converts its arguments, makes the 2.0 call and converts the outputs. Like any DAT function, it
//! trusts that a pointer which is not null is valid.

#![allow(non_camel_case_types)]

mod constants;
mod convert;
mod ep;
mod evd;
mod ia;
mod lmr_index;
mod memory;
mod registry;
mod segments;
mod structs;
mod unchanged;

/// What DAT 1.2 declares differently from [`rudapl_abi`]. Its headers are generated from the two.
pub mod v1 {
    pub use crate::constants::*;
    pub use crate::structs::*;
}
