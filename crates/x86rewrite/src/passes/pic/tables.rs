//! Takes from the kernel's tables what it must not apply to moved code.
//!
//! The kernel patches code where it was loaded. That is right for moved code too, as long as the
//! new bytes do not lead out of it.

use elfmodel::code::{Insn, Label, PieceId, Program, Traits};
use elfmodel::tables::formats::ALTERNATIVES;
use elfmodel::tables::{Entry, Table};

use super::plan::Plan;
use super::wrappers::Wrappers;
use crate::calls;

const KEPT: [&str; 4] = ["__jump_table", "__bug_table", ".smp_locks", ".altinstructions"];

pub(super) fn keep_true(program: &mut Program, plan: &Plan, wrappers: &Wrappers) {
    let mut tables = std::mem::take(&mut program.tables);
    for table in &mut tables {
        let (is_kept, is_alternative) =
            (KEPT.contains(&table.format.name), *table.format == ALTERNATIVES);
        table.entries.retain_mut(|entry| {
            if !plan.moves(program.piece_of(Label(entry.site.0))) {
                return true;
            }
            if let Some(replacement) =
                is_alternative.then(|| paravirtual_replacement(program, entry)).flatten()
            {
                program[replacement].parent = None;
                return false;
            }
            wrappers.anchor(entry.site).map(|anchor| entry.site = anchor).is_some() || is_kept
        });
    }
    program.tables = tables;
}

/// Whether it is `call *pv_ops+N(%rip)` at a place where the kernel would patch it.
pub(super) fn is_paravirtual(program: &Program, insn: &Insn) -> bool {
    insn.is(Traits::FIXED) && insn.len == 6 && calls::is_paravirtual(program, insn)
}

/// Whether an alternative puts an address at a paravirtual call, other than that call's own target.
pub(super) fn is_odd_paravirtual(program: &Program, table: &Table, entry: &Entry) -> bool {
    /// `ALT_FLAG_DIRECT_CALL`, in the entries that have flags.
    const DIRECT_CALL: u8 = 2;
    let is_direct_call = table.entry_size() == 14 && entry.details.payload()[10] & DIRECT_CALL != 0;
    *table.format == ALTERNATIVES
        && !is_direct_call
        && paravirtual_replacement(program, entry).is_some()
}

/// The replacement, if it has an address and its site is a paravirtual call.
fn paravirtual_replacement(program: &Program, entry: &Entry) -> Option<PieceId> {
    let replacement = program.piece_of(entry.details.links()[0]?.label()?);
    let has_address = program.operands_in(replacement).next().is_some();
    (has_address && is_paravirtual(program, program.insn(Label(entry.site.0))))
        .then_some(replacement)
}
