//! The folder of one installed kernel's modules, and depmod's view of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use guest::{module_files, module_name};

use super::copies;
use crate::cli::kernel_root;

/// Where the kernels are, below the root.
pub const MODULES: &str = "lib/modules";
const DEPMOD_FOLDERS: [&str; 5] = ["etc", "run", "usr/local/lib", "usr/lib", "lib"];

/// `ROOT/lib/modules/RELEASE`. The paths of its modules are relative to it.
pub struct Tree {
    pub root: PathBuf,
    pub release: String,
    pub folder: PathBuf,
}

impl Tree {
    /// Those of these releases, or else all.
    pub fn open_all(root: &Path, releases: &[String]) -> Result<Vec<Tree>> {
        let mut releases = releases.to_vec();
        if releases.is_empty() && root.join(MODULES).exists() {
            for entry in root.join(MODULES).read_dir().context(MODULES)? {
                let entry = entry.context(MODULES)?;
                releases
                    .extend(entry.file_name().into_string().ok().filter(|_| entry.path().is_dir()));
            }
            releases.sort();
        }
        releases.into_iter().map(|release| Tree::open(root, release)).collect()
    }

    fn open(root: &Path, release: String) -> Result<Tree> {
        let folder = root.join(MODULES).join(&release);
        ensure!(
            folder.file_name().is_some_and(|name| *name == *release) && folder.is_dir(),
            "{}: no such kernel; give a release as `uname -r` prints it",
            folder.display()
        );
        ensure!(
            folder.canonicalize().is_ok_and(|real| real.starts_with(root)),
            "{}: a link leads out of the root",
            folder.display()
        );
        Ok(Tree { root: root.to_owned(), release, folder })
    }

    /// Headers alone make the folder too, and a removed kernel may leave it behind.
    pub fn has_kernel(&self) -> bool {
        self.folder.join("modules.order").exists()
    }

    /// Every module but the rewritten copies, by name. DKMS may have added a second of one name.
    pub fn originals(&self) -> Result<BTreeMap<String, Vec<PathBuf>>> {
        let mut modules = BTreeMap::<_, Vec<_>>::new();
        for path in module_files(&self.folder)? {
            let path = path.strip_prefix(&self.folder)?;
            if let Some(name) = module_name(path).filter(|_| !path.starts_with(copies::FOLDER)) {
                modules.entry(name).or_default().push(path.to_owned());
            }
        }
        Ok(modules)
    }

    /// The paths that the modules which are part of the kernel's image would have.
    pub fn built_in(&self) -> Vec<PathBuf> {
        let list = fs::read_to_string(self.folder.join("modules.builtin")).unwrap_or_default();
        list.lines().map(PathBuf::from).collect()
    }

    /// The file that modprobe loads for each name, as of the last depmod.
    pub fn in_force(&self) -> Result<BTreeMap<String, PathBuf>> {
        let path = self.folder.join("modules.dep");
        let list = fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        let paths = list.lines().filter_map(|line| Some(PathBuf::from(line.split_once(':')?.0)));
        Ok(paths.filter_map(|path| Some((module_name(&path)?, path))).collect())
    }

    /// The text of the kernel's configuration.
    pub fn config(&self) -> String {
        kernel_root::config(&self.root, &self.release)
    }

    /// Why the kernel will load only signed modules. It is taken to boot as the running one did.
    pub fn demand_for_signatures(&self) -> Option<&'static str> {
        let state = |path: &str| fs::read_to_string(self.root.join(path)).unwrap_or_default();
        let lockdown = state("sys/kernel/security/lockdown");
        if kernel_root::setting(&self.config(), "CONFIG_MODULE_SIG_FORCE") == Some("y") {
            Some("CONFIG_MODULE_SIG_FORCE")
        } else if state("sys/module/module/parameters/sig_enforce").trim() == "Y" {
            Some("module.sig_enforce")
        } else {
            (lockdown.contains('[') && !lockdown.contains("[none]")).then_some("lockdown")
        }
    }

    /// Makes modprobe see what is in the folder now.
    pub fn depmod(&self) -> Result<()> {
        let mut command = depmod();
        if self.root != Path::new("/") {
            command.arg("-b").arg(&self.root);
            for folder in DEPMOD_FOLDERS {
                command.arg("-C").arg(self.root.join(folder).join("depmod.d"));
            }
        }
        run(command.args(["-a", "--", &self.release]))
    }
}

/// Fails now if [`Tree::depmod`] would fail later, for want of the program.
pub fn check_depmod() -> Result<()> {
    run(depmod().arg("--version"))
}

fn depmod() -> Command {
    let mut path = env::var_os("PATH").unwrap_or("/usr/bin".into());
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("depmod");
    command.env("PATH", path).stdin(Stdio::null());
    command
}

fn run(depmod: &mut Command) -> Result<()> {
    let output = depmod.output().context("cannot run depmod, from the package kmod")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "depmod failed: {}", complaint.trim_end());
    Ok(())
}
