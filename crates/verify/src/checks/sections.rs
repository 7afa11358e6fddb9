//! The file has the original's sections and those that the format adds, and the loader takes it.

use std::collections::HashSet;

use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_GROUP, SHF_WRITE, SHT_PROGBITS};

use super::linking;
use crate::elf::{Elf, Place, Section};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::{Violation, descriptor, exports, isolation, pic_descriptor, probe_table};

const SIGNATURE_END: &[u8] = b"~Module signature appended~\n";
/// Enough of the end of a signed file to hold a part of the signature itself.
const SIGNATURE_TAIL: usize = 104;

pub fn check(subject: &Subject, report: &mut Report) {
    let (original, output) = (&subject.program.elf, &subject.output);
    let tables: Vec<_> =
        Table::all().map(Table::name).filter(|it| output.find(it).is_some()).collect();
    let mut explained = vec![false; output.sections.len()];
    for (index, old) in original.sections.iter().enumerate().filter(|(_, it)| it.has_contents()) {
        match subject.pairing.sections[index] {
            Some(new) => {
                explained[new] = !(subject.needs_runtime() && old.is_dropped());
                if !is_compatible(old, &output.sections[new]) {
                    report.add(Place::new(new, 0), Violation::SectionChanged);
                }
            }
            // An object may have several sections of one table. Their entries are checked as one.
            None if tables.contains(&old.name) => {}
            None if old.is_dropped() => {}
            // Isolation may take all its entries. The check of tables finds any that is missed.
            None if subject.isolation.is_some() && old.name == Table::Retpolines.name() => {}
            None => report.add_original(Place::new(index, 0), Violation::MissingSection),
        }
    }

    let groups: HashSet<_> =
        (0..original.sections.len()).map(|it| original.discardable_with(it)).collect();
    let mut names = HashSet::new();
    for (index, section) in output.sections.iter().enumerate().filter(|(_, it)| it.has_contents()) {
        let is_first = names.insert((section.name, section.group));
        let in_group = if section.group.is_some() { SHF_GROUP } else { 0 };
        let flags =
            added_flags(subject, section).filter(|_| is_first && groups.contains(&section.group));
        match flags.map(|flags| flags | in_group) {
            _ if explained[index] => {}
            Some(flags) if section.flags == flags.into() && section.kind == SHT_PROGBITS => {}
            Some(_) => report.add(Place::new(index, 0), Violation::SectionChanged),
            None => report.add(Place::new(index, 0), Violation::ExtraSection),
        }
        if section.has_loose_relocs && !section.is_dropped() {
            report.add(Place::new(index, 0), Violation::WrongGroup);
        }
        check_fields(index, section, report);
    }

    check_signature(original, output, report);
}

pub fn check_signature(original: &Elf, output: &Elf, report: &mut Report) {
    if output.bytes.ends_with(SIGNATURE_END)
        && output.bytes.last_chunk::<SIGNATURE_TAIL>() == original.bytes.last_chunk()
        && output.bytes != original.bytes
    {
        report.add(Place::FILE, Violation::StaleIdentity("signature"));
    }
}

pub fn is_compatible(old: &Section, new: &Section) -> bool {
    old.kind == new.kind
        && old.flags == new.flags
        && (old.align == new.align || new.align.is_power_of_two() && new.align > old.align)
}

/// The flags of a section that the file's form may add.
fn added_flags(subject: &Subject, section: &Section) -> Option<u32> {
    let name = section.name;
    let is_free = section.group.is_none();
    match name {
        _ if subject.pic.is_some() => {
            pic_descriptor::SECTIONS.iter().find(|&&(known, _)| known == name).map(|it| it.1)
        }
        probe_table::SECTION if subject.probe_table.is_some() => Some(SHF_ALLOC | SHF_WRITE),
        isolation::SECTION if subject.isolation.is_some() => Some(SHF_ALLOC),
        isolation::STATE if subject.isolation.is_some() => Some(SHF_ALLOC | SHF_WRITE),
        isolation::STUBS if subject.isolation.is_some() => Some(SHF_ALLOC | SHF_EXECINSTR),
        _ if subject.descriptor.is_none() => None,
        linking::STUBS if is_free && subject.stubs.section.is_some() => {
            Some(SHF_ALLOC | SHF_EXECINSTR)
        }
        _ if is_free && subject.exports.is_some() && exports::is_table(name) => {
            (name.contains('+') && !subject.output.is_module).then_some(SHF_ALLOC)
        }
        descriptor::HARDENED_TEXT => Some(SHF_ALLOC | SHF_EXECINSTR),
        descriptor::HARDENED_TABLES | descriptor::SECTION => Some(SHF_ALLOC),
        _ => match Table::named(name)? {
            Table::JumpLabels => Some(SHF_ALLOC | SHF_WRITE),
            Table::Exceptions => Some(SHF_ALLOC),
            _ => None,
        },
    }
}

fn check_fields(index: usize, section: &Section, report: &mut Report) {
    for reloc in &section.relocs {
        if section.data[reloc.offset as usize..reloc.end() as usize].iter().any(|&byte| byte != 0) {
            report.add(Place::new(index, reloc.offset), Violation::RelocatedFieldNotZero);
        }
    }
}
