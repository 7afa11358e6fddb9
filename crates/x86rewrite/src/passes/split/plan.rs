//! Decides which functions are split, and which of those need a gate.
//!
//! It keeps one rule true: code without a hardened copy enters a split function only at a gate.

use std::collections::HashSet;

use elfmodel::code::{
    Flow, Insn, Kind, Label, Mark, Operand, PieceId, Placement, Program, Role, Target, Traits,
};
use elfmodel::elf::constants::{STB_LOCAL, STB_WEAK, STT_FUNC};
use elfmodel::tables::orc::Base;

use super::jump_tables::JumpTables;
use super::{Hardenings, Reason, Request, Stage, annotations};
use crate::flags;
use crate::passes::{after_preamble, fptr, is_noinstr, spread};
use crate::stack::{self, Change};

pub(in crate::passes) struct Plan {
    /// The functions to copy, with their cold parts and fragments.
    pub pieces: Vec<PieceId>,
    pub jump_tables: JumpTables,
    /// By piece; only those of owners count.
    pub reasons: Vec<Option<Reason>>,
    pub stage: Stage,
    gates: Vec<bool>,
}

/// The direct branches between functions, as (from, to), both owners.
#[derive(Default)]
struct Branches {
    to_entries: Vec<(PieceId, PieceId)>,
    to_middles: Vec<(PieceId, PieceId)>,
    /// Each piece that takes an address inside its own function, and where it first does.
    inner_address_takers: Vec<(PieceId, Label)>,
}

