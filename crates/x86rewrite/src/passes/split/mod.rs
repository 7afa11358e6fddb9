//! Gives each function a hardened copy. `docs/split-format.md` describes the result.

mod annotations;
mod checks;
mod gate;
pub(crate) mod jump_tables;
mod linking;
mod plan;

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Copies, Patches, PieceId, Program};
use elfmodel::elf::Object;
use elfmodel::tables::orc::UnwindId;
pub use linking::STUB_SECTION;
use rewrite::Stuck;
pub use rewrite::split::{
    Counts, Descriptor, HARDENED_SECTION, Hardenings, LeftAlone, Outcome, Reason, Request, SUFFIX,
    Stage, refuse_split, refuse_stripped,
};
pub(crate) use rewrite::split::{
    MAX_ATTEMPTS, Plan, add_boundary, descriptor, exclusion, occurrences,
};
use rewrite::split::{Splitter, align_section};

use super::Context;
use crate::asm::Asm;
use crate::layout::{encode_early, lay_out};
use crate::lift;
pub(super) use checks::Survey;
pub(super) use linking::free_callee;
pub(super) use plan::plan_without;

/// Splits an uncompressed object.
pub fn split<'a>(bytes: &'a [u8], request: &mut Request) -> Result<(Object<'a>, Outcome)> {
    split_at(Stage::default(), bytes, request)
}

/// The same for an object at some stage of its build.
pub fn split_at<'a>(
    stage: Stage,
    bytes: &'a [u8],
    request: &mut Request,
) -> Result<(Object<'a>, Outcome)> {
    let (mut object, outcome) = rewrite::split::split(&Module(stage), bytes, request)?;
    linking::export_copies(&mut object);
    Ok((object, outcome))
}

/// Splits a module, or an object at this stage of its build.
struct Module(Stage);

impl Splitter for Module {
    fn lift<'a>(&self, object: Object<'a>) -> Result<Program<'a>> {
        lift(object)
    }

    fn plan(&self, program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan {
        plan::at(self.0, program, request, stuck)
    }

    fn rewrite(
        &self,
        context: &mut Context,
        plan: &Plan,
        descriptor: Descriptor,
    ) -> Result<Copies> {
        let (originals, copies) = rewrite::split::copy(&mut context.program, plan, descriptor);
        if plan.stage == Stage::BeforeObjtool {
            annotations::copy(&mut context.program, &copies);
        }
        let stubs_follow = plan.stage == Stage::Part && !context.program.object.is_module();
        let checks = &mut Checks { stubs_follow };
        let hardened =
            rewrite::split::harden(context, plan, &originals, &copies, descriptor, checks)?;
        if stubs_follow {
            linking::add_stubs(&mut context.program, &hardened);
        }
        Ok(copies)
    }

    fn lay_out<'a>(&self, program: Program<'a>) -> std::result::Result<Object<'a>, Box<Stuck>> {
        lay_out(program)
    }
}

struct Checks {
    /// Whether the calls to other objects are yet to be led to stubs.
    stubs_follow: bool,
}

impl rewrite::split::Emitter for Checks {
    type Survey = Survey;

    fn survey(program: &Program, plan: &Plan, piece: PieceId, hardenings: Hardenings) -> Survey {
        Survey::new(program, plan, piece, hardenings)
    }

    fn harden(
        &mut self,
        context: &mut Context,
        survey: &Survey,
        [_, copy]: [PieceId; 2],
        hardenings: Hardenings,
    ) -> Result<Patches> {
        survey.harden(context, copy, hardenings)
    }

    fn add_prologues(&mut self, program: &mut Program, [base, copy]: [PieceId; 2], label: u64) {
        add_prologues(program, base, copy, label);
    }

    fn gate(
        &mut self,
        context: &mut Context,
        survey: &Survey,
        [base, copy]: [PieceId; 2],
    ) -> Result<Patches> {
        gate::insert(context, base, copy, survey.has_flags_at_entry)
    }

    fn works_locally(&self) -> bool {
        !self.stubs_follow
    }

    fn apply(&self, program: &mut Program, patches: Vec<Patches>) {
        if self.works_locally() {
            encode_early(program, patches)
        } else {
            Patches::apply_all(patches, program)
        }
    }
}

/// Puts the alternate address before both copies, and the label before the hardened one.
pub(super) fn add_prologues(program: &mut Program, base: PieceId, hardened: PieceId, label: u64) {
    add_words(program, Some(base), hardened, label);
}

/// The same for a copy that may have lost its base.
pub(super) fn add_words(
    program: &mut Program,
    base: Option<PieceId>,
    hardened: PieceId,
    label: u64,
) {
    let entry = program[hardened].entry();
    for piece in base.into_iter().chain([hardened]) {
        let mut asm = Asm::new(program, piece, UnwindId::INHERITED);
        if piece == hardened {
            asm.word(label);
        }
        asm.address(entry);
        let words = asm.finish();
        program[piece].lead.splice(..0, words);
    }
    align_section(program, hardened);
}
