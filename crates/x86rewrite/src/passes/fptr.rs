//! Function pointer protection: check the target before each indirect branch.
//!
//! ```text
//! call __x86_indirect_thunk_rax          call __elfsplit_check_rax
//!                                        call __x86_indirect_thunk_rax
//! ```
//!
//! The check returns only for a function's entry, and keeps every register. The branch itself
//! stays, so the kernel patches it as before, and a split target is entered through its gate.

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Patches, PieceId, Program, Role, Traits};
use iced_x86::Code;

use super::Context;
use super::split::jump_tables::JumpTables;
use crate::asm::{Asm, R11, REGISTER_NAMES, RSP};
use crate::flags;
use crate::lift::decode_one;
use crate::runtime::Import;

/// The indices of the branches in a piece that need a check. `original` is the piece it copies.
pub(super) fn sites(program: &Program, original: PieceId, jump_tables: &JumpTables) -> Vec<usize> {
    if !program[original].has_had(Flow::IndirectCall)
        && !program[original].has_had(Flow::IndirectJump)
    {
        return Vec::new();
    }
    let indirect = program[original].find_all(is_indirect);
    let indices = indirect.map(|(index, _)| index);
    indices.filter(|&index| needs_check(program, original, index, jump_tables)).collect()
}

fn is_indirect(insn: &Insn) -> bool {
    matches!(insn.flow, Flow::IndirectCall | Flow::IndirectJump)
}

pub(super) fn needs_check(
    program: &Program,
    piece: PieceId,
    index: usize,
    jump_tables: &JumpTables,
) -> bool {
    let insn = &program[piece].body[index];
    is_indirect(insn) && !is_made_direct(program, insn) && !jump_tables.serves(piece, index)
}

/// A paravirtual call, `call *pv_ops+N(%rip)`, which the loader replaces.
pub(super) fn is_made_direct(program: &Program, insn: &Insn) -> bool {
    insn.is(Traits::FIXED) && program.bytes(insn).starts_with(&[0xff, 0x15])
}

/// Why the branch at `index` cannot be checked, if it cannot.
pub(super) fn obstacle(program: &Program, piece: PieceId, index: usize) -> Option<&'static str> {
    let insn = &program[piece].body[index];
    if insn.is(Traits::FIXED) {
        return Some("an indirect branch that the kernel may replace");
    }
    if insn.is(Traits::CONDITIONAL) {
        return Some("a conditional indirect jump");
    }
    if insn.register().is_some() {
        return (insn.register() == Some(RSP)).then_some("a branch through the stack pointer");
    }
    if !matches!(decode_one(program.bytes(insn)).code(), Code::Call_rm64 | Code::Jmp_rm64) {
        return Some("a far branch");
    }
    let is_unusual = program.operands(insn).iter().any(|operand| operand.role == Role::Detour)
        || flags::matter_to_branch(program, piece, index);
    is_unusual.then_some("a branch through memory outside the C calling convention")
}

/// Each of the `sites` comes with whether the status flags must be kept.
pub(super) fn insert(
    context: &mut Context,
    patches: &mut Patches,
    sites: &[(usize, bool)],
) -> Result<()> {
    let piece = patches.piece;
    for &(index, keep_flags) in sites {
        let insn = context.program[piece].body[index];
        let check = context
            .import(Import::Check(REGISTER_NAMES[usize::from(insn.register().unwrap_or(R11))]))?;
        let mut asm = Asm::at(&mut context.program, piece, index);
        if insn.register().is_none() {
            // Checking memory and then branching through it would read the pointer twice.
            load_into_r11(&mut asm, &insn);
            asm.call(check);
            let modrm = if insn.flow == Flow::IndirectCall { 0xd3 } else { 0xe3 };
            asm.emit(insn.flow, &[0x41, 0xff, modrm], &[]).set_register(Some(R11));
            patches.instead(index, asm.finish());
        } else {
            asm.call_keeping(check, keep_flags);
            patches.before(index, asm.finish());
        }
        context.counts.pointer_checks += 1;
    }
    Ok(())
}

/// Puts the target of an indirect branch into `%r11`.
pub(super) fn target_into_r11(asm: &mut Asm, branch: &Insn) {
    match branch.register() {
        // mov %REGISTER, %r11
        Some(from) => _ = asm.plain(&[0x49 | (from >> 3) << 2, 0x89, 0xc3 | (from & 7) << 3]),
        None => load_into_r11(asm, branch),
    }
}

/// Turns `call *MEM` or `jmp *MEM` into `mov MEM, %r11`, which no C callee takes an argument in.
pub(super) fn load_into_r11(asm: &mut Asm, branch: &Insn) {
    let old = asm.program.bytes(branch);
    let opcode = old.iter().position(|&byte| byte == 0xff).expect("no prefix is 0xff");
    let (prefixes, index_and_base) = match old[..opcode] {
        [ref prefixes @ .., rex @ 0x40..=0x4f] => (prefixes, rex & 0b11),
        ref prefixes => (prefixes, 0),
    };
    // Only %fs, %gs and the address size mean the same on a load.
    let mut new: Vec<u8> =
        prefixes.iter().copied().filter(|prefix| matches!(prefix, 0x64 | 0x65 | 0x67)).collect();
    new.extend([0x4c | index_and_base, 0x8b, old[opcode + 1] & 0b1100_0111 | (R11 & 7) << 3]);
    new.extend(&old[opcode + 2..]);

    let mut operands = asm.program.operands(branch).to_vec();
    for operand in &mut operands {
        operand.field = new.len() as u8 - (branch.len - operand.field);
    }
    asm.emit(Flow::Next, &new, &operands);
}
