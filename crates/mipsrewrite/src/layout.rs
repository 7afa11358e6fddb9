//! Gives every instruction its offset, and writes the code sections.
//!
//! A branch that no longer reaches takes a long form, and stays one instruction of the model.

use elfmodel::code::{Flow, Insn, Operand, PieceId, Positions, Program, Role, Target, Traits};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Relocation, SectionId, SymbolId};
use rewrite::Stuck;

use crate::asm::{Filled, SLOT, assemble};
use crate::word::{AT, RA, SP, Word, function, op};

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
pub(crate) fn lay_out(mut program: Program, reach: Reach) -> Result<Object, Box<Stuck>> {
    let mut positions = Positions::new(&program);
    let sections: Vec<_> =
        program.object.section_ids().filter(|&id| program.object[id].is_code()).collect();
    for &section in &sections {
        let grow = |program: &mut Program, piece, index| grow(program, piece, index, reach);
        rewrite::settle(&mut program, &mut positions, section, reaches, grow)?;
    }
    for &section in &sections {
        encode(&mut program, &positions, section);
    }
    Ok(program.finish(&positions))
}

fn reaches(program: &Program, positions: &Positions, section: SectionId, insn: &Insn) -> bool {
    let offset =
        program.branch_target(insn).and_then(|to| offset_of(program, positions, section, to));
    offset.is_some_and(|offset| {
        i16::try_from((offset - i64::from(positions.label(insn.label)) - 4) >> 2).is_ok()
    })
}

/// A target's offset, if it is in this section and no link can replace it.
fn offset_of(
    program: &Program,
    positions: &Positions,
    section: SectionId,
    to: Target,
) -> Option<i64> {
    match to {
        Target::Code { label, delta, via: SymbolId::NONE }
            if program[program.piece_of(label)].section == section =>
        {
            Some(i64::from(positions.label(label)) + i64::from(delta))
        }
        _ => None,
    }
}

/// Gives a branch its long form, if it has one and may change its length.
fn grow(program: &mut Program, piece: PieceId, index: usize, reach: Reach) -> bool {
    let mut insn = program[piece].body[index];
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
    let (bytes, operands) = assemble(program, &long);
    program.recode(&mut insn, &bytes, &operands);
    program[piece].body[index] = insn;
    true
}

/// Changes only `$at`, and `$ra` if it links.
fn far_jump(target: Target, links: bool) -> [Filled; 9] {
    let (function, link) = if links { (function::JALR, RA) } else { (function::JR, 0) };
    [
        Word::add(SP, SP, -8).into(),
        Word::store(RA, 0, SP).into(),
        Word::BAL.with_value(1).into(),
        Filled::with(Word::immediate(op::LUI, AT, 0, 0), R_MIPS_PCHI16, target),
        Word::special(function::ADDU, AT, AT, RA).into(),
        Filled::with(Word::add(AT, AT, 0), R_MIPS_PCLO16, target),
        Word::load(RA, 0, SP).into(),
        Word::special(function, link, AT, 0).into(),
        Word::add(SP, SP, 8).into(),
    ]
}

fn encode(program: &mut Program, positions: &Positions, section: SectionId) {
    let layout = program.object.layout();
    let pieces = &positions.sections[section.0 as usize];
    let last = pieces.last().and_then(|&last| program[last].body.last());
    // Zeros are `nop`, as the assembler pads.
    let mut data = vec![0; last.map_or(0, |insn| positions.end_of(insn)) as usize];
    let mut pending = Vec::new();
    for insn in pieces.iter().flat_map(|&id| program[id].lead.iter().chain(&program[id].body)) {
        let start = positions.label(insn.label);
        data[start as usize..][..insn.len.into()].copy_from_slice(program.bytes(insn));
        for &Operand { role, field, kind, target } in program.operands(insn) {
            if kind == R_MIPS_NONE || matches!(role, Role::JumpLabel | Role::Detour) {
                continue;
            }
            let place = start + u32::from(field);
            // `bal` leaves the address after its slot, which holds the upper half.
            let distance = |bias: i64| {
                Some(offset_of(program, positions, section, target)? - i64::from(place) - bias)
            };
            let value = match kind {
                R_MIPS_PC16 if insn.flow != Flow::Raw => distance(4).map(|distance| distance >> 2),
                R_MIPS_PCHI16 => distance(4).map(|distance| (distance + 0x8000) >> 16),
                R_MIPS_PCLO16 => distance(-4),
                _ => None,
            };
            let bytes = &mut data[place as usize..][..4];
            match value {
                Some(value) => {
                    let word = Word(layout.read_u32(bytes)).with_value(value as i32);
                    bytes.copy_from_slice(&layout.u32_bytes(word.0));
                }
                None => pending.push((place, kind, target)),
            }
        }
    }
    let relocations = pending.into_iter().map(|(offset, kind, target)| {
        let (symbol, addend) = positions.relocate(program, target);
        Relocation { offset, kind, symbol, addend }
    });
    program.object[section].relocations = relocations.collect();
    program.object[section].data = data.into();
}
