//! What each instruction of a function needs in user mode, or why it cannot run there.
//!
//! An alternative keeps its original, which any processor can run, and a tracepoint stays off.

use std::collections::HashMap;

use elfmodel::code::{
    Flow, Insn, Kind as PieceKind, Label, Operand, Program, Role, Target, Traits,
};
use elfmodel::tables::formats::JUMP_LABELS;
use iced_x86::{
    Code, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Reg,
};
use rewrite::calls::is_library;
use rewrite::is_glued;

use super::program::field;
use super::sites::Kind;
use crate::calls::body::{Bodies, Body};
use crate::passes::isolate::is_kernel_note;

/// The starts of the names of functions that are called in atomic context, or return in it.
const ATOMIC: [&str; 12] = [
    "_raw_spin_",
    "_raw_read_",
    "_raw_write_",
    "__rcu_read_",
    "__local_bh_",
    "kernel_fpu_",
    "_atomic_dec_and_lock",
    "refcount_dec_and_lock",
    "__cond_resched_lock",
    "netif_tx_lock",
    "netif_tx_unlock",
    "preempt_count_",
];
/// The library functions that would stop the machine.
const FATAL: [&str; 3] = ["__stack_chk_fail", "fortify_panic", "__fortify_panic"];
const BUG_IS_WARNING: u8 = 1;
const CANARY: u64 = 0x28;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// It has no effect, or none that matters here.
    Skip,
    /// It needs only registers and the stack.
    Plain,
    /// It reads this field of the message in place of a per-CPU variable.
    PerCpu(u32),
    /// A load, a store, an update, or a string instruction.
    Access {
        kind: Kind,
        size: u8,
    },
    Jump {
        to: usize,
    },
    /// A jump label, which jumps if its key is on, or if it is off.
    Switch {
        key: Target,
        to: usize,
        if_on: bool,
    },
    Call {
        callee: Callee,
        is_tail: bool,
    },
    Return,
    Warn,
    Bug,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Callee {
    /// The module's function with this index.
    Own(usize),
    /// An import or a trampoline, by a site of this kind.
    Kernel(Target, Kind),
    Register(u8),
    Memory,
}

impl Step {
    /// The requests that it makes and that the profile has no edge for.
    pub fn accesses(self) -> usize {
        match self {
            Self::Access { kind: Kind::Update, .. } => 2,
            Self::Call { callee: Callee::Kernel(_, kind), .. } => usize::from(kind != Kind::Call),
            Self::Access { .. } | Self::Switch { .. } => 1,
            Self::Call { callee: Callee::Memory, .. } => 1,
            _ => 0,
        }
    }

    /// The positions that can follow.
    pub fn successors(self, body: &Body, position: usize) -> impl Iterator<Item = usize> + use<> {
        let (runs_on, to) = match self {
            Self::Jump { to } => (body.insns[position].is(Traits::CONDITIONAL), Some(to)),
            Self::Switch { to, .. } => (true, Some(to)),
            Self::Return | Self::Call { is_tail: true, .. } => {
                (body.insns[position].is(Traits::CONDITIONAL), None)
            }
            Self::Bug => (false, None),
            _ => (true, None),
        };
        runs_on.then_some(position + 1).into_iter().chain(to)
    }
}

