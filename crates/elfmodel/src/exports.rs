//! Twins of exports: `f__hdn` beside `f`, with the same licence, namespace and CRC.
//!
//! | file | an export is |
//! |---|---|
//! | an object of Linux 6.1 | a `struct kernel_symbol` in a section of its own, which the linker sorts |
//! | an object of Linux 6.12 | a record in `.export_symbol`, from which modpost makes the above |
//! | a module | a `struct kernel_symbol` in a table sorted by name, and a CRC at its index in another |

use std::collections::HashMap;

use object::elf::{R_X86_64_64, R_X86_64_PC32, STB_LOCAL, STT_NOTYPE, STT_SECTION, SectionFlags};

use crate::elf::{Object, Place, Relocation, SectionId, Symbol, SymbolId};

const RECORDS: &str = ".export_symbol";
const STRINGS: &str = "__ksymtab_strings";
/// The bytes of a `struct kernel_symbol`: the distances to its value, name and namespace.
const ENTRY: usize = 12;
const CRC: usize = 4;
/// Far more than a licence and a namespace take.
const LONGEST_TERMS: usize = 4096;

/// The symbol of each function's copy, by the function's name.
pub type CopiesByName = HashMap<String, SymbolId>;

/// A `struct kernel_symbol`.
#[derive(Clone)]
struct Entry {
    name: String,
    fields: [Relocation; 3],
}

/// Whether the object exports anything.
pub fn has_any(object: &Object) -> bool {
    object.find_section(RECORDS).or(object.find_section(STRINGS)).is_some()
}

/// Exports the copy of each exported function. A table of unknown layout stays as it is.
pub fn add_twins(object: &mut Object, copies: &CopiesByName) {
    let is_module = object.is_module();
    for section in object.section_ids() {
        match &*object[section].name {
            RECORDS => twin_records(object, section, copies),
            "__ksymtab" if is_module => twin_table(object, section, "__kcrctab", copies),
            "__ksymtab_gpl" if is_module => twin_table(object, section, "__kcrctab_gpl", copies),
            name if name.starts_with("___ksymtab") && !is_module => {
                twin_section(object, section, copies);
            }
            _ => {}
        }
    }
}

fn twin_records(object: &mut Object, section: SectionId, copies: &CopiesByName) {
    let labels = object.symbols.iter().filter(|symbol| symbol.place == Place::Section(section));
    let twins: Vec<_> = labels
        .filter_map(|label| {
            let copy = *copies.get(label.name.strip_prefix("__export_symbol_")?)?;
            let rest = object[section].data.get(label.value as usize..)?;
            let rest = &rest[..rest.len().min(LONGEST_TERMS)];
            let licence_and_namespace = rest.split_inclusive(|&byte| byte == 0).take(2);
            Some((copy, licence_and_namespace.flatten().copied().collect::<Vec<_>>()))
        })
        .collect();
    for (symbol, strings) in &twins {
        let name = format!("__export_symbol_{}", object[*symbol].name);
        add_label(object, name, section, object[section].data.len());
        let data = object[section].data.to_mut();
        data.extend(strings);
        let offset = data.len().next_multiple_of(8);
        data.resize(offset + 8, 0);
        let pointer =
            Relocation { offset: offset as u32, kind: R_X86_64_64, symbol: *symbol, addend: 0 };
        object[section].relocations.push(pointer);
    }
}

fn twin_section(object: &mut Object, section: SectionId, copies: &CopiesByName) {
    let Some([entry]) = &entries(object, section).and_then(|all| <[_; 1]>::try_from(all).ok())
    else {
        return;
    };
    let Some(twin) = twin_of(object, entry, copies) else { return };
    let table = object[section].name.split('+').next().unwrap_or_default().to_owned();
    let section = object.add_section("", SectionFlags(0), 4);
    object[section].name = format!("{table}+{}", twin.name).into();
    add_label(object, format!("__ksymtab_{}", twin.name), section, 0);
    write_entries(object, section, [twin].iter());
}

