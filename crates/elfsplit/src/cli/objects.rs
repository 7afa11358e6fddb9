//! `elfsplit prologues` and `elfsplit symvers`

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{complain, count, files, rewrite};

#[derive(clap::Args)]
#[group(skip)]
pub struct Prologues {
    #[command(flatten)]
    files: rewrite::Args,
    /// The same input and seed give the same bytes [default: random labels]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

#[derive(clap::Args)]
pub struct Symvers {
    /// Objects as Kbuild compiled them. Each NAME.o has its CRCs in the .NAME.o.cmd beside it
    #[arg(value_name = "OBJECT", required = true)]
    objects: Vec<PathBuf>,
}

pub fn prologues(args: Prologues) -> Result<ExitCode> {
    let done = rewrite::run(&args.files, |bytes| Ok(elfsplit::prologues(bytes, args.seed)?))?;
    if !done.reports.is_empty() {
        let pairs = count(done.reports.iter().map(|report| report.hardened).sum(), "function");
        let files = count(done.reports.len(), "file");
        writeln!(std::io::stdout(), "added prologues to {pairs} in {files}")?;
    }
    Ok(done.conclude())
}

pub fn symvers(args: Symvers) -> Result<ExitCode> {
    let (mut added, mut status) = (0, ExitCode::SUCCESS);
    for object in &args.objects {
        match add_versions(object) {
            Ok(lines) => added += lines,
            Err(error) => {
                complain(&error);
                status = ExitCode::FAILURE;
            }
        }
    }
    writeln!(std::io::stdout(), "added {}", count(added, "CRC"))?;
    Ok(status)
}

fn add_versions(object: &Path) -> Result<usize> {
    let name = [".".as_ref(), object.file_name().unwrap_or_default(), ".cmd".as_ref()];
    let path = object.with_file_name(OsString::from_iter(name));
    let saved = fs::read_to_string(&path).with_context(|| {
        format!("{}: cannot read Kbuild's {}", object.display(), path.display())
    })?;
    let lines = elfsplit::twin_versions(&saved);
    if !lines.is_empty() {
        files::write_whole(&path, |file| write!(file, "{}\n{lines}", saved.trim_end()))?;
    }
    Ok(lines.lines().count())
}
