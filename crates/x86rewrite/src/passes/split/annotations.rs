//! What the source tells objtool about its instructions, which holds for their copies too.

use elfmodel::code::{Copies, PieceId, Program};

use super::Hardenings;
use super::jump_tables;
use crate::passes::fptr;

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

/// The functions with an annotation that could not follow into a hardened copy, and its place.
pub(super) fn obstacles(program: &Program, hardenings: Hardenings) -> Vec<(PieceId, String)> {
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
        (!can_follow).then(|| (program.owner(piece), program.describe(label)))
    });
    obstacles.collect()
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
