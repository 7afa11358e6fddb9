//! Reads a piece of an isolated module: its instructions, each with the check that it needs.

use std::collections::HashSet;

use super::layout::{Layout, Unwind};
use super::reader::{Reader, Step};
use crate::elf::Place;
use crate::isolation::{Duty, Isolation, routine};
use crate::original::{Operand, PieceKind};
use crate::subject::Subject;
use crate::x86::{self, Encoding, Flow, Store, Via, Write, map};
use crate::{Check, Violation};

const LEA: (u8, u8) = (map::PLAIN, 0x8d);
/// REX for 64 bits and `%r11` in the middle field of ModRM.
const REX_INTO_R11: u8 = 0x4c;

/// Marks the families that the descriptor lists. Code without a symbol is found only once it has
/// been walked, and has no check either way.
pub fn mark_left_alone(subject: &Subject, isolation: &Isolation, layout: &mut Layout) {
    let listed: HashSet<_> = isolation.descriptor.left_alone.iter().map(|it| it.1).collect();
    let pieces = &subject.program.pieces;
    let is_listed = |index: usize| {
        let entry = match pieces[index].symbols.first() {
            Some(&symbol) => subject.moved_symbol(symbol),
            None => layout.base.pieces[index].map(|placed| placed.entry),
        };
        entry.is_some_and(|entry| listed.contains(&entry))
    };
    layout.left_alone = pieces.iter().map(|piece| is_listed(piece.family)).collect();
}

/// The word that describes a store to `__elfsplit_write_any`.
fn how(store: &Store, may_fault: bool) -> u32 {
    u32::from(store.size)
        | u32::from(store.through_gs) << 16
        | u32::from(may_fault) << 17
        | u32::from(store.repeats) << 18
        | u32::from(store.fills) << 19
        | store.bit_register.map_or(0, |register| 1 << 20 | u32::from(register) << 24)
}

impl Reader<'_, '_> {
    /// Reads the piece, and gives its end.
    pub fn read_isolated(&mut self, isolation: &Isolation) -> Step<Place> {
        let family = isolation.needs.families[self.piece.family];
        if self.layout.left_alone[self.index]
            || !family.uses_shadow_stack
            || self.program.pieces[self.piece.family].kind != PieceKind::Function
        {
            return self.read_base(&[]);
        }
        let is_function = self.piece.kind == PieceKind::Function;
        let body = is_function.then(|| self.program.body_of(self.piece).0);
        let r11_is_free = family.is_traced && !family.names_r11;
        for insn in self.piece.insns.clone() {
            let before = self.here;
            if Some(insn) == body {
                self.take_shadow(routine::PUSH, insn, Check::ShadowPush)?;
            }
            let landing = if insn == self.piece.entry_insn { before } else { self.here };
            let duty = isolation.needs.duties[insn];
            if matches!(duty, Duty::Exit | Duty::IndirectJump) {
                self.take_shadow(routine::POP, insn, Check::ShadowPop)?;
            }
            match duty {
                Duty::IndirectCall | Duty::IndirectJump => {
                    let taken = self.take_indirect_branch(insn, landing);
                    taken.ok_or(Violation::MissingCheck(Check::Pointer))?;
                }
                Duty::CheckedStore => {
                    self.take_store_check(insn, r11_is_free)?;
                    self.copy_instruction(insn, landing)?;
                }
                _ => self.copy_instruction(insn, landing)?,
            }
        }
        Ok(self.here)
    }

    fn take_shadow(&mut self, [plain, keeping]: [&str; 2], insn: usize, check: Check) -> Step {
        let (place, unwind) = (self.here, Unwind::Inserted(self.program.place_of(insn), 0));
        if self.take_call(keeping, unwind).is_none() {
            self.take_call(plain, unwind).ok_or(Violation::MissingCheck(check))?;
            self.layout.flag_writes.push((place, insn));
        }
        self.layout.checks += 1;
        Ok(())
    }

