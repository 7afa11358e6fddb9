//! Decides from the original whether a register holds nothing of value before an instruction.

use crate::original::Program;
use crate::x86::{self, Decoder, Flow, R10, R11, Uses, Via};

/// How many instructions to search for one that overwrites the register.
const LOOKAHEAD: usize = 32;
/// No argument or result of a compiled function is in these, and its callers count on neither.
const SPARE: u16 = 1 << R10 | 1 << R11;

pub struct Scratch<'s, 'a> {
    program: &'s Program<'a>,
    decoder: &'s Decoder,
    /// By the piece of a function: the registers that are dead all through it.
    never_used: Vec<u16>,
}

impl<'s, 'a> Scratch<'s, 'a> {
    pub fn new(program: &'s Program<'a>, decoder: &'s Decoder) -> Self {
        let mut never_used: Vec<_> =
            program.pieces.iter().map(|it| if program.is_traced(it) { SPARE } else { 0 }).collect();
        for (index, insn) in
            program.insns.iter().enumerate().filter(|(_, it)| it.decoded.flow != Flow::Data)
        {
            let spare = &mut never_used[program.pieces[insn.piece()].family];
            if let Some(Via::Register(register)) = insn.decoded.via {
                *spare &= !(1 << register);
            }
            if *spare != 0 && program.encoding_of(index).map_or(0, x86::may_name) & *spare != 0 {
                *spare &= !Uses::of(decoder, program.bytes_of(index)).touched();
            }
        }
        Scratch { program, decoder, never_used }
    }

    pub fn uses(&self, insn: usize) -> Uses {
        Uses::of(self.decoder, self.program.bytes_of(insn))
    }

    /// Whether the register is dead before `insn`, which has these `uses`.
    pub fn is_dead(&self, insn: usize, uses: Uses, register: u8) -> bool {
        let (program, bit) = (self.program, 1 << register);
        let piece = program.piece_of(insn);
        if self.never_used[piece.family] & bit != 0 {
            return true;
        }
        if uses.touched() & bit != 0 {
            return uses.read & bit == 0;
        }
        let is_straight = |&insn: &usize| {
            let marks = program.marks[insn];
            program.insns[insn].decoded.flow == Flow::Next
                && !(marks.patched || marks.jump_label || marks.may_fault)
        };
        let run = (insn..piece.insns.end).take(LOOKAHEAD).take_while(is_straight).skip(1);
        let next_use = run.map(|later| self.uses(later)).find(|later| later.touched() & bit != 0);
        next_use.is_some_and(|later| later.read & bit == 0)
    }
}
