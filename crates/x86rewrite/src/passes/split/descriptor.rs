//! The record that marks a module as split. `kmod/modules.c` reads it.

use elfmodel::code::{Label, Program};
use elfmodel::elf::constants::{STB_LOCAL, STT_OBJECT, SectionFlags};
use elfmodel::elf::{Object, Place, Symbol};
use elfmodel::{Error, Result};

use super::Hardenings;

pub(crate) const SECTION: &str = ".elfsplit";
pub(crate) const SYMBOL: &str = "__elfsplit_descriptor";
/// The bytes of a descriptor, and those before its two addresses.
pub(crate) const SIZE: usize = 40;
pub(crate) const HEADER_SIZE: usize = 24;
const MAGIC: &[u8; 8] = b"elfsplit";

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
        if magic != MAGIC || version != Self::VERSION {
            return Err(Error::Unsupported(format!(
                "{SECTION} is not in version {} of the split format",
                Self::VERSION
            )));
        }
        let hardenings = Hardenings {
            stack_check: bits & 1 != 0,
            stack_clear: bits & 2 != 0,
            fptr: bits & 4 != 0,
        };
        Ok(Some(Self { hardenings, label: !u64::from_le_bytes(*label) }))
    }

    pub(crate) fn add_to(self, program: &mut Program, hardened_start: Label, hardened_end: Label) {
        let Hardenings { stack_check, stack_clear, fptr } = self.hardenings;
        let bits = u32::from(stack_check) | u32::from(stack_clear) << 1 | u32::from(fptr) << 2;
        let section = program.object.add_section(SECTION, SectionFlags(0), 8);
        // Inverted, so that the label itself stands only before hardened functions.
        let fields = [
            &MAGIC[..],
            &Self::VERSION.to_le_bytes(),
            &bits.to_le_bytes(),
            &(!self.label).to_le_bytes(),
        ];
        program.object[section].data = fields.concat().into();
        program.append_pointer(section, hardened_start.into());
        program.append_pointer(section, hardened_end.into());

        let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(section));
        symbol.size = program.object[section].data.len() as u64;
        program.object.add_symbol(symbol);
    }
}
