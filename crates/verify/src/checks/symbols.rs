//! Each symbol follows what it names, and the only new ones are those of the format.

use std::collections::HashMap;

use goblin::elf::sym::{STB_LOCAL, STB_WEAK};

use super::imports::{self, DEPENDS};
use crate::elf::{Elf, Place, Symbol};
use crate::isolation::{self, Isolation, Party};
use crate::original::{Spot, hardened_name};
use crate::pairing::is_significant;
use crate::pic_descriptor::{self, PicDescriptor};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::{CopyKind, Layout};
use crate::{Violation, descriptor, exports, orc, probe_table};

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Subject { program, output, .. } = subject;
    let bad = |symbol: &Symbol| Violation::BadSymbol(symbol.name.to_owned());
    let mut explained = vec![false; output.symbols.len()];
    for (index, old) in program.elf.symbols.iter().enumerate() {
        let section = old.place().map(|place| &program.elf.sections[place.section]);
        match subject.pairing.symbols[index] {
            // The parts' descriptors have made way for one.
            _ if subject.prologues.is_some() && old.name == descriptor::SYMBOL => {}
            Some(paired) => {
                explained[paired] = true;
                let new = &output.symbols[paired];
                let is_moved_label = is_export_label(subject, new)
                    && (old.info, old.other, old.size) == (new.info, new.other, new.size);
                if !is_moved_label && !follows(subject, layout, old, new) {
                    report.add(new.place().unwrap_or(Place::FILE), bad(old));
                }
            }
            None if !is_significant(index, old) => {}
            None if old.is_padding() && copy_named(subject, layout, old) == Some(Named::Moved) => {}
            None if section.is_some_and(|it| it.is_dropped() || !it.has_contents()) => {}
            None => report.add_original(old.place().unwrap_or(Place::FILE), bad(old)),
        }
    }

    let mut added = additions(subject, layout);
    for (index, new) in output.symbols.iter().enumerate() {
        if explained[index] || !is_significant(index, new) {
            continue;
        }
        let allowed = match new.place() {
            None => subject.needs_runtime() && imports::is_runtime_import(subject, new),
            Some(place) if !output.sections[place.section].has_contents() => true,
            Some(_) if subject.stubs.has_symbol(index, new) => true,
            Some(_) if is_export_label(subject, new) => {
                (new.info, new.other, new.size) == (0, 0, 0)
            }
            Some(place) => (added.remove(&(place, new.name.to_owned()))).is_some_and(|addition| {
                addition.sizes.contains(&new.size)
                    && addition
                        .copies
                        .is_none_or(|old| binds_alike(subject, &program.elf.symbols[old], new))
            }),
        };
        if !allowed {
            report.add(new.place().unwrap_or(Place::FILE), bad(new));
        }
    }
    let mut absent: Vec<_> =
        added.into_iter().filter(|(_, it)| it.required).map(|it| it.0).collect();
    absent.sort();
    for (place, name) in absent {
        report.add(place, Violation::BadSymbol(name));
    }
}

fn is_export_label(subject: &Subject, symbol: &Symbol) -> bool {
    (subject.exports.as_ref().zip(symbol.place())).is_some_and(|(exports, place)| {
        !subject.output.is_code(place) && exports.labels.contains(&(place, symbol.name.into()))
    })
}

/// A copy is as visible as its function. But where a stub could resolve to it, the copy of a weak
/// function is local, lest it run in the place of the function that overrides it.
fn binds_alike(subject: &Subject, old: &Symbol, new: &Symbol) -> bool {
    let is_right = match (old.binding(), new.binding()) {
        (STB_WEAK, STB_LOCAL) => !subject.output.is_module,
        (STB_WEAK, STB_WEAK) => subject.stubs.section.is_none(),
        (old, new) => old == new,
    };
    is_right && (old.kind(), old.other) == (new.kind(), new.other)
}

