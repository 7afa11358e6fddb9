//! Reads the checks that come before the stack grows, and the stubs of their probes.

use super::imports;
use super::layout::{StackProbe, Unwind};
use super::reader::{Reader, Step};
use crate::elf::Place;
use crate::x86::{self, Flow, StackEffect};
use crate::{Check, Violation};

const PAGE: u64 = 4096;
/// The bytes that a check leaves for pushes, calls and interrupts.
pub(super) const MARGIN: u64 = 3072;
/// `test %eax, …(%rsp)` and `push …(%rsp)`, before their displacement.
pub(super) const TEST_PROBE: [u8; 3] = [0x85, 0x84, 0x24];
pub(super) const PUSH_PROBE: [u8; 3] = [0xff, 0xb4, 0x24];
const PUSH_ZERO: &[u8] = &[0x6a, 0x00];
const MISSING: Violation = Violation::MissingCheck(Check::Stack);

impl Reader<'_, '_> {
    /// Moves over the check of the prologue that starts at `body`, and gives the prologue's end.
    pub fn take_entry_check(&mut self, body: usize, traced: bool) -> Step<usize> {
        let (end, bytes) = self.prologue(body);
        if self.subject.hardenings().stack_check {
            self.take_probes(body, bytes, traced).ok_or(MISSING)?;
        }
        Ok(end)
    }

    /// The end of the straight code that only takes stack, and how many bytes it takes.
    fn prologue(&self, body: usize) -> (usize, u64) {
        let mut bytes = 0;
        for insn in body..self.piece.insns.end {
            let (decoded, marks) = (&self.program.insns[insn].decoded, self.program.marks[insn]);
            // A branch to the function's first instruction passes the entry check.
            let entered = marks.target && insn != self.piece.entry_insn;
            let straight = decoded.flow == Flow::Next;
            if !straight || entered || marks.patched || marks.jump_label || marks.may_fault {
                return (insn, bytes);
            }
            bytes += match decoded.stack {
                StackEffect::None => 0,
                StackEffect::Push => 8,
                StackEffect::Grow(size) | StackEffect::Align(size) => size.into(),
                _ => return (insn, bytes),
            };
        }
        (self.piece.insns.end, bytes)
    }

    /// Moves over the check that an instruction after the prologue needs.
    pub fn take_stack_check(&mut self, insn: usize) -> Step {
        let hardenings = self.subject.hardenings();
        match self.program.insns[insn].decoded.stack {
            StackEffect::Grow(size) | StackEffect::Align(size) if hardenings.stack_check => {
                self.take_probes(insn, size.into(), false).ok_or(MISSING)
            }
            StackEffect::GrowBy(register) if hardenings.stack_check => {
                let like = self.program.place_of(insn);
                self.take_call_with(imports::STACK_CHECK, register, like).ok_or(MISSING)
            }
            StackEffect::Move(register) if self.program.releases(insn, Some(register)) => Ok(()),
            StackEffect::Move(register) if hardenings.stack_check => {
                self.take_loop(insn, register, true).ok_or(MISSING)
            }
            StackEffect::Move(register) if hardenings.stack_clear => self
                .take_loop(insn, register, false)
                .ok_or(Violation::MissingCheck(Check::Clearing)),
            StackEffect::Load(base) if self.program.releases(insn, base) => Ok(()),
            StackEffect::Load(_) | StackEffect::Unknown
                if hardenings.stack_check || hardenings.stack_clear =>
            {
                Err(Violation::MustBeLeftAlone("it writes %rsp in a way that has no check"))
            }
            _ => Ok(()),
        }
    }

    /// Moves over the probes for `bytes`, one on each page so that none skips the guard page.
    fn take_probes(&mut self, insn: usize, bytes: u64, flags_dead: bool) -> Option<()> {
        let reach = bytes + MARGIN;
        for depth in (PAGE..reach).step_by(PAGE as usize).chain([reach]) {
            let place = self.here;
            let like = self.program.place_of(insn);
            if self.take_probe(TEST_PROBE, depth, Unwind::Inserted(like, 0)).is_none() {
                self.take_probe(PUSH_PROBE, depth, Unwind::Inserted(like, 0))?;
                self.take(x86::DROP_WORD, Unwind::Inserted(like, 8))?;
            } else if !flags_dead {
                self.layout.flag_writes.push((place, insn));
            }
        }
        self.layout.checks += 1;
        Some(())
    }

    fn take_probe(&mut self, [a, b, c]: [u8; 3], depth: u64, unwind: Unwind) -> Option<()> {
        let [d, e, f, g] = (-i32::try_from(depth).ok()?).to_le_bytes();
        let place = self.here;
        self.take(&[a, b, c, d, e, f, g], unwind)?;
        self.layout.stack_probes.push(StackProbe { place, stubs: place..place });
        Some(())
    }

    /// Moves over `push %register; call routine; lea 8(%rsp), %rsp`.
    pub fn take_call_with(&mut self, routine: &str, register: u8, like: Place) -> Option<()> {
        let push = [0x41, 0x50 | register & 7];
        self.take(&push[usize::from(register < 8)..], Unwind::Inserted(like, 0))?;
        self.take_call(routine, Unwind::Inserted(like, 8))?;
        self.take(x86::DROP_WORD, Unwind::Inserted(like, 8))?;
        self.layout.checks += 1;
        Some(())
    }

    /// Moves over the loop that pushes zeros until `%rsp` is down to `register`.
    fn take_loop(&mut self, insn: usize, register: u8, probed: bool) -> Option<()> {
        let top = self.here;
        let unwind = Unwind::Drifting(self.program.place_of(insn));
        self.layout.flag_writes.push((top, insn));
        let compare = [0x48 | register >> 3 << 2, 0x39, 0xc0 | (register & 7) << 3 | x86::RSP];
        self.take(&compare, unwind)?;
        let done = self.take_jump(x86::JBE, unwind)?;
        if probed {
            self.take_probe(TEST_PROBE, MARGIN, unwind)?;
        }
        self.take(PUSH_ZERO, unwind)?;
        self.take_jump_to(x86::SHORT_JMP, top, unwind)?;
        self.layout.checks += 1;
        (done == self.here).then_some(())
    }

    /// Moves over the stubs of the piece's probes, which start at `first_probe`.
    pub fn take_stubs(&mut self, first_probe: usize) -> Step {
        if first_probe == self.layout.stack_probes.len() {
            return Ok(());
        }
        self.take_separator().ok_or(MISSING)?;
        let start = self.here;
        while self.take_call(imports::STACK_EXHAUSTED, Unwind::Unknown).is_some() {
            // objtool does not know that the call never returns.
            if self.subject.is_unfinished() {
                self.take(&[0x0f, 0x0b], Unwind::Unknown).ok_or(MISSING)?;
            }
        }
        if self.here == start {
            return Err(MISSING);
        }
        for probe in &mut self.layout.stack_probes[first_probe..] {
            probe.stubs = start..self.here;
        }
        self.take(&[x86::INT3], Unwind::Unknown).ok_or(MISSING)
    }
}
