//! What each function needs to be isolated, and what stands in the way.

use std::collections::{BTreeMap, BTreeSet};

use elfmodel::code::{Flow, Insn, Kind, Label, PieceId, Program, Role, Target, Traits};
use elfmodel::elf::{Place, SymbolId};
use elfmodel::tables::orc::Base;
use iced_x86::InstructionInfoFactory;
use rewrite::split::Reason;
use rewrite::{is_glued, is_noinstr};

use super::stores::{Store, how, is_privileged, store_of};
use crate::flags;
use crate::lift::decode_one;
use crate::passes::{after_preamble, fptr};
use crate::stack::{self, Change};

const UNCONVENTIONAL: &str = "a branch outside the C calling convention";

/// An instruction that gets code.
#[derive(Clone, Copy)]
pub(super) enum Site {
    Store(Store),
    Indirect,
    /// A return, or a direct jump to another function.
    Exit,
}

/// A function with its cold parts and fragments, or code without a function.
#[derive(Default)]
pub(super) struct Family {
    pub sites: Vec<(PieceId, usize, Site)>,
    /// It calls, or has a checked store or jump: its return address is at risk.
    pub needs_shadow: bool,
    pub names_r11: bool,
    /// A fixup reads flags that its instruction would have written, had it not faulted.
    pub has_flags_in_fixup: bool,
    pub proven_stores: usize,
    /// What stands in the way only if it needs the shadow stack.
    irregularity: Option<Reason>,
    first_indirect: Option<Label>,
    has_indirect_jump: bool,
    has_jump_table: bool,
}

/// What a module's code does.
pub struct Survey {
    /// The functions that cannot be isolated.
    pub left_alone: BTreeMap<PieceId, Reason>,
    /// The functions whose address is taken, and can be that of a stub instead.
    pub entries: BTreeSet<PieceId>,
    /// The imports that code branches to.
    pub called: BTreeSet<SymbolId>,
    /// The places in imported variables that code calls through, until the kernel makes that direct.
    pub patched_calls: BTreeSet<(SymbolId, i64)>,
    pub(super) families: BTreeMap<PieceId, Family>,
}

/// Whether a section's pointers only tell the kernel where functions are.
pub fn is_kernel_note(section: &str) -> bool {
    section.starts_with(".discard.") || section == "_error_injection_whitelist"
}

impl Survey {
    /// `stuck` are the functions whose short branches did not reach on an earlier try.
    pub fn new(program: &Program, stuck: &[PieceId]) -> Self {
        let (entries, called, patched_calls, families) = Default::default();
        let left_alone = stuck.iter().map(|&it| (it, Reason::BranchOutOfReach)).collect();
        let mut survey = Self { left_alone, entries, called, patched_calls, families };
        let mut factory = InstructionInfoFactory::new();
        let is_code = |&id: &PieceId| !matches!(program[id].kind, Kind::Data | Kind::Padding);
        for piece in program.piece_ids().filter(is_code) {
            if let Err(reason) = survey.read(program, piece, &mut factory) {
                survey.left_alone.entry(program.owner(piece)).or_insert(reason);
            }
        }
        survey.follow_references(program);
        for (&function, family) in &mut survey.families {
            // Only now have all parts of the family been searched for `%r11`.
            let may_pass_r11 = family.names_r11 && !flags::is_traced(program, function);
            if let Some(branch) = family.first_indirect.filter(|_| may_pass_r11) {
                family.irregularity =
                    Some(Reason::Obstacle(UNCONVENTIONAL, program.describe(branch)));
            }
            if family.has_indirect_jump && family.has_jump_table {
                let place = program.describe(program[function].entry());
                family.irregularity = Some(Reason::Obstacle("a jump table in the function", place));
            }
            if let Some(reason) = family.irregularity.take().filter(|_| family.needs_shadow) {
                survey.left_alone.entry(function).or_insert(reason);
            }
        }
        survey.entries.retain(|&function| {
            !survey.left_alone.contains_key(&function)
                && !is_glued(program, function)
                && program.object[program[function].section].name != ".static_call.text"
        });
        survey
    }

