//! Bytes to [`Object`]. Every index and offset is checked here, so later stages can trust them.

use object::elf::*;
use object::read::elf::{FileHeader, SectionHeader as _, SectionTable, Sym as _};
use object::write::elf::Rel;
use object::{BigEndian, LittleEndian, SectionIndex};

use super::{
    Group, GroupId, Layout, Object, Place, Relocation, Section, SectionId, Symbol, SymbolId,
    addends,
};
use crate::container::MAX_OBJECT_SIZE;
use crate::{Error, Result, threads};

/// Far above the page alignment that modules use, and small enough that padding stays bounded.
const MAX_ALIGN: u64 = 1 << 16;
/// The kernel's own limit is 512.
const MAX_NAME: usize = 4096;

impl<'a> Object<'a> {
    /// Reads an uncompressed relocatable object, for x86-64 or MIPS32.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        match Layout::of(bytes)? {
            layout @ Layout::X86_64 => Self::read_as::<FileHeader64<LittleEndian>>(bytes, layout),
            layout @ Layout::MipsLittle => {
                Self::read_as::<FileHeader32<LittleEndian>>(bytes, layout)
            }
            layout @ Layout::MipsBig => Self::read_as::<FileHeader32<BigEndian>>(bytes, layout),
        }
    }

    fn read_as<H: FileHeader<SectionHeader: Sync>>(
        bytes: &'a [u8],
        layout: Layout,
    ) -> Result<Self> {
        let (header, endian) = (read_header::<H>(bytes)?, H::Endian::default());
        let table = header.sections(endian, bytes)?;
        let mut object = Object {
            header: object::write::elf::FileHeader::from_raw(endian, header),
            layout,
            sections: Vec::with_capacity(table.len()),
            symbols: Vec::new(),
            dropped: Vec::new(),
            groups: Vec::new(),
            was_module: false,
        };
        let ids = object.read_sections(bytes, &table)?;
        object.read_symbols(bytes, &table, &ids)?;
        object.read_relocations(bytes, &table, &ids)?;
        if layout.is_mips() {
            object.sections.iter_mut().try_for_each(|section| addends::take(layout, section))?;
        }
        object.read_groups(bytes, &table, &ids)?;
        object.was_module = object.is_module();
        // Lifting names branches by these, and counts on the symbols not growing meanwhile.
        for section in object.section_ids() {
            if object[section].is_code() && !object[section].data.is_empty() {
                object.section_symbol(section);
            }
        }
        Ok(object)
    }

    /// Returns the id of each section of the file that is kept.
    fn read_sections<H: FileHeader>(
        &mut self,
        bytes: &'a [u8],
        table: &SectionTable<'a, H>,
    ) -> Result<Vec<Option<SectionId>>> {
        let endian = H::Endian::default();
        let mut ids = vec![None; table.len()];
        let mut total_size = 0;
        for (index, header) in table.enumerate() {
            let name = text(table.section_name(endian, header)?)?;
            let data = header.data(endian, bytes).map_err(|_| {
                Error::Truncated(format!("section {name} lies past the end of the file"))
            })?;
            total_size += data.len();
            if total_size > bytes.len() {
                return Err(Error::Damaged(format!("section {name} overlaps another")));
            }
            let kind = header.sh_type(endian);
            match kind {
                _ if name.starts_with(".gnu.lto_") || name == ".llvm.lto" => {
                    return Err(Error::Bitcode);
                }
                SHT_NULL | SHT_SYMTAB | SHT_STRTAB | SHT_SYMTAB_SHNDX | SHT_GROUP => continue,
                _ if kind == if self.layout.is_mips() { SHT_REL } else { SHT_RELA } => continue,
                SHT_REL | SHT_RELA | SHT_CREL => {
                    let form = if self.layout.is_mips() { "REL" } else { "RELA" };
                    return Err(Error::Unsupported(format!("{name} is not in {form} form")));
                }
                _ if describes_addresses(name) => {
                    self.dropped.push(name);
                    continue;
                }
                _ => {}
            }
            let align = header.sh_addralign(endian).into().max(1);
            if !align.is_power_of_two() || align > MAX_ALIGN {
                return Err(Error::Damaged(format!("section {name} has the alignment {align}")));
            }
            ids[index.0] = Some(SectionId(self.sections.len() as u32));
            self.sections.push(Section {
                name: name.into(),
                kind,
                flags: header.sh_flags(endian),
                align,
                data: data.into(),
                relocations: Vec::new(),
                nobits_size: if kind == SHT_NOBITS { header.sh_size(endian).into() } else { 0 },
                entry_size: header.sh_entsize(endian).into(),
                link: None,
                symbol: None,
                group: None,
            });
        }
        for (header, id) in table.iter().zip(&ids) {
            if let Some(id) = *id {
                self[id].link = ids.get(header.sh_link(endian) as usize).copied().flatten();
            }
        }
        Ok(ids)
    }

    fn read_symbols<H: FileHeader>(
        &mut self,
        bytes: &'a [u8],
        table: &SectionTable<'a, H>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        let endian = H::Endian::default();
        let symbols = table.symbols(endian, bytes, SHT_SYMTAB)?;
        if symbols.is_empty() {
            return Err(Error::Damaged("no symbol table".into()));
        }
        self.symbols.reserve(symbols.len() * 2);
        for (index, symbol) in symbols.enumerate() {
            let name = text(symbols.symbol_name(endian, symbol)?)?;
            let place = match symbols.symbol_section(endian, symbol, index)? {
                Some(SectionIndex(section)) => ids
                    .get(section)
                    .ok_or_else(|| Error::Damaged(format!("symbol {name} is in no section")))?
                    .map_or(Place::Dropped, Place::Section),
                None if symbol.is_undefined(endian) => Place::Undefined,
                None => Place::Reserved(symbol.st_shndx(endian)),
            };
            let (value, size) = (symbol.st_value(endian).into(), symbol.st_size(endian).into());
            let id = self.add_symbol(Symbol {
                value,
                size,
                other: symbol.st_other(),
                ..Symbol::new(name, symbol.st_bind(), symbol.st_type(), place)
            });
            if let Place::Section(section) = place {
                let section = &mut self[section];
                if symbol.st_type() == STT_SECTION && value == 0 {
                    section.symbol = Some(id);
                } else if section.is_code()
                    && value.saturating_add(size) > section.data.len() as u64
                {
                    return Err(Error::Damaged(format!(
                        "symbol {name} reaches past the end of {}",
                        section.name
                    )));
                }
            }
        }
        if self[SymbolId::NONE].place != Place::Undefined
            || self[SymbolId::NONE].binding != STB_LOCAL
        {
            return Err(Error::Damaged("the first symbol is not the null symbol".into()));
        }
        Ok(())
    }

    /// A group of nothing but dropped sections, as for the macros of DWARF, is dropped too.
    fn read_groups<H: FileHeader>(
        &mut self,
        bytes: &'a [u8],
        table: &SectionTable<'a, H>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        let endian = H::Endian::default();
        for header in table.iter().filter(|header| header.sh_type(endian) == SHT_GROUP) {
            let name = text(table.section_name(endian, header)?)?;
            let damaged = |cause| Error::Damaged(format!("section group {name} {cause}"));
            let ([flags, members @ ..], []) = header.data(endian, bytes)?.as_chunks::<4>() else {
                return Err(damaged("is cut short"));
            };
            let signature = SymbolId(header.sh_info(endian));
            if !(1..self.symbols.len()).contains(&(signature.0 as usize)) {
                return Err(damaged("has no signature"));
            }
            let group = GroupId(self.groups.len() as u32);
            let mut has_members = false;
            for &member in members {
                let member = ids.get(self.layout.read_u32(&member) as usize);
                if let Some(id) = *member.ok_or_else(|| damaged("names no section"))? {
                    if self[id].group.replace(group).is_some() {
                        return Err(damaged("has a member of another"));
                    }
                    has_members = true;
                }
            }
            if has_members {
                self.groups.push(Group { name, flags: self.layout.read_u32(flags), signature });
            }
        }
        Ok(())
    }

    fn read_relocations<H: FileHeader<SectionHeader: Sync>>(
        &mut self,
        bytes: &'a [u8],
        table: &SectionTable<'a, H>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        let headers: Vec<_> = table.iter().collect();
        for read in threads::map(headers, 1, |header| self.relocations_in::<H>(bytes, header, ids))
        {
            match read? {
                Some((id, all)) if self[id].relocations.is_empty() => self[id].relocations = all,
                Some((id, more)) => self[id].relocations.extend(more),
                None => {}
            }
        }
        Ok(())
    }

    /// The relocations in a section and what they are for, if it holds any for a section that is kept.
    fn relocations_in<H: FileHeader>(
        &self,
        bytes: &'a [u8],
        header: &H::SectionHeader,
        ids: &[Option<SectionId>],
    ) -> Result<Option<(SectionId, Vec<Relocation>)>> {
        let endian = H::Endian::default();
        let (rela, rel) = (header.rela(endian, bytes)?, header.rel(endian, bytes)?);
        if rela.is_none() && rel.is_none() {
            return Ok(None);
        }
        let (rela, rel) = (rela.map_or(&[][..], |it| it.0), rel.map_or(&[][..], |it| it.0));
        let entries = (rela.iter().map(|entry| Rel::from_rela(endian, entry, false)))
            .chain(rel.iter().map(|entry| Rel::from_rel(endian, entry)));
        if header.sh_flags(endian).0 & SHF_ALLOC.0 != 0 {
            return Err(Error::Unsupported("livepatch relocations".into()));
        }
        let target = ids.get(header.sh_info(endian) as usize);
        let Some(id) =
            *target.ok_or_else(|| Error::Damaged("relocations for no section".into()))?
        else {
            return Ok(None);
        };
        let (section, mut all) = (&self[id], Vec::with_capacity(rela.len() + rel.len()));
        for Rel { r_offset: offset, r_sym: symbol, r_type: kind, r_addend: addend } in entries {
            if kind == R_X86_64_NONE {
                continue;
            }
            let known =
                self.symbols.get(symbol as usize).is_some_and(|s| s.place != Place::Dropped);
            if !known || offset >= section.data.len() as u64 {
                return Err(Error::Damaged(format!(
                    "bad relocation at {}+{offset:#x}",
                    section.name
                )));
            }
            all.push(Relocation { offset: offset as u32, kind, symbol: SymbolId(symbol), addend });
        }
        Ok(Some((id, all)))
    }
}

