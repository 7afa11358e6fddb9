//! Moved code does what it did in the kernel, and its bugs and a wrong program fail only a call.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use elfsplit::graph::{GraphOptions, graph};
use guest::{Guest, Series};
use product_tests::{
    OrFail, assert_all_ok, c_program, carve, run_checks, scratch_folder, stock_kernel, succeeded,
    test_module,
};

/// Writes the partition that moves the functions whose names begin so.
fn partition(module: &Path, start: &str, folder: &Path) -> PathBuf {
    let functions =
        graph(&fs::read(module).or_fail(), &GraphOptions::default()).or_fail().functions;
    let (user, kernel): (Vec<_>, Vec<_>) =
        functions.into_iter().map(|it| it.name).partition(|it| it.starts_with(start));
    let path = folder.join(format!("{start}.json"));
    fs::write(&path, serde_json::json!({ "kernel": kernel, "user": user }).to_string()).or_fail();
    path
}

fn errands_run(series: Series) {
    let (kernel, folder) = (stock_kernel(series), scratch_folder());
    let stock = test_module(&kernel, "errand");
    let [carved, other] = ["moved_", "moved_nest"].map(|start| {
        carve(
            &kernel,
            &stock,
            &partition(&stock, start, folder.path()),
            &folder.path().join(start),
        );
        folder.path().join(start)
    });
    let guest = (Guest::new(&kernel).cpus(2).load("elfsplit"))
        .program(c_program("wrong_messages", folder.path()))
        .copy(&stock, "/stock/errand.ko")
        .copy(carved, "/carved")
        .copy(other, "/other")
        .timeout(Duration::from_secs(200));
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/carved_errands.sh"))), 33);
}

#[test]
fn errands_run_on_6_1() {
    errands_run(Series::V6_1);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn errands_run_on_6_12() {
    errands_run(Series::V6_12);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn the_null_pointer_is_an_oops_in_the_kernel() {
    let kernel = stock_kernel(Series::V6_1);
    let guest = Guest::new(&kernel).load_file(test_module(&kernel, "errand"));
    let failure = guest.run_script("echo null >/dev/errand").expect_err("an oops");
    assert!(failure.to_string().contains("NULL pointer dereference"), "{failure}");
}
