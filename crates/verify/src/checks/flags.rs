//! Inserted code overwrites the status flags only where the original does not go on to read them.

use crate::Violation;
use crate::elf::Target;
use crate::original::{Program, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::Layout;
use crate::x86::{Flow, POPF, flags};

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    let program = &subject.program;
    // A search that finds no reader proves the flags dead wherever it went, and one that finds a
    // reader fails the file. So no instruction needs to be searched twice for the same flag.
    let mut searched = vec![0; program.insns.len()];
    let checks_branches = subject.descriptor.is_some() || subject.isolation.is_some();
    for &(place, next) in &layout.flag_writes {
        let is_for_target = checks_branches && loads_flags_for_target(program, next);
        if is_for_target || reaches_reader(program, next, &mut searched) {
            report.add(place, Violation::FlagsClobbered);
        }
    }
}

/// Whether this is an indirect branch right after a `popf`, as an emulator calls its stubs.
fn loads_flags_for_target(program: &Program, insn: usize) -> bool {
    program.insns[insn].decoded.via.is_some()
        && insn > program.piece_of(insn).insns.start
        && program.bytes_of(insn - 1) == POPF
}

/// Whether some path from `start` reads a flag before it overwrites it.
fn reaches_reader(program: &Program, start: usize, searched: &mut [u8]) -> bool {
    let mut pending = vec![(start, flags::ALL)];
    while let Some((insn, stale)) = pending.pop() {
        let stale = stale & !searched[insn];
        let Some(encoding) = program.encoding_of(insn).filter(|_| stale != 0) else { continue };
        searched[insn] |= stale;
        if flags::read(&encoding) & stale != 0 {
            return true;
        }
        let decoded = &program.insns[insn].decoded;
        // What replaces a call keeps to the rules for calls.
        if decoded.flow != Flow::Call {
            let exits = program.side_exits.get(&insn).into_iter().flatten();
            pending.extend(exits.filter_map(|&to| program.insn_at(to)).map(|to| (to, stale)));
        }
        let stale = stale & !flags::written(&encoding);
        pending.extend(successors(program, insn).map(|to| (to, stale)));
    }
    false
}

/// Where the flags can go from an instruction. They end at an import, a return or a trap.
fn successors(program: &Program, insn: usize) -> impl Iterator<Item = usize> {
    let decoded = &program.insns[insn].decoded;
    let piece = program.piece_of(insn);
    let continues = match decoded.flow {
        Flow::Next | Flow::Branch => true,
        // An unknown callee may pass the flags on, as those of an emulator do.
        Flow::Call => decoded.via.is_some() && !program.marks[insn].patched,
        _ => false,
    };
    let next = (continues && (insn + 1 < piece.insns.end || piece.runs_on))
        .then_some(insn + 1)
        .filter(|&next| next < program.insns.len());
    let target = decoded.branches.then(|| program.target_of(insn)).flatten();
    let taken = target.and_then(Target::place).and_then(|place| {
        match program.spot_from(place, Some(program.insns[insn].piece()))? {
            Spot::In(to, _) => Some(to),
            Spot::After(..) => None,
        }
    });
    next.into_iter().chain(taken)
}
