//! Changes who sees a symbol, and whether another definition may replace it.

use std::collections::HashSet;

use elfmodel::elf::constants::{SHN_COMMON, STB_GLOBAL, STB_LOCAL, STB_WEAK};
use elfmodel::elf::{Place, Symbol};
use elfmodel::symtab::SymbolTable;

use super::edit::{EXPORTED, Edit, Verdict};
use super::{Selection, StepError, fields, rebind};
use crate::Rewritten;

const UNDEFINED: Verdict = Verdict::Meaningless("it is not defined in this file");
const COMMON: Verdict =
    Verdict::Obstacle("common", "it is a common symbol, without a place; compile with -fno-common");
const GROUPED: Verdict =
    Verdict::Obstacle("grouped", "the linker may discard its section for another object's copy");

/// Makes local symbols global, and makes the relocations that reach them name them.
///
/// An assembler refers to a local symbol by its section and an offset, which would bypass a
/// definition that replaces it. Weak symbols stay weak.
pub fn globalize(bytes: &[u8], selection: &Selection) -> Result<Rewritten, StepError> {
    let mut edit = Edit::begin("globalize", bytes)?;
    let chosen = edit.choose(selection, own_name, |table, index| match &table.symbols[index] {
        Symbol { place: Place::Undefined, .. } => UNDEFINED,
        Symbol { binding: STB_LOCAL, .. } => Verdict::Change,
        _ => Verdict::Keep,
    })?;
    let symbols = &edit.table.symbols;
    let visible = symbols.iter().filter(|symbol| symbol.binding != STB_LOCAL);
    let mut names: HashSet<_> = visible.map(|symbol| &symbol.name).collect();
    if let Some(&index) = chosen.iter().find(|&&index| !names.insert(&symbols[index].name)) {
        return Err(StepError::Collision(symbols[index].name.to_string()));
    }
    rebind::to_symbols(&mut edit.table, &chosen, &mut edit.changes);
    chosen.iter().for_each(|&index| edit.table.symbols[index].binding = STB_GLOBAL);
    edit.finish()
}

/// Makes global symbols weak: a definition yields to another, and an import may be missing.
pub fn weaken(bytes: &[u8], selection: &Selection) -> Result<Rewritten, StepError> {
    let mut edit = Edit::begin("weaken", bytes)?;
    let chosen = edit.choose(selection, own_name, |table, index| match &table.symbols[index] {
        Symbol { binding: STB_LOCAL, .. } => {
            Verdict::Meaningless("it is local; globalize it first")
        }
        Symbol { binding: STB_WEAK, .. } => Verdict::Keep,
        Symbol { place: Place::Reserved(SHN_COMMON), .. } => COMMON,
        _ => Verdict::Change,
    })?;
    edit.changes.resolved = fields::resolved_references(&edit.table, &chosen);
    chosen.iter().for_each(|&index| edit.table.symbols[index].binding = STB_WEAK);
    edit.finish()
}

/// Makes global and weak symbols local, so that no other object sees them.
pub fn localize(bytes: &[u8], selection: &Selection) -> Result<Rewritten, StepError> {
    let mut edit = Edit::begin("localize", bytes)?;
    let exports = edit.pending_exports();
    let chosen = edit.choose(selection, own_name, |table, index| match &table.symbols[index] {
        Symbol { place: Place::Undefined, .. } => UNDEFINED,
        Symbol { binding: STB_LOCAL, .. } => Verdict::Keep,
        Symbol { place: Place::Reserved(SHN_COMMON), .. } => COMMON,
        symbol if exports.contains(&*symbol.name) => EXPORTED,
        symbol if table.section_of(symbol).is_some_and(|s| s.comdat.is_some()) => GROUPED,
        _ => Verdict::Change,
    })?;
    chosen.iter().for_each(|&index| edit.table.symbols[index].binding = STB_LOCAL);
    edit.finish()
}

fn own_name<'s>(_: &SymbolTable, symbol: &'s Symbol) -> &'s str {
    &symbol.name
}
