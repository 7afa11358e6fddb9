//! The steps of a split build, each usable alone.
//!
//! [`rename`], [`weaken`], [`globalize`] and [`localize`] change only symbols, and keep every
//! other section as it is. [`clone`] copies code. Each takes an uncompressed module or object.
//!
//! ```no_run
//! use elfsplit::steps::{self, NewNames, Selection, SymbolKind};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let data = Selection::all().of_kind(SymbolKind::Data);
//! let code = Selection::all().of_kind(SymbolKind::Code);
//! let base = steps::globalize(&std::fs::read("unit.o")?, &data)?.bytes;
//! let weak = steps::weaken(&base, &data)?.bytes;
//! let twin = steps::rename(&weak, &code, &NewNames::suffix("__hdn"))?.bytes;
//! # Ok(()) }
//! ```

mod binding;
mod clone;
mod edit;
mod fields;
mod layout;
mod rebind;
mod rename;
mod selection;

use serde::Serialize;

pub use binding::{globalize, localize, weaken};
pub use clone::clone;
pub use rename::{NewNames, rename};
pub use selection::{Selection, SymbolKind};

/// Why a step is refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StepError {
    /// The input cannot be read or written.
    #[error(transparent)]
    Input(#[from] crate::Error),
    /// The step would give two different symbols this name.
    #[error("two symbols would have the name {0}; rename one first, or leave it out with --skip")]
    Collision(String),
    /// The step cannot apply to a symbol that was asked for by its exact name.
    #[error("cannot {step} {symbol}: {reason}")]
    Inapplicable {
        /// The step's name.
        step: &'static str,
        /// The symbol's name.
        symbol: String,
        /// Why not.
        reason: String,
    },
    /// This new name, or part of one, is empty, too long, or has a space or a control character.
    #[error("{0:?} is no part of a symbol's name")]
    BadName(String),
}

/// What a step did to one object.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// The step's name.
    pub step: &'static str,
    /// Every symbol that was changed or copied.
    pub symbols: Vec<Change>,
    /// The relocations that named a section, and now name one of those symbols.
    pub relocations: usize,
    /// The places whose offset does not tell which variable they mean.
    pub guessed: Vec<String>,
    /// The places that reach a weakened function without a relocation, and so never its override.
    pub resolved: Vec<String>,
}

/// One symbol that a step changed or copied.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Its name in the input.
    pub name: String,
    /// Its new name, or that of its copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_name: Option<String>,
}

/// Checks a new name, or a part that is added to one.
pub fn check_name(name: &str) -> Result<(), StepError> {
    /// The kernel's `KSYM_NAME_LEN`.
    const LIMIT: usize = 512;
    let is_odd = |c: char| c.is_whitespace() || c.is_control();
    if name.is_empty() || name.len() >= LIMIT || name.contains(is_odd) {
        return Err(StepError::BadName(name.to_owned()));
    }
    Ok(())
}
