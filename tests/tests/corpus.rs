//! Every module of both kernels is split, and passes the checker.

use std::fs;

use elfsplit::{Hardenings, Report, SplitOptions};
use guest::{Series, module_files};
use product_tests::{OrFail, stock_kernel};
use rayon::prelude::*;

/// Rewrites and checks every `step`th module, and fails with all that went wrong.
fn check_all(
    series: Series,
    step: usize,
    rewrite: impl Fn(&[u8]) -> elfsplit::Result<elfsplit::Rewritten> + Sync,
) -> Vec<Report> {
    let files = module_files(&stock_kernel(series).uncompressed_modules().or_fail()).or_fail();
    assert!(files.len() > 4000, "only {} modules", files.len());
    let one = |path: &std::path::PathBuf| -> Result<Report, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
        let original = fs::read(path).map_err(|cause| failed(&cause))?;
        let rewritten = rewrite(&original).map_err(|cause| failed(&cause))?;
        let verdict = verify::check(&original, &rewritten.bytes).map_err(|cause| failed(&cause))?;
        verdict.findings.first().map_or(Ok(rewritten.report), |finding| Err(failed(finding)))
    };
    let results: Vec<_> = files.par_iter().step_by(step).map(one).collect();
    let problems: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(problems.is_empty(), "{problems:#?}");
    results.into_iter().flatten().collect()
}

#[test]
fn every_module_splits_and_verifies() {
    for series in Series::ALL {
        let options = SplitOptions { seed: Some(1), ..Default::default() };
        let reports = check_all(series, 1, |bytes| elfsplit::split(bytes, &options));
        let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>() as f64;
        let share = sum(|report| report.hardened) / sum(|report| report.functions);
        let growth = sum(|report| report.code_bytes_after) / sum(|report| report.code_bytes_before);
        assert!(share >= 0.999, "{series}: only {share} of the functions are hardened");
        assert!(growth <= 2.5, "{series}: the code grew {growth} times");
    }
}

#[test]
fn every_module_relifts_and_verifies() {
    for series in Series::ALL {
        check_all(series, 1, elfsplit::relift);
    }
}

#[test]
fn each_choice_of_hardenings_verifies() {
    for bits in 0..7 {
        let hardenings = Hardenings {
            stack_check: bits & 1 != 0,
            stack_clear: bits & 2 != 0,
            fptr: bits & 4 != 0,
        };
        let options = SplitOptions { hardenings, seed: Some(bits), ..Default::default() };
        let reports =
            check_all(Series::ALL[bits as usize % 2], 40, |bytes| elfsplit::split(bytes, &options));
        let any = |field: fn(&Report) -> usize| reports.iter().any(|report| field(report) > 0);
        let inserted =
            (any(|r| r.stack_checks), any(|r| r.stack_clears), any(|r| r.pointer_checks));
        assert_eq!(inserted, (hardenings.stack_check, hardenings.stack_clear, hardenings.fptr));
    }
}

/// Half of the functions are left alone, so that every kind of branch crosses between the two.
#[test]
fn partly_split_modules_verify() {
    let skip = ["*e", "*t", "*s", "*r", "*2"].map(String::from).to_vec();
    let options = SplitOptions { skip, seed: Some(1), ..Default::default() };
    for series in Series::ALL {
        let reports = check_all(series, 7, |bytes| elfsplit::split(bytes, &options));
        assert!(
            reports
                .iter()
                .flat_map(|report| &report.left_alone)
                .any(|function| function.kind == "skipped")
        );
    }
}
