//! What the source tells objtool follows its instruction, and before objtool has run, both copies.

use crate::Violation;
use crate::elf::{Place, Reloc};
use crate::original::{Program, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::{CopyKind, Layout};

/// The sections, after `.discard.`, that are lists of places and nothing else.
const LISTS: [&str; 9] = [
    "func_stack_frame_non_standard",
    "ibt_endbr_noseal",
    "ignore_alts",
    "instr_begin",
    "instr_end",
    "noendbr",
    "reachable",
    "retpoline_safe",
    "unreachable",
];

/// Whether a section of the original is such a list.
pub fn is_list(subject: &Subject, index: usize) -> bool {
    let elf = &subject.program.elf;
    let section = &elf.sections[index];
    section.name.strip_prefix(".discard.").is_some_and(|kind| LISTS.contains(&kind))
        && section.relocs.iter().all(|field| spot(&subject.program, field).is_some())
}

/// Compares a list with its section in the output.
pub fn check(subject: &Subject, layout: &Layout, old: usize, new: usize, report: &mut Report) {
    let Subject { program, output, .. } = subject;
    let (old, section) = (&program.elf.sections[old], &output.sections[new]);
    let landing = |field, copy| layout.landing(program, copy, spot(program, field)?);
    let mut expected: Vec<_> =
        old.relocs.iter().map(|it| (it.offset, it.kind, landing(it, CopyKind::Base))).collect();
    let mut end = old.end();
    for field in old.relocs.iter().filter(|_| subject.is_unfinished()) {
        if let Some(twin) = landing(field, CopyKind::Hardened) {
            expected.push((end, field.kind, Some(twin)));
            end += field.kind.width() as i64;
        }
    }
    let actual = section.relocs.iter().map(|it| (it.offset, it.kind, output.target(it).place()));
    if section.end() != end || !section.data.starts_with(old.data) || !actual.eq(expected) {
        report.add(Place::new(new, 0), Violation::DataChanged);
    }
}

/// A place that is both the end of a function and the start of the next one's padding is the end.
fn spot(program: &Program, field: &Reloc) -> Option<Spot> {
    let place = program.elf.target(field).place()?;
    let spot = program.spot(place)?;
    let index = program.piece_at(spot);
    let piece = &program.pieces[index];
    let is_end = piece.start == place
        && piece.entry != place
        && program.pieces[..index].last().is_some_and(|previous| previous.end == place);
    Some(if is_end { Spot::After(index - 1, 0) } else { spot })
}
