//! Rewrites modules for a guest.

use std::fs;

use elfsplit::SplitOptions;
use guest::{Kernel, Module, ModuleSet};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::{OrFail, scratch_folder};

/// What to do to a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    /// Nothing.
    Stock,
    /// Lift it and write it, with no pass.
    Relift,
    /// Split it, with every hardening and a fixed seed.
    Split,
}

impl Rewrite {
    /// The rewritten ELF file.
    pub fn apply(self, module: &Module) -> Vec<u8> {
        let bytes = module.bytes();
        let rewritten = match self {
            Rewrite::Stock => return bytes.to_vec(),
            Rewrite::Relift => elfsplit::relift(bytes),
            Rewrite::Split => {
                elfsplit::split(bytes, &SplitOptions { seed: Some(1), ..Default::default() })
            }
        };
        rewritten.map_err(|cause| format!("{}: {cause}", module.path().display())).or_fail().bytes
    }
}

/// A folder for [`guest::Guest::overlay`]: these modules of the kernel and all that they need,
/// rewritten, each as `NAME.ko`.
pub fn rewritten_modules(kernel: &Kernel, names: &[&str], rewrite: Rewrite) -> TempDir {
    let mut modules = ModuleSet::new(kernel).or_fail();
    for name in names {
        modules.add(name).or_fail();
    }
    let folder = scratch_folder();
    modules.iter().collect::<Vec<_>>().par_iter().for_each(|module| {
        let path = folder.path().join(format!("{}.ko", module.name()));
        fs::write(path, rewrite.apply(module)).or_fail();
    });
    folder
}
