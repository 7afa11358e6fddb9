//! The record that marks a module as split. `kmod/modules.c` reads it.

use elfmodel::code::{Label, Program, Target};
use elfmodel::elf::constants::{STB_LOCAL, STT_OBJECT, SectionFlags};
use elfmodel::elf::{Object, Place, SectionId, Symbol};
use elfmodel::{Error, Result};

use super::Hardenings;

pub(crate) const SECTION: &str = ".elfsplit";
pub(crate) const SYMBOL: &str = "__elfsplit_descriptor";
/// The bytes of a descriptor, and those before its two addresses.
pub(crate) const SIZE: usize = 40;
pub(crate) const HEADER_SIZE: usize = 24;
const MAGIC: &[u8; 8] = b"elfsplit";
/// In the place of the version, until the prologues are in.
const UNFINISHED: u32 = 0;

/// What a split module says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The protections in its hardened copy.
    pub hardenings: Hardenings,
    /// Its verification label.
    pub label: u64,
}

impl Descriptor {
    /// The version of the split format.
    pub const VERSION: u32 = 1;

    /// An object's descriptor, if it is split.
    pub fn read(object: &Object) -> Result<Option<Self>> {
        let Some(section) = object.find_section(SECTION) else {
            return Ok(None);
        };
        let ([magic, words, label, ..], _) = object[section].data.as_chunks::<8>() else {
            return Err(Error::Damaged(format!("{SECTION} is cut short")));
        };
        let words = u64::from_le_bytes(*words);
        let (version, bits) = (words as u32, words >> 32);
        if magic == MAGIC && version == UNFINISHED {
            return Err(Error::Unsupported(
                "it is split but for its prologues; run `elfsplit prologues`".into(),
            ));
        }
        if magic != MAGIC || version != Self::VERSION {
            return Err(Error::Unsupported(format!(
                "{SECTION} is not in version {} of the split format",
                Self::VERSION
            )));
        }
        Ok(Some(Self { hardenings: hardenings(bits), label: !u64::from_le_bytes(*label) }))
    }

    pub(crate) fn add_to(self, program: &mut Program, hardened_start: Label, hardened_end: Label) {
        let section = add_section(program, hardened_start);
        self.write(program, section, Some((hardened_start.into(), hardened_end.into())));
    }

    /// Adds the descriptor of code that lacks its prologues, which `elfsplit.ko` refuses.
    pub(super) fn add_unfinished_to(self, program: &mut Program, hardened_start: Label) {
        let section = add_section(program, hardened_start);
        self.write(program, section, None);
    }

    /// Fills a section. Only a finished descriptor has the bounds of its code, and a label.
    pub(crate) fn write(
        self,
        program: &mut Program,
        section: SectionId,
        bounds: Option<(Target, Target)>,
    ) {
        let Hardenings { stack_check, stack_clear, fptr } = self.hardenings;
        let bits = u32::from(stack_check) | u32::from(stack_clear) << 1 | u32::from(fptr) << 2;
        // Inverted, so that the label itself stands only before hardened functions.
        let (version, label) =
            if bounds.is_some() { (Self::VERSION, !self.label) } else { (UNFINISHED, 0) };
        let fields =
            [&MAGIC[..], &version.to_le_bytes(), &bits.to_le_bytes(), &label.to_le_bytes()];
        program.object[section].data = fields.concat().into();
        if let Some((start, end)) = bounds {
            program.append_pointer(section, start);
            program.append_pointer(section, end);
        }
        program.object[section].data.to_mut().resize(SIZE, 0);

        let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(section));
        symbol.size = SIZE as u64;
        program.object.add_symbol(symbol);
    }

    /// The protections of an object that is split but for its prologues, if it is one.
    pub fn read_unfinished(object: &Object) -> Option<Hardenings> {
        let mut all = records(object).peekable();
        all.peek()?;
        let bits = all.try_fold(u8::MAX, |bits, record| {
            let rest = record.strip_prefix(MAGIC)?.strip_prefix(&UNFINISHED.to_le_bytes())?;
            Some(bits & rest.first()?)
        });
        bits.map(|bits| hardenings(bits.into()))
    }
}

/// The same, but refuses an object of which any part has its prologues.
pub(crate) fn require_unfinished(object: &Object) -> Result<Option<Hardenings>> {
    let hardenings = Descriptor::read_unfinished(object);
    if hardenings.is_none() && object.find_section(SECTION).is_some() {
        let cause = "it has prologues already; split each of its objects with --no-prologues";
        return Err(Error::Unsupported(cause.into()));
    }
    Ok(hardenings)
}

fn records<'o>(object: &'o Object) -> impl Iterator<Item = &'o [u8]> {
    let sections = object.sections.iter().filter(|section| section.name == SECTION);
    sections.flat_map(|section| section.data.chunks(SIZE))
}

fn hardenings(bits: u64) -> Hardenings {
    Hardenings { stack_check: bits & 1 != 0, stack_clear: bits & 2 != 0, fptr: bits & 4 != 0 }
}

/// A descriptor is kept or discarded with its code.
fn add_section(program: &mut Program, code: Label) -> SectionId {
    let group = program.object.discardable_with(program[program.piece_of(code)].section);
    let section = program.object.add_section(SECTION, SectionFlags(0), 8);
    program.object.join_group(section, group);
    section
}
