//! A stretch of code that moves as one.

use super::{Flow, Insn, Label, Traits};
use crate::elf::{SectionId, SymbolId};

/// Names a piece of a [`Program`](super::Program).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PieceId(pub u32);

impl PieceId {
    /// Its place in a vector with one item for each piece.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a piece is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A function.
    Function,
    /// The unlikely blocks of a function, which the compiler set apart.
    Cold,
    /// An alternative's replacement, or the test that runs until it is applied.
    Fragment,
    /// Code without a function symbol.
    Unnamed,
    /// Bytes that are not code.
    Data,
    /// Filler, which is not written unless it is glued.
    Padding,
}

/// Where a piece may go. It never goes below its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Its body starts at a multiple of this.
    Aligned(u32),
    /// It keeps its offset modulo the section's alignment; a function, modulo a cache line.
    Congruent,
    /// Right after the piece before it.
    Glued,
}

/// What part of a piece a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The body, however it grows.
    Body,
    /// The padding before the body.
    Padding(Label),
    /// A point in the body: an instruction, and how far into it.
    Inner(Label, u8),
}

/// A stretch of code that moves as one.
#[derive(Clone, Debug)]
pub struct Piece {
    /// What it is.
    pub kind: Kind,
    /// Its section.
    pub section: SectionId,
    /// The offset that its body had in that section; 0 for a new piece.
    pub origin: u32,
    /// Where it may go.
    pub placement: Placement,
    /// What stands before the entry: the kernel's padding, and words that passes add.
    pub lead: Vec<Insn>,
    /// The instructions. One of them is the [`Flow::End`] mark.
    pub body: Vec<Insn>,
    /// The symbols that are defined in it.
    pub symbols: Vec<(SymbolId, Mark)>,
    /// The function that a cold part or a fragment belongs to.
    pub parent: Option<PieceId>,
}

impl Piece {
    /// An empty piece.
    pub fn new(kind: Kind, section: SectionId, origin: u32, placement: Placement) -> Self {
        let (lead, body, symbols) = Default::default();
        Self { kind, section, origin, placement, lead, body, symbols, parent: None }
    }

    /// The label of its first instruction.
    pub fn entry(&self) -> Label {
        self.body[0].label
    }

    /// The symbols for the whole of it: its name and any aliases.
    pub fn names(&self) -> impl Iterator<Item = SymbolId> {
        self.symbols.iter().filter(|(_, mark)| *mark == Mark::Body).map(|&(symbol, _)| symbol)
    }

    /// Whether it begins with the function tracer's call, as compiled functions do.
    pub fn is_traced(&self) -> bool {
        self.body.iter().take(2).any(|insn| insn.is(Traits::TRACE))
    }

    /// The body up to the end mark.
    pub fn original_body(&self) -> &[Insn] {
        let end = self.body.iter().rposition(|insn| insn.flow == Flow::End);
        &self.body[..end.unwrap_or(self.body.len())]
    }

    /// The length of the body in bytes.
    pub fn size(&self) -> u32 {
        self.body.iter().map(|insn| u32::from(insn.len)).sum()
    }
}
