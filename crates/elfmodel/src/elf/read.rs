//! Bytes to [`Object`]. Every index and offset is checked here, so later stages can trust them.

use object::elf::*;
use object::read::elf::{FileHeader as _, SectionHeader as _, SectionTable, Sym as _};
use object::{LittleEndian as Le, SectionIndex};

use super::{Group, GroupId, Object, Place, Relocation, Section, SectionId, Symbol, SymbolId};
use crate::container::MAX_OBJECT_SIZE;
use crate::{Error, Result};

type Header = FileHeader64<Le>;
type Sections<'a> = SectionTable<'a, Header>;

/// Far above the page alignment that modules use, and small enough that padding stays bounded.
const MAX_ALIGN: u64 = 1 << 16;
/// The kernel's own limit is 512.
const MAX_NAME: usize = 4096;

impl<'a> Object<'a> {
    /// Reads an uncompressed x86-64 relocatable object.
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let header = read_header(bytes)?;
        let table = header.sections(Le, bytes)?;
        let mut object = Object {
            header: object::write::elf::FileHeader::from_raw(Le, header),
            sections: Vec::with_capacity(table.len()),
            symbols: Vec::new(),
            dropped: Vec::new(),
            groups: Vec::new(),
            was_module: false,
        };
        let ids = object.read_sections(bytes, &table)?;
        object.read_symbols(bytes, &table, &ids)?;
        object.read_relocations(bytes, &table, &ids)?;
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
    fn read_sections(
        &mut self,
        bytes: &'a [u8],
        table: &Sections<'a>,
    ) -> Result<Vec<Option<SectionId>>> {
        let mut ids = vec![None; table.len()];
        let mut total_size = 0;
        for (index, header) in table.enumerate() {
            let name = text(table.section_name(Le, header)?)?;
            let data = header.data(Le, bytes).map_err(|_| {
                Error::Truncated(format!("section {name} lies past the end of the file"))
            })?;
            total_size += data.len();
            if total_size > bytes.len() {
                return Err(Error::Damaged(format!("section {name} overlaps another")));
            }
            let kind = header.sh_type(Le);
            match kind {
                _ if name.starts_with(".gnu.lto_") || name == ".llvm.lto" => {
                    return Err(Error::Bitcode);
                }
                SHT_NULL | SHT_SYMTAB | SHT_STRTAB | SHT_RELA | SHT_SYMTAB_SHNDX | SHT_GROUP => {
                    continue;
                }
                SHT_REL | SHT_CREL => {
                    return Err(Error::Unsupported(format!("{name} is not in RELA form")));
                }
                _ if describes_addresses(name) => {
                    self.dropped.push(name);
                    continue;
                }
                _ => {}
            }
            let align = header.sh_addralign(Le).max(1);
            if !align.is_power_of_two() || align > MAX_ALIGN {
                return Err(Error::Damaged(format!("section {name} has the alignment {align}")));
            }
            ids[index.0] = Some(SectionId(self.sections.len() as u32));
            self.sections.push(Section {
                name: name.into(),
                kind,
                flags: header.sh_flags(Le),
                align,
                data: data.into(),
                relocations: Vec::new(),
                nobits_size: if kind == SHT_NOBITS { header.sh_size(Le) } else { 0 },
                entry_size: header.sh_entsize(Le),
                link: None,
                symbol: None,
                group: None,
            });
        }
        for (header, id) in table.iter().zip(&ids) {
            if let Some(id) = *id {
                self[id].link = ids.get(header.sh_link(Le) as usize).copied().flatten();
            }
        }
        Ok(ids)
    }

