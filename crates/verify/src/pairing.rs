//! Pairs the sections and symbols of the original with those of the rewritten file, by name.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use goblin::elf::sym::STT_SECTION;

use crate::elf::{Elf, Group, Symbol};

/// For each index in the original, the index in the rewritten file.
pub struct Pairing {
    pub sections: Vec<Option<usize>>,
    pub symbols: Vec<Option<usize>>,
}

impl Pairing {
    pub fn new(original: &Elf, output: &Elf) -> Pairing {
        let sections = pair(original.sections.len(), section_keys(original), section_keys(output));
        let moved = |section: usize| sections[section];
        let symbols =
            pair(original.symbols.len(), symbol_keys(original, moved), symbol_keys(output, Some));
        Pairing { sections, symbols }
    }

    /// For a file whose symbols may change their section. Namesakes pair off in the order of the
    /// symbol table. A function that went to the section `bare` has lost its padding's symbol.
    pub fn across_sections(original: &Elf, output: &Elf, bare: usize) -> Pairing {
        let sections = pair(original.sections.len(), section_keys(original), section_keys(output));
        let count = original.symbols.len();
        let first = pair(count, names(original).collect(), names(output).collect());
        let functions: BTreeMap<_, _> = (original.symbols.iter().zip(first))
            .filter(|(symbol, _)| symbol.is_function() && !symbol.is_padding())
            .filter_map(|(symbol, new)| Some((symbol.place()?, output.symbols[new?].section)))
            .collect();
        let is_lost = |symbol: &Symbol| {
            let next = |place| functions.range(place..).next();
            symbol.is_padding() && symbol.place().and_then(next).is_some_and(|it| *it.1 == bare)
        };
        let kept = names(original).filter(|&(index, _)| !is_lost(&original.symbols[index]));
        Pairing { sections, symbols: pair(count, kept.collect(), names(output).collect()) }
    }
}

/// Whether the symbol means anything but the start of a section, which relocations resolve.
pub fn is_significant(index: usize, symbol: &Symbol) -> bool {
    index != 0 && (symbol.kind() != STT_SECTION || symbol.place().is_none())
}

fn names<'a>(elf: &Elf<'a>) -> impl Iterator<Item = (usize, &'a str)> {
    let is_dropped =
        |symbol: &Symbol| symbol.place().is_some_and(|it| elf.sections[it.section].is_dropped());
    (elf.symbols.iter().enumerate())
        .filter(move |&(index, symbol)| is_significant(index, symbol) && !is_dropped(symbol))
        .map(|(index, symbol)| (index, symbol.name))
}

fn section_keys<'a>(elf: &Elf<'a>) -> Vec<(usize, (&'a str, Option<Group<'a>>))> {
    (elf.sections.iter().enumerate())
        .filter(|(_, section)| section.has_contents())
        .map(|(index, section)| (index, (section.name, section.group)))
        .collect()
}

/// Symbols that share a name and a section pair off in the order of their addresses.
fn symbol_keys<'a>(
    elf: &Elf<'a>,
    moved: impl Fn(usize) -> Option<usize>,
) -> Vec<(usize, (&'a str, usize))> {
    let mut keys: Vec<_> = (elf.symbols.iter().enumerate())
        .filter(|&(index, symbol)| is_significant(index, symbol))
        .filter_map(|(index, symbol)| match symbol.place() {
            Some(place) => Some((index, (symbol.name, moved(place.section)?))),
            None => Some((index, (symbol.name, symbol.section))),
        })
        .collect();
    keys.sort_by_key(|&(index, _)| elf.symbols[index].value);
    keys
}

/// Pairs the n-th index that has some key on the left with the n-th that has it on the right.
fn pair<K: Hash + Eq>(
    count: usize,
    left: Vec<(usize, K)>,
    right: Vec<(usize, K)>,
) -> Vec<Option<usize>> {
    let mut waiting: HashMap<K, Vec<usize>> = HashMap::with_capacity(right.len());
    for (index, key) in right.into_iter().rev() {
        waiting.entry(key).or_default().push(index);
    }
    let mut pairs = vec![None; count];
    for (index, key) in left {
        pairs[index] = waiting.get_mut(&key).and_then(Vec::pop);
    }
    pairs
}