/// Why a function cannot move, and the position that this is about.
pub(crate) type Obstacle = (&'static str, usize);

/// What the tables and the other functions say about a function's instructions.
pub(crate) struct Notes {
    /// By the anchor of a jump label.
    switches: HashMap<u32, [Option<Target>; 2]>,
    /// By the anchor of a trap: whether the code goes on after it.
    traps: HashMap<u32, bool>,
    /// By a function's index: something else leads into its middle.
    is_entered_inside: Vec<bool>,
    info: InstructionInfoFactory,
}

impl Notes {
    pub fn new(bodies: &Bodies) -> Self {
        let (program, graph) = (bodies.program, bodies.graph);
        let (mut switches, mut traps) = (HashMap::new(), HashMap::new());
        for table in &program.tables {
            let entries = table.entries.iter();
            if table.format == &JUMP_LABELS {
                switches.extend(entries.map(|it| (it.site.0, it.details.links())));
            } else if table.format.name == "__bug_table" {
                let flags = table.entry_size() - 2;
                traps.extend(
                    entries
                        .map(|it| (it.site.0, it.details.payload()[flags] & BUG_IS_WARNING != 0)),
                );
            }
        }
        let operands = program.piece_ids().flat_map(|piece| {
            program.operands_in(piece).map(move |(_, it)| (graph.function_of(piece), it.target))
        });
        let pointers = program.pointers.iter();
        let pointers = pointers.filter(|it| !is_kernel_note(&program.object[it.section].name));
        // Unlike other table entries, these do not go away with their instruction.
        let lasting = program.tables.iter().filter(|table| table.format.names_entry);
        let named = lasting.flat_map(|table| &table.entries).map(|it| Label(it.site.0).into());
        let in_data = pointers.map(|it| it.target).chain(named);
        let mut is_entered_inside = vec![false; graph.functions.len()];
        for (from, target) in operands.chain(in_data.map(|target| (None, target))) {
            let to = target.label().and_then(|label| graph.function_at(program, label));
            if let Some(to) = to.filter(|&to| Some(to) != from) {
                is_entered_inside[to] |= program.entered_function(target).is_none();
            }
        }
        Self { switches, traps, is_entered_inside, info: InstructionInfoFactory::new() }
    }

    /// The step at each position that can be reached.
    pub fn steps(&mut self, body: &Body) -> Result<Vec<Option<Step>>, Obstacle> {
        let (program, piece) = (body.all.program, body.all.graph.functions[body.function].piece);
        if program[piece].kind != PieceKind::Function || is_glued(program, piece) {
            return Err(("code that is no function of its own", 0));
        }
        if self.is_entered_inside[body.function] {
            return Err(("a way into the middle of the function, such as a jump table,", 0));
        }
        let (mut steps, mut pending) = (vec![None; body.insns.len()], vec![0]);
        while let Some(position) = pending.pop() {
            if steps[position].is_none() {
                let step = self.step(body, position).map_err(|what| (what, position))?;
                steps[position] = Some(step);
                pending.extend(step.successors(body, position));
            }
        }
        Ok(steps)
    }

    fn step(&mut self, body: &Body, position: usize) -> Result<Step, &'static str> {
        let (program, insn) = (body.all.program, body.insns[position]);
        if let Some(&[Some(target), Some(key)]) = self.switches.get(&insn.anchor.0) {
            return switch(body, target, key);
        }
        match insn.flow {
            _ if insn.is(Traits::TRACE | Traits::LANDING) => Ok(Step::Skip),
            Flow::Nop => Ok(Step::Skip),
            Flow::Trap if self.traps.get(&insn.anchor.0) == Some(&true) => Ok(Step::Warn),
            Flow::Trap | Flow::Halt | Flow::End => Ok(Step::Bug),
            Flow::Raw => Err("data among the code"),
            Flow::Next => self.ordinary(program, insn, &body.decode(position)),
            _ => branch(body, insn, &body.decode(position)),
        }
    }

    fn ordinary(
        &mut self,
        program: &Program,
        insn: &Insn,
        decoded: &Instruction,
    ) -> Result<Step, &'static str> {
        use Mnemonic::*;
        let info = self.info.info(decoded);
        let mut registers = info.used_registers().iter().map(|it| it.register());
        if registers.any(|it| !it.is_gpr() && !it.is_segment_register() && !it.is_ip()) {
            return Err("a vector, floating-point or system register");
        }
        if matches!(
            decoded.mnemonic(),
            Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw
        ) {
            return Ok(Step::Skip);
        }
        if matches!(decoded.mnemonic(), Pushfq | Enter | Syscall | Int)
            || !uses_stack_plainly(decoded)
        {
            return Err("an unusual instruction");
        }
        let is_offset_of_cpu = |it: &Operand| {
            matches!(it.target, Target::Symbol { symbol, .. }
                if program.object[symbol].name == "__per_cpu_offset")
        };
        if program.operands(insn).iter().any(is_offset_of_cpu) {
            return Err("per-CPU data");
        }
        let size = decoded.memory_size().size() as u8;
        if decoded.is_string_instruction() {
            return match decoded.op1_kind() {
                _ if decoded.op0_kind() != OpKind::MemoryESRDI => Err("an unusual instruction"),
                OpKind::MemorySegRSI => Ok(Step::Access { kind: Kind::Movs, size }),
                _ => Ok(Step::Access { kind: Kind::Stos, size }),
            };
        }
        let Some(operand) =
            (0..decoded.op_count()).find(|&it| decoded.op_kind(it) == OpKind::Memory)
        else {
            let is_implicit = info.used_memory().iter().any(|it| it.base() != Reg::RSP);
            return if is_implicit && decoded.mnemonic() != Leave {
                Err("an unusual instruction")
            } else {
                Ok(Step::Plain)
            };
        };
        let is_wide = |register: Reg| register == Reg::None || register.size() == 8;
        // The moves with an address of 64 bits have no other form of operand.
        let is_absolute = (Code::Mov_AL_moffs8..=Code::Mov_moffs64_RAX).contains(&decoded.code());
        let kind = match info.op_access(operand) {
            _ if decoded.mnemonic() == Lea => return Ok(Step::Plain),
            OpAccess::Read | OpAccess::CondRead => Kind::Load,
            OpAccess::Write => Kind::Store,
            _ => Kind::Update,
        };
        match decoded.segment_prefix() {
            Reg::GS if kind == Kind::Load => per_cpu(program, insn, decoded).map(Step::PerCpu),
            Reg::GS | Reg::FS => Err("an access through a segment"),
            _ if decoded.memory_base() == Reg::RSP && !is_shared_update(decoded) => Ok(Step::Plain),
            _ if decoded.memory_base() == Reg::RSP && decoded.memory_index() != Reg::None => {
                Err("an unusual address")
            }
            _ if !matches!(size, 1 | 2 | 4 | 8)
                || matches!(decoded.mnemonic(), Clflush | Clflushopt | Clwb) =>
            {
                Err("an access of an unusual size")
            }
            _ if is_absolute
                || !is_wide(decoded.memory_base())
                || !is_wide(decoded.memory_index()) =>
            {
                Err("an unusual address")
            }
            _ => Ok(Step::Access { kind, size }),
        }
    }
}

