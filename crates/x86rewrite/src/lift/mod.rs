//! Turns an object into a [`Program`]: pieces, then instructions, then labels, then tables.

mod decode;
mod gaps;
mod glue;
mod split_words;

use elfmodel::code::extents::{self, Extent, PADDING_PREFIX};
use elfmodel::code::{Flow, Kind, Mark, Origins, Piece, PieceId, Placement, Program, Target};
use elfmodel::elf::constants::STT_FUNC;
use elfmodel::elf::{Object, SectionId, SymbolId};
use elfmodel::tables::formats::{ALTERNATIVES, PADDINGS};
use elfmodel::tables::raw::{self, RawTable};
use elfmodel::{Error, Result, tables};

pub(crate) use decode::decode_one;
use decode::{Imports, SectionDecoder};

use crate::passes::split::HARDENED_SECTION;

pub(crate) const REPLACEMENTS: &str = ".altinstr_replacement";
const AUXILIARY: &str = ".altinstr_aux";

/// Whether this is one of the core kernel's sections of retpolines and return thunks.
pub(crate) fn is_thunks(section: &str) -> bool {
    section.starts_with(".text..__x86.")
}

/// Lifts every instruction of an object, and ties every kernel table to them.
pub fn lift(mut object: Object) -> Result<Program> {
    let tables = raw::take_all(&mut object)?;
    let imports = Imports::new(&object);
    let symbols = extents::symbols_by_section(&object);
    let landmarks = Landmarks::new(&object, &tables);
    let mut program = Program::new(object);
    for (section, symbols) in program.object.section_ids().zip(symbols) {
        if program.object[section].is_code() {
            lift_section(&mut program, section, &symbols, &landmarks, &imports)?;
        }
    }
    let origins = Origins::new(&program);
    resolve_operands(&mut program, &origins)?;
    tables::attach(&mut program, tables, &origins)?;
    program.find_parents();
    glue::glue_pieces(&mut program);
    Ok(program)
}

/// What the tables say about where pieces begin, as sorted offsets for each section.
struct Landmarks {
    paddings: Vec<Vec<u32>>,
    replacement_bounds: Vec<Vec<u32>>,
}

impl Landmarks {
    fn new(object: &Object, tables: &[RawTable]) -> Self {
        let mut paddings = vec![Vec::new(); object.sections.len()];
        let mut replacement_bounds = paddings.clone();
        let note = |sections: &mut [Vec<u32>], section: SectionId, offset: i64| {
            sections[section.0 as usize].extend(u32::try_from(offset).ok());
        };
        for table in tables.iter().filter(|table| *table.format == PADDINGS) {
            table.entries.iter().for_each(|entry| note(&mut paddings, entry.site.0, entry.site.1));
        }
        for table in tables.iter().filter(|table| *table.format == ALTERNATIVES) {
            for entry in &table.entries {
                let start =
                    entry.links[0].and_then(|(symbol, addend)| object.code_address(symbol, addend));
                if let Some((section, start)) = start {
                    let end = start.saturating_add(table.replacement_length(entry).into());
                    note(&mut replacement_bounds, section, start);
                    note(&mut replacement_bounds, section, end);
                }
            }
        }
        paddings
            .iter_mut()
            .chain(&mut replacement_bounds)
            .for_each(|offsets| offsets.sort_unstable());
        Self { paddings, replacement_bounds }
    }
}

fn lift_section(
    program: &mut Program,
    section: SectionId,
    symbols: &[SymbolId],
    landmarks: &Landmarks,
    imports: &Imports,
) -> Result<()> {
    let data = std::mem::take(&mut program.object[section].data);
    let mut relocations = std::mem::take(&mut program.object[section].relocations);
    relocations.sort_by_key(|relocation| relocation.offset);
    let name = &*program.object[section].name;
    let has_fragments = name == REPLACEMENTS || name == AUXILIARY;
    let cuts = match name {
        AUXILIARY => &gaps::ends_of_flow(&data),
        _ => &landmarks.replacement_bounds[section.0 as usize],
    };
    let paddings = &landmarks.paddings[section.0 as usize];
    let mut extents = extents::find(&program.object, symbols, data.len() as u32, paddings, cuts);
    let is_split = program.object.find_section(HARDENED_SECTION).is_some();
    if is_split {
        split_words::join_to_functions(&mut extents, &relocations, name == HARDENED_SECTION);
    }

    let mut decoder = SectionDecoder::new(section, &data, &relocations, imports, is_split);
    for extent in extents {
        let kind = if extent.is_function {
            let is_cold = |&id: &SymbolId| {
                Kind::of_function(&program.object[id].name) == Kind::Cold
                    && names_body(program, id, &extent)
            };
            if extent.symbols.iter().any(is_cold) { Kind::Cold } else { Kind::Function }
        } else {
            let bytes = &data[extent.body.start as usize..extent.body.end as usize];
            gaps::classify(
                &extent,
                bytes,
                decoder.has_relocation_before(extent.body.end),
                has_fragments,
            )
        };
        let piece =
            program.add_piece(Piece::new(kind, section, extent.body.start, Placement::Congruent));
        // Names first, for the decoder's errors.
        let names = extent.symbols.iter().filter(|&&id| names_body(program, id, &extent));
        program[piece].symbols = names.map(|&id| (id, Mark::Body)).collect();
        decoder.fill(program, piece, &extent)?;
        mark_other_symbols(program, piece, &extent);
        program[piece].placement = placement(program, piece);
    }
    Ok(())
}

