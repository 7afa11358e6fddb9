//! Cuts the code sections into pieces, and decodes each.

use goblin::elf::sym::STT_OBJECT;

use super::families::split_cold_name;
use super::{Insn, Piece, PieceKind};
use crate::elf::{Elf, FieldKind, Place, Reloc, Target};
use crate::report::Report;
use crate::tables::{Table, Tables};
use crate::x86::{self, Decoded, Decoder, Flow, Stream, Via};
use crate::{Error, Violation, descriptor};

pub const REPLACEMENTS: &str = ".altinstr_replacement";
/// The section of the static calls' trampolines, which the kernel patches.
pub const TRAMPOLINES: &str = ".static_call.text";
/// The sections whose code runs where no instrumentation may.
pub const NOINSTR: [&str; 4] = [".noinstr.text", ".entry.text", ".kprobes.text", ".cpuidle.text"];
const AUXILIARY: &str = ".altinstr_aux";

/// What symbols and tables say about one section. Each list is sorted.
#[derive(Clone, Default)]
struct Outline {
    /// The offset and index of each function symbol.
    functions: Vec<(i64, usize)>,
    paddings: Vec<i64>,
    objects: Vec<i64>,
    /// The start and end of each replacement.
    replacements: Vec<(i64, i64)>,
}

/// The pieces and the instructions of all code sections.
pub fn cut(
    elf: &Elf,
    tables: &Tables,
    decoder: &Decoder,
    keep_words: bool,
    report: &mut Report,
) -> Result<(Vec<Piece>, Vec<Insn>), Error> {
    let stream = decoder.stream()?;
    let has_words = keep_words && elf.find(descriptor::SECTION).is_some();
    let mut cutter =
        Cutter { elf, has_words, stream, report, pieces: Vec::new(), insns: Vec::new() };
    for (index, outline) in outlines(elf, tables).iter().enumerate() {
        match elf.sections[index].name {
            _ if !elf.sections[index].is_code() => {}
            REPLACEMENTS => cutter.cut_replacements(index, outline),
            AUXILIARY => cutter.cut_auxiliary(index),
            _ => cutter.cut_functions(index, outline),
        }
    }
    Ok((cutter.pieces, cutter.insns))
}

fn outlines(elf: &Elf, tables: &Tables) -> Vec<Outline> {
    let mut outlines = vec![Outline::default(); elf.sections.len()];
    for (index, symbol) in elf.symbols.iter().enumerate() {
        let Some(place) = symbol.place().filter(|&place| elf.is_code(place)) else { continue };
        let outline = &mut outlines[place.section];
        if symbol.is_padding() {
            outline.paddings.push(place.offset);
        } else if symbol.is_function() {
            outline.functions.push((place.offset, index));
        } else if symbol.kind() == STT_OBJECT {
            outline.objects.push(place.offset);
        }
    }
    for entry in tables.of(Table::Patchable) {
        outlines[entry.site.section].paddings.push(entry.site.offset);
    }
    for entry in tables.of(Table::Alternatives) {
        let length = entry.replacement_length();
        if let Some(start) = entry.destination(elf)
            && (1..=elf.bytes_from(start).len() as i64).contains(&length)
        {
            outlines[start.section].replacements.push((start.offset, start.offset + length));
        }
    }
    for outline in &mut outlines {
        outline.functions.sort_unstable();
        outline.paddings.sort_unstable();
        outline.objects.sort_unstable();
        outline.replacements.sort_unstable();
    }
    outlines
}

struct Cutter<'c, 'a> {
    elf: &'c Elf<'a>,
    /// Whether a function may have a label and an alternate address before its padding.
    has_words: bool,
    stream: Stream<'c, 'a>,
    report: &'c mut Report,
    pieces: Vec<Piece>,
    insns: Vec<Insn>,
}

impl Cutter<'_, '_> {
    fn cut_replacements(&mut self, section: usize, outline: &Outline) {
        let (mut start, mut reach) = (0, 0);
        for &(next, end) in &outline.replacements {
            // Replacements that overlap share a fragment.
            if next >= reach {
                self.add_code(PieceKind::Fragment, Place::new(section, start), start, next);
                start = next;
            }
            reach = reach.max(end);
        }
        let end = self.elf.sections[section].end();
        self.add_code(PieceKind::Fragment, Place::new(section, start), start, end);
    }

