//! What the original is: its pieces, every way into them, and what its registers hold.

mod known;
mod links;
mod liveness;
mod pieces;

use std::collections::{BTreeMap, HashMap};

pub use pieces::{Name, Piece, PieceKind};

use super::decode::{Decoder, Insn, Via, rs};
use super::encode::{RA, T9, bit};
use super::text::{NONE, Text};
use crate::elf::{Elf, Place, Target};
use crate::report::Report;
use crate::{Error, Violation};

const MCOUNT: Target = Target::Import("_mcount", 0);

/// What is so of a word of code.
pub mod mark {
    /// It is in a delay slot.
    pub const SLOT: u8 = 1;
    /// Something leads to it.
    pub const TARGET: u8 = 2;
    /// Something that is no path of its function leads to it.
    pub const ENTERED: u8 = 4;
    /// It is part of a call of `_mcount`.
    pub const MCOUNT: u8 = 8;
    /// A jump label or an exception entry leads on from it.
    pub const DETOUR: u8 = 16;
    /// It is a jump label.
    pub const LABEL: u8 = 32;
    /// A path from an entry gets to it.
    pub const REACHED: u8 = 64;
}

/// A run of pointers in read-only data that lead inside a function.
pub struct JumpTable {
    pub function: usize,
    pub slots: i64,
}

/// The original. Vectors without a comment have an element for each word of `text`.
pub struct Program<'a> {
    pub elf: Elf<'a>,
    pub text: Text<'a>,
    pub insns: Vec<Insn>,
    marks: Vec<u8>,
    piece_of: Vec<u32>,
    /// In the order of their words.
    pub pieces: Vec<Piece<'a>>,
    /// By their starts.
    pub jump_tables: BTreeMap<Place, JumpTable>,
    /// Where jump labels and exception entries lead from an instruction.
    detours: HashMap<usize, Vec<usize>>,
    /// The field whose address, or upper half, the word's `rs` holds on all paths.
    operands: Vec<u32>,
    after: Vec<liveness::Needs>,
    before: Vec<liveness::Needs>,
}

impl<'a> Program<'a> {
    pub fn analyze(
        elf: Elf<'a>,
        text: Text<'a>,
        names: Vec<Name<'a>>,
        report: &mut Report,
    ) -> Result<Self, Error> {
        let count = text.words.len();
        let (mut decoder, mut insns, mut unknown) = (Decoder::default(), Vec::new(), Vec::new());
        for (index, &word) in text.words.iter().enumerate() {
            let is_pointer = text.field(index).is_some_and(|field| field.mask() == u32::MAX);
            let insn = if is_pointer { None } else { decoder.decode(word)? };
            unknown.extend(insn.is_none().then_some(index));
            insns.push(insn.unwrap_or_default());
        }
        let mut program = Program {
            elf,
            text,
            insns,
            marks: vec![0; count],
            piece_of: vec![NONE; count],
            pieces: Vec::new(),
            jump_tables: BTreeMap::new(),
            detours: HashMap::new(),
            operands: vec![NONE; count],
            after: vec![Default::default(); count],
            before: vec![Default::default(); count],
        };
        pieces::cut(&mut program, names, &unknown, report);
        links::find(&mut program);
        known::solve(&mut program);
        liveness::solve(&mut program);
        for word in known::mismatched_halves(&program) {
            report.add_original(program.text.place(word), Violation::Undecodable);
        }
        Ok(program)
    }

    pub fn is(&self, word: usize, mark: u8) -> bool {
        self.marks[word] & mark != 0
    }

    pub fn piece_of(&self, word: usize) -> Option<usize> {
        Some(self.piece_of[word]).filter(|&piece| piece != NONE).map(|piece| piece as usize)
    }

    /// The piece that holds the word, or the function that this piece belongs to.
    pub fn family_of(&self, word: usize) -> Option<usize> {
        self.piece_of(word).map(|piece| self.pieces[piece].family)
    }

    pub fn word_at(&self, target: Target) -> Option<usize> {
        self.text.index(target.place()?)
    }

    /// The function whose entry this is.
    pub fn function_at(&self, target: Target) -> Option<usize> {
        let word = self.word_at(target)?;
        self.piece_of(word).filter(|&piece| self.pieces[piece].entry() == Some(word))
    }

