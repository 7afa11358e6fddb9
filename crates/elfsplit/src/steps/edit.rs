//! What the steps that change only symbols share: choosing them, and the report.

use std::collections::HashSet;

use elfmodel::container::strip_signature;
use elfmodel::elf::constants::{STT_FILE, STT_OBJECT, STT_SECTION};
use elfmodel::elf::{Place, Symbol};
use elfmodel::symtab::SymbolTable;
use x86rewrite::fields::Purpose;

use super::fields::Fields;
use super::{Change, Changes, Selection, StepError, SymbolKind};
use crate::{LeftAlone, Report, Rewritten};

/// The starts of the names of the symbols that mark an export, before and from Linux 6.5.
pub(super) const EXPORT_MARKS: [&str; 2] = ["__ksymtab_", "__export_symbol_"];

/// What a step makes of a selected symbol.
pub(super) enum Verdict {
    Change,
    /// It is as the step would make it.
    Keep,
    /// The step has no meaning for it, which only matters if it was asked for by name.
    Meaningless(&'static str),
    /// The change would break something: a word for programs, and the reason for people.
    Obstacle(&'static str, &'static str),
}

pub(super) const EXPORTED: Verdict =
    Verdict::Obstacle("exported", "modpost needs it as it is, for an export");

/// One step under way.
pub(super) struct Edit<'a> {
    pub table: SymbolTable<'a>,
    pub changes: Changes,
    report: Report,
}

impl<'a> Edit<'a> {
    pub fn begin(step: &'static str, bytes: &'a [u8]) -> Result<Self, StepError> {
        let unsigned = strip_signature(bytes);
        Ok(Self {
            table: SymbolTable::read(unsigned.unwrap_or(bytes))?,
            changes: Changes { step, ..Changes::default() },
            report: Report { signature_removed: unsigned.is_some(), ..Report::default() },
        })
    }

    /// The names that modpost has yet to export. A linked module's exports need no symbol.
    pub fn pending_exports(&self) -> HashSet<String> {
        if self.table.find_section(".gnu.linkonce.this_module").is_some() {
            return HashSet::new();
        }
        let marked = |symbol: &Symbol| {
            EXPORT_MARKS.iter().find_map(|mark| symbol.name.strip_prefix(mark)).map(str::to_owned)
        };
        self.table.symbols.iter().filter_map(marked).collect()
    }

    /// The indices of the selected symbols that `judge` wants changed, in order.
    ///
    /// A symbol is also selected by the name that `leader` gives for it.
    pub fn choose(
        &mut self,
        selection: &Selection,
        leader: for<'s> fn(&SymbolTable, &'s Symbol) -> &'s str,
        judge: impl Fn(&SymbolTable, usize) -> Verdict,
    ) -> Result<Vec<usize>, StepError> {
        let table = &self.table;
        let candidates = candidates(table, &selection.kinds);
        let known = (candidates.iter().copied())
            .filter(|&index| !matches!(judge(table, index), Verdict::Meaningless(_)))
            .map(|index| &*table.symbols[index].name);
        self.report.unmatched = selection.unmatched(&known.collect());

        let (mut chosen, mut served, mut refused) = (Vec::new(), HashSet::new(), Vec::new());
        for index in candidates {
            let symbol = &table.symbols[index];
            if !selection.admits(&[&symbol.name, leader(table, symbol)]) {
                continue;
            }
            match judge(table, index) {
                Verdict::Change => {
                    chosen.push(index);
                    served.insert(&symbol.name);
                }
                Verdict::Keep => _ = served.insert(&symbol.name),
                Verdict::Meaningless(reason) => refused.push((&symbol.name, reason)),
                Verdict::Obstacle(kind, reason) => {
                    refused.push((&symbol.name, reason));
                    self.report.left_alone.push(LeftAlone {
                        name: symbol.name.to_string(),
                        aliases: Vec::new(),
                        section: table.section_of(symbol).map_or("", |s| s.name).to_owned(),
                        kind,
                        reason: reason.to_owned(),
                        by_design: false,
                    });
                }
            }
        }
        // A local symbol may share its name with the one that was meant.
        if let Some((name, reason)) =
            refused.iter().find(|(name, _)| selection.spells_out(name) && !served.contains(name))
        {
            let (symbol, reason) = (name.to_string(), reason.to_string());
            return Err(StepError::Inapplicable { step: self.changes.step, symbol, reason });
        }
        let change =
            |&index: &usize| Change { name: table.symbols[index].name.to_string(), new_name: None };
        self.changes.symbols = chosen.iter().map(change).collect();
        Ok(chosen)
    }

    pub fn finish(self) -> Result<Rewritten, StepError> {
        let report = Report { changes: Some(self.changes), ..self.report };
        Ok(Rewritten { bytes: self.table.write()?, report })
    }
}

/// The kind of a symbol that can be selected, but never [`SymbolKind::Called`].
pub(super) fn kind_of(table: &SymbolTable, symbol: &Symbol) -> Option<SymbolKind> {
    let is_label = symbol.name.is_empty() || symbol.name.starts_with(".L");
    match table.section_of(symbol) {
        _ if is_label || matches!(symbol.kind, STT_SECTION | STT_FILE) => None,
        Some(section) if !section.is_loaded() => None,
        Some(section) if section.is_code() && symbol.kind != STT_OBJECT => Some(SymbolKind::Code),
        None if symbol.place == Place::Undefined => Some(SymbolKind::Undefined),
        _ => Some(SymbolKind::Data),
    }
}

/// The symbols of these kinds, or of any kind if none is given.
fn candidates(table: &SymbolTable, kinds: &[SymbolKind]) -> Vec<usize> {
    let called = if kinds.contains(&SymbolKind::Called) { called(table) } else { HashSet::new() };
    let fits = |index: usize, kind| {
        kinds.is_empty()
            || kinds.contains(&kind)
            || kind == SymbolKind::Undefined && called.contains(&index)
    };
    (0..table.symbols.len())
        .filter(|&index| kind_of(table, &table.symbols[index]).is_some_and(|k| fits(index, k)))
        .collect()
}

fn called(table: &SymbolTable) -> HashSet<usize> {
    let fields = Fields::find(table);
    let mut called = HashSet::new();
    for (index, section) in table.sections.iter().enumerate() {
        let branches = section.relocations.iter().filter(|relocation| {
            fields.at(index, relocation.offset).is_some_and(|f| f.purpose == Purpose::Branch)
        });
        called.extend(branches.map(|relocation| relocation.symbol.0 as usize));
    }
    called
}
