//! The exports are the original's, and for each split function a twin on the same terms.

use std::collections::{HashMap, HashSet};

use goblin::elf::sym::STB_LOCAL;

use super::references;
use crate::Violation;
use crate::elf::{Place, Target};
use crate::exports::{Export, STRINGS};
use crate::original::{Role, Spot};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::{CopyKind, Layout};

pub fn check<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    let Some(exports) = &subject.exports else { return };
    let bad = |name: &[u8]| Violation::BadExport(String::from_utf8_lossy(name).into_owned());
    let symbols: HashSet<_> = (subject.output.symbols.iter())
        .filter_map(|it| Some((it.place()?, it.name.as_bytes(), it.binding() == STB_LOCAL)))
        .collect();
    let mut unclaimed: HashMap<_, _> = exports.new.iter().map(|it| (it.name, it)).collect();
    let mut claimed = HashSet::new();
    let mut claim = |name: &[u8]| unclaimed.remove(name).inspect(|it| _ = claimed.insert(it.place));
    for old in &exports.old {
        let is_same = |new: &Export<'a>| {
            new.terms == old.terms
                && references::compare(subject, layout, None, Role::Address, old.target, new.target)
                    .is_ok()
        };
        if !claim(old.name).is_some_and(is_same) {
            report.add_original(old.place, bad(old.name));
        }
        let name = [old.name, b"__hdn"].concat();
        let copy = hardened_entry(subject, layout, old.target);
        let Some(copy) = copy.filter(|&copy| symbols.contains(&(copy, &name[..], false))) else {
            continue;
        };
        let is_twin = |new: &Export| {
            let mut labels = new.label_names();
            new.terms == old.terms
                && new.target.place() == Some(copy)
                && labels.all(|(place, name)| symbols.contains(&(place, &name[..], true)))
        };
        if !claim(&name).is_some_and(is_twin) {
            report.add(copy, bad(&name));
        }
    }
    for export in exports.new.iter().filter(|export| !claimed.contains(&export.place)) {
        report.add(export.place, bad(export.name));
    }
    // The loader searches a module's tables by halves.
    for pair in exports.new.windows(2).filter(|_| subject.output.is_module) {
        if pair[0].place.section == pair[1].place.section && pair[0].name >= pair[1].name {
            report.add(pair[1].place, bad(pair[1].name));
        }
    }
    check_strings(subject, report);
}

fn hardened_entry(subject: &Subject, layout: &Layout, target: Target) -> Option<Place> {
    let spot = subject.program.spot(target.place()?)?;
    matches!(spot, Spot::In(insn, 0) if subject.program.is_entry(insn)).then_some(())?;
    layout.landing(&subject.program, CopyKind::Hardened, spot)
}

fn check_strings(subject: &Subject, report: &mut Report) {
    let original = &subject.program.elf;
    if let Some(old) = original.find(STRINGS)
        && let Some(new) = subject.pairing.sections[old]
        && let section = &subject.output.sections[new]
        && (!section.data.starts_with(original.sections[old].data) || !section.relocs.is_empty())
    {
        report.add(Place::new(new, 0), Violation::DataChanged);
    }
}
