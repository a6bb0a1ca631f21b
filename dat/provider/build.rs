//! Compiles the few lines of C that read a `va_list`.

fn main() {
    println!("cargo::rerun-if-changed=src/va.c");
    cc::Build::new().file("src/va.c").compile("rudapl_va");
}
