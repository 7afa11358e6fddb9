//! `elfsplit learn`, and `elfsplit run --grow`

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use view::{Device, Granularity, KernelBuild, View};

use crate::cli::{count, files};

#[derive(clap::Args)]
pub struct Args {
    /// The view; an existing one grows
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// What to keep of code that runs [default: as in the file, or else symbol]
    #[arg(long)]
    granularity: Option<Choice>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// Its instructions, up to the next branch
    Block,
    /// Its whole function
    Symbol,
    /// Its function, and all that its system call can reach by direct calls
    Syscall,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wanted = args.granularity.map(|choice| match choice {
        Choice::Block => Granularity::Block,
        Choice::Symbol => Granularity::Symbol,
        Choice::Syscall => Granularity::Syscall,
    });
    files::check_writable(&args.output)?;
    let granularity = open(&args.output, wanted)?.granularity;
    let mut device = Device::open()?;
    device.start_learning(&super::name_of(&args.output), granularity)?;
    let status = run_in_view(&mut device, &args.command)?;
    let line = add_run(&args.output, Some(granularity), &mut device)?;
    writeln!(std::io::stdout(), "{line}")?;
    warn_of_daemons(&args.command);
    let program = args.command[0].display();
    ensure!(
        status.success() || matches!(status.signal(), Some(SIGINT | SIGTERM)),
        "{program} ended with {status}; the view holds what it did"
    );
    Ok(ExitCode::SUCCESS)
}

/// Runs a command under an audit, adds what it reached to the view, and ends as the command did.
pub fn grow(path: &Path, command: &[OsString]) -> Result<ExitCode> {
    files::check_writable(path)?;
    let mut device = super::install(path, true)?;
    let status = run_in_view(&mut device, command)?;
    eprintln!("elfsplit: {}", add_run(path, None, &mut device)?);
    warn_of_daemons(command);
    Ok(ExitCode::from(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8))
}

/// The view in a file, or a new one if there is none.
fn open(path: &Path, wanted: Option<Granularity>) -> Result<View> {
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
        return Ok(View::new(KernelBuild::running()?, wanted.unwrap_or(Granularity::Symbol)));
    }
    let view = super::read(path)?;
    view.check_kernel().with_context(|| path.display().to_string())?;
    ensure!(
        wanted.is_none_or(|wanted| wanted == view.granularity),
        "{}: was learned by {}; keep that, or learn into another file",
        path.display(),
        view.granularity
    );
    Ok(view)
}

/// Outlasts the signals that a terminal sends to the command too, and passes SIGTERM on.
fn run_in_view(device: &mut Device, command: &[OsString]) -> Result<ExitStatus> {
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    // So that a daemon is still known after its parent has ended.
    set_child_subreaper(Some(getpid()))?;
    device.enter_at_child_exec()?;
    let child = Command::new(&command[0]).args(&command[1..]).spawn();
    let child = child.with_context(|| format!("{}: cannot run", command[0].display()))?;
    let child = Pid::from_child(&child);
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        if signals.wait().filter(|&signal| signal == SIGTERM).count() > 0 {
            kill_process(child, Signal::TERM)?;
        }
    }
}

fn warn_of_daemons(command: &[OsString]) {
    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    if wait(WaitOptions::NOHANG).is_ok() {
        eprintln!(
            "elfsplit: {} has left processes running, and the view lacks what they do from now on; \
             keep a server in the foreground",
            command[0].display()
        );
    }
}

/// Returns a line that says how much was new.
fn add_run(path: &Path, granularity: Option<Granularity>, device: &mut Device) -> Result<String> {
    // Another run may have added to the file meanwhile, or be doing so now.
    let _lock = files::lock_folder_of(path)?;
    let mut view = open(path, granularity)?;
    let growth = view.add_run(device)?;
    files::write_whole(path, |file| view.write(file))?;
    Ok(format!(
        "run {}: {} and {} are new; {:.2}% of the core kernel is removed",
        view.runs,
        count(growth.bytes as usize, "byte"),
        count(growth.functions as usize, "function"),
        view.summary().core.removed_percent()
    ))
}
