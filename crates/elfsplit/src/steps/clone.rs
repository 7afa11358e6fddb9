//! Copies functions under a suffix.

use std::collections::HashSet;

use elfmodel::container::strip_signature;
use elfmodel::elf::Object;
use elfmodel::elf::constants::STT_FUNC;
use rewrite::split::Reason;
use x86rewrite::passes::clone as pass;

use super::{Change, Changes, Selection, StepError, SymbolKind, check_name};
use crate::{LeftAlone, Report, Rewritten};

/// Gives each selected function `f` the copy `f` + `suffix`, with its table entries and ORC.
///
/// Copies call copies, and share all data with the originals. Nothing is hardened and nothing
/// leads to the copies, so a module that comes out needs no `elfsplit.ko`.
pub fn clone(bytes: &[u8], selection: &Selection, suffix: &str) -> Result<Rewritten, StepError> {
    check_name(suffix)?;
    let unsigned = strip_signature(bytes);
    let bytes = unsigned.unwrap_or(bytes);
    let takes_code = selection.kinds.is_empty() || selection.kinds.contains(&SymbolKind::Code);
    let admits = |names: &[&str]| takes_code && selection.admits(names);
    let exclude = |names: &[&str]| (!admits(names)).then_some(Reason::NotChosen);
    let (object, outcome) = pass::clone(bytes, suffix, &exclude)?;

    let input = Object::read(bytes)?;
    let taken: HashSet<_> = input.symbols.iter().map(|symbol| &*symbol.name).collect();
    let mut changes = Changes { step: "clone", ..Changes::default() };
    for (original, twin) in outcome.twins {
        let (name, new_name) = (object[original].name.to_string(), object[twin].name.to_string());
        if taken.contains(&*new_name) {
            return Err(StepError::Collision(new_name));
        }
        changes.symbols.push(Change { name, new_name: Some(new_name) });
    }

    let mut report = Report::new(&object, unsigned.is_some());
    for left in outcome.left_alone {
        let names: Vec<_> = [&left.name].into_iter().chain(&left.aliases).map(|n| &**n).collect();
        if !admits(&names) {
            continue;
        }
        if let Some(name) = names.iter().find(|name| selection.spells_out(name)) {
            let (symbol, reason) = (name.to_string(), left.reason.to_string());
            return Err(StepError::Inapplicable { step: changes.step, symbol, reason });
        }
        report.left_alone.push(LeftAlone::new(left.name, left.aliases, left.section, &left.reason));
    }
    let functions = input.symbols.iter().filter(|symbol| symbol.kind == STT_FUNC);
    report.unmatched = selection.unmatched(&functions.map(|symbol| &*symbol.name).collect());
    report.changes = Some(changes);
    Ok(Rewritten { bytes: object.write()?, report })
}
