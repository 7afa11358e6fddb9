//! The command's inputs and outputs. Each error names its file.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

pub fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, profile::Error>) -> Result<T> {
    let read = || -> Result<T> {
        let mut bytes = Vec::new();
        File::open(path)?.take(profile::MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
        Ok(parse(&bytes)?)
    };
    read().with_context(|| path.display().to_string())
}

/// Writes a file whole or not at all, and never over one of `inputs`.
pub fn write(
    path: &Path,
    inputs: &[PathBuf],
    fill: impl FnOnce(&mut BufWriter<NamedTempFile>) -> io::Result<()>,
) -> Result<()> {
    let write = || -> Result<()> {
        if let Ok(existing) = path.canonicalize() {
            let is_input = inputs
                .iter()
                .any(|input| input.canonicalize().is_ok_and(|input| input == existing));
            ensure!(
                existing.is_file() && !is_input,
                "it would replace an input, a folder or a device"
            );
        }
        let folder =
            path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = BufWriter::new(
            tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o644))
                .tempfile_in(folder)?,
        );
        fill(&mut file)?;
        file.into_inner()?.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("{}: cannot write", path.display()))
}
