//! What an instruction writes to memory, other than by a push or a call.
//!
//! This fails closed: an instruction with a memory operand is [`Write::Unusual`] unless it is
//! listed as a load, or as a store with its size. Capstone's access flags play no part.

use super::encoding::{Encoding, Memory, map};
use super::{RDI, RSP};

const FS: u8 = 0x64;
const GS: u8 = 0x65;
const OPERAND_SIZE: u8 = 0x66;
const ADDRESS_SIZE: u8 = 0x67;
const REPNE: u8 = 0xf2;
const REP: u8 = 0xf3;
const EVEX: u8 = 0x62;

/// The effect of an instruction on memory.
#[derive(Clone, Copy, Debug)]
pub enum Write {
    Nothing,
    Store(Store),
    /// It may write, and no address and size describe where.
    Unusual,
}

/// A store to one range of bytes.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    /// With the displacement that the processor uses, which EVEX scales.
    pub address: Memory,
    pub is_rip_relative: bool,
    /// Of one element, for a string instruction.
    pub size: u16,
    pub through_gs: bool,
    pub repeats: bool,
    /// Whether it is `rep stos`.
    pub fills: bool,
    /// The register that counts bits from the address.
    pub bit_register: Option<u8>,
}

/// What an opcode does with its memory operand.
enum Access {
    Load,
    Store(u16),
    Unknown,
}

impl Write {
    /// `encoding` must end where the instruction does.
    pub fn of(encoding: Encoding) -> Write {
        let encoding = encoding.with_vector_rex();
        if writes_unnamed_memory(&encoding) {
            return Write::Unusual;
        }
        if let Some(store) = string_store(&encoding) {
            let is_plain = !encoding.prefixes.contains(&ADDRESS_SIZE);
            return if is_plain { Write::Store(store) } else { Write::Unusual };
        }
        if encoding.modrm().is_none() || encoding.rm_register().is_some() {
            return Write::Nothing;
        }
        match access(&encoding) {
            Access::Load => Write::Nothing,
            Access::Store(size) => {
                named_store(&encoding, size).map_or(Write::Unusual, Write::Store)
            }
            Access::Unknown => Write::Unusual,
        }
    }
}

fn writes_unnamed_memory(encoding: &Encoding) -> bool {
    match (encoding.map, encoding.opcode) {
        // mov to a 64-bit address, enter
        (map::PLAIN, 0xa2 | 0xa3 | 0xc8) => true,
        // A disassembler may take `wait` for a prefix, and XOP and REX2 hide another opcode.
        (map::PLAIN, 0x9b) => !encoding.tail.is_empty(),
        (map::PLAIN, 0x8f) => encoding.extension() != Some(0),
        (map::PLAIN, 0xd5) => true,
        // clzero
        (map::X0F, 0x01) => encoding.modrm() == Some(0xfc),
        // PadLock, maskmovq and its kin
        (map::X0F, 0xa6 | 0xa7 | 0xf7) => true,
        _ => false,
    }
}

fn string_store(encoding: &Encoding) -> Option<Store> {
    let (map::PLAIN, opcode) = encoding.scalar()? else { return None };
    let size = match opcode {
        // ins, movs, stos
        0x6c | 0xa4 | 0xaa => 1,
        0x6d => encoding.operand_size().min(4),
        0xa5 | 0xab => encoding.operand_size(),
        _ => return None,
    };
    let repeats = encoding.prefixes.iter().any(|&prefix| matches!(prefix, REP | REPNE));
    Some(Store {
        address: Memory { base: Some(RDI), index: None, displacement: 0, length: 0 },
        is_rip_relative: false,
        size,
        through_gs: false,
        repeats,
        fills: repeats && opcode >= 0xaa,
        bit_register: None,
    })
}

fn named_store(encoding: &Encoding, size: u16) -> Option<Store> {
    let has = |prefix| encoding.prefixes.contains(&prefix);
    // Processors differ on which of two segments counts.
    let through_gs = has(GS);
    if has(FS) || has(ADDRESS_SIZE) || through_gs && [0x26, 0x2e, 0x36, 0x3e].into_iter().any(has) {
        return None;
    }
    let mut address = encoding.memory()?;
    if let [EVEX, first, second, third] = *encoding.vector_prefix() {
        // No mask, no broadcast and none of APX's registers.
        let is_plain = first & 8 == 0 && second & 4 != 0 && third & 0x97 == 0;
        let is_whole = encoding.map == map::X0F && matches!(encoding.opcode, 0x7f | 0xe7);
        (is_plain && is_whole).then_some(())?;
        if encoding.modrm()? >> 6 == 1 {
            address.displacement *= i64::from(size);
        }
    }
    let counts_bits = matches!(encoding.scalar(), Some((map::X0F, 0xab | 0xb3 | 0xbb)));
    let bit_register = encoding.reg().filter(|_| counts_bits);
    // The routine of the check does not see the store's own `%r11` or `%rsp`.
    if matches!(bit_register, Some(super::R11 | RSP)) {
        return None;
    }
    let is_rip_relative = encoding.is_rip_relative();
    let (repeats, fills) = (false, false);
    Some(Store { address, is_rip_relative, size, through_gs, repeats, fills, bit_register })
}

