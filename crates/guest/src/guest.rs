//! Describes one boot, and runs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{At, Result};
use crate::kernel_log::LogRules;
use crate::machine::Machine;
use crate::module::canonical_name;
use crate::{Kernel, Outcome, Stream, accelerator, monitor, root_filesystem};

pub(crate) enum Source {
    Name(String),
    File(PathBuf),
}

pub(crate) struct ModuleRequest {
    pub source: Source,
    pub load: bool,
}

pub(crate) enum Content {
    Bytes(Vec<u8>),
    Copy(PathBuf),
    Program(PathBuf),
}

type Listener<'a> = Box<dyn FnMut(Stream, &[u8]) + 'a>;

/// One boot of a kernel, with busybox as its user space.
///
/// A run ends in [`Error::Guest`](crate::Error::Guest) on any oops, warning, panic, module that
/// does not load, or hang. A command that merely fails is an [`Outcome`] with its status.
#[must_use]
pub struct Guest<'a> {
    pub(crate) kernel: &'a Kernel,
    pub(crate) machine: Machine,
    pub(crate) modules: Vec<ModuleRequest>,
    pub(crate) parameters: BTreeMap<String, Vec<String>>,
    pub(crate) overlays: Vec<PathBuf>,
    pub(crate) files: Vec<(PathBuf, Content)>,
    pub(crate) log_rules: LogRules,
    pub(crate) timeout: Duration,
    pub(crate) listener: Listener<'a>,
}

impl<'a> Guest<'a> {
    /// A guest with 2 CPUs of the model `max`, no disk, no network and 5 minutes to live.
    /// On MIPS it has one 24Kf, and a script that stands in for `elfsplit run`.
    pub fn new(kernel: &'a Kernel) -> Self {
        Guest {
            kernel,
            machine: Machine::new(kernel.architecture()),
            modules: Vec::new(),
            parameters: BTreeMap::new(),
            overlays: Vec::new(),
            files: Vec::new(),
            log_rules: LogRules::default(),
            timeout: Duration::from_secs(300),
            listener: Box::new(|_, _| {}),
        }
    }

    /// Loads the module of this name, after what it needs and before the command runs.
    pub fn load(self, name: &str) -> Self {
        self.request(Source::Name(name.into()), true)
    }

    /// Loads this file, which replaces any other module of its name.
    pub fn load_file(self, path: impl Into<PathBuf>) -> Self {
        self.request(Source::File(path.into()), true)
    }

    /// Leaves the module of this name or alias, and what it needs, for `modprobe` to find.
    /// Each is `/lib/modules/RELEASE/NAME.ko`, with `_` for `-`.
    pub fn provide(self, name: &str) -> Self {
        self.request(Source::Name(name.into()), false)
    }

    /// Like [`Guest::provide`], for a file that replaces any other module of its name.
    pub fn provide_file(self, path: impl Into<PathBuf>) -> Self {
        self.request(Source::File(path.into()), false)
    }

    /// Passes `KEY=VALUE` to a module that is loaded before the command runs.
    pub fn parameter(mut self, module: &str, assignment: &str) -> Self {
        self.parameters.entry(canonical_name(module)).or_default().push(assignment.into());
        self
    }

    /// Prefers the modules in or below this folder to the kernel's own and to earlier overlays.
    pub fn overlay(mut self, folder: impl Into<PathBuf>) -> Self {
        self.overlays.push(folder.into());
        self
    }

