//! What the walk has seen: where each original word went, and every reference in code.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::{Probe, Routine};
use crate::Counts;
use crate::elf::Target;
use crate::mips::original::{PieceKind, Program};
use crate::mips::subject::Subject;
use crate::mips::text::NONE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKind {
    Base,
    Hardened,
}

/// The words of the output that a piece has become.
#[derive(Clone, Copy)]
pub struct Placed {
    pub start: usize,
    /// The end of the original's instructions.
    pub body_end: usize,
    pub end: usize,
    /// The start of the gate's tail.
    pub gate: Option<usize>,
}

/// The map from the original to one copy.
pub struct Map {
    pub pieces: Vec<Option<Placed>>,
    /// For each original word, where it stands.
    pub words: Vec<u32>,
    /// For each original word, where a branch to it must lead: to the code inserted before it.
    pub landings: Vec<u32>,
}

impl Map {
    pub fn word(&self, original: usize) -> Option<usize> {
        Some(self.words[original]).filter(|&it| it != NONE).map(|it| it as usize)
    }

    pub fn landing(&self, original: usize) -> Option<usize> {
        Some(self.landings[original]).filter(|&it| it != NONE).map(|it| it as usize)
    }
}

/// What a reference does with its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A call, or a branch that names its target by a symbol or through a register.
    Call,
    /// Any other way on. It may lead to the end of its function.
    Branch,
    Address,
    /// An address of which only the lower half counts.
    LowHalf,
}

/// A reference at a word of the output, and what the original has there.
pub struct Reference<'a> {
    pub at: usize,
    pub from: (usize, CopyKind),
    pub role: Role,
    pub original: Target<'a>,
    pub actual: Target<'a>,
}

pub struct Layout<'a> {
    pub base: Map,
    pub hardened: Map,
    /// For each split function, the word that its base copy's alternate address points at.
    pub alternates: Vec<Option<usize>>,
    pub references: Vec<Reference<'a>>,
    /// The words of each routine that leads to `elfsplit.ko`.
    pub routines: [Option<Range<usize>>; Routine::ALL.len()],
    pub probes: Vec<Probe>,
    /// For each section of the output that has a GOT, its words.
    pub gots: HashMap<usize, Range<usize>>,
    pub used_entries: BTreeSet<usize>,
    pub checks: usize,
    /// Whether every piece was read to its end.
    pub complete: bool,
}

impl Layout<'_> {
    pub fn new(subject: &Subject) -> Self {
        let (pieces, words) = (subject.program.pieces.len(), subject.program.text.words.len());
        let map = || Map {
            pieces: vec![None; pieces],
            words: vec![NONE; words],
            landings: vec![NONE; words],
        };
        Layout {
            base: map(),
            hardened: map(),
            alternates: vec![None; pieces],
            references: Vec::new(),
            routines: Routine::ALL.map(|routine| routine.find(subject)),
            probes: Vec::new(),
            gots: HashMap::new(),
            used_entries: BTreeSet::new(),
            checks: 0,
            complete: true,
        }
    }

    pub fn map(&self, copy: CopyKind) -> &Map {
        if copy == CopyKind::Base { &self.base } else { &self.hardened }
    }

    pub fn map_mut(&mut self, copy: CopyKind) -> &mut Map {
        if copy == CopyKind::Base { &mut self.base } else { &mut self.hardened }
    }

    pub fn is_split(&self, piece: usize) -> bool {
        self.hardened.pieces[piece].is_some()
    }

    pub fn counts(&self, program: &Program) -> Counts {
        let mut counts = Counts { checks: self.checks, ..Counts::default() };
        for (index, piece) in program.pieces.iter().enumerate() {
            if piece.kind == PieceKind::Function {
                counts.functions += 1;
                counts.hardened += usize::from(self.is_split(index));
                counts.gates +=
                    usize::from(self.base.pieces[index].is_some_and(|it| it.gate.is_some()));
            }
            counts.data_in_code += if piece.is_data { 4 * piece.words.len() } else { 0 };
        }
        counts
    }
}
