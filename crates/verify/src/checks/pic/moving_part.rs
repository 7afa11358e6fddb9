//! The moving part works at any distance from the rest, however the kernel has patched it.
//!
//! This reads the output alone, so it holds even if the walk were wrong.

use super::KEPT;
use crate::Violation;
use crate::elf::{Elf, FieldKind, Place, Reloc};
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::{Entry, Table};

const PAGE: u64 = 4096;

pub fn check(subject: &Subject, pic: &PicDescriptor, report: &mut Report) {
    let output = &subject.output;
    for index in pic.moving_sections() {
        let section = &output.sections[index];
        if section.align != PAGE || !section.size.is_multiple_of(PAGE) {
            report.add(Place::new(index, 0), Violation::SectionChanged);
        }
    }
    if let Some(key) = pic.key {
        let section = &output.sections[key];
        if section.data != [0; PAGE as usize] || !section.relocs.is_empty() {
            report.add(Place::new(key, 0), Violation::DataChanged);
        }
    }
    for reloc in &output.sections[pic.text].relocs {
        let stays = output.target(reloc).place().is_some_and(|to| pic.is_moving(to));
        if reloc.kind != FieldKind::Relative32 || !stays {
            report.add(Place::new(pic.text, reloc.offset), Violation::NotPositionIndependent);
        }
    }
    check_fixed_alternatives(subject, pic, report);
    for table in Table::all() {
        for entry in subject.output_tables.of(table).iter().filter(|it| it.site.section == pic.text)
        {
            if !KEPT.contains(&table) || !patch_stays_inside(subject, pic, table, entry) {
                report.add(entry.site, Violation::EntryOnMovedCode(table.name()));
            }
        }
    }
}

/// A replacement that was converted must not be copied into code that stays.
fn check_fixed_alternatives(subject: &Subject, pic: &PicDescriptor, report: &mut Report) {
    let output = &subject.output;
    for entry in subject.output_tables.of(Table::Alternatives) {
        let leads_in =
            |reloc: &Reloc| output.target(reloc).place().is_some_and(|to| pic.is_moving(to));
        if entry.site.section != pic.text && replacement(output, entry).iter().any(leads_in) {
            report.add(entry.site, Violation::WrapperBypassed);
        }
    }
}

/// The relocations in an alternative's replacement.
fn replacement<'e>(output: &'e Elf, entry: &Entry) -> &'e [Reloc] {
    entry.destination(output).map_or(&[], |start| {
        let end = start.plus(entry.replacement_length());
        output.sections[start.section].relocs_in(start.offset, end.offset)
    })
}

fn patch_stays_inside(subject: &Subject, pic: &PicDescriptor, table: Table, entry: &Entry) -> bool {
    let output = &subject.output;
    let is_inside = |place: Option<Place>| place.is_some_and(|place| place.section == pic.text);
    match table {
        Table::JumpLabels => is_inside(entry.destination(output)),
        Table::Alternatives => {
            !entry.is_direct_call()
                && replacement(output, entry).iter().all(|reloc| {
                    reloc.kind == FieldKind::Relative32 && is_inside(output.target(reloc).place())
                })
        }
        _ => true,
    }
}
