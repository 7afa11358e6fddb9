//! Makes a module's code run at any address. `docs/pic-format.md` describes the result.

mod addresses;
mod descriptor;
mod encryption;
mod frames;
mod linkage;
mod moved_code;
mod plan;
mod scratch;
mod split_input;
mod survey;
mod tables;
mod variables;
mod wrappers;

use std::collections::HashSet;

use elfmodel::code::{Kind, PieceId, Program};
use elfmodel::elf::constants::SHF_EXECINSTR;
use elfmodel::elf::{Object, SectionId};
use elfmodel::threads::map_all;
use elfmodel::{Error, Result, build_id};

pub use descriptor::{Descriptor, SECTION};

use super::split::{LeftAlone, Reason, refuse_stripped};
use crate::layout::{encode_early, lay_out};
use crate::lift;
use crate::runtime::Runtime;
use linkage::Linkage;
use plan::Plan;
use split_input::SplitInput;
use wrappers::Wrappers;

/// The section of the code that moves.
pub const MOVING_TEXT: &str = ".moving.text";
/// The section of the addresses that it needs.
pub const MOVING_GOT: &str = ".moving.got";
/// What the name of a function's moved code adds to that of its wrapper.
pub const SUFFIX: &str = ".moved";

const PAGE: u64 = 4096;
/// How often to start again without a function whose branch is stuck.
const MAX_ATTEMPTS: usize = 32;

/// What a module does beyond running at a random address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rerandomization {
    /// Encrypt return addresses, with a key for each mapping.
    pub encrypt: bool,
    /// Run each entry from outside on a fresh stack.
    pub stacks: bool,
}

impl Default for Rerandomization {
    /// Both.
    fn default() -> Self {
        Self { encrypt: true, stacks: true }
    }
}

/// What to convert, and how.
pub struct Request<'r> {
    /// Whether and how the code moves while it runs.
    pub rerandomize: Option<Rerandomization>,
    /// Given a function's name and aliases, the reason why the user keeps it fixed, if they do.
    pub exclude: &'r dyn Fn(&[&str]) -> Option<Reason>,
}

/// The account of one conversion.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The functions that move.
    pub moved: usize,
    /// The bytes of code in the input outside init and exit, without padding and replacements.
    pub code_bytes: usize,
    /// Those of them that move.
    pub moved_bytes: usize,
    /// The moved functions that can be entered from outside.
    pub wrappers: usize,
    /// The addresses that moved code needs.
    pub got_entries: usize,
    /// The functions outside that it calls.
    pub plt_entries: usize,
    /// The variables that move along.
    pub variables: usize,
    /// Every function that stays.
    pub left_alone: Vec<LeftAlone>,
    /// Every moved function that should encrypt its return address and cannot.
    pub unencrypted: Vec<LeftAlone>,
}

/// Converts an uncompressed module.
pub fn convert<'a>(bytes: &'a [u8], request: &Request) -> Result<(Object<'a>, Outcome)> {
    let mut stuck_functions = HashSet::new();
    loop {
        let mut object = Object::read(bytes)?;
        super::refuse_unliftable(&object)?;
        if !object.is_module() {
            let cause = "only a linked module has one place for its code; give the .ko";
            return Err(Error::Unsupported(cause.into()));
        }
        let split = SplitInput::take(&mut object)?;
        let mut program = lift(object)?;
        refuse_stripped(&program)?;
        let plan = Plan::new(&program, request, &stuck_functions);
        let mut outcome = plan.outcome(&program, request);
        let descriptor = Descriptor { rerandomize: request.rerandomize };
        rewrite(&mut program, &plan, split, descriptor, &mut outcome)?;
        match lay_out(program) {
            Ok(mut object) => {
                descriptor.finish(&mut object);
                build_id::mix(&mut object, descriptor.build_id_change(&outcome));
                return Ok((object, outcome));
            }
            Err(stuck) => {
                if !stuck_functions.insert(stuck.function) || stuck_functions.len() > MAX_ATTEMPTS {
                    return Err(stuck.error);
                }
            }
        }
    }
}

fn rewrite(
    program: &mut Program,
    plan: &Plan,
    split: Option<SplitInput>,
    descriptor: Descriptor,
    outcome: &mut Outcome,
) -> Result<()> {
    let text = program.object.add_section(MOVING_TEXT, SHF_EXECINSTR, PAGE);
    let mut runtime = Runtime::default();
    let variables = variables::move_private(program, plan);
    let hardened_start = split.as_ref().and_then(|split| split.first_moved(program, plan));
    let wrappers = Wrappers::add(program, plan, descriptor.rerandomize, &mut runtime)?;
    tables::keep_true(program, plan, &wrappers);
    relocate_pieces(program, plan, text);

    let mut linkage = Linkage::new(program, plan, text);
    let key =
        descriptor.rerandomize.filter(|how| how.encrypt).map(|_| encryption::add_key(program));
    let mut mover = moved_code::Mover {
        plan,
        wrappers: &wrappers,
        variables: &variables,
        key,
        linkage: &mut linkage,
        runtime: &mut runtime,
    };
    for pieces in plan.moving_pieces().collect::<Vec<_>>().chunks(rewrite::AT_A_TIME) {
        let branches = map_all(pieces, |&piece| moved_code::branches(program, piece));
        let convert = |(&piece, branches)| mover.convert(program, piece, branches);
        let patches: Vec<_> = pieces.iter().zip(branches).map(convert).collect::<Result<_>>()?;
        encode_early(program, patches);
    }
    (outcome.wrappers, outcome.variables) = (wrappers.count(), variables.count());
    (outcome.got_entries, outcome.plt_entries) = linkage.counts();
    let stubs = linkage.finish(program);
    if let Some(split) = split {
        split.put_back(program, hardened_start.map(|start| (start, stubs.plt.0)));
    }
    descriptor.add_to(program, &mut runtime, &stubs)
}

/// Puts the moving pieces in their section, and lets the others close up.
fn relocate_pieces(program: &mut Program, plan: &Plan, text: SectionId) {
    for piece in program.piece_ids() {
        if plan.moves(piece) && !is_replacement(program, piece) {
            program.move_piece(piece, text);
        }
        let align = program.object[program[piece].section].align as u32;
        program[piece].origin %=
            if program[piece].kind == Kind::Function || plan.moves(piece) { 1 } else { align };
    }
}

/// Whether a piece never runs where it stands, but is copied over an alternative's site.
fn is_replacement(program: &Program, piece: PieceId) -> bool {
    program[piece].kind == Kind::Fragment
        && program.object[program[piece].section].name == lift::REPLACEMENTS
}
