//! The static call graph of a lifted program. `docs/graph.md` gives its rules.

mod body;
mod entries;
mod indirect;
mod library;
mod nodes;
mod ring0;
mod sites;

use elfmodel::code::{Label, PieceId, Program};
use elfmodel::elf::SymbolId;

pub use indirect::{IndirectCalls, MAX_TARGETS};

use crate::passes::split::jump_tables::JumpTables;
use body::Bodies;

pub(crate) use sites::is_paravirtual;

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
#[derive(Debug)]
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
    /// The graph of a program that no pass has changed yet.
    pub fn new(program: &Program) -> Self {
        let jump_tables = JumpTables::find(program);
        let (functions, owners) = nodes::find(program);
        let mut graph = Self { functions, sites: Vec::new(), owners };
        graph.sites = sites::find(program, &graph, &jump_tables);
        for function in entries::find(program, &graph, &jump_tables) {
            graph.functions[function].is_entry = true;
        }
        let reasons = ring0::find(&Bodies::new(program, &graph, &jump_tables));
        for (function, reason) in graph.functions.iter_mut().zip(reasons) {
            function.ring0 = reason;
        }
        graph
    }

    /// Where the indirect sites may lead within the program, which must still be unchanged.
    pub fn indirect_calls(&self, program: &Program) -> IndirectCalls {
        indirect::find(&Bodies::new(program, self, &JumpTables::find(program)))
    }

    /// The index of the function that a piece is a part of. Data and trampolines have none.
    pub fn function_of(&self, piece: PieceId) -> Option<usize> {
        self.owners[piece.index()]
    }

    fn function_at(&self, program: &Program, label: Label) -> Option<usize> {
        self.function_of(program.piece_of(label))
    }

    /// The function that starts at a label.
    fn entered_at(&self, program: &Program, label: Label) -> Option<usize> {
        self.function_at(program, label)
            .filter(|&function| program[self.functions[function].piece].entry() == label)
    }
}
