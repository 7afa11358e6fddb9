//! Every branch and address leads where the original's does, through a stub or the GOT if it must.

use std::collections::HashSet;

use super::super::references;
use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::Role;
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::pic::{Stub, Way};
use crate::walk::{CopyKind, Layout, Reference};
use crate::x86;

struct Checker<'c, 'a> {
    subject: &'c Subject<'a>,
    layout: &'c Layout<'a>,
    /// The entries of the GOT that were compared.
    used: HashSet<Place>,
}

pub fn check<'a>(
    subject: &Subject<'a>,
    pic: &PicDescriptor,
    layout: &Layout<'a>,
    report: &mut Report,
) {
    let mut checker = Checker { subject, layout, used: HashSet::new() };
    for reference in &layout.references {
        if let Err(violation) = checker.compare(pic, reference) {
            report.add(reference.place, violation);
        }
    }
    for it in &layout.moves.indirections {
        let verdict = match (it.way, layout.moves.stubs.get(&it.through)) {
            (Way::Variable, _) => Ok(()),
            (Way::Got, _) => checker.compare_entry(it.insn, it.through, it.original, Role::Address),
            (Way::Paravirtual, Some(&Stub::Paravirtual(entry))) => {
                checker.compare_entry(it.insn, entry, it.original, Role::Address)
            }
            (Way::Paravirtual, _) => Err(Violation::WrongTarget),
        };
        if let Err(violation) = verdict {
            report.add(it.place, violation);
        }
    }
    check_nothing_else(subject, pic.got, &checker.used, report);
    check_nothing_else(subject, pic.entries, &layout.moves.entries, report);
    // elfsplit.ko rewrites every word of this section.
    let words = if pic.movement.rerandomize { 1 } else { layout.moves.entries.len() };
    let entries = &subject.output.sections[pic.entries];
    if entries.data.len() != 8 * words || entries.align < 8 {
        report.add(Place::new(pic.entries, 0), Violation::SectionChanged);
    }
}

/// A GOT holds whole words that were compared, and zeros.
fn check_nothing_else(subject: &Subject, got: usize, used: &HashSet<Place>, report: &mut Report) {
    let section = &subject.output.sections[got];
    let mut places = section.relocs.iter().map(|reloc| Place::new(got, reloc.offset));
    let nonzero =
        || section.data.iter().position(|&byte| byte != 0).map(|at| Place::new(got, at as i64));
    if let Some(stray) = places.find(|it| it.offset % 8 != 0 || !used.contains(it)).or_else(nonzero)
    {
        report.add(stray, Violation::BadGotEntry);
    }
}

impl<'a> Checker<'_, 'a> {
    fn compare(&mut self, pic: &PicDescriptor, reference: &Reference<'a>) -> Result<(), Violation> {
        let (&Reference { insn, copy, role, original, actual, .. }, program) =
            (reference, &self.subject.program);
        let piece = program.insns[insn].piece();
        if program.is_alternate_address(insn) {
            let spot = original.place().and_then(|place| program.spot(place));
            let entry = spot.and_then(|spot| self.layout.landing(program, CopyKind::Base, spot));
            let is_right = entry.is_some() && entry == actual.place();
            return if is_right { Ok(()) } else { Err(Violation::BadAlternateAddress) };
        }
        let from = Some((piece, CopyKind::Base));
        let is_moved = copy == CopyKind::Base && self.layout.moves.converted.contains(&piece);
        let to_moved = || {
            let spot = original.place().and_then(|place| program.spot_from(place, Some(piece)));
            spot.is_some_and(|spot| self.layout.moves(program.piece_at(spot)))
        };
        if !is_moved || to_moved() {
            return references::compare(self.subject, self.layout, from, role, original, actual);
        }
        let stub = actual.place().filter(|it| it.section == pic.text);
        let thunk = match original {
            Target::Import(name, 0) => x86::thunk_register(name),
            _ => None,
        };
        match (stub.and_then(|stub| self.layout.moves.stubs.get(&stub)), thunk) {
            (Some(&Stub::Thunk(register)), Some(wanted)) if register == wanted => Ok(()),
            (Some(&Stub::Plt(entry)), None) => self.compare_entry(insn, entry, original, role),
            _ => Err(Violation::WrongTarget),
        }
    }

    fn compare_entry(
        &mut self,
        insn: usize,
        entry: Place,
        original: Target<'a>,
        role: Role,
    ) -> Result<(), Violation> {
        self.used.insert(entry);
        let from = Some((self.subject.program.insns[insn].piece(), CopyKind::Base));
        let actual = self.subject.output.pointer_at(entry).ok_or(Violation::BadGotEntry)?;
        references::compare(self.subject, self.layout, from, role, original, actual).map_err(
            |violation| {
                if violation == Violation::MissingWrapper {
                    violation
                } else {
                    Violation::BadGotEntry
                }
            },
        )
    }
}
