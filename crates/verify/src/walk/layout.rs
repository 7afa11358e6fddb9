//! What the walk learns: the map from the original to each copy, and what was inserted.

use std::ops::Range;

use super::CountingProbe;
use super::isolation_stubs::Stubs;
use super::pic::Moves;
use crate::Counts;
use crate::elf::{Place, Target};
use crate::original::{PieceKind, Program, Role, Spot};
use crate::subject::Subject;
use crate::x86::Flow;

/// One of the copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKind {
    Base,
    Hardened,
    /// The padding and the preamble of a moved function, which stay behind.
    Wrapper,
}

/// The copy of an instruction, as offsets in the section of its piece.
#[derive(Clone, Copy, Default)]
pub struct PlacedInsn {
    /// Where a branch to it must lead: to the checks before it, if it has any.
    pub landing: u32,
    pub start: u32,
    pub end: u32,
}

/// The copy of a piece.
#[derive(Clone, Copy)]
pub struct PlacedPiece {
    pub start: Place,
    pub entry: Place,
    /// The end of the original's instructions, where a gate's tail or stubs may follow.
    pub code_end: Place,
    pub end: Place,
}

/// One copy, by the indices of the original.
pub struct CopyMap {
    pub pieces: Vec<Option<PlacedPiece>>,
    pub insns: Vec<PlacedInsn>,
}

/// An operand in a copy, to be compared once the map is whole.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub place: Place,
    pub insn: usize,
    pub copy: CopyKind,
    pub role: Role,
    pub original: Target<'a>,
    pub actual: Target<'a>,
}

/// What ORC must say about some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwind {
    /// Byte for byte what it says from this place of the original.
    Copied(Place),
    /// What it says at this place of the original, with so many more bytes pushed.
    Inserted(Place, u8),
    /// What it says at this place of the original, while the stack pointer moves unseen.
    Drifting(Place),
    /// Nothing that the walk knows: these are data, traps or stubs.
    Unknown,
}

/// Bytes of the output that the walk has explained.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: Place,
    pub length: i64,
    pub unwind: Unwind,
}

/// A probe of the stack, which needs an exception entry.
pub struct StackProbe {
    pub place: Place,
    /// The stubs of its piece.
    pub stubs: Range<Place>,
}

/// The result of the walk.
pub struct Layout<'a> {
    /// Whether every piece was walked to its end.
    pub complete: bool,
    pub base: CopyMap,
    pub hardened: CopyMap,
    pub wrappers: CopyMap,
    pub moves: Moves<'a>,
    /// For each piece, where a symbol says that its hardened copy is entered.
    pub hardened_entries: Vec<Option<Place>>,
    /// For each piece, whether its function has a hardened copy.
    pub split: Vec<bool>,
    /// For each piece, the place of its gate's NOP.
    pub gates: Vec<Option<Place>>,
    pub references: Vec<Reference<'a>>,
    /// In the order of their places, once the walk is over.
    pub spans: Vec<Span>,
    pub stack_probes: Vec<StackProbe>,
    /// The probes of an instrumented file.
    pub counting_probes: Vec<CountingProbe>,
    /// For each piece, whether an isolated module lists its family as left alone.
    pub left_alone: Vec<bool>,
    pub stubs: Stubs<'a>,
    pub inserted_calls: Vec<Place>,
    /// Inserted code that overwrites the status flags, with the instruction that runs next.
    pub flag_writes: Vec<(Place, usize)>,
    pub checks: usize,
    /// The sum of the spans' lengths.
    pub bytes_read: usize,
}

impl<'a> Layout<'a> {
    pub(super) fn new(program: &Program, hardened_entries: Vec<Option<Place>>) -> Self {
        let empty = || CopyMap {
            pieces: vec![None; program.pieces.len()],
            insns: vec![PlacedInsn::default(); program.insns.len()],
        };
        Layout {
            complete: true,
            base: empty(),
            hardened: empty(),
            wrappers: empty(),
            moves: Moves::default(),
            split: program.pieces.iter().map(|it| hardened_entries[it.family].is_some()).collect(),
            hardened_entries,
            gates: vec![None; program.pieces.len()],
            references: Vec::new(),
            spans: Vec::new(),
            stack_probes: Vec::new(),
            counting_probes: Vec::new(),
            left_alone: vec![false; program.pieces.len()],
            stubs: Stubs::default(),
            inserted_calls: Vec::new(),
            flag_writes: Vec::new(),
            checks: 0,
            bytes_read: 0,
        }
    }

