//! Finds registers that hold nothing of value at an instruction. Sets of them are bit masks.

use elfmodel::code::{Flow, PieceId, Program, Traits};
use iced_x86::{Instruction, InstructionInfoFactory, InstructionInfoOptions, OpAccess, Register};

use crate::asm::{R10, R11, RBP, RSP};
use crate::lift::decode_one;

/// How many instructions to look at for a register that is overwritten.
const LOOKAHEAD: usize = 8;
/// The unwinder may need these.
const RESERVED: u16 = 1 << RSP | 1 << RBP;

/// What one instruction does with the general registers.
#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    /// Those whose value matters.
    pub read: u16,
    /// Those that get a whole new value.
    pub overwritten: u16,
    /// Whether it has `%ah` or its like, and so can have no register above `%rdi`.
    pub has_high_byte: bool,
}

pub(super) struct Scratch<'t> {
    factory: InstructionInfoFactory,
    /// By the piece of a function: those of all its instructions.
    traits: &'t [Traits],
}

impl<'t> Scratch<'t> {
    pub fn new(traits: &'t [Traits]) -> Self {
        Self { factory: InstructionInfoFactory::new(), traits }
    }

    /// Those that are dead all through a function.
    fn never_used(&self, program: &Program, function: PieceId) -> u16 {
        let lacks = |naming| u16::from(!self.traits[function.index()].contains(naming));
        // Callers of a compiled function count on neither, and no argument comes in them.
        match program[function].is_traced() {
            true => lacks(Traits::NAMES_R10) << R10 | lacks(Traits::NAMES_R11) << R11,
            false => 0,
        }
    }

    pub fn uses(&mut self, decoded: &Instruction) -> Uses {
        let mut uses = Uses::default();
        let info = self.factory.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE);
        for used in info.used_registers().iter().filter(|used| used.register().is_gpr()) {
            let (register, bit) = (used.register(), 1 << used.register().full_register().number());
            let is_whole = used.access() == OpAccess::Write && register.size() >= 4;
            *(if is_whole { &mut uses.overwritten } else { &mut uses.read }) |= bit;
            uses.has_high_byte |= (Register::AH..=Register::BH).contains(&register);
        }
        uses
    }

    /// Registers that are dead before the instruction at `index`, which has these `uses`.
    ///
    /// It looks further only until it has as many as are `wanted`.
    pub fn dead(
        &mut self,
        program: &Program,
        piece: PieceId,
        index: usize,
        uses: Uses,
        wanted: u32,
    ) -> u16 {
        let allowed = !RESERVED & if uses.has_high_byte { 0xff } else { u16::MAX };
        let mut dead = (self.never_used(program, program.owner(piece))
            | uses.overwritten & !uses.read)
            & allowed;
        let mut seen = uses.read | uses.overwritten;
        let is_straight = |insn: &&elfmodel::code::Insn| {
            matches!(insn.flow, Flow::Next | Flow::Nop)
                && !insn.is(Traits::FIXED)
                && !program.operands(insn).iter().any(|operand| operand.role.is_edge())
        };
        let run = program[piece].body[index..].iter().take_while(is_straight);
        for insn in run.skip(1).take(LOOKAHEAD) {
            let decoded = decode_one(program.bytes(insn));
            // A hypercall reads registers that it does not name.
            if dead.count_ones() >= wanted
                || decoded.flow_control() != iced_x86::FlowControl::Next
                || decoded.is_privileged()
            {
                break;
            }
            let later = self.uses(&decoded);
            dead |= later.overwritten & !later.read & !seen & allowed;
            seen |= later.read | later.overwritten;
        }
        dead
    }
}
