//! The program that `scripts/fuzz` builds with coverage. `FUZZ_TARGET` names what it tries.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use product_tests::{FUZZ_TARGETS, FuzzTarget, OrFail};

static TARGET: LazyLock<&FuzzTarget> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    FUZZ_TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        println!("{}", FUZZ_TARGETS.map(|target| target.name).join(" "));
        std::process::exit(2)
    })
});

/// Also loads what the target needs, which would otherwise count as its first input's time.
fn write_seeds() {
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        (TARGET.run)(&seed);
        fs::write(format!("corpus/seed-{number}"), seed).or_fail();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
