//! Writes files so that a kill or a full disk leaves each whole, old or new. Each error names its file.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// The folders that hold this process's open files, by number.
const DESCRIPTORS: [&str; 2] = ["/proc/self/fd", "/dev/fd"];

/// A file's new contents, which are dropped unless they are committed.
#[must_use]
pub struct Staged<'p> {
    path: &'p Path,
    /// A device or a descriptor has none: renaming would replace it.
    temporary: Option<NamedTempFile>,
}

impl<'p> Staged<'p> {
    /// Writes them to a hidden file in the same folder, which is made if need be.
    pub fn new(path: &'p Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<Self> {
        let write = || {
            if is_written_in_place(path) {
                return fill(&mut File::options().append(true).open(path)?).map(|()| None);
            }
            let mut file = temporary_beside(path)?;
            fill(file.as_file_mut()).map(|()| Some(file))
        };
        Ok(Self { path, temporary: naming(path, write())? })
    }

    /// Puts them in the file's place.
    pub fn commit(self) -> Result<()> {
        let persist = |file: NamedTempFile| file.persist(self.path).map(drop).map_err(Into::into);
        naming(self.path, self.temporary.map_or(Ok(()), persist))
    }
}

/// Stages and commits.
pub fn write_whole(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    Staged::new(path, fill)?.commit()
}

/// Fails now if [`write_whole`] would fail later, after work that cannot be done again.
pub fn check_writable(path: &Path) -> Result<()> {
    let checked = match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ if is_written_in_place(path) => Ok(()),
        _ => temporary_beside(path).map(drop),
    };
    naming(path, checked)
}

/// One spelling for all paths to a file, which need not exist yet.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.file_name() {
        Some(name) => identity(folder_of(path)).join(name),
        None => path.to_owned(),
    })
}

/// Whether writing `output` would replace `other`.
pub fn would_replace(output: &Path, other: &Path) -> bool {
    identity(output) == identity(other)
}

/// The folder that holds a file.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `/dev/stdout` is a link to a descriptor, which leads to a regular file once that is redirected.
fn is_written_in_place(path: &Path) -> bool {
    let is_descriptor =
        |it: &Path| it.parent().is_some_and(|it| DESCRIPTORS.map(Path::new).contains(&it));
    is_descriptor(path)
        || fs::read_link(path).is_ok_and(|target| is_descriptor(&target))
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

fn naming<T>(path: &Path, result: io::Result<T>) -> Result<T> {
    result.with_context(|| format!("{}: cannot write", path.display()))
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    let mode = Permissions::from_mode(0o644);
    tempfile::Builder::new().prefix(".elfsplit-").permissions(mode).tempfile_in(folder)
}
