//! Compares an instruction that had an address with what moved code does in its place.
//!
//! All that is inserted is `push`, `pop`, `mov`, `lea` and `xchg`, so the flags are kept.

use super::super::layout::Unwind;
use super::super::reader::Step;
use super::moved::Mover;
use super::{Way, is_replacement};
use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::original::Operand;
use crate::x86::{Encoding, Flow, Operation, RBP, RSP, StackEffect, map};

const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
const LOAD: u8 = 0x8b;
const LEA: u8 = 0x8d;

/// An instruction with a memory operand, and its addresses.
struct Access<'a> {
    operation: Operation<'a>,
    /// The address in the memory operand.
    memory: Option<Target<'a>>,
    /// The address that is the immediate.
    value: Option<Target<'a>>,
}

/// Whether the processor takes the whole address from the field, or 32 bits where it uses no more.
fn holds_address(operand: &Operand, wide: bool) -> bool {
    match operand.kind {
        FieldKind::Absolute64 | FieldKind::Absolute32Signed => true,
        FieldKind::Absolute32 => !wide,
        _ => operand.from_end,
    }
}

/// An instruction on a register and `X(%rip)`, without its field.
fn with_rip(wide: bool, opcode: u8, register: u8) -> Vec<u8> {
    let rex = 0x40 | u8::from(wide) << 3 | (register >> 3) << 2;
    (rex != 0x40).then_some(rex).into_iter().chain([opcode, (register & 7) << 3 | 5]).collect()
}

/// The instruction that does the same with an entry of the GOT in the place of the address.
fn reading_entry(encoding: &Encoding, operand: &Operand) -> Option<Vec<u8>> {
    let (wide, (map::PLAIN, opcode)) = (encoding.is_64_bit(), encoding.scalar()?) else {
        return None;
    };
    if !encoding.prefixes.is_empty() || !holds_address(operand, wide || opcode == 0x68) {
        return None;
    }
    let (opcode, register) = match (opcode, encoding.extension()) {
        (0x68, _) => return Some(with_rip(false, 0xff, 6)),
        (0xb8..=0xbf, _) if wide == (operand.kind == FieldKind::Absolute64) => {
            (LOAD, opcode & 7 | (encoding.rex & 1) << 3)
        }
        _ if operand.kind == FieldKind::Absolute64 => return None,
        (0xc7, Some(0)) => (LOAD, encoding.rm_register()?),
        (0x81, Some(operation)) => (operation << 3 | 3, encoding.rm_register()?),
        (0x00..=0x3f, _) if opcode & 7 == 5 => (opcode - 2, 0),
        (0xf7, Some(0)) => (0x85, encoding.rm_register()?),
        (0xa9, _) => (0x85, 0),
        (LEA, _) if encoding.memory().is_some_and(|it| it.base.is_none() && it.index.is_none()) => {
            (LOAD, encoding.reg()?)
        }
        _ => return None,
    };
    Some(with_rip(wide, opcode, register))
}

impl<'a> Access<'a> {
    fn read(bytes: &'a [u8], operands: &[Operand<'a>]) -> Option<Self> {
        let (_, operand_end) = Operation::read(bytes, 0)?;
        let (operation, _) = Operation::read(bytes, bytes.len() - operand_end)?;
        let encoding = Encoding::parse(bytes)?;
        let mut access = Access { operation, memory: None, value: None };
        for operand in operands.iter().filter(|_| access.operation.has_plain_address()) {
            let is_memory = operand.at == encoding.head_length() && operand.at + 4 == operand_end;
            let is_value = operand.at == operand_end && operand.at + 4 == bytes.len();
            (operand.kind.width() == 4).then_some(())?;
            if is_memory && holds_address(operand, true) {
                access.memory = Some(operand.target);
            } else if is_value && holds_address(operand, access.operation.wide) {
                access.value = Some(operand.target);
            } else {
                return None;
            }
        }
        access.memory.or(access.value).is_some().then_some(access)
    }

    /// Puts a register in the place of the immediate.
    fn take_value_from(&mut self, register: u8) -> Option<()> {
        let operation = &mut self.operation;
        operation.opcode = match (operation.scalar()?, operation.reg & 7) {
            ((map::PLAIN, 0xc7), 0) => 0x89,
            ((map::PLAIN, 0x81), extension) => extension << 3 | 1,
            ((map::PLAIN, 0xf7), 0) => 0x85,
            _ => return None,
        };
        (operation.reg, operation.immediate) = (register, &[]);
        Some(())
    }
}

