//! What rewritten modules cost at run time, in instructions of an emulated guest.
//!
//! Prints the table in docs/performance.md, which explains the method, and fails if a figure is
//! over its limit. Further words on the command line choose setups by the start or end of their name.

use std::process::ExitCode;
use std::time::Duration;

use guest::{Guest, Kernel, Series, module_files};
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

#[derive(Clone, Copy)]
struct Setup {
    name: &'static str,
    rewrite: Rewrite,
    /// Runs in the guest before the workloads.
    binding: &'static str,
    /// The most that it may cost over the stock before it, in percent.
    limit: Option<f64>,
    /// Whether only the file system and the card's driver are rewritten, and not what they need.
    is_alone: bool,
    kernel_args: &'static str,
}

const STOCK: Setup = Setup {
    name: "stock",
    rewrite: Rewrite::Stock,
    binding: "",
    limit: None,
    is_alone: false,
    kernel_args: "",
};
const SPLIT: Setup = Setup { rewrite: Rewrite::Split, ..STOCK };
const PLACED: Setup = Setup { rewrite: Rewrite::Pic, limit: Some(1.0), ..STOCK };
const MOVING: Setup = Setup {
    rewrite: Rewrite::MOVING,
    binding: "echo 20 >/sys/kernel/split/rerandomize_ms",
    limit: Some(5.0),
    ..STOCK
};

/// The emulated CPU has no IBRS, so only this stands for one that needs no retpolines.
const PLAIN: &str = "spectre_v2=off";

const SETUPS: [Setup; 11] = [
    STOCK,
    Setup { name: "split, nothing bound", limit: Some(0.5), ..SPLIT },
    Setup {
        name: "split, another process bound",
        binding: "sleep 100000 & echo $! >/sys/kernel/split/harden",
        limit: Some(2.0),
        ..SPLIT
    },
    Setup {
        name: "split, hardened",
        binding: "echo 1 >/sys/kernel/split/hdn_all",
        limit: Some(15.0),
        ..SPLIT
    },
    Setup { name: "pic, placed once", ..PLACED },
    Setup { name: "pic, moving", ..MOVING },
    Setup { name: "pic, moving, the driver alone", is_alone: true, ..MOVING },
    Setup { name: "stock, no retpolines", kernel_args: PLAIN, ..STOCK },
    Setup { name: "pic, placed once, no retpolines", kernel_args: PLAIN, ..PLACED },
    Setup { name: "pic, moving, no retpolines", kernel_args: PLAIN, ..MOVING },
    Setup {
        name: "pic, moving, the driver alone, no retpolines",
        is_alone: true,
        kernel_args: PLAIN,
        ..MOVING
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
    for module in module_files(overlay.path()).or_fail() {
        if setup.is_alone && !["ext4.ko", "e1000e.ko"].iter().any(|name| module.ends_with(name)) {
            std::fs::remove_file(module).or_fail();
        }
    }
    let folder = scratch_folder();
    let guest = (MODULES.into_iter().fold(Guest::new(kernel), Guest::load))
        .overlay(overlay.path())
        .parameter("brd", "rd_nr=1")
        .parameter("brd", "rd_size=131072")
        .count_instructions()
        .cpu_model(CPU_MODEL)
        .kernel_args(setup.kernel_args)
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
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |setup: &Setup| {
        setup.limit.is_none()
            || words.is_empty()
            || words.iter().any(|word| setup.name.ends_with(word) || setup.name.starts_with(word))
    };
    let kernels = Series::ALL.map(stock_kernel);
    let measure_on_each = |setup: Setup| {
        (setup, kernels.par_iter().map(|kernel| measure(kernel, &setup)).collect::<Vec<_>>())
    };
    let columns =
        WORKLOADS.map(|name| Series::ALL.map(|series| format!("{name}, {series}"))).concat();
    println!(
        "| modules | limit | {} |\n|---|--:|{}",
        columns.join(" | "),
        "--:|".repeat(columns.len())
    );

    let (mut stock, mut all_within_limits) = (Vec::new(), true);
    for (setup, figures) in SETUPS.into_iter().filter(is_chosen).map(measure_on_each) {
        let row = (0..WORKLOADS.len()).flat_map(|index| figures.iter().map(move |all| &all[index]));
        if setup.limit.is_none() {
            stock = row.clone().map(|figure| figure.instructions).collect();
        }
        let cells = row.zip(&stock).map(|(Figure { instructions, module_share }, stock)| {
            let cost = 100.0 * (instructions / stock - 1.0);
            let is_missed = setup.limit.is_some_and(|limit| cost > limit);
            all_within_limits &= !is_missed;
            match setup.limit {
                None => format!("{:.2} M, {module_share:.0}% in modules", instructions / 1e6),
                Some(_) => format!("{cost:+.2}%{}", if is_missed { ", missed" } else { "" }),
            }
        });
        let limit = setup.limit.map(|limit| format!("+{limit}%")).unwrap_or_default();
        println!("| {} | {limit} | {} |", setup.name, cells.collect::<Vec<_>>().join(" | "));
    }
    if all_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
