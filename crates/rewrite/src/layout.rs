//! Widens the short branches that do not reach their targets, and writes the program.

use elfmodel::Error;
use elfmodel::code::{Encoded, Encoder, Insn, PieceId, Positions, Program, Role, Target, Traits};
use elfmodel::elf::{Object, SectionId};
use elfmodel::threads::map_all;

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

/// The [short](Traits::SHORT) branches of an instruction set.
pub trait Branches: Encoder {
    /// The operands that must be in reach.
    const ROLES: &[Role];

    /// Whether one reaches so many bytes from its own start.
    fn reaches(&self, insn: &Insn, distance: i64) -> bool;

    /// Gives the one at an index of a piece its long form, and tells whether it has one.
    fn grow(&self, program: &mut Program, piece: PieceId, index: usize) -> bool;
}

/// Writes a program's code, symbols and tables into its object.
pub fn lay_out<'a>(
    mut program: Program<'a>,
    branches: &impl Branches,
) -> Result<Object<'a>, Box<Stuck>> {
    // No function is to blame, so leaving this one out fails in the same way.
    program.orc.check_count().map_err(|error| Stuck { function: PieceId(0), error })?;
    let due: Vec<_> = program.piece_ids().filter(|&id| !program[id].is_encoded()).collect();
    due.chunks(AT_A_TIME).try_for_each(|batch| encode(&mut program, batch, branches))?;
    let mut positions = Positions::new(&mut program);
    for section in program.object.section_ids() {
        place(&mut program, &mut positions, section, branches)?;
    }
    Ok(program.finish(&positions, branches))
}

/// So many pieces stay in the cache from one step to the next, and keep several threads busy.
pub const AT_A_TIME: usize = 1024;

/// Encodes pieces that are in their last sections and that no pass will look at again.
///
/// Only one with a short branch to another piece of its section keeps its instructions.
pub fn encode(
    program: &mut Program,
    pieces: &[PieceId],
    branches: &impl Branches,
) -> Result<(), Box<Stuck>> {
    let mut pending: Vec<_> = pieces.iter().copied().filter(|&id| program[id].is_kept()).collect();
    for round in 0.. {
        let attempts =
            map_all(&pending, |&id| attempt(program, id, branches, round == PATIENT_ROUNDS));
        for (piece, attempt) in std::mem::take(&mut pending).into_iter().zip(attempts) {
            match attempt {
                Attempt::Done { encoded, may_change } => {
                    program[piece].set_encoded(encoded, may_change)
                }
                Attempt::Widen(shorts) => {
                    widen(program, piece, shorts, branches)?;
                    pending.push(piece);
                }
            }
        }
        if pending.is_empty() {
            break;
        }
    }
    Ok(())
}

enum Attempt {
    Done { encoded: Encoded, may_change: bool },
    Widen(Vec<Short>),
}

/// A branch to widen, if it can be.
struct Short {
    index: usize,
    reaches: bool,
}

fn attempt<B: Branches>(program: &Program, id: PieceId, branches: &B, widens_all: bool) -> Attempt {
    let (distances, mut may_change) = (program.measure(id), false);
    let shorts = to_widen::<B>(program, id, widens_all, |insn, target| {
        program.distance(&distances, insn, target).map_or_else(
            || {
                may_change = true;
                program.place_in(program[id].section, target).is_some()
            },
            |distance| branches.reaches(insn, distance),
        )
    });
    match shorts.is_empty() {
        true => Attempt::Done { encoded: program.encode(id, distances, branches), may_change },
        false => Attempt::Widen(shorts),
    }
}

/// Places a section, and widens the short branches between its pieces until all of them reach.
fn place<B: Branches>(
    program: &mut Program,
    positions: &mut Positions,
    section: SectionId,
    branches: &B,
) -> Result<(), Box<Stuck>> {
    for round in 0.. {
        positions.place(program, section);
        let shorts_in = |&id: &PieceId| {
            let shorts = to_widen::<B>(program, id, round == PATIENT_ROUNDS, |insn, target| {
                let start = i64::from(positions.label(program, insn.label));
                let end = positions.offset_in(program, section, target);
                end.is_some_and(|end| branches.reaches(insn, end - start))
            });
            (!shorts.is_empty()).then_some((id, shorts))
        };
        let found = positions.sections[section.0 as usize].iter().filter_map(shorts_in);
        let (pieces, shorts): (Vec<_>, Vec<_>) = found.unzip();
        if pieces.is_empty() {
            break;
        }
        for (&piece, shorts) in pieces.iter().zip(shorts) {
            widen(program, piece, shorts, branches)?;
        }
        encode(program, &pieces, branches)?;
    }
    Ok(())
}

/// The short branches of a piece that do not reach, or `all`.
fn to_widen<B: Branches>(
    program: &Program,
    piece: PieceId,
    all: bool,
    mut reaches: impl FnMut(&Insn, Target) -> bool,
) -> Vec<Short> {
    let piece = &program[piece];
    let mut shorts = Vec::new();
    piece.find_all(|insn| insn.is(Traits::SHORT)).for_each(|(index, insn)| {
        let mut jumps = piece.operands(insn).iter().filter(|it| B::ROLES.contains(&it.role));
        let reaches = jumps.all(|jump| reaches(insn, jump.target));
        shorts.extend((all || !reaches).then_some(Short { index, reaches }));
    });
    shorts
}

fn widen(
    program: &mut Program,
    piece: PieceId,
    shorts: Vec<Short>,
    branches: &impl Branches,
) -> Result<(), Box<Stuck>> {
    for Short { index, reaches } in shorts {
        if !branches.grow(program, piece, index) && !reaches {
            let error = program.error_at(
                program[piece].body[index].label,
                "a short branch of fixed length cannot reach its target",
            );
            return Err(Box::new(Stuck { function: program.owner(piece), error }));
        }
    }
    Ok(())
}
