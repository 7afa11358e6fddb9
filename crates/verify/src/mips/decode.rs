//! What an instruction reads, writes and does to the flow.
//!
//! Capstone does not say which MIPS operands are written, so the integer instructions are decoded
//! by their fields. Capstone decides on all others, which may read and write each register named.

use capstone::arch::mips::{ArchMode, MipsOperand};
use capstone::arch::{ArchOperand, BuildsCapstone};
use capstone::{Capstone, RegId};

use super::encode::{RA, bit};
use crate::Error;

/// How an instruction with a delay slot names its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Offset,
    Jump,
    Register,
}

/// An instruction with a delay slot.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub via: Via,
    pub always: bool,
    pub likely: bool,
    pub links: bool,
}

/// An instruction, with sets of general registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Insn {
    pub reads: u32,
    pub writes: u32,
    pub transfer: Option<Transfer>,
}

pub const fn rs(word: u32) -> u32 {
    word >> 21 & 31
}

pub const fn rt(word: u32) -> u32 {
    word >> 16 & 31
}

pub const fn rd(word: u32) -> u32 {
    word >> 11 & 31
}

pub const fn is_addiu(word: u32) -> bool {
    word >> 26 == 9
}

pub const fn is_break(word: u32) -> bool {
    word & 0xfc00_003f == 0xd
}

/// Whether it always traps: `break`, or `teq $zero, $zero`.
pub const fn is_trap(word: u32) -> bool {
    is_break(word) || word & 0xffff_003f == 0x34
}

/// The destination and source of a `move`, which is an `or` or `addu` with `$zero`.
pub fn as_move(word: u32) -> Option<(u32, u32)> {
    matches!(word & 0xfc1f_07ff, 0x21 | 0x25).then_some((rd(word), rs(word)))
}

/// Starts capstone for the first instruction that needs it: most modules have none.
#[derive(Default)]
pub struct Decoder(Option<Capstone>);

impl Decoder {
    /// Nothing, if the word is no instruction.
    pub fn decode(&mut self, word: u32) -> Result<Option<Insn>, Error> {
        if let Some(insn) = by_fields(word) {
            return Ok(Some(insn));
        }
        if is_foreign_branch(word) {
            return Ok(None);
        }
        Ok(self.named(word)?.map(|it| Insn { reads: it, writes: it, transfer: None }))
    }

    /// The general registers among the operands.
    fn named(&mut self, word: u32) -> Result<Option<u32>, Error> {
        let failed = |error: capstone::Error| Error::Disassembler(error.to_string());
        let start = || Capstone::new().mips().mode(ArchMode::Mips32).detail(true).build();
        let capstone = match &mut self.0 {
            Some(capstone) => capstone,
            empty => empty.insert(start().map_err(failed)?),
        };
        let insns = capstone.disasm_count(&word.to_le_bytes(), 0, 1).map_err(failed)?;
        let Some(insn) = insns.first() else { return Ok(None) };
        let general = |id: RegId| {
            let first = capstone::arch::mips::MipsReg::MIPS_REG_0;
            u32::from(id.0).checked_sub(first).filter(|&it| it < 32).map_or(0, bit)
        };
        let operands = capstone.insn_detail(insn).map_err(failed)?.arch_detail().operands();
        let registers = operands.into_iter().map(|operand| match operand {
            ArchOperand::MipsOperand(MipsOperand::Reg(id)) => general(id),
            ArchOperand::MipsOperand(MipsOperand::Mem(memory)) => general(memory.base()),
            _ => 0,
        });
        Ok(Some(registers.fold(0, |all, one| all | one) & !1))
    }
}

/// The branches of the extensions DSP, MIPS-3D, MSA and MIPS16, which the format does not have.
fn is_foreign_branch(word: u32) -> bool {
    matches!((word >> 26, rs(word)), (1 | 0x1d, _) | (0x11 | 0x12, 9..=0xf) | (0x11, 0x18..))
}

