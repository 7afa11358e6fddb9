//! A partition as `partition solve --json` prints it, and as `elfsplit carve` reads it.

use std::collections::HashSet;

use serde::Deserialize;

use crate::Error;
use crate::read::{decode, parse};

/// The newest version of the format. A file without one has the first.
const VERSION: u64 = 1;

/// The two sides, by the names of their functions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(expecting = "a partition")]
#[non_exhaustive]
pub struct Partition {
    /// Those that stay in the module.
    pub kernel: Vec<String>,
    /// Those that move.
    pub user: Vec<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a partition")]
struct Header {
    version: Option<u64>,
}

impl Partition {
    /// A partition with these sides.
    pub fn new(kernel: Vec<String>, user: Vec<String>) -> Self {
        Self { kernel, user }
    }

    /// Parses and checks one in UTF-8, or in UTF-16 with a byte order mark.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let text = decode(bytes)?;
        if let Some(other) = parse::<Header>(&text)?.version.filter(|&it| it != VERSION) {
            return Err(Error::new(
                "version",
                format!("this release reads {VERSION}, not {other}"),
            ));
        }
        let partition: Self = parse(&text)?;
        let mut names = HashSet::new();
        for (side, list) in [("kernel", &partition.kernel), ("user", &partition.user)] {
            if let Some(index) = list.iter().position(|name| !names.insert(name)) {
                return Err(Error::new(
                    format!("{side}[{index}]"),
                    format!("{:?} is listed twice", list[index]),
                ));
            }
        }
        Ok(partition)
    }
}
