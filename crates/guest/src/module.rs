//! One module file, and what its `.modinfo` says.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{At, Error, Result};

/// A module, read and decompressed.
#[derive(Clone)]
pub struct Module {
    path: PathBuf,
    name: String,
    bytes: Vec<u8>,
    info: Vec<(String, String)>,
}

impl Module {
    /// Reads a `.ko`, `.ko.xz`, `.ko.zst` or `.ko.gz` file.
    pub fn read(path: &Path) -> Result<Module> {
        let bytes = read_decompressed(path)?;
        let info =
            elfmodel::modinfo::read(&bytes).map_err(|cause| Error::bad_input(path, cause))?;
        let mut module = Module { path: path.to_owned(), name: String::new(), bytes, info };
        // The name goes into paths and scripts.
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let name = module.values("name").find(|name| !name.is_empty() && name.chars().all(plain));
        let name = name.ok_or_else(|| {
            Error::bad_input(path, "not a kernel module: no valid name in .modinfo")
        })?;
        module.name = canonical_name(name);
        Ok(module)
    }

    /// The file that it came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The name that `lsmod` shows.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The ELF file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The release of the kernel that it was built for.
    pub fn release(&self) -> Option<&str> {
        self.values("vermagic").next()?.split_whitespace().next()
    }

    /// The modules whose symbols it uses.
    pub(crate) fn depends(&self) -> impl Iterator<Item = String> {
        let names = self.values("depends").flat_map(|list| list.split(','));
        names.filter(|name| !name.is_empty()).map(canonical_name)
    }

    /// Names and aliases of what it wants loaded before or after itself, if they exist.
    pub(crate) fn soft_depends(&self) -> impl Iterator<Item = &str> {
        let words = self.values("softdep").flat_map(str::split_whitespace);
        words.filter(|word| !word.ends_with(':'))
    }

    pub(crate) fn aliases(&self) -> impl Iterator<Item = &str> {
        self.values("alias")
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.info.iter().filter(move |(k, _)| k == key).map(|(_, value)| value.as_str())
    }
}

pub(crate) fn read_decompressed(path: &Path) -> Result<Vec<u8>> {
    elfmodel::container::decompress(fs::read(path).at(path)?)
        .map_err(|cause| Error::bad_input(path, cause))
}

/// The kernel makes no difference between `-` and `_`.
pub(crate) fn canonical_name(name: &str) -> String {
    name.replace('-', "_")
}

/// The name of the module that a file called like this holds: `crc32c_intel` for
/// `crc32c-intel.ko.xz`. `None` if no module is called like this.
pub fn module_name(path: &Path) -> Option<String> {
    let file = path.file_name()?.to_str()?;
    let endings = [".ko", ".ko.xz", ".ko.zst", ".ko.gz"];
    endings.iter().find_map(|ending| file.strip_suffix(ending)).map(canonical_name)
}

/// Every module file in or below `folder`, sorted by path.
pub fn module_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let path = entry.at(folder)?.into_path();
        if module_name(&path).is_some() && path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}
