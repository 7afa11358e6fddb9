//! What a caller can choose about a split.

use elfmodel::elf::Object;
use elfmodel::elf::constants::STT_FUNC;
use rewrite::split::{Hardenings, Reason};
use wildmatch::WildMatch;

/// The choices for [`split`](crate::split). The default hardens everything, with a random label.
#[derive(Clone, Debug, Default)]
pub struct SplitOptions {
    /// The protections of the hardened copy.
    pub hardenings: Hardenings,
    /// Makes the output a function of the input.
    pub seed: Option<u64>,
    /// Unless empty, split only functions with one of these names. `*` and `?` are wildcards.
    pub only: Vec<String>,
    /// Leave alone functions with one of these names. `*` and `?` are wildcards.
    pub skip: Vec<String>,
}

fn matches(pattern: &str, name: &str) -> bool {
    if pattern.contains(['*', '?']) {
        WildMatch::new(pattern).matches(name)
    } else {
        pattern == name
    }
}

impl SplitOptions {
    /// Why the function with these names is left out, if it is.
    pub(crate) fn exclusion(&self, names: &[&str]) -> Option<Reason> {
        let is_in = |patterns: &[String]| {
            patterns.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)))
        };
        if is_in(&self.skip) {
            Some(Reason::Skipped)
        } else {
            (!self.only.is_empty() && !is_in(&self.only)).then_some(Reason::NotChosen)
        }
    }

    /// The names in `only` and `skip` that no function of an object has.
    pub(crate) fn unmatched(&self, object: &Object) -> Vec<String> {
        let is_known = |pattern: &str| {
            object
                .symbols
                .iter()
                .any(|symbol| symbol.kind == STT_FUNC && matches(pattern, &symbol.name))
        };
        self.only.iter().chain(&self.skip).filter(|pattern| !is_known(pattern)).cloned().collect()
    }
}