    fn read_symbols(
        &mut self,
        bytes: &'a [u8],
        table: &Sections<'a>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        let symbols = table.symbols(Le, bytes, SHT_SYMTAB)?;
        if symbols.is_empty() {
            return Err(Error::Damaged("no symbol table".into()));
        }
        self.symbols.reserve(symbols.len() * 2);
        for (index, symbol) in symbols.enumerate() {
            let name = text(symbols.symbol_name(Le, symbol)?)?;
            let place = match symbols.symbol_section(Le, symbol, index)? {
                Some(SectionIndex(section)) => ids
                    .get(section)
                    .ok_or_else(|| Error::Damaged(format!("symbol {name} is in no section")))?
                    .map_or(Place::Dropped, Place::Section),
                None if symbol.is_undefined(Le) => Place::Undefined,
                None => Place::Reserved(symbol.st_shndx(Le)),
            };
            let (value, size) = (symbol.st_value(Le), symbol.st_size(Le));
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
    fn read_groups(
        &mut self,
        bytes: &'a [u8],
        table: &Sections<'a>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        for header in table.iter().filter(|header| header.sh_type(Le) == SHT_GROUP) {
            let name = text(table.section_name(Le, header)?)?;
            let damaged = |cause| Error::Damaged(format!("section group {name} {cause}"));
            let ([flags, members @ ..], []) = header.data(Le, bytes)?.as_chunks::<4>() else {
                return Err(damaged("is cut short"));
            };
            let signature = SymbolId(header.sh_info(Le));
            if !(1..self.symbols.len()).contains(&(signature.0 as usize)) {
                return Err(damaged("has no signature"));
            }
            let group = GroupId(self.groups.len() as u32);
            let mut has_members = false;
            for &member in members {
                let member = ids.get(u32::from_le_bytes(member) as usize);
                if let Some(id) = *member.ok_or_else(|| damaged("names no section"))? {
                    if self[id].group.replace(group).is_some() {
                        return Err(damaged("has a member of another"));
                    }
                    has_members = true;
                }
            }
            if has_members {
                self.groups.push(Group { name, flags: u32::from_le_bytes(*flags), signature });
            }
        }
        Ok(())
    }

    fn read_relocations(
        &mut self,
        bytes: &'a [u8],
        table: &Sections<'a>,
        ids: &[Option<SectionId>],
    ) -> Result<()> {
        for header in table.iter() {
            let Some((entries, _)) = header.rela(Le, bytes)? else {
                continue;
            };
            if header.sh_flags(Le).0 & SHF_ALLOC.0 != 0 {
                return Err(Error::Unsupported("livepatch relocations".into()));
            }
            let target = ids.get(header.sh_info(Le) as usize);
            let Some(id) =
                *target.ok_or_else(|| Error::Damaged("relocations for no section".into()))?
            else {
                continue;
            };
            let section = &mut self.sections[id.0 as usize];
            section.relocations.reserve(entries.len());
            for entry in entries {
                let (offset, kind) = (entry.r_offset.get(Le), entry.r_type(Le, false));
                let symbol = entry.r_sym(Le, false);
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
                let addend = entry.r_addend.get(Le);
                section.relocations.push(Relocation {
                    offset: offset as u32,
                    kind,
                    symbol: SymbolId(symbol),
                    addend,
                });
            }
        }
        Ok(())
    }
}

fn read_header(bytes: &[u8]) -> Result<&Header> {
    if bytes.starts_with(b"BC\xc0\xde") || bytes.starts_with(b"\xde\xc0\x17\x0b") {
        return Err(Error::Bitcode);
    }
    if !bytes.starts_with(&ELFMAG) {
        return Err(if ELFMAG.starts_with(bytes) { too_short(bytes) } else { Error::NotElf });
    }
    if bytes.len() as u64 > MAX_OBJECT_SIZE {
        return Err(Error::TooLarge);
    }
    let Some(&[.., low, high]) = bytes.first_chunk::<20>() else {
        return Err(too_short(bytes));
    };
    let (is_64, is_little) = (bytes[4] == 2, bytes[5] == 1);
    let machine = Machine(if is_little {
        u16::from_le_bytes([low, high])
    } else {
        u16::from_be_bytes([low, high])
    });
    if machine != EM_X86_64 || !is_64 || !is_little {
        return Err(Error::Foreign(format!("built for {}, not for x86-64", machine_name(machine))));
    }
    if bytes.len() < size_of::<Header>() {
        return Err(too_short(bytes));
    }
    let header = Header::parse(bytes)?;
    if header.e_type(Le) != ET_REL {
        return Err(Error::Foreign(
            "a linked program or library, not a module or an object".into(),
        ));
    }
    let table_size = u64::from(header.e_shnum(Le)).max(1) * size_of::<SectionHeader64<Le>>() as u64;
    if header.e_shoff(Le).saturating_add(table_size) > bytes.len() as u64 {
        return Err(Error::Truncated("the section headers lie past the end of the file".into()));
    }
    Ok(header)
}

fn too_short(bytes: &[u8]) -> Error {
    Error::Truncated(format!("{} bytes are less than an ELF header", bytes.len()))
}

fn machine_name(machine: Machine) -> String {
    match machine {
        EM_X86_64 => "x32".into(),
        EM_386 => "32-bit x86".into(),
        EM_ARM => "Arm".into(),
        EM_AARCH64 => "AArch64".into(),
        EM_MIPS => "MIPS".into(),
        EM_PPC | EM_PPC64 => "PowerPC".into(),
        EM_RISCV => "RISC-V".into(),
        EM_S390 => "s390".into(),
        Machine(number) => format!("ELF machine {number}"),
    }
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
