//! The `elfsplit.ko` of an installed kernel, without which no rewritten module loads.

use std::collections::HashSet;
use std::path::Path;

use ::rewrite::runtime::MODULE;
use anyhow::{Context, Result, ensure};
use elfmodel::container::strip_signature;
use elfmodel::elf::{Object, Place};

use super::hooks;
use super::tree::Tree;
use crate::cli::files;

/// What rewritten modules can import.
pub enum Runtime {
    /// A split kernel has it all.
    BuiltIn,
    Module(HashSet<String>),
}

impl Runtime {
    /// Fails unless the kernel will be able to load it. `path` is its file, if it has one.
    pub fn open(tree: &Tree, path: Option<&Path>) -> Result<Self> {
        if tree.built_in().iter().any(|it| guest::module_name(it).as_deref() == Some(MODULE)) {
            return Ok(Self::BuiltIn);
        }
        let path = path.with_context(|| {
            format!(
                "elfsplit.ko is missing; install the kernel's headers, and run `dkms install {} -k {}`",
                hooks::DKMS_NAME,
                tree.release
            )
        })?;
        let path = tree.folder.join(path);
        let bytes = files::read_module(&path)?;
        let check = || {
            check_release(tree, &bytes)?;
            if let Some(why) = tree.demand_for_signatures() {
                ensure!(strip_signature(&bytes).is_some(), "has no signature, which {why} demands");
            }
            symbols(&bytes, |place| place != Place::Undefined)
        };
        Ok(Self::Module(check().with_context(|| path.display().to_string())?))
    }

    /// Fails if a rewritten module imports what this `elfsplit.ko` does not have.
    pub fn check_serves(&self, module: &[u8]) -> Result<()> {
        if let Self::Module(defined) = self {
            let imports = symbols(module, |place| place == Place::Undefined)?;
            if let Some(name) = imports.difference(defined).min() {
                anyhow::bail!(
                    "needs {name}, which elfsplit.ko lacks; install {}",
                    hooks::DKMS_NAME
                );
            }
        }
        Ok(())
    }
}

/// Fails unless a module was built for this kernel.
fn check_release(tree: &Tree, module: &[u8]) -> Result<()> {
    let release = elfsplit::kernel_release(module)?.context("not a module")?;
    ensure!(release == tree.release, "built for the kernel {release}");
    Ok(())
}

fn symbols(module: &[u8], is_wanted: impl Fn(Place) -> bool) -> Result<HashSet<String>> {
    let object = Object::read(strip_signature(module).unwrap_or(module))?;
    let ours = object.symbols.iter().filter(|symbol| symbol.name.starts_with("__elfsplit_"));
    Ok(ours.filter(|symbol| is_wanted(symbol.place)).map(|it| it.name.to_string()).collect())
}
