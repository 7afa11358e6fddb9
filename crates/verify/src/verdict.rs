//! The result of a check.

use std::fmt;
use std::ops::AddAssign;

use crate::Finding;

/// What [`check`](crate::check) found.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The form that the rewritten file claims, and was held to.
    pub form: Form,
    /// What was checked.
    pub counts: Counts,
    /// Every violation. The file is good if there is none.
    pub findings: Vec<Finding>,
}

impl Verdict {
    /// Whether the rewritten file is good.
    pub fn passed(&self) -> bool {
        self.findings.is_empty()
    }
}

/// The kinds of rewritten file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// No descriptor: the base copy alone, with nothing hardened.
    Relifted,
    /// A base copy, and a hardened copy with these hardenings.
    Split(Hardenings),
    /// The same, still without labels and alternate addresses, for objtool to read.
    BeforeObjtool(Hardenings),
    /// An original that has both copies, and has gained their labels and alternate addresses.
    Prologues,
    /// The base copy alone, with probes that count.
    #[non_exhaustive]
    Instrumented {
        /// How many probes were checked.
        probes: usize,
    },
    /// Code that runs at any address, and the wrappers by which it is entered.
    #[non_exhaustive]
    PositionIndependent {
        /// What the module does while it runs.
        movement: Movement,
        /// How many functions move.
        moved: usize,
        /// How many of those have a wrapper.
        wrappers: usize,
        /// How many of those that move encrypt their return address.
        encrypting: usize,
    },
    /// MIPS code that takes every address from a GOT at the end of its section.
    Got,
    /// The base copy alone, with checks on stores, indirect branches and returns.
    #[non_exhaustive]
    Isolated {
        /// Whether the module only logs what it would be stopped for.
        audit: bool,
        /// What was checked, and what was left alone.
        confinement: Confinement,
    },
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Form::Relifted => f.write_str("not split"),
            Form::BeforeObjtool(hardenings) => {
                write!(f, "split with {hardenings}, without prologues")
            }
            Form::Prologues => f.write_str("given prologues"),
            Form::Instrumented { .. } => f.write_str("instrumented"),
            Form::PositionIndependent { movement, .. } => {
                write!(f, "position-independent, {movement}")
            }
            Form::Isolated { audit: true, .. } => f.write_str("isolated, in audit mode"),
            Form::Isolated { audit: false, .. } => f.write_str("isolated, enforcing"),
            Form::Got => f.write_str("position-independent, in GOT form"),
            Form::Split(hardenings) => write!(f, "split with {hardenings}"),
        }
    }
}

/// The counts of an isolated module. All but the last leave out what is left alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confinement {
    /// Stores that have a check.
    pub checked_stores: usize,
    /// Stores that provably go to their function's frame or the module's own data.
    pub proven_stores: usize,
    /// Indirect calls and jumps, all of which have a check.
    pub indirect_branches: usize,
    /// Functions that use the shadow stack.
    pub shadowed: usize,
    /// Stubs that run a contract.
    pub stubs: usize,
    /// Functions, and stretches of code without a name, that have no checks.
    pub left_alone: usize,
}

impl AddAssign for Confinement {
    fn add_assign(&mut self, other: Confinement) {
        self.checked_stores += other.checked_stores;
        self.proven_stores += other.proven_stores;
        self.indirect_branches += other.indirect_branches;
        self.shadowed += other.shadowed;
        self.stubs += other.stubs;
        self.left_alone += other.left_alone;
    }
}

/// What the descriptor of a position-independent module promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Movement {
    /// The code can move while it runs.
    pub rerandomize: bool,
    /// Return addresses are encrypted.
    pub encrypt: bool,
    /// Each entry from outside gets a fresh stack.
    pub stacks: bool,
}

impl fmt::Display for Movement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.rerandomize, self.encrypt, self.stacks) {
            (false, ..) => "placed once",
            (true, false, false) => "re-randomized",
            (true, true, false) => "re-randomized with encryption",
            (true, false, true) => "re-randomized with fresh stacks",
            (true, true, true) => "re-randomized with encryption and fresh stacks",
        })
    }
}

/// The hardenings that a descriptor promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hardenings {
    /// Stack exhaustion checks.
    pub stack_check: bool,
    /// Clearing of new stack frames.
    pub stack_clear: bool,
    /// Function pointer checks.
    pub fptr: bool,
}

impl fmt::Display for Hardenings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [
            self.stack_check.then_some("stack-check"),
            self.stack_clear.then_some("stack-clear"),
            self.fptr.then_some("fptr"),
        ];
        let names: Vec<_> = all.into_iter().flatten().collect();
        if names.is_empty() {
            return f.write_str("no hardening");
        }
        f.write_str(&names.join(","))
    }
}

/// How much was checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Functions of the original. Aliases count once, and cold parts not at all.
    pub functions: usize,
    /// Functions that have a hardened copy.
    pub hardened: usize,
    /// Functions that have a gate.
    pub gates: usize,
    /// Inserted checks of any kind.
    pub checks: usize,
    /// Bytes between functions that are not instructions, and were compared as data.
    pub data_in_code: usize,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.functions += other.functions;
        self.hardened += other.hardened;
        self.gates += other.gates;
        self.checks += other.checks;
        self.data_in_code += other.data_in_code;
    }
}
