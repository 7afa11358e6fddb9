//! Finds where the hardened copy of each function and cold part claims to be.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::Violation;
use crate::descriptor::HARDENED_TEXT;
use crate::elf::Place;
use crate::original::{Piece, PieceKind, hardened_name};
use crate::report::Report;
use crate::subject::Subject;

/// For each piece, the entry of its hardened copy, if it has a symbol.
pub fn hardened_entries(subject: &Subject, report: &mut Report) -> Vec<Option<Place>> {
    let pieces = &subject.program.pieces;
    let mut entries = vec![None; pieces.len()];
    if subject.descriptor.is_none() {
        return entries;
    }
    let mut copies = Copies::new(subject);
    for (index, piece) in pieces.iter().enumerate() {
        if piece.kind == PieceKind::Function {
            entries[index] = copies.of_function(piece);
        }
    }
    let mut cold_parts: Vec<_> = (pieces.iter().enumerate())
        .filter(|(_, piece)| piece.kind == PieceKind::Cold && entries[piece.family].is_some())
        .filter_map(|(index, piece)| Some((*piece.symbols.first()?, index)))
        .collect();
    cold_parts.sort_unstable();
    for (symbol, index) in cold_parts {
        let name = hardened_name(subject.program.elf.symbols[symbol].name);
        entries[index] = copies.by_name.get_mut(name.as_str()).and_then(VecDeque::pop_front);
        if entries[index].is_none() {
            report.add_original(pieces[index].entry, Violation::BadSymbol(name));
        }
    }
    entries
}

/// The function symbols of the hardened sections.
struct Copies<'s, 'a> {
    subject: &'s Subject<'a>,
    /// In the order of the symbol table.
    by_name: HashMap<&'a str, VecDeque<Place>>,
    all: HashSet<(&'a str, Place)>,
    /// How many symbols of the original have each name.
    namesakes: HashMap<&'a str, usize>,
}

impl<'s, 'a> Copies<'s, 'a> {
    fn new(subject: &'s Subject<'a>) -> Self {
        let mut copies = Copies {
            subject,
            by_name: HashMap::new(),
            all: HashSet::new(),
            namesakes: HashMap::new(),
        };
        for symbol in &subject.output.symbols {
            if let Some(place) =
                symbol.place().filter(|_| symbol.is_function() && !symbol.is_padding())
                && subject.output.sections[place.section].name == HARDENED_TEXT
            {
                copies.by_name.entry(symbol.name).or_default().push_back(place);
                copies.all.insert((symbol.name, place));
            }
        }
        for &symbol in subject.program.pieces.iter().flat_map(|piece| &piece.symbols) {
            *copies.namesakes.entry(subject.program.elf.symbols[symbol].name).or_default() += 1;
        }
        copies
    }

    /// A name of its own finds the copy. Among namesakes, the alternate address chooses, or
    /// before there is one, their order.
    fn of_function(&mut self, piece: &Piece) -> Option<Place> {
        piece.symbols.iter().find_map(|&symbol| {
            let name = self.subject.program.elf.symbols[symbol].name;
            let copy = hardened_name(name);
            if self.namesakes[name] == 1 {
                return self.by_name.get(copy.as_str())?.front().copied();
            }
            if self.subject.is_unfinished() {
                let section = self.subject.program.elf.sections[piece.start.section].name;
                let is_split = !section.starts_with(".init") && !section.starts_with(".exit");
                return self.by_name.get_mut(copy.as_str()).filter(|_| is_split)?.pop_front();
            }
            let padding = piece.entry.offset - piece.start.offset;
            let word = self.subject.moved_symbol(symbol)?.plus(-padding - 8);
            let alternate = self.subject.output.pointer_at(word)?.place()?;
            self.all.contains(&(copy.as_str(), alternate)).then_some(alternate)
        })
    }
}
