//! Every reference leads to the copy of what the original's leads to.

use std::collections::{BTreeMap, BTreeSet};

use crate::Violation;
use crate::descriptor::HARDENED_TABLES;
use crate::elf::{Place, Target};
use crate::mips::decode::is_break;
use crate::mips::subject::Subject;
use crate::mips::text::{plus, pointer_at};
use crate::mips::walk::{CopyKind, Layout, Role};
use crate::report::Report;

/// The piece and the copy that a reference is in. Data is in none.
pub type Source = Option<(usize, CopyKind)>;

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let program = &subject.program;
    let table_of = |(piece, copy): (usize, CopyKind), target: Target| {
        let start = target.place().filter(|_| copy == CopyKind::Hardened)?;
        (program.jump_tables.get(&start)?.function == program.pieces[piece].family).then_some(start)
    };
    // The first upper half says where the copy of a jump table is.
    let mut copies = BTreeMap::new();
    for it in layout.references.iter().filter(|it| it.role == Role::Address) {
        if let Some((start, copy)) = table_of(it.from, it.original).zip(it.actual.place()) {
            copies.entry(start).or_insert((copy, it.at));
        }
    }
    for it in &layout.references {
        let result = match table_of(it.from, it.original).and_then(|start| copies.get(&start)) {
            Some(&(copy, _)) if is_same(it.role, Target::Defined(copy, None), it.actual) => Ok(()),
            Some(_) => Err(Violation::WrongTarget),
            None => compare(subject, layout, Some(it.from), it.role, it.original, it.actual),
        };
        if let Err(violation) = result {
            report.add(subject.text.place(it.at), violation);
        }
    }
    check_jump_tables(subject, layout, &copies, report);
}

/// `copies` has, for each table, the place of its copy and the word that refers to that.
fn check_jump_tables(
    subject: &Subject,
    layout: &Layout,
    copies: &BTreeMap<Place, (Place, usize)>,
    report: &mut Report,
) {
    let Subject { program, output, .. } = subject;
    let section = output.find(HARDENED_TABLES).filter(|_| subject.is_split());
    let mut explained = BTreeSet::new();
    for (start, &(copy, at)) in copies {
        if Some(copy.section) != section {
            report.add(subject.text.place(at), Violation::HardenedReachesBase);
            continue;
        }
        let table = &program.jump_tables[start];
        let from = Some((table.function, CopyKind::Hardened));
        for offset in (0..table.slots).map(|slot| 4 * slot) {
            let slot = copy.plus(offset);
            let result = (pointer_at(&program.elf, start.plus(offset))
                .zip(pointer_at(output, slot)))
            .ok_or(Violation::WrongTarget)
            .and_then(|(old, new)| compare(subject, layout, from, Role::Branch, old, new));
            if let Err(violation) = result {
                report.add(slot, violation);
            }
            explained.insert(slot.offset);
        }
    }
    if let Some(section) = section {
        let mut words = (0..output.sections[section].end()).step_by(4);
        if let Some(offset) = words.find(|offset| !explained.contains(offset)) {
            report.add(Place::new(section, offset), Violation::DataChanged);
        }
    }
}

fn is_same(role: Role, expected: Target, actual: Target) -> bool {
    let offset = |target| match target {
        Target::Defined(place, _) => place.offset,
        Target::Import(_, offset) | Target::Absolute(offset) => offset,
    };
    let distance = offset(expected) - offset(actual);
    plus(actual, distance) == expected
        && distance % if role == Role::LowHalf { 1 << 16 } else { 1 << 32 } == 0
}

/// Where a copy has a place in the original's code. The entry of a function is its gate.
pub fn landing(subject: &Subject, layout: &Layout, copy: CopyKind, place: Place) -> Option<Place> {
    let (program, map) = (&subject.program, layout.map(copy));
    let within = place.offset.rem_euclid(4);
    let Some(word) = program.text.index(place.plus(-within)) else { return subject.unmoved(place) };
    let new = match program.piece_of(word) {
        Some(piece) if program.pieces[piece].words.start == word => map.pieces[piece]?.start,
        Some(_) => map.landing(word)?,
        // Padding: the end of the piece before, or else a place that has not moved.
        None => match word.checked_sub(1).and_then(|last| program.piece_of(last)) {
            Some(piece) => map.pieces[piece]?.body_end,
            None => return subject.unmoved(place),
        },
    };
    Some(subject.text.place(new).plus(within))
}

/// Whether `actual` is the copy of `original` that a reference from there must lead to.
pub fn compare(
    subject: &Subject,
    layout: &Layout,
    from: Source,
    role: Role,
    original: Target,
    actual: Target,
) -> Result<(), Violation> {
    let program = &subject.program;
    let Target::Defined(place, weak) = original else {
        return is_same(role, original, actual).then_some(()).ok_or(Violation::WrongTarget);
    };
    let leads_to =
        |it: Option<Place>| it.is_some_and(|it| is_same(role, Target::Defined(it, weak), actual));
    if !program.elf.is_code(place) {
        return leads_to(subject.unmoved(place)).then_some(()).ok_or(Violation::WrongTarget);
    }
    let word = program.text.index(place.plus(-place.offset.rem_euclid(4)));
    let piece = word.and_then(|word| program.piece_of(word));
    if let Some((own, copy)) = from.map(|(piece, copy)| (program.pieces[piece].family, copy))
        && word == Some(program.pieces[own].words.end)
        && (role == Role::Branch || piece.is_none())
        && let Some(placed) = layout.map(copy).pieces[own]
        && leads_to(Some(subject.text.place(placed.body_end)))
    {
        let stops = placed.gate.is_none() || is_break(subject.text.words[placed.body_end]);
        return stops.then_some(()).ok_or(Violation::BadGate);
    }
    let is_split = piece.is_some_and(|piece| layout.is_split(piece));
    let is_entry = program.function_at(original).is_some();
    if is_split && !is_entry && !from.is_some_and(|(piece, _)| layout.is_split(piece)) {
        return Err(Violation::GateBypassed);
    }
    let keeps_base = weak.is_some() || is_entry && matches!(role, Role::Address | Role::LowHalf);
    let copy = from.filter(|_| is_split && !keeps_base).map_or(CopyKind::Base, |(_, copy)| copy);
    let map = layout.map(copy);
    let at = |word: Option<usize>| word.map(|word| subject.text.place(word));
    // A loop back to the first instruction need not pass the gate again.
    let is_loop = role == Role::Branch && from.is_some_and(|(own, _)| Some(own) == piece);
    if leads_to(landing(subject, layout, copy, place))
        || is_entry && is_loop && leads_to(at(word.and_then(|word| map.landing(word))))
    {
        Ok(())
    } else if copy == CopyKind::Hardened
        && leads_to(landing(subject, layout, CopyKind::Base, place))
    {
        Err(Violation::HardenedReachesBase)
    } else if copy == CopyKind::Hardened && leads_to(at(word.and_then(|word| map.word(word)))) {
        Err(Violation::CheckBypassed)
    } else {
        Err(Violation::WrongTarget)
    }
}
