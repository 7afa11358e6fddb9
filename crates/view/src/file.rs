//! A view as a file holds it.

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Spans};

const FORMAT: &str = "elfsplit-view";
const VERSION: u64 = 1;

/// The name of the core kernel's text.
pub(crate) const CORE: &str = "vmlinux";
/// The longest name of a text, and of an installed view.
pub(crate) const MAX_NAME: usize = 63;

/// The largest view, in bytes.
pub const MAX_FILE_SIZE: u64 = 256 << 20;

/// What is kept of code that has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Granularity {
    /// Its instructions, up to the next branch.
    Block,
    /// Its whole function.
    Symbol,
    /// Its function, and all that its system call can reach by direct calls.
    Syscall,
}

impl fmt::Display for Granularity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Granularity::Block => "block",
            Granularity::Symbol => "symbol",
            Granularity::Syscall => "syscall",
        })
    }
}

/// One build of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelBuild {
    /// As `uname -r` prints it.
    pub release: String,
    /// The linker's hash of the image, in hexadecimal.
    pub build_id: String,
}

impl fmt::Display for KernelBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Linux {} (build {})", self.release, self.build_id)
    }
}

/// A symbol in a text: its offset, size and name. Aliases have the same offset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function(pub u32, pub u32, pub String);

impl Function {
    /// Its bytes in the text.
    pub fn range(&self) -> Range<u32> {
        self.0..self.0 + self.1
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.2
    }
}

/// The code of the core kernel or of a module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    /// `vmlinux`, or the module's name.
    pub name: String,
    /// Tells builds of a module apart.
    pub fingerprint: (u32, u32),
    /// Its bytes, in whole pages.
    pub size: u32,
    /// What the view keeps.
    pub kept: Spans,
    /// In rising order. Empty for a module that was unloaded before the run ended.
    pub functions: Vec<Function>,
    /// Where the code of each folder of the kernel's source begins, in rising order.
    pub subsystems: Vec<(u32, String)>,
}

/// What one application may run of one kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct View {
    format: String,
    version: u64,
    /// The only kernel that it fits.
    pub kernel: KernelBuild,
    /// How it was learned.
    pub granularity: Granularity,
    /// How many runs have added to it.
    pub runs: u32,
    /// A module that is not here is masked whole.
    pub texts: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(expecting = "a view")]
struct Header {
    format: String,
    version: u64,
}

impl View {
    /// A view that keeps nothing.
    pub fn new(kernel: KernelBuild, granularity: Granularity) -> Self {
        let format = FORMAT.into();
        View { format, version: VERSION, kernel, granularity, runs: 0, texts: Vec::new() }
    }

    /// Parses and checks a view in UTF-8, or in UTF-16 with a byte order mark.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > MAX_FILE_SIZE {
            return Err(Error::Malformed("larger than the limit of 256 MiB".into()));
        }
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            return Err(Error::Malformed(format!("not {}", encoding.name())));
        }
        let malformed = |error: serde_json::Error| Error::Malformed(error.to_string());
        match serde_json::from_str::<View>(&text) {
            Ok(view) => {
                check_header(&view.format, view.version)?;
                view.check().map_err(Error::Malformed)?;
                Ok(view)
            }
            // So that a newer file is called newer, and not full of unknown fields.
            Err(error) => {
                let header: Header = serde_json::from_str(&text).map_err(malformed)?;
                check_header(&header.format, header.version)?;
                Err(malformed(error))
            }
        }
    }

    /// Writes it as JSON.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(1 << 16, out);
        serde_json::to_writer(&mut out, self)?;
        writeln!(out)?;
        out.flush()
    }

    fn check(&self) -> std::result::Result<(), String> {
        let mut identities: Vec<_> = self.texts.iter().map(Text::identity).collect();
        identities.sort();
        if let Some(pair) = identities.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("{} is there twice", pair[0].0));
        }
        if self.texts.iter().filter(|text| text.name == CORE).count() != 1 {
            return Err(format!("it needs one text named {CORE}"));
        }
        let check = |text: &Text| text.check().map_err(|cause| format!("{}: {cause}", text.name));
        self.texts.iter().try_for_each(check)
    }
}

fn check_header(format: &str, version: u64) -> Result<()> {
    match version {
        _ if format != FORMAT => Err(Error::Malformed(format!("its format is {format:?}"))),
        0 => Err(Error::Malformed("there is no version 0".into())),
        VERSION => Ok(()),
        newer => Err(Error::Newer(newer)),
    }
}

impl Text {
    /// What a loaded text must have in common with this one.
    pub(crate) fn identity(&self) -> (&str, (u32, u32), u32) {
        (&self.name, self.fingerprint, self.size)
    }

    /// The functions without their aliases.
    pub(crate) fn distinct_functions(&self) -> impl Iterator<Item = &Function> {
        self.functions.chunk_by(|a, b| a.0 == b.0).map(|aliases| &aliases[0])
    }

    fn check(&self) -> std::result::Result<(), &'static str> {
        let fits = |it: &Function| it.0.checked_add(it.1).is_some_and(|end| end <= self.size);
        let is_in_order = |pair: &[Function]| {
            pair[0].range() == pair[1].range() || pair[0].range().end <= pair[1].0
        };
        if self.name.is_empty() || self.name.len() > MAX_NAME || self.name.contains('\0') {
            Err("no module can have this name")
        } else if self.kept.end() > self.size {
            Err("it keeps bytes beyond its size")
        } else if !self.functions.iter().all(fits) {
            Err("a function ends beyond its size")
        } else if !self.functions.windows(2).all(is_in_order) {
            Err("its functions overlap or are out of order")
        } else if !self.subsystems.is_sorted_by_key(|(offset, _)| offset) {
            Err("its subsystems are out of order")
        } else {
            Ok(())
        }
    }
}
