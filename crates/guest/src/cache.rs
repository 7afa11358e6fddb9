//! The folder that keeps what was fetched and built.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use rustix::fs::{FlockOperation, flock};
use sha2::{Digest, Sha256};

use crate::apt::{self, Index};
use crate::error::{At, Error, Result};

/// Something slow or surprising, which the user should hear about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// This package is being downloaded.
    Downloading(String),
    /// The host's package lists did not do, so private ones are being fetched.
    UpdatingPackageLists,
    /// The modules of this kernel release are being read for their aliases.
    IndexingModules(String),
    /// The modules of this kernel release are being decompressed.
    DecompressingModules(String),
    /// A module is being compiled.
    Building {
        /// The name of its source folder.
        module: String,
        /// The kernel release.
        release: String,
    },
    /// A kernel is being compiled in this folder.
    BuildingKernel(PathBuf),
    /// The guest is emulated, for this reason.
    NoKvm(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Notice::Downloading(package) => write!(f, "downloading {package}"),
            Notice::UpdatingPackageLists => write!(f, "fetching package lists into the cache"),
            Notice::IndexingModules(release) => write!(f, "indexing the modules of {release}"),
            Notice::DecompressingModules(release) => {
                write!(f, "decompressing the modules of {release}")
            }
            Notice::Building { module, release } => write!(f, "building {module} for {release}"),
            Notice::BuildingKernel(folder) => {
                write!(
                    f,
                    "building the kernel in {}; the first time takes minutes",
                    folder.display()
                )
            }
            Notice::NoKvm(reason) => write!(f, "{reason}; emulating the guest, which is slower"),
        }
    }
}

/// The cache folder. Processes may share it, and may be killed at any moment.
#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    listener: Arc<dyn Fn(&Notice) + Send + Sync>,
}

impl Cache {
    /// Opens `$ELFSPLIT_CACHE`, or else `elfsplit` in `$XDG_CACHE_HOME` or `~/.cache`.
    pub fn open() -> Result<Cache> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = set("ELFSPLIT_CACHE")
            .or_else(|| Some(set("XDG_CACHE_HOME")?.join("elfsplit")))
            .or_else(|| Some(env::home_dir()?.join(".cache/elfsplit")))
            .ok_or_else(|| Error::BadSetting("no home folder; set ELFSPLIT_CACHE".into()))?;
        Cache::at(&root)
    }

    /// Opens this folder, creating it if need be.
    pub fn at(root: &Path) -> Result<Cache> {
        fs::create_dir_all(root).at(root)?;
        Ok(Cache { root: root.canonicalize().at(root)?, listener: Arc::new(|_| {}) })
    }

    /// Sends notices to `listener`. Without one they are dropped.
    pub fn on_notice(self, listener: impl Fn(&Notice) + Send + Sync + 'static) -> Cache {
        Cache { listener: Arc::new(listener), ..self }
    }

    /// The folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder in which Debian's package of this name is unpacked, and not installed.
    pub fn package(&self, name: &str) -> Result<PathBuf> {
        let entry = format!("packages/{}", name.replace('/', "_"));
        self.entry(&entry, |folder| apt::unpack(self, Index::Host, name, folder))
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.listener)(&notice);
    }

    /// Waits for the sole right to change `name`, which lasts until the file is dropped.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let path = self.root.join(format!("{name}.lock"));
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).at(folder)?;
        }
        let file = File::create(&path).at(&path)?;
        flock(&file, FlockOperation::LockExclusive).at(&path)?;
        Ok(file)
    }

    /// The folder `name`, which `fill` makes on first use. It is there whole or not at all.
    pub(crate) fn entry(
        &self,
        name: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let entry = self.root.join(name);
        if entry.is_dir() {
            return Ok(entry);
        }
        let _lock = self.lock(name)?;
        if entry.is_dir() {
            return Ok(entry);
        }
        // A fixed name, so that what a killed process left is found and cleared.
        let partial = self.root.join(format!("{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial).at(&partial)?;
        }
        fs::create_dir(&partial).at(&partial)?;
        if let Err(error) = fill(&partial) {
            let _ = fs::remove_dir_all(&partial);
            return Err(error);
        }
        fs::rename(&partial, &entry).at(&entry)?;
        Ok(entry)
    }

    /// The text `name`, which `compute` makes on first use.
    pub(crate) fn text(
        &self,
        name: &str,
        compute: impl FnOnce() -> Result<String>,
    ) -> Result<String> {
        let entry =
            self.entry(name, |folder| fs::write(folder.join("value"), compute()?).at(folder))?;
        fs::read_to_string(entry.join("value")).at(&entry)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cache").field(&self.root).finish()
    }
}

/// A short name for an entry that depends on exactly these parts.
pub(crate) fn content_key(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.as_ref().len().to_le_bytes());
        hash.update(part);
    }
    format!("{:.16x}", hash.finalize())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::{thread, time::Duration};

    use super::*;

    #[test]
    fn racing_users_fill_an_entry_once() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        let fills = AtomicUsize::new(0);
        let compute = || {
            thread::sleep(Duration::from_millis(50));
            Ok(fills.fetch_add(1, Ordering::SeqCst).to_string())
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(cache.text("a/b", compute).unwrap(), "0"));
            }
        });
    }

    #[test]
    fn failed_and_interrupted_fills_leave_nothing_in_the_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path()).unwrap();
        assert!(cache.entry("a", |_| Err(Error::BadSetting("no".into()))).is_err());
        assert!(!folder.path().join("a").exists());

        fs::create_dir_all(folder.path().join("a.partial/litter")).unwrap();
        let entry = cache.entry("a", |_| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
    }
}
