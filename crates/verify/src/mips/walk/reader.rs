//! A cursor in the output that accepts only what it is told to expect.

use super::layout::{CopyKind, Layout, Reference, Role};
use crate::elf::{FieldKind, Target};
use crate::mips::decode::as_move;
use crate::mips::encode::{AT, bit, mov};
use crate::mips::original::Program;
use crate::mips::subject::Subject;
use crate::mips::text::Field;
use crate::{Form, Hardenings, Violation};

/// What went wrong, at a word of the output.
pub type Step<T = ()> = Result<T, (usize, Violation)>;

pub struct Reader<'s, 'a> {
    pub subject: &'s Subject<'a>,
    pub program: &'s Program<'a>,
    pub layout: &'s mut Layout<'a>,
    pub piece: usize,
    pub copy: CopyKind,
    /// What this copy must have.
    pub hardenings: Hardenings,
    pub is_got: bool,
    pub at: usize,
    pub limit: usize,
}

impl<'s, 'a> Reader<'s, 'a> {
    pub fn new(
        subject: &'s Subject<'a>,
        layout: &'s mut Layout<'a>,
        piece: usize,
        copy: CopyKind,
        at: usize,
        end: Option<usize>,
    ) -> Self {
        let section = subject.text.range(subject.text.place(at).section);
        let limit = end.or(section.map(|words| words.end)).unwrap_or(at);
        let hardenings = match (subject.form, copy) {
            (Form::Split(hardenings), CopyKind::Hardened) => hardenings,
            _ => Hardenings::default(),
        };
        let (program, is_got) = (&subject.program, subject.form == Form::Got);
        Reader { subject, program, layout, piece, copy, hardenings, is_got, at, limit }
    }

    pub fn fail<T>(&self, violation: Violation) -> Step<T> {
        Err((self.at, violation))
    }

    /// The violation for a difference from the original.
    pub fn changed(&self) -> Violation {
        match self.copy {
            CopyKind::Base if self.is_got => Violation::MovedCodeChanged,
            CopyKind::Base => Violation::BaseCodeChanged,
            CopyKind::Hardened => Violation::HardenedCodeChanged,
        }
    }

    /// The next word, and its relocation.
    pub fn next(&self) -> Option<(u32, Option<Field<'a>>)> {
        let text = &self.subject.text;
        (self.at < self.limit).then(|| (text.words[self.at], text.field(self.at).copied()))
    }

    /// A word further on, if it has no relocation. Both forms of `move` read as one.
    pub fn peek(&self, ahead: usize) -> Option<u32> {
        let (text, at) = (&self.subject.text, self.at + ahead);
        let word = (at < self.limit && text.field(at).is_none()).then(|| text.words[at])?;
        Some(as_move(word).map_or(word, |(to, from)| mov(to, from)))
    }

    /// Reads the words if they are all there.
    pub fn accept(&mut self, words: &[u32]) -> bool {
        let found = words.iter().enumerate().all(|(ahead, &word)| self.peek(ahead) == Some(word));
        self.at += if found { words.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, words: &[u32], violation: Violation) -> Step {
        match words.iter().all(|&word| self.accept(&[word])) {
            true => Ok(()),
            false => self.fail(violation),
        }
    }

    /// Reads `word` with any immediate, and returns that.
    pub fn accept_immediate(&mut self, word: u32) -> Option<i64> {
        let found = self.peek(0).filter(|found| found >> 16 == word >> 16)?;
        self.at += 1;
        Some((found as i16).into())
    }

    /// Reads a `j` or `jal`, and returns its target.
    pub fn accept_jump(&mut self, opcode: u32) -> Option<Target<'a>> {
        let (word, field) = self.next()?;
        let field =
            field.filter(|it| it.kind == FieldKind::Jump26 && word >> 26 == opcode >> 26)?;
        self.at += 1;
        Some(field.target)
    }

    /// Notes the reference in the word just read.
    pub fn refer(&mut self, role: Role, original: Target<'a>, actual: Target<'a>) {
        let (at, from) = (self.at - 1, (self.piece, self.copy));
        self.layout.references.push(Reference { at, from, role, original, actual });
    }

    /// Notes that the next word stands for this one of the original.
    pub fn stands_for(&mut self, word: usize) {
        self.layout.map_mut(self.copy).words[word] = self.at as u32;
    }

    /// Reads a word of the original as it is, but for a relocated field.
    pub fn original(&mut self, word: usize) -> Step {
        let (old, old_field) = (self.program.text.words[word], self.program.text.field(word));
        self.stands_for(word);
        match (old_field, self.next()) {
            (None, Some((new, None))) if old == new => self.at += 1,
            (Some(was), Some((new, Some(is))))
                if (old ^ new) & !was.mask() == 0
                    && (was.kind == is.kind || was.is_low() && is.is_low()) =>
            {
                self.at += 1;
                let role = if was.is_low() { Role::LowHalf } else { Role::Address };
                self.refer(role, was.target, is.target);
            }
            _ => return self.fail(self.changed()),
        }
        Ok(())
    }

    /// Inserted code is about to overwrite `$at`, while these registers are in use.
    pub fn take_at(&self, live: u32) -> Step {
        if live & bit(AT) == 0 { Ok(()) } else { self.fail(Violation::RegisterClobbered) }
    }

    /// Whether an instruction that is no branch needs code around it.
    pub fn needs_code(&self, word: usize) -> bool {
        self.stack_change(word).is_some() || self.needs_load(word)
    }

    /// Reads an instruction that is no branch, with the code around it. `live` is read after it.
    pub fn instruction(&mut self, word: usize, live: u32) -> Step {
        match self.stack_change(word) {
            Some(change) => self.stack(word, change, live),
            None if self.is_got => self.without_relocation(word, live),
            None => self.original(word),
        }
    }
}
