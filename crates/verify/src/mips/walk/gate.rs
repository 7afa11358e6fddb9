//! Reads a whole piece with its gate.

use std::collections::HashSet;

use super::layout::{CopyKind, Placed};
use super::probes::Stand;
use super::reader::{Reader, Step};
use super::routines::Routine;

use crate::elf::Target;
use crate::mips::decode::{is_break, is_trap};
use crate::mips::encode::{AT, B, J, NOP, RA, mov};
use crate::mips::subject::Subject;
use crate::mips::tables::{Table, Value};

use crate::Violation;

/// The key of each gate's jump label.
pub const BOUND: &str = "__elfsplit_bound";
/// The words of the output that have a jump label on `__elfsplit_bound`.
pub fn labels(subject: &Subject) -> HashSet<usize> {
    let output = &subject.output;
    (Table::JumpLabels.entries(output).into_iter())
        .filter(|entry| entry.value(output, 2) == Value::Pointer(Target::Import(BOUND, 0)))
        .filter_map(|entry| subject.text.index(entry.pointee(output, 0)?))
        .collect()
}

/// Reads a copy of the reader's piece. If it `is_bounded`, it must end at the reader's limit.
pub fn read_piece(reader: &mut Reader, has_gate: bool, is_bounded: bool) -> Step<Placed> {
    let (program, start) = (reader.program, reader.at);
    let piece = &program.pieces[reader.piece];
    if has_gate {
        reader.take_at(program.live_before(piece.words.start))?;
        reader.expect(&[NOP, NOP], Violation::BadGate)?;
    }
    reader.probe(piece.words.start, Stand::Entry)?;
    let (mut word, mut goes_on) = (piece.words.start, true);
    while word < piece.words.end {
        reader.layout.map_mut(reader.copy).landings[word] = reader.at as u32;
        reader.probe(word, Stand::Before)?;
        let transfer = program.insns[word].transfer;
        goes_on = !transfer.is_some_and(|it| it.always && !it.links)
            && !is_trap(program.text.words[word]);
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
    pub fn jump_to(&mut self, opcode: u32, word: Option<usize>, violation: Violation) -> Step {
        let start = self.at;
        let expected = word.map(|word| Target::Defined(self.subject.text.place(word), None));
        match self.accept_jump(opcode) {
            Some(target) if Some(target) == expected => Ok(()),
            _ => Err((start, violation)),
        }
    }

    fn gate_tail(&mut self, entry: usize) -> Step {
        const BAD: Violation = Violation::BadGate;
        self.expect(&[mov(AT, RA)], BAD)?;
        self.call_routine(Routine::Gate)?;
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
