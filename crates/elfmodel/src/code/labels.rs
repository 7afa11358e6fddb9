//! Gives out labels, and knows the piece of each.

use super::{Label, PieceId};

/// A piece takes its labels in blocks of so many, which keeps the table of owners in the cache.
pub(super) const BLOCK: u32 = 8;

/// All labels of a program. A label and an anchor with one number are in one piece.
#[derive(Debug, Default)]
pub(super) struct Labels {
    /// For each block, its piece and the [index](Self::index) of its first label.
    blocks: Vec<(PieceId, u32)>,
    /// For each piece, the labels in its blocks.
    counts: Vec<u32>,
    next: u32,
}

impl Labels {
    /// With room for the labels of so much code and of a copy; what stays untouched costs no memory.
    pub fn for_code(size: usize) -> Self {
        Self { blocks: Vec::with_capacity(size / BLOCK as usize), ..Self::default() }
    }

    /// The first of so many new labels, which count up.
    #[inline]
    pub fn take(&mut self, piece: PieceId, count: u32) -> Label {
        if self.blocks.last().is_none_or(|&(owner, _)| owner != piece) {
            self.next = self.end();
            self.counts.resize(self.counts.len().max(piece.index() + 1), 0);
        }
        let first = self.next;
        self.next += count;
        while self.end() < self.next {
            self.blocks.push((piece, self.counts[piece.index()]));
            self.counts[piece.index()] += BLOCK;
        }
        Label(first)
    }

    /// Gives the `copy` of each piece a block for each that the piece has.
    ///
    /// Returns for each block the first label of its twin, or 0, which no twin can have.
    pub fn copy_blocks(&mut self, copy: impl Fn(PieceId) -> Option<PieceId>) -> Vec<u32> {
        let blocks = 0..self.blocks.len();
        let twin =
            |block: usize| copy(self.blocks[block].0).map_or(0, |copy| self.take(copy, BLOCK).0);
        blocks.map(twin).collect()
    }

    #[inline]
    pub fn piece_of(&self, label: Label) -> PieceId {
        self.blocks[(label.0 / BLOCK) as usize].0
    }

    /// Its place in a vector with an item for each label of its piece.
    #[inline]
    pub fn index(&self, label: Label) -> usize {
        (self.blocks[(label.0 / BLOCK) as usize].1 + label.0 % BLOCK) as usize
    }

    /// The length of that vector.
    pub fn count_in(&self, piece: PieceId) -> usize {
        self.counts.get(piece.index()).map_or(0, |&count| count as usize)
    }

    /// A number above that of every label.
    #[inline]
    pub fn end(&self) -> u32 {
        self.blocks.len() as u32 * BLOCK
    }
}
