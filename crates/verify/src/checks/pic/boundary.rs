//! Control enters a moved function only at its entry, and only what can move does.
//!
//! These checks read the original's references. The others have shown that the output has the same.

use goblin::elf::sym::STB_LOCAL;

use super::super::entries::{self, Use};
use crate::Violation;
use crate::original::{Link, PieceKind, Program, Role, Spot};
use crate::pic_descriptor::PicDescriptor;
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::Layout;
use crate::walk::pic::is_stack_probe;
use crate::x86::Flow;

pub fn check(subject: &Subject, pic: &PicDescriptor, layout: &Layout, report: &mut Report) {
    let program = &subject.program;
    let mut jumps_indirectly = vec![false; program.pieces.len()];
    for insn in
        program.insns.iter().filter(|it| it.decoded.via.is_some() && it.decoded.flow != Flow::Call)
    {
        jumps_indirectly[program.pieces[insn.piece()].family] = true;
    }
    let mut uses = vec![Use::default(); program.pieces.len()];
    for link in &program.links {
        let Some(spot) = program.spot_from(link.to, link.piece) else { continue };
        let to = program.piece_at(spot);
        if matches!(spot, Spot::In(insn, 0) if program.is_entry(insn)) {
            uses[to].named = true;
            uses[to].address_taken |= link.role == Role::Address && !is_alternate(program, link);
            uses[to].from_outside |=
                link.role == Role::Branch && !link.piece.is_some_and(|it| layout.moves(it));
        } else if layout.moves(to) && !is_harmless(program, link, spot, &jumps_indirectly) {
            report.add_original(link.from, Violation::WrapperBypassed);
        }
    }
    entries::check_arrays(program, layout, &uses, report);
    check_tables(program, layout, report);

    let globals_are_open = program.elf.find(".BTF_ids").is_some();
    for (index, piece) in program.pieces.iter().enumerate().filter(|&(it, _)| layout.moves(it)) {
        let is_assembly = piece.kind == PieceKind::Function && !program.is_traced(piece);
        let private_caller = (pic.movement.rerandomize && is_assembly && uses[index].from_outside)
            .then_some("fixed code may call it with %r10, %r11 or the flags in use");
        if let Some(reason) = entries::reason_to_leave_alone(program, index).or(private_caller) {
            report.add_original(piece.entry, Violation::MustBeLeftAlone(reason));
        }
        let is_global = |&symbol: &usize| program.elf.symbols[symbol].binding() != STB_LOCAL;
        if globals_are_open
            && piece.symbols.iter().any(is_global)
            && layout.wrappers.pieces[index].is_none()
        {
            report.add_original(piece.entry, Violation::MissingWrapper);
        }
    }
}

fn is_alternate(program: &Program, link: &Link) -> bool {
    link.piece.and(program.insn_at(link.from)).is_some_and(|it| program.is_alternate_address(it))
}

/// Whether a reference to the inside of a moved function stays in it, or only names a place.
fn is_harmless(program: &Program, link: &Link, to: Spot, jumps_indirectly: &[bool]) -> bool {
    let family = program.pieces[program.piece_at(to)].family;
    let is_own = link.piece.is_some_and(|from| program.pieces[from].family == family);
    let Some(from) = program.insn_at(link.from).filter(|_| is_own) else { return false };
    match link.role {
        Role::Branch => {
            // A call would enter past the encryption. An alternative's site may be one, though.
            let is_call = program.insns[from].decoded.flow == Flow::Call
                && program.target_of(from).and_then(|it| it.place()) == Some(link.to);
            !is_call && matches!(to, Spot::In(_, 0) | Spot::After(_, 0))
        }
        Role::Address => {
            let encoding = program.encoding_of(from);
            let is_read = encoding.is_some_and(|it| it.is_rip_relative() && it.opcode != 0x8d);
            let is_compiled = program.is_traced(&program.pieces[family]);
            // `_THIS_IP_` is the address of the next instruction.
            let is_next = link.to == program.end_of(from);
            !is_read
                && if jumps_indirectly[family] {
                    is_next && is_compiled
                } else {
                    is_next || is_compiled
                }
        }
    }
}

/// The kernel looks these entries up by the address at which the code runs.
fn check_tables(program: &Program, layout: &Layout, report: &mut Report) {
    let reasons = [
        (Table::Exceptions, "it has an exception fixup"),
        (Table::KprobeBlacklist, "breakpoints are banned from it"),
    ];
    for (table, reason) in reasons {
        for entry in program.tables.of(table) {
            if let Some(insn) = program.insn_at(entry.site)
                && layout.moves(program.insns[insn].piece())
                && !(table == Table::Exceptions && is_stack_probe(program, insn))
            {
                report.add_original(entry.site, Violation::MustBeLeftAlone(reason));
            }
        }
    }
}
