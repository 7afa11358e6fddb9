//! The protections, the bindings and the kernel's facilities, on small modules written for it.
//!
//! The checks themselves are in `scripts/`.

use std::fs;
use std::time::Duration;

use elfsplit::SplitOptions;
use guest::{Failure, Guest, Kernel, Series};
use product_tests::{
    OrFail, Rewrite, assert_all_ok, c_program, elfsplit_binary, rewritten_modules, run_checks,
    scratch_folder, stock_kernel, succeeded, test_modules,
};
use tempfile::TempDir;

/// A kernel, and the specimens split for it.
struct Lab {
    kernel: Kernel,
    modules: TempDir,
}

impl Lab {
    /// `drivers` are split too.
    fn new(series: Series, drivers: &[&str]) -> Lab {
        Lab::converted(series, drivers, Rewrite::Stock)
    }

    /// The specimens go through `conversion` once they are split.
    fn converted(series: Series, drivers: &[&str], conversion: Rewrite) -> Lab {
        let kernel = stock_kernel(series);
        let modules = rewritten_modules(&kernel, drivers, Rewrite::Split);
        let built = test_modules(&kernel, "specimens");
        fs::copy(built.join("bystander.ko"), modules.path().join("bystander.ko")).or_fail();
        for name in ["bugs.ko", "facilities.ko", "shapes.ko", "where.ko"] {
            let original = fs::read(built.join(name)).or_fail();
            let split = elfsplit::split(&original, &SplitOptions::default()).or_fail();
            assert_eq!(verify::check(&original, &split.bytes).or_fail().findings, [], "{name}");
            let converted = conversion.apply_to(&split.bytes).or_fail();
            if conversion != Rewrite::Stock {
                assert_eq!(
                    verify::check(&split.bytes, &converted).or_fail().findings,
                    [],
                    "{name}"
                );
            }
            fs::write(modules.path().join(name), converted).or_fail();
        }
        Lab { kernel, modules }
    }

    fn guest(&self) -> Guest<'_> {
        let guest = Guest::new(&self.kernel).timeout(Duration::from_secs(150));
        guest.overlay(self.modules.path()).program(elfsplit_binary())
    }
}

fn bugs_misbehave_unbound(series: Series) {
    let lab = Lab::new(series, &[]);
    let oopses = ["BUG: unable to handle page fault", "Oops"];
    let guest = oopses.into_iter().fold(lab.guest().load("bugs").load("shapes"), Guest::allow_log);
    let result = run_checks(guest, include_str!("../scripts/bugs_unbound.sh"));
    let Err(guest::Error::Guest { failure: Failure::Complaint(complaint), outcome, .. }) = result
    else {
        panic!("the guest survived runaway recursion: {result:?}");
    };
    assert!(outcome.stdout.contains("done"), "too early: {complaint}\n{}", outcome.log);
    assert_all_ok(&outcome, 9);
    assert!(outcome.log.contains("stack guard page was hit"), "{}", outcome.log);
}

fn bugs_are_stopped_when_bound(series: Series) {
    bugs_are_stopped(series, Rewrite::Stock, "");
}

fn bugs_are_stopped(series: Series, conversion: Rewrite, kernel_args: &str) {
    let lab = Lab::converted(series, &[], conversion);
    let script = include_str!("../scripts/bugs_bound.sh");
    let guest = lab.guest().kernel_args(kernel_args).load("bugs").load("shapes");
    let outcome = succeeded(run_checks(guest, script));
    assert_all_ok(&outcome, 94);
    assert!(
        !outcome.log.contains(" finished"),
        "code ran on after its violation:\n{}",
        outcome.log
    );
}

fn each_binding_selects_only_its_own(series: Series) {
    bindings_select(series, Rewrite::Stock);
}

fn bindings_select(series: Series, conversion: Rewrite) {
    let lab = Lab::converted(series, &["e1000"], conversion);
    let folder = scratch_folder();
    let guest = lab
        .guest()
        .provide("where")
        .provide("e1000")
        .nic_pair("e1000")
        .program(c_program("as_user", folder.path()));
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/bindings.sh"))), 41);
}

fn facilities_work_in_hardened_code(series: Series) {
    let lab = Lab::new(series, &["ext4"]);
    let guest = ["facilities", "shapes", "brd", "ext4"].into_iter().fold(lab.guest(), Guest::load);
    let outcome = succeeded(run_checks(
        guest.expect_log("facilities.c:"),
        include_str!("../scripts/facilities.sh"),
    ));
    assert_all_ok(&outcome, 30);
}

fn odd_assembly_is_hardened_or_reported(series: Series) {
    let folder = test_modules(&stock_kernel(series), "specimens");
    let original = fs::read(folder.join("shapes.ko")).or_fail();
    let report = elfsplit::split(&original, &SplitOptions::default()).or_fail().report;
    let left: Vec<_> =
        report.left_alone.iter().filter(|f| !f.by_design).map(|f| (&*f.name, f.kind)).collect();
    let expected = [
        ("shape_loop", "out-of-reach"),
        ("element_0", "glued"),
        ("element_1", "glued"),
        ("element_2", "glued"),
    ];
    assert_eq!(left, expected);
}

#[test]
fn bugs_are_stopped_in_code_that_is_placed_once() {
    bugs_are_stopped(Series::V6_1, Rewrite::Pic, "");
}

#[test]
fn bugs_are_stopped_in_code_that_moves() {
    bugs_are_stopped(Series::V6_12, Rewrite::MOVING, "spectre_v2=off");
}

#[test]
#[ignore = "varies the two tests above; make test-full runs it"]
fn bugs_are_stopped_in_every_other_conversion() {
    bugs_are_stopped(Series::V6_1, Rewrite::MOVING, "");
    bugs_are_stopped(Series::V6_12, Rewrite::Pic, "spectre_v2=off");
    bugs_are_stopped(Series::V6_1, Rewrite::Rerandomize { encrypt: false, stacks: true }, "");
    bugs_are_stopped(
        Series::V6_12,
        Rewrite::Rerandomize { encrypt: true, stacks: false },
        "spectre_v2=off",
    );
}

#[test]
#[ignore = "takes two minutes; make test-full runs it"]
fn bindings_select_in_converted_code() {
    bindings_select(Series::V6_1, Rewrite::MOVING);
    bindings_select(Series::V6_12, Rewrite::Pic);
}

macro_rules! on_both_kernels {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn linux_6_1() {
                super::$test(super::Series::V6_1);
            }

            #[test]
            fn linux_6_12() {
                super::$test(super::Series::V6_12);
            }
        }
    )*};
}

on_both_kernels!(
    bugs_misbehave_unbound,
    bugs_are_stopped_when_bound,
    each_binding_selects_only_its_own,
    facilities_work_in_hardened_code,
    odd_assembly_is_hardened_or_reported
);
