//! What an instruction does to the stack pointer.

use super::encoding::{Encoding, map, signed};
use super::{RBP, RSP};

/// The effect on `%rsp`, apart from that of a call or return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    None,
    Push,
    /// A decrement by so many bytes.
    Grow(u32),
    /// `and $-A, %rsp`.
    Align(u32),
    /// `sub %reg, %rsp`.
    GrowBy(u8),
    /// `mov %reg, %rsp`.
    Move(u8),
    /// A `lea` from this register, a `mov` from memory based on `%rbp`, or any other of either.
    Load(Option<u8>),
    /// `pop`, `leave` or a fixed increment.
    Release,
    Unknown,
}

impl StackEffect {
    /// The effect of the forms that the format knows. The decoder finds all other writes.
    pub(super) fn of(encoding: &Encoding) -> StackEffect {
        match encoding.scalar() {
            Some((map::PLAIN, 0x50..=0x57 | 0x68 | 0x6a | 0x9c) | (map::X0F, 0xa0 | 0xa8)) => {
                Self::Push
            }
            Some((map::PLAIN, 0xff)) if encoding.extension() == Some(6) => Self::Push,
            Some((map::PLAIN, 0x5c)) if encoding.rex & 1 == 0 => Self::Unknown,
            Some((map::PLAIN, 0x8f)) if encoding.rm_register() == Some(RSP) => Self::Unknown,
            Some((map::PLAIN, 0x58..=0x5f | 0x8f | 0x9d | 0xc9) | (map::X0F, 0xa1 | 0xa9)) => {
                Self::Release
            }
            Some((map::PLAIN, 0xc8)) => Self::Unknown,
            Some((map::PLAIN, _)) if encoding.is_64_bit() => {
                Self::of_arithmetic(encoding).unwrap_or(Self::None)
            }
            _ => Self::None,
        }
    }

    fn of_arithmetic(encoding: &Encoding) -> Option<StackEffect> {
        let (reg, rm) = (encoding.reg()?, encoding.rm_register());
        Some(match (encoding.opcode, reg, rm) {
            (0x81 | 0x83, _, Some(RSP)) => {
                let immediate = signed(&encoding.tail[1..]);
                match encoding.extension()? {
                    0 => Self::moved_by(immediate),
                    5 => Self::moved_by(-immediate),
                    4 if immediate < 0 && immediate.unsigned_abs().is_power_of_two() => {
                        Self::Align(immediate.unsigned_abs() as u32)
                    }
                    _ => return None,
                }
            }
            (0x29, source, Some(RSP)) | (0x2b, RSP, Some(source)) => Self::GrowBy(source),
            (0x89, source, Some(RSP)) | (0x8b, RSP, Some(source)) => Self::Move(source),
            (0x8b, RSP, None) => Self::Load(encoding.memory()?.base.filter(|&base| base == RBP)),
            (0x8d, RSP, None) => {
                let memory = encoding.memory()?;
                match memory.base.filter(|_| memory.index.is_none()) {
                    Some(RSP) => Self::moved_by(memory.displacement),
                    base => Self::Load(base),
                }
            }
            _ => return None,
        })
    }

    fn moved_by(bytes: i64) -> StackEffect {
        if bytes < 0 { Self::Grow(bytes.unsigned_abs() as u32) } else { Self::Release }
    }
}
