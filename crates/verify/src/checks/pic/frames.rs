//! What a function finds above its own frame is still there: its return address and arguments.
//!
//! ORC says how far above the stack or frame pointer they are.

use crate::Violation;
use crate::elf::Target;
use crate::original::{PieceKind, Program, Spot};
use crate::report::Report;
use crate::walk::Layout;
use crate::walk::pic::is_exit;
use crate::x86::{Flow, RETURN_THUNK, RSP, StackEffect, map};

/// The bytes of stack arguments that a wrapper can pass on.
const PASSED_BYTES: i64 = 64;

/// What a function needs of its caller's stack.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    /// At most what a wrapper passes on, as far as this module shows.
    Arguments,
    /// As many as it is given. One that jumps here gives no more than it got.
    Variadic,
    TooMany,
}

pub fn check(program: &Program, layout: &Layout, report: &mut Report) {
    let is_assembly = |piece| !program.is_traced(piece);
    let mut needs: Vec<_> = program
        .pieces
        .iter()
        .map(|it| if is_assembly(it) { Needs::Arguments } else { Needs::Nothing })
        .collect();
    let mut tail_callers = vec![Vec::new(); program.pieces.len()];
    for insn in (0..program.insns.len()).filter(|&it| program.insns[it].decoded.flow != Flow::Data)
    {
        let family = program.piece_of(insn).family;
        let encrypts = || layout.moves.encrypting.contains(&family);
        let mut refuse =
            |why| report.add_original(program.place_of(insn), Violation::BadEncryption(why));
        if let Some((offset, is_open)) = access(program, insn) {
            if (offset < 0 || is_open) && encrypts() {
                refuse("the function can read its return address");
            }
            needs[family] = needs[family].max(match offset {
                ..0 => Needs::Nothing,
                _ if is_open => Needs::Variadic,
                0..PASSED_BYTES => Needs::Arguments,
                _ => Needs::TooMany,
            });
        }
        let marks = program.marks[insn];
        let detours = (marks.jump_label || marks.patched).then(|| program.side_exits.get(&insn));
        let detours = detours.flatten().into_iter().flatten();
        let side_exits = detours.filter(|&&to| !program.stays_inside(insn, to));
        let side_exits = side_exits.map(|&to| Some(Target::Defined(to, None))).inspect(|_| {
            if encrypts() {
                refuse("the kernel may patch in an exit");
            }
        });
        let jumps_on = program.insns[insn].decoded.flow != Flow::Return && is_exit(program, insn);
        let target = jumps_on
            .then(|| program.target_of(insn).filter(|_| program.insns[insn].decoded.via.is_none()));
        for target in side_exits.chain(target) {
            match (target, target.and_then(Target::place).and_then(|to| program.spot(to))) {
                (Some(RETURN_THUNK), _) => {}
                (_, Some(Spot::In(to, 0))) if program.is_entry(to) => {
                    tail_callers[program.insns[to].piece()].push(family);
                }
                _ => needs[family] = needs[family].max(Needs::Arguments),
            }
        }
    }
    pass_to_tail_callers(&mut needs, &tail_callers);
    for (index, wrapper) in layout.wrappers.pieces.iter().enumerate() {
        let passed = if layout.moves.with_arguments.contains(&index) {
            Needs::Arguments
        } else {
            Needs::Nothing
        };
        if let Some(wrapper) = wrapper.filter(|_| needs[index] > passed) {
            report.add(wrapper.entry, Violation::ArgumentsLost);
        }
    }
}

fn pass_to_tail_callers(needs: &mut [Needs], tail_callers: &[Vec<usize>]) {
    let mut pending: Vec<_> = (0..needs.len()).collect();
    while let Some(callee) = pending.pop() {
        let needed =
            if needs[callee] == Needs::Variadic { Needs::Arguments } else { needs[callee] };
        for &caller in &tail_callers[callee] {
            if needs[caller] < needed {
                needs[caller] = needed;
                pending.push(caller);
            }
        }
    }
}

/// If the instruction names the return address or what lies above: its offset from the first stack
/// argument, and whether it can reach further from there.
fn access(program: &Program, insn: usize) -> Option<(i64, bool)> {
    let (decoded, encoding) =
        (&program.insns[insn].decoded, program.encoding_of(insn)?.with_vector_rex());
    let is_lea = encoding.scalar() == Some((map::PLAIN, 0x8d));
    let (base, displacement, is_open) = match encoding.memory() {
        _ if matches!(encoding.scalar(), Some((map::PLAIN, 0x58..=0x5f))) => (RSP, 0, false),
        Some(memory) if !is_lea || decoded.stack == StackEffect::None => {
            (memory.base?, memory.displacement, is_lea || memory.index.is_some())
        }
        _ => return None,
    };
    // The ORC of a replacement is that of its site, which this does not follow.
    if program.piece_of(insn).kind == PieceKind::Fragment {
        return None;
    }
    let state = program.orc.state_at(program.place_of(insn));
    let offset = displacement - i64::from(state.depth());
    (state.base() == Some(base) && offset >= -8).then_some((offset, is_open))
}
