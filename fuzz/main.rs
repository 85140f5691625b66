#![no_main]

use std::sync::LazyLock;

// One program for both targets, which saves linking a second.
static IS_WORKFLOW: LazyLock<bool> = LazyLock::new(|| std::env::var("FUZZ_TARGET").is_ok_and(|name| name == "workflow"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if *IS_WORKFLOW {
        heddle::fuzzing::load_workflow(bytes);
    } else {
        heddle::fuzzing::read_stream(bytes);
    }
});
