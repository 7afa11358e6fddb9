//! The operations that `elfsplit.ko` runs. `kmod/isolation.h` has the same numbers.
//!
//! Each has two operands: A is a register plus `offset`, and B a register plus `constant`.

use crate::Source;

/// Registers 0 to 5 hold the arguments.
pub(crate) const RESULT: u8 = 6;
pub(crate) const ZERO: u8 = 7;
pub(crate) const REGISTERS: u8 = 24;

/// The operations on numbers, and on principals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "those without a comment do what their names say, to A and B")]
pub enum Code {
    Add = 1,
    Subtract,
    Multiply,
    Divide,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Less,
    Below,
    Equal,
    /// The B bytes at A, or 0 if they cannot be read.
    Load,
    /// A with the sign of its lowest B bits.
    ExtendSign,
    /// Word A of the arguments on the stack.
    StackArgument,
    /// Goes on B operations from this one if A is 0.
    JumpIfZero,
    Require,
    StringLength,
    PageAddress,
    /// The size of the allocation at A: one that the principal has, or with B any.
    Extent,
    /// The length that the format A gives with the arguments from word B on.
    Formatted,
    /// The bytes that conversion B of the format A stores.
    Scanned,
    /// Word A of all arguments, in registers and on the stack.
    Argument,
    PrincipalNamed,
    PrincipalOwning,
    PrincipalGlobal,
}

/// What happens to a capability, from the module's side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verb {
    /// The principal must have it.
    Check,
    /// The principal gets it.
    Grant,
    /// The principal gets it, and all others lose it.
    Take,
    /// The principal must have it, and all lose it.
    Give,
    /// All lose it.
    Revoke,
    /// The principal must have it, and the shared one gets it.
    Share,
    /// This call alone gets it.
    Lend,
    /// The principal loses it, and the others keep theirs. Of memory, it must have the right to
    /// free it, and loses only that.
    Drop,
}

/// What a capability allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// To store anything in the B bytes at A.
    Write,
    /// The same for a structure, whose guarded function pointers count as held.
    Object,
    /// The same for a whole allocation, which may be freed.
    Memory,
    /// To store in each CPU's copy of the B bytes at A.
    PerCpu,
    /// To pass A as an object of type B.
    Reference,
    /// To call A, or pass it on, as a function of type B.
    Call,
    /// To store functions of type B at A, and nothing else.
    Slot,
    /// A is a name of the principal.
    Name,
}

/// The constant of an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Constant {
    /// This number.
    Number(i64),
    /// The address of the module's symbol with this number.
    Symbol(u32),
    /// The address of this one of [`Compiler::pointer_contracts`](crate::Compiler::pointer_contracts).
    Contract(usize),
}

/// One operation.
#[derive(Clone, Debug)]
pub struct Op {
    /// What it does.
    pub code: u8,
    /// The register for its result.
    pub to: u8,
    /// The register of A.
    pub left: u8,
    /// The register of B.
    pub right: u8,
    /// Added to give A.
    pub offset: i32,
    /// Added to give B.
    pub constant: Constant,
    /// What to name when it fails.
    pub source: Option<Source>,
}

impl Op {
    /// The register that holds the result of the call.
    pub const RESULT: u8 = RESULT;
    /// The register that holds 0.
    pub const ZERO: u8 = ZERO;
    const FIRST_VERB: u8 = 0x40;

    /// The code of the operation that does this to that.
    pub fn code_of(verb: Verb, capability: Capability) -> u8 {
        Self::FIRST_VERB | (verb as u8) << 3 | capability as u8
    }

    /// The operations that grant a capability at a symbol's address plus `offset`.
    pub fn grant(
        capability: Capability,
        symbol: u32,
        offset: i32,
        constant: Constant,
    ) -> [Self; 2] {
        let (to, source) = (ZERO + 1, None);
        let address = Self {
            code: Code::Add as u8,
            to,
            left: ZERO,
            right: ZERO,
            offset,
            constant: Constant::Symbol(symbol),
            source,
        };
        let code = Self::code_of(Verb::Grant, capability);
        [address.clone(), Self { code, to: 0, left: to, offset: 0, constant, ..address }]
    }

    /// Whether version 1 of the isolated format has it.
    pub fn is_in_first_format(&self) -> bool {
        self.code != Self::code_of(Verb::Drop, Capability::Memory)
    }

    /// Whether it does more than compute.
    pub(crate) fn has_effect(&self) -> bool {
        self.code == Code::Require as u8 || self.code >= Code::PrincipalNamed as u8
    }

    /// Whether it can stop a call.
    pub(crate) fn is_check(&self) -> bool {
        let verb = self.code.checked_sub(Self::FIRST_VERB).map(|code| code >> 3);
        self.code == Code::Require as u8
            || [Verb::Check, Verb::Give, Verb::Share].iter().any(|&it| verb == Some(it as u8))
    }
}
