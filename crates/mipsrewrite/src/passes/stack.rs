//! Stack checks and stack clearing, around each instruction that takes stack.
//!
//! ```text
//!                            andi $at, $sp, 0x1fff
//!                            tltiu $at, 16 + 1536
//! addiu $sp, $sp, -16        addiu $sp, $sp, -16
//!                            sw $zero, 0($sp)          # and 4 and 8
//! sw $ra, 12($sp)            sw $ra, 12($sp)
//! ```
//!
//! There is no guard page, but every stack is aligned to its size. Clearing comes after the
//! decrement, since an interrupt may write anywhere below the stack pointer.

use elfmodel::code::{Flow, Insn, Patches, PieceId, Program, Traits};
use rewrite::Context;
use rewrite::split::{Counts, Hardenings};

use crate::asm::{Asm, Filled, SLOT, words};
use crate::slots;
use crate::word::{AT, Register, S8, SP, Word, ZERO, bit, function, op};

/// `THREAD_SIZE` with pages of 4 KiB. `elfsplit.ko` builds for no other.
const STACK_SIZE: i32 = 8192;
/// What must stay free below a frame: for `thread_info`, for the kernel functions that hardened
/// code calls, for an exception's frame, and for stopping a violation.
const MARGIN: i32 = 1536;
/// Up to here single stores are used.
const MAX_UNROLLED: i32 = 64;

/// A write to the stack pointer that does not just give stack back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    /// Takes this many bytes.
    Fixed(i32),
    /// Takes as many bytes as this register says.
    Variable(Register),
    /// Moves to this register's value, which may be lower or higher.
    MoveTo(Register),
    Unknown,
}

fn classify(word: Word) -> Option<Change> {
    if word.uses().writes & bit(SP) == 0 {
        return None;
    }
    let is_plain = |register| ![ZERO, AT, SP].contains(&register);
    match (word.stack_step(), word.copied()) {
        (Some(0..), _) | (_, Some(S8)) => None,
        _ if word.with_value(0) == Word::add(SP, S8, 0) && word.value() >= 0 => None,
        (Some(step), _) if step % 8 == 0 && step > -0x8000 => Some(Change::Fixed(-step)),
        (_, Some(source)) if is_plain(source) => Some(Change::MoveTo(source)),
        _ if word == Word::special(function::SUBU, SP, SP, word.rt()) && is_plain(word.rt()) => {
            Some(Change::Variable(word.rt()))
        }
        _ => Some(Change::Unknown),
    }
}

/// Every change in a piece, with the index of its instruction. The tracer gives back what it is given.
pub(super) fn changes(program: &Program, piece: PieceId) -> Vec<(usize, Change)> {
    let body = &program[piece].body;
    let is_tracers = |index: usize| {
        // Unoptimized code leaves the slot empty.
        let has_empty_slot = |call: &Insn| words(program, call)[1] == Word::NOP;
        body[index].is(Traits::TRACE)
            || body
                .get(index + 1)
                .is_some_and(|next| next.is(Traits::TRACE) && has_empty_slot(next))
    };
    let body = body.iter().enumerate().filter(|&(index, _)| !is_tracers(index));
    body.filter_map(|(index, insn)| {
        Some((index, words(program, insn).into_iter().find_map(classify)?))
    })
    .collect()
}

/// Why no check fits a change, if none does.
pub(super) fn obstacle(program: &Program, insn: &Insn, change: Change) -> Option<&'static str> {
    let is_in_slot = insn.len > SLOT;
    let comes_out = || {
        insn.register().is_none() && insn.flow == Flow::Jump && slots::way(program, insn).is_some()
    };
    if change == Change::Unknown {
        Some("an unusual write to the stack pointer")
    } else {
        (insn.is(Traits::FIXED) || is_in_slot && !comes_out())
            .then_some("a stack decrement that must stay where it is")
    }
}

