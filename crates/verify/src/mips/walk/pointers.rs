//! Reads a `jr` or `jalr`: as it was, made direct, or with a function pointer check.

use super::Routine;
use super::branches::Branch;
use super::layout::{CopyKind, Role};
use super::reader::{Reader, Step};
use crate::elf::Target;
use crate::mips::decode::rs;
use crate::mips::encode::{AT, J, JAL, NOP, RA, SP, addiu, jalr, jr, mov, sw};
use crate::{Check, Violation};

const MISSING: Violation = Violation::MissingCheck(Check::Pointer);

impl Reader<'_, '_> {
    pub fn through_register(&mut self, branch: Branch) -> Step {
        let (program, Branch { word, raw, .. }) = (self.program, branch);
        if self.copy == CopyKind::Base {
            return self.unchanged(branch);
        }
        let (register, links) = (rs(raw), branch.transfer.links);
        // A hazard barrier, or a link into another register, would be lost.
        let is_plain = raw == if links { jalr(register) } else { jr(register) };
        let Some(target) = program.known_target(word) else {
            let is_return = !links && program.unknown_jump(word).is_none();
            return match is_plain {
                _ if program.is_dead_mcount_call(word) => self.unchanged(branch),
                _ if !self.hardenings.fptr || is_return || program.jumps_through_table(word) => {
                    self.unchanged(branch)
                }
                true => self.checked(branch),
                false => self.fail(Violation::MustBeLeftAlone("it has a branch that has no check")),
            };
        };
        self.stands_for(word);
        if is_plain && let Some(actual) = self.accept_jump(if links { JAL } else { J }) {
            self.refer(Role::Call, target, actual);
            return self.slot(branch);
        }
        let is_split =
            program.function_at(target).is_some_and(|it| self.layout.alternates[it].is_some());
        if is_split && matches!(target, Target::Defined(_, None)) && self.peek(0) == Some(raw) {
            return self.fail(Violation::HardenedReachesBase);
        }
        self.unchanged(branch)
    }

    fn checked(&mut self, branch: Branch) -> Step {
        self.take_at(self.program.live_after(branch.word) | self.slot_registers(branch))?;
        self.expect(&[mov(AT, rs(branch.raw))], MISSING)?;
        self.layout.checks += 1;
        if branch.transfer.links {
            self.stands_for(branch.word);
            self.call_routine(Routine::Call)?;
            return self.slot(branch);
        }
        // Outside a slot, a `nop` may go.
        if branch.has_slot && self.program.text.words[branch.word + 1] != NOP {
            self.slot(branch)?;
        } else {
            self.accept(&[NOP]);
        }
        self.expect(&[addiu(SP, SP, -8), sw(RA, 0, SP)], MISSING)?;
        self.stands_for(branch.word);
        self.call_routine(Routine::Jump)?;
        self.expect(&[NOP], MISSING)
    }
}
