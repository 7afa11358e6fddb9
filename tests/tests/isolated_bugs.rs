//! Ordinary bugs do their damage in a stock module, and are stopped in an isolated one.

use std::fs;
use std::path::Path;

use elfmodel::elf::Object;
use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, assert_all_ok, isolate, run_checks, sanitized_kernel, stock_kernel, succeeded,
    test_module,
};
use tempfile::TempDir;

const ANNOTATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/careless/careless.ann");

fn bugs_are_stopped(kernel: Kernel, more: &[&str]) {
    let stock = [test_module(&kernel, "careless")];
    let [enforce, audit] = [&[][..], &["--audit"]].map(|mode| {
        let words = [&["--annotations", ANNOTATIONS], more, mode].concat();
        isolate(&kernel, &stock, &words.into_iter().map(Path::new).collect::<Vec<_>>())
    });
    let guest = (Guest::new(&kernel).cpus(2).load("elfsplit"))
        .copy(&stock[0], "/stock/careless.ko")
        .copy(enforce.path(), "/enforce")
        .copy(audit.path(), "/audit");
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/isolated_bugs.sh"))), 57);
}

#[test]
fn bugs_are_stopped_on_6_1() {
    bugs_are_stopped(stock_kernel(Series::V6_1), &[]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn bugs_are_stopped_on_6_12() {
    bugs_are_stopped(stock_kernel(Series::V6_12), &[]);
}

#[test]
#[ignore = "takes minutes; make test-full runs it"]
fn bugs_are_stopped_in_the_first_format() {
    bugs_are_stopped(stock_kernel(Series::V6_12), &["--interpret"]);
}

#[test]
fn a_principal_may_write_just_the_bytes_that_a_model_gives_it() {
    let annotations = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/tenant/tenant.ann");
    let kernel = stock_kernel(Series::V6_1);
    let stock = [test_module(&kernel, "tenant")];
    let arguments = ["--annotations", annotations, "--audit", "--interpret"].map(Path::new);
    let forms = [3, 4].map(|count| isolate(&kernel, &stock, &arguments[..count]));
    for routine in ["__elfsplit_grant_members", "__elfsplit_revoke_members"] {
        let is_in = |form: &TempDir| {
            String::from_utf8_lossy(&fs::read(form.path().join("tenant.ko")).or_fail())
                .contains(routine)
        };
        assert_eq!(forms.each_ref().map(is_in), [true, false], "{routine}");
    }
    let guest = (Guest::new(&kernel).load("elfsplit"))
        .copy(forms[0].path(), "/compiled")
        .copy(forms[1].path(), "/interpreted");
    assert_all_ok(&succeeded(run_checks(guest, include_str!("../scripts/isolated_ranges.sh"))), 16);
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

/// The kernel would only warn, once, and then count the routine's returns and not its calls.
#[test]
fn each_routine_has_the_padding_that_call_depth_tracking_needs() {
    let bytes = fs::read(stock_kernel(Series::V6_12).elfsplit_module().or_fail()).or_fail();
    let object = Object::read(&bytes).or_fail();
    let routines = object.symbols().filter(|(_, it)| it.name.starts_with("__elfsplit_"));
    let mut count = 0;
    for (id, symbol) in routines {
        let Some((section, offset)) = object.code_address(id, 0) else { continue };
        let before = &object[section].data[..offset as usize];
        assert!(before.ends_with(&[0x90; 16]), "{}", symbol.name);
        count += 1;
    }
    assert!(count > 50, "{count}");
}

#[test]
#[ignore = "builds a kernel; make test-full runs it"]
fn bugs_are_stopped_with_sanitizers() {
    bugs_are_stopped(sanitized_kernel().clone(), &[]);
}
