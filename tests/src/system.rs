//! A scratch root that stands for a machine with Debian's kernels, for depmod and the kernel hooks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use guest::Kernel;
use tempfile::TempDir;

use crate::{OrFail, elfsplit_binary, run_on_host, scratch_folder};

/// The root. No command that it runs looks at the host's modules or configuration.
pub struct System(TempDir);

impl System {
    /// One with no kernel, in which `elfsplit upgrades enable` has run.
    pub fn enabled() -> System {
        let system = System(scratch_folder());
        fs::create_dir_all(system.path("etc/depmod.d")).or_fail();
        run_on_host(&mut system.upgrades(&["enable"]));
        system
    }

    /// A path below the root.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().canonicalize().or_fail().join(path)
    }

    /// A path in a kernel's folder of modules.
    pub fn modules(&self, kernel: &Kernel, path: &str) -> PathBuf {
        self.path("lib/modules").join(kernel.release()).join(path)
    }

    /// Writes a file below the root, and the folders that it needs.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).or_fail();
        fs::write(path, bytes).or_fail();
    }

    /// Does what a kernel's package does before its hooks run, with only these modules.
    pub fn unpack(&self, kernel: &Kernel, names: &[&str]) {
        let folder = kernel.modules().ancestors().find(|it| it.join("modules.order").exists());
        let (folder, files) = (folder.unwrap(), kernel.modules_by_name().or_fail());
        let lists = ["modules.order", "modules.builtin"].map(|name| folder.join(name));
        for file in names.iter().map(|name| &files[*name]).chain(&lists) {
            let copy = self.modules(kernel, "").join(file.strip_prefix(folder).or_fail());
            self.write(copy, fs::read(file).or_fail());
        }
        self.depmod(kernel);
    }

    /// Runs depmod.
    pub fn depmod(&self, kernel: &Kernel) {
        let mut depmod = Command::new("depmod");
        depmod.arg("-b").arg(self.path("")).arg("-C").arg(self.path("etc/depmod.d"));
        run_on_host(depmod.arg(kernel.release()));
    }

    /// `elfsplit upgrades` with these arguments.
    pub fn upgrades(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(elfsplit_binary());
        command.arg("upgrades").arg("--root").arg(self.path("")).args(arguments);
        command
    }

    /// Runs the hooks of an event as a kernel's package does, and returns their messages.
    #[track_caller]
    pub fn run_hooks(&self, event: &str, kernel: &Kernel) -> String {
        let mut hooks = Command::new("run-parts");
        hooks.args(["--exit-on-error", "--arg", kernel.release(), "--arg", "/boot/vmlinuz"]);
        let output = hooks.arg(self.path(format!("etc/kernel/{event}.d"))).output().or_fail();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{said}");
        said
    }

    /// The files that modprobe would load for a name, in order, from the kernel's folder.
    pub fn would_load(&self, kernel: &Kernel, name: &str) -> Vec<String> {
        let mut modprobe = Command::new("modprobe");
        modprobe.args(["--show-depends", "-C", "/dev/null", "-S", kernel.release(), "-d"]);
        let lines = run_on_host(modprobe.arg(self.path("")).arg(name));
        let folder = format!("/{}/", kernel.release());
        let file = |line: &str| line.split_once(&folder).unwrap().1.trim().to_owned();
        lines.lines().map(file).collect()
    }

    /// The bytes of every file below a folder, and none for each folder.
    pub fn snapshot(&self, folder: impl AsRef<Path>) -> BTreeMap<String, Option<Vec<u8>>> {
        let paths = run_on_host(Command::new("find").arg(self.path(folder)));
        paths.lines().map(|path| (path.to_owned(), fs::read(path).ok())).collect()
    }
}
