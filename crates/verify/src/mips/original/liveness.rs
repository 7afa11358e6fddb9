//! Finds, backwards, whether `$at` and `$ra` are read later, and which values may escape.

use std::ops::BitOr;

use super::{Program, mark};
use crate::mips::decode::{Transfer, Via, as_move, is_addiu, is_trap, rs};
use crate::mips::encode::{AT, RA, bit};

/// `$a0` to `$a3`.
const ARGUMENTS: u32 = 0xf << 4;
/// `$v0` and `$v1`.
const RESULTS: u32 = 3 << 2;
/// Inserted code overwrites no others.
const SCRATCH: u32 = bit(AT) | bit(RA);

/// What later code does with the registers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    /// It reads these.
    pub live: u32,
    /// It may let these get anywhere but into a known branch.
    pub escaping: u32,
}

impl BitOr for Needs {
    type Output = Needs;

    fn bitor(self, other: Needs) -> Needs {
        Needs { live: self.live | other.live, escaping: self.escaping | other.escaping }
    }
}

pub fn solve(program: &mut Program) {
    let mut changed = true;
    while changed {
        changed = false;
        for piece in (0..program.pieces.len()).rev() {
            while sweep(program, piece) {
                changed = true;
            }
        }
    }
}

/// Returns whether anything changed at a place that something leads to.
fn sweep(program: &mut Program, piece: usize) -> bool {
    let words = program.pieces[piece].words.clone();
    let mut changed = false;
    for word in words.clone().rev() {
        // Code runs on into the next piece, unless it ends in a call or a trap.
        let stops = is_trap(program.text.words[word])
            || program.insns[word].transfer.is_some_and(|it| it.links);
        let at = |it: usize| {
            if it < words.end || !stops { program.before[it] } else { Needs::default() }
        };
        let detours = |it| {
            program
                .detours_from(it)
                .iter()
                .fold(Needs::default(), |all, &to| all | from(program, it, to))
        };
        let before = match program.insns[word].transfer {
            None => {
                let label = if word > words.start && program.is(word - 1, mark::LABEL) {
                    detours(word - 1)
                } else {
                    Needs::default()
                };
                let (after, handled) = (at(word + 1) | label, detours(word));
                // The branch has the last word on its slot, unless that is a target too.
                if !program.is(word, mark::SLOT) {
                    program.after[word] = after;
                }
                step(program, word, after) | handled
            }
            Some(transfer) => {
                let is_label = program.is(word, mark::LABEL);
                let goes_on = !transfer.always || is_label;
                let taken = when_taken(program, word, transfer, at(word + 2)) | detours(word);
                let other = if goes_on { at(word + 2) } else { Needs::default() };
                let slot = match transfer.likely {
                    true => step(program, word + 1, taken) | other,
                    false => step(program, word + 1, taken | other),
                };
                let before = step(program, word, slot) | detours(word + 1);
                let is_target = program.is(word + 1, mark::TARGET);
                program.after[word + 1] = if is_target { at(word + 2) } else { other };
                program.after[word] = taken;
                before
            }
        };
        changed |= program.is(word, mark::TARGET) && program.before[word] != before;
        program.before[word] = before;
    }
    changed
}

/// What the code at `target` needs of `word`. The end of a function leads nowhere.
fn from(program: &Program, word: usize, target: usize) -> Needs {
    let is_end = program.family_of(word).is_some_and(|it| program.pieces[it].words.end == target);
    if is_end { Needs::default() } else { program.before[target] }
}

/// What is needed after the slot of a branch that is taken. `next` is what a call returns to.
fn when_taken(program: &Program, word: usize, transfer: Transfer, next: Needs) -> Needs {
    if program.calls_mcount(word) {
        return Needs { live: bit(AT), escaping: next.escaping & !bit(3) };
    }
    let target = program.target(word);
    let inner = target.and_then(|target| program.word_at(target));
    // Assembly may pass more than the ABI does.
    let passed = inner.map_or(0, |it| program.before[it].live & bit(AT));
    if transfer.links {
        let escaping = next.escaping & !RESULTS | ARGUMENTS;
        return Needs { live: passed | next.live & bit(AT), escaping };
    }
    let paths =
        program.inner_targets(word).fold(Needs::default(), |all, it| all | program.before[it]);
    let is_return = transfer.via == Via::Register && rs(program.text.words[word]) == RA;
    match inner {
        Some(inner) if program.family_of(inner) == program.family_of(word) => paths,
        Some(inner)
            if !transfer.always || target.and_then(|it| program.function_at(it)).is_none() =>
        {
            from(program, word, inner)
        }
        None if is_return && target.is_none() => Needs { live: 0, escaping: RESULTS },
        _ if program.jumps_through_table(word) => paths,
        _ => paths | Needs { live: passed | bit(RA), escaping: ARGUMENTS },
    }
}

fn step(program: &Program, word: usize, after: Needs) -> Needs {
    let (insn, raw) = (program.insns[word], program.text.words[word]);
    let passes_on = as_move(raw).is_some()
        || is_addiu(raw) && program.text.field(word).is_some_and(|field| field.is_low());
    let escapes = match passes_on {
        true => after.escaping & insn.writes != 0,
        false => program.known_target(word).is_none(),
    };
    Needs {
        live: after.live & !insn.writes | insn.reads & SCRATCH,
        escaping: after.escaping & !insn.writes | if escapes { insn.reads } else { 0 },
    }
}
