//! `elfsplit pic`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use elfsplit::{Moved, PicOptions, Report, Rerandomization};

use super::{count, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// Let the code move while it runs, with encrypted return addresses and fresh stacks
    #[arg(long)]
    rerandomize: bool,
    /// Leave return addresses in the clear
    #[arg(long, requires = "rerandomize")]
    no_encrypt: bool,
    /// Stay on the caller's stack
    #[arg(long, requires = "rerandomize")]
    no_stacks: bool,
    /// Keep these functions in the fixed part; * and ? are wildcards
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skip: Vec<String>,
    /// Has no effect: the same input always gives the same bytes, and the kernel picks the address
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut how = Rerandomization::default();
    (how.encrypt, how.stacks) = (!args.no_encrypt, !args.no_stacks);
    let mut options = PicOptions::default();
    options.rerandomize = args.rerandomize.then_some(how);
    options.skip = args.skip.iter().map(|name| name.trim().to_owned()).collect();
    let done =
        rewrite::run_to_image(&args.files, |bytes| Ok(elfsplit::pic_to_image(bytes, &options)?))?;
    if !done.reports.is_empty() {
        for name in rewrite::unmatched(&done.reports) {
            eprintln!("elfsplit: --skip {name:?} names no function");
        }
        let (mips, x86): (Vec<_>, Vec<_>) =
            done.reports.iter().cloned().partition(|report| report.got.is_some());
        if !mips.is_empty() {
            summarize_got(&mips)?;
        }
        if !x86.is_empty() {
            summarize(&x86)?;
        }
    }
    Ok(done.conclude())
}

fn summarize_got(reports: &[Report]) -> Result<()> {
    let sum = |field: fn(&Report) -> usize| reports.iter().map(field).sum::<usize>();
    Ok(writeln!(
        std::io::stdout(),
        "converted {} to GOT form: {}, {} in the tables, {:.2} times the code",
        count(reports.len(), "file"),
        count(sum(|report| report.functions), "function"),
        count(sum(|report| report.got.as_ref().map_or(0, |got| got.entries)), "word"),
        sum(|report| report.code_bytes_after).max(1) as f64
            / sum(|report| report.code_bytes_before).max(1) as f64,
    )?)
}

fn summarize(reports: &[Report]) -> Result<()> {
    let sum = |field: fn(&Moved) -> usize| {
        reports.iter().flat_map(|report| &report.pic).map(field).sum::<usize>()
    };
    let share = sum(|pic| pic.moved_bytes) as f64 / sum(|pic| pic.code_bytes).max(1) as f64;
    let mut out = std::io::stdout();
    writeln!(
        out,
        "converted {}: {} of {} move, {:.1}% of the code; {}",
        count(reports.len(), "file"),
        sum(|pic| pic.moved),
        count(reports.iter().map(|report| report.functions).sum(), "function"),
        100.0 * share,
        count(sum(|pic| pic.wrappers), "wrapper"),
    )?;
    let unencrypted = sum(|pic| pic.unencrypted.len());
    if unencrypted > 0 {
        writeln!(
            out,
            "{} cannot encrypt; --report FILE gives each reason",
            count(unencrypted, "function")
        )?;
    }
    let left_alone = reports.iter().flat_map(|report| &report.left_alone);
    rewrite::list_left_alone(left_alone.filter(|function| !function.by_design))
}
