//! Three targets of the device mapper do real work while they enforce the shipped annotations.

use guest::{Guest, Series};
use product_tests::{
    assert_no_violation, c_program, isolated_modules, module_of, scratch_folder, stock_kernel,
    succeeded,
};

const TARGETS: [&str; 3] = ["dm_zero", "dm_crypt", "dm_snapshot"];
const STOCK: [&str; 5] = ["loop", "dm_integrity", "xts", "essiv", "cryptd"];

/// The script compares all contents itself. These are the answers to its queries, and its refusals.
const ANSWERS: [&str; 12] = [
    "0 1024 zero",
    "0 1024 crypt aes-cbc-essiv:sha256 \
     000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f 7 7:1 0",
    "0 1024 crypt",
    "refused crypt",
    "refused crypt",
    "no tag, no data",
    "0 1024 snapshot 616/8192 16",
    "0 1024 snapshot 416/8192 0",
    "0 1024 snapshot 7:3 7:5 N 16 1 discard_zeroes_cow",
    "refused snapshot",
    "0 1024 snapshot Invalid",
    "0 1024 snapshot-merge 16/8192 16",
];

fn targets_work(series: Series) {
    let (kernel, folder) = (stock_kernel(series), scratch_folder());
    let overlay = isolated_modules(&kernel, &TARGETS);
    let guest = TARGETS.into_iter().chain(STOCK).fold(Guest::new(&kernel), Guest::provide);
    let guest = (guest.cpus(2).overlay(overlay.path()))
        .copy(module_of(&kernel, "dm_crypt"), "/stock-dm-crypt.ko")
        .program("dmsetup")
        .program(c_program("add_key", folder.path()));
    let script =
        [include_str!("../scripts/real_work.sh"), include_str!("../scripts/isolated_block.sh")];
    let outcome = succeeded(guest.run_script(&script.concat()));

    assert_no_violation(&outcome, &TARGETS);
    assert_eq!(outcome.stdout.lines().map(str::trim_end).collect::<Vec<_>>(), ANSWERS);
}

#[test]
fn isolated_targets_work_on_6_1() {
    targets_work(Series::V6_1);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn isolated_targets_work_on_6_12() {
    targets_work(Series::V6_12);
}
