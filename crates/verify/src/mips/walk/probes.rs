//! Reads the probes of an instrumented file.

use super::reader::{Reader, Step};
use super::routines::Routine;
use crate::Violation;
use crate::elf::{FieldKind, Place};
use crate::mips::decode::rt;
use crate::mips::encode::{AT, RA, SP, addiu, lui, lw, sw};
use crate::mips::text::Field;
use crate::probe_table::{KERNEL, Record};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stand {
    /// At the entry of a function.
    Entry,
    /// Before a branch.
    Before,
}

pub struct Probe {
    pub place: Place,
    pub stand: Stand,
    /// The original's word that follows it.
    pub word: usize,
    /// The register that it passes as the target.
    pub pushed: Option<u32>,
    pub record: Record,
}

impl<'a> Reader<'_, 'a> {
    /// Reads a probe before the original's word, if one of that kind is there.
    pub fn probe(&mut self, word: usize, stand: Stand) -> Step {
        const BAD: Violation = Violation::BadProbe;
        let Some(table) = &self.subject.probe_table else { return Ok(()) };
        let (text, start) = (&self.subject.text, self.at);
        let pushed = self.peek(2).filter(|&it| it == sw(rt(it), 4, SP)).map(rt);
        // A prologue may begin as a probe does, but it does not name the table.
        let high = start + 2 + usize::from(pushed.is_some());
        let field = (high < self.limit && self.peek(0) == Some(addiu(SP, SP, -8)))
            .then(|| text.field(high));
        let Some((field, place)) = field.flatten().and_then(|it| Some((*it, it.target.place()?)))
        else {
            return Ok(());
        };
        if place.section != table.section || self.peek(1) != Some(sw(RA, 0, SP)) {
            return Ok(());
        }
        let Some(record) = table.record_at(place.offset) else {
            return self.fail(Violation::WrongRecord("it is none of the table's"));
        };
        if stand == Stand::Entry && record.caller != KERNEL {
            return Ok(());
        }
        self.take_at(self.program.live_before(word))?;
        self.at = high;
        self.half(lui(AT), |it| it.kind == FieldKind::High16)?;
        self.call_routine(Routine::Probe)?;
        self.half(addiu(AT, AT, 0), |it| {
            it.is_low() && it.symbol == field.symbol && it.addend as i16 == field.addend as i16
        })?;
        self.expect(&[lw(RA, 0, SP), addiu(SP, SP, 8)], BAD)?;
        self.layout.probes.push(Probe { place: text.place(start), stand, word, pushed, record });
        Ok(())
    }

    /// Reads an instruction that holds half of the record's address.
    fn half(&mut self, raw: u32, is_right: impl Fn(Field<'a>) -> bool) -> Step {
        if !self
            .next()
            .is_some_and(|(word, field)| word >> 16 == raw >> 16 && field.is_some_and(&is_right))
        {
            return self.fail(Violation::BadProbe);
        }
        self.at += 1;
        Ok(())
    }
}
