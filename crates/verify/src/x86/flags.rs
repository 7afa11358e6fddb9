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

/// The flags that the instruction always overwrites, or leaves undefined. `encoding` must end where
/// the instruction does.
pub fn written(encoding: &Encoding) -> u8 {
    match (encoding.vector_prefix(), encoding.map, encoding.opcode) {
        // comis
        (_, map::X0F, 0x2e | 0x2f) => ALL,
        ([], map::PLAIN, _) => written_by_plain(encoding),
        ([], map::X0F, _) => written_by_0f(encoding),
        // With EVEX, a bit may tell the instructions below to keep the flags.
        ([0x62, ..], ..) => 0,
        // ptest, pcmpestri and its kin
        (_, map::X0F38, 0x17) | (_, map::X0F3A, 0x60..=0x63) => ALL,
        // invept, invvpid
        ([], map::X0F38, 0x80 | 0x81) => ALL,
        // adcx and adox, but not wrss
        ([], map::X0F38, 0xf6) if encoding.selector() != 0 => carry_of_adx(encoding),
        ([], ..) => 0,
        // kortest, ktest, vtestps, vtestpd, andn, blsr and its kin
        (_, map::X0F, 0x98 | 0x99) | (_, map::X0F38, 0x0e | 0x0f | 0xf2 | 0xf3) => ALL,
        // bzhi and bextr, but not pdep, pext, shlx and its kin
        (_, map::X0F38, 0xf5 | 0xf7) if encoding.selector() == 0 => ALL,
        _ => 0,
    }
}

fn written_by_plain(encoding: &Encoding) -> u8 {
    let shifts = encoding.opcode >= 0xd0 || has_count(encoding);
    match (encoding.opcode, encoding.extension()) {
        (opcode @ 0x00..=0x3f, _) if opcode & 7 < 6 => ALL,
        (0x69 | 0x6b | 0x80..=0x85 | 0x9d | 0xa8 | 0xa9, _) => ALL,
        // cmps and scas, unless they repeat, which may be zero times
        (0xa6 | 0xa7 | 0xae | 0xaf, _) if !matches!(encoding.selector(), 0xf2 | 0xf3) => ALL,
        (0xf6 | 0xf7, Some(0 | 1 | 3..=7)) => ALL,
        (0xfe | 0xff, Some(0 | 1)) => ALL & !CF,
        (0xc0 | 0xc1 | 0xd0 | 0xd1, Some(0..=3)) if shifts => CF | OF,
        (0xc0 | 0xc1 | 0xd0 | 0xd1, _) if shifts => ALL,
        (0x9e, _) => ALL & !OF,
        (0xf8 | 0xf9, _) => CF,
        _ => 0,
    }
}

fn written_by_0f(encoding: &Encoding) -> u8 {
    match (encoding.opcode, encoding.extension()) {
        // imul, cmpxchg, popcnt, bsf, bsr, xadd
        (0xaf | 0xb0 | 0xb1 | 0xb8 | 0xbc | 0xbd | 0xc0 | 0xc1, _) => ALL,
        // shld, shrd
        (0xa4 | 0xac, _) if has_count(encoding) => ALL,
        // bt and its kin
        (0xa3 | 0xab | 0xb3 | 0xba | 0xbb, _) => ALL & !ZF,
        // verr, verw, lar, lsl, cmpxchg16b
        (0x00, Some(4 | 5)) | (0x02 | 0x03, _) | (0xc7, Some(1)) => ZF,
        // senduipi and rdpid; then rdrand, rdseed and the VMX instructions
        (0xc7, _) if encoding.prefixes.contains(&0xf3) && encoding.rm_register().is_some() => 0,
        (0xc7, Some(6 | 7)) => ALL,
        // vmread and vmwrite, but not extrq and insertq
        (0x78 | 0x79, _) if encoding.selector() == 0 => ALL,
        _ => 0,
    }
}

