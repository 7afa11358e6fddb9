//! Finds the functions that the kernel can call.

use std::collections::HashSet;

use elfmodel::code::{Kind, Mark, Program, Role, Target, Traits};
use elfmodel::elf::constants::STB_LOCAL;
use elfmodel::elf::{Section, SymbolId};
use elfmodel::tables::pointers::Pointer;

use super::CallGraph;
use super::nodes::is_trampoline;
use crate::jump_tables::JumpTables;

/// The indices of those functions, some of them more than once.
pub(super) fn find(program: &Program, graph: &CallGraph, jump_tables: &JumpTables) -> Vec<usize> {
    [named_from_outside(program, graph), address_taken(program, graph, jump_tables)].concat()
}

/// The indices of the functions that are exported or have their address taken, some more than once.
pub fn address_taken(program: &Program, graph: &CallGraph, jump_tables: &JumpTables) -> Vec<usize> {
    let mut entries = Vec::new();
    for piece in program.piece_ids() {
        let is_trampoline = is_trampoline(program, piece);
        let taken = program
            .operands_in(piece)
            .filter(|(insn, _)| !insn.is(Traits::ONLY_CALLS))
            .filter(|(_, operand)| operand.role == Role::Address || is_trampoline);
        entries.extend(taken.filter_map(|(_, operand)| pointee(program, graph, operand.target)));
    }
    for (index, pointer) in program.pointers.iter().enumerate() {
        if lists_exports(&program.object[pointer.section]) {
            // Assembly may export a label in its middle.
            entries.extend(pointer.target.label().and_then(|at| graph.function_at(program, at)));
        } else if is_callable(program, pointer) && !jump_tables.holds(index) {
            entries.extend(pointee(program, graph, pointer.target));
        }
    }
    entries
}

/// The function that a call through this address would enter.
pub fn pointee(program: &Program, graph: &CallGraph, target: Target) -> Option<usize> {
    let label = target.label()?;
    // Code without symbols may hold several functions.
    if program[program.piece_of(label)].kind == Kind::Unnamed {
        graph.function_at(program, label)
    } else {
        graph.entered_at(program, label)
    }
}

/// Whether a section lists exports.
pub fn lists_exports(section: &Section) -> bool {
    section.name.contains("__ksymtab") || section.name == ".export_symbol"
}

/// Annotations for objtool never reach memory, and the list for error injection is only searched.
fn is_callable(program: &Program, pointer: &Pointer) -> bool {
    let section = &program.object[pointer.section];
    section.is_loaded()
        && !section.name.starts_with(".discard.")
        && section.name != "_error_injection_whitelist"
}

/// Other objects call global functions before the link, and BPF finds its kfuncs by name.
fn named_from_outside(program: &Program, graph: &CallGraph) -> Vec<usize> {
    let object = &program.object;
    let kfuncs: HashSet<&str> = object
        .symbols
        .iter()
        .filter_map(|symbol| {
            Some(symbol.name.strip_prefix("__BTF_ID__func__")?.rsplit_once("__")?.0)
        })
        .collect();
    let is_linked = object.is_module();
    let is_named = |&(symbol, mark): &(SymbolId, Mark)| {
        let symbol = &object[symbol];
        !matches!(mark, Mark::Padding(_))
            && (symbol.binding != STB_LOCAL && !is_linked || kfuncs.contains(&*symbol.name))
    };
    program
        .piece_ids()
        .filter(|&piece| program[piece].symbols.iter().any(is_named))
        .filter_map(|piece| graph.function_of(piece))
        .collect()
}