/// Whether an access to the stack is atomic, so that others may use that word. One below it is a barrier.
fn is_shared_update(decoded: &Instruction) -> bool {
    (decoded.has_lock_prefix() || decoded.mnemonic() == Mnemonic::Xchg)
        && decoded.memory_displacement64() as i64 >= 0
}

/// Whether the stack pointer is only read, changed by a number, or set from a register.
fn uses_stack_plainly(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    let is_stack = |it| {
        decoded.op_kind(it) == OpKind::Register
            && decoded.op_register(it).full_register() == Reg::RSP
    };
    match (0..decoded.op_count()).find(|&it| is_stack(it)) {
        None => true,
        Some(operand) if decoded.op_register(operand) != Reg::RSP => false,
        Some(0) if matches!(decoded.mnemonic(), Add | Sub | And | Mov) => {
            decoded.op1_kind() != OpKind::Memory
        }
        Some(0) => matches!(decoded.mnemonic(), Lea | Cmp | Test | Push),
        Some(_) => !matches!(decoded.mnemonic(), Xchg | Xadd),
    }
}

fn switch(body: &Body, target: Target, key: Target) -> Result<Step, &'static str> {
    let to = target.label().and_then(|label| body.position(label));
    let (Some(to), Target::Symbol { symbol, addend }) = (to, key) else {
        return Err("a jump label that leaves the function");
    };
    // The lowest bits of the key's address are flags.
    let (key, if_on) = (Target::Symbol { symbol, addend: addend & !3 }, addend & 1 == 0);
    let is_tracepoint = body.all.program.object[symbol].name.starts_with("__tracepoint_");
    Ok(if is_tracepoint && if_on { Step::Skip } else { Step::Switch { key, to, if_on } })
}

