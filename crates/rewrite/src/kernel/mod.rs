//! What the split of a whole kernel does on any machine. `docs/split-kernel.md` describes the result.

pub mod crossings;

use elfmodel::code::{Copies, Kind, Piece, PieceId, Placement, Program};
use elfmodel::elf::SectionId;
use elfmodel::elf::constants::SHF_EXECINSTR;

use crate::runtime;
use crate::split::{Descriptor, HARDENED_SECTION, Plan, Reason, Request, SUFFIX, add_boundary};

/// The kernel tells the code in these sections by its address, so copies stay in them.
const KEPT_TOGETHER: [&str; 4] =
    [".noinstr.text", ".sched.text", ".spinlock.text", ".softirqentry.text"];

/// Why a piece is no candidate, whatever its instructions are. `tracer` is what traced code calls.
pub fn exclusion(
    program: &Program,
    id: PieceId,
    request: &Request,
    tracer: &str,
) -> Option<Reason> {
    let mut names = program[id].names().map(|name| &*program.object[name].name);
    if program.object[program[id].section].name == ".head.text" {
        Some(Reason::Init)
    } else if names.any(|name| name == tracer || name.starts_with(runtime::PREFIX)) {
        Some(Reason::Machinery)
    } else {
        crate::split::exclusion(program, id, request.exclude)
    }
}

/// Copies the planned pieces, and describes each stretch of copies to the kernel.
pub fn copy(program: &mut Program, plan: &Plan, descriptor: Descriptor) -> Copies {
    let hardened = program.object.add_section(HARDENED_SECTION, SHF_EXECINSTR, 1);
    let destination = |id: PieceId| {
        let piece = &program[id];
        let stays = piece.kind == Kind::Fragment
            || KEPT_TOGETHER.contains(&&*program.object[piece.section].name);
        (id, if stays { piece.section } else { hardened })
    };
    let mut destinations: Vec<_> = plan.pieces.iter().copied().map(destination).collect();
    destinations.sort_by_key(|&(id, _)| program[id].kind == Kind::Cold);

    let kept = KEPT_TOGETHER.iter().filter_map(|name| program.object.find_section(name));
    let sections: Vec<SectionId> = [hardened].into_iter().chain(kept).collect();
    let starts: Vec<_> = sections.iter().map(|&section| add_boundary(program, section)).collect();
    let copies = program.copy_pieces(&destinations, SUFFIX);
    for (section, start) in sections.into_iter().zip(starts) {
        let end = add_boundary(program, section);
        descriptor.add_to(program, start, end);
    }
    plan.jump_tables.copy(program, &copies);
    settle_weak_branches(program, plan, &copies);
    copies
}

/// No later link replaces a kernel's weak functions, so branches to them lead to their copies too.
fn settle_weak_branches(program: &mut Program, plan: &Plan, copies: &Copies) {
    for copy in plan.pieces.iter().filter_map(|&piece| copies.piece(piece)) {
        for index in 0..program[copy].body.len() {
            let insn = program[copy].body[index];
            if let Some(target) = program.branch_target(&insn) {
                program.retarget(&insn, copies.target(target));
            }
        }
    }
}

/// Assembly may align a place inside a function, as some defences against speculation must.
pub fn keep_inner_alignment(program: &mut Program, is_compiled: fn(&Piece) -> bool) {
    for piece in &mut program.pieces {
        let is_aligned = matches!(piece.placement, Placement::Aligned(_));
        if piece.kind == Kind::Function && piece.origin != 0 && is_aligned && !is_compiled(piece) {
            piece.placement = Placement::Congruent;
        }
    }
}