/// The loader searches the table by halves, and takes the CRC with the same index.
fn twin_table(object: &mut Object, table: SectionId, crcs: &str, copies: &CopiesByName) {
    let Some(originals) = entries(object, table) else { return };
    let crcs = object.find_section(crcs);
    if crcs.is_some_and(|crcs| {
        object[crcs].data.len() != originals.len() * CRC || !object[crcs].relocations.is_empty()
    }) {
        return;
    }
    // Each entry, with the index of its original and whether it is new.
    let mut all = Vec::new();
    for (index, entry) in originals.iter().enumerate() {
        all.push((entry.clone(), index, false));
        all.extend(twin_of(object, entry, copies).map(|twin| (twin, index, true)));
    }
    if all.len() == originals.len() {
        return;
    }
    all.sort_by(|a, b| a.0.name.cmp(&b.0.name));
    write_entries(object, table, all.iter().map(|(entry, ..)| entry));
    if let Some(crcs) = crcs {
        let old = &object[crcs].data;
        let new = all.iter().flat_map(|&(_, index, _)| &old[index * CRC..][..CRC]);
        object[crcs].data = new.copied().collect();
    }

    let mut moved = vec![0; originals.len()];
    for (position, &(_, index, _)) in all.iter().enumerate().filter(|(_, it)| !it.2) {
        moved[index] = position;
    }
    let columns = [(Some(table), ENTRY, "__ksymtab_"), (crcs, CRC, "__crc_")];
    for (section, size, prefix) in columns {
        let Some(section) = section else { continue };
        let is_label =
            |it: &&mut Symbol| it.place == Place::Section(section) && it.kind != STT_SECTION;
        for label in object.symbols.iter_mut().filter(is_label) {
            if let Some(position) = moved.get(label.value as usize / size) {
                label.value = (position * size) as u64;
            }
        }
        // depmod lists a module's exports by these.
        for (position, (twin, ..)) in all.iter().enumerate().filter(|(_, it)| it.2) {
            add_label(object, [prefix, &twin.name].concat(), section, position * size);
        }
    }
}

/// The entries of a section, if it holds nothing else.
fn entries(object: &Object, section: SectionId) -> Option<Vec<Entry>> {
    let mut fields = object[section].relocations.clone();
    fields.sort_by_key(|field| field.offset);
    let is_regular = fields.len() / 3 * ENTRY == object[section].data.len()
        && (0..)
            .step_by(4)
            .zip(&fields)
            .all(|(at, it)| (it.offset, it.kind) == (at, R_X86_64_PC32));
    let (entries, []) = fields.as_chunks::<3>() else { return None };
    let entry = |&fields: &[Relocation; 3]| {
        let string = &object[fields[1].symbol];
        let Place::Section(strings) = string.place else { return None };
        let start = string.value.checked_add_signed(fields[1].addend)? as usize;
        let name = std::ffi::CStr::from_bytes_until_nul(object[strings].data.get(start..)?).ok()?;
        let is_known = object[strings].name == STRINGS;
        Some(Entry { name: name.to_str().ok().filter(|_| is_known)?.to_owned(), fields })
    };
    entries.iter().map(entry).collect::<Option<_>>().filter(|_| is_regular)
}

/// An entry for the copy of what `entry` exports, whose name joins the strings.
fn twin_of(object: &mut Object, entry: &Entry, copies: &CopiesByName) -> Option<Entry> {
    let copy = *copies.get(&entry.name)?;
    let [value, string, namespace] = entry.fields;
    let Place::Section(strings) = object[string.symbol].place else { return None };
    let name = object[copy].name.to_string();
    let label = add_label(object, format!("__kstrtab_{name}"), strings, object[strings].data.len());
    object[strings].data.to_mut().extend(name.bytes().chain([0]));
    // The modpost of Linux 6.1 finds the namespace by this symbol.
    if let Symbol { place: Place::Section(section), value, .. } = object[namespace.symbol] {
        let offset = value.wrapping_add_signed(namespace.addend) as usize;
        add_label(object, format!("__kstrtabns_{name}"), section, offset);
    }
    let value = Relocation { symbol: copy, addend: 0, ..value };
    Some(Entry {
        name,
        fields: [value, Relocation { symbol: label, addend: 0, ..string }, namespace],
    })
}

fn write_entries<'e>(object: &mut Object, table: SectionId, all: impl Iterator<Item = &'e Entry>) {
    let fields = all.flat_map(|entry| entry.fields).zip((0..).step_by(4));
    let table = &mut object[table];
    table.relocations = fields.map(|(field, offset)| Relocation { offset, ..field }).collect();
    table.data = vec![0; table.relocations.len() * 4].into();
}

fn add_label(object: &mut Object, name: String, section: SectionId, offset: usize) -> SymbolId {
    let mut label = Symbol::new(name, STB_LOCAL, STT_NOTYPE, Place::Section(section));
    label.value = offset as u64;
    object.add_symbol(label)
}
