//! Reads each copy in lockstep with the original, and makes the map between them.

mod branches;
mod gate;
mod got;
mod layout;
mod pointers;
mod probes;
mod reader;
mod routines;
mod stack;

use std::collections::{HashMap, HashSet};

pub use gate::BOUND;
pub use layout::{CopyKind, Layout, Role};
pub use probes::{Probe, Stand};
pub use routines::Routine;

use super::decode::is_break;
use super::original::{Piece, PieceKind};
use super::subject::Subject;
use super::tables::Table;
use crate::descriptor::HARDENED_TEXT;
use crate::elf::{FieldKind, Place};
use crate::report::Report;
use crate::{Form, Violation};
use reader::Reader;

struct Walk<'s, 'a> {
    subject: &'s Subject<'a>,
    layout: Layout<'a>,
    report: &'s mut Report,
    /// The words of the output that have a jump label on `__elfsplit_bound`.
    gates: HashSet<usize>,
}

/// Symbols and tables of the output only say where to start reading.
pub fn walk<'a>(subject: &Subject<'a>, report: &mut Report) -> Layout<'a> {
    let (layout, gates) = (Layout::new(subject), gate::labels(subject));
    let mut walk = Walk { subject, layout, report, gates };
    if subject.form == Form::Got {
        got::find_tables(subject, &mut walk.layout);
    }
    walk.base_copy();
    if subject.is_split() && walk.layout.complete {
        walk.hardened_functions();
        walk.hardened_fragments();
    }
    routines::check(subject, &walk.layout, walk.report);
    walk.layout
}

impl Walk<'_, '_> {
    fn base_copy(&mut self) {
        let Subject { program, text, .. } = self.subject;
        let mut free = 0;
        for (index, piece) in program.pieces.iter().enumerate() {
            let old = program.text.place(piece.words.start);
            let follows = index > 0
                && program.text.place(program.pieces[index - 1].words.start).section == old.section;
            let Some((start, end)) = self.locate(piece, old, if follows { free } else { 0 }) else {
                self.layout.complete = false;
                self.report.add_original(old, Violation::Misplaced);
                continue;
            };
            // The word before a function is its alternate address, if it points at hardened code.
            let alternate = (start.checked_sub(1).and_then(|word| text.field(word)))
                .filter(|field| field.kind == FieldKind::Absolute32 && self.subject.is_split())
                .and_then(|field| field.target.place())
                .filter(|place| self.subject.output.sections[place.section].name == HARDENED_TEXT);
            self.layout.alternates[index] =
                piece.entry().and(alternate).and_then(|place| text.index(place));
            free = self.read(index, CopyKind::Base, start, end).unwrap_or(start);
        }
    }

    /// The start of a piece's base copy, and its end if a symbol gives that.
    fn locate(&self, piece: &Piece, old: Place, free: usize) -> Option<(usize, Option<usize>)> {
        let Subject { program, output, text, .. } = self.subject;
        let lowest = self.subject.unmoved(old)?;
        if let Some(name) = piece.names.first() {
            let symbol = &output.symbols[name.copy?];
            let place =
                symbol.place().filter(|it| it.section == lowest.section && *it >= lowest)?;
            let start = text.index(place)?;
            return Some((start, (symbol.size > 0).then(|| start + symbol.size as usize / 4)));
        }
        let first = program.text.words[piece.words.start];
        let is_padding = |word: u32| word != first && (word == 0 || is_break(word));
        let mut rest = free.max(text.index(lowest)?)..text.range(lowest.section)?.end;
        Some((rest.find(|&word| !is_padding(text.words[word]))?, None))
    }

    fn hardened_functions(&mut self) {
        let Subject { program, output, text, .. } = self.subject;
        let ends: HashMap<_, _> = (output.symbols.iter().filter(|it| it.is_function()))
            .filter_map(|it| Some((text.index(it.place()?)?, it.size as usize / 4)))
            .fold(HashMap::new(), |mut ends, (start, words)| {
                let end: &mut usize = ends.entry(start).or_default();
                *end = (start + words).max(*end);
                ends
            });
        for index in 0..program.pieces.len() {
            if let Some(start) = self.layout.alternates[index] {
                let end = ends.get(&start).copied().filter(|&end| end > start);
                self.read(index, CopyKind::Hardened, start, end);
            }
        }
    }

    /// The twin of an exception entry leads to the copy of its fragment.
    fn hardened_fragments(&mut self) {
        let Subject { program, output, text, .. } = self.subject;
        let entries =
            |elf| [Table::Exceptions, Table::BusErrors].map(|it| it.entries(elf)).concat();
        let handlers: HashMap<_, _> = (entries(output).into_iter())
            .filter_map(|entry| {
                let word = |index| text.index(entry.pointee(output, index)?);
                word(0).zip(word(1))
            })
            .collect();
        for entry in entries(&program.elf) {
            let word = |index| program.text.index(entry.pointee(&program.elf, index)?);
            if let Some((site, handler)) = word(0).zip(word(1))
                && let Some(index) = program.piece_of(handler)
                && let piece = &program.pieces[index]
                && piece.kind == PieceKind::Fragment
                && program.family_of(site) == Some(piece.family)
                && self.layout.hardened.pieces[index].is_none()
                && let Some(copy) = self.layout.hardened.word(site).and_then(|it| handlers.get(&it))
                && let Some(start) = copy.checked_sub(handler - piece.words.start)
            {
                self.read(index, CopyKind::Hardened, start, None);
            }
        }
        for (index, piece) in program.pieces.iter().enumerate() {
            if self.layout.complete
                && self.layout.alternates[piece.family].is_some()
                && self.layout.hardened.pieces[index].is_none()
            {
                let missing = Violation::MissingEntry(Table::Exceptions.name());
                self.report.add_original(program.text.place(piece.words.start), missing);
                self.layout.complete = false;
            }
        }
    }

    /// Returns the end of the copy, if it is good.
    fn read(
        &mut self,
        piece: usize,
        copy: CopyKind,
        start: usize,
        end: Option<usize>,
    ) -> Option<usize> {
        let has_gate = copy == CopyKind::Base
            && self.layout.alternates[piece].is_some()
            && self.gates.contains(&start);
        let mut reader = Reader::new(self.subject, &mut self.layout, piece, copy, start, end);
        match gate::read_piece(&mut reader, has_gate, end.is_some()) {
            Ok(placed) => {
                self.layout.map_mut(copy).pieces[piece] = Some(placed);
                Some(placed.end)
            }
            Err((word, violation)) => {
                self.report.add(self.subject.text.place(word), violation);
                self.layout.complete = false;
                None
            }
        }
    }
}
