//! What lies at an offset of a section, as far as its symbols tell.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use elfmodel::elf::Place;
use elfmodel::elf::constants::STB_LOCAL;
use elfmodel::symtab::{Section, SymbolTable};

use super::edit::kind_of;

/// The symbols of one section, by their offsets.
#[derive(Clone, Default)]
pub(super) struct Layout {
    /// Each local one's index and end. Of aliases the largest counts, then one that stays local.
    locals: BTreeMap<i64, (usize, i64)>,
    /// Each one's end, the global ones' too.
    all: BTreeMap<i64, i64>,
    /// The offsets of the relocations in a section of data.
    relocated: BTreeSet<i64>,
}

impl Layout {
    /// One for each section, when the `chosen` symbols are about to become global.
    pub fn all(table: &SymbolTable, chosen: &HashSet<usize>) -> Vec<Self> {
        let mut layouts = vec![Self::default(); table.sections.len()];
        let mut symbols: Vec<_> = table.symbols.iter().enumerate().collect();
        symbols.sort_by_key(|(index, symbol)| (symbol.size, !chosen.contains(index)));
        for (index, symbol) in symbols {
            if let (Place::Section(section), Some(_)) = (symbol.place, kind_of(table, symbol)) {
                let (layout, start) = (&mut layouts[section.0 as usize], symbol.value as i64);
                let end = start.saturating_add_unsigned(symbol.size);
                layout.all.insert(start, end);
                if symbol.binding == STB_LOCAL {
                    layout.locals.insert(start, (index, end));
                }
            }
        }
        for (layout, section) in layouts.iter_mut().zip(&table.sections) {
            if !layout.locals.is_empty() && !section.is_code() {
                layout.relocated = section.relocations.iter().map(|r| r.offset.into()).collect();
            }
        }
        layouts
    }

    /// Whether there is more than one local symbol to choose from.
    pub fn has_choice(&self) -> bool {
        self.locals.len() > 1
    }

    /// Where the last symbol up to this offset starts.
    pub fn last_start(&self, offset: i64) -> i64 {
        self.all.range(..=offset).next_back().map_or(0, |(&start, _)| start)
    }

    pub fn local_starting(&self, offset: i64) -> Option<usize> {
        self.locals.get(&offset).map(|&(index, _)| index)
    }

    pub fn local_holding(&self, offset: i64) -> Option<usize> {
        let (&start, &(index, end)) = self.locals.range(..=offset).next_back()?;
        (offset == start || offset < end).then_some(index)
    }

    pub fn local_ending(&self, offset: i64) -> Option<usize> {
        let (_, &(index, end)) = self.locals.range(..offset).next_back()?;
        (offset == end).then_some(index)
    }

    pub fn nearest_local(&self, offset: i64) -> Option<usize> {
        let before = self.locals.range(..offset).next_back().map(|(_, &(index, end))| (index, end));
        let after = self.locals.range(offset..).next().map(|(&start, &(index, _))| (index, start));
        let nearest = before.into_iter().chain(after).min_by_key(|(_, at)| at.abs_diff(offset));
        nearest.map(|(index, _)| index)
    }

    /// Whether a relocation starts at this offset, as in a jump table.
    pub fn has_pointer(&self, offset: i64) -> bool {
        self.relocated.contains(&offset)
    }

    /// Whether an offset lies among bytes that no symbol covers, and that are no padding.
    pub fn is_unnamed_data(&self, section: &Section, offset: i64) -> bool {
        let start = self.all.range(..=offset).next_back().map_or(0, |(_, &end)| end);
        let next = self.all.range(offset..).map(|(&start, _)| start).find(|&start| start > offset);
        let end = next.unwrap_or(section.size() as i64);
        if !(start..end).contains(&offset) {
            return false;
        }
        let alignment = 1 << (end as u64 | section.align()).trailing_zeros();
        let bytes = section.data.get(start as usize..end as usize).unwrap_or_default();
        let is_padding = next.is_some()
            && end.abs_diff(start) < alignment
            && bytes.iter().all(|&byte| byte == 0)
            && self.relocated.range(start..end).next().is_none();
        !is_padding
    }
}
