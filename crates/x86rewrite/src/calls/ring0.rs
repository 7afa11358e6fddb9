//! Finds the functions that cannot leave ring 0, or the CPU that they were called on.

use std::cell::LazyCell;
use std::collections::HashSet;

use elfmodel::code::{Flow, Program, Role, Target};
use elfmodel::tables::Entry;
use elfmodel::tables::formats::{EXCEPTIONS, Format, JUMP_LABELS};
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use rewrite::is_noinstr;

use super::body::{Bodies, Body};
use super::is_paravirtual;
use crate::passes::carve::steps::Notes;

/// Per-CPU variables that describe the calling task, or only hint at where it ran.
const READABLE: [&str; 6] = [
    "current_task",
    "__preempt_count",
    "cpu_number",
    "numa_node",
    "__stack_chk_guard",
    "__ref_stack_chk_guard",
];
/// From Linux 6.2 on, the first three of those are the first 16 bytes of one structure.
const HOT: [&str; 2] = ["pcpu_hot", "const_pcpu_hot"];
const HOT_READABLE: std::ops::Range<i64> = 0..16;
const HOT_PREEMPT_COUNT: i64 = 8;
/// Where the compiler expects the stack protector's canary.
const CANARY: u64 = 0x28;

/// For each function, the first reason why it needs ring 0.
pub(super) fn find(bodies: &Bodies) -> Vec<Option<String>> {
    let program = bodies.program;
    let is_tracepoint = |entry: &&Entry| {
        matches!(entry.details.links()[1], Some(Target::Symbol { symbol, .. })
            if program.object[symbol].name.starts_with("__tracepoint_"))
    };
    let mut rules = Rules {
        may_fault: entries(program, &EXCEPTIONS).map(|entry| entry.site.0).collect(),
        tracepoints: entries(program, &JUMP_LABELS)
            .filter(is_tracepoint)
            .map(|entry| entry.site.0)
            .collect(),
        info: InstructionInfoFactory::new(),
    };
    let mut notes = Notes::new(bodies);
    let reason = |body: Body| {
        rules.reason(&body).or_else(|| {
            let (what, position) = notes.steps(&body).err()?;
            Some(format!("{what} at {}", place(&body, position)))
        })
    };
    bodies.iter().map(reason).collect()
}

fn entries<'p>(program: &'p Program, format: &'p Format) -> impl Iterator<Item = &'p Entry> {
    let tables = program.tables.iter().filter(move |table| table.format == format);
    tables.flat_map(|table| &table.entries)
}

struct Rules {
    /// The anchors of the instructions with an exception fixup.
    may_fault: HashSet<u32>,
    /// The anchors of the jump labels that turn tracepoints on.
    tracepoints: HashSet<u32>,
    info: InstructionInfoFactory,
}

impl Rules {
    fn reason(&mut self, body: &Body) -> Option<String> {
        let program = body.all.program;
        let node = &body.all.graph.functions[body.function];
        let section = &*program.object[program[node.piece].section].name;
        // Such code runs while the kernel can take no trap, let alone wait.
        if is_noinstr(section) {
            return Some(format!("code in {section}"));
        }
        let tracepoints = &self.tracepoints;
        let runs_untraced = LazyCell::new(|| runs_untraced(body, tracepoints));
        for (position, insn) in body.insns.iter().enumerate() {
            if matches!(insn.flow, Flow::End | Flow::Raw | Flow::Nop | Flow::Jump | Flow::Call) {
                continue;
            }
            let decoded = body.decode(position);
            let what = if is_paravirtual(program, insn) {
                Some("a paravirtual call".to_owned())
            } else if is_privileged(&decoded) {
                Some(format!("the instruction {}", mnemonic(&decoded)))
            } else if self.may_fault.contains(&insn.anchor.0) {
                Some(format!("{} with an exception fixup", mnemonic(&decoded)))
            } else if decoded.segment_prefix() == Register::GS {
                per_cpu_access(body, position, &decoded, &mut self.info)
                    .filter(|_| runs_untraced[position])
            } else {
                None
            };
            if let Some(what) = what {
                return Some(format!("{what} at {}", place(body, position)));
            }
        }
        None
    }
}

/// Besides those that fault in user mode, there are some that mean less or something else there.
fn is_privileged(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    decoded.is_privileged()
        || matches!(decoded.mnemonic(), Popf | Popfq | Vmcall | Vmmcall | Vmfunc)
}

fn mnemonic(decoded: &Instruction) -> String {
    format!("{:?}", decoded.mnemonic()).to_lowercase()
}

/// Describes an access through `%gs`, unless it is one of the reads that any CPU can answer.
fn per_cpu_access(
    body: &Body,
    position: usize,
    decoded: &Instruction,
    info: &mut InstructionInfoFactory,
) -> Option<String> {
    let program = body.all.program;
    let only_reads = info
        .info(decoded)
        .used_memory()
        .iter()
        .filter(|memory| memory.segment() == Register::GS)
        .all(|memory| matches!(memory.access(), OpAccess::Read | OpAccess::CondRead));
    let named = program.operands(body.insns[position]).iter().find_map(|operand| {
        match (operand.role, operand.target) {
            (Role::Memory, Target::Symbol { symbol, addend }) => {
                Some((&*program.object[symbol].name, addend))
            }
            _ => None,
        }
    });
    let is_readable = match named {
        Some((name, offset)) => {
            READABLE.contains(&name) || HOT.contains(&name) && HOT_READABLE.contains(&offset)
        }
        None => {
            decoded.memory_base() == Register::None && decoded.memory_displacement64() == CANARY
        }
    };
    let subject = match named {
        _ if is_readable && only_reads => return None,
        Some(("__preempt_count", _) | ("pcpu_hot", HOT_PREEMPT_COUNT)) => {
            "the preempt count".into()
        }
        Some((name, _)) if !name.is_empty() => format!("the per-CPU variable {name}"),
        _ => "per-CPU data".into(),
    };
    Some(format!("{} of {subject}", mnemonic(decoded)))
}

/// For each position, false if only an enabled tracepoint leads there.
fn runs_untraced(body: &Body, tracepoints: &HashSet<u32>) -> Vec<bool> {
    let reach = |with_tracing: bool| {
        let mut reached = vec![false; body.insns.len()];
        let mut pending = vec![0];
        while let Some(position) = pending.pop() {
            if std::mem::replace(&mut reached[position], true) {
                continue;
            }
            let is_taken = |&(_, role): &(usize, Option<Role>)| {
                with_tracing
                    || role != Some(Role::JumpLabel)
                    || !tracepoints.contains(&body.insns[position].anchor.0)
            };
            pending.extend(body.successors(position).filter(is_taken).map(|(next, _)| next));
        }
        reached
    };
    reach(false).into_iter().zip(reach(true)).map(|(without, with)| without || !with).collect()
}

/// An alternative's replacement has no name, so it is described by the site that it replaces.
fn place(body: &Body, position: usize) -> String {
    let program = body.all.program;
    let start = position - body.place(position).1;
    let is_site = |&site: &usize| body.jumps(site).any(|jump| jump == (start, Role::Detour));
    match (0..start).find(is_site) {
        Some(site) => format!("{}, in an alternative", program.describe(body.insns[site].label)),
        None => program.describe(body.insns[position].label),
    }
}
