//! The modules of the Malta kernel are rewritten, and pass the checker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use elfsplit::{Hardenings, InstrumentOptions, KernelTypes, Report, Rewritten, SplitOptions};
use guest::module_files;
use product_tests::{OrFail, mips_kernel, run_on_host, scratch_folder};
use rayon::prelude::*;

const STRIPPED: &[&str] = &["--strip-unneeded"];
/// Without `.pdr`, only references and flow say where functions start.
const BARE: &[&str] = &["--strip-unneeded", "--remove-section=.pdr"];

/// Every `step`th module.
fn modules(step: usize) -> Vec<PathBuf> {
    let files = module_files(&mips_kernel().uncompressed_modules().or_fail()).or_fail();
    assert!(files.len() > 3000, "only {} modules", files.len());
    files.into_iter().step_by(step).collect()
}

/// The module, after `strip` with these arguments if there are any.
fn read(path: &Path, strip: &[&str]) -> Vec<u8> {
    if strip.is_empty() {
        return fs::read(path).or_fail();
    }
    let folder = scratch_folder();
    let stripped = folder.path().join("stripped.ko");
    run_on_host(
        Command::new("mipsel-linux-gnu-strip").args(strip).arg(path).arg("-o").arg(&stripped),
    );
    fs::read(stripped).or_fail()
}

/// Rewrites and checks every `step`th module, and fails with all that went wrong.
fn check_all(
    step: usize,
    strip: &[&str],
    rewrite: impl Fn(&[u8]) -> elfsplit::Result<Rewritten> + Sync,
) -> Vec<(Report, verify::Counts)> {
    let one = |path: &PathBuf| {
        let failed = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
        let original = read(path, strip);
        let rewritten = rewrite(&original).map_err(|cause| failed(&cause))?;
        let verdict = verify::check(&original, &rewritten.bytes).map_err(|cause| failed(&cause))?;
        let passed = Ok((rewritten.report, verdict.counts));
        verdict.findings.first().map_or(passed, |finding| Err(failed(finding)))
    };
    let results: Vec<Result<_, String>> = modules(step).par_iter().map(one).collect();
    let problems: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(problems.is_empty(), "after strip {strip:?}: {problems:#?}");
    results.into_iter().flatten().collect()
}

fn seeded() -> SplitOptions {
    SplitOptions { seed: Some(1), ..Default::default() }
}

/// A stripped module counts no more hardened functions than its symbols named before.
fn check_split(step: usize) {
    let split = |strip| check_all(step, strip, |bytes| elfsplit::split(bytes, &seeded()));
    let shipped = split(&[]);
    let functions: usize = shipped.iter().map(|(report, _)| report.functions).sum();
    for (strip, results) in
        [(&[][..], &shipped), (STRIPPED, &split(STRIPPED)), (BARE, &split(BARE))]
    {
        let hardened: usize = (results.iter().zip(&shipped))
            .map(|((_, counts), (report, _))| counts.hardened.min(report.functions))
            .sum();
        println!("after strip {strip:?}: {hardened} of {functions} functions are hardened");
        // Without `.pdr`, a function that nothing names may be taken for a part of its neighbour.
        let per_thousand = if strip == BARE { 995 } else { 999 };
        assert!(hardened * 1000 >= functions * per_thousand);
    }
}

fn check_other_forms(step: usize) {
    for strip in [&[], STRIPPED] {
        check_all(step, strip, |bytes| elfsplit::pic(bytes, &Default::default()));
        check_all(step, strip, |bytes| {
            elfsplit::instrument(bytes, &InstrumentOptions::new(KernelTypes::none()))
        });
        check_all(step, strip, elfsplit::relift);
    }
}

#[test]
fn a_sample_of_modules_splits_and_verifies() {
    check_split(11);
}

#[test]
#[ignore = "splits 3,000 modules three times"]
fn every_module_splits_and_verifies() {
    check_split(1);
}

#[test]
fn a_sample_of_modules_verifies_in_the_other_forms() {
    check_other_forms(19);
}

#[test]
#[ignore = "rewrites 3,000 modules six times"]
fn every_module_verifies_in_the_other_forms() {
    check_other_forms(1);
}

#[test]
fn each_choice_of_hardenings_verifies() {
    for bits in 0..7 {
        let [stack_check, stack_clear, fptr] = [1, 2, 4].map(|bit| bits & bit != 0);
        let options =
            SplitOptions { hardenings: Hardenings { stack_check, stack_clear, fptr }, ..seeded() };
        let results = check_all(60 + bits, &[], |bytes| elfsplit::split(bytes, &options));
        assert_eq!(results.iter().any(|(_, counts)| counts.checks > 0), bits != 0);
    }
}

/// Half of the functions are left alone, so that every kind of call crosses between the two.
#[test]
fn partly_split_modules_verify() {
    let skip = ["*e", "*t", "*s", "*r", "*2"].map(String::from).to_vec();
    let options = SplitOptions { skip, ..seeded() };
    let results = check_all(7, &[], |bytes| elfsplit::split(bytes, &options));
    let mut left_alone = results.iter().flat_map(|(report, _)| &report.left_alone);
    assert!(left_alone.any(|function| function.kind == "skipped"));
}
