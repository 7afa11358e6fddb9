//! Every executable byte is explained exactly once, or is padding.

use std::collections::HashMap;

use super::{labels, linking};
use crate::Violation;
use crate::elf::Place;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;
use crate::x86::INT3;

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let mut claims: Vec<_> = layout.spans.iter().map(|span| (span.start, span.length)).collect();
    claims.extend(labels::words(subject, layout).map(|(place, _)| (place, labels::WORD)));
    claims.extend(linking::extents(subject));
    let sections = subject.output.sections.iter().enumerate();
    let ends = sections.filter(|(_, section)| section.is_code());
    claims.extend(ends.map(|(index, section)| (Place::new(index, section.end()), 0)));
    claims.sort();

    let paddings = old_paddings(subject, layout);
    let mut free = Place::FILE;
    for (start, length) in claims {
        if start.section != free.section {
            free = Place::new(start.section, 0);
        }
        if start < free {
            report.add(start, Violation::Misplaced);
        } else if let Some(stray) = first_stray(subject, free, start, paddings.get(&free).copied())
        {
            report.add(stray, Violation::StrayCode);
        }
        free = free.max(start.plus(length));
    }
}

/// The original's padding, by the place of the output that it would follow.
fn old_paddings<'a>(subject: &Subject<'a>, layout: &Layout) -> HashMap<Place, &'a [u8]> {
    let program = &subject.program;
    let from = |start: Place| {
        let rest = program.elf.bytes_from(start);
        let next = program.pieces.get(program.pieces.partition_point(|it| it.start < start));
        let next = next.filter(|next| next.start.section == start.section);
        &rest[..next.map_or(rest.len(), |next| (next.start.offset - start.offset) as usize)]
    };
    let leading = (subject.pairing.sections.iter().enumerate())
        .filter(|&(old, _)| program.elf.sections[old].is_code())
        .filter_map(|(old, &new)| Some((Place::new(new?, 0), from(Place::new(old, 0)))));
    let trailing = (program.pieces.iter().zip(&layout.base.pieces))
        .filter_map(|(piece, &placed)| Some((placed?.code_end, from(piece.end))));
    leading.chain(trailing).collect()
}

/// The first place in `start..end` that holds neither `int3` nor the original's `padding`.
fn first_stray(
    subject: &Subject,
    start: Place,
    end: Place,
    padding: Option<&[u8]>,
) -> Option<Place> {
    let section = &subject.output.sections[start.section];
    if let Some(reloc) = section.relocs_in(start.offset, end.offset).first() {
        return Some(Place::new(start.section, reloc.offset));
    }
    let bytes = subject.output.bytes_from(start).get(..(end.offset - start.offset) as usize)?;
    let kept = padding.filter(|padding| bytes.starts_with(padding)).map_or(0, <[u8]>::len);
    let stray = bytes[kept..].iter().position(|&byte| byte != INT3)?;
    Some(start.plus((kept + stray) as i64))
}
