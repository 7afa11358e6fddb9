//! What the passes share, whatever the instruction set: the plan and the course of a split, the
//! imports from `elfsplit.ko`, jump tables, the call graph, and the search for a layout.

pub mod calls;
pub mod jump_tables;
pub mod kernel;
mod layout;
pub mod probes;
pub mod runtime;
pub mod split;

use elfmodel::code::{PieceId, Placement, Program};
use elfmodel::elf::{Object, SymbolId};
use elfmodel::{Error, Result};

pub use layout::{AT_A_TIME, Branches, Stuck, encode, lay_out};
use runtime::{Import, Runtime};
use split::Counts;

/// The section that marks a position-independent module on x86-64.
pub const PIC_SECTION: &str = ".elfsplit.pic";
/// The section that marks GOT form on MIPS32.
pub const GOT_SECTION: &str = ".elfsplit.got";
/// The section that marks an isolated module.
pub const ISOLATE_SECTION: &str = ".elfsplit.isolate";
/// The section that marks a carved module.
pub const CARVE_SECTION: &str = ".elfsplit.carve";

/// What the passes that insert code share.
pub struct Context<'a> {
    /// The code.
    pub program: Program<'a>,
    /// Its imports so far.
    pub runtime: Runtime,
    /// What was inserted so far.
    pub counts: Counts,
}

impl Context<'_> {
    /// The symbol for an import, which is added on first use.
    pub fn import(&mut self, import: Import) -> Result<SymbolId> {
        self.runtime.import(&mut self.program.object, import)
    }
}

/// Refuses the output of a rewrite that no other can follow.
pub fn refuse_unliftable(object: &Object) -> Result<()> {
    let marks = [
        (probes::SECTION, "instrumented"),
        (ISOLATE_SECTION, "isolated"),
        (CARVE_SECTION, "carved"),
        (PIC_SECTION, "position-independent"),
        (GOT_SECTION, "position-independent"),
    ];
    let found = marks.into_iter().find(|(section, _)| object.find_section(section).is_some());
    found.map_or(Ok(()), |(_, form)| Err(Error::AlreadyRewritten(form)))
}

/// Whether a piece must keep its distance from the one before or after it.
pub fn is_glued(program: &Program, piece: PieceId) -> bool {
    program.pieces[piece.index()..].iter().take(2).any(|piece| piece.placement == Placement::Glued)
}

/// Whether the kernel forbids to instrument the code in a section.
pub fn is_noinstr(section: &str) -> bool {
    matches!(section, ".noinstr.text" | ".entry.text" | ".kprobes.text" | ".cpuidle.text")
}

/// Follows `edges` from each of `sources`, and goes on from where `changes` returns true.
pub fn spread(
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
