//! Splits a whole kernel, from its `vmlinux.o`. `docs/split-kernel.md` describes the result.
//!
//! Hardened code is as in a module, whose pointer check already leads to the alternate address.

use std::collections::HashSet;

use elfmodel::code::{Copies, Kind, Mark, Piece, PieceId, Placement, Program, Traits};
use elfmodel::elf::Object;
use elfmodel::{Error, Result};
use rewrite::kernel::{copy, crossings, exclusion, keep_inner_alignment};
use rewrite::split::{Descriptor, Emitter, Outcome, Plan, Request, Splitter, align_section};
use rewrite::{Context, Stuck};

use super::split::{Checks, FRAMES, plan_without};
use crate::TRACER;
use crate::asm::Asm;
use crate::layout::{Reach, lay_out};
use crate::lift::lift_kernel;
use crate::word::Word;

/// Splits a `vmlinux.o`.
pub fn split<'a>(bytes: &'a [u8], request: &mut Request) -> Result<(Object<'a>, Outcome)> {
    if !request.hardenings.fptr {
        let cause =
            "a whole MIPS32 kernel without fptr: only its check leads to the alternate address";
        return Err(Error::Unsupported(cause.into()));
    }
    rewrite::split::split(&Kernel, bytes, request)
}

struct Kernel;

impl Splitter for Kernel {
    fn lift<'a>(&self, mut object: Object<'a>) -> Result<Program<'a>> {
        // The kernel's link discards this table, and `ld -r` leaves wild addresses in it.
        for frames in object.sections.iter_mut().filter(|section| section.name == FRAMES.0) {
            (frames.data, frames.relocations) = Default::default();
        }
        let mut program = lift_kernel(object)?;
        glue_at_labels(&mut program);
        Ok(program)
    }

    fn plan(&self, program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan {
        let reasons = program.piece_ids().map(|id| exclusion(program, id, request, TRACER));
        plan_without(program, reasons.collect(), request.hardenings, stuck)
    }

    fn rewrite(
        &self,
        context: &mut Context,
        plan: &Plan,
        descriptor: Descriptor,
    ) -> Result<Copies> {
        let crossings = crossings::find(&context.program)?;
        let copies = copy(&mut context.program, plan, descriptor);
        let mut patches = crossings::jumps(
            &mut context.program,
            &crossings,
            &copies,
            |program, piece, _, twin| {
                let mut asm = Asm::new(program, piece);
                asm.branch(Word::J, twin, Word::NOP);
                asm.finish()
            },
        )?;
        let mut checks = Checks::new(&context.program);
        for &original in &plan.pieces {
            let pieces = [original, copies.piece(original).expect("just copied")];
            let sites = Checks::survey(&context.program, plan, original, descriptor.hardenings);
            patches.push(checks.harden(context, &sites, pieces, descriptor.hardenings)?);
            if context.program[original].kind == Kind::Function {
                checks.add_prologues(&mut context.program, pieces, descriptor.label);
                align_section(&mut context.program, pieces[1]);
                context.counts.hardened += 1;
            }
        }
        patches.into_iter().for_each(|patches| patches.apply(&mut context.program));
        let is_compiled = |piece: &Piece| piece.body.iter().any(|insn| insn.is(Traits::TRACE));
        keep_inner_alignment(&mut context.program, is_compiled);
        Ok(copies)
    }

    fn lay_out<'a>(&self, program: Program<'a>) -> std::result::Result<Object<'a>, Box<Stuck>> {
        lay_out(program, Reach::Absolute)
    }
}

/// The kernel generates some routines while it boots, between a label at their start and one at
/// their end. A label before a piece's first word may be such an end, so nothing must come between.
fn glue_at_labels(program: &mut Program) {
    for index in 1..program.pieces.len() {
        let (before, [piece, ..]) = program.pieces.split_at_mut(index) else { continue };
        let is_at_start = |mark| {
            mark == Mark::Inner(piece.entry(), 0) || piece.kind == Kind::Data && mark != Mark::Body
        };
        if before[index - 1].section != piece.section
            || !piece.symbols.iter().any(|&(_, mark)| is_at_start(mark))
        {
            continue;
        }
        piece.placement = Placement::Glued;
        if before[index - 1].kind == Kind::Padding {
            before[index - 1].placement = Placement::Glued;
        }
    }
}
