//! Moved code does what it did in the kernel, and its bugs and a wrong program fail only a call.

use guest::{Guest, Kernel, Series};
use product_tests::{
    assert_all_ok, c_program, carve_errand, run_checks, sanitized_kernel, scratch_folder,
    stock_kernel, succeeded, test_module, time_limit,
};

fn errands_run(kernel: &Kernel) {
    let (stock, folder) = (test_module(kernel, "errand"), scratch_folder());
    let [carved, other] =
        ["moved_", "moved_nest"].map(|it| carve_errand(kernel, it, folder.path()));
    let guest = (Guest::new(kernel).cpus(2).load("elfsplit"))
        .program(c_program("wrong_messages", folder.path()))
        .copy(&stock, "/stock/errand.ko")
        .copy(carved, "/carved")
        .copy(other, "/other")
        .timeout(time_limit(kernel, 400));
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/carved_errands.sh"))), 36);
}

#[test]
fn errands_run_on_6_1() {
    errands_run(&stock_kernel(Series::V6_1));
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn errands_run_on_6_12() {
    errands_run(&stock_kernel(Series::V6_12));
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn the_null_pointer_is_an_oops_in_the_kernel() {
    let kernel = stock_kernel(Series::V6_1);
    let guest = Guest::new(&kernel).load_file(test_module(&kernel, "errand"));
    let failure = guest.run_script("echo null >/dev/errand").expect_err("an oops");
    assert!(failure.to_string().contains("NULL pointer dereference"), "{failure}");
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn an_oops_in_a_library_function_frees_the_caller() {
    let (kernel, folder) = (stock_kernel(Series::V6_1), scratch_folder());
    let carved = carve_errand(&kernel, "moved_", folder.path());
    let guest = Guest::new(&kernel).load("elfsplit").copy(carved, "/carved");
    let guest = guest.allow_log("BUG: ").allow_log("Oops");
    let outcome = succeeded(guest.run_script(
        "insmod /carved/errand.ko; /carved/errand-user &
         echo nest >/dev/errand
         echo 1000 >/sys/kernel/split/carve_deadline_ms
         echo measure >/dev/errand; wait
         echo 10000 >/sys/kernel/split/carve_deadline_ms
         /carved/errand-user &
         echo nest >/dev/errand",
    ));
    assert!(outcome.log.contains("has had an oops; the call of moved_measure"), "{}", outcome.log);
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn errands_run_with_sanitizers() {
    errands_run(sanitized_kernel());
}
