//! `elfsplit inject`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use elfsplit::InjectOptions;

use super::{files, printable, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    files: rewrite::Args,
    /// Shuffles the dereferences
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Which of them, in that order and from 0, gets the null pointer
    #[arg(long, value_name = "N", default_value_t = 0)]
    fault: usize,
    /// Choose only among the functions that ran in this profile
    #[arg(long, value_name = "PROFILE")]
    profile: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = InjectOptions::default();
    (options.seed, options.number) = (args.seed, args.fault);
    if let Some(path) = &args.profile {
        let calls = files::read_profile(path)?.calls.into_iter();
        options.functions = calls.filter(|call| call.count > 0).map(|call| call.to).collect();
        ensure!(!options.functions.is_empty(), "{}: no function has run", path.display());
    }
    let done = rewrite::run(&args.files, |bytes| Ok(elfsplit::inject(bytes, &options)?))?;
    for fault in done.reports.iter().filter_map(|report| report.injected.as_ref()) {
        let line =
            format!("null pointer at {}, one of {} dereferences", fault.place, fault.dereferences);
        writeln!(std::io::stdout(), "{}", printable(&line))?;
    }
    Ok(done.conclude())
}
