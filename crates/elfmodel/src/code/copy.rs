//! Copies pieces, with their symbols and table entries, so that the copies call each other.

use super::labels::BLOCK;
use super::ownership::split_cold_name;
use super::piece::SPARE_OPERANDS;
use super::{Anchor, Insn, Kind, Label, Mark, Operand, Piece, PieceId, Program, Target};
use crate::elf::{SectionId, SymbolId};
use crate::threads::{self, map_all};

/// What [`Program::copy_pieces`] made.
#[derive(Debug)]
pub struct Copies {
    pieces: Vec<Option<PieceId>>,
    /// The first label of the copy of each block of labels; 0, which no copy can have, for none.
    blocks: Vec<u32>,
}

impl Copies {
    /// The copy of a piece.
    pub fn piece(&self, piece: PieceId) -> Option<PieceId> {
        self.pieces.get(piece.index()).copied().flatten()
    }

    /// The copy of a label.
    #[inline]
    pub fn label(&self, label: Label) -> Option<Label> {
        let first = self.blocks.get((label.0 / BLOCK) as usize).filter(|&&first| first != 0)?;
        Some(Label(first + label.0 % BLOCK))
    }

    /// The copy of an anchor.
    #[inline]
    pub fn anchor(&self, anchor: Anchor) -> Option<Anchor> {
        self.label(Label(anchor.0)).map(|label| Anchor(label.0))
    }

    /// The copy of an instruction of a copied piece.
    #[inline]
    fn insn(&self, insn: &Insn) -> Insn {
        let mut copy = *insn;
        (copy.label, copy.anchor) =
            self.label(insn.label).zip(self.anchor(insn.anchor)).expect("its piece is copied");
        copy
    }

    /// The copy of a target, or the target itself if it has none.
    #[inline]
    pub fn target(&self, target: Target) -> Target {
        match target {
            Target::Code { label, delta, .. } => self
                .label(label)
                .map_or(target, |label| Target::Code { label, delta, via: SymbolId::NONE }),
            Target::Symbol { .. } => target,
        }
    }
}

impl Program<'_> {
    /// Copies each piece to the end of a section. The copy of the function `f` is `f` + `suffix`.
    ///
    /// In the copies, a reference to copied code leads to its copy, with two exceptions. A
    /// function's address stays, so that pointers compare equal. A symbol that is weak or in a
    /// group stays, since the linker may yet replace it.
    pub fn copy_pieces(&mut self, pieces: &[(PieceId, SectionId)], suffix: &str) -> Copies {
        let copies = self.begin_copies(pieces, suffix);
        self.fill_copies(&pieces.iter().map(|&(piece, _)| piece).collect::<Vec<_>>(), &copies);
        copies
    }

    /// The same, but the copies have no instructions until [`Self::fill_copies`].
    pub fn begin_copies(&mut self, pieces: &[(PieceId, SectionId)], suffix: &str) -> Copies {
        let mut copies = Copies { pieces: vec![None; self.pieces.len()], blocks: Vec::new() };
        for (&(original, _), id) in pieces.iter().zip(self.pieces.len() as u32..) {
            copies.pieces[original.index()] = Some(PieceId(id));
        }
        copies.blocks = self.labels.copy_blocks(|piece| copies.piece(piece));
        let mut tables = std::mem::take(&mut self.tables);
        let add_pieces = || {
            for &(original, section) in pieces {
                let Piece { kind, placement, parent, .. } = self[original];
                let copy = self.add_piece(Piece::new(kind, section, 0, placement));
                self[copy].parent = parent.and_then(|parent| copies.piece(parent));
                self.copy_symbols(original, copy, &copies, suffix);
            }
        };
        threads::join(add_pieces, || tables.iter_mut().for_each(|table| table.add_twins(&copies)));
        self.tables = tables;
        copies
    }

    /// Gives the copies of these pieces their instructions, unless they have them.
    pub fn fill_copies(&mut self, originals: &[PieceId], copies: &Copies) {
        let filled = map_all(originals, |&original| {
            let copy = copies.piece(original).expect("its copy was begun");
            self[copy].body.is_empty().then(|| (copy, self.filled(original, copy, copies)))
        });
        filled.into_iter().flatten().for_each(|(copy, piece)| self[copy] = piece);
    }

    fn filled(&self, original: PieceId, copy: PieceId, copies: &Copies) -> Piece {
        let (original, mut copy) = (&self[original], self[copy].clone());
        let twins = |insns: &[Insn]| insns.iter().map(|insn| copies.insn(insn)).collect();
        let redirected = |&operand: &Operand| {
            let may_change = matches!(operand.target, Target::Code { via, .. } if self.object.is_replaceable(via));
            let is_pointer =
                !operand.role.is_edge() && self.entered_function(operand.target).is_some();
            match may_change || is_pointer {
                true => operand,
                false => Operand { target: copies.target(operand.target), ..operand },
            }
        };
        (copy.lead, copy.body) = (twins(&original.lead), twins(&original.body));
        copy.flows = original.flows;
        let states = original.inner_states.iter();
        copy.inner_states =
            states.filter_map(|&(at, delta, id)| Some((copies.anchor(at)?, delta, id))).collect();
        copy.operands.reserve_exact(original.operands.len() + SPARE_OPERANDS);
        copy.operands.extend(original.operands.iter().map(redirected));
        copy
    }

    fn copy_symbols(&mut self, original: PieceId, copy: PieceId, copies: &Copies, suffix: &str) {
        for index in 0..self[original].symbols.len() {
            let (symbol, mark) = self[original].symbols[index];
            let mark = match mark {
                Mark::Body => Mark::Body,
                Mark::Padding(label) => {
                    Mark::Padding(copies.label(label).expect("the lead is copied too"))
                }
                Mark::Inner(..) => continue,
            };
            let name = &self.object[symbol].name;
            let cold_name =
                (self[original].kind == Kind::Cold).then(|| split_cold_name(name)).flatten();
            let (stem, tail) = cold_name.unwrap_or((name, ""));
            let twin = self.object[symbol].twin([stem, suffix, tail].concat(), self[copy].section);
            let twin = self.object.add_symbol(twin);
            self[copy].symbols.push((twin, mark));
        }
    }
}
