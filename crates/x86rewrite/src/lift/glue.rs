//! Finds pieces that depend on the distance between them, and glues them together.

use std::ops::RangeInclusive;

use elfmodel::code::{Flow, Kind, Piece, PieceId, Placement, Program, Traits};
use elfmodel::elf::constants::STB_LOCAL;

pub(super) fn glue_pieces(program: &mut Program) {
    let addressed = addressed_functions(program);
    let solid: Vec<_> =
        program.piece_ids().filter(|&id| program[id].kind != Kind::Padding).collect();
    let mut in_array = false;
    for pair in solid.windows(2) {
        let (first, second) = (pair[0], pair[1]);
        let are_neighbours = program[first].section == program[second].section;
        in_array = are_neighbours
            && (in_array || addressed[first.index()])
            && is_bare(&program[first])
            && is_unnamed_element(program, second);
        if in_array {
            for piece in [first, second] {
                program[piece].body.iter_mut().for_each(|insn| insn.traits |= Traits::FIXED);
            }
        }
        if in_array || are_neighbours && runs_on(program, first) {
            glue(program, first.index() + 1..=second.index());
        }
    }
}

fn glue(program: &mut Program, pieces: RangeInclusive<usize>) {
    program.pieces[pieces].iter_mut().for_each(|piece| piece.placement = Placement::Glued);
}

/// For each piece, whether it is a function whose address is taken.
fn addressed_functions(program: &Program) -> Vec<bool> {
    let mut addressed = vec![false; program.pieces.len()];
    let in_code = program.map_pieces(|piece| {
        let addresses = program[piece].lifted_operands().iter().filter(|it| !it.role.is_edge());
        addresses.filter_map(|it| program.entered_function(it.target)).collect::<Vec<_>>()
    });
    let in_data = program.pointers.iter().filter_map(|it| program.entered_function(it.target));
    in_code.into_iter().flatten().chain(in_data).for_each(|it| addressed[it.index()] = true);
    addressed
}

/// A function with neither the kernel's padding nor a tracing call, as assembly macros make them.
fn is_bare(piece: &Piece) -> bool {
    piece.kind == Kind::Function && piece.lead.is_empty() && !piece.is_traced()
}

/// A local function that nothing names can only be reached by adding to a neighbour's address.
fn is_unnamed_element(program: &Program, piece: PieceId) -> bool {
    let piece = &program[piece];
    is_bare(piece)
        && !piece.body[0].is(Traits::TARGET)
        && piece.names().all(|name| program.object[name].binding == STB_LOCAL)
}

/// Whether control can run past a piece's last byte.
fn runs_on(program: &Program, id: PieceId) -> bool {
    let piece = &program[id];
    if matches!(piece.kind, Kind::Fragment | Kind::Data) {
        return false;
    }
    let mut significant = piece
        .original_body()
        .iter()
        .rev()
        .filter(|insn| insn.flow != Flow::Nop || insn.is(Traits::TARGET));
    match significant.next() {
        None => true,
        Some(last) if last.flow == Flow::Call => {
            // A compiler ends a function with a call only if it never returns. Assembly may differ.
            let callee =
                program.branch_target(last).and_then(|target| program.entered_function(target));
            is_bare(piece)
                && callee.is_some_and(|callee| {
                    program[callee].body.iter().any(|insn| insn.flow == Flow::Return)
                })
        }
        Some(last) => !last.ends_flow() && !matches!(last.flow, Flow::Trap | Flow::IndirectCall),
    }
}
