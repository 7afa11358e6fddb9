//! Finds the prefixes, the opcode and the ModRM byte of an instruction.

const LONGEST_INSTRUCTION: usize = 15;

/// The opcode maps: none, and those behind `0f`, `0f 38` and `0f 3a`.
pub mod map {
    pub const PLAIN: u8 = 0;
    pub const X0F: u8 = 1;
    pub const X0F38: u8 = 2;
    pub const X0F3A: u8 = 3;
}

/// The front of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Encoding<'a> {
    /// The prefixes, without REX.
    pub prefixes: &'a [u8],
    /// The REX prefix, or 0.
    pub rex: u8,
    /// Whether there is a VEX or EVEX prefix.
    pub vector: bool,
    /// The bytes between the prefixes and the opcode.
    escape: &'a [u8],
    pub map: u8,
    pub opcode: u8,
    /// The offset of the first byte after the opcode.
    pub tail_at: usize,
    /// The bytes after the opcode.
    pub tail: &'a [u8],
}

impl<'a> Encoding<'a> {
    /// Splits the instruction that `bytes` start with.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let bytes = &bytes[..bytes.len().min(LONGEST_INSTRUCTION)];
        let front = bytes.iter().position(|&byte| !is_prefix(byte))?;
        let rex = bytes[..front].last().copied().filter(|byte| byte & 0xf0 == 0x40);
        let (vector, map, escape) = match bytes[front..] {
            [0x0f, 0x38, ..] => (false, map::X0F38, 2),
            [0x0f, 0x3a, ..] => (false, map::X0F3A, 2),
            [0x0f, ..] => (false, map::X0F, 1),
            [0xc5, ..] => (true, map::X0F, 2),
            [0xc4, select, ..] => (true, select & 0x1f, 3),
            [0x62, select, ..] => (true, select & 7, 4),
            _ => (false, map::PLAIN, 0),
        };
        let (&opcode, tail) = bytes.get(front + escape..)?.split_first()?;
        Some(Encoding {
            prefixes: &bytes[..front - usize::from(rex.is_some())],
            rex: rex.unwrap_or(0),
            vector,
            escape: &bytes[front..front + escape],
            map,
            opcode,
            tail_at: front + escape + 1,
            tail,
        })
    }

    /// The VEX or EVEX prefix, if there is one.
    pub fn vector_prefix(&self) -> &'a [u8] {
        if self.vector { self.escape } else { &[] }
    }

    /// Takes the bits of REX from the VEX or EVEX prefix, if there is one.
    pub fn with_vector_rex(mut self) -> Self {
        self.rex = match *self.vector_prefix() {
            [0xc5, only] => 0x40 | !only >> 5 & 4,
            [_, first, second, ..] => 0x40 | second >> 4 & 8 | !first >> 5,
            _ => self.rex,
        };
        self
    }

    /// The map and the opcode, unless this is a vector instruction.
    pub fn scalar(&self) -> Option<(u8, u8)> {
        (!self.vector).then_some((self.map, self.opcode))
    }

    pub fn is_64_bit(&self) -> bool {
        self.rex & 8 != 0
    }

    /// The bytes of an operand that is no single byte.
    pub fn operand_size(&self) -> u16 {
        match (self.is_64_bit(), self.prefixes.contains(&0x66)) {
            (true, _) => 8,
            (false, true) => 2,
            (false, false) => 4,
        }
    }

    /// The prefix that is a part of the opcode, or 0.
    pub fn selector(&self) -> u8 {
        match *self.vector_prefix() {
            [0x62, _, bits, _] | [.., bits] => [0, 0x66, 0xf3, 0xf2][usize::from(bits & 3)],
            [] => (self.prefixes.iter().copied().rfind(|&prefix| matches!(prefix, 0xf2 | 0xf3)))
                .or(self.prefixes.contains(&0x66).then_some(0x66))
                .unwrap_or(0),
        }
    }

    /// The ModRM byte, if the opcode takes one.
    pub fn modrm(&self) -> Option<u8> {
        let present = match (self.map, self.opcode) {
            (map::X0F, 0x77) => false,
            _ if self.vector => true,
            (map::PLAIN, opcode @ 0x00..=0x3f) => opcode & 4 == 0,
            (map::PLAIN, opcode) => matches!(opcode,
                0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3
                | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff),
            (map::X0F, opcode) => !matches!(opcode,
                0x04..=0x0c | 0x0e | 0x30..=0x37 | 0x80..=0x8f | 0xa0..=0xa2 | 0xa8..=0xaa
                | 0xc8..=0xcf),
            _ => true,
        };
        self.tail.first().copied().filter(|_| present)
    }

    /// The middle field of ModRM, where it extends the opcode.
    pub fn extension(&self) -> Option<u8> {
        self.modrm().map(|modrm| modrm >> 3 & 7)
    }

    /// The register in the middle field of ModRM.
    pub fn reg(&self) -> Option<u8> {
        self.extension().map(|low| low | (self.rex & 4) << 1)
    }

    /// The last field of ModRM, if it names a register.
    pub fn rm_register(&self) -> Option<u8> {
        self.modrm().filter(|modrm| modrm >> 6 == 3).map(|modrm| modrm & 7 | (self.rex & 1) << 3)
    }

    pub fn is_rip_relative(&self) -> bool {
        self.modrm().is_some_and(|modrm| modrm & 0xc7 == 5)
    }

    /// The memory operand, if there is one.
    pub fn memory(&self) -> Option<Memory> {
        let modrm = self.modrm().filter(|modrm| modrm >> 6 != 3)?;
        let sib = if modrm & 7 == 4 { Some(*self.tail.get(1)?) } else { None };
        let base = sib.unwrap_or(modrm) & 7;
        let has_base = modrm >> 6 != 0 || base != 5;
        let width = if has_base { [0, 1, 4][usize::from(modrm >> 6)] } else { 4 };
        let start = 1 + usize::from(sib.is_some());
        let index = sib.map(|sib| (sib >> 3 & 7 | (self.rex & 2) << 2, 1 << (sib >> 6)));
        Some(Memory {
            base: has_base.then_some(base | (self.rex & 1) << 3),
            index: index.filter(|&(register, _)| register != super::RSP),
            displacement: signed(self.tail.get(start..start + width)?),
            length: start + width,
        })
    }

    /// How many bytes decide the length and the registers of the instruction: all but its
    /// displacement and immediate.
    pub fn head_length(&self) -> usize {
        let has_sib = |modrm: u8| modrm >> 6 != 3 && modrm & 7 == 4;
        self.tail_at + self.modrm().map_or(0, |modrm| 1 + usize::from(has_sib(modrm)))
    }

    /// The length of an instruction in the regular corners of the opcode space, where Intel and
    /// AMD add instructions that capstone does not know.
    pub fn regular_length(&self) -> Option<usize> {
        let immediate = match (self.map, self.opcode) {
            (map::X0F38, _) => 0,
            (map::X0F3A, _) => 1,
            (map::X0F, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) if self.vector => 1,
            (map::X0F | 5 | 6, _) if self.vector => 0,
            (map::X0F, 0x00 | 0x01 | 0x0d | 0x18..=0x1f | 0xae | 0xb9 | 0xc7) => 0,
            _ => return None,
        };
        let operand = if self.rm_register().is_some() { 1 } else { self.memory()?.length };
        (operand + immediate <= self.tail.len()).then_some(self.tail_at + operand + immediate)
    }
}

