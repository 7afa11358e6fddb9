//! Widens the short branches that do not reach their targets, and writes the program.

use elfmodel::Error;
use elfmodel::code::{
    Encoder, Insn, Patches, Piece, PieceId, Positions, Program, Role, Target, Traits,
};
use elfmodel::elf::{Object, SectionId};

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
    let hopeless = |error| Box::new(Stuck { function: PieceId(0), error });
    program.orc.check_count().map_err(hopeless)?;
    let due = program.piece_ids().filter(|&id| program[id].is_kept() && !program[id].is_encoded());
    for batch in due.collect::<Vec<_>>().chunks(AT_A_TIME) {
        encode(&mut program, batch.iter().copied().map(Patches::new).collect(), branches)?;
    }
    let mut positions = Positions::new(&mut program);
    for section in program.object.section_ids() {
        place(&mut program, &mut positions, section, branches)?;
    }
    program.finish(&positions, branches).map_err(hopeless)
}

/// So many pieces stay in the cache from one step to the next, and keep several threads busy.
pub const AT_A_TIME: usize = 2048;

/// Makes the last changes to pieces that are in their last sections, and encodes those.
///
/// Only one with a short branch to another piece of its section keeps its instructions.
pub fn encode(
    program: &mut Program,
    mut pending: Vec<Patches>,
    branches: &impl Branches,
) -> Result<(), Box<Stuck>> {
    for round in 0.. {
        let all = std::mem::take(&mut pending).into_iter().map(|patches| (patches.piece, patches));
        let attempts = program.change_pieces(all, |program, piece, patches| {
            let id = patches.piece;
            patches.apply_to(piece);
            (id, attempt(program, piece, branches, round == PATIENT_ROUNDS))
        });
        for (piece, shorts) in attempts.into_iter().filter(|(_, shorts)| !shorts.is_empty()) {
            widen(program, piece, shorts, branches)?;
            pending.push(Patches::new(piece));
        }
        if pending.is_empty() {
            break;
        }
    }
    Ok(())
}

/// A branch to widen, if it can be.
struct Short {
    index: usize,
    reaches: bool,
}

/// Encodes a piece, unless it has branches to widen first.
fn attempt<B: Branches>(
    program: &Program,
    piece: &mut Piece,
    branches: &B,
    widens_all: bool,
) -> Vec<Short> {
    let (distances, mut may_change) = (program.measure(piece), false);
    let shorts = to_widen::<B>(piece, widens_all, |insn, target| {
        program.distance(&distances, insn, target).map_or_else(
            || {
                may_change = true;
                program.place_in(piece.section, target).is_some()
            },
            |distance| branches.reaches(insn, distance),
        )
    });
    if shorts.is_empty() {
        piece.set_encoded(program.encode(piece, distances, branches), may_change);
    }
    shorts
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
            let shorts = to_widen::<B>(&program[id], round == PATIENT_ROUNDS, |insn, target| {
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
        encode(program, pieces.into_iter().map(Patches::new).collect(), branches)?;
    }
    Ok(())
}

/// The short branches of a piece that do not reach, or `all`.
fn to_widen<B: Branches>(
    piece: &Piece,
    all: bool,
    mut reaches: impl FnMut(&Insn, Target) -> bool,
) -> Vec<Short> {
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
