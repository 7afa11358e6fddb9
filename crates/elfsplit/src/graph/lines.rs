//! Sizes in source lines.

use std::collections::HashSet;

use elfmodel::code::{PieceId, Program};
use elfmodel::lines::{self, Row};
use elfmodel::{Error, Result};
use rewrite::calls::CallGraph;

/// For each function, how many distinct lines its code comes from.
///
/// Headers count only for the functions that they define. What is inlined from one shows as the
/// line that calls it, as it would to someone who counts the module's source.
pub(super) fn count(bytes: &[u8], program: &Program, calls: &CallGraph) -> Result<Vec<u32>> {
    program.object.layout().require_x86("graph --size lines")?;
    let rows = lines::read(bytes, &program.object)?;
    if rows.is_empty() {
        return Err(Error::Unsupported(
            "sizes in lines need DWARF, and this file has none; build it with -g and do not strip it, or use sizes in bytes".into(),
        ));
    }
    let mut seen = HashSet::new();
    let mut counts = vec![0; calls.functions.len()];
    for piece in program.piece_ids() {
        let Some(function) = calls.function_of(piece) else {
            continue;
        };
        let home = rows_of(&rows, program, calls.functions[function].piece).first();
        for row in rows_of(&rows, program, piece) {
            let is_own = !row.is_header || home.is_some_and(|home| home.file == row.file);
            counts[function] += u32::from(is_own && seen.insert((function, row.file, row.line)));
        }
    }
    Ok(counts)
}

fn rows_of<'r>(rows: &'r [Row], program: &Program, piece: PieceId) -> &'r [Row] {
    let piece = &program[piece];
    let first_at =
        |offset| rows.partition_point(|row| (row.section, row.offset) < (piece.section, offset));
    &rows[first_at(piece.origin)..first_at(piece.origin + piece.size())]
}
