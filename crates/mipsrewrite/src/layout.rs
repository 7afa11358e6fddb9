//! What layout needs to know of MIPS32: how far branches reach, and how fields are filled in.
//!
//! A branch that no longer reaches takes a long form, and stays one instruction of the model.

use elfmodel::code::{Encoder, Field, Flow, Insn, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Layout, Object};
use rewrite::{Branches, Stuck};

use crate::asm::{Filled, SLOT, replace_words};
use crate::word::{AT, RA, Word, function};

/// The halves of a distance from the address that a `bal` has left. Neither reaches a file.
pub(crate) const R_MIPS_PCHI16: RelocationType = RelocationType(64);
pub(crate) const R_MIPS_PCLO16: RelocationType = RelocationType(65);

/// What a long form jumps with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// `j` or `jal`, and a relocation.
    Absolute,
    /// A distance that is added to the program counter.
    Relative,
}

/// Writes a program's code, symbols and tables into its object.
pub(crate) fn lay_out(program: Program, reach: Reach) -> Result<Object, Box<Stuck>> {
    let mips = Mips { reach, layout: program.object.layout() };
    rewrite::lay_out(program, &mips)
}

struct Mips {
    reach: Reach,
    layout: Layout,
}

impl Branches for Mips {
    /// The kernel turns a jump label into `j`, which reaches everywhere.
    const ROLES: &[Role] = &[Role::Branch];

    fn reaches(&self, _: &Insn, distance: i64) -> bool {
        i16::try_from((distance - 4) >> 2).is_ok()
    }

    fn grow(&self, program: &mut Program, piece: PieceId, index: usize) -> bool {
        grow(program, piece, index, self.reach)
    }
}

/// Gives a branch its long form, if it has one and may change its length.
fn grow(program: &mut Program, piece: PieceId, index: usize, reach: Reach) -> bool {
    let insn = program[piece].body[index];
    let [branch, slot] = [0, SLOT].map(|field| Filled::of(program, &insn, field));
    let (Some(kind), Some(target)) = (branch.0.branch(), program.branch_target(&insn)) else {
        return false;
    };
    let is_jump_label = insn.is(Traits::CONDITIONAL) && !kind.is_conditional;
    let is_local = target
        .label()
        .is_some_and(|to| program[program.piece_of(to)].section == program[piece].section);
    if insn.is(Traits::FIXED) || reach == Reach::Relative && (is_jump_label || !is_local) {
        return false;
    }
    let jump = |slot: Filled| match reach {
        Reach::Absolute => {
            vec![Filled::branch(if kind.links { Word::JAL } else { Word::J }, target), slot]
        }
        Reach::Relative => [slot].into_iter().chain(far_jump(target, kind.links)).collect(),
    };
    let long = if kind.is_conditional {
        let Some(opposite) = branch.0.opposite() else {
            return false;
        };
        let nop = Word::NOP.into();
        let (always, if_taken) = if kind.is_likely { (nop, slot) } else { (slot, nop) };
        let jump = jump(if_taken);
        [vec![opposite.with_value(1 + jump.len() as i32).into(), always], jump].concat()
    } else {
        jump(slot)
    };
    replace_words(program, piece, index, &long);
    true
}

/// Changes only `$at`, and `$ra` if it links.
fn far_jump(target: Target, links: bool) -> [Filled; 9] {
    let ([take_stack, save], [restore, release_stack]) = (Word::PUSH_RA, Word::POP_RA);
    [
        take_stack.into(),
        save.into(),
        Word::BAL.with_value(1).into(),
        Filled::with(Word::load_upper(AT), R_MIPS_PCHI16, target),
        Word::special(function::ADDU, AT, AT, RA).into(),
        Filled::with(Word::add(AT, AT, 0), R_MIPS_PCLO16, target),
        restore.into(),
        Word::jump_through(AT, links).into(),
        release_stack.into(),
    ]
}

impl Encoder for Mips {
    /// Zeros are `nop`, as the assembler pads.
    const FILLER: u8 = 0;

    fn fill_in(&self, field: &Field, distance: Option<i64>, bytes: &mut [u8]) -> Option<i64> {
        // `bal` leaves the address after its slot, which holds the upper half.
        let distance = |bias| Some(distance? - i64::from(field.offset) - bias);
        let value = match field.kind {
            R_MIPS_NONE => return None,
            R_MIPS_PC16 if field.flow != Flow::Raw => distance(4).map(|distance| distance >> 2),
            R_MIPS_PCHI16 => distance(4).map(|distance| (distance + 0x8000) >> 16),
            R_MIPS_PCLO16 => distance(-4),
            _ => None,
        };
        let Some(value) = value else { return Some(0) };
        let bytes = &mut bytes[field.offset.into()..][..4];
        let word = Word(self.layout.read_u32(bytes)).with_value(value as i32);
        bytes.copy_from_slice(&self.layout.u32_bytes(word.0));
        None
    }
}
