//! Gives each cold part and each fragment to its function.

use std::collections::HashMap;

use super::{PieceKind, Program};

/// Splits `f.cold` or `f.cold.N` into the parent's name and the suffix.
pub fn split_cold_name(name: &str) -> Option<(&str, &str)> {
    let (parent, suffix) = name.split_at(name.rfind(".cold")?);
    let numbered = |number: &str| number.bytes().all(|byte| byte.is_ascii_digit());
    (suffix == ".cold" || suffix.strip_prefix(".cold.").is_some_and(numbered))
        .then_some((parent, suffix))
}

/// The name of the hardened copy of a function, a cold part or padding.
pub fn hardened_name(name: &str) -> String {
    let (parent, suffix) = split_cold_name(name).unwrap_or((name, ""));
    [parent, "__hdn", suffix].concat()
}

/// Fills in the family of each piece.
pub fn assign(program: &mut Program) {
    let crossings = crossings(program);
    adopt_cold_parts(program, &crossings);
    // Fragments that functions name come first, because they may name others.
    for from_fragments in [false, true] {
        for &(from, to) in &crossings {
            if program.pieces[to].kind == PieceKind::Fragment
                && program.pieces[to].family == to
                && (program.pieces[from].kind == PieceKind::Fragment) == from_fragments
            {
                program.pieces[to].family = program.pieces[from].family;
            }
        }
    }
}

/// The two pieces of each link that leaves its own.
fn crossings(program: &Program) -> Vec<(usize, usize)> {
    let crossing = |link: &super::Link| {
        let from = link.piece?;
        let own = &program.pieces[from];
        if (own.start..own.end).contains(&link.to)
            || own.kind == PieceKind::Fragment && link.to == own.end
        {
            return None;
        }
        Some((from, program.insns[program.insn_at(link.to)?].piece()))
    };
    program.links.iter().filter_map(crossing).collect()
}

/// Each piece that a pointer leads to next to one into a cold part, with that part.
fn table_neighbours(program: &Program) -> Vec<(usize, usize)> {
    let piece = |link: &super::Link| Some(program.insns[program.insn_at(link.to)?].piece());
    let pointers = || program.links.iter().filter(|link| link.piece.is_none());
    let is_cold = |piece: usize| program.pieces[piece].kind == PieceKind::Cold;
    let into_cold: HashMap<_, _> = pointers()
        .filter_map(|link| {
            Some(((link.from.section, link.from.offset), piece(link).filter(|&it| is_cold(it))?))
        })
        .collect();
    let sides = pointers().flat_map(|link| [-8, 8].map(|step| (link, link.from.offset + step)));
    let pair = |(link, offset): (&super::Link, i64)| {
        let cold = *into_cold.get(&(link.from.section, offset))?;
        Some((piece(link)?, cold))
    };
    sides.take_while(|_| !into_cold.is_empty()).filter_map(pair).collect()
}

/// Static functions may share a name. Then the parent is the one that a branch or a table connects.
fn adopt_cold_parts(program: &mut Program, crossings: &[(usize, usize)]) {
    let mut functions: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, piece) in program.pieces.iter().enumerate() {
        for &symbol in piece.symbols.iter().filter(|_| piece.kind == PieceKind::Function) {
            functions.entry(program.elf.symbols[symbol].name).or_default().push(index);
        }
    }
    let candidates: Vec<&[usize]> = (program.pieces.iter())
        .map(|piece| {
            let name = program.elf.symbols[*piece.symbols.first()?].name;
            functions.get(split_cold_name(name)?.0).map(Vec::as_slice)
        })
        .map(Option::unwrap_or_default)
        .collect();
    for (piece, candidates) in program.pieces.iter_mut().zip(&candidates) {
        piece.family = candidates.first().copied().unwrap_or(piece.family);
    }
    // A branch into the cold part is the better evidence, so it comes last.
    let backward = crossings.iter().map(|&(from, to)| (to, from));
    for (function, cold) in
        table_neighbours(program).into_iter().chain(backward).chain(crossings.iter().copied())
    {
        if candidates[cold].binary_search(&function).is_ok() {
            program.pieces[cold].family = function;
        }
    }
}
