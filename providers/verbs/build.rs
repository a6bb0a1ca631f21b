//! Names the shared object, and keeps it loaded: the stock registry calls `dlclose` on providers.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,librudapl-verbs.so.2,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
