//! Finds the words of a new frame that may be read before they are written. Only those need clearing.
//!
//! Each path from the decrement carries the bytes that it has not written yet. Whatever the search does not
//! understand reads them all. `docs/split-format.md` has the rules, and `verify` applies them on its own.

use std::collections::BTreeSet;
use std::ops::Range;

use elfmodel::code::{Flow, Insn, PieceId, Program, Role, Traits};
use fixedbitset::FixedBitSet;
use iced_x86::{Code, ConditionCode, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::lift::decode_one;

/// A larger frame is cleared whole.
const MAX_FRAME: u32 = 2048;
/// How far the stack may grow below the frame.
const MAX_DEPTH: i64 = 256;
/// How many instructions to follow for each that the function has.
const PATIENCE: usize = 8;
/// How far back to look for the operands of `rep stos`.
const MAX_DISTANCE: usize = 32;

/// Where a path stands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Point {
    piece: PieceId,
    index: usize,
    /// How far below the frame the stack pointer is.
    depth: i64,
    /// Whether a pointer into the stack may be anywhere but in `%rsp`.
    has_escaped: bool,
}

struct Search<'s> {
    program: &'s Program<'s>,
    size: i64,
    read_unset: FixedBitSet,
    unset_at_calls: FixedBitSet,
    /// The function reads this byte itself, so a callee's arguments end below it.
    lowest_read: usize,
    arrived: FxHashMap<Point, FixedBitSet>,
    pending: BTreeSet<Point>,
}

/// The offsets of those words, for the decrement by `size` at `index`.
pub(super) fn find(program: &Program, piece: PieceId, index: usize, size: u32) -> Vec<u32> {
    let is_compiled = program[program.owner(piece)].is_traced();
    let read = (is_compiled && size <= MAX_FRAME && size.is_multiple_of(8))
        .then(|| Search::new(program, size).run(piece, index))
        .flatten();
    let is_needed = |&offset: &u32| {
        read.as_ref()
            .is_none_or(|it| it.contains_any_in_range(offset as usize..offset as usize + 8))
    };
    (0..size / 8).map(|word| word * 8).filter(is_needed).collect()
}

impl<'s> Search<'s> {
    fn new(program: &'s Program, size: u32) -> Self {
        let none = FixedBitSet::with_capacity(size as usize);
        Self {
            program,
            size: size.into(),
            read_unset: none.clone(),
            unset_at_calls: none,
            lowest_read: size as usize,
            arrived: FxHashMap::default(),
            pending: BTreeSet::new(),
        }
    }

    fn run(mut self, piece: PieceId, index: usize) -> Option<FixedBitSet> {
        let (function, mut unset) = (&self.program[piece], self.read_unset.clone());
        let is_quiet = |insn: &Insn| {
            (matches!(insn.flow, Flow::Next | Flow::Nop) || insn.is(Traits::TRACE))
                && !insn.is(Traits::NAMES_RSP | Traits::SETS_STACK | Traits::FIXED)
                && !self.program.operands(insn).iter().any(|it| it.role == Role::JumpLabel)
        };
        let is_first = function.parent.is_none()
            && function.body[..index].iter().all(is_quiet)
            && !function.body[1..=index].iter().any(|it| it.is(Traits::TARGET));
        let mut at = Point { piece, index: index + 1, depth: 0, has_escaped: !is_first };
        let mut patience = PATIENCE * function.body.len();
        unset.insert_range(..);
        loop {
            patience = patience.checked_sub(1)?;
            let goes_on = self.step(&mut at, &mut unset).unwrap_or_else(|| {
                self.read_unset.union_with(&unset);
                false
            });
            at.index += 1;
            if goes_on && at.depth > -self.size && !unset.is_clear() {
                if !self.program[at.piece].body[at.index].is(Traits::TARGET) {
                    continue;
                }
                self.arrive(at, &unset);
            }
            let Some(next) = self.pending.pop_first() else { break };
            at = next;
            unset.clone_from(&self.arrived[&at]);
        }
        self.unset_at_calls.remove_range(self.lowest_read..);
        Some(&self.read_unset | &self.unset_at_calls)
    }

