//! Stack clearing: as soon as a frame is taken, zero each word that may be read before it is written.
//!
//! ```text
//! sub $24, %rsp          sub $24, %rsp
//!                        movq $0, (%rsp)
//!                        movq $0, 16(%rsp)
//! mov %rdi, 8(%rsp)      mov %rdi, 8(%rsp)
//! mov %rsp, %rdi         mov %rsp, %rdi
//! call g                 call g
//! ```
//!
//! Clearing comes after the decrement, since an interrupt may write anywhere below the stack
//! pointer. It keeps every register and flag.

use elfmodel::Result;
use elfmodel::code::Patches;
use elfmodel::tables::orc::Base;

use super::Context;
use super::stack_check::Stubs;
use crate::asm::{Asm, Jump, RAX, RCX, RDI, RSP, on_stack};
use crate::runtime::Import;
use crate::stack::Change;

/// Up to so many single stores beat `rep stosq`.
const MAX_STORES: usize = 24;

/// `unset` has the offsets of the words to clear for each change.
pub(super) fn insert(
    context: &mut Context,
    patches: &mut Patches,
    changes: &[(usize, Change)],
    unset: &[Vec<u32>],
) -> Result<()> {
    for (&(index, change), offsets) in changes.iter().zip(unset) {
        let code = match change {
            Change::Fixed(size) => {
                let mut asm = Asm::at(&mut context.program, patches.piece, index + 1);
                clear_fixed(&mut asm, size, offsets);
                asm.finish()
            }
            Change::Variable(register) => {
                let clear = context.import(Import::StackClear)?;
                let mut asm = Asm::at(&mut context.program, patches.piece, index + 1);
                asm.call_with(clear, register);
                asm.finish()
            }
            Change::Align(_) | Change::MoveTo(_) | Change::Release | Change::Unknown => continue,
        };
        patches.after(index, code);
        context.counts.stack_clears += 1;
    }
    Ok(())
}

fn clear_fixed(asm: &mut Asm, size: u32, offsets: &[u32]) {
    let words = size / 8;
    // The unwinder could not follow while its base register is borrowed.
    if offsets.len() <= MAX_STORES || asm.program.orc.base(asm.unwind()) == Base::Register(RDI) {
        for &offset in offsets {
            // movq $0, OFFSET(%rsp)
            asm.plain(&on_stack(&[0x48, 0xc7], 0, offset as i32, &[0; 4]));
        }
    } else {
        let borrowed = [RDI, RCX, RAX];
        borrowed.iter().for_each(|&register| asm.push(register));
        // lea 24(%rsp), %rdi; mov $WORDS, %ecx; mov $0, %eax; rep stosq
        asm.plain(&on_stack(&[0x48, 0x8d], RDI, 24, &[]));
        asm.plain(&[&[0xb9][..], &words.to_le_bytes()].concat());
        asm.plain(&[0xb8, 0, 0, 0, 0]);
        asm.plain(&[0xf3, 0x48, 0xab]);
        borrowed.iter().rev().for_each(|&register| asm.pop(register));
    }
    for offset in words * 8..size {
        // movb $0, OFFSET(%rsp)
        asm.plain(&on_stack(&[0xc6], 0, offset as i32, &[0]));
    }
}

/// Before each `mov %reg, %rsp` that may take stack, pushes zeros down to the new stack pointer.
///
/// With `stubs`, each step is probed, so this serves the exhaustion check too.
pub(super) fn walk_to_moves(
    context: &mut Context,
    patches: &mut Patches,
    changes: &[(usize, Change)],
    mut stubs: Option<&mut Stubs>,
) {
    for &(index, change) in changes {
        let Change::MoveTo(register) = change else {
            continue;
        };
        let mut asm = Asm::at(&mut context.program, patches.piece, index);
        // An empty first instruction takes over the label of the `mov`.
        asm.here();
        let (again, done) = (asm.here(), asm.new_label());
        // cmp %reg, %rsp
        asm.plain(&[0x48 | (register >> 3) << 2, 0x39, 0xc0 | (register & 7) << 3 | RSP]);
        asm.jump(Jump::IfBelowOrEqual, done);
        if let Some(stubs) = &mut stubs {
            stubs.check(&mut asm, 0, false);
            context.counts.stack_checks += 1;
        }
        // push $0
        asm.plain(&[0x6a, 0]);
        asm.jump(Jump::Always, again);
        asm.bind(done);
        patches.before(index, asm.finish());
        context.counts.stack_clears += 1;
    }
}
