//! A module's functions and the calls between them: the format, its checks, and merging.

mod check;
pub mod import;
mod merge;
mod partition;
mod read;
mod stored;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use partition::Partition;
pub use read::MAX_FILE_SIZE;

/// The value of `format`.
pub const FORMAT: &str = "elfsplit-profile";
/// The newest version of the format.
pub const VERSION: u64 = 1;
/// The name of the rest of the kernel, which has no size and never moves.
pub const KERNEL: &str = "<kernel>";

/// What is wrong with a profile. The caller knows the file's name and adds it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// The field, such as `calls[3].to`.
    pub place: String,
    /// What is wrong with it.
    pub cause: String,
}

impl Error {
    fn new(place: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { place: place.into(), cause: cause.into() }
    }
}

/// A profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "stored::Profile", into = "stored::Profile")]
pub struct Profile {
    format: String,
    version: u64,
    /// The module's name.
    pub module: String,
    /// What crossing between kernel and user space costs, if it was measured.
    pub cost: Option<Cost>,
    /// The module's functions.
    pub functions: Vec<Function>,
    /// The calls. Several with the same ends add up.
    pub calls: Vec<Call>,
    /// Why a function has its pin, by the function's name.
    pub pin_reasons: BTreeMap<String, String>,
    /// How often a function has used memory outside its frame, by its name, if that was counted.
    pub accesses: BTreeMap<String, u64>,
    /// What such an access costs a function in user space. It is stored with the cost, and not without.
    pub access_ns: f64,
}

impl Profile {
    /// A profile in the newest version of the format, with the default cost.
    pub fn new(module: String, functions: Vec<Function>, calls: Vec<Call>) -> Self {
        let (format, (cost, pin_reasons, accesses, access_ns)) =
            (FORMAT.into(), Default::default());
        Self {
            format,
            version: VERSION,
            module,
            cost,
            functions,
            calls,
            pin_reasons,
            accesses,
            access_ns,
        }
    }

    /// Notes that the function with this index made a call in atomic context. Call it once all
    /// functions that were entered in such a context are marked.
    ///
    /// Any other has taken a lock itself: it must stay, but what it calls outside that lock need not.
    pub fn pin_lock_holder(&mut self, index: usize) {
        let function = &mut self.functions[index];
        match function.pin {
            // Solving then reports the conflict.
            Some(Side::User) => function.atomic = true,
            None if !function.atomic => {
                function.pin = Some(Side::Kernel);
                let reason =
                    "made a call under a spinlock or an RCU read lock, or with interrupts off";
                self.pin_reasons.insert(function.name.clone(), reason.into());
            }
            _ => {}
        }
    }
}

/// The cost line of a call between kernel and user space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "stored::Cost")]
pub struct Cost {
    /// Nanoseconds for each call.
    pub call_ns: f64,
    /// Nanoseconds for each byte.
    pub byte_ns: f64,
}

impl Default for Cost {
    fn default() -> Self {
        Self { call_ns: 1_205_200.0, byte_ns: 0.84 }
    }
}

/// A side of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// Stays in the module.
    Kernel,
    /// Moves to a program.
    User,
}

/// A function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Function {
    /// Its name, which no other function has.
    pub name: String,
    /// Its size, in one unit for the whole profile.
    pub size: u32,
    /// The side that it must be on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Side>,
    /// Whether it ran where it may not sleep. Then it, and all that it reaches, stays in the kernel.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub atomic: bool,
}

/// The calls from one function to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The caller, or [`KERNEL`].
    pub from: String,
    /// The callee, or [`KERNEL`].
    pub to: String,
    /// How many calls there were.
    pub count: u64,
    /// The bytes that all of them passed.
    #[serde(default)]
    pub bytes: u64,
}
