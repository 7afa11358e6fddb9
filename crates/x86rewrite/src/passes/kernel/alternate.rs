//! Indirect branches in a hardened kernel go through the alternate address.
//!
//! ```text
//! call __x86_indirect_thunk_rax          mov %rax, %r11
//!                                        call __elfsplit_alternate
//!                                        cs call __x86_indirect_thunk_r11
//! ```
//!
//! The routine returns only for a function's entry, with its hardened copy in `%r11` if it has one.
//! The pointer's own register is kept, and C passes nothing in `%r11`.

use std::collections::HashSet;

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Operand, Patches, PieceId, Program, Role, Traits};
use elfmodel::elf::SymbolId;
use elfmodel::elf::constants::R_X86_64_PLT32;
use iced_x86::{InstructionInfoFactory, OpAccess, Register};

use crate::asm::{Asm, R11};
use crate::flags;
use crate::lift::decode_one;
use crate::passes::split::Reason;
use crate::passes::{Context, fptr};
use crate::runtime::Import;

/// Lets the kernel patch in `lfence; call *%r11`, which takes six bytes.
const CS: u8 = 0x2e;

/// The retpoline for `%r11`, if the kernel has retpolines.
pub(super) fn thunk(program: &Program) -> Option<SymbolId> {
    let mut symbols = program.object.symbols();
    symbols.find(|(_, symbol)| symbol.name == "__x86_indirect_thunk_r11").map(|(id, _)| id)
}

/// Why one of a piece's indirect branches cannot be redirected.
pub(super) fn obstacle(program: &Program, piece: PieceId, sites: &[usize]) -> Option<Reason> {
    let index = sites.iter().copied().find(|&index| r11_outlives(program, piece, index))?;
    let place = program.describe(program[piece].body[index].label);
    Some(Reason::Obstacle("a call that may have to keep %r11", place))
}

/// Whether some path from the call at `index` reads `%r11` before it writes it.
fn r11_outlives(program: &Program, piece: PieceId, index: usize) -> bool {
    let mut pending = vec![(piece, index + 1)];
    let mut seen = HashSet::new();
    pending.retain(|_| program[piece].body[index].flow == Flow::IndirectCall);
    while let Some((piece, index)) = pending.pop() {
        for insn in &program[piece].body[index..] {
            if insn.register() == Some(R11) {
                return true;
            }
            if insn.is(Traits::NAMES_R11) {
                let mut factory = InstructionInfoFactory::new();
                let used = factory.info(&decode_one(program.bytes(insn))).used_registers().iter();
                let mut used = used.filter(|used| used.register().full_register() == Register::R11);
                if used.any(|used| used.access() != OpAccess::Write) {
                    return true;
                }
                break;
            }
            // Nothing follows a `BUG`, and what follows a `WARN` is also reached without it.
            if insn.flow == Flow::Trap || may_change_r11(program, insn) {
                break;
            }
            let edges = program.operands(insn).iter().filter(|operand| operand.role.is_edge());
            for label in edges.filter_map(|edge| edge.target.label()) {
                if program.owner(program.piece_of(label)) == program.owner(piece)
                    && insn.flow != Flow::Call
                    && seen.insert(label)
                {
                    let (piece, index) = program.locate(label);
                    pending.push((piece, index.unwrap_or(0)));
                }
            }
            if insn.ends_flow() {
                break;
            }
        }
    }
    false
}

/// A compiler may know that a direct callee leaves `%r11` alone, but only if that returns by itself.
fn may_change_r11(program: &Program, insn: &Insn) -> bool {
    let is_known = || {
        let callee =
            program.branch_target(insn).and_then(|target| program.entered_function(target));
        callee
            .is_some_and(|callee| program[callee].body.iter().any(|insn| insn.flow == Flow::Return))
    };
    matches!(insn.flow, Flow::Call | Flow::IndirectCall) && !insn.is(Traits::FIXED) && !is_known()
}

pub(super) fn insert(
    context: &mut Context,
    patches: &mut Patches,
    sites: &[usize],
    thunk: Option<SymbolId>,
) -> Result<()> {
    let piece = patches.piece;
    for &index in sites {
        let mut branch = context.program[piece].body[index];
        let alternate = context.import(Import::Alternate)?;
        let keep_flags = flags::matter_to_branch(&context.program, piece, index);
        let mut asm = Asm::at(&mut context.program, piece, index);
        if branch.register() != Some(R11) {
            fptr::target_into_r11(&mut asm, &branch);
        }
        asm.call_keeping(alternate, keep_flags);
        patches.before(index, asm.finish());

        let program = &mut context.program;
        let is_call = branch.flow == Flow::IndirectCall;
        match thunk.filter(|_| program.branch_target(&branch).is_some()) {
            Some(thunk) => {
                let target = thunk.into();
                let operand =
                    Operand { role: Role::Branch, field: 2, kind: R_X86_64_PLT32, target };
                let opcode = if is_call { 0xe8 } else { 0xe9 };
                program.recode(&mut branch, &[CS, opcode, 0, 0, 0, 0], &[operand]);
            }
            None => {
                program.recode(&mut branch, &[0x41, 0xff, if is_call { 0xd3 } else { 0xe3 }], &[])
            }
        }
        branch.set_register(Some(R11));
        program[piece].body[index] = branch;
        context.counts.pointer_checks += 1;
    }
    Ok(())
}
