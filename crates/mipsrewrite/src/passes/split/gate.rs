//! Gates: where code that knows only base addresses enters the hardened copy.
//!
//! ```text
//! f:  ...                f:  nop; nop                  # j 2f while anything is bound
//!                        1:  ...
//!                        2:  move $at, $ra
//!                            jal __elfsplit_to_gate; nop
//!                            b 1b; move $ra, $at
//!                            j f__hdn; move $ra, $at   # where the routine returns to choose it
//! ```

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Operand, Patches, PieceId, Role, Traits};
use elfmodel::elf::constants::R_MIPS_NONE;
use elfmodel::tables::Entry;
use elfmodel::tables::formats::MIPS_JUMP_LABELS;
use rewrite::Context;
use rewrite::runtime::Import;

use crate::asm::Asm;
use crate::passes::stubs::Stubs;
use crate::word::{AT, RA, Word};

pub(super) fn insert(
    context: &mut Context,
    stubs: &mut Stubs,
    [base, hardened]: [PieceId; 2],
) -> Result<Patches> {
    let (key, decide) = (context.import(Import::Bound)?, stubs.get(context, Import::Gate)?);
    let program = &mut context.program;
    let (tail, hardened) = (program.new_label(base), program[hardened].entry());
    let mut patches = Patches::new(base);

    let edge = Operand { role: Role::JumpLabel, field: 0, kind: R_MIPS_NONE, target: tail.into() };
    let label = program.new_insn(base, Flow::Nop, &[0; 8], &[edge]);
    let entry = Entry::with(label.anchor, [Some(tail.into()), Some(key.into())], [0; 16]);
    program.add_entry(&MIPS_JUMP_LABELS, entry);
    let mut asm = Asm::new(program, base);
    asm.push(label);
    let back = asm.here();
    patches.before(0, asm.finish());

    let (original, body) = (program[base].original_body(), &program[base].body);
    let may_run_on =
        !original.last().is_some_and(Insn::ends_flow) || body[original.len()].is(Traits::TARGET);
    let mut asm = Asm::new(program, base);
    if may_run_on {
        asm.plain(&[Word::BREAK]);
    }
    asm.bind(tail);
    asm.plain(&[Word::copy(AT, RA)]);
    asm.branch(Word::JAL, decide, Word::NOP);
    asm.branch(Word::B, back, Word::copy(RA, AT));
    asm.branch(Word::J, hardened, Word::copy(RA, AT));
    patches.append(asm.finish());
    Ok(patches)
}
