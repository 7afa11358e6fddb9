//! What a view removes.

use std::collections::BTreeMap;
use std::ops::Add;

use serde::Serialize;

use crate::file::CORE;
use crate::patterns::SERVICES;
use crate::{Function, Text, View};

/// Some code, and how much of it is kept. The padding and filling between functions is no code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// Its size.
    pub bytes: u64,
    /// Those that are kept.
    pub kept_bytes: u64,
    /// Its functions.
    pub functions: u64,
    /// Those of which anything is kept.
    pub kept_functions: u64,
}

impl Share {
    /// The percentage of its bytes that is masked.
    pub fn removed_percent(&self) -> f64 {
        100.0 * (self.bytes - self.kept_bytes) as f64 / self.bytes.max(1) as f64
    }

    fn of(function: &Function, text: &Text) -> Self {
        let kept_bytes = text.kept.bytes_in(function.range()).into();
        Share {
            bytes: function.1.into(),
            kept_bytes,
            functions: 1,
            kept_functions: kept_bytes.min(1),
        }
    }
}

impl Add for Share {
    type Output = Share;

    fn add(self, other: Share) -> Share {
        Share {
            bytes: self.bytes + other.bytes,
            kept_bytes: self.kept_bytes + other.kept_bytes,
            functions: self.functions + other.functions,
            kept_functions: self.kept_functions + other.kept_functions,
        }
    }
}

/// The shares of a view.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The core kernel's.
    pub core: Share,
    /// The same, by folder of the source.
    pub subsystems: BTreeMap<String, Share>,
    /// Each module's.
    pub modules: BTreeMap<String, Share>,
}

impl Summary {
    /// The core kernel and the modules together.
    pub fn all(&self) -> Share {
        self.modules.values().copied().fold(self.core, Share::add)
    }
}

/// Whether a view lets a function run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reach {
    /// `vmlinux`, or its module.
    pub text: String,
    /// Its size.
    pub bytes: u64,
    /// How much of it is kept.
    pub kept_bytes: u64,
    /// Whether every view unmasks it when it is called.
    pub is_service: bool,
}

impl View {
    /// Counts what is kept.
    pub fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        for text in &self.texts {
            let total = match text.name.as_str() {
                CORE => {
                    summary.subsystems = by_subsystem(text);
                    summary.core =
                        summary.subsystems.values().copied().fold(summary.core, Share::add);
                    continue;
                }
                name => summary.modules.entry(name.into()).or_default(),
            };
            *total = *total + whole(text);
        }
        summary
    }

    /// The answer for each function of this name.
    pub fn reach(&self, name: &str) -> Vec<Reach> {
        let in_text = |text: &Text| -> Vec<Reach> {
            let namesakes = text.functions.iter().filter(|function| function.name() == name);
            (namesakes.map(|function| Share::of(function, text)))
                .map(|Share { bytes, kept_bytes, .. }| Reach {
                    text: text.name.clone(),
                    bytes,
                    kept_bytes,
                    is_service: SERVICES.has(name),
                })
                .collect()
        };
        self.texts.iter().flat_map(in_text).collect()
    }
}

fn whole(text: &Text) -> Share {
    if text.functions.is_empty() {
        let kept_bytes = text.kept.bytes_in(0..text.size).into();
        return Share { bytes: text.size.into(), kept_bytes, ..Share::default() };
    }
    text.distinct_functions().map(|it| Share::of(it, text)).fold(Share::default(), Share::add)
}

fn by_subsystem(text: &Text) -> BTreeMap<String, Share> {
    let mut shares = BTreeMap::<&str, Share>::new();
    for function in text.distinct_functions() {
        let next = text.subsystems.partition_point(|(start, _)| *start < function.range().end);
        let name = text.subsystems.get(next.saturating_sub(1)).map_or("unknown", |(_, name)| name);
        let share = shares.entry(name).or_default();
        *share = *share + Share::of(function, text);
    }
    shares.into_iter().map(|(name, share)| (name.to_owned(), share)).collect()
}
