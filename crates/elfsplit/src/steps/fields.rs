//! What the instructions say about a relocation, which its type does not.

use std::collections::{BTreeMap, HashSet};

use elfmodel::elf::Place;
use elfmodel::symtab::SymbolTable;
use x86rewrite::fields::{self, Field};

/// The fields of each section's instructions, in order.
pub(super) struct Fields(Vec<Vec<Field>>);

impl Fields {
    pub fn find(table: &SymbolTable) -> Self {
        let mut starts = vec![Vec::new(); table.sections.len()];
        for symbol in &table.symbols {
            if let Place::Section(section) = symbol.place {
                starts[section.0 as usize].push(symbol.value);
            }
        }
        let fields = table.sections.iter().zip(starts).map(|(section, mut starts)| {
            starts.sort_unstable();
            if section.is_code() { fields::find(section.data, &starts) } else { Vec::new() }
        });
        Self(fields.collect())
    }

    /// The field that starts at this offset of a section.
    pub fn at(&self, section: usize, offset: u32) -> Option<Field> {
        let fields = &self.0[section];
        let found = fields.binary_search_by_key(&offset.into(), |field| field.offset);
        found.ok().map(|index| fields[index])
    }
}

/// The places outside the `chosen` functions where the assembler has filled in their addresses.
pub(super) fn resolved_references(table: &SymbolTable, chosen: &[usize]) -> Vec<String> {
    let mut sizes = vec![BTreeMap::new(); table.sections.len()];
    for symbol in chosen.iter().map(|&index| &table.symbols[index]) {
        if let Place::Section(section) = symbol.place {
            sizes[section.0 as usize].insert(symbol.value, symbol.size);
        }
    }
    let mut places = Vec::new();
    for ((section, fields), sizes) in table.sections.iter().zip(Fields::find(table).0).zip(sizes) {
        let relocated: HashSet<u64> = section.relocations.iter().map(|r| r.offset.into()).collect();
        for field in fields.iter().filter(|field| !relocated.contains(&field.offset)) {
            let function = field.target.and_then(|target| sizes.get_key_value(&target));
            if function.is_some_and(|(&start, &size)| field.offset.wrapping_sub(start) >= size) {
                places.push(format!("{}+{:#x}", section.name, field.offset));
            }
        }
    }
    places
}
