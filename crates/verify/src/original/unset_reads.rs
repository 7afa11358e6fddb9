//! Proves that the original reads no byte of a new frame that neither it nor the clearing has written.
//!
//! Paths are followed from the decrement until each has written all of the frame or given it back. An
//! instruction that is not understood may read them, which can only add findings.

use std::collections::BTreeMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::{PieceKind, Program, Spot};
use crate::elf::Place;
use crate::x86::{self, Encoding, Flow, Plain, StackEffect, Uses, Write};

const MAX_FRAME: usize = 2048;
const MAX_DEPTH: i64 = 256;
/// The instructions to follow, for each in the function: far more than a real one needs.
const PATIENCE: usize = 128;
const MAX_DISTANCE: usize = 32;
const RCX: u8 = 1;

/// An instruction, the bytes between `%rsp` and the frame, and whether any other pointer may lead to the stack.
type Position = (usize, i64, bool);

/// A read that may come too early.
struct Unproven;

struct Proof<'p, 'a> {
    program: &'p Program<'a>,
    size: i64,
    uncleared: FixedBitSet,
    /// For each position that a branch leads to: the bytes that are unset there.
    reached: BTreeMap<Position, FixedBitSet>,
    news: BTreeMap<Position, FixedBitSet>,
    /// The lowest uncleared byte that is unset at a call.
    lowest_passed: usize,
    /// The function reads this byte itself, so a callee's arguments end below it.
    lowest_read: usize,
}

impl Program<'_> {
    /// Whether it is enough to clear the words at these offsets, of the frame that `decrement` takes.
    pub fn writes_before_reading(&self, decrement: usize, size: u32, cleared: &[u32]) -> bool {
        let (piece, size) = (self.piece_of(decrement), size as usize);
        let is_compiled = self.is_traced(&self.pieces[piece.family]);
        if size > MAX_FRAME || !is_compiled || decrement + 1 == piece.insns.end {
            return false;
        }
        let mut all = FixedBitSet::with_capacity(size);
        all.insert_range(..);
        let mut uncleared = all.clone();
        cleared.iter().for_each(|&it| uncleared.remove_range(it as usize..it as usize + 8));
        let mut proof = Proof {
            program: self,
            size: size as i64,
            uncleared,
            reached: BTreeMap::new(),
            news: BTreeMap::new(),
            lowest_passed: size,
            lowest_read: size,
        };
        proof.reach((decrement + 1, 0, !self.comes_first(decrement)), &all);
        proof.follow(PATIENCE * piece.insns.len()).is_ok()
            && proof.lowest_read <= proof.lowest_passed
    }

    /// Whether only straight code that makes no pointer to the stack runs before an instruction.
    fn comes_first(&self, insn: usize) -> bool {
        let piece = self.piece_of(insn);
        let is_quiet = |it: usize| {
            let (decoded, marks) = (&self.insns[it].decoded, self.marks[it]);
            let on_stack = self.encoding_of(it).and_then(|it| it.with_vector_rex().memory()?.base)
                == Some(x86::RSP);
            decoded.flow == Flow::Next
                && !(decoded.names_stack_pointer || on_stack || marks.patched || marks.jump_label)
        };
        piece.kind == PieceKind::Function
            && (self.body_of(piece).0..insn).all(is_quiet)
            && (piece.entry_insn + 1..=insn).all(|it| !self.marks[it].target)
    }
}

fn require(holds: bool) -> Result<(), Unproven> {
    holds.then_some(()).ok_or(Unproven)
}

/// The number that an `add` or `sub` takes from `%rsp`.
fn decrement(encoding: &Encoding) -> Option<i64> {
    let is_sum = matches!(encoding.opcode, 0x81 | 0x83) && encoding.rm_register() == Some(x86::RSP);
    let sign = match encoding.extension().filter(|_| is_sum && encoding.is_64_bit())? {
        0 => -1,
        5 => 1,
        _ => return None,
    };
    Some(sign * x86::signed(&encoding.tail[1..]))
}