fn follows(subject: &Subject, layout: &Layout, old: &Symbol, new: &Symbol) -> bool {
    let original = &subject.program.elf;
    let unmoved = (old.value, old.size) == (new.value, new.size);
    let home = old.place().map_or(Some(old.section), |it| subject.pairing.sections[it.section]);
    let copy = match copy_named(subject, layout, old) {
        Some(Named::Wrapper) => CopyKind::Wrapper,
        _ => CopyKind::Base,
    };
    let placed = match old.place().map(|place| (place, original.sections[place.section].name)) {
        Some((place, _)) if original.is_code(place) && subject.program.spot(place).is_some() => {
            extent(subject, layout, old, copy).is_some_and(|(start, sizes)| {
                new.place() == Some(start) && sizes.contains(&new.size)
            })
        }
        // The check of variables has looked at their places.
        Some(_) if subject.pic.as_ref().is_some_and(|pic| pic.data == Some(new.section)) => {
            old.size == new.size
        }
        _ if home != Some(new.section) => false,
        Some((_, imports::MODINFO)) => {
            let (was, is) = (contents(original, old), contents(&subject.output, new));
            was == is || was.starts_with(DEPENDS) && is.starts_with(DEPENDS) && is.ends_with(&[0])
        }
        // These sections grow, and a symbol for the whole may grow with them.
        Some((_, name))
            if name == imports::VERSIONS
                || Table::named(name).is_some()
                || orc::SECTIONS.contains(&name) =>
        {
            old.value == new.value
        }
        // Twins push the entries of these apart.
        Some((_, name))
            if subject.exports.is_some()
                && (exports::is_table(name) || name.starts_with("__kcrctab")) =>
        {
            false
        }
        _ => unmoved,
    };
    placed && (old.info, old.other) == (new.info, new.other)
}

/// What a name of a moved function or its padding passes to.
#[derive(PartialEq, Eq)]
enum Named {
    Wrapper,
    Moved,
}

fn copy_named(subject: &Subject, layout: &Layout, symbol: &Symbol) -> Option<Named> {
    let (program, place) = (&subject.program, symbol.place().filter(|_| subject.pic.is_some())?);
    let index = program.insns[program.insn_at(place)?].piece();
    let is_name = symbol.is_padding() || program.pieces[index].entry == place;
    (layout.moves(index) && is_name).then(|| match layout.wrappers.pieces[index] {
        Some(_) if symbol.is_padding() || symbol.is_function() => Named::Wrapper,
        _ => Named::Moved,
    })
}

/// The start of a symbol's bytes: enough to tell strings apart, in bounded time.
pub fn contents<'a>(elf: &Elf<'a>, symbol: &Symbol) -> &'a [u8] {
    let rest = symbol.place().map(|place| elf.bytes_from(place)).unwrap_or_default();
    &rest[..rest.len().min(symbol.size.clamp(0, 4096) as usize)]
}

/// Where the copy of a symbol in code starts, and the two sizes that it may have.
fn extent(
    subject: &Subject,
    layout: &Layout,
    symbol: &Symbol,
    copy: CopyKind,
) -> Option<(Place, [i64; 2])> {
    let program = &subject.program;
    let place = symbol.place()?;
    let spot = program.spot(place)?;
    let start = layout.landing(program, copy, spot)?;
    let index = program.piece_at(spot);
    let (piece, placed) = (&program.pieces[index], layout.map(copy).pieces[index]?);
    let whole = placed.end.offset - start.offset;
    let end = place.plus(symbol.size);
    let sizes = match spot {
        Spot::After(..) => [symbol.size; 2],
        _ if symbol.size == 0 => [0, if place == piece.entry { whole } else { 0 }],
        _ if end == piece.end => [whole; 2],
        _ => [layout.landing(program, copy, program.spot(end)?)?.offset - start.offset; 2],
    };
    Some((start, sizes))
}

/// A symbol that rewriting adds.
struct Addition {
    sizes: [i64; 2],
    required: bool,
    /// The symbol of the original whose hardened copy it names.
    copies: Option<usize>,
}

