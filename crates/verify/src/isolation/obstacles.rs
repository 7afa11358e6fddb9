//! What keeps a family from being isolated. This reads the original alone.

use goblin::elf::sym::STB_LOCAL;

use super::needs::{Duty, Needs};
use crate::elf::{Place, Target};
use crate::original::{
    Link, NOINSTR, Piece, PieceKind, Program, REPLACEMENTS, Role, Spot, TRAMPOLINES,
};
use crate::tables::{Entry, Table};
use crate::x86::{self, Flow};

const UNUSUAL_EXIT: &str = "it has an exit at which the shadow stack cannot be checked";

/// For each piece that is the head of a family, the first obstacle and its place.
pub fn find_obstacles(program: &Program, needs: &Needs) -> Vec<Option<(Place, &'static str)>> {
    let mut finder = Finder { program, needs, found: vec![None; program.pieces.len()] };
    for (index, piece) in program.pieces.iter().enumerate() {
        finder.note(index, piece.entry, finder.in_piece(index));
        for insn in piece.insns.clone() {
            finder.note(index, program.place_of(insn), finder.in_instruction(insn));
        }
    }
    program.links.iter().for_each(|link| finder.follow(link));
    for table in Table::all() {
        for entry in program.tables.of(table) {
            if let Some(insn) = program.insn_at(entry.site) {
                let obstacle = finder.in_entry(table, entry, insn);
                finder.note(program.insns[insn].piece(), entry.site, obstacle);
            }
        }
    }
    finder.found
}

/// Whether the address of a function may stay its own: the kernel or other code counts on where
/// it is, and it has no check that would need a principal.
pub fn may_lack_entry_stub(program: &Program, needs: &Needs, index: usize) -> bool {
    let piece = &program.pieces[index];
    let is_bare = |it: &Piece| it.start == it.entry && !program.is_traced(it);
    let is_local = |&symbol: &usize| program.elf.symbols[symbol].binding() == STB_LOCAL;
    let is_element = |it: &Piece| {
        it.kind == PieceKind::Function
            && is_bare(it)
            && !program.marks[it.entry_insn].target
            && it.symbols.iter().all(is_local)
    };
    let next = program.pieces.get(index + 1).filter(|it| it.start.section == piece.start.section);
    !needs.families[index].uses_shadow_stack
        && (program.elf.sections[piece.start.section].name == TRAMPOLINES
            || program.is_glued(index)
            || is_bare(piece) && next.is_some_and(is_element))
}

struct Finder<'f, 'a> {
    program: &'f Program<'a>,
    needs: &'f Needs,
    found: Vec<Option<(Place, &'static str)>>,
}

impl Finder<'_, '_> {
    fn note(&mut self, piece: usize, place: Place, obstacle: Option<&'static str>) {
        let first = &mut self.found[self.program.pieces[piece].family];
        *first = first.or(obstacle.map(|what| (place, what)));
    }

    fn uses_shadow_stack(&self, piece: usize) -> bool {
        self.needs.families[self.program.pieces[piece].family].uses_shadow_stack
    }

    fn is_at_return_address(&self, insn: usize) -> bool {
        self.program.orc.state_at(self.program.place_of(insn)).has_only_return_address()
    }

    fn in_piece(&self, index: usize) -> Option<&'static str> {
        let (program, piece) = (self.program, &self.program.pieces[index]);
        let has_usual_entry = || {
            let (body, _) = program.body_of(piece);
            body < piece.insns.end
                && self.is_at_return_address(body)
                && !(piece.entry_insn..body).any(|insn| program.marks[insn].patched)
        };
        let next = program.pieces.get(index + 1).filter(|next| next.start == piece.end);
        let is_data = |it: &Piece| program.insns[it.insns.start].decoded.flow == Flow::Data;
        if NOINSTR.contains(&program.elf.sections[piece.start.section].name) {
            Some("it runs where no instrumentation may")
        } else if piece.runs_on && next.is_none_or(is_data) {
            Some("it leads to what is no instruction")
        } else if !self.uses_shadow_stack(index) {
            None
        } else if program.pieces[piece.family].kind != PieceKind::Function {
            Some("it is in no function")
        } else if program.is_glued(index) {
            Some("control runs from one piece of code into the next")
        } else if piece.kind == PieceKind::Function && !has_usual_entry() {
            Some("it has an entry at which the shadow stack cannot be written")
        } else {
            None
        }
    }

