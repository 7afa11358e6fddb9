//! Turns an object into a [`Program`]: pieces, instructions, labels, tables, and then known calls.

mod decode;
mod discover;
mod halves;

use elfmodel::code::extents::{self, Extent};
use elfmodel::code::{Flow, Kind, Origins, PieceId, Placement, Program, Traits};
use elfmodel::elf::{Object, SectionId, SymbolId};
use elfmodel::tables::{self, raw};
use elfmodel::{Error, Result};

use crate::flow;
use crate::word::Word;
use decode::{SectionDecoder, Validity};

/// The code at which the kernel resumes after a fault.
const FIXUPS: &str = ".fixup";

/// Revises how the symbols have cut a section, in view of its words.
type Join = fn(Vec<Extent>, &[Word]) -> Vec<Extent>;

/// Lifts every instruction of an object, and ties every kernel table to them.
pub fn lift(object: Object) -> Result<Program> {
    lift_with(object, discover::name_functions, |extents, _| extents)
}

/// The same for a whole kernel, which has its symbols, and code between its functions.
pub(crate) fn lift_kernel(object: Object) -> Result<Program> {
    lift_with(object, |_, _| {}, join_at_slots)
}

/// Makes one of two functions where the first word of the second is a delay slot of the first.
fn join_at_slots(extents: Vec<Extent>, words: &[Word]) -> Vec<Extent> {
    let lacks_slot = |extent: &&mut Extent| {
        let last = words[..extent.body.end as usize / 4].last();
        extent.is_function && last.is_some_and(|word| word.branch().is_some())
    };
    let mut joined = Vec::<Extent>::with_capacity(extents.len());
    for extent in extents {
        match joined.last_mut().filter(lacks_slot) {
            Some(before) if extent.is_function => {
                before.body.end = extent.body.end;
                before.symbols.extend(extent.symbols);
            }
            _ => joined.push(extent),
        }
    }
    joined
}

fn lift_with(
    mut object: Object,
    name_functions: fn(&mut Object, &[raw::RawTable]),
    join: Join,
) -> Result<Program> {
    let is_ragged = |section: &&elfmodel::elf::Section| {
        section.is_code() && !section.data.len().is_multiple_of(4)
    };
    if let Some(section) = object.sections.iter().find(is_ragged) {
        return Err(Error::Damaged(format!("{} does not hold whole words", section.name)));
    }
    let tables = raw::take_all(&mut object)?;
    name_functions(&mut object, &tables);
    let symbols = extents::symbols_by_section(&object);
    let mut validity = Validity::new()?;
    let mut program = Program::new(object);
    for (section, symbols) in program.object.section_ids().zip(symbols) {
        if program.object[section].is_code() {
            lift_section(&mut program, section, &symbols, join, &mut validity)?;
        }
    }
    let origins = Origins::new(&mut program);
    program.resolve_operands(&origins, |_| false)?;
    tables::attach(&mut program, tables, &origins)?;
    program.find_parents();
    glue_pieces(&mut program);
    flow::note_calls(&mut program)?;
    Ok(program)
}

fn lift_section(
    program: &mut Program,
    section: SectionId,
    symbols: &[SymbolId],
    join: Join,
    validity: &mut Validity,
) -> Result<()> {
    let data = std::mem::take(&mut program.object[section].data);
    let mut relocations = std::mem::take(&mut program.object[section].relocations);
    let words = decode::words_of(&program.object, &data);
    let has_fragments = program.object[section].name == FIXUPS;
    let cuts = if has_fragments { decode::ends_of_flow(&words) } else { Vec::new() };
    let extents = extents::find(&program.object, symbols, data.len() as u32, &[], &cuts);
    if let Some(extent) = extents.iter().find(|extent| !extent.body.start.is_multiple_of(4)) {
        let place = format!("{}+{:#x}", program.object[section].name, extent.body.start);
        return Err(Error::Code { place, cause: "a function starts or ends inside a word".into() });
    }
    let extents = join(extents, &words);
    halves::complete(&program.object, section, &mut relocations, &extents)?;
    relocations.sort_by_key(|relocation| relocation.offset);

    let mut decoder = SectionDecoder::new(section, &data, &words, &relocations, validity);
    for extent in extents {
        let kind = kind_of(&mut decoder, &extent, has_fragments);
        let piece = program.add_extent(section, &extent, kind);
        decoder.fill(program, piece, extent.body.clone())?;
        program.mark_other_symbols(piece, &extent);
        program[piece].placement = placement(program, piece);
    }
    Ok(())
}

/// Code needs evidence: data that is mistaken for it would have its "branches" rewritten.
fn kind_of(decoder: &mut SectionDecoder, extent: &Extent, has_fragments: bool) -> Kind {
    if extent.is_function {
        Kind::Function
    } else if decoder.is_filler(extent.body.clone()) {
        if extent.symbols.is_empty() { Kind::Padding } else { Kind::Data }
    } else if extent.has_data || !decoder.looks_like_code(extent.body.clone()) {
        Kind::Data
    } else if has_fragments {
        Kind::Fragment
    } else {
        Kind::Unnamed
    }
}

/// Objects do not record the alignment that a function asked for, so assembly keeps what it has.
fn placement(program: &Program, piece: PieceId) -> Placement {
    let piece = &program[piece];
    let most: u32 = match piece.kind {
        Kind::Function if !piece.body.iter().any(|insn| insn.is(Traits::TRACE)) => 32,
        Kind::Function | Kind::Cold | Kind::Fragment => 4,
        Kind::Unnamed | Kind::Data | Kind::Padding => return Placement::Congruent,
    };
    let section_align = program.object[piece.section].align.max(4) as u32;
    Placement::Aligned(1 << (piece.origin | most | section_align).trailing_zeros())
}

/// Keeps together the pieces from which control runs into the next.
fn glue_pieces(program: &mut Program) {
    let solid: Vec<_> =
        program.piece_ids().filter(|&id| program[id].kind != Kind::Padding).collect();
    for pair in solid.windows(2) {
        let (first, second) = (&program[pair[0]], &program[pair[1]]);
        let mut body = first.original_body().iter().rev();
        // A compiler ends a function with a call or a `break` only if that never returns.
        let runs_on = body
            .find(|insn| insn.flow != Flow::Nop || insn.is(Traits::TARGET))
            .is_none_or(|last| {
                !last.ends_flow()
                    && !matches!(last.flow, Flow::Call | Flow::IndirectCall | Flow::Trap)
            });
        if runs_on && first.section == second.section && first.kind != Kind::Data {
            let glued = &mut program.pieces[pair[0].index() + 1..=pair[1].index()];
            glued.iter_mut().for_each(|piece| piece.placement = Placement::Glued);
        }
    }
}
