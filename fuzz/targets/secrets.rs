#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    marline_fuzz::secrets::check(input);
});
