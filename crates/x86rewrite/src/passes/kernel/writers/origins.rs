//! Follows a value backwards through one function, by way of registers and of spills.

use elfmodel::code::{Flow, Insn, Program, Role, Target, Traits};
use elfmodel::tables::orc::Base;
use iced_x86::{Code, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::Gap;
use crate::calls::body::Body;
use crate::calls::indirect::definitions::{number, written};

/// `%rcx`, `%rdx`, `%rsi`, `%rdi`, `%r8` and `%r9`.
const ARGUMENTS: u16 = 0b11_1100_0110;

/// Where a value comes from on some path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The instruction at this position reads it from memory that may be writable.
    Load(usize),
    /// It is the address of a function.
    Function,
    /// It is another constant, or comes from read-only data.
    Constant,
    /// The caller passes it in this register.
    Argument(u8),
    /// The trail ends.
    Lost(Gap),
}

/// What holds a value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Register(u8),
    /// A word of the frame, by its distance from the caller's stack pointer.
    Slot(i64),
}

/// One step back.
enum Step {
    From(Holder),
    End(Origin),
}

/// One function, with the ways into each of its instructions.
pub(super) struct Paths<'b> {
    pub body: Body<'b>,
    pub decoded: Vec<Instruction>,
    written: Vec<u16>,
    /// Each step of control as (to, from), in order.
    edges: Vec<(u32, u32)>,
    /// The lowest word of the frame whose address is taken. Compilers spill below all such.
    first_variable: i64,
}

impl<'b> Paths<'b> {
    /// `comes_back` tells whether a direct call may return.
    pub fn new(
        body: Body<'b>,
        info: &mut InstructionInfoFactory,
        comes_back: impl Fn(&Insn) -> bool,
    ) -> Self {
        let positions = 0..body.insns.len();
        let decoded: Vec<_> = positions.clone().map(|at| body.decode(at)).collect();
        let written = positions.clone().map(|at| written(&body, at, &decoded[at], info)).collect();
        let mut edges = Vec::new();
        for from in positions.clone() {
            // A path that the compiler does not have would lead to loads of other things.
            if body.insns[from].flow != Flow::Call || comes_back(body.insns[from]) {
                edges.extend(body.successors(from).map(|(to, _)| (to as u32, from as u32)));
            }
        }
        edges.sort_unstable();
        let mut paths = Self { body, decoded, written, edges, first_variable: 0 };
        paths.first_variable = positions.filter_map(|at| paths.slot_taken(at)).min().unwrap_or(0);
        paths
    }

    /// The origins of what a register holds before the instruction at a position.
    pub fn of_register(&self, position: usize, register: u8) -> Vec<Origin> {
        self.follow(position, Step::From(Holder::Register(register)))
    }

    /// The origins of the target of the indirect branch at a position.
    pub fn of_target(&self, position: usize) -> Vec<Origin> {
        match self.body.insns[position].register() {
            Some(register) => self.of_register(position, register),
            None => self.follow(position, self.read(position)),
        }
    }

    /// The origins of the word that a plain move stores outside the frame; none for anything else.
    pub fn of_stored(&self, position: usize) -> Vec<Origin> {
        let insn = &self.decoded[position];
        let is_store = matches!(insn.code(), Code::Mov_rm64_r64 | Code::Mov_rm64_imm32)
            && insn.op0_kind() == OpKind::Memory
            && insn.memory_base() != Register::RSP;
        if is_store { self.follow(position, self.source(position)) } else { Vec::new() }
    }

    fn follow(&self, position: usize, first: Step) -> Vec<Origin> {
        let (mut origins, mut seen) = (Vec::new(), FxHashSet::default());
        let mut pending = vec![(position, first)];
        while let Some((position, step)) = pending.pop() {
            let holder = match step {
                Step::From(holder) if seen.insert((position, holder)) => holder,
                Step::End(origin) if !origins.contains(&origin) => {
                    origins.push(origin);
                    continue;
                }
                _ => continue,
            };
            if position == 0 {
                pending.push((0, Step::End(at_entry(holder))));
            }
            let first = self.edges.partition_point(|&(to, _)| (to as usize) < position);
            let edges = self.edges[first..].iter().take_while(|&&(to, _)| to as usize == position);
            for &(_, from) in edges {
                let from = from as usize;
                pending.push((from, self.step(from, holder)));
                if let (Holder::Register(register), true) = (holder, self.is_cmov(from))
                    && number(self.decoded[from].op0_register()) == Some(register)
                {
                    pending.push((from, Step::From(holder)));
                }
            }
        }
        // Only another function's jump leads there.
        if origins.is_empty() { vec![Origin::Lost(Gap::Unusual)] } else { origins }
    }

    /// Where the value that `holder` has after the instruction at a position was before it.
    fn step(&self, position: usize, holder: Holder) -> Step {
        let (insn, decoded) = (self.body.insns[position], &self.decoded[position]);
        let is_written = match holder {
            Holder::Register(register) => self.written[position] >> register & 1 == 1,
            Holder::Slot(slot) => self.writes_slot(position, slot),
        };
        match insn.flow {
            _ if !is_written => Step::From(holder),
            Flow::Call | Flow::IndirectCall => lost(Gap::Result),
            _ if insn.is(Traits::FIXED) => lost(Gap::Unusual),
            _ if matches!(holder, Holder::Slot(slot) if self.slot_named(position) != Some(slot)) => {
                lost(Gap::Computed)
            }
            _ if self.is_cmov(position) && decoded.op1_kind() == OpKind::Register => {
                held_in(decoded.op1_register())
            }
            _ => self.source(position),
        }
    }

