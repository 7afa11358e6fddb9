//! Compares one instruction with its copy.

use super::layout::{CopyKind, PlacedInsn, Reference, Unwind};
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::original::Operand;
use crate::x86;

impl<'a> Reader<'_, 'a> {
    /// Moves over the copy of an instruction, to which branches must lead at `landing`.
    pub fn copy_instruction(&mut self, insn: usize, landing: Place) -> Step {
        let (start, bytes) = (self.here, self.program.bytes_of(insn));
        self.program.read_operands(insn, &mut self.operands);
        let same = self.take_template(insn, bytes, Unwind::Copied(self.program.place_of(insn)));
        same.or_else(|| self.take_long_form(insn, bytes)).ok_or(match self.copy {
            _ if bytes == x86::ENDBR => Violation::LostEndbr,
            CopyKind::Base => Violation::BaseCodeChanged,
            CopyKind::Hardened => Violation::HardenedCodeChanged,
            CopyKind::Wrapper => Violation::BadWrapper,
        })?;
        self.place_instruction(insn, landing, start);
        Ok(())
    }

    /// Notes that the copy of an instruction reaches from `start` to the cursor.
    pub fn place_instruction(&mut self, insn: usize, landing: Place, start: Place) {
        self.layout.map_mut(self.copy).insns[insn] = PlacedInsn {
            landing: landing.offset as u32,
            start: start.offset as u32,
            end: self.here.offset as u32,
        };
    }

    fn take_long_form(&mut self, insn: usize, bytes: &[u8]) -> Option<()> {
        let unwind = Unwind::Inserted(self.program.place_of(insn), 0);
        if bytes == x86::NOP2 && self.program.marks[insn].jump_label {
            return self.take(x86::NOP5, unwind);
        }
        let (&[ref prefixes @ .., opcode, _], [operand]) = (bytes, &mut self.operands[..]) else {
            return None;
        };
        let opcode = x86::long_opcode(opcode).filter(|_| operand.kind == FieldKind::Relative8)?;
        operand.at = prefixes.len() + opcode.len();
        operand.kind = FieldKind::Relative32;
        self.take_template(insn, &[prefixes, &opcode, &[0; 4]].concat(), unwind)
    }

    /// Moves over bytes that equal `template` outside the fields of `self.operands`, and notes
    /// where those fields lead.
    pub fn take_template(&mut self, insn: usize, template: &[u8], unwind: Unwind) -> Option<()> {
        let actual = self.bytes.get(..template.len())?;
        let mut relocs = self.relocs_within(template.len()).iter().peekable();
        let end = self.here.plus(template.len() as i64);
        let mut compared = 0;
        for &Operand { at, kind, target, role, from_end } in &self.operands {
            (actual.get(compared..at)? == template.get(compared..at)?).then_some(())?;
            compared = at + kind.width();
            let field = self.here.offset + at as i64;
            let origin = if from_end { end.offset } else { field };
            let found = match relocs.next_if(|reloc| reloc.offset == field && reloc.kind == kind) {
                Some(reloc) => self.subject.output.target_from(reloc, origin),
                None if from_end => {
                    Target::Defined(end.plus(x86::signed(actual.get(at..compared)?)), None)
                }
                None => return None,
            };
            let (place, copy) = (self.here, self.copy);
            let reference = Reference { place, insn, copy, role, original: target, actual: found };
            self.layout.references.push(reference);
        }
        (relocs.next().is_none() && actual.get(compared..)? == template.get(compared..)?)
            .then(|| self.advance(template.len(), unwind))
    }
}
