//! One instruction word: its fields, the registers that it uses, and where control goes.

/// A general register, by its number.
pub(crate) type Register = u8;

pub(crate) const ZERO: Register = 0;
pub(crate) const AT: Register = 1;
pub(crate) const V0: Register = 2;
pub(crate) const V1: Register = 3;
pub(crate) const T4: Register = 12;
pub(crate) const T9: Register = 25;
pub(crate) const GP: Register = 28;
pub(crate) const SP: Register = 29;
pub(crate) const S8: Register = 30;
pub(crate) const RA: Register = 31;

/// A set of general registers, with a bit for each.
pub(crate) type Registers = u32;

pub(crate) const ARGUMENTS: Registers = 0xf0;
pub(crate) const RESULTS: Registers = bit(V0) | bit(V1);
/// What a callee must keep: `$s0` to `$s8`, `$gp` and `$sp`.
pub(crate) const KEPT_BY_CALLEES: Registers = 0x70ff_0000;

/// `$zero` is in no set, since it has no value to keep.
pub(crate) const fn bit(register: Register) -> Registers {
    1 << register & !1
}

/// The values of the first six bits.
pub(crate) mod op {
    pub const SPECIAL: u32 = 0;
    pub const REGIMM: u32 = 1;
    pub const J: u32 = 2;
    pub const JAL: u32 = 3;
    pub const BEQ: u32 = 4;
    pub const BNE: u32 = 5;
    pub const ADDIU: u32 = 9;
    pub const SLTIU: u32 = 0xb;
    pub const ANDI: u32 = 0xc;
    pub const LUI: u32 = 0xf;
    pub const COP0: u32 = 0x10;
    pub const COP1: u32 = 0x11;
    pub const COP2: u32 = 0x12;
    pub const SPECIAL2: u32 = 0x1c;
    pub const SPECIAL3: u32 = 0x1f;
    pub const LW: u32 = 0x23;
    pub const SW: u32 = 0x2b;
}

/// The values of the last six bits, under [`op::SPECIAL`].
pub(crate) mod function {
    pub const JR: u32 = 8;
    pub const JALR: u32 = 9;
    pub const BREAK: u32 = 0xd;
    pub const ADDU: u32 = 0x21;
    pub const SUBU: u32 = 0x23;
    pub const OR: u32 = 0x25;
    pub const SLTU: u32 = 0x2b;
    pub const TLTU: u32 = 0x33;
    pub const TEQ: u32 = 0x34;
}

/// An instruction, as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word(pub u32);

/// How a branch names its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Aim {
    /// By a distance of 16 bits.
    Relative,
    /// By 26 bits of its address.
    Region,
    Register(Register),
}

/// An instruction that has a delay slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Branch {
    pub aim: Aim,
    pub links: bool,
    pub is_conditional: bool,
    /// Its slot runs only if it is taken.
    pub is_likely: bool,
}

/// What an instruction does with the general registers. One that it may keep is also read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uses {
    pub reads: Registers,
    pub writes: Registers,
}

impl Word {
    pub const NOP: Self = Self(0);
    pub const BREAK: Self = Self(function::BREAK);
    pub const B: Self = Self::immediate(op::BEQ, ZERO, ZERO, 0);
    pub const BAL: Self = Self::immediate(op::REGIMM, 0x11, ZERO, 0);
    pub const J: Self = Self(op::J << 26);
    pub const JAL: Self = Self(op::JAL << 26);
    pub const ERET: Self = Self(0x4200_0018);
    /// Takes two words of stack, which keeps it aligned, and saves `$ra` in the lower one.
    pub const PUSH_RA: [Self; 2] = [Self::add(SP, SP, -8), Self::store(RA, 0, SP)];
    pub const POP_RA: [Self; 2] = [Self::load(RA, 0, SP), Self::add(SP, SP, 8)];

    /// `OPCODE $rt, $rs, value`, of which the lower half counts.
    pub const fn immediate(opcode: u32, rt: Register, rs: Register, value: i32) -> Self {
        Self(opcode << 26 | (rs as u32) << 21 | (rt as u32) << 16 | value as u32 & 0xffff)
    }

    /// `FUNCTION $rd, $rs, $rt`
    pub const fn special(function: u32, rd: Register, rs: Register, rt: Register) -> Self {
        Self((rs as u32) << 21 | (rt as u32) << 16 | (rd as u32) << 11 | function)
    }

    /// `jalr` if it links, and else `jr`.
    pub const fn jump_through(register: Register, links: bool) -> Self {
        let (function, link) = if links { (function::JALR, RA) } else { (function::JR, ZERO) };
        Self::special(function, link, register, ZERO)
    }

    /// `lui`, with its value still to be filled in.
    pub const fn load_upper(to: Register) -> Self {
        Self::immediate(op::LUI, to, ZERO, 0)
    }

    pub const fn copy(to: Register, from: Register) -> Self {
        Self::special(function::OR, to, from, ZERO)
    }

    pub const fn add(to: Register, from: Register, value: i32) -> Self {
        Self::immediate(op::ADDIU, to, from, value)
    }

    pub const fn store(value: Register, offset: i32, base: Register) -> Self {
        Self::immediate(op::SW, value, base, offset)
    }

    pub const fn load(to: Register, offset: i32, base: Register) -> Self {
        Self::immediate(op::LW, to, base, offset)
    }

    pub fn opcode(self) -> u32 {
        self.0 >> 26
    }

    pub fn rs(self) -> Register {
        (self.0 >> 21 & 31) as u8
    }

    pub fn rt(self) -> Register {
        (self.0 >> 16 & 31) as u8
    }

    pub fn rd(self) -> Register {
        (self.0 >> 11 & 31) as u8
    }

