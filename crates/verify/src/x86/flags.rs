//! Which status flags an instruction reads and writes.
//!
//! An instruction that is not listed counts as writing none, which can only add findings.

use super::encoding::{Encoding, map};

const CF: u8 = 1;
const PF: u8 = 2;
const AF: u8 = 4;
const ZF: u8 = 8;
const SF: u8 = 16;
const OF: u8 = 32;
/// All six status flags.
pub const ALL: u8 = CF | PF | AF | ZF | SF | OF;

/// The flags that the instruction reads.
pub fn read(encoding: &Encoding) -> u8 {
    let Some(opcode) = encoding.scalar() else { return 0 };
    match (opcode, encoding.extension()) {
        // jcc, cmovcc, setcc
        ((map::PLAIN, code @ 0x70..=0x7f) | (map::X0F, code @ (0x40..=0x4f | 0x80..=0x9f)), _) => {
            [OF, CF, ZF, CF | ZF, SF, PF, SF | OF, ZF | SF | OF][usize::from(code >> 1 & 7)]
        }
        // adc, sbb, cmc, rcl, rcr
        ((map::PLAIN, 0x10..=0x15 | 0x18..=0x1d | 0xf5), _) => CF,
        ((map::PLAIN, 0x80..=0x83 | 0xc0 | 0xc1 | 0xd0..=0xd3), Some(2 | 3)) => CF,
        // pushf, lahf, loope, loopne, fcmovcc
        ((map::PLAIN, 0x9c), _) => ALL,
        ((map::PLAIN, 0x9f), _) => ALL & !OF,
        ((map::PLAIN, 0xe0 | 0xe1), _) => ZF,
        ((map::PLAIN, 0xda | 0xdb), Some(0..=3)) if encoding.rm_register().is_some() => {
            CF | ZF | PF
        }
        ((map::X0F38, 0xf6), _) => carry_of_adx(encoding),
        _ => 0,
    }
}

/// The flags that the instruction always overwrites, or leaves undefined.
pub fn written(encoding: &Encoding) -> u8 {
    match (encoding.vector, encoding.map, encoding.opcode) {
        (false, map::PLAIN, _) => written_by_plain(encoding),
        // comis, ptest
        (_, map::X0F, 0x2e | 0x2f) | (_, map::X0F38, 0x17) => ALL,
        // kortest, ktest, andn, blsr and its kin
        (true, map::X0F, 0x98 | 0x99) | (true, map::X0F38, 0xf2 | 0xf3) => ALL,
        // imul, cmpxchg, popcnt, bsf, bsr, xadd
        (false, map::X0F, 0xaf | 0xb0 | 0xb1 | 0xb8 | 0xbc | 0xbd | 0xc0 | 0xc1) => ALL,
        // bt and its kin
        (false, map::X0F, 0xa3 | 0xab | 0xb3 | 0xba | 0xbb) => ALL & !ZF,
        // cmpxchg16b; then rdrand, rdseed and the VMX instructions
        (false, map::X0F, 0xc7) => match encoding.extension() {
            Some(1) => ZF,
            Some(6 | 7) => ALL,
            _ => 0,
        },
        (false, map::X0F, 0x78 | 0x79) | (false, map::X0F38, 0x80 | 0x81) => ALL,
        (false, map::X0F38, 0xf6) => carry_of_adx(encoding),
        _ => 0,
    }
}

fn written_by_plain(encoding: &Encoding) -> u8 {
    // A shift by zero keeps the flags, and so may one by %cl.
    let mask = if encoding.is_64_bit() { 63 } else { 31 };
    let shifts = encoding.opcode >= 0xd0 || encoding.tail.last().is_some_and(|by| by & mask != 0);
    match (encoding.opcode, encoding.extension()) {
        (opcode @ 0x00..=0x3f, _) if opcode & 7 < 6 => ALL,
        (0x69 | 0x6b | 0x80..=0x85 | 0x9d | 0xa8 | 0xa9, _) => ALL,
        (0xf6 | 0xf7, Some(0 | 1 | 3..=7)) => ALL,
        (0xfe | 0xff, Some(0 | 1)) => ALL & !CF,
        (0xc0 | 0xc1 | 0xd0 | 0xd1, Some(0..=3)) if shifts => CF | OF,
        (0xc0 | 0xc1 | 0xd0 | 0xd1, _) if shifts => ALL,
        (0x9e, _) => ALL & !OF,
        (0xf8 | 0xf9, _) => CF,
        _ => 0,
    }
}

/// `adox` carries through OF, and `adcx` through CF.
fn carry_of_adx(encoding: &Encoding) -> u8 {
    if encoding.prefixes.contains(&0xf3) { OF } else { CF }
}
