//! Names the shared object, and keeps it mapped: stale handles and fork handlers point into it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librudapl-soft.so.2,-z,nodelete,-Bsymbolic");
}
