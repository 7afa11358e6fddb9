//! `elfsplit try`: loads modules in a throwaway virtual machine.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use guest::{Guest, Kernel, KernelSpec, Module, Series, Stream};

use super::kernel::open_cache;

#[derive(clap::Args)]
pub struct Args {
    /// Module files, folders of them, or names of the kernel's own modules
    #[arg(required_unless_present_any = ["kernel", "provide"], value_name = "MODULE")]
    modules: Vec<PathBuf>,
    /// 6.1, 6.12, mips, an unpacked kernel package or a build folder [default: the modules' own]
    #[arg(long, value_name = "6.1|6.12|mips|ROOT")]
    kernel: Option<String>,
    /// Take dependencies and named modules from this folder where it has them
    #[arg(long, value_name = "DIR")]
    overlay: Vec<PathBuf>,
    /// Leave this module for modprobe to find, without loading it
    #[arg(long, value_name = "MODULE")]
    provide: Vec<PathBuf>,
    /// Pass a parameter to a module
    #[arg(long, value_name = "MODULE.KEY=VALUE", value_parser = parse_parameter)]
    param: Vec<(String, String)>,
    /// Attach a raw image, which the guest may change, as /dev/nvme0n1; of several, `disk N` names the Nth
    #[arg(long, value_name = "IMAGE")]
    disk: Vec<PathBuf>,
    /// Add two network cards of this QEMU model, wired only to each other
    #[arg(long, value_name = "MODEL")]
    nic: Vec<String>,
    /// A sound card of a QEMU model, such as AC97, and the WAV file that gets what it plays
    #[arg(long, num_args = 2, value_names = ["MODEL", "FILE"])]
    sound: Vec<String>,
    /// Give the guest the command `mouse`, which moves and clicks its PS/2 mouse
    #[arg(long)]
    mouse: bool,
    /// Copy a file or folder into the guest [default place: /NAME]
    #[arg(long, value_name = "HOST[:GUEST]")]
    file: Vec<String>,
    /// Copy a program, with its libraries, to /usr/local/bin in the guest
    #[arg(long, value_name = "PROGRAM")]
    program: Vec<PathBuf>,
    /// Number of CPUs [default: 2; on MIPS, only 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    cpus: Option<u32>,
    /// QEMU's CPU model [default: max; on MIPS, 24Kf]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,
    /// Memory [default: 1024 and room for the guest's files; on MIPS, 256]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(128..))]
    memory: Option<u64>,
    /// Add to the kernel's command line
    #[arg(long, value_name = "ARGS")]
    append: Vec<String>,
    /// Fail if the guest runs longer; for a shell, if its boot does
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,
    /// Do not fail on an oops or warning whose first line contains this text
    #[arg(long, value_name = "TEXT")]
    allow_log: Vec<String>,
    /// Copy the kernel's log to standard error
    #[arg(long)]
    show_log: bool,
    /// The program to run and its arguments [default: a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

/// Runs the command.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = Modules::sort_out(&args.modules)?;
    let provided = Modules::sort_out(&args.provide)?;
    let spec = match &args.kernel {
        Some(text) => text.parse()?,
        None => kernel_for(loaded.files.iter().chain(&provided.files))?,
    };
    let kernel = Kernel::open(&open_cache()?, &spec)?;

    let mut guest = Guest::new(&kernel);
    // A MIPS guest comes with a stand-in.
    if !kernel.architecture().is_mips() {
        let myself = std::env::current_exe().context("cannot find this program's own file")?;
        guest = guest.program_as(myself, "elfsplit");
    }
    guest = equip(guest, &args);
    guest = loaded.files.iter().fold(guest, Guest::load_file);
    guest = loaded.names.into_iter().fold(guest, Guest::load);
    guest = provided.files.iter().fold(guest, Guest::provide_file);
    guest = provided.names.into_iter().fold(guest, Guest::provide);
    if !args.disk.is_empty() && kernel.modules_by_name()?.contains_key("nvme") {
        guest = guest.load("nvme");
    }

