//! Function pointer protection: a branch to an unknown target goes by way of its check.
//!
//! ```text
//! jalr $v0; X            move $at, $v0
//!                        jal __elfsplit_to_call; X
//! ```
//!
//! The routine goes on at the target, or at its hardened copy, with every other register kept.

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Patches, PieceId, Program, Traits};
use rewrite::Context;
use rewrite::jump_tables::JumpTables;
use rewrite::runtime::Import;

use super::stubs::Stubs;
use crate::asm::{Asm, Filled, SLOT, replace_words, words};
use crate::word::{AT, RA, Word};

/// The indices of the branches in a piece that need a check.
pub(super) fn sites(program: &Program, piece: PieceId, jump_tables: &JumpTables) -> Vec<usize> {
    let needs_check = |&(index, insn): &(usize, &Insn)| {
        matches!(insn.flow, Flow::IndirectCall | Flow::IndirectJump)
            && !insn.is(Traits::TRACE)
            && !jump_tables.serves(piece, index)
    };
    program[piece].body.iter().enumerate().filter(needs_check).map(|(index, _)| index).collect()
}

/// Why a branch through a register cannot become a `jal` or a `j`, if it cannot.
pub(super) fn obstacle(program: &Program, insn: &Insn) -> Option<&'static str> {
    let [branch, slot] = words(program, insn);
    /// The bit that makes `jr.hb` and `jalr.hb`, which also clear hazards.
    const BARRIER: u32 = 1 << 10;
    if insn.is(Traits::FIXED) {
        Some("an indirect branch with a table entry on its slot")
    } else if branch.0 & BARRIER != 0 || ![0, RA].contains(&branch.rd()) || slot.uses().names(AT) {
        Some("an indirect branch outside the C calling convention")
    } else {
        None
    }
}

/// Leads the branch at `index` of a hardened piece through its check.
pub(super) fn insert(
    context: &mut Context,
    stubs: &mut Stubs,
    patches: &mut Patches,
    index: usize,
) -> Result<()> {
    let (piece, insn) = (patches.piece, context.program[patches.piece].body[index]);
    let is_call = insn.flow == Flow::IndirectCall;
    let stub = stubs.get(context, if is_call { Import::Call } else { Import::Jump })?;
    let slot = Filled::of(&context.program, &insn, SLOT);
    let mut asm = Asm::new(&mut context.program, piece);
    asm.plain(&[Word::copy(AT, insn.register().expect("an indirect branch"))]);
    if !is_call {
        // The routine must be able to name this place, and the target needs `$ra`.
        asm.emit(&[slot]);
        asm.plain(&Word::PUSH_RA);
    }
    patches.before(index, asm.finish());

    let slot = if is_call { slot } else { Word::NOP.into() };
    replace_words(&mut context.program, piece, index, &[Filled::branch(Word::JAL, stub), slot]);
    context.counts.pointer_checks += 1;
    Ok(())
}
