//! RDS and CAN sockets do real work while their modules enforce the shipped annotations.

use guest::{Guest, Series};
use product_tests::{
    assert_no_violation, c_program, isolated_modules, scratch_folder, stock_kernel, succeeded,
};

const ISOLATED: [&str; 3] = ["rds", "can", "can_bcm"];
const STOCK: [&str; 2] = ["can_raw", "vcan"];

/// The programs check what they receive, and print the name of each job that has passed.
const TRANSCRIPT: &str = "\
exchange info options churn crowd
16
raw cyclic filters files churn
info
files links
loaded: can can_bcm can_dev can_raw rds vcan
";

fn sockets_work(series: Series) {
    let (kernel, folder) = (stock_kernel(series), scratch_folder());
    let overlay = isolated_modules(&kernel, &ISOLATED);
    let guest = ISOLATED.into_iter().chain(STOCK).fold(Guest::new(&kernel), Guest::provide);
    let guest = (guest.cpus(2).overlay(overlay.path()))
        .program(c_program("rds_traffic", folder.path()))
        .program(c_program("can_traffic", folder.path()));
    let script =
        [include_str!("../scripts/real_work.sh"), include_str!("../scripts/isolated_sockets.sh")];
    let outcome = succeeded(guest.run_script(&script.concat()));

    assert_no_violation(&outcome, &ISOLATED);
    assert_eq!(outcome.stdout, TRANSCRIPT);
}

#[test]
fn isolated_sockets_work_on_6_12() {
    sockets_work(Series::V6_12);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn isolated_sockets_work_on_6_1() {
    sockets_work(Series::V6_1);
}