    fn read(
        &mut self,
        program: &Program,
        piece: PieceId,
        factory: &mut InstructionInfoFactory,
    ) -> Result<(), Reason> {
        let (owner, body) = (program.owner(piece), &program[piece].body);
        let at = |index: usize, what| Reason::Obstacle(what, program.describe(body[index].label));
        let is_at_return_address = |insn: &Insn| program.orc.base(insn.unwind) == Base::Stack(8);
        if is_noinstr(&program.object[program[piece].section].name) {
            return Err(Reason::NoInstrumentation);
        }
        let family = self.families.entry(owner).or_default();
        family.names_r11 |= body.iter().any(|insn| insn.is(Traits::NAMES_R11));
        let mut irregularity = match program[piece].kind {
            _ if program[owner].kind != Kind::Function => Some(Reason::Unnamed),
            Kind::Function | Kind::Cold if is_glued(program, piece) => Some(Reason::Glued),
            Kind::Function => {
                let start = after_preamble(&program[piece]);
                let is_fixed = body[..start].iter().any(|insn| insn.is(Traits::FIXED));
                (is_fixed || !is_at_return_address(&body[start])).then(|| at(0, "an unusual entry"))
            }
            _ => None,
        };
        let moves_stack =
            |change| matches!(change, Change::Variable(_) | Change::MoveTo(_) | Change::Unknown);
        if let Some(&(index, _)) =
            stack::changes(program, piece).iter().find(|it| moves_stack(it.1))
        {
            return Err(at(index, "a stack pointer that is set from a variable"));
        }

        for (index, insn) in body.iter().enumerate() {
            if matches!(insn.flow, Flow::Nop | Flow::Raw | Flow::End | Flow::Halt | Flow::Trap) {
                continue;
            }
            let decoded = decode_one(program.bytes(insn));
            if is_privileged(&decoded) {
                return Err(at(index, "a privileged instruction"));
            }
            let is_rigid = insn.is(Traits::FIXED) || program[piece].kind == Kind::Fragment;
            let has_role = |role| program.operands(insn).iter().any(|it| it.role == role);
            if program.branch_target(insn).is_some_and(|it| leads_astray(program, it)) {
                return Err(at(index, "a branch to data, or into the middle of an import"));
            }
            family.has_flags_in_fixup |=
                !is_rigid && decoded.rflags_modified() != 0 && fixup_reads_flags(program, insn);
            let site = match insn.flow {
                Flow::Next if insn.is(Traits::PUSHES) => continue,
                Flow::Next => match store_of(&decoded, factory).map_err(|what| at(index, what))? {
                    None => continue,
                    Some(store) if store.is_proven(program, insn, is_rigid) => {
                        family.proven_stores += 1;
                        continue;
                    }
                    // Its `lea` could not allow for the pushes of the check.
                    Some(_) if insn.is(Traits::ON_STACK) && has_role(Role::Memory) => {
                        return Err(at(index, "a store of an unusual kind"));
                    }
                    Some(_) if is_rigid => {
                        return Err(at(index, "a store that the kernel may replace"));
                    }
                    Some(store) if has_role(Role::Detour) => {
                        Site::Store(Store { how: store.how | how::MAY_FAULT, ..store })
                    }
                    Some(store) => Site::Store(store),
                },
                Flow::IndirectCall if fptr::is_made_direct(program, insn) => {
                    let Some(slot) =
                        program.operands(insn).first().and_then(|it| import_at(program, it.target))
                    else {
                        return Err(at(index, "an indirect branch that the kernel may replace"));
                    };
                    self.patched_calls.insert(slot);
                    family.needs_shadow = true;
                    continue;
                }
                Flow::IndirectCall | Flow::IndirectJump => {
                    let is_unusual =
                        flags::matter_to_branch(program, piece, index) || has_role(Role::Detour);
                    let unusual = is_unusual.then_some(UNCONVENTIONAL);
                    if let Some(what) = fptr::obstacle(program, piece, index).or(unusual) {
                        return Err(at(index, what));
                    }
                    family.first_indirect.get_or_insert(insn.label);
                    family.has_indirect_jump |= insn.flow == Flow::IndirectJump;
                    Site::Indirect
                }
                Flow::Call => {
                    family.needs_shadow |= !insn.is(Traits::TRACE);
                    continue;
                }
                Flow::Jump
                    if program
                        .branch_target(insn)
                        .is_some_and(|it| stays_in(program, owner, it)) =>
                {
                    continue;
                }
                // After a push, a return is an indirect jump.
                Flow::Return if matches!(program.orc.base(insn.unwind), Base::Stack(it) if it != 8) =>
                {
                    return Err(at(index, "an unusual way out of the function"));
                }
                _ => Site::Exit,
            };
            let leaves = !matches!(insn.flow, Flow::Next | Flow::IndirectCall);
            if leaves && (is_rigid || insn.is(Traits::CONDITIONAL) || !is_at_return_address(insn)) {
                irregularity.get_or_insert_with(|| at(index, "an unusual way out of the function"));
            }
            family.needs_shadow |= !matches!(site, Site::Exit);
            family.sites.push((piece, index, site));
        }
        family.irregularity = family.irregularity.take().or(irregularity);
        Ok(())
    }

