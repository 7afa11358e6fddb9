//! What registers hold: which calls are known, which addresses are taken, and what is live.

mod known;
mod live;
mod routine;

use elfmodel::Result;
use elfmodel::code::{Flow, Operand, Program, Role, Traits};
use elfmodel::elf::constants::{R_MIPS_HI16, R_MIPS_LO16, R_MIPS_NONE};

pub(crate) use live::Liveness;
pub(crate) use routine::{Routine, Routines};

use crate::asm::word_at;
use crate::word::{bit, op};

/// Makes each branch through a known register a direct one, and marks the addresses that serve
/// nothing else. The words stay as they are.
pub(crate) fn note_calls(program: &mut Program) -> Result<()> {
    let routines = Routines::new(program);
    for function in routines.owners(program).collect::<Vec<_>>() {
        let mut routine = routines.of(program, function);
        for (node, target) in known::branches(program, &routine) {
            let node = &mut routine.nodes[node];
            program.add_operand(
                node.insn.label,
                Operand { role: Role::Branch, field: 0, kind: R_MIPS_NONE, target },
            )?;
            let insn = &mut program[node.piece].body[node.index];
            insn.flow = if insn.flow == Flow::IndirectCall { Flow::Call } else { Flow::Jump };
            (node.insn, node.leaves) = (*insn, insn.flow == Flow::Jump);
        }
        mark_mere_callees(program, &routine);
    }
    Ok(())
}

fn mark_mere_callees(program: &mut Program, routine: &Routine) {
    let mut escapes = None;
    for (number, node) in routine.nodes.iter().enumerate() {
        let is_entry = |operand: &&Operand| {
            operand.role == Role::Address && known::is_callee(program, operand.target)
        };
        let Some(&Operand { field, kind, .. }) = program.operands(&node.insn).iter().find(is_entry)
        else {
            continue;
        };
        let word = word_at(program, &node.insn, field);
        let is_taken = match kind {
            R_MIPS_HI16 => false,
            R_MIPS_LO16 if word.opcode() == op::ADDIU && !node.insn.is(Traits::FIXED) => {
                let escapes = escapes.get_or_insert_with(|| Liveness::of_addresses(routine));
                escapes.after_word(routine, number, field) & bit(word.rt()) != 0
            }
            _ => true,
        };
        program[node.piece].body[node.index].traits.set(Traits::ONLY_CALLS, !is_taken);
    }
}
