//! An instruction with a memory operand, in terms that do not depend on how it is encoded.

use super::{Encoding, map};

/// Two instructions that are equal in these terms do the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation<'a> {
    /// In ascending order.
    pub prefixes: Vec<u8>,
    /// What a VEX or EVEX prefix says, apart from the opcode map and the bits of REX.
    pub vector: Option<[u8; 3]>,
    pub wide: bool,
    pub map: u8,
    pub opcode: u8,
    /// The middle field of ModRM.
    pub reg: u8,
    /// Whether that is `%ah` or its like.
    pub high_byte: bool,
    /// Neither a base nor an index: the displacement is absolute, or counts from `%rip`.
    pub base: Option<u8>,
    pub index: Option<(u8, u8)>,
    pub displacement: i64,
    pub immediate: &'a [u8],
}

impl<'a> Operation<'a> {
    /// Reads the instruction that `bytes` start with, if its immediate has so many bytes. Also
    /// gives its length.
    pub fn read(bytes: &'a [u8], immediate: usize) -> Option<(Self, usize)> {
        let encoding = Encoding::parse(bytes)?.with_vector_rex();
        let (memory, reg) = (encoding.memory()?, encoding.reg()?);
        let vector = match *encoding.vector_prefix() {
            [0xc5, last] | [0xc4, _, last] => Some([last & 0x7f, 0, 0]),
            [0x62, first, second, third] => Some([second & 0x7f, first & 0x18 | 0x80, third]),
            _ => None,
        };
        let has_byte_register = match encoding.scalar() {
            Some((map::PLAIN, opcode @ 0x00..=0x3f)) => opcode & 1 == 0,
            Some((map::PLAIN, 0x84 | 0x86 | 0x88 | 0x8a) | (map::X0F, 0xb0 | 0xc0)) => true,
            _ => false,
        };
        let mut prefixes = encoding.prefixes.to_vec();
        prefixes.sort_unstable();
        let operation = Operation {
            prefixes,
            vector,
            wide: encoding.is_64_bit(),
            map: encoding.map,
            opcode: encoding.opcode,
            reg,
            high_byte: has_byte_register && encoding.rex == 0 && reg >= 4,
            base: memory.base,
            index: memory.index,
            displacement: memory.displacement,
            immediate: encoding.tail.get(memory.length..memory.length + immediate)?,
        };
        Some((operation, encoding.tail_at + memory.length + immediate))
    }

    pub fn scalar(&self) -> Option<(u8, u8)> {
        self.vector.is_none().then_some((self.map, self.opcode))
    }

    /// Whether the address is the 64-bit sum of general registers and the displacement.
    pub fn has_plain_address(&self) -> bool {
        let gathers = self.vector.is_some()
            && self.map == map::X0F38
            && matches!(self.opcode, 0x90..=0x93 | 0xa0..=0xa3 | 0xc6 | 0xc7);
        !gathers && !self.prefixes.contains(&0x67)
    }
}
