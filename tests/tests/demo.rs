//! What `make demo` runs.

use std::process::Command;

use product_tests::{elfsplit_binary, run_on_host};

/// The script itself fails unless each process ran its own copy and their data is whole.
#[test]
fn the_demo_splits_verifies_and_boots() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/demo");
    let output = run_on_host(Command::new(script).arg(elfsplit_binary()));
    assert!(output.contains("4 modules verified, split with"), "{output}");
}
