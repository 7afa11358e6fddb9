//! What layout needs to know of x86-64: how far branches reach, and how fields are filled in.
//!
//! Instructions keep their bytes. Only a short branch whose target has moved out of reach is
//! encoded anew, in its long form.

use elfmodel::code::{Encoder, Field, Insn, Patches, PieceId, Program, Role, Traits};
use elfmodel::elf::Object;
use elfmodel::elf::constants::{R_X86_64_PC32, R_X86_64_PLT32};
use rewrite::{Branches, Stuck};

use crate::asm::{INT3, NOP5};

/// Writes a program's code, symbols and tables into its object.
pub(crate) fn lay_out(program: Program) -> Result<Object, Box<Stuck>> {
    rewrite::lay_out(program, &X86)
}

/// Makes the last changes to pieces, and frees their instructions. [`lay_out`] reports any that is stuck.
pub(crate) fn encode_early(program: &mut Program, patches: Vec<Patches>) {
    drop(rewrite::encode(program, patches, &X86));
}

struct X86;

impl Branches for X86 {
    const ROLES: &[Role] = &[Role::Branch, Role::JumpLabel];

    #[inline]
    fn reaches(&self, insn: &Insn, distance: i64) -> bool {
        i8::try_from(distance - i64::from(insn.len)).is_ok()
    }

    fn grow(&self, program: &mut Program, piece: PieceId, index: usize) -> bool {
        let mut insn = program[piece].body[index];
        if insn.is(Traits::FIXED) {
            return false;
        }
        let long = match *program.bytes(&insn) {
            _ if program.branch_target(&insn).is_none() => NOP5.to_vec(),
            [ref prefixes @ .., 0xeb, _] => [prefixes, &[0xe9, 0, 0, 0, 0]].concat(),
            [ref prefixes @ .., opcode @ 0x70..=0x7f, _] => {
                [prefixes, &[0x0f, opcode + 0x10, 0, 0, 0, 0]].concat()
            }
            // `loop` and `jrcxz`
            _ => return false,
        };
        program.set_bytes(&mut insn, &long);
        insn.traits.remove(Traits::SHORT);
        for operand in
            program.operands_mut(&insn).iter_mut().filter(|operand| operand.role == Role::Branch)
        {
            operand.field = insn.len - 4;
        }
        program[piece].body[index] = insn;
        true
    }
}

impl Encoder for X86 {
    const FILLER: u8 = INT3;

    #[inline]
    fn fill_in(&self, field: &Field, distance: Option<i64>, bytes: &mut [u8]) -> Option<i64> {
        let is_relative = matches!(field.kind, R_X86_64_PC32 | R_X86_64_PLT32);
        let from_end = distance.filter(|_| is_relative).map(|it| it - bytes.len() as i64);
        let rest = &mut bytes[field.offset.into()..];
        match from_end {
            Some(distance) if field.is_short => rest[0] = distance as u8,
            Some(distance) => rest[..4].copy_from_slice(&(distance as i32).to_le_bytes()),
            None => {
                // The loader refuses a field that is not zero.
                rest[..4].fill(0);
                return Some(if is_relative { rest.len() as i64 } else { 0 });
            }
        }
        None
    }
}
