//! [`Object`] to bytes.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use object::Endianness;
use object::elf::*;
use object::write::elf::{Encoder, SectionHeader, Sym};

use super::image::{Output, Part, RelocationForm, add_string};
use super::{Image, Layout, Object, Place, Section, SectionId, Symbol, SymbolId, addends};
use crate::{Error, Result};

impl<'a> Object<'a> {
    /// The bytes of [`Self::into_image`].
    pub fn write(self) -> Result<Vec<u8>> {
        Ok(self.into_image()?.into_bytes())
    }

    /// The object as an ELF file: its groups, its sections in order, the symbols, the relocations.
    pub fn into_image(mut self) -> Result<Image<'a>> {
        if self.groups.len() + self.sections.len() * 2 + 4 >= usize::from(SHN_LORESERVE) {
            return Err(Error::Unsupported("more than 32,000 sections".into()));
        }
        let is_mips = self.layout.is_mips();
        let endian =
            if self.layout == Layout::MipsBig { Endianness::Big } else { Endianness::Little };
        let mut out = Output::new(Encoder::new(endian, !is_mips, self.header.e_machine));

        self.write_groups(&mut out);
        self.section_ids().try_for_each(|id| self.write_contents(&mut out, id))?;
        let symbol_table = out.next_index();
        let indices = self.write_symbols(&mut out);
        for (header, group) in out.headers.iter_mut().zip(&self.groups) {
            header.sh_link = symbol_table;
            header.sh_info = indices[group.signature.0 as usize];
        }
        let form =
            Arc::new(RelocationForm { encoder: out.encoder, has_addends: !is_mips, indices });
        for id in self.relocated_sections().map(|(id, _)| id).collect::<Vec<_>>() {
            let mut header = SectionHeader {
                sh_link: symbol_table,
                sh_info: self.index_of(id),
                ..form.header()
            };
            header.sh_flags.0 |= self[id].group.map_or(0, |_| SHF_GROUP.0);
            let name = [if is_mips { ".rel" } else { ".rela" }, &self[id].name].concat();
            out.section(
                &name,
                header,
                Part::Relocations(take(&mut self[id].relocations), form.clone()),
            );
        }
        out.finish(&self.header, &[])
    }

    fn write_contents(&mut self, out: &mut Output<'a>, id: SectionId) -> Result<()> {
        let (mut data, section) = (take(&mut self[id].data), &self[id]);
        let header = SectionHeader {
            sh_type: section.kind,
            sh_flags: section.flags,
            sh_size: section.nobits_size,
            sh_link: section.link.map_or(0, |link| self.index_of(link)),
            sh_addralign: section.align,
            sh_entsize: section.entry_size,
            ..SectionHeader::default()
        };
        if self.layout.is_mips() {
            self[id].relocations = addends::put(self.layout, section, data.to_mut())?;
        }
        out.section(&self[id].name, header, Part::Bytes(data));
        Ok(())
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
            let bytes = words.into_iter().flat_map(|word| self.layout.u32_bytes(word));
            out.section(group.name, header, bytes.collect::<Vec<_>>());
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
        let mut symbols = Vec::with_capacity(self.symbols.len() * size_of::<Sym64<Endianness>>());
        let mut names = Vec::with_capacity(self.symbols.iter().map(|it| it.name.len() + 1).sum());
        names.push(0);
        let header = encoder.symtab_section_header(out.next_index() + 1, locals().count() as u32);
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
            encoder.symbol(&mut symbols, &entry);
        }
        out.section(".symtab", header, symbols);
        out.section(".strtab", encoder.strtab_section_header(), names);
        indices
    }
}
