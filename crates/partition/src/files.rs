//! The command's inputs and outputs. Each error names its file.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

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
    fill: impl FnOnce(&mut BufWriter<&mut File>) -> io::Result<()>,
) -> Result<()> {
    if let Ok(existing) = path.canonicalize() {
        let is_input = inputs.iter().any(|it| outputs::would_replace(path, it));
        ensure!(
            existing.is_file() && !is_input,
            "{}: cannot write: it would replace an input, a folder or a device",
            path.display()
        );
    }
    outputs::write_whole(path, |file| {
        let mut file = BufWriter::new(file);
        fill(&mut file)?;
        file.flush()
    })
}
