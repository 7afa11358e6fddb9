//! Finds where each address, stored value, argument and result of the moved code can come from.
//!
//! Values flow forward through registers, the slots of a frame, and calls between moved functions.
//! An origin too many lets a program reach more than it needs. One too few makes a call fail.

use std::collections::{BTreeSet, HashMap};

use elfmodel::code::Target;
use elfmodel::tables::orc::Base;
use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::program::field;
use super::sites::{Function, Kind, Place, Places, Plan, Site, named_by};
use super::steps::{Callee, Step};
use super::values::{Origin, Value, Values};
use crate::asm::{R10, R11, RAX, RCX, RDI, RDX, RSI};

/// The registers of a message, in order.
const PASSED: [u8; 7] = [RDI, RSI, RDX, RCX, 8, 9, RAX];
const MAX_ERRNO: i64 = 4095;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State([Value; 16]);

impl std::ops::Index<u8> for State {
    type Output = Value;
    fn index(&self, register: u8) -> &Value {
        &self.0[usize::from(register)]
    }
}

impl std::ops::IndexMut<u8> for State {
    fn index_mut(&mut self, register: u8) -> &mut Value {
        &mut self.0[usize::from(register)]
    }
}

/// What is known of a function, wherever it is called from.
#[derive(Clone, Default)]
struct Summary {
    entry: State,
    results: [Value; 2],
    /// By the distance from the caller's stack pointer. Any store to one counts for all its loads.
    slots: HashMap<i64, Value>,
    /// What is stored at places in the frame that are not known.
    loose: Value,
    /// The lowest slot whose address is taken.
    escaped: Option<i64>,
    reads_stack: bool,
    compares_with_errors: bool,
}

struct Tracer<'t> {
    values: Values,
    summaries: Vec<Summary>,
    /// The result of any function that a call through a pointer may enter.
    pointed_result: Value,
    numbers: &'t [Option<usize>],
    sites: &'t mut [Site],
    places: &'t mut Places,
    info: InstructionInfoFactory,
    has_changed: bool,
}

/// An instruction, and the state before it.
struct Here<'h> {
    function: &'h Function<'h>,
    number: usize,
    decoded: Instruction,
    named: [Option<Target>; 2],
    /// How far below the caller's the stack pointer is.
    depth: Option<i64>,
    state: State,
}

/// Fills in the operands of the sites, and the results of the functions.
pub(super) fn trace(plan: &mut Plan) {
    let mut tracer = Tracer {
        values: Values::new(),
        summaries: vec![Summary::default(); plan.functions.len()],
        pointed_result: Default::default(),
        numbers: &plan.numbers,
        sites: &mut plan.sites,
        places: &mut plan.places,
        info: InstructionInfoFactory::new(),
        has_changed: true,
    };
    for (number, _) in plan.functions.iter().enumerate().filter(|(_, it)| it.moved.is_entered) {
        for (register, index) in PASSED.into_iter().zip(0..) {
            tracer.summaries[number].entry[register] =
                tracer.values.of(Origin::Argument(number as u32, index), 0);
        }
    }
    while std::mem::take(&mut tracer.has_changed) {
        plan.functions.iter().enumerate().for_each(|(number, it)| tracer.walk(number, it));
    }
    for (function, summary) in plan.functions.iter_mut().zip(&tracer.summaries) {
        function.moved.results = summary.results.map(|it| tracer.values[it].sources.clone());
        function.moved.may_return_error =
            tracer.values[summary.results[0]].may_be_error || summary.compares_with_errors;
        // A frame pointer or a `va_list` leads to the arguments too.
        function.moved.reads_stack = summary.reads_stack || summary.escaped.is_some();
    }
}

fn number_of(register: Register) -> u8 {
    register.full_register().number() as u8
}

