//! libFuzzer's way in to [`rudapl_fuzz::calls`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rudapl_fuzz::calls::check(input));
