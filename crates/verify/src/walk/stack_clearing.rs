//! Reads the clearing that follows each decrement of the stack pointer.

use super::imports;
use super::layout::Unwind;
use super::reader::{Reader, Step};
use crate::elf::Place;
use crate::x86::{self, StackEffect};
use crate::{Check, Violation};

/// The largest frame that is cleared word by word.
const MOST_BY_STORES: u32 = 128;
/// The opcode of `movq $0` and of `movb $0`, each with its immediate.
const STORE_WORD: (&[u8], &[u8]) = (&[0x48, 0xc7], &[0; 4]);
const STORE_BYTE: (&[u8], &[u8]) = (&[0xc6], &[0]);

impl Reader<'_, '_> {
    /// Moves over the clearing that must follow the instruction.
    pub fn take_clearing(&mut self, insn: usize) -> Step {
        let cleared = match self.program.insns[insn].decoded.stack {
            StackEffect::Grow(size) if self.subject.hardenings().stack_clear => {
                self.take_fixed_clearing(size, self.program.end_of(insn))
            }
            StackEffect::GrowBy(register) if self.subject.hardenings().stack_clear => {
                self.take_call_with(imports::STACK_CLEAR, register, self.program.end_of(insn))
            }
            _ => Some(()),
        };
        cleared.ok_or(Violation::MissingCheck(Check::Clearing))
    }

    fn take_fixed_clearing(&mut self, size: u32, like: Place) -> Option<()> {
        let words = size / 8;
        // `rep stosq` would take away the register that the unwinder needs.
        if size <= MOST_BY_STORES || self.program.orc.state_at(like).base() == Some(x86::RDI) {
            (0..words).try_for_each(|word| self.take_store(STORE_WORD, word * 8, like))?;
        } else {
            self.take_string_store(words, like)?;
        }
        (words * 8..size).try_for_each(|byte| self.take_store(STORE_BYTE, byte, like))?;
        self.layout.checks += 1;
        Some(())
    }

    /// Moves over a store of zero to `offset(%rsp)`, with a displacement of any width.
    fn take_store(
        &mut self,
        (opcode, zero): (&[u8], &[u8]),
        offset: u32,
        like: Place,
    ) -> Option<()> {
        let (modrm, width) = match *self.bytes.get(opcode.len())? {
            0x04 if offset == 0 => (0x04, 0),
            0x44 if offset < 0x80 => (0x44, 1),
            _ => (0x84, 4),
        };
        let store = [opcode, &[modrm, 0x24], &offset.to_le_bytes()[..width], zero].concat();
        self.take(&store, Unwind::Inserted(like, 0))
    }

    fn take_string_store(&mut self, words: u32, like: Place) -> Option<()> {
        let [a, b, c, d] = words.to_le_bytes();
        // Each instruction, with the bytes that are pushed when it starts.
        let sequence: [(&[u8], u8); 10] = [
            (&[0x57], 0),                          // push %rdi
            (&[0x51], 8),                          // push %rcx
            (&[0x50], 16),                         // push %rax
            (&[0x48, 0x8d, 0x7c, 0x24, 0x18], 24), // lea 24(%rsp), %rdi
            (&[0xb9, a, b, c, d], 24),             // mov $words, %ecx
            (&[0xb8, 0, 0, 0, 0], 24),             // mov $0, %eax
            (&[0xf3, 0x48, 0xab], 24),             // rep stosq
            (&[0x58], 24),                         // pop %rax
            (&[0x59], 16),                         // pop %rcx
            (&[0x5f], 8),                          // pop %rdi
        ];
        (sequence.into_iter())
            .try_for_each(|(bytes, pushed)| self.take(bytes, Unwind::Inserted(like, pushed)))
    }
}