    /// Each fragment of `.altinstr_aux` ends with a jump back to its function.
    fn cut_auxiliary(&mut self, section: usize) {
        let (mut start, mut next) = (Place::new(section, 0), Place::new(section, 0));
        while let Some(decoded) = self.stream.decode(self.elf.bytes_from(next)) {
            next = next.plus(decoded.length.into());
            if decoded.flow == Flow::Jump {
                self.add_code(PieceKind::Fragment, start, start.offset, next.offset);
                start = next;
            }
        }
        self.add_code(PieceKind::Fragment, start, start.offset, self.elf.sections[section].end());
    }

    fn cut_functions(&mut self, section: usize, outline: &Outline) {
        let data = self.elf.sections[section].data;
        let groups: Vec<_> = outline.functions.chunk_by(|a, b| a.0 == b.0).collect();
        let (mut done, mut next) = (0, 0);
        while let Some(aliases) = groups.get(next) {
            let entry = aliases[0].0;
            let mut end = entry;
            // A function symbol inside another function is only a label.
            while let Some(group) = groups.get(next).filter(|group| group[0].0 < end.max(entry + 1))
            {
                next += 1;
                let size = group.iter().map(|&(_, symbol)| self.elf.symbols[symbol].size).max();
                end = end.max(group[0].0 + size.unwrap_or(0));
            }
            if end == entry {
                let following = groups.get(next).map(|group| group[0].0);
                end = following.map_or(data.len() as i64, |at| {
                    let start = padding_start(data, outline, entry + 1, at);
                    start - self.words_before(Place::new(section, start), entry + 1)
                });
            }
            if end == entry {
                continue;
            }
            let start = padding_start(data, outline, done, entry);
            let words = self.words_before(Place::new(section, start), done);
            self.add_gap(Place::new(section, done), start - words, outline);
            self.add_function(Place::new(section, start), words, end, aliases);
            done = end;
        }
        self.add_gap(Place::new(section, done), data.len() as i64, outline);
    }

    /// The bytes of the label and the alternate address before `start`, and not before `floor`.
    fn words_before(&self, start: Place, floor: i64) -> i64 {
        let is_hardened = self.elf.sections[start.section].name == descriptor::HARDENED_TEXT;
        let bytes = if is_hardened { 16 } else { 8 };
        let copy = || self.elf.pointer_at(start.plus(-8))?.place();
        let is_copy = |it: Place| self.elf.sections[it.section].name == descriptor::HARDENED_TEXT;
        if self.has_words && start.offset - bytes >= floor && copy().is_some_and(is_copy) {
            bytes
        } else {
            0
        }
    }

    fn add_function(&mut self, start: Place, words: i64, end: i64, aliases: &[(i64, usize)]) {
        let cold = split_cold_name(self.elf.symbols[aliases[0].1].name).is_some();
        let kind = if cold { PieceKind::Cold } else { PieceKind::Function };
        let first = self.insns.len();
        if words > 0 {
            self.replace_with_data(first, start.plus(-words), start.offset);
        }
        self.add_code(kind, start, aliases[0].0, end);
        if let Some(piece) = self.pieces.last_mut() {
            (piece.start, piece.insns.start) = (start.plus(-words), first);
            piece.symbols = aliases.iter().map(|&(_, symbol)| symbol).collect();
        }
    }

    fn add_gap(&mut self, start: Place, end: i64, outline: &Outline) {
        let section = &self.elf.sections[start.section];
        let bytes = &section.data[start.offset as usize..end as usize];
        let entered = self.pieces.last().is_some_and(|last| last.end == start && last.runs_on);
        let is_padding = is_filler(bytes, true) && section.relocs_in(start.offset, end).is_empty();
        if bytes.is_empty() || is_padding && !entered {
            return;
        }
        let object = outline.objects.partition_point(|&offset| offset < start.offset);
        let holds_data = outline.objects.get(object).is_some_and(|&offset| offset < end);
        let first = self.insns.len();
        if holds_data || self.decode(start, end).is_err() {
            self.replace_with_data(first, start, end);
        }
        self.finish(PieceKind::Gap, start, start.offset, end, first);
    }

