//! Cuts a code section into functions and the gaps between them, by its symbols.

use std::ops::Range;

use object::elf::{STB_LOCAL, STT_FUNC, STT_OBJECT, STT_SECTION};

use crate::elf::{Object, Place, SymbolId};

/// The start of the name of the padding that the kernel keeps before a function.
pub const PADDING_PREFIX: &str = "__pfx_";

/// A function, or what lies between two.
#[derive(Debug)]
pub struct Extent {
    /// Where the kernel's padding starts; `body.start` if there is none.
    pub lead: u32,
    /// The bytes.
    pub body: Range<u32>,
    /// Whether a function symbol covers it.
    pub is_function: bool,
    /// Whether a data symbol starts in it.
    pub has_data: bool,
    /// The symbols that start in it or its padding, by address.
    pub symbols: Vec<SymbolId>,
}

/// The symbols of each code section, by address, with global names before their local aliases.
pub fn symbols_by_section(object: &Object) -> Vec<Vec<SymbolId>> {
    let mut sections = vec![Vec::new(); object.sections.len()];
    for (id, symbol) in object.symbols() {
        if let Place::Section(section) = symbol.place
            && object[section].is_code()
            && symbol.kind != STT_SECTION
        {
            sections[section.0 as usize].push(id);
        }
    }
    for symbols in &mut sections {
        symbols.sort_by_key(|&id| (object[id].value, object[id].binding == STB_LOCAL));
    }
    sections
}

/// Covers a section of `size` bytes with extents.
///
/// `symbols` are the section's, by address. `paddings` are further offsets where padding starts
/// and `cuts` offsets where a gap is to be divided, both sorted.
pub fn find(
    object: &Object,
    symbols: &[SymbolId],
    size: u32,
    paddings: &[u32],
    cuts: &[u32],
) -> Vec<Extent> {
    let is_padding = |id: SymbolId| object[id].name.starts_with(PADDING_PREFIX);
    let starts = |wanted: &dyn Fn(SymbolId) -> bool| -> Vec<Range<u32>> {
        let range =
            |id: SymbolId| object[id].value as u32..(object[id].value + object[id].size) as u32;
        symbols.iter().copied().filter(|&id| wanted(id)).map(range).collect()
    };
    let functions = starts(&|id| {
        object[id].kind == STT_FUNC && !is_padding(id) && object[id].value < size.into()
    });
    let mut paddings = paddings.to_vec();
    paddings.extend(starts(&is_padding).iter().map(|padding| padding.start));
    paddings.sort_unstable();

    let mut extents = Vec::with_capacity(functions.len() * 2 + 1);
    let mut cursor = 0;
    let mut groups = functions.chunk_by(|a, b| a.start == b.start).peekable();
    while let Some(aliases) = groups.next() {
        let start = aliases[0].start;
        let mut end = aliases.iter().map(|alias| alias.end).max().unwrap_or(start);
        if end == start {
            end = groups.peek().map_or(size, |next| lead_of(&paddings, start + 1, next[0].start));
        }
        // A function symbol inside another is a second entry to the same code.
        while let Some(nested) = groups.next_if(|next| next[0].start < end) {
            end = nested.iter().fold(end, |end, alias| end.max(alias.end));
        }
        let lead = lead_of(&paddings, cursor, start);
        push_gaps(&mut extents, cursor..lead, cuts);
        extents.push(Extent { lead, is_function: true, ..gap(start..end) });
        cursor = end;
    }
    push_gaps(&mut extents, cursor..size, cuts);
    if extents.is_empty() && !symbols.is_empty() {
        extents.push(gap(0..0));
    }

    let mut owner = 0;
    for &id in symbols {
        while extents.get(owner + 1).is_some_and(|next| u64::from(next.lead) <= object[id].value) {
            owner += 1;
        }
        extents[owner].has_data |= object[id].kind == STT_OBJECT;
        extents[owner].symbols.push(id);
    }
    extents
}

/// Where the padding of the function at `start` begins, if not before `floor`.
fn lead_of(paddings: &[u32], floor: u32, start: u32) -> u32 {
    /// The kernel's largest function alignment.
    const MAX_PADDING: u32 = 64;
    let before = &paddings[..paddings.partition_point(|&padding| padding < start)];
    before
        .last()
        .copied()
        .filter(|&lead| lead >= floor && start - lead <= MAX_PADDING)
        .unwrap_or(start)
}

fn gap(body: Range<u32>) -> Extent {
    Extent { lead: body.start, body, is_function: false, has_data: false, symbols: Vec::new() }
}

fn push_gaps(extents: &mut Vec<Extent>, range: Range<u32>, cuts: &[u32]) {
    let inner = cuts[cuts.partition_point(|&cut| cut <= range.start)..]
        .iter()
        .take_while(|&&cut| cut < range.end);
    let mut start = range.start;
    for &end in inner.chain([&range.end]) {
        if start < end {
            extents.push(gap(start..end));
        }
        start = end;
    }
}
