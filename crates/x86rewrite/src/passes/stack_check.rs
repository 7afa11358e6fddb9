//! Stack exhaustion checks: read below the stack pointer before the stack grows.
//!
//! ```text
//! f:  call __fentry__          f__hdn:  call __fentry__
//!                                       test %eax, -(8+64+3072)(%rsp)    # on a fault: 1f
//!     push %rbx                         push %rbx
//!     sub $64, %rsp                     sub $64, %rsp
//!     ...                               ...
//!                              1:       call __elfsplit_stack_exhausted
//! ```
//!
//! Task, interrupt and exception stacks all end in a guard page, so one read is exact on each of
//! them, wherever they lie. It faults while the margin is still free for handling the fault.

use elfmodel::Result;
use elfmodel::code::{Flow, Kind, Label, Patches, PieceId, Program, Traits};
use elfmodel::tables::orc::UnwindId;

use super::{Context, after_preamble, insert_at_entry};
use crate::asm::{Asm, RAX, on_stack};
use crate::flags;
use crate::runtime::Import;
use crate::stack::Change;

/// What must stay free below a frame: for pushes, for the kernel functions that hardened code
/// calls, for an interrupt's entry, and for stopping a violation. `kmod/elfsplit.h` has it too.
pub(super) const MARGIN: u32 = 3072;
/// The size of a guard page, which no two reads may step over.
const PAGE: u32 = 4096;

/// The stubs of one piece, one for each unwind state in which a probe can fault.
pub(super) struct Stubs {
    all: Vec<(UnwindId, Label)>,
    /// objtool has yet to work out the states, so each check has its own stub, which ends in `ud2`.
    for_objtool: bool,
}

/// Where a piece needs checks, and at which of those places the status flags must be kept.
#[derive(Default)]
pub(super) struct Sites {
    /// For a function: the stack that all of its prologue takes.
    entry: Option<(u32, bool)>,
    /// The changes after that.
    later: Vec<(usize, Change, bool)>,
}

impl Sites {
    pub(super) fn find(
        program: &Program,
        piece: PieceId,
        changes: &[(usize, Change)],
        has_flags_at_entry: bool,
    ) -> Self {
        let (mut entry, mut prologue_end) = (None, 0);
        if program[piece].kind == Kind::Function {
            let start = after_preamble(&program[piece]);
            let (end, size) = prologue(program, piece, start, changes);
            (entry, prologue_end) = (Some((size, has_flags_at_entry)), end);
        }
        let later = changes
            .iter()
            .filter(|&&(index, change)| index >= prologue_end && change != Change::Release);
        let site = |&(index, change)| (index, change, flags::are_live(program, piece, index));
        Self { entry, later: later.map(site).collect() }
    }
}

pub(super) fn insert(
    context: &mut Context,
    patches: &mut Patches,
    sites: &Sites,
    stubs: &mut Stubs,
) -> Result<()> {
    let piece = patches.piece;
    if let Some((size, keep_flags)) = sites.entry {
        let start = after_preamble(&context.program[piece]);
        let mut asm = Asm::at(&mut context.program, piece, start);
        stubs.check(&mut asm, size, keep_flags);
        insert_at_entry(patches, start, asm.finish());
        context.counts.stack_checks += 1;
    }
    for &(index, change, keep_flags) in &sites.later {
        let code = match change {
            Change::Fixed(size) | Change::Align(size) => {
                let mut asm = Asm::at(&mut context.program, piece, index);
                stubs.check(&mut asm, size, keep_flags);
                asm.finish()
            }
            Change::Variable(register) => {
                let check = context.import(Import::StackCheck)?;
                let mut asm = Asm::at(&mut context.program, piece, index);
                asm.call_with(check, register);
                asm.finish()
            }
            // Clearing grows the stack a word at a time for `MoveTo`, and probes as it goes.
            Change::MoveTo(_) | Change::Release | Change::Unknown => continue,
        };
        patches.before(index, code);
        context.counts.stack_checks += 1;
    }
    Ok(())
}

/// Where the straight run of instructions from `start` ends, and how much stack it takes.
fn prologue(
    program: &Program,
    piece: PieceId,
    start: usize,
    changes: &[(usize, Change)],
) -> (usize, u32) {
    let mut changes = changes.iter().map(|&(_, change)| change);
    let mut size = 0u32;
    for (index, insn) in program[piece].body.iter().enumerate().skip(start) {
        let is_straight = matches!(insn.flow, Flow::Next | Flow::Nop)
            && !insn.is(Traits::FIXED)
            && (index == 0 || !insn.is(Traits::TARGET))
            && !program.operands(insn).iter().any(|operand| operand.role.is_edge());
        let change = if insn.is(Traits::SETS_STACK) { changes.next() } else { None };
        size += match change {
            _ if !is_straight || size > u32::MAX / 4 => return (index, size),
            Some(Change::Fixed(bytes) | Change::Align(bytes)) => bytes,
            Some(_) => return (index, size),
            None if insn.is(Traits::PUSHES) => 8,
            None => 0,
        };
    }
    unreachable!("the end mark is not straight")
}

impl Stubs {
    pub(super) fn new(for_objtool: bool) -> Self {
        Self { all: Vec::new(), for_objtool }
    }

    /// Emits the probes that prove `size` bytes and the margin to be free.
    pub(super) fn check(&mut self, asm: &mut Asm, size: u32, keep_flags: bool) {
        let shared = if self.for_objtool { &[] } else { &self.all[..] };
        let stub = match shared.iter().find(|(unwind, _)| *unwind == asm.unwind()) {
            Some(&(_, stub)) => stub,
            None => {
                let stub = asm.new_label();
                self.all.push((asm.unwind(), stub));
                stub
            }
        };
        let deepest = size + MARGIN;
        for depth in (PAGE..deepest).step_by(PAGE as usize).chain([deepest]) {
            let offset = -(depth as i32);
            if keep_flags {
                // push OFFSET(%rsp)
                asm.moving_stack(&on_stack(&[0xff], 6, offset, &[]), 8);
                asm.on_fault(stub);
                asm.drop_words(1);
            } else {
                // test %eax, OFFSET(%rsp)
                asm.plain(&on_stack(&[0x85], RAX, offset, &[]));
                asm.on_fault(stub);
            }
        }
    }

    /// Puts the stubs at the end of the piece.
    pub(super) fn append(self, context: &mut Context, patches: &mut Patches) -> Result<()> {
        let last = self.all.len().wrapping_sub(1);
        for (number, (unwind, stub)) in self.all.into_iter().enumerate() {
            let exhausted = context.import(Import::StackExhausted)?;
            let mut asm = Asm::new(&mut context.program, patches.piece, unwind);
            if number == 0 {
                asm.fence_off_end();
            }
            asm.bind(stub);
            asm.call(exhausted);
            if self.for_objtool {
                asm.emit(Flow::Trap, &[0x0f, 0x0b], &[]);
            }
            if number == last {
                asm.halt();
            }
            patches.append(asm.finish());
        }
        Ok(())
    }
}
