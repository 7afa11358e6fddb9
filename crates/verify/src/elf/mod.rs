//! A relocatable ELF file, as the module loader sees it.

mod read;

use goblin::elf::section_header::{
    SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHN_ABS, SHT_GROUP, SHT_NULL, SHT_REL, SHT_RELA,
    SHT_STRTAB, SHT_SYMTAB, SHT_SYMTAB_SHNDX,
};
use goblin::elf::sym::{STB_LOCAL, STB_WEAK, STT_FUNC, st_bind, st_type};

pub use read::{contents, context, read, read_for};

/// An offset from the start of a section. A reference may lead outside the section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub section: usize,
    pub offset: i64,
}

impl Place {
    /// The place of what belongs to no section.
    pub const FILE: Place = Place::new(0, 0);

    pub const fn new(section: usize, offset: i64) -> Place {
        Place { section, offset }
    }

    pub fn plus(self, bytes: i64) -> Place {
        Place::new(self.section, self.offset.wrapping_add(bytes))
    }
}

/// Where a reference leads, whichever symbol and addend express it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    /// A place in the file, and the symbol that names it if a linker may override that.
    Defined(Place, Option<&'a str>),
    /// An undefined symbol and an offset from it.
    Import(&'a str, i64),
    Absolute(i64),
}

impl Target<'_> {
    pub fn place(self) -> Option<Place> {
        match self {
            Target::Defined(place, _) => Some(place),
            _ => None,
        }
    }
}

/// How a field holds its target. The loader treats `PLT32` as `PC32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Absolute64,
    Absolute32,
    Absolute32Signed,
    Relative64,
    Relative32,
    /// The field of a short branch, which no relocation fills.
    Relative8,
    /// MIPS: the upper half of an address.
    High16,
    /// MIPS: the lower half, directly after its upper one in the table.
    Low16,
    /// MIPS: any other lower half. Its addend is good for 16 bits.
    LoneLow16,
    /// MIPS: the field of `j` and `jal`.
    Jump26,
    /// MIPS: the field of a branch. Its addend is that of the target.
    Branch16,
}

impl FieldKind {
    pub fn width(self) -> usize {
        match self {
            FieldKind::Absolute64 | FieldKind::Relative64 => 8,
            FieldKind::Relative8 => 1,
            _ => 4,
        }
    }

    pub fn is_relative(self) -> bool {
        matches!(self, FieldKind::Relative64 | FieldKind::Relative32 | FieldKind::Relative8)
    }
}

/// A relocation. Its field lies within its section, and overlaps no other.
#[derive(Clone, Copy, Debug)]
pub struct Reloc {
    pub offset: i64,
    pub kind: FieldKind,
    pub symbol: u32,
    pub addend: i64,
}

impl Reloc {
    pub fn end(&self) -> i64 {
        self.offset + self.kind.width() as i64
    }
}

/// A section, with the relocations that apply to it in the order of their offsets.
pub struct Section<'a> {
    pub name: &'a str,
    pub kind: u32,
    pub flags: u64,
    pub align: u64,
    pub size: u64,
    pub data: &'a [u8],
    pub relocs: Vec<Reloc>,
    pub group: Option<Group<'a>>,
    /// Whether its relocations are not in its group, or in one that it is not in.
    pub has_loose_relocs: bool,
}

/// A section group, as a linker tells it from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group<'a> {
    pub signature: &'a str,
    flags: u32,
}

impl Section<'_> {
    pub fn is_code(&self) -> bool {
        self.flags & u64::from(SHF_EXECINSTR) != 0
    }

    pub fn is_loaded(&self) -> bool {
        self.flags & u64::from(SHF_ALLOC) != 0
    }

    pub fn is_writable(&self) -> bool {
        self.flags & u64::from(SHF_WRITE) != 0
    }

    /// Whether the section has contents of its own, and does not just describe other sections.
    pub fn has_contents(&self) -> bool {
        let describes = [SHT_NULL, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_GROUP, SHT_SYMTAB_SHNDX];
        self.is_loaded()
            || self.is_code()
            || !(describes.contains(&self.kind) || self.kind == SHT_REL)
    }

    /// Whether the section describes the old addresses, so that a rewriter drops it.
    pub fn is_dropped(&self) -> bool {
        self.name.starts_with(".debug_")
            || self.name.starts_with(".zdebug_")
            || [".eh_frame", ".gnu_debuglink", ".llvm_addrsig"].contains(&self.name)
    }

    pub fn end(&self) -> i64 {
        self.data.len() as i64
    }

    /// The relocations whose fields start in `start..end`.
    pub fn relocs_in(&self, start: i64, end: i64) -> &[Reloc] {
        let rest = &self.relocs[self.relocs.partition_point(|reloc| reloc.offset < start)..];
        &rest[..rest.iter().take_while(|reloc| reloc.offset < end).count()]
    }
}

