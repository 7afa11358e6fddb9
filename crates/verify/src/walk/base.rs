//! Walks the base copy: every piece of every code section, in order.

use super::gate::Gate;
use super::layout::{CopyKind, Layout};
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::Place;
use crate::original::{Piece, PieceKind};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::x86;

pub fn walk<'a>(subject: &Subject<'a>, layout: &mut Layout<'a>, report: &mut Report) {
    let gates = Gate::all(subject);
    let pieces = &subject.program.pieces;
    // The end of the last piece's copy, unless its walk failed.
    let mut free = None;
    for (index, piece) in pieces.iter().enumerate() {
        let Some(section) = subject.pairing.sections[piece.start.section] else {
            layout.complete = false;
            continue;
        };
        let previous = pieces[..index].last().filter(|it| it.start.section == piece.start.section);
        if previous.is_none() {
            free = Some(Place::new(section, 0));
        }
        let glued = previous.is_some_and(|previous| previous.runs_on);
        let Some(start) = locate(subject, piece, free, glued) else {
            if let Some(&symbol) = piece.symbols.first() {
                let name = subject.program.elf.symbols[symbol].name.to_owned();
                report.add_original(piece.entry, Violation::BadSymbol(name));
            }
            (layout.complete, free) = (false, None);
            continue;
        };
        if start.offset < piece.start.offset
            || free.is_some_and(|free| start < free || glued && start != free)
        {
            // To read on could mean to read the same bytes again and again.
            report.add(start, Violation::Misplaced);
            layout.complete = false;
            continue;
        }
        let has_gate = layout.split[index] && piece.kind == PieceKind::Function;
        let gates = if has_gate { &gates[..] } else { &[] };
        free =
            Reader::new(subject, layout, index, CopyKind::Base, start).run(
                report,
                |reader| match (&subject.probe_table, &subject.isolation) {
                    (Some(table), _) => reader.read_instrumented(table),
                    (_, Some(isolation)) => reader.read_isolated(isolation),
                    _ => reader.read_base(gates),
                },
            );
    }
}

/// Where the copy of a piece starts, given the first `free` place of its section.
fn locate(subject: &Subject, piece: &Piece, free: Option<Place>, glued: bool) -> Option<Place> {
    if let Some(&symbol) = piece.symbols.first() {
        return Some(subject.moved_symbol(symbol)?.plus(piece.start.offset - piece.entry.offset));
    }
    let free = free?;
    if glued || piece.kind == PieceKind::Fragment {
        return Some(free);
    }
    let align = subject.program.elf.sections[piece.start.section].align;
    let shift =
        ((free.offset - piece.start.offset).max(0) as u64).checked_next_multiple_of(align)?;
    Some(Place::new(free.section, piece.start.offset).plus(u32::try_from(shift).ok()?.into()))
}

impl Reader<'_, '_> {
    /// Reads the piece, and its gate if that is among `gates`.
    pub(super) fn read_base(&mut self, gates: &[Gate]) -> Step<Place> {
        let (body, traced) = self.program.body_of(self.piece);
        let mut gate = None;
        for insn in self.piece.insns.clone() {
            let before = self.here;
            if insn == body {
                gate = self.take_gate_nop(gates, body)?.map(|gate| (gate, self.here));
            }
            let landing = if insn == self.piece.entry_insn { before } else { self.here };
            let lone_nop = insn == body
                && gate.is_none()
                && self.layout.split[self.index]
                && [x86::NOP2, x86::NOP5].iter().any(|nop| self.bytes.starts_with(nop));
            self.copy_instruction(insn, landing).map_err(|violation| {
                if lone_nop { Violation::MissingEntry(Table::JumpLabels.name()) } else { violation }
            })?;
        }
        let code_end = self.here;
        if let Some((gate, resume)) = gate {
            self.take_gate_tail(gate, resume, body, traced).ok_or(Violation::BadGate)?;
        }
        Ok(code_end)
    }
}
