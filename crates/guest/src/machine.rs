//! The virtual hardware, and the options that make QEMU provide it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Architecture;
use crate::error::{At, Error, Result};
use crate::mouse::Mouse;
use crate::qemu::Qemu;
use crate::tool::Tool;

/// The serial ports from `ttyS0` on, and their interrupts. ISA interrupts cannot be shared.
pub(crate) const PORTS: [(&str, u8); 4] =
    [("log", 4), ("stdout", 3), ("stderr", 6), ("reports", 7)];

/// How many of them are on the Malta board. The last is a PCI card.
const MALTA_PORTS: usize = 3;

const KERNEL_ARGS: &str = "console=ttyS0,115200 ignore_loglevel printk.devkmsg=on panic=-1";

/// QEMU cuts Malta's command line at 255 bytes, of which it takes up to 46 for the initramfs.
const MALTA_ARGS_LIMIT: usize = 208;

/// The virtual hardware.
pub(crate) struct Machine {
    pub architecture: Architecture,
    pub cpus: u32,
    pub cpu_model: Option<String>,
    pub memory_mib: Option<u64>,
    pub kernel_args: Vec<String>,
    pub initramfs: Option<PathBuf>,
    pub disks: Vec<PathBuf>,
    pub usb_disks: Vec<PathBuf>,
    pub nic_pairs: Vec<String>,
    pub sound_cards: Vec<(String, PathBuf)>,
    pub mouse: bool,
    pub count_instructions: bool,
    pub interactive: bool,
    pub kvm: bool,
}

impl Machine {
    pub fn new(architecture: Architecture) -> Self {
        Machine {
            architecture,
            cpus: if architecture.is_mips() { 1 } else { 2 },
            cpu_model: None,
            memory_mib: None,
            kernel_args: Vec::new(),
            initramfs: None,
            disks: Vec::new(),
            usb_disks: Vec::new(),
            nic_pairs: Vec::new(),
            sound_cards: Vec::new(),
            mouse: false,
            count_instructions: false,
            interactive: false,
            kvm: false,
        }
    }

    /// Starts QEMU, which writes its ports to files in `folder`.
    pub fn start(&self, image: &Path, folder: &Path) -> Result<Qemu> {
        // With two threads of a 34Kf, even Debian's own kernel dies as it boots.
        if self.architecture.is_mips() && self.cpus > 1 {
            return Err(Error::BadSetting(format!("a MIPS guest has 1 CPU, not {}", self.cpus)));
        }
        let mut command = Command::new(Tool::SETPRIV.path()?);
        // QEMU dies with this thread, even if that is killed. TERM lets it restore the terminal.
        command.args(["--pdeathsig", "TERM"]).arg(self.architecture.qemu().path()?);
        let board = if self.architecture.is_mips() { "malta" } else { "q35" };
        command.args(["-machine", board, "-nodefaults", "-no-user-config", "-no-reboot"]);
        command.args(["-display", "none", "-nic", "none", "-kernel"]).arg(image);
        if let Some(initramfs) = &self.initramfs {
            command.arg("-initrd").arg(initramfs);
        }
        self.add_processors(&mut command);
        command.arg("-append").arg(self.command_line()?);
        self.add_ports(&mut command, folder);
        self.add_disks(&mut command)?;
        self.add_nics(&mut command);
        self.add_sound_cards(&mut command);
        let mouse = self.mouse.then(|| Mouse::attach(&mut command, folder)).transpose()?;

        let terminal = || if self.interactive { Stdio::inherit() } else { Stdio::null() };
        command.stdin(terminal()).stdout(terminal());
        Qemu::spawn(self.architecture.qemu(), command, folder, mouse)
    }

