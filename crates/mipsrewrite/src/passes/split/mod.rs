//! Gives each function a hardened copy.

mod gate;
mod imports;
mod rules;

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Copies, Flow, Patches, PieceId, Program};
use elfmodel::elf::Object;
use rewrite::split::{
    Descriptor, Emitter, HARDENED_SECTION, Hardenings, Outcome, Plan, Reason, Request, Splitter,
    exclusions,
};
use rewrite::{Context, Stuck};

use super::routines::Stubs;
use super::{fptr, stack};
use crate::asm::{Asm, Filled, SLOT, assemble};
use crate::layout::{Reach, lay_out};
use crate::word::Word;

/// The section that describes each function's frame to debuggers, and the bytes of an entry.
pub(super) const FRAMES: (&str, usize) = (".pdr", 32);

/// Splits an uncompressed module or object.
pub fn split<'a>(bytes: &'a [u8], request: &mut Request) -> Result<(Object<'a>, Outcome)> {
    rewrite::split::split(&Module, bytes, request)
}

struct Module;

impl Splitter for Module {
    fn lift<'a>(&self, object: Object<'a>) -> Result<Program<'a>> {
        crate::lift(object)
    }

    fn plan(&self, program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan {
        plan_without(program, exclusions(program, request.exclude), request.hardenings, stuck)
    }

    fn rewrite(
        &self,
        context: &mut Context,
        plan: &Plan,
        descriptor: Descriptor,
    ) -> Result<Copies> {
        imports::mark(&mut context.program);
        let (originals, copies) = rewrite::split::copy(&mut context.program, plan, descriptor);
        describe_frames(&mut context.program, &copies);
        let mut checks = Checks::new(&context.program);
        rewrite::split::harden(context, plan, &originals, &copies, descriptor, &mut checks)?;
        Ok(copies)
    }

    fn lay_out<'a>(&self, program: Program<'a>) -> std::result::Result<Object<'a>, Box<Stuck>> {
        lay_out(program, Reach::Absolute)
    }
}

/// The plan for the pieces that have no reason yet to be left alone.
pub(super) fn plan_without(
    program: &Program,
    reasons: Vec<Option<Reason>>,
    hardenings: Hardenings,
    stuck: &HashSet<PieceId>,
) -> Plan {
    Plan::new(
        program,
        &rules::Rules::new(program, hardenings),
        crate::jump_tables::find(program),
        reasons,
        stuck,
    )
}

/// Gives each copy the entry that its function has.
fn describe_frames(program: &mut Program, copies: &Copies) {
    let (name, size) = FRAMES;
    for index in 0..program.pointers.len() {
        let pointer = program.pointers[index];
        let (section, twin) = (&program.object[pointer.section], copies.target(pointer.target));
        let frame =
            section.data.get(pointer.offset as usize..).and_then(|entry| entry.get(4..size));
        if let Some(frame) =
            frame.filter(|_| section.name == name && twin != pointer.target).map(<[u8]>::to_vec)
        {
            program.append_pointer(pointer.section, twin);
            program.object[pointer.section].data.to_mut().extend(frame);
        }
    }
}

pub(super) struct Checks {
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
pub(super) fn bind_calls(program: &mut Program, [original, copy]: [PieceId; 2]) {
    for index in 0..program[copy].body.len() {
        let mut insn = program[copy].body[index];
        let target = program.branch_target(&insn).filter(|_| insn.register().is_some());
        let Some(target) =
            target.filter(|&to| Some(to) != program.branch_target(&program[original].body[index]))
        else {
            continue;
        };
        let jump =
            Filled::branch(if insn.flow == Flow::Call { Word::JAL } else { Word::J }, target);
        let (bytes, operands) = assemble(program, &[jump, Filled::of(program, &insn, SLOT)]);
        program.recode(&mut insn, &bytes, &operands);
        insn.set_register(None);
        program[copy].body[index] = insn;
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
