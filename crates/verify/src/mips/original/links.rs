//! Finds every way into each instruction: branches, addresses, jump tables and kernel tables.

use std::collections::{BTreeSet, HashMap};

use super::{JumpTable, MCOUNT, PieceKind, Program, mark};
use crate::elf::{FieldKind, Place, Target};
use crate::mips::encode::{NOP, SP, addiu};
use crate::mips::tables::Table;
use crate::mips::text::{Field, plus, pointer_at};

/// A call of `_mcount` has its branch within this many words.
const MCOUNT_WORDS: usize = 6;

pub fn find(program: &mut Program) {
    read_kernel_tables(program);
    complete_lower_halves(program);
    find_jump_tables(program);
    follow_code(program);
    follow_data(program);
    for (index, piece) in program.pieces.iter_mut().enumerate() {
        piece.held.sort_unstable();
        piece.held.dedup();
        let entered = if piece.family == index { mark::ENTERED } else { 0 };
        program.marks[piece.words.start] |= mark::TARGET | entered;
    }
}

fn read_kernel_tables(program: &mut Program) {
    let mut detours = Vec::new();
    for entry in Table::ALL.iter().flat_map(|table| table.entries(&program.elf)) {
        let word = |index| program.text.index(entry.pointee(&program.elf, index)?);
        let Some((site, piece)) = word(0).and_then(|it| Some((it, program.piece_of(it)?))) else {
            continue;
        };
        if entry.table == Table::Procedures && program.pieces[piece].words.start == site {
            program.pieces[piece].is_attested = true;
        }
        let Some(target) = entry.table.has_target().then(|| word(1)).flatten() else { continue };
        if entry.table == Table::JumpLabels {
            program.marks[site] |= mark::LABEL;
        } else if let Some(handler) = program.piece_of(target)
            && program.pieces[handler].kind == PieceKind::Fragment
            && program.pieces[handler].family == handler
            && program.pieces[piece].kind == PieceKind::Function
        {
            program.pieces[handler].family = piece;
        }
        detours.push((site, target));
    }
    for (site, target) in detours {
        lead(program, Some(site), target, false);
        program.marks[site] |= mark::DETOUR;
        program.detours.entry(site).or_default().push(target);
    }
}

/// Gives each lower half that follows no upper one the rest of its addend.
fn complete_lower_halves(program: &mut Program) {
    let scopes = |field: &Field| {
        let key = |family| {
            (field.symbol, field.addend as i16, program.text.place(field.word).section, family)
        };
        [key(program.family_of(field.word)), key(None)]
    };
    let may_move = |field: &&Field| {
        field.target.place().is_some_and(|it| !program.elf.sections[it.section].is_writable())
    };
    let of_kind =
        |kind| program.text.fields.iter().filter(move |it| it.kind == kind).filter(may_move);
    let mut addends = HashMap::new();
    for high in of_kind(FieldKind::High16) {
        scopes(high).into_iter().for_each(|key| _ = addends.entry(key).or_insert(high.addend));
    }
    let found: Vec<_> = of_kind(FieldKind::LoneLow16)
        .filter_map(|low| Some((low.word, *scopes(low).iter().find_map(|key| addends.get(key))?)))
        .collect();
    for (word, addend) in found {
        let field = &mut program.text.fields[program.text.field_of[word] as usize];
        (field.target, field.addend) = (plus(field.target, addend - field.addend), addend);
    }
}

