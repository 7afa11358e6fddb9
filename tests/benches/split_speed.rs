//! Rewrites and verifies a whole kernel's modules, beside binutils on the same files and cores.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use guest::{Series, module_files};
use product_tests::{
    OrFail, copy_with_objcopy, elfsplit_binary, run_on_host, scratch_folder, stock_kernel,
};

const ROUNDS: usize = 3;
const COMMANDS: [&str; 3] = ["split", "pic", "pic --rerandomize"];

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Returns the summary line and the peak memory in MB.
fn rewrite(words: &str, input: &Path, output: &Path) -> (String, u64) {
    let memory = output.join("memory");
    let mut command = Command::new("time");
    command
        .args(["-f", "%M", "-o"])
        .arg(&memory)
        .arg(elfsplit_binary())
        .args(words.split(' '))
        .arg(input)
        .arg("--out-dir")
        .arg(output);
    let summary = run_on_host(&mut command).lines().next().unwrap_or_default().to_owned();
    (
        summary,
        fs::read_to_string(memory).or_fail().trim().parse::<u64>().or_fail() * 1024 / 1_000_000,
    )
}

fn main() {
    elfsplit_binary();
    println!("{} cores; the best of {ROUNDS} rounds, taken in turns", rayon::current_num_threads());
    for series in Series::ALL {
        let modules = stock_kernel(series).uncompressed_modules().or_fail();
        let files = module_files(&modules).or_fail();
        let mut copying = f64::MAX;
        let mut results = COMMANDS.map(|_| (f64::MAX, f64::MAX, 0, String::new()));
        for _ in 0..ROUNDS {
            let copies = scratch_folder();
            copying = copying.min(seconds(|| copy_with_objcopy("objcopy", &files, copies.path())));
            drop(copies);
            for (words, (rewriting, verifying, memory, summary)) in
                COMMANDS.iter().zip(&mut results)
            {
                let output = scratch_folder();
                *rewriting = rewriting.min(seconds(|| {
                    let peak;
                    (*summary, peak) = rewrite(words, &modules, output.path());
                    *memory = peak.max(*memory);
                }));
                let mut verify = Command::new(elfsplit_binary());
                verify.arg("verify").arg(output.path()).arg("--original").arg(&modules);
                *verifying = verifying.min(seconds(|| drop(run_on_host(&mut verify))));
            }
        }
        println!("{series}: objcopy {copying:.2} s");
        for (words, (rewriting, verifying, memory, summary)) in COMMANDS.iter().zip(results) {
            println!(
                "{series}: {words} {rewriting:.2} s, {memory} MB; verify {verifying:.2} s; {summary}"
            );
        }
    }
}
