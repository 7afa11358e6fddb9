//! Splits a whole kernel, from its `vmlinux.o`. `docs/split-kernel.md` describes the result.
//!
//! Base code gets no gates. Control enters the hardened copy at the crossings that the kernel's
//! source marks, and stays there: direct branches lead to copies, and indirect ones go through the
//! alternate address.

mod alternate;
mod plan;
pub mod writers;

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Copies, Kind, Piece, PieceId, Program, Role};
use elfmodel::elf::Object;
use rewrite::Stuck;
use rewrite::kernel::{copy, crossings, keep_inner_alignment};
use rewrite::split::Splitter;

use super::split::{Descriptor, Hardenings, Outcome, Plan, Request, Survey, add_prologues};
use super::{Context, fptr};
use crate::asm::{Asm, Jump};

/// Splits a `vmlinux.o` that objtool has seen.
pub fn split<'a>(bytes: &'a [u8], request: &mut Request) -> Result<(Object<'a>, Outcome)> {
    rewrite::split::split(&Kernel, bytes, request)
}

struct Kernel;

impl Splitter for Kernel {
    fn lift<'a>(&self, object: Object<'a>) -> Result<Program<'a>> {
        crate::lift(object)
    }

    fn plan(&self, program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan {
        plan::new(program, request, stuck)
    }

    fn rewrite(
        &self,
        context: &mut Context,
        plan: &Plan,
        descriptor: Descriptor,
    ) -> Result<Copies> {
        rewrite(context, plan, descriptor)
    }

    fn lay_out<'a>(&self, program: Program<'a>) -> std::result::Result<Object<'a>, Box<Stuck>> {
        crate::layout::lay_out(program)
    }
}

fn rewrite(context: &mut Context, plan: &Plan, descriptor: Descriptor) -> Result<Copies> {
    let crossings = crossings::find(&context.program)?;
    let copies = copy(&mut context.program, plan, descriptor);
    keep_paravirtual_marks(&mut context.program, plan, &copies);
    let thunk = alternate::thunk(&context.program);
    // Without the redirection, the first indirect call would lead back to base code.
    let stack_only = Hardenings { fptr: false, ..descriptor.hardenings };

    let mut patches = crossings::jumps(
        &mut context.program,
        &crossings,
        &copies,
        |program, piece, index, twin| {
            let mut asm = Asm::at(program, piece, index);
            asm.jump(Jump::Always, twin);
            asm.finish()
        },
    )?;
    for &original in &plan.pieces {
        let is_relay = plan.reasons[context.program.owner(original).index()].is_some();
        let Some(copy) = copies.piece(original).filter(|_| !is_relay) else {
            continue;
        };
        let survey = Survey::new(&context.program, plan, original, stack_only);
        let mut checks = survey.harden(context, copy, stack_only)?;
        let sites = fptr::sites(&context.program, original, &plan.jump_tables);
        alternate::insert(context, &mut checks, &sites, thunk)?;
        patches.push(checks);
        if context.program[original].kind == Kind::Function {
            add_prologues(&mut context.program, original, copy, descriptor.label);
            context.counts.hardened += 1;
        }
    }
    patches.into_iter().for_each(|patches| patches.apply(&mut context.program));
    keep_inner_alignment(&mut context.program, Piece::is_traced);
    Ok(copies)
}

/// The replacement of a paravirtual call names a fixed function, from which the kernel counts.
fn keep_paravirtual_marks(program: &mut Program, plan: &Plan, copies: &Copies) {
    let operands = plan.pieces.iter().flat_map(|&piece| program.operands_in(piece));
    let marks: Vec<_> = operands
        .filter(|(insn, operand)| {
            operand.role == Role::Detour && fptr::is_made_direct(program, insn)
        })
        .filter_map(|(_, operand)| operand.target.label())
        .filter_map(|label| {
            Some((program.branch_target(program.insn(label))?, copies.label(label)?))
        })
        .collect();
    for (target, copy) in marks {
        let insn = *program.insn(copy);
        program.retarget(&insn, target);
    }
}