impl Tracer<'_> {
    fn walk(&mut self, number: usize, function: &Function) {
        let (body, program) = (&function.body, function.body.all.program);
        let mut states = vec![None; body.insns.len()];
        states[0] = Some(self.summaries[number].entry);
        let mut pending = BTreeSet::from([0]);
        while let Some(position) = pending.pop_first() {
            let (Some(state), Some((step, site))) = (states[position], function.steps[position])
            else {
                continue;
            };
            let (insn, decoded) = (body.insns[position], body.decode(position));
            let depth = match program.orc.base(insn.unwind) {
                Base::Stack(depth) => Some(depth.into()),
                _ => None,
            };
            let here = Here {
                function,
                number,
                decoded,
                named: named_by(body, insn, &decoded),
                depth,
                state,
            };
            let after = self.step(&here, step, site as usize);
            for next in step.successors(body, position) {
                let mut joined = states[next].unwrap_or(after);
                (0..16).for_each(|it| joined[it] = self.values.join(joined[it], after[it]));
                if states[next].replace(joined) != Some(joined) {
                    pending.insert(next);
                }
            }
        }
    }

    /// Adds to something that other walks depend on.
    fn widen(&mut self, value: Value, place: impl Fn(&mut Self) -> &mut Value) {
        let old = *place(self);
        let new = self.values.join(old, value);
        self.has_changed |= new != old;
        *place(self) = new;
    }

    fn set_operands(&mut self, site: usize, operands: impl IntoIterator<Item = Value>) {
        self.sites[site].operands =
            operands.into_iter().map(|it| self.values[it].sources.clone()).collect();
    }

    /// The state on the way to the next instruction.
    fn step(&mut self, here: &Here, step: Step, site: usize) -> State {
        let mut state = here.state;
        match step {
            Step::Plain => {
                let memory = self.load_slot(here);
                let stored = self.compute(here, memory, &mut state);
                self.store_slot(here, stored);
            }
            Step::PerCpu(offset) => {
                let memory = if offset == field::TASK {
                    self.values.of(Origin::Task, 0)
                } else {
                    Value::default()
                };
                let stored = self.compute(here, memory, &mut state);
                self.store_slot(here, stored);
            }
            Step::Access { kind: Kind::Movs | Kind::Stos, .. } => {
                self.pass_registers(site, Value::default(), &state);
                [RDI, RSI]
                    .into_iter()
                    .for_each(|it| state[it] = self.values.shifted(state[it], None));
            }
            Step::Access { size, .. } => {
                let memory = if size == 8 {
                    self.values.of(Origin::Site(site as u32), 0)
                } else {
                    Value::default()
                };
                let address = self.address(here);
                let address = if self.sites[site].counts_bits {
                    self.values.shifted(address, None)
                } else {
                    address
                };
                let stored = self.compute(here, memory, &mut state);
                self.store_slot(here, stored);
                self.set_operands(site, [address, stored]);
            }
            Step::Switch { key, .. } => {
                let address = self.named(here, Some(key));
                self.set_operands(site, [address, Value::default()]);
            }
            Step::Call { callee, is_tail } => {
                let after = self.call(here, callee, site);
                if !is_tail {
                    return after;
                }
                self.summaries[here.number].reads_stack = true;
                self.leave(here, &after);
            }
            Step::Return => self.leave(here, &state),
            Step::Skip | Step::Jump { .. } | Step::Warn | Step::Bug => {}
        }
        state
    }

    fn leave(&mut self, here: &Here, state: &State) {
        for (index, register) in [RAX, RDX].into_iter().enumerate() {
            self.widen(state[register], |it| &mut it.summaries[here.number].results[index]);
        }
        if here.function.has_address_taken {
            self.widen(state[RAX], |it| &mut it.pointed_result);
        }
    }

    fn pass_registers(&mut self, site: usize, target: Value, state: &State) {
        let passed = &PASSED[..self.sites[site].signature.registers.into()];
        self.set_operands(site, [target].into_iter().chain(passed.iter().map(|&it| state[it])));
        // Only assembly takes an argument in %rax.
        let is_dead = |register| register == RAX || self.values[state[register]].is_dead;
        self.sites[site].dead =
            passed.iter().zip(0..).map(|(&it, bit)| u8::from(is_dead(it)) << bit).sum();
    }

    fn call(&mut self, here: &Here, callee: Callee, mut site: usize) -> State {
        let mut after = here.state;
        PASSED.into_iter().chain([R10, R11]).for_each(|it| after[it] = self.values.dead(after[it]));
        let target = match (callee, self.sites.get(site).and_then(|it| it.callee)) {
            (Callee::Own(index), _) if self.numbers[index].is_some() => {
                let number = self.numbers[index].unwrap_or_default();
                for register in PASSED {
                    self.widen(here.state[register], |it| {
                        &mut it.summaries[number].entry[register]
                    });
                }
                let [first, second] = self.summaries[number].results;
                (after[RAX], after[RDX]) = (first, self.values.dead(second));
                return after;
            }
            (Callee::Register(register), _) => here.state[register],
            (Callee::Memory, _) if here.decoded.memory_base() == Register::RSP => {
                self.load_slot(here)
            }
            (Callee::Memory, _) => {
                let address = self.address(here);
                self.set_operands(site, [address, Value::default()]);
                site += 1;
                self.values.of(Origin::Site(site as u32 - 1), 0)
            }
            (_, Some(target)) => {
                self.values.of(Origin::Place(self.places.number(Place::Way(target))), 0)
            }
            (_, None) => Value::default(),
        };
        self.pass_registers(site, target, &here.state);
        let result = self.values.of(Origin::Site(site as u32), 0);
        match (self.sites[site].kind, self.sites[site].signature.results) {
            (Kind::Copy | Kind::Fill, _) => after[RAX] = here.state[RDI],
            (Kind::Indirect, _) => after[RAX] = self.values.join(result, self.pointed_result),
            (_, 0) => {}
            _ if self.sites[site].signature.returns_number => after[RAX] = Value::default(),
            (_, 2) => (after[RAX], after[RDX]) = (result, result),
            _ => after[RAX] = result,
        }
        after
    }

    fn named(&mut self, here: &Here, target: Option<Target>) -> Value {
        target.map_or(Value::default(), |target| {
            let (place, offset) = self.places.locate(&here.function.body, target);
            self.values.of(Origin::Place(place), offset)
        })
    }

    fn register(&mut self, here: &Here, register: Register) -> Value {
        match register {
            Register::RSP => self.values.of(Origin::Stack, 0),
            _ if register.is_gpr64() => here.state[number_of(register)],
            _ => Value::default(),
        }
    }

    /// What the memory operand points to.
    fn address(&mut self, here: &Here) -> Value {
        let (base, index) = (here.decoded.memory_base(), here.decoded.memory_index());
        let (symbol, from_base) = (self.named(here, here.named[0]), self.register(here, base));
        match (here.named[0], base, index) {
            (Some(_), Register::None | Register::RIP, Register::None) => symbol,
            (None, _, Register::None) => {
                self.values.shifted(from_base, Some(here.decoded.memory_displacement64() as i64))
            }
            _ => {
                let from_index = self.register(here, index);
                let registers = self.values.join(from_base, from_index);
                let all = self.values.join(symbol, registers);
                self.values.shifted(all, None)
            }
        }
    }

    /// The slot of the frame that an instruction uses: `Some(None)` if it is not known which.
    fn slot(here: &Here) -> Option<Option<i64>> {
        let decoded = &here.decoded;
        let offset = match decoded.mnemonic() {
            _ if decoded.memory_base() == Register::RSP => {
                Some(decoded.memory_displacement64() as i64)
                    .filter(|_| decoded.memory_index() == Register::None)
            }
            Mnemonic::Pop => Some(0),
            _ => return None,
        };
        Some(offset.zip(here.depth).map(|(offset, depth)| offset - depth))
    }

    fn load_slot(&mut self, here: &Here) -> Value {
        let Some(slot) = Self::slot(here) else { return Value::default() };
        let summary = &mut self.summaries[here.number];
        summary.reads_stack |= slot.is_none_or(|slot| slot >= 0);
        let Some(slot) = slot.filter(|&slot| slot < 0) else {
            return self.values.of(Origin::Anywhere, 0);
        };
        let is_escaped = summary.escaped.is_some_and(|lowest| slot >= lowest);
        let stored =
            self.values.join(summary.slots.get(&slot).copied().unwrap_or_default(), summary.loose);
        let written = if is_escaped { self.values.of(Origin::Frame, 0) } else { Value::default() };
        self.values.join(stored, written)
    }

    fn store_slot(&mut self, here: &Here, value: Value) {
        let decoded = &here.decoded;
        let is_written = |info: &mut InstructionInfoFactory| {
            let memory = info.info(decoded).used_memory();
            memory.iter().any(|it| it.base() == Register::RSP && it.access() != OpAccess::Read)
        };
        let slot = match decoded.mnemonic() {
            Mnemonic::Push => here.depth.map(|depth| -depth - 8),
            _ if decoded.memory_size().size() == 8 && is_written(&mut self.info) => {
                Self::slot(here).flatten()
            }
            _ => return,
        };
        match slot {
            Some(slot) => {
                self.widen(value, |it| it.summaries[here.number].slots.entry(slot).or_default())
            }
            None => self.widen(value, |it| &mut it.summaries[here.number].loose),
        }
    }

    /// From a slot whose address is taken upwards, others may write the frame.
    fn note_escape(&mut self, here: &Here) {
        let decoded = &here.decoded;
        let is_stack = |it| {
            decoded.op_kind(it) == OpKind::Register && decoded.op_register(it) == Register::RSP
        };
        let offset = match decoded.mnemonic() {
            Mnemonic::Push if is_stack(0) => 0,
            _ if is_stack(0) => return,
            Mnemonic::Lea if decoded.memory_base() == Register::RSP => {
                decoded.memory_displacement64() as i64
            }
            _ if (1..decoded.op_count()).any(is_stack) => 0,
            _ => return,
        };
        let slot = here.depth.map_or(i64::MIN, |depth| offset - depth);
        let escaped = &mut self.summaries[here.number].escaped;
        if escaped.is_none_or(|lowest| slot < lowest) {
            (*escaped, self.has_changed) = (Some(slot), true);
        }
    }

    /// Sets the registers that an instruction writes, and gives what it may write to memory.
    fn compute(&mut self, here: &Here, memory: Value, state: &mut State) -> Value {
        let decoded = &here.decoded;
        self.note_escape(here);
        let result = self.result(here, memory);
        let explicit =
            || (0..decoded.op_count()).map(|it| decoded.op_register(it)).filter(|it| it.is_gpr());
        let used = self.info.info(decoded).used_registers();
        let written = used.iter().filter(|it| {
            it.register().is_gpr() && !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)
        });
        for register in written.map(|it| number_of(it.register())) {
            state[register] =
                match explicit().find(|&it| number_of(it) == register).map(Register::size) {
                    Some(4) => Value::default(),
                    Some(1 | 2) => {
                        let kept = self.values.shifted(here.state[register], None);
                        self.values.dead(kept)
                    }
                    _ => result,
                };
        }
        result
    }

    fn result(&mut self, here: &Here, memory: Value) -> Value {
        use Mnemonic::*;
        let decoded = &here.decoded;
        let constant =
            decoded.try_immediate(1).ok().filter(|_| here.named[1].is_none()).map(|it| it as i64);
        let [first, second] = [0, 1].map(|index| match decoded.op_kind(index) {
            _ if index >= decoded.op_count() => Value::default(),
            OpKind::Register => self.register(here, decoded.op_register(index)),
            OpKind::Memory => memory,
            _ => self.named(here, here.named[1]),
        });
        let is_self = decoded.op1_kind() == OpKind::Register
            && decoded.op0_register() == decoded.op1_register();
        match (decoded.mnemonic(), constant) {
            (Mov, Some(number)) if (-MAX_ERRNO..0).contains(&number) => self.values.error(),
            (Movsxd | Cdqe, _) => self.values.error(),
            (Mov | Movnti, _) => second,
            (Push, _) => first,
            // Small code pops into any free register, just to give a word back.
            (Pop, _) => self.values.dead(memory),
            (Lea, _) => self.address(here),
            (Add, Some(distance)) => self.values.shifted(first, Some(distance)),
            (Sub, Some(distance)) => self.values.shifted(first, distance.checked_neg()),
            (Xor | Sub | Sbb, _) if is_self => Value::default(),
            (Xchg, _) => self.values.join(first, second),
            (Cmp, Some(limit)) => {
                self.summaries[here.number].compares_with_errors |= limit == -MAX_ERRNO - 1;
                Value::default()
            }
            _ if decoded.condition_code() != iced_x86::ConditionCode::None => {
                self.values.join(first, second)
            }
            (mnemonic, _) => {
                let mut all = self.values.join(first, second);
                if matches!(mnemonic, Cmpxchg | Mul | Imul | Div | Idiv) {
                    all = self.values.join(all, here.state[RAX]);
                }
                if decoded.op_count() > 2 && decoded.op2_kind() == OpKind::Register {
                    let third = self.register(here, decoded.op2_register());
                    all = self.values.join(all, third);
                }
                // What `cmpxchg` stores and loads, it leaves as it is.
                if mnemonic == Cmpxchg { all } else { self.values.shifted(all, None) }
            }
        }
    }
}
