//! What the checker knows about x86-64 instructions.

mod decoder;
mod encoding;
pub mod flags;
mod operation;
mod plain;
mod privileged;
mod registers;
mod stack;
mod stores;

pub use decoder::{Decoded, Decoder, Flow, Stream, Via};
pub use encoding::{Encoding, map, nop_length, signed};
pub use operation::Operation;
pub use plain::Plain;
pub use privileged::is_privileged;
pub use registers::{Uses, may_name};
pub use stack::StackEffect;
pub use stores::{Store, Write};

use crate::elf::Target;

pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RDI: u8 = 7;
pub const R10: u8 = 10;
pub const R11: u8 = 11;

/// The general registers, by their number in an encoding.
pub const REGISTERS: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

pub const INT3: u8 = 0xcc;
pub const RET: u8 = 0xc3;
pub const CALL: u8 = 0xe8;
pub const JMP: u8 = 0xe9;
pub const SHORT_JMP: u8 = 0xeb;
pub const PUSH_IMMEDIATE: u8 = 0x68;
pub const JE: u8 = 0x74;
pub const JNE: u8 = 0x75;
pub const JBE: u8 = 0x76;
pub const PUSHF: &[u8] = &[0x9c];
pub const POPF: &[u8] = &[0x9d];
pub const PUSH_R11: &[u8] = &[0x41, 0x53];
pub const POP_R11: &[u8] = &[0x41, 0x5b];
/// `lea 8(%rsp), %rsp`
pub const DROP_WORD: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x08];
pub const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
pub const NOP2: &[u8] = &[0x66, 0x90];
pub const NOP5: &[u8] = &[0x0f, 0x1f, 0x44, 0x00, 0x00];

/// Where compiled code jumps in place of a `ret`.
pub const RETURN_THUNK: Target = Target::Import("__x86_return_thunk", 0);

/// The register that a retpoline thunk of this name branches through.
pub fn thunk_register(name: &str) -> Option<u8> {
    let register = name.strip_prefix("__x86_indirect_thunk_")?;
    REGISTERS.iter().position(|&known| known == register).map(|number| number as u8)
}

/// The opcode of the long form of a short `jmp` or `jcc`.
pub fn long_opcode(short: u8) -> Option<Vec<u8>> {
    match short {
        SHORT_JMP => Some(vec![JMP]),
        0x70..=0x7f => Some(vec![0x0f, short + 0x10]),
        _ => None,
    }
}
