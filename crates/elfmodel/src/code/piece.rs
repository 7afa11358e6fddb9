//! A stretch of code that moves as one.

use super::{Anchor, Encoded, Flow, Insn, Label, Operand, Traits};
use crate::elf::{SectionId, SymbolId};
use crate::tables::orc::UnwindId;

/// Room for the operands that passes add to most functions.
pub(super) const SPARE_OPERANDS: usize = 6;

/// Names a piece of a [`Program`](super::Program).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PieceId(pub u32);

impl PieceId {
    /// Its place in a vector with one item for each piece.
    #[inline]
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

/// A set of flows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Flows(u16);

impl Flows {
    #[inline]
    pub fn add(&mut self, flow: Flow) {
        self.0 |= 1 << flow as u8;
    }

    #[inline]
    fn has(self, flow: Flow) -> bool {
        self.0 & 1 << flow as u8 != 0
    }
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
    /// The instructions, until [encoding](Self::set_encoded) frees them. One is the [`Flow::End`] mark.
    pub body: Vec<Insn>,
    /// The symbols that are defined in it.
    pub symbols: Vec<(SymbolId, Mark)>,
    /// The function that a cold part or a fragment belongs to.
    pub parent: Option<PieceId>,
    /// Those that its instructions have, or have had.
    pub(super) operands: Vec<Operand>,
    /// The unwind states that begin inside an instruction, for the alternative that may replace it.
    pub(crate) inner_states: Vec<(Anchor, u8, UnwindId)>,
    /// Those that its instructions were made with.
    pub(super) flows: Flows,
    pub(super) encoded: Option<Box<Encoded>>,
}

impl Piece {
    /// An empty piece.
    pub fn new(kind: Kind, section: SectionId, origin: u32, placement: Placement) -> Self {
        let (lead, body, symbols, parent, operands, inner_states, flows, encoded) =
            Default::default();
        Self {
            kind,
            section,
            origin,
            placement,
            lead,
            body,
            symbols,
            parent,
            operands,
            inner_states,
            flows,
            encoded,
        }
    }

    /// The operands of one of its instructions.
    #[inline]
    pub fn operands(&self, insn: &Insn) -> &[Operand] {
        &self.operands[insn.operand_range()]
    }

    /// All operands of a piece that no pass has changed yet, some of them twice.
    pub fn lifted_operands(&self) -> &[Operand] {
        &self.operands
    }

    /// Gives one of its instructions these operands.
    #[inline]
    pub(super) fn set_operands(&mut self, insn: &mut Insn, operands: &[Operand]) {
        (insn.operands, insn.operand_count) = (self.operands.len() as u32, operands.len() as u8);
        if self.operands.capacity() - self.operands.len() < operands.len() {
            // Passes add little to a piece, so doubling would waste much.
            self.operands.reserve_exact(operands.len() + self.operands.len() / 4 + SPARE_OPERANDS);
        }
        self.operands.extend_from_slice(operands);
    }

    /// The label of its first instruction.
    #[inline]
    pub fn entry(&self) -> Label {
        self.body.first().map_or_else(|| self.encoded().entry, |first| first.label)
    }

    /// The symbols for the whole of it: its name and any aliases.
    pub fn names(&self) -> impl Iterator<Item = SymbolId> {
        self.symbols.iter().filter(|(_, mark)| *mark == Mark::Body).map(|&(symbol, _)| symbol)
    }

    /// Whether it begins with the function tracer's call, as compiled functions do.
    #[inline]
    pub fn is_traced(&self) -> bool {
        let is_in_body = || self.body.iter().take(2).any(|insn| insn.is(Traits::TRACE));
        self.encoded.as_ref().map_or_else(is_in_body, |encoded| encoded.is_traced)
    }

    /// The instructions in the body that pass a quick test, with their indices.
    ///
    /// It takes no branch on the outcome, which no processor could predict.
    #[inline]
    pub fn find_all(&self, test: impl Fn(&Insn) -> bool) -> impl Iterator<Item = (usize, &Insn)> {
        self.body.chunks(64).enumerate().flat_map(move |(number, chunk)| {
            let mut passed =
                chunk.iter().rfold(0u64, |bits, insn| bits << 1 | u64::from(test(insn)));
            std::iter::from_fn(move || {
                let index = (passed != 0).then(|| passed.trailing_zeros() as usize)?;
                passed &= passed - 1;
                Some((number * 64 + index, &chunk[index]))
            })
        })
    }

    /// Whether an instruction of it was made with this flow. No pass makes a branch indirect later.
    #[inline]
    pub fn has_had(&self, flow: Flow) -> bool {
        self.flows.has(flow)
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

    /// The length of the lead in bytes.
    pub(super) fn lead_size(&self) -> u32 {
        self.lead.iter().map(|insn| u32::from(insn.len)).sum()
    }
}
