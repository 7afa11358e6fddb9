//! [`Object`] to bytes.

use std::borrow::Cow;
use std::collections::HashMap;

use object::elf::*;
use object::write::elf::{
    Encoder, FileHeader, FileHeaderLayout, ProgramHeader, Rel, SectionHeader, Sym,
};
use object::{Endianness, LittleEndian};

use super::{Layout, Object, Place, Section, SectionId, Symbol, SymbolId, addends};
use crate::{Error, Result};

/// Offsets in the file need not honour larger alignments: the loader copies each section.
const MAX_FILE_ALIGN: u64 = 64;

/// The file while it grows.
pub(super) struct Output {
    encoder: Encoder<Endianness>,
    bytes: Vec<u8>,
    headers: Vec<SectionHeader>,
    section_names: Vec<u8>,
}

impl Object<'_> {
    /// The object as an ELF file: its groups, its sections in order, the symbols, the relocations.
    pub fn write(&self) -> Result<Vec<u8>> {
        if self.groups.len() + self.sections.len() * 2 + 4 >= usize::from(SHN_LORESERVE) {
            return Err(Error::Unsupported("more than 32,000 sections".into()));
        }
        let is_mips = self.layout.is_mips();
        let endian =
            if self.layout == Layout::MipsBig { Endianness::Big } else { Endianness::Little };
        let encoder = Encoder::new(endian, !is_mips, self.header.e_machine);
        let mut out = Output::new(encoder, self.estimate_size());

        self.write_groups(&mut out);
        let mut tables = Vec::with_capacity(self.sections.len());
        for section in &self.sections {
            out.contents(section, section.link.map_or(0, |link| self.index_of(link)));
            let start = out.bytes.len() - section.data.len();
            tables.push(match is_mips {
                true => Cow::Owned(addends::put(self.layout, section, &mut out.bytes[start..])?),
                false => Cow::Borrowed(&section.relocations[..]),
            });
        }
        let symbol_table = out.next_index();
        let symbol_indices = self.write_symbols(&mut out);
        for (header, group) in out.headers.iter_mut().zip(&self.groups) {
            header.sh_link = symbol_table;
            header.sh_info = symbol_indices[group.signature.0 as usize];
        }
        for (id, section) in self.relocated_sections() {
            let mut header = SectionHeader {
                sh_link: symbol_table,
                sh_info: self.index_of(id),
                ..encoder.relocation_section_header(!is_mips)
            };
            header.sh_flags.0 |= section.group.map_or(0, |_| SHF_GROUP.0);
            let name = [if is_mips { ".rel" } else { ".rela" }, &section.name].concat();
            out.section(&name, header, |bytes| {
                for relocation in tables[id.0 as usize].iter() {
                    let entry = Rel {
                        r_offset: relocation.offset.into(),
                        r_sym: symbol_indices[relocation.symbol.0 as usize],
                        r_type: relocation.kind,
                        r_addend: relocation.addend,
                    };
                    encoder.relocation(bytes, !is_mips, &entry);
                }
            });
        }
        out.finish(&self.header, &[])
    }

    fn index_of(&self, section: SectionId) -> u32 {
        self.groups.len() as u32 + section.0 + 1
    }

    fn relocated_sections(&self) -> impl Iterator<Item = (SectionId, &Section<'_>)> {
        self.section_ids().zip(&self.sections).filter(|(_, s)| !s.relocations.is_empty())
    }

    /// Groups must come before their members, among which are the members' relocations.
    fn write_groups(&self, out: &mut Output) {
        let mut words: Vec<_> = self.groups.iter().map(|group| vec![group.flags]).collect();
        let members = self.section_ids().map(|id| (self.index_of(id), self[id].group));
        // After the sections come the symbols and their names.
        let first = self.index_of(SectionId(self.sections.len() as u32)) + 2;
        let relocations = (first..).zip(self.relocated_sections().map(|(_, it)| it.group));
        for (index, group) in members.chain(relocations) {
            if let Some(group) = group {
                words[group.0 as usize].push(index);
            }
        }
        for (group, words) in self.groups.iter().zip(words) {
            let header = SectionHeader {
                sh_type: SHT_GROUP,
                sh_addralign: 4,
                sh_entsize: 4,
                ..SectionHeader::default()
            };
            out.section(group.name, header, |bytes| {
                bytes.extend(words.into_iter().flat_map(|word| self.layout.u32_bytes(word)));
            });
        }
    }

    /// Writes `.symtab`, locals first, and `.strtab`. Returns each symbol's index.
    fn write_symbols(&self, out: &mut Output) -> Vec<u32> {
        // The assembler defines a signature that names nothing else in the group's own section.
        let signed: HashMap<_, _> = self.groups.iter().map(|it| it.signature).zip(1..).collect();
        let is_kept = |(id, symbol): &(SymbolId, &Symbol)| {
            symbol.place != Place::Dropped || signed.contains_key(id)
        };
        let kept = || self.symbols().filter(is_kept);
        let locals = || kept().filter(|(_, symbol)| symbol.binding == STB_LOCAL);
        let others = kept().filter(|(_, symbol)| symbol.binding != STB_LOCAL);

        let encoder = out.encoder;
        let mut indices = vec![0; self.symbols.len()];
        let mut names = vec![0];
        let header = encoder.symtab_section_header(out.next_index() + 1, locals().count() as u32);
        out.section(".symtab", header, |bytes| {
            for (index, (id, symbol)) in (0..).zip(locals().chain(others)) {
                indices[id.0 as usize] = index;
                let (section, st_shndx) = match symbol.place {
                    Place::Section(section) => (Some(self.index_of(section)), SHN_UNDEF),
                    Place::Reserved(reserved) => (None, reserved),
                    Place::Dropped => (Some(signed[&id]), SHN_UNDEF),
                    Place::Undefined => (None, SHN_UNDEF),
                };
                let entry = Sym {
                    section,
                    st_name: add_string(&mut names, &symbol.name),
                    st_info: SymbolInfo::new(symbol.binding, symbol.kind),
                    st_other: symbol.other,
                    st_shndx,
                    st_value: symbol.value,
                    st_size: symbol.size,
                };
                encoder.symbol(bytes, &entry);
            }
        });
        out.section(".strtab", encoder.strtab_section_header(), |bytes| bytes.extend(names));
        indices
    }

    fn estimate_size(&self) -> usize {
        let sections = self
            .sections
            .iter()
            .map(|s| s.data.len() + s.relocations.len() * size_of::<Rela64<LittleEndian>>() + 256);
        let symbols =
            self.symbols.iter().map(|s| s.name.len() + 1 + size_of::<Sym64<LittleEndian>>());
        sections.chain(symbols).sum::<usize>() + 1024
    }
}

