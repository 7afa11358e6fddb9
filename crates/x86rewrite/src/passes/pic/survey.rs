//! Finds out what the plan needs to know of each piece. Threads share the pieces, and visit each twice.

use elfmodel::code::{Flow, Insn, Operand, PieceId, Program, Traits};
use elfmodel::threads::map_runs;

use super::addresses::{Conversion, Converter};
use super::frames::FramePart;
use super::variables::{self, Sources};
use crate::flags;

/// What a piece shows by itself.
pub(super) struct Summary {
    pub size: usize,
    /// Those of all its instructions.
    pub traits: Traits,
    pub jumps_indirectly: bool,
    /// Whether it may call through a pointer with `%r10`, `%r11` or the flags in use.
    pub has_private_pointers: bool,
    pub frame: FramePart,
}

impl Summary {
    /// Only a module that moves while it runs needs the last two.
    pub fn of(program: &Program, id: PieceId, moves_again: bool) -> Self {
        let (mut size, mut traits) = (0, Traits::empty());
        for insn in &program[id].body {
            size += usize::from(insn.len);
            traits |= insn.traits;
        }
        Self {
            size,
            traits,
            jumps_indirectly: program[id].has_had(Flow::IndirectJump),
            has_private_pointers: moves_again && has_private_pointers(program, id, traits),
            frame: if moves_again { FramePart::of(program, id) } else { FramePart::default() },
        }
    }
}

fn has_private_pointers(program: &Program, piece: PieceId, traits: Traits) -> bool {
    let names_spares = traits.intersects(Traits::NAMES_R10 | Traits::NAMES_R11);
    let is_call = |insn: &Insn| insn.flow == Flow::IndirectCall && !insn.is(Traits::FIXED);
    program[piece].find_all(is_call).any(|(index, _)| {
        names_spares && !flags::is_traced(program, piece)
            || flags::are_read_from(program, piece, index + 1)
    })
}

/// The addresses in a piece.
pub(super) struct Addresses {
    pub of_code: Vec<(Insn, Operand)>,
    pub of_variables: Vec<variables::Use>,
    /// How to be rid of them, or where and why it cannot move.
    pub conversions: Result<Vec<Conversion>, (usize, &'static str)>,
}

/// Those of every piece. `traits` are those of each whole function, by its piece.
pub(super) fn addresses(
    program: &Program,
    traits: &[Traits],
    may_move: impl Fn(PieceId) -> bool + Sync,
) -> Vec<Addresses> {
    let sources = Sources::new(&program.object);
    map_runs(&program.piece_ids().collect::<Vec<_>>(), |pieces| {
        let mut converter = Converter::new(traits);
        let survey = |&piece| Addresses {
            of_code: program.references_in(piece),
            of_variables: sources.uses_in(program, piece),
            conversions: match may_move(piece) {
                true => super::plan::obstacle(program, piece)
                    .map_or_else(|| converter.plan(program, piece), Err),
                false => Ok(Vec::new()),
            },
        };
        pieces.iter().map(survey).collect()
    })
}
