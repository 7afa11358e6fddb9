//! Which pieces are functions, and what they are called.

use std::collections::HashMap;

use elfmodel::code::{Kind, Mark, PieceId, Program};

use super::Node;

/// The names that `module_init` and `module_exit` add to a function's own.
const GENERIC_NAMES: [&str; 2] = ["init_module", "cleanup_module"];

/// The functions, and for each piece the one that it is a part of.
pub(super) fn find(program: &Program) -> (Vec<Node>, Vec<Option<usize>>) {
    let mut functions = Vec::new();
    let mut owners = vec![None; program.pieces.len()];
    let mut uses = HashMap::new();
    for piece in program.piece_ids().filter(|&piece| is_function(program, piece)) {
        owners[piece.index()] = Some(functions.len());
        let name = unique(name_of(program, piece), &mut uses);
        functions.push(Node { piece, name, size: 0, is_entry: false, ring0: None });
    }
    for piece in program.piece_ids() {
        owners[piece.index()] = owners[program.owner(piece).index()];
        if let Some(function) = owners[piece.index()] {
            functions[function].size += program[piece].size();
        }
    }
    (functions, owners)
}

/// Whether a piece is a static call's trampoline, which the kernel points where it likes.
pub(super) fn is_trampoline(program: &Program, piece: PieceId) -> bool {
    program.object[program[piece].section].name == ".static_call.text"
}

fn is_function(program: &Program, piece: PieceId) -> bool {
    matches!(program[piece].kind, Kind::Function | Kind::Cold | Kind::Unnamed)
        && program[piece].parent.is_none()
        && !is_trampoline(program, piece)
}

/// Of several symbols at one address, kallsyms prints the first in the symbol table.
fn name_of(program: &Program, id: PieceId) -> String {
    let piece = &program[id];
    let at_entry = [Mark::Body, Mark::Inner(piece.entry(), 0)];
    piece
        .symbols
        .iter()
        .filter(|(_, mark)| at_entry.contains(mark))
        .map(|&(symbol, mark)| (&*program.object[symbol].name, symbol, mark))
        // A profile keeps `<kernel>` for itself.
        .filter(|(name, ..)| !name.is_empty() && !name.starts_with(".L") && !name.starts_with('<'))
        .min_by_key(|&(name, symbol, mark)| {
            (mark != Mark::Body, GENERIC_NAMES.contains(&name), symbol)
        })
        .map_or_else(
            || format!("{}+{:#x}", program.object[piece.section].name, piece.origin),
            |(name, ..)| name.to_owned(),
        )
}

/// `name`, then `name#2`, `name#3` and so on.
fn unique(mut name: String, uses: &mut HashMap<String, usize>) -> String {
    loop {
        let count = uses.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 {
            return name;
        }
        name = format!("{name}#{count}");
    }
}