    pub fn map(&self, copy: CopyKind) -> &CopyMap {
        match copy {
            CopyKind::Base => &self.base,
            CopyKind::Hardened => &self.hardened,
            CopyKind::Wrapper => &self.wrappers,
        }
    }

    pub(super) fn map_mut(&mut self, copy: CopyKind) -> &mut CopyMap {
        match copy {
            CopyKind::Base => &mut self.base,
            CopyKind::Hardened => &mut self.hardened,
            CopyKind::Wrapper => &mut self.wrappers,
        }
    }

    /// Whether the piece belongs to a function that moves.
    pub fn moves(&self, piece: usize) -> bool {
        self.moves.moved.get(piece) == Some(&true)
    }

    /// The copy of the very byte at `spot`.
    pub fn site(&self, program: &Program, copy: CopyKind, spot: Spot) -> Option<Place> {
        let map = self.map(copy);
        let piece = map.pieces[program.piece_at(spot)]?;
        Some(match spot {
            Spot::In(insn, into) => {
                Place::new(piece.start.section, map.insns[insn].start.into()).plus(into)
            }
            Spot::After(_, distance) => piece.code_end.plus(distance),
        })
    }

    /// Where control must go in a copy when it goes to `spot` in the original.
    pub fn landing(&self, program: &Program, copy: CopyKind, spot: Spot) -> Option<Place> {
        let site = self.site(program, copy, spot)?;
        Some(match spot {
            Spot::In(insn, 0) => {
                Place::new(site.section, self.map(copy).insns[insn].landing.into())
            }
            _ => site,
        })
    }

    /// What a reference to `target` must become, if it is made by the given copy of the piece
    /// `from`, or else by data.
    pub fn follow(
        &self,
        subject: &Subject<'a>,
        target: Target<'a>,
        from: Option<(usize, CopyKind)>,
        role: Role,
    ) -> Option<Target<'a>> {
        let Target::Defined(place, weak) = target else { return Some(target) };
        let program = &subject.program;
        let spot = (program.elf.is_code(place))
            .then(|| program.spot_from(place, from.map(|(piece, _)| piece)))
            .flatten();
        let Some(spot) = spot else {
            let section = subject.pairing.sections[place.section]?;
            return Some(Target::Defined(Place::new(section, place.offset), weak));
        };
        let from_moved = role == Role::Branch && from.is_some_and(|(piece, _)| self.moves(piece));
        if let Spot::In(insn, 0) = spot
            && self.moves(program.insns[insn].piece())
            && program.is_entry(insn)
            && !from_moved
        {
            return Some(Target::Defined(
                self.wrappers.pieces[program.insns[insn].piece()]?.entry,
                weak,
            ));
        }
        // Function pointers must compare equal, and a weak function may be overridden.
        let meets_gate = (role == Role::Address || weak.is_some())
            && matches!(spot, Spot::In(insn, 0) if program.is_entry(insn));
        let copy = match from {
            Some((_, copy)) if self.split[program.piece_at(spot)] && !meets_gate => copy,
            _ => CopyKind::Base,
        };
        Some(Target::Defined(self.landing(program, copy, spot)?, weak))
    }

    pub fn counts(&self, program: &Program) -> Counts {
        let functions = || {
            (program.pieces.iter().zip(&self.split))
                .filter(|(piece, _)| piece.kind == PieceKind::Function)
        };
        let data = program.insns.iter().filter(|insn| {
            insn.decoded.flow == Flow::Data && program.pieces[insn.piece()].kind == PieceKind::Gap
        });
        Counts {
            functions: functions().count(),
            hardened: functions().filter(|&(_, &split)| split).count(),
            gates: self.gates.iter().flatten().count(),
            checks: self.checks,
            data_in_code: data.map(|insn| insn.length() as usize).sum(),
        }
    }
}
