//! The rewritten copies in `updates/elfsplit/`, and the record that tells them from others' files.
//!
//! A copy is on record before it is written, and until depmod has forgotten it. So whenever a run
//! is cut short, the next one finds all that it must remove.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::tree::{self, Tree};
use super::{remove, remove_if_empty};
use crate::cli::files;

/// Where they are, in the kernel's folder.
pub const FOLDER: &str = "updates/elfsplit";
const RECORD: &str = "copies.json";
const FORMAT: &str = "elfsplit-copies";

/// One copy. It has its original's file name.
#[derive(Clone, Serialize, Deserialize)]
pub struct ModuleCopy {
    pub original: PathBuf,
    /// Of the original's file, to tell when that has been replaced.
    pub crc32: u32,
}

impl ModuleCopy {
    /// Its path in the kernel's folder.
    pub fn path(&self) -> PathBuf {
        Path::new(FOLDER).join(self.original.file_name().unwrap_or_default())
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: String,
    version: u32,
    copies: Vec<ModuleCopy>,
}

/// The copies of one kernel.
pub struct Copies<'t> {
    tree: &'t Tree,
    on_record: BTreeMap<PathBuf, ModuleCopy>,
}

impl<'t> Copies<'t> {
    pub fn read(tree: &'t Tree) -> Result<Self> {
        let path = tree.folder.join(FOLDER).join(RECORD);
        let read = || -> Result<Vec<ModuleCopy>> {
            let record: Record = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(record.format == FORMAT && record.version == 1, "unknown format or version");
            Ok(record.copies)
        };
        let copies = read().with_context(|| {
            format!("{}: cannot read; remove its folder and run depmod", path.display())
        })?;
        Ok(Self { tree, on_record: by_path(copies) })
    }

    pub fn list(&self) -> Vec<ModuleCopy> {
        self.on_record.values().cloned().collect()
    }

    /// Fails if a file that is not on record stands where this copy would.
    pub fn check_free(&self, copy: &ModuleCopy) -> Result<()> {
        let path = self.tree.folder.join(copy.path());
        ensure!(
            self.on_record.contains_key(&copy.path()) || path.symlink_metadata().is_err(),
            "{}: not made by `elfsplit upgrades`, and so not replaced",
            path.display()
        );
        Ok(())
    }

    /// Puts on record the copies that are about to be written.
    pub fn reserve(&mut self, copies: &[ModuleCopy]) -> Result<()> {
        if copies.is_empty() {
            return Ok(());
        }
        tree::check_depmod()?;
        for copy in copies {
            self.on_record.entry(copy.path()).or_insert_with(|| copy.clone());
        }
        self.write_record()
    }

    /// Writes a reserved copy through to the disk: the next boot may need it.
    pub fn write(&self, copy: &ModuleCopy, module: Vec<u8>) -> Result<()> {
        let path = self.tree.folder.join(copy.path());
        files::write_module(&path, module.into())?;
        File::open(&path).and_then(|it| it.sync_all()).with_context(|| path.display().to_string())
    }

    /// Removes all other copies, and makes modprobe prefer these.
    pub fn keep_only(&mut self, copies: Vec<ModuleCopy>) -> Result<()> {
        if self.on_record.is_empty() {
            return Ok(());
        }
        tree::check_depmod()?;
        let kept = by_path(copies);
        for path in self.on_record.keys().filter(|path| !kept.contains_key(*path)) {
            remove(&self.tree.folder.join(path))?;
        }
        self.write_overrides(kept.values())?;
        self.tree.depmod()?;
        self.on_record = kept;
        self.write_record()
    }

    /// depmod prefers `updates/` to `kernel/`, but within `updates/` whichever it meets last.
    fn write_overrides<'c>(&self, copies: impl Iterator<Item = &'c ModuleCopy>) -> Result<()> {
        let path = self.tree.root.join(format!("etc/depmod.d/elfsplit-{}.conf", self.tree.release));
        let lines: String = copies
            .filter(|copy| !copy.original.starts_with("kernel"))
            .filter_map(|copy| Some(files::plain_name(&copy.original).file_stem()?.to_owned()))
            .map(|name| format!("override {} * {FOLDER}\n", name.display()))
            .collect();
        if lines.is_empty() {
            return remove(&path);
        }
        files::write_whole(&path, |file| write!(file, "# Written by `elfsplit upgrades`.\n{lines}"))
    }

    fn write_record(&self) -> Result<()> {
        let folder = self.tree.folder.join(FOLDER);
        if self.on_record.is_empty() {
            remove(&folder.join(RECORD))?;
            folder.ancestors().take(2).for_each(remove_if_empty);
            return Ok(());
        }
        let record = Record { format: FORMAT.into(), version: 1, copies: self.list() };
        let text = serde_json::to_string_pretty(&record)?;
        files::write_whole(&folder.join(RECORD), |file| {
            writeln!(file, "{text}")?;
            file.sync_all()
        })
    }
}

fn by_path(copies: Vec<ModuleCopy>) -> BTreeMap<PathBuf, ModuleCopy> {
    copies.into_iter().map(|copy| (copy.path(), copy)).collect()
}
