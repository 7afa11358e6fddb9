//! An import's contract as machine code.
//!
//! ```text
//! g.import:  sub $240, %rsp
//!            mov %rdi, (%rsp)                   # the arguments
//!            mov (%rsp), %rdi                   # an operation: A, B, itself, and its routine
//!            mov $TYPE, %esi
//!            mov $OPERATION, %rdx
//!            call __elfsplit_check_ref
//!            mov (%rsp), %rdi
//!            add $240, %rsp
//!            jmp g
//! ```
//!
//! The frame holds the program's registers, so `elfsplit.ko` can interpret any one operation, or
//! all the rest. It does so for what is rare, and for loops, whose rounds it counts.

use annotations::{Capability, Code, Constant, Contract, Op, Verb};
use elfmodel::Result;
use elfmodel::code::{Flow, Label, Operand, Role, Target};
use elfmodel::elf::SymbolId;
use elfmodel::elf::constants::R_X86_64_32S;

use crate::asm::{Asm, R10, R11, RAX, RCX, RDI, RDX, RSI, on_stack};
use crate::runtime::{Import, Runtime};

const FRAME_BYTES: i16 = 240;
/// Longer programs check tables, once in a module's life.
const MAX_OPERATIONS: usize = 32;
/// Each register that a caller may expect to arrive, with its word of the frame.
const SAVED: [(u8, u8); 9] =
    [(RDI, 0), (RSI, 1), (RDX, 2), (RCX, 3), (8, 4), (9, 5), (RAX, 27), (R10, 28), (R11, 29)];

/// What leaves the result of A in `%rdi` and B in `%rsi` in `%rdi`.
const ARITHMETIC: [(Code, &[&[u8]]); 11] = [
    (Code::Add, &[&[0x48, 0x01, 0xf7]]),
    (Code::Subtract, &[&[0x48, 0x29, 0xf7]]),
    (Code::Multiply, &[&[0x48, 0x0f, 0xaf, 0xfe]]),
    (Code::And, &[&[0x48, 0x21, 0xf7]]),
    (Code::Or, &[&[0x48, 0x09, 0xf7]]),
    (Code::Xor, &[&[0x48, 0x31, 0xf7]]),
    (Code::ShiftLeft, &[COUNT, &[0x48, 0xd3, 0xe7]]),
    (Code::ShiftRight, &[COUNT, &[0x48, 0xd3, 0xef]]),
    (Code::Less, &[COMPARE, &[0x40, 0x0f, 0x9c, 0xc7], WIDEN]),
    (Code::Below, &[COMPARE, &[0x40, 0x0f, 0x92, 0xc7], WIDEN]),
    (Code::Equal, &[COMPARE, &[0x40, 0x0f, 0x94, 0xc7], WIDEN]),
];
/// `mov %esi, %ecx`, `cmp %rsi, %rdi`, `movzbl %dil, %edi`, `test %rdi, %rdi`
const COUNT: &[u8] = &[0x89, 0xf1];
const COMPARE: &[u8] = &[0x48, 0x39, 0xf7];
const WIDEN: &[u8] = &[0x40, 0x0f, 0xb6, 0xff];
const TEST: &[u8] = &[0x48, 0x85, 0xff];
/// What an `int` argument takes, by code and B: `movslq %edi, %rdi` and `mov %edi, %edi`.
const NARROWINGS: [(Code, i64, &[u8]); 2] =
    [(Code::ExtendSign, 32, &[0x48, 0x63, 0xff]), (Code::And, 0xffff_ffff, &[0x89, 0xff])];
const IF_ZERO: u8 = 0x84;
const UNLESS_ZERO: u8 = 0x85;

const ROUTINES: [(Verb, Capability, &str); 13] = [
    (Verb::Check, Capability::Write, "check_range"),
    (Verb::Check, Capability::Object, "check_range"),
    (Verb::Grant, Capability::Write, "grant_range"),
    (Verb::Grant, Capability::Object, "grant_range"),
    (Verb::Revoke, Capability::Write, "revoke_range"),
    (Verb::Revoke, Capability::Object, "revoke_range"),
    (Verb::Grant, Capability::Memory, "grant_memory"),
    (Verb::Take, Capability::Memory, "take_memory"),
    (Verb::Give, Capability::Memory, "give_memory"),
    (Verb::Drop, Capability::Memory, "drop_memory"),
    (Verb::Check, Capability::Reference, "check_ref"),
    (Verb::Grant, Capability::Reference, "grant_ref"),
    (Verb::Give, Capability::Reference, "give_ref"),
];
const LOADS: [(i64, &str); 4] = [(1, "load_1"), (2, "load_2"), (4, "load_4"), (8, "load_8")];

/// A contract to compile, with the addresses that its operations have in the descriptor.
#[derive(Clone, Debug)]
pub struct Compiled<'c> {
    contract: &'c Contract,
    addresses: Vec<Target>,
}

