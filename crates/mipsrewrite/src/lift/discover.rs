//! Finds the functions of an object whose local symbols were stripped, and gives them symbols.
//!
//! `.pdr` lists them, where it is left. Otherwise a function starts at an address that something
//! holds, if control neither runs nor branches across it. A wrong guess changes no behaviour: two
//! functions that are taken for one are entered in the middle, and so are left alone, and the
//! halves of one that is taken for two reach each other as functions do.

use std::collections::BTreeMap;

use elfmodel::code::extents::{self, Extent};
use elfmodel::elf::constants::*;
use elfmodel::elf::{Object, Place, Relocation, SectionId, Symbol};
use elfmodel::tables::raw::RawTable;

use super::FIXUPS;
use super::decode::words_of;
use crate::word::{Aim, RA, T9, Word, function, op};

pub(super) fn name_functions(object: &mut Object, tables: &[RawTable]) {
    if !has_unnamed_code(object) {
        return;
    }
    let mut hints = Hints::gather(object, tables);
    for section in object.section_ids() {
        if !object[section].is_code() || object[section].name == FIXUPS {
            continue;
        }
        let hints = std::mem::take(&mut hints[section.0 as usize]);
        let code = Code::new(object, section, &hints);
        let starts = code.starts(object, section, &hints);
        let prefix = match &*object[section].name {
            ".text" => String::new(),
            name => format!("{}_", name.trim_start_matches('.').replace('.', "_")),
        };
        for pair in starts.windows(2).filter(|pair| code.is_unnamed_code(pair[0], pair[1])) {
            let name = format!("sub_{prefix}{:x}", pair[0] * 4);
            let mut symbol = Symbol::new(name, STB_LOCAL, STT_FUNC, Place::Section(section));
            (symbol.value, symbol.size) = (pair[0] as u64 * 4, (pair[1] - pair[0]) as u64 * 4);
            object.add_symbol(symbol);
        }
    }
}

/// Stripping keeps the local symbols that relocations name, so their absence proves nothing.
fn has_unnamed_code(object: &Object) -> bool {
    let mut sections = extents::symbols_by_section(object).into_iter().zip(&object.sections);
    sections.any(|(symbols, section)| {
        let is_filled = |gap: &Extent| {
            section.data[gap.body.start as usize..gap.body.end as usize]
                .iter()
                .any(|&byte| byte != 0)
        };
        let extents = || extents::find(object, &symbols, section.data.len() as u32, &[], &[]);
        section.is_code()
            && section.name != FIXUPS
            && extents().iter().any(|it| !it.is_function && !it.has_data && is_filled(it))
    })
}

/// What the rest of the object says about one code section. All places are indices of words.
#[derive(Clone, Default)]
struct Hints {
    /// From and to, for the functions and data that kept their symbols.
    named: Vec<(usize, usize)>,
    described: Vec<usize>,
    /// What code, or writable data, holds the address of.
    held: Vec<usize>,
    /// By their places, the pointers in read-only data, which may be those of jump tables.
    constant: BTreeMap<(SectionId, i64), usize>,
    /// The paths of jump labels.
    paths: Vec<(usize, usize)>,
}

fn word_in_code(object: &Object, relocation: &Relocation) -> Option<(usize, usize)> {
    let (section, offset) = object.code_address(relocation.symbol, relocation.addend)?;
    let offset =
        usize::try_from(offset).ok().filter(|&offset| offset < object[section].data.len())?;
    offset.is_multiple_of(4).then_some((section.0 as usize, offset / 4))
}

impl Hints {
    fn gather(object: &Object, tables: &[RawTable]) -> Vec<Self> {
        let mut all = vec![Self::default(); object.sections.len()];
        for symbol in object.symbols.iter().filter(|symbol| symbol.size != 0) {
            if let Place::Section(section) = symbol.place {
                let (start, end) = (symbol.value / 4, symbol.value.saturating_add(symbol.size) / 4);
                all[section.0 as usize].named.push((start as usize, end as usize));
            }
        }
        for (id, section) in object.section_ids().zip(&object.sections) {
            let names_target =
                |r: &&Relocation| matches!(r.kind, R_MIPS_32 | R_MIPS_26 | R_MIPS_HI16);
            for relocation in section.relocations.iter().filter(names_target) {
                let Some((target, word)) = word_in_code(object, relocation) else { continue };
                let hints = &mut all[target];
                match &*section.name {
                    ".pdr" => hints.described.push(word),
                    FIXUPS => {}
                    _ if section.is_code() || section.is_writable() => hints.held.push(word),
                    _ => drop(hints.constant.insert((id, relocation.offset.into()), word)),
                }
            }
        }
        for entry in tables.iter().flat_map(|table| &table.entries) {
            let (section, site) = entry.site;
            let target = entry.details.links()[0]
                .and_then(|(symbol, addend)| object.code_address(symbol, addend));
            if let Some((_, target)) = target.filter(|target| target.0 == section) {
                all[section.0 as usize].paths.push((site as usize / 4, target as usize / 4));
            }
        }
        all
    }
}

/// One section's words.
struct Code {
    words: Vec<Word>,
    /// For each word, whether a function or data symbol covers it.
    is_named: Vec<bool>,
    /// For each word, whether a branch leads across its start or to it.
    is_crossed: Vec<bool>,
}

