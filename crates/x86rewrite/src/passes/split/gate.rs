//! Gates: where code that knows only base addresses enters the hardened copy.
//!
//! ```text
//! f:  call __fentry__          f:  call __fentry__
//!                                  nop                 # jmp 2f while anything is bound
//!     ...                      1:  ...
//!                              2:  cmpb $0, %gs:__elfsplit_context(%rip)
//!                                  je 1b
//!                                  call __elfsplit_gate
//!                                  jne f__hdn
//!                                  jmp 1b
//! ```
//!
//! A gate keeps every register, and the flags where they are live. It leaves the stack as it was,
//! so arguments on it arrive too.

use elfmodel::Result;
use elfmodel::code::{Flow, Label, Operand, Patches, PieceId, Role};
use elfmodel::elf::SymbolId;
use elfmodel::elf::constants::R_X86_64_PC32;

use crate::asm::{Asm, Jump};
use crate::passes::{Context, after_preamble, insert_at_entry};
use crate::runtime::Import;

pub(super) fn insert(
    context: &mut Context,
    base: PieceId,
    hardened: PieceId,
    keep_flags: bool,
) -> Result<Patches> {
    let index = after_preamble(&context.program[base]);
    // Layout would find that out too, but only by measuring the function again.
    let mut rest = context.program[base].body[index..].iter();
    let is_far = rest.try_fold(0i8, |size, insn| size.checked_add_unsigned(insn.len)).is_none();
    let key = context.import(Import::Bound)?;
    let filter = if keep_flags { None } else { Some(context.import(Import::Context)?) };
    let decide = context.import(if keep_flags { Import::GatePushed } else { Import::Gate })?;
    let hardened = context.program[hardened].entry();
    let mut patches = Patches::new(base);

    let mut asm = Asm::at(&mut context.program, base, index);
    let tail = asm.new_label();
    asm.jump_label(key, tail, is_far);
    let back = asm.here();
    insert_at_entry(&mut patches, index, asm.finish());

    let mut asm = Asm::at(&mut context.program, base, index);
    asm.fence_off_end();
    asm.bind(tail);
    match filter {
        Some(filter) => plain_tail(&mut asm, [filter, decide], back, hardened, is_far),
        None => tail_keeping_flags(&mut asm, decide, back, hardened),
    }
    patches.append(asm.finish());
    Ok(patches)
}

fn plain_tail(
    asm: &mut Asm,
    [filter, decide]: [SymbolId; 2],
    back: Label,
    hardened: Label,
    is_far: bool,
) {
    let go_back =
        |asm: &mut Asm, jump| if is_far { asm.long_jump(jump, back) } else { asm.jump(jump, back) };
    let operand =
        Operand { role: Role::Memory, field: 3, kind: R_X86_64_PC32, target: filter.into() };
    // cmpb $0, %gs:FILTER(%rip)
    asm.emit(Flow::Next, &[0x65, 0x80, 0x3d, 0, 0, 0, 0, 0], &[operand]);
    go_back(asm, Jump::IfEqual);
    asm.call(decide);
    asm.long_jump(Jump::IfNotEqual, hardened);
    go_back(asm, Jump::Always);
}

fn tail_keeping_flags(asm: &mut Asm, decide: SymbolId, back: Label, hardened: Label) {
    let chosen = asm.new_label();
    asm.push_flags();
    asm.call(decide);
    asm.jump(Jump::IfNotEqual, chosen);
    asm.pop_flags();
    asm.jump(Jump::Always, back);
    asm.adjust_unwind(8);
    asm.bind(chosen);
    asm.pop_flags();
    asm.jump(Jump::Always, hardened);
}
