//! Finds the registers that hold one address on all paths, by a forward search to a fixed point.

use std::collections::{BTreeSet, HashMap};

use super::{Program, mark};
use crate::elf::FieldKind;
use crate::mips::decode::{as_move, is_addiu, rs, rt};
use crate::mips::encode::{AT, RA, S8, bit};
use crate::mips::text::{Field, NONE};

/// For each register, the field of the `lui` or `addiu` that gave it its value.
type State = [u32; 32];
const UNKNOWN: State = [NONE; 32];
/// `$s0` to `$s8`.
const KEPT_BY_CALLS: u32 = 0xff << 16 | bit(S8);
/// `$at`, `$v1`, `$t4` and `$ra`.
const CHANGED_BY_MCOUNT: u32 = bit(AT) | bit(3) | bit(12) | bit(RA);

struct Search<'p, 'a> {
    program: &'p mut Program<'a>,
    states: HashMap<usize, State>,
    waiting: BTreeSet<usize>,
}

/// Nothing is known in code that no path gets to.
pub fn solve(program: &mut Program) {
    let mut search = Search { program, states: HashMap::new(), waiting: BTreeSet::new() };
    for word in 0..search.program.marks.len() {
        if search.program.is(word, mark::ENTERED) {
            search.meet(word, &UNKNOWN);
        }
    }
    while let Some(word) = search.waiting.pop_first() {
        search.run(word, search.states[&word]);
    }
}

/// The lower halves that meet the upper half of another address, where either may move.
pub fn mismatched_halves(program: &Program) -> impl Iterator<Item = usize> {
    let may_move = |field: &Field| {
        let moves = |it| program.elf.is_code(it) || program.jump_table_at(it).is_some();
        field.target.place().is_some_and(moves)
    };
    let differs = move |low: &&Field| {
        program.text.fields.get(program.operands[low.word] as usize).is_some_and(|high| {
            high.kind == FieldKind::High16
                && high.target != low.target
                && (may_move(high) || may_move(low))
        })
    };
    program.text.fields.iter().filter(|it| it.is_low()).filter(differs).map(|low| low.word)
}

impl Search<'_, '_> {
    fn meet(&mut self, word: usize, state: &State) {
        if self.program.piece_of(word).is_none() {
            return;
        }
        let fields = &self.program.text.fields;
        let value = |it: u32| fields.get(it as usize).map(|it| (it.is_low(), it.target));
        let mut changed = !self.states.contains_key(&word);
        for (old, &new) in self.states.entry(word).or_insert(*state).iter_mut().zip(state) {
            if *old != new && *old != NONE && value(*old) != value(new) {
                (*old, changed) = (NONE, true);
            }
        }
        if changed {
            self.waiting.insert(word);
        }
    }

    /// Follows the code to the next place where paths meet.
    fn run(&mut self, mut word: usize, mut state: State) {
        let end = self.program.pieces[self.program.piece_of[word] as usize].words.end;
        loop {
            let transfer = self.program.insns[word].transfer;
            let is_label = self.program.is(word, mark::LABEL);
            let next = word + 1 + usize::from(transfer.is_some());
            // An exception in a slot comes before its branch has had any effect.
            (word..next).filter(|_| !is_label).for_each(|it| self.detour(it, &state));
            self.step(word, &mut state);
            if let Some(transfer) = transfer {
                let skipped = state;
                self.step(word + 1, &mut state);
                for target in self.program.inner_targets(word).collect::<Vec<_>>() {
                    self.meet(target, &state);
                }
                if is_label {
                    self.detour(word, &state);
                }
                if transfer.likely {
                    forget(&mut state, self.program.insns[word + 1].writes);
                    state = if transfer.links { state } else { skipped };
                }
                if transfer.links {
                    let is_mcount = self.program.calls_mcount(word);
                    forget(&mut state, if is_mcount { CHANGED_BY_MCOUNT } else { !KEPT_BY_CALLS });
                } else if transfer.always && !is_label {
                    return;
                }
            } else if is_label {
                // Once it is a jump, the next word is its slot.
                let mut taken = state;
                forget(&mut taken, self.program.insns[next].writes);
                self.detour(word, &taken);
            }
            word = next;
            if word >= end {
                return;
            }
            if self.program.is(word, mark::TARGET) {
                return self.meet(word, &state);
            }
        }
    }

    fn detour(&mut self, word: usize, state: &State) {
        for index in 0..self.program.detours_from(word).len() {
            self.meet(self.program.detours_from(word)[index], state);
        }
    }

    fn step(&mut self, word: usize, state: &mut State) {
        let program = &mut *self.program;
        let (raw, own) = (program.text.words[word], program.text.field_of[word]);
        let operand = state[rs(raw) as usize];
        program.operands[word] = operand;
        program.marks[word] |= mark::REACHED;
        let completes = |low: &Field| {
            (program.text.fields.get(operand as usize))
                .is_some_and(|high| high.kind == FieldKind::High16 && high.target == low.target)
        };
        let result = match program.text.field(word) {
            Some(it) if it.kind == FieldKind::High16 && raw >> 26 == 0xf => Some((rt(raw), own)),
            Some(it) if it.is_low() && is_addiu(raw) && completes(it) => Some((rt(raw), own)),
            Some(_) => None,
            None => as_move(raw).map(|(to, _)| (to, operand)),
        };
        forget(state, program.insns[word].writes);
        if let Some((register @ 1.., value)) = result {
            state[register as usize] = value;
        }
    }
}

fn forget(state: &mut State, mut registers: u32) {
    while registers != 0 {
        state[registers.trailing_zeros() as usize] = NONE;
        registers &= registers - 1;
    }
}
