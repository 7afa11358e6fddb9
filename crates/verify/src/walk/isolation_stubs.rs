//! Reads the stub of each contract of an isolated module, and notes what it leads to.

use std::collections::HashMap;

use super::layout::{Layout, Span, Unwind};
use crate::Violation;
use crate::elf::{Elf, FieldKind, Place, Target};
use crate::isolation::compiled::{self, CLOSE_FRAME, FRAME_BYTES, OPEN_FRAME, Part};
use crate::isolation::{Contract, Descriptor, Isolation, Operation, Party, STUBS, routine};
use crate::original::PieceKind;
use crate::report::Report;
use crate::subject::Subject;
use crate::x86;

const ALIGNMENT: i64 = 16;
const PADDING: [u8; 16] = [0x90; 16];
/// `mov $…, %r11` and `mov $…, %rdx`.
const MOV_TO_R11: &[u8] = &[0x49, 0xc7, 0xc3];
const MOV_TO_RDX: &[u8] = &[0x48, 0xc7, 0xc2];

/// The stubs that were read.
#[derive(Default)]
pub struct Stubs<'a> {
    /// By the index of their function.
    pub entries: HashMap<usize, Place>,
    pub insides: HashMap<usize, Place>,
    /// The start and end of each, with its contract's party and the function that it is for.
    pub all: Vec<(Place, Place, Party<'a>, Option<usize>)>,
}

pub fn walk<'a>(
    subject: &Subject<'a>,
    isolation: &Isolation<'a>,
    layout: &mut Layout<'a>,
    report: &mut Report,
) {
    let program = &subject.program;
    let functions =
        || program.pieces.iter().enumerate().filter(|(_, it)| it.kind == PieceKind::Function);
    // What a stub may lead to: isolated functions, and for an entry their inside stubs instead.
    let mut ways: HashMap<Place, usize> = (functions())
        .filter(|&(index, _)| !layout.left_alone[index])
        .filter_map(|(index, _)| Some((layout.base.pieces[index]?.entry, index)))
        .collect();
    let like = (functions().map(|(_, function)| function.entry))
        .find(|&entry| program.orc.state_at(entry).has_only_return_address());

    let contracts = isolation.descriptor.contracts.iter();
    let (insides, others): (Vec<_>, Vec<_>) = contracts.partition(|it| it.party == Party::Inside);
    for contract in insides.into_iter().chain(others) {
        let Some(start) = contract.stub else { continue };
        let mut cursor = Cursor { elf: &subject.output, layout, like, here: start };
        let (target, end) = (cursor.take_stub(contract, &isolation.descriptor), cursor.here);
        let function = target.and_then(Target::place).and_then(|it| ways.remove(&it));
        match (contract.party, function) {
            (Party::Import(name), _) if target == Some(Target::Import(name, 0)) => {}
            (Party::Entry, Some(function)) => _ = layout.stubs.entries.insert(function, start),
            (Party::Inside, Some(function)) if !layout.stubs.insides.contains_key(&function) => {
                layout.stubs.insides.insert(function, start);
                ways.insert(start, function);
            }
            _ => {
                report.add(start, Violation::BadStub);
                layout.complete = false;
            }
        }
        layout.stubs.all.push((start, end, contract.party, function));
    }
}

struct Cursor<'c, 'a> {
    elf: &'c Elf<'a>,
    layout: &'c mut Layout<'a>,
    /// A place of the original with only a return address on the stack.
    like: Option<Place>,
    here: Place,
}

