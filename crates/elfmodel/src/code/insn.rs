//! One instruction, and what it refers to.

use std::ops::Range;

use object::elf::RelocationType;

use crate::elf::SymbolId;
use crate::tables::orc::UnwindId;

/// Names a position in the flow of control. Code inserted before an instruction takes its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label(pub u32);

/// Names an instruction itself, whatever is inserted around it. Table entries hang on anchors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor(pub u32);

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// To the next instruction, and nothing else happens.
    Nop,
    /// To its branch operand, and back.
    Call,
    /// Through a pointer, and back.
    IndirectCall,
    /// To its branch operand.
    Jump,
    /// Through a pointer.
    IndirectJump,
    /// To the caller.
    Return,
    /// To the kernel's handler for `BUG` and `WARN`, which may resume after it.
    Trap,
    /// Nowhere: a filler that stops execution.
    Halt,
    /// Not an instruction: data or padding.
    Raw,
    /// Not an instruction: the empty mark after a piece's last original byte.
    End,
}

bitflags::bitflags! {
    /// What passes need to know of an instruction without decoding it again.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        /// A jump or return that may also go on to the next instruction.
        const CONDITIONAL = 1 << 0;
        /// Something refers to its label.
        const TARGET = 1 << 1;
        /// The kernel or other code counts on its length, and on its neighbours staying next to it.
        const FIXED = 1 << 2;
        /// Has the stack pointer as a destination.
        const SETS_STACK = 1 << 3;
        /// Pushes one word.
        const PUSHES = 1 << 4;
        /// Marks a valid target of indirect branches.
        const LANDING = 1 << 5;
        /// The function tracer's call at a function's entry.
        const TRACE = 1 << 6;
        /// A branch or jump label with an 8-bit reach.
        const SHORT = 1 << 7;
        /// Has a memory operand that is based on the stack pointer.
        const ON_STACK = 1 << 8;
        /// Names the register `%r10`, or a part of it.
        const NAMES_R10 = 1 << 9;
        /// The same for `%r11`.
        const NAMES_R11 = 1 << 10;
        /// Holds a function's address only for branches that are known to lead there.
        const ONLY_CALLS = 1 << 11;
        /// Names the stack pointer, or a part of it, in any operand.
        const NAMES_RSP = 1 << 12;
    }
}

/// An instruction. Its bytes live in the [`Program`](super::Program), and its operands in its piece.
#[derive(Clone, Copy, Debug)]
pub struct Insn {
    /// The position before it.
    pub label: Label,
    /// The instruction itself.
    pub anchor: Anchor,
    /// How to unwind the stack from here.
    pub unwind: UnwindId,
    /// Where control goes next.
    pub flow: Flow,
    /// What else passes need to know.
    pub traits: Traits,
    /// The length in bytes.
    pub len: u8,
    register: u8,
    pub(super) operand_count: u8,
    pub(super) bytes: u32,
    pub(super) operands: u32,
}

// The largest modules have millions.
const _: () = assert!(size_of::<Insn>() == 24);

const NO_REGISTER: u8 = u8::MAX;

impl Insn {
    /// One with no bytes and no operands yet.
    #[inline]
    pub(super) fn new(label: Label, flow: Flow) -> Self {
        Self {
            label,
            anchor: Anchor(label.0),
            unwind: UnwindId::INHERITED,
            flow,
            traits: Traits::empty(),
            len: 0,
            register: NO_REGISTER,
            operand_count: 0,
            bytes: 0,
            operands: 0,
        }
    }

    /// The register that an indirect branch goes through, unless it goes through memory.
    #[inline]
    pub fn register(&self) -> Option<u8> {
        (self.register != NO_REGISTER).then_some(self.register)
    }

    /// Sets that register.
    #[inline]
    pub fn set_register(&mut self, register: Option<u8>) {
        self.register = register.unwrap_or(NO_REGISTER);
    }

    /// Notes that something refers to the byte at `delta`.
    #[inline]
    pub(super) fn become_target(&mut self, delta: u8) {
        self.traits |= Traits::TARGET;
        if delta != 0 && self.flow != Flow::Raw {
            self.traits |= Traits::FIXED;
        }
    }

    #[inline]
    pub(super) fn operand_range(&self) -> Range<usize> {
        self.operands as usize..self.operands as usize + usize::from(self.operand_count)
    }

    /// Whether it has any of `traits`.
    #[inline]
    pub fn is(&self, traits: Traits) -> bool {
        self.traits.intersects(traits)
    }

    /// Whether it holds an address, or the kernel may branch from it.
    #[inline]
    pub fn has_operands(&self) -> bool {
        self.operand_count != 0
    }

    /// Whether control never reaches the next instruction from this one.
    #[inline]
    pub fn ends_flow(&self) -> bool {
        matches!(self.flow, Flow::Jump | Flow::IndirectJump | Flow::Return | Flow::Halt)
            && !self.is(Traits::CONDITIONAL)
    }
}

/// What an instruction uses an address for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Branches there.
    Branch,
    /// Computes or stores the address.
    Address,
    /// Reads or writes memory there.
    Memory,
    /// A NOP that the kernel may turn into a jump there. Nothing is encoded.
    JumpLabel,
    /// The kernel may resume there, or copy the code there over this. Nothing is encoded.
    Detour,
}

impl Role {
    /// Whether control can pass along it.
    #[inline]
    pub fn is_edge(self) -> bool {
        matches!(self, Self::Branch | Self::JumpLabel | Self::Detour)
    }
}

/// An address in an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// What the address is for.
    pub role: Role,
    /// Where its field starts in the instruction.
    pub field: u8,
    /// How the field is filled in, should it need a relocation.
    pub kind: RelocationType,
    /// The address itself, free of any bias from PC-relative encoding.
    pub target: Target,
}

/// An address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// In this object's code.
    Code {
        /// The instruction at or around the address.
        label: Label,
        /// How far into that instruction.
        delta: u8,
        /// The global or weak symbol that named it, or [`SymbolId::NONE`].
        via: SymbolId,
    },
    /// In data, or in another object.
    Symbol {
        /// The base.
        symbol: SymbolId,
        /// The offset from it.
        addend: i64,
    },
}

impl Target {
    /// The label, if this is in the object's code.
    #[inline]
    pub fn label(self) -> Option<Label> {
        match self {
            Self::Code { label, .. } => Some(label),
            Self::Symbol { .. } => None,
        }
    }
}

impl From<Label> for Target {
    fn from(label: Label) -> Self {
        Self::Code { label, delta: 0, via: SymbolId::NONE }
    }
}

impl From<SymbolId> for Target {
    fn from(symbol: SymbolId) -> Self {
        Self::Symbol { symbol, addend: 0 }
    }
}
