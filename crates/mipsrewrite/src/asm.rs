//! Reads the words of instructions, and emits those that passes insert.
//!
//! A branch and its delay slot are one [`Insn`] of two words, so nothing can come between them.

use elfmodel::code::{Flow, Insn, Label, Operand, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::constants::*;

use crate::word::{Aim, RA, Word};

/// Where a delay slot starts in its instruction.
pub(crate) const SLOT: u8 = 4;

/// The word at byte `field` of an instruction.
#[inline]
pub(crate) fn word_at(program: &Program, insn: &Insn, field: u8) -> Word {
    Word(program.object.layout().read_u32(&program.bytes(insn)[field.into()..]))
}

/// An instruction's first word and its slot. What it lacks reads as `nop`.
#[inline]
pub(crate) fn words(program: &Program, insn: &Insn) -> [Word; 2] {
    let has = |field| insn.len > field;
    [0, SLOT].map(|field| if has(field) { word_at(program, insn, field) } else { Word::NOP })
}

pub(crate) fn bytes_of(program: &Program, words: &[Word]) -> Vec<u8> {
    words.iter().flat_map(|word| program.object.layout().u32_bytes(word.0)).collect()
}

/// The flow and traits of an instruction that starts with this word.
#[inline]
pub(crate) fn classify(word: Word) -> (Flow, Traits) {
    let Some(branch) = word.branch() else {
        let flow = match word {
            Word::NOP => Flow::Nop,
            Word::ERET => Flow::Halt,
            _ if word.always_traps() => Flow::Trap,
            _ => Flow::Next,
        };
        return (flow, Traits::empty());
    };
    let flow = match (branch.aim, branch.links) {
        (Aim::Register(RA), false) => Flow::Return,
        (Aim::Register(_), false) => Flow::IndirectJump,
        (Aim::Register(_), true) => Flow::IndirectCall,
        (_, false) => Flow::Jump,
        (_, true) => Flow::Call,
    };
    let mut traits = Traits::empty();
    traits.set(Traits::CONDITIONAL, branch.is_conditional);
    traits.set(Traits::SHORT, branch.aim == Aim::Relative);
    (flow, traits)
}

/// A word, and the address that goes into it.
#[derive(Clone, Copy)]
pub(crate) struct Filled(pub Word, pub Option<Operand>);

impl From<Word> for Filled {
    fn from(word: Word) -> Self {
        Self(word, None)
    }
}

impl Filled {
    /// A word that gets a part of an address.
    pub fn with(word: Word, kind: RelocationType, target: impl Into<Target>) -> Self {
        Self(word, Some(Operand { role: Role::Address, field: 0, kind, target: target.into() }))
    }

    /// A direct branch.
    pub fn branch(word: Word, target: impl Into<Target>) -> Self {
        let is_relative = word.branch().is_some_and(|branch| branch.aim == Aim::Relative);
        let kind = if is_relative { R_MIPS_PC16 } else { R_MIPS_26 };
        Self(word, Some(Operand { role: Role::Branch, field: 0, kind, target: target.into() }))
    }

    /// The word at byte `field` of an instruction.
    pub fn of(program: &Program, insn: &Insn, field: u8) -> Self {
        let is_there = |operand: &&Operand| {
            operand.field == field && !matches!(operand.role, Role::JumpLabel | Role::Detour)
        };
        Self(word_at(program, insn, field), program.operands(insn).iter().find(is_there).copied())
    }
}

/// The bytes and operands of words that follow one another.
pub(crate) fn assemble(program: &Program, words: &[Filled]) -> (Vec<u8>, Vec<Operand>) {
    let placed = |(field, filled): (u8, &Filled)| Some(Operand { field, ..filled.1? });
    let operands = (0..).step_by(4).zip(words).filter_map(placed).collect();
    (bytes_of(program, &words.iter().map(|filled| filled.0).collect::<Vec<_>>()), operands)
}

/// Gives the instruction at `index` other words. It keeps its entries, and is no longer short.
pub(crate) fn replace_words(program: &mut Program, piece: PieceId, index: usize, words: &[Filled]) {
    let mut insn = program[piece].body[index];
    let (bytes, operands) = assemble(program, words);
    program.recode(&mut insn, &bytes, &operands);
    program[piece].body[index] = insn;
}

/// A run of new instructions for one piece.
pub(crate) struct Asm<'p, 'a> {
    pub program: &'p mut Program<'a>,
    piece: PieceId,
    code: Vec<Insn>,
}

impl<'p, 'a> Asm<'p, 'a> {
    pub fn new(program: &'p mut Program<'a>, piece: PieceId) -> Self {
        Self { program, piece, code: Vec::new() }
    }

    pub fn finish(self) -> Vec<Insn> {
        self.code
    }

    /// One instruction of these words.
    pub fn emit(&mut self, words: &[Filled]) -> &mut Insn {
        let (bytes, operands) = assemble(self.program, words);
        let (flow, traits) = classify(words[0].0);
        let mut insn = self.program.new_insn(self.piece, flow, &bytes, &operands);
        insn.traits = traits;
        self.push(insn)
    }

    pub fn push(&mut self, insn: Insn) -> &mut Insn {
        self.code.push(insn);
        self.code.last_mut().expect("just pushed")
    }

    /// Instructions that are no branches, and have no address in them.
    pub fn plain(&mut self, words: &[Word]) {
        for &word in words {
            self.emit(&[word.into()]);
        }
    }

    pub fn branch(&mut self, word: Word, target: impl Into<Target>, slot: impl Into<Filled>) {
        self.emit(&[Filled::branch(word, target), slot.into()]);
    }

    /// A label that [`Self::bind`] places later.
    pub fn new_label(&mut self) -> Label {
        self.program.new_label(self.piece)
    }

    /// Places a label at the next instruction.
    pub fn bind(&mut self, label: Label) {
        let mut mark = self.program.new_insn(self.piece, Flow::Nop, &[], &[]);
        (mark.label, mark.traits) = (label, Traits::TARGET);
        self.push(mark);
    }

    /// A new label at the next instruction, which is never the first of the run.
    pub fn here(&mut self) -> Label {
        if self.code.is_empty() {
            // This takes over the label of the instruction that the run comes before.
            let empty = self.program.new_insn(self.piece, Flow::Nop, &[], &[]);
            self.push(empty);
        }
        let label = self.new_label();
        self.bind(label);
        label
    }

    /// Four bytes of data, which hold an address if `target` is given.
    pub fn data(&mut self, value: u32, target: Option<Target>) -> Label {
        let operand = target.and_then(|target| Filled::with(Word(value), R_MIPS_32, target).1);
        let insn = self.emit(&[Filled(Word(value), operand)]);
        (insn.flow, insn.traits) = (Flow::Raw, Traits::empty());
        insn.label
    }
}
