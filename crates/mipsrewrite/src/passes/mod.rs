//! Passes over a lifted program. `docs/mips-format.md` describes their results.

mod fptr;
pub mod got;
pub mod kernel;
pub mod probes;
pub mod split;
mod stack;
mod stubs;
