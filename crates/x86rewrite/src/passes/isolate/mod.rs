//! Isolation: checks on stores, indirect calls and returns, and stubs on every way in and out.
//! `docs/isolate-format.md` describes the result.
//!
//! [`Survey`] finds what each function needs, and what keeps some from getting it. The caller
//! decides on the contracts, and [`apply`] inserts the code.

mod checks;
mod compiled;
mod stores;
mod stubs;
mod survey;

use elfmodel::Result;
use elfmodel::code::{Label, Program};
use elfmodel::elf::Object;
use rewrite::Stuck;

pub use compiled::Compiled;
pub use stores::is_own_data;
pub use stubs::{Stub, Way};
pub use survey::{Survey, is_kernel_note};

use crate::runtime::Runtime;

/// What was inserted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Stores that are checked.
    pub checked_stores: usize,
    /// Stores that provably go to the function's frame or the module's data.
    pub proven_stores: usize,
    /// Indirect calls and jumps.
    pub checked_calls: usize,
    /// Functions that use the shadow stack.
    pub shadowed: usize,
}

/// Inserts the checks and the stubs. Gives the address of each stub.
pub fn apply(
    program: &mut Program,
    survey: &Survey,
    stubs: &[Stub],
) -> Result<(Counts, Vec<Label>)> {
    let mut runtime = Runtime::default();
    // A module without any check must still bring `elfsplit.ko`, which reads its descriptor.
    runtime.import(&mut program.object, crate::runtime::Import::Entry)?;
    let labels = stubs::add(program, survey, stubs, &mut runtime)?;
    Ok((checks::insert(program, survey, &mut runtime)?, labels))
}

/// Writes the program.
pub fn finish(program: Program) -> std::result::Result<Object, Box<Stuck>> {
    crate::layout::lay_out(program)
}
