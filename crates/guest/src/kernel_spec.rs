//! The ways to name a kernel.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::error::{Error, Result};

/// A line of Debian 12 kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    /// Linux 6.1.
    V6_1,
    /// Linux 6.12.
    V6_12,
}

impl Series {
    /// Every series, oldest first.
    pub const ALL: [Series; 2] = [Series::V6_1, Series::V6_12];

    pub(crate) fn meta_package(self) -> &'static str {
        match self {
            Series::V6_1 => "linux-image-amd64",
            Series::V6_12 => "linux-image-6.12-amd64",
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Series::V6_1 => "6.1",
            Series::V6_12 => "6.12",
        })
    }
}

/// Which kernel to use. Parses from `6.1`, `6.12` or a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSpec {
    /// The kernel of this series that was Debian's newest when the cache first fetched one.
    Stock(Series),
    /// Exactly this release, as in a module's `vermagic`: the host's copy, or else Debian's.
    Release(String),
    /// An unpacked kernel package or a build folder.
    Root(PathBuf),
}

impl FromStr for KernelSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<KernelSpec> {
        if text == "mips" {
            let message =
                "MIPS guests are not supported; use 6.1, 6.12 or an x86-64 kernel's folder";
            return Err(Error::BadSetting(message.into()));
        }
        let series = Series::ALL.into_iter().find(|series| series.to_string() == text);
        Ok(series.map_or_else(|| KernelSpec::Root(text.into()), KernelSpec::Stock))
    }
}
