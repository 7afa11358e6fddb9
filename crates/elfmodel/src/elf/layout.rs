//! The machines whose objects can be read, and how each stores numbers and addresses.

use object::elf::*;

use crate::{Error, Result};

/// An object's machine and byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// x86-64
    X86_64,
    /// MIPS32 with the o32 ABI, little-endian.
    MipsLittle,
    /// The same, big-endian.
    MipsBig,
}

impl Layout {
    /// The layout of the ELF file that starts with these bytes. Other machines are refused by name.
    pub fn of(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(b"BC\xc0\xde") || bytes.starts_with(b"\xde\xc0\x17\x0b") {
            return Err(Error::Bitcode);
        }
        let too_short =
            || Error::Truncated(format!("{} bytes are less than an ELF header", bytes.len()));
        if !bytes.starts_with(&ELFMAG) {
            return Err(if ELFMAG.starts_with(bytes) { too_short() } else { Error::NotElf });
        }
        let &[.., low, high] = bytes.first_chunk::<20>().ok_or_else(too_short)?;
        let (is_64, is_little) = (bytes[4] == 2, bytes[5] == 1);
        let machine =
            Machine(u16::from_le_bytes(if is_little { [low, high] } else { [high, low] }));
        let mips = if is_little { Self::MipsLittle } else { Self::MipsBig };
        let foreign = match machine {
            EM_X86_64 if is_64 && is_little => {
                return bytes.get(63).map(|_| Self::X86_64).ok_or_else(too_short);
            }
            EM_MIPS if !is_64 => {
                let header = bytes.get(..52).ok_or_else(too_short)?;
                match foreign_mips(mips.read_u32(&header[36..])) {
                    Some(name) => name.into(),
                    None => return Ok(mips),
                }
            }
            _ => machine_name(machine),
        };
        Err(Error::Foreign(format!("built for {foreign}, not for x86-64 or plain MIPS32")))
    }

    /// Whether this is MIPS32, of either byte order.
    pub fn is_mips(self) -> bool {
        self != Self::X86_64
    }

    /// Refuses MIPS32, for `what` only x86-64 has.
    pub fn require_x86(self, what: &str) -> Result<()> {
        match self {
            Self::X86_64 => Ok(()),
            _ => Err(Error::Unsupported(format!("{what} is for x86-64 only, and this is MIPS32"))),
        }
    }

    /// The bytes of an address.
    pub fn pointer_size(self) -> usize {
        if self.is_mips() { 4 } else { 8 }
    }

    /// The relocation that stores a whole address.
    pub fn pointer_kind(self) -> RelocationType {
        if self.is_mips() { R_MIPS_32 } else { R_X86_64_64 }
    }

    /// The number in the first four of `bytes`.
    #[inline]
    pub fn read_u32(self, bytes: &[u8]) -> u32 {
        let bytes = *bytes.first_chunk().expect("four bytes");
        if self == Self::MipsBig { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    /// The bytes of a number.
    #[inline]
    pub fn u32_bytes(self, value: u32) -> [u8; 4] {
        if self == Self::MipsBig { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    /// The number in eight bytes.
    pub fn read_u64(self, bytes: [u8; 8]) -> u64 {
        if self == Self::MipsBig { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) }
    }

    /// The bytes of a number.
    pub fn u64_bytes(self, value: u64) -> [u8; 8] {
        if self == Self::MipsBig { value.to_be_bytes() } else { value.to_le_bytes() }
    }

    /// The bytes of a C `long`, which takes the lower half of `value` if it has no more room.
    pub fn long_bytes(self, value: u64) -> Vec<u8> {
        if self.is_mips() {
            self.u32_bytes(value as u32).into()
        } else {
            self.u64_bytes(value).into()
        }
    }
}

/// What a 32-bit MIPS object with these flags is, unless it is plain o32 code.
fn foreign_mips(flags: u32) -> Option<&'static str> {
    const MICROMIPS: u32 = 0x0200_0000;
    const MIPS16: u32 = 0x0400_0000;
    let (abi, level) = (FileFlags(flags & EF_MIPS_ABI), FileFlags(flags & EF_MIPS_ARCH));
    Some(match level {
        _ if flags & EF_MIPS_ABI2.0 != 0 => "MIPS64 (n32)",
        _ if abi != EF_MIPS_ABI_O32 && abi.0 != 0 => "a MIPS ABI other than o32",
        EF_MIPS_ARCH_32R6 | EF_MIPS_ARCH_64R6 => "MIPS R6",
        _ if flags & MICROMIPS != 0 => "microMIPS",
        _ if flags & MIPS16 != 0 => "MIPS16",
        // Its loads have delay slots, and it has no traps.
        EF_MIPS_ARCH_1 => "MIPS I",
        _ => return None,
    })
}

fn machine_name(machine: Machine) -> String {
    match machine {
        EM_X86_64 => "x32".into(),
        EM_386 => "32-bit x86".into(),
        EM_ARM => "Arm".into(),
        EM_AARCH64 => "AArch64".into(),
        EM_MIPS => "MIPS64".into(),
        EM_PPC | EM_PPC64 => "PowerPC".into(),
        EM_RISCV => "RISC-V".into(),
        EM_S390 => "s390".into(),
        Machine(number) => format!("ELF machine {number}"),
    }
}
