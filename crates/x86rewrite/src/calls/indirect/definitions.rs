//! Which instructions may have been the last to write a register, and where the stack pointer is.

use std::rc::Rc;

use elfmodel::code::{Flow, Traits};
use iced_x86::{
    Code, Instruction, InstructionInfoFactory, InstructionInfoOptions, OpAccess, Register,
};
use rustc_hash::FxHashMap;

use crate::calls::body::Body;

/// Stands for the caller, among the positions that write a register.
pub const CALLER: usize = usize::MAX;

/// `%rax`, `%rcx`, `%rdx`, `%rsi`, `%rdi` and `%r8` to `%r11`.
const CLOBBERED_BY_CALLS: u16 = 0b1111_1100_0111;
/// A search stops after so many blocks or writers, so that time stays in line with a function's size.
const MAX_BLOCKS: usize = 4096;
const MAX_WRITERS: usize = 64;

#[derive(Default)]
struct Block {
    /// The positions that lead to its start.
    sources: Vec<usize>,
    /// The number of the last search that came by.
    visit: u32,
}

/// The writers of the registers of one function.
pub struct Definitions {
    /// For each position and register, the last writer before it in its block, counted from 1.
    last_writers: Vec<[u32; 16]>,
    /// For each position, a bit for each register that it writes.
    written: Vec<u16>,
    block_of: Vec<u32>,
    blocks: Vec<Block>,
    at_start: FxHashMap<(u32, u8), Rc<[usize]>>,
    searches: u32,
    /// For each position, the stack pointer's distance from the return address.
    pub stack_offsets: Vec<i32>,
}

impl Definitions {
    pub fn new(body: &Body, decoded: &[Instruction], info: &mut InstructionInfoFactory) -> Self {
        let count = decoded.len();
        let written: Vec<u16> =
            (0..count).map(|at| written(body, at, &decoded[at], info)).collect();
        let jumps: Vec<_> =
            (0..count).flat_map(|from| body.jumps(from).map(move |(to, _)| (from, to))).collect();
        let mut is_target = vec![false; count];
        jumps.iter().for_each(|&(_, to)| is_target[to] = true);

        let (mut blocks, mut block_of, mut last_writers) = (Vec::new(), Vec::new(), Vec::new());
        let mut last = [0; 16];
        for position in 0..count {
            let before = position.checked_sub(1).filter(|&before| body.runs_on(before));
            if before.is_none() || is_target[position] {
                blocks.push(Block { sources: before.into_iter().collect(), visit: 0 });
                last = [0; 16];
            }
            block_of.push(blocks.len() as u32 - 1);
            last_writers.push(last);
            for register in (0..16).filter(|register| written[position] >> register & 1 == 1) {
                last[register] = position as u32 + 1;
            }
        }
        jumps.iter().for_each(|&(from, to)| blocks[block_of[to] as usize].sources.push(from));
        let (at_start, stack_offsets) = (FxHashMap::default(), stack_offsets(body, decoded));
        Self { last_writers, written, block_of, blocks, at_start, searches: 0, stack_offsets }
    }

    /// The positions whose write of `register` can reach `position`, and perhaps [`CALLER`].
    pub fn reaching(&mut self, position: usize, register: u8) -> Rc<[usize]> {
        if let Some(writer) = self.in_block(position, register) {
            return Rc::new([writer]);
        }
        let first = self.block_of[position];
        if let Some(known) = self.at_start.get(&(first, register)) {
            return Rc::clone(known);
        }
        self.searches += 1;
        let (mut writers, mut pending, mut budget) = (Vec::new(), vec![first], MAX_BLOCKS);
        while let Some(block) = pending.pop().filter(|_| budget > 0) {
            let visit = &mut self.blocks[block as usize].visit;
            if std::mem::replace(visit, self.searches) == self.searches {
                continue;
            }
            budget -= 1;
            if let Some(known) = self.at_start.get(&(block, register)) {
                writers.extend_from_slice(known);
                continue;
            }
            writers.extend((block == 0).then_some(CALLER));
            for &source in &self.blocks[block as usize].sources {
                let writes = self.written[source] >> register & 1 == 1;
                match writes.then_some(source).or(self.in_block(source, register)) {
                    Some(writer) => writers.push(writer),
                    None => pending.push(self.block_of[source]),
                }
            }
        }
        writers.sort_unstable();
        writers.dedup();
        writers.truncate(MAX_WRITERS);
        Rc::clone(self.at_start.entry((first, register)).or_insert(writers.into()))
    }

    fn in_block(&self, position: usize, register: u8) -> Option<usize> {
        (self.last_writers[position][usize::from(register)] as usize).checked_sub(1)
    }
}

/// The number of the general register that this is a part of.
pub fn number(register: Register) -> Option<u8> {
    register.is_gpr().then(|| register.full_register().number() as u8)
}

/// A bit for each register that the instruction at a position writes.
pub fn written(
    body: &Body,
    position: usize,
    decoded: &Instruction,
    info: &mut InstructionInfoFactory,
) -> u16 {
    let insn = body.insns[position];
    match insn.flow {
        Flow::Call if insn.is(Traits::TRACE) => 0,
        // What the kernel patches over a call changes only the result.
        Flow::Call | Flow::IndirectCall if insn.is(Traits::FIXED) => 1,
        Flow::Call | Flow::IndirectCall => CLOBBERED_BY_CALLS,
        Flow::Next => info
            .info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE)
            .used_registers()
            .iter()
            .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
            .filter_map(|used| number(used.register()))
            .fold(0, |mask, register| mask | 1 << register),
        _ => 0,
    }
}

/// An object may have no ORC yet, so the pushes and the constants are added up.
fn stack_offsets(body: &Body, decoded: &[Instruction]) -> Vec<i32> {
    let mut offsets = vec![None; decoded.len()];
    let mut pending = vec![(0, 0)];
    while let Some((position, offset)) = pending.pop() {
        if offsets[position].is_some() {
            continue;
        }
        offsets[position] = Some(offset);
        let insn = &decoded[position];
        let change = match body.insns[position].flow {
            Flow::Next if insn.is_stack_instruction() => insn.stack_pointer_increment(),
            Flow::Next if insn.op0_register() == Register::RSP => added_constant(insn).unwrap_or(0),
            _ => 0,
        };
        let after = i32::wrapping_add(offset, change);
        pending.extend(body.successors(position).map(|(next, _)| (next, after)));
    }
    offsets.into_iter().map(Option::unwrap_or_default).collect()
}

/// What a 64-bit addition or subtraction of a constant adds.
pub fn added_constant(insn: &Instruction) -> Option<i32> {
    match insn.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Add_RAX_imm32 => {
            Some(insn.immediate(1) as i32)
        }
        Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 | Code::Sub_RAX_imm32 => {
            Some((insn.immediate(1) as i32).wrapping_neg())
        }
        _ => None,
    }
}
