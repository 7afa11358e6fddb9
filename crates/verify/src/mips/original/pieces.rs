//! Cuts the code into functions, fragments of `.fixup`, and what lies between.

use std::ops::Range;

use super::{Program, mark};
use crate::Violation;
use crate::elf::Place;
use crate::report::Report;

/// A name of a function, at its place in the original.
pub struct Name<'a> {
    pub text: &'a str,
    pub place: Place,
    pub size: i64,
    /// The index of its symbol in the output.
    pub copy: Option<usize>,
    /// Whether only the output has the symbol.
    pub is_claimed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    Function,
    Fragment,
    Gap,
}

/// Words that move together.
pub struct Piece<'a> {
    pub kind: PieceKind,
    pub words: Range<usize>,
    /// The zeros after it that its symbol may or may not count.
    pub slack: usize,
    pub names: Vec<Name<'a>>,
    /// Its own index, or that of the function that a fragment belongs to.
    pub family: usize,
    /// The words inside it whose addresses code or data holds.
    pub held: Vec<usize>,
    /// Whether its own code holds one of those.
    pub takes_inner_address: bool,
    /// How many jump tables it holds.
    pub tables: usize,
    /// Whether code or data refers to its first word, or `.pdr` does.
    pub is_attested: bool,
    /// Whether it is a gap that is not all instructions.
    pub is_data: bool,
}

impl Piece<'_> {
    pub fn entry(&self) -> Option<usize> {
        (self.kind == PieceKind::Function).then_some(self.words.start)
    }
}

/// `unknown` are the words that are no instructions.
pub fn cut<'a>(
    program: &mut Program<'a>,
    mut names: Vec<Name<'a>>,
    unknown: &[usize],
    report: &mut Report,
) {
    names.retain(|name| program.text.index(name.place).is_some());
    names.sort_by_key(|name| (name.place, -name.size));
    let mut names = names.into_iter().peekable();
    for (section, range) in program.text.sections.clone() {
        let is_fixup = program.elf.sections[section].name == ".fixup";
        let index = |name: &Name| range.start + name.place.offset as usize / 4;
        let mut free = range.start;
        while let Some(name) = names.next_if(|name| name.place.section == section) {
            let (start, words) = (index(&name), name.size as usize / 4);
            let mut aliases = vec![name];
            while let Some(alias) = names.next_if(|next| next.place == aliases[0].place) {
                aliases.push(alias);
            }
            // A function inside another is one more way into that.
            if start < free || start == range.end {
                program.marks[start] |= mark::TARGET | mark::ENTERED;
                continue;
            }
            add_gap(program, free..start, is_fixup);
            let next = names.peek().filter(|it| it.place.section == section);
            let limit = next.map_or(range.end, index);
            free = if words > 0 { start + words } else { trimmed_end(program, start..limit) };
            let piece = add(program, PieceKind::Function, start..free);
            piece.slack = if words > 0 { 0 } else { limit - free };
            piece.names = aliases;
        }
        add_gap(program, free..range.end, is_fixup);
    }
    for index in 0..program.pieces.len() {
        let words = program.pieces[index].words.clone();
        let first = unknown.get(unknown.partition_point(|&word| word < words.start)).copied();
        let Some(bad) = first.filter(|word| words.contains(word)).or(mark_slots(program, &words))
        else {
            continue;
        };
        program.pieces[index].is_data = program.pieces[index].kind == PieceKind::Gap;
        if !program.pieces[index].is_data {
            report.add_original(program.text.place(bad), Violation::Undecodable);
        }
        program.insns[words.clone()].fill(Default::default());
        program.marks[words].iter_mut().for_each(|marks| *marks &= !mark::SLOT);
    }
}

fn add<'p, 'a>(
    program: &'p mut Program<'a>,
    kind: PieceKind,
    words: Range<usize>,
) -> &'p mut Piece<'a> {
    let family = program.pieces.len();
    program.piece_of[words.clone()].fill(family as u32);
    program.pieces.push(Piece {
        kind,
        words,
        slack: 0,
        names: Vec::new(),
        family,
        held: Vec::new(),
        takes_inner_address: false,
        tables: 0,
        is_attested: false,
        is_data: false,
    });
    &mut program.pieces[family]
}

fn is_padding(program: &Program, word: usize) -> bool {
    program.text.words[word] == 0 && program.text.field(word).is_none()
}

/// The end of the words without the padding after them. At least one word stays.
fn trimmed_end(program: &Program, words: Range<usize>) -> usize {
    let last = words.clone().rfind(|&word| !is_padding(program, word)).unwrap_or(words.start);
    words.end.min(last + 1 + usize::from(program.insns[last].transfer.is_some()))
}

fn add_gap(program: &mut Program, mut words: Range<usize>, is_fixup: bool) {
    while let Some(first) = words.clone().find(|&word| !is_padding(program, word)) {
        let is_jump = |&word: &usize| {
            program.insns[word].transfer.is_some_and(|it| is_fixup && it.always && !it.links)
        };
        let end = match (first..words.end).find(is_jump) {
            Some(jump) => words.end.min(jump + 2),
            None => trimmed_end(program, first..words.end),
        };
        match is_fixup {
            true => add(program, PieceKind::Fragment, words.start..end),
            false => add(program, PieceKind::Gap, first..end),
        };
        words.start = end;
    }
}

/// Returns the first branch that has no slot, or a branch in it.
fn mark_slots(program: &mut Program, words: &Range<usize>) -> Option<usize> {
    for word in words.clone().filter(|&word| program.insns[word].transfer.is_some()) {
        if word + 1 == words.end || program.insns[word + 1].transfer.is_some() {
            return Some(word);
        }
        program.marks[word + 1] |= mark::SLOT;
    }
    None
}
