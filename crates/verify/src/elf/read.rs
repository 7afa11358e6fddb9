//! Reads a file with goblin, and refuses whatever later code would have to distrust.

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{self, Header};
use goblin::elf::reloc::{self, RelocSection};
use goblin::elf::section_header::{
    SHF_GROUP, SHF_INFO_LINK, SHN_ABS, SHN_COMMON, SHT_GROUP, SHT_NOBITS, SHT_NULL, SHT_REL,
    SHT_RELA, SHT_STRTAB, SHT_SYMTAB, SectionHeader,
};
use goblin::elf::sym::Symtab;

use super::{Elf, FieldKind, Group, Reloc, Section, Symbol};

pub const FIRST_RESERVED_INDEX: usize = 0xff00;
/// Names may share their bytes, so without a limit the work would not be linear in the file.
const LONGEST_NAME: usize = 4096;
const RELA_BYTES: u64 = 24;
const CONTEXT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

/// The class and byte order of a file whose header has been read.
pub fn context(bytes: &[u8]) -> Ctx {
    let is_small = bytes[header::EI_CLASS] == header::ELFCLASS32;
    let order = Endian::from(bytes[header::EI_DATA] == header::ELFDATA2LSB);
    Ctx::new(if is_small { Container::Little } else { Container::Big }, order)
}

/// Reads `bytes` as an x86-64 object, or says what is wrong with them.
pub fn read(bytes: &[u8]) -> Result<Elf<'_>, String> {
    read_for(bytes, header::EM_X86_64)
}

/// The same for x86-64 or MIPS32.
pub fn read_for(bytes: &[u8], machine: u16) -> Result<Elf<'_>, String> {
    let header = read_header(bytes, machine)?;
    let headers =
        SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), context(bytes))
            .map_err(|error| format!("section headers: {error}"))?;
    let names = strings(bytes, &headers, header.e_shstrndx.into())?;
    let sections = (headers.iter().map(|header| read_section(bytes, header, names)))
        .collect::<Result<Vec<_>, _>>()?;
    if sections[0].kind != SHT_NULL || sections[0].flags != 0 {
        return Err("the first section is not empty".into());
    }
    if sections.iter().map(|section| section.data.len()).sum::<usize>() > bytes.len() {
        return Err("sections overlap".into());
    }
    let symbols = read_symbols(bytes, &headers, &sections)?;
    let mut elf = Elf { bytes, sections, symbols, is_module: false };
    elf.is_module = elf.find(".gnu.linkonce.this_module").is_some();
    for header in headers.iter().filter(|header| header.sh_type == SHT_GROUP) {
        read_group(&mut elf, header)?;
    }
    for (index, header) in headers.iter().enumerate() {
        read_relocs(&mut elf, index, header)?;
    }
    elf.sections.iter_mut().try_for_each(sort_relocs)?;
    Ok(elf)
}

fn read_header(bytes: &[u8], machine: u16) -> Result<Header, String> {
    if i32::try_from(bytes.len()).is_err() {
        return Err("it is larger than 2 GiB".into());
    }
    let header =
        goblin::elf::Elf::parse_header(bytes).map_err(|error| format!("no ELF file: {error}"))?;
    if machine == header::EM_MIPS {
        crate::mips::check_header(&header)?;
    } else if header.e_ident[header::EI_CLASS] != header::ELFCLASS64
        || header.e_ident[header::EI_DATA] != header::ELFDATA2LSB
        || header.e_machine != header::EM_X86_64
        || header.e_type != header::ET_REL
    {
        return Err("it is no relocatable x86-64 object".into());
    }
    if usize::from(header.e_shentsize) != SectionHeader::size(context(bytes))
        || !(1..FIRST_RESERVED_INDEX).contains(&header.e_shnum.into())
        || header.e_shoff > bytes.len() as u64
    {
        return Err("the section headers are cut off or malformed".into());
    }
    Ok(header)
}

pub fn contents<'a>(bytes: &'a [u8], header: &SectionHeader) -> Result<&'a [u8], String> {
    if matches!(header.sh_type, SHT_NOBITS | SHT_NULL) {
        return Ok(&[]);
    }
    (bytes.get(header.sh_offset as usize..))
        .and_then(|rest| rest.get(..header.sh_size as usize))
        .ok_or_else(|| "a section reaches past the end of the file".into())
}

fn strings<'a>(
    bytes: &'a [u8],
    headers: &[SectionHeader],
    index: usize,
) -> Result<&'a [u8], String> {
    let header = headers.get(index).filter(|header| header.sh_type == SHT_STRTAB);
    contents(bytes, header.ok_or("a string table is missing")?)
}

fn name_at(strings: &[u8], offset: usize) -> Result<&str, String> {
    let rest = strings.get(offset..).unwrap_or_default();
    (rest.iter().take(LONGEST_NAME).position(|&byte| byte == 0))
        .and_then(|length| str::from_utf8(&rest[..length]).ok())
        .ok_or_else(|| "a name is cut off, too long or not text".into())
}

fn read_section<'a>(
    bytes: &'a [u8],
    header: &SectionHeader,
    names: &'a [u8],
) -> Result<Section<'a>, String> {
    Ok(Section {
        name: name_at(names, header.sh_name)?,
        kind: header.sh_type,
        flags: header.sh_flags,
        align: header.sh_addralign.max(1),
        size: header.sh_size,
        data: contents(bytes, header)?,
        relocs: Vec::new(),
        group: None,
        has_loose_relocs: false,
    })
}