impl<'c> Compiled<'c> {
    /// Gives nothing for a contract that is better interpreted, or whose call the frame would upset.
    pub fn new(contract: &'c Contract, addresses: Vec<Target>) -> Option<Self> {
        let is_plain_call = contract.argument_registers.is_some()
            && contract.stack_words == Some(0)
            && !contract.returns_pair;
        let is_fit = (1..=MAX_OPERATIONS).contains(&addresses.len())
            && (contract.post.is_empty() || is_plain_call);
        is_fit.then_some(Self { contract, addresses })
    }

    pub(super) fn emit(
        &self,
        asm: &mut Asm,
        import: SymbolId,
        runtime: &mut Runtime,
    ) -> Result<()> {
        let Contract { pre, post, argument_registers, .. } = self.contract;
        let saved = &SAVED[..argument_registers.map_or(SAVED.len(), |count| count as usize)];
        let (before, after) = self.addresses.split_at(pre.len());
        let mut emitter = Emitter { asm, runtime, in_rdi: Some(0) };
        emitter.move_stack(0xec, FRAME_BYTES);
        saved.iter().for_each(|&(register, word)| emitter.store(register, word));
        if !pre.is_empty() {
            emitter.program(pre, before)?;
            saved.iter().for_each(|&(register, word)| emitter.load(register, word));
        }
        let mut last = import;
        if !post.is_empty() {
            emitter.asm.call(import);
            emitter.store(RAX, Op::RESULT);
            emitter.in_rdi = None;
            emitter.program(post, after)?;
            emitter.load(RAX, Op::RESULT);
            last = emitter.routine("return")?;
        }
        emitter.move_stack(0xc4, -FRAME_BYTES);
        asm.far_jump(last);
        Ok(())
    }
}

/// Grants or revocations among the first bytes of one structure, which one call does together.
struct Members {
    is_grant: bool,
    base: u8,
    /// A bit for each byte.
    masks: [i64; 4],
}

impl Members {
    fn of(op: &Op) -> Option<Self> {
        let ranges = [Capability::Write, Capability::Object];
        let is = |verb| ranges.iter().any(|&it| op.code == Op::code_of(verb, it));
        let Constant::Number(size @ 1..=256) = op.constant else { return None };
        let bytes = i64::from(op.offset)..i64::from(op.offset) + size;
        let is_fixed = op.left != Op::ZERO && op.right == Op::ZERO;
        if !is_fixed || bytes.start < 0 || bytes.end > 256 || !(is(Verb::Grant) || is(Verb::Revoke))
        {
            return None;
        }
        let mut masks = [0; 4];
        bytes.for_each(|byte| masks[byte as usize / 64] |= 1 << (byte % 64));
        Some(Self { is_grant: is(Verb::Grant), base: op.left, masks })
    }

    /// Takes in an operation, if it does the same to the same structure.
    fn join(&mut self, op: &Op) -> bool {
        let other = Self::of(op).filter(|it| (it.is_grant, it.base) == (self.is_grant, self.base));
        let masks = other.iter().flat_map(|it| it.masks);
        self.masks.iter_mut().zip(masks).for_each(|(own, mask)| *own |= mask);
        other.is_some()
    }
}

struct Emitter<'e, 'p, 'a> {
    asm: &'e mut Asm<'p, 'a>,
    runtime: &'e mut Runtime,
    /// The register of the program that `%rdi` has a copy of.
    in_rdi: Option<u8>,
}

