//! `elfsplit run`

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};

use super::views;

const HARDEN: &str = "/sys/kernel/split/harden";

#[derive(clap::Args)]
pub struct Args {
    /// Run on the hardened copy of every split module, for good
    #[arg(long)]
    hardened: bool,
    /// Run on this view of the kernel, for good
    #[arg(long, value_name = "FILE")]
    view: Option<PathBuf>,
    /// Log masked code and let it run
    #[arg(long, requires = "view")]
    audit: bool,
    /// Add that code to the view when the command ends
    #[arg(long, requires = "audit")]
    grow: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Becomes the command, unless there is a view to grow afterwards.
pub fn run(args: Args) -> Result<ExitCode> {
    if args.hardened {
        bind_self()?;
    }
    match &args.view {
        Some(path) if args.grow => return views::learn::grow(path, &args.command),
        Some(path) => views::install(path, args.audit)?.enter_at_exec()?,
        None => {}
    }
    let error = Command::new(&args.command[0]).args(&args.command[1..]).exec();
    Err(error).with_context(|| format!("{}: cannot run", args.command[0].display()))
}

fn bind_self() -> Result<()> {
    match std::fs::OpenOptions::new()
        .write(true)
        .open(HARDEN)
        .and_then(|mut file| file.write_all(b"0"))
    {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(anyhow!("{HARDEN} is missing; load elfsplit.ko first"))
        }
        result => result.context(HARDEN),
    }
}
