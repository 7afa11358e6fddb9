//! Passes over a lifted program.

pub mod clone;
mod fptr;
pub mod kernel;
pub mod pic;
pub mod probes;
pub mod prologues;
pub mod split;
mod stack_check;
mod stack_clear;

use elfmodel::code::{Insn, Patches, Piece, PieceId, Program, Traits};
use elfmodel::elf::{Object, SymbolId};
use elfmodel::{Error, Result};

use crate::runtime::{Import, Runtime};
use split::Counts;

/// What the passes that insert code share.
struct Context<'a> {
    program: Program<'a>,
    runtime: Runtime,
    counts: Counts,
}

impl Context<'_> {
    fn import(&mut self, import: Import) -> Result<SymbolId> {
        self.runtime.import(&mut self.program.object, import)
    }
}

/// Refuses the output of a rewrite that no other can follow.
fn refuse_unliftable(object: &Object) -> Result<()> {
    let marks = [(probes::SECTION, "instrumented"), (pic::SECTION, "position-independent")];
    let found = marks.into_iter().find(|(section, _)| object.find_section(section).is_some());
    found.map_or(Ok(()), |(_, form)| Err(Error::AlreadyRewritten(form)))
}

/// Whether the kernel forbids to instrument the code in a section.
pub(crate) fn is_noinstr(section: &str) -> bool {
    matches!(section, ".noinstr.text" | ".entry.text" | ".kprobes.text" | ".cpuidle.text")
}

/// Follows `edges` from each of `sources`, and goes on from where `changes` returns true.
fn spread(
    mut edges: Vec<(PieceId, PieceId)>,
    mut sources: Vec<PieceId>,
    mut changes: impl FnMut(PieceId, PieceId) -> bool,
) {
    edges.sort_unstable();
    while let Some(source) = sources.pop() {
        let first = edges.partition_point(|&(from, _)| from < source);
        let targets = edges[first..].iter().take_while(|&&(from, _)| from == source);
        sources.extend(targets.map(|&(_, to)| to).filter(|&to| changes(source, to)));
    }
}

/// The index of a function's first instruction after `endbr64` and `call __fentry__`.
///
/// Indirect branch tracking, ftrace and kprobes all expect those two at the very entry.
fn after_preamble(function: &Piece) -> usize {
    let index = usize::from(function.body[0].is(Traits::LANDING));
    index + usize::from(function.body[index].is(Traits::TRACE))
}

/// Inserts code that runs once for each call of a function, right after its preamble.
fn insert_at_entry(patches: &mut Patches, index: usize, code: Vec<Insn>) {
    match index.checked_sub(1) {
        Some(last) => patches.after(last, code),
        None => patches.before(0, code),
    }
}
