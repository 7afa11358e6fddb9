//! The local routines that lead to `elfsplit.ko`.

use std::ops::Range;

use super::layout::Layout;
use super::reader::{Reader, Step};
use crate::descriptor::HARDENED_TEXT;
use crate::elf::{FieldKind, Target};
use crate::mips::encode::{JAL, NOP, SP, T9, addiu, jr, lui, sw};
use crate::mips::subject::{PROBE_TEXT, Subject};
use crate::report::Report;
use crate::{Check, Violation};

const CODE: [u32; 6] = [addiu(SP, SP, -8), sw(T9, 0, SP), lui(T9), addiu(T9, T9, 0), jr(T9), NOP];
/// The words that hold the two halves of the import.
const HIGH: usize = 2;
const LOW: usize = 3;

#[derive(Clone, Copy)]
pub enum Routine {
    Gate,
    Call,
    Jump,
    Probe,
}

impl Routine {
    pub const ALL: [Routine; 4] = [Routine::Gate, Routine::Call, Routine::Jump, Routine::Probe];

    pub fn symbol(self) -> &'static str {
        ["__elfsplit_to_gate", "__elfsplit_to_call", "__elfsplit_to_jump", "__elfsplit_to_probe"]
            [self as usize]
    }

    pub fn import(self) -> &'static str {
        ["__elfsplit_gate", "__elfsplit_call", "__elfsplit_jump", "__elfsplit_probe"][self as usize]
    }

    /// The name of its section, if the file's form has the routine.
    pub fn section(self, subject: &Subject) -> Option<&'static str> {
        match self {
            Routine::Probe => subject.probe_table.as_ref().map(|_| PROBE_TEXT),
            _ => subject.is_split().then_some(HARDENED_TEXT),
        }
    }

    /// Its words in the output.
    pub fn find(self, subject: &Subject) -> Option<Range<usize>> {
        let section = subject.output.find(self.section(subject)?)?;
        let mut symbols = subject.output.symbols.iter();
        let place =
            symbols.find(|it| it.section == section && it.name == self.symbol())?.place()?;
        Some(subject.text.index(place)?..subject.text.index(place.plus(4 * CODE.len() as i64))?)
    }

    fn violation(self) -> Violation {
        match self {
            Routine::Gate => Violation::BadGate,
            Routine::Call | Routine::Jump => Violation::MissingCheck(Check::Pointer),
            Routine::Probe => Violation::BadProbe,
        }
    }
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let text = &subject.text;
    for (routine, words) in Routine::ALL.into_iter().zip(&layout.routines) {
        let Some(words) = words else { continue };
        let is_right = |at: usize| {
            let is_import = |target| target == Target::Import(routine.import(), 0);
            text.words[at] == CODE[at - words.start]
                && match (at - words.start, text.field(at)) {
                    (HIGH, it) => {
                        it.is_some_and(|it| it.kind == FieldKind::High16 && is_import(it.target))
                    }
                    (LOW, it) => it.is_some_and(|it| it.is_low() && is_import(it.target)),
                    (_, it) => it.is_none(),
                }
        };
        if let Some(at) = words.clone().find(|&at| !is_right(at)) {
            report.add(text.place(at), routine.violation());
        }
    }
}

impl Reader<'_, '_> {
    /// Reads a `jal` to the routine.
    pub fn call_routine(&mut self, routine: Routine) -> Step {
        let start = self.layout.routines[routine as usize].as_ref().map(|words| words.start);
        self.jump_to(JAL, start, routine.violation())
    }
}
