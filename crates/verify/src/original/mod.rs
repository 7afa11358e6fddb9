//! The original, decoded: its pieces of code, their instructions, and every way into them.

mod effects;
mod families;
mod jump_tables;
mod links;
mod pieces;
mod unset_reads;

use std::collections::HashMap;
use std::ops::Range;

pub use families::hardened_name;
pub use jump_tables::JumpTables;
pub use links::{Link, Marks, Role};
pub use pieces::{NOINSTR, REPLACEMENTS, TRAMPOLINES};

use crate::elf::{Elf, FieldKind, Place, Reloc, Target};
use crate::orc::Orc;
use crate::report::Report;
use crate::tables::Tables;
use crate::x86::{self, Decoded, Decoder, Encoding};
use crate::{Error, Violation};

/// The kinds of piece in `docs/split-format.md`. Padding is no piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    Function,
    Cold,
    Fragment,
    Gap,
}

/// A stretch of a code section that moves as a whole. It has at least one instruction.
pub struct Piece {
    pub kind: PieceKind,
    /// Where it starts, with its padding.
    pub start: Place,
    /// Where it starts, without its padding.
    pub entry: Place,
    pub end: Place,
    pub insns: Range<usize>,
    /// The instruction at `entry`.
    pub entry_insn: usize,
    /// The function symbols at `entry`.
    pub symbols: Vec<usize>,
    /// The function that a cold part or a fragment belongs to; otherwise the piece itself.
    pub family: usize,
    /// Whether control runs off its end into what follows.
    pub runs_on: bool,
}

/// An instruction, or a gap of data.
pub struct Insn {
    pub decoded: Decoded,
    offset: u32,
    piece: u32,
    /// The index, in its section, of the first relocation that is not before it.
    first_reloc: u32,
}

impl Insn {
    pub fn piece(&self) -> usize {
        self.piece as usize
    }

    pub fn length(&self) -> i64 {
        self.decoded.length.into()
    }
}

/// A field of an instruction that refers to something.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    /// Its offset in the instruction.
    pub at: usize,
    pub kind: FieldKind,
    pub target: Target<'a>,
    pub role: Role,
    /// Whether the processor adds the instruction's end, so that it may do without a relocation.
    pub from_end: bool,
}

/// A place in code, in terms that hold in every copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spot {
    /// So many bytes into this instruction.
    In(usize, i64),
    /// So many bytes after the end of this piece.
    After(usize, i64),
}

/// All that is known about the original.
pub struct Program<'a> {
    pub elf: Elf<'a>,
    pub tables: Tables,
    pub orc: Orc,
    /// In the order of their places.
    pub pieces: Vec<Piece>,
    /// In the order of their places.
    pub insns: Vec<Insn>,
    /// What each instruction is to the rest of the file.
    pub marks: Vec<Marks>,
    /// Every reference to code, apart from the sites of table entries.
    pub links: Vec<Link>,
    /// For an instruction, where table entries can send control from it.
    pub side_exits: HashMap<usize, Vec<Place>>,
    pub jump_tables: JumpTables,
}

impl<'a> Program<'a> {
    /// With `keep_words`, the label and the alternate address before a function of a split module
    /// count as its padding.
    pub fn analyze(elf: Elf<'a>, keep_words: bool, report: &mut Report) -> Result<Self, Error> {
        let decoder = Decoder::new()?;
        let tables = Tables::read(&elf, None);
        let (pieces, insns) = pieces::cut(&elf, &tables, &decoder, keep_words, report)?;
        let mut program = Program {
            orc: Orc::read(&elf),
            marks: vec![Marks::default(); insns.len()],
            links: Vec::new(),
            side_exits: HashMap::new(),
            jump_tables: JumpTables::default(),
            elf,
            tables,
            pieces,
            insns,
        };
        links::collect(&mut program);
        families::assign(&mut program);
        links::mark(&mut program);
        program.jump_tables = JumpTables::find(&program, &decoder);
        for &(table, place) in &program.tables.malformed {
            report.add_original(place, Violation::WrongInstruction(table.name()));
        }
        Ok(program)
    }

    pub fn piece_of(&self, insn: usize) -> &Piece {
        &self.pieces[self.insns[insn].piece()]
    }

    pub fn place_of(&self, insn: usize) -> Place {
        Place::new(self.piece_of(insn).start.section, self.insns[insn].offset.into())
    }

    pub fn end_of(&self, insn: usize) -> Place {
        self.place_of(insn).plus(self.insns[insn].length())
    }

