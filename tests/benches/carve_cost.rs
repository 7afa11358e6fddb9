//! What the channel of a carved module costs, in instructions of an emulated guest: a round trip beside a
//! pipe's, and each partition's predicted cost beside the measured one.
//!
//! Prints the tables in docs/performance.md, and fails if a figure is over its limit. `6.1` or
//! `6.12` on the command line chooses one kernel.

use std::collections::HashMap;
use std::fs;
use std::process::ExitCode;

use guest::{Guest, Kernel, Series};
use product_tests::{
    CARVED_MODULES, Cut, OrFail, Recordings, best_round, c_program, carve, channel_totals, cuts,
    elfsplit_binary, is_chosen, metered, scratch_folder, stock_kernel, stock_module, succeeded,
    workload_guest,
};
use rayon::prelude::*;
use serde_json::Value;

const POINTS: usize = 4;
/// As many as `workload pipes` makes in a round.
const ROUND_TRIPS: f64 = 5000.0;
const MAX_PIPES: f64 = 2.0;
const MAX_ERROR: f64 = 0.25;

/// The cost that `calibrate` gives, and that of a pipe's round trip.
fn calibrate(kernel: &Kernel) -> (Value, f64) {
    let folder = scratch_folder();
    let guest = metered(Guest::new(kernel)).load("elfsplit").program(elfsplit_binary());
    let guest = guest.program(c_program("workload", folder.path()));
    let outcome = succeeded(
        guest.run_script("elfsplit calibrate --json --rounds 100 && BRIEF=1 workload pipes"),
    );
    let (cost, pipes) = outcome.stdout.split_once('\n').expect("two lines");
    (serde_json::from_str(cost).or_fail(), best_round(pipes) / ROUND_TRIPS)
}

/// A row of the table for each point, and whether it is within the limit.
fn compare(series: Series, module: &str, cost: &Value) -> Vec<(String, bool)> {
    let recordings = Recordings::of(series, &[module], &["--accesses"]);
    let (kernel, folder, path) = (stock_kernel(series), scratch_folder(), recordings.path(module));
    let mut profile: Value = serde_json::from_slice(&fs::read(&path).or_fail()).or_fail();
    profile["cost"] = cost.clone();
    fs::write(&path, profile.to_string()).or_fail();
    let whole: u32 = recordings.profile(module).functions.iter().map(|it| it.size).sum();

    let (cuts, mut script) = (
        cuts(&path, POINTS),
        ". /workloads.sh\necho 1 >/sys/kernel/split/carve_meter\n".to_owned(),
    );
    for (number, cut) in cuts.iter().enumerate() {
        carve(
            &kernel,
            &stock_module(series, module),
            &cut.path,
            &folder.path().join(number.to_string()),
        );
        script += &format!("carved {module} /carved/{number}\n");
    }
    let guest = metered(workload_guest(&kernel, &recordings.payload, &[module]))
        .copy(folder.path(), "/carved");
    let outcome = succeeded(guest.run_script(&script));
    recordings.assert_results(&outcome, &[module; POINTS]);

    let totals = channel_totals(&outcome);
    assert!(
        totals.len() == POINTS && totals.iter().all(|it| it["failures"] == 0),
        "{}",
        outcome.log
    );
    let row = |(cut, totals): (&Cut, HashMap<&str, u64>)| {
        let (predicted, measured) = (cut.number("cut_cost_ns"), totals["cost_ns"] as f64);
        let error = predicted / measured - 1.0;
        let row = format!(
            "| {module} | {:.1}% | {} | {} | {:.3} M | {:.3} M | {:+.0}%{} |",
            100.0 * cut.number("kernel_size") / f64::from(whole),
            totals["upcalls"] + totals["downcalls"],
            totals["accesses"],
            predicted / 1e6,
            measured / 1e6,
            100.0 * error,
            if error.abs() <= MAX_ERROR { "" } else { ", missed" },
        );
        (row, error.abs() <= MAX_ERROR)
    };
    cuts.iter().zip(totals).map(row).collect()
}

fn main() -> ExitCode {
    let mut all_within_limits = true;
    for series in Series::ALL.into_iter().filter(is_chosen) {
        let (cost, pipe) = calibrate(&stock_kernel(series));
        let ratio = cost["call_ns"].as_f64().expect("a cost") / pipe;
        all_within_limits &= ratio <= MAX_PIPES;
        println!("| instructions on {series} (emulated) | |\n|---|--:|");
        println!(
            "| a call and its return | {} |\n| a pipe's round trip | {pipe:.0} |",
            cost["call_ns"]
        );
        println!("| the one over the other; the limit is {MAX_PIPES} | {ratio:.2} |");
        println!("| an access | {} |\n| a byte | {} |\n", cost["access_ns"], cost["byte_ns"]);

        println!("| on {series} | kernel side | calls | accesses | predicted | measured | error |");
        println!("|---|--:|--:|--:|--:|--:|--:|");
        let rows = CARVED_MODULES.par_iter().flat_map(|module| compare(series, module, &cost));
        for (row, is_within_limit) in rows.collect::<Vec<_>>() {
            println!("{row}");
            all_within_limits &= is_within_limit;
        }
        println!();
    }
    if all_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