    fn take_store_check(&mut self, insn: usize, r11_is_free: bool) -> Step {
        const MISSING: Violation = Violation::MissingCheck(Check::Store);
        let Some(Write::Store(store)) = self.program.encoding_of(insn).map(Write::of) else {
            return Err(MISSING);
        };
        let (place, like) = (self.here, self.program.place_of(insn));
        let unwind = |pushed| Unwind::Inserted(like, pushed);
        let saves_flags = self.take(x86::PUSHF, unwind(0)).is_some();
        let above_r11 = 8 * u8::from(saves_flags);
        let saves_r11 = self.take(x86::PUSH_R11, unwind(above_r11)).is_some();
        let pushed = above_r11 + 8 * u8::from(saves_r11);

        self.take_address(insn, &store, pushed).ok_or(MISSING)?;
        let how = how(&store, self.program.marks[insn].may_fault);
        self.take_write_call(how, like, pushed).ok_or(MISSING)?;
        if saves_r11 {
            self.take(x86::POP_R11, unwind(pushed)).ok_or(MISSING)?;
        } else if !r11_is_free {
            return Err(Violation::RegisterClobbered);
        }
        if saves_flags {
            self.take(x86::POPF, unwind(above_r11)).ok_or(MISSING)?;
        } else {
            self.layout.flag_writes.push((place, insn));
        }
        self.layout.checks += 1;
        Ok(())
    }

    /// Moves over a `lea` of the store's address into `%r11`, with `pushed` more on the stack.
    fn take_address(&mut self, insn: usize, store: &Store, pushed: u8) -> Option<()> {
        let lea = Encoding::parse(self.bytes)?;
        let (found, wanted) = (lea.memory()?, store.address);
        let high = |register: Option<u8>| register.unwrap_or(0) >> 3;
        let rex = REX_INTO_R11 | high(wanted.index.map(|it| it.0)) << 1 | high(wanted.base);
        let has_idle_scale =
            lea.modrm()? & 7 == 4 && found.index.is_none() && lea.tail[1] >> 6 != 0;
        let is_same = (lea.scalar(), lea.reg(), lea.rex) == (Some(LEA), Some(x86::R11), rex)
            && lea.prefixes.is_empty()
            && (found.base, found.index) == (wanted.base, wanted.index)
            && lea.is_rip_relative() == store.is_rip_relative
            && !has_idle_scale;
        is_same.then_some(())?;

        let (field, length) = (lea.head_length(), lea.tail_at + found.length);
        self.operands.clear();
        match self.program.displacement_of(insn) {
            // A relocation that counts from its own field would mean something else here.
            Some(named) if length - field == 4 && named.kind.is_relative() == named.from_end => {
                self.operands.push(Operand { at: field, ..named });
            }
            Some(_) => return None,
            None => {
                let shift = if wanted.base == Some(x86::RSP) { pushed } else { 0 };
                (found.displacement == wanted.displacement + i64::from(shift)).then_some(())?;
            }
        }
        let unwind = Unwind::Inserted(self.program.place_of(insn), pushed);
        let bytes = self.bytes;
        self.take_template(insn, &bytes[..length], unwind)
    }

    fn take_write_call(&mut self, how: u32, like: Place, pushed: u8) -> Option<()> {
        let unwind = |more: u8| Unwind::Inserted(like, pushed + more);
        if let 1 | 2 | 4 | 8 = how {
            return self.take_call(routine::WRITE[how.ilog2() as usize], unwind(0));
        }
        self.take(&[&[x86::PUSH_IMMEDIATE][..], &how.to_le_bytes()].concat(), unwind(0))?;
        self.take_call(routine::WRITE_ANY, unwind(8))?;
        self.take(x86::DROP_WORD, unwind(8))
    }

    /// Moves over `mov TARGET, %r11` and the branch to the routine, which stand for the instruction.
    fn take_indirect_branch(&mut self, insn: usize, landing: Place) -> Option<()> {
        let (start, unwind) = (self.here, Unwind::Inserted(self.program.place_of(insn), 0));
        let decoded = self.program.insns[insn].decoded;
        match decoded.via? {
            Via::Register(from) => {
                self.take(&[0x49 | from >> 3 << 2, 0x89, 0xc3 | (from & 7) << 3], unwind)?;
            }
            Via::Memory => self.take_load_of_target(insn)?,
            Via::FarPointer => return None,
        }
        self.layout.flag_writes.push((self.here, insn));
        match decoded.flow {
            Flow::Call => self.take_call(routine::INDIRECT, unwind)?,
            Flow::Jump => self.take_import(&[x86::JMP], routine::INDIRECT, &[], unwind)?,
            _ => return None,
        }
        self.place_instruction(insn, landing, start);
        self.layout.checks += 1;
        Some(())
    }
}
