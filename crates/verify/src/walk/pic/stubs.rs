//! Reads the stubs by which moved code branches out: the PLT, the thunks and the paravirtual ones.

use super::super::layout::{CopyKind, Layout, Unwind};
use super::super::reader::Reader;
use crate::Violation;
use crate::elf::Place;
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::x86::{INT3, RET, RSP};

/// `call` over one `int3`, which is where a speculated `ret` ends.
pub const CALL_NEXT: &[u8] = &[0xe8, 1, 0, 0, 0];
pub const PUSH_ENTRY: &[u8] = &[0xff, 0x35];
pub const RETURN_TO_PUSHED: &[u8] = &[0xc2, 8, 0];

/// Where a stub leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stub {
    /// To the address in this entry of the GOT.
    Plt(Place),
    /// To the address in this register.
    Thunk(u8),
    /// To the address at the address in this entry.
    Paravirtual(Place),
}

pub fn walk<'a>(
    subject: &Subject<'a>,
    pic: &PicDescriptor,
    layout: &mut Layout<'a>,
    report: &mut Report,
) {
    let program = &subject.program;
    // A stub unwinds like the entry of a function.
    let model = (program.pieces.iter().enumerate().filter(|&(index, _)| layout.moves(index)))
        .flat_map(|(_, piece)| piece.entry_insn..piece.insns.end)
        .map(|insn| program.place_of(insn))
        .find(|&place| program.orc.state_at(place).has_only_return_address());
    let unwind = |pushed| model.map_or(Unwind::Unknown, |model| Unwind::Inserted(model, pushed));
    if program.pieces.is_empty() {
        if (pic.plt.0, pic.thunks.0) != (pic.plt.1, pic.thunks.1) {
            report.add(pic.plt.0, Violation::BadStub);
        }
        return;
    }
    let mut read =
        |start: Place, end: Option<Place>, take: &dyn Fn(&mut Reader) -> Option<Stub>| {
            let mut reader = Reader::new(subject, layout, 0, CopyKind::Base, start);
            while end.map_or(reader.bytes.starts_with(CALL_NEXT), |end| reader.here != end) {
                let place = reader.here;
                let stub = (reader.take(CALL_NEXT, unwind(0)))
                    .and_then(|()| reader.take(&[INT3], Unwind::Unknown))
                    .and_then(|()| take(&mut reader))
                    .filter(|_| end.is_none_or(|end| reader.here <= end));
                let Some(stub) = stub else {
                    reader.layout.complete = false;
                    return report.add(place, Violation::BadStub);
                };
                reader.layout.moves.stubs.insert(place, stub);
            }
            reader.layout.moves.stubs_end = Some(reader.here);
        };
    read(pic.plt.0, Some(pic.plt.1), &|reader| {
        let entry = reader.take_place(PUSH_ENTRY, pic.got, unwind(8))?;
        reader.take(RETURN_TO_PUSHED, unwind(16))?;
        reader.take(&[INT3], Unwind::Unknown).map(|()| Stub::Plt(entry))
    });
    read(pic.thunks.0, Some(pic.thunks.1), &|reader| {
        // mov %REGISTER, (%rsp)
        let store =
            |register: u8| [0x48 | (register >> 3) << 2, 0x89, (register & 7) << 3 | 4, 0x24, RET];
        let register =
            (0..16).find(|&it| it != RSP && reader.take(&store(it), unwind(8)).is_some())?;
        reader.take(&[INT3; 5], Unwind::Unknown).map(|()| Stub::Thunk(register))
    });
    read(pic.thunks.1, None, &|reader| {
        reader.take(&[0x50], unwind(8))?;
        let entry = reader.take_place(&[0x48, 0x8b, 0x05], pic.got, unwind(16))?;
        // mov (%rax), %rax; mov %rax, 8(%rsp); pop %rax
        reader.take(&[0x48, 0x8b, 0x00, 0x48, 0x89, 0x44, 0x24, 8, 0x58], unwind(16))?;
        reader.take(&[RET], unwind(8))?;
        reader.take(&[INT3], Unwind::Unknown).map(|()| Stub::Paravirtual(entry))
    });
}
