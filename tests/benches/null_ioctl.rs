//! What one entry into a position-independent module costs, with each feature in turn.
//!
//! Prints the table in docs/performance.md.

use std::fs;
use std::time::Duration;

use guest::{Guest, Series};
use product_tests::{
    OrFail, Rewrite, best_round, c_program, scratch_folder, stock_kernel, succeeded, test_module,
};

/// As many as `workload ioctl` makes in a round.
const CALLS: f64 = 200_000.0;

/// A name, the rewrite, and the milliseconds between moves.
const SETUPS: [(&str, Rewrite, u32); 7] = [
    ("stock", Rewrite::Stock, 0),
    ("placed once", Rewrite::Pic, 0),
    ("wrappers that count", Rewrite::Rerandomize { encrypt: false, stacks: false }, 0),
    ("and encryption", Rewrite::Rerandomize { encrypt: true, stacks: false }, 0),
    ("and fresh stacks", Rewrite::MOVING, 0),
    ("and a move every 20 ms", Rewrite::MOVING, 20),
    ("and a move every 1 ms", Rewrite::MOVING, 1),
];

fn main() {
    println!(
        "| kernel | module | instructions for a call (emulated) | over stock |\n|---|---|--:|--:|"
    );
    for series in Series::ALL {
        let (kernel, folder) = (stock_kernel(series), scratch_folder());
        let original = fs::read(test_module(&kernel, "null_ioctl")).or_fail();
        let mut guest = Guest::new(&kernel).count_instructions().load("elfsplit");
        let mut script = String::from("set -e\n");
        for (number, (_, rewrite, period)) in SETUPS.into_iter().enumerate() {
            guest = guest.file(format!("/{number}.ko"), rewrite.apply_to(&original).or_fail());
            script += &format!(
                "insmod /{number}.ko; echo {period} >/sys/kernel/split/rerandomize_ms\n\
                 workload ioctl /dev/null_ioctl; rmmod null_ioctl\n"
            );
        }
        let guest = guest.program(c_program("workload", folder.path()));
        let outcome = succeeded(guest.timeout(Duration::from_secs(1200)).run_script(&script));
        let figures: Vec<_> = outcome.stdout.lines().map(|line| best_round(line) / CALLS).collect();
        for ((name, ..), figure) in SETUPS.into_iter().zip(&figures) {
            println!("| {series} | {name} | {figure:.1} | {:+.1} |", figure - figures[0]);
        }
    }
}
