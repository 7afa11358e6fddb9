//! The protections, the bindings and the kernel's facilities, on small modules written for it.
//!
//! The checks themselves are in `scripts/`.

use std::fs;

use elfsplit::SplitOptions;
use guest::{Failure, Guest, Kernel, Series};
use product_tests::{
    OrFail, Rewrite, assert_all_ok, c_program_for, guest_with_elfsplit, mips_kernel,
    rewritten_modules, run_checks, sanitized_kernel, scratch_folder, stock_kernel, succeeded,
    test_modules, time_limit,
};
use tempfile::TempDir;

/// A kernel, and the specimens split for it.
struct Lab {
    kernel: Kernel,
    modules: TempDir,
}

impl Lab {
    /// `drivers` are split too.
    fn new(kernel: Kernel, drivers: &[&str]) -> Lab {
        Lab::converted(kernel, drivers, Rewrite::Stock)
    }

    /// The specimens go through `conversion` once they are split.
    fn converted(kernel: Kernel, drivers: &[&str], conversion: Rewrite) -> Lab {
        let modules = rewritten_modules(&kernel, drivers, Rewrite::Split);
        let built = test_modules(&kernel, "specimens");
        fs::copy(built.join("bystander.ko"), modules.path().join("bystander.ko")).or_fail();
        let assembly = if kernel.architecture().is_mips() { "registers.ko" } else { "shapes.ko" };
        for name in ["bugs.ko", "facilities.ko", "where.ko", assembly] {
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
        let guest = guest_with_elfsplit(&self.kernel).timeout(time_limit(&self.kernel, 300));
        guest.overlay(self.modules.path())
    }

    /// A guest that has loaded this specimen, and has the one in assembly too.
    fn guest_with(&self, specimen: &str) -> Guest<'_> {
        let guest = self.guest().load(specimen);
        if self.kernel.architecture().is_mips() {
            guest.provide("registers")
        } else {
            guest.load("shapes")
        }
    }

    fn either<T>(&self, on_x86: T, on_mips: T) -> T {
        if self.kernel.architecture().is_mips() { on_mips } else { on_x86 }
    }
}

fn bugs_misbehave_unbound(kernel: Kernel) {
    let lab = Lab::new(kernel, &[]);
    let oopses = ["BUG: unable to handle page fault", "Oops", "Unable to handle", "in kernel code"];
    let guest = oopses.into_iter().fold(lab.guest_with("bugs"), Guest::allow_log);
    let result = run_checks(guest, include_str!("../scripts/bugs_unbound.sh"));
    let Err(guest::Error::Guest { failure: Failure::Complaint(complaint), outcome, .. }) = result
    else {
        panic!("the guest survived an exhausted stack: {result:?}");
    };
    assert!(outcome.stdout.contains("done"), "too early: {complaint}\n{}", outcome.log);
    assert_all_ok(&outcome, lab.either(9, 6));
    let end = lab.either("stack guard page was hit", "corrupted stack end detected");
    assert!(outcome.log.contains(end), "{}", outcome.log);
}

fn bugs_are_stopped_when_bound(kernel: Kernel) {
    bugs_are_stopped(kernel, Rewrite::Stock, "");
}

fn bugs_are_stopped(kernel: Kernel, conversion: Rewrite, kernel_args: &str) {
    let lab = Lab::converted(kernel, &[], conversion);
    let script = include_str!("../scripts/bugs_bound.sh");
    let outcome = succeeded(run_checks(lab.guest_with("bugs").kernel_args(kernel_args), script));
    assert_all_ok(&outcome, lab.either(103, 94));
    assert!(
        !outcome.log.contains(" finished"),
        "code ran on after its violation:\n{}",
        outcome.log
    );
}

fn each_binding_selects_only_its_own(kernel: Kernel) {
    bindings_select(kernel, Rewrite::Stock);
}

fn bindings_select(kernel: Kernel, conversion: Rewrite) {
    let lab = Lab::converted(kernel, &["e1000"], conversion);
    let folder = scratch_folder();
    let as_user = c_program_for(lab.kernel.architecture(), "as_user", folder.path());
    let guest = lab.guest().provide("where").provide("e1000").nic_pair("e1000").program(as_user);
    let outcome = succeeded(run_checks(guest, include_str!("../scripts/bindings.sh")));
    assert_all_ok(&outcome, lab.either(41, 40));
}

fn facilities_work_in_hardened_code(kernel: Kernel) {
    let lab = Lab::new(kernel, &["ext4"]);
    let guest = lab.guest_with("facilities").load("brd").load("ext4");
    let outcome = succeeded(run_checks(
        guest.expect_log("facilities.c:"),
        include_str!("../scripts/facilities.sh"),
    ));
    assert_all_ok(&outcome, lab.either(30, 24));
}

fn odd_assembly_is_hardened_or_reported(kernel: Kernel) {
    let folder = test_modules(&kernel, "specimens");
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
    bugs_are_stopped(stock_kernel(Series::V6_1), Rewrite::Pic, "");
}

#[test]
fn bugs_are_stopped_in_code_that_moves() {
    bugs_are_stopped(stock_kernel(Series::V6_12), Rewrite::MOVING, "spectre_v2=off");
}

#[test]
#[ignore = "varies the two tests above; make test-full runs it"]
fn bugs_are_stopped_in_every_other_conversion() {
    bugs_are_stopped(stock_kernel(Series::V6_1), Rewrite::MOVING, "");
    bugs_are_stopped(stock_kernel(Series::V6_12), Rewrite::Pic, "spectre_v2=off");
    bugs_are_stopped(
        stock_kernel(Series::V6_1),
        Rewrite::Rerandomize { encrypt: false, stacks: true },
        "",
    );
    bugs_are_stopped(
        stock_kernel(Series::V6_12),
        Rewrite::Rerandomize { encrypt: true, stacks: false },
        "spectre_v2=off",
    );
}

#[test]
#[ignore = "takes two minutes; make test-full runs it"]
fn bindings_select_in_converted_code() {
    bindings_select(stock_kernel(Series::V6_1), Rewrite::MOVING);
    bindings_select(stock_kernel(Series::V6_12), Rewrite::Pic);
}

macro_rules! on_both_kernels {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn linux_6_1() {
                super::$test(super::stock_kernel(super::Series::V6_1));
            }

            #[test]
            fn linux_6_12() {
                super::$test(super::stock_kernel(super::Series::V6_12));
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

mod mips {
    use super::mips_kernel;

    #[test]
    fn bugs_misbehave_unbound() {
        super::bugs_misbehave_unbound(mips_kernel());
    }

    #[test]
    fn bugs_are_stopped_when_bound() {
        super::bugs_are_stopped_when_bound(mips_kernel());
    }

    #[test]
    fn each_binding_selects_only_its_own() {
        super::each_binding_selects_only_its_own(mips_kernel());
    }

    #[test]
    #[ignore = "a fourth boot, with ext4 to split; make test-full runs it"]
    fn facilities_work_in_hardened_code() {
        super::facilities_work_in_hardened_code(mips_kernel());
    }
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn protections_and_bindings_work_with_sanitizers() {
    bindings_select(sanitized_kernel().clone(), Rewrite::Stock);
    bugs_are_stopped(sanitized_kernel().clone(), Rewrite::Stock, "");
}
