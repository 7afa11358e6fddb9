//! Keeps hardened code readable for objtool, and repeats for it what the source has annotated.

use elfmodel::code::{Copies, PieceId, Program, Traits};

use super::{Hardenings, Reason, jump_tables};
use crate::passes::fptr;
use crate::stack::{self, Change};

/// The sections that are lists of places and nothing else.
const LISTS: [&str; 9] = [
    "func_stack_frame_non_standard",
    "ibt_endbr_noseal",
    "ignore_alts",
    "instr_begin",
    "instr_end",
    "noendbr",
    "reachable",
    "retpoline_safe",
    "unreachable",
];

/// The functions whose hardened copy objtool could not follow, each with the reason.
pub(super) fn obstacles(program: &Program, hardenings: Hardenings) -> Vec<(PieceId, Reason)> {
    let jump_tables = jump_tables::find(program);
    let obstacles = program.pointers.iter().filter_map(|pointer| {
        let kind = program.object[pointer.section].name.strip_prefix(".discard.")?;
        let label = pointer.target.label()?;
        let (piece, index) = program.locate(label);
        let can_follow = match kind {
            // It would come to name the check before its branch.
            "retpoline_safe" if hardenings.fptr => {
                index.is_none_or(|index| !fptr::needs_check(program, piece, index, &jump_tables))
            }
            _ => kind == "addressable" || LISTS.contains(&kind),
        };
        let what = "an annotation for objtool that would not hold for the copy";
        (!can_follow)
            .then(|| (program.owner(piece), Reason::Obstacle(what, program.describe(label))))
    });
    // The check before such a move is a loop that pushes, which only a frame pointer can unwind.
    let moves = program.piece_ids().filter_map(|piece| {
        let mut changes = stack::changes(program, piece).into_iter();
        let (index, _) = changes.find(|(_, change)| matches!(change, Change::MoveTo(_)))?;
        let has_loop = hardenings.stack_check || hardenings.stack_clear;
        (has_loop && !has_frame_pointer(program, program.owner(piece))).then(|| {
            let what = "a move of the stack pointer that only ORC could explain";
            let place = program.describe(program[piece].body[index].label);
            (program.owner(piece), Reason::Obstacle(what, place))
        })
    });
    obstacles.chain(moves).collect()
}

/// Whether `mov %rsp, %rbp` follows `push %rbp`, with no other change of the stack between.
fn has_frame_pointer(program: &Program, function: PieceId) -> bool {
    const PUSH: &[u8] = &[0x55];
    const MOVE: &[u8] = &[0x48, 0x89, 0xe5];
    let mut rest =
        program[function].body.iter().skip_while(|insn| program.bytes(insn) != PUSH).skip(1);
    let next = rest
        .find(|insn| insn.is(Traits::PUSHES | Traits::SETS_STACK) || program.bytes(insn) == MOVE);
    next.is_some_and(|insn| program.bytes(insn) == MOVE)
}

/// Gives each annotation of copied code a twin.
pub(super) fn copy(program: &mut Program, copies: &Copies) {
    for index in 0..program.pointers.len() {
        let pointer = program.pointers[index];
        let kind = program.object[pointer.section].name.strip_prefix(".discard.");
        let twin = copies.target(pointer.target);
        if kind.is_some_and(|kind| LISTS.contains(&kind)) && twin != pointer.target {
            program.append_pointer_like(pointer, twin);
        }
    }
}
