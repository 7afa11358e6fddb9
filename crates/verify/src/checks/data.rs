//! Data keeps its bytes, and its pointers to code lead to the base copy.

use super::{crossings, first_difference, imports, objtool_notes, references};
use crate::elf::{Place, Section};
use crate::original::Role;
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::{CopyKind, Layout};
use crate::{Violation, descriptor, exports, isolation, orc};

pub const BUILD_ID: &str = ".note.gnu.build-id";
/// The note's header, and the name `GNU`.
const BUILD_ID_HEADER: usize = 16;

pub fn check<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    let has_new_descriptors = subject.pic.is_some() || subject.prologues.is_some();
    let changed = layout.split.contains(&true)
        || subject.probe_table.is_some()
        || subject.isolation.is_some()
        || has_new_descriptors;
    let with_imports = [imports::MODINFO, imports::VERSIONS].map(|it| subject.program.elf.find(it));
    for (old_index, old) in subject.program.elf.sections.iter().enumerate() {
        let Some(new_index) = subject.pairing.sections[old_index] else { continue };
        if old.is_code() || Table::named(old.name).is_some() || orc::SECTIONS.contains(&old.name) {
            continue;
        }
        if has_new_descriptors && old.name == descriptor::SECTION
            || subject.exports.is_some() && exports::is_about_exports(old.name)
        {
            continue;
        }
        if subject.pic.is_none() && objtool_notes::is_list(subject, old_index) {
            objtool_notes::check(subject, layout, old_index, new_index, report);
            continue;
        }
        let new = &subject.output.sections[new_index];
        let start = Place::new(new_index, 0);
        match old.name {
            _ if with_imports.contains(&Some(old_index)) => {}
            BUILD_ID => check_build_id(old, new, changed, start, report),
            _ if old.size != new.size => report.add(start, Violation::SectionChanged),
            _ => {
                if let Some(offset) = first_difference(old.data, new.data) {
                    report.add(start.plus(offset), Violation::DataChanged);
                }
            }
        }
        check_pointers(subject, layout, old_index, new_index, report);
    }
}

pub fn check_build_id(
    old: &Section,
    new: &Section,
    changed: bool,
    start: Place,
    report: &mut Report,
) {
    if old.size != new.size || old.data.get(..BUILD_ID_HEADER) != new.data.get(..BUILD_ID_HEADER) {
        report.add(start, Violation::DataChanged);
    } else if changed && old.data == new.data {
        report.add(start, Violation::StaleIdentity("build ID"));
    }
}

fn check_pointers<'a>(
    subject: &Subject<'a>,
    layout: &Layout<'a>,
    old_index: usize,
    new_index: usize,
    report: &mut Report,
) {
    let Subject { program, output, .. } = subject;
    let (old, new) = (&program.elf.sections[old_index].relocs, &output.sections[new_index].relocs);
    for index in 0..old.len().max(new.len()) {
        let pair = old.get(index).zip(new.get(index));
        let Some((was, is)) = pair.filter(|(a, b)| (a.offset, a.kind) == (b.offset, b.kind)) else {
            let first = old.get(index).into_iter().chain(new.get(index)).map(|it| it.offset).min();
            return report.add(Place::new(new_index, first.unwrap_or(0)), Violation::DataChanged);
        };
        let owner = program.jump_tables.slots.get(&Place::new(old_index, was.offset));
        let from = owner.map(|&function| (function, CopyKind::Base));
        let (original, actual) = (program.elf.target(was), output.target(is));
        let mut verdict =
            references::compare(subject, layout, from, Role::Address, original, actual);
        if !isolation::is_kernel_note(&program.elf.sections[old_index]) {
            verdict = crossings::compare_in_data(subject, layout, (original, actual), verdict);
        }
        if let Err(violation) = verdict {
            report.add(Place::new(new_index, is.offset), violation);
        }
    }
}
