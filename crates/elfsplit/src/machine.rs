//! Hands each step to the rewriter for an object's instruction set.

use elfmodel::Result;
use elfmodel::code::{PieceId, Program};
use elfmodel::elf::{Layout, Object};
use rewrite::calls::{CallGraph, IndirectCalls};
use rewrite::probes::{Probe, Spot};
use rewrite::split::{Outcome, Reason, Request, Stage};

pub(crate) fn lift(object: Object) -> Result<Program> {
    if object.layout().is_mips() { mipsrewrite::lift(object) } else { x86rewrite::lift(object) }
}

pub(crate) fn relift(object: Object) -> Result<Object> {
    if object.layout().is_mips() { mipsrewrite::relift(object) } else { x86rewrite::relift(object) }
}

pub(crate) fn split<'a>(
    stage: Stage,
    bytes: &'a [u8],
    request: &mut Request,
) -> Result<(Object<'a>, Outcome)> {
    let layout = Layout::of(bytes)?;
    if stage == Stage::BeforeObjtool {
        layout.require_x86("split --no-prologues")?;
    }
    match layout.is_mips() {
        true => mipsrewrite::passes::split::split(bytes, request),
        false => x86rewrite::passes::split::split_at(stage, bytes, request),
    }
}

pub(crate) fn split_kernel<'a>(
    bytes: &'a [u8],
    request: &mut Request,
) -> Result<(Object<'a>, Outcome)> {
    match Layout::of(bytes)?.is_mips() {
        true => mipsrewrite::passes::kernel::split(bytes, request),
        false => x86rewrite::passes::kernel::split(bytes, request),
    }
}

pub(crate) fn call_graph(program: &Program) -> CallGraph {
    match program.object.layout().is_mips() {
        true => mipsrewrite::calls::graph(program),
        false => x86rewrite::calls::graph(program),
    }
}

pub(crate) fn indirect_calls(program: &Program, graph: &CallGraph) -> IndirectCalls {
    match program.object.layout().is_mips() {
        true => mipsrewrite::calls::indirect_calls(graph),
        false => x86rewrite::calls::indirect_calls(program, graph),
    }
}

pub(crate) fn probe_obstacle(program: &Program, piece: PieceId, spot: Spot) -> Option<Reason> {
    match program.object.layout().is_mips() {
        true => mipsrewrite::passes::probes::obstacle(program, piece, spot),
        false => x86rewrite::passes::probes::obstacle(program, piece, spot),
    }
}

pub(crate) fn insert_probes<'a>(program: Program<'a>, probes: &[Probe]) -> Result<Object<'a>> {
    match program.object.layout().is_mips() {
        true => mipsrewrite::passes::probes::insert(program, probes),
        false => x86rewrite::passes::probes::insert(program, probes),
    }
}
