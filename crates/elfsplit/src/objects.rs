//! The steps around splitting objects that are yet to be linked. `docs/objects.md` puts them in order.

use std::collections::HashSet;

use elfmodel::container::strip_signature;
use rewrite::split::SUFFIX;
use x86rewrite::passes::prologues as pass;

use crate::report::{hardening_names, label_text};
use crate::split::labels;
use crate::{Report, Result, Rewritten};

/// Puts the alternate address before each `f` that has a copy `f__hdn`, and the same and the label
/// before the copy. A `seed` makes the output a function of the input.
///
/// This finishes what was split at [`Stage::BeforeObjtool`](crate::Stage::BeforeObjtool), once it is
/// linked and objtool is done.
pub fn prologues(bytes: &[u8], seed: Option<u64>) -> Result<Rewritten> {
    let unsigned = strip_signature(bytes);
    let input = unsigned.unwrap_or(bytes);
    let mut random = labels(input, seed);
    let (object, outcome) = pass::add(input, &mut || random.u64(..))?;
    let report = Report {
        hardenings: outcome.hardenings.map(hardening_names).unwrap_or_default(),
        label: Some(label_text(outcome.label)),
        functions: outcome.copies,
        hardened: outcome.copies,
        ..Report::new(&object, unsigned.is_some())
    };
    Ok(Rewritten { bytes: object.write()?, report })
}

/// The lines to append to Kbuild's `.NAME.o.cmd`, whose text is `saved`, so that modpost gives each
/// exported `f__hdn` the CRC of `f`. An object holds no CRC, and modpost ignores a line too many.
pub fn twin_versions(saved: &str) -> String {
    let lines = || saved.lines().filter_map(|line| line.strip_prefix("#SYMVER ")?.split_once(' '));
    let done: HashSet<_> = lines().filter_map(|(name, _)| name.strip_suffix(SUFFIX)).collect();
    let missing = lines().filter(|(name, _)| !name.ends_with(SUFFIX) && !done.contains(name));
    missing.map(|(name, crc)| format!("#SYMVER {name}{SUFFIX} {crc}\n")).collect()
}
