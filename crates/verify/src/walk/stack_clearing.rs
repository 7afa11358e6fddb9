//! Reads the clearing that follows each decrement of the stack pointer.

use super::imports;
use super::layout::Unwind;
use super::reader::{Reader, Step};
use crate::elf::Place;
use crate::x86::{self, StackEffect};
use crate::{Check, Violation};

/// An opcode, and its immediate.
type Store = (&'static [u8], &'static [u8]);

/// `movq $0` and `movb $0`
const STORE_WORD: Store = (&[0x48, 0xc7], &[0; 4]);
const STORE_BYTE: Store = (&[0xc6], &[0]);
/// How the clearing with `rep stosq` begins.
const STRING_STORE: &[u8] = &[0x57, 0x51, 0x50, 0x48, 0x8d, 0x7c, 0x24, 0x18, 0xb9];

/// The offset from `%rsp` and the length of the store of zero that `bytes` start with.
fn zero_store(bytes: &[u8], (opcode, zero): Store) -> Option<(u32, usize)> {
    let (width, rest) = match bytes.strip_prefix(opcode)? {
        [0x04, 0x24, rest @ ..] => (0, rest),
        [0x44, 0x24, rest @ ..] => (1, rest),
        [0x84, 0x24, rest @ ..] => (4, rest),
        _ => return None,
    };
    let (offset, _) = rest.split_at_checked(width).filter(|it| it.1.starts_with(zero))?;
    Some((x86::signed(offset) as u32, opcode.len() + 2 + width + zero.len()))
}

/// The offsets in the run of `movq $0` that `bytes` start with.
fn zeroed_words(mut bytes: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let (offset, length) = zero_store(bytes, STORE_WORD)?;
        bytes = &bytes[length..];
        Some(offset)
    })
}

impl Reader<'_, '_> {
    /// Moves over the clearing that must follow the instruction.
    pub fn take_clearing(&mut self, insn: usize) -> Step {
        let cleared = match self.program.insns[insn].decoded.stack {
            StackEffect::Grow(size) if self.subject.hardenings().stack_clear => {
                self.take_fixed_clearing(insn, size)
            }
            StackEffect::GrowBy(register) if self.subject.hardenings().stack_clear => {
                self.take_call_with(imports::STACK_CLEAR, register, self.program.end_of(insn))
            }
            _ => Some(()),
        };
        cleared.ok_or(Violation::MissingCheck(Check::Clearing))
    }

    fn take_fixed_clearing(&mut self, insn: usize, size: u32) -> Option<()> {
        let (words, like) = (size / 8, self.program.end_of(insn));
        // `rep stosq` would take away the register that the unwinder needs.
        let may_borrow = self.program.orc.state_at(like).base() != Some(x86::RDI);
        if may_borrow && self.bytes.starts_with(STRING_STORE) {
            self.take_string_store(words, like)?;
        } else if !size.is_multiple_of(8) {
            (0..words).try_for_each(|word| self.take_store(STORE_WORD, word * 8, like))?;
        } else {
            self.take_needed_stores(insn, size)?;
        }
        (words * 8..size).try_for_each(|byte| self.take_store(STORE_BYTE, byte, like))?;
        self.layout.checks += 1;
        Some(())
    }

    /// Moves over the stores of some words, and proves that the others need none.
    fn take_needed_stores(&mut self, insn: usize, size: u32) -> Option<()> {
        let like = self.program.end_of(insn);
        // The original may go on with such stores of its own.
        let own = zeroed_words(self.program.elf.bytes_from(like)).count();
        let mut offsets: Vec<_> = zeroed_words(self.bytes).collect();
        offsets.truncate(offsets.len().checked_sub(own)?);
        (offsets.is_sorted_by(|a, b| a < b) && offsets.iter().all(|&it| it % 8 == 0 && it < size))
            .then_some(())?;
        offsets.iter().try_for_each(|&offset| self.take_store(STORE_WORD, offset, like))?;
        (offsets.len() == size as usize / 8
            || self.program.writes_before_reading(insn, size, &offsets))
        .then_some(())
    }

    fn take_store(&mut self, store: Store, offset: u32, like: Place) -> Option<()> {
        let (_, length) = zero_store(self.bytes, store).filter(|it| it.0 == offset)?;
        self.take(&self.bytes[..length], Unwind::Inserted(like, 0))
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
