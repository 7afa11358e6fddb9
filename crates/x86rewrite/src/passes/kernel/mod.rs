//! Splits a whole kernel, from its `vmlinux.o`. `docs/split-kernel.md` describes the result.
//!
//! Base code gets no gates. Control enters the hardened copy at the crossings that the kernel's
//! source marks, and stays there: direct branches lead to copies, and indirect ones go through the
//! alternate address.

mod alternate;
mod crossings;
mod plan;

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Copies, Kind, PieceId, Placement, Program, Role};
use elfmodel::elf::constants::SHF_EXECINSTR;
use elfmodel::elf::{Object, SectionId};
use rewrite::Stuck;
use rewrite::split::Splitter;

use super::split::{
    Descriptor, HARDENED_SECTION, Hardenings, Outcome, Plan, Request, SUFFIX, add_boundary,
    add_prologues, harden,
};
use super::{Context, fptr};

/// The kernel tells the code in these sections by its address, so copies stay in them.
const KEPT_TOGETHER: [&str; 4] =
    [".noinstr.text", ".sched.text", ".spinlock.text", ".softirqentry.text"];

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
    settle_weak_branches(&mut context.program, plan, &copies);
    keep_paravirtual_marks(&mut context.program, plan, &copies);
    let thunk = alternate::thunk(&context.program);
    // Without the redirection, the first indirect call would lead back to base code.
    let stack_only = Hardenings { fptr: false, ..descriptor.hardenings };

    let mut patches = crossings::jumps(&mut context.program, &crossings, &copies)?;
    for &original in &plan.pieces {
        let is_relay = plan.reasons[context.program.owner(original).index()].is_some();
        let Some(copy) = copies.piece(original).filter(|_| !is_relay) else {
            continue;
        };
        let mut checks = harden(context, plan, original, copy, stack_only)?;
        let sites = fptr::sites(&context.program, original, &plan.jump_tables);
        alternate::insert(context, &mut checks, &sites, thunk)?;
        patches.push(checks);
        if context.program[original].kind == Kind::Function {
            add_prologues(&mut context.program, original, copy, descriptor.label);
            context.counts.hardened += 1;
        }
    }
    patches.into_iter().for_each(|patches| patches.apply(&mut context.program));
    keep_inner_alignment(&mut context.program);
    Ok(copies)
}

/// Copies the planned pieces, and describes each stretch of copies to the kernel.
fn copy(program: &mut Program, plan: &Plan, descriptor: Descriptor) -> Copies {
    let hardened = program.object.add_section(HARDENED_SECTION, SHF_EXECINSTR, 1);
    let destination = |id: PieceId| {
        let piece = &program[id];
        let stays = piece.kind == Kind::Fragment
            || KEPT_TOGETHER.contains(&&*program.object[piece.section].name);
        (id, if stays { piece.section } else { hardened })
    };
    let mut destinations: Vec<_> = plan.pieces.iter().copied().map(destination).collect();
    destinations.sort_by_key(|&(id, _)| program[id].kind == Kind::Cold);

    let kept = KEPT_TOGETHER.iter().filter_map(|name| program.object.find_section(name));
    let sections: Vec<SectionId> = [hardened].into_iter().chain(kept).collect();
    let starts: Vec<_> = sections.iter().map(|&section| add_boundary(program, section)).collect();
    let copies = program.copy_pieces(&destinations, SUFFIX);
    for (section, start) in sections.into_iter().zip(starts) {
        let end = add_boundary(program, section);
        descriptor.add_to(program, start, end);
    }
    plan.jump_tables.copy(program, &copies);
    copies
}

/// No later link replaces a kernel's weak functions, so branches to them lead to their copies too.
fn settle_weak_branches(program: &mut Program, plan: &Plan, copies: &Copies) {
    for copy in plan.pieces.iter().filter_map(|&piece| copies.piece(piece)) {
        for index in 0..program[copy].body.len() {
            let insn = program[copy].body[index];
            if let Some(target) = program.branch_target(&insn) {
                program.retarget(&insn, copies.target(target));
            }
        }
    }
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

/// Assembly may align a place inside a function, as some defences against speculation must.
fn keep_inner_alignment(program: &mut Program) {
    for piece in &mut program.pieces {
        let is_aligned = matches!(piece.placement, Placement::Aligned(_));
        if piece.kind == Kind::Function && piece.origin != 0 && is_aligned && !piece.is_traced() {
            piece.placement = Placement::Congruent;
        }
    }
}
