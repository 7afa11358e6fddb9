//! Reads the kernel's tables that point into code.

use std::collections::HashMap;

use crate::elf::{Elf, FieldKind, Place, Reloc, Section, Target};

/// The tables, ORC aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Mcount,
    Patchable,
    Returns,
    Retpolines,
    Calls,
    SealedEndbr,
    Locks,
    StaticCalls,
    JumpLabels,
    Bugs,
    Exceptions,
    Alternatives,
    Paravirt,
    KprobeBlacklist,
    /// The core kernel's immediates that it fills in while it boots. Each constant has a section.
    RuntimeConstants,
}

/// Each table with its section and the sizes that its entries may have, in the order of `Table`.
const TABLES: [(Table, &str, &[usize]); 15] = [
    (Table::Mcount, "__mcount_loc", &[8]),
    (Table::Patchable, "__patchable_function_entries", &[8]),
    (Table::Returns, ".return_sites", &[4]),
    (Table::Retpolines, ".retpoline_sites", &[4]),
    (Table::Calls, ".call_sites", &[4]),
    (Table::SealedEndbr, ".ibt_endbr_seal", &[4]),
    (Table::Locks, ".smp_locks", &[4]),
    (Table::StaticCalls, ".static_call_sites", &[8]),
    (Table::JumpLabels, "__jump_table", &[16]),
    (Table::Bugs, "__bug_table", &[8, 12]),
    (Table::Exceptions, "__ex_table", &[12]),
    (Table::Alternatives, ".altinstructions", &[12, 13, 14]),
    (Table::Paravirt, ".parainstructions", &[16]),
    (Table::KprobeBlacklist, "_kprobe_blacklist", &[8]),
    (Table::RuntimeConstants, "runtime_ptr_*", &[4]),
];

/// The offset of the second pointer to code, in the tables that have one.
pub const DESTINATION_FIELD: i64 = 4;
/// The offset of the key in a jump label's entry.
pub const KEY_FIELD: i64 = 8;
const LONGEST_ENTRY: usize = 16;
/// The assembler does not pad the last entry of `.parainstructions`.
const UNPADDED_PARAVIRT_ENTRY: usize = 10;

impl Table {
    pub fn all() -> impl Iterator<Item = Table> {
        TABLES.iter().map(|&(table, ..)| table)
    }

    pub fn named(name: &str) -> Option<Table> {
        let is_constant = name.starts_with("runtime_ptr_") || name.starts_with("runtime_shift_");
        Table::all()
            .find(|table| table.name() == name)
            .or(is_constant.then_some(Table::RuntimeConstants))
    }

    pub fn name(self) -> &'static str {
        TABLES[self as usize].1
    }

    /// Whether an entry can send control from its instruction to a second place.
    pub fn has_destination(self) -> bool {
        matches!(self, Table::JumpLabels | Table::Exceptions | Table::Alternatives)
    }
}

/// An entry of a table.
pub struct Entry {
    /// Where the entry itself is.
    pub place: Place,
    /// The instruction that it is about.
    pub site: Place,
    pub size: usize,
    /// Its bytes, filled up with zeros.
    pub bytes: [u8; LONGEST_ENTRY],
}

impl Entry {
    pub fn relocs<'e>(&self, elf: &'e Elf) -> &'e [Reloc] {
        let start = self.place.offset;
        elf.sections[self.place.section].relocs_in(start, start + self.size as i64)
    }

    /// The target of the field at `offset`, if it is of that kind.
    pub fn field<'a>(&self, elf: &Elf<'a>, offset: i64, kind: FieldKind) -> Option<Target<'a>> {
        (self.relocs(elf).iter())
            .find(|reloc| reloc.offset == self.place.offset + offset && reloc.kind == kind)
            .map(|reloc| elf.target(reloc))
    }

    /// A jump label's target, an exception's fixup or an alternative's replacement.
    pub fn destination(&self, elf: &Elf) -> Option<Place> {
        self.field(elf, DESTINATION_FIELD, FieldKind::Relative32)?.place()
    }

    /// The length of the code that an alternative or a paravirt entry patches.
    pub fn patched_length(&self) -> i64 {
        self.bytes[match self.size {
            16 => 9,
            14 => 12,
            _ => 10,
        }]
        .into()
    }

    /// Whether an alternative has `ALT_FLAG_DIRECT_CALL`: the kernel then makes the indirect call at
    /// its site a direct one, whatever the replacement names.
    pub fn is_direct_call(&self) -> bool {
        self.size == 14 && self.bytes[10] & 2 != 0
    }

    /// The length of an alternative's replacement.
    pub fn replacement_length(&self) -> i64 {
        self.bytes[if self.size == 14 { 13 } else { 11 }].into()
    }
}

