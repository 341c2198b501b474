//! No file contents may make the loader or the loaded model panic.
#![no_main]

#[path = "../core/tests/support/corruption.rs"]
mod corruption;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    corruption::load_and_use(file);
});
