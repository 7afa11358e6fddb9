//! The everyday instructions, which use no memory but their operand and a word that they push or pop.

use super::encoding::{Encoding, map};

/// What such an instruction does with its memory operand, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plain {
    /// It only computes the address.
    Address,
    /// It may read so many bytes.
    Reads(u16),
    /// It writes so many, whatever they were.
    Overwrites(u16),
}

impl Plain {
    pub fn of(encoding: &Encoding) -> Option<Plain> {
        let full = encoding.operand_size();
        let size = if encoding.opcode & 1 == 0 { 1 } else { full };
        let extension = encoding.extension().unwrap_or(0);
        Some(match (encoding.scalar()?, extension) {
            ((map::PLAIN, 0x8d) | (map::X0F, 0x1f), _) => Plain::Address,
            ((map::PLAIN, 0x88 | 0x89), _) | ((map::PLAIN, 0xc6 | 0xc7), 0) => {
                Plain::Overwrites(size)
            }
            // Arithmetic, test, mov; shifts; not, neg, mul and div; inc and dec
            ((map::PLAIN, opcode @ 0x00..=0x3f), _) if opcode & 7 < 6 => Plain::Reads(size),
            ((map::PLAIN, 0x80 | 0x81 | 0x83..=0x85 | 0x8a | 0x8b | 0xa8 | 0xa9), _)
            | ((map::PLAIN, 0xc0 | 0xc1 | 0xd0..=0xd3 | 0xf6 | 0xf7), _)
            | ((map::PLAIN, 0xfe | 0xff), 0 | 1) => Plain::Reads(size),
            // nop, cltq, cltd, mov of a number, bswap
            ((map::PLAIN, 0x90 | 0x98 | 0x99 | 0xb0..=0xbf) | (map::X0F, 0xc8..=0xcf), _) => {
                Plain::Reads(0)
            }
            // push and pop
            ((map::PLAIN, 0x50..=0x5f | 0x68 | 0x6a), _) | ((map::PLAIN, 0xff), 6) if full != 2 => {
                Plain::Reads(8)
            }
            // imul, cmov; movsxd; set, movzx and movsx
            ((map::PLAIN, 0x69 | 0x6b) | (map::X0F, 0x40..=0x4f | 0xaf), _) => Plain::Reads(full),
            ((map::PLAIN, 0x63), _) => Plain::Reads(full.min(4)),
            ((map::X0F, 0x90..=0x9f | 0xb6 | 0xbe), _) => Plain::Reads(1),
            ((map::X0F, 0xb7 | 0xbf), _) => Plain::Reads(2),
            _ => return None,
        })
    }
}
