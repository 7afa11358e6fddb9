//! `elfsplit record`

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail, ensure};
use elfsplit::record::Recording;

use super::{count, files, printable};

const DEVICE: &str = "/dev/elfsplit-record";
/// The device gives no more.
const MAX_RECORDING: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the profile
    #[arg(short, long, value_name = "PROFILE")]
    output: PathBuf,
    /// The module to write it for, if several are instrumented
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    /// Run nothing, and take what was read from /dev/elfsplit-record on another machine
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    from: Option<PathBuf>,
    /// The workload, which may load and unload the module itself
    #[arg(value_name = "COMMAND", required_unless_present = "from", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    files::check_writable(&args.output)?;
    if let Some(file) = &args.from {
        let name = file.display().to_string();
        let bytes = files::read_at_most(file, MAX_RECORDING).context(name.clone())?;
        return write(&args, &bytes, &name).and_then(|recording| conclude(&recording));
    }
    // Ctrl-C ends the workload and keeps its profile. A handler, unlike ignoring, is not inherited.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Default::default())?;

    let mut device = start()?;
    let program = args.command[0].display();
    let status = Command::new(&args.command[0]).args(&args.command[1..]).status();
    let status = status.with_context(|| format!("{program}: cannot run"))?;
    let mut bytes = Vec::new();
    device.read_to_end(&mut bytes).map_err(|error| match error.kind() {
        ErrorKind::FileTooLarge => anyhow!("the tables of all loads exceed the limit of 256 MiB"),
        _ => anyhow!("{DEVICE}: {error}"),
    })?;

    let recording = write(&args, &bytes, DEVICE)?;
    ensure!(status.success(), "{program} ended with {status}; the profile holds what it did");
    conclude(&recording)
}

/// Writes the profile of what the device has given.
fn write(args: &Args, bytes: &[u8], source: &str) -> Result<Recording> {
    let recordings = elfsplit::record::read(bytes).with_context(|| source.to_owned())?;
    let recording = choose(recordings, args.module.as_deref())?;
    files::write_json(&args.output, &recording.profile)?;
    summarize(&recording)?;
    Ok(recording)
}

fn conclude(recording: &Recording) -> Result<ExitCode> {
    ensure!(
        recording.lost_calls == 0,
        "{} found no free counter, and stand as calls from the kernel",
        count(recording.lost_calls as usize, "indirect call")
    );
    Ok(ExitCode::SUCCESS)
}

fn start() -> Result<File> {
    File::open(DEVICE).map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{DEVICE} is missing; load elfsplit.ko first"),
        ErrorKind::PermissionDenied => anyhow!("{DEVICE}: only root may record"),
        ErrorKind::ResourceBusy => anyhow!("{DEVICE}: another recording is running"),
        _ => anyhow!("{DEVICE}: {error}"),
    })
}

fn choose(mut recordings: Vec<Recording>, module: Option<&str>) -> Result<Recording> {
    let names = |recordings: &[Recording]| {
        recordings.iter().map(|one| &*one.profile.module).collect::<Vec<_>>().join(", ")
    };
    ensure!(!recordings.is_empty(), "no instrumented module was loaded; see `elfsplit instrument`");
    let all = names(&recordings);
    match module {
        Some(name) => {
            recordings.retain(|one| one.profile.module == name.replace('-', "_"));
            ensure!(!recordings.is_empty(), "{name} is not among the instrumented modules: {all}");
        }
        None if recordings.iter().any(|one| one.reached_edges() > 0) => {
            recordings.retain(|one| one.reached_edges() > 0);
        }
        None => {}
    }
    match <[_; 1]>::try_from(recordings) {
        Ok([only]) => Ok(only),
        Err(several) if module.is_some() => {
            bail!("different builds of one module were loaded: {}", names(&several))
        }
        Err(several) => {
            bail!("several modules were recorded; choose with --module: {}", names(&several))
        }
    }
}

fn summarize(recording: &Recording) -> Result<()> {
    let profile = &recording.profile;
    let share = |part: usize, whole: usize| {
        format!("{part} of {whole} ({:.0}%)", 100.0 * part as f64 / whole.max(1) as f64)
    };
    let calls = profile.calls.iter().fold(0u64, |sum, call| sum.saturating_add(call.count));
    let atomic = profile.functions.iter().filter(|function| function.atomic).count();
    let mut out = std::io::stdout().lock();
    writeln!(out, "recorded {}: {}", printable(&profile.module), count(calls as usize, "call"))?;
    writeln!(
        out,
        "functions reached: {}",
        share(recording.reached_functions(), profile.functions.len())
    )?;
    writeln!(out, "edges reached: {}", share(recording.reached_edges(), profile.calls.len()))?;
    for (what, number) in [
        ("functions in atomic context", atomic as u64),
        ("edges that the static graph lacked", recording.unforeseen.len() as u64),
        ("calls without a type, and so without bytes", recording.untyped_calls),
        ("walks that ended at a limit", recording.cut_walks),
    ] {
        if number > 0 {
            writeln!(out, "{what}: {number}")?;
        }
    }
    Ok(())
}
