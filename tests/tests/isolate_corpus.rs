//! The modules of both kernels are isolated in audit mode, and pass the checker.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::Path;

use elfsplit::{IsolateOptions, Isolated, Report};
use guest::{Series, module_files};
use product_tests::{OrFail, kernel_types, stock_kernel};
use rayon::prelude::*;
use verify::Form;

fn auditing(series: Series) -> IsolateOptions {
    let mut options = IsolateOptions::new(kernel_types(series));
    options.audit = true;
    options
}

fn isolated(report: &Report) -> &Isolated {
    report.isolated.as_ref().expect("the report of isolate")
}

/// The rewriter and the checker must also agree on what there was to do.
fn check_one(path: &Path, options: &IsolateOptions) -> Result<Report, Box<dyn Error>> {
    let original = fs::read(path)?;
    let output = elfsplit::isolate(&original, options)?;
    let verdict = verify::check(&original, &output.bytes)?;
    if let Some(finding) = verdict.findings.first() {
        return Err(finding.to_string().into());
    }
    let Form::Isolated { audit: true, confinement: it, .. } = verdict.form else {
        return Err(format!("it was checked as {}", verdict.form).into());
    };
    let (report, own) = (&output.report, isolated(&output.report));
    let seen = [it.checked_stores, it.proven_stores, it.indirect_branches, it.shadowed];
    let claimed = [own.checked_stores, own.proven_stores, report.pointer_checks, own.shadowed];
    if (seen, it.left_alone) != (claimed, report.left_alone.len()) {
        return Err(format!("the checker counts {it:?}, and the report {claimed:?}").into());
    }
    Ok(output.report)
}

/// Checks every `step`th module, and fails with all that went wrong.
fn check_all(step: usize) {
    let mut problems = Vec::new();
    for series in Series::ALL {
        let files = module_files(&stock_kernel(series).uncompressed_modules().or_fail()).or_fail();
        assert!(files.len() > 4000, "only {} modules", files.len());
        let options = auditing(series);
        let one =
            |path| check_one(path, &options).map_err(|it| format!("{}: {it}", path.display()));
        let results: Vec<_> = files.par_iter().step_by(step).map(|it| one(it.as_path())).collect();
        problems.extend(results.iter().filter_map(|result| result.clone().err()));
        let reports: Vec<_> = results.into_iter().flatten().collect();
        print_figures(series, &reports);

        let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>();
        let (left_alone, functions) = (sum(|it| it.left_alone.len()), sum(|it| it.functions));
        assert!(left_alone * 200 < functions, "{series}: {left_alone} of {functions} left alone");
    }
    assert!(problems.is_empty(), "{problems:#?}");
}

fn print_figures(series: Series, reports: &[Report]) {
    let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>();
    println!(
        "{series}: {} modules, {} with nothing left alone, {} fully annotated",
        reports.len(),
        sum(|it| it.left_alone.is_empty().into()),
        sum(|it| it.can_enforce().into()),
    );
    println!(
        "  {} stores checked, {} proven; {} indirect branches; code grows {:.2} times",
        sum(|it| isolated(it).checked_stores),
        sum(|it| isolated(it).proven_stores),
        sum(|it| it.pointer_checks),
        sum(|it| it.code_bytes_after) as f64 / sum(|it| it.code_bytes_before) as f64,
    );
    println!(
        "  {} functions, {} left alone",
        sum(|it| it.functions),
        sum(|it| it.left_alone.len())
    );
    let mut reasons = BTreeMap::new();
    for function in reports.iter().flat_map(|report| &report.left_alone) {
        *reasons.entry(without_place(&function.reason)).or_insert(0) += 1;
    }
    for (reason, count) in reasons {
        println!("  {count:>6}  {reason}");
    }
}

/// A reason may end in `at FUNCTION+OFFSET`, or the same with `from`.
fn without_place(reason: &str) -> &str {
    match reason.rsplitn(3, ' ').collect::<Vec<_>>()[..] {
        [_, "at" | "from", rest] => rest,
        _ => reason,
    }
}

#[test]
fn a_sample_of_modules_isolates_and_verifies() {
    check_all(13);
}

#[test]
#[ignore = "isolates 8,000 modules"]
fn every_module_isolates_and_verifies() {
    check_all(1);
}