    fn add_code(&mut self, kind: PieceKind, start: Place, entry: i64, end: i64) {
        if start.offset == end {
            return;
        }
        let first = self.insns.len();
        let body = Place::new(start.section, entry);
        if let Err(place) = self.decode(start, entry).and_then(|()| self.decode(body, end)) {
            self.report.add_original(place, Violation::Undecodable);
            self.replace_with_data(first, start, end);
        }
        self.finish(kind, start, entry, end, first);
    }

    fn replace_with_data(&mut self, first: usize, start: Place, end: i64) {
        self.insns.truncate(first);
        let relocs = &self.elf.sections[start.section].relocs;
        let first_reloc = relocs.partition_point(|reloc| reloc.offset < start.offset);
        self.push(Decoded::plain((end - start.offset) as usize, Flow::Data), start, first_reloc);
    }

    fn push(&mut self, decoded: Decoded, place: Place, first_reloc: usize) {
        self.insns.push(Insn {
            decoded,
            offset: place.offset as u32,
            piece: self.pieces.len() as u32,
            first_reloc: first_reloc as u32,
        });
    }

    /// Appends the instructions from `place` to `end`, or gives the place of a bad one.
    fn decode(&mut self, mut place: Place, end: i64) -> Result<(), Place> {
        let section = &self.elf.sections[place.section];
        let mut next_reloc = section.relocs.partition_point(|reloc| reloc.offset < place.offset);
        while place.offset < end {
            let bytes = &section.data[place.offset as usize..end as usize];
            let mut decoded = self.stream.decode(bytes).ok_or(place)?;
            let after = place.plus(decoded.length.into());
            let first_reloc = next_reloc;
            while let Some(reloc) = section.relocs.get(next_reloc)
                && reloc.offset < after.offset
            {
                if !fits(reloc, &decoded, place.offset) {
                    return Err(place);
                }
                if decoded.branches
                    && let Target::Import(name, _) = self.elf.target(reloc)
                {
                    decoded.via = x86::thunk_register(name).map(Via::Register);
                }
                next_reloc += 1;
            }
            self.push(decoded, place, first_reloc);
            place = after;
        }
        Ok(())
    }

    fn finish(&mut self, kind: PieceKind, start: Place, entry: i64, end: i64, first: usize) {
        let insns = &self.insns[first..];
        let in_padding = insns.partition_point(|insn| i64::from(insn.offset) < entry);
        let data = self.elf.sections[start.section].data;
        let is_nop = |insn: &&Insn| x86::nop_length(&data[insn.offset as usize..]).is_some();
        // A call at the very end does not return.
        let last = insns.iter().rev().find(|insn| !is_nop(insn)).map(|insn| insn.decoded.flow);
        self.pieces.push(Piece {
            kind,
            start,
            entry: Place::new(start.section, entry),
            end: Place::new(start.section, end),
            insns: first..self.insns.len(),
            entry_insn: first + in_padding.min(insns.len() - 1),
            symbols: Vec::new(),
            family: self.pieces.len(),
            runs_on: kind != PieceKind::Fragment
                && matches!(last, None | Some(Flow::Next | Flow::Branch)),
        });
    }
}

/// Whether the relocation fills an operand of the instruction at `start`.
fn fits(reloc: &Reloc, decoded: &Decoded, start: i64) -> bool {
    let (at, end) = (reloc.offset - start, reloc.end() - start);
    let clear_of_relative = decoded.relative.is_none_or(|(field, kind)| {
        let is_field = at == field.into() && kind == FieldKind::Relative32 && reloc.kind == kind;
        is_field || at >= i64::from(field) + kind.width() as i64
    });
    at > 0 && end <= decoded.length.into() && clear_of_relative
}

/// Where the padding of the function at `entry` starts, which is not before `floor`.
fn padding_start(data: &[u8], outline: &Outline, floor: i64, entry: i64) -> i64 {
    let before = &outline.paddings[..outline.paddings.partition_point(|&start| start < entry)];
    (before.last().copied())
        .filter(|&start| start >= floor && is_filler(&data[start as usize..entry as usize], false))
        .unwrap_or(entry)
}

/// Whether the bytes are all NOPs or, if `dead`, also `int3` and zeros.
fn is_filler(mut bytes: &[u8], dead: bool) -> bool {
    while let Some(&first) = bytes.first() {
        let length = match first {
            0 | x86::INT3 if dead => Some(1),
            _ => x86::nop_length(bytes),
        };
        let Some(length) = length else { return false };
        bytes = &bytes[length..];
    }
    true
}
