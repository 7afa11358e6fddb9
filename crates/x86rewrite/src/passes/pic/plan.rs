//! Decides which functions move, and which of those need a wrapper.
//!
//! It keeps one rule true: control passes between the parts only at the entry of a function.

use std::collections::HashSet;

use elfmodel::code::{Flow, Insn, Kind, Label, Mark, Operand, PieceId, Program, Role, Traits};
use elfmodel::elf::constants::{STB_LOCAL, STT_FUNC};
use elfmodel::tables::formats::{EXCEPTIONS, KPROBE_BLACKLIST};
use elfmodel::tables::orc::Base;
use rewrite::is_glued;

use super::addresses::Conversion;
use super::frames::{Arguments, Frames};
use super::survey::{self, Addresses, Summary};
use super::{Outcome, Request, is_replacement, moved_code, split_input, tables, variables};
use crate::flags;
use crate::passes::split::{LeftAlone, Reason, exclusion};
use crate::passes::{after_preamble, spread};

pub(super) struct Plan {
    pub frames: Frames,
    /// For each piece, how to rid its instructions of their addresses.
    pub conversions: Vec<Vec<Conversion>>,
    pub variable_uses: Vec<variables::Use>,
    sizes: Vec<usize>,
    owners: Vec<PieceId>,
    /// By piece; only those of owners count.
    reasons: Vec<Option<Reason>>,
    is_entered: Vec<bool>,
    jumps_indirectly: Vec<bool>,
}

impl Plan {
    pub fn new(program: &Program, request: &Request, stuck: &HashSet<PieceId>) -> Self {
        let moves_again = request.rerandomize.is_some();
        let summaries = program.map_pieces(|piece| Summary::of(program, piece, moves_again));
        let mut plan = Self {
            frames: Frames::new(program, summaries.iter().map(|it| &it.frame)),
            variable_uses: Vec::new(),
            sizes: summaries.iter().map(|it| it.size).collect(),
            conversions: vec![Vec::new(); program.pieces.len()],
            owners: program.piece_ids().map(|piece| program.owner(piece)).collect(),
            reasons: program
                .piece_ids()
                .map(|id| exclusion(program, id, request.exclude))
                .collect(),
            is_entered: vec![false; program.pieces.len()],
            jumps_indirectly: vec![false; program.pieces.len()],
        };
        let mut traits = vec![Traits::empty(); program.pieces.len()];
        for (summary, owner) in summaries.iter().zip(&plan.owners) {
            plan.jumps_indirectly[owner.index()] |= summary.jumps_indirectly;
            traits[owner.index()] |= summary.traits;
        }
        for &function in stuck {
            plan.keep(function, || Reason::BranchOutOfReach);
        }
        plan.note_tables(program);
        plan.note_pointers(program);
        let mut branches = Vec::new();
        let all = survey::addresses(program, &traits, |piece| plan.moves(piece));
        for (piece, Addresses { of_code, of_variables, conversions }) in
            program.piece_ids().zip(all)
        {
            plan.variable_uses.extend(of_variables);
            for (insn, operand) in &of_code {
                plan.note_operand(program, piece, insn, operand, &mut branches);
            }
            if !plan.moves(piece) {
                continue;
            }
            match conversions {
                Ok(conversions) => plan.conversions[piece.index()] = conversions,
                Err((index, what)) => {
                    plan.keep_for(program, program[piece].body[index].label, what)
                }
            }
        }
        let has_private_pointers = summaries.iter().any(|it| it.has_private_pointers);
        plan.find_entered(program, branches, moves_again, has_private_pointers);
        plan
    }

    /// Pieces that were added later do not.
    pub fn moves(&self, piece: PieceId) -> bool {
        self.owners.get(piece.index()).is_some_and(|owner| self.reasons[owner.index()].is_none())
    }

    pub fn moving_pieces(&self) -> impl Iterator<Item = PieceId> {
        (0..self.owners.len() as u32).map(PieceId).filter(|&piece| self.moves(piece))
    }

    pub fn needs_wrapper(&self, function: PieceId) -> bool {
        self.moves(function) && self.is_entered[function.index()]
    }

