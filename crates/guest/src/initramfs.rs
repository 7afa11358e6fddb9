//! Packs files into the archive that the kernel unpacks as its root.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use walkdir::WalkDir;

use crate::error::{At, Error, Result};

const FOLDER: u32 = 0o040_755;
const REGULAR: u32 = 0o100_000;

/// Mode and contents by path. The order of paths puts each folder before its files.
#[derive(Default)]
pub(crate) struct Initramfs<'a>(BTreeMap<PathBuf, (u32, Cow<'a, [u8]>)>);

impl<'a> Initramfs<'a> {
    pub fn add(
        &mut self,
        path: impl AsRef<Path>,
        permissions: u32,
        bytes: impl Into<Cow<'a, [u8]>>,
    ) {
        self.insert(path.as_ref(), REGULAR | permissions, bytes.into());
    }

    /// Copies a file, or a folder with all that is in it. Links are followed.
    pub fn copy(&mut self, host: &Path, guest: &Path) -> Result<()> {
        fs::metadata(host).at(host)?;
        for entry in WalkDir::new(host).follow_links(true) {
            let entry = entry.at(host)?;
            let (source, status) = (entry.path(), entry.metadata().at(host)?);
            let target = guest.join(source.strip_prefix(host).unwrap_or(source));
            if status.is_dir() {
                self.insert(&target, FOLDER, Cow::default());
            } else if status.is_file() {
                self.add(target, status.mode() & 0o777, fs::read(source).at(source)?);
            } else {
                return Err(Error::bad_input(source, "neither a regular file nor a folder"));
            }
        }
        Ok(())
    }

    fn insert(&mut self, path: &Path, mode: u32, bytes: Cow<'a, [u8]>) {
        let mut relative = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => relative.push(name),
                Component::ParentDir => _ = relative.pop(),
                _ => {}
            }
        }
        for folder in relative.ancestors().skip(1) {
            self.0.entry(folder.to_owned()).or_insert((FOLDER, Cow::default()));
        }
        self.0.insert(relative, (mode, bytes));
    }

    /// Writes the archive and returns its size.
    pub fn write(&self, path: &Path) -> Result<u64> {
        let mut archive = BufWriter::new(File::create(path).at(path)?);
        self.write_to(&mut archive).at(path)?;
        Ok(fs::metadata(path).at(path)?.len())
    }

    fn write_to(&self, mut archive: impl Write) -> io::Result<()> {
        for (path, (mode, bytes)) in &self.0 {
            let size = u32::try_from(bytes.len()).map_err(|_| io::ErrorKind::FileTooLarge)?;
            let header = cpio::NewcBuilder::new(&format!("./{}", path.display())).mode(*mode);
            let mut member = header.write(&mut archive, size);
            member.write_all(bytes)?;
            member.finish()?;
        }
        cpio::newc::trailer(archive)?.flush()
    }
}
