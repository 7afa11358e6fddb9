//! Every executable byte is explained exactly once, or is `int3`.

use super::labels;
use crate::Violation;
use crate::elf::Place;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;
use crate::x86::INT3;

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let mut claims: Vec<_> = layout.spans.iter().map(|span| (span.start, span.length)).collect();
    claims.extend(labels::words(subject, layout).map(|(place, _)| (place, labels::WORD)));
    let sections = subject.output.sections.iter().enumerate();
    let ends = sections.filter(|(_, section)| section.is_code());
    claims.extend(ends.map(|(index, section)| (Place::new(index, section.end()), 0)));
    claims.sort();

    let mut originals = vec![None; subject.output.sections.len()];
    for (old, &new) in subject.pairing.sections.iter().enumerate() {
        if let Some(new) = new {
            originals[new] = Some(old);
        }
    }
    let mut free = Place::FILE;
    for (start, length) in claims {
        if start.section != free.section {
            free = Place::new(start.section, 0);
        }
        if start < free {
            report.add(start, Violation::Misplaced);
        } else if let Some(stray) = first_stray(subject, free, start, originals[start.section]) {
            report.add(stray, Violation::StrayCode);
        }
        free = free.max(start.plus(length));
    }
}

/// The first place in `start..end` that holds neither `int3` nor the original's own padding.
fn first_stray(
    subject: &Subject,
    start: Place,
    end: Place,
    original: Option<usize>,
) -> Option<Place> {
    if start == end {
        return None;
    }
    let section = &subject.output.sections[start.section];
    if let Some(reloc) = section.relocs_in(start.offset, end.offset).first() {
        return Some(Place::new(start.section, reloc.offset));
    }
    let length = (end.offset - start.offset) as usize;
    let bytes = subject.output.bytes_from(start).get(..length)?;
    let stray = bytes.iter().position(|&byte| byte != INT3)?;
    let program = &subject.program;
    let is_old_padding = original.is_some_and(|section| {
        let old = Place::new(section, start.offset);
        program.elf.bytes_from(old).starts_with(bytes)
            && (0..length as i64).all(|byte| program.insn_at(old.plus(byte)).is_none())
    });
    (!is_old_padding).then(|| start.plus(stray as i64))
}
