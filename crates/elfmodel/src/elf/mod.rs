//! A relocatable ELF object. Indices are assigned only on writing.

mod addends;
mod executable;
mod groups;
mod image;
mod layout;
mod read;
mod write;

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

pub use executable::{Segment, executable};
use groups::Group;
pub use groups::GroupId;
pub use image::Image;
pub use layout::Layout;
pub use object::elf as constants;
use object::elf::*;

/// Names a section of an [`Object`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SectionId(pub u32);

/// Names a symbol of an [`Object`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SymbolId(pub u32);

impl SymbolId {
    /// ELF's null symbol.
    pub const NONE: Self = Self(0);
}

/// A relocatable object, borrowing from its file what has not changed.
#[derive(Debug)]
pub struct Object<'a> {
    header: object::write::elf::FileHeader,
    layout: Layout,
    /// Every section but the symbol, string and relocation tables, which are made on writing.
    pub sections: Vec<Section<'a>>,
    /// Every symbol, the null symbol first.
    pub symbols: Vec<Symbol<'a>>,
    /// Sections that were not read, because they describe addresses that a rewrite outdates.
    pub dropped: Vec<&'a str>,
    groups: Vec<Group<'a>>,
    /// Whether it was a finished module when it was read.
    was_module: bool,
}

/// A section with its relocations.
#[derive(Debug)]
pub struct Section<'a> {
    /// The name, which need not be unique.
    pub name: Cow<'a, str>,
    /// `sh_type`
    pub kind: SectionType,
    /// `sh_flags`
    pub flags: SectionFlags,
    /// The alignment in bytes, a power of two.
    pub align: u64,
    /// The contents; empty for `SHT_NOBITS`.
    pub data: Cow<'a, [u8]>,
    /// The relocations that apply to the contents.
    pub relocations: Vec<Relocation>,
    nobits_size: u64,
    entry_size: u64,
    link: Option<SectionId>,
    symbol: Option<SymbolId>,
    group: Option<GroupId>,
}

/// A field that the loader fills in.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(4))]
pub struct Relocation {
    /// Where the field starts in its section.
    pub offset: u32,
    /// `r_type`
    pub kind: RelocationType,
    /// The symbol whose address goes in.
    pub symbol: SymbolId,
    /// What is added to that address.
    pub addend: i64,
}

/// Where a symbol is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In another object.
    Undefined,
    /// In a section of this object.
    Section(SectionId),
    /// Absolute, common, or in another reserved section.
    Reserved(SymbolSection),
    /// In a section that was dropped; the symbol is not written.
    Dropped,
}

/// A symbol.
#[derive(Clone, Debug)]
pub struct Symbol<'a> {
    /// The name, which need not be unique.
    pub name: Cow<'a, str>,
    /// Local, global or weak.
    pub binding: SymbolBind,
    /// Function, object, section and so on.
    pub kind: SymbolType,
    /// Where it is defined.
    pub place: Place,
    /// Its offset in its section.
    pub value: u64,
    /// Its size in bytes.
    pub size: u64,
    other: SymbolOther,
}

impl<'a> Symbol<'a> {
    /// A symbol of size 0 at offset 0.
    pub fn new(
        name: impl Into<Cow<'a, str>>,
        binding: SymbolBind,
        kind: SymbolType,
        place: Place,
    ) -> Self {
        Self { name: name.into(), binding, kind, place, value: 0, size: 0, other: SymbolOther(0) }
    }

    /// The same symbol under another name, in another section.
    pub fn twin(&self, name: String, section: SectionId) -> Self {
        Self { name: name.into(), place: Place::Section(section), ..*self }
    }
}

impl Section<'_> {
    /// Its size in memory.
    pub fn size(&self) -> u64 {
        if self.kind == SHT_NOBITS { self.nobits_size } else { self.data.len() as u64 }
    }

    /// Whether the section is loaded into memory.
    pub fn is_loaded(&self) -> bool {
        self.flags.0 & SHF_ALLOC.0 != 0
    }

    /// Whether the section holds instructions.
    #[inline]
    pub fn is_code(&self) -> bool {
        self.flags.0 & SHF_EXECINSTR.0 != 0
    }

    /// Whether the section can be written at run time.
    pub fn is_writable(&self) -> bool {
        self.flags.0 & SHF_WRITE.0 != 0
    }
}

impl<'a> Object<'a> {
    /// Its machine and byte order.
    #[inline]
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The bytes of all its code.
    pub fn code_size(&self) -> usize {
        self.sections
            .iter()
            .filter(|section| section.is_code())
            .map(|section| section.data.len())
            .sum()
    }

    /// Whether this is a finished module, as opposed to an object that is still to be linked.
    pub fn is_module(&self) -> bool {
        self.find_section(".gnu.linkonce.this_module").is_some()
    }

    /// Every section's id.
    pub fn section_ids(&self) -> impl Iterator<Item = SectionId> + use<> {
        (0..self.sections.len() as u32).map(SectionId)
    }

    /// Every symbol with its id.
    pub fn symbols(&self) -> impl Iterator<Item = (SymbolId, &Symbol<'a>)> {
        (0..).map(SymbolId).zip(&self.symbols)
    }

    /// The first section with this name.
    pub fn find_section(&self, name: &str) -> Option<SectionId> {
        self.section_ids().find(|&id| self[id].name == name)
    }

    /// Adds an empty section that is loaded, with any further `flags`.
    pub fn add_section(&mut self, name: &'a str, flags: SectionFlags, align: u64) -> SectionId {
        self.sections.push(Section {
            name: name.into(),
            kind: SHT_PROGBITS,
            flags: SectionFlags(SHF_ALLOC.0 | flags.0),
            align,
            data: Cow::default(),
            relocations: Vec::new(),
            nobits_size: 0,
            entry_size: 0,
            link: None,
            symbol: None,
            group: None,
        });
        SectionId(self.sections.len() as u32 - 1)
    }

    /// Adds a symbol.
    pub fn add_symbol(&mut self, symbol: Symbol<'a>) -> SymbolId {
        self.symbols.push(symbol);
        SymbolId(self.symbols.len() as u32 - 1)
    }

    /// The symbol for the start of a section, which is added if the assembler left it out.
    pub fn section_symbol(&mut self, section: SectionId) -> SymbolId {
        if let Some(symbol) = self[section].symbol {
            return symbol;
        }
        let symbol =
            self.add_symbol(Symbol::new("", STB_LOCAL, STT_SECTION, Place::Section(section)));
        self[section].symbol = Some(symbol);
        symbol
    }

    /// The section and offset that `symbol + addend` names, if the symbol is in a code section.
    #[inline]
    pub fn code_address(&self, symbol: SymbolId, addend: i64) -> Option<(SectionId, i64)> {
        match self[symbol] {
            Symbol { place: Place::Section(section), value, .. } if self[section].is_code() => {
                Some((section, (value as i64).wrapping_add(addend)))
            }
            _ => None,
        }
    }
}

macro_rules! index_by {
    ($id:ty, $field:ident, $item:ident) => {
        impl<'a> Index<$id> for Object<'a> {
            type Output = $item<'a>;
            #[inline]
            fn index(&self, id: $id) -> &$item<'a> {
                &self.$field[id.0 as usize]
            }
        }

        impl<'a> IndexMut<$id> for Object<'a> {
            fn index_mut(&mut self, id: $id) -> &mut $item<'a> {
                &mut self.$field[id.0 as usize]
            }
        }
    };
}
index_by!(SectionId, sections, Section);
index_by!(SymbolId, symbols, Symbol);