fn by_fields(word: u32) -> Option<Insn> {
    let (s, t, d) = (bit(rs(word)), bit(rt(word)), bit(rd(word)));
    let mut transfer = None;
    let mut goes = |via, always, likely, links, reads: u32, link: u32| {
        transfer = Some(Transfer { via, always, likely, links });
        (reads, if links { link } else { 0 })
    };
    let (opcode, ra) = (word >> 26, bit(RA));
    let (reads, writes) = match (opcode, word & 0x3f) {
        (0, 0 | 2 | 3) => (t, d),
        (0, 4 | 6 | 7 | 0x20..=0x27 | 0x2a | 0x2b) | (0x1c, 2) => (s | t, d),
        (0, 8) => goes(Via::Register, true, false, false, s, 0),
        (0, 9) => goes(Via::Register, true, false, rd(word) != 0, s, d),
        // A conditional move may keep what its destination held.
        (0, 0xa | 0xb) => (s | t | d, d),
        (0, 0xd | 0xf) => (0, 0),
        (0, 0x10 | 0x12) => (0, d),
        (0, 0x11 | 0x13) => (s, 0),
        (0, 0x18..=0x1b | 0x30..=0x34 | 0x36) | (0x1c, 0 | 1 | 4 | 5) => (s | t, 0),
        (1, _) => match rt(word) {
            kind @ (0..=3 | 0x10..=0x13) => {
                goes(Via::Offset, kind & 3 == 1 && s == 1, kind & 2 != 0, kind >= 0x10, s, ra)
            }
            8..=0xc | 0xe | 0x1f => (s, 0),
            _ => return None,
        },
        (2 | 3, _) => goes(Via::Jump, true, false, opcode == 3, 0, ra),
        (4..=7 | 0x14..=0x17, _) => {
            goes(Via::Offset, opcode == 4 && s == t, opcode >= 0x14, false, s | t, 0)
        }
        // `lwl` is the first of a pair that writes the whole register.
        (8..=0xe | 0x20..=0x25 | 0x30, _) | (0x1f, 0) => (s, t),
        (0xf, _) => (0, t),
        (0x10..=0x12, _) => match rs(word) {
            0 | 2 | 3 => (0, t),
            0xb if opcode == 0x10 => (0, t),
            4 | 6 | 7 => (t, 0),
            8 => goes(Via::Offset, false, word & 2 << 16 != 0, false, 0, 0),
            _ => return None,
        },
        (0x1c, 0x20 | 0x21) if t == d => (s, d),
        (0x1f, 0x20) => (t, d),
        (0x1f, 0x3b) => (0, t),
        (0x26 | 0x38, _) | (0x1f, 4) => (s | t, t),
        (0x28..=0x2b | 0x2e, _) => (s | t, 0),
        (0x2f | 0x33, _) => (s, 0),
        _ => return None,
    };
    Some(Insn { reads: reads & !1, writes: writes & !1, transfer })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_name_the_registers_that_capstone_names() {
        let (mut decoder, mut random) = (Decoder::default(), fastrand::Rng::with_seed(6));
        let mut compared = 0;
        for _ in 0..200_000 {
            // Many instructions need some of their fields to be zero.
            let word = (0..4).fold(random.u32(..), |word, field| match random.u8(..3) {
                0 => word & !(31 << (6 + 5 * field)),
                _ => word,
            });
            let (Some(insn), Some(named)) = (by_fields(word), decoder.named(word).unwrap()) else {
                continue;
            };
            // Capstone gives the registers of coprocessors and hardware the same numbers.
            let foreign = matches!(word >> 26, 0x10..=0x12 | 0x1f).then_some(bit(rd(word)));
            let open = foreign.unwrap_or(0) | insn.transfer.map_or(0, |_| bit(RA));
            assert_eq!((insn.reads | insn.writes) & !open, named & !open, "{word:#010x}");
            compared += 1;
        }
        assert!(compared > 50_000, "{compared}");
    }
}
