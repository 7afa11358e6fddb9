//! What can go wrong on the way to a finished guest.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Failure, Outcome};

/// The result of everything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel could not be fetched, a module built or a guest run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file or folder is not what it was given as.
    #[error("{}: {cause}", path.display())]
    BadInput {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// An option or an environment variable has a value that cannot be used.
    #[error("{0}")]
    BadSetting(String),
    /// A program is missing on the host.
    #[error("{program} is not installed; on Debian it is in the package {package}")]
    MissingTool {
        /// The program.
        program: &'static str,
        /// The Debian package that has it.
        package: &'static str,
    },
    /// A program on the host failed.
    #[error("{program} failed:\n{output}")]
    ToolFailed {
        /// The program.
        program: &'static str,
        /// What it printed.
        output: String,
    },
    /// A Debian package could not be had.
    #[error("cannot fetch the Debian package {package}: {cause}")]
    Package {
        /// The package.
        package: String,
        /// What apt said.
        cause: String,
    },
    /// Neither the kernel nor the caller has a module of this name.
    #[error(
        "kernel {release} has no module {name}{}",
        needed_by.as_ref().map(|user| format!(", which {user} needs; pass its file too")).unwrap_or_default()
    )]
    MissingModule {
        /// The kernel's release.
        release: String,
        /// The missing module.
        name: String,
        /// The module that depends on it.
        needed_by: Option<String>,
    },
    /// The guest ran and went wrong.
    #[error("{failure}\n{}", outcome.log_excerpt(failure))]
    Guest {
        /// What went wrong.
        failure: Failure,
        /// All that the guest had printed by then.
        outcome: Box<Outcome>,
    },
}

impl Error {
    pub(crate) fn bad_input(path: &Path, cause: impl ToString) -> Self {
        Error::BadInput { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Adds the file's name to an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.to_owned(), cause: cause.into() })
    }
}
