//! ORC describes each original byte as it did, and follows the pushes of inserted code.

use crate::Violation;
use crate::elf::Place;
use crate::orc::Orc;
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::{Layout, Span, Unwind};

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let (old, new) = (&subject.program.orc, &subject.output_orc);
    let wrong = layout.spans.iter().filter_map(|span| first_mismatch(old, new, span));
    // The kernel would apply the last state of a section to whatever it loads next.
    let unterminated = (new.changes.chunk_by(|a, b| a.0.section == b.0.section))
        .filter_map(|section| section.last().filter(|(_, state)| state.is_defined()))
        .map(|&(place, _)| place);
    for place in new.malformed.iter().copied().chain(wrong).chain(unterminated) {
        report.add(place, Violation::OrcMismatch);
    }
}

fn first_mismatch(old: &Orc, new: &Orc, span: &Span) -> Option<Place> {
    let expected = match span.unwind {
        Unwind::Copied(from) => return first_difference(old, from, new, span),
        Unwind::Inserted(like, pushed) => old.state_at(like).pushed(pushed),
        Unwind::Drifting(like) => Some(old.state_at(like)).filter(|it| !it.follows_stack_pointer()),
        Unwind::Unknown => return None,
    };
    let (first, changes) = new.states(span.start, span.length);
    let mut states = [(span.start, first)].into_iter().chain(changes.iter().copied());
    states.find(|&(_, state)| Some(state) != expected).map(|(place, _)| place)
}

/// Compares the two tables wherever either of them changes.
fn first_difference(old: &Orc, from: Place, new: &Orc, span: &Span) -> Option<Place> {
    let (mut was, old_changes) = old.states(from, span.length);
    let (mut is, new_changes) = new.states(span.start, span.length);
    let mut old_changes = (old_changes.iter())
        .map(|&(place, state)| (span.start.plus(place.offset - from.offset), state))
        .peekable();
    let mut new_changes = new_changes.iter().copied().peekable();
    let mut place = span.start;
    while was == is {
        let next = [old_changes.peek(), new_changes.peek()];
        place = next.into_iter().flatten().map(|&(place, _)| place).min()?;
        was = old_changes.next_if(|change| change.0 == place).map_or(was, |change| change.1);
        is = new_changes.next_if(|change| change.0 == place).map_or(is, |change| change.1);
    }
    Some(place)
}