fn find_jump_tables(program: &mut Program) {
    let (elf, text) = (&program.elf, &program.text);
    let is_constant = |place: &Place| {
        let section = &elf.sections[place.section];
        !section.is_writable() && !section.is_code() && !section.relocs.is_empty()
    };
    let highs = || text.fields.iter().filter(|field| field.kind == FieldKind::High16);
    // Where something else starts, a pointer to the end of a function is one to the next.
    let starts: BTreeSet<_> = (highs().map(|field| field.target))
        .chain(
            elf.sections
                .iter()
                .filter(|it| !it.is_code())
                .flat_map(|it| &it.relocs)
                .map(|it| elf.target(it)),
        )
        .filter_map(Target::place)
        .chain(elf.symbols.iter().filter_map(|symbol| symbol.place()))
        .filter(is_constant)
        .collect();
    for field in highs() {
        let Some(start) = field.target.place().filter(is_constant) else { continue };
        let Some(function) = program.family_of(field.word) else { continue };
        if program.jump_tables.contains_key(&start) {
            continue;
        }
        let words = &program.pieces[function].words;
        let run: Vec<_> = (0..)
            .map(|slot| start.plus(4 * slot))
            .map_while(|place| {
                let word = text.index(pointer_at(elf, place)?.place()?)?;
                let is_end = word == words.end && (place == start || !starts.contains(&place));
                (words.start < word && word < words.end || is_end).then_some(word)
            })
            .collect();
        // A pointer to the end alone is one to the next function.
        if run.iter().any(|&word| word < words.end) {
            program.jump_tables.insert(start, JumpTable { function, slots: run.len() as i64 });
            program.pieces[function].tables += 1;
        }
    }
}

fn follow_code(program: &mut Program) {
    for word in 0..program.insns.len() {
        let Some(family) = program.family_of(word) else { continue };
        let field = program.text.field(word).copied();
        if let Some(field) = field
            && field.target == MCOUNT
            && !field.is_low()
        {
            mark_mcount(program, word);
        }
        if let Some(transfer) = program.insns[word].transfer {
            if let Some(target) = program.direct_target(word).and_then(|it| program.word_at(it)) {
                lead(program, Some(word), target, transfer.links);
            }
        } else if let Some(target) = field.and_then(|field| program.word_at(field.target)) {
            let is_inner = hold(program, Some(word), target);
            program.pieces[family].takes_inner_address |=
                is_inner && program.family_of(target) == Some(family);
        }
    }
}

fn mark_mcount(program: &mut Program, start: usize) {
    let branch = (start..start + MCOUNT_WORDS)
        .take_while(|&word| program.piece_of[word] == program.piece_of[start])
        .find_map(|word| Some((word, program.insns[word].transfer?)));
    if let Some((call, _)) = branch.filter(|(_, transfer)| transfer.links) {
        // Without optimization, the stack for `_mcount` is taken before the call.
        let takes_stack = |word: usize| program.text.words[word] == addiu(SP, SP, -8);
        let is_early = program.text.words[call + 1] == NOP
            && start > 0
            && takes_stack(start - 1)
            && start == call;
        program.marks[start - usize::from(is_early)..call + 2]
            .iter_mut()
            .for_each(|marks| *marks |= mark::MCOUNT);
    }
}

fn follow_data(program: &mut Program) {
    let mut pointers = Vec::new();
    for (index, section) in program.elf.sections.iter().enumerate() {
        if section.is_code() || !section.is_loaded() || Table::named(section.name).is_some() {
            continue;
        }
        for reloc in &section.relocs {
            let Some(target) = program.word_at(program.elf.target(reloc)) else { continue };
            let table = program.jump_table_at(Place::new(index, reloc.offset));
            pointers.push((table.map(|it| program.pieces[it.function].words.start), target));
        }
    }
    for (from, target) in pointers {
        hold(program, from, target);
    }
}

/// Notes that code at `from`, or data, holds an address. Returns whether it is no entry.
fn hold(program: &mut Program, from: Option<usize>, target: usize) -> bool {
    lead(program, from, target, false);
    let Some(family) = program.family_of(target) else { return false };
    let is_inner = program.pieces[family].words.start != target;
    program.pieces[family].held.extend(is_inner.then_some(target));
    is_inner
}

fn lead(program: &mut Program, from: Option<usize>, target: usize, is_call: bool) {
    let is_path =
        !is_call && from.and_then(|it| program.family_of(it)) == program.family_of(target);
    program.marks[target] |= mark::TARGET | if is_path { 0 } else { mark::ENTERED };
    let is_jump = from.is_some_and(|from| program.insns[from].transfer.is_some()) && !is_call;
    if let Some(piece) = program.piece_of(target).map(|piece| &mut program.pieces[piece]) {
        piece.is_attested |= piece.words.start == target && !is_jump;
    }
}
