//! Lifting, passes and layout for MIPS32 kernel objects: o32, in either byte order.

mod asm;
pub mod calls;
mod flow;
mod jump_tables;
mod layout;
mod lift;
pub mod passes;
mod slots;
mod word;

use elfmodel::Result;
use elfmodel::elf::Object;

pub use lift::lift;

/// The function tracer's routine.
const TRACER: &str = "_mcount";

/// Lifts an object and writes it again, with no pass between.
pub fn relift(object: Object) -> Result<Object> {
    layout::lay_out(lift(object)?, layout::Reach::Absolute).map_err(|stuck| stuck.error)
}
