//! A split function is entered from outside only at its entry, and then through a gate.
//!
//! These checks read the original's references. The others have shown that the copies have the same.

use goblin::elf::sym::{STB_LOCAL, STB_WEAK};

use crate::Violation;
use crate::original::{Link, PieceKind, Program, Role, Spot, TRAMPOLINES};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;

/// How a function's entry is used.
#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub named: bool,
    pub from_outside: bool,
    pub address_taken: bool,
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let program = &subject.program;
    let mut uses = vec![Use::default(); program.pieces.len()];
    for link in &program.links {
        follow(program, layout, link, &mut uses, report);
    }
    // A linker or the BTF code may find any global function by its name.
    let globals_are_open = !program.elf.is_module || program.elf.find(".BTF_ids").is_some();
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

pub(super) fn reason_to_leave_alone(program: &Program, index: usize) -> Option<&'static str> {
    let piece = &program.pieces[index];
    let section = program.elf.sections[piece.start.section].name;
    if section.starts_with(".init") || section.starts_with(".exit") {
        Some("it is init or exit code")
    } else if section == ".noinstr.text" {
        Some("it runs where no instrumentation may")
    } else if section == TRAMPOLINES {
        Some("the kernel patches this trampoline")
    } else if program.is_glued(index) {
        Some("control runs from one piece of code into the next")
    } else {
        None
    }
}

/// Code can compute the address of a function that nothing names from that of one before it. The
/// functions of such an array must keep their distances, so none of them can be split or moved.
pub(super) fn check_arrays(program: &Program, layout: &Layout, uses: &[Use], report: &mut Report) {
    let shift = |index: usize| {
        layout.base.pieces[index].map(|it| it.entry.offset - program.pieces[index].entry.offset)
    };
    let mut first: Option<usize> = None;
    for (index, piece) in program.pieces.iter().enumerate() {
        // What the compiler made for tracing is in no array.
        let is_bare = piece.kind == PieceKind::Function
            && piece.start == piece.entry
            && !program.is_traced(piece);
        let is_local = |&symbol: &usize| program.elf.symbols[symbol].binding() == STB_LOCAL;
        let is_element = is_bare && !uses[index].named && piece.symbols.iter().all(is_local);
        match first {
            Some(first)
                if is_element && program.pieces[first].start.section == piece.start.section =>
            {
                if [first, index].iter().any(|&it| layout.split[it] || layout.moves(it)) {
                    let reason = "it is in an array of functions";
                    report.add_original(piece.entry, Violation::MustBeLeftAlone(reason));
                } else if shift(first) != shift(index) {
                    report.add_original(piece.entry, Violation::Misplaced);
                }
            }
            _ => first = (is_bare && uses[index].address_taken).then_some(index),
        }
    }
}
