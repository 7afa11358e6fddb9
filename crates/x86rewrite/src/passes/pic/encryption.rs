//! Encrypts the return address while a function runs.
//!
//! ```text
//! f:  ...                    f:  mov KEY(%rip), %r11
//!                                xor %r11, (%rsp)
//!                                ...
//!                                mov KEY(%rip), %r11
//!                                xor %r11, (%rsp)
//!     ret                        ret
//! ```
//!
//! Each mapping has its own page at `KEY`. A call stays in the mapping that it began in, so it
//! finds the same key at both ends.

use elfmodel::code::{Program, Target};
use elfmodel::elf::constants::SectionFlags;

use super::PAGE;
use super::linkage::load;
use crate::asm::{Asm, R10, R11, on_stack};

pub(super) const SECTION: &str = ".moving.key";

pub(super) fn add_key(program: &mut Program) -> Target {
    let section = program.object.add_section(SECTION, SectionFlags(0), PAGE);
    program.object[section].data = vec![0; 8].into();
    program.object.section_symbol(section).into()
}

/// Encrypts or decrypts the word on top of the stack, and keeps the register `live`.
///
/// Where compiled code begins and ends, the flags, `%r10` and `%r11` are dead.
pub(super) fn toggle(asm: &mut Asm, key: Target, is_compiled: bool, live: Option<u8>) {
    let xor = |asm: &mut Asm, register: u8, offset| {
        load(asm, register, key);
        asm.plain(&on_stack(&[0x4c, 0x31], register & 7, offset, &[]));
    };
    if is_compiled {
        return xor(asm, if live == Some(R11) { R10 } else { R11 }, 0);
    }
    asm.push_flags();
    asm.push(R11);
    xor(asm, R11, 16);
    asm.pop(R11);
    asm.pop_flags();
}
