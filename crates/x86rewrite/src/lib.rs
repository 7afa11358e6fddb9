//! Lifting, passes and layout for x86-64 kernel objects.

mod asm;
pub mod calls;
pub mod fields;
mod flags;
mod layout;
mod lift;
pub mod passes;
mod stack;

use elfmodel::Result;
use elfmodel::elf::Object;

pub use lift::{is_thunk, lift};
pub use rewrite::runtime;

/// Lifts an object and writes it again, with no pass between.
pub fn relift(object: Object) -> Result<Object> {
    layout::lay_out(lift(object)?).map_err(|stuck| stuck.error)
}
