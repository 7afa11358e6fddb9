//! The static call graph of a lifted program. `docs/graph.md` gives its rules.

pub(crate) mod body;
pub(crate) mod indirect;
mod ring0;

use elfmodel::code::{PieceId, Program};
pub use rewrite::calls::{Callee, IndirectCalls, MAX_TARGETS, Node, Site};

use crate::passes::split::jump_tables;
use body::Bodies;

pub(crate) use rewrite::calls::is_paravirtual;

/// The graph of a program that no pass has changed yet.
pub fn graph(program: &Program) -> rewrite::calls::CallGraph {
    let jump_tables = jump_tables::find(program);
    let mut graph = rewrite::calls::CallGraph::new(program, &jump_tables);
    let reasons = ring0::find(&Bodies::new(program, &graph, &jump_tables));
    for (function, reason) in graph.functions.iter_mut().zip(reasons) {
        function.ring0 = reason;
    }
    graph
}

/// Where the indirect sites may lead within the program, which must still be unchanged.
pub fn indirect_calls(program: &Program, graph: &rewrite::calls::CallGraph) -> IndirectCalls {
    indirect::find(&Bodies::new(program, graph, &jump_tables::find(program)))
}

/// The same two as methods, for callers that know only x86-64.
#[derive(Debug)]
pub struct CallGraph {
    /// The functions, in the order of their pieces.
    pub functions: Vec<Node>,
    /// The calls, in the order of their pieces and instructions.
    pub sites: Vec<Site>,
    shared: rewrite::calls::CallGraph,
}

impl CallGraph {
    /// See [`graph`].
    pub fn new(program: &Program) -> Self {
        let shared = graph(program);
        Self { functions: shared.functions.clone(), sites: shared.sites.clone(), shared }
    }

    /// See [`indirect_calls`].
    pub fn indirect_calls(&self, program: &Program) -> IndirectCalls {
        indirect_calls(program, &self.shared)
    }

    /// The index of the function that a piece is a part of. Data and trampolines have none.
    pub fn function_of(&self, piece: PieceId) -> Option<usize> {
        self.shared.function_of(piece)
    }
}
