//! Finds the offsets at which every branch reaches its target.

use elfmodel::Error;
use elfmodel::code::{Insn, PieceId, Positions, Program, Traits};
use elfmodel::elf::SectionId;

/// Each round can push more branches out of reach. Real code settles in a few; after this many,
/// every branch that can grow does.
const PATIENT_ROUNDS: usize = 16;

/// A branch that is out of reach and has no longer form.
pub struct Stuck {
    /// The function that holds it.
    pub function: PieceId,
    /// The refusal, should that function be needed.
    pub error: Error,
}

/// Places a section, and widens its [short](Traits::SHORT) branches until all of them reach.
///
/// `grow` gives the branch at an index of a piece its long form, and tells whether it has one.
pub fn settle(
    program: &mut Program,
    positions: &mut Positions,
    section: SectionId,
    reaches: impl Fn(&Program, &Positions, SectionId, &Insn) -> bool,
    grow: impl Fn(&mut Program, PieceId, usize) -> bool,
) -> Result<(), Box<Stuck>> {
    let mut shorts = Vec::new();
    for &piece in &positions.sections[section.0 as usize] {
        let body = program[piece].body.iter().enumerate();
        shorts.extend(
            body.filter(|(_, insn)| insn.is(Traits::SHORT)).map(|(index, _)| (piece, index)),
        );
    }
    for round in 0.. {
        positions.place(program, section);
        let before = shorts.len();
        let mut stuck = None;
        shorts.retain(|&(piece, index)| {
            let reaches = reaches(program, positions, section, &program[piece].body[index]);
            let has_grown = (!reaches || round >= PATIENT_ROUNDS) && grow(program, piece, index);
            if !reaches && !has_grown {
                stuck = Some((piece, index));
            }
            !has_grown
        });
        if let Some((piece, index)) = stuck {
            let error = program.error_at(
                program[piece].body[index].label,
                "a short branch of fixed length cannot reach its target",
            );
            return Err(Box::new(Stuck { function: program.owner(piece), error }));
        }
        if shorts.len() == before {
            break;
        }
    }
    Ok(())
}
