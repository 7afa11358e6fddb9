//! Carving: moves functions into a program, and leaves stubs. `docs/carve-format.md` describes the result.
//!
//! | file | job |
//! |---|---|
//! | `steps` | what each instruction needs in user mode, or why it cannot run there |
//! | `sites` | numbers the places at which moved code needs the kernel |
//! | `sources` | where each address that those use can come from |
//! | `code` | the moved code |
//! | `program` | the executable around it |
//! | `stubs` | what stays in the module |

mod code;
mod program;
mod sites;
mod sources;
pub(crate) mod steps;
mod stubs;
mod values;

use elfmodel::Result;
use elfmodel::code::{PieceId, Program, Target};
use elfmodel::elf::Object;
use rewrite::calls::CallGraph;

pub use code::Code;
pub use program::{link, timing_program};
pub use sites::{Kind, Moved, Place, Signature, Site};
pub use stubs::replace_with_stubs;
pub use values::{Origin, Sources};

use crate::calls::body::Bodies;
use crate::passes::split::jump_tables;
use steps::Notes;

/// The moved part of a module.
pub struct Carving {
    /// The functions.
    pub functions: Vec<Moved>,
    /// The places at which they need the kernel.
    pub sites: Vec<Site>,
    /// The addresses that they name.
    pub places: Vec<Place>,
    /// Their code.
    pub code: Code,
}

/// Translates the functions with these indices, none of which needs ring 0.
pub fn translate(
    program: &Program,
    graph: &CallGraph,
    moved: &[usize],
    signature_of: &dyn Fn(Target) -> Signature,
) -> Result<Carving> {
    let jump_tables = jump_tables::find(program);
    let bodies = Bodies::new(program, graph, &jump_tables);
    let mut plan = sites::Plan::new(&bodies, moved, signature_of)?;
    sources::trace(&mut plan);
    let code = code::emit(&mut plan)?;
    Ok(plan.finish(code))
}

/// The instructions that would need the kernel for memory or a library function, if their function moved.
/// Each comes with that function's index, and with the number of requests that it makes.
pub fn accesses(program: &Program, graph: &CallGraph) -> Vec<(usize, PieceId, usize, usize)> {
    let jump_tables = jump_tables::find(program);
    let bodies = Bodies::new(program, graph, &jump_tables);
    let (mut notes, mut found) = (Notes::new(&bodies), Vec::new());
    for body in bodies.iter().filter(|body| graph.functions[body.function].ring0.is_none()) {
        for (position, step) in notes.steps(&body).into_iter().flatten().enumerate() {
            let (piece, index) = body.place(position);
            let count = step.map_or(0, |step| step.accesses());
            found.extend((count > 0).then_some((body.function, piece, index, count)));
        }
    }
    found
}

/// Writes the module.
pub fn finish(program: Program) -> Result<Object> {
    crate::layout::lay_out(program).map_err(|stuck| stuck.error)
}
