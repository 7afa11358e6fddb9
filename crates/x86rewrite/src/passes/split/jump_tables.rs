//! Finds the jumps through tables, by their shapes.

use elfmodel::code::{Flow, PieceId, Program, Traits};
use iced_x86::{Code, Instruction, OpKind, Register};
pub(crate) use rewrite::jump_tables::JumpTables;
use rewrite::jump_tables::entries;

use crate::lift::decode_one;

pub(crate) fn find(program: &Program) -> JumpTables {
    let mut found = JumpTables::new(program);
    for piece in program.piece_ids().filter(|&id| program[id].has_had(Flow::IndirectJump)) {
        let body = &program[piece].body;
        for (jump, _) in program[piece].find_all(|insn| insn.flow == Flow::IndirectJump) {
            let Some(naming) = naming_index(program, piece, jump) else {
                continue;
            };
            let table = program.operands(&body[naming]).first().filter(|it| !it.role.is_edge());
            if let Some(pointers) =
                table.and_then(|it| entries(program, program.owner(piece), it.target))
            {
                found.add_jump(piece, jump, pointers.clone());
                found.add_use(piece, naming, pointers);
            }
        }
    }
    found
}

/// The index of the instruction that names the table, if the jump at `jump` has one of the shapes.
fn naming_index(program: &Program, piece: PieceId, jump: usize) -> Option<usize> {
    let body = &program[piece].body;
    let decode = |index: usize| decode_one(program.bytes(&body[index]));
    let is_indexed = |insn: &Instruction| {
        insn.memory_index() != Register::None && insn.memory_index_scale() == 8
    };
    // The previous instruction, if no other path leads to this one.
    let previous = |index: usize| index.checked_sub(1).filter(|_| !body[index].is(Traits::TARGET));

    let load_index = if body[jump].register().is_some() { previous(jump)? } else { jump };
    let load = decode(load_index);
    let loads_target = body[jump].register().is_none_or(|register| {
        load.code() == Code::Mov_r64_rm64
            && load.op1_kind() == OpKind::Memory
            && load.op0_register().number() == register.into()
    });
    if !loads_target || !is_indexed(&load) {
        return None;
    }
    if load.memory_base() == Register::None {
        return Some(load_index);
    }
    let lea_index = previous(load_index).filter(|_| load_index != jump)?;
    let lea = decode(lea_index);
    let gives_base = lea.code() == Code::Lea_r64_m
        && lea.is_ip_rel_memory_operand()
        && lea.op0_register() == load.memory_base();
    (gives_base && load.memory_displacement64() == 0).then_some(lea_index)
}
