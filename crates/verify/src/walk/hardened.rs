//! Walks the hardened copy: each function with its checks, then the fragments that they name.

use super::layout::{CopyKind, Layout};
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::Place;
use crate::original::{PieceKind, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;

pub fn walk<'a>(subject: &Subject<'a>, layout: &mut Layout<'a>, report: &mut Report) {
    let mut walker = Walker { subject, report, tried: vec![false; layout.split.len()] };
    let first_reference = layout.references.len();
    for (index, piece) in subject.program.pieces.iter().enumerate() {
        match layout.hardened_entries[index] {
            Some(entry) => {
                walker.walk(layout, index, entry.plus(piece.start.offset - piece.entry.offset));
            }
            None if layout.split[index] && piece.kind == PieceKind::Cold => layout.complete = false,
            None => {}
        }
    }
    // Fragments have no symbols: the first reference to each says where its copy is.
    let next_reference = walker.follow_references(layout, first_reference);
    walker.follow_alternatives(layout);
    walker.follow_references(layout, next_reference);
}

struct Walker<'w, 'a> {
    subject: &'w Subject<'a>,
    report: &'w mut Report,
    /// For each piece, whether its walk has begun.
    tried: Vec<bool>,
}

impl<'a> Walker<'_, 'a> {
    fn walk(&mut self, layout: &mut Layout<'a>, index: usize, start: Place) {
        self.tried[index] = true;
        // Then copies overlap, and to read them all would take more than linear time.
        if layout.bytes_read > self.subject.output.bytes.len() {
            layout.complete = false;
            return self.report.add(start, Violation::Misplaced);
        }
        Reader::new(self.subject, layout, index, CopyKind::Hardened, start)
            .run(self.report, Reader::read_hardened);
    }

    fn follow_references(&mut self, layout: &mut Layout<'a>, mut next: usize) -> usize {
        while let Some(&reference) = layout.references.get(next) {
            if let (Some(old), Some(new)) = (reference.original.place(), reference.actual.place()) {
                let from = self.subject.program.insns[reference.insn].piece();
                self.walk_fragment(layout, from, old, new);
            }
            next += 1;
        }
        next
    }

    fn follow_alternatives(&mut self, layout: &mut Layout<'a>) {
        let Subject { program, output, .. } = self.subject;
        let mut twins = self.subject.additions(Table::Alternatives);
        for entry in program.tables.of(Table::Alternatives) {
            if let Some(spot) = program.spot(entry.site)
                && let Some(site) = layout.site(program, CopyKind::Hardened, spot)
                && let Some(new) = twins.claim(site).and_then(|twin| twin.destination(output))
                && let Some(old) = entry.destination(&program.elf)
                && entry.replacement_length() != 0
            {
                self.walk_fragment(layout, program.piece_at(spot), old, new);
            }
        }
    }

    /// Walks the fragment that holds `old`, given that its copy holds `new`.
    fn walk_fragment(&mut self, layout: &mut Layout<'a>, from: usize, old: Place, new: Place) {
        let program = &self.subject.program;
        // Most references lead to data, and this is cheaper than to look for their spot.
        if !program.elf.sections[old.section].name.starts_with(".altinstr_") {
            return;
        }
        let Some(Spot::In(insn, _)) = program.spot_from(old, Some(from)) else { return };
        let (index, piece) = (program.insns[insn].piece(), program.piece_of(insn));
        if piece.kind == PieceKind::Fragment
            && layout.split[index]
            && !self.tried[index]
            && self.subject.pairing.sections[old.section] == Some(new.section)
            && new.offset >= program.elf.sections[old.section].end()
        {
            self.walk(layout, index, new.plus(piece.start.offset - old.offset));
        }
    }
}

impl Reader<'_, '_> {
    fn read_hardened(&mut self) -> Step<Place> {
        let is_function = self.piece.kind == PieceKind::Function;
        let (body, traced) = self.program.body_of(self.piece);
        let first_probe = self.layout.stack_probes.len();
        // The entry check covers the instructions of the prologue.
        let mut prologue = body..body;
        for insn in self.piece.insns.clone() {
            let before = self.here;
            if is_function && insn == body {
                prologue.end = self.take_entry_check(body, traced)?;
            }
            let landing = if insn == self.piece.entry_insn { before } else { self.here };
            if !prologue.contains(&insn) {
                self.take_stack_check(insn)?;
            }
            self.copy_checked_branch(insn, landing)?;
            self.take_clearing(insn)?;
        }
        if is_function && body == self.piece.insns.end {
            return Err(Violation::MustBeLeftAlone("it has no instruction after its entry"));
        }
        let code_end = self.here;
        self.take_stubs(first_probe)?;
        Ok(code_end)
    }
}