impl Proof<'_, '_> {
    fn reach(&mut self, position: Position, unset: &FixedBitSet) {
        let reached = self.reached.entry(position).or_default();
        if !unset.is_subset(reached) {
            reached.union_with(unset);
            self.news.insert(position, reached.clone());
        }
    }

    fn follow(&mut self, mut patience: usize) -> Result<(), Unproven> {
        let program = self.program;
        while let Some((mut position, mut unset)) = self.news.pop_first() {
            let piece = program.piece_of(position.0);
            while position.0 < piece.insns.end && position.1 > -self.size && !unset.is_clear() {
                patience = patience.checked_sub(1).ok_or(Unproven)?;
                let goes_on = self.step(&mut position, &mut unset);
                require(goes_on.is_ok() || unset.is_disjoint(&self.uncleared))?;
                if !goes_on.unwrap_or(false) {
                    break;
                }
                position.0 += 1;
                require(position.0 < piece.insns.end || !piece.runs_on)?;
                if position.0 < piece.insns.end && program.marks[position.0].target {
                    if position.1 > -self.size {
                        self.reach(position, &unset);
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// Whether the next instruction can follow.
    fn step(&mut self, position: &mut Position, unset: &mut FixedBitSet) -> Result<bool, Unproven> {
        let (program, (insn, depth, has_escaped)) = (self.program, *position);
        let (decoded, marks) = (&program.insns[insn].decoded, program.marks[insn]);
        require(!program.is_replaceable(insn) && !marks.may_fault && depth <= MAX_DEPTH)?;
        for &exit in
            program.side_exits.get(&insn).filter(|_| marks.jump_label).into_iter().flatten()
        {
            self.branch(*position, exit, unset)?;
        }
        let encoding = program.encoding_of(insn).ok_or(Unproven)?.with_vector_rex();
        match decoded.flow {
            Flow::Next => self.compute(position, &encoding, unset)?,
            Flow::Call => {
                let on_stack = encoding.memory().is_some_and(|it| it.base == Some(x86::RSP));
                require(!has_escaped && !on_stack && !decoded.names_stack_pointer)?;
                self.lowest_passed = unset
                    .intersection(&self.uncleared)
                    .take(1)
                    .fold(self.lowest_passed, usize::min);
            }
            Flow::Jump | Flow::Branch if decoded.via.is_none() => {
                let target = program.target_of(insn).and_then(|it| it.place()).ok_or(Unproven)?;
                self.branch(*position, target, unset)?;
                return Ok(decoded.flow == Flow::Branch || marks.jump_label);
            }
            Flow::Trap => return Ok(program.bytes_of(insn) != [x86::INT3]),
            _ => return Err(Unproven),
        }
        Ok(true)
    }

    fn branch(&mut self, from: Position, to: Place, unset: &FixedBitSet) -> Result<(), Unproven> {
        let program = self.program;
        require(program.stays_inside(from.0, to))?;
        match program.spot_from(to, Some(program.insns[from.0].piece())) {
            Some(Spot::In(insn, 0)) => self.reach((insn, from.1, from.2), unset),
            Some(Spot::After(_, 0)) => {}
            _ => return Err(Unproven),
        }
        Ok(())
    }

    fn compute(
        &mut self,
        (insn, depth, has_escaped): &mut Position,
        encoding: &Encoding,
        unset: &mut FixedBitSet,
    ) -> Result<(), Unproven> {
        let decoded = &self.program.insns[*insn].decoded;
        let memory = encoding.memory();
        let on_stack = memory.is_some_and(|it| it.base == Some(x86::RSP));
        if matches!(encoding.scalar(), Some((x86::map::PLAIN, 0xaa | 0xab))) {
            let filled = self.filled(*insn, encoding);
            filled
                .into_iter()
                .for_each(|it| unset.remove_range(self.clip(it.start - *depth..it.end - *depth)));
            return Ok(());
        }
        let Some(plain) = Plain::of(encoding) else {
            let ignores_stack = decoded.stack == StackEffect::None && !decoded.names_stack_pointer;
            return require(ignores_stack && !on_stack && !*has_escaped);
        };
        if let Some(bytes) = decrement(encoding) {
            *depth += bytes;
            return Ok(());
        }
        *has_escaped |= decoded.names_stack_pointer || on_stack && encoding.opcode == 0x8d;
        match (plain, memory) {
            (Plain::Address, _) | (_, None) => {}
            (Plain::Reads(size) | Plain::Overwrites(size), Some(memory)) if on_stack => {
                let is_elsewhere =
                    encoding.prefixes.iter().any(|it| matches!(it, 0x64 | 0x65 | 0x67));
                let is_relocated = self.program.displacement_of(*insn).is_some();
                require(memory.index.is_none() && !is_elsewhere && !is_relocated)?;
                let start = memory.displacement - *depth;
                let range = self.clip(start..start + i64::from(size));
                match plain {
                    Plain::Reads(_) => self.read(range, unset)?,
                    _ => unset.remove_range(range),
                }
            }
            (Plain::Overwrites(_), _) => {}
            (_, Some(memory)) => {
                require(!*has_escaped || memory.base.is_none() && memory.index.is_none())?
            }
        }
        match (decoded.stack, encoding.opcode) {
            (StackEffect::None, _) => {}
            (StackEffect::Push, _) => *depth += 8,
            (StackEffect::Release, 0x58..=0x5f) => {
                self.read(self.clip(-*depth..8 - *depth), unset)?;
                *depth -= 8;
            }
            _ => return Err(Unproven),
        }
        Ok(())
    }

    fn clip(&self, range: Range<i64>) -> Range<usize> {
        range.start.clamp(0, self.size) as usize..range.end.clamp(0, self.size) as usize
    }

    fn read(&mut self, range: Range<usize>, unset: &mut FixedBitSet) -> Result<(), Unproven> {
        self.lowest_read = range.clone().fold(self.lowest_read, usize::min);
        require(!range.clone().any(|byte| unset[byte] && self.uncleared[byte]))?;
        unset.remove_range(range);
        Ok(())
    }

    /// The offsets from `%rsp` that a `rep stos` writes, if they are known.
    fn filled(&self, stos: usize, encoding: &Encoding) -> Option<Range<i64>> {
        let Write::Store(store) = Write::of(*encoding) else { return None };
        let count = self.definition(stos, RCX, true).filter(|_| store.fills)?;
        let is_number = matches!(count.opcode, 0xb8..=0xbf) && count.map == x86::map::PLAIN;
        let count = u32::from_le_bytes(count.tail.try_into().ok().filter(|_| is_number)?);
        let start = self.definition(stos, x86::RDI, false)?;
        let start = match (start.scalar()?.1, start.memory()) {
            _ if !start.is_64_bit() || !start.prefixes.is_empty() => return None,
            (0x89, None) => 0,
            (0x8d, Some(it)) if it.base == Some(x86::RSP) && it.index.is_none() => it.displacement,
            _ => return None,
        };
        Some(start..start + i64::from(count) * i64::from(store.size))
    }

    /// The last write of a register in straight code. A copy counts only if it is one of `%rsp`.
    fn definition(&self, user: usize, mut register: u8, may_grow: bool) -> Option<Encoding<'_>> {
        let program = self.program;
        for insn in (program.piece_of(user).insns.start..user).rev().take(MAX_DISTANCE) {
            let (decoded, encoding) = (&program.insns[insn].decoded, program.encoding_of(insn)?);
            let is_straight = !program.marks[insn + 1].target && !program.marks[insn].patched;
            match decoded.stack {
                _ if !is_straight || decoded.flow != Flow::Next => return None,
                StackEffect::Push | StackEffect::Grow(_) if may_grow => continue,
                StackEffect::None => {}
                _ => return None,
            }
            if Uses::of_overwrite(&encoding)?.overwritten & 1 << register == 0 {
                continue;
            }
            match encoding.reg().filter(|_| encoding.opcode == 0x89 && encoding.is_64_bit()) {
                Some(source) if source != x86::RSP => register = source,
                _ => return program.target_of(insn).is_none().then_some(encoding),
            }
        }
        None
    }
}
