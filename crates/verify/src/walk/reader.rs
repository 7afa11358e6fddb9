//! A cursor in the output's code. It moves only over bytes that are what its caller expects.

use super::layout::{CopyKind, Layout, PlacedPiece, Span, Unwind};
use crate::Violation;
use crate::elf::{FieldKind, Place, Reloc, Target};
use crate::original::{Operand, Piece, Program};
use crate::report::Report;
use crate::subject::Subject;
use crate::x86::{self, Flow};

/// The end of one step of the walk. A violation lies at the cursor.
pub type Step<T = ()> = Result<T, Violation>;

/// Reads one copy of one piece.
pub struct Reader<'w, 'a> {
    pub subject: &'w Subject<'a>,
    pub program: &'w Program<'a>,
    pub layout: &'w mut Layout<'a>,
    pub piece: &'w Piece,
    pub index: usize,
    pub copy: CopyKind,
    pub start: Place,
    /// Where the copy starts, without its padding.
    pub entry: Place,
    pub here: Place,
    /// The bytes and the relocations from the cursor on.
    pub bytes: &'a [u8],
    pub relocs: &'w [Reloc],
    /// A buffer, kept to save an allocation per instruction.
    pub operands: Vec<Operand<'a>>,
}

impl<'w, 'a> Reader<'w, 'a> {
    pub fn new(
        subject: &'w Subject<'a>,
        layout: &'w mut Layout<'a>,
        index: usize,
        copy: CopyKind,
        start: Place,
    ) -> Self {
        let relocs = &subject.output.sections[start.section].relocs;
        let piece = &subject.program.pieces[index];
        Reader {
            subject,
            program: &subject.program,
            layout,
            piece,
            index,
            copy,
            start,
            entry: start.plus(piece.entry.offset - piece.start.offset),
            here: start,
            bytes: subject.output.bytes_from(start),
            relocs: &relocs[relocs.partition_point(|reloc| reloc.end() <= start.offset)..],
            operands: Vec::new(),
        }
    }

    /// Reads the piece with `read`, which gives the end of the original's instructions. Gives the
    /// end of the piece, unless there was a violation.
    pub fn run(
        mut self,
        report: &mut Report,
        read: impl FnOnce(&mut Self) -> Step<Place>,
    ) -> Option<Place> {
        match read(&mut self) {
            Ok(code_end) => {
                let placed =
                    PlacedPiece { start: self.start, entry: self.entry, code_end, end: self.here };
                self.layout.map_mut(self.copy).pieces[self.index] = Some(placed);
                Some(self.here)
            }
            Err(violation) => {
                self.layout.complete = false;
                report.add(self.here, violation);
                None
            }
        }
    }

    /// Moves over `length` bytes that the caller has compared.
    pub fn advance(&mut self, length: usize, unwind: Unwind) {
        let span = Span { start: self.here, length: length as i64, unwind };
        match self.layout.spans.last_mut() {
            Some(last) if continues(last, &span) => last.length += span.length,
            _ => self.layout.spans.push(span),
        }
        self.here = self.here.plus(span.length);
        self.bytes = &self.bytes[length..];
        self.layout.bytes_read += length;
        while self.relocs.first().is_some_and(|reloc| reloc.offset < self.here.offset) {
            self.relocs = &self.relocs[1..];
        }
    }

    /// The relocations within the next `length` bytes.
    pub fn relocs_within(&self, length: usize) -> &'w [Reloc] {
        let end = self.here.offset + length as i64;
        &self.relocs[..self.relocs.iter().take_while(|reloc| reloc.offset < end).count()]
    }

    /// Moves over `expected`, which no relocation may change.
    pub fn take(&mut self, expected: &[u8], unwind: Unwind) -> Option<()> {
        (self.bytes.starts_with(expected) && self.relocs_within(expected.len()).is_empty())
            .then(|| self.advance(expected.len(), unwind))
    }

    /// The target of an instruction that is `head`, a relative field of this kind, and `tail`.
    pub fn peek_relative(&self, head: &[u8], kind: FieldKind, tail: &[u8]) -> Option<Target<'a>> {
        let (field, rest) = self.bytes.strip_prefix(head)?.split_at_checked(kind.width())?;
        rest.starts_with(tail).then_some(())?;
        let length = head.len() + field.len() + tail.len();
        let end = self.here.plus(length as i64);
        match self.relocs_within(length) {
            [] => Some(Target::Defined(end.plus(x86::signed(field)), None)),
            [reloc]
                if reloc.offset == self.here.offset + head.len() as i64 && reloc.kind == kind =>
            {
                Some(self.subject.output.target_from(reloc, end.offset))
            }
            _ => None,
        }
    }

    /// Moves over an instruction whose 32-bit relative field leads to the import `name`.
    pub fn take_import(
        &mut self,
        head: &[u8],
        name: &str,
        tail: &[u8],
        unwind: Unwind,
    ) -> Option<()> {
        (self.peek_relative(head, FieldKind::Relative32, tail)? == Target::Import(name, 0))
            .then(|| self.advance(head.len() + 4 + tail.len(), unwind))
    }

    /// Moves over an instruction whose last field is relative and leads into `section`.
    pub fn take_place(&mut self, head: &[u8], section: usize, unwind: Unwind) -> Option<Place> {
        let place = self.peek_relative(head, FieldKind::Relative32, &[])?.place()?;
        (place.section == section).then(|| self.advance(head.len() + 4, unwind))?;
        Some(place)
    }

    /// Moves over an inserted call of the import `name`.
    pub fn take_call(&mut self, name: &str, unwind: Unwind) -> Option<()> {
        let place = self.here;
        self.take_import(&[x86::CALL], name, &[], unwind)?;
        self.layout.inserted_calls.push(place);
        Some(())
    }

    /// Moves over a jump with this short opcode, or its long form, and gives its target.
    pub fn take_any_jump(&mut self, short: u8, unwind: Unwind) -> Option<Target<'a>> {
        let (opcode, kind) = match self.bytes.first() {
            Some(&first) if first == short => (vec![short], FieldKind::Relative8),
            _ => (x86::long_opcode(short)?, FieldKind::Relative32),
        };
        let target = self.peek_relative(&opcode, kind, &[])?;
        self.advance(opcode.len() + kind.width(), unwind);
        Some(target)
    }

    /// Moves over such a jump to a place that no linker can change.
    pub fn take_jump(&mut self, short: u8, unwind: Unwind) -> Option<Place> {
        match self.take_any_jump(short, unwind)? {
            Target::Defined(target, None) => Some(target),
            _ => None,
        }
    }

    /// Moves over such a jump to `target`.
    pub fn take_jump_to(&mut self, short: u8, target: Place, unwind: Unwind) -> Option<()> {
        (self.take_jump(short, unwind)? == target).then_some(())
    }

    /// Moves over the `int3` that keeps the original's code from running into what is appended.
    pub fn take_separator(&mut self) -> Option<()> {
        let last = self.piece.insns.end - 1;
        let stops = matches!(self.program.insns[last].decoded.flow, Flow::Jump | Flow::Return)
            || self.program.bytes_of(last) == [x86::INT3];
        let optional = stops && !self.program.marks[last].end_is_target;
        self.take(&[x86::INT3], Unwind::Unknown).or(optional.then_some(()))
    }
}

/// Whether one span can stand for both, which saves most of the work of checking ORC.
fn continues(first: &Span, second: &Span) -> bool {
    first.start.plus(first.length) == second.start
        && match (first.unwind, second.unwind) {
            (Unwind::Copied(a), Unwind::Copied(b)) => a.plus(first.length) == b,
            (a, b) => a == b,
        }
}
