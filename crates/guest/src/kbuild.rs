//! Builds modules outside the kernel's tree, and outside their own.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use walkdir::WalkDir;

use crate::cache::content_key;
use crate::error::{At, Error, Result};
use crate::litter::is_build_litter;
use crate::tool::Tool;
use crate::{Kernel, Notice};

/// The name and the bytes of each file in `kmod/`.
pub const KMOD_SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/kmod_sources.rs"));

impl Kernel {
    /// Builds a copy of the Kbuild folder `sources`, and returns the folder with the `.ko` files.
    ///
    /// The same sources are built once per kernel.
    pub fn build_modules(&self, sources: &Path) -> Result<PathBuf> {
        let mut files = Vec::new();
        let walk = WalkDir::new(sources).min_depth(1).follow_links(true).sort_by_file_name();
        for entry in
            walk.into_iter().filter_entry(|e| !is_build_litter(&e.file_name().to_string_lossy()))
        {
            let path = entry.at(sources)?.into_path();
            if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(sources)) {
                files.push((name.to_owned(), fs::read(&path).at(&path)?));
            }
        }
        if !["Kbuild", "Makefile"].iter().any(|name| sources.join(name).is_file()) {
            return Err(Error::bad_input(sources, "has neither a Kbuild nor a Makefile"));
        }
        self.build(&sources.file_name().unwrap_or_default().to_string_lossy(), &files)
    }

    /// Builds `elfsplit.ko` from the sources that were compiled into this crate.
    pub fn elfsplit_module(&self) -> Result<PathBuf> {
        let files: Vec<_> = KMOD_SOURCES
            .iter()
            .map(|(name, bytes)| (PathBuf::from(name), bytes.to_vec()))
            .collect();
        Ok(self.build("elfsplit.ko", &files)?.join("elfsplit.ko"))
    }

    fn build(&self, module: &str, files: &[(PathBuf, Vec<u8>)]) -> Result<PathBuf> {
        let headers = self.headers()?;
        // A build folder keeps its release when it is configured and built again.
        let configuration = [".config", "Module.symvers"]
            .map(|name| fs::read(headers.join(name)).unwrap_or_default());
        // A module's BTF goes by the numbers of the kernel's types, which each link gives anew.
        let has_btf =
            String::from_utf8_lossy(&configuration[0]).contains("CONFIG_DEBUG_INFO_BTF_MODULES=y");
        let link = fs::metadata(self.root().join("vmlinux")).and_then(|file| file.modified());
        let link = link.ok().filter(|_| has_btf).map(|time| format!("{time:?}").into_bytes());
        let sources = files.iter().flat_map(|(name, bytes)| [name.as_os_str().as_bytes(), bytes]);
        let key = content_key(sources.chain(configuration.iter().chain(&link).map(Vec::as_slice)));

        self.cache.entry(&format!("builds/{}-{key}", self.release()), |folder| {
            self.architecture().check_cross_compiler()?;
            self.cache
                .notify(Notice::Building { module: module.into(), release: self.release().into() });
            for (name, bytes) in files {
                let path = folder.join(name);
                fs::create_dir_all(path.parent().unwrap_or(folder)).at(&path)?;
                fs::write(&path, bytes).at(&path)?;
            }
            kbuild(&headers, |make| {
                make.args(self.architecture().make_arguments());
                make.arg(format!("M={}", folder.display())).arg("modules")
            })
        })
    }
}

/// Runs the kernel's Makefile in `tree`, on all cores.
pub(crate) fn kbuild(
    tree: &Path,
    arrange: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<()> {
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    // The flags of a make that started this program are not meant for Kbuild.
    Tool::MAKE
        .run(|make| {
            arrange(make.env_remove("MAKEFLAGS").arg("-C").arg(tree).arg(format!("-j{jobs}")))
        })
        .map(drop)
}
