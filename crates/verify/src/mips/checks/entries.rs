//! A split function may be split, and has a gate if anything but split code can enter it.

use goblin::elf::sym::{STB_LOCAL, STB_WEAK};

use crate::Violation;
use crate::elf::{FieldKind, Place, Target};
use crate::mips::decode::is_addiu;
use crate::mips::encode::T9;
use crate::mips::original::{Program, mark};
use crate::mips::subject::Subject;
use crate::mips::tables::Table;
use crate::mips::walk::{CopyKind, Layout, Role};
use crate::report::Report;

/// What refers to a function's entry, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Callers {
    Nothing,
    SplitCode,
    Others,
}

pub fn check(subject: &Subject, layout: &Layout, report: &mut Report) {
    if !subject.is_split() {
        return;
    }
    for (index, callers) in callers(subject, layout).into_iter().enumerate() {
        let Some(base) = layout.alternates[index].and(layout.base.pieces[index]) else { continue };
        let entry = subject.text.place(base.start);
        if base.gate.is_none() && callers != Callers::SplitCode {
            report.add(entry, Violation::MissingGate);
        }
        if let Some(reason) = obstacle(&subject.program, index) {
            report.add(entry, Violation::MustBeLeftAlone(reason));
        }
    }
}

fn callers(subject: &Subject, layout: &Layout) -> Vec<Callers> {
    let program = &subject.program;
    let mut callers = vec![Callers::Nothing; program.pieces.len()];
    let mut note = |target: Target, is_inside: bool| {
        if let Some(function) = program.function_at(target) {
            let new = if is_inside { Callers::SplitCode } else { Callers::Others };
            callers[function] = callers[function].max(new);
        }
    };
    let is_split = |word| program.piece_of(word).is_some_and(|piece| layout.is_split(piece));
    for it in layout.references.iter().filter(|it| it.from.1 == CopyKind::Base) {
        // A branch to the end of its own function does not enter the next.
        let start = program.function_at(it.original).and_then(|piece| layout.base.pieces[piece]);
        if matches!(it.role, Role::Call | Role::Branch)
            && start.is_some_and(|start| it.actual.place() == Some(subject.text.place(start.start)))
        {
            note(it.original, layout.is_split(it.from.0));
        }
    }
    // An address that does not escape gets only into known branches of the same function.
    for field in &program.text.fields {
        if field.is_low() || field.kind == FieldKind::Absolute32 {
            let stays = field.is_low()
                && is_addiu(program.text.words[field.word])
                && !program.escapes(field.word);
            note(
                field.target,
                stays && is_split(field.word) || !program.is(field.word, mark::REACHED),
            );
        }
    }
    for (index, section) in program.elf.sections.iter().enumerate() {
        if section.is_loaded() && !section.is_code() && Table::named(section.name).is_none() {
            let is_slot = |offset| program.jump_table_at(Place::new(index, offset)).is_some();
            for reloc in section.relocs.iter().filter(|reloc| !is_slot(reloc.offset)) {
                note(program.elf.target(reloc), false);
            }
        }
    }
    let all_globals = !program.elf.is_module || program.elf.find(".BTF_ids").is_some();
    for symbol in &program.elf.symbols {
        if let Some(place) = symbol.place()
            && (symbol.binding() == STB_WEAK || all_globals && symbol.binding() != STB_LOCAL)
        {
            note(Target::Defined(place, None), false);
        }
    }
    callers
}

fn obstacle(program: &Program, function: usize) -> Option<&'static str> {
    let piece = &program.pieces[function];
    let section = program.elf.sections[program.text.place(piece.words.start).section].name;
    let jumps: Vec<_> = piece.words.clone().filter_map(|word| program.unknown_jump(word)).collect();
    let through_tables = jumps.iter().filter(|&&register| register != T9).count();
    if [".init", ".exit", ".noinstr"].iter().any(|start| section.starts_with(start)) {
        Some("it is init, exit or noinstr code")
    } else if through_tables > 0 && piece.takes_inner_address && piece.tables == 0 {
        Some("it may jump to an address that it takes")
    } else if jumps.len() > through_tables && piece.tables > through_tables {
        Some("a jump through $t9 may be one through a table")
    } else {
        None
    }
}
