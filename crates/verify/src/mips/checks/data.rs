//! Data keeps its bytes, and its pointers to code lead to the base copy.

use super::references::compare;
use crate::checks::data::{BUILD_ID, check_build_id};
use crate::checks::imports::{MODINFO, VERSIONS};
use crate::elf::{Place, Section};
use crate::mips::subject::Subject;
use crate::mips::tables::Table;
use crate::mips::walk::{CopyKind, Layout, Role};
use crate::report::Report;
use crate::{Form, Violation};

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Subject { program, output, .. } = subject;
    let changed = subject.form == Form::Got
        || subject.probe_table.is_some()
        || layout.alternates.iter().any(Option::is_some);
    let with_imports = [MODINFO, VERSIONS].map(|name| program.elf.find(name));
    for (index, old) in program.elf.sections.iter().enumerate() {
        let Some(start) = subject.unmoved(Place::new(index, 0)) else { continue };
        if old.is_code() || Table::named(old.name).is_some() {
            continue;
        }
        let new = &output.sections[start.section];
        match old.name {
            _ if with_imports.contains(&Some(index)) => {}
            BUILD_ID => check_build_id(old, new, changed, start, report),
            _ if (old.size, old.data.len()) != (new.size, new.data.len()) => {
                report.add(start, Violation::SectionChanged);
            }
            _ => {
                if let Some(offset) = difference_outside_fields(old, new) {
                    report.add(start.plus(offset), Violation::DataChanged);
                }
            }
        }
        let offsets = |section: &Section, nth: usize| section.relocs.get(nth).map(|it| it.offset);
        let count = old.relocs.len().max(new.relocs.len());
        if let Some(nth) = (0..count).find(|&nth| offsets(old, nth) != offsets(new, nth)) {
            let first = offsets(old, nth).into_iter().chain(offsets(new, nth)).min();
            report.add(start.plus(first.unwrap_or(0)), Violation::DataChanged);
            continue;
        }
        for (was, is) in old.relocs.iter().zip(&new.relocs) {
            let table = program.jump_table_at(Place::new(index, was.offset));
            let from = table.map(|table| (table.function, CopyKind::Base));
            let role = if table.is_some() { Role::Branch } else { Role::Address };
            let (original, actual) = (program.elf.target(was), output.target(is));
            if let Err(violation) = compare(subject, layout, from, role, original, actual) {
                report.add(start.plus(is.offset), violation);
            }
        }
    }
}

/// Fields hold addends, which change with their targets.
fn difference_outside_fields(old: &Section, new: &Section) -> Option<i64> {
    if old.data == new.data {
        return None;
    }
    (0..old.end())
        .filter(|&offset| old.data[offset as usize] != new.data[offset as usize])
        .find(|&offset| old.relocs_in(offset - 3, offset + 1).is_empty())
}
