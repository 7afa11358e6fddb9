//! An ELF file that a test can look into and edit.

use std::ops::Range;

use goblin::elf::Elf;
use goblin::elf::section_header::SHF_EXECINSTR;
use goblin::elf::sym::STT_FUNC;

const HEADER_BYTES: usize = 64;
pub const RELA_BYTES: usize = 24;

/// A section's index and an offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct At(pub usize, pub i64);

impl At {
    pub fn plus(self, bytes: i64) -> At {
        At(self.0, self.1 + bytes)
    }
}

#[derive(Clone)]
pub struct Section {
    pub name: String,
    pub is_code: bool,
    pub range: Range<usize>,
    /// The position of its header in the file.
    pub header: usize,
}

#[derive(Clone)]
pub struct Symbol {
    pub name: String,
    pub at: At,
    pub size: i64,
    pub is_function: bool,
}

#[derive(Clone, Debug)]
pub struct Reloc {
    /// The position of the record in the file.
    pub record: usize,
    pub field: At,
    pub kind: u32,
    pub symbol: String,
    /// The symbol plus the addend. An import is in section 0.
    pub target: At,
}

/// The lists describe the file as it was parsed; edits change only `bytes`.
#[derive(Clone)]
pub struct Image {
    pub bytes: Vec<u8>,
    pub sections: Vec<Section>,
    pub symbols: Vec<Symbol>,
    pub relocs: Vec<Reloc>,
}

impl Image {
    pub fn parse(bytes: Vec<u8>) -> Image {
        let elf = Elf::parse(&bytes).unwrap();
        let sections: Vec<_> = (elf.section_headers.iter().enumerate())
            .map(|(index, header)| Section {
                name: elf.shdr_strtab[header.sh_name].to_owned(),
                is_code: header.sh_flags & u64::from(SHF_EXECINSTR) != 0,
                range: header.file_range().unwrap_or(0..0),
                header: elf.header.e_shoff as usize + index * HEADER_BYTES,
            })
            .collect();
        let symbols: Vec<_> = (elf.syms.iter())
            .map(|symbol| Symbol {
                name: elf.strtab[symbol.st_name].to_owned(),
                at: At(symbol.st_shndx, symbol.st_value as i64),
                size: symbol.st_size as i64,
                is_function: symbol.st_type() == STT_FUNC,
            })
            .collect();
        let mut relocs = Vec::new();
        for (index, records) in &elf.shdr_relocs {
            let section = elf.section_headers[*index].sh_info as usize;
            relocs.extend(records.iter().enumerate().map(|(number, raw)| Reloc {
                record: sections[*index].range.start + number * RELA_BYTES,
                field: At(section, raw.r_offset as i64),
                kind: raw.r_type,
                symbol: symbols[raw.r_sym].name.clone(),
                target: symbols[raw.r_sym].at.plus(raw.r_addend.unwrap()),
            }));
        }
        relocs.sort_by_key(|reloc| reloc.field);
        Image { bytes, sections, symbols, relocs }
    }

    /// The start of a section.
    pub fn section(&self, name: &str) -> At {
        let index = self.sections.iter().position(|section| section.name == name);
        At(index.unwrap_or_else(|| panic!("no section {name}")), 0)
    }

    pub fn contents(&self, name: &str) -> &[u8] {
        self.bytes_from(self.section(name))
    }

    pub fn symbol(&self, name: &str) -> &Symbol {
        let symbol = self.symbols.iter().find(|symbol| symbol.name == name);
        symbol.unwrap_or_else(|| panic!("no symbol {name}"))
    }

    pub fn relocs_in(&self, name: &str) -> Vec<Reloc> {
        let section = self.section(name).0;
        self.relocs.iter().filter(|reloc| reloc.field.0 == section).cloned().collect()
    }

    pub fn reloc_at(&self, field: At) -> Option<Reloc> {
        let index = self.relocs.binary_search_by_key(&field, |reloc| reloc.field).ok()?;
        Some(self.relocs[index].clone())
    }

    pub fn position(&self, at: At) -> usize {
        self.sections[at.0].range.start + at.1 as usize
    }

    pub fn bytes_from(&self, at: At) -> &[u8] {
        &self.bytes[self.position(at)..self.sections[at.0].range.end]
    }

    /// The first place from `start` on that holds `pattern`.
    pub fn find(&self, start: At, pattern: &[u8]) -> At {
        let found = self.bytes_from(start).windows(pattern.len()).position(|it| it == pattern);
        start.plus(found.unwrap_or_else(|| panic!("no bytes {pattern:02x?}")) as i64)
    }

    pub fn write(&mut self, at: At, bytes: &[u8]) {
        self.write_file(self.position(at), bytes);
    }

    pub fn write_file(&mut self, position: usize, bytes: &[u8]) {
        self.bytes[position..position + bytes.len()].copy_from_slice(bytes);
    }

    pub fn flip(&mut self, at: At, bits: u8) {
        let position = self.position(at);
        self.bytes[position] ^= bits;
    }

    /// The record of a relocation to `target`, through the first symbol of its section.
    fn record(&self, field: At, kind: u32, target: At) -> Vec<u8> {
        let index = self.symbols.iter().position(|symbol| symbol.at.0 == target.0).unwrap();
        let info = (index as i64) << 32 | i64::from(kind);
        [field.1, info, target.1 - self.symbols[index].at.1].map(i64::to_le_bytes).concat()
    }

    pub fn retarget(&mut self, reloc: &Reloc, target: At) {
        self.write_file(reloc.record, &self.record(reloc.field, reloc.kind, target));
    }

    /// Turns a relocation into `R_X86_64_NONE`.
    pub fn remove(&mut self, reloc: &Reloc) {
        self.write_file(reloc.record + 8, &[0; 4]);
    }

    pub fn add_reloc(&mut self, field: At, kind: u32, target: At) {
        let name = format!(".rela{}", self.sections[field.0].name);
        self.replace(&name, &[self.contents(&name), &self.record(field, kind, target)].concat());
    }

    /// Gives a section new contents, at the end of the file.
    pub fn replace(&mut self, name: &str, contents: &[u8]) {
        let header = self.sections[self.section(name).0].header;
        let extent = [self.bytes.len(), contents.len()].map(|it| (it as u64).to_le_bytes());
        self.write_file(header + 24, &extent.concat());
        self.bytes.extend(contents);
    }

    /// Cuts the last `bytes` off a section, with their relocations.
    pub fn shorten(&mut self, name: &str, bytes: usize) {
        let kept = self.contents(name).len() - bytes;
        for reloc in self.relocs_in(name).iter().filter(|reloc| reloc.field.1 >= kept as i64) {
            self.remove(reloc);
        }
        let contents = self.contents(name)[..kept].to_vec();
        self.replace(name, &contents);
    }

    /// Leaves nothing of a section but its index.
    pub fn erase(&mut self, name: &str) {
        for reloc in self.relocs_in(name) {
            self.remove(&reloc);
        }
        self.write_file(self.sections[self.section(name).0].header, &[0; HEADER_BYTES]);
    }
}
