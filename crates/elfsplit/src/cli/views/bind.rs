//! `elfsplit bind`

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use view::Device;

#[derive(clap::Args)]
pub struct Args {
    /// The view that their processes get, until the next boot
    #[arg(long, value_name = "FILE", required_unless_present = "remove")]
    view: Option<PathBuf>,
    /// Log masked code and let it run
    #[arg(long, conflicts_with = "remove")]
    audit: bool,
    /// End their bindings; running processes keep their views
    #[arg(long, conflicts_with = "view")]
    remove: bool,
    /// The programs' files
    #[arg(value_name = "EXECUTABLE", required = true)]
    executables: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let open = |path: &PathBuf| open_program(path).with_context(|| path.display().to_string());
    let files = args.executables.iter().map(open).collect::<Result<Vec<_>>>()?;
    if let Some(view) = &args.view {
        let mut device = super::install(view, args.audit)?;
        files.iter().try_for_each(|file| device.bind(file))?;
        return Ok(ExitCode::SUCCESS);
    }
    let (mut device, mut unbound) = (Device::open()?, Vec::new());
    for (file, path) in files.iter().zip(&args.executables) {
        if !device.unbind(file)? {
            unbound.push(path.display().to_string());
        }
    }
    ensure!(unbound.is_empty(), "{}: not bound to a view", unbound.join(", "));
    Ok(ExitCode::SUCCESS)
}

fn open_program(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "not a file");
    let (file, mut magic) = (File::open(path)?, Vec::new());
    (&file).take(4).read_to_end(&mut magic)?;
    ensure!(magic == b"\x7fELF", "not an ELF program; start a script with `elfsplit run --view`");
    Ok(file)
}