fn names_body(program: &Program, symbol: SymbolId, extent: &Extent) -> bool {
    let symbol = &program.object[symbol];
    extent.is_function && symbol.kind == STT_FUNC && symbol.value == extent.body.start.into()
}

fn mark_other_symbols(program: &mut Program, piece: PieceId, extent: &Extent) {
    let Piece { lead, body, .. } = &program[piece];
    let mut insns = lead.iter().chain(body).peekable();
    let mut offset = extent.lead;
    let mut marks = Vec::new();
    for &id in extent.symbols.iter().filter(|&&id| !names_body(program, id, extent)) {
        let (name, value) = (&program.object[id].name, program.object[id].value as u32);
        while let Some(insn) =
            insns.next_if(|insn| insn.flow != Flow::End && offset + u32::from(insn.len) <= value)
        {
            offset += u32::from(insn.len);
        }
        let label = insns.peek().expect("the end mark is never passed").label;
        let is_padding =
            value == offset && value < extent.body.start && name.starts_with(PADDING_PREFIX);
        marks.push((
            id,
            if is_padding {
                Mark::Padding(label)
            } else {
                Mark::Inner(label, (value - offset) as u8)
            },
        ));
    }
    program[piece].symbols.extend(marks);
}

/// Objects do not record the alignment that a function asked for, so it keeps what it has.
fn placement(program: &Program, piece: PieceId) -> Placement {
    let piece = &program[piece];
    let most: u32 = match piece.kind {
        Kind::Cold | Kind::Fragment => 1,
        Kind::Function if piece.is_traced() => 16,
        Kind::Function => 64,
        Kind::Unnamed | Kind::Data | Kind::Padding => return Placement::Congruent,
    };
    let section_align = program.object[piece.section].align as u32;
    Placement::Aligned(1 << (piece.origin | most | section_align).trailing_zeros())
}

fn resolve_operands(program: &mut Program, origins: &Origins) -> Result<()> {
    for piece in program.piece_ids() {
        let lead = program[piece].lead.len();
        for index in 0..lead + program[piece].body.len() {
            let Piece { lead: padding, body, .. } = &program[piece];
            let insn = *padding.get(index).unwrap_or_else(|| &body[index - lead]);
            for slot in 0..program.operands(&insn).len() {
                let operand = program.operands(&insn)[slot];
                let Target::Symbol { symbol, addend } = operand.target else {
                    continue;
                };
                let target =
                    origins.resolve(program, symbol, addend, Some(piece)).map_err(|error| {
                        match error {
                            Error::Code { place, cause } => {
                                program.error_at(insn.label, format!("{cause}: {place}"))
                            }
                            other => other,
                        }
                    })?;
                if let (Target::Code { label, delta, .. }, true) = (target, operand.role.is_edge())
                {
                    let holder = program.piece_of(label);
                    if program[holder].kind == Kind::Data {
                        return Err(
                            program.error_at(insn.label, "a branch into bytes that are not code")
                        );
                    }
                    // Return thunks hide in other instructions on purpose, and are never changed.
                    let is_thunk = is_thunks(&program.object[program[holder].section].name);
                    if delta != 0 && holder != piece && !is_thunk {
                        return Err(program.error_at(
                            insn.label,
                            "a branch into the middle of another function's instruction",
                        ));
                    }
                }
                program.operands_mut(&insn)[slot].target = target;
            }
        }
    }
    Ok(())
}
