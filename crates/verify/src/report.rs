//! Collects violations, and names their places at the end.

use crate::elf::{Elf, Place};
use crate::{Finding, Location, Side, Violation};

/// The violations so far.
#[derive(Default)]
pub struct Report {
    violations: Vec<(Side, Place, Violation)>,
}

impl Report {
    /// Notes a violation at a place of the rewritten file.
    pub fn add(&mut self, place: Place, violation: Violation) {
        self.violations.push((Side::Rewritten, place, violation));
    }

    /// Notes a violation at a place of the original.
    pub fn add_original(&mut self, place: Place, violation: Violation) {
        self.violations.push((Side::Original, place, violation));
    }

    /// Turns each place into a function or section and an offset.
    pub fn into_findings(self, original: &Elf, output: &Elf) -> Vec<Finding> {
        if self.violations.is_empty() {
            return Vec::new();
        }
        let in_original = Namer::new(original, Side::Original);
        let in_output = Namer::new(output, Side::Rewritten);
        let name = |(side, place, violation)| Finding {
            place: match side {
                Side::Original => in_original.locate(place),
                Side::Rewritten => in_output.locate(place),
            },
            violation,
        };
        self.violations.into_iter().map(name).collect()
    }
}

struct Namer<'a> {
    elf: &'a Elf<'a>,
    side: Side,
    /// Start, size and name, in the order of the starts.
    functions: Vec<(Place, i64, &'a str)>,
}

impl<'a> Namer<'a> {
    fn new(elf: &'a Elf<'a>, side: Side) -> Self {
        let mut functions: Vec<_> = (elf.symbols.iter())
            .filter(|symbol| symbol.is_function())
            .filter_map(|symbol| Some((symbol.place()?, symbol.size, symbol.name)))
            .collect();
        functions.sort_unstable();
        Namer { elf, side, functions }
    }

    fn locate(&self, place: Place) -> Location {
        let before = self.functions.partition_point(|&(start, ..)| start <= place);
        let (name, offset) = match self.functions[..before].last() {
            Some(&(start, size, name)) if place < start.plus(size) => {
                (name, place.offset.wrapping_sub(start.offset))
            }
            _ if place == Place::FILE => ("file", 0),
            _ => (self.elf.sections[place.section].name, place.offset),
        };
        Location { side: self.side, name: name.to_owned(), offset: offset as u64 }
    }
}