    fn arrive(&mut self, at: Point, unset: &FixedBitSet) {
        let known = self.arrived.entry(at).or_default();
        if !unset.is_subset(known) {
            known.union_with(unset);
            self.pending.insert(at);
        }
    }

    /// Whether the path goes on to the next instruction, or `None` if this one may read anything.
    fn step(&mut self, at: &mut Point, unset: &mut FixedBitSet) -> Option<bool> {
        let (program, insn) = (self.program, &self.program[at.piece].body[at.index]);
        if insn.is(Traits::FIXED) || at.depth > MAX_DEPTH {
            return None;
        }
        for edge in program.operands(insn).iter().filter(|it| it.role.is_edge()) {
            match (edge.role, insn.flow) {
                (Role::Branch, Flow::Call | Flow::IndirectCall) => {}
                (Role::Branch | Role::JumpLabel, _) => {
                    let (piece, index) = program.locate(edge.target.label()?);
                    let index = index.filter(|&it| it > 0 || program[piece].parent.is_some())?;
                    (program.owner(piece) == program.owner(at.piece)).then_some(())?;
                    self.arrive(Point { piece, index, ..*at }, unset);
                }
                _ => return None,
            }
        }
        match insn.flow {
            Flow::Next => self.compute(at, insn, unset)?,
            Flow::Call | Flow::IndirectCall if !at.has_escaped && !insn.is(Traits::NAMES_RSP) => {
                self.unset_at_calls.union_with(unset);
            }
            Flow::Nop | Flow::Jump | Flow::Trap => {}
            Flow::Halt | Flow::End => return Some(false),
            _ => return None,
        }
        Some(!insn.ends_flow())
    }

    fn compute(&mut self, at: &mut Point, insn: &Insn, unset: &mut FixedBitSet) -> Option<()> {
        let decoded = decode_one(self.program.bytes(insn));
        let is_stos =
            matches!(decoded.code(), Code::Stosb_m8_AL | Code::Stosd_m32_EAX | Code::Stosq_m64_RAX);
        if is_stos {
            self.filled(at, &decoded).into_iter().for_each(|range| unset.remove_range(range));
            return Some(());
        }
        if insn.is(Traits::SETS_STACK) {
            at.depth += growth(&decoded)?;
            return Some(());
        }
        if !is_simple(&decoded) {
            let ignores_stack = !decoded.is_stack_instruction() && !insn.is(Traits::NAMES_RSP);
            return (ignores_stack && !at.has_escaped).then_some(());
        }
        let (mnemonic, base) = (decoded.mnemonic(), decoded.memory_base());
        let is_store = mnemonic == Mnemonic::Mov && decoded.op0_kind() == OpKind::Memory;
        let names_stack = |it| decoded.op_register(it).full_register() == Register::RSP;
        at.has_escaped |= (0..decoded.op_count()).any(names_stack);
        let is_indexed = decoded.memory_index() != Register::None;
        if mnemonic == Mnemonic::Lea {
            at.has_escaped |= insn.is(Traits::NAMES_RSP);
        } else if base.full_register() == Register::RSP {
            let is_exact = base == Register::RSP && !is_indexed && !decoded.has_segment_prefix();
            let is_relocated = self.program.operands(insn).iter().any(|it| it.role == Role::Memory);
            (is_exact && !is_relocated).then_some(())?;
            let offset = decoded.memory_displacement64() as i64 - at.depth;
            let range = self.within(offset, decoded.memory_size().size() as i64);
            if is_store {
                unset.remove_range(range);
            } else {
                self.read(range, unset);
            }
        } else if at.has_escaped && !is_store && (base.is_gpr() || is_indexed) {
            return None;
        }
        if mnemonic == Mnemonic::Pop {
            self.read(self.within(-at.depth, 8), unset);
        }
        at.depth -= i64::from(decoded.stack_pointer_increment());
        Some(())
    }

    fn read(&mut self, range: Range<usize>, unset: &mut FixedBitSet) {
        if !range.is_empty() {
            self.lowest_read = self.lowest_read.min(range.start);
            self.read_unset.extend(range.clone().filter(|&byte| unset[byte]));
            unset.remove_range(range);
        }
    }

    /// The part of the frame among `length` bytes from `offset`.
    fn within(&self, offset: i64, length: i64) -> Range<usize> {
        let [start, end] = [offset, offset + length].map(|it| it.clamp(0, self.size) as usize);
        start..end
    }

