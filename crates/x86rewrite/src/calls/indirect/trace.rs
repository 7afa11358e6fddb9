//! Follows a register back through one function, to a [`Value`].

use elfmodel::code::{Flow, Role, Target};
use iced_x86::{ConditionCode, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::data::Data;
use super::definitions::{CALLER, Definitions, added_constant, number};
use super::values::{Region, Root, Term, Value, Values};
use crate::asm::{RAX, RSP};
use crate::calls::body::Body;

/// The registers of the first arguments: `%rdi`, `%rsi`, `%rdx`, `%rcx`, `%r8` and `%r9`.
pub const ARGUMENTS: [u8; 6] = [7, 6, 2, 1, 8, 9];
/// How many arguments on the stack are followed.
pub const STACK_ARGUMENTS: usize = 6;
/// How many instructions in a row a value is followed through.
const MAX_DEPTH: usize = 48;
/// How many stores to one place of the stack frame are looked at.
const MAX_SPILLS: usize = 16;

#[derive(Clone, Copy)]
enum Progress {
    Untouched,
    /// Being traced, and whether that has led back to it.
    Open(bool),
    Done(Value),
}

/// The values in one function.
pub struct Tracer<'t> {
    pub body: &'t Body<'t>,
    pub decoded: Vec<Instruction>,
    pub values: &'t mut Values,
    data: &'t Data<'t>,
    definitions: Definitions,
    /// For each position, what it leaves in its destination.
    results: Vec<Progress>,
    /// The positions that store a word at each offset of the stack frame.
    spills: FxHashMap<i32, Vec<usize>>,
    depth: usize,
}

impl<'t> Tracer<'t> {
    pub fn new(
        body: &'t Body,
        data: &'t Data,
        values: &'t mut Values,
        info: &mut InstructionInfoFactory,
    ) -> Self {
        let decoded: Vec<_> = (0..body.insns.len()).map(|position| body.decode(position)).collect();
        let definitions = Definitions::new(body, &decoded, info);
        let (results, spills) = (vec![Progress::Untouched; decoded.len()], FxHashMap::default());
        let mut tracer =
            Self { body, decoded, values, data, definitions, results, spills, depth: 0 };
        for position in 0..tracer.decoded.len() {
            if let Some(offset) =
                tracer.frame_offset(position).filter(|_| tracer.is_store(position))
            {
                tracer.spills.entry(offset).or_default().push(position);
            }
        }
        tracer
    }

    /// Whether a position moves a word to memory.
    pub fn is_store(&self, position: usize) -> bool {
        let insn = &self.decoded[position];
        matches!(insn.mnemonic(), Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Cmpxchg)
            && insn.op0_kind() == OpKind::Memory
            && insn.memory_size().size() == 8
    }

    /// What a register holds before a position runs.
    pub fn register(&mut self, position: usize, register: u8) -> Value {
        let function = self.body.function as u32;
        if register == RSP {
            let frame = Term::from(Root::Known(Region::Frame(function)));
            return self.values.one(frame.plus(self.definitions.stack_offsets[position], false));
        }
        let writers = self.definitions.reaching(position, register);
        let of_writer = |&writer: &usize| match ARGUMENTS.iter().position(|&r| r == register) {
            Some(number) if writer == CALLER => {
                self.values.one(Root::Argument(function, number as u8))
            }
            None if writer == CALLER => Value::NONE,
            _ if self.destination(writer) == Some(register) => self.result(writer),
            _ => Value::NONE,
        };
        let alternatives: Vec<_> = writers.iter().map(of_writer).collect();
        self.values.union(&alternatives)
    }

    /// The number that a register holds before a position runs, if it is always the same.
    pub fn constant(&mut self, position: usize, register: u8) -> Option<i32> {
        let [writer] = *self.definitions.reaching(position, register) else {
            return None;
        };
        let insn = self.decoded.get(writer).filter(|insn| insn.mnemonic() == Mnemonic::Mov)?;
        insn.try_immediate(1).ok()?.try_into().ok()
    }

    /// What an instruction's operand holds.
    pub fn operand(&mut self, position: usize, operand: u32) -> Value {
        let insn = self.decoded[position];
        match insn.op_kind(operand) {
            OpKind::Register if insn.op_register(operand).is_gpr64() => {
                self.named_register(position, insn.op_register(operand))
            }
            OpKind::Memory if insn.memory_size().size() == 8 => self.load(position),
            OpKind::Register | OpKind::Memory => Value::NONE,
            _ => {
                self.relocated(position, Role::Address).map_or(Value::NONE, |t| self.values.one(t))
            }
        }
    }

    /// The address of an instruction's operand in memory.
    pub fn address(&mut self, position: usize) -> Value {
        let insn = self.decoded[position];
        let has_index = insn.memory_index() != Register::None;
        let role = if insn.mnemonic() == Mnemonic::Lea { Role::Address } else { Role::Memory };
        if let Some(term) = self.relocated(position, role) {
            return self.values.one(term.plus(0, has_index || insn.memory_base().is_gpr()));
        }
        if !insn.memory_base().is_gpr64() {
            return Value::NONE;
        }
        let mut base = self.named_register(position, insn.memory_base());
        if has_index && insn.memory_index_scale() == 1 {
            let other = self.named_register(position, insn.memory_index());
            base = self.values.sum(base, other);
        }
        self.values.plus(base, insn.memory_displacement64() as i32, has_index)
    }

