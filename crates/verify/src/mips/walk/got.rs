//! Reads what the GOT form has in place of relocations.

use super::branches::Branch;
use super::layout::{Layout, Role};
use super::reader::{Reader, Step};
use crate::Violation;
use crate::elf::{FieldKind, Target};
use crate::mips::decode::rt;
use crate::mips::encode::{AT, BAL, NOP, RA, SP, addiu, addu, bit, jalr, jr, lui, lw, mov, sw};
use crate::mips::subject::{GOT_SYMBOL, Subject};
use crate::mips::text::plus;

const PUSH_RA: [u32; 2] = [addiu(SP, SP, -8), sw(RA, 0, SP)];
const POP_RA: [u32; 2] = [lw(RA, 0, SP), addiu(SP, SP, 8)];

/// A GOT reaches from its symbol to the end of its section.
pub fn find_tables(subject: &Subject, layout: &mut Layout) {
    for symbol in subject.output.symbols.iter().filter(|symbol| symbol.name == GOT_SYMBOL) {
        let start = symbol.place().and_then(|place| subject.text.index(place));
        if let Some((start, section)) = start.zip(subject.text.range(symbol.section)) {
            layout.gots.insert(symbol.section, start..section.end);
        }
    }
}

impl<'a> Reader<'_, 'a> {
    pub fn needs_load(&self, word: usize) -> bool {
        self.is_got
            && self.program.text.field(word).is_some_and(|it| it.kind == FieldKind::High16)
            && !self.is_mcount(word)
    }

    /// Whether a load of an address into `$at` starts here.
    pub fn is_at_load(&self) -> bool {
        self.peek(0) == Some(BAL | 1) && self.peek(1).is_some_and(|it| it >> 16 == lui(AT) >> 16)
    }

    /// Reads an instruction that is no branch. `live` is read after it.
    pub fn without_relocation(&mut self, word: usize, live: u32) -> Step {
        let raw = self.program.text.words[word];
        let Some(field) = self.program.text.field(word).filter(|_| !self.is_mcount(word)) else {
            return self.original(word);
        };
        if self.next().is_some_and(|(_, field)| field.is_some()) {
            return self.fail(Violation::NotPositionIndependent);
        }
        self.stands_for(word);
        let is_in_code = field.target.place().is_some_and(|it| self.program.elf.is_code(it));
        if field.is_low() {
            return self.expect(&[if is_in_code { raw & !0xffff } else { raw }], self.changed());
        }
        if field.kind != FieldKind::High16 || raw >> 16 != lui(rt(raw)) >> 16 || rt(raw) == SP {
            return self.fail(self.changed());
        }
        // The lower halves, which stay in their fields, make up the rest.
        let rest = if is_in_code { 0 } else { i64::from(field.addend as i16) };
        let entry = self.load(rt(raw), live)?;
        self.refer(Role::Address, field.target, plus(entry, rest));
        Ok(())
    }

    /// Reads a load from the GOT with the code that keeps `$ra`, and returns what the entry holds.
    fn load(&mut self, register: u32, live: u32) -> Step<Target<'a>> {
        let (counter, live) = (if register == RA { AT } else { register }, live & !bit(register));
        if register == RA {
            self.take_at(live)?;
        }
        let restore: &[u32] = if register != RA && self.accept(&PUSH_RA) {
            &POP_RA
        } else if counter != AT && self.accept(&[mov(AT, RA)]) {
            self.take_at(live)?;
            const { &[mov(RA, AT)] }
        } else if live & bit(RA) != 0 {
            return self.fail(Violation::RegisterClobbered);
        } else {
            &[]
        };
        let place = self.relative(counter, lw(register, 0, counter))?.place();
        let text = &self.subject.text;
        let entry = place.and_then(|place| {
            let got = self.layout.gots.get(&place.section)?;
            text.field(text.index(place).filter(|word| got.contains(word))?)
        });
        let Some(entry) = entry.filter(|field| field.kind == FieldKind::Absolute32) else {
            return Err((self.at - 1, Violation::BadGotEntry));
        };
        self.layout.used_entries.insert(entry.word);
        self.expect(restore, Violation::RegisterClobbered)?;
        Ok(entry.target)
    }

    /// Reads code that counts from its own address and ends in `last`. Returns what it gets to.
    fn relative(&mut self, counter: u32, last: u32) -> Step<Target<'a>> {
        self.expect(&[BAL | 1], self.changed())?;
        let Some(high) = self.accept_immediate(lui(counter)) else {
            return self.fail(self.changed());
        };
        let origin = self.subject.text.place(self.at);
        self.expect(&[addu(counter, counter, RA)], self.changed())?;
        let Some(low) = self.accept_immediate(last) else { return self.fail(self.changed()) };
        Ok(Target::Defined(origin.plus((high << 16) + low), None))
    }

    /// Reads what stands for a `j` or `jal` that no branch can reach, and for its slot.
    pub fn far_jump(&mut self, branch: Branch, target: Target<'a>) -> Step {
        // Outside a slot, a `nop` may go.
        if branch.has_slot && self.program.text.words[branch.word + 1] != NOP {
            self.slot(branch)?;
        } else {
            self.accept(&[NOP]);
        }
        self.take_at(self.program.live_after(branch.word))?;
        let links = branch.transfer.links;
        let through_at = if links { jalr(AT) } else { jr(AT) };
        let is_counted = self.peek(0) == Some(PUSH_RA[0])
            && self.peek(5).is_some_and(|it| it >> 16 == addiu(AT, AT, 0) >> 16);
        if is_counted {
            self.expect(&PUSH_RA, self.changed())?;
            let actual = self.relative(AT, addiu(AT, AT, 0))?;
            self.refer(self.role(branch), target, actual);
            return self.expect(&[POP_RA[0], through_at, POP_RA[1]], self.changed());
        }
        let entry = self.load(AT, if links { 0 } else { bit(RA) })?;
        let rest = self.accept_immediate(addiu(AT, AT, 0)).unwrap_or(0);
        self.refer(self.role(branch), target, plus(entry, rest));
        self.expect(&[through_at, NOP], self.changed())
    }
}
