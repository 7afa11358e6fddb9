//! Every module of both kernels is rewritten, and passes the checker.

use std::fs;

use elfsplit::{Hardenings, Hints, InstrumentOptions, PicOptions, Report, SplitOptions};
use guest::{Series, module_files};
use product_tests::{OrFail, Rewrite, kernel_types, stock_kernel, test_module, test_modules};
use rayon::prelude::*;
use verify::Form;

/// Rewrites and checks every `step`th module, and fails with all that went wrong.
fn check_all(
    series: Series,
    step: usize,
    rewrite: impl Fn(&[u8]) -> elfsplit::Result<elfsplit::Rewritten> + Sync,
) -> Vec<Report> {
    check_all_after(Rewrite::Stock, series, step, rewrite)
}

/// The same for originals that were rewritten `first`.
fn check_all_after(
    first: Rewrite,
    series: Series,
    step: usize,
    rewrite: impl Fn(&[u8]) -> elfsplit::Result<elfsplit::Rewritten> + Sync,
) -> Vec<Report> {
    let files = module_files(&stock_kernel(series).uncompressed_modules().or_fail()).or_fail();
    assert!(files.len() > 4000, "only {} modules", files.len());
    let one = |path: &std::path::PathBuf| -> Result<Report, String> {
        let failed = |cause: &dyn std::fmt::Display| format!("{}: {cause}", path.display());
        let original = fs::read(path).map_err(|cause| failed(&cause))?;
        let original = first.apply_to(&original).map_err(|cause| failed(&cause))?;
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

fn check_instrumented(step: usize) {
    for series in Series::ALL {
        let options = InstrumentOptions::new(kernel_types(series));
        let reports = check_all(series, step, |bytes| elfsplit::instrument(bytes, &options));
        let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>();
        let (uncounted, functions) = (sum(|it| it.left_alone.len()), sum(|it| it.functions));
        assert!(uncounted * 100 < functions, "{series}: {uncounted} of {functions} left alone");
    }
}

#[test]
fn a_sample_of_modules_instruments_and_verifies() {
    check_instrumented(13);
}

#[test]
#[ignore = "instruments 8,000 modules"]
fn every_module_instruments_and_verifies() {
    check_instrumented(1);
}

/// It has the forms of call that gcc does not make, and hints.
#[test]
fn the_counted_module_instruments_and_verifies() {
    for series in Series::ALL {
        let original = fs::read(test_module(&stock_kernel(series), "counted")).or_fail();
        let mut options = InstrumentOptions::new(kernel_types(series));
        options.hints = Hints::parse(include_bytes!("../modules/counted/counted.hints")).or_fail();
        let output = elfsplit::instrument(&original, &options).or_fail();
        let verdict = verify::check(&original, &output.bytes).or_fail();
        assert_eq!(verdict.findings, []);
        let inserted = output.report.instrumented.unwrap().probes;
        assert!(matches!(verdict.form, Form::Instrumented { probes, .. } if probes == inserted));
    }
}

/// Re-randomized, with or without encryption and fresh stacks.
fn moving(encrypt: bool, stacks: bool) -> PicOptions {
    let mut options = PicOptions::default();
    let how = options.rerandomize.insert(Default::default());
    (how.encrypt, how.stacks) = (encrypt, stacks);
    options
}

fn check_converted(step: usize) {
    for series in Series::ALL {
        for options in [PicOptions::default(), moving(true, true)] {
            let reports = check_all(series, step, |bytes| elfsplit::pic(bytes, &options));
            let accounts = || reports.iter().map(|report| report.pic.as_ref().unwrap());
            let moved: usize = accounts().map(|it| it.moved_bytes).sum();
            let all: usize = accounts().map(|it| it.code_bytes).sum();
            assert!(moved * 100 >= all * 95, "{series}, {options:?}: {moved} of {all} bytes move");
        }
    }
}

/// With `--skip`, every kind of branch crosses between the parts.
fn check_converted_otherwise(step: usize) {
    let mut partly = moving(true, true);
    partly.skip = ["*e", "*t", "*s", "*r", "*a__hdn", "*n__hdn"].map(String::from).to_vec();
    for series in Series::ALL {
        for (more, (first, options)) in [
            (Rewrite::Stock, &moving(false, true)),
            (Rewrite::Stock, &moving(true, false)),
            (Rewrite::Stock, &partly),
            (Rewrite::Split, &PicOptions::default()),
            (Rewrite::Split, &moving(true, true)),
            (Rewrite::Split, &partly),
        ]
        .into_iter()
        .enumerate()
        {
            check_all_after(first, series, step + more, |bytes| elfsplit::pic(bytes, options));
        }
    }
}

#[test]
fn a_sample_of_modules_converts_and_verifies() {
    check_converted(11);
    check_converted_otherwise(53);
}

#[test]
#[ignore = "converts 8,000 modules several times"]
fn every_module_converts_and_verifies() {
    check_converted(1);
    check_converted_otherwise(5);
}

/// They have the assembly that gcc does not make.
#[test]
fn the_specimens_convert_and_verify() {
    for series in Series::ALL {
        let files = module_files(&test_modules(&stock_kernel(series), "specimens")).or_fail();
        assert!(files.len() >= 5, "{files:?}");
        for path in files {
            let stock = fs::read(&path).or_fail();
            for original in [Rewrite::Split.apply_to(&stock).or_fail(), stock] {
                for rewrite in [Rewrite::Pic, Rewrite::MOVING] {
                    let verdict = verify::check(&original, &rewrite.apply_to(&original).or_fail());
                    assert_eq!(verdict.or_fail().findings, [], "{}, {rewrite:?}", path.display());
                }
            }
        }
    }
}
