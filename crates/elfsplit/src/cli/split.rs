//! `elfsplit split`

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use elfsplit::{Hardenings, Report, SplitOptions, Stage};

use super::{count, rewrite};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Hardening {
    /// Stop a function before it exhausts the stack
    StackCheck,
    /// Zero each stack frame
    StackClear,
    /// Allow indirect branches only to the entries of functions
    Fptr,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// The protections of the hardened copy
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "stack-check,stack-clear,fptr"
    )]
    harden: Vec<Hardening>,
    /// Split only these functions; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave these functions alone; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skip: Vec<String>,
    /// The same input and seed give the same bytes [default: random labels]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The input is an object that objtool has yet to see; run `elfsplit prologues` after it
    #[arg(long, conflicts_with = "whole_kernel")]
    no_prologues: bool,
    /// The input is an object with all of its module's code, and needs no stubs for other objects
    #[arg(long, conflicts_with = "whole_kernel")]
    no_stubs: bool,
    /// The input is the vmlinux.o of a split kernel, whose build runs this
    #[arg(long)]
    whole_kernel: bool,
    /// That kernel has CONFIG_SPLIT_WRITER_SETS: check its indirect calls too
    #[arg(long, requires = "whole_kernel")]
    writer_sets: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let has = |hardening| args.harden.contains(&hardening);
    let trimmed = |names: &[String]| names.iter().map(|name| name.trim().to_owned()).collect();
    let options = SplitOptions {
        hardenings: Hardenings {
            stack_check: has(Hardening::StackCheck),
            stack_clear: has(Hardening::StackClear),
            fptr: has(Hardening::Fptr),
        },
        seed: args.seed,
        only: trimmed(&args.only),
        skip: trimmed(&args.skip),
    };
    let stage = match args {
        Args { no_prologues: true, .. } => Stage::BeforeObjtool,
        Args { no_stubs: true, .. } => Stage::Whole,
        _ => Stage::Part,
    };
    let mut done = rewrite::run_to_image(&args.files, |bytes| {
        let split = if args.writer_sets {
            elfsplit::split_kernel_with_writer_sets(bytes, &options)?.into()
        } else if args.whole_kernel {
            elfsplit::split_kernel(bytes, &options)?.into()
        } else {
            elfsplit::split_to_image(bytes, &options, stage)?
        };
        // Among several files, the name may yet be another's.
        let unknown = options.only.iter().find(|name| split.report.unmatched.contains(name));
        unknown
            .filter(|_| args.files.has_one_file())
            .map_or(Ok(split), |name| Err(unknown_function(name)))
    })?;
    if !done.reports.is_empty() {
        let unmatched = rewrite::unmatched(&done.reports);
        let is_nowhere = |name: &&String| unmatched.contains(name);
        for name in options.skip.iter().filter(is_nowhere) {
            eprintln!("elfsplit: --skip {name:?} names no function");
        }
        done.problems
            .extend(options.only.iter().filter(is_nowhere).map(|name| unknown_function(name)));
        let early = done.reports.iter().filter(|report| report.too_early_for_prologues).count();
        if early > 0 {
            let objects = count(early, "object");
            eprintln!("elfsplit: objtool has yet to see {objects}; if it will, use --no-prologues");
        }
        summarize(&done.reports)?;
    }
    Ok(done.conclude())
}

/// An error, since a slip here leaves unprotected the very function that the user cares about.
fn unknown_function(name: &str) -> anyhow::Error {
    anyhow!("--only {name:?} names no function")
}

fn summarize(reports: &[Report]) -> Result<()> {
    let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>();
    let (functions, hardened) = (sum(|report| report.functions), sum(|report| report.hardened));
    let growth = sum(|report| report.code_bytes_after).max(1) as f64
        / sum(|report| report.code_bytes_before).max(1) as f64;
    writeln!(
        std::io::stdout(),
        "split {}: {hardened} of {} hardened, {}, {growth:.2} times the code",
        count(reports.len(), "file"),
        count(functions, "function"),
        count(sum(|report| report.gates), "gate"),
    )?;
    for sets in reports.iter().filter_map(|report| report.writer_sets.as_ref()) {
        writeln!(
            std::io::stdout(),
            "writer sets: of {}, {} checked, {} constant and {} not traced, which --report FILE lists",
            count(sets.calls, "indirect call"),
            sets.checked,
            sets.constant,
            sets.untraced.len(),
        )?;
    }
    let left_alone = reports.iter().flat_map(|report| &report.left_alone);
    rewrite::list_left_alone(left_alone.filter(|function| !function.by_design))
}
