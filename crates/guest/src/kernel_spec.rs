//! The ways to name a kernel.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Debian's flavour of kernel for 32-bit MIPS, with which each of its releases ends.
pub(crate) const MALTA: &str = "4kc-malta";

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

/// Which kernel to use. Parses from `6.1`, `6.12`, `mips` or a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelSpec {
    /// The kernel of this series that was Debian's newest when the cache first fetched one.
    Stock(Series),
    /// Exactly this release, as in a module's `vermagic`: the host's copy, or else Debian's.
    /// The flavour `4kc-malta` alone stands for [`KernelSpec::mips`].
    Release(String),
    /// An unpacked kernel package or a build folder.
    Root(PathBuf),
}

impl KernelSpec {
    /// Debian's little-endian Malta kernel that was the newest when the cache first fetched one.
    pub fn mips() -> KernelSpec {
        KernelSpec::Release(MALTA.into())
    }
}

impl FromStr for KernelSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<KernelSpec> {
        if text == "mips" {
            return Ok(KernelSpec::mips());
        }
        let series = Series::ALL.into_iter().find(|series| series.to_string() == text);
        Ok(series.map_or_else(|| KernelSpec::Root(text.into()), KernelSpec::Stock))
    }
}