fn branch(body: &Body, insn: &Insn, decoded: &Instruction) -> Result<Step, &'static str> {
    let (program, graph) = (body.all.program, body.all.graph);
    let is_far = decoded.is_call_far_indirect() || decoded.is_jmp_far_indirect();
    let is_odd_return = insn.flow == Flow::Return && decoded.stack_pointer_increment() > 8;
    if is_far || is_odd_return || insn.is(Traits::CONDITIONAL) && !decoded.is_jcc_short_or_near() {
        return Err("an unusual branch");
    }
    let is_tail = matches!(insn.flow, Flow::Jump | Flow::IndirectJump);
    let callee = match (insn.flow, insn.register(), program.branch_target(insn)) {
        (Flow::Return, ..) => return Ok(Step::Return),
        (_, Some(register), _) => Callee::Register(register),
        (_, _, None) if decoded.has_segment_prefix() => return Err("an access through a segment"),
        (_, _, None) => Callee::Memory,
        (_, _, Some(Target::Code { delta: 1.., .. })) => return Err("an unusual branch"),
        (_, _, Some(target @ Target::Code { label, .. })) => {
            match (body.position(label).filter(|_| is_tail), graph.function_at(program, label)) {
                (Some(to), _) => return Ok(Step::Jump { to }),
                (_, None) => Callee::Kernel(target, Kind::Call),
                _ => Callee::Own(
                    graph
                        .entered_at(program, label)
                        .ok_or("a branch into the middle of a function")?,
                ),
            }
        }
        (_, _, Some(target @ Target::Symbol { symbol, .. })) => {
            let kind = match &*program.object[symbol].name {
                name if ATOMIC.iter().any(|start| name.starts_with(start)) => {
                    return Err("a spinlock, an RCU read lock or the like");
                }
                name if FATAL.contains(&name) => return Ok(Step::Bug),
                "memcpy" | "__memcpy" | "memmove" | "__memmove" => Kind::Copy,
                "memset" | "__memset" => Kind::Fill,
                name if is_library(name) => Kind::Library,
                _ => Kind::Call,
            };
            Callee::Kernel(target, kind)
        }
    };
    Ok(Step::Call { callee, is_tail })
}

/// The field of the message that stands for a per-CPU variable.
fn per_cpu(program: &Program, insn: &Insn, decoded: &Instruction) -> Result<u32, &'static str> {
    let named = program.operands(insn).iter().find_map(|it| match (it.role, it.target) {
        (Role::Memory, Target::Symbol { symbol, addend }) => {
            Some((&*program.object[symbol].name, addend))
        }
        _ => None,
    });
    let is_fixed = matches!(decoded.memory_base(), Reg::None | Reg::RIP)
        && decoded.memory_index() == Reg::None;
    let (start, offset) = match named {
        _ if !is_fixed => return Err("per-CPU data"),
        None if decoded.memory_displacement64() == CANARY => (field::CANARY, 0),
        Some(("current_task", offset @ 0..8)) => (field::TASK, offset),
        // It starts with the task, the preempt count and the CPU, as the message does.
        Some(("pcpu_hot" | "const_pcpu_hot", offset @ 0..16)) => (field::TASK, offset),
        Some(("__preempt_count", offset @ 0..4)) => (field::PREEMPT_COUNT, offset),
        Some(("cpu_number", 0)) => (field::CPU, 0),
        Some(("numa_node", 0)) => (field::NODE, 0),
        Some(("__stack_chk_guard" | "__ref_stack_chk_guard", 0)) => (field::CANARY, 0),
        _ => return Err("per-CPU data"),
    };
    Ok(start + offset as u32)
}
