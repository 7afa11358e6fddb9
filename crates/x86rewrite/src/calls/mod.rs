//! The static call graph of a lifted program. `docs/graph.md` gives its rules.

mod body;
mod indirect;
mod ring0;

use std::ops::{Deref, DerefMut};

use elfmodel::code::Program;
pub use rewrite::calls::{Callee, IndirectCalls, MAX_TARGETS, Node, Site};

use crate::passes::split::jump_tables;
use body::Bodies;

pub(crate) use rewrite::calls::is_paravirtual;

/// The functions of an x86-64 program, and the places where they call.
#[derive(Debug)]
pub struct CallGraph(pub rewrite::calls::CallGraph);

impl CallGraph {
    /// The graph of a program that no pass has changed yet.
    pub fn new(program: &Program) -> Self {
        let jump_tables = jump_tables::find(program);
        let mut graph = rewrite::calls::CallGraph::new(program, &jump_tables);
        let reasons = ring0::find(&Bodies::new(program, &graph, &jump_tables));
        for (function, reason) in graph.functions.iter_mut().zip(reasons) {
            function.ring0 = reason;
        }
        Self(graph)
    }

    /// Where the indirect sites may lead within the program, which must still be unchanged.
    pub fn indirect_calls(&self, program: &Program) -> IndirectCalls {
        indirect_calls(program, self)
    }
}

/// The same as [`CallGraph::indirect_calls`].
pub fn indirect_calls(program: &Program, graph: &rewrite::calls::CallGraph) -> IndirectCalls {
    indirect::find(&Bodies::new(program, graph, &jump_tables::find(program)))
}

impl Deref for CallGraph {
    type Target = rewrite::calls::CallGraph;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for CallGraph {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
