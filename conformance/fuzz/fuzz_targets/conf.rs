//! libFuzzer's way in to [`rudapl_fuzz::conf`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rudapl_fuzz::conf::check(input));
