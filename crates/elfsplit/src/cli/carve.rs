//! `elfsplit carve`

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use elfmodel::elf::Layout;
use elfsplit::{CarveOptions, Error, Rewritten};
use outputs::Staged;
use profile::Partition;

use super::kernel_types::PerKernel;
use super::{count, files, rewrite, signing};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The module (.ko; also .xz, .zst, .gz)
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// What `partition solve --json` has printed
    #[arg(long, value_name = "FILE")]
    partition: PathBuf,
    /// Write NAME.ko and the program NAME-user here
    #[arg(long, value_name = "DIR")]
    out_dir: PathBuf,
    /// The module's kernel: an unpacked package or a build folder [default: the running one]
    #[arg(long, value_name = "ROOT")]
    kernel: Option<PathBuf>,
    /// Write as JSON what has moved, and what each function returns when it fails
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    signing: signing::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let partition = files::read_with(&args.partition, profile::MAX_FILE_SIZE, |bytes| {
        Ok(Partition::from_bytes(&bytes)?)
    })?;
    let name = files::plain_name(&args.input).file_stem().unwrap_or_default().to_owned();
    let [module, program] = [".ko", "-user"].map(|ending| {
        let mut name = name.clone();
        name.push(ending);
        args.out_dir.join(name)
    });
    if args.input.is_dir() {
        bail!("{}: a partition is of one module, not of a folder", args.input.display());
    }
    let is_partition = |output: &PathBuf| files::would_replace(output, &args.partition);
    if [&module, &program].into_iter().chain(&args.report).any(is_partition) {
        bail!("{}: an output would replace the partition", args.partition.display());
    }
    if args.report.as_ref().is_some_and(|report| files::would_replace(report, &program)) {
        bail!("{}: the report would replace the program", program.display());
    }
    let kernels =
        PerKernel::new(args.kernel.as_deref(), |types| CarveOptions::new(types, partition.clone()));
    let files =
        rewrite::Args::for_one(args.input, module, args.kernel.clone(), args.report, args.signing);
    let executable = OnceLock::new();
    let done = rewrite::run(&files, |bytes| {
        Layout::of(bytes)?.require_x86("carve")?;
        let release =
            elfsplit::kernel_release(bytes)?.context("only a linked module can be carved")?;
        let carved = match elfsplit::carve(bytes, &*kernels.get(release)?) {
            Err(Error::BadPartition(cause)) => bail!("{}: {cause}", args.partition.display()),
            other => other?,
        };
        // The two fit only each other, so neither is replaced until both are written.
        let staged = Staged::new(&program, |file| {
            file.set_permissions(Permissions::from_mode(0o755))?;
            file.write_all(&carved.program)
        })?;
        executable.get_or_init(|| staged);
        Ok(Rewritten { bytes: carved.module, report: carved.report })
    })?;

    if let (Some(report), Some(staged)) = (done.reports.first(), executable.into_inner()) {
        staged.commit()?;
        let moved = report.carved.iter().flat_map(|it| &it.moved);
        writeln!(
            std::io::stdout(),
            "moved {} of {} to {}; {} of {} bytes of code stay",
            moved.count(),
            count(report.functions, "function"),
            super::printable(&program.to_string_lossy()),
            report.code_bytes_after,
            report.code_bytes_before,
        )?;
    }
    Ok(done.conclude())
}
