//! Each copy has its alternate address, and only hardened functions have the label.

use std::collections::HashSet;

use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::PieceKind;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;

/// The bytes of a label or an alternate address.
pub const WORD: i64 = 8;

/// What a word before a function must hold.
pub enum Word {
    Label,
    Alternate(Place),
}

/// The words that the format puts before both copies of each split function.
pub fn words(subject: &Subject, layout: &Layout) -> impl Iterator<Item = (Place, Word)> {
    let split = (subject.program.pieces.iter().enumerate())
        .filter(|(_, piece)| piece.kind == PieceKind::Function && !subject.is_unfinished())
        .filter_map(|(index, _)| layout.base.pieces[index].zip(layout.hardened.pieces[index]));
    let placed = |piece: usize| layout.base.pieces[piece];
    let prologues = || subject.prologues.iter();
    let bases = prologues()
        .flat_map(|it| &it.bases)
        .filter_map(move |(&base, &copy)| placed(base).zip(placed(copy)));
    let copies = prologues().flat_map(|it| &it.copies).filter_map(move |&copy| placed(copy));
    let before_copies = split.clone().map(|(_, copy)| copy).chain(copies).flat_map(|copy| {
        [
            (copy.start.plus(-2 * WORD), Word::Label),
            (copy.start.plus(-WORD), Word::Alternate(copy.entry)),
        ]
    });
    let before_bases = split
        .chain(bases)
        .map(|(base, copy)| (base.start.plus(-WORD), Word::Alternate(copy.entry)));
    before_bases.chain(before_copies)
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let promised = subject.descriptor.as_ref().filter(|it| !it.is_unfinished).map(|it| it.label);
    let Some(label) = promised.or(subject.prologues.as_ref().map(|it| it.label)) else { return };
    let output = &subject.output;
    let mut labels = HashSet::new();
    for (place, word) in words(subject, layout) {
        match word {
            Word::Label => {
                labels.insert(place);
                let section = &output.sections[place.section];
                if !output.bytes_from(place).starts_with(&label)
                    || !section.relocs_in(place.offset, place.offset + WORD).is_empty()
                {
                    report.add(place, Violation::BadLabel);
                }
            }
            Word::Alternate(entry) => {
                if output.pointer_at(place) != Some(Target::Defined(entry, None)) {
                    report.add(place, Violation::BadAlternateAddress);
                }
            }
        }
    }
    for (index, section) in output.sections.iter().enumerate().filter(|(_, it)| it.is_code()) {
        let stray = (section.data.windows(WORD as usize).enumerate())
            .filter(|&(_, window)| window == label)
            .map(|(offset, _)| Place::new(index, offset as i64))
            .find(|place| !labels.contains(place));
        if let Some(place) = stray {
            report.add(place, Violation::LabelNotUnique);
        }
    }
}