    fn in_instruction(&self, insn: usize) -> Option<&'static str> {
        let (program, own) = (self.program, &self.program.insns[insn]);
        let encoding = program.encoding_of(insn).filter(|_| own.decoded.flow != Flow::Data)?;
        let is_rigid = program.is_replaceable(insn);
        let family = self.needs.families[program.piece_of(insn).family];
        let is_unusual_exit =
            || is_rigid || own.decoded.flow == Flow::Branch || !self.is_at_return_address(insn);
        Some(match self.needs.duties[insn] {
            _ if x86::is_privileged(&encoding) => "it has a privileged instruction",
            _ if program.sets_stack_from_variable(insn) => "it sets %rsp from a variable",
            _ if own.decoded.branches && self.leads_astray(insn) => {
                "it leads to what is no instruction"
            }
            Duty::UnusualStore => "it has a store that no check describes",
            Duty::CheckedStore if is_rigid => "it has a store that the kernel may replace",
            Duty::IndirectCall | Duty::IndirectJump if is_rigid => {
                "it has an indirect branch that the kernel may replace"
            }
            Duty::IndirectCall | Duty::IndirectJump if family.names_r11 && !family.is_traced => {
                "it may pass %r11 to an indirect branch"
            }
            Duty::IndirectJump if program.jump_tables.jumps.contains(&insn) => {
                "it has a jump table"
            }
            Duty::Exit if self.returns_from_depth(insn) => {
                "it returns to what is not its return address"
            }
            Duty::Exit | Duty::IndirectJump if family.uses_shadow_stack && is_unusual_exit() => {
                UNUSUAL_EXIT
            }
            _ => return None,
        })
    }

    /// After a push, a return is an indirect jump, also in a family without the shadow stack.
    fn returns_from_depth(&self, insn: usize) -> bool {
        let program = self.program;
        let state = program.orc.state_at(program.place_of(insn));
        let returns = program.insns[insn].decoded.flow == Flow::Return
            || program.target_of(insn) == Some(x86::RETURN_THUNK);
        returns && state.base() == Some(x86::RSP) && !state.has_only_return_address()
    }

    /// Whether a direct branch leads neither to code nor to the start of an import.
    fn leads_astray(&self, insn: usize) -> bool {
        match self.program.target_of(insn) {
            Some(Target::Import(_, 0)) => false,
            Some(Target::Defined(place, _)) => !self.program.elf.is_code(place),
            _ => true,
        }
    }

    /// Control must reach whole instructions, and enter and leave where the shadow stack is kept.
    fn follow(&mut self, link: &Link) {
        let program = self.program;
        let spot = program.spot_from(link.to, link.piece);
        if link.role == Role::Address {
            // The kernel may call what data points to.
            if let (None, Some(Spot::In(insn, 1..))) = (link.piece, spot)
                && program.insns[insn].decoded.flow != Flow::Data
            {
                let what = "data points into the middle of an instruction";
                self.note(program.insns[insn].piece(), link.to, Some(what));
            }
            return;
        }
        let (Some(from), Some(source)) = (link.piece, program.insn_at(link.from)) else { return };
        let target = match spot {
            Some(Spot::In(insn, 0)) if program.insns[insn].decoded.flow != Flow::Data => Some(insn),
            // Compilers send unreachable cases to the end of a function.
            Some(Spot::After(_, 0)) if program.stays_inside(source, link.to) => None,
            _ => return self.note(from, link.from, Some("it leads to what is no instruction")),
        };
        let is_direct = program.insns[source].decoded.branches
            && program.target_of(source).and_then(Target::place) == Some(link.to);
        let is_call = is_direct && program.insns[source].decoded.flow == Flow::Call;
        let stays = program.stays_inside(source, link.to);
        let is_side_exit = program.side_exits.get(&source).is_some_and(|it| it.contains(&link.to));
        if is_side_exit && !stays && self.uses_shadow_stack(from) {
            self.note(from, link.from, Some(UNUSUAL_EXIT));
        }
        let Some(target) = target.filter(|&it| !program.is_entry(it)) else { return };
        let (index, piece) = (program.insns[target].piece(), program.piece_of(target));
        let pushes_again = piece.kind == PieceKind::Function && target < program.body_of(piece).0;
        if (is_call || !stays || pushes_again) && self.uses_shadow_stack(index) {
            self.note(index, link.to, Some("it is entered other than at its start"));
        }
    }

    /// What the kernel patches must be whole instructions, replaced by instructions that were read.
    fn in_entry(&self, table: Table, entry: &Entry, insn: usize) -> Option<&'static str> {
        let program = self.program;
        let is_whole = |start: Place, length: i64| {
            let last = program.stretch(start, length).last();
            length == 0
                || matches!(program.spot(start), Some(Spot::In(_, 0)))
                    && last.is_some_and(|last| program.end_of(last) == start.plus(length))
        };
        let is_replacement = |start: Place| {
            program.elf.sections[start.section].name == REPLACEMENTS
                && is_whole(start, entry.replacement_length())
        };
        let is_safe = match table {
            Table::Paravirt => is_whole(entry.site, entry.patched_length()),
            Table::Alternatives => {
                is_whole(entry.site, entry.patched_length())
                    && (entry.replacement_length() == 0
                        || entry.destination(&program.elf).is_some_and(is_replacement))
            }
            // The assembler may put another prefix before the lock.
            Table::Locks => {
                let prefixes = program.encoding_of(insn).map_or(0, |it| it.prefixes.len());
                entry.site < program.place_of(insn).plus(prefixes as i64)
            }
            _ => program.place_of(insn) == entry.site,
        };
        (!is_safe).then_some("the kernel patches a part of an instruction")
    }
}
