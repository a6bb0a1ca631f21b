//! libFuzzer's way in to [`rudapl_fuzz::iwarp_decoder`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rudapl_fuzz::iwarp_decoder::check(input));
