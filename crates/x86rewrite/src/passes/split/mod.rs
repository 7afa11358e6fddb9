//! Gives each function a hardened copy. `docs/split-format.md` describes the result.

mod annotations;
pub(crate) mod descriptor;
mod gate;
pub(crate) mod jump_tables;
mod linking;
mod outcome;
mod plan;

use std::collections::{BTreeMap, HashSet};

use elfmodel::code::{Copies, Flow, Kind, Patches, Piece, PieceId, Placement, Program, Traits};
use elfmodel::elf::constants::{SHF_EXECINSTR, STB_LOCAL, STT_FUNC};
use elfmodel::elf::{Object, SectionId};
use elfmodel::tables::orc::UnwindId;
use elfmodel::{Error, Result, build_id};

pub use descriptor::Descriptor;
pub use linking::STUB_SECTION;
pub use outcome::{Counts, LeftAlone, Outcome, Reason};

use super::{Context, fptr, stack_check, stack_clear};
use crate::asm::Asm;
use crate::layout::lay_out;
use crate::{lift, stack};
pub(super) use linking::free_callee;
pub(super) use plan::{Plan, exclusion};

/// What the name of a hardened copy adds to its function's.
pub const SUFFIX: &str = "__hdn";
/// The section of the hardened copies.
pub const HARDENED_SECTION: &str = ".text.hdn";

/// How often to start again without a function whose branch is stuck, or with another label.
pub(super) const MAX_ATTEMPTS: usize = 32;

/// Which protections the hardened copy gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hardenings {
    /// Stop a function before it exhausts the stack.
    pub stack_check: bool,
    /// Zero each stack frame.
    pub stack_clear: bool,
    /// Allow indirect branches only to the entries of functions.
    pub fptr: bool,
}

impl Default for Hardenings {
    /// All of them.
    fn default() -> Self {
        Self { stack_check: true, stack_clear: true, fptr: true }
    }
}

/// What to split, and how.
pub struct Request<'r> {
    /// The protections.
    pub hardenings: Hardenings,
    /// Given a function's name and aliases, the reason why the user leaves it out, if they do.
    pub exclude: &'r dyn Fn(&[&str]) -> Option<Reason>,
    /// Gives a fresh candidate for the verification label on each call.
    pub next_label: &'r mut dyn FnMut() -> u64,
}

/// How far an object has come in its build. A finished module needs no choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It may be linked with other split objects, whose copies its hardened code then calls.
    #[default]
    Part,
    /// It holds all of its module's code, so that it needs no stubs for other objects' copies.
    Whole,
    /// objtool has yet to see it. Prologues, and calls of other objects' copies, are left to
    /// [`prologues`](super::prologues).
    BeforeObjtool,
}

/// The steps that differ between a module and a whole kernel.
pub(super) struct Steps {
    /// Is also given the functions that an earlier attempt could not lay out.
    pub plan: fn(&Program, &Request, &HashSet<PieceId>) -> Plan,
    pub rewrite: fn(&mut Context, &Plan, Descriptor) -> Result<Copies>,
}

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
    let plan = match stage {
        Stage::Part => Plan::new,
        Stage::Whole => Plan::whole,
        Stage::BeforeObjtool => Plan::before_objtool,
    };
    let (mut object, outcome) = split_by(Steps { plan, rewrite }, bytes, request)?;
    linking::export_copies(&mut object);
    Ok((object, outcome))
}

