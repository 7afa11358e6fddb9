//! What stays of the moved functions, and the ways by which the kernel runs their calls.
//!
//! ```text
//! f:  endbr64                            g.carved:  endbr64
//!     call __fentry__                               jmp g
//!     push $FUNCTION
//!     call __elfsplit_upcall
//!     lea 8(%rsp), %rsp
//!     jmp __elfsplit_return
//! ```
//!
//! A function that only moved code calls keeps one `int3`, to bear its name.

use std::collections::HashMap;

use elfmodel::Result;
use elfmodel::code::{Flow, Kind, Label, Mark, Piece, PieceId, Placement, Program, Target};
use elfmodel::elf::constants::{SHF_EXECINSTR, STB_LOCAL, STT_FUNC};
use elfmodel::elf::{Place as Definition, SectionId, Symbol};
use elfmodel::tables::orc::{Base, UnwindId};

use super::{Carving, Place};
use crate::asm::{Asm, ENDBR64};
use crate::passes::after_preamble;
use crate::runtime::{Import, Runtime};

const SECTION: &str = ".text.carve";
const ALIGNMENT: u32 = 16;

/// Takes the moved code out of the module. `record` gives the address of a moved function's record.
///
/// Returns the address of each place.
pub fn replace_with_stubs(
    program: &mut Program,
    carving: &Carving,
    record: impl Fn(usize) -> Target,
) -> Result<Vec<Target>> {
    let mut runtime = Runtime::default();
    let upcall = runtime.import(&mut program.object, Import::Upcall)?;
    let back = runtime.import(&mut program.object, Import::Operation("return"))?;
    let mut entries = HashMap::new();
    for (number, function) in carving.functions.iter().enumerate() {
        let (piece, old) = (function.piece, program[function.piece].body.clone());
        let kept = if function.is_entered { after_preamble(&program[piece]) } else { 0 };
        let mut asm = Asm::new(program, piece, old[0].unwind);
        if function.is_entered {
            asm.push_address(record(number));
            asm.call(upcall);
            asm.drop_words(1);
            asm.far_jump(back);
        }
        asm.halt();
        asm.emit(Flow::End, &[], &[]).unwind = UnwindId::INHERITED;
        let mut body = [&old[..kept], &asm.finish()].concat();
        body[0].label = old[0].label;
        program[piece].body = body;
        entries.insert(piece, old[0].label);
    }
    remove_parts(program, &entries);
    close_gaps(program);

    let text = program.object.add_section(SECTION, SHF_EXECINSTR, ALIGNMENT.into());
    let starts =
        program.pieces.iter().filter(|it| it.kind == Kind::Function).map(|it| it.body[0].unwind);
    let unwind = { starts }
        .find(|&it| program.orc.base(it) == Base::Stack(8))
        .unwrap_or(UnwindId::INHERITED);
    let address = |place: &Place| match *place {
        Place::Section(section) => program.object.section_symbol(section).into(),
        Place::Import(symbol) => symbol.into(),
        Place::Code(label) => label.into(),
        Place::Way(target) => add_way(program, text, unwind, target).into(),
    };
    Ok(carving.places.iter().map(address).collect())
}

/// Drops the cold parts and alternatives, and leads what named a place in a moved function to its entry.
fn remove_parts(program: &mut Program, entries: &HashMap<PieceId, Label>) {
    for index in 0..program.pointers.len() {
        let label = program.pointers[index].target.label();
        let entry = label.and_then(|it| entries.get(&program.owner(program.piece_of(it))));
        if let Some(&entry) = entry.filter(|&&entry| Some(entry) != label) {
            program.pointers[index].target = entry.into();
        }
    }
    for id in program.piece_ids() {
        let Some(&entry) = entries.get(&program.owner(id)) else { continue };
        let is_part = program[id].parent.is_some();
        for (symbol, mark) in std::mem::take(&mut program[id].symbols) {
            match mark {
                _ if is_part => program.object[symbol].place = Definition::Dropped,
                Mark::Inner(..) => program[id].symbols.push((symbol, Mark::Inner(entry, 0))),
                _ => program[id].symbols.push((symbol, mark)),
            }
        }
        if is_part {
            (program[id].kind, program[id].placement) = (Kind::Padding, Placement::Congruent);
        }
    }
}

/// Pieces never go below their origin, which would leave a hole where each moved function was.
fn close_gaps(program: &mut Program) {
    for piece in &mut program.pieces {
        let section_alignment = program.object[piece.section].align.max(1) as u32;
        if piece.placement == Placement::Congruent {
            piece.origin %= section_alignment;
        } else {
            piece.origin = 0;
        }
    }
}

/// An indirect call needs an ENDBR, which most functions and all trampolines lack.
fn add_way(program: &mut Program, text: SectionId, unwind: UnwindId, target: Target) -> Label {
    let (name, section) = match target {
        Target::Symbol { symbol, .. } => (program.object[symbol].name.to_string(), text),
        Target::Code { label, .. } => {
            let piece = program.piece_of(label);
            // The way into init code must go with it.
            let is_init = program.object[program[piece].section].name.starts_with(".init");
            (program.name(piece), if is_init { program[piece].section } else { text })
        }
    };
    let symbol =
        Symbol::new(format!("{name}.carved"), STB_LOCAL, STT_FUNC, Definition::Section(section));
    let symbol = program.object.add_symbol(symbol);
    let piece =
        program.add_piece(Piece::new(Kind::Function, section, 0, Placement::Aligned(ALIGNMENT)));
    let mut asm = Asm::new(program, piece, unwind);
    asm.plain(&ENDBR64);
    asm.far_jump(target);
    asm.halt();
    asm.emit(Flow::End, &[], &[]).unwind = UnwindId::INHERITED;
    let body = asm.finish();
    (program[piece].body, program[piece].symbols) = (body, vec![(symbol, Mark::Body)]);
    program[piece].entry()
}
