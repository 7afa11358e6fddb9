//! The moving part works at any distance from the rest, however the kernel has patched it.
//!
//! This reads the output alone, so it holds even if the walk were wrong.

use super::KEPT;
use crate::Violation;
use crate::elf::{FieldKind, Place};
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
    for table in Table::all() {
        for entry in subject.output_tables.of(table).iter().filter(|it| it.site.section == pic.text)
        {
            if !KEPT.contains(&table) || !patch_stays_inside(subject, pic, table, entry) {
                report.add(entry.site, Violation::EntryOnMovedCode(table.name()));
            }
        }
    }
}

fn patch_stays_inside(subject: &Subject, pic: &PicDescriptor, table: Table, entry: &Entry) -> bool {
    let output = &subject.output;
    let is_inside = |place: Option<Place>| place.is_some_and(|place| place.section == pic.text);
    match (table, entry.destination(output)) {
        (Table::JumpLabels, target) => is_inside(target),
        (Table::Alternatives, Some(start)) => {
            let end = start.plus(entry.replacement_length());
            let relocs = output.sections[start.section].relocs_in(start.offset, end.offset);
            !entry.is_direct_call()
                && relocs.iter().all(|reloc| {
                    reloc.kind == FieldKind::Relative32 && is_inside(output.target(reloc).place())
                })
        }
        (table, _) => table != Table::Alternatives,
    }
}
