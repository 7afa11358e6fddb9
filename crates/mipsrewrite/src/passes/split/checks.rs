//! What goes into a hardened copy, in a module and in a whole kernel: its checks, its direct calls,
//! and the words before its entry.

use elfmodel::Result;
use elfmodel::code::{Flow, Patches, PieceId, Program};
use rewrite::Context;
use rewrite::split::{Emitter, HARDENED_SECTION, Hardenings, Plan};

use super::gate;
use crate::asm::{Asm, Filled, SLOT, replace_words};
use crate::passes::stubs::Stubs;
use crate::passes::{fptr, stack};
use crate::word::Word;

pub(crate) struct Checks {
    stubs: Stubs,
}

impl Checks {
    /// For a program whose pieces have been copied.
    pub fn new(program: &Program) -> Self {
        Self {
            stubs: Stubs::new(program.object.find_section(HARDENED_SECTION).expect("just added")),
        }
    }
}

/// Makes direct each known branch of a copy that has come to lead to another copy.
fn bind_calls(program: &mut Program, [original, copy]: [PieceId; 2]) {
    for index in 0..program[copy].body.len() {
        let insn = program[copy].body[index];
        let target = program.branch_target(&insn).filter(|_| insn.register().is_some());
        let Some(target) =
            target.filter(|&to| Some(to) != program.branch_target(&program[original].body[index]))
        else {
            continue;
        };
        let jump =
            Filled::branch(if insn.flow == Flow::Call { Word::JAL } else { Word::J }, target);
        let slot = Filled::of(program, &insn, SLOT);
        replace_words(program, copy, index, &[jump, slot]);
        program[copy].body[index].set_register(None);
    }
}

impl Emitter for Checks {
    /// The indices of the branches to check.
    type Survey = Vec<usize>;

    fn survey(
        program: &Program,
        plan: &Plan,
        piece: PieceId,
        hardenings: Hardenings,
    ) -> Vec<usize> {
        if hardenings.fptr { fptr::sites(program, piece, &plan.jump_tables) } else { Vec::new() }
    }

    fn harden(
        &mut self,
        context: &mut Context,
        sites: &Vec<usize>,
        pieces: [PieceId; 2],
        hardenings: Hardenings,
    ) -> Result<Patches> {
        let mut patches = Patches::new(pieces[1]);
        if hardenings.stack_check || hardenings.stack_clear {
            stack::insert(context, &mut patches, hardenings);
        }
        bind_calls(&mut context.program, pieces);
        for &index in sites {
            fptr::insert(context, &mut self.stubs, &mut patches, index)?;
        }
        Ok(patches)
    }

    fn add_prologues(&mut self, program: &mut Program, [base, copy]: [PieceId; 2], label: u64) {
        let entry = program[copy].entry();
        for piece in [base, copy] {
            let mut asm = Asm::new(program, piece);
            if piece == copy {
                asm.data(label as u32, None);
            }
            asm.data(0, Some(entry.into()));
            program[piece].lead = asm.finish();
        }
    }

    fn gate(
        &mut self,
        context: &mut Context,
        _: &Vec<usize>,
        functions: [PieceId; 2],
    ) -> Result<Patches> {
        gate::insert(context, &mut self.stubs, functions)
    }
}
