//! Decides which of a kernel's functions are copied.
//!
//! Every way in and out of the kernel passes through `noinstr` code, which must get no checks.
//! Those of its functions that lead to others get a *relay*: a copy whose only change is that its
//! direct branches lead to copies.

use std::collections::HashSet;

use elfmodel::code::{Kind, PieceId, Program};

use rewrite::kernel::{crossings, exclusion};

use super::alternate;
use crate::lift::is_thunks;
use crate::passes::split::jump_tables;
use crate::passes::split::{Hardenings, Plan, Reason, Request, plan_without};
use crate::passes::{fptr, spread};

const RELAYED_SECTION: &str = ".noinstr.text";

pub(super) fn new(program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Plan {
    let mut reasons: Vec<_> = program.piece_ids().map(|id| reason(program, id, request)).collect();
    let jump_tables = jump_tables::find(program);
    for piece in program.piece_ids() {
        let reason = &mut reasons[program.owner(piece).index()];
        if reason.is_none() {
            let sites = fptr::sites(program, piece, &jump_tables);
            *reason = alternate::obstacle(program, piece, &sites);
        }
    }
    let relays = relays(program, &reasons, request);
    relays.iter().for_each(|relay| reasons[relay.index()] = None);
    let mut plan =
        plan_without(program, reasons, Hardenings { fptr: true, ..request.hardenings }, stuck);
    // They stay among the pieces, and yet are not hardened.
    relays.iter().for_each(|relay| plan.reasons[relay.index()] = Some(Reason::NoInstrumentation));
    plan
}

/// Why a piece is no candidate, whatever its instructions are.
pub(super) fn reason(program: &Program, id: PieceId, request: &Request) -> Option<Reason> {
    match is_thunks(&program.object[program[id].section].name) {
        true => Some(Reason::Machinery),
        false => exclusion(program, id, request, "__fentry__"),
    }
}

/// The `noinstr` functions that hold a crossing, or from which direct branches lead to a candidate.
fn relays(program: &Program, reasons: &[Option<Reason>], request: &Request) -> Vec<PieceId> {
    let may_relay = |id: PieceId| {
        program[id].kind == Kind::Function
            && program.object[program[id].section].name == RELAYED_SECTION
            && (request.exclude)(&[&program.name(id)]) != Some(Reason::Skipped)
    };
    let mut callers = Vec::new();
    for piece in program.piece_ids().filter(|&piece| may_relay(program.owner(piece))) {
        let edges = program.operands_in(piece).filter(|(_, operand)| operand.role.is_edge());
        let callees = edges.filter_map(|(_, operand)| program.entered_function(operand.target));
        callers.extend(callees.map(|callee| (callee, program.owner(piece))));
    }
    let mut is_copied: Vec<_> = reasons.iter().map(Option::is_none).collect();
    for crossing in crossings::marks(program) {
        is_copied[program.owner(program.piece_of(crossing)).index()] = true;
    }
    let sources = program.piece_ids().filter(|id| is_copied[id.index()]).collect();
    spread(callers, sources, |_, caller| !std::mem::replace(&mut is_copied[caller.index()], true));
    program.piece_ids().filter(|&id| may_relay(id) && is_copied[id.index()]).collect()
}
