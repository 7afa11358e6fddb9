//! Reads a whole piece with its gate, and the routines that lead to `elfsplit.ko`.

use std::collections::HashSet;
use std::ops::Range;

use super::layout::{CopyKind, Layout, Placed};
use super::reader::{Reader, Step};
use crate::descriptor::HARDENED_TEXT;
use crate::elf::{FieldKind, Target};
use crate::mips::decode::is_break;
use crate::mips::encode::{AT, B, J, JAL, NOP, RA, SP, T9, addiu, jr, lui, mov, sw};
use crate::mips::subject::Subject;
use crate::mips::tables::{Table, Value};
use crate::report::Report;
use crate::{Check, Violation};

/// The key of each gate's jump label.
pub const BOUND: &str = "__elfsplit_bound";
/// The local symbol and the import of each [`Routine`].
pub const ROUTINES: [(&str, &str); 3] = [
    ("__elfsplit_to_gate", "__elfsplit_gate"),
    ("__elfsplit_to_call", "__elfsplit_call"),
    ("__elfsplit_to_jump", "__elfsplit_jump"),
];
const ROUTINE_WORDS: usize = 6;

#[derive(Clone, Copy)]
pub enum Routine {
    Gate,
    Call,
    Jump,
}

impl Routine {
    pub fn find_all(subject: &Subject) -> [Option<Range<usize>>; 3] {
        let section = subject.output.find(HARDENED_TEXT).filter(|_| subject.is_split());
        ROUTINES.map(|(name, _)| {
            let mut symbols = subject.output.symbols.iter();
            let place =
                symbols.find(|it| Some(it.section) == section && it.name == name)?.place()?;
            subject
                .text
                .index(place)
                .zip(subject.text.index(place.plus(4 * ROUTINE_WORDS as i64)))
                .map(|(start, end)| start..end)
        })
    }
}

/// The words of the output that have a jump label on `__elfsplit_bound`.
pub fn labels(subject: &Subject) -> HashSet<usize> {
    let output = &subject.output;
    (Table::JumpLabels.entries(output).into_iter())
        .filter(|entry| entry.value(output, 2) == Value::Pointer(Target::Import(BOUND, 0)))
        .filter_map(|entry| subject.text.index(entry.pointee(output, 0)?))
        .collect()
}

pub fn check_routines(subject: &Subject, layout: &mut Layout, report: &mut Report) {
    let text = &subject.text;
    let code = [addiu(SP, SP, -8), sw(T9, 0, SP), lui(T9), addiu(T9, T9, 0), jr(T9), NOP];
    let kinds = [None, None, Some(FieldKind::High16), Some(FieldKind::Low16), None, None];
    for (index, words) in layout.routines.iter().enumerate() {
        let import = Target::Import(ROUTINES[index].1, 0);
        let wrong = words.iter().cloned().flatten().zip(code.iter().zip(kinds)).find(
            |&(at, (&word, kind))| {
                let field =
                    text.field(at).map(|it| (it.kind == FieldKind::High16, it.mask(), it.target));
                text.words[at] != word
                    || field != kind.map(|it| (it == FieldKind::High16, 0xffff, import))
            },
        );
        if let Some((at, _)) = wrong {
            let is_gate = index == Routine::Gate as usize;
            let violation =
                if is_gate { Violation::BadGate } else { Violation::MissingCheck(Check::Pointer) };
            report.add(text.place(at), violation);
        }
    }
}

/// Reads a copy of the reader's piece. If it `is_bounded`, it must end at the reader's limit.
pub fn read_piece(reader: &mut Reader, has_gate: bool, is_bounded: bool) -> Step<Placed> {
    let (program, start) = (reader.program, reader.at);
    let piece = &program.pieces[reader.piece];
    if has_gate {
        reader.take_at(program.live_before(piece.words.start))?;
        reader.expect(&[NOP, NOP], Violation::BadGate)?;
    }
    let (mut word, mut goes_on) = (piece.words.start, true);
    while word < piece.words.end {
        reader.layout.map_mut(reader.copy).landings[word] = reader.at as u32;
        let transfer = program.insns[word].transfer;
        goes_on = !transfer.is_some_and(|it| it.always && !it.links)
            && !is_break(program.text.words[word]);
        match transfer {
            Some(transfer) => reader.branch_and_slot(word, transfer)?,
            None => reader.instruction(word, program.live_after(word))?,
        }
        word += 1 + usize::from(transfer.is_some());
    }
    let body_end = reader.at;
    if is_bounded || has_gate {
        while reader.at < body_end + piece.slack && reader.accept(&[NOP]) {}
        let may_break =
            has_gate || reader.copy == CopyKind::Hardened || reader.at + 1 == reader.limit;
        match reader.peek(0).is_some_and(is_break) && may_break {
            true => reader.at += 1,
            false if has_gate && goes_on => return reader.fail(Violation::BadGate),
            false => {}
        }
    }
    let gate = has_gate.then_some(reader.at);
    if has_gate {
        reader.gate_tail(start)?;
    }
    if is_bounded && reader.at != reader.limit {
        return reader.fail(reader.changed());
    }
    Ok(Placed { start, body_end, end: reader.at, gate })
}

impl Reader<'_, '_> {
    /// Reads a `j` or `jal` to a word of the output.
    fn jump_to(&mut self, opcode: u32, word: Option<usize>, violation: Violation) -> Step {
        let start = self.at;
        let expected = word.map(|word| Target::Defined(self.subject.text.place(word), None));
        match self.accept_jump(opcode) {
            Some(target) if Some(target) == expected => Ok(()),
            _ => Err((start, violation)),
        }
    }

    pub fn call_routine(&mut self, routine: Routine, violation: Violation) -> Step {
        let start = self.layout.routines[routine as usize].as_ref().map(|words| words.start);
        self.jump_to(JAL, start, violation)
    }

    fn gate_tail(&mut self, entry: usize) -> Step {
        const BAD: Violation = Violation::BadGate;
        self.expect(&[mov(AT, RA)], BAD)?;
        self.call_routine(Routine::Gate, BAD)?;
        self.expect(&[NOP], BAD)?;
        let back = i16::try_from(entry as i64 + 1 - self.at as i64);
        if !back.is_ok_and(|words| self.accept(&[B | u32::from(words as u16)])) {
            self.jump_to(J, Some(entry + 2), BAD)?;
        }
        self.expect(&[mov(RA, AT)], BAD)?;
        self.jump_to(J, self.layout.alternates[self.piece], BAD)?;
        self.expect(&[mov(RA, AT)], BAD)
    }
}
