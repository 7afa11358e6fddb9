//! A split function is entered from outside only at its entry, and then through a gate.
//!
//! These checks read the original's references. The others have shown that the copies have the same.

use std::collections::HashSet;

use goblin::elf::sym::{STB_LOCAL, STB_WEAK, STT_NOTYPE};

use crate::Violation;
use crate::elf::Place;
use crate::original::{Link, Piece, PieceKind, Program, Role, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;

/// How a function's entry is used.
#[derive(Clone, Copy, Default)]
struct Use {
    named: bool,
    from_outside: bool,
    address_taken: bool,
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let program = &subject.program;
    let mut uses = vec![Use::default(); program.pieces.len()];
    for link in &program.links {
        follow(program, layout, link, &mut uses, report);
    }
    // A linker or the BTF code may find any global function by its name.
    let globals_are_open = program.elf.find(".gnu.linkonce.this_module").is_none()
        || program.elf.find(".BTF_ids").is_some();
    for (index, piece) in program.pieces.iter().enumerate().filter(|&(it, _)| layout.split[it]) {
        if let Some(reason) = reason_to_leave_alone(program, index) {
            report.add_original(piece.entry, Violation::MustBeLeftAlone(reason));
        }
        let open = piece.symbols.iter().any(|&symbol| {
            let binding = program.elf.symbols[symbol].binding();
            binding == STB_WEAK || globals_are_open && binding != STB_LOCAL
        });
        if piece.kind == PieceKind::Function
            && (open || uses[index].from_outside || !uses[index].named)
            && layout.gates[index].is_none()
            && let Some(placed) = layout.base.pieces[index]
        {
            report.add(placed.entry, Violation::MissingGate);
        }
    }
    check_arrays(program, layout, &uses, report);
}

fn follow(program: &Program, layout: &Layout, link: &Link, uses: &mut [Use], report: &mut Report) {
    let Some(Spot::In(insn, into)) = program.spot_from(link.to, link.piece) else { return };
    let piece = program.insns[insn].piece();
    let from_split = link.piece.is_some_and(|from| layout.split[from]);
    if into == 0 && program.is_entry(insn) {
        uses[piece].named = true;
        uses[piece].address_taken |= link.role == Role::Address;
        uses[piece].from_outside |= link.role == Role::Address || !from_split;
    } else if !layout.split[piece] {
    } else if !from_split && !program.jump_tables.slots.contains_key(&link.from) {
        report.add_original(link.from, Violation::GateBypassed);
    } else if into != 0 && link.role == Role::Branch {
        let reason = "it jumps into the middle of an instruction";
        report.add_original(link.from, Violation::MustBeLeftAlone(reason));
    }
}

fn reason_to_leave_alone(program: &Program, index: usize) -> Option<&'static str> {
    let piece = &program.pieces[index];
    let section = program.elf.sections[piece.start.section].name;
    let run_into = |previous: &Piece| previous.runs_on && previous.end == piece.start;
    if section.starts_with(".init") || section.starts_with(".exit") {
        Some("it is init or exit code")
    } else if section == ".noinstr.text" {
        Some("it runs where no instrumentation may")
    } else if section == ".static_call.text" {
        Some("the kernel patches this trampoline")
    } else if piece.runs_on || program.pieces[..index].last().is_some_and(run_into) {
        Some("control runs from one piece of code into the next")
    } else {
        None
    }
}

/// Code can compute the address of a function that nothing names, from an untyped label on one
/// before it. The functions of such an array must keep their distances.
fn check_arrays(program: &Program, layout: &Layout, uses: &[Use], report: &mut Report) {
    let labels: HashSet<Place> = (program.elf.symbols.iter())
        .filter(|symbol| symbol.kind() == STT_NOTYPE && symbol.binding() != STB_LOCAL)
        .filter_map(|symbol| symbol.place())
        .collect();
    // The section of the array, and how far it has moved.
    let mut array = None;
    for (index, piece) in program.pieces.iter().enumerate() {
        let Some(placed) = layout.base.pieces[index] else { continue };
        let moved = (piece.start.section, placed.entry.offset - piece.entry.offset);
        if uses[index].named {
            array = (uses[index].address_taken && labels.contains(&piece.entry)).then_some(moved);
        } else if piece.kind == PieceKind::Function
            && array.is_some_and(|first| first.0 == moved.0 && first.1 != moved.1)
        {
            report.add(placed.entry, Violation::Misplaced);
        }
    }
}
