//! Tables as the file has them, cut into entries. Lifting needs some before it has instructions.

use super::formats::{self, Format, Link};
use super::{Details, Payload};
use crate::elf::{Object, SectionId, SymbolId};
use crate::{Error, Result};

/// A table whose addresses are not labels yet.
#[derive(Debug)]
pub struct RawTable {
    /// Its layout.
    pub format: &'static Format,
    /// Its entries.
    pub entries: Vec<RawEntry>,
    pub(super) section: SectionId,
    pub(super) entry_size: usize,
}

/// An entry whose addresses are not labels yet.
#[derive(Debug)]
pub struct RawEntry {
    /// The section and offset of its site.
    pub site: (SectionId, i64),
    /// The rest, with a symbol and an addend for each address.
    pub details: Details<(SymbolId, i64)>,
}

impl RawTable {
    pub(super) fn site_length(&self, entry: &RawEntry) -> Option<u8> {
        Some(entry.details.payload()[self.entry_size - self.format.length_from_end?])
    }

    /// The length of the replacement in an entry of [`formats::ALTERNATIVES`].
    pub fn replacement_length(&self, entry: &RawEntry) -> u8 {
        entry.details.payload()[self.entry_size - 1]
    }
}

/// Takes every known table out of an object.
pub fn take_all(object: &mut Object) -> Result<Vec<RawTable>> {
    let mut tables = Vec::new();
    for section in object.section_ids() {
        if let Some(format) = formats::find_for(object.layout(), &object[section].name) {
            object[section].relocations.sort_by_key(|relocation| relocation.offset);
            let table =
                format.entry_sizes.iter().find_map(|&size| cut(object, section, format, size));
            tables.push(table.ok_or_else(|| {
                Error::Unsupported(format!("{} has an unknown layout", format.name))
            })?);
            object[section].relocations = Vec::new();
        }
    }
    Ok(tables)
}

/// The table, if its relocations are exactly those of entries of this size.
fn cut(
    object: &Object,
    section: SectionId,
    format: &'static Format,
    entry_size: usize,
) -> Option<RawTable> {
    let mut relocations = object[section].relocations.iter().peekable();
    let mut entries = Vec::with_capacity(object[section].data.len() / entry_size);
    // The assembler leaves out the alignment after the last entry of `.parainstructions`.
    for (index, bytes) in object[section].data.chunks(entry_size).enumerate() {
        if bytes.len() < entry_size - format.length_from_end.map_or(0, |from_end| from_end - 1) {
            return None;
        }
        let start = (index * entry_size) as u32;
        let mut take =
            |field: u32, kind| relocations.next_if(|r| r.offset == start + field && r.kind == kind);
        let site = take(0, format.site)?;
        let site = object.code_address(site.symbol, site.addend)?;
        let (mut links, mut payload) = ([None; 2], Payload::default());
        payload[..bytes.len()].copy_from_slice(bytes);
        for (slot, &(field, kind, link)) in links.iter_mut().zip(format.links) {
            *slot = take(field, kind).map(|relocation| (relocation.symbol, relocation.addend));
            // Without CONFIG_DEBUG_BUGVERBOSE a bug entry has no file name.
            if slot.is_none() && link != Link::Shared {
                return None;
            }
        }
        entries.push(RawEntry { site, details: Details::new(links, payload) });
    }
    relocations.next().is_none().then_some(RawTable { format, entries, section, entry_size })
}