    /// The import that a position branches to.
    pub fn import(&self, position: usize) -> Option<&'t str> {
        let program = self.body.all.program;
        match program.branch_target(self.body.insns[position])? {
            Target::Symbol { symbol, .. } => Some(&program.object[symbol].name),
            Target::Code { .. } => None,
        }
    }

    /// The function whose entry a position branches to.
    pub fn callee(&self, position: usize) -> Option<u32> {
        let (program, graph) = (self.body.all.program, self.body.all.graph);
        let label = program.branch_target(self.body.insns[position])?.label()?;
        graph.entered_at(program, label).map(|function| function as u32)
    }

    /// What the call at a position returns.
    pub fn returned(&mut self, position: usize) -> Value {
        match (self.callee(position), self.import(position)) {
            (Some(function), _) => self.values.one(Root::Result(function)),
            // A duplicate holds the same pointers as its original.
            (_, Some("kmemdup" | "kmemdup_noprof")) => self.register(position, ARGUMENTS[0]),
            (_, Some("devm_kmemdup")) => self.register(position, ARGUMENTS[1]),
            _ => self.values.one(Root::Unknown),
        }
    }

    fn named_register(&mut self, position: usize, register: Register) -> Value {
        number(register).map_or(Value::NONE, |register| self.register(position, register))
    }

    fn relocated(&self, position: usize, role: Role) -> Option<Term> {
        let operands = self.body.all.program.operands(self.body.insns[position]);
        self.data.term(operands.iter().find(|operand| operand.role == role)?.target)
    }

    /// The offset in the stack frame that an instruction names through the stack pointer.
    fn frame_offset(&self, position: usize) -> Option<i32> {
        let insn = &self.decoded[position];
        (insn.memory_base() == Register::RSP && insn.memory_index() == Register::None).then(|| {
            self.definitions.stack_offsets[position]
                .wrapping_add(insn.memory_displacement64() as i32)
        })
    }

    fn load(&mut self, position: usize) -> Value {
        if let Some(spills) = self.frame_offset(position).and_then(|at| self.spills.get(&at)) {
            let spills: Vec<_> = spills.iter().copied().take(MAX_SPILLS).collect();
            let stored: Vec<_> = spills.into_iter().map(|spill| self.result(spill)).collect();
            return self.values.union(&stored);
        }
        let address = self.address(position);
        let root = match self.values[address] {
            [] => return Value::NONE,
            [Term { root: Root::Known(Region::Frame(function)), offset, .. }]
                if (1..=STACK_ARGUMENTS as i32).contains(&(offset / 8)) =>
            {
                Root::Argument(function, ARGUMENTS.len() as u8 + (offset / 8) as u8 - 1)
            }
            _ => Root::Load(address),
        };
        self.values.one(root)
    }

    fn destination(&self, position: usize) -> Option<u8> {
        match self.body.insns[position].flow {
            Flow::Call | Flow::IndirectCall => Some(RAX),
            _ => number(self.decoded[position].op0_register()),
        }
    }

    fn result(&mut self, position: usize) -> Value {
        match self.results[position] {
            Progress::Done(value) => return value,
            Progress::Open(_) => self.results[position] = Progress::Open(true),
            Progress::Untouched if self.depth == MAX_DEPTH => {}
            Progress::Untouched => {
                self.results[position] = Progress::Open(false);
                self.depth += 1;
                let mut value = self.compute(position);
                self.depth -= 1;
                // A pointer that a loop moves on may be at any element.
                if matches!(self.results[position], Progress::Open(true)) {
                    let is_static = |term: &Term| matches!(term.root, Root::Known(_));
                    let terms = self.values[value].iter().map(|term| term.plus(0, is_static(term)));
                    value = self.values.of(terms.collect());
                }
                self.results[position] = Progress::Done(value);
                return value;
            }
        }
        Value::NONE
    }

    fn compute(&mut self, position: usize) -> Value {
        let insn = self.decoded[position];
        let is_wide = insn.op0_register().is_gpr64();
        match insn.mnemonic() {
            Mnemonic::Call => self.returned(position),
            Mnemonic::Mov | Mnemonic::Xchg | Mnemonic::Cmpxchg => self.operand(position, 1),
            _ if !is_wide => Value::NONE,
            Mnemonic::Lea => self.address(position),
            Mnemonic::Add | Mnemonic::Sub => {
                let before = self.operand(position, 0);
                // An address as the constant reads as 0.
                match added_constant(&insn).filter(|&constant| constant != 0) {
                    Some(_) if before == Value::NONE => before,
                    Some(constant) => self.values.plus(before, constant, false),
                    None if insn.mnemonic() == Mnemonic::Sub => Value::NONE,
                    None => {
                        let other = self.operand(position, 1);
                        self.values.sum(before, other)
                    }
                }
            }
            // A conditional move.
            _ if insn.condition_code() != ConditionCode::None => {
                let alternatives = [self.operand(position, 0), self.operand(position, 1)];
                self.values.union(&alternatives)
            }
            _ => Value::NONE,
        }
    }
}
