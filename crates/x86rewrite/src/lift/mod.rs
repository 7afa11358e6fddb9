//! Turns an object into a [`Program`]: pieces, then instructions, then labels, then tables.

mod classify;
mod decode;
mod gaps;
mod glue;
mod split_words;

use elfmodel::code::extents::{self, Extent};
use elfmodel::code::{Kind, Origins, PieceId, Placement, Program};
use elfmodel::elf::{Object, SectionId, SymbolId};
use elfmodel::tables::formats::{ALTERNATIVES, PADDINGS};
use elfmodel::tables::raw::{self, RawTable};
use elfmodel::threads::map_runs;
use elfmodel::{Error, Result, tables};

pub(crate) use decode::decode_one;
pub use decode::is_thunk;
use decode::{Flaw, Imports, Input, SectionDecoder};

use crate::passes::split::HARDENED_SECTION;

pub(crate) const REPLACEMENTS: &str = ".altinstr_replacement";
const AUXILIARY: &str = ".altinstr_aux";

/// Whether this is one of the core kernel's sections of thunks, which are never changed.
/// Return thunks hide in other instructions on purpose.
pub(crate) fn is_thunks(section: &str) -> bool {
    section.starts_with(".text..__x86.")
}

/// Lifts every instruction of an object, and ties every kernel table to them.
pub fn lift(mut object: Object) -> Result<Program> {
    object.layout().require_x86("this command")?;
    let tables = raw::take_all(&mut object)?;
    let imports = Imports::new(&object);
    let symbols = extents::symbols_by_section(&object);
    let landmarks = Landmarks::new(&object, &tables);
    let mut program = Program::new(object);
    let mut extents = Vec::new();
    for (section, symbols) in program.object.section_ids().zip(symbols) {
        if program.object[section].is_code() {
            extents.push(lift_section(&mut program, section, &symbols, &landmarks, &imports)?);
        }
    }
    let origins = Origins::new(&mut program);
    for (piece, extent) in program.piece_ids().zip(extents.iter().flatten()) {
        program.mark_other_symbols(piece, extent);
        program[piece].placement = placement(&program, piece);
    }
    drop(extents);
    program.resolve_operands(&origins, is_thunks)?;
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
                let start = entry.details.links()[0]
                    .and_then(|(symbol, addend)| object.code_address(symbol, addend));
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

/// Adds a piece for each extent that it returns.
fn lift_section(
    program: &mut Program,
    section: SectionId,
    symbols: &[SymbolId],
    landmarks: &Landmarks,
    imports: &Imports,
) -> Result<Vec<Extent>> {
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

    if extents.is_empty() {
        return Ok(extents);
    }
    let (text, symbol) = (program.keep_text(&data), program.object.section_symbol(section));
    let input = Input { data: &data, text, symbol, relocations: &relocations, imports, is_split };
    let decoded = map_runs(&extents, |extents| {
        let mut decoder = SectionDecoder::new(&input, extents[0].lead);
        let decode = |extent| {
            let kind = kind_of(&program.object, &input, extent, has_fragments);
            (kind, decoder.decode(extent, kind))
        };
        extents.iter().map(decode).collect()
    });
    for (extent, (kind, draft)) in extents.iter().zip(decoded) {
        let piece = program.add_extent(section, extent, kind);
        program.fill(piece, draft.map_err(|flaw| refusal(program, piece, flaw))?);
    }
    Ok(extents)
}

fn kind_of(object: &Object, input: &Input, extent: &Extent, has_fragments: bool) -> Kind {
    if extent.is_function {
        let is_cold = |id: SymbolId| Kind::of_function(&object[id].name) == Kind::Cold;
        return if extent.names(object).any(is_cold) { Kind::Cold } else { Kind::Function };
    }
    let next = input.relocations_from(extent.lead).first();
    let is_relocated = next.is_some_and(|next| next.offset < extent.body.end);
    let bytes = &input.data[extent.body.start as usize..extent.body.end as usize];
    gaps::classify(extent, bytes, is_relocated, has_fragments)
}

fn refusal(program: &Program, piece: PieceId, flaw: Flaw) -> Error {
    let (place, cause) = match flaw {
        Flaw::RelocatedData(offset) => (
            format!("{}+{offset:#x}", program.object[program[piece].section].name),
            "a relocation in data among the code",
        ),
        Flaw::Code(offset, cause) => {
            (format!("{}+{:#x}", program.name(piece), offset - program[piece].origin), cause)
        }
    };
    Error::Code { place, cause: cause.into() }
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
