//! Where each encoded piece goes in the output, and with it each label.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::{Anchor, Kind, Label, Piece, PieceId, Placement, Program, Target};
use crate::elf::{SectionId, SymbolId};

const CACHE_LINE: u32 = 64;

/// The offset of every piece in its section.
#[derive(Debug)]
pub struct Positions {
    /// The pieces that are written to each section, in order.
    pub sections: Vec<Vec<PieceId>>,
    /// The symbol of each section that has code.
    symbols: Vec<SymbolId>,
    /// For each piece, where its lead starts.
    starts: Vec<u32>,
    /// The first piece in which something refers to a label that a pass has dropped.
    broken: AtomicU32,
}

impl Piece {
    /// Whether it is written at all.
    pub fn is_kept(&self) -> bool {
        self.kind != Kind::Padding || self.placement == Placement::Glued
    }
}

impl Positions {
    /// Positions for a program that gets no more pieces. Nothing is placed yet.
    pub fn new(program: &mut Program) -> Self {
        let mut sections = vec![Vec::new(); program.object.sections.len()];
        for (id, piece) in program.piece_ids().zip(&program.pieces).filter(|it| it.1.is_kept()) {
            sections[piece.section.0 as usize].push(id);
        }
        let symbols = program.object.section_ids().zip(&sections).map(|(section, pieces)| {
            if pieces.is_empty() { SymbolId::NONE } else { program.object.section_symbol(section) }
        });
        Self {
            symbols: symbols.collect(),
            sections,
            starts: vec![0; program.pieces.len()],
            broken: AtomicU32::new(u32::MAX),
        }
    }

    /// Places a section's pieces, as they were last encoded.
    pub fn place(&mut self, program: &Program, section: SectionId) {
        let section_align = program.object[section].align as u32;
        let mut cursor = 0;
        for &id in &self.sections[section.0 as usize] {
            let piece = &program[id];
            let lead = piece.encoded().distances.body;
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
            self.starts[id.index()] = start - lead;
            cursor = start - lead + piece.encoded().distances.end;
        }
    }

    /// The bytes of a piece and its lead.
    pub(super) fn range(&self, program: &Program, piece: PieceId) -> Range<u32> {
        let start = self.starts[piece.index()];
        start..start + program[piece].encoded().distances.end
    }

    /// The symbol of a section that has code.
    #[inline]
    pub(super) fn symbol(&self, section: SectionId) -> SymbolId {
        self.symbols[section.0 as usize]
    }

    /// The symbol of a label's section.
    #[inline]
    pub(crate) fn symbol_of(&self, program: &Program, label: Label) -> SymbolId {
        self.symbol(program[program.piece_of(label)].section)
    }

    /// A label's offset in its section. One that has none fails [`Program::finish`].
    #[inline]
    pub fn label(&self, program: &Program, label: Label) -> u32 {
        let piece = program.piece_of(label);
        let encoded = program[piece].encoded.as_ref();
        let Some(distance) = encoded.and_then(|it| it.distances.label(&program.labels, label))
        else {
            self.broken.fetch_min(piece.0, Relaxed);
            return 0;
        };
        self.starts[piece.index()] + distance
    }

    /// A piece of which a label was asked for that has no place.
    pub(super) fn broken_piece(&self) -> Option<PieceId> {
        Some(self.broken.load(Relaxed)).filter(|&id| id != u32::MAX).map(PieceId)
    }

    /// An anchor's offset in its section, unless its instruction is gone.
    #[inline]
    pub fn anchor(&self, program: &Program, anchor: Anchor) -> Option<u32> {
        let piece = program.piece_of(Label(anchor.0));
        let distance =
            program[piece].encoded.as_ref()?.distances.anchor(&program.labels, anchor)?;
        Some(self.starts[piece.index()] + distance)
    }

    /// Brings into the cache what [`Self::anchor`] reads, with all the waits for memory at once.
    pub(crate) fn prefetch(program: &Program, anchors: impl Iterator<Item = Anchor>) {
        let word = |anchor: Anchor| {
            let encoded = program[program.piece_of(Label(anchor.0))].encoded.as_ref()?;
            encoded.distances.word_of(&program.labels, anchor)
        };
        let words: Vec<_> = anchors.filter_map(word).collect();
        std::hint::black_box(words.into_iter().fold(0, |all, word| all ^ word));
    }

    /// A target's offset, if it is in this section and no link can replace it.
    #[inline]
    pub fn offset_in(&self, program: &Program, section: SectionId, target: Target) -> Option<i64> {
        let (label, delta) = program.place_in(section, target)?;
        Some(i64::from(self.label(program, label)) + i64::from(delta))
    }

    /// A target as the symbol and addend of a relocation.
    #[inline]
    pub(crate) fn relocate(&self, program: &Program, target: Target) -> (SymbolId, i64) {
        match target {
            Target::Symbol { symbol, addend } => (symbol, addend),
            Target::Code { via, .. } if via != SymbolId::NONE => (via, 0),
            Target::Code { label, delta, .. } => {
                let offset = i64::from(self.label(program, label)) + i64::from(delta);
                (self.symbol_of(program, label), offset)
            }
        }
    }
}

impl Program<'_> {
    /// A target's instruction and how far into it, if it is in this section and no link can replace it.
    #[inline]
    pub fn place_in(&self, section: SectionId, target: Target) -> Option<(Label, u8)> {
        let Target::Code { label, delta, via: SymbolId::NONE } = target else { return None };
        (self[self.piece_of(label)].section == section).then_some((label, delta))
    }
}
