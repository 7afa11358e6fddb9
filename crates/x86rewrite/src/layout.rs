//! Gives every instruction its offset, and writes the code sections.
//!
//! Instructions keep their bytes. Only a short branch whose target has moved out of reach is
//! encoded anew, in its long form.

use elfmodel::code::{Insn, Operand, PieceId, Positions, Program, Role, Target, Traits};
use elfmodel::elf::constants::{R_X86_64_PC32, R_X86_64_PLT32};
use elfmodel::elf::{Object, Relocation, SectionId, SymbolId};

use rewrite::Stuck;

use crate::asm::{INT3, NOP5};

/// Writes a program's code, symbols and tables into its object.
pub(crate) fn lay_out(mut program: Program) -> Result<Object, Box<Stuck>> {
    let mut positions = Positions::new(&program);
    let sections: Vec<_> =
        program.object.section_ids().filter(|&id| program.object[id].is_code()).collect();
    for &section in &sections {
        rewrite::settle(&mut program, &mut positions, section, reaches, grow)?;
    }
    for &section in &sections {
        encode(&mut program, &positions, section);
    }
    Ok(program.finish(&positions))
}

fn is_jump(operand: &Operand) -> bool {
    matches!(operand.role, Role::Branch | Role::JumpLabel)
}

fn reaches(program: &Program, positions: &Positions, section: SectionId, insn: &Insn) -> bool {
    let mut jumps = program.operands(insn).iter().filter(|operand| is_jump(operand));
    jumps.all(|jump| {
        distance(program, positions, section, insn, jump.target)
            .is_some_and(|d| i8::try_from(d).is_ok())
    })
}

/// From the end of an instruction to a target, if no relocation is needed for that.
#[inline]
fn distance(
    program: &Program,
    positions: &Positions,
    section: SectionId,
    insn: &Insn,
    target: Target,
) -> Option<i64> {
    match target {
        Target::Code { label, delta, via: SymbolId::NONE }
            if program[program.piece_of(label)].section == section =>
        {
            Some(
                i64::from(positions.label(label)) + i64::from(delta)
                    - i64::from(positions.end_of(insn)),
            )
        }
        _ => None,
    }
}

/// Gives a branch its long form, if it has one and may change its length.
fn grow(program: &mut Program, piece: PieceId, index: usize) -> bool {
    let mut insn = program[piece].body[index];
    if insn.is(Traits::FIXED) {
        return false;
    }
    let long = match *program.bytes(&insn) {
        _ if program.branch_target(&insn).is_none() => NOP5.to_vec(),
        [ref prefixes @ .., 0xeb, _] => [prefixes, &[0xe9, 0, 0, 0, 0]].concat(),
        [ref prefixes @ .., opcode @ 0x70..=0x7f, _] => {
            [prefixes, &[0x0f, opcode + 0x10, 0, 0, 0, 0]].concat()
        }
        // `loop` and `jrcxz`
        _ => return false,
    };
    program.set_bytes(&mut insn, &long);
    insn.traits.remove(Traits::SHORT);
    for operand in
        program.operands_mut(&insn).iter_mut().filter(|operand| operand.role == Role::Branch)
    {
        operand.field = insn.len - 4;
    }
    program[piece].body[index] = insn;
    true
}

fn encode(program: &mut Program, positions: &Positions, section: SectionId) {
    let pieces = &positions.sections[section.0 as usize];
    let size = pieces
        .last()
        .and_then(|&last| program[last].body.last())
        .map_or(0, |insn| positions.end_of(insn));
    let mut data = vec![INT3; size as usize];
    let mut pending = Vec::new();
    for insn in
        pieces.iter().flat_map(|&piece| program[piece].lead.iter().chain(&program[piece].body))
    {
        let start = positions.label(insn.label);
        let bytes = &mut data[start as usize..][..insn.len.into()];
        bytes.copy_from_slice(program.bytes(insn));
        for operand in program
            .operands(insn)
            .iter()
            .filter(|o| !matches!(o.role, Role::JumpLabel | Role::Detour))
        {
            let field = &mut bytes[operand.field.into()..];
            let is_relative = matches!(operand.kind, R_X86_64_PC32 | R_X86_64_PLT32);
            match distance(program, positions, section, insn, operand.target)
                .filter(|_| is_relative)
            {
                Some(distance) if insn.is(Traits::SHORT) => field[0] = distance as u8,
                Some(distance) => field[..4].copy_from_slice(&(distance as i32).to_le_bytes()),
                None => {
                    // The loader refuses a field that is not zero.
                    field[..4].fill(0);
                    let bias = if is_relative { field.len() as i64 } else { 0 };
                    pending.push((
                        start + u32::from(operand.field),
                        operand.kind,
                        operand.target,
                        bias,
                    ));
                }
            }
        }
    }
    let relocations = pending.into_iter().map(|(offset, kind, target, bias)| {
        let (symbol, addend) = positions.relocate(program, target);
        Relocation { offset, kind, symbol, addend: addend.wrapping_sub(bias) }
    });
    program.object[section].relocations = relocations.collect();
    program.object[section].data = data.into();
}