impl<'a> Mover<'_, '_, '_, 'a> {
    pub(super) fn take_conversion(&mut self, insn: usize, landing: Place) -> Step {
        let (program, start) = (self.reader.program, self.reader.here);
        if program.marks[insn].patched || is_replacement(program, self.reader.piece) {
            return Err(Violation::MustBeLeftAlone("the kernel may replace code with an address"));
        }
        let bytes = program.bytes_of(insn);
        if let [operand] = self.reader.operands[..] {
            let head = Encoding::parse(bytes).and_then(|it| reading_entry(&it, &operand));
            let unwind = self.unwind(insn, 0);
            if let Some(entry) =
                head.and_then(|it| self.reader.take_place(&it, self.pic.got, unwind))
            {
                self.note(insn, start, Way::Got, operand.target, entry);
                self.reader.place_instruction(insn, landing, start);
                return Ok(());
            }
            if self.take_variable_access(insn, bytes, &operand).is_some() {
                self.reader.place_instruction(insn, landing, start);
                return Ok(());
            }
        }
        let access =
            Access::read(bytes, &self.reader.operands).ok_or(Violation::MovedCodeChanged)?;
        self.take_through_registers(insn, landing, access)
    }

    fn take_variable_access(
        &mut self,
        insn: usize,
        bytes: &[u8],
        operand: &Operand<'a>,
    ) -> Option<()> {
        let (head, tail) = (&bytes[..operand.at], bytes.get(operand.at + 4..)?);
        let variable = self.reader.peek_relative(head, FieldKind::Relative32, tail)?.place()?;
        (operand.from_end && Some(variable.section) == self.pic.data).then_some(())?;
        self.note(insn, self.reader.here, Way::Variable, operand.target, variable);
        self.reader.advance(bytes.len(), Unwind::Copied(self.reader.program.place_of(insn)));
        Some(())
    }

    fn take_through_registers(
        &mut self,
        insn: usize,
        landing: Place,
        mut access: Access<'a>,
    ) -> Step {
        const CHANGED: Violation = Violation::MovedCodeChanged;
        let mut saved = Vec::new();
        while let Some(&byte @ PUSH..POP) = self.reader.bytes.first().filter(|_| saved.len() < 2) {
            self.reader.take(&[byte], self.unwind(insn, 8 * saved.len() as u8)).ok_or(CHANGED)?;
            saved.push(byte - PUSH);
        }
        let pushed = 8 * saved.len() as u8;
        let unwind = self.unwind(insn, pushed);
        let mut load = |address: Option<Target<'a>>| {
            address.map(|it| self.take_load(insn, it, unwind).ok_or(CHANGED)).transpose()
        };
        let (pointer, value) = (load(access.memory)?, load(access.value)?);
        let is_push =
            access.operation.scalar() == Some((map::PLAIN, 0xff)) && access.operation.reg & 7 == 6;
        self.check_scratch(insn, [pointer, value], &saved, is_push, &access.operation)?;

        if let Some(value) = value {
            access.take_value_from(value).ok_or(CHANGED)?;
        }
        let mut expected = access.operation;
        if let Some(pointer) = pointer {
            match (expected.base, expected.index) {
                (Some(base), Some(_)) => self.take_sum(pointer, base, unwind).ok_or(CHANGED)?,
                (Some(base), None) => expected.index = Some((base, 1)),
                (None, _) => {}
            }
            (expected.base, expected.displacement) = (Some(pointer), 0);
        } else if expected.base == Some(RSP) {
            expected.displacement += i64::from(pushed);
        }
        let swaps = saved.first().copied().filter(|_| is_push);
        if let Some(register) = swaps {
            (expected.opcode, expected.wide, expected.reg) = (LOAD, true, register);
        }
        let start = self.reader.here;
        self.take_operation(&expected, unwind).ok_or(CHANGED)?;
        self.reader.place_instruction(insn, landing, start);
        if let Some(register) = swaps {
            // xchg %REGISTER, (%rsp)
            return self.reader.take(&[0x48, 0x87, register << 3 | 4, 0x24], unwind).ok_or(CHANGED);
        }
        for (index, register) in saved.iter().enumerate().rev() {
            self.reader
                .take(&[POP + register], self.unwind(insn, 8 * index as u8 + 8))
                .ok_or(CHANGED)?;
        }
        Ok(())
    }

    /// Each scratch register is saved or dead, and saving does not disturb the instruction.
    fn check_scratch(
        &mut self,
        insn: usize,
        scratch: [Option<u8>; 2],
        saved: &[u8],
        is_push: bool,
        operation: &Operation,
    ) -> Step {
        let program = self.reader.program;
        let (decoded, uses) = (&program.insns[insn].decoded, self.scratch.uses(insn));
        let frame = program.orc.state_at(program.place_of(insn)).base();
        let is_free = |register: u8| match saved.contains(&register) {
            _ if [Some(RSP), Some(RBP), frame].contains(&Some(register)) => false,
            true => uses.touched() & 1 << register == 0,
            false => self.scratch.is_dead(insn, uses, register),
        };
        let on_stack = operation.base == Some(RSP);
        let may_push = decoded.flow == Flow::Next
            && match is_push {
                true => saved.len() == 1 && !on_stack && !operation.prefixes.contains(&0x66),
                // Only a base of %rsp is corrected for the pushes.
                false if on_stack => {
                    scratch[0].is_none()
                        && operation.displacement >= 0
                        && decoded.stack == StackEffect::None
                }
                false => uses.touched() & 1 << RSP == 0 && decoded.stack == StackEffect::None,
            };
        let is_sound = scratch[0] != scratch[1]
            && (saved.is_empty() || may_push)
            && saved.iter().all(|&register| scratch.contains(&Some(register)))
            && scratch.into_iter().flatten().all(is_free);
        if is_sound { Ok(()) } else { Err(Violation::RegisterClobbered) }
    }

    /// `mov GOT(ADDRESS)(%rip), %REGISTER`
    fn take_load(&mut self, insn: usize, address: Target<'a>, unwind: Unwind) -> Option<u8> {
        let (place, register) = (self.reader.here, Encoding::parse(self.reader.bytes)?.reg()?);
        let entry =
            self.reader.take_place(&with_rip(true, LOAD, register), self.pic.got, unwind)?;
        self.note(insn, place, Way::Got, address, entry);
        Some(register)
    }

    /// `lea (%POINTER,%BASE), %POINTER`
    fn take_sum(&mut self, pointer: u8, base: u8, unwind: Unwind) -> Option<()> {
        let sum = Operation {
            prefixes: Vec::new(),
            vector: None,
            wide: true,
            map: map::PLAIN,
            opcode: LEA,
            reg: pointer,
            high_byte: false,
            base: Some(pointer),
            index: Some((base, 1)),
            displacement: 0,
            immediate: &[],
        };
        self.take_operation(&sum, unwind)
    }

    fn take_operation(&mut self, expected: &Operation, unwind: Unwind) -> Option<()> {
        let (actual, length) = Operation::read(self.reader.bytes, expected.immediate.len())?;
        (actual == *expected && self.reader.relocs_within(length).is_empty())
            .then(|| self.reader.advance(length, unwind))
    }
}
