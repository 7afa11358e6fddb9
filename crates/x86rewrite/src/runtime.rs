//! What rewritten code imports from `elfsplit.ko`. `kmod/exports.c` is the other side.

use elfmodel::elf::{Object, SymbolId};
use elfmodel::{Result, imports, modinfo};

use crate::asm::REGISTER_NAMES;

/// The name of the companion module.
pub const MODULE: &str = "elfsplit";

/// A symbol of the companion module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Import {
    /// The static key that is on while anything is bound.
    Bound,
    /// The per-CPU byte that is zero while nothing on this CPU is bound.
    Context,
    Gate,
    GatePushed,
    StackExhausted,
    StackCheck,
    StackClear,
    /// Checks the function pointer in a register.
    Check(u8),
    Probe,
}

impl Import {
    fn name(self) -> String {
        let name = match self {
            Self::Bound => "bound",
            Self::Context => "context",
            Self::Gate => "gate",
            Self::GatePushed => "gate_pushed",
            Self::StackExhausted => "stack_exhausted",
            Self::StackCheck => "stack_check",
            Self::StackClear => "stack_clear",
            Self::Probe => "probe",
            Self::Check(register) => &format!("check_{}", REGISTER_NAMES[usize::from(register)]),
        };
        format!("__elfsplit_{name}")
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
pub(crate) struct Runtime(Vec<(Import, SymbolId)>);

impl Runtime {
    /// The symbol for an import, which is added on first use.
    pub fn import(&mut self, object: &mut Object, import: Import) -> Result<SymbolId> {
        if let Some(&(_, symbol)) = self.0.iter().find(|(known, _)| *known == import) {
            return Ok(symbol);
        }
        if self.0.is_empty() {
            modinfo::add_dependency(object, MODULE);
        }
        let name = import.name();
        let symbol = imports::add(object, &name, symbol_version(&name))?;
        self.0.push((import, symbol));
        Ok(symbol)
    }
}
