//! Finds jump tables by what they hold.
//!
//! A table's address may be made far from its jump, and kept on the stack meanwhile. So no jump is
//! tied to one table: the hardened copy gets the copy of each table that it names, anywhere.

use elfmodel::code::{Flow, Insn, PieceId, Program, Role};
use rewrite::jump_tables::{JumpTables, entries};

use crate::word::T9;

/// Compilers make tail calls through `$t9`, and take it for a table only when all else is in use.
pub(crate) fn is_table_jump(insn: &Insn) -> bool {
    insn.flow == Flow::IndirectJump && insn.register() != Some(T9)
}

/// The instructions of a piece that name a table, with its entries.
pub(crate) fn named_in<'p>(
    program: &'p Program,
    piece: PieceId,
) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> + 'p {
    let has_jump = program[piece].body.iter().any(|insn| insn.flow == Flow::IndirectJump);
    let body = if has_jump { &program[piece].body[..] } else { &[] };
    body.iter().enumerate().filter_map(move |(index, insn)| {
        let mut operands = program.operands(insn).iter();
        let table =
            operands.find(|operand| matches!(operand.role, Role::Address | Role::Memory))?;
        Some((index, entries(program, program.owner(piece), table.target)?))
    })
}

pub(crate) fn find(program: &Program) -> JumpTables {
    let mut found = JumpTables::new(program);
    for piece in program.piece_ids() {
        let mut any = None;
        for (index, pointers) in named_in(program, piece) {
            found.add_use(piece, index, pointers.clone());
            any = Some(pointers);
        }
        let Some(pointers) = any else { continue };
        for (index, _) in
            program[piece].body.iter().enumerate().filter(|(_, insn)| is_table_jump(insn))
        {
            found.add_jump(piece, index, pointers.clone());
        }
    }
    found
}
