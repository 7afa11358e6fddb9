//! Reads the check before each indirect branch.

use super::imports;
use super::layout::Unwind;
use super::reader::{Reader, Step};
use crate::elf::{Place, Target};
use crate::x86::{self, Flow, Via};
use crate::{Check, Violation};

const MISSING: Violation = Violation::MissingCheck(Check::Pointer);
const NOTRACK: u8 = 0x3e;
const CALL_R11: &[u8] = &[0x41, 0xff, 0xd3];
const JMP_R11: &[u8] = &[0x41, 0xff, 0xe3];

impl Reader<'_, '_> {
    /// Moves over the copy of an instruction, and its check if it is an indirect branch.
    pub fn copy_checked_branch(&mut self, insn: usize, landing: Place) -> Step {
        let decoded = &self.program.insns[insn].decoded;
        match decoded.via.filter(|_| self.subject.hardenings().fptr && !self.is_exempt(insn)) {
            None => {}
            Some(Via::FarPointer) => return Err(Violation::MustBeLeftAlone("it has a far branch")),
            Some(_) if decoded.flow == Flow::Branch => {
                return Err(Violation::MustBeLeftAlone("it has a conditional indirect jump"));
            }
            Some(Via::Register(register)) => {
                self.take_pointer_check(insn, register).ok_or(MISSING)?
            }
            Some(Via::Memory) => return self.take_branch_through_r11(insn, landing).ok_or(MISSING),
        }
        self.copy_instruction(insn, landing)
    }

    /// Whether this is a jump through a jump table, or a call that the loader makes direct.
    fn is_exempt(&self, insn: usize) -> bool {
        let decoded = &self.program.insns[insn].decoded;
        let paravirt = decoded.flow == Flow::Call
            && decoded.via == Some(Via::Memory)
            && decoded.relative.is_some()
            && self.program.marks[insn].patched
            && matches!(self.program.target_of(insn), Some(Target::Import(..)));
        paravirt || self.program.jump_tables.jumps.contains(&insn)
    }

    fn take_pointer_check(&mut self, insn: usize, register: u8) -> Option<()> {
        let routine = [imports::CHECK, x86::REGISTERS[usize::from(register)]].concat();
        let like = self.program.place_of(insn);
        if self.take(x86::PUSHF, Unwind::Inserted(like, 0)).is_some() {
            self.take_call(&routine, Unwind::Inserted(like, 8))?;
            self.take(x86::POPF, Unwind::Inserted(like, 8))?;
        } else {
            self.layout.flag_writes.push((self.here, insn));
            self.take_call(&routine, Unwind::Inserted(like, 0))?;
        }
        self.layout.checks += 1;
        Some(())
    }

    /// Moves over `mov MEM, %r11`, the check, and the branch through `%r11`. The target is read
    /// once, so nothing can change it after the check.
    fn take_branch_through_r11(&mut self, insn: usize, landing: Place) -> Option<()> {
        let branch = self.program.encoding_of(insn)?;
        let (start, unwind) = (self.here, Unwind::Inserted(self.program.place_of(insn), 0));
        self.take_load_of_target(insn)?;
        self.take_pointer_check(insn, x86::R11)?;
        if branch.prefixes.contains(&NOTRACK) {
            self.take(&[NOTRACK], unwind)?;
        }
        let is_call = self.program.insns[insn].decoded.flow == Flow::Call;
        self.take(if is_call { CALL_R11 } else { JMP_R11 }, unwind)?;
        self.place_instruction(insn, landing, start);
        Some(())
    }

    /// Moves over `mov MEM, %r11`, with the operand of a branch through memory.
    pub(super) fn take_load_of_target(&mut self, insn: usize) -> Option<()> {
        let branch = self.program.encoding_of(insn)?;
        let mut load: Vec<u8> = branch.prefixes.to_vec();
        load.retain(|prefix| matches!(prefix, 0x64 | 0x65 | 0x67));
        load.extend([0x4c | branch.rex & 3, 0x8b]);
        self.program.read_operands(insn, &mut self.operands);
        for operand in &mut self.operands {
            operand.at = (operand.at + load.len()).checked_sub(branch.tail_at)?;
        }
        load.push(branch.modrm()? & 0xc7 | (x86::R11 & 7) << 3);
        load.extend(&branch.tail[1..]);
        self.take_template(insn, &load, Unwind::Inserted(self.program.place_of(insn), 0))
    }
}
