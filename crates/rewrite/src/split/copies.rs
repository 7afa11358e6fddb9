//! Makes the copies that a plan asks for, and has their checks, prologues and gates put in.

use std::collections::BTreeMap;

use elfmodel::Result;
use elfmodel::code::{Copies, Flow, Kind, Label, Patches, Piece, PieceId, Placement, Program};
use elfmodel::elf::SectionId;
use elfmodel::elf::constants::{SHF_EXECINSTR, STB_LOCAL, STB_WEAK};
use elfmodel::threads::map_all;

use super::{Descriptor, HARDENED_SECTION, Hardenings, Plan, SUFFIX, Stage};
use crate::Context;
use crate::layout::AT_A_TIME;
use crate::runtime::Import;

/// Makes the code that a split inserts. Each step is given a piece and its copy.
pub trait Emitter {
    /// What the checks need to know of a piece.
    type Survey: Send;

    /// Finds that out from the original, on any thread, before anything has changed.
    fn survey(
        program: &Program,
        plan: &Plan,
        piece: PieceId,
        hardenings: Hardenings,
    ) -> Self::Survey;

    /// The checks of the copy.
    fn harden(
        &mut self,
        context: &mut Context,
        survey: &Self::Survey,
        pieces: [PieceId; 2],
        hardenings: Hardenings,
    ) -> Result<Patches>;

    /// Puts the alternate address before both copies, and the label before the hardened one.
    fn add_prologues(&mut self, program: &mut Program, functions: [PieceId; 2], label: u64);

    /// The gate of the base copy.
    fn gate(
        &mut self,
        context: &mut Context,
        survey: &Self::Survey,
        functions: [PieceId; 2],
    ) -> Result<Patches>;

    /// Whether those steps look at no other pieces' instructions, and no later step at any.
    /// Pieces are then done a few at a time, so that the copies take little memory.
    fn works_locally(&self) -> bool {
        false
    }

    /// Makes the insertions. Only if it works locally may it encode the pieces too.
    fn apply(&self, program: &mut Program, patches: Vec<Patches>) {
        Patches::apply_all(patches, program);
    }
}

/// Fills and hardens what [`copy`] has made, and returns the copies in their order.
pub fn harden<E: Emitter>(
    context: &mut Context,
    plan: &Plan,
    originals: &[PieceId],
    copies: &Copies,
    descriptor: Descriptor,
    emitter: &mut E,
) -> Result<Vec<PieceId>> {
    let hardened: Vec<_> =
        originals.iter().map(|&id| copies.piece(id).expect("just copied")).collect();
    let (program, hardenings) = (&context.program, descriptor.hardenings);
    let surveys = map_all(originals, |&piece| E::survey(program, plan, piece, hardenings));
    let size = if emitter.works_locally() { AT_A_TIME / 2 } else { usize::MAX };
    for ((originals, hardened), surveys) in
        originals.chunks(size).zip(hardened.chunks(size)).zip(surveys.chunks(size))
    {
        context.program.fill_copies(originals, copies);
        // Threads make the insertions, once all of them are known.
        let mut patches = Vec::with_capacity(originals.len() * 2);
        for ((&original, &copy), survey) in originals.iter().zip(hardened).zip(surveys) {
            patches.push(emitter.harden(context, survey, [original, copy], hardenings)?);
            let mut gate = Patches::new(original);
            if context.program[original].kind == Kind::Function {
                align_section(&mut context.program, copy);
                if plan.stage != Stage::BeforeObjtool {
                    emitter.add_prologues(&mut context.program, [original, copy], descriptor.label);
                }
                context.counts.hardened += 1;
                if plan.has_gate(original) {
                    gate = emitter.gate(context, survey, [original, copy])?;
                    context.counts.gates += 1;
                }
            }
            patches.push(gate);
        }
        emitter.apply(&mut context.program, patches);
    }
    if !context.program.object.is_module() {
        localize_weak(&mut context.program, &hardened);
    }
    // A module without a single gate still names the companion, as every split module does.
    context.import(Import::Bound)?;
    Ok(hardened)
}

/// Begins the copies of the planned pieces, and returns them in the order of their copies.
///
/// The copy of a function in a section group goes to a hardened section in that group.
pub fn copy(program: &mut Program, plan: &Plan, descriptor: Descriptor) -> (Vec<PieceId>, Copies) {
    let group_of =
        |program: &Program, id| program.object.discardable_with(program[program.owner(id)].section);
    let mut originals = plan.pieces.clone();
    originals.sort_by_cached_key(|&id| (group_of(program, id), program[id].kind == Kind::Cold));
    let mut sections = BTreeMap::new();
    let mut section_for = |program: &mut Program, group| {
        let (section, _) = *sections.entry(group).or_insert_with(|| {
            let section = program.object.add_section(HARDENED_SECTION, SHF_EXECINSTR, 1);
            program.object.join_group(section, group);
            (section, add_boundary(program, section))
        });
        section
    };
    section_for(program, None);
    let destination = |&id: &PieceId| match program[id].kind {
        Kind::Fragment => (id, program[id].section),
        _ => {
            let group = group_of(program, id);
            (id, section_for(program, group))
        }
    };
    let destinations: Vec<_> = originals.iter().map(destination).collect();
    let copies = program.begin_copies(&destinations, SUFFIX);
    for (section, start) in sections.into_values() {
        if plan.stage == Stage::BeforeObjtool {
            descriptor.add_unfinished_to(program, start);
        } else {
            let end = add_boundary(program, section);
            descriptor.add_to(program, start, end);
        }
    }
    plan.jump_tables.copy(program, &copies);
    (originals, copies)
}

/// An empty piece at the end of a section so far, for its label.
pub fn add_boundary(program: &mut Program, section: SectionId) -> Label {
    let piece = program.add_piece(Piece::new(Kind::Data, section, 0, Placement::Aligned(1)));
    let mark = program.new_insn(piece, Flow::End, &[], &[]);
    program[piece].body.push(mark);
    mark.label
}

/// Gives a function's section at least the function's alignment.
pub fn align_section(program: &mut Program, function: PieceId) {
    if let Piece { placement: Placement::Aligned(align), section, .. } = program[function] {
        let section = &mut program.object[section];
        section.align = section.align.max(align.into());
    }
}

/// Makes local the copies of weak functions, which the link may yet replace.
fn localize_weak(program: &mut Program, copies: &[PieceId]) {
    for &copy in copies {
        for &(symbol, _) in &program.pieces[copy.index()].symbols {
            if program.object[symbol].binding == STB_WEAK {
                program.object[symbol].binding = STB_LOCAL;
            }
        }
    }
}
