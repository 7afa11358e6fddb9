//! Copies functions under new names, and changes no instruction.
//!
//! Each copy goes to the end of its function's section, with its cold parts, alternatives, jump
//! tables, table entries and ORC. Copies call copies, and share all data with the originals.

use std::collections::HashSet;

use elfmodel::code::{PieceId, Program};
use elfmodel::elf::{Object, SymbolId};
use elfmodel::{Result, build_id};

use super::split::{
    Hardenings, LeftAlone, Reason, exclusion, plan_without, refuse_split, refuse_stripped,
};
use crate::layout::lay_out;
use crate::lift;

const NO_HARDENINGS: Hardenings =
    Hardenings { stack_check: false, stack_clear: false, fptr: false };

/// The account of one cloning.
#[derive(Debug)]
pub struct Outcome {
    /// Each symbol of the copied code, and its twin.
    pub twins: Vec<(SymbolId, SymbolId)>,
    /// Every function without a copy.
    pub left_alone: Vec<LeftAlone>,
}

/// Gives each function `f` of an uncompressed object the copy `f` + `suffix`.
///
/// `exclude` is given a function's names, and says why the user leaves it out, if they do.
pub fn clone<'a>(
    bytes: &'a [u8],
    suffix: &str,
    exclude: &dyn Fn(&[&str]) -> Option<Reason>,
) -> Result<(Object<'a>, Outcome)> {
    const MAX_STUCK: usize = 32;
    let mut stuck_functions = HashSet::new();
    loop {
        let object = Object::read(bytes)?;
        refuse_split(&object)?;
        let mut program = lift(object)?;
        refuse_stripped(&program)?;
        let reason = |id| exclusion(&program, id, exclude).or_else(|| grouped(&program, id));
        let reasons = program.piece_ids().map(reason);
        let plan = plan_without(&program, reasons.collect(), NO_HARDENINGS, &stuck_functions);
        let left_alone = LeftAlone::list(&program, &plan.reasons);

        let places: Vec<_> = plan.pieces.iter().map(|&id| (id, program[id].section)).collect();
        let copies = program.copy_pieces(&places, suffix);
        let old_sections = program.object.sections.len();
        plan.jump_tables.copy(&mut program, &copies);
        // A module's sections need names of their own, also after a second cloning.
        for tables in &mut program.object.sections[old_sections..] {
            tables.name = format!(".rodata.clone.{suffix}").into();
        }

        let copy = |id: PieceId| &program[copies.piece(id).expect("just copied")];
        let twins = plan.pieces.iter().flat_map(|&id| program[id].names().zip(copy(id).names()));
        let outcome = Outcome { twins: twins.collect(), left_alone };
        match lay_out(program) {
            Ok(mut object) => {
                let mut change = crc32fast::Hasher::new();
                outcome.twins.iter().for_each(|&(_, id)| change.update(object[id].name.as_bytes()));
                build_id::mix(&mut object, change.finalize().into());
                return Ok((object, outcome));
            }
            Err(stuck) => {
                let is_culprit = |&&id: &&PieceId| copies.piece(id) == Some(stuck.function);
                match plan.pieces.iter().find(is_culprit) {
                    Some(&id) if stuck_functions.len() < MAX_STUCK => stuck_functions.insert(id),
                    _ => return Err(stuck.error),
                };
            }
        }
    }
}

/// The linker may keep another object's copy of a group, which has no clone in it.
fn grouped(program: &Program, piece: PieceId) -> Option<Reason> {
    program.object.discardable_with(program[piece].section)?;
    Some(Reason::Obstacle("code that the linker may discard with its group", program.name(piece)))
}
