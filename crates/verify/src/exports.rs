//! Reads what a file exports, in the forms of a module and of both kernels' objects.

use std::collections::HashSet;

use crate::elf::{Elf, FieldKind, Place, Target};

pub const STRINGS: &str = "__ksymtab_strings";
const RECORDS: &str = ".export_symbol";
const RECORD_LABEL: &str = "__export_symbol_";
const ENTRY_BYTES: i64 = 12;
const CRC_BYTES: i64 = 4;

/// One exported symbol.
pub struct Export<'a> {
    pub name: &'a [u8],
    pub place: Place,
    pub target: Target<'a>,
    pub terms: Terms<'a>,
    /// The symbols by which modpost and depmod find it: their places and how their names start.
    pub labels: Vec<(Place, &'static str)>,
}

/// What an importer must agree to.
#[derive(PartialEq, Eq)]
pub struct Terms<'a> {
    /// The table's name, or the text of a record.
    licence: &'a [u8],
    namespace: &'a [u8],
    crc: Option<&'a [u8]>,
}

/// The exports of two files, of which the second has more.
pub struct Exports<'a> {
    pub old: Vec<Export<'a>>,
    pub new: Vec<Export<'a>>,
    pub labels: HashSet<(Place, Vec<u8>)>,
}

impl<'a> Exports<'a> {
    /// Nothing if the output has no twin or is malformed: it must then be a plain copy.
    pub fn read(original: &Elf<'a>, output: &Elf<'a>) -> Option<Self> {
        let (old, new) = (read(original)?, read(output)?);
        let labels = new.iter().flat_map(Export::label_names).collect();
        (new.len() > old.len()).then_some(Exports { old, new, labels })
    }
}

impl Export<'_> {
    pub fn label_names(&self) -> impl Iterator<Item = (Place, Vec<u8>)> {
        self.labels.iter().map(|&(place, start)| (place, [start.as_bytes(), self.name].concat()))
    }
}

/// Whether [`Exports`] accounts for the contents of a section.
pub fn is_about_exports(section: &str) -> bool {
    is_table(section) || [RECORDS, STRINGS, "__kcrctab", "__kcrctab_gpl"].contains(&section)
}

/// Whether a section holds `struct kernel_symbol`s.
pub fn is_table(section: &str) -> bool {
    matches!(section, "__ksymtab" | "__ksymtab_gpl")
        || section.starts_with("___ksymtab+")
        || section.starts_with("___ksymtab_gpl+")
}

fn read<'a>(elf: &Elf<'a>) -> Option<Vec<Export<'a>>> {
    let mut exports = Vec::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if is_table(section.name) {
            read_table(elf, index, &mut exports)?;
        } else if section.name == RECORDS {
            read_records(elf, index, &mut exports)?;
        }
    }
    Some(exports)
}

fn string_at<'a>(elf: &Elf<'a>, place: Place) -> Option<&'a [u8]> {
    const LONGEST: usize = 4096;
    let rest = elf.bytes_from(place);
    Some(&rest[..rest.iter().take(LONGEST).position(|&byte| byte == 0)?])
}

fn read_table<'a>(elf: &Elf<'a>, index: usize, exports: &mut Vec<Export<'a>>) -> Option<()> {
    let section = &elf.sections[index];
    let (licence, own_name) = section.name.split_once('+').unzip();
    let crcs =
        own_name.is_none().then(|| elf.find(&section.name.replace("ksym", "kcrc"))).flatten();
    let count = section.relocs.len() as i64 / 3;
    let is_whole = section.end() == count * ENTRY_BYTES
        && section.relocs.iter().all(|field| field.kind == FieldKind::Relative32)
        && crcs
            .map(|it| &elf.sections[it])
            .is_none_or(|crcs| crcs.end() == count * CRC_BYTES && crcs.relocs.is_empty());
    is_whole.then_some(())?;
    for (number, [value, name, namespace]) in (0..).zip(section.relocs.as_chunks().0) {
        let (place, string) = (Place::new(index, value.offset), elf.target(name).place()?);
        let name = string_at(elf, string)?;
        // The linker sorts by the section's name, and the loader searches by the string.
        own_name.is_none_or(|own| own.as_bytes() == name).then_some(())?;
        let crc = crcs.map(|crcs| Place::new(crcs, number * CRC_BYTES));
        let namespace = elf.target(namespace).place()?;
        let mut labels =
            vec![(place, "__ksymtab_"), (string, "__kstrtab_"), (namespace, "__kstrtabns_")];
        labels.extend(crc.map(|crc| (crc, "__crc_")));
        let terms = Terms {
            licence: licence.unwrap_or(section.name).as_bytes(),
            namespace: string_at(elf, namespace)?,
            crc: crc.map(|crc| &elf.bytes_from(crc)[..CRC_BYTES as usize]),
        };
        exports.push(Export { name, place, target: elf.target(value), terms, labels });
    }
    Some(())
}

/// A record is a label, the licence, the namespace, and an aligned pointer.
fn read_records<'a>(elf: &Elf<'a>, index: usize, exports: &mut Vec<Export<'a>>) -> Option<()> {
    let before = exports.len();
    for label in elf.symbols.iter().filter(|symbol| symbol.section == index) {
        let Some(name) = label.name.strip_prefix(RECORD_LABEL) else { continue };
        let place = label.place()?;
        let licence = string_at(elf, place)?;
        let namespace = string_at(elf, place.plus(licence.len() as i64 + 1))?;
        let end = place.offset + (licence.len() + namespace.len()) as i64 + 2;
        let pointer = elf.sections[index].relocs_in(end, end + 8).first()?;
        // modpost demands that the pointer goes by the very name.
        (pointer.kind == FieldKind::Absolute64 && elf.symbol_of(pointer).name == name)
            .then_some(())?;
        exports.push(Export {
            name: name.as_bytes(),
            place,
            target: elf.target(pointer),
            terms: Terms { licence, namespace, crc: None },
            labels: vec![(place, RECORD_LABEL)],
        });
    }
    (exports.len() - before == elf.sections[index].relocs.len()).then_some(())
}