    pub fn outcome(&self, program: &Program, request: &Request) -> Outcome {
        let mut outcome =
            Outcome { left_alone: LeftAlone::list(program, &self.reasons), ..Default::default() };
        let encrypts = request.rerandomize.is_some_and(|how| how.encrypt);
        for ((id, piece), &size) in program.piece_ids().zip(&program.pieces).zip(&self.sizes) {
            let reason = &self.reasons[self.owners[id.index()].index()];
            if matches!(reason, Some(Reason::Init | Reason::Exit))
                || piece.kind == Kind::Padding
                || is_replacement(program, id)
            {
                continue;
            }
            outcome.code_bytes += size;
            outcome.moved_bytes += if reason.is_none() { size } else { 0 };
            if reason.is_none() && piece.kind == Kind::Function {
                outcome.moved += 1;
                let clear = self.frames.obstacle_to_encryption(id).filter(|_| encrypts);
                outcome.unencrypted.extend(clear.map(|(what, place)| LeftAlone {
                    name: program.name(id),
                    aliases: Vec::new(),
                    section: program.object[piece.section].name.to_string(),
                    reason: Reason::Obstacle(what, program.describe(place)),
                }));
            }
        }
        outcome
    }

    /// The first reason for a function is the one that is reported.
    fn keep(&mut self, piece: PieceId, reason: impl FnOnce() -> Reason) {
        self.reasons[self.owners[piece.index()].index()].get_or_insert_with(reason);
    }

    fn keep_for(&mut self, program: &Program, place: Label, what: &'static str) {
        self.keep(program.piece_of(place), || Reason::Obstacle(what, program.describe(place)));
    }

    fn note_tables(&mut self, program: &Program) {
        for table in &program.tables {
            for entry in table
                .entries
                .iter()
                .filter(|entry| tables::is_odd_paravirtual(program, table, entry))
            {
                self.keep_for(
                    program,
                    Label(entry.site.0),
                    "an unusual alternative to a paravirtual call",
                );
            }
            let what = match table.format {
                format if *format == EXCEPTIONS => {
                    "an exception fixup, which the kernel finds by address,"
                }
                format if *format == KPROBE_BLACKLIST => "a ban on breakpoints",
                _ => continue,
            };
            for entry in
                table.entries.iter().filter(|entry| !split_input::is_stack_probe(program, entry))
            {
                self.keep_for(program, Label(entry.site.0), what);
            }
        }
    }

    fn note_pointers(&mut self, program: &Program) {
        for pointer in &program.pointers {
            let section = &program.object[pointer.section];
            match (program.entered_function(pointer.target), pointer.target.label()) {
                _ if section.name.starts_with(".discard.") => {}
                (Some(function), _) => self.is_entered[function.index()] = true,
                (None, Some(label)) => self.keep(program.piece_of(label), || {
                    Reason::EnteredInside(format!(
                        "a pointer at {}+{:#x}",
                        section.name, pointer.offset
                    ))
                }),
                (None, None) => {}
            }
        }
        // BPF finds its kernel functions by name.
        if program.object.find_section(".BTF_ids").is_some() {
            for (piece, is_entered) in program.pieces.iter().zip(&mut self.is_entered) {
                *is_entered |= piece.names().any(|name| program.object[name].binding != STB_LOCAL);
            }
        }
    }

    fn note_operand(
        &mut self,
        program: &Program,
        piece: PieceId,
        insn: &Insn,
        operand: &Operand,
        branches: &mut Vec<(PieceId, PieceId)>,
    ) {
        let Some(label) = operand.target.label() else { return };
        let (from, to) = (program.owner(piece), program.owner(program.piece_of(label)));
        let entered = program.entered_function(operand.target);
        match (operand.role, entered) {
            (Role::Memory, _) => self.keep(to, || {
                Reason::Obstacle("an access to its code as data", program.describe(insn.label))
            }),
            (Role::Address, Some(function)) => self.is_entered[function.index()] = true,
            (Role::Branch, Some(function)) => branches.push((from, function)),
            (Role::Address, None) if from == to => {
                if !only_names_place(program, insn, label, self.jumps_indirectly[to.index()]) {
                    self.keep_for(program, insn.label, "a jump that may go to the address taken");
                }
            }
            _ if from == to && insn.flow != Flow::Call => {}
            // The kernel copies a replacement over a call, and a fault in one resumes at its fixup.
            (Role::Detour, _) if from == to => {}
            _ => {
                self.keep(to, || Reason::EnteredInside(program.describe(insn.label)));
                if operand.role.is_edge() {
                    self.keep_for(program, insn.label, "a branch into the middle of a function");
                }
            }
        }
    }