/// Whether a shift by its immediate moves anything. One by zero keeps the flags, and so may one by
/// `%cl`.
fn has_count(encoding: &Encoding) -> bool {
    let mask = if encoding.is_64_bit() { 63 } else { 31 };
    encoding.tail.last().is_some_and(|count| count & mask != 0)
}

/// `adox` carries through OF, and `adcx` through CF.
fn carry_of_adx(encoding: &Encoding) -> u8 {
    if encoding.prefixes.contains(&0xf3) { OF } else { CF }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_always_overwritten_counts() {
        let cases: [(&str, &[u8], u8); 30] = [
            ("shld $1, %eax, %ebx", &[0x0f, 0xa4, 0xc3, 0x01], ALL),
            ("shrd $32, %rax, %rbx", &[0x48, 0x0f, 0xac, 0xc3, 0x20], ALL),
            ("shld $17, %ax, %bx", &[0x66, 0x0f, 0xa4, 0xc3, 0x11], ALL),
            ("shld $0, %eax, 1(%rbx)", &[0x0f, 0xa4, 0x43, 0x01, 0x00], 0),
            ("shrd $32, %eax, %ebx", &[0x0f, 0xac, 0xc3, 0x20], 0),
            ("shrd $64, %rax, %rbx", &[0x48, 0x0f, 0xac, 0xc3, 0x40], 0),
            ("shld %cl, %eax, %ebx", &[0x0f, 0xa5, 0xc3], 0),
            ("shrd %cl, %eax, %ebx", &[0x0f, 0xad, 0xc3], 0),
            ("shl $32, %eax", &[0xc1, 0xe0, 0x20], 0),
            ("shl %cl, %eax", &[0xd3, 0xe0], 0),
            ("rol $3, %eax", &[0xc1, 0xc0, 0x03], CF | OF),
            ("cmpsb", &[0xa6], ALL),
            ("scasw", &[0x66, 0xaf], ALL),
            ("repe cmpsb", &[0xf3, 0xa6], 0),
            ("repne scasb", &[0xf2, 0xae], 0),
            ("verw (%rax)", &[0x0f, 0x00, 0x28], ZF),
            ("lsl %eax, %ebx", &[0x0f, 0x03, 0xd8], ZF),
            ("bextr %eax, %ebx, %ecx", &[0xc4, 0xe2, 0x78, 0xf7, 0xcb], ALL),
            ("bzhi %eax, %ebx, %ecx", &[0xc4, 0xe2, 0x78, 0xf5, 0xcb], ALL),
            ("shlx %eax, %ebx, %ecx", &[0xc4, 0xe2, 0x79, 0xf7, 0xcb], 0),
            ("pext %eax, %ebx, %ecx", &[0xc4, 0xe2, 0x62, 0xf5, 0xc8], 0),
            ("pcmpistri $0, %xmm0, %xmm1", &[0x66, 0x0f, 0x3a, 0x63, 0xc8, 0x00], ALL),
            ("vtestps %xmm0, %xmm1", &[0xc4, 0xe2, 0x79, 0x0e, 0xc8], ALL),
            ("rdseed %eax", &[0x0f, 0xc7, 0xf8], ALL),
            ("rdpid %rax", &[0xf3, 0x0f, 0xc7, 0xf8], 0),
            ("vmread %rax, %rbx", &[0x0f, 0x78, 0xc3], ALL),
            ("extrq %xmm0, %xmm1", &[0x66, 0x0f, 0x79, 0xc8], 0),
            ("adcx %eax, %ebx", &[0x66, 0x0f, 0x38, 0xf6, 0xd8], CF),
            ("adox %eax, %ebx", &[0xf3, 0x0f, 0x38, 0xf6, 0xd8], OF),
            ("wrssd %eax, (%rbx)", &[0x0f, 0x38, 0xf6, 0x03], 0),
        ];
        for (name, bytes, flags) in cases {
            assert_eq!(written(&Encoding::parse(bytes).unwrap()), flags, "{name}");
        }
    }
}
