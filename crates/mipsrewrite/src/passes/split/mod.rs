//! Gives each function a hardened copy.

mod checks;
mod gate;
mod imports;
mod rules;

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Copies, PieceId, Program};
use elfmodel::elf::Object;
use rewrite::split::{
    Descriptor, Hardenings, Outcome, Plan, Reason, Request, Splitter, exclusions,
};
use rewrite::{Context, Stuck};

use crate::layout::{Reach, lay_out};
pub(super) use checks::Checks;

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
