//! Reads the moved copy of a piece, and the encryption of its return address.

use super::super::layout::Unwind;
use super::super::reader::{Reader, Step};
use super::branches::{is_exit, is_paravirtual, is_stack_probe};
use super::scratch::Scratch;
use super::{Indirection, Way};
use crate::Violation;
use crate::elf::{Place, Target};
use crate::original::{PieceKind, Role};
use crate::pic_descriptor::PicDescriptor;
use crate::x86::{self, R10, R11, Via};

/// Reads one moved piece.
pub struct Mover<'m, 'w, 's, 'a> {
    pub reader: &'m mut Reader<'w, 'a>,
    pub pic: &'m PicDescriptor,
    pub scratch: &'m mut Scratch<'s, 'a>,
    /// The conditional exits that lead to a stub, with the place of that.
    pub exits: Vec<(usize, Target<'a>)>,
}

impl<'a> Mover<'_, '_, '_, 'a> {
    /// Gives the end of the original's instructions.
    pub fn read(&mut self) -> Step<Place> {
        let (program, piece) = (self.reader.program, self.reader.piece);
        let is_function = piece.kind == PieceKind::Function;
        let body = if is_function { program.body_of(piece).0 } else { piece.entry_insn };
        let entry = self.reader.here;
        for insn in piece.insns.clone() {
            if insn < body {
                self.reader.place_instruction(insn, entry, entry);
                continue;
            }
            if insn == body && is_function && self.encrypts() {
                self.take_cipher(insn, None)?;
            }
            let landing = if insn == piece.entry_insn { entry } else { self.reader.here };
            self.read_instruction(insn, landing)?;
        }
        let code_end = self.reader.here;
        self.take_exit_stubs()?;
        Ok(code_end)
    }

    fn read_instruction(&mut self, insn: usize, landing: Place) -> Step {
        let program = self.reader.program;
        program.read_operands(insn, &mut self.reader.operands);
        if is_paravirtual(program, insn) {
            return self.take_paravirtual_call(insn, landing).ok_or(Violation::MovedCodeChanged);
        }
        if is_stack_probe(program, insn) {
            let missing = Violation::MissingCheck(crate::Check::Stack);
            return self.take_stack_check(insn, landing).ok_or(missing);
        }
        let has_address = self.reader.operands.iter().any(|operand| operand.role == Role::Address);
        if is_exit(program, insn) && self.take_exit(insn, landing)? {
            return Ok(());
        }
        if has_address { self.take_conversion(insn, landing) } else { self.copy(insn, landing) }
    }

    pub(super) fn copy(&mut self, insn: usize, landing: Place) -> Step {
        self.reader.copy_instruction(insn, landing).map_err(|violation| match violation {
            Violation::BaseCodeChanged => Violation::MovedCodeChanged,
            other => other,
        })
    }

    pub(super) fn encrypts(&self) -> bool {
        self.reader.layout.moves.encrypting.contains(&self.reader.piece.family)
    }

    /// What ORC must say of inserted code at `insn`.
    pub(super) fn unwind(&self, insn: usize, pushed: u8) -> Unwind {
        Unwind::Inserted(self.reader.program.place_of(insn), pushed)
    }

    pub(super) fn note(
        &mut self,
        insn: usize,
        place: Place,
        way: Way,
        original: Target<'a>,
        through: Place,
    ) {
        self.reader.layout.moves.indirections.push(Indirection {
            place,
            insn,
            way,
            original,
            through,
        });
    }

    /// Moves over the code that encrypts or decrypts before `insn`, which may branch `via` something.
    pub(super) fn take_cipher(&mut self, insn: usize, via: Option<Via>) -> Step {
        let program = self.reader.program;
        if !program.orc.state_at(program.place_of(insn)).has_only_return_address() {
            return Err(Violation::BadEncryption("the return address is not on top of the stack"));
        }
        // Where a compiled function begins and ends, the flags, %r10 and %r11 are dead.
        let taken = if program.is_traced(&program.pieces[self.reader.piece.family]) {
            let register = if via == Some(Via::Register(R11)) { R10 } else { R11 };
            self.take_xor(register, &[0x04 | (register & 7) << 3, 0x24], self.unwind(insn, 0))
        } else {
            self.take_careful_cipher(insn)
        };
        taken.ok_or(Violation::BadEncryption("the sequence is missing or wrong"))
    }

    fn take_careful_cipher(&mut self, insn: usize) -> Option<()> {
        self.reader.take(x86::PUSHF, self.unwind(insn, 0))?;
        self.reader.take(x86::PUSH_R11, self.unwind(insn, 8))?;
        self.take_xor(R11, &[0x5c, 0x24, 16], self.unwind(insn, 16))?;
        self.reader.take(x86::POP_R11, self.unwind(insn, 16))?;
        self.reader.take(x86::POPF, self.unwind(insn, 8))
    }

    /// `mov KEY(%rip), %REGISTER; xor %REGISTER, OPERAND`
    fn take_xor(&mut self, register: u8, operand: &[u8], unwind: Unwind) -> Option<()> {
        let load = [0x4c, 0x8b, (register & 7) << 3 | 5];
        self.reader.take_place(&load, self.pic.key?, unwind).filter(|key| key.offset == 0)?;
        self.reader.take(&[0x4c, 0x31], unwind)?;
        self.reader.take(operand, unwind)
    }
}
