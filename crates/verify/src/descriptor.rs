//! Reads the descriptor, in which a split file says what it is.

use crate::elf::{Elf, Place};
use crate::report::Report;
use crate::{Hardenings, Violation};

pub const SECTION: &str = ".elfsplit";
pub const SYMBOL: &str = "__elfsplit_descriptor";
pub const HARDENED_TEXT: &str = ".text.hdn";
pub const HARDENED_TABLES: &str = ".rodata.hdn";
pub const BYTES: usize = 40;
/// The text `elfsplit`, and format version 1.
const HEADER: &[u8] = b"elfsplit\x01\0\0\0";
const UNFINISHED_HEADER: &[u8] = b"elfsplit\0\0\0\0";
pub const BOUNDS_FIELD: i64 = 24;

/// What a split file promises.
pub struct Descriptor {
    /// Its sections: one for each section of hardened functions, in the same group.
    pub sections: Vec<usize>,
    pub hardenings: Hardenings,
    pub label: [u8; 8],
    /// Whether the labels and alternate addresses are left for later.
    pub is_unfinished: bool,
}

impl Descriptor {
    /// Reads the descriptor, if the file has one. What is damaged is reported, and read as it is.
    pub fn read(elf: &Elf, report: &mut Report) -> Option<Descriptor> {
        let sections: Vec<_> = elf.find_all(SECTION).collect();
        let data = elf.sections[*sections.first()?].data;
        let byte = |offset: usize| data.get(offset).copied().unwrap_or(0);
        let bits = u32::from_le_bytes(std::array::from_fn(|index| byte(12 + index)));
        let is_unfinished =
            data.starts_with(UNFINISHED_HEADER) && data[12..].iter().skip(1).all(|&byte| byte == 0);
        let texts: Vec<_> = elf.find_all(HARDENED_TEXT).collect();
        for (number, &section) in sections.iter().enumerate() {
            let own = &elf.sections[section];
            let text = texts.get(number).copied().filter(|&it| elf.sections[it].group == own.group);
            let is_whole = match text.filter(|_| texts.len() == sections.len()) {
                Some(_) if is_unfinished => own.relocs.is_empty(),
                Some(text) => data.starts_with(HEADER) && has_bounds(elf, section, text),
                None => false,
            };
            if data.len() != BYTES || own.data != data || bits > 7 || !is_whole {
                report.add(Place::new(section, 0), Violation::BadDescriptor);
            }
        }
        let label = std::array::from_fn(|index| !byte(16 + index));
        Some(Descriptor { sections, hardenings: hardenings(byte(12)), label, is_unfinished })
    }
}

/// What all parts of a file promise, if it is linked from parts that all lack their prologues.
pub fn unfinished_hardenings(elf: &Elf) -> Option<Hardenings> {
    elf.find(SECTION)?;
    let mut records =
        elf.find_all(SECTION).flat_map(|section| elf.sections[section].data.chunks(BYTES));
    records
        .try_fold(7, |bits, it| Some(bits & it.strip_prefix(UNFINISHED_HEADER)?.first()?))
        .map(hardenings)
}

fn hardenings(bits: u8) -> Hardenings {
    Hardenings { stack_check: bits & 1 != 0, stack_clear: bits & 2 != 0, fptr: bits & 4 != 0 }
}

fn has_bounds(elf: &Elf, section: usize, text: usize) -> bool {
    let pointer = |offset| elf.pointer_at(Place::new(section, offset))?.place();
    elf.sections[section].relocs.len() == 2
        && pointer(BOUNDS_FIELD) == Some(Place::new(text, 0))
        && pointer(BOUNDS_FIELD + 8) == Some(Place::new(text, elf.sections[text].end()))
}