/// The entries of all tables of a file.
pub struct Tables {
    entries: Vec<Vec<Entry>>,
    /// For a section's name and its group's signature, the number of entries in each section.
    sections: HashMap<(String, Option<String>), Vec<usize>>,
    /// Entries that are cut off or name no instruction.
    pub malformed: Vec<(Table, Place)>,
}

impl Tables {
    /// Reads the tables. Those of a rewritten file have the entry sizes of its `original`.
    pub fn read(elf: &Elf, original: Option<&Tables>) -> Tables {
        let entries = Table::all().map(|_| Vec::new()).collect();
        let mut tables = Tables { entries, malformed: Vec::new(), sections: HashMap::new() };
        // An object may have several sections of one table. What each has gained comes after all that they had.
        let mut gained: Vec<Vec<Entry>> = Table::all().map(|_| Vec::new()).collect();
        let mut had = original.map(|tables| tables.sections.clone()).unwrap_or_default();
        had.values_mut().for_each(|counts| counts.reverse());
        for (index, section) in elf.sections.iter().enumerate() {
            let Some(table) = Table::named(section.name).filter(|_| section.has_contents()) else {
                continue;
            };
            let known = original.and_then(|tables| tables.of(table).first());
            let size = known.map_or_else(|| entry_size(elf, table, section), |entry| entry.size);
            let key =
                (section.name.to_owned(), section.group.map(|group| group.signature.to_owned()));
            let count = section.data.len().div_ceil(size);
            let old = original.map_or(count, |_| had.get_mut(&key).and_then(Vec::pop).unwrap_or(0));
            tables.sections.entry(key).or_default().push(count);
            for (number, bytes) in section.data.chunks(size).enumerate() {
                let place = Place::new(index, (number * size) as i64);
                match read_entry(elf, table, place, size, bytes) {
                    Some(entry) if number >= old => gained[table as usize].push(entry),
                    Some(entry) => tables.entries[table as usize].push(entry),
                    None => tables.malformed.push((table, place)),
                }
            }
        }
        tables.entries.iter_mut().zip(gained).for_each(|(entries, gained)| entries.extend(gained));
        tables
    }

    pub fn of(&self, table: Table) -> &[Entry] {
        &self.entries[table as usize]
    }
}

/// The first size at which the second entry starts with a pointer to code.
fn entry_size(elf: &Elf, table: Table, section: &Section) -> usize {
    let sizes = TABLES[table as usize].2;
    let fits = |&size: &usize| {
        let second = section.relocs_in(size as i64, size as i64 + 1).first();
        let site = second.and_then(|reloc| elf.target(reloc).place());
        section.data.len() == size || site.is_some_and(|site| elf.is_code(site))
    };
    sizes.iter().copied().find(fits).unwrap_or(sizes[0])
}

fn read_entry(elf: &Elf, table: Table, place: Place, size: usize, data: &[u8]) -> Option<Entry> {
    let least = if table == Table::Paravirt { UNPADDED_PARAVIRT_ENTRY } else { size };
    let section = &elf.sections[place.section];
    let site = elf.target(section.relocs_in(place.offset, place.offset + 1).first()?).place()?;
    let mut bytes = [0; LONGEST_ENTRY];
    bytes[..data.len()].copy_from_slice(data);
    let inside = elf.is_code(site) && (0..=elf.sections[site.section].end()).contains(&site.offset);
    (inside && data.len() >= least).then_some(Entry { place, site, size, bytes })
}

/// The entries that a rewritten table has after those of the original, to be claimed by site.
pub struct Additions<'t> {
    /// For each site its entries, the last first.
    by_site: HashMap<Place, Vec<&'t Entry>>,
}

impl<'t> Additions<'t> {
    pub fn new(table: Table, original: &Tables, output: &'t Tables) -> Self {
        let added = output.of(table).get(original.of(table).len()..).unwrap_or_default();
        let mut by_site: HashMap<_, Vec<_>> = HashMap::with_capacity(added.len());
        for entry in added.iter().rev() {
            by_site.entry(entry.site).or_default().push(entry);
        }
        Additions { by_site }
    }

    /// Takes the first entry for `site` that is still there.
    pub fn claim(&mut self, site: Place) -> Option<&'t Entry> {
        self.by_site.get_mut(&site)?.pop()
    }

    /// The entries that nobody claimed, in their order.
    pub fn unclaimed(self) -> Vec<&'t Entry> {
        let mut rest: Vec<_> = self.by_site.into_values().flatten().collect();
        rest.sort_by_key(|entry| entry.place);
        rest
    }
}
