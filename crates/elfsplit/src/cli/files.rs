//! Finding, reading and writing the files that a command is given.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elfsplit::{Compression, Image, MAX_OBJECT_SIZE};
pub use outputs::{check_writable, would_replace, write_whole};
use rustix::fs::FallocateFlags;
use walkdir::WalkDir;

/// The compression that a file's name asks for.
pub fn compression(path: &Path) -> Option<Compression> {
    Compression::from_extension(path.extension()?.to_str()?)
}

/// A path without its compression suffix.
pub fn plain_name(path: &Path) -> PathBuf {
    if compression(path).is_some() { path.with_extension("") } else { path.to_owned() }
}

fn is_module_name(path: &Path) -> bool {
    plain_name(path).extension().is_some_and(|extension| {
        extension.eq_ignore_ascii_case("ko") || extension.eq_ignore_ascii_case("o")
    })
}

/// The modules and objects below a folder, relative to it and in order, and what could not be read.
///
/// Links to folders are not followed: `/lib/modules/*/build` leads to a whole source tree.
pub fn find_modules(folder: &Path) -> (Vec<PathBuf>, Vec<anyhow::Error>) {
    let (mut modules, mut problems) = (Vec::new(), Vec::new());
    for entry in WalkDir::new(folder).sort_by_file_name() {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_module_name(entry.path()) => {
                modules.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
            }
            Ok(_) => {}
            Err(error) => problems.push(anyhow::anyhow!("{error}")),
        }
    }
    if modules.is_empty() && problems.is_empty() {
        problems.push(anyhow::anyhow!("{}: no .ko or .o file in this folder", folder.display()));
    }
    (modules, problems)
}

/// A file's bytes, but only one more than `limit`, so that an endless one ends.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// What `parse` makes of [`read_at_most`]. It must refuse more than `limit`. The error names the file.
pub fn read_with<T>(
    path: &Path,
    limit: u64,
    parse: impl FnOnce(Vec<u8>) -> Result<T>,
) -> Result<T> {
    let bytes = read_at_most(path, limit).map_err(Into::into);
    bytes.and_then(parse).with_context(|| path.display().to_string())
}

/// A module's uncompressed bytes. The error names the file.
pub fn read_module(path: &Path) -> Result<Vec<u8>> {
    let read = || -> Result<_> {
        anyhow::ensure!(fs::metadata(path)?.len() <= MAX_OBJECT_SIZE, elfsplit::Error::TooLarge);
        Ok(elfsplit::decompress(read_at_most(path, MAX_OBJECT_SIZE)?)?)
    };
    read().with_context(|| path.display().to_string())
}

/// Writes a module, compressed as its name asks.
pub fn write_module(path: &Path, module: Image) -> Result<()> {
    write_whole(path, |file| match compression(path) {
        Some(compression) => compression.compress(&module.into_bytes(), file),
        None => {
            // Only a hint, which saves a quarter of the time. A pipe takes none, and needs none.
            if module.size() > 1 << 20 {
                _ = rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, module.size());
            }
            module.write_to(file)
        }
    })
}

/// Reads a profile. The error names the file.
pub fn read_profile(path: &Path) -> Result<profile::Profile> {
    read_with(path, profile::MAX_FILE_SIZE, |bytes| Ok(profile::Profile::from_bytes(&bytes)?))
}

/// Writes a profile or a report.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_whole(path, |file| {
        let mut file = io::BufWriter::new(file);
        serde_json::to_writer_pretty(&mut file, value)?;
        writeln!(file)?;
        file.flush()
    })
}

/// Waits until no other process has this lock. The file itself would not do: writing replaces it.
pub fn lock_folder_of(path: &Path) -> Result<File> {
    let lock = || -> io::Result<_> {
        let folder = File::open(outputs::folder_of(path))?;
        rustix::fs::flock(&folder, rustix::fs::FlockOperation::LockExclusive)?;
        Ok(folder)
    };
    lock().with_context(|| format!("{}: cannot lock its folder", path.display()))
}
