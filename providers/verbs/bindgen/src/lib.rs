//! A current bindgen, under the version that rdma-sys pins.

pub use current::*;