    /// What a move moves.
    fn source(&self, position: usize) -> Step {
        let insn = &self.decoded[position];
        match (insn.code(), insn.op1_kind()) {
            (Code::Mov_r64_rm64 | Code::Mov_rm64_r64, OpKind::Register) => {
                held_in(insn.op1_register())
            }
            (Code::Mov_r64_rm64, _) => self.read(position),
            (Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 | Code::Mov_r32_imm32, _) => {
                self.constant(position)
            }
            (Code::Lea_r64_m, _) if insn.is_ip_rel_memory_operand() => self.constant(position),
            (_, OpKind::Register)
                if insn.mnemonic() == Mnemonic::Xor
                    && insn.op0_register() == insn.op1_register() =>
            {
                Step::End(Origin::Constant)
            }
            _ => lost(Gap::Computed),
        }
    }

    fn constant(&self, position: usize) -> Step {
        let program = self.program();
        let is_function = (program.operands(self.body.insns[position]).iter())
            .any(|it| it.role == Role::Address && program.entered_function(it.target).is_some());
        Step::End(if is_function { Origin::Function } else { Origin::Constant })
    }

    /// What the memory operand at a position holds.
    fn read(&self, position: usize) -> Step {
        let (program, insn) = (self.program(), self.body.insns[position]);
        let decoded = &self.decoded[position];
        let is_in_frame = match program.orc.base(insn.unwind) {
            _ if decoded.memory_base() == Register::RSP => true,
            Base::Register(base) => number(decoded.memory_base()) == Some(base),
            _ => false,
        };
        let mut named = program.operands(insn).iter().filter(|it| it.role == Role::Memory);
        if is_in_frame {
            let slot = self.slot_named(position).filter(|&slot| slot < self.first_variable);
            slot.map_or(lost(Gap::Frame), |slot| Step::From(Holder::Slot(slot)))
        } else if named.any(|it| is_read_only(program, it.target)) {
            Step::End(Origin::Constant)
        } else if matches!(decoded.segment_prefix(), Register::FS | Register::GS) {
            lost(Gap::PerCpu)
        } else {
            Step::End(Origin::Load(position))
        }
    }

    fn writes_slot(&self, position: usize, slot: i64) -> bool {
        let (insn, decoded) = (self.body.insns[position], &self.decoded[position]);
        if insn.is(Traits::PUSHES) {
            return self.stack_pointer(position) == Some(slot + 8);
        }
        let size = decoded.memory_size().size() as i64;
        insn.flow == Flow::Next
            && decoded.op0_kind() == OpKind::Memory
            && !matches!(decoded.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
            && self.slot_named(position).is_some_and(|at| at < slot + 8 && slot < at + size)
    }

    fn stack_pointer(&self, position: usize) -> Option<i64> {
        match self.program().orc.base(self.body.insns[position].unwind) {
            Base::Stack(depth) => Some(-i64::from(depth)),
            _ => None,
        }
    }

    /// The place in the frame that a memory operand names, if that is one fixed place.
    fn slot_named(&self, position: usize) -> Option<i64> {
        let insn = &self.decoded[position];
        let is_fixed = insn.memory_base() == Register::RSP && insn.memory_index() == Register::None;
        let stack_pointer = self.stack_pointer(position).filter(|_| is_fixed)?;
        Some(stack_pointer.wrapping_add(insn.memory_displacement64() as i64))
    }

    /// The place in the frame from which an instruction lets code reach others by a pointer or index.
    fn slot_taken(&self, position: usize) -> Option<i64> {
        let insn = &self.decoded[position];
        let is_computed = insn.mnemonic() == Mnemonic::Lea || insn.memory_index() != Register::None;
        if insn.op0_register() == Register::RSP {
            None
        } else if insn.memory_base() == Register::RSP && is_computed {
            Some(self.stack_pointer(position)?.wrapping_add(insn.memory_displacement64() as i64))
        } else {
            self.stack_pointer(position).filter(|_| insn.op1_register() == Register::RSP)
        }
    }

    fn is_cmov(&self, position: usize) -> bool {
        use Mnemonic::*;
        let insn = &self.decoded[position];
        matches!(
            insn.mnemonic(),
            Cmova
                | Cmovae
                | Cmovb
                | Cmovbe
                | Cmove
                | Cmovg
                | Cmovge
                | Cmovl
                | Cmovle
                | Cmovne
                | Cmovns
                | Cmovs
        ) && insn.op0_register().is_gpr64()
    }

    fn program(&self) -> &'b Program<'b> {
        self.body.all.program
    }
}

fn lost(gap: Gap) -> Step {
    Step::End(Origin::Lost(gap))
}

fn held_in(register: Register) -> Step {
    let number = number(register).filter(|_| register != Register::RSP);
    number.map_or(lost(Gap::Computed), |number| Step::From(Holder::Register(number)))
}

fn at_entry(holder: Holder) -> Origin {
    match holder {
        Holder::Register(register) if ARGUMENTS >> register & 1 == 1 => Origin::Argument(register),
        Holder::Register(_) => Origin::Lost(Gap::Unusual),
        Holder::Slot(_) => Origin::Lost(Gap::Frame),
    }
}

/// The kernel protects `.data..ro_after_init` before it loads any module.
fn is_read_only(program: &Program, target: Target) -> bool {
    let Target::Symbol { symbol, .. } = target else {
        return true;
    };
    let elfmodel::elf::Place::Section(section) = program.object[symbol].place else {
        return false;
    };
    let section = &program.object[section];
    !section.is_writable() || section.name == ".data..ro_after_init"
}
