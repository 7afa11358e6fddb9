//! `elfsplit kernel`: fetches a stock kernel and says where it is.

use std::io::{self, Write};
use std::process::ExitCode;

use guest::{Cache, Kernel};

#[derive(clap::Args)]
pub struct Args {
    /// 6.1, 6.12 or mips
    kernel: String,
    /// Print the folder of its modules, as shipped
    #[arg(long, group = "part")]
    modules: bool,
    /// Print a folder of its modules, decompressed
    #[arg(long, group = "part")]
    uncompressed: bool,
    /// Print the folder to build modules against
    #[arg(long, group = "part")]
    headers: bool,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let kernel = Kernel::open(&open_cache()?, &args.kernel.parse()?)?;
    let folder = match args {
        Args { modules: true, .. } => kernel.modules().to_owned(),
        Args { uncompressed: true, .. } => kernel.uncompressed_modules()?,
        Args { headers: true, .. } => kernel.headers()?,
        _ => kernel.root().to_owned(),
    };
    writeln!(io::stdout(), "{}", folder.display())?;
    Ok(ExitCode::SUCCESS)
}

/// The user's cache, with its notices on standard error.
pub fn open_cache() -> guest::Result<Cache> {
    Ok(Cache::open()?.on_notice(|notice| eprintln!("elfsplit: {notice}")))
}
