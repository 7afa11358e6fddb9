//! Reads a wrapper: the function's padding and preamble, and the way to its moved code.

use super::super::layout::{CopyKind, Layout, Span, Unwind};
use super::super::reader::Reader;
use super::stubs::{CALL_NEXT, PUSH_ENTRY, RETURN_TO_PUSHED};
use crate::Violation;
use crate::elf::Place;
use crate::original::PieceKind;
use crate::pic_descriptor::{ENTER, PicDescriptor};
use crate::report::Report;
use crate::subject::Subject;
use crate::x86::{self, Flow};

const LOAD_R10: &[u8] = &[0x4c, 0x8b, 0x15];
const ADDRESS_TO_R11: &[u8] = &[0x4c, 0x8d, 0x1d];

/// Reads the wrapper that is entered at `entry`, and gives the entry of the moved code.
pub fn walk<'a>(
    subject: &Subject<'a>,
    pic: &PicDescriptor,
    layout: &mut Layout<'a>,
    report: &mut Report,
    index: usize,
    entry: Place,
) -> Option<Place> {
    let program = &subject.program;
    let piece = &program.pieces[index];
    // The label and the alternate address of a split function go.
    let first = piece.insns.start
        + usize::from(program.insns[piece.insns.start].decoded.flow == Flow::Data);
    let (body, _) = program.body_of(piece);
    if piece.kind != PieceKind::Function || first > piece.entry_insn || body >= piece.insns.end {
        report.add(entry, Violation::BadWrapper);
        layout.complete = false;
        return None;
    }
    let start = entry.plus(program.place_of(first).offset - piece.entry.offset);
    let unwind = |pushed| Unwind::Inserted(program.place_of(body), pushed);
    let mut reader = Reader::new(subject, layout, index, CopyKind::Wrapper, start);
    reader.entry = entry;
    let mut moved = None;
    reader.run(report, |reader| {
        for insn in first..body {
            reader.copy_instruction(insn, reader.here)?;
        }
        reader.place_instruction(body, reader.here, reader.here);
        moved = match pic.movement.rerandomize {
            true => take_call_of_enter(reader, pic, unwind(0)),
            false => take_jump_through_entry(reader, pic, unwind),
        };
        moved.filter(|moved| moved.section == pic.text).ok_or(Violation::BadWrapper)?;
        Ok(reader.here)
    })?;
    if !pic.movement.rerandomize {
        return moved;
    }
    // elfsplit.ko calls the moved code through a register.
    let landing = moved?;
    let relocs =
        subject.output.sections[pic.text].relocs_in(landing.offset, landing.plus(4).offset);
    if !subject.output.bytes_from(landing).starts_with(x86::ENDBR) || !relocs.is_empty() {
        report.add(landing, Violation::LostEndbr);
        layout.complete = false;
        return None;
    }
    layout.spans.push(Span { start: landing, length: 4, unwind: unwind(0) });
    Some(landing.plus(4))
}

fn take_jump_through_entry(
    reader: &mut Reader,
    pic: &PicDescriptor,
    unwind: impl Fn(u8) -> Unwind,
) -> Option<Place> {
    reader.take(CALL_NEXT, unwind(0))?;
    reader.take(&[x86::INT3], Unwind::Unknown)?;
    let entry = reader.take_place(PUSH_ENTRY, pic.entries, unwind(8))?;
    reader.take(RETURN_TO_PUSHED, unwind(16))?;
    reader.take(&[x86::INT3], Unwind::Unknown)?;
    reader.layout.moves.entries.insert(entry);
    reader.subject.output.pointer_at(entry)?.place()
}

fn take_call_of_enter(reader: &mut Reader, pic: &PicDescriptor, unwind: Unwind) -> Option<Place> {
    reader.take_place(LOAD_R10, pic.entries, unwind).filter(|handle| handle.offset == 0)?;
    let landing = reader.take_place(ADDRESS_TO_R11, pic.text, unwind)?;
    let [plain, with_arguments] = ENTER[usize::from(pic.movement.stacks)];
    if reader.take_import(&[x86::JMP], plain, &[], unwind).is_none() {
        reader.take_import(&[x86::JMP], with_arguments, &[], unwind)?;
        reader.layout.moves.with_arguments.insert(reader.index);
    }
    reader.take(&[x86::INT3], Unwind::Unknown)?;
    Some(landing)
}
