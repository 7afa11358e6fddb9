//! What split modules cost at run time, in instructions of an emulated guest.
//!
//! Prints the table in docs/performance.md, which explains the method, and fails if a figure is
//! over its limit.

use std::process::ExitCode;
use std::time::Duration;

use guest::{Guest, Kernel, Series};
use product_tests::{
    OrFail, Rewrite, c_program, rewritten_modules, scratch_folder, stock_kernel, succeeded,
};
use rayon::prelude::*;

/// In the order in which the script runs them.
const WORKLOADS: [&str; 3] = ["ext4", "e1000e, frames", "e1000e, UDP"];

const MODULES: [&str; 3] = ["brd", "ext4", "e1000e"];

/// The emulator counts each step of a `rep` as an instruction. With fast strings on offer the
/// kernel copies by the byte, and that count would drown the modules' own.
const CPU_MODEL: &str = "max,-erms,-fsrm";

struct Setup {
    name: &'static str,
    rewrite: Rewrite,
    /// Runs in the guest before the workloads.
    binding: &'static str,
    /// The most that it may cost over stock, in percent.
    limit: Option<f64>,
}

const SETUPS: [Setup; 4] = [
    Setup { name: "stock", rewrite: Rewrite::Stock, binding: "", limit: None },
    Setup { name: "split, nothing bound", rewrite: Rewrite::Split, binding: "", limit: Some(0.5) },
    Setup {
        name: "split, another process bound",
        rewrite: Rewrite::Split,
        binding: "sleep 100000 & echo $! >/sys/kernel/split/harden",
        limit: Some(2.0),
    },
    Setup {
        name: "split, hardened",
        rewrite: Rewrite::Split,
        binding: "echo 1 >/sys/kernel/split/hdn_all",
        limit: Some(15.0),
    },
];

struct Figure {
    instructions: f64,
    /// The part of them that ran in modules, in percent.
    module_share: f64,
}

impl Figure {
    fn parse(line: &str) -> Figure {
        let numbers: Vec<f64> = line.split(' ').map(|word| word.parse().or_fail()).collect();
        let [instructions, samples, in_modules, idle] = numbers[..] else {
            panic!("the workload printed {line:?}");
        };
        assert!(samples > 1000.0, "too few samples: {line}");
        assert!(
            idle == 0.0,
            "the guest was idle, so its clock counted more than instructions: {line}"
        );
        Figure { instructions, module_share: 100.0 * in_modules / samples }
    }
}

/// Boots once, and returns a figure for each workload.
fn measure(kernel: &Kernel, setup: &Setup) -> Vec<Figure> {
    let overlay = rewritten_modules(kernel, &MODULES, setup.rewrite);
    let folder = scratch_folder();
    let guest = (MODULES.into_iter().fold(Guest::new(kernel), Guest::load))
        .overlay(overlay.path())
        .parameter("brd", "rd_nr=1")
        .parameter("brd", "rd_size=131072")
        .count_instructions()
        .cpu_model(CPU_MODEL)
        .memory_mib(1024)
        .nic_pair("e1000e")
        .program("mke2fs")
        .program(c_program("workload", folder.path()))
        .timeout(Duration::from_secs(1200));
    let workloads = include_str!("../scripts/run_time_cost.sh");
    let outcome = succeeded(guest.run_script(&format!("set -e\n{}\n{workloads}", setup.binding)));
    outcome.stdout.lines().map(Figure::parse).collect()
}

fn main() -> ExitCode {
    let mut all_within_limits = true;
    println!(
        "| kernel | workload | modules | instructions (emulated) | over stock | limit | in modules |"
    );
    println!("|---|---|---|--:|--:|--:|--:|");
    for series in Series::ALL {
        let kernel = stock_kernel(series);
        let figures: Vec<_> = SETUPS.par_iter().map(|setup| measure(&kernel, setup)).collect();
        for (index, workload) in WORKLOADS.into_iter().enumerate() {
            let stock = figures[0][index].instructions;
            for (setup, figures) in SETUPS.iter().zip(&figures) {
                let Figure { instructions, module_share } = figures[index];
                let cost = 100.0 * (instructions / stock - 1.0);
                let is_missed = setup.limit.is_some_and(|limit| cost > limit);
                all_within_limits &= !is_missed;
                let verdict = setup.limit.map_or("|".into(), |limit| {
                    format!("{cost:+.2}% | +{limit}%{}", if is_missed { ", missed" } else { "" })
                });
                let (name, millions) = (setup.name, instructions / 1e6);
                println!(
                    "| {series} | {workload} | {name} | {millions:.2} M | {verdict} | {module_share:.1}% |"
                );
            }
        }
    }
    if all_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
