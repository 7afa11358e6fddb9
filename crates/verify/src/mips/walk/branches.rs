//! Reads a branch and its slot: short or long, and with the slot's instruction in it or taken out.

use super::layout::Role;
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::{FieldKind, Target};
use crate::mips::decode::{Transfer, Via, rs};
use crate::mips::encode::{AT, B, BAL, J, JAL, NOP, RA, bit, mov, opposite};

/// A branch as it is to be read.
#[derive(Clone, Copy)]
pub struct Branch {
    /// The original's word.
    pub word: usize,
    /// The instruction, which may no longer be the original's.
    pub raw: u32,
    pub transfer: Transfer,
    /// Whether the original's slot is still its slot, and not a `nop`.
    pub has_slot: bool,
}

impl<'a> Reader<'_, 'a> {
    pub fn branch_and_slot(&mut self, word: usize, transfer: Transfer) -> Step {
        let program = self.program;
        let (raw, slot) = (program.text.words[word], word + 1);
        let whole = Branch { word, raw, transfer, has_slot: true };
        if !self.needs_code(slot) {
            self.branch(whole)?;
            // A branch to the slot runs it and goes on after it.
            let (map, end) = (self.layout.map_mut(self.copy), self.at as u32);
            if map.words[slot] == end - 1 {
                map.landings[slot] = end - 1;
            }
            return Ok(());
        }
        let bare = Branch { has_slot: false, ..whole };
        let (own, other) = (program.insns[word], program.insns[slot]);
        let (taken, not_taken) = (program.live_after(word), program.live_after(slot));
        let clash = own.writes & (other.reads | other.writes) | own.reads & other.writes;
        if !transfer.likely && clash == 0 {
            self.instruction(slot, (taken | not_taken) & !own.writes | own.reads)?;
            self.branch(bare)
        } else if transfer.via == Via::Register && own.writes & (other.reads | other.writes) == 0 {
            self.take_at(taken | other.reads | other.writes)?;
            self.expect(&[mov(AT, rs(raw))], self.changed())?;
            self.instruction(slot, taken | bit(AT))?;
            self.branch(Branch { raw: raw & !(31 << 21) | AT << 21, ..bare })
        } else if transfer.via == Via::Offset && !transfer.links {
            self.skipping(bare, |reader| {
                reader.slot(bare)?;
                reader.instruction(slot, taken)?;
                let transfer = Transfer { always: true, likely: false, ..transfer };
                reader.branch(Branch { raw: B, transfer, ..bare })
            })?;
            if transfer.likely { Ok(()) } else { self.instruction(slot, not_taken) }
        } else {
            self.fail(Violation::MustBeLeftAlone("an instruction cannot leave its delay slot"))
        }
    }

    pub fn slot(&mut self, branch: Branch) -> Step {
        match branch.has_slot {
            true => self.instruction(branch.word + 1, 0),
            false => self.expect(&[NOP], self.changed()),
        }
    }

    /// Reads the branch as it is, and its slot.
    pub fn unchanged(&mut self, branch: Branch) -> Step {
        self.stands_for(branch.word);
        self.expect(&[branch.raw], self.changed())?;
        self.slot(branch)
    }

    fn branch(&mut self, branch: Branch) -> Step {
        let Branch { word, transfer, .. } = branch;
        if transfer.via == Via::Register {
            return self.through_register(branch);
        }
        let Some(target) = self.program.direct_target(word) else { return self.unchanged(branch) };
        self.stands_for(word);
        if transfer.via == Via::Offset && self.short(branch, branch.raw, target)? {
            Ok(())
        } else if transfer.always {
            self.jump(branch, target)
        } else if transfer.links {
            self.fail(self.changed())
        } else {
            self.skipping(branch, |reader| {
                reader.slot(Branch { has_slot: branch.has_slot && !transfer.likely, ..branch })?;
                reader
                    .jump(Branch { has_slot: branch.has_slot && transfer.likely, ..branch }, target)
            })
        }
    }

    /// Reads the opposite branch, which must lead to the end of what `skipped` reads.
    fn skipping(&mut self, branch: Branch, skipped: impl FnOnce(&mut Self) -> Step) -> Step {
        let start = self.at;
        let Some(words) = self.accept_immediate(opposite(branch.raw)) else {
            return self.fail(self.changed());
        };
        skipped(self)?;
        if words == (self.at - start - 1) as i64 {
            Ok(())
        } else {
            Err((start, Violation::WrongTarget))
        }
    }

    pub fn role(&self, branch: Branch) -> Role {
        let is_named = self.program.text.field(branch.word).is_some_and(|field| {
            self.program.elf.symbols[field.symbol as usize].is_function()
                || branch.transfer.via == Via::Jump
                    && self.program.function_at(field.target).is_some()
        });
        if branch.transfer.links || is_named { Role::Call } else { Role::Branch }
    }

    /// Reads `raw` with an offset to the target, and the slot, if it is there.
    fn short(&mut self, branch: Branch, raw: u32, target: Target<'a>) -> Step<bool> {
        let Some((word, field)) = self.next().filter(|it| it.0 >> 16 == raw >> 16) else {
            return Ok(false);
        };
        let is_own = word == self.program.text.words[branch.word];
        match field {
            None if self.is_got && self.is_at_load() && !is_own => return Ok(false),
            Some(_) if self.is_got => return self.fail(Violation::NotPositionIndependent),
            Some(field) if field.kind != FieldKind::Branch16 => return self.fail(self.changed()),
            _ => {}
        }
        self.at += 1;
        self.refer(self.role(branch), target, self.subject.text.branch_target(self.at - 1));
        self.slot(branch).map(|()| true)
    }

    /// Reads `j` or `jal` and the slot, or what the GOT form has in their place.
    fn jump(&mut self, branch: Branch, target: Target<'a>) -> Step {
        let links = branch.transfer.links;
        if self.is_got && !self.is_mcount(branch.word) {
            return match self.short(branch, if links { BAL } else { B }, target)? {
                true => Ok(()),
                false if links && self.slot_registers(branch) & bit(RA) != 0 => {
                    self.fail(Violation::RegisterClobbered)
                }
                false => self.far_jump(branch, target),
            };
        }
        let Some(actual) = self.accept_jump(if links { JAL } else { J }) else {
            return self.fail(self.changed());
        };
        self.refer(self.role(branch), target, actual);
        self.slot(branch)
    }

    /// The registers that the slot reads or writes.
    pub fn slot_registers(&self, branch: Branch) -> u32 {
        let slot = self.program.insns[branch.word + 1];
        if branch.has_slot { slot.reads | slot.writes } else { 0 }
    }
}