impl Emitter<'_, '_, '_> {
    fn program(&mut self, ops: &[Op], addresses: &[Target]) -> Result<()> {
        let labels: Vec<_> = (0..=ops.len()).map(|_| self.asm.new_label()).collect();
        let mut is_joined = vec![false; labels.len()];
        let mut index = 0;
        while let Some((op, &address)) = ops.get(index).zip(addresses.get(index)) {
            self.asm.bind(labels[index]);
            self.in_rdi = self.in_rdi.filter(|_| !is_joined[index]);
            let mut count = 1;
            match (op.code == Code::JumpIfZero as u8, &op.constant, Members::of(op)) {
                (true, &Constant::Number(distance @ 1..), _) => {
                    let target = index + distance as usize;
                    is_joined[target] = true;
                    match (op.left, op.offset) {
                        (Op::ZERO, 0) => self.asm.far_jump(labels[target]),
                        _ => self.branch(op, IF_ZERO, labels[target]),
                    }
                }
                (true, ..) => {
                    self.call_with(address, "resume")?;
                    self.asm.far_jump(labels[ops.len()]);
                }
                (.., Some(mut members)) => {
                    let rest = ops.iter().zip(&is_joined).skip(index + 1);
                    count +=
                        rest.take_while(|(op, is_joined)| !**is_joined && members.join(op)).count();
                    self.members(&members, address)?;
                }
                _ if op.code == Code::Require as u8 => {
                    self.branch(op, UNLESS_ZERO, labels[index + 1]);
                    self.call_with(address, "step")?;
                }
                _ => self.operation(op, address)?,
            }
            index += count;
        }
        self.asm.bind(labels[ops.len()]);
        Ok(())
    }

    fn operation(&mut self, op: &Op, address: Target) -> Result<()> {
        let b = match op.constant {
            Constant::Number(b) if op.right == Op::ZERO || i32::try_from(b).is_ok() => b,
            _ => return self.call_with(address, "step"),
        };
        let is =
            |code: Code, constant| op.code == code as u8 && (op.right, b) == (Op::ZERO, constant);
        let arithmetic = ARITHMETIC.iter().find(|it| op.code == it.0 as u8);
        let verb = ROUTINES.iter().find(|it| op.code == Op::code_of(it.0, it.1));
        let load = LOADS.iter().find(|it| is(Code::Load, it.0)).map(|it| it.1);
        if let Some(narrowing) = NARROWINGS.iter().find(|it| is(it.0, it.1)) {
            self.set_rdi(op.left, op.offset);
            self.asm.plain(narrowing.2);
            self.result(RDI, op);
        } else if let Some((_, instructions)) = arithmetic {
            self.set_rdi(op.left, op.offset);
            self.value(RSI, op.right, b);
            instructions.iter().for_each(|bytes| _ = self.asm.plain(bytes));
            self.result(RDI, op);
        } else if let Some(name) = load.or(is(Code::PageAddress, 0).then_some("page_address")) {
            self.set_rdi(op.left, op.offset);
            let routine = self.routine(name)?;
            self.asm.call(routine);
            self.result(RAX, op);
        } else if let Some(&(_, _, name)) = verb {
            self.set_rdi(op.left, op.offset);
            self.value(RSI, op.right, b);
            self.call_with(address, name)?;
        } else {
            self.call_with(address, "step")?;
        }
        Ok(())
    }

    fn members(&mut self, members: &Members, address: Target) -> Result<()> {
        self.set_rdi(members.base, 0);
        for (register, mask) in [RSI, RCX, 8, 9].into_iter().zip(members.masks) {
            self.number(register, if members.is_grant { mask } else { !mask });
        }
        self.call_with(address, if members.is_grant { "grant_members" } else { "revoke_members" })
    }

    /// Jumps by whether A is 0.
    fn branch(&mut self, op: &Op, condition: u8, target: Label) {
        self.set_rdi(op.left, op.offset);
        self.asm.plain(TEST);
        self.asm.far_branch(condition, target);
    }

    fn set_rdi(&mut self, word: u8, offset: i32) {
        if self.in_rdi == Some(word) {
            self.add(RDI, offset);
        } else {
            self.value(RDI, word, offset.into());
        }
        self.in_rdi = (offset == 0).then_some(word);
    }

    fn result(&mut self, register: u8, op: &Op) {
        self.store(register, op.to);
        self.in_rdi = (register == RDI).then_some(op.to);
    }

    /// Puts a register of the program plus a constant into `%rdi` or `%rsi`.
    fn value(&mut self, register: u8, word: u8, constant: i64) {
        if word == Op::ZERO {
            return self.number(register, constant);
        }
        self.load(register, word);
        self.add(register, constant as i32);
    }

    fn number(&mut self, register: u8, constant: i64) {
        let is_wide = u32::try_from(constant).is_err();
        let head = [0x40 | u8::from(is_wide) << 3 | register >> 3, 0xb8 + (register & 7)];
        let bytes = &constant.to_le_bytes()[..if is_wide { 8 } else { 4 }];
        self.asm.plain(&[&head[usize::from(head[0] == 0x40)..], bytes].concat());
    }

    fn add(&mut self, register: u8, constant: i32) {
        if constant != 0 {
            self.asm.plain(&[&[0x48, 0x81, 0xc0 + register][..], &constant.to_le_bytes()].concat());
        }
    }

    fn call_with(&mut self, operation: Target, name: &'static str) -> Result<()> {
        let operand =
            Operand { role: Role::Address, field: 3, kind: R_X86_64_32S, target: operation };
        // mov $OPERATION, %rdx
        self.asm.emit(Flow::Next, &[0x48, 0xc7, 0xc2, 0, 0, 0, 0], &[operand]);
        let routine = self.routine(name)?;
        self.asm.call(routine);
        self.in_rdi = None;
        Ok(())
    }

    fn routine(&mut self, name: &'static str) -> Result<SymbolId> {
        self.runtime.import(&mut self.asm.program.object, Import::Operation(name))
    }

    fn load(&mut self, register: u8, word: u8) {
        self.access(0x8b, register, word);
    }

    fn store(&mut self, register: u8, word: u8) {
        self.access(0x89, register, word);
    }

    fn access(&mut self, opcode: u8, register: u8, word: u8) {
        let rex = 0x48 | register >> 3 << 2;
        self.asm.plain(&on_stack(&[rex, opcode], register & 7, 8 * i32::from(word), &[]));
    }

    /// `sub` or `add` of the frame's size, by its ModRM byte.
    fn move_stack(&mut self, modrm: u8, pushed: i16) {
        self.asm.moving_stack(&[0x48, 0x81, modrm, FRAME_BYTES as u8, 0, 0, 0], pushed);
    }
}