fn pic_additions(
    subject: &Subject,
    pic: &PicDescriptor,
    layout: &Layout,
) -> Vec<((Place, String), Addition)> {
    let mut added = Vec::new();
    let mut add = |name: String, (start, end): (Place, Place), required| {
        added.push((
            (start, name),
            Addition { sizes: [end.offset - start.offset; 2], required, copies: None },
        ));
    };
    let bytes = |start: Place, bytes: usize| (start, start.plus(bytes as i64));
    add(
        pic_descriptor::SYMBOL.into(),
        bytes(Place::new(pic.section, 0), pic_descriptor::BYTES),
        true,
    );
    let paravirtual = (pic.thunks.1, layout.moves.stubs_end.unwrap_or(pic.thunks.1));
    for (name, array) in [("plt", pic.plt), ("thunks", pic.thunks), ("paravirtual", paravirtual)] {
        add(format!("__elfsplit_{name}"), array, array.0 != array.1);
    }
    // elfsplit.ko finds the descriptors of a split module by their symbols.
    if let Some(old) = subject.program.elf.find(descriptor::SECTION)
        && let Some(new) = subject.pairing.sections[old]
    {
        let start = Place::new(new, subject.program.elf.sections[old].end());
        add(
            descriptor::SYMBOL.into(),
            bytes(start, descriptor::BYTES),
            start.offset < subject.output.sections[new].end(),
        );
    }
    for (index, piece) in subject.program.pieces.iter().enumerate() {
        let Some(moved) = layout.wrappers.pieces[index].and(layout.base.pieces[index]) else {
            continue;
        };
        for &symbol in &piece.symbols {
            let name = format!("{}.moved", subject.program.elf.symbols[symbol].name);
            add(name, (moved.entry, moved.end), piece.symbols.len() == 1);
        }
    }
    added
}

fn isolation_additions(
    subject: &Subject,
    isolation: &Isolation,
    layout: &Layout,
) -> Vec<((Place, String), Addition)> {
    let symbol = |start: Place, end: Place, name: String, required| {
        ((start, name), Addition { sizes: [end.offset - start.offset; 2], required, copies: None })
    };
    let start = Place::new(isolation.descriptor.section, 0);
    let end = start.plus(subject.output.sections[start.section].end());
    let mut added = vec![symbol(start, end, isolation::SYMBOL.into(), true)];
    let program = &subject.program;
    for &(start, end, party, function) in &layout.stubs.all {
        let aliases = function.map(|it| &program.pieces[it].symbols[..]).unwrap_or_default();
        let names = aliases.iter().map(|&alias| program.elf.symbols[alias].name);
        let (names, suffix): (Vec<_>, _) = match party {
            Party::Import(name) => (vec![name], "import"),
            Party::Inside => (names.collect(), "inside"),
            _ => (names.collect(), "entry"),
        };
        let required = names.len() == 1;
        added.extend(names.iter().map(|it| symbol(start, end, format!("{it}.{suffix}"), required)));
    }
    added
}

fn additions(subject: &Subject, layout: &Layout) -> HashMap<(Place, String), Addition> {
    let mut added = HashMap::new();
    if let Some(table) = &subject.probe_table {
        let sizes = [subject.output.sections[table.section].end(); 2];
        let start = (Place::new(table.section, 0), probe_table::SYMBOL.to_owned());
        added.insert(start, Addition { sizes, required: true, copies: None });
    }
    if let Some(pic) = &subject.pic {
        added.extend(pic_additions(subject, pic, layout));
    }
    if let Some(isolation) = &subject.isolation {
        added.extend(isolation_additions(subject, isolation, layout));
    }
    let rewritten = subject.prologues.as_ref().and_then(|prologues| prologues.descriptor.as_ref());
    for &section in subject.descriptor.iter().chain(rewritten).flat_map(|it| &it.sections) {
        let whole = Addition { sizes: [descriptor::BYTES as i64; 2], required: true, copies: None };
        added.insert((Place::new(section, 0), descriptor::SYMBOL.to_owned()), whole);
    }
    if subject.descriptor.is_none() {
        return added;
    }
    let program = &subject.program;
    let symbols = program.elf.symbols.iter().enumerate();
    for (index, symbol) in symbols.filter(|(_, it)| it.is_function() || it.is_padding()) {
        if let Some(place) = symbol.place()
            && let Some(piece) = program.insn_at(place).map(|insn| program.piece_of(insn))
            && (place == piece.start || place == piece.entry)
            && let Some((start, sizes)) = extent(subject, layout, symbol, CopyKind::Hardened)
        {
            // The walk has found the copy by one of its names. Its aliases may do without.
            let required = piece.symbols.len() == 1;
            added.insert(
                (start, hardened_name(symbol.name)),
                Addition { sizes, required, copies: Some(index) },
            );
        }
    }
    added
}
