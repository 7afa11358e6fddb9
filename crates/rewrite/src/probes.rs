//! The places of the probes that count. `docs/instrument-format.md` describes the result.

use elfmodel::code::{Kind, PieceId, Program, Target};

use crate::split::Reason;
use crate::{is_glued, is_noinstr};

/// The section of the table that the probes refer to.
pub const SECTION: &str = ".elfsplit.probes";

/// Where in a piece a probe runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spot {
    /// At the function's entry.
    Entry,
    /// When the call, jump or return with this index is about to be taken.
    Branch(usize),
    /// When the call with this index has returned.
    Returned(usize),
}

/// A probe to insert.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// The piece that gets it.
    pub piece: PieceId,
    /// Where in that piece.
    pub spot: Spot,
    /// Its record in the module's table.
    pub record: Target,
}

/// Why no probe can stand anywhere in a piece, if none can.
pub fn exclusion(program: &Program, piece: PieceId) -> Option<Reason> {
    if is_noinstr(&program.object[program[piece].section].name) {
        Some(Reason::NoInstrumentation)
    } else if is_glued(program, piece) {
        Some(Reason::Glued)
    } else if program[piece].kind == Kind::Fragment {
        Some(Reason::Obstacle(
            "a branch in an alternative",
            program.describe(program[piece].entry()),
        ))
    } else {
        (program[program.owner(piece)].kind != Kind::Function).then_some(Reason::Unnamed)
    }
}
