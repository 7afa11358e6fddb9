//! Isolates modules for a guest.

use std::path::{Path, PathBuf};
use std::process::Command;

use guest::{Kernel, Outcome};
use tempfile::TempDir;

use crate::{elfsplit_binary, module_of, run_on_host, scratch_folder};

/// A folder for [`guest::Guest::overlay`] with these files, isolated with these further arguments.
pub fn isolate(kernel: &Kernel, files: &[PathBuf], arguments: &[&Path]) -> TempDir {
    let folder = scratch_folder();
    let mut command = Command::new(elfsplit_binary());
    command.arg("isolate").args(files).args(arguments).arg("--kernel").arg(kernel.root());
    run_on_host(command.arg("--out-dir").arg(folder.path()));
    folder
}

/// The same for modules of the kernel, which then enforce the shipped annotations.
pub fn isolated_modules(kernel: &Kernel, names: &[&str]) -> TempDir {
    isolate(kernel, &names.iter().map(|name| module_of(kernel, name)).collect::<Vec<_>>(), &[])
}

/// Fails unless nothing was stopped, and the script has shown each module as enforcing: it runs
/// `grep ^isolated /sys/kernel/split/status >&2` while they are loaded.
#[track_caller]
pub fn assert_no_violation(outcome: &Outcome, names: &[&str]) {
    assert_eq!(outcome.log.lines().find(|line| line.contains(" violation at ")), None);
    for name in names {
        let start = format!("isolated {name}: mode=enforce ");
        let is_clean = |line: &str| line.starts_with(&start) && line.ends_with(" violations=0");
        assert!(outcome.stderr.lines().any(is_clean), "{name}: {}", outcome.stderr);
    }
}
