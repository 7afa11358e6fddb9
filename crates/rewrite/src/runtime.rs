//! What rewritten code imports from `elfsplit.ko`. `kmod/exports.c` is the other side.

use elfmodel::elf::constants::STB_LOCAL;
use elfmodel::elf::{Object, SymbolId};
use elfmodel::{Result, imports, modinfo};

/// The name of the companion module.
pub const MODULE: &str = "elfsplit";

/// The start of the name of each of its symbols.
pub const PREFIX: &str = "__elfsplit_";

/// A symbol of the companion module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Import {
    /// The static key that is on while anything is bound.
    Bound,
    /// The per-CPU byte that is zero while nothing on this CPU is bound.
    Context,
    /// Chooses the copy.
    Gate,
    /// The same for a gate that has pushed the flags.
    GatePushed,
    /// Stops a function whose probe of the stack has faulted.
    StackExhausted,
    /// Checks a frame of variable size.
    StackCheck,
    /// Clears one.
    StackClear,
    /// On MIPS32: checks a target, and calls it.
    Call,
    /// The same for a jump.
    Jump,
    /// Checks the function pointer in the register of this name.
    Check(&'static str),
    /// In a split kernel: turns the function pointer in `%r11` into its alternate address.
    Alternate,
    /// With writer sets: loads the function pointer that the register of this name points at.
    Load(&'static str),
    /// With writer sets: notes a function pointer that the kernel stores.
    Note,
    /// Counts a call.
    Probe,
    /// Only shows that the companion can place a module.
    Placed,
    /// Calls a moved function: on a fresh stack or not, with arguments on the stack or not.
    Enter {
        /// It gets a fresh stack.
        stack: bool,
        /// It has arguments on the stack.
        arguments: bool,
    },
    /// Checks a store of this size at `%r11`, or one that a word on the stack describes.
    Write(Option<u8>),
    /// Checks the function in `%r11`, and branches there.
    Indirect,
    /// Notes a function's return address.
    ShadowPush {
        /// It keeps the status flags.
        keeps_flags: bool,
    },
    /// Checks it.
    ShadowPop {
        /// It keeps the status flags.
        keeps_flags: bool,
    },
    /// Enters an isolated module.
    Entry,
    /// Runs an import's contract before its call.
    Before,
    /// Calls an import under its contract.
    Around,
    /// What a compiled contract calls, by the end of its name.
    Operation(&'static str),
    /// Calls a function that has moved to a program.
    Upcall,
}

impl Import {
    /// The name of its symbol.
    pub fn name(self) -> String {
        let name = match self {
            Self::Bound => "bound",
            Self::Context => "context",
            Self::Gate => "gate",
            Self::GatePushed => "gate_pushed",
            Self::StackExhausted => "stack_exhausted",
            Self::StackCheck => "stack_check",
            Self::StackClear => "stack_clear",
            Self::Alternate => "alternate",
            Self::Load(register) => &format!("load_{register}"),
            Self::Note => "note",
            Self::Call => "call",
            Self::Jump => "jump",
            Self::Probe => "probe",
            Self::Placed => "placed",
            Self::Enter { stack: false, arguments: false } => "enter",
            Self::Enter { stack: false, arguments: true } => "enter_args",
            Self::Enter { stack: true, arguments: false } => "enter_stack",
            Self::Enter { stack: true, arguments: true } => "enter_stack_args",
            Self::Write(Some(size)) => &format!("write_{size}"),
            Self::Write(None) => "write_any",
            Self::Indirect => "indirect",
            Self::ShadowPush { keeps_flags: false } => "shadow_push",
            Self::ShadowPush { keeps_flags: true } => "shadow_push_flags",
            Self::ShadowPop { keeps_flags: false } => "shadow_pop",
            Self::ShadowPop { keeps_flags: true } => "shadow_pop_flags",
            Self::Entry => "entry",
            Self::Before => "before",
            Self::Around => "around",
            Self::Operation(name) => name,
            Self::Upcall => "upcall",
            Self::Check(register) => &format!("check_{register}"),
        };
        format!("{PREFIX}{name}")
    }
}

/// The version that genksyms gives an export of the companion module.
///
/// It is the CRC of the declaration. Each is declared as an array of `char`, which names no kernel
/// type, so the version is the same for every kernel.
pub fn symbol_version(name: &str) -> u32 {
    crc32fast::hash(format!("char {name} [ ] ").as_bytes())
}

/// The imports of one object so far.
#[derive(Default)]
pub struct Runtime {
    imports: Vec<(Import, SymbolId)>,
    /// The companion's among the first `symbols_seen` symbols.
    earlier: Vec<SymbolId>,
    symbols_seen: usize,
}

impl Runtime {
    /// The symbol for an import, which is added on first use.
    pub fn import(&mut self, object: &mut Object, import: Import) -> Result<SymbolId> {
        if let Some(&(_, symbol)) = self.imports.iter().find(|(known, _)| *known == import) {
            return Ok(symbol);
        }
        // An earlier rewrite may have added it, and the dependency. A kernel defines it.
        let unseen = (self.symbols_seen as u32..object.symbols.len() as u32).map(SymbolId);
        self.earlier.extend(
            unseen.filter(|&id| {
                object[id].binding != STB_LOCAL && object[id].name.starts_with(PREFIX)
            }),
        );
        self.symbols_seen = object.symbols.len();
        if self.earlier.is_empty() {
            modinfo::add_dependency(object, MODULE);
        }
        let name = import.name();
        let known = self.earlier.iter().copied().find(|&id| object[id].name == name);
        let symbol =
            known.map_or_else(|| imports::add(object, &name, symbol_version(&name)), Ok)?;
        self.imports.push((import, symbol));
        Ok(symbol)
    }
}
