//! Probes: calls into `elfsplit.ko` that count. `docs/instrument-format.md` describes the result.
//!
//! ```text
//! call g                     push $PROBE
//!                            call __elfsplit_probe
//!                            lea 8(%rsp), %rsp
//!                            call g
//! ```
//!
//! A probe keeps every register and the flags, and leaves the stack as it was. So it may stand
//! before any instruction but one that the kernel replaces together with the one before it.

use std::collections::BTreeMap;

use elfmodel::Result;
use elfmodel::code::{Flow, Insn, Patches, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::{Object, SymbolId};
use elfmodel::tables::orc::Base;
use iced_x86::Code;

pub use rewrite::probes::{Probe, SECTION, Spot};

use super::split::Reason;
use super::{after_preamble, insert_at_entry};
use crate::asm::{Asm, Jump};
use crate::layout::lay_out;
use crate::lift::decode_one;
use crate::runtime::{Import, Runtime};

/// Why a probe cannot stand at a spot, if it cannot.
pub fn obstacle(program: &Program, id: PieceId, spot: Spot) -> Option<Reason> {
    let piece = &program[id];
    let at = |index: usize, what| {
        Some(Reason::Obstacle(what, program.describe(piece.body[index].label)))
    };
    if let Some(reason) = rewrite::probes::exclusion(program, id) {
        return Some(reason);
    }
    match spot {
        Spot::Entry => {
            let start = after_preamble(piece);
            if piece.body[..start].iter().any(|insn| insn.is(Traits::FIXED)) {
                return at(0, "an entry that the kernel may replace");
            }
            match program.orc.base(piece.body[start].unwind) {
                Base::Stack(8) | Base::Undefined => None,
                _ => at(start, "an entry with more than a return address on the stack"),
            }
        }
        Spot::Returned(index) if piece.body[index].is(Traits::FIXED) => {
            at(index, "a call that the kernel may replace")
        }
        Spot::Returned(_) => None,
        Spot::Branch(index) => at(index, branch_obstacle(program, id, index)?),
    }
}

fn branch_obstacle(program: &Program, piece: PieceId, index: usize) -> Option<&'static str> {
    let insn = &program[piece].body[index];
    let is_indirect = matches!(insn.flow, Flow::IndirectCall | Flow::IndirectJump);
    if insn.is(Traits::FIXED) && (insn.flow != Flow::Call || !may_precede(program, piece, index)) {
        return Some("a branch that the kernel may replace");
    }
    if insn.is(Traits::CONDITIONAL) {
        let is_jcc = decode_one(program.bytes(insn)).is_jcc_short_or_near();
        let is_patched = program
            .tables
            .iter()
            .any(|table| table.entries.iter().any(|entry| entry.site == insn.anchor));
        return (insn.flow != Flow::Jump || !is_jcc || is_patched)
            .then_some("a conditional branch that the kernel may replace");
    }
    let is_plain = || {
        matches!(decode_one(program.bytes(insn)).code(), Code::Call_rm64 | Code::Jmp_rm64)
            && program.operands(insn).iter().all(|operand| operand.role != Role::Detour)
    };
    (is_indirect && insn.register().is_none() && !is_plain())
        .then_some("an unusual indirect branch")
}

/// The index of the first of the instructions that the kernel may replace along with this one.
fn start_of_patch(body: &[Insn], index: usize) -> usize {
    index + 1 - body[..=index].iter().rev().take_while(|insn| insn.is(Traits::FIXED)).count().max(1)
}

/// Whether the call at `index` is reached exactly when the start of its patch site is.
fn may_precede(program: &Program, piece: PieceId, index: usize) -> bool {
    let body = &program[piece].body;
    let start = start_of_patch(body, index);
    body[start..index].iter().all(|insn| matches!(insn.flow, Flow::Next | Flow::Nop))
        && body[start + 1..=index].iter().all(|insn| !insn.is(Traits::TARGET))
}

/// Inserts probes, none of which has an [`obstacle`], and writes the program.
pub fn insert<'a>(mut program: Program<'a>, probes: &[Probe]) -> Result<Object<'a>> {
    let routine = Runtime::default().import(&mut program.object, Import::Probe)?;
    let mut all_patches = BTreeMap::new();
    // An entry's probe comes first where it shares its place with another.
    let (entries, others): (Vec<&Probe>, _) = probes.iter().partition(|p| p.spot == Spot::Entry);
    let mut fenced = vec![false; program.pieces.len()];
    for &Probe { piece, spot, record } in entries.into_iter().chain(others) {
        let patches = all_patches.entry(piece).or_insert_with(|| Patches::new(piece));
        let code = |program: &mut Program, index, branch| {
            let mut asm = Asm::at(program, piece, index);
            probe(&mut asm, routine, record, branch);
            asm.finish()
        };
        match spot {
            Spot::Entry => {
                let index = after_preamble(&program[piece]);
                insert_at_entry(patches, index, code(&mut program, index, None));
            }
            Spot::Returned(index) => patches.after(index, code(&mut program, index, None)),
            Spot::Branch(index) if program[piece].body[index].is(Traits::CONDITIONAL) => {
                let mut asm = Asm::at(&mut program, piece, index);
                if !std::mem::replace(&mut fenced[piece.index()], true) {
                    asm.fence_off_end();
                }
                let branch = asm.program[piece].body[index];
                detour(&mut asm, &branch, |asm| probe(asm, routine, record, None));
                patches.append(asm.finish());
            }
            Spot::Branch(index) => {
                let branch = program[piece].body[index];
                let start = start_of_patch(&program[piece].body, index);
                patches.before(start, code(&mut program, start, Some(branch)));
            }
        }
    }
    Patches::apply_all(all_patches.into_values(), &mut program);
    lay_out(program).map_err(|stuck| stuck.error)
}

fn probe(asm: &mut Asm, routine: SymbolId, record: Target, branch: Option<Insn>) {
    let indirect =
        branch.filter(|insn| matches!(insn.flow, Flow::IndirectCall | Flow::IndirectJump));
    match indirect.map(|branch| branch.register().ok_or(branch)) {
        Some(Ok(register)) => asm.push(register),
        Some(Err(branch)) => push_memory_operand(asm, &branch),
        None => {}
    }
    asm.push_address(record);
    asm.call(routine);
    asm.drop_words(if indirect.is_some() { 2 } else { 1 });
}

/// Turns `call *MEM` or `jmp *MEM` into `push MEM`.
fn push_memory_operand(asm: &mut Asm, branch: &Insn) {
    let mut bytes = asm.program.bytes(branch).to_vec();
    let modrm = 1 + bytes.iter().position(|&byte| byte == 0xff).expect("no prefix is 0xff");
    bytes[modrm] = bytes[modrm] & 0b1100_0111 | 6 << 3;
    let operands = asm.program.operands(branch).to_vec();
    asm.emit(Flow::Next, &bytes, &operands);
    asm.adjust_unwind(8);
}

/// Leads a conditional jump through more code on the way to its target.
fn detour(asm: &mut Asm, branch: &Insn, code: impl FnOnce(&mut Asm)) {
    let stub = asm.here();
    code(asm);
    let target = asm.program.branch_target(branch).expect("a direct jump");
    asm.program.retarget(branch, stub.into());
    asm.jump(Jump::Always, target);
}
