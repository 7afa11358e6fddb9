//! The loader can resolve what a rewritten module imports from `elfsplit.ko`.

use std::collections::BTreeSet;

use goblin::elf::sym::STB_GLOBAL;

use super::first_difference;
use crate::Violation;
use crate::elf::{Elf, Place, Symbol, context};
use crate::isolation::routine;
use crate::pic_descriptor::{ENTER, PLACED};
use crate::report::Report;
use crate::subject::Subject;
use crate::walk::imports;
use crate::x86::REGISTERS;

pub const MODINFO: &str = ".modinfo";
pub const VERSIONS: &str = "__versions";
pub const DEPENDS: &[u8] = b"depends=";
const RUNTIME: &[u8] = b"elfsplit";
/// A `struct modversion_info` is a CRC, as wide as an address, and then a name.
const VERSION_BYTES: usize = 64;

pub fn check(subject: &Subject, report: &mut Report) {
    let original = &subject.program.elf;
    let pair = |name| {
        let old = original.find(name)?;
        Some((original.sections[old].data, Place::new(subject.pairing.sections[old]?, 0)))
    };
    if let Some((old, start)) = pair(MODINFO) {
        check_modinfo(&subject.output, subject.needs_runtime(), old, start, report);
    }
    if let Some((old, start)) = pair(VERSIONS) {
        let is_added = |symbol: &Symbol| is_runtime_import(subject, symbol);
        check_versions(&subject.output, is_added, old, start, report);
    }
}

/// Whether this is an import that the file's form may add.
pub fn is_runtime_import(subject: &Subject, symbol: &Symbol) -> bool {
    use imports::*;
    let fixed = [BOUND, CONTEXT, GATE, GATE_PUSHED, STACK_EXHAUSTED, STACK_CHECK, STACK_CLEAR];
    let is_allowed = || match subject.probe_table {
        Some(_) => symbol.name == PROBE,
        None if subject.isolation.is_some() => routine::is_known(symbol.name),
        None if subject.pic.is_some() => {
            [PLACED, STACK_CHECK].iter().chain(ENTER.as_flattened()).any(|&it| it == symbol.name)
        }
        None => {
            fixed.contains(&symbol.name)
                || symbol.name.strip_prefix(CHECK).is_some_and(|name| REGISTERS.contains(&name))
        }
    };
    symbol.section == 0 && symbol.binding() == STB_GLOBAL && is_allowed()
}

pub fn check_modinfo(
    output: &Elf,
    needs_runtime: bool,
    old: &[u8],
    start: Place,
    report: &mut Report,
) {
    let new = output.bytes_from(start);
    let mut strings: Vec<Vec<u8>> = old.split(|&byte| byte == 0).map(Vec::from).collect();
    if needs_runtime
        && let Some(depends) = strings.iter_mut().find(|string| string.starts_with(DEPENDS))
    {
        let names = new.split(|&byte| byte == 0).find_map(|string| string.strip_prefix(DEPENDS));
        if !names.is_some_and(names_runtime) {
            return report.add(start, Violation::MissingDependency);
        }
        if !names_runtime(&depends[DEPENDS.len()..]) {
            depends.extend((depends.len() > DEPENDS.len()).then_some(b','));
            depends.extend(RUNTIME);
        }
    }
    if let Some(offset) = first_difference(&strings.join(&0), new) {
        report.add(start.plus(offset), Violation::DataChanged);
    }
}

fn names_runtime(names: &[u8]) -> bool {
    names.split(|&byte| byte == b',').any(|name| name == RUNTIME)
}

pub fn check_versions(
    output: &Elf,
    is_added: impl Fn(&Symbol) -> bool,
    old: &[u8],
    start: Place,
    report: &mut Report,
) {
    let new = output.bytes_from(start);
    let Some(added) = new.strip_prefix(old) else {
        let offset = first_difference(old, new).unwrap_or(0);
        return report.add(start.plus(offset), Violation::DataChanged);
    };
    let mut unversioned: BTreeSet<_> = (output.symbols.iter())
        .filter(|symbol| is_added(symbol))
        .map(|symbol| symbol.name.as_bytes())
        .collect();
    for entry in old.chunks(VERSION_BYTES) {
        unversioned.remove(version_name(output, entry));
    }
    let bad = |name| Violation::BadVersion(String::from_utf8_lossy(name).into_owned());
    for (index, entry) in added.chunks(VERSION_BYTES).enumerate() {
        let name = version_name(output, entry);
        if entry.len() != VERSION_BYTES || !unversioned.remove(name) {
            report.add(start.plus((old.len() + index * VERSION_BYTES) as i64), bad(name));
        }
    }
    for name in unversioned {
        report.add(start.plus(new.len() as i64), bad(name));
    }
}

fn version_name<'a>(output: &Elf, entry: &'a [u8]) -> &'a [u8] {
    let name = entry.get(context(output.bytes).size()..).unwrap_or_default();
    name.split(|&byte| byte == 0).next().unwrap_or_default()
}
