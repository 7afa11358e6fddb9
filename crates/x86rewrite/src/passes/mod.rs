//! Passes over a lifted program.

pub mod carve;
pub mod clone;
mod fptr;
pub mod inject;
pub mod isolate;
pub mod kernel;
pub mod pic;
pub mod probes;
pub mod prologues;
pub mod split;
mod stack_check;
mod stack_clear;
mod unset_words;

use elfmodel::code::{Insn, Patches, Piece, Traits};
use rewrite::{Context, is_noinstr, refuse_unliftable, spread};

/// The index of a function's first instruction after `endbr64` and `call __fentry__`.
///
/// Indirect branch tracking, ftrace and kprobes all expect those two at the very entry.
fn after_preamble(function: &Piece) -> usize {
    let index = usize::from(function.body[0].is(Traits::LANDING));
    index + usize::from(function.body[index].is(Traits::TRACE))
}

/// Inserts code that runs once for each call of a function, right after its preamble.
fn insert_at_entry(patches: &mut Patches, index: usize, code: Vec<Insn>) {
    match index.checked_sub(1) {
        Some(last) => patches.after(last, code),
        None => patches.before(0, code),
    }
}
