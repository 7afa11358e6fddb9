//! Each table is the original's entries, their twins, and those of inserted code: no more.

use super::references;
use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::isolation::Duty;
use crate::original::{Role, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::{Additions, DESTINATION_FIELD, Entry, Table};
use crate::walk::{CopyKind, Layout};

/// The payload of a probe's entry, after two relocated fields: `EX_TYPE_DEFAULT`.
const PROBE_ENTRY: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0];

pub fn check<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    report_malformed(subject, report);
    for table in Table::all() {
        let mut checker =
            Checker { subject, layout, report, table, added: subject.additions(table) };
        if table == Table::Retpolines && subject.isolation.is_some() {
            let kept =
                |entry: &Entry| (!is_replaced(subject, layout, entry)).then_some(CopyKind::Base);
            checker.check_only_originals(kept);
            continue;
        }
        checker.check_originals(|_| Some(CopyKind::Base));
        checker.check_twins();
        match table {
            Table::JumpLabels => checker.claim_all(layout.gates.iter().flatten()),
            Table::Calls if subject.program.elf.find(table.name()).is_some() => {
                checker.claim_all(layout.inserted_calls.iter());
            }
            Table::Exceptions => checker.check_probes(),
            _ => {}
        }
        for entry in checker.added.unclaimed() {
            checker.report.add(
                entry.place,
                match table {
                    Table::SealedEndbr => Violation::LostEndbr,
                    _ => Violation::ExtraEntry(table.name()),
                },
            );
        }
    }
}

/// Each table is those entries of the original for which `copy_of` gives a copy, in their order.
pub fn check_survivors<'a>(
    subject: &Subject<'a>,
    layout: &Layout<'a>,
    report: &mut Report,
    copy_of: impl Fn(Table, &Entry) -> Option<CopyKind>,
) {
    report_malformed(subject, report);
    for table in Table::all() {
        let mut checker =
            Checker { subject, layout, report, table, added: subject.additions(table) };
        checker.check_only_originals(|entry| copy_of(table, entry));
    }
}

/// Whether an entry is about an indirect branch that a routine of isolation makes in its place.
fn is_replaced(subject: &Subject, layout: &Layout, entry: &Entry) -> bool {
    let program = &subject.program;
    subject.isolation.as_ref().zip(program.insn_at(entry.site)).is_some_and(|(isolation, insn)| {
        matches!(isolation.needs.duties[insn], Duty::IndirectCall | Duty::IndirectJump)
            && !layout.left_alone[program.insns[insn].piece()]
    })
}

fn report_malformed(subject: &Subject, report: &mut Report) {
    for &(table, place) in &subject.output_tables.malformed {
        report.add(place, Violation::WrongInstruction(table.name()));
    }
}

struct Checker<'c, 'a> {
    subject: &'c Subject<'a>,
    layout: &'c Layout<'a>,
    report: &'c mut Report,
    table: Table,
    added: Additions<'c>,
}