    /// Creates an executable file in the guest.
    pub fn file(mut self, path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), Content::Bytes(bytes.into())));
        self
    }

    /// Copies a file or folder of the host to `path` in the guest.
    pub fn copy(mut self, host: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        self.files.push((path.into(), Content::Copy(host.into())));
        self
    }

    /// Copies a program, given by name or path, to `/usr/local/bin`, with its shared libraries.
    /// The shell prefers a busybox applet of the same name, unless it is given the whole path.
    /// It must be for the guest's architecture, and on MIPS be static.
    pub fn program(self, host: impl Into<PathBuf>) -> Self {
        let host = host.into();
        let name = host.file_name().unwrap_or_default().to_owned();
        self.program_as(host, name)
    }

    /// Like [`Guest::program`], under another name.
    pub fn program_as(mut self, host: impl Into<PathBuf>, name: impl Into<PathBuf>) -> Self {
        self.files.push((name.into(), Content::Program(host.into())));
        self
    }

    /// Attaches a raw image, which the guest may change. Once `nvme` is loaded, a sole disk is
    /// `/dev/nvme0n1`. Of several, the guest's command `disk N` prints the Nth one's device.
    pub fn nvme_disk(mut self, image: impl Into<PathBuf>) -> Self {
        self.machine.disks.push(image.into());
        self
    }

    /// Attaches a raw image as a USB stick on an xHCI controller. The guest may change it.
    pub fn usb_disk(mut self, image: impl Into<PathBuf>) -> Self {
        self.machine.usb_disks.push(image.into());
        self
    }

    /// Adds two network cards of this QEMU model, wired to each other and to nothing else.
    pub fn nic_pair(mut self, model: &str) -> Self {
        self.machine.nic_pairs.push(model.into());
        self
    }

    /// Adds a sound card of a QEMU model, such as `AC97` or `ES1370`. What it plays goes to a WAV
    /// file of 16-bit stereo at 48 kHz.
    pub fn sound_card(mut self, model: &str, recording: impl Into<PathBuf>) -> Self {
        self.machine.sound_cards.push((model.into(), recording.into()));
        self
    }

    /// Lets the guest work its own PS/2 mouse, with the commands `mouse move DX DY`,
    /// `mouse press BUTTON` and `mouse release BUTTON`. Each returns before its event arrives.
    pub fn mouse(mut self) -> Self {
        self.machine.mouse = true;
        self
    }

    /// Sets the number of CPUs. MIPS can have only one.
    pub fn cpus(mut self, count: u32) -> Self {
        self.machine.cpus = count;
        self
    }

    /// Sets QEMU's `-cpu`.
    pub fn cpu_model(mut self, model: &str) -> Self {
        self.machine.cpu_model = Some(model.into());
        self
    }

    /// Sets the memory. The default is 1 GiB and room for the guest's files; on MIPS it is
    /// 256 MiB, which is all that a kernel without high memory uses there.
    pub fn memory_mib(mut self, size: u64) -> Self {
        self.machine.memory_mib = Some(size);
        self
    }

    /// Adds to the kernel's command line.
    pub fn kernel_args(mut self, arguments: &str) -> Self {
        self.machine.kernel_args.push(arguments.into());
        self
    }

    /// Emulates one CPU whose clock counts a nanosecond per instruction, plus idle waits, and
    /// takes chance out of the boot. On MIPS it counts more:
    /// [`Architecture::nanoseconds_per_instruction`](crate::Architecture::nanoseconds_per_instruction).
    pub fn count_instructions(mut self) -> Self {
        self.machine.count_instructions = true;
        self
    }

    /// Sets the deadline, counted from QEMU's start. For a shell it covers only the boot.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Lets lines of the kernel's log that contain `text` pass, however alarming they are.
    pub fn allow_log(mut self, text: &str) -> Self {
        self.log_rules.allowed.push(text.into());
        self
    }

    /// Like [`Guest::allow_log`], and fails the run if there is no such line.
    pub fn expect_log(mut self, text: &str) -> Self {
        self.log_rules.required.push(text.into());
        self.allow_log(text)
    }

    /// Passes on what the guest prints, as it arrives.
    pub fn on_output(mut self, listener: impl FnMut(Stream, &[u8]) + 'a) -> Self {
        self.listener = Box::new(listener);
        self
    }

    /// Boots and runs a shell script.
    pub fn run_script(self, script: &str) -> Result<Outcome> {
        self.boot(Some(script))
    }

    /// Boots and runs a program. No shell interprets the words.
    pub fn run_command(self, words: &[impl AsRef<str>]) -> Result<Outcome> {
        let command = root_filesystem::quote(words.iter().map(AsRef::as_ref))?;
        self.run_script(&format!("exec {command}\n"))
    }

    /// Boots and connects a shell to this process's standard input and output.
    pub fn run_shell(self) -> Result<Outcome> {
        self.boot(None)
    }

    fn request(mut self, source: Source, load: bool) -> Self {
        self.modules.push(ModuleRequest { source, load });
        self
    }

    fn boot(mut self, script: Option<&str>) -> Result<Outcome> {
        let folder = tempfile::Builder::new().prefix("elfsplit-guest-").tempdir();
        let folder = folder.at(&std::env::temp_dir())?;
        let initramfs = folder.path().join("initramfs");
        let size = root_filesystem::write(&self, script, &initramfs)?;
        // While it unpacks, the kernel holds the archive and the files, in at most half its memory.
        let is_mips = self.kernel.architecture().is_mips();
        self.machine.memory_mib.get_or_insert(if is_mips { 256 } else { 1024 + 3 * (size >> 20) });
        self.machine.initramfs = Some(initramfs);
        self.machine.interactive = script.is_none();
        self.machine.kvm =
            !is_mips && !self.machine.count_instructions && accelerator::use_kvm(self.kernel)?;
        let qemu = self.machine.start(self.kernel.image(), folder.path())?;
        monitor::watch(qemu, folder, &mut self)
    }
}
