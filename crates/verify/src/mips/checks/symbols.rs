//! Each symbol follows what it names, and the only new ones are those of the format.

use std::collections::BTreeMap;

use goblin::elf::sym::STB_LOCAL;

use super::imports::is_marked_anew;
use super::references::landing;
use super::sections::is_runtime_import;
use crate::checks::imports::{DEPENDS, MODINFO, VERSIONS};
use crate::checks::symbols::contents;
use crate::elf::{Place, Symbol};
use crate::mips::subject::{DESCRIPTOR_BYTES, GOT_SYMBOL, Subject};
use crate::mips::tables::Table;
use crate::mips::walk::{CopyKind, Layout, Routine};
use crate::original::hardened_name;
use crate::pairing::is_significant;
use crate::report::Report;
use crate::{Violation, descriptor, probe_table};

/// A symbol that rewriting adds.
struct Addition {
    sizes: [i64; 2],
    is_required: bool,
    is_local: bool,
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Subject { program, output, .. } = subject;
    let bad = |symbol: &Symbol| Violation::BadSymbol(symbol.name.to_owned());
    let mut explained = vec![false; output.symbols.len()];
    for (index, old) in program.elf.symbols.iter().enumerate() {
        let section = old.place().map(|place| &program.elf.sections[place.section]);
        match subject.pairing.symbols[index] {
            Some(paired) => {
                explained[paired] = true;
                let new = &output.symbols[paired];
                if !follows(subject, layout, old, new) {
                    report.add(new.place().unwrap_or(Place::FILE), bad(old));
                }
            }
            None if !is_significant(index, old) => {}
            None if section.is_some_and(|it| it.is_dropped() || !it.has_contents()) => {}
            None => report.add_original(old.place().unwrap_or(Place::FILE), bad(old)),
        }
    }
    let mut added = additions(subject, layout);
    for (index, new) in output.symbols.iter().enumerate() {
        let fits = |it: Addition| {
            it.sizes.contains(&new.size) && (!it.is_local || new.binding() == STB_LOCAL)
        };
        let is_allowed = match new.place() {
            _ if explained[index] || !is_significant(index, new) => true,
            None => is_runtime_import(subject, new),
            Some(place) => added.remove(&(place, new.name.to_owned())).is_some_and(fits),
        };
        if !is_allowed {
            report.add(new.place().unwrap_or(Place::FILE), bad(new));
        }
    }
    for ((place, name), _) in added.into_iter().filter(|(_, it)| it.is_required) {
        report.add(place, Violation::BadSymbol(name));
    }
}

fn follows(subject: &Subject, layout: &Layout, old: &Symbol, new: &Symbol) -> bool {
    let original = &subject.program.elf;
    let is_placed = match old.place().map(|place| (place, original.sections[place.section].name)) {
        Some((place, _)) if original.is_code(place) => {
            extent(subject, layout, CopyKind::Base, place, old.size).is_some_and(
                |(start, sizes)| new.place() == Some(start) && sizes.contains(&new.size),
            )
        }
        Some((_, MODINFO)) => {
            let (was, is) = (contents(original, old), contents(&subject.output, new));
            was == is || was.starts_with(DEPENDS) && is.starts_with(DEPENDS) && is.ends_with(&[0])
        }
        // These sections grow, and a symbol for the whole may grow with them.
        Some((_, name)) if name == VERSIONS || Table::named(name).is_some() => {
            old.value == new.value
        }
        _ => (old.value, old.size) == (new.value, new.size),
    };
    is_placed
        && old.other == new.other
        && (old.info == new.info || is_marked_anew(subject, old, new))
}

/// Where the copy of a symbol in code starts, and the two sizes that it may have.
fn extent(
    subject: &Subject,
    layout: &Layout,
    copy: CopyKind,
    place: Place,
    size: i64,
) -> Option<(Place, [i64; 2])> {
    let program = &subject.program;
    let start = landing(subject, layout, copy, place)?;
    let Some(index) = program.text.index(place).and_then(|word| program.piece_of(word)) else {
        return Some((start, [size; 2]));
    };
    let whole = subject.text.place(layout.map(copy).pieces[index]?.end).offset - start.offset;
    let sizes = match place.plus(size) {
        _ if size == 0 => [0, whole],
        end if end == program.text.place(program.pieces[index].words.end) => [whole; 2],
        end => [landing(subject, layout, copy, end)?.offset - start.offset, size],
    };
    Some((start, sizes))
}

fn additions(subject: &Subject, layout: &Layout) -> BTreeMap<(Place, String), Addition> {
    let mut added = BTreeMap::new();
    let mut add = |name: &str, (start, sizes), is_required, is_local| {
        added.insert((start, name.to_owned()), Addition { sizes, is_required, is_local });
    };
    for (index, piece) in subject.program.pieces.iter().enumerate() {
        for name in &piece.names {
            let extent = |copy| extent(subject, layout, copy, name.place, name.size);
            if let Some(extent) = extent(CopyKind::Base).filter(|_| name.is_claimed) {
                add(name.text, extent, true, true);
            }
            if let Some(extent) = extent(CopyKind::Hardened).filter(|_| layout.is_split(index)) {
                add(&hardened_name(name.text), extent, piece.names.len() == 1, false);
            }
        }
    }
    let routines =
        layout.routines.iter().zip(Routine::ALL).map(|(words, it)| (it.symbol(), words.as_ref()));
    for (name, words) in routines.chain(layout.gots.values().map(|words| (GOT_SYMBOL, Some(words))))
    {
        if let Some(words) = words {
            add(name, (subject.text.place(words.start), [4 * words.len() as i64; 2]), true, true);
        }
    }
    if let Some(table) = &subject.probe_table {
        let sizes = [subject.output.sections[table.section].end(); 2];
        add(probe_table::SYMBOL, (Place::new(table.section, 0), sizes), true, true);
    }
    if let Some(section) = subject.output.find(descriptor::SECTION).filter(|_| subject.is_split()) {
        add(descriptor::SYMBOL, (Place::new(section, 0), [DESCRIPTOR_BYTES as i64; 2]), true, true);
    }
    added
}