/// A memory operand.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub base: Option<u8>,
    /// The index register and its scale.
    pub index: Option<(u8, u8)>,
    pub displacement: i64,
    /// The bytes of ModRM, SIB and displacement.
    pub length: usize,
}

fn is_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// The value of a little-endian signed field of up to 8 bytes.
pub fn signed(field: &[u8]) -> i64 {
    let sign = field.last().map_or(0, |&top| i64::from(top as i8) >> 8);
    field.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte))
}

/// The length of the NOP that `bytes` start with, if they do.
pub fn nop_length(bytes: &[u8]) -> Option<usize> {
    let encoding = Encoding::parse(bytes)?;
    if encoding.rex != 0 || encoding.prefixes.iter().any(|byte| !matches!(byte, 0x66 | 0x2e)) {
        return None;
    }
    match encoding.scalar()? {
        (map::PLAIN, 0x90) => Some(encoding.tail_at),
        (map::X0F, 0x1f) => encoding.regular_length(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_instructions_that_capstone_does_not_know() {
        let cases: [(&str, &[u8]); 5] = [
            ("enqcmds", &[0xf3, 0x0f, 0x38, 0xf8, 0x02]),
            ("serialize", &[0x0f, 0x01, 0xe8]),
            ("vaesenc", &[0x62, 0xf2, 0x7d, 0x48, 0xdc, 0x44, 0x24, 0x01]),
            ("vpclmulqdq", &[0xc4, 0xe3, 0x7d, 0x44, 0xc1, 0x11]),
            ("vgf2p8affineqb", &[0xc4, 0xe3, 0xf9, 0xce, 0x05, 1, 2, 3, 4, 0x63]),
        ];
        for (name, bytes) in cases {
            let length = |bytes| Encoding::parse(bytes).and_then(|front| front.regular_length());
            let followed = [bytes, &[0x90; 8]].concat();
            assert_eq!(length(&followed), Some(bytes.len()), "{name}");
            assert_eq!(length(&bytes[..bytes.len() - 1]), None, "{name}, cut off");
        }
    }

    #[test]
    fn guesses_no_length_for_an_invalid_opcode() {
        assert_eq!(Encoding::parse(&[0x06, 0, 0, 0]).unwrap().regular_length(), None);
    }
}