impl Output {
    pub fn new(encoder: Encoder<Endianness>, capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(encoder.file_header_size() as usize, 0);
        Self { encoder, bytes, headers: Vec::new(), section_names: vec![0] }
    }

    pub fn next_index(&self) -> u32 {
        self.headers.len() as u32 + 1
    }

    fn contents(&mut self, section: &Section, link: u32) {
        let header = SectionHeader {
            sh_type: section.kind,
            sh_flags: section.flags,
            sh_size: section.nobits_size,
            sh_link: link,
            sh_addralign: section.align,
            sh_entsize: section.entry_size,
            ..SectionHeader::default()
        };
        self.section(&section.name, header, |bytes| bytes.extend_from_slice(&section.data));
    }

    pub fn section(
        &mut self,
        name: &str,
        mut header: SectionHeader,
        fill: impl FnOnce(&mut Vec<u8>),
    ) {
        header.sh_name = add_string(&mut self.section_names, name);
        header.sh_offset = self.align(header.sh_addralign.min(MAX_FILE_ALIGN));
        fill(&mut self.bytes);
        header.sh_size += self.bytes.len() as u64 - header.sh_offset;
        self.headers.push(header);
    }

    pub fn align(&mut self, align: u64) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(align as usize), 0);
        self.bytes.len() as u64
    }

    /// The headers of segments follow the file's, where there must be room for them.
    pub fn finish(mut self, header: &FileHeader, segments: &[ProgramHeader]) -> Result<Vec<u8>> {
        const NAME: &str = ".shstrtab";
        let shstrtab_index = self.next_index();
        let mut names = self.section_names.clone();
        add_string(&mut names, NAME);
        self.section(NAME, self.encoder.strtab_section_header(), |bytes| bytes.extend(names));

        let layout = FileHeaderLayout {
            e_phoff: if segments.is_empty() { 0 } else { self.encoder.file_header_size() },
            segment_num: segments.len() as u32,
            e_shoff: self.align(8),
            section_num: self.next_index(),
            shstrtab_index,
        };
        self.encoder.null_section_header(&mut self.bytes, &layout);
        for header in &self.headers {
            self.encoder.section_header(&mut self.bytes, header);
        }
        let mut start = Vec::new();
        self.encoder
            .file_header(&mut start, header, &layout)
            .map_err(|e| Error::Unsupported(e.to_string()))?;
        segments.iter().for_each(|segment| self.encoder.program_header(&mut start, segment));
        self.bytes[..start.len()].copy_from_slice(&start);
        Ok(self.bytes)
    }
}

pub(super) fn add_string(table: &mut Vec<u8>, string: &str) -> u32 {
    if string.is_empty() {
        return 0;
    }
    let offset = table.len() as u32;
    table.extend_from_slice(string.as_bytes());
    table.push(0);
    offset
}
