//! Copies pieces, with their symbols and table entries, so that the copies call each other.

use super::ownership::split_cold_name;
use super::{Anchor, Insn, Kind, Label, Mark, Piece, PieceId, Program, Target};
use crate::elf::{SectionId, SymbolId};

/// What [`Program::copy_pieces`] made.
#[derive(Debug)]
pub struct Copies {
    pieces: Vec<Option<PieceId>>,
    /// By the number of a label or an anchor; 0, which no copy can have, where there is none.
    numbers: Vec<u32>,
}

impl Copies {
    /// The copy of a piece.
    pub fn piece(&self, piece: PieceId) -> Option<PieceId> {
        self.pieces.get(piece.index()).copied().flatten()
    }

    /// The copy of a label.
    pub fn label(&self, label: Label) -> Option<Label> {
        self.numbers
            .get(label.0 as usize)
            .filter(|&&number| number != 0)
            .map(|&number| Label(number))
    }

    /// The copy of an anchor.
    pub fn anchor(&self, anchor: Anchor) -> Option<Anchor> {
        self.label(Label(anchor.0)).map(|label| Anchor(label.0))
    }

    /// The copy of a target, or the target itself if it has none.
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
        let mut copies = Copies {
            pieces: vec![None; self.pieces.len()],
            numbers: vec![0; self.label_pieces.len()],
        };
        for &(original, section) in pieces {
            let Piece { kind, placement, .. } = self[original];
            let copy = self.add_piece(Piece::new(kind, section, 0, placement));
            copies.pieces[original.index()] = Some(copy);
            self[copy].lead = self.renumber(self[original].lead.clone(), copy, &mut copies);
            self[copy].body = self.renumber(self[original].body.clone(), copy, &mut copies);
        }
        for &(original, _) in pieces {
            let copy = copies.piece(original).expect("just copied");
            self[copy].parent = self[original].parent.and_then(|parent| copies.piece(parent));
            self.copy_operands(copy, &copies);
            self.copy_symbols(original, copy, &copies, suffix);
        }
        for table in &mut self.tables {
            table.add_twins(&copies);
        }
        self.orc.add_twins(&copies);
        copies
    }

    fn renumber(&mut self, mut insns: Vec<Insn>, piece: PieceId, copies: &mut Copies) -> Vec<Insn> {
        let mut number = |old: u32| {
            let new = &mut copies.numbers[old as usize];
            if *new == 0 {
                *new = self.new_label(piece).0;
            }
            *new
        };
        for insn in &mut insns {
            insn.label = Label(number(insn.label.0));
            insn.anchor = Anchor(number(insn.anchor.0));
        }
        insns
    }

    fn copy_operands(&mut self, copy: PieceId, copies: &Copies) {
        let mut body = std::mem::take(&mut self[copy].body);
        for insn in body.iter_mut().filter(|insn| insn.operand_count != 0) {
            let start = self.operands.len() as u32;
            for index in 0..usize::from(insn.operand_count) {
                let mut operand = self.operands(insn)[index];
                let may_change = matches!(operand.target, Target::Code { via, .. } if self.object.is_replaceable(via));
                let is_pointer =
                    !operand.role.is_edge() && self.entered_function(operand.target).is_some();
                if !may_change && !is_pointer {
                    operand.target = copies.target(operand.target);
                }
                self.operands.push(operand);
            }
            insn.operands = start;
        }
        self[copy].body = body;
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
            let cold_name = split_cold_name(name).filter(|_| self[original].kind == Kind::Cold);
            let (stem, tail) = cold_name.unwrap_or((name, ""));
            let twin = self.object[symbol].twin([stem, suffix, tail].concat(), self[copy].section);
            let twin = self.object.add_symbol(twin);
            self[copy].symbols.push((twin, mark));
        }
    }
}
