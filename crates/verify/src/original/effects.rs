//! What an instruction of the original does, where that takes more than its bytes to tell.

use super::{Operand, PieceKind, Program};
use crate::x86::{self, StackEffect};

impl<'a> Program<'a> {
    /// Whether a `mov` or `lea` into `%rsp`, from `source`, gives stack back.
    pub fn releases(&self, insn: usize, source: Option<u8>) -> bool {
        let before = self.orc.state_at(self.place_of(insn));
        let after = self.orc.state_at(self.end_of(insn));
        source.is_some_and(|source| source == x86::RBP || before.base() == Some(source))
            || after.base() == Some(x86::RSP) && after.depth() <= before.depth()
    }

    /// Whether it moves `%rsp` other than by a constant or back to an outer frame.
    pub fn sets_stack_from_variable(&self, insn: usize) -> bool {
        match self.insns[insn].decoded.stack {
            StackEffect::Move(register) => !self.releases(insn, Some(register)),
            StackEffect::Load(base) => !self.releases(insn, base),
            StackEffect::GrowBy(_) | StackEffect::Unknown => true,
            _ => false,
        }
    }

    /// Whether the kernel may overwrite it, or copy it over other code.
    pub fn is_replaceable(&self, insn: usize) -> bool {
        self.marks[insn].patched || self.piece_of(insn).kind == PieceKind::Fragment
    }

    /// The displacement of its memory operand, if that refers to something.
    pub fn displacement_of(&self, insn: usize) -> Option<Operand<'a>> {
        let encoding = self.encoding_of(insn)?;
        let fields = encoding.tail_at..encoding.tail_at + encoding.memory()?.length;
        let mut operands = Vec::new();
        self.read_operands(insn, &mut operands);
        operands.into_iter().find(|operand| fields.contains(&operand.at))
    }
}
