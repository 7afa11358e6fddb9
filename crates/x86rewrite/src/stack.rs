//! What an instruction that writes the stack pointer does to the stack.

use elfmodel::code::{PieceId, Program, Traits};
use elfmodel::tables::orc::Base;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::asm::RBP;
use crate::lift::decode_one;

/// The largest fixed frame. Kernel stacks have 16 KiB.
const MAX_FRAME: i64 = 1 << 20;

/// A change of the stack pointer, other than by push, pop, call and return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Takes this many bytes.
    Fixed(u32),
    /// Rounds down to a multiple of this.
    Align(u32),
    /// Takes as many bytes as this register says.
    Variable(u8),
    /// Moves to this register's value, which may be lower or higher.
    MoveTo(u8),
    /// Gives stack back.
    Release,
    /// None of these.
    Unknown,
}

/// Every change in a piece, with the index of its instruction.
pub(crate) fn changes(program: &Program, piece: PieceId) -> Vec<(usize, Change)> {
    let body = &program[piece].body;
    let writers = program[piece].find_all(|insn| insn.is(Traits::SETS_STACK));
    let base = |index: usize| program.orc.base(body[index].unwind);
    writers
        .map(|(index, insn)| {
            (index, classify(&decode_one(program.bytes(insn)), base(index), base(index + 1)))
        })
        .collect()
}

fn classify(decoded: &Instruction, before: Base, after: Base) -> Change {
    if decoded.mnemonic() == Mnemonic::Leave {
        return Change::Release;
    }
    if decoded.op0_register() != Register::RSP {
        return Change::Unknown;
    }
    let immediate = decoded.try_immediate(1).ok().map(|value| value as i64);
    let register = Some(decoded.op1_register())
        .filter(|&r| r.is_gpr64() && r != Register::RSP)
        .map(|r| r.number() as u8);
    let memory_base = Some(decoded.memory_base()).filter(|base| {
        decoded.op1_kind() == OpKind::Memory
            && base.is_gpr64()
            && decoded.memory_index() == Register::None
    });
    let source = register.or(memory_base.map(|base| base.number() as u8));
    let unwinder_says_release = match (before, after) {
        (Base::Stack(before), Base::Stack(after)) => after <= before,
        (Base::Undefined, _) => false,
        (_, after) => matches!(after, Base::Stack(_)),
    };
    match (decoded.mnemonic(), immediate, register) {
        (Mnemonic::Sub, Some(size), _) => fixed(size),
        (Mnemonic::Add, Some(size), _) => fixed(-size),
        (Mnemonic::Lea, ..) if memory_base == Some(Register::RSP) => {
            fixed(-(decoded.memory_displacement64() as i64))
        }
        (Mnemonic::And, Some(mask), _) if (-MAX_FRAME..0).contains(&mask) => {
            Change::Align(-mask as u32)
        }
        (Mnemonic::Sub, _, Some(register)) => Change::Variable(register),
        (Mnemonic::Mov | Mnemonic::Lea, ..)
            if unwinder_says_release
                || source
                    .is_some_and(|source| source == RBP || before == Base::Register(source)) =>
        {
            Change::Release
        }
        (Mnemonic::Mov, _, Some(register)) => Change::MoveTo(register),
        _ => Change::Unknown,
    }
}

fn fixed(size: i64) -> Change {
    match size {
        ..=0 => Change::Release,
        1..=MAX_FRAME => Change::Fixed(size as u32),
        _ => Change::Unknown,
    }
}
