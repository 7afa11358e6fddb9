//! `elfsplit upgrades`: keeps rewritten copies of chosen modules for every installed kernel.

mod apply;
mod config;
mod copies;
mod hooks;
mod rewrite;
mod runtime;
mod tree;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::{complain, count, printable, printable_lines};
use config::Config;
use copies::Copies;
use tree::Tree;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Work on the system in this folder
    #[arg(long, value_name = "DIR", default_value = "/", global = true)]
    root: PathBuf,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the kernel hooks, /etc/elfsplit.conf and the sources of elfsplit.ko for DKMS
    Enable,
    /// Rewrite the modules that /etc/elfsplit.conf chooses into updates/, and run depmod
    Apply(Kernels),
    /// Remove the copies that apply made, and run depmod
    Undo(Kernels),
    /// Undo for every kernel, and remove the hooks
    Disable,
}

#[derive(Default, clap::Args)]
struct Kernels {
    /// Kernels, as `uname -r` prints them [default: all that are installed]
    #[arg(value_name = "RELEASE")]
    releases: Vec<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let root = args.root.canonicalize().with_context(|| args.root.display().to_string())?;
    let mut problems = Vec::new();
    match args.action {
        Action::Enable => hooks::enable(&root)?,
        Action::Apply(kernels) => apply(&root, &kernels, &mut problems)?,
        Action::Undo(kernels) => undo(&root, &kernels, &mut problems)?,
        Action::Disable => {
            undo(&root, &Kernels::default(), &mut problems)?;
            if problems.is_empty() {
                hooks::disable(&root)?;
            }
        }
    }
    problems.iter().for_each(complain);
    Ok(if problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn apply(root: &Path, kernels: &Kernels, problems: &mut Vec<anyhow::Error>) -> Result<()> {
    let config = Config::read(root).map_err(|problem| problems.push(problem)).ok();
    let mut trees = Tree::open_all(root, &kernels.releases)?;
    trees.retain(|tree| !kernels.releases.is_empty() || tree.has_kernel());
    ensure!(!trees.is_empty(), "{}: no kernel here", root.join(tree::MODULES).display());
    for tree in &trees {
        let mut own = Vec::new();
        let applied = config.as_ref().map(|config| apply::apply(tree, config, &mut own));
        if !matches!(applied, Some(Ok(()))) {
            own.extend(applied.and_then(Result::err));
            own.extend(apply::drop_outdated(tree).err());
        }
        problems.extend(own.into_iter().map(|problem| problem.context(tree.release.clone())));
    }
    Ok(())
}

fn undo(root: &Path, kernels: &Kernels, problems: &mut Vec<anyhow::Error>) -> Result<()> {
    for tree in &Tree::open_all(root, &kernels.releases)? {
        let undo = || {
            let mut copies = Copies::read(tree)?;
            let number = copies.list().len();
            copies.keep_only(Vec::new())?;
            announce(tree, &format!("removed {}", count(number, "rewritten module")), number > 0)
        };
        problems.extend(undo().with_context(|| tree.release.clone()).err());
    }
    Ok(())
}

/// Says what was done to a kernel's modules. An initramfs has copies of its own.
fn announce(tree: &Tree, done: &str, has_changed: bool) -> Result<()> {
    let (release, mut out) = (printable(&tree.release), io::stdout());
    writeln!(out, "{release}: {}", printable_lines(done))?;
    if has_changed && tree.root.join(format!("boot/initrd.img-{}", tree.release)).exists() {
        writeln!(
            out,
            "{release}: its initramfs follows at the next `update-initramfs -u -k {release}`"
        )?;
    }
    Ok(())
}

/// Removes a file, if it is there.
fn remove(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("{}: cannot remove", path.display())),
    }
}

/// Removes a folder, unless it holds what others put there.
fn remove_if_empty(folder: &Path) {
    let _ = std::fs::remove_dir(folder);
}
