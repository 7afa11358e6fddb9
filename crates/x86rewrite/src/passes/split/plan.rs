//! The instructions that keep an x86-64 function from being split.

use std::collections::HashSet;

use elfmodel::code::{Flow, Kind, PieceId, Program, Traits};
use elfmodel::tables::orc::Base;
use rewrite::split::{Judge, Plan, exclusions};

use super::jump_tables::{self, JumpTables};
use super::{Hardenings, Reason, Request, Stage, annotations};
use crate::flags;
use crate::passes::{after_preamble, fptr, is_noinstr};
use crate::stack::{self, Change};

/// The plan for an object at a stage of its build.
pub(super) fn at(
    stage: Stage,
    program: &Program,
    request: &Request,
    stuck: &HashSet<PieceId>,
) -> Plan {
    let mut reasons = exclusions(program, request.exclude);
    if stage == Stage::BeforeObjtool {
        for (function, reason) in annotations::obstacles(program, request.hardenings) {
            reasons[function.index()].get_or_insert(reason);
        }
    }
    plan_without(program, reasons, request.hardenings, stuck).at(stage)
}

/// The plan for the pieces that have no reason yet to be left alone.
pub(in crate::passes) fn plan_without(
    program: &Program,
    reasons: Vec<Option<Reason>>,
    hardenings: Hardenings,
    stuck: &HashSet<PieceId>,
) -> Plan {
    Plan::new(program, &Rules { program, hardenings }, jump_tables::find(program), reasons, stuck)
}

struct Rules<'p> {
    program: &'p Program<'p>,
    hardenings: Hardenings,
}

impl Judge for Rules<'_> {
    fn obstacle(&self, id: PieceId, jump_tables: &JumpTables) -> Option<Reason> {
        let Self { program, hardenings } = *self;
        let piece = &program[id];
        let at = |index: usize, what| {
            Some(Reason::Obstacle(what, program.describe(piece.body[index].label)))
        };
        if piece.kind == Kind::Function {
            let start = after_preamble(piece);
            if piece.body[..start].iter().any(|insn| insn.is(Traits::FIXED)) {
                return at(0, "an entry that the kernel may replace");
            }
            if !matches!(
                program.orc.base(piece.body[start].unwind),
                Base::Stack(8) | Base::Undefined
            ) {
                return at(start, "an entry with more than a return address on the stack");
            }
        }
        // Its copy gets no checks.
        if is_noinstr(&program.object[program[program.owner(id)].section].name) {
            return None;
        }
        if hardenings.stack_check || hardenings.stack_clear {
            for (index, change) in stack::changes(program, id) {
                let insn = &piece.body[index];
                let is_unwound_by_stack = matches!(program.orc.base(insn.unwind), Base::Stack(_));
                match change {
                    Change::Release => {}
                    _ if insn.is(Traits::FIXED) => {
                        return at(index, "a stack decrement that the kernel may replace");
                    }
                    Change::Unknown => return at(index, "an unusual write to the stack pointer"),
                    Change::MoveTo(_)
                        if is_unwound_by_stack || flags::are_live(program, id, index) =>
                    {
                        return at(index, "an unusual move of the stack pointer");
                    }
                    _ => {}
                }
            }
        }
        let sites =
            if hardenings.fptr { fptr::sites(program, id, jump_tables) } else { Vec::new() };
        sites.into_iter().find_map(|index| at(index, fptr::obstacle(program, id, index)?))
    }

    fn has_computed_jump(&self, piece: PieceId, jump_tables: &JumpTables) -> bool {
        let program = self.program;
        // Only assembly would call into its own middle.
        let is_compiled = flags::is_traced(program, piece);
        [piece, program.owner(piece)].into_iter().any(|piece| {
            let mut sites = fptr::sites(program, piece, jump_tables).into_iter();
            sites.any(|index| !is_compiled || program[piece].body[index].flow == Flow::IndirectJump)
        })
    }
}
