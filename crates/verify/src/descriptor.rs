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
pub const BOUNDS_FIELD: i64 = 24;

/// What a split file promises.
pub struct Descriptor {
    pub section: usize,
    pub hardenings: Hardenings,
    pub label: [u8; 8],
    /// The section of the hardened functions.
    pub text: Option<usize>,
}

impl Descriptor {
    /// Reads the descriptor, if the file has one. What is damaged is reported, and read as it is.
    pub fn read(elf: &Elf, report: &mut Report) -> Option<Descriptor> {
        let section = elf.find(SECTION)?;
        let text = elf.find(HARDENED_TEXT);
        let data = elf.sections[section].data;
        let byte = |offset: usize| data.get(offset).copied().unwrap_or(0);
        let bits = u32::from_le_bytes(std::array::from_fn(|index| byte(12 + index)));
        if data.len() != BYTES
            || !data.starts_with(HEADER)
            || bits > 7
            || !has_bounds(elf, section, text)
        {
            report.add(Place::new(section, 0), Violation::BadDescriptor);
        }
        Some(Descriptor {
            section,
            hardenings: Hardenings {
                stack_check: bits & 1 != 0,
                stack_clear: bits & 2 != 0,
                fptr: bits & 4 != 0,
            },
            label: std::array::from_fn(|index| !byte(16 + index)),
            text,
        })
    }
}

fn has_bounds(elf: &Elf, section: usize, text: Option<usize>) -> bool {
    let Some(text) = text else { return false };
    let pointer = |offset| elf.pointer_at(Place::new(section, offset))?.place();
    elf.sections[section].relocs.len() == 2
        && pointer(BOUNDS_FIELD) == Some(Place::new(text, 0))
        && pointer(BOUNDS_FIELD + 8) == Some(Place::new(text, elf.sections[text].end()))
}
