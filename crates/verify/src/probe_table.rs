//! Reads the table of an instrumented file, as `docs/instrument-format.md` lays it out.

use crate::Violation;
use crate::elf::{Elf, Place, context};
use crate::report::Report;

pub const SECTION: &str = ".elfsplit.probes";
pub const SYMBOL: &str = "__elfsplit_probes";
/// In place of a function's number.
pub const KERNEL: u32 = u32::MAX;
/// The format version follows it.
const MAGIC: &[u8] = b"esprobes";
const PUBLIC_SIZE_FIELD: usize = 12;
const PARTS_FIELD: usize = 32;
/// The bytes of an item, in the order of [`Part`].
const ITEM_BYTES: [usize; 9] = [48, 48, 1, 12, 4, 12, 16, 16, 16];
/// The table holds 64-bit counters, which the kernel changes atomically.
const ALIGNMENT: usize = 8;

/// The flags of a record.
pub mod flag {
    pub const TARGET_PUSHED: u32 = 1;
    pub const RETURN_ADDRESS: u32 = 2;
    pub const RESULT: u32 = 4;
    pub const RESULT_FOLLOWS: u32 = 8;
    pub const PAST_ENTRY: u32 = 16;
    pub const ACCESS: u32 = 32;
    pub const TWICE: u32 = 64;
}

/// The parts, in the order of the header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Probes,
    Indirect,
    Graph,
    Functions,
    Uses,
    Shapes,
    Links,
    Targets,
    Variables,
}

/// An item of a part.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub place: Place,
    pub bytes: &'a [u8],
    is_little_endian: bool,
}

impl Item<'_> {
    /// Its first `N` fields of 32 bits.
    pub fn words<const N: usize>(self) -> [u32; N] {
        std::array::from_fn(|index| word(self.bytes, index * 4, self.is_little_endian))
    }
}

/// What a probe counts.
#[derive(Clone, Copy)]
pub struct Record {
    pub offset: u32,
    pub callee: u32,
    pub caller: u32,
    pub shape: u32,
    pub flags: u32,
    /// Whether all that the kernel counts in it is zero.
    pub is_unused: bool,
}

impl Record {
    pub fn read(item: Item) -> Record {
        let [counters @ .., offset, callee, caller, shape, flags, was_atomic] = item.words::<12>();
        let is_unused = counters == [0; 6] && was_atomic == 0;
        Record { offset, callee, caller, shape, flags, is_unused }
    }
}

/// The offset and the bytes of each part.
type Parts<'a> = [(usize, &'a [u8]); 9];

/// A table whose parts lie in its section, one after another.
pub struct ProbeTable<'a> {
    pub section: usize,
    /// All are empty if the header is damaged.
    parts: Parts<'a>,
    pub is_readable: bool,
    is_little_endian: bool,
}

impl<'a> ProbeTable<'a> {
    /// Reads the table, if the file has one, and reports a damaged header.
    pub fn read(elf: &Elf<'a>, report: &mut Report) -> Option<Self> {
        let section = elf.find(SECTION)?;
        let (own, is_little_endian) =
            (&elf.sections[section], context(elf.bytes).is_little_endian());
        let parts = read_parts(own.data, own.align, is_little_endian);
        if let Err((offset, cause)) = parts {
            report.add(Place::new(section, offset as i64), Violation::BadProbeTable(cause));
        }
        Some(ProbeTable {
            section,
            is_readable: parts.is_ok(),
            parts: parts.unwrap_or_default(),
            is_little_endian,
        })
    }

    /// The start and the bytes of a whole part.
    pub fn part(&self, part: Part) -> Item<'a> {
        let (offset, bytes) = self.parts[part as usize];
        Item {
            place: Place::new(self.section, offset as i64),
            bytes,
            is_little_endian: self.is_little_endian,
        }
    }

    pub fn count(&self, part: Part) -> usize {
        self.part(part).bytes.len() / ITEM_BYTES[part as usize]
    }

    pub fn item(&self, part: Part, index: usize) -> Option<Item<'a>> {
        let (whole, size) = (self.part(part), ITEM_BYTES[part as usize]);
        let bytes = whole.bytes.chunks_exact(size).nth(index)?;
        Some(Item { place: whole.place.plus((index * size) as i64), bytes, ..whole })
    }

    pub fn items(&self, part: Part) -> impl Iterator<Item = Item<'a>> {
        (0..).map_while(move |index| self.item(part, index))
    }

    /// The record that starts at this offset of the section.
    pub fn record_at(&self, offset: i64) -> Option<Record> {
        let distance = usize::try_from(offset).ok()?.checked_sub(self.parts[0].0)?;
        let item = self.item(Part::Probes, distance / ITEM_BYTES[0])?;
        (item.place.offset == offset).then(|| Record::read(item))
    }
}

/// The field at `offset`, or zero beyond the end.
fn word(bytes: &[u8], offset: usize, is_little_endian: bool) -> u32 {
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    field.copied().map_or(0, if is_little_endian { u32::from_le_bytes } else { u32::from_be_bytes })
}

/// The parts, or the offset of the header's first wrong field and its fault.
fn read_parts(
    data: &[u8],
    align: u64,
    is_little_endian: bool,
) -> Result<Parts<'_>, (usize, &'static str)> {
    let word = |data, offset| word(data, offset, is_little_endian);
    let mut end = PARTS_FIELD + ITEM_BYTES.len() * 8;
    if data.len() < end || !data.starts_with(MAGIC) || word(data, MAGIC.len()) != 1 {
        return Err((0, "it is not version 1"));
    }
    if !align.is_power_of_two() || align < ALIGNMENT as u64 {
        return Err((0, "it is not aligned"));
    }
    if data[PUBLIC_SIZE_FIELD + 4..PARTS_FIELD] != [0; 16] {
        return Err((PUBLIC_SIZE_FIELD + 4, "a counter is not zero"));
    }
    let mut parts = [(0, &data[..0]); 9];
    for (index, size) in ITEM_BYTES.into_iter().enumerate() {
        let field = PARTS_FIELD + index * 8;
        let (start, count) = (word(data, field) as usize, word(data, field + 4) as usize);
        let bytes = (data.get(start..start + count * size))
            .filter(|_| start >= end && start.is_multiple_of(ALIGNMENT))
            .ok_or((field, "a part is out of place"))?;
        (parts[index], end) = ((start, bytes), start + bytes.len());
        // User space gets this much, and must get no address.
        if index == Part::Graph as usize && word(data, PUBLIC_SIZE_FIELD) as usize != end {
            return Err((PUBLIC_SIZE_FIELD, "its size does not end with the graph"));
        }
    }
    Ok(parts)
}
