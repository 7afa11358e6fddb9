//! Rewrites and verifies a whole kernel's modules, its largest one, and one that is ten times as large,
//! beside binutils on the same files and cores.
//!
//! Prints the tables in docs/performance.md, and fails if a figure is over its limit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use guest::{Series, module_files};
use product_tests::{
    OrFail, copy_with_objcopy, elfsplit_binary, run_on_host, scratch_folder, stock_kernel,
    stock_module,
};
use rayon::prelude::*;

const ROUNDS: usize = 3;
/// A single module takes a fraction of a second, in which a virtual machine varies more.
const SHORT_ROUNDS: usize = 9;
const COMMANDS: [&str; 3] = ["split", "pic", "pic --rerandomize"];

/// The best times so far, and the most memory in bytes.
#[derive(Clone, Copy)]
struct Best {
    rewriting: f64,
    verifying: f64,
    memory: f64,
}

impl Best {
    const NONE: Best = Best { rewriting: f64::MAX, verifying: f64::MAX, memory: 0.0 };

    /// Takes one more round on a file or a folder. Returns the command's summary.
    fn measure(&mut self, words: &str, input: &Path, verifies: bool) -> String {
        let (output, notes) = (scratch_folder(), scratch_folder());
        let (mut rewrite, memory) = (Command::new("time"), notes.path().join("memory"));
        rewrite.args(["-f", "%M", "-o"]).arg(&memory).arg(elfsplit_binary()).args(words.split(' '));
        rewrite.arg(input).arg("--out-dir").arg(output.path());
        let summary = improve(&mut self.rewriting, || run_on_host(&mut rewrite));
        let kib: f64 = fs::read_to_string(memory).or_fail().trim().parse().or_fail();
        self.memory = self.memory.max(1024.0 * kib);

        let name = input.file_name().filter(|_| input.is_file()).unwrap_or_default();
        let mut verify = Command::new(elfsplit_binary());
        verify.arg("verify").arg(output.path().join(name)).arg("--original").arg(input);
        verifies.then(|| improve(&mut self.verifying, || run_on_host(&mut verify)));
        summary.lines().next().unwrap_or_default().to_owned()
    }
}

fn improve<T>(best: &mut f64, work: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), work());
    *best = best.min(start.elapsed().as_secs_f64());
    result
}

/// Prints ratios, and remembers whether one was over its limit.
#[derive(Default)]
struct Limits {
    is_missed: bool,
}

impl Limits {
    fn ratio(&mut self, ratio: f64, limit: f64) -> String {
        self.is_missed |= ratio > limit;
        format!("{ratio:.2}{}", if ratio > limit { ", missed" } else { "" })
    }
}

/// Many files to a process, which favours objdump.
fn disassemble(files: &[PathBuf]) {
    files.par_chunks(32).with_max_len(1).for_each(|chunk| {
        let status = Command::new("objdump").arg("-d").args(chunk).stdout(Stdio::null()).status();
        assert!(status.or_fail().success());
    });
}

fn whole_kernel(series: Series, limits: &mut Limits) {
    let modules = stock_kernel(series).uncompressed_modules().or_fail();
    let files = module_files(&modules).or_fail();
    let [mut cp, mut objcopy, mut objdump] = [f64::MAX; 3];
    let mut best = COMMANDS.map(|_| Best::NONE);
    for round in 0..ROUNDS {
        let copies = scratch_folder();
        improve(&mut cp, || {
            run_on_host(Command::new("cp").arg("-r").arg(&modules).arg(copies.path()))
        });
        improve(&mut objcopy, || copy_with_objcopy("objcopy", &files, copies.path()));
        drop(copies);
        improve(&mut objdump, || disassemble(&files));
        for (best, words) in best.iter_mut().zip(COMMANDS) {
            let summary = best.measure(words, &modules, true);
            if round == 0 {
                eprintln!("{series}: {summary}");
            }
        }
    }
    println!(
        "| {series}, {} modules | time | over objcopy | peak memory | `verify` | over objdump |",
        files.len()
    );
    println!("|---|--:|--:|--:|--:|--:|");
    println!("| `cp -r` | {cp:.2} s | | | | |\n| `objcopy` | {objcopy:.2} s | | | | |");
    println!("| `objdump -d` | {objdump:.2} s | | | | |");
    for (words, Best { rewriting, verifying, memory }) in COMMANDS.into_iter().zip(best) {
        let ratios =
            [limits.ratio(rewriting / objcopy, 1.0), limits.ratio(verifying / objdump, 1.0)];
        println!(
            "| `{words}` | {rewriting:.2} s | {} | {:.0} MB | {verifying:.2} s | {} |",
            ratios[0],
            memory / 1e6,
            ratios[1]
        );
    }
    println!();
}

/// So many copies of a module, linked into one.
fn multiplied(module: &Path, copies: usize, folder: &Path) -> PathBuf {
    let whole = format!("{copies}.ko");
    // The linker would pad these tables, and would keep only one structure of the module.
    let script = format!(
        "objcopy $(printf ' --set-section-alignment %s=1' .altinstructions __bug_table __ex_table) $0 first.o
         objcopy -w -L '*' --rename-section .gnu.linkonce.this_module=.data first.o other.o
         ld -r first.o{} -o {whole}",
        " other.o".repeat(copies - 1)
    );
    run_on_host(Command::new("sh").args(["-ec", &script]).arg(module).current_dir(folder));
    folder.join(whole)
}

fn large_modules(limits: &mut Limits) {
    let (amdgpu, folder) = ([stock_module(Series::V6_12, "amdgpu")], scratch_folder());
    let size = fs::metadata(&amdgpu[0]).or_fail().len() as f64;
    let xfs = stock_module(Series::V6_12, "xfs");
    let [once, tenfold] = [1, 10].map(|copies| multiplied(&xfs, copies, folder.path()));
    let (mut objcopy, mut best) = (f64::MAX, COMMANDS.map(|_| [Best::NONE; 3]));
    for round in 0..SHORT_ROUNDS {
        let copy = scratch_folder();
        improve(&mut objcopy, || copy_with_objcopy("objcopy", &amdgpu, copy.path()));
        for (words, all) in COMMANDS.into_iter().zip(&mut best) {
            for (best, input) in all.iter_mut().zip([&amdgpu[0], &once, &tenfold]) {
                best.measure(words, input, round == 0);
            }
        }
    }
    println!(
        "| command | amdgpu | over objcopy | peak memory | over its size | xfs | ten of it | over one |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|\n| the limit | | 3 | | 8 | | | 12 |");
    println!("| `objcopy` | {objcopy:.3} s | | | | | | |");
    for (words, [amdgpu, once, tenfold]) in COMMANDS.into_iter().zip(best) {
        println!(
            "| `{words}` | {:.3} s | {} | {:.0} MB | {} | {:.3} s | {:.3} s | {} |",
            amdgpu.rewriting,
            limits.ratio(amdgpu.rewriting / objcopy, 3.0),
            amdgpu.memory / 1e6,
            limits.ratio(amdgpu.memory / size, 8.0),
            once.rewriting,
            tenfold.rewriting,
            limits.ratio(tenfold.rewriting / once.rewriting, 12.0),
        );
    }
    println!();
}

fn main() -> ExitCode {
    let mut limits = Limits::default();
    elfsplit_binary();
    large_modules(&mut limits);
    Series::ALL.into_iter().for_each(|series| whole_kernel(series, &mut limits));
    if limits.is_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
