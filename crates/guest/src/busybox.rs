//! The guest's user space.

use std::fs;
use std::path::{Path, PathBuf};

use crate::apt::{self, Index};
use crate::error::{At, Result};
use crate::kbuild::kbuild;
use crate::{Architecture, Cache, Notice};

/// A static busybox for this architecture.
pub(crate) fn program(cache: &Cache, architecture: Architecture) -> Result<PathBuf> {
    let fetch = |entry, index| {
        cache.entry(entry, |folder| apt::unpack(cache, index, "busybox-static", folder))
    };
    let root = match architecture {
        Architecture::X86_64 => fetch("busybox/amd64", Index::Host)?,
        Architecture::MipsLittle => fetch("busybox/mipsel", Index::Mipsel)?,
        // Debian 12 has no big-endian MIPS port.
        Architecture::MipsBig => {
            cache.entry("busybox/mips", |folder| build(cache, architecture, folder))?
        }
    };
    let merged = root.join("usr/bin/busybox");
    Ok(if merged.exists() { merged } else { root.join("bin/busybox") })
}

/// Builds `bin/busybox` from Debian's source, with the configuration of its `busybox-static`.
fn build(cache: &Cache, architecture: Architecture, folder: &Path) -> Result<()> {
    architecture.check_cross_compiler()?;
    let tree = folder.join("source");
    apt::unpack_source(cache, "busybox", &tree)?;
    let release = architecture.to_string();
    cache.notify(Notice::Building { module: "busybox".into(), release });
    let config = tree.join("debian/config/pkg/static");
    fs::copy(&config, tree.join(".config")).at(&config)?;
    for target in ["oldconfig", "busybox"] {
        kbuild(&tree, |make| make.args(architecture.make_arguments()).arg(target))?;
    }
    fs::create_dir(folder.join("bin")).at(folder)?;
    fs::rename(tree.join("busybox"), folder.join("bin/busybox")).at(&tree)?;
    fs::remove_dir_all(&tree).at(&tree)
}
