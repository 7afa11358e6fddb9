//! Gives each function a hardened copy. `docs/split-format.md` describes the result.

mod copies;
pub mod descriptor;
mod outcome;
mod plan;

use std::collections::HashSet;

use elfmodel::code::{Copies, Kind, PieceId, Program, Traits};
use elfmodel::elf::Object;
use elfmodel::elf::constants::{STB_LOCAL, STT_FUNC};
use elfmodel::{Error, Result, build_id};

pub use copies::{Emitter, add_boundary, align_section, copy, harden};
pub use descriptor::Descriptor;
pub use outcome::{Counts, LeftAlone, Outcome, Reason};
pub use plan::{Judge, Plan, exclusion, exclusions};

use crate::{Context, Stuck};

/// What the name of a hardened copy adds to its function's.
pub const SUFFIX: &str = "__hdn";
/// The section of the hardened copies.
pub const HARDENED_SECTION: &str = ".text.hdn";

/// How often to start again without a function whose branch is stuck, or with another label.
pub const MAX_ATTEMPTS: usize = 32;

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
    /// the pass `prologues`.
    BeforeObjtool,
}

/// The steps that differ between instruction sets, and between a module and a whole kernel.
pub trait Splitter {
    /// Lifts every instruction.
    fn lift<'a>(&self, object: Object<'a>) -> Result<Program<'a>>;

    /// Plans the split. An earlier attempt could not lay out the functions in `stuck`.
    fn plan(&self, program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan;

    /// Copies and hardens.
    fn rewrite(&self, context: &mut Context, plan: &Plan, descriptor: Descriptor)
    -> Result<Copies>;

    /// Writes the code, symbols and tables.
    fn lay_out<'a>(&self, program: Program<'a>) -> std::result::Result<Object<'a>, Box<Stuck>>;
}

/// Splits an uncompressed object.
pub fn split<'a>(
    splitter: &impl Splitter,
    bytes: &'a [u8],
    request: &mut Request,
) -> Result<(Object<'a>, Outcome)> {
    let mut stuck_functions = HashSet::new();
    let mut failure = None;
    for _ in 0..MAX_ATTEMPTS {
        let object = Object::read(bytes)?;
        refuse_split(&object)?;
        let code_before = object.code_size();
        let program = splitter.lift(object)?;
        refuse_stripped(&program)?;
        let plan = splitter.plan(&program, request, &stuck_functions);
        let left_alone = LeftAlone::list(&program, &plan.reasons);
        let descriptor =
            Descriptor { hardenings: request.hardenings, label: (request.next_label)() };

        let mut context =
            Context { program, runtime: Default::default(), counts: Counts::default() };
        let copies = splitter.rewrite(&mut context, &plan, descriptor)?;
        let Context { program, counts, .. } = context;
        let labels = if plan.stage == Stage::BeforeObjtool { 0 } else { counts.hardened };
        match splitter.lay_out(program) {
            Ok(mut object) if occurrences(&object, descriptor.label) == labels => {
                build_id::mix(&mut object, descriptor.label);
                let code_after = object.code_size();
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
    crate::refuse_unliftable(object)?;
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

/// How often a label stands in the code.
pub fn occurrences(object: &Object, label: u64) -> usize {
    let bytes = object.layout().long_bytes(label);
    let finder = memchr::memmem::Finder::new(&bytes);
    object
        .sections
        .iter()
        .filter(|section| section.is_code())
        .map(|section| finder.find_iter(&section.data).count())
        .sum()
}