    fn add_processors(&self, command: &mut Command) {
        // With a thread per CPU, QEMU 7.2 can run a stale translation of code that another CPU
        // has patched, and even a stock kernel then dies on an int3 that is no longer there.
        // It translates a module anew after each move, and goes through all those translations for
        // each later write to their page. A small cache keeps that from stalling the guest.
        let accelerator = if self.kvm { "kvm" } else { "tcg,thread=single,tb-size=64" };
        let usual = if self.architecture.is_mips() { "24Kf" } else { "max" };
        command.args(["-accel", accelerator, "-cpu", self.cpu_model.as_deref().unwrap_or(usual)]);
        command.arg("-m").arg(self.memory_mib.unwrap_or(512).to_string());
        if self.count_instructions {
            let shift = self.architecture.nanoseconds_per_instruction().ilog2();
            command.args([
                "-smp",
                "1",
                "-icount",
                &format!("shift={shift},sleep=off"),
                "-seed",
                "1",
            ]);
            command.args(["-rtc", "base=2024-01-01,clock=vm"]);
        } else {
            command.arg("-smp").arg(self.cpus.to_string());
        }
    }

    fn command_line(&self) -> Result<String> {
        let mut words = vec![KERNEL_ARGS];
        if !self.architecture.is_mips() {
            // A busy host makes the timer look broken.
            words.push("no_timer_check");
        }
        if self.count_instructions {
            words.push("nokaslr");
            // QEMU 7.2 can hang for good when a MIPS CPU sleeps and the clock skips ahead.
            words.extend(self.architecture.is_mips().then_some("nowait"));
        }
        words.extend(self.kernel_args.iter().map(String::as_str));
        let line = words.join(" ");
        if self.architecture.is_mips() && line.len() > MALTA_ARGS_LIMIT {
            return Err(Error::BadSetting(format!(
                "the kernel's command line has {} bytes, and Malta takes {MALTA_ARGS_LIMIT}",
                line.len()
            )));
        }
        Ok(line)
    }

    fn add_ports(&self, command: &mut Command, folder: &Path) {
        for (index, (name, irq)) in PORTS.into_iter().enumerate() {
            command.arg("-chardev").arg(if self.interactive && name == "stdout" {
                format!("stdio,id={name},signal=off")
            } else {
                format!("file,id={name},path={}", escape(folder.join(name).display()))
            });
            let (option, port) = match self.architecture.is_mips() {
                false => ("-device", format!("isa-serial,chardev={name},index={index},irq={irq}")),
                true if index < MALTA_PORTS => ("-serial", format!("chardev:{name}")),
                true => ("-device", format!("pci-serial,chardev={name}")),
            };
            command.arg(option).arg(port);
        }
    }

    /// The disks are namespaces of one controller, and `disk.sh` knows them by their IDs.
    fn add_disks(&self, command: &mut Command) -> Result<()> {
        if !self.disks.is_empty() {
            command.args(["-device", "nvme,serial=elfsplit"]);
        }
        for (number, image) in (1..).zip(&self.disks) {
            add_drive(command, &format!("disk{number}"), image)?;
            command
                .arg("-device")
                .arg(format!("nvme-ns,drive=disk{number},nsid={number},shared=off"));
        }
        if !self.usb_disks.is_empty() {
            command.args(["-device", "qemu-xhci"]);
        }
        for (number, image) in (1..).zip(&self.usb_disks) {
            add_drive(command, &format!("stick{number}"), image)?;
            command.arg("-device").arg(format!("usb-storage,drive=stick{number}"));
        }
        Ok(())
    }

    fn add_sound_cards(&self, command: &mut Command) {
        for (index, (model, recording)) in self.sound_cards.iter().enumerate() {
            let path = escape(recording.display());
            command
                .arg("-audiodev")
                .arg(format!("wav,id=sound{index},out.frequency=48000,path={path}"));
            command.arg("-device").arg(format!("{},audiodev=sound{index}", escape(model)));
        }
    }

    fn add_nics(&self, command: &mut Command) {
        for (hub, model) in self.nic_pairs.iter().enumerate() {
            for id in [format!("hub{hub}a"), format!("hub{hub}b")] {
                command.arg("-netdev").arg(format!("hubport,id={id},hubid={hub}"));
                command.arg("-device").arg(format!("{},netdev={id},romfile=", escape(model)));
            }
        }
    }
}

fn add_drive(command: &mut Command, id: &str, image: &Path) -> Result<()> {
    let file = escape(image.canonicalize().at(image)?.display());
    command.arg("-drive").arg(format!("if=none,id={id},format=raw,cache=unsafe,file={file}"));
    Ok(())
}

/// In QEMU's options a comma is written twice.
pub(crate) fn escape(value: impl ToString) -> String {
    value.to_string().replace(',', ",,")
}
