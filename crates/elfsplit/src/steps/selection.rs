//! Which symbols a step applies to.

use std::collections::{BTreeSet, HashSet};

use wildmatch::WildMatch;

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolKind {
    /// A function, or another place in code.
    Code,
    /// A variable or a constant, common and absolute symbols included.
    Data,
    /// Something in another object.
    Undefined,
    /// An undefined symbol that is called or jumped to, and hence a function.
    Called,
}

/// The symbols that have one of some names and one of some kinds.
///
/// In names, `*` and `?` are wildcards. Sections, files and the assembler's `.L` labels are never
/// selected.
#[derive(Clone, Debug)]
pub struct Selection {
    only: Option<Names>,
    skip: Names,
    pub(super) kinds: Vec<SymbolKind>,
}

/// Exact names stand apart, since a list of them may be as long as the symbol table.
#[derive(Clone, Debug, Default)]
struct Names {
    exact: BTreeSet<String>,
    wildcards: Vec<(String, WildMatch)>,
}

impl Selection {
    /// Every symbol.
    pub fn all() -> Self {
        Self { only: None, skip: Names::default(), kinds: Vec::new() }
    }

    /// The symbols with these names; none if there is no name.
    pub fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: Some(Names::default().with(names)), ..Self::all() }
    }

    /// Leaves out the symbols with these names.
    pub fn except(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { skip: self.skip.with(names), ..self }
    }

    /// Keeps only the symbols of this kind, or of one that was given before.
    pub fn of_kind(mut self, kind: SymbolKind) -> Self {
        self.kinds.push(kind);
        self
    }

    /// Whether this is one of the names or patterns that were asked for, not left out.
    pub fn asks_for(&self, pattern: &str) -> bool {
        let is_among = |only: &Names| only.wildcards.iter().any(|(text, _)| text == pattern);
        self.spells_out(pattern) || self.only.as_ref().is_some_and(is_among)
    }

    /// Whether this very name was given, as opposed to a pattern that it fits.
    pub(super) fn spells_out(&self, name: &str) -> bool {
        self.only.as_ref().is_some_and(|only| only.exact.contains(name))
    }

    /// Whether something that goes by all of `names` is selected, if its kind is.
    pub(super) fn admits(&self, names: &[&str]) -> bool {
        self.only.as_ref().is_none_or(|only| only.has_any(names)) && !self.skip.has_any(names)
    }

    /// The names and patterns that none of `known` fits.
    pub(super) fn unmatched(&self, known: &HashSet<&str>) -> Vec<String> {
        let mut unmatched = Vec::new();
        for Names { exact, wildcards } in self.only.iter().chain([&self.skip]) {
            unmatched.extend(exact.iter().filter(|name| !known.contains(name.as_str())).cloned());
            let idle = wildcards.iter().filter(|(_, p)| !known.iter().any(|name| p.matches(name)));
            unmatched.extend(idle.map(|(text, _)| text.clone()));
        }
        unmatched
    }
}

impl Names {
    fn with(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        for name in names.into_iter().map(Into::<String>::into) {
            if name.contains(['*', '?']) {
                let pattern = WildMatch::new(&name);
                self.wildcards.push((name, pattern));
            } else {
                self.exact.insert(name);
            }
        }
        self
    }

    fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|&name| {
            self.exact.contains(name) || self.wildcards.iter().any(|(_, p)| p.matches(name))
        })
    }
}
