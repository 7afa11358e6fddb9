//! `elfsplit relift`

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use super::{count, rewrite};

pub fn run(args: rewrite::Args) -> Result<ExitCode> {
    let done = rewrite::run(&args, |bytes| Ok(elfsplit::relift(bytes)?))?;
    if !done.reports.is_empty() {
        writeln!(std::io::stdout(), "relifted {}", count(done.reports.len(), "file"))?;
    }
    Ok(done.conclude())
}
