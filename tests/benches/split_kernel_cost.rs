//! What a whole split kernel costs to build and to run, beside the same kernel unsplit.
//!
//! Prints the tables in docs/performance.md, which explains the method, and fails if a figure is
//! over its limit.

use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use guest::{Guest, Kernel, SplitKernelBuild};
use product_tests::{
    OrFail, best_round, c_program, cache, elfsplit_binary, metered, scratch_folder, succeeded,
};

const WORKLOADS: [&str; 3] = ["syscalls", "forks", "pipes"];
const BUILD_LIMIT: f64 = 5.0;
const UNBOUND_LIMIT: f64 = 0.5;

/// A name, what runs before the workloads, and whether [`UNBOUND_LIMIT`] holds for it.
const BINDINGS: [(&str, &str, bool); 3] = [
    ("nothing bound", "", true),
    ("another process bound", "echo 1 >/proc/$!/split_harden", true),
    ("hardened", "echo 1 >/proc/$$/split_harden", false),
];

/// The processor time of all children that have ended.
fn children_seconds() -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string("/proc/self/stat").or_fail();
    // After the name come the state and 12 numbers, and then their user and system time.
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    fields.skip(13).take(2).map(|ticks| ticks.parse::<f64>().or_fail()).sum::<f64>()
        / TICKS_PER_SECOND
}

/// Builds in `folder`, and returns the kernel and the processor seconds that it took.
fn build(folder: &Path, is_split: bool) -> (Kernel, f64) {
    let config = folder.join("choice.config");
    fs::write(&config, format!("CONFIG_SPLIT_KERNEL={}", if is_split { "y" } else { "n" }))
        .or_fail();
    let build = SplitKernelBuild::new(&cache(), elfsplit_binary());
    let start = children_seconds();
    let kernel = build.folder(folder.join("kernel")).config(config).run().or_fail();
    (kernel, children_seconds() - start)
}

/// The instructions of each workload's best round.
fn measure(kernel: &Kernel, binding: &str) -> Vec<f64> {
    let folder = scratch_folder();
    let guest = metered(Guest::new(kernel));
    // Where a process's memory lies decides how many page tables a fork copies.
    let guest = guest.kernel_args("norandmaps").program(c_program("workload", folder.path()));
    let workloads = WORKLOADS.map(|name| format!("workload {name}\n")).concat();
    let script = format!("set -e\nsleep 100000 &\n{binding}\nsleep 5\n{workloads}");
    let outcome = succeeded(guest.timeout(Duration::from_secs(1200)).run_script(&script));
    outcome.stdout.lines().map(best_round).collect()
}

fn main() -> ExitCode {
    let folder = scratch_folder();
    // Neither the download nor compiling the command is part of a kernel's build.
    cache().package("linux-source-6.12").or_fail();
    elfsplit_binary();

    // Two whole builds differ by more than splitting adds. So what both need is compiled once,
    // and the option is turned on and off: each time the patched files and the link are redone.
    let (_, whole) = build(folder.path(), false);
    let (kernel, turning_on) = build(folder.path(), true);
    let split = BINDINGS.map(|(_, binding, _)| measure(&kernel, binding));
    let (kernel, turning_off) = build(folder.path(), false);
    let unsplit = measure(&kernel, "");

    let added = 100.0 * (turning_on - turning_off) / whole;
    let mut is_within_limits = added <= BUILD_LIMIT;
    println!("| build, unsplit (processor time) | added by splitting |\n|--:|--:|");
    println!("| {whole:.0} s | {:.0} s, {added:+.1}% |\n", turning_on - turning_off);

    println!("| kernel | {} |\n|---|--:|--:|--:|", WORKLOADS.join(" | "));
    let cells: Vec<_> = unsplit.iter().map(|count| format!("{:.2} M", count / 1e6)).collect();
    println!("| unsplit (emulated instructions) | {} |", cells.join(" | "));
    for ((name, _, is_limited), counts) in BINDINGS.into_iter().zip(split) {
        let ratios = counts.iter().zip(&unsplit).map(|(count, unsplit)| count / unsplit);
        let cells = ratios.map(|ratio| {
            let cost = 100.0 * (ratio - 1.0);
            is_within_limits &= !is_limited || cost <= UNBOUND_LIMIT;
            if is_limited { format!("{cost:+.2}%") } else { format!("{ratio:.2} times") }
        });
        println!("| {name} | {} |", cells.collect::<Vec<_>>().join(" | "));
    }
    if is_within_limits { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