    /// What a `rep stos` writes, if the straight code before it says so.
    fn filled(&self, at: &Point, stos: &Instruction) -> Option<Range<usize>> {
        (stos.has_rep_prefix() && stos.op0_kind() == OpKind::MemoryESRDI).then_some(())?;
        let count = self.setter(at, Register::RCX, true)?;
        let count = (count.code() == Code::Mov_r32_imm32).then(|| count.immediate32())?;
        let start = self.setter(at, Register::RDI, false)?;
        let offset = match start.code() {
            Code::Lea_r64_m if start.memory_index() == Register::None => {
                (start.memory_base() == Register::RSP).then(|| start.memory_displacement64())?
            }
            Code::Mov_rm64_r64 if start.op1_register() == Register::RSP => 0,
            _ => return None,
        };
        let length = i64::from(count) * stos.memory_size().size() as i64;
        Some(self.within(offset as i64 - at.depth, length))
    }

    /// The instruction that has given a register its value, through any copies.
    fn setter(&self, at: &Point, mut register: Register, may_grow: bool) -> Option<Instruction> {
        let body = &self.program[at.piece].body[..=at.index];
        for pair in body.windows(2).rev().take(MAX_DISTANCE) {
            let (insn, decoded) = (&pair[0], decode_one(self.program.bytes(&pair[0])));
            if pair[1].is(Traits::TARGET) || insn.flow != Flow::Next || insn.is(Traits::FIXED) {
                return None;
            }
            if insn.is(Traits::PUSHES | Traits::SETS_STACK) {
                (may_grow && (insn.is(Traits::PUSHES) || growth(&decoded)? > 0)).then_some(())?;
            } else if !is_whole_move(&decoded) {
                return None;
            } else if decoded.op0_register().full_register() == register {
                let source = decoded.op1_register();
                if decoded.code() != Code::Mov_rm64_r64 || source == Register::RSP {
                    return (!insn.has_operands()).then_some(decoded);
                }
                register = source;
            }
        }
        None
    }
}

/// By how much an `add` or `sub` of a number makes the stack grow.
fn growth(decoded: &Instruction) -> Option<i64> {
    match decoded.code() {
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => Some(decoded.immediate(1) as i64),
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => Some(-(decoded.immediate(1) as i64)),
        _ => None,
    }
}

/// Whether it uses no memory but its operand, if any, or one word that it pushes or pops.
fn is_simple(decoded: &Instruction) -> bool {
    use Mnemonic::*;
    let is_general =
        |it| decoded.op_kind(it) != OpKind::Register || decoded.op_register(it).is_gpr();
    let is_absolute = (Code::Mov_AL_moffs8..=Code::Mov_moffs64_RAX).contains(&decoded.code());
    let is_listed = match decoded.mnemonic() {
        Mov | Movzx | Movsx | Movsxd | Lea | Add | Adc | Sub | Sbb | And | Or | Xor | Cmp
        | Test | Inc | Dec | Neg | Not | Mul | Imul | Div | Idiv | Shl | Shr | Sar | Rol | Ror
        | Cdq | Cqo | Cdqe | Cwde | Bswap => true,
        Push => decoded.stack_pointer_increment() == -8,
        Pop => decoded.code() == Code::Pop_r64,
        // cmov and set
        _ => {
            decoded.condition_code() != ConditionCode::None
                && decoded.encoding() == iced_x86::EncodingKind::Legacy
        }
    };
    is_listed && !is_absolute && (0..decoded.op_count()).all(is_general)
}

/// Whether it only gives memory or all of a register a new value.
fn is_whole_move(decoded: &Instruction) -> bool {
    use Code::*;
    match decoded.code() {
        Mov_rm32_r32 | Mov_rm64_r64 | Mov_r32_rm32 | Mov_r64_rm64 | Mov_rm32_imm32
        | Mov_rm64_imm32 | Mov_r32_imm32 | Mov_r64_imm64 | Lea_r32_m | Lea_r64_m
        | Movzx_r32_rm8 | Movzx_r32_rm16 | Movsxd_r64_rm32 => true,
        Xor_rm32_r32 => decoded.op0_register() == decoded.op1_register(),
        _ => false,
    }
}
