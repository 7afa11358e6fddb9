//! The static call graph of a lifted program. `docs/graph.md` gives its rules.

use elfmodel::code::{Insn, Program, Role, Target};
use rewrite::calls::{CallGraph, Callee, IndirectCalls, MAX_TARGETS};
use rewrite::is_noinstr;

use crate::asm::words;
use crate::jump_tables;
use crate::word::{GP, Word, op};

/// The graph of a program that no pass has changed yet.
pub fn graph(program: &Program) -> CallGraph {
    let mut graph = CallGraph::new(program, &jump_tables::find(program));
    for piece in program.piece_ids() {
        let Some(function) = graph.function_of(piece) else { continue };
        let section = &program.object[program[piece].section].name;
        let in_section = is_noinstr(section).then(|| format!("code in {section}"));
        let in_code = || {
            let mut body = program[piece].body.iter();
            body.find_map(|insn| {
                Some(format!(
                    "{} at {}",
                    need_for_kernel_mode(program, insn)?,
                    program.describe(insn.label)
                ))
            })
        };
        let reason = &mut graph.functions[function].ring0;
        *reason = reason.take().or(in_section).or_else(in_code);
    }
    graph
}

/// What an instruction does that only the kernel can do, or only on this CPU.
fn need_for_kernel_mode(program: &Program, insn: &Insn) -> Option<&'static str> {
    const CACHE: u32 = 0x2f;
    const STORE_CONDITIONAL: u32 = 0x38;
    let of_word = |word: Word| match word.opcode() {
        op::COP0 => Some("an instruction of coprocessor 0"),
        CACHE => Some("the instruction cache"),
        0x28..=0x2e | STORE_CONDITIONAL if word.rs() == GP => Some("a store to thread_info"),
        _ => None,
    };
    let mut operands = program.operands(insn).iter();
    words(program, insn).into_iter().find_map(of_word).or_else(|| {
        operands.find_map(|operand| match operand.target {
            _ if operand.role == Role::Detour => Some("an exception fixup"),
            Target::Symbol { symbol, .. } if program.object[symbol].name == "__per_cpu_offset" => {
                Some("per-CPU data")
            }
            _ => None,
        })
    })
}

/// Pointers are not followed: an indirect call may lead to every function that the kernel can call.
pub fn indirect_calls(graph: &CallGraph) -> IndirectCalls {
    let targets: Vec<_> =
        (0..graph.functions.len()).filter(|&index| graph.functions[index].is_entry).collect();
    let mut callers: Vec<_> = graph
        .sites
        .iter()
        .filter(|site| site.callee == Callee::Indirect)
        .map(|site| site.caller)
        .collect();
    let mut found = IndirectCalls::default();
    if targets.len() > MAX_TARGETS {
        found.vague_sites = callers.len();
        return found;
    }
    callers.sort_unstable();
    callers.dedup();
    found.edges =
        callers.into_iter().flat_map(|from| targets.iter().map(move |&to| (from, to))).collect();
    found
}
