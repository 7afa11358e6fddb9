//! What is worked out once from all the modules of a kernel, and then cached.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rayon::prelude::*;

use crate::cache::content_key;
use crate::error::{At, Result};
use crate::module::{canonical_name, read_decompressed};
use crate::{Kernel, Module, Notice, module_files, module_name};

impl Kernel {
    /// The file of each of the kernel's modules, by the name that `lsmod` shows.
    pub fn modules_by_name(&self) -> Result<BTreeMap<String, PathBuf>> {
        let files = module_files(self.modules())?.into_iter();
        Ok(files.filter_map(|path| Some((module_name(&path)?, path))).collect())
    }

    /// A folder with the same tree as [`Kernel::modules`], in which every module is a plain `.ko`.
    pub fn uncompressed_modules(&self) -> Result<PathBuf> {
        let files = module_files(self.modules())?;
        let is_plain = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "ko");
        if files.iter().all(is_plain) {
            return Ok(self.modules().to_owned());
        }
        self.cache.entry(&format!("uncompressed/{}", self.key_of(&files)?), |folder| {
            self.cache.notify(Notice::DecompressingModules(self.release().into()));
            files.par_iter().try_for_each(|file| {
                let mut copy = folder.join(file.strip_prefix(self.modules()).unwrap_or(file));
                if !is_plain(file) {
                    copy.set_extension("");
                }
                fs::create_dir_all(copy.parent().unwrap_or(folder)).at(&copy)?;
                fs::write(&copy, read_decompressed(file)?).at(&copy)
            })
        })
    }

    /// The modules that answer to each alias. Device patterns are left out: nothing depends on one.
    pub(crate) fn modules_by_alias(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let files = module_files(self.modules())?;
        let table = self.cache.text(&format!("aliases/{}", self.key_of(&files)?), || {
            self.cache.notify(Notice::IndexingModules(self.release().into()));
            let rows = files.par_iter().map(|file| {
                let module = Module::read(file)?;
                let aliases = module.aliases().filter(|alias| !alias.contains('*'));
                Ok(aliases.map(|alias| format!("{alias} {}\n", module.name())).collect::<String>())
            });
            rows.collect()
        })?;
        let mut modules = BTreeMap::<_, Vec<_>>::new();
        for (alias, name) in table.lines().filter_map(|row| row.rsplit_once(' ')) {
            modules.entry(canonical_name(alias)).or_default().push(name.to_owned());
        }
        Ok(modules)
    }

    /// Changes when a module does, as those in a build folder will.
    fn key_of(&self, files: &[PathBuf]) -> Result<String> {
        let stamps = files.iter().map(|file| {
            let status = fs::metadata(file).at(file)?;
            Ok(format!("{file:?} {} {} {}", status.len(), status.mtime(), status.mtime_nsec()))
        });
        Ok(format!("{}-{}", self.release(), content_key(stamps.collect::<Result<Vec<_>>>()?)))
    }
}
