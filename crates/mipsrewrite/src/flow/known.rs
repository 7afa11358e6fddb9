//! Finds the branches whose register holds the same address on every path.
//!
//! Memory is never trusted: a word on the stack may be a field that a callee has changed.

use elfmodel::code::{Flow, Program, Role, Target, Traits};
use elfmodel::elf::Place;
use elfmodel::elf::constants::{R_MIPS_HI16, R_MIPS_LO16};
use rustc_hash::FxHashMap;

use super::Routine;
use super::routine::{Node, Way};
use crate::asm::SLOT;
use crate::word::{AT, KEPT_BY_CALLEES, RA, Registers, T4, V1, bit, op};

/// What a call of the tracer changes.
const CHANGED_BY_TRACER: Registers = bit(AT) | bit(V1) | bit(T4) | bit(RA);

/// 0 is unknown. Otherwise it is twice the number of an address, and 1 more once it is whole.
type Value = u32;
type State = [Value; 32];

struct Search<'r> {
    program: &'r Program<'r>,
    routine: &'r Routine,
    addresses: Vec<Target>,
    numbers: FxHashMap<Target, Value>,
    /// For the nodes that paths meet at.
    states: FxHashMap<usize, State>,
    pending: std::collections::BTreeSet<usize>,
}

/// The node and the target of each such branch that leads to a function's entry or to an import.
pub(super) fn branches(program: &Program, routine: &Routine) -> Vec<(usize, Target)> {
    let is_indirect =
        |node: &Node| matches!(node.insn.flow, Flow::IndirectCall | Flow::IndirectJump);
    if !routine.nodes.iter().any(is_indirect) {
        return Vec::new();
    }
    let mut is_head: Vec<_> = routine.nodes.iter().map(|node| node.is_entry).collect();
    routine.edges.iter().for_each(|edge| is_head[edge.to] = true);
    let mut search = Search {
        program,
        routine,
        addresses: Vec::new(),
        numbers: FxHashMap::default(),
        states: FxHashMap::default(),
        pending: Default::default(),
    };
    for entry in (0..routine.nodes.len()).filter(|&number| routine.nodes[number].is_entry) {
        search.meet(entry, &[0; 32]);
    }
    // Values only get less known, so the last visit of a node has the truth.
    let mut values = vec![0; routine.nodes.len()];
    while let Some(head) = search.pending.pop_first() {
        search.run(head, &is_head, &mut values);
    }
    let known = values
        .into_iter()
        .enumerate()
        .filter(|&(number, value)| value & 1 == 1 && is_indirect(&routine.nodes[number]));
    known
        .map(|(number, value)| (number, search.addresses[value as usize / 2 - 1]))
        .filter(|&(_, target)| is_callee(program, target))
        .collect()
}

/// Whether an address is that of an import, or a function's entry.
pub(super) fn is_callee(program: &Program, target: Target) -> bool {
    match target {
        Target::Symbol { symbol, addend } => {
            addend == 0 && program.object[symbol].place == Place::Undefined
        }
        Target::Code { .. } => program.entered_function(target).is_some(),
    }
}

fn forget(state: &mut State, mut registers: Registers) {
    while registers != 0 {
        state[registers.trailing_zeros() as usize] = 0;
        registers &= registers - 1;
    }
}

impl Search<'_> {
    fn meet(&mut self, node: usize, state: &State) {
        let mut has_changed = !self.states.contains_key(&node);
        let known = self.states.entry(node).or_insert(*state);
        for (known, &value) in known.iter_mut().zip(state) {
            has_changed |= *known != value && *known != 0;
            *known = if *known == value { value } else { 0 };
        }
        if has_changed {
            self.pending.insert(node);
        }
    }

    /// Runs from `head` up to the next one, and notes what each branch goes through.
    fn run(&mut self, head: usize, is_head: &[bool], values: &mut [Value]) {
        let routine = self.routine;
        let mut state = self.states[&head];
        let mut edges = routine.edges[routine.edges.partition_point(|edge| edge.from < head)..]
            .iter()
            .peekable();
        for (number, node) in routine.nodes.iter().enumerate().skip(head) {
            if number != head && is_head[number] {
                return self.meet(number, &state);
            }
            if let Some(register) = node.insn.register() {
                values[number] = state[usize::from(register)];
            }
            let has_edges = edges.peek().is_some_and(|edge| edge.from == number);
            let before = has_edges.then_some(state);
            self.step(&mut state, node, 0);
            let without_slot = node.is_likely().then_some(state);
            if node.insn.len > SLOT {
                self.step(&mut state, node, SLOT);
            }
            while let Some(edge) = edges.next_if(|edge| edge.from == number) {
                let mut arriving = state;
                if edge.way == Way::BySlot {
                    self.step(&mut arriving, &routine.nodes[edge.to - 1], SLOT);
                }
                self.meet(edge.to, &arriving);
                if let Some(before) = before.as_ref().filter(|_| edge.way == Way::Fault) {
                    self.meet(edge.to, before);
                }
            }
            if !node.goes_on() {
                return;
            }
            if node.is_call() {
                // A likely call may have run its slot.
                let slot = node.words[1].uses().writes * u32::from(without_slot.is_some());
                forget(
                    &mut state,
                    slot | if node.insn.is(Traits::TRACE) {
                        CHANGED_BY_TRACER
                    } else {
                        !KEPT_BY_CALLEES
                    },
                );
            } else if let Some(without_slot) = without_slot {
                state = without_slot;
            }
        }
    }

    #[inline]
    fn step(&mut self, state: &mut State, node: &Node, field: u8) {
        let word = node.words[usize::from(field / SLOT)];
        let writes = word.uses().writes;
        if writes == 0 {
            return;
        }
        let mut operands = self.program.operands(&node.insn).iter();
        let value = match operands
            .find(|operand| operand.field == field && operand.role == Role::Address)
        {
            Some(half) if half.kind == R_MIPS_HI16 => self.number(half.target),
            Some(half) if half.kind == R_MIPS_LO16 && word.opcode() == op::ADDIU => {
                let upper = self.number(half.target);
                if state[usize::from(word.rs())] == upper { upper + 1 } else { 0 }
            }
            _ => word.copied().map_or(0, |source| state[usize::from(source)]),
        };
        forget(state, writes);
        if value != 0 {
            state[writes.trailing_zeros() as usize] = value;
        }
    }

    fn number(&mut self, address: Target) -> Value {
        *self.numbers.entry(address).or_insert_with(|| {
            self.addresses.push(address);
            2 * self.addresses.len() as Value
        })
    }
}
