//! The places in a module's data that hold a function's address from the start.

use std::collections::HashMap;

use annotations::Holder;
use elfmodel::code::{PieceId, Program};
use elfmodel::elf::constants::{R_X86_64_64, STT_OBJECT};
use elfmodel::elf::{Object, Place, SectionId, SymbolId};

/// One such place.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub section: SectionId,
    pub offset: u32,
    /// The variable around it, if it has a symbol.
    pub holder: Option<Holder>,
}

#[derive(Default)]
pub(super) struct Holders {
    pub functions: HashMap<PieceId, Vec<Held>>,
    pub imports: HashMap<SymbolId, Vec<Held>>,
}

impl Holders {
    pub fn new(program: &Program) -> Self {
        let object = &program.object;
        let variables = variables(object);
        let held = |section, offset: u32| {
            let after = variables.partition_point(|it| (it.0, it.1) <= (section, offset.into()));
            let holder = variables[..after].last().and_then(|&(home, start, size)| {
                let offset = u64::from(offset).checked_sub(start)?;
                (home == section && offset < size).then_some(Holder { size, offset })
            });
            Held { section, offset, holder }
        };
        let mut holders = Self::default();
        for pointer in &program.pointers {
            if let Some(function) = program.entered_function(pointer.target) {
                holders
                    .functions
                    .entry(function)
                    .or_default()
                    .push(held(pointer.section, pointer.offset));
            }
        }
        for section in object.section_ids().filter(|&id| !object[id].is_code()) {
            for field in &object[section].relocations {
                if field.kind == R_X86_64_64 && object[field.symbol].place == Place::Undefined {
                    holders
                        .imports
                        .entry(field.symbol)
                        .or_default()
                        .push(held(section, field.offset));
                }
            }
        }
        holders
    }
}

/// The section, offset and size of each variable, in order.
fn variables(object: &Object) -> Vec<(SectionId, u64, u64)> {
    let mut all: Vec<_> = (object.symbols.iter())
        .filter(|symbol| symbol.kind == STT_OBJECT && symbol.size > 0)
        .filter_map(|symbol| match symbol.place {
            Place::Section(section) => Some((section, symbol.value, symbol.size)),
            _ => None,
        })
        .collect();
    all.sort_unstable();
    all
}
