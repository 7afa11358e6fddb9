//! Hardened code reaches another object's copy through a weak stub, and groups stay whole.

use std::collections::HashMap;

use goblin::elf::sym::STB_WEAK;

use crate::Violation;
use crate::elf::{Elf, FieldKind, Place, Symbol, Target};
use crate::original::{PieceKind, Role};
use crate::report::Report;
use crate::subject::Subject;
use crate::tables::Table;
use crate::walk::{CopyKind, Layout, Reference};
use crate::x86::JMP;

pub const STUBS: &str = ".text.hdn.stubs";
const STUB_BYTES: i64 = 5;
const PADDING: [u8; 16] = [0x90; 16];
/// The starts of the names whose calls stay as they are.
const DIRECT: [&str; 5] = ["__x86_", "__fentry__", "__SCT__", "__stack_chk_fail", "__elfsplit_"];

/// The stubs that a file claims to have.
#[derive(Default)]
pub struct Stubs<'a> {
    pub section: Option<usize>,
    /// The symbol of each stub, by the name of the import that it stands for.
    by_import: HashMap<&'a str, usize>,
    /// The original's undefined symbols.
    imports: HashMap<&'a str, usize>,
}

impl<'a> Stubs<'a> {
    pub fn read(original: &Elf<'a>, output: &Elf<'a>) -> Self {
        let Some(section) = output.find(STUBS) else { return Stubs::default() };
        let symbols_in = |elf: &Elf<'a>, section| -> Vec<_> {
            let all = elf.symbols.iter().enumerate().filter(|(_, it)| it.section == section);
            all.map(|(index, symbol)| (symbol.name, index)).collect()
        };
        let stubs = symbols_in(output, section).into_iter();
        Stubs {
            section: Some(section),
            by_import: stubs
                .filter_map(|(name, at)| Some((name.strip_suffix("__hdn")?, at)))
                .collect(),
            imports: symbols_in(original, 0).into_iter().collect(),
        }
    }

    pub fn has_symbol(&self, index: usize, symbol: &Symbol) -> bool {
        symbol.name.strip_suffix("__hdn").and_then(|name| self.by_import.get(name)) == Some(&index)
    }
}

/// The import that a reference must reach through a stub, in a file that has stubs.
pub fn stubbed_import<'a>(subject: &Subject<'a>, reference: &Reference<'a>) -> Option<&'a str> {
    let Target::Import(name, 0) = reference.original else { return None };
    let program = &subject.program;
    let is_free = reference.copy == CopyKind::Hardened
        && reference.role == Role::Branch
        && subject.stubs.imports.contains_key(name)
        && !program.marks[reference.insn].patched
        && program.piece_of(reference.insn).kind != PieceKind::Fragment;
    let is_direct =
        || DIRECT.iter().any(|start| name.starts_with(start)) || name.ends_with("__hdn");
    (is_free && !is_direct()).then_some(name)
}

/// The stub of an import, by the name that lets the linker replace it.
pub fn stub_of<'a>(subject: &Subject<'a>, import: &str) -> Option<Target<'a>> {
    let symbol = &subject.output.symbols[*subject.stubs.by_import.get(import)?];
    Some(Target::Defined(symbol.place()?, Some(symbol.name)))
}

/// The bytes of each stub, with its padding.
pub fn extents(subject: &Subject) -> impl Iterator<Item = (Place, i64)> {
    let padding = padding(subject).len() as i64;
    let stubs = subject.stubs.by_import.values();
    let places = stubs.filter_map(|&symbol| subject.output.symbols[symbol].place());
    places.map(move |place| (place.plus(-padding), padding + STUB_BYTES))
}

/// Call depth tracking writes to the NOPs before whatever is called.
fn padding(subject: &Subject) -> &'static [u8] {
    if subject.program.elf.find(Table::Calls.name()).is_some() { &PADDING } else { &[] }
}

pub fn check<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    check_stubs(subject, layout, report);
    check_groups(subject, layout, report);
}

fn check_stubs<'a>(subject: &Subject<'a>, layout: &Layout<'a>, report: &mut Report) {
    let Subject { program, output, stubs, .. } = subject;
    if stubs.section.is_none() {
        return;
    }
    // A stub unwinds as the entry of a function that calls it does.
    let mut entry_states: HashMap<&str, Vec<_>> = HashMap::new();
    for reference in &layout.references {
        if let Some(import) = stubbed_import(subject, reference) {
            let caller = &program.pieces[program.piece_of(reference.insn).family];
            let body = program.body_of(caller).0.min(caller.insns.end - 1);
            entry_states
                .entry(import)
                .or_default()
                .push(program.orc.state_at(program.place_of(body)));
        }
    }
    let mut all: Vec<_> = stubs.by_import.iter().map(|(&import, &stub)| (stub, import)).collect();
    all.sort_unstable();
    for (stub, import) in all {
        let symbol = &output.symbols[stub];
        let place = Place::new(symbol.section, symbol.value);
        let callee = stubs.imports.get(import).map(|&index| &program.elf.symbols[index]);
        let (state, changes) = subject.output_orc.states(place, STUB_BYTES);
        if !callee.is_some_and(|callee| is_stub_for(subject, symbol, callee)) {
            report.add(place, Violation::BadLinkStub);
        } else if let Some(states) = entry_states.get(import) {
            if !states.contains(&state) || changes.iter().any(|change| change.1 != state) {
                report.add(place, Violation::OrcMismatch);
            }
        } else {
            report.add(place, Violation::StrayCode);
        }
    }
}

fn is_stub_for(subject: &Subject, stub: &Symbol, callee: &Symbol) -> bool {
    let (output, padding) = (&subject.output, padding(subject));
    let start = Place::new(stub.section, stub.value).plus(-(padding.len() as i64));
    let end = stub.value + STUB_BYTES;
    let [jump] = output.sections[stub.section].relocs_in(start.offset, end) else { return false };
    output.bytes_from(start).starts_with(&[padding, &[JMP]].concat())
        && (jump.offset, jump.kind) == (stub.value + 1, FieldKind::Relative32)
        && output.target_from(jump, end) == Target::Import(callee.name, 0)
        && stub.is_function()
        && (stub.binding(), stub.other, stub.size) == (STB_WEAK, callee.other, STUB_BYTES)
}

/// What is new about a function goes wherever the linker sends that function.
fn check_groups(subject: &Subject, layout: &Layout, report: &mut Report) {
    let Subject { program, output, .. } = subject;
    for (piece, copy) in program.pieces.iter().zip(&layout.hardened.pieces) {
        let home = program.elf.discardable_with(program.pieces[piece.family].start.section);
        if let Some(copy) = copy.filter(|_| piece.kind != PieceKind::Fragment)
            && output.sections[copy.start.section].group != home
        {
            report.add(copy.entry, Violation::WrongGroup);
        }
    }
    let mut gates = subject.additions(Table::JumpLabels);
    let mut probes = subject.additions(Table::Exceptions);
    let gates = layout.gates.iter().flatten().filter_map(|&gate| gates.claim(gate));
    for entry in
        gates.chain(layout.stack_probes.iter().filter_map(|probe| probes.claim(probe.place)))
    {
        if output.discardable_with(entry.place.section)
            != output.discardable_with(entry.site.section)
        {
            report.add(entry.site, Violation::WrongGroup);
        }
    }
}
