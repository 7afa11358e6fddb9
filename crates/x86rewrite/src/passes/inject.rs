//! Fault injection: a null pointer at a dereference.
//!
//! ```text
//! mov 8(%rdi), %eax          mov $0, %edi
//!                            mov 8(%rdi), %eax
//! ```

use elfmodel::Result;
use elfmodel::code::{Flow, Kind, Patches, PieceId, Program, Traits};
use elfmodel::elf::Object;
use elfmodel::tables::orc::Base;
use iced_x86::{Mnemonic, OpKind, Register};
use rewrite::is_glued;

use crate::asm::Asm;
use crate::lift::decode_one;

/// An instruction that reads or writes through the pointer in a register.
#[derive(Clone, Copy, Debug)]
pub struct Dereference {
    /// Its piece.
    pub piece: PieceId,
    /// Its index there.
    pub index: usize,
    register: u8,
}

/// The dereferences at which a null pointer is sure to be used, and at which nothing expects a fault.
pub fn dereferences(program: &Program) -> Vec<Dereference> {
    let is_plain = |&id: &PieceId| {
        matches!(program[id].kind, Kind::Function | Kind::Cold) && !is_glued(program, id)
    };
    let mut found = Vec::new();
    for piece in program.piece_ids().filter(is_plain) {
        for (index, insn) in program[piece].body.iter().enumerate() {
            let is_code = matches!(insn.flow, Flow::Next | Flow::IndirectCall | Flow::IndirectJump);
            if !is_code || insn.is(Traits::FIXED) || insn.has_operands() {
                continue;
            }
            let decoded = decode_one(program.bytes(insn));
            let (base, register) = (decoded.memory_base(), decoded.memory_base().number() as u8);
            let is_frame =
                base == Register::RSP || program.orc.base(insn.unwind) == Base::Register(register);
            // Unscaled, the index may as well be the pointer.
            let is_pointer =
                decoded.memory_index() == Register::None || decoded.memory_index_scale() > 1;
            let is_hint = decoded.mnemonic() == Mnemonic::Lea
                || format!("{:?}", decoded.mnemonic()).starts_with("Prefetch");
            let has_memory = decoded.op_kinds().any(|it| it == OpKind::Memory);
            let is_segmented = matches!(decoded.segment_prefix(), Register::FS | Register::GS);
            if has_memory && base.is_gpr64() && is_pointer && !is_frame && !is_hint && !is_segmented
            {
                found.push(Dereference { piece, index, register });
            }
        }
    }
    found
}

/// Clears the pointer before one of them, and writes the program.
pub fn insert(
    mut program: Program,
    Dereference { piece, index, register }: Dereference,
) -> Result<Object> {
    let mut asm = Asm::at(&mut program, piece, index);
    asm.plain(&[0x41, 0xb8 + (register & 7), 0, 0, 0, 0][usize::from(register < 8)..]);
    let mut patches = Patches::new(piece);
    patches.before(index, asm.finish());
    patches.apply(&mut program);
    crate::layout::lay_out(program).map_err(|stuck| stuck.error)
}