fn read_header<H: FileHeader>(bytes: &[u8]) -> Result<&H> {
    if bytes.len() as u64 > MAX_OBJECT_SIZE {
        return Err(Error::TooLarge);
    }
    let (header, endian) = (H::parse(bytes)?, H::Endian::default());
    if header.e_type(endian) != ET_REL {
        return Err(Error::Foreign(
            "a linked program or library, not a module or an object".into(),
        ));
    }
    let table_size =
        u64::from(header.e_shnum(endian)).max(1) * size_of::<H::SectionHeader>() as u64;
    if table_size.saturating_add(header.e_shoff(endian).into()) > bytes.len() as u64 {
        return Err(Error::Truncated("the section headers lie past the end of the file".into()));
    }
    Ok(header)
}

fn text(name: &[u8]) -> Result<&str> {
    if name.len() > MAX_NAME {
        return Err(Error::Unsupported(format!("a name of more than {MAX_NAME} bytes")));
    }
    str::from_utf8(name)
        .map_err(|_| Error::Damaged(format!("the name {} is not UTF-8", name.escape_ascii())))
}

fn describes_addresses(name: &str) -> bool {
    name.starts_with(".debug_")
        || name.starts_with(".zdebug_")
        || matches!(name, ".eh_frame" | ".gnu_debuglink" | ".llvm_addrsig")
}
