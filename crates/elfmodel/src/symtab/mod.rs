//! An object's symbols, edited in place.
//!
//! [`Object`](crate::elf::Object) writes a file anew and drops what describes old addresses. Here
//! no address changes, so every section keeps its number and its place, debug information too.

mod read;
mod write;

use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SectionHeader64};

use crate::elf::{Place, Relocation, Symbol, SymbolId};

/// The symbols of a file, and what refers to them. Ids are the file's own indices.
#[derive(Debug)]
pub struct SymbolTable<'a> {
    /// Every symbol. Changes to names and bindings are written.
    pub symbols: Vec<Symbol<'a>>,
    /// Every section.
    pub sections: Vec<Section<'a>>,
    file: &'a [u8],
    index: usize,
    old_names: Vec<&'a str>,
}

/// A section as the file has it.
#[derive(Debug)]
pub struct Section<'a> {
    /// The name.
    pub name: &'a str,
    /// The contents; empty for `SHT_NOBITS`.
    pub data: &'a [u8],
    /// The relocations that apply to it. Changes to their symbols and addends are written.
    pub relocations: Vec<Relocation>,
    /// The symbol that names its COMDAT group, of whose copies the linker keeps one.
    pub comdat: Option<SymbolId>,
    header: SectionHeader64<Le>,
    /// If it holds relocations: their section, and which of that one's they are.
    holds: Option<(usize, Range<usize>)>,
}

impl Section<'_> {
    /// Whether the section is loaded into memory.
    pub fn is_loaded(&self) -> bool {
        self.header.sh_flags.get(Le).0 & SHF_ALLOC.0 != 0
    }

    /// Whether the section holds instructions.
    pub fn is_code(&self) -> bool {
        self.header.sh_flags.get(Le).0 & SHF_EXECINSTR.0 != 0
    }

    /// Its size in memory.
    pub fn size(&self) -> u64 {
        self.header.sh_size.get(Le)
    }

    /// Its alignment in bytes.
    pub fn align(&self) -> u64 {
        self.header.sh_addralign.get(Le).max(1)
    }
}

impl<'a> SymbolTable<'a> {
    /// The section that a symbol is defined in.
    pub fn section_of(&self, symbol: &Symbol) -> Option<&Section<'a>> {
        match symbol.place {
            Place::Section(section) => Some(&self.sections[section.0 as usize]),
            _ => None,
        }
    }

    /// The first section with this name.
    pub fn find_section(&self, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.name == name)
    }
}
