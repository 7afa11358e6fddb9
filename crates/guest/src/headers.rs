//! Finds or fetches the folder that modules are built against.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Kernel;
use crate::apt::{self, Index};
use crate::error::{At, Result};

impl Kernel {
    /// The folder for `make -C`: the kernel's own if it has one, or else Debian's, downloaded.
    pub fn headers(&self) -> Result<PathBuf> {
        let package = format!("linux-headers-{}", self.release());
        let within = Path::new("usr/src").join(&package);
        let own = [self.root().to_owned(), self.root().join(&within)];
        if let Some(folder) = own.into_iter().find(|folder| is_usable(folder)) {
            return Ok(folder);
        }
        let root = self.cache.entry(&format!("headers/{}", self.release()), |folder| {
            let index = Index::of_release(self.release());
            for part in apt::dependencies(&self.cache, index, &package)? {
                if part.starts_with("linux-headers-") {
                    apt::unpack(&self.cache, index, &part, folder)?;
                } else if part.starts_with("linux-kbuild-") {
                    // Its programs run here, whatever they build for.
                    apt::unpack(&self.cache, Index::Host, &part, folder)?;
                }
            }
            apt::unpack(&self.cache, index, &package, folder)?;
            make_relocatable(&folder.join(&within).join("Makefile"))
        })?;
        Ok(root.join(within))
    }
}

/// Debian's top Makefile includes the common one by its installed path, which may not exist.
fn is_usable(folder: &Path) -> bool {
    fs::read_to_string(folder.join("Makefile")).is_ok_and(|makefile| {
        let mut included = makefile.lines().filter_map(|line| line.strip_prefix("include "));
        included.all(|path| !path.starts_with('/') || Path::new(path).exists())
    })
}

fn make_relocatable(makefile: &Path) -> Result<()> {
    let text = fs::read_to_string(makefile).at(makefile)?;
    let beside = "$(realpath $(dir $(lastword $(MAKEFILE_LIST)))..)/";
    fs::write(makefile, text.replace("/usr/src/", beside)).at(makefile)
}