    /// Fixed code enters through wrappers. A function that cannot have one stays, and is fixed code.
    fn find_entered(
        &mut self,
        program: &Program,
        branches: Vec<(PieceId, PieceId)>,
        counts_entries: bool,
        has_private_pointers: bool,
    ) {
        let enter = |plan: &mut Self, function: PieceId, is_direct: bool| {
            plan.is_entered[function.index()] = true;
            let obstacle = (counts_entries && plan.moves(function))
                .then(|| {
                    obstacle_to_wrapper(
                        program,
                        &plan.frames,
                        function,
                        is_direct || has_private_pointers,
                    )
                })
                .flatten();
            obstacle.map(|what| plan.keep_for(program, program[function].entry(), what)).is_some()
        };
        for function in program.piece_ids() {
            if self.is_entered[function.index()] {
                enter(self, function, false);
            }
        }
        let sources = program.piece_ids().filter(|&id| !self.moves(id)).collect();
        spread(branches, sources, |_, to| enter(self, to, true));
    }
}

/// Why a piece cannot move, and at which instruction.
pub(super) fn obstacle(program: &Program, id: PieceId) -> Option<(usize, &'static str)> {
    let piece = &program[id];
    if is_glued(program, id) {
        return Some((0, "code that must keep its distance from a neighbour"));
    }
    if piece.lead.iter().any(|insn| insn.is(Traits::TARGET)) {
        return Some((0, "a use of the padding, which does not move along,"));
    }
    if piece.kind == Kind::Function {
        let start = after_preamble(piece);
        if piece.body[..start].iter().any(|insn| insn.is(Traits::FIXED)) {
            return Some((0, "an entry that the kernel may replace"));
        }
        if !matches!(program.orc.base(piece.body[start].unwind), Base::Stack(8) | Base::Undefined) {
            return Some((start, "an entry with more than a return address on the stack"));
        }
    }
    let has_second_name = piece.symbols.iter().any(|&(symbol, mark)| {
        let symbol = &program.object[symbol];
        matches!(mark, Mark::Inner(..)) && (symbol.kind == STT_FUNC || symbol.binding != STB_LOCAL)
    });
    if has_second_name {
        return Some((0, "a further name inside the function"));
    }
    piece
        .find_all(|insn| matches!(insn.flow, Flow::Return | Flow::IndirectCall))
        .find_map(|(index, insn)| Some((index, moved_code::obstacle(program, insn)?)))
}

/// Whether an address that a function takes inside itself only tells a log or a lock where it is.
fn only_names_place(program: &Program, taker: &Insn, label: Label, jumps_indirectly: bool) -> bool {
    let (piece, index) = program.locate(taker.label);
    let is_next = program.locate(label) == (piece, index.map(|index| index + 1));
    let is_compiled = flags::is_traced(program, piece);
    let may_jump_there = jumps_indirectly || taker.is(Traits::PUSHES);
    is_next && is_compiled || (is_next || is_compiled) && !may_jump_there
}

/// A wrapper that counts entries changes `%r10`, `%r11` and the flags, as a C function may.
fn obstacle_to_wrapper(
    program: &Program,
    frames: &Frames,
    function: PieceId,
    has_private_caller: bool,
) -> Option<&'static str> {
    if frames.arguments(function) > Arguments::OnStack {
        return Some("more stack arguments than a wrapper passes on");
    }
    let is_private = || has_private_caller || flags::are_read_from(program, function, 0);
    (!program[function].is_traced() && is_private())
        .then_some("an entry from outside, perhaps by a calling convention of its own,")
}