/// 4 or 8, where `0x66` is a part of the opcode.
fn word_size(encoding: &Encoding) -> u16 {
    if encoding.is_64_bit() { 8 } else { 4 }
}

fn vector_size(encoding: &Encoding) -> u16 {
    match *encoding.vector_prefix() {
        [EVEX, _, _, third] => 16 << (third >> 5 & 3),
        [.., last] => 16 << (last >> 2 & 1),
        [] => 16,
    }
}

fn access(encoding: &Encoding) -> Access {
    let extension = encoding.extension().unwrap_or(0);
    match (encoding.map, encoding.opcode) {
        (map::PLAIN, _) if encoding.vector => Access::Unknown,
        (map::PLAIN, 0xd8..=0xdf) => of_x87(encoding, extension),
        (map::PLAIN, _) => of_plain(encoding, extension),
        (map::X0F, 0x10..=0x17 | 0x28..=0x2f | 0x51..=0x77 | 0x7c..=0x7f | 0xc2 | 0xc4 | 0xc6)
        | (map::X0F, 0xd0..=0xfe) => of_sse(encoding),
        (map::X0F, _) if encoding.vector => match (encoding.opcode, extension) {
            // conversions, kmov, vldmxcsr
            (0x78..=0x7b | 0x90, _) | (0xae, 2) => Access::Load,
            (0xae, 3) => Access::Store(4),
            _ => Access::Unknown,
        },
        (map::X0F, _) => of_0f(encoding, extension),
        (map::X0F38, _) => of_0f38(encoding),
        (map::X0F3A, _) => of_0f3a(encoding),
        _ => Access::Unknown,
    }
}

fn of_plain(encoding: &Encoding, extension: u8) -> Access {
    let size = if encoding.opcode & 1 == 0 { 1 } else { encoding.operand_size() };
    match (encoding.opcode, extension) {
        // cmp; then arithmetic into a register, and into memory
        (0x38..=0x3b, _) | (0x80 | 0x81 | 0x83, 7) => Access::Load,
        (opcode @ 0x00..=0x37, _) if opcode & 2 != 0 => Access::Load,
        (0x00..=0x37 | 0x80 | 0x81 | 0x83, _) => Access::Store(size),
        // movsxd, imul, test, mov, lea; mul and div; branches and push
        (0x63 | 0x69 | 0x6b | 0x84 | 0x85 | 0x8a | 0x8b | 0x8d | 0x8e, _)
        | (0xf6 | 0xf7, 0 | 1 | 4..=7)
        | (0xff, 2..=6) => Access::Load,
        // xchg, mov, shifts; not and neg; inc and dec
        (0x86..=0x89 | 0xc0 | 0xc1 | 0xd0..=0xd3, _)
        | (0xc6 | 0xc7, 0)
        | (0xf6 | 0xf7, 2 | 3)
        | (0xfe | 0xff, 0 | 1) => Access::Store(size),
        // mov of a segment register
        (0x8c, _) => Access::Store(2),
        _ => Access::Unknown,
    }
}

fn of_x87(encoding: &Encoding, extension: u8) -> Access {
    let is_whole = encoding.operand_size() != 2;
    match (encoding.opcode, extension) {
        (0xd8 | 0xda | 0xdc | 0xde, _) | (_, 0 | 4 | 5) => Access::Load,
        (0xd9 | 0xdd, 7) | (0xdf, 1..=3) => Access::Store(2),
        (0xd9 | 0xdb, 1..=3) => Access::Store(4),
        (0xdd, 1..=3) | (0xdf, 7) => Access::Store(8),
        (0xdb, 7) | (0xdf, 6) => Access::Store(10),
        // fnstenv, fnsave
        (0xd9, 6) if is_whole => Access::Store(28),
        (0xdd, 6) if is_whole => Access::Store(108),
        _ => Access::Unknown,
    }
}

