//! Reads the descriptor in which a position-independent file says what it is.

use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};

use crate::elf::{Elf, Place, Target};
use crate::report::Report;
use crate::{Movement, Violation};

pub const SECTION: &str = ".elfsplit.pic";
pub const SYMBOL: &str = "__elfsplit_pic";
pub const BYTES: usize = 136;
pub const PLACED: &str = "__elfsplit_placed";
/// The routines that enter moved code, by whether they switch stacks and pass arguments on.
pub const ENTER: [[&str; 2]; 2] = [
    ["__elfsplit_enter", "__elfsplit_enter_args"],
    ["__elfsplit_enter_stack", "__elfsplit_enter_stack_args"],
];
/// The sections that the format adds, with their flags. The descriptor bounds the first five.
pub const SECTIONS: [(&str, u32); 7] = [
    (".moving.text", SHF_ALLOC | SHF_EXECINSTR),
    (".moving.got", SHF_ALLOC),
    (".moving.key", SHF_ALLOC),
    (".moving.data", SHF_ALLOC | SHF_WRITE),
    (".got.entries", SHF_ALLOC),
    (".text.entries", SHF_ALLOC | SHF_EXECINSTR),
    (SECTION, SHF_ALLOC),
];
/// The text `esmoving`, and format version 1.
const HEADER: &[u8] = b"esmoving\x01\0\0\0";
const PLACED_FIELD: usize = 16;
const BOUNDS_FIELD: i64 = 24;
const BOUNDED_SECTIONS: usize = 5;

/// What a position-independent file promises, and the indices of its sections.
pub struct PicDescriptor {
    pub section: usize,
    pub movement: Movement,
    pub text: usize,
    pub got: usize,
    pub key: Option<usize>,
    pub data: Option<usize>,
    pub entries: usize,
    pub wrappers: usize,
    /// The start and the end of each array of stubs.
    pub plt: (Place, Place),
    pub thunks: (Place, Place),
    /// If not, the file cannot be walked.
    pub is_sound: bool,
}

impl PicDescriptor {
    /// Reads the descriptor, if the file has one, and reports damage.
    pub fn read(elf: &Elf, report: &mut Report) -> Option<PicDescriptor> {
        let section = elf.find(SECTION)?;
        let found = SECTIONS.map(|(name, _)| elf.find(name));
        let [text, got, key, data, entries, wrappers, _] = found;
        let bytes = elf.sections[section].data;
        let bits = bytes.get(HEADER.len()).copied().unwrap_or(0);
        let pointer = |offset| elf.pointer_at(Place::new(section, offset));
        let bounds = |index: usize| {
            let field = BOUNDS_FIELD + 16 * index as i64;
            pointer(field)?.place().zip(pointer(field + 8)?.place())
        };
        let array = |index| {
            bounds(index).filter(|(start, end)| {
                let inside =
                    |text: usize| Place::new(text, 0)..=Place::new(text, elf.sections[text].end());
                start <= end
                    && text.is_some_and(|it| inside(it).contains(start) && inside(it).contains(end))
            })
        };
        let (plt, thunks) = (array(BOUNDED_SECTIONS), array(BOUNDED_SECTIONS + 1));
        let whole = |it: usize| (Place::new(it, 0), Place::new(it, elf.sections[it].end()));
        let bounded = &found[..BOUNDED_SECTIONS];
        let is_sound = bytes.len() == BYTES
            && bytes.starts_with(HEADER)
            && bytes[HEADER.len() + 1..].iter().all(|&byte| byte == 0)
            && matches!(bits, 0 | 1 | 3 | 5 | 7)
            && key.is_some() == (bits & 2 != 0)
            && pointer(PLACED_FIELD as i64) == Some(Target::Import(PLACED, 0))
            && bounded.iter().enumerate().all(|(index, it)| bounds(index) == it.map(whole))
            && elf.sections[section].relocs.len() == 5 + 2 * bounded.iter().flatten().count()
            && [got, entries, wrappers].iter().all(Option::is_some)
            && plt.zip(thunks).is_some_and(|(plt, thunks)| plt.1 <= thunks.0);
        if !is_sound {
            report.add(Place::new(section, 0), Violation::BadDescriptor);
        }
        let nowhere = (Place::FILE, Place::FILE);
        Some(PicDescriptor {
            section,
            movement: Movement {
                rerandomize: bits & 1 != 0,
                encrypt: bits & 2 != 0,
                stacks: bits & 4 != 0,
            },
            text: text.unwrap_or(0),
            got: got.unwrap_or(0),
            key,
            data,
            entries: entries.unwrap_or(0),
            wrappers: wrappers.unwrap_or(0),
            plt: plt.unwrap_or(nowhere),
            thunks: thunks.unwrap_or(nowhere),
            is_sound,
        })
    }

    /// The sections of the moving part.
    pub fn moving_sections(&self) -> impl Iterator<Item = usize> + use<> {
        [Some(self.text), Some(self.got), self.key, self.data].into_iter().flatten()
    }

    pub fn is_moving(&self, place: Place) -> bool {
        self.moving_sections().any(|section| section == place.section)
    }
}
