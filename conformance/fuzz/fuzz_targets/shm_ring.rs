//! libFuzzer's way in to [`rudapl_fuzz::shm_ring`].

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rudapl_fuzz::shm_ring::check(input));