impl<'c, 'a> Checker<'c, 'a> {
    /// Gives the entries that follow.
    fn check_originals(&mut self, copy_of: impl Fn(&Entry) -> Option<CopyKind>) -> &'c [Entry] {
        let mut copies = self.subject.output_tables.of(self.table).iter();
        for entry in self.subject.program.tables.of(self.table) {
            let Some(kind) = copy_of(entry) else { continue };
            match copies.next() {
                Some(copy) => self.compare(entry, copy, kind),
                None => self.missing_for(entry),
            }
        }
        copies.as_slice()
    }

    fn check_only_originals(&mut self, copy_of: impl Fn(&Entry) -> Option<CopyKind>) {
        for entry in self.check_originals(copy_of) {
            self.report.add(entry.place, Violation::ExtraEntry(self.table.name()));
        }
    }

    fn check_twins(&mut self) {
        let program = &self.subject.program;
        let mut previous = Place::FILE;
        for entry in program.tables.of(self.table) {
            let is_split = |&spot: &Spot| self.layout.split[program.piece_at(spot)];
            let Some(spot) = program.spot(entry.site).filter(is_split) else { continue };
            let Some(site) = self.site(spot, CopyKind::Hardened) else {
                self.missing_for(entry);
                continue;
            };
            let Some(twin) = self.claim(site) else { continue };
            // The kernel applies alternatives in the order of the table.
            if twin.place < previous {
                self.report.add(twin.place, Violation::EntryChanged(self.table.name()));
            }
            previous = twin.place;
            self.compare(entry, twin, CopyKind::Hardened);
        }
    }

    fn missing_for(&mut self, entry: &Entry) {
        self.report.add_original(entry.site, Violation::MissingEntry(self.table.name()));
    }

    fn claim(&mut self, site: Place) -> Option<&'c Entry> {
        let entry = self.added.claim(site);
        if entry.is_none() {
            self.report.add(site, Violation::MissingEntry(self.table.name()));
        }
        entry
    }

    /// Claims the entries of inserted instructions, which have no payload.
    fn claim_all<'p>(&mut self, sites: impl Iterator<Item = &'p Place>) {
        for &site in sites {
            if let Some(entry) = self.claim(site)
                && entry.field(&self.subject.output, 0, FieldKind::Relative32).is_none()
            {
                self.report.add(entry.place, Violation::EntryChanged(self.table.name()));
            }
        }
    }

    fn site(&self, spot: Spot, copy: CopyKind) -> Option<Place> {
        match self.table {
            Table::KprobeBlacklist => self.layout.landing(&self.subject.program, copy, spot),
            _ => self.layout.site(&self.subject.program, copy, spot),
        }
    }

    fn compare(&mut self, old: &Entry, new: &Entry, copy: CopyKind) {
        let spot = self.subject.program.spot(old.site);
        let verdict = (spot.ok_or(Violation::WrongTarget))
            .and_then(|spot| self.compare_fields(old, new, spot, copy));
        match verdict {
            Ok(()) => {}
            Err(Violation::WrongTarget) => {
                self.report.add(new.place, Violation::EntryChanged(self.table.name()));
            }
            Err(violation) => self.report.add(new.site, violation),
        }
    }

    fn compare_fields(
        &self,
        old: &Entry,
        new: &Entry,
        spot: Spot,
        copy: CopyKind,
    ) -> Result<(), Violation> {
        let Subject { program, output, .. } = self.subject;
        let (old_relocs, new_relocs) = (old.relocs(&program.elf), new.relocs(output));
        if old.bytes != new.bytes
            || old_relocs.len() != new_relocs.len()
            || self.site(spot, copy) != Some(new.site)
        {
            return Err(Violation::WrongTarget);
        }
        for (old_reloc, new_reloc) in old_relocs.iter().zip(new_relocs) {
            let field = old_reloc.offset - old.place.offset;
            if new_reloc.offset - new.place.offset != field || old_reloc.kind != new_reloc.kind {
                return Err(Violation::WrongTarget);
            }
            let (was, is) = (program.elf.target(old_reloc), output.target(new_reloc));
            match field {
                0 => {}
                DESTINATION_FIELD if self.table.has_destination() => {
                    self.compare_destination(old, (program.piece_at(spot), copy), was, is)?;
                }
                _ => references::compare(self.subject, self.layout, None, Role::Address, was, is)?,
            }
        }
        self.compare_lengths(old, copy)
    }

    fn compare_destination(
        &self,
        old: &Entry,
        from: (usize, CopyKind),
        was: Target<'a>,
        is: Target<'a>,
    ) -> Result<(), Violation> {
        let (Some(was), Some(is)) = (was.place(), is.place()) else {
            return if was == is { Ok(()) } else { Err(Violation::WrongTarget) };
        };
        // The kernel reads nothing from an empty replacement.
        if self.table == Table::Alternatives && old.replacement_length() == 0 {
            let section = &self.subject.output.sections[is.section];
            let inside = section.is_code() && (0..=section.end()).contains(&is.offset);
            return if inside { Ok(()) } else { Err(Violation::WrongTarget) };
        }
        let (was, is) = (Target::Defined(was, None), Target::Defined(is, None));
        references::compare(self.subject, self.layout, Some(from), Role::Branch, was, is)
    }

    /// The kernel copies and overwrites by length, so nothing may be inserted or grow there.
    fn compare_lengths(&self, old: &Entry, copy: CopyKind) -> Result<(), Violation> {
        let replacement = || old.destination(&self.subject.program.elf);
        let kept = match self.table {
            Table::Paravirt => self.is_rigid(old.site, old.patched_length(), copy),
            Table::Alternatives => {
                self.is_rigid(old.site, old.patched_length(), copy)
                    && replacement()
                        .is_some_and(|at| self.is_rigid(at, old.replacement_length(), copy))
            }
            _ => true,
        };
        if kept { Ok(()) } else { Err(Violation::PatchSiteLength(self.table.name())) }
    }

    fn is_rigid(&self, start: Place, length: i64, copy: CopyKind) -> bool {
        let program = &self.subject.program;
        let mut end = None;
        program.stretch(start, length).all(|insn| {
            let placed = self.layout.map(copy).insns[insn];
            end.replace(placed.end).is_none_or(|end| end == placed.start)
                && i64::from(placed.end - placed.start) == program.insns[insn].length()
        })
    }

    /// Each probe faults to a stub of its piece, where the unwinder sees the probe's frame.
    fn check_probes(&mut self) {
        let Subject { output, output_orc, .. } = self.subject;
        for probe in &self.layout.stack_probes {
            let Some(entry) = self.claim(probe.place) else { continue };
            let stub = entry.destination(output).filter(|stub| {
                probe.stubs.contains(stub)
                    && (stub.offset - probe.stubs.start.offset) % self.subject.probe_stub_bytes()
                        == 0
                    && entry.bytes.starts_with(&PROBE_ENTRY)
                    && entry.relocs(output).len() == 2
                    && entry.field(output, 0, FieldKind::Relative32).is_some()
            });
            let Some(stub) = stub else {
                self.report.add(entry.place, Violation::EntryChanged(self.table.name()));
                continue;
            };
            let (state, changes) = output_orc.states(stub, self.subject.probe_stub_bytes());
            if state != output_orc.state_at(probe.place) || changes.iter().any(|it| it.1 != state) {
                self.report.add(stub, Violation::OrcMismatch);
            }
        }
    }
}
