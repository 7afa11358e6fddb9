//! The file has the original's sections and those that the format adds, and declares its imports.

use std::collections::HashSet;

use goblin::elf::section_header::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE, SHT_PROGBITS};
use goblin::elf::sym::STB_GLOBAL;

use crate::checks::imports::{MODINFO, VERSIONS, check_modinfo, check_versions};
use crate::checks::sections::{check_signature, is_compatible};
use crate::elf::{Place, Section, Symbol};
use crate::mips::subject::{GOT_MARK, PROBE_TEXT, Subject};
use crate::mips::tables::Table;
use crate::mips::walk::{BOUND, Routine};
use crate::report::Report;
use crate::{Form, Violation, descriptor, probe_table};

pub fn check(subject: &Subject, report: &mut Report) {
    let (original, output) = (&subject.program.elf, &subject.output);
    let mut explained = vec![false; output.sections.len()];
    for (index, old) in original.sections.iter().enumerate().filter(|(_, it)| it.has_contents()) {
        match subject.pairing.sections[index] {
            Some(new) => {
                explained[new] = subject.form == Form::Relifted || !old.is_dropped();
                if !is_compatible(old, &output.sections[new]) {
                    report.add(Place::new(new, 0), Violation::SectionChanged);
                }
            }
            None if old.is_dropped() => {}
            None => report.add_original(Place::new(index, 0), Violation::MissingSection),
        }
    }
    let mut names = HashSet::new();
    for (index, section) in output.sections.iter().enumerate().filter(|(_, it)| it.has_contents()) {
        let is_first = names.insert(section.name);
        match added_flags(subject, section.name).filter(|_| is_first) {
            _ if explained[index] => {}
            Some(flags) if is_sound(section, flags) => {}
            Some(_) => report.add(Place::new(index, 0), Violation::SectionChanged),
            None => report.add(Place::new(index, 0), Violation::ExtraSection),
        }
    }
    check_signature(original, output, report);

    let pair = |name| {
        let old = original.find(name)?;
        Some((original.sections[old].data, subject.unmoved(Place::new(old, 0))?))
    };
    if let Some((old, start)) = pair(MODINFO) {
        check_modinfo(output, subject.needs_runtime(), old, start, report);
    }
    if let Some((old, start)) = pair(VERSIONS) {
        check_versions(output, |symbol| is_runtime_import(subject, symbol), old, start, report);
    }
}

/// Whether this is an import that the file's form may add.
pub fn is_runtime_import(subject: &Subject, symbol: &Symbol) -> bool {
    symbol.section == 0
        && symbol.binding() == STB_GLOBAL
        && (symbol.name == BOUND && subject.is_split()
            || Routine::ALL
                .iter()
                .any(|it| it.section(subject).is_some() && it.import() == symbol.name))
}

/// A word that is not aligned cannot be run or read.
fn is_sound(section: &Section, flags: u32) -> bool {
    section.kind == SHT_PROGBITS
        && (section.flags == flags.into() || section.name == GOT_MARK && section.flags == 0)
        && (section.align.is_multiple_of(4) || section.name == GOT_MARK || section.size == 0)
}

/// The flags of a section that the file's form may add.
fn added_flags(subject: &Subject, name: &str) -> Option<u32> {
    match name {
        GOT_MARK if subject.form == Form::Got => Some(SHF_ALLOC),
        PROBE_TEXT if subject.probe_table.is_some() => Some(SHF_ALLOC | SHF_EXECINSTR),
        probe_table::SECTION if subject.probe_table.is_some() => Some(SHF_ALLOC | SHF_WRITE),
        _ if !subject.is_split() => None,
        descriptor::HARDENED_TEXT => Some(SHF_ALLOC | SHF_EXECINSTR),
        descriptor::HARDENED_TABLES | descriptor::SECTION => Some(SHF_ALLOC),
        _ => (name == Table::JumpLabels.name()).then_some(SHF_ALLOC | SHF_WRITE),
    }
}
