//! A view is the part of a kernel's code that one application may run.
//!
//! [`View`] is what a file holds. [`Device`] installs one in the running kernel, or learns one.

mod call_graph;
mod device;
mod file;
mod holes;
mod learn;
mod memory;
mod patterns;
mod report;
mod running;
mod spans;
mod subsystems;
mod symbols;
mod widen;

use std::io;

pub use device::{Device, Mode};
pub use file::{Function, Granularity, KernelBuild, MAX_FILE_SIZE, Text, View};
pub use learn::Growth;
pub use report::{Reach, Share, Summary};
pub use spans::Spans;

/// Why a view could not be read, learned or installed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are no view, for this reason.
    #[error("not a valid view: {0}")]
    Malformed(String),
    /// The view is in this version of the format.
    #[error("the view has format version {0}, and needs a newer elfsplit")]
    Newer(u64),
    /// The view was learned on another kernel.
    #[error("the view was learned on {learned}, and this is {running}; learn it again here")]
    OtherKernel {
        /// The kernel that the view names.
        learned: KernelBuild,
        /// The one that runs.
        running: KernelBuild,
    },
    /// A file through which the kernel is reached gave no use.
    #[error("{path}: {cause}")]
    Kernel {
        /// The file.
        path: &'static str,
        /// What went wrong, and what to do about it.
        cause: String,
    },
}

impl Error {
    fn kernel(path: &'static str, cause: impl ToString) -> Self {
        Error::Kernel { path, cause: cause.to_string() }
    }

    fn at(path: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Error::kernel(path, error)
    }
}

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;