pub(super) fn split_by<'a>(
    steps: Steps,
    bytes: &'a [u8],
    request: &mut Request,
) -> Result<(Object<'a>, Outcome)> {
    let mut stuck_functions = HashSet::new();
    let mut failure = None;
    for _ in 0..MAX_ATTEMPTS {
        let object = Object::read(bytes)?;
        refuse_split(&object)?;
        let code_before = code_size(&object);
        let program = lift(object)?;
        refuse_stripped(&program)?;
        let plan = (steps.plan)(&program, request, &stuck_functions);
        let left_alone = LeftAlone::list(&program, &plan.reasons);
        let descriptor =
            Descriptor { hardenings: request.hardenings, label: (request.next_label)() };

        let mut context =
            Context { program, runtime: Default::default(), counts: Counts::default() };
        let copies = (steps.rewrite)(&mut context, &plan, descriptor)?;
        let Context { program, counts, .. } = context;
        let labels = if plan.stage == Stage::BeforeObjtool { 0 } else { counts.hardened };
        match lay_out(program) {
            Ok(mut object) if occurrences(&object, descriptor.label) == labels => {
                build_id::mix(&mut object, descriptor.label);
                let code_after = code_size(&object);
                return Ok((
                    object,
                    Outcome {
                        label: descriptor.label,
                        counts,
                        code_before,
                        code_after,
                        left_alone,
                    },
                ));
            }
            Ok(_) => {
                failure =
                    Some(Error::Unsupported("every label that was tried occurs in the code".into()))
            }
            Err(stuck) => {
                let is_culprit = |&id: &PieceId| {
                    id == stuck.function || copies.piece(id) == Some(stuck.function)
                };
                let Some(function) = plan.pieces.iter().copied().find(is_culprit) else {
                    return Err(stuck.error);
                };
                stuck_functions.insert(function);
                failure = Some(stuck.error);
            }
        }
    }
    Err(failure.expect("every attempt failed"))
}

/// Refuses an object that is the output of [`split`], or of another rewrite that leaves a mark.
pub fn refuse_split(object: &Object) -> Result<()> {
    super::refuse_unliftable(object)?;
    match object.find_section(descriptor::SECTION).or(object.find_section(HARDENED_SECTION)) {
        Some(_) => Err(Error::AlreadySplit),
        None => Ok(()),
    }
}

/// Static functions without symbols would stay unhardened, and fail the pointer check at run time.
pub fn refuse_stripped(program: &Program) -> Result<()> {
    let has_locals = program
        .object
        .symbols
        .iter()
        .any(|symbol| symbol.kind == STT_FUNC && symbol.binding == STB_LOCAL);
    let mut unnamed = program.pieces.iter().filter(|piece| piece.kind == Kind::Unnamed);
    if !has_locals && unnamed.any(|piece| piece.body.iter().any(|insn| insn.is(Traits::TRACE))) {
        return Err(Error::Unsupported(
            "its local symbols were stripped; strip only debug information".into(),
        ));
    }
    Ok(())
}

fn rewrite(context: &mut Context, plan: &Plan, descriptor: Descriptor) -> Result<Copies> {
    let (originals, copies) = copy(&mut context.program, plan, descriptor);
    let copy_of = |original| copies.piece(original).expect("just copied");

    // Patches wait until all are made, since looking ahead for live flags crosses functions.
    let mut patches = Vec::with_capacity(plan.pieces.len() * 2);
    for &original in &originals {
        let copy = copy_of(original);
        patches.push(harden(context, plan, original, copy, descriptor.hardenings)?);
        if context.program[original].kind == Kind::Function {
            if plan.stage == Stage::BeforeObjtool {
                align_section(&mut context.program, copy);
            } else {
                add_prologues(&mut context.program, original, copy, descriptor.label);
            }
            context.counts.hardened += 1;
            if plan.has_gate(original) {
                patches.push(gate::insert(context, original, copy)?);
            }
        }
    }
    patches.into_iter().for_each(|patches| patches.apply(&mut context.program));
    if !context.program.object.is_module() {
        let hardened: Vec<_> = originals.into_iter().map(copy_of).collect();
        linking::localize_weak(&mut context.program, &hardened);
        if plan.stage == Stage::Part {
            linking::add_stubs(&mut context.program, &hardened);
        }
    }
    // A module without a single gate still names the companion, as every split module does.
    context.import(crate::runtime::Import::Bound)?;
    Ok(copies)
}

