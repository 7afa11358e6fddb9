//! Which general registers an instruction needs, and which it overwrites. Sets are bit masks.
//!
//! An instruction that is not listed counts as reading all that it touches, which can only add
//! findings.

use super::{Decoder, Encoding, map};

const RAX: u16 = 1;
const RDX: u16 = 1 << 2;

/// What one instruction does with the general registers.
#[derive(Clone, Copy)]
pub struct Uses {
    /// Those whose value may matter.
    pub read: u16,
    /// Those that get a whole new value.
    pub overwritten: u16,
}

impl Uses {
    pub fn of(decoder: &Decoder, bytes: &[u8]) -> Uses {
        let Some(encoding) = Encoding::parse(bytes).map(Encoding::with_vector_rex) else {
            return Uses { read: u16::MAX, overwritten: 0 };
        };
        let touched = || {
            let implied = match (encoding.scalar(), encoding.rm_register()) {
                // Hypercalls and their like read registers that no manual names.
                (Some((map::X0F, 0x01)), Some(_))
                | (Some((map::X0F, 0x05 | 0x07 | 0x34 | 0x35 | 0x37) | (map::PLAIN, 0xcd)), _) => {
                    return u16::MAX;
                }
                // cmpxchg, and cmpxchg16b
                (Some((map::X0F, 0xb0 | 0xb1)), _) => RAX,
                (Some((map::X0F, 0xc7)), None) => 0xf,
                _ => 0,
            };
            implied | address(&encoding) | decoder.registers_touched(bytes).unwrap_or(u16::MAX)
        };
        overwrite(&encoding).unwrap_or_else(|| Uses { read: touched(), overwritten: 0 })
    }

    /// The same for only those that write no register but the whole ones that they overwrite.
    pub fn of_overwrite(encoding: &Encoding) -> Option<Uses> {
        overwrite(encoding).filter(|_| !encoding.vector)
    }

    pub fn touched(self) -> u16 {
        self.read | self.overwritten
    }
}

fn bit(register: Option<u8>) -> u16 {
    register.map_or(0, |register| 1 << register)
}

/// The base and the index of the memory operand.
fn address(encoding: &Encoding) -> u16 {
    encoding.memory().map_or(0, |it| bit(it.base) | bit(it.index.map(|(index, _)| index)))
}

fn in_opcode(encoding: &Encoding) -> u16 {
    1 << (encoding.opcode & 7 | (encoding.rex & 1) << 3)
}

/// A quick superset of the registers from `%r8` up that an instruction names.
pub fn may_name(encoding: Encoding) -> u16 {
    match encoding {
        Encoding { vector: true, .. } => u16::MAX,
        Encoding { rex, .. } if rex & 7 == 0 => 0,
        _ if encoding.modrm().is_none() => in_opcode(&encoding),
        _ => bit(encoding.reg()) | bit(encoding.rm_register()) | address(&encoding),
    }
}

/// The uses of an instruction that is known to overwrite a register.
fn overwrite(encoding: &Encoding) -> Option<Uses> {
    if let Some(uses) = overwrite_by_extension(encoding) {
        return Some(uses);
    }
    if encoding.prefixes.contains(&0x66) && !encoding.is_64_bit() {
        return None;
    }
    let (reg, rm) = (bit(encoding.reg()), bit(encoding.rm_register()));
    let source = || match encoding.scalar() {
        // Without REX, the byte registers 4 to 7 are parts of the first four.
        Some((map::X0F, 0xb6 | 0xbe)) if encoding.rex == 0 && rm >= 1 << 4 => rm >> 4,
        _ => rm | address(encoding),
    };
    let repeated = encoding.prefixes.contains(&0xf3);
    let (read, overwritten) = match (encoding.scalar()?, encoding.extension()) {
        // movsxd, imul, mov, lea, movzx, movsx; then popcnt, tzcnt, lzcnt
        ((map::PLAIN, 0x63 | 0x69 | 0x6b | 0x8b | 0x8d), _)
        | ((map::X0F, 0xb6 | 0xb7 | 0xbe | 0xbf), _) => (source(), reg),
        ((map::X0F, 0xb8 | 0xbc | 0xbd), _) if repeated => (source(), reg),
        ((map::PLAIN, 0x89), _) => (reg | address(encoding), rm),
        ((map::PLAIN, 0xc7), Some(0)) | ((map::PLAIN, 0x8c), _) => (address(encoding), rm),
        ((map::PLAIN, 0xb8..=0xbf), _) => (0, in_opcode(encoding)),
        ((map::PLAIN, 0x58..=0x5f), _) => (1 << super::RSP, in_opcode(encoding)),
        // sub and xor of a register with itself
        ((map::PLAIN, 0x29 | 0x2b | 0x31 | 0x33), _) if reg == rm => (0, reg),
        // cltd, mul, rdtsc
        ((map::PLAIN, 0x99), _) => (RAX, RDX),
        ((map::PLAIN, 0xf7), Some(4 | 5)) => (RAX | source(), RAX | RDX),
        ((map::X0F, 0x31), _) => (0, RAX | RDX),
        _ => return None,
    };
    Some(Uses { read, overwritten })
}

