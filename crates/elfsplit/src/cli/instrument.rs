//! `elfsplit instrument`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use elfmodel::elf::Layout;
use elfsplit::{Hints, InstrumentOptions, KernelTypes, Report};

use super::kernel_types::PerKernel;
use super::{count, files, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// What `void *` points to, how long buffers are, and what types variables have
    #[arg(long, value_name = "FILE")]
    hints: Option<PathBuf>,
    /// Count accesses to memory too, for the cost of a partition that is to be carved
    #[arg(long)]
    accesses: bool,
    /// Has no effect: the same input always gives the same bytes
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let hints = args.hints.as_deref().map(read_hints).transpose()?.unwrap_or_default();
    let kernels = PerKernel::new(args.files.kernel.as_deref(), |types| {
        let mut options = InstrumentOptions::new(types);
        (options.hints, options.accesses) = (hints.clone(), args.accesses);
        options
    });
    let done = rewrite::run(&args.files, |bytes| {
        let release = elfsplit::kernel_release(bytes)?.context(
            "not a linked module; calls between objects would count as calls of the kernel",
        )?;
        if Layout::of(bytes)?.is_mips() {
            ensure!(
                args.hints.is_none(),
                "--hints is for x86-64 only: MIPS32 kernels have no types"
            );
            let mut options = InstrumentOptions::new(KernelTypes::none());
            options.accesses = args.accesses;
            return Ok(elfsplit::instrument(bytes, &options)?);
        }
        Ok(elfsplit::instrument(bytes, &*kernels.get(release)?)?)
    })?;
    if !done.reports.is_empty() {
        for subject in rewrite::unmatched(&done.reports) {
            eprintln!(
                "elfsplit: the hint for {subject} is unused: no call or shared variable leads to it"
            );
        }
        summarize(&done.reports)?;
    }
    Ok(done.conclude())
}

fn read_hints(path: &Path) -> Result<Hints> {
    let hints = files::read_with(path, Hints::MAX_SIZE, |bytes| Ok(Hints::parse(&bytes)?))?;
    Ok(hints.with_file_name(&path.display().to_string()))
}

fn summarize(reports: &[Report]) -> Result<()> {
    let summaries = || reports.iter().filter_map(|report| report.instrumented.as_ref());
    let without_types = summaries().filter(|summary| !summary.has_types).count();
    if without_types > 0 {
        let modules = count(without_types, "module");
        eprintln!(
            "elfsplit: {modules} without BTF: calls are counted, and most or all of their bytes are unknown"
        );
    }
    writeln!(
        std::io::stdout(),
        "instrumented {}: {}, {}; {} without a type",
        count(reports.len(), "file"),
        count(reports.iter().map(|report| report.functions).sum(), "function"),
        count(summaries().map(|summary| summary.probes).sum(), "probe"),
        count(summaries().map(|summary| summary.untyped.len()).sum(), "callee"),
    )?;
    rewrite::list_left_alone(reports.iter().flat_map(|report| &report.left_alone))
}
