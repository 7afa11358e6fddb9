//! Rewrites modules for a guest.

use std::fs;

use elfsplit::{PicOptions, SplitOptions};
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
    /// Make it position-independent, to be placed once.
    Pic,
    /// Make it move while it runs, with or without encryption and fresh stacks.
    Rerandomize {
        /// Return addresses are encrypted.
        encrypt: bool,
        /// Entries get fresh stacks.
        stacks: bool,
    },
    /// Split it, and make that move with everything on.
    SplitAndRerandomize,
}

impl Rewrite {
    /// Moving, with everything on.
    pub const MOVING: Self = Self::Rerandomize { encrypt: true, stacks: true };

    /// The rewritten ELF file.
    pub fn apply(self, module: &Module) -> Vec<u8> {
        let rewritten = self.apply_to(module.bytes());
        rewritten.map_err(|cause| format!("{}: {cause}", module.path().display())).or_fail()
    }

    /// The same for the bytes of an uncompressed module.
    pub fn apply_to(self, bytes: &[u8]) -> elfsplit::Result<Vec<u8>> {
        let mut options = PicOptions::default();
        let rewritten = match self {
            Self::Stock => return Ok(bytes.to_vec()),
            Self::Relift => elfsplit::relift(bytes),
            Self::Split => {
                elfsplit::split(bytes, &SplitOptions { seed: Some(1), ..Default::default() })
            }
            Self::Pic => elfsplit::pic(bytes, &options),
            Self::Rerandomize { encrypt, stacks } => {
                let how = options.rerandomize.insert(Default::default());
                (how.encrypt, how.stacks) = (encrypt, stacks);
                elfsplit::pic(bytes, &options)
            }
            Self::SplitAndRerandomize => {
                return Self::MOVING.apply_to(&Self::Split.apply_to(bytes)?);
            }
        };
        Ok(rewritten?.bytes)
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
