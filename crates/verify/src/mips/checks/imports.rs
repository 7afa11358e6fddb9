//! An import of a split object has the type `FUNC` only if code does nothing with it but call it.

use std::collections::HashSet;

use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf::sym::{STT_FUNC, STT_NOTYPE};

use crate::Violation;
use crate::elf::{FieldKind, Place, Symbol, Target};
use crate::mips::decode::is_addiu;
use crate::mips::original::{PieceKind, Program, mark};
use crate::mips::subject::Subject;
use crate::mips::text::Field;
use crate::report::Report;

pub fn check(subject: &Subject, report: &mut Report) {
    if !subject.is_split() {
        return;
    }
    let program = &subject.program;
    let taken: HashSet<_> = (program.text.fields.iter())
        .filter_map(|field| match field.target {
            Target::Import(name, addend) if addend != 0 || takes(program, field) => Some(name),
            _ => None,
        })
        .collect();
    for symbol in subject.output.symbols.iter().filter(|it| is_import(it) && it.kind() == STT_FUNC)
    {
        if !program.elf.is_module || taken.contains(symbol.name) {
            report.add(Place::FILE, Violation::BadSymbol(symbol.name.to_owned()));
        }
    }
}

/// Whether two symbols are imports that differ at most in this mark.
pub fn is_marked_anew(subject: &Subject, old: &Symbol, new: &Symbol) -> bool {
    let may_differ = |it: &Symbol| is_import(it) && [STT_NOTYPE, STT_FUNC].contains(&it.kind());
    subject.is_split() && may_differ(old) && may_differ(new) && old.binding() == new.binding()
}

fn is_import(symbol: &Symbol) -> bool {
    symbol.section == SHN_UNDEF as usize
}

fn takes(program: &Program, field: &Field) -> bool {
    let word = field.word;
    let is_in_fragment =
        program.piece_of(word).is_some_and(|it| program.pieces[it].kind == PieceKind::Fragment);
    match field.kind {
        FieldKind::High16 => is_in_fragment,
        _ if !field.is_low() => field.kind == FieldKind::Absolute32,
        _ if is_in_fragment || !is_addiu(program.text.words[word]) => true,
        _ => program.is(word, mark::REACHED) && program.escapes(word),
    }
}
