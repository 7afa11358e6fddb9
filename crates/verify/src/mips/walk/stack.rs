//! Reads an instruction that takes stack, with its check and its clearing.

use super::reader::{Reader, Step};
use crate::mips::decode::{as_move, is_addiu, rs, rt};
use crate::mips::encode::{
    AT, NOP, S8, SP, ZERO, addiu, addu, andi, beq, bit, bne, sltu, subu, sw, tltiu, tltu,
};
use crate::mips::original::mark;
use crate::{Check, Violation};

const STACK_BYTES: i32 = 8192;
const MARGIN: i32 = 1536;
/// A frame up to this size is cleared without a loop.
const SMALL_FRAME: i32 = 64;
const NO_CHECK: Violation = Violation::MissingCheck(Check::Stack);
const NO_CLEARING: Violation = Violation::MissingCheck(Check::Clearing);

/// A write to `$sp` that does not release stack.
#[derive(Clone, Copy)]
pub enum Change {
    Fixed(i32),
    By(u32),
    To(u32),
    Other,
}

/// Traps unless `bytes` and the margin are left.
const fn check(bytes: i32) -> [u32; 2] {
    let needed = if bytes + MARGIN < STACK_BYTES { bytes + MARGIN } else { STACK_BYTES };
    [andi(AT, SP, STACK_BYTES - 1), tltiu(AT, needed)]
}

impl Reader<'_, '_> {
    pub fn is_mcount(&self, word: usize) -> bool {
        self.program.is(word, mark::MCOUNT)
    }

    /// How the word takes stack, if this copy has to care.
    pub fn stack_change(&self, word: usize) -> Option<Change> {
        if !(self.hardenings.stack_check || self.hardenings.stack_clear)
            || self.program.insns[word].writes & bit(SP) == 0
        {
            return None;
        }
        let raw = self.program.text.words[word];
        let bytes = -i32::from(raw as i16);
        match (as_move(raw), is_addiu(raw).then_some(rs(raw))) {
            _ if self.program.text.field(word).is_some() => Some(Change::Other),
            (Some((_, S8)), _) | (_, Some(S8)) => None,
            (_, Some(SP)) if bytes == 8 && self.is_mcount(word) => None,
            (_, Some(SP)) => (bytes > 0).then_some(Change::Fixed(bytes)),
            (Some((_, register)), _) => Some(Change::To(register)),
            _ if raw == subu(SP, SP, rt(raw)) && rt(raw) != SP => Some(Change::By(rt(raw))),
            _ => Some(Change::Other),
        }
    }

    pub fn stack(&mut self, word: usize, change: Change, live: u32) -> Step {
        let (checks, clears) = (self.hardenings.stack_check, self.hardenings.stack_clear);
        if checks || !matches!(change, Change::Fixed(..=SMALL_FRAME)) {
            self.take_at(live | self.program.insns[word].reads)?;
        }
        self.layout.checks += usize::from(checks) + usize::from(clears);
        match change {
            Change::Other => {
                self.fail(Violation::MustBeLeftAlone("it writes $sp in an unknown way"))
            }
            Change::Fixed(bytes) => {
                if checks {
                    self.expect(&check(bytes), NO_CHECK)?;
                }
                self.original(word)?;
                if clears { self.clearing(word, bytes) } else { Ok(()) }
            }
            Change::By(register) => {
                if checks {
                    self.expect(&check(0), NO_CHECK)?;
                    self.expect(&[addiu(AT, AT, -MARGIN), tltu(AT, register)], NO_CHECK)?;
                }
                self.original(word)?;
                let (top, down) = (addu(AT, SP, register), addiu(AT, AT, -4));
                let clearing = [top, beq(AT, SP, 3), down, beq(ZERO, ZERO, -3), sw(ZERO, 0, AT)];
                self.expect(if clears { &clearing } else { &[] }, NO_CLEARING)
            }
            Change::To(register) => {
                let (inner, missing) = if checks { (2, NO_CHECK) } else { (0, NO_CLEARING) };
                let head = [sltu(AT, register, SP), beq(AT, ZERO, 4 + inner), NOP];
                let tail = [addiu(SP, SP, -4), beq(ZERO, ZERO, -5 - inner), sw(ZERO, 0, SP)];
                self.expect(&[&head, &check(0)[..inner as usize], &tail].concat(), missing)?;
                self.original(word)
            }
        }
    }

    fn clearing(&mut self, word: usize, bytes: i32) -> Step {
        if bytes % 8 != 0 {
            return self.fail(Violation::MustBeLeftAlone("its frame is no multiple of 8 bytes"));
        }
        if bytes > SMALL_FRAME {
            let (top, down) = (addiu(AT, SP, bytes), addiu(AT, AT, -8));
            let clearing = [top, down, sw(ZERO, 4, AT), bne(AT, SP, -3), sw(ZERO, 0, AT)];
            return self.expect(&clearing, NO_CLEARING);
        }
        let program = self.program;
        let end =
            if program.is(word, mark::SLOT) { word } else { program.pieces[self.piece].words.end };
        let stores = (word + 1..end)
            .take_while(|&it| program.text.field(it).is_none() && !program.is(it, mark::DETOUR))
            .map(|it| program.text.words[it])
            .take_while(|&raw| raw & 0xffe0_0000 == sw(ZERO, 0, SP));
        for offset in (0..bytes).step_by(4) {
            if !stores.clone().any(|raw| i32::from(raw as i16) == offset) {
                self.expect(&[sw(ZERO, offset, SP)], NO_CLEARING)?;
            }
        }
        Ok(())
    }
}