/// Copies the planned pieces, and returns them in the order of their copies.
///
/// The copy of a function in a section group goes to a hardened section in that group.
fn copy(program: &mut Program, plan: &Plan, descriptor: Descriptor) -> (Vec<PieceId>, Copies) {
    let group_of =
        |program: &Program, id| program.object.discardable_with(program[program.owner(id)].section);
    let mut originals = plan.pieces.clone();
    originals.sort_by_cached_key(|&id| (group_of(program, id), program[id].kind == Kind::Cold));
    let mut sections = BTreeMap::new();
    let mut section_for = |program: &mut Program, group| {
        let (section, _) = *sections.entry(group).or_insert_with(|| {
            let section = program.object.add_section(HARDENED_SECTION, SHF_EXECINSTR, 1);
            program.object.join_group(section, group);
            (section, add_boundary(program, section))
        });
        section
    };
    section_for(program, None);
    let destination = |&id: &PieceId| match program[id].kind {
        Kind::Fragment => (id, program[id].section),
        _ => {
            let group = group_of(program, id);
            (id, section_for(program, group))
        }
    };
    let destinations: Vec<_> = originals.iter().map(destination).collect();
    let copies = program.copy_pieces(&destinations, SUFFIX);
    for (section, start) in sections.into_values() {
        if plan.stage == Stage::BeforeObjtool {
            descriptor.add_unfinished_to(program, start);
        } else {
            let end = add_boundary(program, section);
            descriptor.add_to(program, start, end);
        }
    }
    plan.jump_tables.copy(program, &copies);
    if plan.stage == Stage::BeforeObjtool {
        annotations::copy(program, &copies);
    }
    (originals, copies)
}

/// An empty piece at the end of a section so far, for its label.
pub(super) fn add_boundary(program: &mut Program, section: SectionId) -> elfmodel::code::Label {
    let piece = program.add_piece(Piece::new(Kind::Data, section, 0, Placement::Aligned(1)));
    let mark = program.new_insn(piece, Flow::End, &[], &[]);
    program[piece].body.push(mark);
    mark.label
}

pub(super) fn harden(
    context: &mut Context,
    plan: &Plan,
    original: PieceId,
    copy: PieceId,
    hardenings: Hardenings,
) -> Result<Patches> {
    let mut patches = Patches::new(copy);
    let mut stubs = stack_check::Stubs::new(plan.stage == Stage::BeforeObjtool);
    let changes = stack::changes(&context.program, copy);
    if hardenings.stack_check {
        stack_check::insert(context, &mut patches, &changes, &mut stubs)?;
    }
    if hardenings.stack_check || hardenings.stack_clear {
        stack_clear::walk_to_moves(
            context,
            &mut patches,
            &changes,
            hardenings.stack_check.then_some(&mut stubs),
        );
    }
    if hardenings.stack_clear {
        stack_clear::insert(context, &mut patches, &changes)?;
    }
    if hardenings.fptr {
        let sites = fptr::sites(&context.program, original, &plan.jump_tables);
        fptr::insert(context, &mut patches, &sites)?;
    }
    stubs.append(context, &mut patches)?;
    Ok(patches)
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

fn align_section(program: &mut Program, function: PieceId) {
    if let Piece { placement: Placement::Aligned(align), section, .. } = program[function] {
        let section = &mut program.object[section];
        section.align = section.align.max(align.into());
    }
}

fn code_size(object: &Object) -> usize {
    object
        .sections
        .iter()
        .filter(|section| section.is_code())
        .map(|section| section.data.len())
        .sum()
}

pub(super) fn occurrences(object: &Object, label: u64) -> usize {
    let bytes = label.to_le_bytes();
    let finder = memchr::memmem::Finder::new(&bytes);
    object
        .sections
        .iter()
        .filter(|section| section.is_code())
        .map(|section| finder.find_iter(&section.data).count())
        .sum()
}
