//! Why no verdict could be given.

use std::fmt;

/// One of the two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The file that the rewriter read.
    Original,
    /// The file that the rewriter wrote.
    Rewritten,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Side::Original => "original",
            Side::Rewritten => "rewritten",
        })
    }
}

/// A file could not be checked at all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is damaged, or is no relocatable ELF file for the right machine.
    #[error("the {side} file cannot be read: {cause}")]
    Unreadable {
        /// Which file.
        side: Side,
        /// What is wrong with it.
        cause: String,
    },
    /// The files are the `vmlinux.o` of a split kernel, before and after.
    #[error("a whole split kernel cannot be checked; only modules and objects can")]
    WholeKernel,
    /// The rewritten file is carved.
    #[error("a carved module cannot be checked")]
    Carved,
    /// Capstone did not start.
    #[error("the disassembler failed: {0}")]
    Disassembler(String),
}