    let Some(program) = args.command.first() else {
        eprintln!("elfsplit: booting {}; leave the shell to power off", kernel.release());
        guest.run_shell()?;
        return Ok(ExitCode::SUCCESS);
    };
    match guest.run_command(&args.command)?.status {
        Some(status @ 1..) => bail!("{program} ended with status {status} in the guest"),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// What the user called modules.
#[derive(Default)]
struct Modules<'a> {
    files: Vec<PathBuf>,
    names: Vec<&'a str>,
}

impl<'a> Modules<'a> {
    fn sort_out(arguments: &'a [PathBuf]) -> anyhow::Result<Self> {
        let mut modules = Modules::default();
        for path in arguments {
            if path.is_dir() {
                let files = guest::module_files(path)?;
                ensure!(!files.is_empty(), "{}: no modules in this folder", path.display());
                modules.files.extend(files);
            } else if let Some(name) = bare_name(path) {
                modules.names.push(name);
            } else {
                modules.files.push(path.clone());
            }
        }
        Ok(modules)
    }
}

fn bare_name(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| !text.contains(['/', '.']) && !path.exists())
}

/// The kernel that the files were built for, or the newest stock one if there are no files.
fn kernel_for<'a>(files: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<KernelSpec> {
    let mut first = None;
    for path in files {
        let module = Module::read(path)?;
        let Some(release) = module.release() else {
            bail!("{}: has no vermagic; choose a kernel with --kernel", path.display());
        };
        let (first_path, first_release) = first.get_or_insert_with(|| (path, release.to_owned()));
        ensure!(
            release == first_release,
            "{} is for {first_release}, but {} is for {release}; choose a kernel with --kernel",
            first_path.display(),
            path.display(),
        );
    }
    Ok(first.map_or(KernelSpec::Stock(Series::V6_12), |(_, release)| KernelSpec::Release(release)))
}

fn equip<'a>(mut guest: Guest<'a>, args: &'a Args) -> Guest<'a> {
    guest = guest
        .timeout(Duration::from_secs(args.timeout))
        .on_output(|stream, bytes| relay(stream, bytes, args.show_log));
    if args.mouse {
        guest = guest.mouse();
    }
    guest = args.cpus.into_iter().fold(guest, Guest::cpus);
    guest = args.cpu.as_deref().into_iter().fold(guest, Guest::cpu_model);
    guest = args.memory.into_iter().fold(guest, Guest::memory_mib);
    guest = args.overlay.iter().fold(guest, Guest::overlay);
    guest = args.disk.iter().fold(guest, Guest::nvme_disk);
    guest = args.program.iter().fold(guest, Guest::program);
    guest = args.sound.chunks(2).fold(guest, |guest, pair| guest.sound_card(&pair[0], &pair[1]));
    guest = args.nic.iter().map(String::as_str).fold(guest, Guest::nic_pair);
    guest = args.append.iter().map(String::as_str).fold(guest, Guest::kernel_args);
    guest = args.allow_log.iter().map(String::as_str).fold(guest, Guest::allow_log);
    for (module, assignment) in &args.param {
        guest = guest.parameter(module, assignment);
    }
    for file in &args.file {
        guest = match (file.rsplit_once(':'), Path::new(file).file_name()) {
            (Some((host, place)), _) => guest.copy(host, place),
            (None, name) => guest.copy(file, name.unwrap_or_default()),
        };
    }
    guest
}

fn relay(stream: Stream, bytes: &[u8], show_log: bool) {
    // A reader that has had enough, such as `head`, does not change the guest's verdict.
    let _ = match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::KernelLog if !show_log => Ok(()),
        Stream::Stderr | Stream::KernelLog => io::stderr().write_all(bytes),
    };
}

fn parse_parameter(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('.').filter(|(module, _)| !module.contains('='));
    let (module, assignment) = parts.ok_or("expected MODULE.KEY=VALUE")?;
    Ok((module.into(), assignment.into()))
}
