//! Reads a gate: the jump label at a function's entry, and its tail after the function.

use super::imports;
use super::layout::Unwind;
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::subject::Subject;
use crate::tables::{KEY_FIELD, Table};
use crate::x86::{self, JE, JNE, SHORT_JMP};

/// `cmpb $0, %gs:…(%rip)`, before and after its field.
const COMPARE_CONTEXT: (&[u8], &[u8]) = (&[0x65, 0x80, 0x3d], &[0]);

/// A jump label on `__elfsplit_bound`.
#[derive(Clone, Copy)]
pub struct Gate {
    nop: Place,
    tail: Option<Place>,
}

impl Gate {
    /// The gates that `__jump_table` claims, in the order of their places.
    pub fn all(subject: &Subject) -> Vec<Gate> {
        let output = &subject.output;
        let mut gates: Vec<_> = (subject.output_tables.of(Table::JumpLabels).iter())
            .filter(|entry| {
                // Bit 0 of the key would invert the branch. The kernel overwrites bit 1.
                let key = entry.field(output, KEY_FIELD, FieldKind::Relative64);
                matches!(key, Some(Target::Import(imports::BOUND, 0 | 2)))
            })
            .map(|entry| Gate { nop: entry.site, tail: entry.destination(output) })
            .collect();
        gates.sort_by_key(|gate| gate.nop);
        gates
    }
}

impl Reader<'_, '_> {
    /// Moves over the NOP of a gate, if there is one at the cursor.
    pub fn take_gate_nop(&mut self, gates: &[Gate], body: usize) -> Step<Option<Gate>> {
        let Ok(found) = gates.binary_search_by_key(&self.here, |gate| gate.nop) else {
            return Ok(None);
        };
        let unwind = Unwind::Inserted(self.program.place_of(body), 0);
        (self.take(x86::NOP2, unwind).or_else(|| self.take(x86::NOP5, unwind)))
            .ok_or(Violation::BadGate)?;
        self.layout.gates[self.index] = Some(gates[found].nop);
        Ok(Some(gates[found]))
    }

    /// Moves over the tail, which goes back to `resume`, the copy of the instruction `body`.
    pub fn take_gate_tail(
        &mut self,
        gate: Gate,
        resume: Place,
        body: usize,
        traced: bool,
    ) -> Option<()> {
        self.take_separator()?;
        let tail = gate.tail.filter(|&tail| tail == self.here)?;
        let like = self.program.place_of(body);
        let (plain, pushed) = (Unwind::Inserted(like, 0), Unwind::Inserted(like, 8));
        let hardened = self.layout.hardened_entries[self.index]?;
        if self.take(x86::PUSHF, plain).is_some() {
            self.take_call(imports::GATE_PUSHED, pushed)?;
            let chosen = self.take_jump(JNE, pushed)?;
            self.take(x86::POPF, pushed)?;
            self.take_jump_to(SHORT_JMP, resume, plain)?;
            (chosen == self.here).then_some(())?;
            self.take(x86::POPF, pushed)?;
            return self.take_jump_to(SHORT_JMP, hardened, plain);
        }
        if !traced {
            self.layout.flag_writes.push((tail, body));
        }
        self.take_import(COMPARE_CONTEXT.0, imports::CONTEXT, COMPARE_CONTEXT.1, plain)?;
        self.take_jump_to(JE, resume, plain)?;
        self.take_call(imports::GATE, plain)?;
        self.take_jump_to(JNE, hardened, plain)?;
        self.take_jump_to(SHORT_JMP, resume, plain)
    }
}