/// A symbol. One in code lies within its section.
pub struct Symbol<'a> {
    pub name: &'a str,
    pub info: u8,
    pub other: u8,
    /// The index of its section, or a reserved index.
    pub section: usize,
    pub value: i64,
    pub size: i64,
}

impl Symbol<'_> {
    pub fn place(&self) -> Option<Place> {
        (1..read::FIRST_RESERVED_INDEX)
            .contains(&self.section)
            .then_some(Place::new(self.section, self.value))
    }

    pub fn kind(&self) -> u8 {
        st_type(self.info)
    }

    pub fn binding(&self) -> u8 {
        st_bind(self.info)
    }

    pub fn is_function(&self) -> bool {
        self.kind() == STT_FUNC
    }

    /// Whether the symbol names the padding before a function.
    pub fn is_padding(&self) -> bool {
        self.name.starts_with("__pfx_")
    }
}

/// A file whose indices and ranges have all been checked.
pub struct Elf<'a> {
    pub bytes: &'a [u8],
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
    /// Whether it has had its last link.
    pub is_module: bool,
}

impl<'a> Elf<'a> {
    /// The index of the first section of that name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.sections.iter().position(|section| section.name == name && section.has_contents())
    }

    /// The indices of all sections of that name.
    pub fn find_all(&self, name: &str) -> impl Iterator<Item = usize> {
        let is_it = move |section: &Section| section.name == name && section.has_contents();
        (0..self.sections.len()).filter(move |&index| is_it(&self.sections[index]))
    }

    /// The group with which a later link may discard a section.
    pub fn discardable_with(&self, section: usize) -> Option<Group<'a>> {
        self.sections[section].group.filter(|_| !self.is_module)
    }

    pub fn symbol_of(&self, reloc: &Reloc) -> &Symbol<'a> {
        &self.symbols[reloc.symbol as usize]
    }

    pub fn is_code(&self, place: Place) -> bool {
        self.sections[place.section].is_code()
    }

    /// The bytes from `place` to the end of its section: none if it lies outside.
    pub fn bytes_from(&self, place: Place) -> &'a [u8] {
        let data = self.sections[place.section].data;
        usize::try_from(place.offset).ok().and_then(|at| data.get(at..)).unwrap_or_default()
    }

    /// The target of a relocation in data, where a relative field counts from itself.
    pub fn target(&self, reloc: &Reloc) -> Target<'a> {
        self.target_from(reloc, reloc.offset)
    }

    /// The target of a relocation whose field, if relative, counts from the offset `origin`.
    pub fn target_from(&self, reloc: &Reloc, origin: i64) -> Target<'a> {
        let symbol = &self.symbols[reloc.symbol as usize];
        let bias = if reloc.kind.is_relative() { origin - reloc.offset } else { 0 };
        let addend = reloc.addend.wrapping_add(bias);
        match symbol.place() {
            Some(place) => {
                let in_group = || {
                    symbol.binding() != STB_LOCAL && self.discardable_with(place.section).is_some()
                };
                let weak = (symbol.binding() == STB_WEAK || in_group()).then_some(symbol.name);
                Target::Defined(place.plus(addend), weak)
            }
            None if reloc.symbol == 0 || symbol.section == SHN_ABS as usize => {
                Target::Absolute(symbol.value.wrapping_add(addend))
            }
            None => Target::Import(symbol.name, addend),
        }
    }

    /// The target of the 8-byte pointer at `place`, if there is one.
    pub fn pointer_at(&self, place: Place) -> Option<Target<'a>> {
        let section = &self.sections[place.section];
        let reloc = section.relocs_in(place.offset, place.plus(1).offset).first()?;
        (reloc.kind == FieldKind::Absolute64).then(|| self.target(reloc))
    }
}