    fn follow_references(&mut self, program: &Program) {
        for piece in program.piece_ids() {
            let body = &program[piece].body;
            for (index, insn) in body.iter().enumerate().filter(|(_, insn)| insn.has_operands()) {
                for operand in program.operands(insn) {
                    let Some(label) = operand.target.label() else {
                        let import = import_at(program, operand.target);
                        self.called.extend(
                            import.filter(|_| is_import_call(insn, operand.role)).map(|it| it.0),
                        );
                        continue;
                    };
                    if operand.role.is_edge() {
                        self.follow_edge(program, piece, insn, operand.role, operand.target);
                    } else if body.get(index + 1).is_none_or(|next| next.label != label) {
                        // The address of the next instruction is only a name for the place.
                        self.take_address(program, label, operand.target);
                    }
                }
            }
        }
        for pointer in &program.pointers {
            let is_note = is_kernel_note(&program.object[pointer.section].name);
            if let Some(label) = pointer.target.label().filter(|_| !is_note) {
                self.take_address(program, label, pointer.target);
            }
        }
    }

    fn take_address(&mut self, program: &Program, label: Label, target: Target) {
        match program.entered_function(target) {
            Some(function) => drop(self.entries.insert(function)),
            None => {
                let owner = program.owner(program.piece_of(label));
                self.families.entry(owner).and_modify(|family| family.has_jump_table = true);
            }
        }
    }

    /// Control must enter a function at its entry, and leave it where a check can stand.
    fn follow_edge(
        &mut self,
        program: &Program,
        from: PieceId,
        insn: &Insn,
        role: Role,
        to: Target,
    ) {
        let Some(label) = to.label() else { return };
        let (source, place) = (program.owner(from), || program.describe(insn.label));
        let is_call = insn.flow == Flow::Call && role == Role::Branch;
        let is_inner = stays_in(program, source, to);
        let mut mark = |family, reason| {
            if let Some(family) = self.families.get_mut(&family) {
                family.irregularity.get_or_insert(reason);
            }
        };
        if matches!(to, Target::Code { delta: 1.., .. }) {
            let reason = Reason::Obstacle("a jump into the middle of an instruction", place());
            self.left_alone.entry(source).or_insert(reason);
            return;
        }
        if role != Role::Branch && !is_inner {
            mark(source, Reason::Obstacle("an unusual way out of the function", place()));
        }
        if program.entered_function(to).is_none() && (is_call || !is_inner) {
            mark(program.owner(program.piece_of(label)), Reason::EnteredInside(place()));
        }
    }
}

fn fixup_reads_flags(program: &Program, insn: &Insn) -> bool {
    let detours = program.operands(insn).iter().filter(|operand| operand.role == Role::Detour);
    detours.filter_map(|detour| detour.target.label()).any(|label| {
        let (piece, index) = program.locate(label);
        flags::are_read_from(program, piece, index.unwrap_or(0))
    })
}

/// No check stands in data, and no contract covers the rest of an import.
fn leads_astray(program: &Program, target: Target) -> bool {
    match target.label() {
        Some(label) => program[program.piece_of(label)].kind == Kind::Data,
        None => !matches!(import_at(program, target), Some((_, 0))),
    }
}

fn stays_in(program: &Program, function: PieceId, target: Target) -> bool {
    target.label().is_some_and(|label| program.owner(program.piece_of(label)) == function)
        && program.entered_function(target).is_none()
}

/// Whether an operand is a branch, and none to a thunk or to the tracer.
pub(super) fn is_import_call(insn: &Insn, role: Role) -> bool {
    role == Role::Branch && matches!(insn.flow, Flow::Call | Flow::Jump) && !insn.is(Traits::TRACE)
}

fn import_at(program: &Program, target: Target) -> Option<(SymbolId, i64)> {
    let Target::Symbol { symbol, addend } = target else { return None };
    (program.object[symbol].place == Place::Undefined).then_some((symbol, addend))
}
