//! The processors that a guest can have, and the host's tools for each.

use std::fmt;

use object::elf::{
    DataEncoding, ELFCLASS32, ELFDATA2LSB, ELFDATA2MSB, ELFMAG, EM_386, EM_MIPS, EM_X86_64,
    FileClass, Machine,
};

use crate::error::Result;
use crate::tool::Tool;

/// What a kernel runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Architecture {
    /// A PC.
    #[default]
    X86_64,
    /// The Malta board with a little-endian MIPS32 processor.
    MipsLittle,
    /// The Malta board with a big-endian one.
    MipsBig,
}

impl Architecture {
    /// Whether it is MIPS32, in either byte order.
    pub fn is_mips(self) -> bool {
        matches!(self, Self::MipsLittle | Self::MipsBig)
    }

    /// What stands before `gcc`, `strip` and the like in the names of its tools.
    pub fn tool_prefix(self) -> &'static str {
        match self {
            Self::X86_64 => "",
            Self::MipsLittle => "mipsel-linux-gnu-",
            Self::MipsBig => "mips-linux-gnu-",
        }
    }

    /// What Kbuild must be told to build for it.
    pub fn make_arguments(self) -> Vec<String> {
        if !self.is_mips() {
            return Vec::new();
        }
        vec!["ARCH=mips".into(), format!("CROSS_COMPILE={}", self.tool_prefix())]
    }

    /// How far the guest's clock moves for each instruction, when it counts them.
    pub fn nanoseconds_per_instruction(self) -> u32 {
        // As it boots, Malta polls its calendar clock for two seconds, which is slow to emulate.
        if self.is_mips() { 32 } else { 1 }
    }

    /// The one that runs the ELF file which starts with these bytes.
    pub(crate) fn of_elf(bytes: &[u8]) -> Option<Self> {
        let header = bytes.get(..20).filter(|header| header.starts_with(&ELFMAG))?;
        let (class, order, machine) =
            (FileClass(header[4]), DataEncoding(header[5]), [header[18], header[19]]);
        match (
            class,
            order,
            Machine(u16::from_le_bytes(machine)),
            Machine(u16::from_be_bytes(machine)),
        ) {
            (_, ELFDATA2LSB, EM_X86_64 | EM_386, _) => Some(Self::X86_64),
            (ELFCLASS32, ELFDATA2LSB, EM_MIPS, _) => Some(Self::MipsLittle),
            (ELFCLASS32, ELFDATA2MSB, _, EM_MIPS) => Some(Self::MipsBig),
            _ => None,
        }
    }

    /// Why it cannot run this file, if that is an ELF file for something else.
    pub(crate) fn objection_to(self, bytes: &[u8]) -> Option<String> {
        match Self::of_elf(bytes) {
            Some(other) if other != self => {
                Some(format!("is for {other}, but the guest is {self}"))
            }
            None if bytes.starts_with(&ELFMAG) => {
                Some(format!("is not for {self}, as the guest is"))
            }
            _ => None,
        }
    }

    pub(crate) fn qemu(self) -> Tool {
        match self {
            Self::X86_64 => Tool::QEMU,
            Self::MipsLittle => Tool::new("qemu-system-mipsel", "qemu-system-mips"),
            Self::MipsBig => Tool::new("qemu-system-mips", "qemu-system-mips"),
        }
    }

    /// Fails if it needs a cross compiler, and the host has none.
    pub(crate) fn check_cross_compiler(self) -> Result<()> {
        let compiler = match self {
            Self::X86_64 => return Ok(()),
            Self::MipsLittle => Tool::new("mipsel-linux-gnu-gcc", "gcc-mipsel-linux-gnu"),
            Self::MipsBig => Tool::new("mips-linux-gnu-gcc", "gcc-mips-linux-gnu"),
        };
        compiler.path().map(drop)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::MipsLittle => "little-endian MIPS32",
            Self::MipsBig => "big-endian MIPS32",
        })
    }
}
