//! Finds the instructions that pass control to another function.

use elfmodel::code::{Flow, Insn, Kind, PieceId, Program, Target, Traits};
use elfmodel::elf::SymbolId;

use super::nodes::is_trampoline;
use super::{CallGraph, Callee, Site, library};
use crate::jump_tables::JumpTables;

pub(super) fn find(program: &Program, graph: &CallGraph, jump_tables: &JumpTables) -> Vec<Site> {
    let mut sites = Vec::new();
    for piece in program.piece_ids() {
        let Some(caller) = graph.function_of(piece) else {
            continue;
        };
        for (index, insn) in program[piece].body.iter().enumerate() {
            let callee = match insn.flow {
                Flow::Call | Flow::Jump if !insn.is(Traits::TRACE) => {
                    direct_callee(program, graph, caller, insn)
                }
                Flow::IndirectCall | Flow::IndirectJump => {
                    let is_call = !is_paravirtual(program, insn)
                        && !insn.is(Traits::TRACE)
                        && !jump_tables.serves(piece, index);
                    is_call.then_some(Callee::Indirect)
                }
                _ => None,
            };
            let callee = callee.filter(|&callee| !is_variant(program, piece, callee));
            sites.extend(callee.map(|callee| Site { piece, index, caller, callee }));
        }
    }
    sites
}

/// Whether an instruction is `call *pv_ops+N(%rip)`, which stands for a privileged instruction.
pub fn is_paravirtual(program: &Program, insn: &Insn) -> bool {
    insn.flow == Flow::IndirectCall
        && program.operands(insn).iter().any(|operand| {
            matches!(operand.target, Target::Symbol { symbol, .. } if program.object[symbol].name == "pv_ops")
        })
}

/// An alternative's call of the kernel is one processor's way to do what the original site does.
fn is_variant(program: &Program, piece: PieceId, callee: Callee) -> bool {
    program[piece].kind == Kind::Fragment && !matches!(callee, Callee::Function(_))
}

fn direct_callee(
    program: &Program,
    graph: &CallGraph,
    caller: usize,
    insn: &Insn,
) -> Option<Callee> {
    match program.branch_target(insn)? {
        Target::Symbol { symbol, .. } => {
            (!library::contains(&program.object[symbol].name)).then_some(Callee::Kernel(symbol))
        }
        Target::Code { label, via, .. } => {
            let piece = program.piece_of(label);
            if is_trampoline(program, piece) {
                let name = Some(via).filter(|&via| via != SymbolId::NONE);
                return Some(Callee::Kernel(name.or(program[piece].names().next()).unwrap_or(via)));
            }
            let callee = graph.function_of(piece)?;
            let is_call = callee != caller || graph.entered_at(program, label).is_some();
            is_call.then_some(Callee::Function(callee))
        }
    }
}
