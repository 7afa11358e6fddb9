//! Reads REL relocations, and takes their addends from the fields as the loader does.

use goblin::elf::reloc::{
    R_MIPS_26, R_MIPS_32, R_MIPS_HI16, R_MIPS_LO16, R_MIPS_NONE, R_MIPS_PC16, RelocSection,
};
use goblin::elf::section_header::{SHF_GROUP, SHF_INFO_LINK, SHT_REL, SectionHeader};

use super::text::word_from;
use crate::elf::{Elf, FieldKind, Reloc, contents, context};

const REL_BYTES: u64 = 8;

/// Adds the relocations of one table to the section that they apply to.
pub fn read_relocs(elf: &mut Elf, header: &SectionHeader) -> Result<(), String> {
    let section = (elf.sections.get_mut(header.sh_info as usize))
        .ok_or("relocations apply to a section that does not exist")?;
    if section.is_dropped() {
        return Ok(());
    }
    let (name, context) = (section.name, context(elf.bytes));
    if header.sh_type != SHT_REL
        || header.sh_flags & !u64::from(SHF_INFO_LINK | SHF_GROUP) != 0
        || !header.sh_size.is_multiple_of(REL_BYTES)
    {
        return Err(format!("the relocations of {name} are of an unknown kind or cut off"));
    }
    let data = contents(elf.bytes, header)?;
    let table = RelocSection::parse(data, 0, data.len(), false, context)
        .map_err(|error| format!("relocations of {name}: {error}"))?;
    // The upper halves that wait for a lower one, as indices of relocations.
    let mut waiting: Vec<usize> = Vec::new();
    for raw in table.iter().filter(|raw| raw.r_type != R_MIPS_NONE) {
        let bad = |what| format!("{name}+{:#x}: the relocation {what}", raw.r_offset);
        let field = (section.data.get(raw.r_offset as usize..))
            .and_then(|rest| word_from(elf.bytes, rest))
            .ok_or_else(|| bad("lies outside its section"))?;
        if raw.r_sym >= elf.symbols.len() {
            return Err(bad("names no symbol"));
        }
        let (symbol, low) = (raw.r_sym as u32, i32::from(field as i16));
        let (kind, addend) = match raw.r_type {
            R_MIPS_32 => (FieldKind::Absolute32, field as i32),
            _ if !section.is_code() => return Err(bad("has a type that data may not use")),
            R_MIPS_26 => (FieldKind::Jump26, (field << 6) as i32 >> 4),
            R_MIPS_PC16 => (FieldKind::Branch16, 4 * low + 4),
            R_MIPS_HI16 => {
                waiting.push(section.relocs.len());
                (FieldKind::High16, (field << 16) as i32)
            }
            R_MIPS_LO16 => {
                let mut own = (FieldKind::LoneLow16, low);
                for index in waiting.drain(..) {
                    let high = &mut section.relocs[index];
                    if high.symbol != symbol {
                        return Err(bad("follows an R_MIPS_HI16 of another symbol"));
                    }
                    own = (FieldKind::Low16, (high.addend as i32).wrapping_add(low));
                    high.addend = own.1.into();
                }
                own
            }
            _ => return Err(bad("has a type that no module may use")),
        };
        let offset = raw.r_offset as i64;
        section.relocs.push(Reloc { offset, kind, symbol, addend: addend.into() });
    }
    match waiting.first().map(|&index| section.relocs[index].offset) {
        Some(offset) => Err(format!("{name}+{offset:#x}: no R_MIPS_LO16 follows the R_MIPS_HI16")),
        None => Ok(()),
    }
}
