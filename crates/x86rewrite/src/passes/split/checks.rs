//! Puts the chosen protections into the copy of one piece.

use elfmodel::Result;
use elfmodel::code::{Kind, Patches, PieceId, Program};

use super::{Hardenings, Plan, Stage};
use crate::flags;
use crate::passes::{Context, after_preamble, fptr, stack_check, stack_clear, unset_words};
use crate::stack::{self, Change};

/// Where they go, by the indices of instructions, which a copy shares with its original.
pub(in crate::passes) struct Survey {
    changes: Vec<(usize, Change)>,
    /// For each change, the offsets of the words to clear.
    unset_words: Vec<Vec<u32>>,
    stack_checks: stack_check::Sites,
    /// Each with whether the status flags matter to it.
    branches: Vec<(usize, bool)>,
    pub has_flags_at_entry: bool,
    stage: Stage,
}

impl Survey {
    pub fn new(program: &Program, plan: &Plan, piece: PieceId, hardenings: Hardenings) -> Self {
        let changes = stack::changes(program, piece);
        let unset = |&(index, change): &(usize, Change)| match change {
            Change::Fixed(size) if hardenings.stack_clear => {
                unset_words::find(program, piece, index, size)
            }
            _ => Vec::new(),
        };
        let branches = if hardenings.fptr {
            fptr::sites(program, piece, &plan.jump_tables)
        } else {
            Vec::new()
        };
        let with_flags = |index| (index, flags::matter_to_branch(program, piece, index));
        let has_flags_at_entry = program[piece].kind == Kind::Function
            && flags::are_live_at_entry(program, piece, after_preamble(&program[piece]));
        Self {
            unset_words: changes.iter().map(unset).collect(),
            stack_checks: match hardenings.stack_check {
                true => stack_check::Sites::find(program, piece, &changes, has_flags_at_entry),
                false => stack_check::Sites::default(),
            },
            changes,
            branches: branches.into_iter().map(with_flags).collect(),
            has_flags_at_entry,
            stage: plan.stage,
        }
    }

    pub fn harden(
        &self,
        context: &mut Context,
        copy: PieceId,
        hardenings: Hardenings,
    ) -> Result<Patches> {
        let mut patches = Patches::new(copy);
        let mut stubs = stack_check::Stubs::new(self.stage == Stage::BeforeObjtool);
        stack_check::insert(context, &mut patches, &self.stack_checks, &mut stubs)?;
        if hardenings.stack_check || hardenings.stack_clear {
            let stubs = hardenings.stack_check.then_some(&mut stubs);
            stack_clear::walk_to_moves(context, &mut patches, &self.changes, stubs);
        }
        if hardenings.stack_clear {
            stack_clear::insert(context, &mut patches, &self.changes, &self.unset_words)?;
        }
        fptr::insert(context, &mut patches, &self.branches)?;
        stubs.append(context, &mut patches)?;
        Ok(patches)
    }
}
