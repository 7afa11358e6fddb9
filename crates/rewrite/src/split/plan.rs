//! Decides which functions are split, and which of those need a gate.
//!
//! It keeps one rule true: code without a hardened copy enters a split function only at a gate.

use std::collections::HashSet;

use elfmodel::code::{
    Flow, Insn, Kind, Label, Mark, Operand, PieceId, Program, Role, Target, Traits,
};
use elfmodel::elf::constants::{STB_LOCAL, STB_WEAK, STT_FUNC};

use super::{Reason, Stage};
use crate::jump_tables::JumpTables;
use crate::{is_glued, is_noinstr, spread};

/// What only an instruction set can say about a program's pieces.
pub trait Judge: Sync {
    /// Why a piece's instructions cannot be copied and hardened, if they cannot.
    fn obstacle(&self, piece: PieceId, jump_tables: &JumpTables) -> Option<Reason>;

    /// Whether an address that a function takes inside itself may become a branch target.
    fn has_computed_jump(&self, piece: PieceId, jump_tables: &JumpTables) -> bool;
}

/// What a split is going to do.
pub struct Plan {
    /// The functions to copy, with their cold parts and fragments.
    pub pieces: Vec<PieceId>,
    /// Those of all functions.
    pub jump_tables: JumpTables,
    /// By piece; only those of owners count.
    pub reasons: Vec<Option<Reason>>,
    /// What the object still has before it.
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
    /// The plan for the pieces that have no reason yet to be left alone.
    pub fn new(
        program: &Program,
        judge: &impl Judge,
        jump_tables: JumpTables,
        reasons: Vec<Option<Reason>>,
        stuck: &HashSet<PieceId>,
    ) -> Self {
        let mut plan = Self {
            pieces: Vec::new(),
            jump_tables,
            reasons,
            stage: Stage::default(),
            gates: vec![false; program.pieces.len()],
        };
        for &function in stuck {
            plan.leave_alone(function, || Reason::BranchOutOfReach);
        }
        let mut branches = Branches::default();
        let surveys = program.map_pieces(|piece| {
            let find =
                || obstacle(program, piece).or_else(|| judge.obstacle(piece, &plan.jump_tables));
            (plan.is_split(program.owner(piece)).then(find).flatten(), program.references_in(piece))
        });
        for (piece, (obstacle, references)) in program.piece_ids().zip(surveys) {
            if let Some(reason) = obstacle {
                plan.leave_alone(program.owner(piece), || reason);
            }
            for (insn, operand) in &references {
                plan.note_operand(program, piece, insn, operand, &mut branches);
            }
        }
        for &(piece, place) in &branches.inner_address_takers {
            if judge.has_computed_jump(piece, &plan.jump_tables) {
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

    /// The same for an object at another stage.
    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    /// Whether a split function needs a gate.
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
            // On MIPS32 that is a delay slot, and no check goes before a branch whose slot is a target.
            let is_slot = program.object.layout().is_mips() && label != program[to].entry();
            if delta != 0 && !is_slot {
                self.leave_alone(to, obstacle("a jump into the middle of an instruction"));
            }
        } else if operand.role == Role::Memory {
            self.leave_alone(to, obstacle("an access to its code as data"));
        } else if program.entered_function(operand.target).is_some() {
            if operand.role.is_edge() {
                branches.to_entries.push((from, to));
            } else if !insn.is(Traits::ONLY_CALLS) {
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

    fn note_pointers(&mut self, program: &Program) {
        for (index, pointer) in program.pointers.iter().enumerate() {
            let section = &program.object[pointer.section].name;
            // Notes for objtool and for debuggers never reach memory.
            if section.starts_with(".discard.")
                || section == ".pdr"
                || self.jump_tables.holds(index)
            {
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

/// The [`exclusion`] of every piece.
pub fn exclusions(
    program: &Program,
    exclude: &dyn Fn(&[&str]) -> Option<Reason>,
) -> Vec<Option<Reason>> {
    program.piece_ids().map(|piece| exclusion(program, piece, exclude)).collect()
}

/// Why a piece is no candidate, whatever its instructions are.
pub fn exclusion(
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

/// Why a piece of a function cannot be copied, whatever its instructions are.
fn obstacle(program: &Program, id: PieceId) -> Option<Reason> {
    let piece = &program[id];
    if is_glued(program, id) {
        return Some(Reason::Glued);
    }
    for &(symbol, mark) in &piece.symbols {
        let symbol = &program.object[symbol];
        if let Mark::Inner(label, delta) = mark
            && (label, delta) != (piece.entry(), 0)
            && (symbol.kind == STT_FUNC
                || symbol.binding != STB_LOCAL && !program.object.is_module())
        {
            return Some(Reason::EnteredInside(format!("callers of {}", symbol.name)));
        }
    }
    None
}
