//! What isolation costs, in instructions of an emulated guest.
//!
//! Prints the tables in docs/performance.md, and fails if a figure is over its limit. `6.1` or
//! `6.12` on the command line chooses one kernel.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    assert_no_violation, best_busy_round, c_program, is_chosen, isolate, logged_costs, metered,
    module_of, scratch_folder, stock_kernel, succeeded, test_module,
};
use rayon::prelude::*;

/// It has what a miscellaneous device needs.
const ANNOTATIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/modules/careless/careless.ann");
/// As many as `workload ioctl` makes in a round.
const IOCTLS: f64 = 200_000.0;
/// In the order in which the script runs them, with the most that each may take, times stock.
const WORKLOADS: [(&str, f64); 2] = [("TCP", 1.3), ("UDP", 1.6)];

struct Figures {
    /// For a round of each workload.
    workloads: Vec<f64>,
    /// For one of each kind.
    checks: Vec<(String, f64)>,
}

fn measure(kernel: &Kernel, is_isolated: bool) -> Figures {
    let own = ["null_ioctl", "check_costs"].map(|name| test_module(kernel, name));
    let stock = [&own[..], &[module_of(kernel, "e1000")]].concat();
    let isolated = isolate(kernel, &stock, &["--annotations", ANNOTATIONS].map(Path::new));
    let folder = scratch_folder();
    let mut guest = metered(Guest::new(kernel));
    for file in &stock {
        let twin = isolated.path().join(file.file_name().expect("a module"));
        guest = guest.load_file(if is_isolated { &twin } else { file });
    }
    let guest = guest.nic_pair("e1000").program(c_program("workload", folder.path()));
    let script =
        concat!(include_str!("../scripts/two_ends.sh"), include_str!("../scripts/isolate_cost.sh"));
    let outcome = succeeded(guest.timeout(Duration::from_secs(1800)).run_script(script));
    assert_no_violation(&outcome, if is_isolated { &["e1000", "null_ioctl"] } else { &[] });

    let mut workloads: Vec<_> = outcome.stdout.lines().map(best_busy_round).collect();
    let entry = ("an entry, with a principal by name".to_owned(), workloads.remove(0) / IOCTLS);
    Figures { workloads, checks: [logged_costs(&outcome), vec![entry]].concat() }
}

fn main() -> ExitCode {
    let mut all_within_limits = true;
    for series in Series::ALL.into_iter().filter(is_chosen) {
        let kernel = stock_kernel(series);
        let both: Vec<_> = [false, true].par_iter().map(|&it| measure(&kernel, it)).collect();
        println!("| e1000 on {series} | stock (emulated) | isolated | limit |\n|---|--:|--:|--:|");
        for (index, (name, limit)) in WORKLOADS.into_iter().enumerate() {
            let stock = both[0].workloads[index];
            let ratio = both[1].workloads[index] / stock;
            all_within_limits &= ratio <= limit;
            let mark = if ratio <= limit { "" } else { ", missed" };
            println!("| {name} | {:.2} M | {ratio:.3} times{mark} | {limit} |", stock / 1e6);
        }
        println!("\n| check on {series} | added instructions (emulated) |\n|---|--:|");
        for ((kind, stock), (_, isolated)) in both[0].checks.iter().zip(&both[1].checks) {
            println!("| {kind} | {:.0} |", isolated - stock);
        }
        println!();
    }
    if all_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