fn read_symbols<'a>(
    bytes: &'a [u8],
    headers: &[SectionHeader],
    sections: &[Section<'a>],
) -> Result<Vec<Symbol<'a>>, String> {
    let mut tables = headers.iter().filter(|header| header.sh_type == SHT_SYMTAB);
    let (Some(header), None) = (tables.next(), tables.next()) else {
        return Err("it must have exactly one symbol table".into());
    };
    let names = strings(bytes, headers, header.sh_link as usize)?;
    let data = contents(bytes, header)?;
    let count = data.len() / goblin::elf::Sym::size(context(bytes).container);
    let table = Symtab::parse(data, 0, count, context(bytes))
        .map_err(|error| format!("symbol table: {error}"))?;
    let read = |raw: goblin::elf::Sym| {
        let name = name_at(names, raw.st_name)?;
        let end = raw.st_value.saturating_add(raw.st_size);
        let fits = match sections.get(raw.st_shndx) {
            Some(section) => !section.is_code() || end <= section.data.len() as u64,
            None => matches!(raw.st_shndx as u32, SHN_ABS | SHN_COMMON),
        };
        if !fits {
            return Err(format!("the symbol {name} lies outside its section"));
        }
        Ok(Symbol {
            name,
            info: raw.st_info,
            other: raw.st_other,
            section: raw.st_shndx,
            value: raw.st_value as i64,
            size: raw.st_size as i64,
        })
    };
    table.iter().map(read).collect()
}

fn read_group(elf: &mut Elf, header: &SectionHeader) -> Result<(), String> {
    let ([flags, members @ ..], []) = contents(elf.bytes, header)?.as_chunks::<4>() else {
        return Err("a section group is cut off".into());
    };
    let symbol =
        elf.symbols.get(header.sh_info as usize).ok_or("a section group has no signature")?;
    let signature = match symbol.place() {
        Some(place) if symbol.name.is_empty() => elf.sections[place.section].name,
        _ => symbol.name,
    };
    let group = Group { signature, flags: u32::from_le_bytes(*flags) };
    for &member in members {
        let section = elf.sections.get_mut(u32::from_le_bytes(member) as usize);
        let section = section.filter(|section| section.group.is_none());
        section.ok_or("a section group has a member that it cannot have")?.group = Some(group);
    }
    Ok(())
}

fn read_relocs(elf: &mut Elf, index: usize, header: &SectionHeader) -> Result<(), String> {
    match header.sh_type {
        SHT_REL | SHT_RELA if !context(elf.bytes).is_big() => {
            return crate::mips::read_relocs(elf, header);
        }
        SHT_RELA => {}
        SHT_REL => return Err("it has REL relocations, which x86-64 does not use".into()),
        _ => return Ok(()),
    }
    let group = elf.sections[index].group;
    let section = (elf.sections.get_mut(header.sh_info as usize))
        .ok_or("relocations apply to a section that does not exist")?;
    if section.is_dropped() {
        return Ok(());
    }
    let name = section.name;
    section.has_loose_relocs |= section.group != group;
    // Other flags can make the loader put the relocations off, as it does for a live patch.
    if header.sh_flags & !u64::from(SHF_INFO_LINK | SHF_GROUP) != 0
        || !header.sh_size.is_multiple_of(RELA_BYTES)
    {
        return Err(format!("the relocations of {name} have unknown flags or are cut off"));
    }
    let data = contents(elf.bytes, header)?;
    let table = RelocSection::parse(data, 0, data.len(), true, CONTEXT)
        .map_err(|error| format!("relocations of {name}: {error}"))?;
    section.relocs.reserve(table.len());
    for raw in table.iter().filter(|raw| raw.r_type != reloc::R_X86_64_NONE) {
        let bad = |what| format!("{name}+{:#x}: the relocation {what}", raw.r_offset);
        let kind =
            field_kind(raw.r_type).ok_or_else(|| bad("has a type that no module may use"))?;
        if raw.r_offset.saturating_add(kind.width() as u64) > section.data.len() as u64 {
            return Err(bad("lies outside its section"));
        }
        if raw.r_sym >= elf.symbols.len() {
            return Err(bad("names no symbol"));
        }
        section.relocs.push(Reloc {
            offset: raw.r_offset as i64,
            kind,
            symbol: raw.r_sym as u32,
            addend: raw.r_addend.unwrap_or(0),
        });
    }
    Ok(())
}

fn field_kind(reloc_type: u32) -> Option<FieldKind> {
    match reloc_type {
        reloc::R_X86_64_64 => Some(FieldKind::Absolute64),
        reloc::R_X86_64_32 => Some(FieldKind::Absolute32),
        reloc::R_X86_64_32S => Some(FieldKind::Absolute32Signed),
        reloc::R_X86_64_PC64 => Some(FieldKind::Relative64),
        reloc::R_X86_64_PC32 | reloc::R_X86_64_PLT32 => Some(FieldKind::Relative32),
        _ => None,
    }
}

fn sort_relocs(section: &mut Section) -> Result<(), String> {
    section.relocs.sort_by_key(|reloc| reloc.offset);
    match section.relocs.windows(2).find(|pair| pair[0].end() > pair[1].offset) {
        Some(pair) => Err(format!("{}+{:#x}: relocations overlap", section.name, pair[1].offset)),
        None => Ok(()),
    }
}
