//! Takes an instruction out of a delay slot, so that code can stand around it.
//!
//! ```text
//! beqz $v0, T            bnez $v0, 1f; nop
//!  lui $v0, X            lui $v0, X
//!                        b T; nop
//!                    1:  lui $v0, X
//! ```

use elfmodel::code::{Insn, Program, Traits};

use crate::asm::{Asm, Filled, SLOT, words};
use crate::word::{AT, Aim, Word};

/// How the slot's instruction comes out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    /// It goes before the branch.
    Hoisted,
    /// The same, once the branch's register is safe in `$at`.
    HoistedPastAt,
    /// It goes on each path that ran it.
    OnPaths,
}

/// The way for this branch, if there is one.
pub(crate) fn way(program: &Program, insn: &Insn) -> Option<Way> {
    let [word, slot] = words(program, insn);
    let branch = word.branch().filter(|_| !insn.is(Traits::FIXED))?;
    let is_jump_label = insn.is(Traits::CONDITIONAL) && !branch.is_conditional;
    match branch.aim {
        _ if is_jump_label => None,
        _ if !branch.is_likely && !word.uses().conflicts_with(slot.uses()) => Some(Way::Hoisted),
        Aim::Relative if !branch.links => word.opposite().map(|_| Way::OnPaths),
        Aim::Register(_) if !slot.uses().names(AT) && !slot.uses().names(word.rd()) => {
            Some(Way::HoistedPastAt)
        }
        _ => None,
    }
}

/// Emits what replaces a branch that has a [`way`]. `emit` is called for each copy of the slot.
pub(crate) fn take_out(asm: &mut Asm, insn: &Insn, mut emit: impl FnMut(&mut Asm, Filled)) {
    let [branch, slot] = [0, SLOT].map(|field| Filled::of(asm.program, insn, field));
    match way(asm.program, insn).expect("the caller has checked") {
        Way::Hoisted => {
            emit(asm, slot);
            asm.emit(&[branch, Word::NOP.into()]);
        }
        Way::HoistedPastAt => {
            asm.plain(&[Word::copy(AT, branch.0.rs())]);
            emit(asm, slot);
            asm.emit(&[Filled(branch.0.with_rs(AT), branch.1), Word::NOP.into()]);
        }
        Way::OnPaths => {
            let target = branch.1.expect("a relative branch has a target").target;
            let not_taken = asm.new_label();
            asm.branch(branch.0.opposite().expect("part of the way"), not_taken, Word::NOP);
            emit(asm, slot);
            asm.branch(Word::B, target, Word::NOP);
            asm.bind(not_taken);
            if branch.0.branch().is_some_and(|branch| !branch.is_likely) {
                emit(asm, slot);
            }
        }
    }
}