    pub fn bytes_of(&self, insn: usize) -> &'a [u8] {
        &self.elf.bytes_from(self.place_of(insn))[..self.insns[insn].length() as usize]
    }

    pub fn encoding_of(&self, insn: usize) -> Option<Encoding<'a>> {
        Encoding::parse(self.bytes_of(insn))
    }

    fn relocs_of(&self, insn: usize) -> &[Reloc] {
        let end = self.end_of(insn);
        let rest = &self.elf.sections[end.section].relocs[self.insns[insn].first_reloc as usize..];
        &rest[..rest.iter().take_while(|reloc| reloc.offset < end.offset).count()]
    }

    /// Replaces the contents of `operands` with those of the instruction, in order.
    pub fn read_operands(&self, insn: usize, operands: &mut Vec<Operand<'a>>) {
        let (start, end) = (self.place_of(insn), self.end_of(insn));
        let decoded = &self.insns[insn].decoded;
        let relative = decoded.relative.map(|(at, kind)| (usize::from(at), kind));
        let operand = |at, kind, target| {
            let from_end = relative == Some((at, kind));
            let role = if from_end && decoded.branches { Role::Branch } else { Role::Address };
            Operand { at, kind, target, role, from_end }
        };
        operands.clear();
        operands.extend(self.relocs_of(insn).iter().map(|reloc| {
            let at = (reloc.offset - start.offset) as usize;
            let origin = if relative == Some((at, reloc.kind)) { end.offset } else { reloc.offset };
            operand(at, reloc.kind, self.elf.target_from(reloc, origin))
        }));
        if let Some((at, kind)) = relative
            && !operands.iter().any(|operand| operand.from_end)
        {
            let distance = x86::signed(&self.bytes_of(insn)[at..at + kind.width()]);
            operands.insert(0, operand(at, kind, Target::Defined(end.plus(distance), None)));
        }
    }

    /// The target of the instruction's first relocation, or else of its relative field.
    pub fn target_of(&self, insn: usize) -> Option<Target<'a>> {
        let end = self.end_of(insn);
        if let Some(reloc) = self.relocs_of(insn).first() {
            return Some(self.elf.target_from(reloc, end.offset));
        }
        let (at, kind) = self.insns[insn].decoded.relative?;
        let field = &self.bytes_of(insn)[at.into()..][..kind.width()];
        Some(Target::Defined(end.plus(x86::signed(field)), None))
    }

    /// The first instruction of a function after its `endbr64` and `call __fentry__`, and whether
    /// it has that call.
    pub fn body_of(&self, piece: &Piece) -> (usize, bool) {
        let next = piece.entry_insn + usize::from(self.bytes_of(piece.entry_insn) == x86::ENDBR);
        let traced = next < piece.insns.end
            && self.bytes_of(next)[0] == x86::CALL
            && self.target_of(next) == Some(Target::Import("__fentry__", 0));
        (next + usize::from(traced), traced)
    }

    /// Whether the piece begins with `call __fentry__`, and so is compiled code.
    pub fn is_traced(&self, piece: &Piece) -> bool {
        self.body_of(piece).1
    }

    /// Whether control runs off the end of the piece, or into it from the one before.
    pub fn is_glued(&self, index: usize) -> bool {
        let piece = &self.pieces[index];
        let runs_into = |previous: &Piece| previous.runs_on && previous.end == piece.start;
        piece.runs_on || self.pieces[..index].last().is_some_and(runs_into)
    }

    /// Whether the instruction is where callers enter a function.
    pub fn is_entry(&self, insn: usize) -> bool {
        let piece = self.piece_of(insn);
        piece.kind == PieceKind::Function && piece.entry_insn == insn
    }

    /// Whether the "instruction" is the words before a function of a split module.
    pub fn is_alternate_address(&self, insn: usize) -> bool {
        self.insns[insn].decoded.flow == x86::Flow::Data && insn < self.piece_of(insn).entry_insn
    }

    /// Whether a jump from `insn` to `place` stays in the function, and does not start it again.
    pub fn stays_inside(&self, insn: usize, place: Place) -> bool {
        let piece = self.piece_of(insn);
        if piece.entry < place && place < piece.end {
            return true;
        }
        self.spot_from(place, Some(self.insns[insn].piece())).is_some_and(|spot| {
            self.pieces[self.piece_at(spot)].family == piece.family
                && !matches!(spot, Spot::In(to, 0) if self.is_entry(to))
        })
    }

    /// The instruction that holds `place`, or else the piece that it comes after.
    pub fn spot(&self, place: Place) -> Option<Spot> {
        let index = self.pieces.partition_point(|piece| piece.start <= place).checked_sub(1)?;
        let piece = &self.pieces[index];
        if piece.start.section != place.section {
            return None;
        }
        if place >= piece.end {
            return Some(Spot::After(index, place.offset - piece.end.offset));
        }
        let insns = &self.insns[piece.insns.clone()];
        let within = insns.partition_point(|insn| i64::from(insn.offset) <= place.offset) - 1;
        Some(Spot::In(piece.insns.start + within, place.offset - i64::from(insns[within].offset)))
    }

    /// The instruction that holds `place`.
    pub fn insn_at(&self, place: Place) -> Option<usize> {
        match self.spot(place)? {
            Spot::In(insn, _) => Some(insn),
            Spot::After(..) => None,
        }
    }

    /// What `place` means to the piece `from`. Compilers send unreachable cases to the end of a
    /// function, which may also be the start of something else.
    pub fn spot_from(&self, place: Place, from: Option<usize>) -> Option<Spot> {
        let spot = self.spot(place)?;
        let (Spot::In(insn, 0), Some(from)) = (spot, from) else { return Some(spot) };
        let index = self.insns[insn].piece();
        let next = &self.pieces[index];
        if index == 0 || next.start != place || self.pieces[index - 1].end != place {
            return Some(spot);
        }
        let (ending, family) = (&self.pieces[index - 1], self.pieces[from].family);
        let means_the_end = match ending.kind {
            PieceKind::Fragment => from == index - 1,
            _ => {
                ending.family == family
                    && next.family != family
                    && !ending.runs_on
                    && !self.is_entry(insn)
            }
        };
        Some(if means_the_end { Spot::After(index - 1, 0) } else { spot })
    }

    /// The piece that a spot is in or after.
    pub fn piece_at(&self, spot: Spot) -> usize {
        match spot {
            Spot::In(insn, _) => self.insns[insn].piece(),
            Spot::After(piece, _) => piece,
        }
    }
}