impl<'a> Cursor<'_, 'a> {
    /// Moves over the stub at the cursor, and gives the target of its last jump.
    fn take_stub(
        &mut self,
        contract: &Contract<'a>,
        descriptor: &Descriptor,
    ) -> Option<Target<'a>> {
        let section = &self.elf.sections[self.here.section];
        let is_aligned = section.align >= ALIGNMENT as u64 && self.here.offset % ALIGNMENT == 0;
        (section.name == STUBS && is_aligned).then_some(())?;
        self.here = self.here.plus(-(PADDING.len() as i64));
        self.take(&PADDING, None)?;
        if let Party::Import(name) = contract.party
            && descriptor.may_compile
            && descriptor.is_sound
            && contract.has_clauses()
            && self.take(OPEN_FRAME, Some(0)).is_some()
        {
            return self.take_compiled(contract, name);
        }
        self.take(x86::ENDBR, Some(0))?;
        let own = Target::Defined(contract.place, None);
        let is_import = matches!(contract.party, Party::Import(_));
        if is_import && contract.after.is_none() {
            (self.take_field(&[x86::PUSH_IMMEDIATE], FieldKind::Absolute32Signed, 0)? == own)
                .then_some(())?;
            self.layout.inserted_calls.push(self.here);
            let called = self.take_field(&[x86::CALL], FieldKind::Relative32, 8)?;
            (called == Target::Import(routine::BEFORE, 0)).then_some(())?;
            self.take(x86::DROP_WORD, Some(8))?;
        } else {
            (self.take_field(MOV_TO_R11, FieldKind::Absolute32Signed, 0)? == own).then_some(())?;
            let routine = if is_import { routine::AROUND } else { routine::ENTRY };
            let target = self.take_field(&[x86::JMP], FieldKind::Relative32, 0)?;
            (target == Target::Import(routine, 0)).then_some(())?;
            self.take(x86::ENDBR, Some(0))?;
        }
        self.take_field(&[x86::JMP], FieldKind::Relative32, 0)
    }

    /// Moves over the rest of a compiled stub, and gives its import.
    fn take_compiled(&mut self, contract: &Contract, name: &'a str) -> Option<Target<'a>> {
        let program =
            |start| Operation::program(self.elf, Place::new(contract.place.section, start));
        let [before, after] = [contract.before, contract.after].map(|it| it.map(program));
        let saved = compiled::saved_by(self.elf.bytes_from(self.here));
        let mut operations = before.iter().chain(&after).flatten();
        operations.all(|it| it.arguments() <= saved).then_some(())?;

        self.take(&compiled::moves(saved, true), Some(FRAME_BYTES))?;
        if let Some(before) = before {
            self.take_parts(compiled::parts(&before, Some(0)))?;
            self.take(&compiled::moves(saved, false), Some(FRAME_BYTES))?;
        }
        let mut last = name;
        if let Some(after) = after {
            // The frame would lie between the import and its arguments on the stack.
            (contract.stack_words == 0).then_some(())?;
            self.take_parts(vec![Part::Call(name), Part::Bytes(compiled::result_move(true))])?;
            self.take_parts(compiled::parts(&after, None))?;
            self.take(&compiled::result_move(false), Some(FRAME_BYTES))?;
            last = compiled::RETURN;
        }
        self.take(CLOSE_FRAME, Some(FRAME_BYTES))?;
        let target = self.take_field(&[x86::JMP], FieldKind::Relative32, 0)?;
        (target == Target::Import(last, 0)).then_some(Target::Import(name, 0))
    }

    fn take_parts(&mut self, parts: Vec<Part>) -> Option<()> {
        let (mut labels, mut jumps) = (HashMap::new(), Vec::new());
        for part in parts {
            match part {
                Part::Bytes(bytes) if bytes.is_empty() => {}
                Part::Bytes(bytes) => self.take(&bytes, Some(FRAME_BYTES))?,
                Part::Name(operation) => {
                    let named =
                        self.take_field(MOV_TO_RDX, FieldKind::Absolute32Signed, FRAME_BYTES)?;
                    (named == Target::Defined(operation, None)).then_some(())?;
                }
                Part::Call(name) => {
                    self.layout.inserted_calls.push(self.here);
                    let called =
                        self.take_field(&[x86::CALL], FieldKind::Relative32, FRAME_BYTES)?;
                    (called == Target::Import(name, 0)).then_some(())?;
                }
                Part::Jump(opcode, label) => {
                    jumps.push((
                        self.take_field(opcode, FieldKind::Relative32, FRAME_BYTES)?,
                        label,
                    ));
                }
                Part::Label(label) => _ = labels.insert(label, Target::Defined(self.here, None)),
            }
        }
        jumps.iter().all(|(target, label)| labels.get(label) == Some(target)).then_some(())
    }

    /// Moves over bytes that no relocation changes, with so many pushed if they run at all.
    fn take(&mut self, expected: &[u8], pushed: Option<u8>) -> Option<()> {
        let (start, length) = (self.here, expected.len() as i64);
        self.elf.bytes_from(start).starts_with(expected).then_some(())?;
        let relocs =
            self.elf.sections[start.section].relocs_in(start.offset, start.offset + length);
        relocs.is_empty().then(|| self.advance(length, pushed))
    }

    /// Moves over an instruction that is `head` and a field of four bytes, and gives its target.
    fn take_field(&mut self, head: &[u8], kind: FieldKind, pushed: u8) -> Option<Target<'a>> {
        self.take(head, Some(pushed))?;
        let (field, end) = (self.here, self.here.plus(4));
        let bytes = self.elf.bytes_from(field).get(..4)?;
        let target = match self.elf.sections[field.section].relocs_in(field.offset, end.offset) {
            [] if kind.is_relative() => Target::Defined(end.plus(x86::signed(bytes)), None),
            [only] if (only.offset, only.kind) == (field.offset, kind) => {
                self.elf.target_from(only, end.offset)
            }
            _ => return None,
        };
        self.advance(4, Some(pushed));
        Some(target)
    }

    fn advance(&mut self, length: i64, pushed: Option<u8>) {
        let known = self.like.zip(pushed).map(|(like, pushed)| Unwind::Inserted(like, pushed));
        let unwind = known.unwrap_or(Unwind::Unknown);
        self.layout.spans.push(Span { start: self.here, length, unwind });
        self.here = self.here.plus(length);
    }
}
