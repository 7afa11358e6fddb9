//! The branches that moved code makes in another way: exits, paravirtual calls and stack probes.

use super::super::imports::{STACK_CHECK, STACK_EXHAUSTED};
use super::super::layout::{CopyKind, Reference, Unwind};
use super::super::reader::Step;
use super::super::stack_checks::{MARGIN, PUSH_PROBE, TEST_PROBE};
use super::Way;
use super::moved::Mover;
use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::{PieceKind, Program, Role, Spot};
use crate::x86::{self, Flow, INT3, RET, RETURN_THUNK, Via};

/// Whether the instruction may leave its function for good, or start it again.
pub fn is_exit(program: &Program, insn: usize) -> bool {
    let decoded = &program.insns[insn].decoded;
    match decoded.flow {
        Flow::Return => true,
        Flow::Jump | Flow::Branch => {
            let target = program.target_of(insn).and_then(Target::place);
            decoded.via.is_some() || !target.is_some_and(|to| program.stays_inside(insn, to))
        }
        _ => false,
    }
}

/// Whether it is `call *pv_ops+N(%rip)` at a place that the kernel patches.
pub fn is_paravirtual(program: &Program, insn: usize) -> bool {
    program.marks[insn].patched
        && program.bytes_of(insn).starts_with(&[0xff, 0x15])
        && matches!(program.target_of(insn), Some(Target::Import("pv_ops", _)))
}

/// Whether it is a probe of a split module, whose fault means that the stack is exhausted.
pub fn is_stack_probe(program: &Program, insn: usize) -> bool {
    let is_stub = |&fixup: &Place| match program.spot(fixup) {
        Some(Spot::In(stub, 0)) => {
            program.target_of(stub) == Some(Target::Import(STACK_EXHAUSTED, 0))
        }
        _ => false,
    };
    program.marks[insn].may_fault
        && program.side_exits.get(&insn).is_some_and(|to| to.iter().all(is_stub))
}

impl<'a> Mover<'_, '_, '_, 'a> {
    /// Moves over what comes before an exit. Says whether the exit itself has been read too.
    pub(super) fn take_exit(&mut self, insn: usize, landing: Place) -> Step<bool> {
        let program = self.reader.program;
        let decoded = &program.insns[insn].decoded;
        let returns = decoded.branches && program.target_of(insn) == Some(RETURN_THUNK);
        if self.encrypts() {
            self.check_may_decrypt(insn).map_err(Violation::BadEncryption)?;
        }
        if decoded.flow == Flow::Branch && (returns || self.encrypts()) {
            self.copy(insn, landing)?;
            let stub = self.reader.layout.references.pop().ok_or(Violation::MovedCodeChanged)?;
            self.exits.push((insn, stub.actual));
            return Ok(true);
        }
        if self.encrypts() {
            self.take_cipher(insn, decoded.via)?;
        }
        if returns {
            let start = self.reader.here;
            self.take_return(insn).ok_or(Violation::MovedCodeChanged)?;
            self.reader.place_instruction(insn, landing, start);
        }
        Ok(returns)
    }

    fn check_may_decrypt(&self, insn: usize) -> Result<(), &'static str> {
        let program = self.reader.program;
        let (decoded, marks) = (&program.insns[insn].decoded, program.marks[insn]);
        if marks.patched || marks.jump_label || self.reader.piece.kind == PieceKind::Fragment {
            Err("the kernel may replace this exit")
        } else if matches!(decoded.via, Some(Via::Memory | Via::FarPointer)) {
            Err("the function jumps through memory")
        } else if decoded.flow == Flow::Return
            && !matches!(program.bytes_of(insn), [RET] | [0xf3, RET])
        {
            Err("the return is no plain one")
        } else {
            Ok(())
        }
    }

    fn take_return(&mut self, insn: usize) -> Option<()> {
        self.reader.take(&[RET], self.unwind(insn, 0))?;
        self.reader.take(&[INT3], Unwind::Unknown)
    }

    /// Moves over the stubs that conditional exits lead to.
    pub(super) fn take_exit_stubs(&mut self) -> Step {
        let program = self.reader.program;
        if !self.exits.is_empty() {
            self.reader.take_separator().ok_or(Violation::MovedCodeChanged)?;
        }
        for (insn, stub) in std::mem::take(&mut self.exits) {
            if stub.place() != Some(self.reader.here) {
                return Err(Violation::WrongTarget);
            }
            if self.encrypts() {
                self.take_cipher(insn, program.insns[insn].decoded.via)?;
            }
            let taken = program.target_of(insn).and_then(|target| match target {
                RETURN_THUNK => self.take_return(insn),
                _ => self.take_jump_on(insn, target),
            });
            taken.ok_or(Violation::MovedCodeChanged)?;
        }
        Ok(())
    }

    fn take_jump_on(&mut self, insn: usize, original: Target<'a>) -> Option<()> {
        let place = self.reader.here;
        let actual = self.reader.take_any_jump(x86::SHORT_JMP, self.unwind(insn, 0))?;
        self.note_branch(place, insn, original, actual);
        self.reader.take(&[INT3], Unwind::Unknown)
    }

    fn note_branch(&mut self, place: Place, insn: usize, original: Target<'a>, actual: Target<'a>) {
        let (copy, role) = (CopyKind::Base, Role::Branch);
        self.reader.layout.references.push(Reference { place, insn, copy, role, original, actual });
    }

    /// `call STUB; nop`. Under an alternative, ORC may change inside the site.
    pub(super) fn take_paravirtual_call(&mut self, insn: usize, landing: Place) -> Option<()> {
        let (program, start) = (self.reader.program, self.reader.here);
        let site = program.place_of(insn);
        let stub = self.reader.take_place(&[x86::CALL], self.pic.text, Unwind::Copied(site))?;
        self.reader.take(&[0x90], Unwind::Copied(site.plus(5)))?;
        self.note(insn, start, Way::Paravirtual, program.target_of(insn)?, stub);
        self.reader.place_instruction(insn, landing, start);
        Some(())
    }

    /// The call that stands for a probe, because the kernel would not find a fixup for moved code.
    pub(super) fn take_stack_check(&mut self, insn: usize, landing: Place) -> Option<()> {
        let (bytes, start) = (self.reader.program.bytes_of(insn), self.reader.here);
        let pushes = bytes.starts_with(&PUSH_PROBE);
        let depth =
            -x86::signed(bytes.strip_prefix(if pushes { &PUSH_PROBE } else { &TEST_PROBE })?);
        // The routine adds the margin to the size that it is given.
        let size = i32::try_from((depth - MARGIN as i64).max(0)).ok()?;
        let saved = if pushes { 8 } else { 0 };
        if pushes {
            self.reader.take(x86::PUSHF, self.unwind(insn, 0))?;
        }
        self.reader.take(
            &[&[x86::PUSH_IMMEDIATE][..], &size.to_le_bytes()].concat(),
            self.unwind(insn, saved),
        )?;
        let (call, unwind) = (self.reader.here, self.unwind(insn, saved + 8));
        let stub = self.reader.take_place(&[x86::CALL], self.pic.text, unwind)?;
        self.note_branch(call, insn, Target::Import(STACK_CHECK, 0), Target::Defined(stub, None));
        self.reader.take(x86::DROP_WORD, unwind)?;
        if pushes {
            self.reader.take(x86::POPF, self.unwind(insn, saved))?;
            self.reader.take(&[0x50], self.unwind(insn, 0))?;
        }
        self.reader.place_instruction(insn, landing, start);
        Some(())
    }
}
