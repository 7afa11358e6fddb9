//! The record that marks a module as position-independent. `kmod/placement.c` reads it.

use elfmodel::code::Program;
use elfmodel::elf::constants::{STB_LOCAL, STT_OBJECT, SectionFlags};
use elfmodel::elf::{Object, Place, Symbol};
use elfmodel::{Error, Result};

use super::linkage::Stubs;
use super::{
    MOVING_GOT, MOVING_TEXT, Outcome, PAGE, Rerandomization, encryption, variables, wrappers,
};
use crate::asm::INT3;
use crate::runtime::{Import, Runtime};

/// The section of the descriptor.
pub const SECTION: &str = rewrite::PIC_SECTION;
const SYMBOL: &str = "__elfsplit_pic";
const MAGIC: &[u8; 8] = b"esmoving";
const BOUNDS_OFFSET: u32 = 24;

/// The sections whose bounds it has, in order. All but the last are mapped as whole pages.
const BOUNDED: [&str; 5] =
    [MOVING_TEXT, MOVING_GOT, encryption::SECTION, variables::SECTION, wrappers::GOT];

/// What a position-independent module says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Descriptor {
    /// Whether and how it moves while it runs.
    pub rerandomize: Option<Rerandomization>,
}

impl Descriptor {
    /// The version of the position-independent format.
    pub const VERSION: u32 = 1;

    /// An object's descriptor, if it has one.
    pub fn read(object: &Object) -> Result<Option<Self>> {
        let Some(section) = object.find_section(SECTION) else {
            return Ok(None);
        };
        let ([magic, words, ..], _) = object[section].data.as_chunks::<8>() else {
            return Err(Error::Damaged(format!("{SECTION} is cut short")));
        };
        let words = u64::from_le_bytes(*words);
        let (version, bits) = (words as u32, words >> 32);
        if magic != MAGIC || version != Self::VERSION {
            return Err(Error::Unsupported(format!(
                "{SECTION} is not in version {} of the position-independent format",
                Self::VERSION
            )));
        }
        let how = Rerandomization { encrypt: bits & 2 != 0, stacks: bits & 4 != 0 };
        Ok(Some(Self { rerandomize: (bits & 1 != 0).then_some(how) }))
    }

    fn bits(self) -> u32 {
        self.rerandomize
            .map_or(0, |how| 1 | u32::from(how.encrypt) << 1 | u32::from(how.stacks) << 2)
    }

    /// Differs between conversions that give different code.
    pub(super) fn build_id_change(self, outcome: &Outcome) -> u64 {
        (outcome.moved_bytes as u64) << 32
            | (outcome.moved as u64) << 4
            | u64::from(self.bits())
            | 8
    }

    pub(super) fn add_to(
        self,
        program: &mut Program,
        runtime: &mut Runtime,
        stubs: &Stubs,
    ) -> Result<()> {
        let section = program.object.add_section(SECTION, SectionFlags(0), 8);
        program.object[section].data =
            [&MAGIC[..], &Self::VERSION.to_le_bytes(), &self.bits().to_le_bytes()].concat().into();
        // The loader then refuses the module unless elfsplit.ko is there to place it.
        let placed = runtime.import(&mut program.object, Import::Placed)?;
        program.append_pointer(section, placed.into());
        program.object[section].data.to_mut().extend([0; 16 * BOUNDED.len()]);
        for label in [stubs.plt.0, stubs.plt.1, stubs.thunks.0, stubs.thunks.1] {
            program.append_pointer(section, label.into());
        }
        let mut symbol = Symbol::new(SYMBOL, STB_LOCAL, STT_OBJECT, Place::Section(section));
        symbol.size = program.object[section].data.len() as u64;
        program.object.add_symbol(symbol);
        Ok(())
    }

    /// Pads the moving sections and fills in their bounds, once the code is laid out.
    pub(super) fn finish(self, object: &mut Object) {
        let descriptor = object.find_section(SECTION).expect("added before the layout");
        for (name, field) in BOUNDED.into_iter().zip((BOUNDS_OFFSET..).step_by(16)) {
            let Some(section) = object.find_section(name) else { continue };
            if name != wrappers::GOT {
                let (size, filler) =
                    (object[section].data.len(), if name == MOVING_TEXT { INT3 } else { 0 });
                object[section].data.to_mut().resize(size.next_multiple_of(PAGE as usize), filler);
            }
            let (symbol, size) =
                (object.section_symbol(section), object[section].data.len() as i64);
            let bounds =
                [(field, 0), (field + 8, size)].map(|(offset, addend)| elfmodel::elf::Relocation {
                    offset,
                    kind: elfmodel::elf::constants::R_X86_64_64,
                    symbol,
                    addend,
                });
            object[descriptor].relocations.extend(bounds);
        }
        object[descriptor].relocations.sort_by_key(|relocation| relocation.offset);
    }
}
