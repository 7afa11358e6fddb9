//! Where each instruction goes in the output, and everything that follows from that.

use super::{Anchor, Insn, Kind, Label, Mark, PieceId, Placement, Program, Target};
use crate::elf::{Object, SectionId, SymbolId};
use crate::tables;

const UNPLACED: u32 = u32::MAX;
const CACHE_LINE: u32 = 64;

/// The offset of every label and anchor in its section.
#[derive(Debug)]
pub struct Positions {
    /// The pieces that are written to each section, in order.
    pub sections: Vec<Vec<PieceId>>,
    labels: Vec<u32>,
    anchors: Vec<u32>,
}

impl Positions {
    /// Positions for a program that gets no more instructions. Nothing is placed yet.
    pub fn new(program: &Program) -> Self {
        let mut sections = vec![Vec::new(); program.object.sections.len()];
        for (id, piece) in program.piece_ids().zip(&program.pieces) {
            if piece.kind != Kind::Padding || piece.placement == Placement::Glued {
                sections[piece.section.0 as usize].push(id);
            }
        }
        let count = program.label_pieces.len();
        Self { sections, labels: vec![UNPLACED; count], anchors: vec![UNPLACED; count] }
    }

    /// Places a section's pieces, with the lengths that their instructions have now.
    pub fn place(&mut self, program: &Program, section: SectionId) {
        let section_align = program.object[section].align as u32;
        let mut cursor = 0;
        for &id in &self.sections[section.0 as usize] {
            let piece = &program[id];
            let lead: u32 = piece.lead.iter().map(|insn| u32::from(insn.len)).sum();
            let lowest = (cursor + lead).max(piece.origin);
            let start = match piece.placement {
                Placement::Aligned(align) => lowest.next_multiple_of(align),
                Placement::Congruent => {
                    let is_function = piece.kind == Kind::Function;
                    let step =
                        if is_function { section_align.min(CACHE_LINE) } else { section_align };
                    piece.origin + (lowest - piece.origin).next_multiple_of(step)
                }
                Placement::Glued => cursor + lead,
            };
            cursor = start - lead;
            for insn in piece.lead.iter().chain(&piece.body) {
                self.labels[insn.label.0 as usize] = cursor;
                self.anchors[insn.anchor.0 as usize] = cursor;
                cursor += u32::from(insn.len);
            }
        }
    }

    /// A label's offset in its section.
    #[inline]
    pub fn label(&self, label: Label) -> u32 {
        self.labels[label.0 as usize]
    }

    /// The offset just after an instruction.
    #[inline]
    pub fn end_of(&self, insn: &Insn) -> u32 {
        self.label(insn.label) + u32::from(insn.len)
    }

    /// An anchor's offset in its section, unless its instruction is gone.
    pub fn anchor(&self, anchor: Anchor) -> Option<u32> {
        Some(self.anchors[anchor.0 as usize]).filter(|&offset| offset != UNPLACED)
    }

    /// A target as the symbol and addend of a relocation.
    pub fn relocate(&self, program: &mut Program, target: Target) -> (SymbolId, i64) {
        match target {
            Target::Symbol { symbol, addend } => (symbol, addend),
            Target::Code { via, .. } if via != SymbolId::NONE => (via, 0),
            Target::Code { label, delta, .. } => {
                let section = program[program.piece_of(label)].section;
                (
                    program.object.section_symbol(section),
                    i64::from(self.label(label)) + i64::from(delta),
                )
            }
        }
    }
}

impl<'a> Program<'a> {
    /// Brings symbols and tables up to date, once the code sections hold the code at `positions`.
    pub fn finish(mut self, positions: &Positions) -> Object<'a> {
        self.move_symbols(positions);
        tables::write(&mut self, positions);
        self.object
    }

    fn move_symbols(&mut self, positions: &Positions) {
        for piece in &self.pieces {
            for &(symbol, mark) in &piece.symbols {
                let symbol = &mut self.object[symbol];
                symbol.value = match mark {
                    Mark::Body => {
                        let start = positions.label(piece.entry());
                        symbol.size = piece
                            .body
                            .last()
                            .map_or(0, |last| positions.end_of(last) - start)
                            .into();
                        start
                    }
                    Mark::Padding(label) => positions.label(label),
                    Mark::Inner(label, delta) => positions.label(label) + u32::from(delta),
                }
                .into();
            }
        }
    }
}
