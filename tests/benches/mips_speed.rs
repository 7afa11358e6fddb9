//! Rewrites all modules of the Malta kernel, beside objcopy on the same files and cores.
//!
//! Fails if splitting takes too long, or if pointer checks alone make the code too large.

use std::process::{Command, ExitCode};
use std::time::Instant;

use guest::module_files;
use product_tests::{
    OrFail, copy_with_objcopy, elfsplit_binary, mips_kernel, run_on_host, scratch_folder,
};

const ROUNDS: usize = 3;
const TIME_LIMIT: f64 = 4.0;
const GROWTH_LIMIT: f64 = 2.2;

fn main() -> ExitCode {
    let (elfsplit, modules) = (elfsplit_binary(), mips_kernel().uncompressed_modules().or_fail());
    let files = module_files(&modules).or_fail();
    let commands = ["objcopy", "split", "split --harden fptr", "pic"];
    let mut results = commands.map(|_| (f64::MAX, String::new()));
    for _ in 0..ROUNDS {
        for (words, (seconds, summary)) in commands.iter().zip(&mut results) {
            let (output, start) = (scratch_folder(), Instant::now());
            if *words == "objcopy" {
                copy_with_objcopy("mipsel-linux-gnu-objcopy", &files, output.path());
            } else {
                let mut command = Command::new(elfsplit);
                command.args(words.split(' ')).arg(&modules).arg("--out-dir").arg(output.path());
                *summary = run_on_host(&mut command).lines().next().unwrap_or_default().to_owned();
            }
            *seconds = seconds.min(start.elapsed().as_secs_f64());
        }
    }
    for (words, (seconds, summary)) in commands.iter().zip(&results) {
        println!("{words}: {seconds:.2} s, {:.2} of objcopy's; {summary}", seconds / results[0].0);
    }
    let growth = results[2].1.trim_end_matches(" times the code").rsplit(' ').next();
    let growth: f64 = growth.unwrap_or_default().parse().or_fail();
    if results[1].0 <= TIME_LIMIT * results[0].0 && growth <= GROWTH_LIMIT {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
