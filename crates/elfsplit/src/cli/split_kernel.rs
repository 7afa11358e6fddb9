//! `elfsplit split-kernel`: builds a whole split kernel and says where it is.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use guest::SplitKernelBuild;

use super::kernel::open_cache;

#[derive(clap::Args)]
pub struct Args {
    /// Build in this folder; a later run there compiles only what has changed [default: in the cache]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Lay the CONFIG_ lines of this file over the small configuration
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let build = SplitKernelBuild::new(&open_cache()?, std::env::current_exe()?);
    let build = args.out_dir.into_iter().fold(build, SplitKernelBuild::folder);
    let kernel = args.config.into_iter().fold(build, SplitKernelBuild::config).run()?;
    writeln!(io::stdout(), "{}", kernel.root().display())?;
    Ok(ExitCode::SUCCESS)
}
