//! The instructions that keep a MIPS32 function from being split.

use std::collections::HashSet;

use elfmodel::code::{Flow, Insn, PieceId, Program, Traits};
use rewrite::jump_tables::JumpTables;
use rewrite::split::{Hardenings, Judge, Reason};

use crate::asm::words;
use crate::flow::{Liveness, Routines};
use crate::jump_tables::{is_table_jump, named_in};
use crate::passes::{fptr, stack};
use crate::word::{AT, bit};

pub(super) struct Rules<'p> {
    program: &'p Program<'p>,
    hardenings: Hardenings,
    routines: Routines,
}

impl<'p> Rules<'p> {
    pub fn new(program: &'p Program<'p>, hardenings: Hardenings) -> Self {
        Self { program, hardenings, routines: Routines::new(program) }
    }

    /// The first of these places in a piece at which `$at` holds a value.
    fn first_with_at(
        &self,
        piece: PieceId,
        mut places: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let (program, function) = (self.program, self.program.owner(piece));
        let reads_at =
            |insn: &Insn| words(program, insn).iter().any(|word| word.uses().reads & bit(AT) != 0);
        if !self.routines.parts(function).any(|part| program[part].body.iter().any(reads_at)) {
            return None;
        }
        let routine = self.routines.of(program, function);
        let liveness = Liveness::new(&routine);
        places.find(|&index| {
            liveness.before(routine.number(piece, index).expect("a part")) & bit(AT) != 0
        })
    }

    /// A jump through `$t9` that may be no tail call, since a table is left over for it.
    fn doubtful_tail_call(&self, piece: PieceId) -> Option<usize> {
        let body = &self.program[piece].body;
        let tail_call =
            body.iter().position(|insn| insn.flow == Flow::IndirectJump && !is_table_jump(insn))?;
        let tables: HashSet<_> =
            named_in(self.program, piece).map(|(_, entries)| entries.start).collect();
        (tables.len() > body.iter().filter(|insn| is_table_jump(insn)).count()).then_some(tail_call)
    }
}

impl Judge for Rules<'_> {
    fn obstacle(&self, piece: PieceId, jump_tables: &JumpTables) -> Option<Reason> {
        let (program, Hardenings { stack_check, stack_clear, fptr }) =
            (self.program, self.hardenings);
        let body = &program[piece].body;
        let changes =
            if stack_check || stack_clear { stack::changes(program, piece) } else { Vec::new() };
        let sites = if fptr { fptr::sites(program, piece, jump_tables) } else { Vec::new() };
        let is_bound = |insn: &Insn| {
            insn.register().is_some()
                && program.branch_target(insn).is_some_and(|to| to.label().is_some())
        };
        let mut branches = (0..body.len())
            .filter(|&index| is_bound(&body[index]) && !body[index].is(Traits::TRACE))
            .chain(sites.iter().copied());
        let entry = program[piece].parent.is_none().then_some(0);
        let places = entry
            .into_iter()
            .chain(changes.iter().map(|change| change.0))
            .chain(sites.iter().copied());

        let (index, what) = (body.iter().position(|insn| insn.flow == Flow::Raw))
            .map(|index| (index, "a word that is no instruction"))
            .or_else(|| {
                changes.iter().find_map(|&(index, change)| {
                    Some((index, stack::obstacle(program, &body[index], change)?))
                })
            })
            .or_else(|| {
                branches.find_map(|index| Some((index, fptr::obstacle(program, &body[index])?)))
            })
            .or_else(|| {
                Some((
                    self.doubtful_tail_call(piece)?,
                    "a jump that may be a tail call or go through a table",
                ))
            })
            .or_else(|| {
                Some((self.first_with_at(piece, places)?, "a value in $at, which a check needs,"))
            })?;
        Some(Reason::Obstacle(what, program.describe(body[index].label)))
    }

    fn has_computed_jump(&self, piece: PieceId, jump_tables: &JumpTables) -> bool {
        self.routines.parts(self.program.owner(piece)).any(|part| {
            let mut sites = fptr::sites(self.program, part, jump_tables).into_iter();
            sites.any(|index| is_table_jump(&self.program[part].body[index]))
        })
    }
}
