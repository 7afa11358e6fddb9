//! Each table holds the original's entries, their twins and those of gates, and no others.

use std::collections::HashMap;

use super::references::{compare, landing};
use crate::Violation;
use crate::elf::{Place, Target};
use crate::mips::encode::{B, J, NOP};
use crate::mips::original::mark;
use crate::mips::subject::Subject;
use crate::mips::tables::{Entry, Table, Value};
use crate::mips::walk::{BOUND, CopyKind, Layout, Role};
use crate::report::Report;

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    for table in Table::ALL {
        check_table(subject, layout, table, report);
    }
}

fn check_table(subject: &Subject, layout: &Layout, table: Table, report: &mut Report) {
    let Subject { program, output, text, .. } = subject;
    let (old, new, name) = (table.entries(&program.elf), table.entries(output), table.name());
    for section in output.sections.iter().enumerate().filter(|(_, it)| it.name == name) {
        if let Some(reloc) = section.1.relocs.iter().find(|reloc| reloc.offset % 4 != 0) {
            report.add(Place::new(section.0, reloc.offset), Violation::EntryChanged(name));
        }
    }
    let mut added: HashMap<Option<Place>, Vec<Entry>> = HashMap::new();
    for &entry in new.iter().skip(old.len()).rev() {
        added.entry(entry.pointee(output, 0)).or_default().push(entry);
    }
    let mut take = |site| added.get_mut(&site).and_then(Vec::pop);
    for (index, &entry) in old.iter().enumerate() {
        let word = entry.pointee(&program.elf, 0).and_then(|place| program.text.index(place));
        let is_split =
            word.and_then(|it| program.piece_of(it)).is_some_and(|it| layout.is_split(it));
        for copy in [CopyKind::Base, CopyKind::Hardened].into_iter().take(1 + usize::from(is_split))
        {
            let site = site(subject, layout, entry, copy);
            let found = if copy == CopyKind::Base { new.get(index).copied() } else { take(site) };
            match (found, site) {
                (Some(found), _) => {
                    if let Err(violation) = follows(subject, layout, entry, found, copy) {
                        report.add(found.place, violation);
                    }
                }
                (None, Some(site)) => report.add(site, Violation::MissingEntry(name)),
                (None, None) => report.add_original(entry.place, Violation::MissingEntry(name)),
            }
        }
    }
    for piece in layout.base.pieces.iter().flatten().filter(|_| table == Table::JumpLabels) {
        let Some(tail) = piece.gate else { continue };
        let rest = [Target::Defined(text.place(tail), None), Target::Import(BOUND, 0)];
        let entry = take(Some(text.place(piece.start)));
        if entry.map(|it| [1, 2].map(|word| it.value(output, word)))
            != Some(rest.map(Value::Pointer))
        {
            report.add(text.place(piece.start), Violation::BadGate);
        }
    }
    let mut extra: Vec<_> = added.values().flatten().map(|entry| entry.place).collect();
    extra.sort_unstable();
    extra.into_iter().for_each(|place| report.add(place, Violation::ExtraEntry(name)));
}

/// Where the first word of the entry must point in this copy.
fn site(subject: &Subject, layout: &Layout, entry: Entry, copy: CopyKind) -> Option<Place> {
    let program = &subject.program;
    let place = entry.pointee(&program.elf, 0)?;
    match entry.table {
        _ if !program.elf.is_code(place) => subject.unmoved(place),
        Table::Blacklist | Table::Procedures => landing(subject, layout, copy, place),
        _ => Some(subject.text.place(layout.map(copy).word(program.text.index(place)?)?)),
    }
}

fn follows(
    subject: &Subject,
    layout: &Layout,
    old: Entry,
    new: Entry,
    copy: CopyKind,
) -> Result<(), Violation> {
    let (Subject { program, output, .. }, table) = (subject, old.table);
    let changed = Violation::EntryChanged(table.name());
    let word = old.pointee(&program.elf, 0).and_then(|place| program.text.index(place));
    let from = word.and_then(|word| program.piece_of(word)).map(|piece| (piece, copy));
    for index in 0..table.words() {
        match (old.value(&program.elf, index), new.value(output, index)) {
            (Value::Pointer(Target::Defined(..)), Value::Pointer(is)) if index == 0 => {
                if is.place().is_none() || is.place() != site(subject, layout, old, copy) {
                    return Err(changed);
                }
            }
            (Value::Pointer(was), Value::Pointer(is)) => {
                let role =
                    if index == 1 && table.has_target() { Role::Branch } else { Role::Address };
                compare(subject, layout, from, role, was, is)?;
            }
            (was, is) if was == is => {}
            _ => return Err(changed),
        }
    }
    word.map_or(Ok(()), |word| check_site(subject, layout, table, word, copy))
}

/// The kernel patches these places, so nothing may come between their words.
fn check_site(
    subject: &Subject,
    layout: &Layout,
    table: Table,
    word: usize,
    copy: CopyKind,
) -> Result<(), Violation> {
    let (program, map) = (&subject.program, layout.map(copy));
    let start = map.word(word).ok_or(Violation::WrongInstruction(table.name()))?;
    let words = match table {
        Table::Mcount => (word..).take_while(|&it| program.is(it, mark::MCOUNT)).count(),
        Table::JumpLabels => {
            let raw = subject.text.words[start];
            if raw != NOP && raw >> 16 != B >> 16 && raw >> 26 != J >> 26 {
                return Err(Violation::WrongInstruction(table.name()));
            }
            2
        }
        _ => 0,
    };
    let is_whole = (0..words).all(|ahead| map.word(word + ahead) == Some(start + ahead));
    is_whole.then_some(()).ok_or(Violation::PatchSiteLength(table.name()))
}
