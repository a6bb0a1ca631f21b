//! `librudapl-soft.so.2`. A crate of its own, so that Rust programs that link the adapter keep their allocator.

pub use rudapl_soft::{dat_provider_fini, dat_provider_init, rudapl_provider_init};

rudapl_provider::private_heap!();