impl Plan {
    pub fn new(program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Self {
        let reasons = program.piece_ids().map(|piece| exclusion(program, piece, request.exclude));
        Self::without(program, reasons.collect(), request.hardenings, stuck)
    }

    /// The same for an object that is all of its module's code.
    pub(super) fn whole(program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Self {
        Self { stage: Stage::Whole, ..Self::new(program, request, stuck) }
    }

    /// The same for an object that objtool has yet to see.
    pub(super) fn before_objtool(
        program: &Program,
        request: &Request,
        stuck: &HashSet<PieceId>,
    ) -> Self {
        let reasons = program.piece_ids().map(|piece| exclusion(program, piece, request.exclude));
        let mut reasons: Vec<_> = reasons.collect();
        for (function, reason) in annotations::obstacles(program, request.hardenings) {
            reasons[function.index()].get_or_insert(reason);
        }
        let plan = Self::without(program, reasons, request.hardenings, stuck);
        Self { stage: Stage::BeforeObjtool, ..plan }
    }

    /// The plan for the pieces that have no reason yet to be left alone.
    pub fn without(
        program: &Program,
        reasons: Vec<Option<Reason>>,
        hardenings: Hardenings,
        stuck: &HashSet<PieceId>,
    ) -> Self {
        let mut plan = Self {
            pieces: Vec::new(),
            jump_tables: JumpTables::find(program),
            reasons,
            stage: Stage::default(),
            gates: vec![false; program.pieces.len()],
        };
        for &function in stuck {
            plan.leave_alone(function, || Reason::BranchOutOfReach);
        }
        let mut branches = Branches::default();
        for piece in program.piece_ids() {
            if plan.is_split(program.owner(piece))
                && let Some(reason) = plan.obstacle(program, piece, hardenings)
            {
                plan.leave_alone(program.owner(piece), || reason);
            }
            for (insn, operand) in program.operands_in(piece) {
                plan.note_operand(program, piece, insn, operand, &mut branches);
            }
        }
        for &(piece, place) in &branches.inner_address_takers {
            if plan.has_computed_jump(program, piece) {
                let what = "a jump that may go to the address taken";
                plan.leave_alone(program.owner(piece), || {
                    Reason::Obstacle(what, program.describe(place))
                });
            }
        }
        plan.note_pointers(program);
        plan.spread_reasons(program, branches.to_middles);
        plan.find_gates(program, &branches.to_entries);
        plan.pieces =
            program.piece_ids().filter(|&piece| plan.is_split(program.owner(piece))).collect();
        plan
    }

    pub fn has_gate(&self, function: PieceId) -> bool {
        self.gates[function.index()]
    }

    fn is_split(&self, owner: PieceId) -> bool {
        self.reasons[owner.index()].is_none()
    }

    /// The first reason for a function is the one that is reported.
    fn leave_alone(&mut self, owner: PieceId, reason: impl FnOnce() -> Reason) {
        self.reasons[owner.index()].get_or_insert_with(reason);
    }

    /// Why a piece of a function cannot be copied and hardened.
    fn obstacle(&self, program: &Program, id: PieceId, hardenings: Hardenings) -> Option<Reason> {
        let piece = &program[id];
        let at = |index: usize, what| {
            Some(Reason::Obstacle(what, program.describe(piece.body[index].label)))
        };
        let next = program.pieces.get(id.index() + 1);
        if piece.placement == Placement::Glued
            || next.is_some_and(|next| next.placement == Placement::Glued)
        {
            return Some(Reason::Glued);
        }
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
        for &(symbol, mark) in &piece.symbols {
            let symbol = &program.object[symbol];
            if let Mark::Inner(label, _) = mark
                && label != piece.entry()
                && (symbol.kind == STT_FUNC
                    || symbol.binding != STB_LOCAL && !program.object.is_module())
            {
                return Some(Reason::EnteredInside(format!("callers of {}", symbol.name)));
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
            if hardenings.fptr { fptr::sites(program, id, &self.jump_tables) } else { Vec::new() };
        sites.into_iter().find_map(|index| at(index, fptr::obstacle(program, id, index)?))
    }

    fn note_operand(
        &mut self,
        program: &Program,
        piece: PieceId,
        insn: &Insn,
        operand: &Operand,
        branches: &mut Branches,
    ) {
        let Target::Code { label, delta, .. } = operand.target else {
            return;
        };
        let (from, to) = (program.owner(piece), program.owner(program.piece_of(label)));
        let obstacle = |what| move || Reason::Obstacle(what, program.describe(insn.label));
        if from == to && operand.role.is_edge() {
            if delta != 0 {
                self.leave_alone(to, obstacle("a jump into the middle of an instruction"));
            }
        } else if operand.role == Role::Memory {
            self.leave_alone(to, obstacle("an access to its code as data"));
        } else if program.entered_function(operand.target).is_some() {
            if operand.role.is_edge() {
                branches.to_entries.push((from, to));
            } else {
                self.gates[to.index()] = true;
            }
        } else if from == to {
            // `lea 0(%rip)` only tells a log or a lock where it was called from.
            let is_own_address =
                program.locate(label).1 == program.locate(insn.label).1.map(|index| index + 1);
            if !is_own_address
                && branches.inner_address_takers.last().is_none_or(|&(last, _)| last != piece)
            {
                branches.inner_address_takers.push((piece, insn.label));
            }
        } else if operand.role.is_edge() && insn.flow != Flow::Call {
            branches.to_middles.push((from, to));
        } else {
            self.leave_alone(to, || Reason::EnteredInside(program.describe(insn.label)));
        }
    }

    /// Whether an address that a function takes inside itself may become a branch target.
    fn has_computed_jump(&self, program: &Program, piece: PieceId) -> bool {
        // Only assembly would call into its own middle.
        let is_compiled = flags::is_traced(program, piece);
        [piece, program.owner(piece)].into_iter().any(|piece| {
            let mut sites = fptr::sites(program, piece, &self.jump_tables).into_iter();
            sites.any(|index| !is_compiled || program[piece].body[index].flow == Flow::IndirectJump)
        })
    }

    fn note_pointers(&mut self, program: &Program) {
        for (index, pointer) in program.pointers.iter().enumerate() {
            let section = &program.object[pointer.section].name;
            // Annotations for objtool, which never reach memory.
            if section.starts_with(".discard.") || self.jump_tables.holds(index) {
                continue;
            }
            if let Some(function) = program.entered_function(pointer.target) {
                self.gates[function.index()] = true;
            } else if let Some(label) = pointer.target.label() {
                let place = || {
                    Reason::EnteredInside(format!("a pointer at {section}+{:#x}", pointer.offset))
                };
                self.leave_alone(program.owner(program.piece_of(label)), place);
            }
        }
    }

    /// Leaves alone each function that code without a hardened copy jumps into the middle of.
    fn spread_reasons(&mut self, program: &Program, jumps: Vec<(PieceId, PieceId)>) {
        let sources = program.piece_ids().filter(|&id| !self.is_split(id)).collect();
        spread(jumps, sources, |from, to| {
            let was_split = self.is_split(to);
            self.leave_alone(to, || Reason::EnteredInside(program.name(from)));
            was_split
        });
    }

    fn find_gates(&mut self, program: &Program, branches: &[(PieceId, PieceId)]) {
        let mut is_named = vec![false; program.pieces.len()];
        for &(from, to) in branches {
            is_named[to.index()] = true;
            self.gates[to.index()] |= !self.is_split(from);
        }
        // Other objects call global functions before the link, and BPF finds its kernel functions by name.
        let globals_escape =
            !program.object.is_module() || program.object.find_section(".BTF_ids").is_some();
        for (index, piece) in program.pieces.iter().enumerate() {
            let bindings = piece
                .symbols
                .iter()
                .filter(|(_, mark)| !matches!(mark, Mark::Padding(_)))
                .map(|&(symbol, _)| program.object[symbol].binding);
            let escapes = bindings
                .into_iter()
                .any(|binding| binding == STB_WEAK || binding != STB_LOCAL && globals_escape);
            self.gates[index] |= escapes || !is_named[index];
        }
    }
}

/// Why a piece is no candidate, whatever its instructions are.
pub(in crate::passes) fn exclusion(
    program: &Program,
    piece: PieceId,
    exclude: &dyn Fn(&[&str]) -> Option<Reason>,
) -> Option<Reason> {
    let piece = &program[piece];
    let section = &*program.object[piece.section].name;
    match section {
        _ if section.starts_with(".init") => Some(Reason::Init),
        _ if section.starts_with(".exit") => Some(Reason::Exit),
        _ if is_noinstr(section) => Some(Reason::NoInstrumentation),
        ".static_call.text" => Some(Reason::Trampoline),
        _ if piece.kind != Kind::Function => Some(Reason::Unnamed),
        _ => exclude(&piece.names().map(|name| &*program.object[name].name).collect::<Vec<_>>()),
    }
}
