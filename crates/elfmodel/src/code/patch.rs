//! Collects insertions into one piece, and makes them all at once.
//!
//! Passes thus see the piece as it was, whatever other passes have asked for.

use super::{Insn, Piece, PieceId, Program, Traits};

/// In the order in which the code comes to stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Before,
    Instead,
    After,
}

/// Insertions into one piece. Those at one place keep the order in which they were asked for.
#[derive(Debug)]
pub struct Patches {
    /// The piece that they are for.
    pub piece: PieceId,
    insertions: Vec<(usize, Side, Vec<Insn>)>,
    tail: Vec<Insn>,
}

impl Patches {
    /// No insertions yet.
    pub fn new(piece: PieceId) -> Self {
        Self { piece, insertions: Vec::new(), tail: Vec::new() }
    }

    /// Inserts code that every path to the instruction at `index` runs first.
    ///
    /// The code's first instruction takes over the label, so it must not be a target itself.
    pub fn before(&mut self, index: usize, code: Vec<Insn>) {
        self.insertions.push((index, Side::Before, code));
    }

    /// Replaces the instruction at `index`. Its table entries go with it.
    pub fn instead(&mut self, index: usize, code: Vec<Insn>) {
        self.insertions.push((index, Side::Instead, code));
    }

    /// Inserts code that runs only when the instruction at `index` goes on to the next.
    pub fn after(&mut self, index: usize, code: Vec<Insn>) {
        self.insertions.push((index, Side::After, code));
    }

    /// Adds code at the end of the piece.
    pub fn append(&mut self, code: Vec<Insn>) {
        self.tail.extend(code);
    }

    /// Makes the insertions.
    pub fn apply(self, program: &mut Program) {
        let piece = self.piece;
        self.apply_to(&mut program[piece]);
    }

    /// Makes those of many pieces, at most one for each.
    pub fn apply_all(all: impl IntoIterator<Item = Self>, program: &mut Program) {
        let all = all.into_iter().map(|patches| (patches.piece, patches));
        program.change_pieces(all, |_, piece, patches| patches.apply_to(piece));
    }

    /// Makes the insertions into their piece, while that is [out of its program](Program::change_pieces).
    pub fn apply_to(mut self, piece: &mut Piece) {
        assert!(!piece.body.is_empty(), "the piece has its instructions");
        let added: usize = self.insertions.iter().map(|(_, _, code)| code.len()).sum();
        if added + self.tail.len() == 0 {
            return;
        }
        let old = std::mem::take(&mut piece.body);
        let mut new = Vec::with_capacity(old.len() + added + self.tail.len());
        let mut next = 0;
        self.insertions.sort_by_key(|&(index, side, _)| (index, side));
        for group in self.insertions.chunk_by(|a, b| a.0 == b.0) {
            let index = group[0].0;
            new.extend_from_slice(&old[next..index]);
            next = index + 1;

            let first = new.len();
            let on = |wanted| {
                group
                    .iter()
                    .filter(move |(_, side, _)| *side == wanted)
                    .flat_map(|(_, _, code)| code)
            };
            new.extend(on(Side::Before));
            let own = new.len();
            new.extend(on(Side::Instead));
            if new.len() == own {
                new.push(old[index]);
                new[own].label = new[first].label;
            }
            new[first].label = old[index].label;
            new[first].traits |= old[index].traits & Traits::TARGET;
            new.extend(on(Side::After));
        }
        new.extend_from_slice(&old[next..]);
        new.append(&mut self.tail);
        piece.body = new;
    }
}
