//! Writes the headers into OUT_DIR, with the probes that the tests compare.
//!
//! A header is a template, which holds what only C can say, filled in with declarations read from
//! the Rust source. cbindgen cannot do this: it would lose the enums and the macro-made table.

mod c;
mod model;
mod probe;

use std::path::{Path, PathBuf};
use std::{env, fs};

use model::Api;

/// In the order in which they include each other, since a declaration goes where it is first needed.
const COMMON: [&str; 7] = [
    "dat_platform_specific",
    "udat_config",
    "dat_error",
    "dat",
    "dat_vendor_specific",
    "udat_vendor_specific",
    "udat",
];
const ONLY_2_0: [&str; 5] =
    ["dat_redirection", "udat_redirection", "dat_registry", "dat_ib_extensions", "dat_rudapl_extensions"];

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    generate(&Api::v2_0(), &[&COMMON[..], &ONLY_2_0].concat(), &out, "dat2");
    generate(&Api::v1_2(), &COMMON, &out, "dat");
}

fn generate(api: &Api, headers: &[&str], out: &Path, folder: &str) {
    let _ = fs::remove_dir_all(out.join(folder));
    fs::create_dir(out.join(folder)).unwrap();
    let mut writer = c::Writer::new(api, folder);
    for name in headers {
        let header = writer.header(name, &read(&format!("templates/{name}.h.in")));
        fs::write(out.join(format!("{folder}/{name}.h")), header).unwrap();
    }
    fs::write(out.join(format!("{folder}_probe.c")), probe::in_c(api, folder)).unwrap();
    fs::write(out.join(format!("{folder}_probe.rs")), probe::in_rust(api)).unwrap();
    fs::write(out.join(format!("{folder}_signatures.c")), c::signatures(api)).unwrap();
}

fn read(path: &str) -> String {
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{path}: {error}"))
}
