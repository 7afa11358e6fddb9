//! Gives symbols other names.

use std::collections::{BTreeMap, HashMap, HashSet};

use elfmodel::code::Kind;
use elfmodel::code::extents::PADDING_PREFIX;
use elfmodel::elf::constants::STB_LOCAL;
use elfmodel::elf::{Place, Symbol};
use elfmodel::symtab::SymbolTable;

use super::edit::{EXPORT_MARKS, EXPORTED, Edit, Verdict};
use super::{Selection, StepError, check_name};
use crate::Rewritten;

const VERSIONED: Verdict = Verdict::Obstacle(
    "versioned",
    "the module has a version for the old name only; rename it in the object, before modpost",
);
const GROUPED: Verdict = Verdict::Obstacle(
    "grouped",
    "its COMDAT group keeps its name, so the linker may discard it for a copy with the old symbol",
);

/// How [`rename`] forms the new names.
#[derive(Clone, Debug)]
pub struct NewNames(Rule);

#[derive(Clone, Debug)]
enum Rule {
    Around { prefix: String, suffix: String },
    Map(BTreeMap<String, String>),
}

impl NewNames {
    /// Each name with this after it.
    pub fn suffix(suffix: &str) -> Self {
        Self::around("", suffix)
    }

    /// Each name between these two, of which one may be empty.
    pub fn around(prefix: &str, suffix: &str) -> Self {
        Self(Rule::Around { prefix: prefix.to_owned(), suffix: suffix.to_owned() })
    }

    /// A new name for each old one. Other symbols stay as they are.
    pub fn map(names: BTreeMap<String, String>) -> Self {
        Self(Rule::Map(names))
    }

    fn check(&self) -> Result<(), StepError> {
        match &self.0 {
            Rule::Around { prefix, suffix } => check_name(&format!("{prefix}{suffix}")),
            Rule::Map(names) => names.values().try_for_each(|name| check_name(name)),
        }
    }

    fn of(&self, table: &SymbolTable, symbol: &Symbol) -> Option<String> {
        let [head, stem, tail] = parts(table, symbol);
        let new = match &self.0 {
            Rule::Around { prefix, suffix } => [head, prefix, stem, suffix, tail].concat(),
            Rule::Map(names) => match names.get(&*symbol.name) {
                Some(name) => name.clone(),
                None => [head, names.get(stem)?, tail].concat(),
            },
        };
        (new != symbol.name).then_some(new)
    }
}

/// Renames symbols, and with them every reference in the file.
///
/// `f.cold` and `__pfx_f` go with `f`, since objtool finds them by its name. A linked module's
/// exports keep their names.
pub fn rename(
    bytes: &[u8],
    selection: &Selection,
    names: &NewNames,
) -> Result<Rewritten, StepError> {
    names.check()?;
    let mut edit = Edit::begin("rename", bytes)?;
    let exports = edit.pending_exports();
    let has_versions = edit.table.find_section("__versions").is_some_and(|s| !s.data.is_empty());
    let is_export = |stem: &str| {
        let mut marked = EXPORT_MARKS.iter().filter_map(|mark| stem.strip_prefix(mark));
        exports.contains(stem) || marked.any(|name| exports.contains(name))
    };
    // A group goes by the name of one symbol, so its others may only change along with that.
    let would_change: HashSet<usize> = {
        let any = |table: &SymbolTable, index: usize| match names.of(table, &table.symbols[index]) {
            Some(_) => Verdict::Change,
            None => Verdict::Keep,
        };
        edit.choose(selection, stem, any)?.into_iter().collect()
    };
    let chosen = edit.choose(selection, stem, |table, index| {
        let symbol = &table.symbols[index];
        let signature = table.section_of(symbol).and_then(|section| section.comdat);
        let group_stays = signature.is_some_and(|id| !would_change.contains(&(id.0 as usize)));
        match symbol.place {
            _ if !would_change.contains(&index) => Verdict::Keep,
            Place::Undefined if has_versions => VERSIONED,
            _ if is_export(stem(table, symbol)) => EXPORTED,
            _ if group_stays && symbol.binding != STB_LOCAL => GROUPED,
            _ => Verdict::Change,
        }
    })?;

    let old: Vec<_> = edit.table.symbols.iter().map(|symbol| symbol.name.clone()).collect();
    for (&index, change) in chosen.iter().zip(&mut edit.changes.symbols) {
        change.new_name = names.of(&edit.table, &edit.table.symbols[index]);
        edit.table.symbols[index].name = change.new_name.clone().expect("it is chosen").into();
    }
    // Namesakes may stay namesakes, as static functions of different files are.
    let mut sources = HashMap::new();
    for (symbol, old) in edit.table.symbols.iter().zip(&old) {
        if *sources.entry(&symbol.name).or_insert(old) != old {
            return Err(StepError::Collision(symbol.name.to_string()));
        }
    }
    edit.finish()
}

/// What stands before the name of a symbol's function, that name, and what follows it.
fn parts<'s>(table: &SymbolTable, symbol: &'s Symbol) -> [&'s str; 3] {
    let name = &*symbol.name;
    if !table.section_of(symbol).is_some_and(|section| section.is_code()) {
        return ["", name, ""];
    }
    let (head, rest) =
        name.strip_prefix(PADDING_PREFIX).map_or(("", name), |r| (PADDING_PREFIX, r));
    let cold = rest.rfind(".cold").filter(|_| Kind::of_function(rest) == Kind::Cold);
    let (stem, tail) = rest.split_at(cold.unwrap_or(rest.len()));
    [head, stem, tail]
}

fn stem<'s>(table: &SymbolTable, symbol: &'s Symbol) -> &'s str {
    parts(table, symbol)[1]
}