fn of_0f(encoding: &Encoding, extension: u8) -> Access {
    match (encoding.opcode, extension) {
        // lar, lsl, prefetches and NOPs, cmov, vmwrite, bt, imul, far pointers, movzx and its kin
        (0x02 | 0x03 | 0x0d | 0x18 | 0x19 | 0x1c..=0x1f | 0x40..=0x4f | 0x79 | 0xa3 | 0xaf, _)
        | (0xb2 | 0xb4..=0xb8 | 0xbc..=0xbf, _)
        | (0xba, 4) => Access::Load,
        // sldt and str, smsw; sgdt and sidt; the loads of the same, verr, verw and invlpg
        (0x00, 0 | 1) | (0x01, 4) => Access::Store(2),
        (0x01, 0 | 1) => Access::Store(10),
        (0x00, 2..=5) | (0x01, 2 | 3 | 6 | 7) => Access::Load,
        // setcc, cmpxchg, xadd
        (0x90..=0x9f | 0xb0 | 0xc0, _) => Access::Store(1),
        // shld, shrd, bts and its kin, cmpxchg, xadd
        (0xa4 | 0xa5 | 0xab..=0xad | 0xb1 | 0xb3 | 0xbb | 0xc1, _) | (0xba, 5..=7) => {
            Access::Store(encoding.operand_size())
        }
        // movnti; cmpxchg8b and cmpxchg16b
        (0xc3, _) => Access::Store(word_size(encoding)),
        (0xc7, 1) => Access::Store(2 * word_size(encoding)),
        // vmread, vmptrst; xrstors, vmptrld and its kin
        (0x78, _) | (0xc7, 7) => Access::Store(8),
        (0xc7, 3 | 6) => Access::Load,
        // fxsave, stmxcsr; fxrstor, ldmxcsr, xrstor, clflush; clwb
        (0xae, 0) => Access::Store(512),
        (0xae, 3) => Access::Store(4),
        (0xae, 1 | 2 | 5 | 7) => Access::Load,
        (0xae, 6) if encoding.selector() == OPERAND_SIZE => Access::Load,
        _ => Access::Unknown,
    }
}

/// MMX, SSE and their successors, in which only moves store.
fn of_sse(encoding: &Encoding) -> Access {
    match (encoding.opcode, encoding.selector()) {
        (0x11 | 0x2b, REP) => Access::Store(4),
        (0x11 | 0x2b, REPNE) | (0x13 | 0x17 | 0xd6, _) | (0x7f | 0xe7, 0) => Access::Store(8),
        (0x11 | 0x29 | 0x2b | 0x7f | 0xe7, _) => Access::Store(vector_size(encoding)),
        (0x7e, REP) => Access::Load,
        (0x7e, _) => Access::Store(word_size(encoding)),
        _ => Access::Load,
    }
}

fn of_0f38(encoding: &Encoding) -> Access {
    match (encoding.vector, encoding.opcode, encoding.selector()) {
        // With this prefix, many are moves that narrow.
        (true, 0x10..=0x35, REP) => Access::Unknown,
        (_, 0x00..=0x2d | 0x30..=0x47 | 0xc8..=0xcf | 0xdb..=0xdf, _)
        | (true, 0x4c..=0x62 | 0x64..=0x7f | 0x83 | 0x88 | 0x89 | 0x8c | 0x8d | 0x8f..=0x9f, _)
        | (true, 0xa6..=0xbf | 0xc4 | 0xf2 | 0xf3 | 0xf5..=0xf7, _) => Access::Load,
        // invept and its kin, movbe, crc32, adcx and adox
        (false, 0x80..=0x82 | 0xf0, _) | (false, 0xf1, REPNE) => Access::Load,
        (false, 0xf6, OPERAND_SIZE | REP) => Access::Load,
        // movbe, movdiri
        (false, 0xf1, _) => Access::Store(encoding.operand_size()),
        (false, 0xf9, _) => Access::Store(word_size(encoding)),
        _ => Access::Unknown,
    }
}

/// Here only the extractions store.
fn of_0f3a(encoding: &Encoding) -> Access {
    match encoding.opcode {
        0x14 => Access::Store(1),
        0x15 => Access::Store(2),
        0x16 => Access::Store(word_size(encoding)),
        0x17 => Access::Store(4),
        0x19 | 0x39 => Access::Store(16),
        0x1d => Access::Store(vector_size(encoding) / 2),
        0x00..=0x0f | 0x18 | 0x1a | 0x1e..=0x27 | 0x38 | 0x3a | 0x3e..=0x73 => Access::Load,
        0xcc | 0xce | 0xcf | 0xdf | 0xf0 => Access::Load,
        _ => Access::Unknown,
    }
}

#[cfg(test)]
mod tests;
