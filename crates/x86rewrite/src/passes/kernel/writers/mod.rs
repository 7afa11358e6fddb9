//! Writer sets: the kernel checks each word that it loads in order to call it.
//! `docs/writer-sets.md` describes the result.
//!
//! ```text
//! mov 8(%rbx), %rax                      lea 8(%rbx), %rax
//!                                        call __elfsplit_load_rax
//! ...                                    ...
//! call __x86_indirect_thunk_rax          call __x86_indirect_thunk_rax
//!
//!                                        push $f; push %rax; lea 8(%rbx), %rax
//!                                        call __elfsplit_note
//!                                        pop %rax; lea 8(%rsp), %rsp
//! movq $f, 8(%rbx)                       movq $f, 8(%rbx)
//! ```
//!
//! The check stands at the load, since only there are both the word's address and its value at
//! hand. It reads the word once, and gives either that or a function that does nothing. A note lets
//! it tell what the kernel has stored from what a module has. Every other register is kept, and the
//! flags where they are live.
//!
//! This runs before the split, which then copies the checks like any other code.

mod origins;
mod survey;

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use elfmodel::code::{Flow, Insn, Operand, Patches, Piece, PieceId, Program, Role};
use elfmodel::elf::{Object, Place};
use elfmodel::{Error, Result};
use rewrite::is_glued;
use rewrite::kernel::keep_inner_alignment;
use rewrite::split::MAX_ATTEMPTS;

use super::plan;
use crate::asm::{Asm, R11, RAX, REGISTER_NAMES};
use crate::flags;
use crate::layout::lay_out;
use crate::passes::fptr;
use crate::passes::split::{Reason, Request, refuse_split};
use crate::runtime::{Import, Runtime};

const LEA: u8 = 0x8d;

/// The account of a kernel's indirect calls and jumps.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Those whose target is, on every path, a constant or a word that is checked.
    pub checked: usize,
    /// Those whose target is always a constant, or from read-only data.
    pub constant: usize,
    /// All others. What is known of their origins is checked too.
    pub untraced: Vec<Untraced>,
    /// The loads that got a check.
    pub loads: usize,
    /// The stores that got a note.
    pub stores: usize,
    /// The bytes of code in the input.
    pub code_before: usize,
}

/// An indirect branch whose target may come from a word that is not checked.
#[derive(Debug)]
pub struct Untraced {
    /// Its function and offset in the input.
    pub place: String,
    /// The first reason that was found.
    pub gap: Gap,
}

/// Why a target cannot be traced to a load that can be checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// It is an argument of a function that is exported or has its address taken.
    Argument,
    /// A call returns it, or keeps it in a register that calls may change.
    Result,
    /// It comes from arithmetic, an exchange or a conditional load.
    Computed,
    /// It comes from a variable or an argument on the stack.
    Frame,
    /// It comes from a per-CPU variable.
    PerCpu,
    /// It passes through code that is not a compiler's.
    Unusual,
    /// It is loaded in a function that must stay as it is.
    LeftAlone(Reason),
}

impl Gap {
    /// A word for the reason, which stays the same in later releases.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Argument => "argument",
            Self::Result => "result",
            Self::Computed => "computed",
            Self::Frame => "frame",
            Self::PerCpu => "per-cpu",
            Self::Unusual => "unusual-code",
            Self::LeftAlone(reason) => reason.key(),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Argument => "an argument that a module or an indirect caller may pass",
            Self::Result => "what a call has left in a register",
            Self::Computed => "computed, exchanged or loaded under a condition",
            Self::Frame => "from a variable or an argument on the stack",
            Self::PerCpu => "from a per-CPU variable",
            Self::Unusual => "from code that may fault, be replaced, or break the C convention",
            Self::LeftAlone(reason) => return write!(f, "loaded where nothing is added: {reason}"),
        })
    }
}

/// Adds the checks to a `vmlinux.o` that objtool has seen, and that is yet to be split.
///
/// `exclude` is given a function's names, and says why the user leaves it out, if they do.
pub fn insert<'a>(
    bytes: &'a [u8],
    exclude: &dyn Fn(&[&str]) -> Option<Reason>,
) -> Result<(Object<'a>, Outcome)> {
    let request = &Request { hardenings: Default::default(), exclude, next_label: &mut || 0 };
    let mut stuck = HashSet::new();
    loop {
        let object = Object::read(bytes)?;
        refuse_split(&object)?;
        require_runtime(&object)?;
        let code_before = object.code_size();
        let mut program = crate::lift(object)?;
        let survey = survey::new(&program, &|function| {
            (plan::reason(&program, function, request))
                .or(is_glued(&program, function).then_some(Reason::Glued))
                .or(stuck.contains(&function).then_some(Reason::BranchOutOfReach))
        });
        patch(&mut program, &survey)?;
        keep_inner_alignment(&mut program, Piece::is_traced);
        match lay_out(program) {
            Ok(object) => return Ok((object, Outcome { code_before, ..survey.outcome })),
            Err(failure) if stuck.len() < MAX_ATTEMPTS && stuck.insert(failure.function) => {}
            Err(failure) => return Err(failure.error),
        }
    }
}

