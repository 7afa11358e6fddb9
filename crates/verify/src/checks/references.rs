//! Every branch and address in either copy leads to the copy of what the original's leads to.

use std::collections::{HashMap, HashSet};

use super::{crossings, linking};
use crate::Violation;
use crate::descriptor::HARDENED_TABLES;
use crate::elf::{Place, Target};
use crate::original::{Role, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::{CopyKind, Layout, Reference};
use crate::x86::ENDBR;

pub fn check<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    let mut tables = TableCopies::new(subject);
    for reference in &layout.references {
        let &Reference { place, insn, copy, role, original, actual } = reference;
        let from = (subject.program.insns[insn].piece(), copy);
        let bound =
            subject.prologues.as_ref().and_then(|it| it.bound_copy(&subject.program, reference));
        let original = bound.map_or(original, |copy| Target::Defined(copy, None));
        let verdict = match subject.program.jump_tables.loads.get(&insn) {
            Some(&table) if copy == CopyKind::Hardened => {
                tables.compare(subject, layout, from.0, table, actual)
            }
            _ => match linking::stubbed_import(subject, reference) {
                Some(import) if linking::stub_of(subject, import) == Some(actual) => Ok(()),
                Some(_) => Err(Violation::WrongTarget),
                None => match &subject.isolation {
                    Some(isolation) => {
                        crossings::compare_in_code(subject, isolation, layout, reference)
                    }
                    None => compare(subject, layout, Some(from), role, original, actual),
                },
            },
        };
        if let Err(violation) = verdict {
            report.add(place, violation);
        }
    }
    if let Some(place) = tables.first_unused(subject) {
        report.add(place, Violation::DataChanged);
    }
}

/// Compares one reference, made by a copy of a piece or else by data, with the original's.
pub fn compare<'a>(
    subject: &Subject<'a>,
    layout: &Layout<'a>,
    from: Option<(usize, CopyKind)>,
    role: Role,
    original: Target<'a>,
    actual: Target<'a>,
) -> Result<(), Violation> {
    let expected = layout.follow(subject, original, from, role);
    if expected == Some(actual) {
        return Ok(());
    }
    if subject.pic.is_some() {
        // In a linked module, nothing overrides a weak symbol any more.
        match expected.map(Target::place) {
            None => return Err(Violation::MissingWrapper),
            Some(place) if place.is_some() && place == actual.place() => return Ok(()),
            Some(_) => {}
        }
    }
    let named = || explain(subject, layout, from, original.place()?, actual.place()?);
    let has_endbr = |target: Option<Target>| {
        let place = target.and_then(Target::place).filter(|&place| subject.output.is_code(place));
        place.is_some_and(|place| subject.output.bytes_from(place).starts_with(ENDBR))
    };
    Err(named().unwrap_or(match role {
        Role::Address if has_endbr(expected) && !has_endbr(Some(actual)) => Violation::LostEndbr,
        _ => Violation::WrongTarget,
    }))
}

/// Names the two ways in which a wrong target defeats the hardening.
fn explain(
    subject: &Subject,
    layout: &Layout,
    from: Option<(usize, CopyKind)>,
    original: Place,
    actual: Place,
) -> Option<Violation> {
    let program = &subject.program;
    let is_isolated = subject.isolation.is_some();
    let (from, copy) = from.filter(|&(_, copy)| copy == CopyKind::Hardened || is_isolated)?;
    let spot = program.spot_from(original, Some(from))?;
    let piece = program.piece_at(spot);
    let base = layout.base.pieces[piece].filter(|_| layout.split[piece] || is_isolated)?;
    if !is_isolated && (base.start..=base.code_end).contains(&actual) {
        return Some(Violation::HardenedReachesBase);
    }
    let Spot::In(insn, 0) = spot else { return None };
    let landing = layout.landing(program, copy, spot)?;
    let (body, _) = program.body_of(&program.pieces[piece]);
    let last = if program.is_entry(insn) { body.min(program.insns.len() - 1) } else { insn };
    let checked = layout.site(program, copy, Spot::In(last, 0))?;
    (landing < actual && actual <= checked).then_some(Violation::CheckBypassed)
}

/// The copies of jump tables that hardened code uses.
struct TableCopies {
    sections: Vec<usize>,
    /// Each original table that was compared, with the place of its copy.
    copies: HashMap<Place, Place>,
    slots: HashSet<Place>,
}

impl TableCopies {
    fn new(subject: &Subject) -> Self {
        let added =
            subject.output.find_all(HARDENED_TABLES).filter(|_| subject.descriptor.is_some());
        TableCopies { sections: added.collect(), copies: HashMap::new(), slots: HashSet::new() }
    }

    fn compare<'a>(
        &mut self,
        subject: &Subject<'a>,
        layout: &Layout<'a>,
        piece: usize,
        table: Place,
        actual: Target,
    ) -> Result<(), Violation> {
        let copy = actual.place().ok_or(Violation::WrongTarget)?;
        if self.sections.binary_search(&copy.section).is_err() {
            return Err(Violation::HardenedReachesBase);
        }
        let home =
            subject.program.elf.discardable_with(subject.program.pieces[piece].start.section);
        if subject.output.sections[copy.section].group != home {
            return Err(Violation::WrongGroup);
        }
        if let Some(known) = self.copies.insert(table, copy) {
            return if known == copy { Ok(()) } else { Err(Violation::WrongTarget) };
        }
        for (index, &target) in subject.program.jump_tables.targets[&table].iter().enumerate() {
            let slot = copy.plus(8 * index as i64);
            self.slots.insert(slot);
            let actual = subject.output.pointer_at(slot).ok_or(Violation::WrongTarget)?;
            let (from, original) =
                (Some((piece, CopyKind::Hardened)), Target::Defined(target, None));
            compare(subject, layout, from, Role::Branch, original, actual)?;
        }
        Ok(())
    }

    /// The first pointer or nonzero byte in the sections that is in no table.
    fn first_unused(&self, subject: &Subject) -> Option<Place> {
        self.sections.iter().find_map(|&index| {
            let section = &subject.output.sections[index];
            let mut pointers = section.relocs.iter().map(|reloc| Place::new(index, reloc.offset));
            pointers.find(|place| !self.slots.contains(place)).or_else(|| {
                Some(Place::new(index, section.data.iter().position(|&byte| byte != 0)? as i64))
            })
        })
    }
}
