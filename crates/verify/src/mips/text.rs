//! All code of a file as one row of words, so that an index names an instruction.

use std::ops::Range;

use crate::elf::{Elf, FieldKind, Place, Target, context};

/// What stands in a table of indices where there is none.
pub const NONE: u32 = u32::MAX;

/// The first word of `bytes`, in the byte order of `file`.
pub fn word_from(file: &[u8], bytes: &[u8]) -> Option<u32> {
    let bytes = *bytes.first_chunk()?;
    let is_little = context(file).is_little_endian();
    Some(if is_little { u32::from_le_bytes(bytes) } else { u32::from_be_bytes(bytes) })
}

/// The target of the 4-byte pointer at `place`, if there is one.
pub fn pointer_at<'a>(elf: &Elf<'a>, place: Place) -> Option<Target<'a>> {
    let reloc = elf.sections[place.section].relocs_in(place.offset, place.offset + 1).first()?;
    (reloc.kind == FieldKind::Absolute32).then(|| elf.target(reloc))
}

/// The address that is `bytes` further on.
pub fn plus(target: Target<'_>, bytes: i64) -> Target<'_> {
    match target {
        Target::Defined(place, weak) => Target::Defined(place.plus(bytes), weak),
        Target::Import(name, offset) => Target::Import(name, offset + bytes),
        Target::Absolute(address) => Target::Absolute(address + bytes),
    }
}

/// A relocated field in code.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub word: usize,
    pub kind: FieldKind,
    pub symbol: u32,
    pub addend: i64,
    pub target: Target<'a>,
}

impl Field<'_> {
    pub fn is_low(&self) -> bool {
        matches!(self.kind, FieldKind::Low16 | FieldKind::LoneLow16)
    }

    /// The bits of the word that the loader writes.
    pub fn mask(&self) -> u32 {
        match self.kind {
            FieldKind::Absolute32 => u32::MAX,
            FieldKind::Jump26 => 0x03ff_ffff,
            _ => 0xffff,
        }
    }
}

/// The words of all executable sections. One more word follows each, to give its end an index.
#[derive(Default)]
pub struct Text<'a> {
    pub words: Vec<u32>,
    pub fields: Vec<Field<'a>>,
    /// For each word, the index of its field.
    pub field_of: Vec<u32>,
    /// The executable sections and their words, in the order of both.
    pub sections: Vec<(usize, Range<usize>)>,
}

impl<'a> Text<'a> {
    pub fn read(elf: &Elf<'a>) -> Result<Self, String> {
        let mut text = Text::default();
        for (index, section) in elf.sections.iter().enumerate().filter(|(_, it)| it.is_code()) {
            if section.size != section.data.len() as u64
                || !section.size.is_multiple_of(4)
                || section.relocs.iter().any(|reloc| reloc.offset % 4 != 0)
            {
                return Err(format!("{} does not consist of whole instructions", section.name));
            }
            let first = text.words.len();
            text.words.extend(section.data.chunks(4).filter_map(|it| word_from(elf.bytes, it)));
            text.sections.push((index, first..text.words.len()));
            text.words.push(0);
            text.field_of.resize(text.words.len(), NONE);
            for reloc in &section.relocs {
                let word = first + reloc.offset as usize / 4;
                text.field_of[word] = text.fields.len() as u32;
                let (kind, symbol, addend) = (reloc.kind, reloc.symbol, reloc.addend);
                text.fields.push(Field { word, kind, symbol, addend, target: elf.target(reloc) });
            }
        }
        Ok(text)
    }

    pub fn field(&self, word: usize) -> Option<&Field<'a>> {
        self.fields.get(self.field_of[word] as usize)
    }

    /// The words of an executable section.
    pub fn range(&self, section: usize) -> Option<Range<usize>> {
        let found = self.sections.binary_search_by_key(&section, |it| it.0).ok()?;
        Some(self.sections[found].1.clone())
    }

    /// The word that starts at `place`, which may be the end of its section.
    pub fn index(&self, place: Place) -> Option<usize> {
        let (range, offset) = (self.range(place.section)?, usize::try_from(place.offset).ok()?);
        (offset % 4 == 0 && offset / 4 <= range.len()).then_some(range.start + offset / 4)
    }

    pub fn place(&self, word: usize) -> Place {
        let found = self.sections.partition_point(|it| it.1.start <= word);
        let (section, range) = &self.sections[found - 1];
        Place::new(*section, 4 * (word - range.start) as i64)
    }

    /// Where the PC-relative branch at `word` leads.
    pub fn branch_target(&self, word: usize) -> Target<'a> {
        let distance = 4 + 4 * i64::from(self.words[word] as i16);
        let unrelocated = || Target::Defined(self.place(word).plus(distance), None);
        self.field(word).map_or_else(unrelocated, |field| field.target)
    }
}
