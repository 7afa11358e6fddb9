//! No input from user space makes `elfsplit.ko` crash, hang, or offend the kernel's own checkers.

use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    assert_all_ok, c_program, carve_errand, run_checks, sanitized_kernel, scratch_folder,
    stock_kernel, succeeded,
};

fn survives(kernel: &Kernel, rounds: u32) {
    let folder = scratch_folder();
    let guest = (Guest::new(kernel).cpus(2).load("elfsplit"))
        .program(c_program("scramble", folder.path()))
        .copy(carve_errand(kernel, "moved_", folder.path()), "/carved")
        .timeout(Duration::from_secs(3000));
    let script = format!("ROUNDS={rounds}\n{}", include_str!("../scripts/scrambled.sh"));
    let outcome = succeeded(run_checks(guest, &script));
    assert_all_ok(&outcome, 8);
    eprintln!("{}", outcome.stderr);
}

#[test]
fn a_stock_kernel_survives() {
    survives(&stock_kernel(Series::V6_1), 20);
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn a_kernel_with_sanitizers_survives() {
    survives(sanitized_kernel(), 300);
}