    /// The lower half, with its sign.
    pub fn value(self) -> i32 {
        (self.0 as i16).into()
    }

    pub fn with_value(self, value: i32) -> Self {
        Self(self.0 & !0xffff | value as u32 & 0xffff)
    }

    pub fn with_rs(self, register: Register) -> Self {
        Self(self.0 & !(31 << 21) | u32::from(register) << 21)
    }

    /// `break`, or the `teq $zero, $zero` of `__builtin_trap`.
    pub fn always_traps(self) -> bool {
        self.is_special(function::BREAK) || self.0 & !0xffc0 == function::TEQ
    }

    pub fn is_special(self, function: u32) -> bool {
        self.opcode() == op::SPECIAL && self.0 & 63 == function
    }

    /// The source, if this is a `move`. Older assemblers write it as `addu`.
    pub fn copied(self) -> Option<Register> {
        let is_move = self.is_special(function::OR) || self.is_special(function::ADDU);
        (is_move && self.rt() == ZERO).then(|| self.rs())
    }

    /// What it adds, if this is `addiu $sp, $sp, N`.
    pub fn stack_step(self) -> Option<i32> {
        (self.with_value(0) == Self::add(SP, SP, 0)).then(|| self.value())
    }

    #[inline]
    pub fn branch(self) -> Option<Branch> {
        let jump = |aim, links| Branch { aim, links, is_conditional: false, is_likely: false };
        let relative = |links, is_conditional, is_likely| Branch {
            aim: Aim::Relative,
            links,
            is_conditional,
            is_likely,
        };
        let (rs, rt) = (self.rs(), self.rt());
        Some(match self.opcode() {
            op::SPECIAL if self.0 & 62 == function::JR => {
                jump(Aim::Register(rs), self.0 & 63 == function::JALR && self.rd() != ZERO)
            }
            // The third is `bposge32`, of the DSP extension.
            op::REGIMM if rt & 0xc == 0 || rt == 0x1c => {
                relative(rt & 0x1c == 0x10, rt & 0xf != 1 || rs != ZERO, rt & 2 != 0)
            }
            op::J | op::JAL => jump(Aim::Region, self.opcode() == op::JAL),
            op::BEQ => relative(false, rs != rt, false),
            5..=7 => relative(false, true, false),
            0x14..=0x17 => relative(false, true, true),
            op::COP1 | op::COP2 if rs == 8 => relative(false, true, rt & 2 != 0),
            _ => return None,
        })
    }

    /// The branch that is taken when this conditional one is not, and is no likely one.
    pub fn opposite(self) -> Option<Self> {
        const LIKELY: u32 = 0x10 << 26;
        const CONDITION: u32 = 1 << 16;
        match self.opcode() {
            4..=7 | 0x14..=0x17 => Some(Self(self.0 & !LIKELY ^ 1 << 26)),
            op::REGIMM if self.rt() > 3 => None,
            op::REGIMM | op::COP1 | op::COP2 => Some(Self(self.0 & !(2 << 16) ^ CONDITION)),
            _ => None,
        }
    }

    #[inline]
    pub fn uses(self) -> Uses {
        let (rs, rt, rd) = (bit(self.rs()), bit(self.rt()), bit(self.rd()));
        let (reads, writes) = match (self.opcode(), self.0 & 63) {
            (op::SPECIAL, 0 | 2 | 3) => (rt, rd),
            (op::SPECIAL, 1) => (rs | rd, rd),
            (op::SPECIAL, 8 | 0x11 | 0x13) => (rs, 0),
            (op::SPECIAL, 9) => (rs, rd),
            (op::SPECIAL, 0xa | 0xb) => (rs | rt | rd, rd),
            (op::SPECIAL, 0xc..=0xf) | (op::J, _) => (0, 0),
            (op::SPECIAL, 0x10 | 0x12) => (0, rd),
            (op::SPECIAL, 0x18..=0x1b | 0x30..=0x36) => (rs | rt, 0),
            (op::SPECIAL, _) | (op::SPECIAL2, 2) => (rs | rt, rd),
            (op::REGIMM, _) => (rs, if self.rt() & 0x1c == 0x10 { bit(RA) } else { 0 }),
            (op::JAL, _) => (0, bit(RA)),
            (op::LUI, _) | (op::SPECIAL3, 0x3b) => (0, rt),
            (8..=0xe | 0x20 | 0x21 | 0x23..=0x25 | 0x30, _) | (op::SPECIAL3, 0) => (rs, rt),
            (0x22 | 0x26 | 0x38, _) | (op::SPECIAL3, 4) => (rs | rt, rt),
            (op::COP0..=op::COP2, _) => match self.rs() {
                0 | 2 | 0xb => (0, rt),
                4 | 6 | 7 | 0xc | 0xe => (rt, 0),
                8 if self.opcode() != op::COP0 => (0, 0),
                0x10.. => (rt, 0),
                _ => (rt | rd, rt | rd),
            },
            (op::SPECIAL2, 0x20 | 0x21) => (rs, rd),
            (op::SPECIAL3, 0x20) => (rt, rd),
            (4..=7 | 0x13..=0x17 | 0x28..=0x2e, _) | (op::SPECIAL2, 0..=5) => (rs | rt, 0),
            (0x2f | 0x31..=0x37 | 0x39..=0x3f, _) => (rs, 0),
            // An extension: any field may be either.
            _ => (rs | rt | rd, rt | rd),
        };
        Uses { reads, writes }
    }
}

impl Uses {
    /// Whether the order of two instructions can matter to a register.
    pub fn conflicts_with(self, other: Self) -> bool {
        self.writes & (other.reads | other.writes) != 0 || other.writes & self.reads != 0
    }

    pub fn names(self, register: Register) -> bool {
        (self.reads | self.writes) & bit(register) != 0
    }
}
