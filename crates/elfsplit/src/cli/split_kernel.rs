//! `elfsplit split-kernel`: builds a whole split kernel and says where it is.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use guest::{Architecture, SplitKernelBuild};

use super::kernel::open_cache;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Machine {
    /// A PC
    #[value(name = "x86-64")]
    X86_64,
    /// The Malta board, big-endian
    Mips,
    /// The Malta board, little-endian
    Mipsel,
}

#[derive(clap::Args)]
pub struct Args {
    /// The machine to build for
    #[arg(long, value_name = "NAME", default_value = "x86-64", ignore_case = true)]
    arch: Machine,
    /// Build in this folder; a later run there compiles only what has changed [default: in the cache]
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Lay the CONFIG_ lines of this file over the small configuration
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Let isolated modules load, and check the kernel's calls through what they may write (x86-64)
    #[arg(long)]
    writer_sets: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let build = SplitKernelBuild::new(&open_cache()?, std::env::current_exe()?).architecture(
        match args.arch {
            Machine::X86_64 => Architecture::X86_64,
            Machine::Mips => Architecture::MipsBig,
            Machine::Mipsel => Architecture::MipsLittle,
        },
    );
    let build = build.writer_sets(args.writer_sets);
    let build = args.out_dir.into_iter().fold(build, SplitKernelBuild::folder);
    let kernel = args.config.into_iter().fold(build, SplitKernelBuild::config).run()?;
    writeln!(io::stdout(), "{}", kernel.root().display())?;
    Ok(ExitCode::SUCCESS)
}
