//! Reads a piece of an instrumented file: its instructions, the probes between them, and its stubs.
//!
//! This accepts a well-formed probe between any two instructions, and notes what it stands for.
//! `checks::probes` decides whether it may.

use std::collections::HashMap;

use super::imports;
use super::layout::Unwind;
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::original::Role;
use crate::probe_table::{KERNEL, ProbeTable, Record, flag};
use crate::x86::{self, Flow, Via};

const PUSH_IMMEDIATE_BYTES: usize = 5;
const PUSH_REGISTER: u8 = 0x50;
const REX_B: u8 = 0x41;
const OPERAND_SIZE: u8 = 0x66;
/// `lea N(%rsp), %rsp`, without N.
const RELEASE: [u8; 4] = [0x48, 0x8d, 0x64, 0x24];

/// How a probe relates to its instruction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Stand {
    /// Before it, and run only by who comes through the function's entry.
    Entry,
    /// Before it, and run by every branch to it.
    Before,
    /// After it, and skipped by a branch to the next.
    After,
    /// In a stub, to which this conditional jump leads.
    Stub,
}

/// A probe that counts.
pub struct CountingProbe {
    pub place: Place,
    pub stand: Stand,
    pub insn: usize,
    pub record: Record,
    pub pushes_target: bool,
}

impl<'a> Reader<'_, 'a> {
    /// Reads the piece, and gives the end of the code before its stubs.
    pub fn read_instrumented(&mut self, table: &ProbeTable) -> Step<Place> {
        let first_reference = self.layout.references.len();
        for insn in self.piece.insns.clone() {
            let before = self.here;
            if let Some(record) = self.peek_record(table, 0)?
                && record.caller == KERNEL
                && record.flags & flag::RESULT == 0
            {
                self.take_counting_probe(Stand::Entry, insn, record, None)?;
            }
            let landing = if insn == self.piece.entry_insn { before } else { self.here };
            self.take_probe_before(table, insn)?;
            self.copy_instruction(insn, landing)?;
            if self.program.insns[insn].decoded.flow == Flow::Call
                && let Some(record) = self.peek_record(table, 0)?
                && record.flags & (flag::RESULT | flag::RETURN_ADDRESS) == flag::RESULT
            {
                self.take_counting_probe(Stand::After, insn, record, None)?;
            }
        }
        let code_end = self.here;
        self.take_probe_stubs(table, first_reference)?;
        Ok(code_end)
    }

    /// The record that is pushed `ahead` bytes from the cursor. The original cannot name the table,
    /// so such a push is always a probe's.
    fn peek_record(&self, table: &ProbeTable, ahead: usize) -> Step<Option<Record>> {
        if self.bytes.get(ahead) != Some(&x86::PUSH_IMMEDIATE) {
            return Ok(None);
        }
        let Some(reloc) = self.relocs_within(ahead + PUSH_IMMEDIATE_BYTES).last() else {
            return Ok(None);
        };
        match self.subject.output.target(reloc) {
            Target::Defined(place, None)
                if place.section == table.section
                    && reloc.offset == self.here.offset + ahead as i64 + 1 =>
            {
                let record = table.record_at(place.offset);
                let record = record.filter(|_| reloc.kind == FieldKind::Absolute32Signed);
                record.map(Some).ok_or(Violation::WrongRecord("it is no record of the table"))
            }
            _ => Ok(None),
        }
    }

    fn take_probe_before(&mut self, table: &ProbeTable, insn: usize) -> Step {
        if let Some(record) = self.peek_record(table, 0)? {
            return self.take_counting_probe(Stand::Before, insn, record, None);
        }
        if let Some(push) = self.push_of_target(insn)
            // In a branch without a probe, these would be the bytes of what follows.
            && !self.bytes.starts_with(self.program.bytes_of(insn))
            && let Some(record) = self.peek_record(table, push.len())?
        {
            return self.take_counting_probe(Stand::Before, insn, record, Some(&push));
        }
        Ok(())
    }

    /// The instruction that pushes where an indirect branch is about to go.
    fn push_of_target(&self, insn: usize) -> Option<Vec<u8>> {
        match self.program.insns[insn].decoded.via? {
            Via::Register(register @ ..8) => Some(vec![PUSH_REGISTER + register]),
            Via::Register(register) => Some(vec![REX_B, PUSH_REGISTER + register - 8]),
            Via::Memory => {
                let branch = self.program.encoding_of(insn)?;
                let mut push = self.program.bytes_of(insn).to_vec();
                *push.get_mut(branch.tail_at)? = branch.modrm()? & 0xc7 | 6 << 3;
                // That prefix would make it push two bytes.
                (!branch.prefixes.contains(&OPERAND_SIZE)).then_some(push)
            }
            Via::FarPointer => None,
        }
    }

    /// Moves over a probe, whose push of `record` the caller has seen.
    fn take_counting_probe(
        &mut self,
        stand: Stand,
        insn: usize,
        record: Record,
        push: Option<&[u8]>,
    ) -> Step {
        let (place, like) = (self.here, self.program.place_of(insn));
        let mut pushed = 0;
        if let Some(push) = push {
            self.operands.clear();
            if self.program.insns[insn].decoded.via == Some(Via::Memory) {
                self.program.read_operands(insn, &mut self.operands);
            }
            self.take_template(insn, push, Unwind::Inserted(like, 0)).ok_or(Violation::BadProbe)?;
            pushed += 8;
        }
        if self.relocs_within(PUSH_IMMEDIATE_BYTES).len() != 1 {
            return Err(Violation::BadProbe);
        }
        self.advance(PUSH_IMMEDIATE_BYTES, Unwind::Inserted(like, pushed));
        pushed += 8;
        let unwind = Unwind::Inserted(like, pushed);
        (self.take_call(imports::PROBE, unwind))
            .and_then(|()| self.take(&[&RELEASE[..], &[pushed]].concat(), unwind))
            .ok_or(Violation::BadProbe)?;
        let probe = CountingProbe { place, stand, insn, record, pushes_target: push.is_some() };
        self.layout.counting_probes.push(probe);
        Ok(())
    }

    /// Moves over the stubs. The target of each then stands in for that of its conditional jump.
    fn take_probe_stubs(&mut self, table: &ProbeTable, first_reference: usize) -> Step {
        let mut jumps: HashMap<Place, usize> = (self.layout.references.iter().enumerate())
            .skip(first_reference)
            .filter(|(_, it)| it.role == Role::Branch)
            .filter(|(_, it)| self.program.insns[it.insn].decoded.flow == Flow::Branch)
            .filter_map(|(index, it)| Some((it.actual.place()?, index)))
            .filter(|&(target, _)| target >= self.here)
            .collect();
        let fence = usize::from(self.bytes.first() == Some(&x86::INT3));
        if !jumps.contains_key(&self.here.plus(fence as i64))
            || self.peek_record(table, fence)?.is_none_or(|record| record.caller == KERNEL)
        {
            return Ok(());
        }
        self.take_separator().ok_or(Violation::BadProbe)?;
        while let Some(reference) = jumps.remove(&self.here)
            && let Some(record) = self.peek_record(table, 0)?
        {
            let insn = self.layout.references[reference].insn;
            self.take_counting_probe(Stand::Stub, insn, record, None)?;
            let unwind = Unwind::Inserted(self.program.place_of(insn), 0);
            let target = self.take_any_jump(x86::SHORT_JMP, unwind).ok_or(Violation::BadProbe)?;
            self.layout.references[reference].actual = target;
        }
        Ok(())
    }
}