/// The same for SSE, AVX and BMI, where prefixes are a part of the opcode.
fn overwrite_by_extension(encoding: &Encoding) -> Option<Uses> {
    let (reg, rm) = (bit(encoding.reg()), bit(encoding.rm_register()));
    let (third, selector) = match *encoding.vector_prefix() {
        [0xc5, last] | [0xc4, _, last] => {
            (1 << (!last >> 3 & 15), [0, 0x66, 0xf3, 0xf2][usize::from(last & 3)])
        }
        [] => (
            0,
            encoding
                .prefixes
                .iter()
                .copied()
                .filter(|it| matches!(it, 0x66 | 0xf2 | 0xf3))
                .max()?,
        ),
        _ => return None,
    };
    let (read, overwritten) = match (encoding.map, encoding.opcode, selector) {
        // cvtsd2si and its kin; movmskpd, pextrw, pmovmskb
        (map::X0F, 0x2c | 0x2d, 0xf2 | 0xf3) | (map::X0F, 0x50 | 0xc5 | 0xd7, 0x66) => (0, reg),
        // movd, movq; pextrb and its kin
        (map::X0F, 0x7e, 0x66) | (map::X0F3A, 0x14..=0x17, 0x66) => (0, rm),
        // andn, bzhi, pdep, pext, bextr, shlx and its kin; rorx
        (map::X0F38, 0xf2 | 0xf5 | 0xf7, _) if encoding.vector => (rm | third, reg),
        (map::X0F3A, 0xf0, 0xf2) if encoding.vector => (rm, reg),
        _ => return None,
    };
    Some(Uses { read: read | address(encoding), overwritten })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_write_overwrites() {
        let decoder = Decoder::new().unwrap();
        let cases: [(&str, &[u8], u16, u16); 9] = [
            ("xor %ecx, %ecx", &[0x31, 0xc9], 0, 2),
            ("mov %dx, %cx", &[0x66, 0x89, 0xd1], 6, 0),
            ("cmove %edx, %ecx", &[0x0f, 0x44, 0xca], 6, 0),
            ("movzbl %ah, %ecx", &[0x0f, 0xb6, 0xcc], 1, 2),
            ("cmpxchg %ecx, (%rdx)", &[0x0f, 0xb1, 0x0a], 7, 0),
            ("rep stosb", &[0xf3, 0xaa], 0x83, 0),
            ("movq %xmm1, %rdx", &[0x66, 0x48, 0x0f, 0x7e, 0xca], 0, 4),
            ("shlx %ecx, %edx, %ecx", &[0xc4, 0xe2, 0x71, 0xf7, 0xca], 6, 2),
            ("vmcall", &[0x0f, 0x01, 0xc1], u16::MAX, 0),
        ];
        for (name, bytes, read, overwritten) in cases {
            let uses = Uses::of(&decoder, bytes);
            assert_eq!((uses.read, uses.overwritten), (read, overwritten), "{name}");
        }
    }
}