    /// The target of a direct branch, unless it is no place in code and has no relocation.
    pub fn direct_target(&self, word: usize) -> Option<Target<'a>> {
        match (self.insns[word].transfer?.via, self.text.field(word)) {
            (Via::Register, _) | (Via::Jump, None) => None,
            (_, Some(field)) => Some(field.target),
            _ => Some(self.text.branch_target(word)).filter(|&it| self.word_at(it).is_some()),
        }
    }

    /// The target of a `jr` or `jalr` through a known register.
    pub fn known_target(&self, word: usize) -> Option<Target<'a>> {
        self.insns[word].transfer.filter(|transfer| transfer.via == Via::Register)?;
        let field = self.text.fields.get(self.operands[word] as usize)?;
        let is_past_import = matches!(field.target, Target::Import(_, addend) if addend != 0);
        (field.is_low() && !is_past_import).then_some(field.target)
    }

    /// The target of a branch, if it is direct or its register is known.
    pub fn target(&self, word: usize) -> Option<Target<'a>> {
        self.direct_target(word).or_else(|| self.known_target(word))
    }

    fn calls_mcount(&self, word: usize) -> bool {
        self.is(word, mark::MCOUNT) && self.target(word) == Some(MCOUNT)
    }

    /// Whether this is the tracer's call in code that no path reaches, where no register is known.
    pub fn is_dead_mcount_call(&self, word: usize) -> bool {
        if !self.is(word, mark::MCOUNT) || self.is(word, mark::REACHED) {
            return false;
        }
        let register = rs(self.text.words[word]);
        let mut before = (0..word).rev().take_while(|&it| self.is(it, mark::MCOUNT));
        let writer = before.find(|&it| self.insns[it].writes & bit(register) != 0);
        writer.and_then(|it| self.text.field(it)).is_some_and(|it| it.target == MCOUNT)
    }

    /// The register of a `jr` that is not known, and is no return.
    pub fn unknown_jump(&self, word: usize) -> Option<u32> {
        self.insns[word].transfer.filter(|it| it.via == Via::Register && !it.links)?;
        Some(rs(self.text.words[word])).filter(|&it| it != RA && self.known_target(word).is_none())
    }

    pub fn jumps_through_table(&self, word: usize) -> bool {
        self.unknown_jump(word).is_some_and(|register| register != T9)
            && self.family_of(word).is_some_and(|family| self.pieces[family].tables > 0)
    }

    /// The jump table that has a slot at `place`.
    pub fn jump_table_at(&self, place: Place) -> Option<&JumpTable> {
        let (start, table) = self.jump_tables.range(..=place).next_back()?;
        (place < start.plus(4 * table.slots)).then_some(table)
    }

    /// The registers that are read later. After a branch, these are those of the path that is
    /// taken, and after its slot those of the other path.
    pub fn live_after(&self, word: usize) -> u32 {
        self.after[word].live
    }

    pub fn live_before(&self, word: usize) -> u32 {
        self.before[word].live
    }

    /// Whether what the word writes may get anywhere but into a known branch.
    pub fn escapes(&self, word: usize) -> bool {
        let taken = if self.is(word, mark::SLOT) { self.after[word - 1].escaping } else { 0 };
        (self.after[word].escaping | taken) & self.insns[word].writes != 0
    }

    /// The places in its own function that the branch at `word` may lead to.
    fn inner_targets(&self, word: usize) -> impl Iterator<Item = usize> {
        let family = self.family_of(word);
        let is_jump = self.insns[word].transfer.is_some_and(|transfer| !transfer.links);
        let direct = self
            .target(word)
            .and_then(|target| self.word_at(target))
            .filter(|&target| is_jump && self.family_of(target) == family);
        // The paths are fixed before any register is known.
        let may_be_goto = is_jump
            && self.insns[word].transfer.is_some_and(|it| it.via == Via::Register)
            && rs(self.text.words[word]) != RA;
        let held = family.filter(|_| may_be_goto).map(|it| &self.pieces[it].held[..]);
        direct.into_iter().chain(held.unwrap_or_default().iter().copied())
    }

    fn detours_from(&self, word: usize) -> &[usize] {
        if self.is(word, mark::DETOUR) { &self.detours[&word] } else { &[] }
    }
}
