//! No word was read twice, the rest is padding, and the words before split functions are right.

use std::ops::Range;

use crate::Violation;
use crate::elf::{FieldKind, Target};
use crate::mips::decode::{is_break, is_trap};
use crate::mips::encode::{RA, bit};
use crate::mips::original::{PieceKind, Program, mark};
use crate::mips::subject::Subject;
use crate::mips::walk::Layout;
use crate::report::Report;

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let text = &subject.text;
    let mut read: Vec<Range<usize>> = layout.routines.iter().flatten().cloned().collect();
    let placed = layout.base.pieces.iter().chain(&layout.hardened.pieces).flatten();
    read.extend(placed.map(|piece| piece.start..piece.end));
    let labels = check_prefixes(subject, layout, &mut read, report);
    // The descriptor's bounds end at the first routine, and must hold every copy.
    let first_routine = layout.routines.iter().flatten().map(|words| words.start).min();
    for start in
        layout.alternates.iter().flatten().filter(|&&it| first_routine.is_some_and(|end| it > end))
    {
        report.add(text.place(*start), Violation::Misplaced);
    }
    for got in layout.gots.values() {
        read.push(got.clone());
        if let Some(unused) = got.clone().find(|word| !layout.used_entries.contains(word)) {
            report.add(text.place(unused), Violation::BadGotEntry);
        }
    }
    // The word after each section is none of the file's.
    read.extend(text.sections.iter().map(|(_, words)| words.end..words.end + 1));
    read.sort_unstable_by_key(|words| (words.start, words.end));
    let mut free = 0;
    for words in read {
        let is_stray = |&word: &usize| {
            text.field(word).is_some() || text.words[word] != 0 && !is_break(text.words[word])
        };
        if words.start < free {
            report.add(text.place(words.start), Violation::Misplaced);
        } else if let Some(stray) = (free..words.start).find(is_stray) {
            report.add(text.place(stray), Violation::StrayCode);
        }
        free = free.max(words.end);
    }
    if subject.is_split() {
        let mut all = (0..text.words.len()).filter(|&word| text.words[word] == subject.label);
        if let Some(word) = all.find(|word| labels.binary_search(word).is_err()) {
            report.add(text.place(word), Violation::LabelNotUnique);
        }
    }
    check_neighbours(subject, layout, report);
}

/// Adds the labels and alternate addresses to `read`, and returns the labels in order.
fn check_prefixes(
    subject: &Subject,
    layout: &Layout,
    read: &mut Vec<Range<usize>>,
    report: &mut Report,
) -> Vec<usize> {
    let (text, mut labels) = (&subject.text, Vec::new());
    for (base, &entry) in layout.base.pieces.iter().zip(&layout.alternates) {
        let Some((base, entry)) = base.zip(entry) else { continue };
        let (label, alternate) = (entry.saturating_sub(2), entry.saturating_sub(1));
        read.extend([base.start - 1..base.start, label..entry]);
        labels.push(label);
        if entry < 2 || text.words[label] != subject.label || text.field(label).is_some() {
            report.add(text.place(label), Violation::BadLabel);
        }
        let pointer = (FieldKind::Absolute32, Target::Defined(text.place(entry), None));
        for word in [base.start - 1, alternate] {
            if text.field(word).map(|field| (field.kind, field.target)) != Some(pointer) {
                report.add(text.place(word), Violation::BadAlternateAddress);
            }
        }
    }
    labels.sort_unstable();
    labels
}

/// Pieces keep their order, and one that runs into the next stays glued to it.
fn check_neighbours(subject: &Subject, layout: &Layout, report: &mut Report) {
    let (program, text) = (&subject.program, &subject.text);
    for (index, pair) in program.pieces.windows(2).enumerate() {
        let [Some(first), Some(second)] = layout.base.pieces[index..index + 2] else { continue };
        let [one, other] = [0, 1].map(|it| program.text.place(pair[it].words.start).section);
        if one != other {
            continue;
        }
        let between = first.body_end..second.start;
        let is_glued = between.len() == pair[1].words.start - pair[0].words.end
            && between.into_iter().all(|word| text.words[word] == 0);
        if second.start < first.start {
            report.add(text.place(second.start), Violation::Misplaced);
        } else if runs_on(program, index) && (layout.is_split(index) || layout.is_split(index + 1))
        {
            let violation = Violation::MustBeLeftAlone("it runs into the next piece");
            report.add(text.place(first.start), violation);
        } else if runs_on(program, index) && !is_glued {
            report.add(text.place(second.start), Violation::Misplaced);
        }
    }
}

/// A function may end in a call that does not return. So may the first half of one that was cut
/// in two, and so a start that is only claimed needs another witness: a reference, or that it
/// reads `$ra`, which after a call would lead back to the same place, or that the original
/// gives the size of the function before it.
pub fn runs_on(program: &Program, index: usize) -> bool {
    let Some([piece, next]) = program.pieces.get(index..index + 2) else { return false };
    let is_code = |&word: &usize| program.text.words[word] != 0;
    let last = piece.words.clone().rfind(is_code).unwrap_or(piece.words.start);
    let last = last - usize::from(program.is(last, mark::SLOT));
    let is_doubtful = next.kind == PieceKind::Function
        && !next.is_attested
        && piece.names.iter().all(|name| name.is_claimed || name.size == 0)
        && program.live_before(next.words.start) & bit(RA) == 0
        && next.names.iter().all(|name| name.is_claimed);
    let goes_on = match program.insns[last].transfer {
        Some(transfer) if transfer.always && transfer.links => is_doubtful,
        Some(transfer) => !transfer.always,
        None => !is_trap(program.text.words[last]) || is_doubtful,
    };
    goes_on && program.is(last, mark::REACHED) && !piece.is_data
}
