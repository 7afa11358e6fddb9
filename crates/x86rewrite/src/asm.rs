//! Emits the few instructions that passes insert, each with its true unwind state.

use elfmodel::code::{Flow, Insn, Label, Operand, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::constants::{
    R_X86_64_32S, R_X86_64_64, R_X86_64_NONE, R_X86_64_PC32, R_X86_64_PLT32,
};
use elfmodel::tables::orc::UnwindId;
use elfmodel::tables::{Entry, formats};

/// The general registers, by number.
pub(crate) const REGISTER_NAMES: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
pub(crate) const RAX: u8 = 0;
pub(crate) const RCX: u8 = 1;
pub(crate) const RDX: u8 = 2;
pub(crate) const RSP: u8 = 4;
pub(crate) const RBP: u8 = 5;
pub(crate) const RSI: u8 = 6;
pub(crate) const RDI: u8 = 7;
pub(crate) const R10: u8 = 10;
pub(crate) const R11: u8 = 11;

pub(crate) const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
pub(crate) const INT3: u8 = 0xcc;
/// The kernel's own NOPs: it checks a jump label's bytes before it patches them.
pub(crate) const NOP2: [u8; 2] = [0x66, 0x90];
pub(crate) const NOP5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];

/// A short jump, by its opcode. Layout makes it long where it must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Jump {
    Always = 0xeb,
    IfEqual = 0x74,
    IfNotEqual = 0x75,
    IfBelowOrEqual = 0x76,
}

/// A run of new instructions for one piece.
pub(crate) struct Asm<'p, 'a> {
    pub program: &'p mut Program<'a>,
    piece: PieceId,
    unwind: UnwindId,
    code: Vec<Insn>,
}

impl<'p, 'a> Asm<'p, 'a> {
    /// Starts a run in the unwind state `unwind`.
    pub fn new(program: &'p mut Program<'a>, piece: PieceId, unwind: UnwindId) -> Self {
        Self { program, piece, unwind, code: Vec::new() }
    }

    /// Starts a run that will stand just before the instruction at `index`.
    pub fn at(program: &'p mut Program<'a>, piece: PieceId, index: usize) -> Self {
        let unwind = program[piece].body[index].unwind;
        Self::new(program, piece, unwind)
    }

    pub fn unwind(&self) -> UnwindId {
        self.unwind
    }

    pub fn finish(self) -> Vec<Insn> {
        self.code
    }

    /// The code so far, for a caller that goes on to use the program.
    pub fn take(&mut self) -> Vec<Insn> {
        std::mem::take(&mut self.code)
    }

    pub fn emit(&mut self, flow: Flow, bytes: &[u8], operands: &[Operand]) -> &mut Insn {
        let mut insn = self.program.new_insn(self.piece, flow, bytes, operands);
        insn.unwind = self.unwind;
        self.code.push(insn);
        self.code.last_mut().expect("just pushed")
    }

    /// An instruction with no address in it, which leaves the stack pointer alone.
    pub fn plain(&mut self, bytes: &[u8]) -> &mut Insn {
        self.emit(Flow::Next, bytes, &[])
    }

    /// An instruction that takes `bytes_pushed` more of the stack.
    pub fn moving_stack(&mut self, bytes: &[u8], bytes_pushed: i16) {
        self.plain(bytes);
        self.adjust_unwind(bytes_pushed);
    }

    /// Notes that the next instruction runs with `bytes_pushed` more on the stack.
    pub fn adjust_unwind(&mut self, bytes_pushed: i16) {
        self.unwind = self.program.orc.pushed(self.unwind, bytes_pushed);
    }

    /// A label that [`Self::bind`] places later.
    pub fn new_label(&mut self) -> Label {
        self.program.new_label(self.piece)
    }

    /// Places a label at the next instruction.
    pub fn bind(&mut self, label: Label) {
        let mark = self.emit(Flow::Nop, &[], &[]);
        (mark.label, mark.traits, mark.unwind) = (label, Traits::TARGET, UnwindId::INHERITED);
    }

    /// A new label at the next instruction.
    pub fn here(&mut self) -> Label {
        let label = self.new_label();
        self.bind(label);
        label
    }

    pub fn push(&mut self, register: u8) {
        self.moving_stack(&[0x41, 0x50 + (register & 7)][usize::from(register < 8)..], 8);
    }

    /// `push $TARGET`
    pub fn push_address(&mut self, target: Target) {
        let operand = Operand { role: Role::Address, field: 1, kind: R_X86_64_32S, target };
        self.emit(Flow::Next, &[0x68, 0, 0, 0, 0], &[operand]);
        self.adjust_unwind(8);
    }

    pub fn pop(&mut self, register: u8) {
        self.moving_stack(&[0x41, 0x58 + (register & 7)][usize::from(register < 8)..], -8);
    }

    pub fn push_flags(&mut self) {
        self.moving_stack(&[0x9c], 8);
    }

    pub fn pop_flags(&mut self) {
        self.moving_stack(&[0x9d], -8);
    }

    /// `lea N(%rsp), %rsp`, which keeps the flags.
    pub fn drop_words(&mut self, count: u8) {
        self.moving_stack(&[0x48, 0x8d, 0x64, 0x24, 8 * count], -8 * i16::from(count));
    }