/// For each of `length` words, whether one of the ranges covers it.
fn covered(length: usize, ranges: impl Iterator<Item = (usize, usize)>) -> Vec<bool> {
    let mut steps = vec![0i32; length + 1];
    for (start, end) in ranges {
        steps[start.min(length)] += 1;
        steps[end.min(length)] -= 1;
    }
    let mut depth = 0;
    let mut step = |&step: &i32| {
        depth += step;
        depth > 0
    };
    steps.iter().map(&mut step).collect()
}

impl Code {
    fn new(object: &Object, section: SectionId, hints: &Hints) -> Self {
        let words = words_of(object, &object[section].data);
        let path = |(at, word): (usize, &Word)| {
            word.branch().filter(|branch| branch.aim == Aim::Relative && !branch.links)?;
            Some((at, at.checked_add_signed(1 + word.value() as isize)?))
        };
        let paths = words.iter().enumerate().filter_map(path).chain(hints.paths.iter().copied());
        let crossed = paths.map(|(from, to)| (from.min(to) + 1, from.max(to).saturating_add(1)));
        Self {
            is_crossed: covered(words.len(), crossed),
            is_named: covered(words.len(), hints.named.iter().copied()),
            words,
        }
    }

    fn is_unnamed_code(&self, start: usize, end: usize) -> bool {
        !self.is_named[start]
            && self.words[start..end]
                .iter()
                .any(|word| word.branch().is_some() || word.always_traps())
    }

    /// Where functions start, in order, and then the end of the section.
    fn starts(&self, object: &Object, section: SectionId, hints: &Hints) -> Vec<usize> {
        let sorted = |mut starts: Vec<usize>| {
            starts.sort_unstable();
            starts.dedup();
            starts
        };
        let after_padding = |end: usize| {
            let padding = self.words.iter().skip(end).take_while(|&&word| word == Word::NOP);
            (end + padding.count()).min(self.words.len())
        };
        let mut starts = vec![after_padding(0), self.words.len()];
        starts.extend(
            hints
                .named
                .iter()
                .flat_map(|&(start, end)| [start.min(self.words.len()), after_padding(end)]),
        );
        if !hints.described.is_empty() {
            starts.extend(&hints.described);
            return sorted(starts);
        }
        starts.extend(sorted(hints.held.clone()).into_iter().filter(|&at| self.may_start(at)));
        let mut starts = sorted(starts);
        let pointers = self.outside_jump_tables(object, section, hints, &starts);
        starts.extend(sorted(pointers).into_iter().filter(|&at| self.may_start(at)));
        sorted(starts)
    }

    fn may_start(&self, at: usize) -> bool {
        let last = self.words[..at].iter().rposition(|&word| word != Word::NOP);
        let ends = |word: Word| word.branch().is_some_and(|branch| !branch.is_conditional);
        let follows_end = last.is_none_or(|last| {
            let before = last.checked_sub(1).map(|before| self.words[before]);
            self.words[last].always_traps()
                || ends(self.words[last]) && last + 1 < at
                || before.is_some_and(ends)
        });
        !self.is_crossed[at] && follows_end && !self.releases_a_frame(at)
    }

    /// Whether the code from here gives back stack that it has not taken, as no function does.
    fn releases_a_frame(&self, at: usize) -> bool {
        /// Keeps the search short in a stretch of code that never touches the stack.
        const PATIENCE: usize = 4096;
        let code = &self.words[at..self.words.len().min(at + PATIENCE)];
        let leaves = |word: &Word| {
            word.branch().is_some_and(|jump| !jump.links && jump.aim != Aim::Relative)
        };
        let end = code.iter().position(|word| leaves(word) || word.stack_step().is_some());
        let mut steps = code.iter().skip(end.unwrap_or(code.len())).take(2);
        steps.find_map(|word| word.stack_step()).is_some_and(|step| step > 0)
    }

    /// The targets of the read-only pointers that are no entries of a jump table.
    fn outside_jump_tables(
        &self,
        object: &Object,
        section: SectionId,
        hints: &Hints,
        starts: &[usize],
    ) -> Vec<usize> {
        let stretch_of = |at: usize| starts.partition_point(|&start| start <= at);
        // The longest table of each stretch between known starts, by the checks of its indices.
        let most_cases: Vec<_> = ([0].iter().chain(starts).zip(starts))
            .map(|(&start, &end)| {
                let words = &self.words[start..end];
                let has_jump = words
                    .iter()
                    .any(|word| word.is_special(function::JR) && ![RA, T9].contains(&word.rs()));
                let bounds = words.iter().filter(|word| word.opcode() == op::SLTIU);
                has_jump.then(|| {
                    bounds.map(|word| word.value().max(0) as usize).max().unwrap_or(usize::MAX)
                })
            })
            .collect();
        let mut pointers = hints.constant.clone();
        for high in object[section].relocations.iter().filter(|r| r.kind == R_MIPS_HI16) {
            let (symbol, user) = (&object[high.symbol], high.offset as usize / 4);
            let (Place::Section(data), Some(&Some(cases))) =
                (symbol.place, most_cases.get(stretch_of(user)))
            else {
                continue;
            };
            for place in (symbol.value as i64 + high.addend..).step_by(4).take(cases) {
                match pointers.get(&(data, place)) {
                    Some(&case) if stretch_of(case) == stretch_of(user) => {
                        pointers.remove(&(data, place))
                    }
                    _ => break,
                };
            }
        }
        pointers.into_values().collect()
    }
}