fn require_runtime(object: &Object) -> Result<()> {
    let name = Import::Note.name();
    if object.symbols.iter().any(|it| it.name == name && it.place != Place::Undefined) {
        return Ok(());
    }
    let cause = "it has no routines for writer sets; build with CONFIG_SPLIT_WRITER_SETS";
    Err(Error::Unsupported(cause.into()))
}

fn patch(program: &mut Program, survey: &survey::Survey) -> Result<()> {
    let (mut runtime, mut all) = (Runtime::default(), BTreeMap::new());
    for &(piece, index) in &survey.stores {
        let patches = all.entry(piece).or_insert_with(|| Patches::new(piece));
        patches.before(index, note(program, &mut runtime, piece, index)?);
    }
    for &(piece, index) in &survey.loads {
        let patches = all.entry(piece).or_insert_with(|| Patches::new(piece));
        match program[piece].body[index].flow {
            Flow::Next => patches.after(index, check_load(program, &mut runtime, piece, index)?),
            _ => patches.before(index, check_branch(program, &mut runtime, piece, index)?),
        }
    }
    Patches::apply_all(all.into_values(), program);
    Ok(())
}

/// Makes `mov MEMORY, %REGISTER`, which has no prefix but REX, a `lea`. Gives the register.
fn load_address_instead(program: &mut Program, load: &mut Insn) -> u8 {
    let mut bytes = program.bytes(load).to_vec();
    bytes[1] = LEA;
    program.set_bytes(load, &bytes);
    (bytes[0] & 4) << 1 | bytes[2] >> 3 & 7
}

/// Changes the load at `index`, and gives the code that must follow it.
fn check_load(
    program: &mut Program,
    runtime: &mut Runtime,
    piece: PieceId,
    index: usize,
) -> Result<Vec<Insn>> {
    let keeps_flags = flags::are_live(program, piece, index);
    let mut load = program[piece].body[index];
    let register = REGISTER_NAMES[usize::from(load_address_instead(program, &mut load))];
    program[piece].body[index] = load;
    let routine = runtime.import(&mut program.object, Import::Load(register))?;
    let mut asm = Asm::at(program, piece, index);
    asm.call_keeping(routine, keeps_flags);
    Ok(asm.finish())
}

/// Makes the branch through memory at `index` go through `%r11`, and gives the code that loads that.
fn check_branch(
    program: &mut Program,
    runtime: &mut Runtime,
    piece: PieceId,
    index: usize,
) -> Result<Vec<Insn>> {
    let routine = runtime.import(&mut program.object, Import::Load("r11"))?;
    let mut branch = program[piece].body[index];
    let mut asm = Asm::at(program, piece, index);
    fptr::load_into_r11(&mut asm, &branch);
    asm.call(routine);
    let mut code = asm.finish();
    load_address_instead(program, &mut code[0]);

    let modrm = if branch.flow == Flow::IndirectCall { 0xd3 } else { 0xe3 };
    program.recode(&mut branch, &[0x41, 0xff, modrm], &[]);
    branch.set_register(Some(R11));
    program[piece].body[index] = branch;
    Ok(code)
}

/// The code before the store at `index`. Another CPU may load the word as soon as it is stored.
fn note(
    program: &mut Program,
    runtime: &mut Runtime,
    piece: PieceId,
    index: usize,
) -> Result<Vec<Insn>> {
    let routine = runtime.import(&mut program.object, Import::Note)?;
    let keeps_flags = flags::are_live(program, piece, index);
    let store = program[piece].body[index];
    let operands = program.operands(&store).iter().copied();
    let (word, value): (Vec<_>, Vec<_>) = operands.partition(|it| it.role == Role::Memory);
    let mut bytes = program.bytes(&store).to_vec();

    let mut asm = Asm::at(program, piece, index);
    if keeps_flags {
        asm.push_flags();
    }
    match value[..] {
        [function] => {
            // push $FUNCTION
            asm.emit(Flow::Next, &[0x68, 0, 0, 0, 0], &[Operand { field: 1, ..function }]);
            asm.adjust_unwind(8);
            bytes.truncate(bytes.len() - 4);
        }
        _ => asm.push((bytes[0] & 4) << 1 | bytes[2] >> 3 & 7),
    }
    asm.push(RAX);
    // lea WORD, %rax
    (bytes[0], bytes[1], bytes[2]) = (bytes[0] & !4, LEA, bytes[2] & 0b1100_0111);
    asm.emit(Flow::Next, &bytes, &word);
    asm.call(routine);
    asm.pop(RAX);
    asm.drop_words(1);
    if keeps_flags {
        asm.pop_flags();
    }
    Ok(asm.finish())
}