pub(super) fn insert(context: &mut Context, patches: &mut Patches, hardenings: Hardenings) {
    let (piece, Context { program, counts, .. }) = (patches.piece, context);
    for (index, change) in changes(program, piece) {
        let insn = program[piece].body[index];
        let saved = saved_words(program, &program[piece].body[index + 1..]);
        let mut asm = Asm::new(program, piece);
        if insn.len > SLOT {
            slots::take_out(&mut asm, &insn, |asm, slot: Filled| {
                check(asm, change, hardenings, counts);
                asm.emit(&[slot]);
                clear(asm, change, 0, hardenings, counts);
            });
            patches.instead(index, asm.finish());
        } else {
            check(&mut asm, change, hardenings, counts);
            patches.before(index, asm.finish());
            let mut asm = Asm::new(program, piece);
            clear(&mut asm, change, saved, hardenings, counts);
            patches.after(index, asm.finish());
        }
    }
}

/// A bit for each of the frame's first words that the stores at the start of `code` fill.
fn saved_words(program: &Program, code: &[Insn]) -> u32 {
    let run = code.iter().map(|insn| words(program, insn)[0]);
    let offsets =
        run.take_while(|word| word.opcode() == op::SW && word.rs() == SP).map(Word::value);
    offsets
        .filter(|offset| (0..MAX_UNROLLED).contains(offset) && offset % 4 == 0)
        .fold(0, |all, offset| all | 1 << (offset / 4))
}

/// Leaves the free bytes in `$at`.
fn trap_unless_free(asm: &mut Asm, size: i32) {
    /// `tltiu`, among the instructions under [`op::REGIMM`].
    const TRAP_IF_BELOW: Register = 0xb;
    asm.plain(&[
        Word::immediate(op::ANDI, AT, SP, STACK_SIZE - 1),
        Word::immediate(op::REGIMM, TRAP_IF_BELOW, AT, (size + MARGIN).min(STACK_SIZE)),
    ]);
}

fn check(asm: &mut Asm, change: Change, hardenings: Hardenings, counts: &mut Counts) {
    counts.stack_checks += usize::from(hardenings.stack_check);
    match change {
        // Zeros are pushed down to the new stack pointer, which serves both hardenings.
        Change::MoveTo(register) => {
            let (again, done) = (asm.here(), asm.new_label());
            asm.plain(&[Word::special(function::SLTU, AT, register, SP)]);
            asm.branch(Word::immediate(op::BEQ, ZERO, AT, 0), done, Word::NOP);
            if hardenings.stack_check {
                trap_unless_free(asm, 0);
            }
            asm.plain(&[Word::add(SP, SP, -4)]);
            asm.branch(Word::B, again, Word::store(ZERO, 0, SP));
            asm.bind(done);
        }
        _ if !hardenings.stack_check => {}
        Change::Fixed(size) => trap_unless_free(asm, size),
        Change::Variable(register) => {
            trap_unless_free(asm, 0);
            asm.plain(&[
                Word::add(AT, AT, -MARGIN),
                Word::special(function::TLTU, 0, AT, register),
            ]);
        }
        Change::Unknown => unreachable!("its function is left alone"),
    }
}

fn clear(asm: &mut Asm, change: Change, saved: u32, hardenings: Hardenings, counts: &mut Counts) {
    counts.stack_clears += usize::from(hardenings.stack_clear);
    match change {
        _ if !hardenings.stack_clear => {}
        Change::Fixed(size @ ..=MAX_UNROLLED) => {
            for word in (0..size / 4).filter(|word| saved & 1 << word == 0) {
                asm.plain(&[Word::store(ZERO, word * 4, SP)]);
            }
        }
        Change::Fixed(size) => {
            asm.plain(&[Word::add(AT, SP, size)]);
            let again = asm.here();
            asm.plain(&[Word::add(AT, AT, -8), Word::store(ZERO, 4, AT)]);
            asm.branch(Word::immediate(op::BNE, SP, AT, 0), again, Word::store(ZERO, 0, AT));
        }
        Change::Variable(register) => {
            asm.plain(&[Word::special(function::ADDU, AT, SP, register)]);
            let (again, done) = (asm.here(), asm.new_label());
            asm.branch(Word::immediate(op::BEQ, SP, AT, 0), done, Word::add(AT, AT, -4));
            asm.branch(Word::B, again, Word::store(ZERO, 0, AT));
            asm.bind(done);
        }
        Change::MoveTo(_) | Change::Unknown => {}
    }
}
