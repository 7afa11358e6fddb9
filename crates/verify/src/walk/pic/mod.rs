//! Walks a position-independent file: the fixed code, the moved code, the wrappers and the stubs.
//!
//! Each piece has one copy, moved or not, which goes in the map of the base copy.

mod addresses;
mod branches;
mod moved;
mod scratch;
mod stubs;
mod wrapper;

use std::collections::{HashMap, HashSet};

pub use branches::{is_exit, is_paravirtual, is_stack_probe};
pub use stubs::Stub;

use super::layout::{CopyKind, Layout};
use super::reader::Reader;
use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::{Piece, PieceKind, Program, REPLACEMENTS};
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::{Entry, Table};
use crate::x86::{self, Decoder};
use moved::Mover;
use scratch::Scratch;

/// How moved code gets at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// It reads an entry of the GOT.
    Got,
    /// It calls a paravirtual stub.
    Paravirtual,
    /// The variable has moved along.
    Variable,
}

/// An address of the original that moved code no longer holds.
pub struct Indirection<'a> {
    pub place: Place,
    pub insn: usize,
    pub way: Way,
    pub original: Target<'a>,
    /// The entry, the stub or the variable.
    pub through: Place,
}

/// What the walk learns of a position-independent file, beyond where everything went.
#[derive(Default)]
pub struct Moves<'a> {
    /// For each piece, whether its function moves.
    pub moved: Vec<bool>,
    /// Those of them that were read as moved code: all but replacements that have lost their site.
    pub converted: HashSet<usize>,
    /// The functions that encrypt their return address.
    pub encrypting: HashSet<usize>,
    /// The wrapped functions whose wrapper passes on stack arguments.
    pub with_arguments: HashSet<usize>,
    pub indirections: Vec<Indirection<'a>>,
    pub stubs: HashMap<Place, Stub>,
    /// The end of the last stub.
    pub stubs_end: Option<Place>,
    /// The places in `.got.entries` that wrappers jump through.
    pub entries: HashSet<Place>,
}

/// Whether the alternative makes a paravirtual call a direct one, so that moved code must lose it.
pub fn makes_direct_call(program: &Program, entry: &Entry) -> bool {
    entry.is_direct_call()
        && program.insn_at(entry.site).is_some_and(|it| is_paravirtual(program, it))
}

pub fn is_replacement(program: &Program, piece: &Piece) -> bool {
    piece.kind == PieceKind::Fragment
        && program.elf.sections[piece.start.section].name == REPLACEMENTS
}

pub fn walk<'a>(
    subject: &Subject<'a>,
    pic: &PicDescriptor,
    decoder: &Decoder,
    layout: &mut Layout<'a>,
    report: &mut Report,
) {
    let program = &subject.program;
    let named = |piece: &Piece| subject.moved_symbol(*piece.symbols.first()?);
    layout.moves.moved = (program.pieces.iter())
        .map(|piece| named(&program.pieces[piece.family]))
        .map(|place| place.is_some_and(|it| [pic.text, pic.wrappers].contains(&it.section)))
        .collect();
    let mut entries: Vec<_> = program.pieces.iter().map(named).collect();
    for (index, entry) in entries.iter_mut().enumerate() {
        if let Some(wrapper) = entry.filter(|it| it.section == pic.wrappers) {
            *entry = wrapper::walk(subject, pic, layout, report, index, wrapper);
        }
        if entry.is_some_and(|entry| starts_with_key(subject, pic, entry)) {
            layout.moves.encrypting.insert(index);
        }
    }
    stubs::walk(subject, pic, layout, report);
    if !layout.complete {
        return;
    }

    let (copied, mut scratch) = (copied_replacements(program), Scratch::new(program, decoder));
    // For each section of the output, the end of its last piece. None after a failed walk.
    let mut free: Vec<_> =
        (0..subject.output.sections.len()).map(|it| Some(Place::new(it, 0))).collect();
    for (index, piece) in program.pieces.iter().enumerate() {
        let (moves, is_replacement) = (layout.moves(index), is_replacement(program, piece));
        let home = subject.pairing.sections[piece.start.section];
        let Some(section) = (moves && !is_replacement).then_some(pic.text).or(home) else {
            layout.complete = false;
            continue;
        };
        let glued = program.pieces[..index].last().is_some_and(|previous| {
            previous.runs_on && previous.start.section == piece.start.section
        });
        let start = match (piece.symbols.first(), free[section]) {
            (Some(_), _) if moves => entries[index],
            (Some(_), _) => {
                entries[index].map(|it| it.plus(piece.start.offset - piece.entry.offset))
            }
            (None, Some(free)) if section == pic.text => Some(after_padding(subject, free)),
            (None, Some(free)) if glued || piece.kind == PieceKind::Fragment => Some(free),
            (None, free) => free.map(|free| aligned_as_before(program, piece, free)),
        };
        let Some(start) = start else {
            if let Some(&symbol) = piece.symbols.first() {
                let name = program.elf.symbols[symbol].name.to_owned();
                report.add_original(piece.entry, Violation::BadSymbol(name));
            }
            (layout.complete, free[section]) = (false, None);
            continue;
        };
        if start.section != section
            || free[section].is_some_and(|free| start < free || glued && !moves && start != free)
        {
            report.add(start, Violation::Misplaced);
            layout.complete = false;
            continue;
        }
        let converted = moves && (!is_replacement || copied.contains(&index));
        let mut reader = Reader::new(subject, layout, index, CopyKind::Base, start);
        if converted {
            reader.layout.moves.converted.insert(index);
            reader.entry = start;
        }
        free[section] = reader.run(report, |reader| match converted {
            true => Mover { reader, pic, scratch: &mut scratch, exits: Vec::new() }.read(),
            false => reader.read_base(&[]),
        });
    }
}

/// The replacements that the kernel may still copy, were their functions moved.
fn copied_replacements(program: &Program) -> HashSet<usize> {
    (program.tables.of(Table::Alternatives).iter())
        .filter(|entry| entry.replacement_length() > 0 && !makes_direct_call(program, entry))
        .filter_map(|entry| program.insn_at(entry.destination(&program.elf)?))
        .map(|insn| program.insns[insn].piece())
        .collect()
}

/// Whether the code names the key within the first instruction or, if it saves the flags, three.
fn starts_with_key(subject: &Subject, pic: &PicDescriptor, entry: Place) -> bool {
    let output = &subject.output;
    let relocs = output.sections[entry.section].relocs_in(entry.offset, entry.plus(7).offset);
    let first = relocs.first().and_then(|reloc| output.target(reloc).place());
    // The key may be that of the next function, if this one is very short.
    let is_cipher =
        matches!(output.bytes_from(entry), [0x4c, 0x8b, 0x1d, ..] | [0x9c, 0x41, 0x53, ..]);
    is_cipher && first.is_some_and(|place| Some(place.section) == pic.key)
}

fn after_padding(subject: &Subject, free: Place) -> Place {
    let padding = subject.output.bytes_from(free).iter().take_while(|&&byte| byte == x86::INT3);
    free.plus(padding.count() as i64)
}

/// The first place from `free` on that equals the piece's old one, modulo its section's alignment.
fn aligned_as_before(program: &Program, piece: &Piece, free: Place) -> Place {
    let align = program.elf.sections[piece.start.section].align.min(1 << 32) as i64;
    free.plus((piece.start.offset - free.offset).rem_euclid(align))
}
