//! Ordinary bugs do their damage in a stock module, and are stopped in an isolated one.

use std::path::Path;

use guest::{Guest, Series};
use product_tests::{assert_all_ok, isolate, run_checks, stock_kernel, succeeded, test_module};

const ANNOTATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/careless/careless.ann");

fn bugs_are_stopped(series: Series) {
    let kernel = stock_kernel(series);
    let stock = [test_module(&kernel, "careless")];
    let arguments = ["--annotations", ANNOTATIONS, "--audit"].map(Path::new);
    let [enforce, audit] = [2, 3].map(|count| isolate(&kernel, &stock, &arguments[..count]));
    let guest = (Guest::new(&kernel).cpus(2).load("elfsplit"))
        .copy(&stock[0], "/stock/careless.ko")
        .copy(enforce.path(), "/enforce")
        .copy(audit.path(), "/audit");
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/isolated_bugs.sh"))), 57);
}

#[test]
fn bugs_are_stopped_on_6_1() {
    bugs_are_stopped(Series::V6_1);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn bugs_are_stopped_on_6_12() {
    bugs_are_stopped(Series::V6_12);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn an_unconfined_module_returns_to_what_it_has_written() {
    let kernel = stock_kernel(Series::V6_1);
    for bug in ["return-address", "unchecked-return"] {
        let guest = Guest::new(&kernel).load_file(test_module(&kernel, "careless"));
        let failure = guest.run_script(&format!("echo {bug} >/dev/careless")).expect_err(bug);
        assert!(failure.to_string().contains("NULL pointer dereference"), "{failure}");
    }
}