    pub fn halt(&mut self) {
        self.emit(Flow::Halt, &[INT3], &[]).unwind = UnwindId::INHERITED;
    }

    /// Stops control that runs past the piece's original code, before more is appended to it.
    pub fn fence_off_end(&mut self) {
        let piece = &self.program[self.piece];
        let original = piece.original_body();
        if !original.last().is_some_and(Insn::ends_flow)
            || piece.body[original.len()].is(Traits::TARGET)
        {
            self.halt();
        }
    }

    pub fn jump(&mut self, jump: Jump, target: impl Into<Target>) {
        let operand =
            Operand { role: Role::Branch, field: 1, kind: R_X86_64_PC32, target: target.into() };
        let insn = self.emit(Flow::Jump, &[jump as u8, 0], &[operand]);
        insn.traits = Traits::SHORT;
        insn.traits.set(Traits::CONDITIONAL, jump != Jump::Always);
    }

    /// The form of [`Self::jump`] that layout would give one that is known to be out of reach.
    pub fn long_jump(&mut self, jump: Jump, target: Label) {
        if jump != Jump::Always {
            return self.far_branch(jump as u8 + 0x10, target);
        }
        let operand =
            Operand { role: Role::Branch, field: 1, kind: R_X86_64_PC32, target: target.into() };
        self.emit(Flow::Jump, &[0xe9, 0, 0, 0, 0], &[operand]);
    }

    /// A conditional jump that is always six bytes long, by the second byte of its opcode.
    pub fn far_branch(&mut self, condition: u8, target: Label) {
        let operand =
            Operand { role: Role::Branch, field: 2, kind: R_X86_64_PC32, target: target.into() };
        let insn = self.emit(Flow::Jump, &[0x0f, condition, 0, 0, 0, 0], &[operand]);
        insn.traits = Traits::CONDITIONAL;
    }

    /// A jump that is always five bytes long.
    pub fn far_jump(&mut self, target: impl Into<Target>) {
        let operand =
            Operand { role: Role::Branch, field: 1, kind: R_X86_64_PLT32, target: target.into() };
        self.emit(Flow::Jump, &[0xe9, 0, 0, 0, 0], &[operand]);
    }

    pub fn call(&mut self, target: impl Into<Target>) {
        let operand =
            Operand { role: Role::Branch, field: 1, kind: R_X86_64_PLT32, target: target.into() };
        let anchor = self.emit(Flow::Call, &[0xe8, 0, 0, 0, 0], &[operand]).anchor;
        if let Some(table) = self.program.table_mut(&formats::CALL_SITES) {
            table.entries.push(Entry::at(anchor));
        }
    }

    /// Calls `target`, with the flags saved around the call if they must be kept.
    pub fn call_keeping(&mut self, target: impl Into<Target>, keep_flags: bool) {
        if keep_flags {
            self.push_flags();
        }
        self.call(target);
        if keep_flags {
            self.pop_flags();
        }
    }

    /// Calls `target` with the value of a register on the stack, and takes it off again.
    pub fn call_with(&mut self, target: impl Into<Target>, register: u8) {
        self.push(register);
        self.call(target);
        self.drop_words(1);
    }

    /// A NOP that jumps to `target` while the static key `key` is on.
    pub fn jump_label(&mut self, key: impl Into<Target>, target: Label, is_long: bool) {
        let edge =
            Operand { role: Role::JumpLabel, field: 0, kind: R_X86_64_NONE, target: target.into() };
        let insn = self.emit(Flow::Nop, if is_long { &NOP5 } else { &NOP2 }, &[edge]);
        insn.traits.set(Traits::SHORT, !is_long);
        let entry = Entry::with(insn.anchor, [Some(target.into()), Some(key.into())], [0; 16]);
        self.program.add_entry(&formats::JUMP_LABELS, entry);
    }

    /// Makes a fault in the last instruction resume at `fixup`.
    pub fn on_fault(&mut self, fixup: Label) {
        /// `EX_TYPE_DEFAULT`: set the instruction pointer, and nothing else.
        const RESUME: u8 = 1;
        let site = self.code.last().expect("follows an instruction").anchor;
        let mut payload = [0; 16];
        payload[8] = RESUME;
        let entry = Entry::with(site, [Some(fixup.into()), None], payload);
        self.program.add_entry(&formats::EXCEPTIONS, entry);
    }

    /// Eight bytes of data.
    pub fn word(&mut self, value: u64) {
        self.emit(Flow::Raw, &value.to_le_bytes(), &[]);
    }

    /// Eight bytes that hold an address.
    pub fn address(&mut self, target: Label) {
        self.emit(
            Flow::Raw,
            &[0; 8],
            &[Operand { role: Role::Address, field: 0, kind: R_X86_64_64, target: target.into() }],
        );
    }
}

/// `opcode`, then the operand `offset(%rsp)` with `field` in the ModRM byte, then `immediate`.
pub(crate) fn on_stack(opcode: &[u8], field: u8, offset: i32, immediate: &[u8]) -> Vec<u8> {
    let (mode, size) = match offset {
        0 => (0, 0),
        -128..=127 => (1, 1),
        _ => (2, 4),
    };
    [opcode, &[mode << 6 | field << 3 | RSP, 0x24], &offset.to_le_bytes()[..size], immediate]
        .concat()
}
