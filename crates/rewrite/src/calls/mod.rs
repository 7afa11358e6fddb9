//! The static call graph of a lifted program. `docs/graph.md` gives its rules.

mod entries;
mod library;
mod nodes;
mod sites;

use elfmodel::code::{Label, PieceId, Program};
use elfmodel::elf::SymbolId;

pub use entries::{address_taken, lists_exports, pointee};
pub use library::contains as is_library;
pub use sites::is_paravirtual;

use crate::jump_tables::JumpTables;

/// A site with more possible targets gets none: they would say little, and grow with the square of the module.
pub const MAX_TARGETS: usize = 64;

/// The possible targets of a program's indirect calls.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct IndirectCalls {
    /// Indices of caller and callee, sorted, each pair once.
    pub edges: Vec<(usize, usize)>,
    /// How many sites have more than [`MAX_TARGETS`] possible targets, and so no edges.
    pub vague_sites: usize,
}

/// The functions of a program, and the places where they call.
#[derive(Debug)]
pub struct CallGraph {
    /// The functions, in the order of their pieces.
    pub functions: Vec<Node>,
    /// The calls, in the order of their pieces and instructions.
    pub sites: Vec<Site>,
    /// For each piece, the function that it is a part of.
    owners: Vec<Option<usize>>,
}

/// A function, with its cold parts and fragments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// The piece that holds its entry.
    pub piece: PieceId,
    /// A name that no other function has.
    pub name: String,
    /// The bytes of all its parts.
    pub size: u32,
    /// Whether the kernel can call it.
    pub is_entry: bool,
    /// Why it cannot leave ring 0, if it cannot.
    pub ring0: Option<String>,
}

/// A call, a tail call, or a jump into another function.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The piece that holds the instruction.
    pub piece: PieceId,
    /// The instruction's index in that piece's body.
    pub index: usize,
    /// The index of the function that the piece belongs to.
    pub caller: usize,
    /// Where it leads.
    pub callee: Callee,
}

/// Where a [`Site`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// To the function with this index.
    Function(usize),
    /// To an import, or to a static call's trampoline.
    Kernel(SymbolId),
    /// Through a pointer.
    Indirect,
}

impl CallGraph {
    /// The graph of a program that no pass has changed yet. Nothing in it needs ring 0 so far.
    pub fn new(program: &Program, jump_tables: &JumpTables) -> Self {
        let (functions, owners) = nodes::find(program);
        let mut graph = Self { functions, sites: Vec::new(), owners };
        graph.sites = sites::find(program, &graph, jump_tables);
        for function in entries::find(program, &graph, jump_tables) {
            graph.functions[function].is_entry = true;
        }
        graph
    }

    /// The index of the function that a piece is a part of. Data and trampolines have none.
    pub fn function_of(&self, piece: PieceId) -> Option<usize> {
        self.owners[piece.index()]
    }

    /// The function that holds a label.
    pub fn function_at(&self, program: &Program, label: Label) -> Option<usize> {
        self.function_of(program.piece_of(label))
    }

    /// The function that starts at a label.
    pub fn entered_at(&self, program: &Program, label: Label) -> Option<usize> {
        self.function_at(program, label)
            .filter(|&function| program[self.functions[function].piece].entry() == label)
    }
}
