//! The violations that the checker knows.

use std::fmt;

use crate::Side;

/// One violation and its place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Where it is.
    pub place: Location,
    /// What is wrong.
    pub violation: Violation,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.violation)
    }
}

/// A function or a section, and an offset from its start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The file: the rewritten one, unless the place exists only in the original.
    pub side: Side,
    /// The function that holds the place, or else its section.
    pub name: String,
    /// Bytes from the start of `name`.
    pub offset: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{:#x}", self.name, self.offset)?;
        match self.side {
            Side::Original => f.write_str(" of the original"),
            Side::Rewritten => Ok(()),
        }
    }
}

/// A sequence that a hardening, or isolation, inserts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// A probe of the stack, or its stub.
    Stack,
    /// The clearing of new stack.
    Clearing,
    /// The check of a function pointer.
    Pointer,
    /// The check of a store.
    Store,
    /// The call that saves a return address.
    ShadowPush,
    /// The call that compares it.
    ShadowPop,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Check::Stack => "stack check",
            Check::Clearing => "stack clearing",
            Check::Pointer => "function pointer check",
            Check::Store => "check of the store",
            Check::ShadowPush => "push on the shadow stack",
            Check::ShadowPop => "pop from the shadow stack",
        })
    }
}

/// The kinds of violation. A `&str` is the name of a kernel table, unless it says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// The original has code that cannot be followed, so nothing is proved about it.
    #[error("this code cannot be decoded, so its copies cannot be checked")]
    Undecodable,
    /// The base copy differs from the original.
    #[error("the base copy differs from the original")]
    BaseCodeChanged,
    /// The hardened copy differs from the original plus checks.
    #[error("the hardened copy differs from the original")]
    HardenedCodeChanged,
    /// A piece of code is out of order, overlaps another, or left a neighbour that it needs.
    #[error("this code is not where it must be")]
    Misplaced,
    /// An executable byte or a relocation has no counterpart in the original.
    #[error("code that the original does not explain")]
    StrayCode,
    /// A branch or an address does not lead to the copy of the original's target.
    #[error("the reference does not lead where the original's does")]
    WrongTarget,
    /// A function that can be entered from outside has no gate.
    #[error("the function can be entered from outside but has no gate")]
    MissingGate,
    /// A gate is not the sequence that the format gives.
    #[error("the gate is damaged")]
    BadGate,
    /// A check that the descriptor promises is absent or wrong.
    #[error("the {0} is missing or wrong")]
    MissingCheck(Check),
    /// A branch lands behind the start of a check.
    #[error("the branch jumps over a check")]
    CheckBypassed,
    /// A function has a hardened copy, or counts as isolated, though it must not. The text is the reason.
    #[error("the function must be left alone: {0}")]
    MustBeLeftAlone(&'static str),
    /// Inserted code overwrites status flags that the original goes on to read.
    #[error("inserted code overwrites status flags that are read afterwards")]
    FlagsClobbered,
    /// Hardened code leads into the base copy of a split function.
    #[error("hardened code leads to the base copy")]
    HardenedReachesBase,
    /// Data, or code without a hardened copy, leads into a split function behind its gate.
    #[error("this leads into the middle of a split function, past its gate")]
    GateBypassed,
    /// The verification label before a hardened function is absent or wrong.
    #[error("the verification label is missing or wrong")]
    BadLabel,
    /// The verification label occurs where no hardened function follows.
    #[error("the verification label occurs inside the code")]
    LabelNotUnique,
    /// The alternate address before a copy is absent or wrong.
    #[error("the alternate address is missing or wrong")]
    BadAlternateAddress,
    /// An `endbr64` is gone, sealed, or no longer where a pointer leads.
    #[error("a target of indirect branches lost its ENDBR")]
    LostEndbr,
    /// An instruction lacks the table entry that it needs.
    #[error("the entry in {0} is missing")]
    MissingEntry(&'static str),
    /// A table has an entry that nothing calls for.
    #[error("an entry of {0} that nothing calls for")]
    ExtraEntry(&'static str),
    /// An entry is out of order, or has another place, target or payload than it must.
    #[error("the entry of {0} is wrong or out of order")]
    EntryChanged(&'static str),
    /// An entry points at an instruction that the kernel does not expect there.
    #[error("an entry of {0} points at the wrong kind of instruction")]
    WrongInstruction(&'static str),
    /// Code that the kernel patches changed its length, or is too short for its jump.
    #[error("the code that {0} patches has the wrong length")]
    PatchSiteLength(&'static str),
    /// The unwinder would misread the stack here.
    #[error("ORC disagrees with the stack pointer")]
    OrcMismatch,
    /// A section of the original is gone.
    #[error("the section is missing")]
    MissingSection,
    /// A section that the format does not add.
    #[error("a section that the format does not allow")]
    ExtraSection,
    /// A section has the wrong type, flags, alignment or size.
    #[error("the section has the wrong type, flags, alignment or size")]
    SectionChanged,
    /// Data, or its relocations, differ from the original's.
    #[error("data differs from the original")]
    DataChanged,
    /// A relocated field is not zero.
    #[error("the relocated field is not zero, which the loader refuses")]
    RelocatedFieldNotZero,
    /// The named symbol is missing, new, or has the wrong place, size or kind.
    #[error("the symbol {0} is missing, new or wrong")]
    BadSymbol(String),
    /// The named import has no entry in `__versions`, or the entry no import.
    #[error("the imports and __versions disagree on {0}")]
    BadVersion(String),
    /// The named export is missing or new, out of order, or has the wrong target, licence, namespace or CRC.
    #[error("the export {0} is missing, new or wrong")]
    BadExport(String),
    /// What stands for another object's hardened copy is not a weak jump to the function.
    #[error("the stub is not a weak jump to its function")]
    BadLinkStub,
    /// The linker could keep a function and discard what was added for it, or the reverse.
    #[error("this is not in the section group of its function")]
    WrongGroup,
    /// `depends=` does not name `elfsplit`.
    #[error("depends= does not name elfsplit")]
    MissingDependency,
    /// The descriptor is malformed.
    #[error("the descriptor is damaged")]
    BadDescriptor,
    /// The file still has the original's build ID or signature. The text says which.
    #[error("the {0} is still that of the original")]
    StaleIdentity(&'static str),
    /// A probe that counts, or its stub, is not the sequence that the format gives.
    #[error("the probe is damaged")]
    BadProbe,
    /// A probe stands where none may. The text is the reason.
    #[error("no probe may stand here: {0}")]
    MisplacedProbe(&'static str),
    /// A call that could have a probe has none.
    #[error("the call has no probe")]
    MissingProbe,
    /// A probe's record does not describe its place. The text says how.
    #[error("the probe has the wrong record: {0}")]
    WrongRecord(&'static str),
    /// The table of an instrumented file is malformed. The text says how.
    #[error("the table of probes is damaged: {0}")]
    BadProbeTable(&'static str),
    /// Moved code is not the original with the changes that the format gives.
    #[error("the moved code differs from the original")]
    MovedCodeChanged,
    /// A scratch register is neither dead nor properly saved.
    #[error("inserted code overwrites a register that is in use")]
    RegisterClobbered,
    /// A relocation in moved code is absolute, or leads out of the moving part.
    #[error("this ties moved code to the place where it was loaded")]
    NotPositionIndependent,
    /// The kernel would patch moved code so that it leads out, or look for it where it is not.
    #[error("this entry of {0} cannot work on moved code")]
    EntryOnMovedCode(&'static str),
    /// An entry of a GOT does not hold the original's address, or nothing uses it.
    #[error("the GOT entry is missing, wrong or unused")]
    BadGotEntry,
    /// A stub is not one of the sequences that the format gives.
    #[error("the stub is damaged")]
    BadStub,
    /// A wrapper is not the sequence that the format gives.
    #[error("the wrapper is damaged")]
    BadWrapper,
    /// A moved function that can be entered from outside has no wrapper.
    #[error("a moved function can be entered from outside but has no wrapper")]
    MissingWrapper,
    /// Data or other code leads into a moved function, or it may jump to an address that it takes.
    #[error("this leads into the middle of a moved function")]
    WrapperBypassed,
    /// A wrapper passes on fewer stack arguments than its function may read.
    #[error("the wrapper does not pass on the stack arguments of its function")]
    ArgumentsLost,
    /// A function that encrypts may see, or return to, an encrypted address. The text says why.
    #[error("the return address is wrongly encrypted: {0}")]
    BadEncryption(&'static str),
    /// Something but an exact access by moved code may mean a variable that has moved.
    #[error("this may mean a variable that has moved")]
    VariableEscapes,
    /// The descriptor of an isolated module is malformed. The text says how.
    #[error("the descriptor of isolation is damaged: {0}")]
    BadIsolation(&'static str),
    /// A module that claims to be enforced has a gap. The text says which.
    #[error("only audit mode allows this: {0}")]
    NeedsAuditMode(&'static str),
    /// Isolated code calls an import, or a function's address is taken, and no contract says how.
    #[error("this crosses the module's boundary and has no contract")]
    MissingContract,
    /// A branch or an address leads straight to what has a stub.
    #[error("this leads past the stub that runs its contract")]
    StubBypassed,
}
