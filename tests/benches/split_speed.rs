//! Splits and verifies a whole kernel's modules, beside binutils on the same files and cores.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use guest::{Series, module_files};
use product_tests::{OrFail, elfsplit_binary, run_on_host, scratch_folder, stock_kernel};
use rayon::prelude::*;

const ROUNDS: usize = 3;

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Returns the summary line and the peak memory in MB.
fn split(input: &Path, output: &Path) -> (String, u64) {
    let memory = output.join("memory");
    let mut command = Command::new("time");
    command
        .args(["-f", "%M", "-o"])
        .arg(&memory)
        .arg(elfsplit_binary())
        .arg("split")
        .arg(input)
        .arg("--out-dir")
        .arg(output);
    let summary = run_on_host(&mut command).lines().next().unwrap_or_default().to_owned();
    (
        summary,
        fs::read_to_string(memory).or_fail().trim().parse::<u64>().or_fail() * 1024 / 1_000_000,
    )
}

/// One process for each file, as objcopy takes no more, with as many at once as there are cores.
fn objcopy(files: &[PathBuf], output: &Path) {
    files.par_iter().with_max_len(1).enumerate().for_each(|(number, file)| {
        let status =
            Command::new("objcopy").arg(file).arg(output.join(number.to_string())).status();
        assert!(status.or_fail().success());
    });
}

fn main() {
    elfsplit_binary();
    println!("{} cores; the best of {ROUNDS} rounds, taken in turns", rayon::current_num_threads());
    for series in Series::ALL {
        let modules = stock_kernel(series).uncompressed_modules().or_fail();
        let files = module_files(&modules).or_fail();
        let (mut copying, mut splitting, mut verifying) = (f64::MAX, f64::MAX, f64::MAX);
        let (mut summary, mut memory) = (String::new(), 0);
        for _ in 0..ROUNDS {
            let copies = scratch_folder();
            copying = copying.min(seconds(|| objcopy(&files, copies.path())));
            drop(copies);
            let output = scratch_folder();
            splitting = splitting.min(seconds(|| {
                let peak;
                (summary, peak) = split(&modules, output.path());
                memory = memory.max(peak);
            }));
            let mut verify = Command::new(elfsplit_binary());
            verify.arg("verify").arg(output.path()).arg("--original").arg(&modules);
            verifying = verifying.min(seconds(|| drop(run_on_host(&mut verify))));
        }
        println!("{series}: {summary}");
        println!(
            "{series}: objcopy {copying:.2} s; split {splitting:.2} s ({:.2} times), {memory} MB; verify {verifying:.2} s",
            splitting / copying
        );
    }
}
