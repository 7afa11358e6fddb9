//! Why an input is refused.

/// The result of reading or rewriting an object.
pub type Result<T> = std::result::Result<T, Error>;

/// Why an input is refused. The caller knows the file's name and adds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file does not start like an ELF file.
    #[error("not an ELF file")]
    NotElf,
    /// The file holds a compiler's intermediate code.
    #[error("LTO bitcode, not machine code; rewrite the linked module instead")]
    Bitcode,
    /// The file ends before its contents do.
    #[error("truncated: {0}")]
    Truncated(String),
    /// The file is for another machine, or is no relocatable object.
    #[error("foreign file: {0}")]
    Foreign(String),
    /// The file breaks a rule of ELF or of the kernel.
    #[error("damaged: {0}")]
    Damaged(String),
    /// The file is valid, but uses something that cannot be rewritten safely.
    #[error("not supported: {0}")]
    Unsupported(String),
    /// The file is the output of an earlier rewrite.
    #[error("already split; give the original module")]
    AlreadySplit,
    /// The file is the output of another rewrite, which this word names.
    #[error("already {0}; give the original module")]
    AlreadyRewritten(&'static str),
    /// The C types, or the hints about them, cannot be used.
    #[error("{0}")]
    Types(String),
    /// A partition does not fit the module, or moves what cannot move.
    #[error("the partition: {0}")]
    BadPartition(String),
    /// A section points into code, and its layout is unknown.
    #[error("unknown table {0} points into code, and cannot be kept true")]
    UnknownTable(String),
    /// The code at one place cannot be lifted or written.
    #[error("{place}: {cause}")]
    Code {
        /// The function or section, and the offset in it.
        place: String,
        /// What is wrong there.
        cause: String,
    },
    /// A compressed stream is cut short or corrupt.
    #[error("truncated or damaged {format} stream: {cause}")]
    Compression {
        /// `xz`, `zstd` or `gzip`.
        format: &'static str,
        /// What the decoder said.
        cause: std::io::Error,
    },
    /// The object is above [`crate::container::MAX_OBJECT_SIZE`].
    #[error("larger than the limit of 1 GiB")]
    TooLarge,
}

impl From<object::read::Error> for Error {
    fn from(error: object::read::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
