//! For each instruction, the registers whose value may still matter.

use elfmodel::code::{Flow, Traits};

use super::Routine;
use super::routine::{Node, Way};
use crate::word::{ARGUMENTS, AT, KEPT_BY_CALLEES, RA, RESULTS, Registers, Word, bit};

/// What it means for a value to matter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sense {
    /// Any instruction reads it.
    Read,
    /// It gets anywhere but, through moves, into known branches.
    Escapes,
}

pub(crate) struct Liveness {
    sense: Sense,
    before: Vec<Registers>,
}

impl Liveness {
    /// The registers that may be read before they are written.
    pub fn new(routine: &Routine) -> Self {
        Self::solve(routine, Sense::Read)
    }

    /// The registers from which a function's address would escape.
    pub(super) fn of_addresses(routine: &Routine) -> Self {
        Self::solve(routine, Sense::Escapes)
    }

    /// Those that matter before, within or after a node.
    pub fn around(&self, routine: &Routine, node: usize) -> Registers {
        self.before[node] | self.after_word(routine, node, 0) | self.after_slot(routine, node).0
    }

    /// Those that matter before a node.
    pub fn before(&self, node: usize) -> Registers {
        self.before[node]
    }

    /// Those that matter after the word at byte `field` of a node.
    pub fn after_word(&self, routine: &Routine, number: usize, field: u8) -> Registers {
        let (after_slot, past_slot) = self.after_slot(routine, number);
        match field {
            0 => self.through(routine.nodes[number].words[1], after_slot) | past_slot,
            _ => after_slot,
        }
    }

    fn solve(routine: &Routine, sense: Sense) -> Self {
        let mut this = Self { sense, before: vec![0; routine.nodes.len()] };
        let mut sources: Vec<_> = routine.edges.iter().map(|edge| (edge.to, edge.from)).collect();
        sources.sort_unstable();
        let mut is_target = vec![false; routine.nodes.len()];
        sources.iter().for_each(|&(to, _)| is_target[to] = true);
        let mut pending: Vec<_> = (0..routine.nodes.len()).collect();
        let mut is_pending = vec![true; pending.len()];
        while let Some(number) = pending.pop() {
            is_pending[number] = false;
            let before = this.compute(routine, number);
            if std::mem::replace(&mut this.before[number], before) == before {
                continue;
            }
            let mut wake = |source: usize| {
                if !std::mem::replace(&mut is_pending[source], true) {
                    pending.push(source);
                }
            };
            if is_target[number] {
                let first = sources.partition_point(|&(to, _)| to < number);
                sources[first..]
                    .iter()
                    .take_while(|&&(to, _)| to == number)
                    .for_each(|&(_, from)| wake(from));
            }
            number.checked_sub(1).into_iter().for_each(wake);
        }
        this
    }

    fn compute(&self, routine: &Routine, number: usize) -> Registers {
        let node = &routine.nodes[number];
        let after = self.after_word(routine, number, 0);
        let is_known =
            matches!(node.insn.flow, Flow::Call | Flow::Jump) && node.insn.register().is_some();
        let before = match node.words[0] {
            // The tracer gives `$ra` back.
            word if node.insn.is(Traits::TRACE) => after | word.uses().reads | bit(AT),
            word if is_known && self.sense == Sense::Escapes => after & !word.uses().writes,
            word => self.through(word, after),
        };
        // A fault leaves the registers as they were.
        let faults = has_edges(node).then(|| routine.edges_from(number)).into_iter().flatten();
        faults
            .filter(|edge| edge.way == Way::Fault)
            .fold(before, |all, edge| all | self.before[edge.to])
    }

    /// What matters on the paths that run the slot, and on the one that a likely branch takes past it.
    fn after_slot(&self, routine: &Routine, number: usize) -> (Registers, Registers) {
        let node = &routine.nodes[number];
        let edges = (has_edges(node)).then(|| routine.edges_from(number)).into_iter().flatten();
        let mut taken = edges.fold(0, |all, edge| {
            let slot = if edge.way == Way::BySlot {
                routine.nodes[edge.to - 1].words[1]
            } else {
                Word::NOP
            };
            all | self.through(slot, self.before[edge.to])
        });
        let next = if node.goes_on() { self.before[number + 1] } else { 0 };
        let for_caller = if self.sense == Sense::Read { KEPT_BY_CALLEES } else { 0 };
        if node.leaves {
            taken |= ARGUMENTS | bit(RA) | for_caller;
        } else if node.insn.flow == Flow::Return {
            taken |= RESULTS | for_caller;
        } else if node.is_call() && !node.insn.is(Traits::TRACE) {
            // A compiler may know that a callee leaves other registers alone.
            taken |= ARGUMENTS | next & !(RESULTS | bit(AT));
            return (taken, if node.insn.is(Traits::CONDITIONAL) { next } else { 0 });
        }
        if node.is_likely() { (taken, next) } else { (taken | next, 0) }
    }

    #[inline]
    fn through(&self, word: Word, after: Registers) -> Registers {
        let uses = word.uses();
        let is_idle_move =
            self.sense == Sense::Escapes && word.copied().is_some() && uses.writes & after == 0;
        after & !uses.writes | if is_idle_move { 0 } else { uses.reads }
    }
}

/// Most instructions cannot have any, and need no search.
fn has_edges(node: &Node) -> bool {
    node.insn.flow != Flow::Next || node.insn.has_operands()
}
