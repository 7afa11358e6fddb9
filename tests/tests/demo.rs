//! What `make demo` runs.

use std::fs;
use std::process::Command;

use product_tests::{OrFail, elfsplit_binary, partition_binary, run_on_host, scratch_folder};

/// The script itself fails unless each process ran its own copy and all data is whole.
#[test]
fn the_demo_splits_moves_records_and_ends_with_a_report() {
    assert_eq!(partition_binary().parent(), elfsplit_binary().parent());
    let folder = scratch_folder();
    let report = folder.path().canonicalize().or_fail().join("report.html");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/demo");
    let output = run_on_host(Command::new(script).arg(elfsplit_binary()).env("REPORT", &report));
    assert!(output.contains("4 modules verified, split with"), "{output}");
    assert!(
        output.contains("\nmoves: ") && output.contains("placed ext4: rerandomize"),
        "{output}"
    );

    // Without recorded calls there would be one point, and it would lack this function.
    let (_, table) = output.split_once("from lambda").expect(&output);
    assert!(table.lines().filter(|row| row.starts_with("0.")).count() > 3, "{output}");
    assert!(table.contains("romfs_read_folio"), "{output}");
    assert!(output.trim_end().ends_with(report.to_str().unwrap()), "{output}");
    assert!(fs::read_to_string(report).or_fail().contains("romfs_read_folio"));
}
